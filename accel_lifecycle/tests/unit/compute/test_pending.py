"""When a choice of slots reads a provider's allocations, and when it need not."""

from unittest import mock

from accel_lifecycle import errors
from accel_lifecycle.compute import pending
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.compute import host
from accel_lifecycle.tests.unit.compute.test_publisher import (
    CARD,
    EMPTY,
    LARGE,
    OTHER,
    SMALL,
    SPEC,
)
from accel_lifecycle.tests.unit.faults import test_pools


class UsageTest(base.BenchTestCase):
    def setUp(self):
        super().setUp()
        self.machine.plug(hardware.v100(CARD))
        self.bench.configure(SPEC, extra=host.HOOKS)
        self.host = host.ComputeHost(self.bench)
        self.placement = placement = self.host.placement
        (self.provider,) = placement.free()
        spy = mock.patch.object(placement, 'usage', wraps=placement.usage)
        self.usage = self.enterContext(spy)
        self.clock = self.enterContext(mock.patch.object(pending, 'time')).monotonic
        self.clock.return_value = 0

    def boot(self, server, size):
        self.host.schedule(server, self.provider, size)
        self.host.start(self.host.for_direct(server))

    def free(self):
        return self.placement.free()[self.provider]

    def test_boots_and_deletes_that_come_one_at_a_time_read_nothing(self):
        self.boot('first', LARGE)
        self.assertEqual({}, self.free())
        self.host.delete('first')
        self.assertEqual(EMPTY, self.free())
        self.boot('second', SMALL)
        self.assertEqual({SMALL: 1}, self.free())
        self.boot('third', SMALL)

        self.assertEqual({}, self.free())
        self.usage.assert_not_called()

    def test_an_allocation_that_came_before_the_servers_own_is_seen(self):
        self.placement.allocate('migration', self.provider, {LARGE: 1})

        self.assertRaisesRegex(errors.DeviceBusy, 'no room', self.boot, 'server', SMALL)

    def test_a_boot_that_follows_anothers_allocation_reads_before_it_writes(self):
        self.host.schedule('first', self.provider, SMALL)
        writes = []
        self.placement.before_change = writes.append

        self.boot('second', SMALL)

        self.assertEqual(['inventory'], writes)
        self.assertEqual({}, self.free())

    def test_an_allocation_that_has_gone_unseen_refuses_no_boot(self):
        self.placement.allocate('migration', self.provider, {LARGE: 1})
        self.host.repair()
        self.placement.deallocate('migration')

        self.boot('server', SMALL)

        self.assertEqual({SMALL: 1}, self.free())

    def test_a_deleted_server_takes_no_room_once_its_departure_is_over(self):
        self.boot('first', SMALL)
        self.host.delete('first')
        self.boot('second', SMALL)
        self.clock.return_value = 3600

        self.host.delete('second')

        self.assertEqual(EMPTY, self.free())

    def test_a_server_that_comes_back_takes_no_room_on_its_old_card(self):
        self.boot('shelved', SMALL)
        self.host.delete('shelved')
        self.boot('second', SMALL)

        self.host.operations.pending.cancel_departure('shelved')
        self.host.delete('second')

        self.assertEqual(EMPTY, self.free())

    def test_a_boot_gives_way_to_a_rival_that_came_while_it_waited(self):
        self.machine.plug(hardware.v100(OTHER))
        self.host.repair()
        self.host.schedule('server', self.provider, SMALL)
        request = self.host.for_direct('server')
        self.host.schedule('rival', self.provider, LARGE)

        self.host.start(request)

        self.assertEqual({OTHER}, self.placement.allocation('server').cards)
        self.host.start(self.host.for_direct('rival'))
        self.assertEqual({CARD: {}, OTHER: {SMALL: 1}}, test_pools.free(self.host))
