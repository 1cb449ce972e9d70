"""The allocations that Nova deletes unseen, and the host's last reading of them."""

from unittest import mock

from accel_lifecycle.compute import pending
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.compute import host
from accel_lifecycle.tests.unit.compute.test_publisher import CARD, EMPTY, SMALL, SPEC


class DepartureTest(base.BenchTestCase):
    def setUp(self):
        super().setUp()
        self.machine.plug(hardware.v100(CARD))
        self.bench.configure(SPEC, extra=host.HOOKS)
        self.host = host.ComputeHost(self.bench)
        self.placement = self.host.placement
        (self.provider,) = self.placement.free()
        self.clock = self.enterContext(mock.patch.object(pending, 'time')).monotonic
        self.clock.return_value = 0
        for server in ('first', 'second'):
            self.boot(server)
        self.host.delete('first')

    def boot(self, server):
        self.host.schedule(server, self.provider, SMALL)
        self.host.start(self.host.for_direct(server))

    def test_a_deleted_server_takes_no_room_once_its_departure_is_over(self):
        self.clock.return_value = 3600

        self.host.delete('second')

        self.assertEqual({self.provider: EMPTY}, self.placement.free())

    def test_a_server_that_comes_back_elsewhere_takes_no_room_on_its_old_card(self):
        self.host.operations.pending.cancel_departure('first')

        self.host.delete('second')

        self.assertEqual({self.provider: EMPTY}, self.placement.free())

    def test_a_reading_that_came_after_the_departure_outlasts_it(self):
        self.boot('third')
        self.clock.return_value = 3600

        with mock.patch.object(self.placement, 'usage') as usage:
            self.host.delete('third')

        usage.assert_not_called()
        self.assertEqual({self.provider: {SMALL: 1}}, self.placement.free())
