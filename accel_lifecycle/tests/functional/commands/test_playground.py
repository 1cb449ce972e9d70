"""The kept demo stays healthy, and the manual's tasks can be done on it."""

import itertools
import os
import re
import time
from unittest import mock

import testtools

from accel_lifecycle.sim._runtime import config
from accel_lifecycle.sim.demo import props, shells, timers
from accel_lifecycle.state import heartbeat
from accel_lifecycle.tests import demo
from accel_lifecycle.tests.functional import care, kinds


class UpkeepTest(care.TestCase):
    def test_an_hour_leaves_no_finding_and_no_record_of_calls(self):
        props.add_cyborg_hosts(self.cloud)
        clock = self.enterContext(mock.patch.object(timers, 'time'))
        loop, long_ago = timers.Timers(self.cloud), time.time() - 1200

        for clock.monotonic.return_value in range(0, 3601, 1200):
            for host, name in itertools.product(
                self.cloud.hosts.values(), (heartbeat.AGENT, heartbeat.COMPUTE)
            ):
                os.utime(host.state_path / name, (long_ago, long_ago))
            loop.run_due()

            self.assertEqual([], self.cloud.placement.tap.calls())
            self.assertEqual((), self.findings())

    def test_a_host_keeps_its_own_paths_and_a_reboot_stops_its_guests(self):
        host = self.add_host(kinds.DIRECT_VGPU)
        server = self.cloud.boot(self.flavor(kinds.DIRECT_VGPU))
        outside = self.cloud.folder / 'elsewhere'
        config.write(
            host.nova_conf.with_name('nova.conf.d') / 'zz.conf',
            {'accel_lifecycle': dict.fromkeys(('state_path', 'sysfs_root'), outside)},
        )

        shells.restart(host, reboot=True)

        self.assertFalse(outside.exists())
        self.cloud.settle()
        self.assertEqual('SHUTOFF', server.status)
        server.start()
        self.assertHas(server, host)


class TasksTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.demo = self.useFixture(demo.Demo())

    def say(self, script):
        return ' '.join(self.demo.shell(script).split())

    def add(self, what):
        """Return the command that stands on each of the new hosts."""
        return re.findall(': +(\\. .*\n)', self.demo.shell(f'simulate {what}'))

    def test_a_failed_card_an_adoption_and_a_training_flavor(self):
        said = self.say("""
            simulate break compute1 0000:04:00.0
            accel-lifecycle audit compute1 || true
            accel-lifecycle drain compute1 0000:04:00.0 --reason faulty --move --cold
            accel-lifecycle undrain compute1 0000:04:00.0
            simulate mend compute1 0000:04:00.0
            openstack server create --flavor vgpu.small --image demo --wait mine
            accel-lifecycle who mine
            ! simulate mend compute9 0000:04:00.0 2>&1
        """)
        self.assertRegex(
            said,
            "faulty-card .* 'render' .* moved to compute2 .* compute1 \\S+ 'mine' "
            "ACTIVE .* no host 'compute9'",
        )

        for login in self.add('adoption'):
            said = self.say(f"""{login}
                config=$(sudo accel-lifecycle adopt)
                sudo sed -Ei '/^(device_spec|enabled_mdev_types|compute_driver) /d' \\
                    /etc/nova/nova.conf
                echo "$config" | sudo tee -a /etc/nova/nova.conf
                sudo systemctl restart nova-compute
                sudo accel-lifecycle who
            """)
        self.assertRegex(said, "stock2 \\S+ 'viewer' ACTIVE")
        said = self.say("""
            eval "$(accel-lifecycle adopt | grep '^ *openstack ')"
            openstack server resize --flavor a100-direct --wait trainer
            openstack server resize confirm trainer
            openstack server show trainer -f value -c flavor
            accel-lifecycle adopt
        """)
        self.assertIn('a100-direct', said)
        self.assertNotIn('Hosts to convert', said)

        (login,) = self.add('training')
        said = self.say(f"""{login}
            sudo mkdir -p /etc/nova/nova.conf.d
            config=$(sudo accel-lifecycle discover --config)
            echo "$config" | sed 's/^#device_spec/device_spec/' |
                sudo tee /etc/nova/nova.conf.d/accel-lifecycle.conf
            sudo systemctl restart nova-compute
            accel-lifecycle flavors --create --vcpus 12 --ram 131072
            openstack server create --flavor nvidia-l40s-x8-training --image demo \\
                --wait big
            virsh dumpxml "$(virsh list)" | grep -o pcie-switch-upstream-port | wc -l
        """)
        self.assertIn('nvidia-l40s-x8-training: created', said)
        self.assertGreaterEqual(int(said.split()[-1]), 8)
