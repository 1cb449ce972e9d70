"""Chooses the slots for a request. Every function here is pure.

In this order: the guest's NUMA policy; a NIC on the switch of each GPU; the fewest NUMA
nodes, then one PCIe switch; the fewest pairs of a GPU and a NIC broken; the most room
left for the largest sizes. So begun cards fill first, and whole cards, nodes and
switches stay whole.
"""

import collections
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import dataclasses
import itertools
from typing import Any, NamedTuple

from accel_lifecycle.inventory.pairing import Gap, Pairing
from accel_lifecycle.model.numa import Affinity
from accel_lifecycle.model.slots import Slot, SlotMap

# Eight nodes have up to 70 sets of one size, so only those of the fullest are compared.
_MOST_OPTIONS = 6


@dataclasses.dataclass(frozen=True)
class Demand:
    """An amount of one size, all of which one provider must give."""

    size: str
    amount: int
    #: The provider that it is allocated on, and all that would do as well.
    home: str
    providers: frozenset[str]


class Assignment(NamedTuple):
    provider: str
    slots: tuple[Slot, ...]


class Choice(NamedTuple):
    #: Lower is better. It compares choices for the same demands, on any of the nodes.
    cost: tuple[Any, ...]
    assignments: list[Assignment]

    @property
    def nodes(self) -> list[int | None]:
        """Return the NUMA nodes of each slot."""
        return [n for each in self.assignments for s in each.slots for n in s.span]


class _Scope(NamedTuple):
    """The part of a host to which one attempt keeps."""

    nodes: Collection[int | None]
    #: What the guest's policy allows, for a slot that spans several nodes.
    allowed: Collection[int | None] | None
    switch: str | None = None

    def has(self, slot: Slot) -> bool:
        return (
            slot.node in self.nodes
            and self.switch in (None, slot.switch)
            and (self.allowed is None or slot.nodes.issubset(self.allowed))
        )


class _Option(NamedTuple):
    #: Lower is better.
    cost: list[tuple[Any, ...]]
    assignments: list[Assignment]


def best(
    slot_maps: Mapping[str, SlotMap],
    demands: Sequence[Demand],
    affinity: Affinity | None = None,
    isolate: bool = False,
    contested: Collection[str] = (),
) -> Choice | None:
    """Return an assignment for each demand and their cost, or None if some do not fit.

    :param isolate: demands that have different homes get different providers.
    :param contested: the providers to pass over where another is just as good.
    """
    affinity = affinity or Affinity()
    return _Search(slot_maps, demands, affinity, isolate, contested).best()


class _Search:
    def __init__(
        self,
        slot_maps: Mapping[str, SlotMap],
        demands: Sequence[Demand],
        affinity: Affinity,
        isolate: bool,
        contested: Collection[str],
    ) -> None:
        self._slot_maps, self._affinity = slot_maps, affinity
        self._isolate, self._contested = isolate, contested
        self._amounts: collections.Counter[str] = collections.Counter()
        for demand in demands:
            self._amounts[demand.size] += demand.amount
        frees = (each.free.values() for each in slot_maps.values())
        slots = (slot for free in frees for of_a_size in free for slot in of_a_size)
        self._pairing = Pairing(slots, self._amounts)
        self._order = sorted(
            range(len(demands)),
            key=lambda n: demands[n].size in self._pairing.followers,
        )
        self._demands = [demands[n] for n in self._order]
        # By switch, the providers that have a wanted slot there.
        self._below: dict[tuple[int | None, str], list[str]] = {}
        ranks: dict[str, tuple[int, int]] = {}
        self._idle: dict[str, Slot] = {}
        for name, slot_map in slot_maps.items():
            free = [p for size in self._amounts for p in slot_map.free.get(size, ())]
            for switch in dict.fromkeys((slot.node, slot.switch) for slot in free):
                self._below.setdefault(switch, []).append(name)
            begun = {p.card for p in slot_map.slots if p.cells & slot_map.taken}
            # A board is on no one node.
            self._idle |= {
                p.card: p for p in free if not (p.card in begun or p.members)
            }
            ranks |= slot_map.ranks if free else {}
        self._largest_first = sorted(ranks, key=lambda size: (ranks[size], size))
        self._idle_near: collections.Counter[object] = collections.Counter(
            near for slot in self._idle.values() for near in _surroundings(slot)
        )

    def best(self) -> Choice | None:
        for allowed in self._affinity.choices:
            switches = [s for s in self._below if allowed is None or s[0] in allowed]
            nodes = list(dict.fromkeys(node for node, _ in switches))
            if not (widest := self._within(_Scope(nodes, allowed))):
                continue
            if self._amounts.total() == 1:
                return self._choice(0, widest)
            # The narrowest scope wins in which the NICs are as close as in all.
            goal = self._gap(widest).coarse
            nodes.sort(key=lambda node: self._idle_near[node])
            for breadth, scopes in enumerate(_scopes(switches, nodes, allowed)):
                hopeful = (s for s in scopes if self._pairing.bound(s.has) <= goal[0])
                options = filter(None, map(self._within, hopeful))
                close = (each for each in options if self._gap(each).coarse <= goal)
                most = _MOST_OPTIONS if breadth > 1 else None
                if some := list(itertools.islice(close, most)):
                    return self._choice(breadth, min(some, key=self._cost))
            return self._choice(len(nodes), widest)
        return None

    def _choice(self, breadth: int, option: _Option) -> Choice:
        # The guest's CPUs are best taken where no card will need them.
        idle = sum(self._idle_near[node] for node in self._affinity.nodes)
        cost = self._gap(option).coarse, breadth, self._cost(option), idle
        ordered = dict(zip(self._order, option.assignments, strict=True))
        return Choice(cost, [ordered[n] for n in sorted(ordered)])

    def _gap(self, option: _Option) -> Gap:
        return self._pairing.gap(s for each in option.assignments for s in each.slots)

    def _cost(self, option: _Option) -> tuple[Any, ...]:
        slots = [slot for each in option.assignments for slot in each.slots]
        gap = self._gap(option)
        if any(slot.partition for slot in slots):
            # The harm to a card's other partitions matters more than a pair.
            gap = gap._replace(pairs=0)
        return sum(map(self._is_far, slots)), gap, option.cost

    def _within(self, scope: _Scope) -> _Option | None:
        switches = (
            [switch for switch in self._below if switch[0] in scope.nodes]
            if scope.switch is None
            else [(node, scope.switch) for node in scope.nodes]
        )
        slot_maps = {n: self._slot_maps[n] for s in switches for n in self._below[s]}
        if any(
            sum(_room(slot_map, size, scope) for slot_map in slot_maps.values())
            < amount
            for size, amount in self._amounts.items()
        ):
            return None
        return self._assign_rest(slot_maps, scope, [])

    def _assign_rest(
        self,
        slot_maps: Mapping[str, SlotMap],
        scope: _Scope,
        assignments: list[Assignment],
    ) -> _Option | None:
        if len(assignments) == len(self._demands):
            return _Option([], assignments)
        demand, *later = self._demands[len(assignments) :]
        apart = {
            assignment.provider
            for assignment, earlier in zip(assignments, self._demands, strict=False)
            if self._isolate and earlier.home != demand.home
        }
        fills = [
            (*self._fill(name, slot_map, demand, scope, assignments), name)
            for name, slot_map in slot_maps.items()
            if name in demand.providers
            and name not in apart
            and _room(slot_map, demand.size, scope) >= demand.amount
        ]
        tried = []
        for cost, slots, slot_map, name in sorted(fills, key=lambda fill: fill[0]):
            # A provider that is like one that led nowhere would lead nowhere too.
            signature = (
                [_free_room(slot_maps[name], d.size, scope) for d in (demand, *later)],
                [name in each.providers for each in later],
                [name == assignment.provider for assignment in assignments],
            )
            if signature not in tried:
                tried.append(signature)
                extended = [*assignments, Assignment(name, slots)]
                after = {**slot_maps, name: slot_map}
                if rest := self._assign_rest(after, scope, extended):
                    return _Option(cost + rest.cost, rest.assignments)
        return None

    def _fill(
        self,
        name: str,
        slot_map: SlotMap,
        demand: Demand,
        scope: _Scope,
        assignments: list[Assignment],
    ) -> tuple[list[tuple[Any, ...]], tuple[Slot, ...], SlotMap]:
        """Take the best slot of one provider, as often as the demand needs."""
        chosen = [slot for assignment in assignments for slot in assignment.slots]
        costs = []
        coming: collections.Counter[str] = collections.Counter()
        for each in self._demands[len(assignments) :]:
            coming[each.size] += each.amount * (name in each.providers)
        for _ in range(demand.amount):
            coming[demand.size] -= 1
            step = self._pairing.steps(chosen, scope.has)
            alike = collections.defaultdict(list)
            for free in filter(scope.has, slot_map.free[demand.size]):
                is_far, gap = self._is_far(free), step(free)
                # A NIC is of more use near its GPU than near the vCPUs.
                distance = (
                    (*gap[:2], is_far, *gap[2:]) if free.is_io else (is_far, *gap)
                )
                alike[distance, free.card].append(free)
            distance = min(distance for distance, _ in alike)
            firsts = (
                slot_map.best(slots, coming, lambda s: self._pairing.gap([s]).pairs)
                for (own, _), slots in alike.items()
                if own == distance
            )
            idle = self._idle_around(chosen)
            slot = min(firsts, key=lambda slot: (idle(slot), slot.card))
            after = slot_map.taking(slot)
            loss = [slot_map.room(s) - after.room(s) for s in self._largest_first]
            room = slot_map.room(demand.size)
            ties = room, name in self._contested, name != demand.home, slot.card
            costs.append((distance, loss, idle(slot), *ties))
            chosen.append(slot)
            slot_map = after
        return costs, tuple(chosen[-demand.amount :]), slot_map

    def _is_far(self, slot: Slot) -> bool:
        return not self._affinity.nodes >= slot.span

    def _idle_around(self, chosen: list[Slot]) -> Callable[[Slot], tuple[int, ...]]:
        """Return a function that counts the idle cards on a slot's node and switch."""
        opened = {slot.card for slot in chosen} & self._idle.keys()
        near = self._idle_near.copy()
        near.subtract(n for card in opened for n in _surroundings(self._idle[card]))

        def count(slot: Slot) -> tuple[int, ...]:
            is_idle = slot.card in self._idle and slot.card not in opened
            return tuple(near[n] * is_idle for n in _surroundings(slot))

        return count


def _scopes(
    switches: Sequence[tuple[int | None, str]],
    nodes: Sequence[int | None],
    allowed: Collection[int | None] | None,
) -> Iterator[list[_Scope]]:
    """Yield the scopes of one switch, of one node, of two nodes and so on, but all."""
    yield [_Scope([node], allowed, switch) for node, switch in switches]
    for count in range(1, len(nodes)):
        yield [_Scope(some, allowed) for some in itertools.combinations(nodes, count)]


def _surroundings(slot: Slot) -> tuple[object, object]:
    return slot.node, (slot.node, slot.switch)


def _room(slot_map: SlotMap, size: str, scope: _Scope) -> int:
    return min(slot_map.room(size), sum(map(scope.has, slot_map.free.get(size, ()))))


def _free_room(slot_map: SlotMap, size: str, scope: _Scope) -> object:
    free = [(p.cells, p.mode) for p in slot_map.free.get(size, ()) if scope.has(p)]
    return free, slot_map.limits.get(size), slot_map.room(size)
