"""The one writer of the inventories and traits of the cards' providers."""

from unittest import mock

from accel_lifecycle import errors
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.condition import Condition, State
from accel_lifecycle.tests.unit.compute import two_cards
from accel_lifecycle.tests.unit.compute.two_cards import (
    CARD,
    EMPTY,
    OTHER,
    SMALL,
)

DRAIN = condition_traits.trait_of(Condition(State.DRAINED, 'fan'))


class PublisherTest(two_cards.TestCase):
    def setUp(self):
        super().setUp()
        self.publisher = self.host.operations.publisher
        self.writes = []
        self.placement.before_change = self.writes.append

    def free(self):
        return self.placement.free()[self.provider]

    def add_traits(self, *traits):
        _, generation = self.placement.inventories(self.provider)
        old = self.placement.traits(self.provider)
        self.placement.set_traits(self.provider, old.union(traits), generation)

    def before_the_next_write(self, action):
        def once(what):
            self.placement.before_change = self.writes.append
            action()

        self.placement.before_change = once

    def drain_here(self):
        self.bench.inventory.conditions.update([CARD], drain='fan')

    def test_an_unchanged_card_costs_no_call(self):
        spies = [
            self.enterContext(mock.patch.object(self.placement, name))
            for name in ('inventories', 'traits', 'usage', 'providers_of')
        ]

        self.publisher.update([CARD, OTHER])

        self.assertEqual([], [call for spy in spies for call in spy.mock_calls])
        self.assertEqual([], self.writes)

    def test_only_the_changed_card_is_written(self):
        before = self.placement.inventories(self.other)
        self.drain_here()

        self.publisher.update([CARD, OTHER])

        self.assertEqual({}, self.free())
        self.assertIn(DRAIN, self.placement.traits(self.provider))
        self.assertEqual(before, self.placement.inventories(self.other))

    def test_the_periodic_task_undoes_an_edit_of_reserved_and_keeps_the_rest(self):
        inventories, generation = self.placement.inventories(self.provider)
        inventories[SMALL] |= {'reserved': 2, 'step_size': 2}
        self.placement.set_inventories(self.provider, inventories, generation)
        self.add_traits('CUSTOM_GOLD')

        self.publisher.update_all('node')

        self.assertEqual(EMPTY, self.free())
        inventories, _ = self.placement.inventories(self.provider)
        self.assertEqual(2, inventories[SMALL]['step_size'])
        self.assertIn('CUSTOM_GOLD', self.placement.traits(self.provider))

    def test_after_a_conflict_it_counts_the_allocation_that_caused_it(self):
        self.drain_here()
        self.publisher.update([CARD])
        self.bench.inventory.conditions.update([CARD], drain='')
        self.before_the_next_write(
            lambda: self.placement.allocate('server', self.provider, {SMALL: 1})
        )

        self.publisher.update([CARD])

        self.assertEqual({SMALL: 1}, self.free())

    def test_a_drain_that_comes_during_a_write_is_not_written_over(self):
        self.host.schedule('server', self.provider, SMALL)
        self.before_the_next_write(
            lambda: self.add_traits(DRAIN, condition_traits.REQUESTED)
        )

        self.publisher.update_all('node')

        self.assertEqual({}, self.free())
        self.assertEqual('fan', self.bench.inventory.conditions.read().of(CARD).drain)
        traits = self.placement.traits(self.provider)
        self.assertEqual({DRAIN}, traits & {DRAIN, condition_traits.REQUESTED})

    def test_an_allocation_alone_costs_no_reading_of_the_traits(self):
        self.placement.allocate('server', self.provider, {SMALL: 1})
        with mock.patch.object(self.placement, 'traits') as traits:
            self.publisher.refresh([CARD])

        self.assertEqual({SMALL: 1}, self.free())
        traits.assert_not_called()

    def test_a_drain_that_comes_beside_an_allocation_is_not_written_over(self):
        self.placement.allocate('server', self.provider, {SMALL: 1})
        self.add_traits(DRAIN, condition_traits.REQUESTED)

        self.publisher.refresh([CARD])

        self.assertEqual({}, self.free())

    def test_a_failed_write_raises_nothing_and_is_not_taken_for_done(self):
        self.drain_here()
        outage = errors.CloudError('Placement is down.')
        with mock.patch.object(self.placement, 'set_inventories', side_effect=outage):
            self.publisher.update([CARD])
        self.assertEqual(EMPTY, self.free())

        self.publisher.update([CARD])

        self.assertEqual({}, self.free())

    def test_a_provider_that_keeps_changing_holds_up_no_other(self):
        self.bench.inventory.conditions.update([CARD, OTHER], drain='fan')
        self.placement.before_change = lambda what: self.placement.allocate(
            'server', self.provider, {}
        )

        self.publisher.update_all('node')

        self.assertEqual({}, self.placement.free()[self.other])
        self.assertEqual(EMPTY, self.free())
