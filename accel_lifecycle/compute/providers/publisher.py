"""Writes the traits and inventories of direct providers, and of Cyborg's."""

from collections.abc import Collection, Mapping, Sequence
import functools
import threading
from typing import NamedTuple

from oslo_concurrency import lockutils
from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Inventories, Placement, Usage
from accel_lifecycle.compute.pending import Amounts, PendingClaim, PendingClaims, total
from accel_lifecycle.compute.providers import traits as provider_traits
from accel_lifecycle.compute.providers.checks import Checked, Checks
from accel_lifecycle.compute.providers.cyborg import (
    OF_CYBORGS_PROVIDER,
    CyborgPass,
    CyborgProviders,
)
from accel_lifecycle.compute.providers.direct import DirectProviders
from accel_lifecycle.compute.providers.summary import FreeSlots, HostSummary
from accel_lifecycle.compute.providers.traits import ProviderTraits
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.announcer import Announcer
from accel_lifecycle.model import condition_traits, traits
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.flavor import VGPU
from accel_lifecycle.model.provider import Provider, ProviderKind

LOG = logging.getLogger(__name__)

_ATTEMPTS = 5
# For how many seconds a write from a thread of ours waits for one of Nova's.
_NOVAS_TURN = 5


class _Seen(NamedTuple):
    """A provider as it was last read or written."""

    inventories: Inventories
    traits: frozenset[str]
    generation: int
    #: Those with an allocation on it at that generation, if they are known.
    consumers: frozenset[str] | None = None

    def after(self, usage: Usage) -> '_Seen':
        """Take the usage's generation, if new allocations explain the whole rise.

        Each new consumer has raised the generation at least once.
        """
        known = self.consumers
        new = 0 if known is None else len(usage.amounts.keys() - known)
        return self.at(usage) if usage.generation == self.generation + new else self

    def at(self, usage: Usage) -> '_Seen':
        consumers = frozenset(usage.amounts)
        return self._replace(generation=usage.generation, consumers=consumers)


class _Wanted(NamedTuple):
    inventories: Inventories
    traits: frozenset[str]
    #: The allocations that these figures go by, if they needed any.
    usage: Usage | None


class Publisher:
    """Compares each provider with its card's capacity, and writes what differs.

    :param cyborg: None if the ``inventory`` hook is off.
    """

    def __init__(
        self,
        inventory: HostInventory,
        placement: Placement,
        pending: PendingClaims,
        announcer: Announcer,
        checks: Checks,
        provider_traits: ProviderTraits,
        direct: DirectProviders,
        cyborg: CyborgProviders | None,
        summary: HostSummary,
    ) -> None:
        self._inventory, self._placement, self._pending = inventory, placement, pending
        self._announcer, self._checks, self._traits = announcer, checks, provider_traits
        self._direct, self._cyborg, self._summary = direct, cyborg, summary
        self._listing = threading.Lock()
        self._locks = lockutils.Semaphores()
        self._node = ''
        # The providers that Placement has. None until it has been asked.
        self._providers: list[Provider] | None = None
        self._seen: dict[Provider, _Seen] = {}
        # By provider, how much was last announced as held back.
        self._announced: dict[Provider, int] = {}

    def update(self, cards: Collection[str]) -> None:
        """Follow a change to these cards, and to their IOMMU groups.

        This calls Placement only where a figure has changed, and raises nothing.
        """
        is_unwritable = bool(self._inventory.ledger.write_error)
        with retries.logged('update Placement'):
            self._list_if_new(cards)
            discovery = self._inventory.discovery()
            cyborg = self._cyborg.new_pass(self._node) if self._cyborg else None
            for provider in self._providers or ():
                address = PciAddress.parse(provider.card)
                if is_unwritable or discovery.concerns(address, cards):
                    with retries.logged(f'update provider {provider.name}'):
                        retries.call(
                            functools.partial(self._update, provider, cyborg, None)
                        )

    def refresh(self, cards: Collection[str]) -> None:
        """Do as :meth:`update`, after a change of these cards' allocations."""
        self._pending.forget_usage(cards)
        self.update(cards)

    def update_card(self, card: str) -> None:
        """Follow the end of a card's reset, once Nova has freed its last guest's share.

        Our write could fail that of Nova's, which it does not repeat after a migration.
        """
        offers = self._inventory.discovery().offers()
        cards = {str(o.address) for o in offers if card in o.addresses} or {card}
        providers = [each for each in self._providers or () if each.card in cards]
        with retries.logged('wait for Nova to delete an allocation'):
            retries.wait_until(
                lambda: not any(map(self._pending.awaits_departure, providers)),
                _NOVAS_TURN,
            )
        self.update(cards)

    def update_all(self, node: str, *, direct_only: bool = False) -> None:
        """Make and delete providers, check the cards, and read each provider anew."""
        self._node, cyborg = node, None if direct_only else self._cyborg
        has_direct = self._inventory.settings.specs_of('nova')
        if self._providers == [] and not (cyborg or has_direct):
            return
        with self._listing:
            if not (tree := self._list()):
                return
            # Direct ones come first, so that a card closes there before Cyborg's opens.
            for provider in self._direct.wanted(tree):
                with retries.logged(f'update provider {provider.name}'):
                    retries.call(functools.partial(self._visit_direct, provider, tree))
            if cyborg:
                this_pass = cyborg.new_pass(node)
                for provider in cyborg.wanted(tree):
                    self._remember(provider)
                    with retries.logged(f'update provider {provider.name}'):
                        self._visit_cyborgs(provider, cyborg, this_pass)
            self._summary.keep_only({each.uuid for each in self._providers or ()})

    def _list(self) -> list[Provider]:
        tree = retries.call(lambda: self._placement.providers_of(self._node))
        if self._providers is None:
            # A drain may be waiting on the provider that a card had until now.
            for provider in tree:
                if provider.kind is not ProviderKind.OTHER:
                    retries.call(functools.partial(self._traits.read, provider))
        if tree:
            self._providers = list(filter(self._is_ours, tree))
        return tree

    def _list_if_new(self, cards: Collection[str]) -> None:
        """Learn of a provider that Cyborg has made since the last periodic task."""
        known = {provider.card for provider in self._providers or ()}
        is_new = self._cyborg and self._node and not known.issuperset(cards)
        if is_new and self._listing.acquire(blocking=False):
            try:
                self._list()
            finally:
                self._listing.release()

    def _is_ours(self, provider: Provider) -> bool:
        return provider.is_direct or bool(self._cyborg and self._cyborg.has(provider))

    def _remember(self, provider: Provider) -> None:
        if provider not in (self._providers or ()):
            self._providers = [*(self._providers or ()), provider]

    def _visit_direct(self, provider: Provider, tree: list[Provider]) -> None:
        exists = provider in (self._providers or ())
        checked = Checked(self._inventory.stamp(), self._direct.check(provider, tree))
        capacity = checked.capacity
        if not exists and (exists := self._direct.create(provider, capacity)):
            self._remember(provider)
        if exists:
            self._update(provider, None, checked)
        others = [each for each in self._providers or () if each != provider]
        if self._direct.retire(provider, capacity, exists=exists, others=others):
            self._providers = others
            self._seen.pop(provider, None)

    def _visit_cyborgs(
        self, provider: Provider, cyborg: CyborgProviders, this_pass: CyborgPass
    ) -> None:
        checked = Checked(self._inventory.stamp(), cyborg.check(provider))
        self._update(provider, this_pass, checked)
        with self._locks.get(provider.uuid):
            seen = self._seen.get(provider)
            if not (seen and (new := cyborg.new_class(provider, seen.inventories))):
                return
            del self._seen[provider]
            if self._put(provider, seen, _Wanted(new, seen.traits, None)):
                LOG.info('Provider %s now has class %s', provider.name, *new)
        self._update(provider, this_pass, checked)

    def _update(
        self, provider: Provider, cyborg: CyborgPass | None, checked: Checked | None
    ) -> None:
        """Write the provider, after reading it if it is checked or in conflict."""
        cyborg = cyborg if provider.is_cyborgs else None
        write = functools.partial(self._write, provider, cyborg, checked)
        with self._locks.get(provider.uuid):
            # It is out of the cache meanwhile, so that a failure leaves it out.
            seen = self._seen.pop(provider, None)
            if seen and not checked and write(seen, is_fresh=False):
                return
            for _ in range(_ATTEMPTS):
                self._pending.forget_usage([provider.card])
                # In this order, so that a drain in between is not written over.
                inventories, generation = self._placement.inventories(provider)
                seen = _Seen(inventories, self._traits.read(provider), generation)
                if not (provider.is_direct or traits.DEVICE in seen.traits):
                    return
                if write(seen, is_fresh=True):
                    return
        raise errors.CloudError('it kept changing. The periodic task will try again.')

    def _write(
        self,
        provider: Provider,
        cyborg: CyborgPass | None,
        checked: Checked | None,
        seen: _Seen,
        *,
        is_fresh: bool,
    ) -> bool:
        """Write what differs from ``seen``. Return False if it must be read again."""
        # Read pending claims before the ledger, or one could be missed in both.
        pending = self._pending.all()
        rechecks = cyborg if is_fresh else None
        if checked and checked.stamp == self._inventory.stamp():
            capacity = checked.capacity
        else:
            ignored = OF_CYBORGS_PROVIDER if rechecks else ()
            capacity = self._checks.capacity(provider, ignored)
        if rechecks:
            capacity = rechecks.check(provider, capacity, seen.inventories, seen.traits)
        # Only the periodic task names a bundle's servers, so no operation waits for it.
        servers = condition_traits.holders_in(seen.traits)
        if checked:
            servers = provider_traits.holders(capacity)
        wanted = self._wanted(provider, cyborg, capacity, pending, seen, servers)
        if usage := wanted.usage:
            seen = seen.after(usage)
        before = seen.inventories

        if (wanted.inventories, wanted.traits) != (before, seen.traits):
            # Cyborg writes its providers too. The record of a drain may have been
            # lost, and a reading learns it again.
            if not is_fresh and (
                cyborg or provider_traits.have_a_drain(seen.traits - wanted.traits)
            ):
                return False
            if not is_fresh and usage and usage.generation != seen.generation:
                # Someone else has written it, perhaps to ask for a drain.
                if self._traits.read(provider) != seen.traits:
                    return False
                seen = seen.at(usage)
            if not (written := self._put(provider, seen, wanted)):
                return False
            seen = written
        self._announce(provider, capacity, before, wanted.inventories)
        if not cyborg:
            self._direct.record(capacity)
        self._seen[provider] = seen
        return True

    def _wanted(
        self,
        provider: Provider,
        cyborg: CyborgPass | None,
        capacity: Capacity,
        pending: Sequence[PendingClaim],
        seen: _Seen,
        servers: Mapping[str, str],
    ) -> _Wanted:
        """Work out what the provider should show, and note that for the scheduler."""
        usage: Usage | None = None

        def amounts() -> Amounts:
            nonlocal usage
            usage = usage or self._pending.usage(provider)
            return usage.amounts

        # Cyborg's fixed and closed cards mostly do without a reading of Placement.
        is_read = not cyborg or (capacity.slot_map and capacity.allocatable)
        allocations = amounts() if is_read else {}
        occupancy = self._pending.occupancy(capacity, pending, allocations)
        allocatable = occupancy.allocatable(
            is_open_to_its_guests=capacity.is_open_to_its_guests
        )
        if cyborg:
            own = seen.traits
            figures = cyborg.figures(
                provider, capacity, seen.inventories, amounts, allocatable
            )
        else:
            own = self._direct.traits(capacity, seen.traits)
            figures = _totals(capacity, seen.inventories, allocations), allocatable
        self._summary.note(provider.uuid, FreeSlots.of(capacity, occupancy))
        shown = provider_traits.showing(capacity, own, servers)
        return _Wanted(_reserving(*figures, seen.inventories), shown, usage)

    def _put(self, provider: Provider, old: _Seen, new: _Wanted) -> _Seen | None:
        """Write the traits, and only then the room that they describe."""
        generation: int | None = old.generation
        if new.traits != old.traits:
            generation = self._traits.write(
                provider, old.traits, new.traits, old.generation
            )
        if generation is not None and new.inventories != old.inventories:
            self._placement.define_classes(new.inventories.keys() - old.inventories)
            generation = self._placement.set_inventories(
                provider, new.inventories, generation
            )
        if generation is None:
            return None
        self._pending.wrote(provider, old.generation, generation)
        return _Seen(new.inventories, new.traits, generation, old.consumers)

    def _announce(
        self, provider: Provider, capacity: Capacity, old: Inventories, new: Inventories
    ) -> None:
        if capacity.slot_map:
            # The sizes of a pool reserve each other's room all day. That is no news.
            reserved = capacity.reserved
            is_news = reserved != self._announced.get(provider, 0)
        else:
            reserved = sum(each['reserved'] for each in new.values())
            is_news = new != old
        self._announced[provider] = reserved
        if is_news:
            self._announcer.announce_hold_back(
                provider.name, capacity.card, reserved, capacity.reason
            )


def _totals(
    capacity: Capacity, current: Inventories, amounts: Amounts
) -> Mapping[str, int]:
    """Return a direct provider's totals. Placement drops no class that is in use."""
    totals = {name: each['total'] for name, each in current.items()}
    if not capacity.slot_map:
        return totals
    used = total(amounts)
    totals = {n: totals[n] for n in totals if used[n]} | {**capacity.slot_map.totals}
    if capacity.offer and capacity.offer.default_size:
        # Those of an earlier default may be smaller, and so more than fit now.
        held = sum(claim.resource_class == VGPU for claim in capacity.claims)
        totals[VGPU] = max(totals[VGPU], held)
    return totals


def _reserving(
    totals: Mapping[str, int], allocatable: Mapping[str, int], current: Inventories
) -> Inventories:
    """Return the inventories for these figures, keeping each class's other fields."""
    return {
        name: {
            **current.get(name, {}),
            'total': amount,
            'reserved': max(0, amount - allocatable.get(name, 0)),
        }
        for name, amount in totals.items()
    }
