"""Finds the cards that could serve a request, and what stands in the way of each."""

import collections
from collections.abc import Collection, Iterator, Sequence
import itertools
import re

from accel_lifecycle.api._audit.comparison import some
from accel_lifecycle.api._plan.matcher import (
    Chance,
    HostRoom,
    Matcher,
    Options,
    has_room,
)
from accel_lifecycle.api._plan.requests import Request
from accel_lifecycle.api._read import status
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.records import ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.inventory import allocator
from accel_lifecycle.model.allocation import Group
from accel_lifecycle.model.capacity import FREE
from accel_lifecycle.model.condition import summarize
from accel_lifecycle.model.flavor import VGPU

# Of the hosts whose room is fragmented, so many are named.
_SHOWN = 3


def _fragmentation(
    snapshot: Snapshot, rps: Sequence[ProviderRecord], group: Group
) -> str:
    """Say which servers to move, if a full host's room is only fragmented."""
    (size, amount), *others = group.resources.items()
    if size == VGPU:
        size = next((rp.default_size for rp in rps if rp.default_size), size)
    rps = [
        rp
        for rp in rps
        if any(
            s.resource_class == size and s.total - s.used >= amount for s in rp.sizes
        )
    ]
    needed = amount * _weight(size)
    if (
        others
        or not needed
        or sum(_free_weight(snapshot, p, size) for p in rps) < needed
    ):
        return ''
    options = [(_in_the_way(snapshot, rp, size, amount), rp) for rp in rps]
    if not (options := [option for option in options if option[0]]):
        return ''
    servers, rp = min(options, key=lambda option: len(option[0]))
    known = snapshot.servers
    names = [f'{known[s].name!r} ({s})' if s in known else s for s in servers]
    host = snapshot.host_of(rp.node)
    fewer = len(servers) > 1 and not snapshot.local_card(rp)
    return (
        f'There is room on {host}, but not in one piece. Moving {some(names)} off '
        f'{rp.name} would make room.'
    ) + fewer * f' Run why on {host} to see if moving fewer would do.'


class Search:
    """Follows the scheduler from all cards down to those with room."""

    def __init__(self, cloud: Cloud, snapshot: Snapshot, request: Request) -> None:
        self._snapshot = snapshot
        self._request = request
        listed = [rp for rp in snapshot.providers if rp.uuid]
        self._matcher = Matcher(cloud, request, listed)
        self._fitting = self._matcher.fitting
        #: The names of the cards that could serve it.
        self.cards = {rp.name for rps in self._fitting for rp in rps}

    def reasons(self) -> Iterator[tuple[str, str]]:
        if self._request.aliases and not self._request.groups:
            yield 'pci-alias', "Only Nova's scheduler knows whether an alias has room."
            return
        if not self._request.groups:
            yield 'no-accelerator', 'It asks for no accelerator.'
            return
        for group, fitting in zip(self._request.groups, self._fitting, strict=True):
            yield from self._mismatches(group, fitting)
        if all(self._fitting):
            yield from self._room()

    def _mismatches(
        self, group: Group, fitting: Sequence[ProviderRecord]
    ) -> Iterator[tuple[str, str]]:
        classes = ', '.join(group.resources)
        of_class = self._matcher.of_class(group)
        matching = self._matcher.matching(group)
        if not of_class:
            yield 'no-such-class', f'No card offers {classes}.'
        elif not matching:
            present = self._matcher.traits(*(rp.uuid for rp in of_class))
            for trait in sorted(group.required - present):
                similar = self._matcher.similar(trait)
                hint = f' Did you mean {similar}?' if similar else ''
                yield 'no-such-trait', f'No {classes} card has the trait {trait}.{hint}'
            if group.required <= present:
                yield 'no-such-trait', f'No one card has all the traits of {group}.'
        elif len(fitting) < len(matching):
            own = {rp.name for rp in fitting}
            names = some([rp.name for rp in matching if rp.name not in own])
            cards = (
                "Nova's own cards, where no ARQ can be bound"
                if self._request.profile
                else "Cyborg's cards, which only a flavor with a profile can use"
            )
            yield 'wrong-owner', f'The scheduler may pick one of {cards}: {names}.'

    def _room(self) -> Iterator[tuple[str, str]]:
        snapshot = self._snapshot
        chances = collections.defaultdict(list)
        obstacles = collections.defaultdict(list)
        for node, options in self._matcher.by_node.items():
            if obstacle := self._host_obstacle(node, options):
                obstacles[obstacle].append(snapshot.host_of(node))
            else:
                chances[self._chance(options)].append(snapshot.host_of(node))
        if open_hosts := chances[Chance.SURE]:
            yield 'room', f'There is room for it now on {some(open_hosts)}.'
            return
        if unsure := chances[Chance.UNCERTAIN]:
            doubt = 'Only the host can tell whether they fit on a card together.'
            yield 'may-fit', f'Each of its sizes has room on {some(unsure)}. {doubt}'
            return
        for (code, words), hosts in obstacles.items():
            yield code, f'{words}: {some(hosts)}.'
        blocked = list(self._card_obstacles())
        closed = {host for hosts in obstacles.values() for host in hosts}
        yield from itertools.islice(self._fragments(closed), _SHOWN)
        yield from blocked
        if not obstacles and not blocked:
            yield 'no-single-host', 'No one host has room for all of its groups.'

    def _chance(self, options: Options) -> Chance:
        """Judge one host's room. Only on that host can sizes be fitted together."""
        request, rps = self._request, [rp for each in options for rp in each]
        if (chance := HostRoom(rps).chance(request, options)) is not Chance.UNCERTAIN:
            return chance
        cards = {rp.name: self._snapshot.local_card(rp) for rp in rps}
        slot_maps = {name: c.slot_map for name, c in cards.items() if c and c.slot_map}
        if slot_maps.keys() != cards.keys():
            return chance
        demands = [
            allocator.Demand(size, amount, own[0].name, frozenset(p.name for p in own))
            for group, own in zip(request.groups, options, strict=True)
            for size, amount in group.resources.items()
        ]
        return Chance.SURE if allocator.best(slot_maps, demands) else Chance.NONE

    def _fragments(self, closed: Collection[str]) -> Iterator[tuple[str, str]]:
        snapshot = self._snapshot
        for group, fitting in zip(self._request.groups, self._fitting, strict=True):
            nodes = group_by(fitting, lambda rp: rp.node)
            # Only this host's own cells can be seen, so it comes first.
            for node in sorted(nodes, key=lambda node: node != snapshot.here):
                if (
                    not any(has_room(rp.free, group) for rp in nodes[node])
                    and snapshot.host_of(node) not in closed
                    and (words := _fragmentation(snapshot, nodes[node], group))
                ):
                    yield 'fragmented', words

    def _host_obstacle(self, name: str, options: Options) -> tuple[str, str] | None:
        node = self._snapshot.nodes[name]
        if node.state == 'down':
            return 'host-down', 'The host is down'
        if node.state == 'unknown' and self._snapshot.has_nova:
            return 'host-down', 'Nova shows nothing about the host'
        if node.disabled:
            return 'host-disabled', 'The host is disabled'
        if lacks := self._matcher.host_lacks(node, *options):
            return 'host-trait', f'The host fails the trait {", ".join(lacks)}'
        # The guests that have a host's cards usually have its memory too.
        if not (
            self._matcher.host_has_room(node) or self._chance(options) is Chance.NONE
        ):
            return 'host-full', 'The host has too little CPU or memory left'
        return None

    def _card_obstacles(self) -> Iterator[tuple[str, str]]:
        disabled = status.disabled_cards(self._snapshot)
        found: dict[str, dict[str, str]] = collections.defaultdict(dict)
        for group, rps in zip(self._request.groups, self._fitting, strict=True):
            amount = sum(group.resources.values())
            for rp in (rp for rp in rps if not has_room(rp.free, group)):
                name, used = rp.name, sum(rp.allocations.values())
                most = sum(
                    s.total for s in rp.stock if s.resource_class in group.resources
                )
                if most < amount:
                    found['too-small'][name] = f'{name} (holds {most})'
                    continue
                condition, cause = summarize(self._snapshot.conditions_of(rp))
                if name in disabled:
                    found['device-disabled'][name] = name
                elif condition == 'drained':
                    found['drained'][name] = f'{name} ({cause.rstrip(".")})'
                elif rp.reserved:
                    cause = status.why_held_back(self._snapshot, rp, False)
                    if 'held_back' not in rp.unknown:
                        cause = f'{rp.reserved} of {rp.total}: {cause}'
                    found['held-back'][name] = f'{name} ({cause.rstrip(".")})'
                if used:
                    size = f' {rp.resource_class}' if rp.sizes else ''
                    of = '' if 'total' in rp.unknown else f' of {rp.total}{size}'
                    found['in-use'][name] = f'{name} ({used}{of})'
        for code, words in (
            ('in-use', 'In use'),
            ('drained', 'Drained'),
            ('held-back', 'Held back'),
            ('device-disabled', 'Disabled in Cyborg'),
            ('too-small', 'Too small for the amount, even when empty'),
        ):
            if found[code]:
                yield code, f'{words}: {some(list(found[code].values()))}.'


def _weight(size: str) -> int:
    """Return the gigabytes or the number of GPUs with which a size's class ends."""
    match = re.search('_([0-9]{1,4})[A-Z]*$', size)
    return int(match[1]) if match else 0


def _free_weight(snapshot: Snapshot, rp: ProviderRecord, size: str) -> float:
    """Return a card's free weight. Placement shows only what some size can use."""
    card = snapshot.local_card(rp)
    if card and card.offer and (wanted := card.offer.partition_sizes.get(size)):
        cells = len(wanted.partitions[0].cells) / wanted.shares
        reach = {cell for partition in wanted.partitions for cell in partition.cells}
        names = card.offer.layout.cells if card.offer.layout else ()
        states = zip(names, card.cells, strict=True)
        return sum(s == FREE and c in reach for c, s in states) / cells * _weight(size)
    return max(each.free * _weight(each.resource_class) for each in rp.sizes)


def _in_the_way(
    snapshot: Snapshot, rp: ProviderRecord, size: str, amount: int
) -> list[str]:
    """Return the servers to move. Away from the host, that is all on the card."""
    if (card := snapshot.local_card(rp)) and card.cells:
        return card.in_the_way(size, amount) or []
    return [] if rp.reserved else sorted({*map(snapshot.server_of, rp.amounts)})
