"""The host's last reading of a provider's allocations, and when it stands."""

from unittest import mock

from accel_lifecycle import errors
from accel_lifecycle.compute import pending
from accel_lifecycle.compute.operations import OperationKind
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit import base
from accel_lifecycle.tests.unit.compute import host, two_cards
from accel_lifecycle.tests.unit.compute.two_cards import (
    CARD,
    EMPTY,
    LARGE,
    OTHER,
    SMALL,
    SPEC,
)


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


class PresumptionTest(two_cards.TestCase):
    def setUp(self):
        super().setUp()
        self.host.schedule('server', self.provider, SMALL)

    def start(self):
        self.host.start(self.host.for_direct('server'))

    def assertGivesWay(self):
        self.placement.allocate('migration', self.provider, {LARGE: 1})

        self.start()

        self.assertEqual({OTHER}, self.placement.allocation('server').cards)
        expected = {self.provider: {}, self.other: {SMALL: 1}}
        self.assertEqual(expected, self.placement.free())

    def test_the_first_guest_of_a_card_reads_no_allocations(self):
        with mock.patch.object(self.placement, 'usage') as usage:
            self.start()

        usage.assert_not_called()
        expected = {self.provider: {SMALL: 1}, self.other: EMPTY}
        self.assertEqual(expected, self.placement.free())

    def test_a_conflict_reveals_a_rival(self):
        self.assertGivesWay()

    def test_a_write_that_fails_confirms_nothing(self):
        def fail_once(what):
            self.placement.before_change = lambda what: None
            raise errors.ConfigError('Not now.')

        self.placement.before_change = fail_once

        self.assertGivesWay()

    def test_a_server_that_has_lost_its_allocation_chooses_only_twice(self):
        request = self.host.for_direct('server')
        self.placement.deallocate('server')
        self.placement.allocate('gone', self.provider, {})
        self.placement.deallocate('gone')

        self.assertEqual(1, len(self.host.start(request).mdevs))

    def test_a_migration_that_a_boots_guess_refuses_does_not_fail_that_boot_too(self):
        self.host.schedule('other', self.other, LARGE)
        self.host.start(self.host.for_direct('other'))
        self.placement.allocate('moving', self.provider, {LARGE: 1})
        selector, request = self.host.wiring.selector, self.host.for_direct('moving')
        publisher = self.host.wiring.publisher
        update = publisher.update

        def reserve_first(cards):
            with mock.patch.object(publisher, 'update'):
                self.assertRaises(errors.DeviceBusy, selector.select, request)
            self.patch(publisher, 'update', update)
            update(cards)

        self.patch(publisher, 'update', reserve_first)

        self.start()

        self.assertEqual({CARD}, self.placement.allocation('server').cards)

    def test_a_move_presumes_nothing(self):
        spy = mock.patch.object(self.placement, 'usage', wraps=self.placement.usage)
        with spy as usage:
            self.host.start(self.host.for_direct('server'), OperationKind.MOVE)

        usage.assert_called_once_with(self.provider)
