"""A crash at every ledger write and device step, for every kind, then recovery."""

import itertools

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.base import CARD, OTHER
from accel_lifecycle.tests.unit.compute import host
from accel_lifecycle.tests.unit.devices.test_contract import CASES
from accel_lifecycle.tests.unit.faults.killer import Killer


class Crashes:
    """A subclass has ``install()``, and ``request()`` for a new allocation."""

    def setUp(self):
        super().setUp()
        self.install()
        self.host = host.ComputeHost(self.bench)
        self.clean = self.bench.snapshot()

    def configure(self, *specs):
        self.bench.configure(*specs, extra=host.HOOKS)

    def crash_everywhere(self, before, operation, recover):
        """Kill the operation at each of its steps, with and without a power loss."""
        killer = Killer(self.hypervisor)
        for count in itertools.count():
            for loses_power in (False, True):
                request = self.request()
                before(request)
                with killer.after(count):
                    operation(request)
                if loses_power:
                    self.hypervisor.reboot()
                self.host.restart()
                self.host.repair()
                recover(request)
                self.host.delete('server')
                self.assertEqual(self.clean, self.bench.snapshot(), killer.steps)
            if not killer.has_killed:
                self.assertIn('ledger.new', killer.steps)
                return

    def nothing(self, request):
        pass

    def start(self, request):
        """Start the guest, and check that exactly its devices exist."""
        outfit = self.host.start(request)
        self.assertEqual(set(outfit.mdevs), set(self.machine.mdevs()))
        self.assertLessEqual(
            set(self.machine.vgpu_types()), set(self.attached('server'))
        )
        self.assertEqual(1, len(self.bench.ledger.read().claims))

    def start_if_it_has_a_domain(self, request):
        if 'server' in self.hypervisor.guests:
            self.start(request)
        else:
            self.assertEqual(self.clean, self.bench.snapshot())

    def test_boot(self):
        self.crash_everywhere(
            self.nothing, self.host.start, self.start_if_it_has_a_domain
        )

    def test_delete(self):
        self.crash_everywhere(
            self.start,
            lambda request: self.host.delete('server'),
            self.start_if_it_has_a_domain,
        )

    def test_move_and_revert(self):
        def move_and_revert(request):
            self.host.leave('server')
            self.host.start(self.request(second=True))

        def recover(request):
            self.hypervisor.stop('server')
            self.start(self.request(second=True))

        self.crash_everywhere(self.start, move_and_revert, recover)


class CyborgCrashes(Crashes):
    def install(self):
        self.machine.plug(self.case.card(CARD))
        self.configure({'address': CARD, **self.case.spec})
        self.first_offer = self.offer()

    def request(self, second=False):
        return self.host.for_cyborg('server', self.first_offer)


for name, case in CASES.items():
    globals()[f'{name}Test'] = type(
        f'{name}Test',
        (CyborgCrashes, base.BenchTestCase),
        {'case': case, '__module__': __name__},
    )
del case


class SharedGroupTest(CyborgCrashes, base.BenchTestCase):
    def install(self):
        self.machine.plug(hardware.gpu(CARD), hardware.gpu(OTHER, iommu_group=CARD))
        self.configure({'vendor_id': '10de', 'iommu_group': 'each'})
        self.first_offer = self.offer()


class NovaVgpuTest(Crashes, base.BenchTestCase):
    def install(self):
        self.machine.plug(hardware.mtty(CARD), hardware.mtty(OTHER))
        self.configure()

    def request(self, second=False):
        return self.host.for_nova('server', OTHER if second else CARD, 'mtty-1')
