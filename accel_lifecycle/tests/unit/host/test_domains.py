"""Reading libvirt's domains through virsh."""

import pathlib
import sys
from unittest import mock

import fixtures
import testtools

from accel_lifecycle import errors
from accel_lifecycle.host import domains
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Domain, Hostdev

XML = """<domain type='kvm' id='3'><name>instance-1</name><uuid>AA</uuid>
<metadata><n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'>
<n:name>web</n:name><n:owner><n:project uuid='p1'>demo</n:project></n:owner>
</n:instance></metadata><devices>
<hostdev type='mdev'><source><address uuid='BB'/></source></hostdev>
<hostdev type='pci' managed='yes'><source>
<address domain='0x0' bus='0x60' slot='0x0' function='0x1'/></source></hostdev>
</devices></domain>"""


class VirshTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(fixtures.EnvironmentVariable('PATH', str(self.folder)))
        self.enterContext(mock.patch.dict(sys.modules, libvirt=None))

    def virsh(self, script):
        path = self.folder / 'virsh'
        path.write_text(f'#!/bin/sh\n[ "$1" = --readonly ] || exit 9\n{script}\n')
        path.chmod(0o755)

    def assertFails(self, reason, timeout=30):
        error = self.assertRaises(errors.HypervisorError, domains.guests, timeout)
        self.assertIn(reason, str(error))

    def test_reads_a_guest(self):
        self.virsh(f'case $5 in list) echo aa;; dumpxml) echo "{XML}";; esac')

        function = Hostdev(PciAddress(0, 0x60, 0, 1), managed=True)
        domain = Domain('aa', True, ('bb',), (function,))
        self.assertEqual(
            [domains.Guest(domain, 'instance-1', 'web', 'p1')], domains.guests(30)
        )

    def test_domain_that_goes_meanwhile(self):
        self.virsh(
            'case $5 in list) [ -e "$0.gone" ] || echo aa;;'
            ' *) :>"$0.gone"; exit 1;; esac'
        )

        self.assertEqual([], domains.guests(30))

    def test_domain_that_cannot_be_read_is_not_left_out(self):
        self.virsh('case $5 in list) echo aa;; *) echo denied >&2; exit 1;; esac')

        self.assertFails('denied')

    def test_no_answer(self):
        self.virsh('while :; do :; done')

        self.assertFails('no answer within 0.1 s', timeout=0.1)

    def test_no_virsh(self):
        self.assertFails('both missing')
