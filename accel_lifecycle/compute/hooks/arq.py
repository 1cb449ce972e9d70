"""Gives guests Cyborg's devices, whether nova-conductor or we bind their ARQs."""

from collections.abc import Iterable, Sequence
import uuid

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud import cyborg
from accel_lifecycle.compute.arqs import handles
from accel_lifecycle.compute.arqs.binder import Binder
from accel_lifecycle.compute.arqs.conductor import ConductorArqs
from accel_lifecycle.compute.arqs.fpga_functions import FpgaFunctions
from accel_lifecycle.compute.hooks import base
from accel_lifecycle.compute.hooks.renewal import Renewal
from accel_lifecycle.compute.selector import Selector
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.claims import Claims
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import (
    Allocation,
    ProviderAllocation,
    could_match,
    match,
)
from accel_lifecycle.model.claim import PENDING_ARQ, Arq, Binding, Claim, ClaimState
from accel_lifecycle.model.flavor import Flavor
from accel_lifecycle.model.offer import Handle

LOG = logging.getLogger(__name__)


class ArqHook(base.Hook):
    def __init__(
        self,
        context: base.Context,
        *,
        inventory: HostInventory,
        claims: Claims,
        selector: Selector,
        renewal: Renewal,
        cyborg: cyborg.Cyborg,
        binder: Binder,
        conductors: ConductorArqs,
        fpgas: FpgaFunctions,
    ) -> None:
        super().__init__(context)
        self._inventory, self._ledger = inventory, inventory.ledger
        self._claims = claims
        self._selector, self._renewal, self._cyborg = selector, renewal, cyborg
        self._binder, self._conductors, self._fpgas = binder, conductors, fpgas

    def prepare(self, request: base.Request) -> base.Served:
        server = request.server
        if request.incoming and request.flavor.movable_profile:
            return self._receive(request)
        binding = self._binding(request)
        self._assign(server, binding)
        self._give_up_except(server, binding)
        if binding is None:
            return base.Served()

        if any(
            claim.state is not ClaimState.HELD and claim.device.is_part_of_group
            for claim in self._ledger.read().of(server).claims
        ):
            # Once the guest runs in that group, nothing in it can be released.
            self._claims.make_room(server, 'its ARQ is replaced')

        allocated = request.allocation.cyborg if request.allocation else ()
        by_provider = {share.provider.uuid: share for share in allocated}
        claims = {claim.arq: claim for claim in self._claims.held_by(server)}
        for arq in binding.arqs:
            if not handles.is_for_nova(arq):
                own = claims.get(arq.uuid)
                claim = (own and self._renewal.renew(request, own)) or self._acquire(
                    request, arq, by_provider.get(arq.provider)
                )
                kind = self._inventory.kind_of(claim.device)
                function = self._fpgas.ensure(kind, claim, binding, arq, request.domain)
                if function != claim.function:
                    self._claims.amend(claim, function=function)
        return base.Served(arqs=True, providers=_covered(allocated, binding))

    def check_move(self, old: Flavor, new: Flavor, allocation: Allocation) -> None:
        if profile := new.movable_profile:
            groups = self._cyborg.profile_groups(profile)
            match(profile, groups, allocation.cyborg)
        elif old.movable_profile:
            # Without Cyborg we could neither delete the ARQs nor revert.
            self._cyborg.profile_groups(old.movable_profile)

    def repair(self, node: str) -> None:
        self._conductors.repair(node)

    def _receive(self, request: base.Request) -> base.Served:
        """Claim the devices of a guest that comes live. Its ARQs are bound later."""
        server, context = request.server, self.context
        allocated = request.allocation.cyborg if request.allocation else ()
        # What an earlier try has left may be on other cards.
        self._give_up_except(server, None)
        self._claims.make_room(server, 'the move is tried again')
        for share in allocated:
            slot = Handle.of_slot(PciAddress.parse(share.provider.card), 0)
            for _ in range(sum(share.resources.values())):
                named = Arq(
                    uuid=str(uuid.uuid4()), provider=share.provider.uuid, handle=slot
                )
                if found := handles.resolve(self._inventory, server, named, share):
                    context.keeper.acquire(server, found[1], found[0], PENDING_ARQ)
                else:
                    self._selector.acquire(request, share, context.hook, PENDING_ARQ)
        return base.Served(
            arqs=True, providers=frozenset(g.provider.uuid for g in allocated)
        )

    def _assign(self, server: str, binding: Binding | None) -> None:
        """Give each device that came by live migration an ARQ of its card."""
        held = self._claims.held_by(server)
        waiting = [claim for claim in held if claim.arq == PENDING_ARQ]
        for arq in binding.arqs if binding and waiting else ():
            card = arq.handle.info.get('card') if arq.handle else None
            claim = next((c for c in waiting if c.device.card == card), None)
            if claim and all(c.arq != arq.uuid for c in held):
                waiting.remove(claim)
                self._claims.amend(claim, arq=arq.uuid)

    def _give_up_except(self, server: str, kept: Binding | None, *also: str) -> None:
        """Give up the other sets of ARQs and their devices, in one write."""
        arqs = {*also, *(arq.uuid for arq in (kept.arqs if kept else ()))}
        records = self._ledger.read().of(server)
        self._claims.give_up(
            server,
            [claim for claim in records.claims if claim.arq and claim.arq not in arqs],
            [binding for binding in records.bindings if binding != kept],
        )

    def _acquire(
        self, request: base.Request, arq: Arq, share: ProviderAllocation | None
    ) -> Claim:
        context, server = self.context, request.server
        resolved = handles.resolve(self._inventory, server, arq, share)
        if resolved is None:
            if share is None:
                raise errors.AllocationError(
                    f'ARQ {arq.uuid} is on a pool, where only the allocation says what '
                    'it is for, and none was found. Check Placement, then try again.'
                )
            return self._selector.acquire(request, share, context.hook, arq.uuid)
        wanted, candidates = resolved
        return context.keeper.acquire(server, candidates, wanted, arq.uuid)

    def _binding(self, request: base.Request) -> Binding | None:
        """Return the server's ARQs, all bound on this host and in the ledger."""
        flavor = request.flavor
        recorded = next(
            (b for b in self._ledger.read().of(request.server).bindings if b.usable),
            None,
        )
        if request.allocation is None and recorded and not request.arqs:
            return recorded
        if flavor.movable_profile and flavor.cyborg_profile:
            raise errors.RequestError(
                'The flavor has both accel:device_profile and '
                'accel_lifecycle:device_profile. Remove one of them.'
            )
        if flavor.movable_profile:
            return self._movable(request, recorded)
        if flavor.cyborg_profile:
            return self._bound_by_nova(request)
        return None

    def _movable(self, request: base.Request, recorded: Binding | None) -> Binding:
        profile = request.flavor.movable_profile
        allocated = request.allocation.cyborg if request.allocation else ()
        if (
            recorded
            and recorded.profile == profile
            and {arq.provider for arq in recorded.arqs}
            == _covered(allocated, recorded)
            == {share.provider.uuid for share in allocated}
            and self._still_stands(recorded)
        ):
            return recorded
        groups = self._cyborg.profile_groups(profile)
        try:
            chosen = match(profile, groups, allocated)
        except errors.AllocationError as error:
            if could_match(groups, request.flavor.resources, allocated):
                raise
            raise errors.RequestError(str(error)) from None
        # Cyborg may give the old handles to anyone, so their vGPUs must go first. A
        # whole card stays, since the new set may be for it again.
        self._give_up_except(request.server, None, PENDING_ARQ)
        self._claims.make_room(request.server, 'its ARQ is replaced', vgpus_only=True)
        providers = [share.provider for share in chosen]
        return self._binder.bind(request.server, request.project_id, profile, providers)

    def _still_stands(self, binding: Binding) -> bool:
        try:
            records = [self._cyborg.arq(arq.uuid) for arq in binding.arqs]
        except errors.CloudError as error:
            LOG.warning('Going by the ledger for server %s: %s', binding.server, error)
            return True
        return all(
            r and r.state == cyborg.BOUND and r.server == binding.server
            for r in records
        )

    def _bound_by_nova(self, request: base.Request) -> Binding:
        records = request.arqs or self._cyborg.arqs_of(request.server)
        _check_bound(request, records)
        profile = request.flavor.cyborg_profile
        return self._binder.record(request.server, profile, records)


def _check_bound(request: base.Request, records: Sequence[cyborg.ArqRecord]) -> None:
    if not records:
        raise errors.AllocationError(
            f'The server has no ARQs for device profile {request.flavor.profile!r}. '
            'Run "accel-lifecycle why" on it to see how to get new ones.'
        )
    for record in records:
        arq = record.arq
        if arq.handle is None:
            raise errors.CloudError(
                f'ARQ {arq.uuid} is {record.state}, not Bound. Look for the cause in '
                "cyborg-conductor's log."
            )
        if request.allocation and arq.provider not in {
            share.provider.uuid for share in request.allocation.cyborg
        }:
            raise errors.AllocationError(
                f'ARQ {arq.uuid} is bound on provider {arq.provider}, where the server '
                'has no allocation on this host. Shelve and unshelve the server.'
            )


def _covered(
    allocated: Iterable[ProviderAllocation], binding: Binding
) -> frozenset[str]:
    """Return the providers that have an ARQ for every unit. A Xilinx card has two."""
    bound = [arq.provider for arq in binding.arqs]
    return frozenset(
        share.provider.uuid
        for share in allocated
        if bound.count(share.provider.uuid) >= sum(share.resources.values())
    )
