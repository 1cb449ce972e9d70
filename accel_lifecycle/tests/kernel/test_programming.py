"""cyborg-agent's way to root. The tool is a stand-in, and the card is no FPGA."""

import pathlib
import re
import types

import fixtures

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Host
from accel_lifecycle.devices.programmable import ProgrammableFpga
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.tests import images
from accel_lifecycle.tests.kernel import base, contract, guest
from accel_lifecycle.tests.kernel.guest import DISPLAY

RULE = '/etc/sudoers'
TOOL = '/usr/local/bin/fpgaconf'
RECORD = pathlib.Path('/run/fpgaconf.called')


class AnyCard(ProgrammableFpga):
    tool = 'fpgaconf'

    def functions_of(self, function):
        return [function]

    def check_image(self, manager, header):
        pass

    def read_back(self, functions):
        return None


class ProgrammingTest(contract.Tools, base.TestCase):
    def setUp(self):
        super().setUp()
        # The only root helper that cyborg-agent sets, and the manual's rule for it.
        self.useFixture(
            fixtures.MonkeyPatch(
                'oslo_privsep.priv_context._HELPER_COMMAND_PREFIX', ['sudo']
            )
        )
        manual = (guest.ROOT / 'docs/reference/privileges.md').read_text()
        (rule,) = re.findall(r'^cyborg( ALL = .*\n)', manual, re.MULTILINE)
        rules = self.operator.run('cat', RULE)
        self.addCleanup(self.store, RULE, rules)
        self.store(RULE, rules + guest.USER + rule)

        self.operator.run('install', '/dev/null', TOOL)
        self.addCleanup(self.operator.run, 'rm', '-f', TOOL, str(RECORD))
        self.store(TOOL, f'#!/bin/sh\numask 22\necho "$(id -u) $*" >{RECORD}\n')

        self.image = pathlib.Path(self.useFixture(fixtures.TempDir()).path, 'a b.gbs')
        self.image.write_bytes(images.gbs())
        self.image.chmod(0o600)

    def program(self):
        host = Host(types.SimpleNamespace(sysfs_root='/sys'), None, {})
        card = host.bus()[PciAddress.parse(DISPLAY)]
        AnyCard('any', host).program(card, str(self.image), contract.PATIENCE)

    def test_the_tool_runs_as_root(self):
        self.program()

        self.assertEqual(
            '0 --segment 0x0000 --bus 0x02 --device 0x00 '
            f'--function 0x0 {self.image}\n',
            RECORD.read_text(),
        )

    def test_a_card_that_another_user_holds_is_not_programmed(self):
        self.addCleanup(self.bind, DISPLAY, None)
        self.bind(DISPLAY, 'vfio-pci')
        pid = self.hold(DISPLAY)

        error = self.assertRaises(errors.DeviceBusy, self.program)

        self.assertIn(f"'operator' (pid {pid})", str(error))
        self.assertFalse(RECORD.exists())
