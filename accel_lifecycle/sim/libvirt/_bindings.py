"""Putting the fake where Nova expects libvirt's Python bindings."""

import sys

import fixtures
from nova.tests.fixtures import libvirt
from nova.virt.libvirt import driver, guest, host, migration

from accel_lifecycle.sim.libvirt import _flags


class Bindings(fixtures.Fixture):
    def _setUp(self) -> None:
        flags = {
            f'VIR_CONNECT_LIST_NODE_DEVICES_{flag.name}': flag.value
            for flag in _flags.ListDevices
        }
        self.useFixture(fixtures.MockPatchMultiple(libvirt, create=True, **flags))
        for module in (driver, guest, host, migration):
            self.useFixture(fixtures.MockPatchObject(module, 'libvirt', libvirt))
        sys.modules['libvirt'] = libvirt
        self.addCleanup(sys.modules.pop, 'libvirt')
