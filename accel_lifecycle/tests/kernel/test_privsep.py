import os
import subprocess

import fixtures

from accel_lifecycle import errors
from accel_lifecycle.host import attribute
from accel_lifecycle.host.control import Control
from accel_lifecycle.tests.kernel import base, compute, contract
from accel_lifecycle.tests.kernel.guest import PARENT

MDEV = contract.uuid(1)
PATH = f'/sys/bus/mdev/devices/{MDEV}'


class PrivsepTest(contract.Tools, base.TestCase):
    """Root is reached through sudo, nova-rootwrap and the filter that we ship."""

    def setUp(self):
        super().setUp()
        compute.nova_driver()
        self.control = Control('/sys', contract.PATIENCE)

    def make_mdev(self):
        self.add_parent()
        self.write(f'class/mdev_bus/{PARENT}/mdev_supported_types/pci-1/create', MDEV)

    def test_it_removes_an_mdev_that_the_service_user_cannot(self):
        self.make_mdev()
        self.assertErrno('EACCES', attribute.write, f'{PATH}/remove', '1')

        self.control.remove_mdev(MDEV)

        self.assertFalse(os.path.exists(PATH))

    def test_a_holder_that_has_closed_the_group_is_found_before_the_write(self):
        self.make_mdev()
        pid = self.hold(MDEV, 'device')

        error = self.assertRaises(errors.DeviceBusy, self.control.remove_mdev, MDEV)

        self.assertIn(f"'operator' (pid {pid})", str(error))
        self.assertTrue(os.path.exists(PATH))

    def test_the_daemon_checks_its_arguments(self):
        from accel_lifecycle.host import privileged

        for function, *args in (
            (privileged.holders, '../1'),
            (privileged.remove_mdev, f'../../pci/devices/{PARENT}'),
            (privileged.set_vgpu_type, PARENT, '1\n2'),
            (privileged.enable_vfs, PARENT, '1'),
            (privileged.set_node_desc, '..', 'text'),
        ):
            self.assertRaises(ValueError, function, *args)

    def test_rootwrap_picks_our_filter_and_the_user_has_no_other_sudo(self):
        from oslo_rootwrap import wrapper

        from accel_lifecycle.host import privileged

        socket = f'{self.useFixture(fixtures.TempDir()).path}/privsep.sock'
        command = privileged.context.helper_command(socket)
        installed = wrapper.load_filters(['/etc/nova/rootwrap.d'])

        self.assertEqual('sudo nova-rootwrap', ' '.join(command[:2]))
        self.assertEqual(
            'accel-lifecycle-privsep',
            wrapper.match_filter(installed, command[3:], ['/usr/bin']).name,
        )
        result = subprocess.run(['sudo', '-n', 'true'], capture_output=True)
        self.assertNotEqual(0, result.returncode)
