"""A host on a bench with two empty V100s, each of which is a direct pool."""

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.compute import host

CARD, OTHER = '0000:01:00.0', '0000:02:00.0'
SMALL, LARGE = 'CUSTOM_VGPU_GRID_V100_8Q', 'CUSTOM_VGPU_GRID_V100_16Q'
EMPTY = {SMALL: 2, LARGE: 1}
SPEC = {
    'vendor_id': '10de',
    'vgpu_types': '*-8Q,*-16Q',
    'owner': 'nova',
    'partitioning': 'equal',
}


class TestCase(base.BenchTestCase):
    def setUp(self):
        super().setUp()
        self.machine.plug(*map(hardware.v100, (CARD, OTHER)))
        self.bench.configure(SPEC, extra=host.HOOKS)
        self.host = host.ComputeHost(self.bench)
        self.placement = self.host.placement
        self.provider, self.other = sorted(self.placement.free(), key=lambda p: p.card)
