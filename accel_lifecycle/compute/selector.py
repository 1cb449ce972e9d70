"""Chooses the card for a direct flavor or a pool, and moves the allocation there.

Placement chooses the host. It cannot know which card is best, and since ``reserved``
follows an allocation a moment late, it may even put two sizes on one card.
"""

import collections
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
import contextlib
import dataclasses
import functools
import itertools
import threading
import uuid

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Placement, Usage
from accel_lifecycle.cloud.service import Outage
from accel_lifecycle.compute.pending import PendingClaim, PendingClaims
from accel_lifecycle.compute.providers.publisher import Publisher
from accel_lifecycle.compute.providers.traits import ProviderTraits
from accel_lifecycle.compute.request import Request
from accel_lifecycle.compute.survey import Answer, Question, Surveyor
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.claims import Claims
from accel_lifecycle.lifecycle.partitions import Partitions
from accel_lifecycle.lifecycle.server_locks import ServerLocks
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation, ProviderAllocation
from accel_lifecycle.model.claim import PENDING_ARQ, Claim, ClaimState
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.numa import Candidates
from accel_lifecycle.model.provider import Provider
from accel_lifecycle.model.traits import DEVICE

LOG = logging.getLogger(__name__)

_Allocated = Sequence[ProviderAllocation]


class Selector:
    def __init__(
        self,
        *,
        inventory: HostInventory,
        placement: Placement,
        claims: Claims,
        locks: ServerLocks,
        partitions: Partitions,
        pending: PendingClaims,
        publisher: Publisher,
        traits: ProviderTraits,
        surveyor: Surveyor,
    ) -> None:
        self._inventory, self._placement, self._claims = inventory, placement, claims
        self._locks, self._partitions, self._pending = locks, partitions, pending
        self._publisher, self._traits, self._surveyor = publisher, traits, surveyor
        # One choice and rewrite at a time, or two servers could take one slot.
        self._lock = threading.Lock()
        # By server, why each card has refused its claim in this operation.
        self._refusals: dict[str, dict[str, str]] = {}
        # The servers whose allocation may have been rewritten ahead of Nova's claim.
        self._moved_early: set[str] = set()

    def read_ahead(self, allocation: Allocation) -> _Allocated:
        """Read the cards' layouts and drains, and return the parts to choose slots for.

        A card may hang in this, so it comes before any lock.
        """
        allocated = self._chosen_here(allocation)
        if allocated:
            self._partitions.refresh()
            with retries.logged('read the drains'):
                self._apply_drains(allocated)
        return allocated

    def choose_nodes(
        self,
        request: Request,
        allocated: _Allocated,
        candidates: Candidates,
        size: int,
        fits: Callable[[frozenset[int]], bool],
    ) -> Iterator[frozenset[int]]:
        """Return the sets of so many NUMA nodes that would do, the best first.

        The slots for the first are kept, so that no other guest takes them before
        this one starts. :meth:`select` then chooses again, for the nodes that it got.

        :param allocated: what :meth:`read_ahead` has returned.
        :param fits: tells whether some nodes have the CPUs and memory for the guest.
        """
        server = request.server
        cards: set[str] = set()
        with self._lock if allocated else contextlib.nullcontext():
            # The second try is for a rewrite that Placement refuses.
            for movable in (_movable(request, allocated), ()):
                self._pending.replace(self._pending.of(server))
                question = Question(request, allocated, movable, (), True, {})
                ranked = self._surveyor.rank(question, candidates, size)
                answers = (each for each in ranked if fits(each.nodes))
                first = list(itertools.islice(answers, 1))
                if not first or self._keep(server, allocated, first[0], cards):
                    break
        if cards:
            self._publisher.update(cards)
        return (each.nodes for each in itertools.chain(first, answers))

    def take_early_move(self, server: str) -> bool:
        """Return, once, whether :meth:`choose_nodes` may have moved its allocation."""
        has_moved = server in self._moved_early
        self._moved_early.discard(server)
        return has_moved

    def select(
        self, request: Request, *, may_presume: bool = False
    ) -> Allocation | None:
        """Choose slots for a server that arrives, and return its allocation then.

        Raise DeviceBusy if the host has no room for it.

        :param may_presume: it is a boot, so a second choice would strand no guest.
        """
        server, allocation = request.server, request.allocation
        if allocation is None:
            return None
        # A second try keeps to the providers on which the first has claims.
        claimed = self._claimed_providers(server)
        allocated = [
            each
            for each in self._chosen_here(allocation)
            if each.provider.card not in claimed
        ]
        if not allocated:
            return allocation
        self._partitions.refresh()
        reserved = [each for each in self._pending.of(server) if not each.is_tentative]
        try:
            patience = 0 if reserved else self._inventory.settings.request_timeout
            self._apply_drains(allocated, patience)
        except errors.Error as error:
            # Nova's driver would start the guest in an outage of Placement.
            if not (reserved or isinstance(error, Outage)):
                raise
            LOG.warning('Going by the drains that the host knows of: %s', error)
        cards = {each.provider.card for each in allocated}
        presumed = self._presume(server, allocated) if may_presume else {}
        try:
            with self._lock:
                chosen = self._choose_and_rewrite(request, allocated, cards, presumed)
        except errors.Error as error:
            # A migration's guest has been stopped on the strength of its reservation.
            stands = isinstance(error, errors.DeviceBusy) and _cover(
                reserved, allocated
            )
            self._pending.replace(self._pending.of(server), reserved if stands else ())
            if not stands:
                raise
            self._pending.cancel_departure(server)
            chosen = allocated
        finally:
            self._publisher.update(cards)
        for provider in presumed:
            if not self._pending.is_confirmed(provider, presumed[provider]):
                self._pending.replace(self._pending.of(server))
                return self.select(request)
        parts = (*allocation.cyborg, *allocation.direct)
        parts = (*(each for each in parts if each not in allocated), *chosen)
        return dataclasses.replace(
            allocation,
            cyborg=tuple(each for each in parts if not each.provider.is_direct),
            direct=tuple(each for each in parts if each.provider.is_direct),
        )

    def check_fixed(self, allocation: Allocation) -> None:
        """Raise DeviceBusy if a fixed card of Cyborg's is drained or faulty.

        Cyborg opens a provider whenever it writes it, until our next update.
        """
        providers = [each.provider for each in self._fixed(allocation)]
        if providers and self._inventory.conditions.read().has_unfit:
            # An undrain may be waiting there.
            for provider in providers:
                self._traits.read(provider)
            cards = [PciAddress.parse(provider.card) for provider in providers]
            for capacity in self._inventory.capacity(cards):
                if capacity.is_unfit:
                    raise errors.DeviceBusy(
                        f'Card {capacity.card} takes no new guest. {capacity.reason}'
                    )

    def acquire(
        self, request: Request, allocated: ProviderAllocation, hook: str, arq: str = ''
    ) -> Claim:
        """Claim and prepare one more of the devices that the server is allocated."""
        server, card = request.server, allocated.provider.card
        has = self._inventory.ledger.read().of(server)
        missing = collections.Counter(allocated.resources) - collections.Counter(
            claim.resource_class for claim in has.held if claim.device.card == card
        )
        if not missing:
            raise errors.AllocationError(
                f'The server is allocated only {allocated}. Check its profile.'
            )
        own = [
            c for c in has.claims if c.device.card == card and missing[c.resource_class]
        ]

        def take_back(old: Claim) -> Claim:
            size = old.resource_class
            return self._claims.acquire(server, [old.device], '', arq, hook, size)

        def waiting() -> Iterator[PendingClaim]:
            for each in self._pending.of(server):
                is_wanted = each.provider == card and missing[each.slot.size]
                if is_wanted and not each.is_among(has.held):
                    yield each

        if reusable := next(filter(self._is_reusable, own), None):
            return take_back(reusable)
        if not any(waiting()):
            rest = dataclasses.replace(allocated, resources=missing)
            try:
                with self._lock:
                    self._choose(request, [rest], is_newcomer=False)
            except errors.DeviceBusy:
                # One whose release is stuck may be faulty, so it is the last resort.
                if not (stuck := [claim for claim in own if claim.error]):
                    raise
                self._pending.cancel_departure(server)
                return take_back(stuck[0])
            self._publisher.update([card])
        return self._claim(next(waiting()), hook, arq)

    def refusals(self, server: str) -> dict[str, str]:
        """Return why each card has refused it. The next choice passes those over."""
        return dict(self._refusals.get(server, {}))

    def forget_refusals(self, server: str) -> None:
        self._refusals.pop(server, None)

    def has_reserved(self, server: str) -> bool:
        return bool(self._pending.of(server))

    def whole_cards_of(self, request: Request) -> Iterator[Device]:
        """Yield devices like those that the server is to claim, but for its vGPUs."""
        server, discovery = request.server, self._inventory.discovery()
        devices = [
            next(self._candidates(p, server), None) for p in self._pending.of(server)
        ]
        for each in self._fixed(request.allocation or Allocation()):
            offer = discovery.offer(PciAddress.parse(each.provider.card))
            if offer and offer.handles and not offer.type_id:
                first = next(
                    discovery.candidates(offer, offer.handles[0], server), None
                )
                devices += [first] * sum(each.resources.values())
        return (device for device in devices if device and not device.type_id)

    def finish(self, server: str) -> None:
        """Forget all about the server, whose operation has ended."""
        self.forget_refusals(server)
        self._pending.replace(self._pending.of(server))

    def cancel(self, server: str) -> None:
        """Give back the slots of a server whose migration here will not come."""
        if cards := {each.provider for each in self._pending.of(server)}:
            self.finish(server)
            self._pending.forget_usage(cards)
            self._publisher.update(cards)

    def abandon(self, server: str) -> None:
        """Give back the slots of a server whose allocation Nova is about to delete."""
        self._moved_early.discard(server)
        if cards := {each.provider for each in self._pending.of(server)}:
            self._pending.expect_departure(server, cards)
            self.cancel(server)

    def _claim(self, pending: PendingClaim, hook: str, arq: str) -> Claim:
        server, slot = pending.server, pending.slot
        name = str(uuid.uuid4()) if arq in ('', PENDING_ARQ) else arq

        def candidates() -> Iterator[Device]:
            for device in self._candidates(pending, name):
                pending.key = device.key
                yield device

        try:
            claim = self._claims.acquire(
                server,
                candidates(),
                f'a {slot.size} on {slot.card}',
                arq,
                hook,
                slot.size,
            )
        except Exception as error:
            self._pending.replace([pending])
            if isinstance(error, errors.DeviceBusy | errors.DeviceMissing):
                named = [card for card in slot.cards if card in str(error)]
                refusals = dict.fromkeys(named or slot.cards, str(error))
                self._refusals.setdefault(server, {}).update(refusals)
            raise
        pending.key = claim.device.key
        return claim

    def _candidates(self, pending: PendingClaim, name: str) -> Iterator[Device]:
        """:param name: the UUID for a new mdev."""
        discovery = self._inventory.discovery()
        provider, slot = PciAddress.parse(pending.provider), pending.slot
        if offer := discovery.offer_with(provider, slot):
            yield from discovery.devices_at(offer, slot, name)

    def _is_reusable(self, claim: Claim) -> bool:
        """Return whether its guest has the device, or had it before its migration."""
        device = claim.device
        return claim.state is ClaimState.ADOPTED or (
            claim.state is ClaimState.RELEASING
            and not device.type_id
            and self._inventory.kind_of(device).is_present(device)
        )

    def _apply_drains(self, allocated: _Allocated, timeout: float = 0) -> None:
        """Read drain requests, since ``reserved`` does not show all that they say."""
        inventory = self._inventory
        has_drains = any(each.drain for each in inventory.conditions.read().cards)
        if has_drains or any(spec.pooled_bundle for spec in inventory.settings.specs):
            for each in allocated:
                read = functools.partial(self._traits.read, each.provider)
                retries.call(read, timeout)

    def _claimed_providers(self, server: str) -> set[str]:
        held = self._claims.held_by(server)
        return {claim.device.card for claim in held if claim.resource_class}

    def _chosen_here(self, allocation: Allocation) -> list[ProviderAllocation]:
        """Return the parts whose slots this host chooses."""
        return [*allocation.direct, *filter(self._is_pool, allocation.cyborg)]

    def _fixed(self, allocation: Allocation) -> list[ProviderAllocation]:
        """Return the parts on the fixed cards that our drivers report to Cyborg."""
        ours = (each for each in allocation.cyborg if DEVICE in each.traits)
        return [each for each in ours if not self._is_pool(each)]

    def _is_pool(self, allocated: ProviderAllocation) -> bool:
        if all(spec.partitioning == 'fixed' for spec in self._inventory.settings.specs):
            return False
        with contextlib.suppress(ValueError):
            address = PciAddress.parse(allocated.provider.card)
            offer = self._inventory.discovery().offer(address)
            return bool(offer and offer.parts and offer.owner == 'cyborg')
        return False

    def _keep(
        self, server: str, allocated: _Allocated, best: Answer, cards: set[str]
    ) -> bool:
        """Take the slots for now, and return False if Placement refuses them.

        :param cards: gains the addresses of the providers that have changed.
        """
        for each in best.pending:
            each.is_tentative = True
        self._pending.replace((), best.pending)
        cards.update(each.provider.card for each in (*allocated, *best.allocated))
        if best.allocated != allocated:
            self._moved_early.add(server)
            # After an error, the start of the guest tries again.
            with retries.logged(f'move the allocation of server {server}'):
                return self._rewrite(server, allocated, best.allocated)
        return True

    def _presume(self, server: str, allocated: _Allocated) -> dict[Provider, Usage]:
        """Guess an empty pool's allocations. The write of ``reserved`` tests that."""
        own, *others = allocated
        is_one_size = not others and len(own.resources) == 1
        if not (is_one_size and own.provider.is_direct) or self._pending.of(server):
            return {}
        card = self._inventory.direct.read().get(PciAddress.parse(own.provider.card))
        usage = card and len(card.classes) > 1 and self._pending.presume(server, own)
        return {own.provider: usage} if usage else {}

    def _choose_and_rewrite(
        self,
        request: Request,
        allocated: _Allocated,
        cards: set[str],
        presumed: dict[Provider, Usage],
    ) -> _Allocated:
        """Return the new allocation, and add its providers' addresses to ``cards``."""
        server, movable = request.server, _movable(request, allocated)
        replaced = self._pending.of(server)
        best = self._choose(request, allocated, movable, replaced, presumed)
        cards.update(each.provider.card for each in best)
        if best != allocated:
            # It leaves that provider, or else reads it in order to stay.
            presumed.clear()

        def stay() -> _Allocated:
            return self._choose(request, allocated, (), self._pending.of(server))

        try:
            # Placement refuses if the provider has filled up meanwhile.
            is_done = best == allocated or self._rewrite(server, allocated, best)
        except Outage:
            # If it has taken the rewrite after all, the periodic task undoes that.
            with contextlib.suppress(errors.DeviceBusy):
                return stay()
            raise
        return best if is_done else stay()

    def _choose(
        self,
        request: Request,
        allocated: _Allocated,
        movable: Collection[ProviderAllocation] = (),
        replaced: Collection[PendingClaim] = (),
        presumed: Collection[Provider] = (),
        *,
        is_newcomer: bool = True,
    ) -> _Allocated:
        """Make pending claims for the best slots, and return their allocation."""
        server, ledger = request.server, self._inventory.ledger
        if ledger.write_error:
            # A past write error closes every card, so try the ledger again.
            with contextlib.suppress(errors.StateError):
                ledger.check_writable()
        # Providers where the server already has claims take no more of its allocation.
        settled = self._claimed_providers(server) if movable else ()
        barred = dict.fromkeys(settled, '') | self.refusals(server)
        question = Question(
            request, allocated, movable, replaced, is_newcomer, barred, presumed
        )
        try:
            _, pending, chosen = self._surveyor.choose(question)
        except errors.DeviceBusy:
            if self._drop_abandoned(server, allocated):
                return self._choose(
                    request, allocated, movable, replaced, is_newcomer=is_newcomer
                )
            # Count its allocation as gone, or a rival for the card would fail too.
            own = {each.provider.card for each in allocated}
            self._pending.expect_departure(server, own)
            raise
        self._pending.cancel_departure(server)
        self._pending.replace(replaced, pending)
        return chosen

    def _drop_abandoned(self, server: str, allocated: _Allocated) -> bool:
        """Drop others' pending claims that have lost their allocation, if any have.

        A source that crashes in a migration takes the allocation back, and Placement
        offers the slot again before Nova tells this host.
        """
        busy = {server, *self._locks.in_flight()}
        idle = [each for each in self._pending.all() if each.server not in busy]
        abandoned: list[PendingClaim] = []
        for provider in (each.provider for each in allocated):
            if here := [each for each in idle if each.provider == provider.card]:
                with retries.logged(f'read the allocations of {provider.name}'):
                    consumers = self._pending.usage(provider, refresh=True).amounts
                    abandoned += [each for each in here if each.server not in consumers]
        self._pending.replace(abandoned)
        return bool(abandoned)

    def _rewrite(self, server: str, old: _Allocated, new: _Allocated) -> bool:
        # Placement may have the new size reserved there, for want of this claim.
        self._publisher.update([each.provider.card for each in new])
        try:
            done = retries.call(
                lambda: self._placement.swap_allocations(server, old, new)
            )
        finally:
            self._pending.forget_usage([each.provider.card for each in (*old, *new)])
        if done:
            before, after = ('; '.join(map(str, each)) for each in (old, new))
            LOG.info('Server %s has %s in place of %s', server, after, before)
        return done


def _movable(request: Request, allocated: _Allocated) -> _Allocated:
    """Return the parts that another provider may serve instead."""
    # nova-conductor has bound the ARQs of a Cyborg flavor to their providers.
    is_bound = bool(request.flavor.cyborg_profile)
    return [each for each in allocated if each.provider.is_direct or not is_bound]


def _cover(pending: Iterable[PendingClaim], allocated: _Allocated) -> bool:
    """Return whether the pending claims are for exactly what is allocated."""
    wanted = {
        (a.provider.card, s): n for a in allocated for s, n in a.resources.items()
    }
    return collections.Counter((p.provider, p.slot.size) for p in pending) == wanted
