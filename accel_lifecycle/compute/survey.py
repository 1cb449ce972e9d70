"""Gathers the slot maps for one choice, and asks Placement only about the winners."""

import collections
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import contextlib
import dataclasses
import functools
from typing import NamedTuple

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.pending import (
    Amounts,
    Occupancy,
    PendingClaim,
    PendingClaims,
    total,
)
from accel_lifecycle.compute.request import Request
from accel_lifecycle.host import pci
from accel_lifecycle.inventory import allocator
from accel_lifecycle.inventory.allocator import Assignment, Choice, Demand
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.failing_vfs import Failures
from accel_lifecycle.lifecycle.nova_queries import Servers
from accel_lifecycle.model import condition_traits, numa
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation, ProviderAllocation
from accel_lifecycle.model.capacity import Capacity, Cause
from accel_lifecycle.model.numa import Affinity
from accel_lifecycle.model.provider import Provider

LOG = logging.getLogger(__name__)

# These causes close a Cyborg card to the scheduler, but not to an allocated server.
_FOR_NEWCOMERS = Cause.DISABLED, Cause.OTHER_OWNER


class Question(NamedTuple):
    """Everything about a server that the choice of its slots depends on."""

    request: Request
    allocated: Sequence[ProviderAllocation]
    #: The parts of that which another provider may serve instead.
    movable: Collection[ProviderAllocation]
    #: Its own pending claims that this choice is to replace.
    replaced: Collection[PendingClaim]
    #: False where it has run here, so that no condition keeps it off its own card.
    is_newcomer: bool
    #: Why each of some cards has just refused its claim.
    refusals: Mapping[str, str]
    #: The providers whose allocations need not be read.
    presumed: Collection[Provider] = ()


class Answer(NamedTuple):
    #: The host's NUMA nodes on which the guest runs, or would.
    nodes: frozenset[int]
    pending: list[PendingClaim]
    allocated: list[ProviderAllocation]


class Surveyor(NamedTuple):
    inventory: HostInventory
    placement: Placement
    servers: Servers
    failures: Failures
    pending: PendingClaims

    def choose(self, question: Question) -> Answer:
        """Return the best slots and their allocation, or raise DeviceBusy."""
        survey = _Survey(self, question)
        return survey.answer(question.request.affinity, survey.choose())

    def rank(
        self, question: Question, candidates: numa.Candidates, size: int
    ) -> list[Answer]:
        """Return the best slots for each set of so many nodes, the best set first.

        A set is left out if the guest's policy would allow it no cards there.
        """
        survey = _Survey(self, question)
        return [survey.answer(*each) for each in survey.rank(candidates, size)]


class _Survey:
    def __init__(self, surveyor: Surveyor, question: Question) -> None:
        self._surveyor, self._question = surveyor, question
        self._request = question.request
        others = [p for p in surveyor.pending.all() if p not in question.replaced]
        self._cards = _capacities(surveyor.inventory, question)
        self._demands: list[Demand] = []
        self._origins: list[ProviderAllocation] = []
        self._providers: dict[str, Provider] = {}
        for each in question.allocated:
            home = each.provider.card
            alike = self._like(home) if each in question.movable else ()
            cards = frozenset({home, *alike})
            self._providers |= {card: each.provider.sibling(card) for card in cards}
            for size, amount in sorted(each.resources.items()):
                self._demands.append(Demand(size, amount, home, cards))
                self._origins.append(each)
        wanted = sorted(self._providers.keys() & self._cards.keys())
        # A guest leaves the pairs of GPUs and NICs whole, whichever it asks for.
        slot_maps = (each.slot_map for each in self._cards.values() if each.slot_map)
        has_pairs = any(slot.is_io for each in slot_maps for slot in each.slots[:1])
        seen = {
            card: Occupancy.of(self._cards[card], others)
            for card in (sorted(self._cards) if has_pairs else wanted)
        }
        self._unread = {card: seen[card] for card in wanted}
        self._slot_maps = {card: each.slot_map for card, each in seen.items()}
        self._contested: set[str] = set()
        self._traits = functools.cache(surveyor.placement.traits)

    def choose(self) -> list[Assignment]:
        affinity, allocated = self._request.affinity, self._question.allocated
        if best := self._search(affinity):
            return best.assignments
        wanted = '; '.join(map(str, allocated))
        if affinity.nodes and (far := self._search(Affinity())):
            raise errors.DeviceBusy(
                f'{numa.REFUSAL}. It got {affinity}, and its cards would be on '
                f'{numa.describe(far.nodes)}. Try another host, or set '
                'hw:pci_numa_affinity_policy to preferred.'
            )
        own = (self._cards.get(each.provider.card) for each in allocated)
        reasons = [*(c.reason for c in own if c), *self._question.refusals.values()]
        why = ''.join(f' {reason}' for reason in dict.fromkeys(reasons) if reason)
        raise errors.DeviceBusy(
            f'There is no room for {wanted}, or on a card like it.{why} Run '
            '"accel-lifecycle status" on the host to see what takes it up.'
        )

    def rank(
        self, candidates: numa.Candidates, size: int
    ) -> list[tuple[Affinity, list[Assignment]]]:
        fixed = list(self._fixed_nodes())
        slots = (slot for each in self._slot_maps.values() for slot in each.slots)
        having = {*fixed, *(node for slot in slots for node in slot.span)} - {None}
        known: dict[object, Choice | None] = {}
        ranked = []
        for affinity in candidates.sets(size, having) if having else ():
            alike = affinity.nodes & having, affinity.same_socket & having
            if alike not in known:
                known[alike] = (
                    self._search(affinity) if self._demands else Choice((), [])
                )
            if choice := known[alike]:
                cards = {
                    c for a in choice.assignments for s in a.slots for c in s.cards
                }
                is_doubtful = not cards.isdisjoint(self._out[0])
                distance = affinity.distance([*fixed, *choice.nodes])
                cost = is_doubtful, distance, choice.cost
                ranked.append((cost, affinity, choice.assignments))
        return [each[1:] for each in sorted(ranked, key=lambda each: each[0])]

    def answer(self, affinity: Affinity, best: Sequence[Assignment]) -> Answer:
        server = self._request.server
        pending = [PendingClaim(server, a.provider, s) for a in best for s in a.slots]
        return Answer(affinity.nodes, pending, self._allocation_for(best))

    def _fixed_nodes(self) -> Iterator[int | None]:
        """Yield the node of each card that the scheduler has chosen for good."""
        allocation = self._request.allocation or Allocation()
        fixed = [a for a in allocation.cyborg if a not in self._question.allocated]
        bus = pci.Bus(self._surveyor.inventory.settings.sysfs_root)
        for card in (
            *(each.provider.card for each in fixed),
            *(each.parent for each in allocation.vgpus),
        ):
            # A virtual parent has no address.
            with contextlib.suppress(ValueError):
                yield bus[PciAddress.parse(card)].numa_node

    def _allocation_for(self, best: Sequence[Assignment]) -> list[ProviderAllocation]:
        found: dict[str, ProviderAllocation] = {}
        for (card, _), demand, origin in zip(
            best, self._demands, self._origins, strict=True
        ):
            amounts = collections.Counter({demand.size: demand.amount})
            if card in found:
                amounts.update(found[card].resources)
            provider = self._providers[card]
            found[card] = ProviderAllocation(provider, dict(amounts), origin.traits)
        return list(found.values())

    def _like(self, home: str) -> list[str]:
        """Return the cards that look the same from here. Placement may know better."""
        traits = {card: c.offer.traits for card, c in self._cards.items() if c.offer}
        return [card for card in traits if traits[card] == traits.get(home)]

    @functools.cached_property
    def _out(self) -> list[frozenset[str]]:
        """Return the cards to leave out of each try. The first has the doubtful too."""
        capacities, culprits = self._cards.values(), self._surveyor.failures.culprits()
        units = [unit for c in capacities if c.offer for unit in c.offer.units]
        failing = {
            str(u.address) for u in units if culprits & {str(u.address), *u.free_vfs}
        }
        unfit = {each.member for c in capacities for each in c.conditions} - {''}
        barred = frozenset(
            {*self._question.refusals, *filter(self._is_anothers, unfit)}
        )
        return list(dict.fromkeys([barred | unfit | failing, barred]))

    def _search(self, affinity: Affinity) -> Choice | None:
        """Run the allocator, at first without the cards that have failed lately."""
        for out in self._out:
            while best := allocator.best(
                {card: each.without(out) for card, each in self._slot_maps.items()},
                self._demands,
                affinity,
                self._request.flavor.isolate,
                self._contested,
            ):
                winners = {each.provider for each in best.assignments}
                if not (unread := winners & self._unread.keys()):
                    return best
                for card in sorted(unread):
                    self._read(card)
        return None

    def _is_anothers(self, card: str) -> bool:
        """Return whether this server was not the last to have that card of a bundle."""
        domain = self._request.domain
        stored = self._surveyor.inventory.conditions.read()
        named = domain.devices if domain else ()
        return card not in named and stored.of(card).guest != self._request.server

    def _read(self, card: str) -> None:
        """Add the card's allocations to its slot map, and compare its traits."""
        occupancy, provider = self._unread.pop(card), self._providers[card]
        refresh = provider not in self._question.presumed
        try:
            usage = retries.call(
                lambda: self._surveyor.pending.usage(provider, refresh=refresh)
            )
            retries.call(lambda: self._narrow(card, self._has_traits_of))
        except errors.CloudError as error:
            LOG.warning('Going by the ledger for %s: %s', provider.name, error)
            self._narrow(card, lambda card, home: False)
        else:
            self._add_allocations(card, occupancy, usage.amounts)

    def _has_traits_of(self, card: str, home: str) -> bool:
        """Compare two providers, since a flavor may name a trait added by hand."""
        other, own = (self._traits(self._providers[each]) for each in (card, home))
        is_alike = condition_traits.others(other) == condition_traits.others(own)
        return is_alike and condition_traits.REQUESTED not in other

    def _narrow(self, card: str, is_like: Callable[[str, str], bool]) -> None:
        """Take the card out of each demand whose own provider it is not like."""
        self._demands = [
            demand
            if card == demand.home
            or card not in demand.providers
            or is_like(card, demand.home)
            else dataclasses.replace(demand, providers=demand.providers - {card})
            for demand in self._demands
        ]

    def _add_allocations(
        self, card: str, occupancy: Occupancy, amounts: Amounts
    ) -> None:
        """Subtract others' allocations. A boot of another size may yet move away."""
        server = self._request.server
        staying = self._surveyor.pending.staying(card, amounts)
        amounts = {c: amounts[c] for c in amounts if c in staying or c == server}
        # After a crash in a migration, the migration has the server's share.
        own = collections.Counter(
            {each.size: each.amount for each in self._demands if each.home == card}
        )
        holders = [*occupancy.holders, *((server, size) for size in own.elements())]
        stuck = self._surveyor.pending.left_behind(self._cards[card], holders, amounts)
        others = total(amounts) - own - stuck
        if not others - occupancy.held:
            return
        waiting = amounts.keys() - {server, *(each for each, _ in occupancy.holders)}
        coming = total({c: amounts[c] for c in self._surveyor.servers.booting(waiting)})
        slot_map = occupancy.expecting(others - coming)
        wanted = {demand.size for demand in self._demands}
        for size in coming.keys() & wanted:
            # Placement would not take us there beside those of our own size.
            room = max(slot_map.room(size) - coming[size], own[size])
            slot_map = slot_map.limited(size, room)
        if coming.keys() - wanted:
            self._contested.add(card)
        self._slot_maps[card] = dataclasses.replace(slot_map, awaited=coming)


def _capacities(inventory: HostInventory, question: Question) -> dict[str, Capacity]:
    """Return the server's own providers, and all that it may move to."""
    providers = [each.provider for each in question.allocated]
    addresses = {PciAddress.parse(provider.card) for provider in providers}
    for is_direct in {each.provider.is_direct for each in question.movable}:
        addresses.update((inventory.direct if is_direct else inventory.reports).read())
    direct = {provider.card for provider in providers if provider.is_direct}
    cyborgs = {provider.card for provider in providers} - direct
    hold_backs = [
        each
        for each in inventory.hold_backs.read()
        if not (each.subject in cyborgs and each.cause in _FOR_NEWCOMERS)
        # These only keep the scheduler away, and give way to a server on its way.
        and each.cause not in (Cause.SELFTEST, Cause.TAKEOVER)
    ]
    found = inventory.capacity(
        addresses, None, hold_backs, for_newcomers=question.is_newcomer
    )
    return {c.card: c for c in found if c.is_direct or c.card not in direct}
