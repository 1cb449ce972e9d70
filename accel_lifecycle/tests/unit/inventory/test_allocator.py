"""The allocator, beside a search of every possibility."""

import collections
import itertools

import hypothesis
from hypothesis import strategies as st
import testtools

from accel_lifecycle.inventory import allocator
from accel_lifecycle.inventory.allocator import Demand
from accel_lifecycle.model.numa import Affinity
from accel_lifecycle.model.partition import Partition
from accel_lifecycle.model.slots import Slot, SlotMap
from accel_lifecycle.tests.unit.faults import settings

#: How many of each size a card holds, the largest first.
SIZES = {'whole': 1, 'half': 2, 'third': 3}
NODES = st.sampled_from([0, 1, 2, None])


def assignments_of(*args, **kwargs):
    choice = allocator.best(*args, **kwargs)
    return choice and choice.assignments


def card(name, size=None, used=0, node=0):
    slots = tuple(
        Slot(each, frozenset({cell}), name, each, node, name)
        for each, total in SIZES.items()
        for cell in range(total)
    )
    slot_map = SlotMap(slots, dict.fromkeys(SIZES, 9))
    return slot_map.expecting_all({size: used})


def bundle(nodes, taken=(), switches=None):
    slots = tuple(
        Slot(
            'gpu',
            frozenset({n}),
            f'c{n}',
            '',
            node,
            switches[n] if switches else f'c{n}',
        )
        for n, node in enumerate(nodes)
    )
    return SlotMap(slots, {'gpu': len(slots)}, frozenset(taken))


@st.composite
def pools(draw):
    slot_maps = {}
    for name in 'abc'[: draw(st.integers(1, 3))]:
        size, used = draw(st.sampled_from([*SIZES])), draw(st.integers(0, 2))
        slot_maps[name] = card(name, size, used, draw(NODES))
    homes = st.sampled_from(sorted(slot_maps))
    demands = st.builds(
        lambda size, amount, home, others: Demand(size, amount, home, others | {home}),
        st.sampled_from([*SIZES]),
        st.integers(1, 2),
        homes,
        st.frozensets(homes),
    )
    return (
        slot_maps,
        draw(st.lists(demands, min_size=1, max_size=3)),
        draw(st.booleans()),
    )


def is_legal(slot_map, slots):
    cells = [cell for slot in slots for cell in slot.cells] + [*slot_map.taken]
    modes = {slot.mode for slot in slots} | {slot_map.mode} - {None}
    return (
        len(cells) == len({*cells})
        and len(modes) <= 1
        and all(len(slots) <= slot_map.limits[slot.size] for slot in slots)
    )


def every_choice(slot_maps, demands, isolate=False):
    def assignments(demand):
        for name in demand.providers:
            of_size = [p for p in slot_maps[name].slots if p.size == demand.size]
            yield from (
                (name, c) for c in itertools.combinations(of_size, demand.amount)
            )

    for choice in itertools.product(*map(assignments, demands)):
        homes = {
            (name, demand.home)
            for (name, _), demand in zip(choice, demands, strict=True)
        }
        is_apart = len(homes) == len({name for name, _ in homes})
        if (is_apart or not isolate) and all(
            is_legal(slot_map, [p for n, slots in choice if n == name for p in slots])
            for name, slot_map in slot_maps.items()
        ):
            yield list(choice)


def nodes_of(choice):
    return {slot.node for _, slots in choice for slot in slots}


def most_that_fit(slot_map, size, beside=()):
    slots = [slot for slot in slot_map.slots if slot.size == size]
    return max(
        count
        for count in range(len(slots) + 1)
        for some in itertools.combinations(slots, count)
        if not count or is_legal(slot_map, [*beside, *some])
    )


def examples(test):
    return settings.effort(150, 5000)(test)


class BruteForceTest(testtools.TestCase):
    @examples
    @hypothesis.given(pools())
    def test_it_finds_a_legal_choice_on_the_fewest_nodes_if_there_is_one(self, case):
        slot_maps, demands, isolate = case
        possible = list(every_choice(slot_maps, demands, isolate))
        assignments = assignments_of(slot_maps, demands, isolate=isolate)
        self.assertEqual(bool(possible), assignments is not None)
        if assignments:
            self.assertIn([tuple(assignment) for assignment in assignments], possible)
            self.assertEqual(
                min(len(nodes_of(c)) for c in possible), len(nodes_of(assignments))
            )

    @examples
    @hypothesis.given(pools())
    def test_room_is_the_most_that_fit(self, case):
        for slot_map, size in itertools.product(case[0].values(), SIZES):
            self.assertEqual(most_that_fit(slot_map, size), slot_map.room(size))

    @examples
    @hypothesis.given(pools())
    def test_one_want_leaves_the_most_room_for_the_largest_sizes(self, case):
        slot_maps, (demand, *_), _ = case

        def room(choice):
            ((chosen, slots),) = choice
            return [
                sum(
                    most_that_fit(b, s, slots * (n == chosen))
                    for n, b in slot_maps.items()
                )
                for s in SIZES
            ]

        if assignments := assignments_of(slot_maps, [demand]):
            self.assertEqual(
                max(map(room, every_choice(slot_maps, [demand]))), room(assignments)
            )

    @examples
    @hypothesis.given(
        st.lists(NODES, min_size=1, max_size=7),
        st.frozensets(st.integers(0, 6)),
        st.integers(1, 5),
        st.sampled_from(['required', 'legacy', 'socket', 'preferred']),
    )
    def test_whole_cards_under_each_numa_policy(self, nodes, taken, amount, policy):
        slot_maps = {'x': bundle(nodes, taken)}
        demands = [Demand('gpu', amount, 'x', frozenset('x'))]
        allowed = {'required': {0}, 'legacy': {0, None}, 'socket': {0, 1}}
        spans = [nodes_of(choice) for choice in every_choice(slot_maps, demands)]
        spans = [span for span in spans if span <= allowed.get(policy, span)]

        affinity = Affinity(frozenset({0}), policy, frozenset({0, 1}))
        assignments = assignments_of(slot_maps, demands, affinity)

        self.assertEqual(bool(spans), assignments is not None)
        if assignments:
            self.assertIn(nodes_of(assignments), [{0}] if {0} in spans else spans)


def table(sizes, caps=()):
    """From the cells and the starts of each size, and its shares if it has several."""
    slots = tuple(
        Slot(
            size,
            frozenset(cells := tuple(range(start, start + width))),
            'card',
            partition=Partition(partitioning='', layout='', number=start, cells=cells),
            share=share,
        )
        for size, (width, starts, *shares) in sizes.items()
        for start in starts
        for share in range(*shares or [1])
    )
    return SlotMap(slots, dict.fromkeys(sizes, 99), caps=dict(caps))


#: Each has its largest size first.
TABLES = (
    table(
        {
            '24': (24, (0, 24)),
            '16': (16, (0, 32)),
            '12': (12, (0, 12, 24, 36)),
            '8': (8, (0, 16, 24, 40)),
        }
    ),
    table(
        {'4g': (4, [0]), '3g': (4, (0, 4)), '2g': (2, (0, 2, 4)), '1g': (1, range(7))}
    ),
    table({'2g': (2, (0, 2, 4)), 'me': (1, range(7))}, {'me': 1}),
    table({'whole': (4, [0]), 'half': (2, (0, 2)), 'shared': (2, (0, 2), 2)}),
)


def fit_together(slot_map, slots):
    slots = [*slot_map.occupied, *slots]
    return all(
        a != b and (a.cells.isdisjoint(b.cells) or a.size == b.size)
        for a, b in itertools.combinations(slots, 2)
    ) and all(sum(p.size == s for p in slots) <= n for s, n in slot_map.caps.items())


def ways(slot_map, sizes):
    options = ([p for p in slot_map.slots if p.size == size] for size in sizes)
    return (way for way in itertools.product(*options) if fit_together(slot_map, way))


def most_beside(slot_map, size, slots=()):
    own = [slot for slot in slot_map.slots if slot.size == size]
    sets = (c for n in range(len(own) + 1) for c in itertools.combinations(own, n))
    return max(len(some) for some in sets if fit_together(slot_map, [*slots, *some]))


@st.composite
def partitioned_cards(draw):
    slot_map = draw(st.sampled_from(TABLES))
    for slot in draw(st.lists(st.sampled_from(slot_map.slots), max_size=3)):
        slot_map = slot_map.taking(slot) if fit_together(slot_map, [slot]) else slot_map
    return slot_map, draw(
        st.lists(st.sampled_from([*slot_map.totals]), min_size=1, max_size=4)
    )


class PlacementsTest(testtools.TestCase):
    def choose(self, slot_map, sizes):
        demands = [Demand(size, 1, 'card', frozenset({'card'})) for size in sizes]
        assignments = assignments_of({'card': slot_map}, demands)
        return assignments and tuple(
            slot for assignment in assignments for slot in assignment.slots
        )

    @examples
    @hypothesis.given(partitioned_cards())
    def test_room_is_the_most_that_fit(self, case):
        slot_map, (size, *_) = case
        self.assertEqual(most_beside(slot_map, size), slot_map.room(size))

    @examples
    @hypothesis.given(partitioned_cards())
    def test_sizes_that_can_fit_together_do(self, case):
        slot_map, sizes = case
        possible = list(ways(slot_map, sizes))
        self.assertIn(self.choose(slot_map, sizes), possible or [None])
        expected = slot_map.expecting_all(collections.Counter(sizes)).occupied
        self.assertEqual(
            bool(possible), len(expected) == len(slot_map.occupied) + len(sizes)
        )

    @examples
    @hypothesis.given(partitioned_cards())
    def test_one_leaves_the_most_room_for_the_largest_sizes(self, case):
        slot_map, (size, *_) = case

        def room(way):
            return [most_beside(slot_map, each, way) for each in slot_map.totals]

        if way := self.choose(slot_map, [size]):
            self.assertEqual(max(map(room, ways(slot_map, [size]))), room(way))


class ExampleTest(testtools.TestCase):
    def cards(self, slot_map, amount):
        (assignment,) = assignments_of(
            {'x': slot_map}, [Demand('gpu', amount, 'x', frozenset('x'))]
        )
        return sorted(int(slot.card[1:]) for slot in assignment.slots)

    def test_a_single_card_comes_from_the_fullest_node(self):
        self.assertEqual([7], self.cards(bundle([0] * 4 + [1] * 4, {0, 4, 5, 6}), 1))

    def test_a_pair_shares_a_switch_and_a_single_card_breaks_no_pair(self):
        slot_map = bundle([0] * 6, {2}, 'aabbcc')
        self.assertEqual([3], self.cards(slot_map, 1))
        self.assertEqual([4, 5], self.cards(bundle([0] * 6, {0, 2}, 'aabbcc'), 2))

    def test_among_equals_the_allocation_stays(self):
        slot_maps = {name: card(name) for name in 'abc'}
        (assignment,) = assignments_of(
            slot_maps, [Demand('half', 1, 'b', frozenset(slot_maps))]
        )
        self.assertEqual('b', assignment.provider)

    def test_many_wants_that_cannot_fit_are_not_tried_in_every_order(self):
        slot_maps = {f'{n:02}': card(f'{n:02}') for n in range(16)}
        sizes = ['whole'] * 15 + ['half', 'third']
        demands = [Demand(size, 1, '00', frozenset(slot_maps)) for size in sizes]
        self.assertIsNone(assignments_of(slot_maps, demands))
