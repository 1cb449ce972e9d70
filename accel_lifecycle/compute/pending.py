"""Tracks the occupants of a provider that are not in the ledger.

Those are pending claims, and allocations that have no claim. Both are kept in memory
only. After a restart, a server's allocation holds its room instead.
"""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
import dataclasses
import threading
import time
from typing import NamedTuple

from accel_lifecycle.cloud.placement import Placement, Usage
from accel_lifecycle.lifecycle.nova_queries import Servers
from accel_lifecycle.model.allocation import ProviderAllocation
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.provider import Provider
from accel_lifecycle.model.slots import Slot, SlotMap

#: By consumer, what it is allocated of each class.
Amounts = Mapping[str, Mapping[str, int]]

# Nova deletes an allocation moments after the driver's last call for it.
_DEPARTURE_TAKES = 30


@dataclasses.dataclass(eq=False)
class PendingClaim:
    """A slot that has been chosen for a server, whose claim is still to come."""

    server: str
    #: The address in the provider's name.
    provider: str
    slot: Slot
    #: The key of the device that is being claimed for it, or has been.
    key: str = ''
    #: It was chosen before Nova's claim, and the guest's start may choose another.
    is_tentative: bool = False

    def is_among(self, claims: Iterable[Claim]) -> bool:
        return any((c.server, c.device.key) == (self.server, self.key) for c in claims)


class Occupancy(NamedTuple):
    """A provider's slot map, with its pending claims taken too."""

    slot_map: SlotMap
    #: The server and the class of each claim, pending or not.
    holders: list[tuple[str, str]]
    #: The allocations for which the map has room taken too.
    allocations: Amounts

    @classmethod
    def of(cls, capacity: Capacity, pending: Iterable[PendingClaim]) -> 'Occupancy':
        """Combine the two. List ``pending`` first, or a claim could be in neither."""
        slot_map = capacity.slot_map or SlotMap((), {})
        holders = [(claim.server, claim.resource_class) for claim in capacity.claims]
        for each in pending:
            if each.provider == capacity.card and not each.is_among(capacity.claims):
                slot_map = slot_map.holding(each.slot)
                holders.append((each.server, each.slot.size))
        return cls(slot_map, holders, {})

    @property
    def held(self) -> collections.Counter[str]:
        return collections.Counter(size for _, size in self.holders)

    def expecting(self, allocated: collections.Counter[str]) -> SlotMap:
        """Return the map with room taken for the allocations that have no claim.

        They are counted, not matched: a migration has the allocation for the claims
        that its server has left behind.
        """
        return self.slot_map.expecting_all(allocated - self.held)

    def allocatable(self, *, is_open_to_its_guests: bool) -> collections.Counter[str]:
        """Return by class what is allocated and what still fits: all but ``reserved``.

        A claim that has lost its allocation counts, so that it can get that back.
        """
        room = {size: self.slot_map.room(size) for size in self.slot_map.totals}
        held = self.held if is_open_to_its_guests else collections.Counter()
        return (total(self.allocations) | held) + collections.Counter(room)


def total(amounts: Amounts) -> collections.Counter[str]:
    """Return what all the consumers have together, by class."""
    found: collections.Counter[str] = collections.Counter()
    for each in amounts.values():
        found.update(each)
    return found


def _of(server: str, holders: Iterable[tuple[str, str]]) -> collections.Counter[str]:
    return collections.Counter(size for each, size in holders if each == server)


class PendingClaims:
    def __init__(self, placement: Placement, servers: Servers) -> None:
        self._placement, self._servers = placement, servers
        self._lock = threading.Lock()
        self._pending: list[PendingClaim] = []
        # The allocations that each provider was last seen to have.
        self._usages: dict[Provider, Usage] = {}
        # By a provider's address and a consumer, until when that counts as gone.
        self._departures: dict[tuple[str, str], float] = {}

    def all(self) -> list[PendingClaim]:
        return list(self._pending)

    def of(self, server: str) -> list[PendingClaim]:
        return [each for each in self._pending if each.server == server]

    def replace(
        self, old: Collection[PendingClaim], new: Iterable[PendingClaim] = ()
    ) -> None:
        with self._lock:
            self._pending = [*(each for each in self._pending if each not in old), *new]

    def usage(self, provider: Provider, *, refresh: bool = False) -> Usage:
        """Return the provider's allocations as last seen, or else read them."""
        self._expire()
        if refresh or not (usage := self._usages.get(provider)):
            self._usages[provider] = usage = self._placement.usage(provider)
        return usage

    def presume(self, server: str, own: ProviderAllocation) -> Usage | None:
        """Add the allocation to the last reading, if that shows an empty provider."""
        self._expire()
        last, card = self._usages.get(own.provider), own.provider.card
        if not last or server in last.amounts or self.staying(card, last.amounts):
            return None
        amounts = {**last.amounts, server: own.resources}
        self._usages[own.provider] = usage = Usage(amounts, last.generation + 1)
        return usage

    def is_confirmed(self, provider: Provider, presumed: Usage) -> bool:
        """Return whether Placement has taken a write at the presumed generation."""
        now = self._usages.get(provider, presumed)
        return now.amounts is presumed.amounts and now.generation > presumed.generation

    def wrote(self, provider: Provider, old: int, new: int) -> None:
        """Note that our own write has changed the provider's generation."""
        if (usage := self._usages.get(provider)) and usage.generation == old:
            self._usages[provider] = usage._replace(generation=new)

    def forget_usage(self, cards: Collection[str]) -> None:
        """Have the allocations of the providers at these addresses read anew."""
        for provider in list(self._usages):
            if provider.card in cards:
                self._usages.pop(provider, None)

    def expect_departure(self, consumer: str, on: Iterable[str] = ()) -> frozenset[str]:
        """Count an allocation that Nova is about to delete as gone.

        Return the addresses of the providers that may have it.

        :param on: providers that may have it, though it has not been seen there.
        """
        usages = dict(self._usages)
        seen = {p.card for p in usages if consumer in usages[p].amounts}
        # The cached usage lacks this consumer, as after a move began, so drop it.
        self.forget_usage(unseen := {*on} - seen)
        with self._lock:
            until = time.monotonic() + _DEPARTURE_TAKES
            new = {(card, consumer): until for card in seen | unseen}
            self._departures = self._departures | new
        return frozenset(seen | unseen)

    def cancel_departure(self, consumer: str) -> None:
        self._end_departures(lambda each, until: each == consumer)

    def awaits_departure(self, provider: Provider) -> bool:
        """Return whether it still has an allocation that Nova is about to delete."""
        leaving = {c for card, c in self._departures if card == provider.card}
        amounts = self._placement.usage(provider).amounts if leaving else {}
        return not leaving.isdisjoint(amounts)

    def staying(self, card: str, amounts: Amounts) -> Amounts:
        """Return the provider's allocations that are not about to go."""
        leaving = self._departures
        return {c: each for c, each in amounts.items() if (card, c) not in leaving}

    def left_behind(
        self, capacity: Capacity, holders: Collection[tuple[str, str]], amounts: Amounts
    ) -> collections.Counter[str]:
        """Return by class the allocations whose room a stuck device has already taken.

        Those are for the revert of the device's server, which would take it back.

        :param holders: the server and the class of each allocation that is covered.
        """
        found: collections.Counter[str] = collections.Counter()
        moving = self._servers.moving() if capacity.stuck and amounts else {}
        stuck = [(claim.server, claim.resource_class) for claim in capacity.stuck]
        for server, migration in moving.items():
            allocated = total({c: amounts.get(c, {}) for c in (server, migration)})
            found += (allocated - _of(server, holders)) & _of(server, stuck)
        return found

    def occupancy(
        self, capacity: Capacity, pending: Sequence[PendingClaim], amounts: Amounts
    ) -> Occupancy:
        """Return the occupancy, with room taken for the allocations that stay."""
        occupancy = Occupancy.of(capacity, pending)
        amounts = self.staying(capacity.card, amounts)
        left_behind = self.left_behind(capacity, occupancy.holders, amounts)
        slot_map = occupancy.expecting(total(amounts) - left_behind)
        return Occupancy(slot_map, occupancy.holders, amounts)

    def _expire(self) -> None:
        now = time.monotonic()
        self._end_departures(lambda consumer, until: until <= now)

    def _end_departures(self, is_over: Callable[[str, float], bool]) -> None:
        """End some departures, and forget each usage that would bring one back."""
        with self._lock:
            departures = self._departures.items()
            over = {key for key, until in departures if is_over(key[1], until)}
            for provider, usage in list(self._usages.items()) if over else ():
                if any((provider.card, each) in over for each in usage.amounts):
                    self._usages.pop(provider, None)
            self._departures = {k: until for k, until in departures if k not in over}
