"""GPUs and their NICs, beside a search of every possibility."""

import collections
import itertools
from unittest import mock

import hypothesis
from hypothesis import strategies as st
import testtools

from accel_lifecycle.inventory import allocator
from accel_lifecycle.inventory.allocator import Demand
from accel_lifecycle.model.numa import Affinity
from accel_lifecycle.model.slots import Slot, SlotMap
from accel_lifecycle.tests.unit.inventory.test_allocator import examples


def slots(size, places):
    """A card at each place. '0ab' is node 0, switch a, and the inner switch b."""
    for cell, place in enumerate(places):
        name, (node, switch, *_) = f'{size}{cell}', place
        path = node, f'bus{node}', *(place[:n] for n in range(2, len(place) + 1)), name
        yield Slot(
            size,
            frozenset({cell}),
            name,
            node=int(node),
            switch=node + switch,
            paths=(path,),
            is_io=size == 'nic',
        )


def choose(gpus, nics, amounts, *, apart=False, affinity=None):
    """Return the places of the chosen GPUs and NICs, from bundles or single cards."""
    slot_maps, demands, places = {}, [], {}
    for size, own in ('nic', nics), ('gpu', gpus):
        cards = list(slots(size, own))
        places |= {slot.card: place for slot, place in zip(cards, own, strict=True)}
        groups = {s.card: [s] for s in cards} if apart else {size: cards}
        for name, group in groups.items():
            slot_maps[name] = SlotMap(tuple(group), {size: len(group)})
        amount, names = amounts[size == 'nic'], frozenset(groups)
        parts = [1] * amount if apart else [amount][:amount]
        demands += [Demand(size, part, min(names), names) for part in parts]
    found = allocator.best(slot_maps, demands, affinity).assignments
    chosen = collections.defaultdict(list)
    for demand, assignment in zip(demands, found, strict=True):
        assert {slot.size for slot in assignment.slots} == {demand.size}
        chosen[demand.size] += [places.pop(slot.card) for slot in assignment.slots]
    return sorted(chosen['gpu']), sorted(chosen['nic'])


def closeness(gpus, nics):
    """For the best pairing: the pairs on one switch, on one node, and all levels."""

    def rate(order):
        shared = [
            max(n for n in range(len(gpu) + 1) if nic.startswith(gpu[:n]))
            for gpu, nic in zip(gpus, order, strict=True)
        ]
        return sum(n > 1 for n in shared), sum(n > 0 for n in shared), sum(shared)

    return max(map(rate, set(itertools.permutations(nics))))


def nodes(*groups):
    return len({place[0] for group in groups for place in group})


def pairs(gpus, nics, taken=((), ())):
    """How many GPUs could still have a NIC on their switch."""
    left = [
        collections.Counter(p[:2] for p in own) - collections.Counter(p[:2] for p in t)
        for own, t in zip((gpus, nics), taken, strict=True)
    ]
    return (left[0] & left[1]).total()


PLACES = st.lists(
    st.builds('{}{}{}'.format, *map(st.sampled_from, ('012', 'ab', ['', 'x', 'y']))),
    min_size=1,
    max_size=6,
)


class BruteForceTest(testtools.TestCase):
    @examples
    @hypothesis.given(PLACES, PLACES, st.integers(1, 3), st.booleans())
    def test_the_most_pairs_share_a_switch_and_then_the_fewest_nodes_are_used(
        self, gpus, nics, amount, apart
    ):
        amount = min(amount, len(gpus), len(nics))
        some_nics = set(itertools.combinations(sorted(nics), amount))
        every = itertools.product(itertools.combinations(gpus, amount), some_nics)

        def rate(choice):
            return closeness(*choice)[:2], -nodes(*choice)

        chosen = choose(gpus, nics, (amount, amount), apart=apart)

        self.assertEqual(max(map(rate, every)), rate(chosen))
        best_for_these = max(closeness(chosen[0], each) for each in some_nics)
        self.assertEqual(best_for_these, closeness(*chosen))
        self.assertEqual(max(0, pairs(gpus, nics) - amount), pairs(gpus, nics, chosen))

    @examples
    @hypothesis.given(PLACES, PLACES, st.integers(1, 3), st.booleans(), st.booleans())
    def test_a_guest_with_one_class_breaks_the_fewest_pairs(
        self, gpus, nics, amount, wants_nics, apart
    ):
        own = nics if wants_nics else gpus
        amount = min(amount, len(own))

        def both(mine, none):
            return (none, mine) if wants_nics else (mine, none)

        def rate(some):
            is_on_one_switch = len({place[:2] for place in some}) == 1
            return -nodes(some), is_on_one_switch, pairs(gpus, nics, both(some, ()))

        chosen = choose(gpus, nics, both(amount, 0), apart=apart)[wants_nics]

        every = itertools.combinations(own, amount)
        self.assertEqual(max(map(rate, every)), rate(chosen))


class ExampleTest(testtools.TestCase):
    def test_two_gpus_share_the_nic_of_their_switch(self):
        gpus = ['0a', '0b', '0b', '0c', '0c', '0d']
        self.assertEqual(
            (['0b', '0b', '0c', '0c'], ['0b', '0c']),
            choose(gpus, ['0a', '0b', '0c', '0d'], (4, 2)),
        )

    def test_a_gpu_gets_both_nics_of_its_switch(self):
        self.assertEqual(
            (['0b'], ['0b', '0b']), choose(['0a', '0b'], ['0a', '0b', '0b'], (1, 2))
        )

    def test_the_numa_policy_comes_before_the_switch(self):
        affinity = Affinity(frozenset({0}), 'required')
        self.assertEqual(
            (['0a'], ['0b']),
            choose(['0a', '1a'], ['0b', '1a'], (1, 1), affinity=affinity),
        )

    def test_a_large_host_is_not_searched_where_it_has_too_few_pairs(self):
        gpus = [f'{node}{switch}' for node in range(8) for switch in 'abcd']
        nics = [f'{node}{switch}' for node in range(8) for switch in 'abef']
        search = allocator._Search
        with mock.patch.object(
            search, '_within', autospec=True, side_effect=search._within
        ) as within:
            chosen = choose(gpus, nics, (16, 16))
        self.assertEqual(chosen[0], chosen[1])
        self.assertEqual(1, within.call_count)
