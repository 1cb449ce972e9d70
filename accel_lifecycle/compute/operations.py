"""Runs the hooks around an operation on a server. It knows none of Nova's methods."""

from collections.abc import Callable, Collection, Iterator
import contextlib
import dataclasses
import enum
import functools

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.compute import guest_devices
from accel_lifecycle.compute.arqs.binder import Binder
from accel_lifecycle.compute.hooks.base import Hooks, Request
from accel_lifecycle.compute.pending import PendingClaims
from accel_lifecycle.compute.providers.publisher import Publisher
from accel_lifecycle.compute.selector import Selector
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.host import mdev
from accel_lifecycle.inventory import usage
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import blame, retries
from accel_lifecycle.lifecycle.adoption import Adoption
from accel_lifecycle.lifecycle.claims import Claims
from accel_lifecycle.lifecycle.health import Health
from accel_lifecycle.lifecycle.reclaim import Reclaims
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.lifecycle.server_locks import ServerLocks
from accel_lifecycle.lifecycle.sweep import Sweep
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.claim import Claim, ClaimOwner, ClaimState, LedgerContent
from accel_lifecycle.model.flavor import Flavor

LOG = logging.getLogger(__name__)


class OperationKind(enum.StrEnum):
    """Names each operation as the log shows it."""

    #: A server arrives: a boot, an unshelve, an evacuation or a move between cells.
    SPAWN = 'spawn'
    REBUILD = 'a rebuild'
    SOFT_REBOOT = 'a soft reboot'
    HARD_REBOOT = 'a hard reboot'
    HOST_REBOOT = 'a host reboot'
    RESUME = 'a resume'
    RESCUE = 'a rescue'
    UNRESCUE = 'an unrescue'
    MOVE = 'a move'
    REVERT = 'a revert'
    LIVE_MIGRATION = 'live migration'
    # The rest start no guest.
    LIVE_ARRIVAL = 'its live arrival'
    SNAPSHOT = 'a snapshot'
    SUSPEND = 'a suspend'
    CLEANUP = 'the removal of its domain'
    FAILED_SPAWN = 'a failed spawn'
    MOVE_AWAY = 'the start of a move'
    CONFIRMED_MOVE = 'a confirmed move'
    FAILED_MOVE = 'a failed move'
    FINISHED_LIVE_MIGRATION = 'a live migration'
    FAILED_LIVE_MIGRATION = 'a failed live migration'

    @property
    def is_refusable(self) -> bool:
        """Return whether a refusal strands no guest. A resize is asked beforehand."""
        return self in (OperationKind.SPAWN, OperationKind.LIVE_MIGRATION)


# In these, the host chooses the server's cards.
_ARRIVALS = (OperationKind.SPAWN, OperationKind.MOVE, OperationKind.LIVE_MIGRATION)
# After these, a server that has no domain has left. After any other, Nova is asked.
_DEPARTURES = (
    OperationKind.SPAWN,
    OperationKind.FAILED_SPAWN,
    OperationKind.CLEANUP,
    OperationKind.FINISHED_LIVE_MIGRATION,
    OperationKind.FAILED_LIVE_MIGRATION,
)


@dataclasses.dataclass
class Operation:
    server: str
    kind: OperationKind
    #: Those of ``device_spec`` that the server had or is allocated.
    cards: frozenset[str] = frozenset()
    #: What the guest is to start with. None for one that has no accelerator.
    devices: guest_devices.GuestDevices | None = None
    #: What to raise once Nova has done its part, since the guest has no devices.
    failure: Exception | None = None
    project: str = ''
    #: If so, the allocation that Nova passed to this operation is out of date.
    may_be_rewritten: bool = False


@dataclasses.dataclass(kw_only=True)
class Operations:
    inventory: HostInventory
    hypervisor: Hypervisor
    locks: ServerLocks
    claims: Claims
    adoption: Adoption
    health: Health
    reclaims: Reclaims
    sweep: Sweep
    binder: Binder
    hooks: Hooks
    pending: PendingClaims
    publisher: Publisher
    selector: Selector
    #: Sends the scheduler the free slots, if they have changed.
    save_summary: Callable[[], None]

    @contextlib.contextmanager
    def running(self, server: str, kind: OperationKind) -> Iterator[Operation]:
        """Keep the server's devices during the block, and then reconcile it."""
        if not self.adoption.is_complete:
            with logged('look for guests that have no claim'):
                self.adoption.adopt_all()
        before = self._has(server).held
        cards = frozenset(claim.device.card for claim in before if claim.is_of_an_offer)
        operation = Operation(server, kind, cards)
        if kind in _ARRIVALS:
            # Nova reads the allocation anew only for the end of a move.
            has_moved = self.selector.take_early_move(server)
            operation.may_be_rewritten = has_moved and kind is not OperationKind.MOVE
        try:
            with self.locks.operation(server):
                yield operation
        finally:
            if server not in self.locks.in_flight():
                self._end(operation, had_devices=bool(before))
                self.reclaims.apply()

    def prepare(
        self, operation: Operation, request: Request, *, may_revert: bool = False
    ) -> guest_devices.GuestDevices:
        """Have every hook claim its devices.

        :param may_revert: the server is being resized on this host.
        """
        allocation = request.allocation or Allocation()
        operation.cards |= allocation.cards
        operation.project = request.project_id
        self.pending.cancel_departure(request.server)
        if request.domain and request.allocation and operation.kind not in _ARRIVALS:
            self.adoption.adopt(request.domain, request.project_id, allocation)
        if may_revert:
            self._retain_old_devices(request, allocation)
        elif not request.resuming:
            self.claims.end_retention(request.server)
        if operation.kind in (OperationKind.MOVE, OperationKind.REVERT):
            # The flavor may be another, so plugins claim afresh, as on a new host.
            held = self.claims.held_by(request.server)
            theirs = [c for c in held if c.owner is ClaimOwner.OTHER]
            self.claims.give_up(request.server, theirs)
        is_new = operation.kind.is_refusable
        with self.claims.claiming(request.server, request.project_id, is_new=is_new):
            return self._claim(operation, request)

    def expect_departure(self, operation: Operation, consumer: str) -> None:
        """Count an allocation as gone that Nova deletes after the operation, unseen."""
        claims = self._has(operation.server).claims
        cards = (claim.device.card for claim in claims if claim.resource_class)
        operation.cards |= self.pending.expect_departure(consumer, cards)

    def record_start(self, operation: Operation, *, succeeded: bool) -> None:
        """Record whether Nova has started the guest with the operation's devices."""
        server = operation.server
        # The check of a live migration opens no device.
        if not operation.devices or operation.kind is OperationKind.LIVE_MIGRATION:
            return
        if succeeded and (unserved := operation.devices.unserved):
            with logged(f'give up the old devices of server {server}'):
                own = [d for d in self.hypervisor.domains() if d.uuid == server]
                unused = [c for c in unserved if not any(d.uses(c.device) for d in own)]
                self.claims.give_up(server, unused)
        record = (
            self.health.record_success
            if succeeded
            else self.health.record_start_failure
        )
        for claim in self._has(server).held:
            with logged(f'count the start of {claim.device}'):
                record(claim.device)

    def record_refusal(
        self, operation: Operation, message: str, tenants: Collection[str]
    ) -> None:
        """Count a start that libvirt or QEMU refused. See :func:`blame.named_by`."""
        server = operation.server
        devices = [claim.device for claim in self._has(server).held]
        with logged(f'count the failed start of server {server}'):
            for device in blame.named_by(message, devices, tenants):
                self.health.record_refusal(server, device, message, operation.project)

    def check_move(self, old: Flavor, new: Flavor, allocation: Allocation) -> None:
        for hook in self.hooks.values():
            hook.check_move(old, new, allocation)

    def begin_move(self, server: str) -> None:
        """Give up the ARQs, which the destination needs, and with them their vGPUs.

        A whole function is kept until the move ends, since a revert needs that very
        one, and all of its IOMMU group.
        """
        self._give_up(server, lambda claim: bool(claim.arq and claim.device.type_id))

    def end_move(self, server: str) -> None:
        with logged(f'give up the old devices of server {server}'):
            retries.call(lambda: self.claims.end_retention(server))

    def leave(self, server: str) -> None:
        """Give up all that a server has that has left, though its domain may stay."""
        self._give_up(server, lambda claim: True)

    def take_over_arqs(self, server: str, flavor: Flavor) -> None:
        """See that the ARQs of a server go, when it leaves or fails to arrive.

        Nova tries once at most, with the user's token. That misses ARQs which an
        admin's evacuation has put into the admin's project. Call this during an
        operation, whose end deletes them before Nova frees the allocation.
        """
        search = bool(flavor.cyborg_profile) and ClaimOwner.CYBORG in self.hooks
        if flavor.profile or self._has(server).bindings:
            retries.call(lambda: self.binder.take_over(server, search=search))

    def abandon_arrival(self, server: str, flavor: Flavor) -> None:
        """Release what a failed boot, unshelve or evacuation has left on this host."""
        is_running = functools.partial(usage.is_running, self.hypervisor, server)
        with (
            self.running(server, OperationKind.FAILED_SPAWN) as operation,
            logged(f'give up the ARQs of server {server}'),
        ):
            self.expect_departure(operation, server)
            # The periodic task deals with a guest that has started all the same.
            if flavor.profile and not retries.call(is_running):
                self.take_over_arqs(server, flavor)

    def _claim(
        self, operation: Operation, request: Request
    ) -> guest_devices.GuestDevices:
        """Choose and claim, and go on to the next card for as long as one refuses."""
        server, has_made_room = request.server, False
        while True:
            refusals = self.selector.refusals(server)
            try:
                if operation.kind in _ARRIVALS:
                    request = self._select(operation, request)
                served = {n: hook.prepare(request) for n, hook in self.hooks.items()}
                return guest_devices.collect(self.inventory, request, served)
            except (errors.DeviceBusy, errors.DeviceMissing) as error:
                if self.selector.refusals(server) != refusals:
                    LOG.info('Trying another card, since %s', error)
                elif has_made_room or isinstance(error, errors.DeviceMissing):
                    raise
                else:
                    LOG.debug('Looking for leftovers, since %s', error)
                    self._make_room(server)
                    has_made_room = True

    def _select(self, operation: Operation, request: Request) -> Request:
        if request.allocation and operation.kind.is_refusable:
            self.selector.check_fixed(request.allocation)
        was_rewritten = operation.may_be_rewritten
        # An error may hide a rewrite that Placement has taken.
        operation.may_be_rewritten = True
        is_boot = operation.kind is OperationKind.SPAWN
        allocation = self.selector.select(request, may_presume=is_boot)
        operation.may_be_rewritten = was_rewritten or allocation != request.allocation
        operation.cards |= allocation.cards if allocation else set()
        return dataclasses.replace(request, allocation=allocation)

    def _has(self, server: str) -> LedgerContent:
        """Return the server's records, or none if the ledger is damaged."""
        return self.inventory.ledger.readable().of(server)

    def _give_up(self, server: str, picks: Callable[[Claim], bool]) -> None:
        """Give up the claims that ``picks`` chooses, and all of the ARQs."""
        with logged(f'give up the devices of server {server}'):
            has = retries.call(self.inventory.ledger.read).of(server)
            claims = list(filter(picks, has.claims))
            retries.call(lambda: self.claims.give_up(server, claims, has.bindings))

    def _retain_old_devices(self, request: Request, new: Allocation) -> None:
        """Retain the devices whose room the migration's allocation would not keep."""
        cards = {*new.cards, *(each.parent for each in new.vgpus)}
        root = self.inventory.settings.sysfs_root
        for claim in self.claims.held_by(request.server):
            card = mdev.Parent.named(root, claim.device.card)
            if claim.owner is ClaimOwner.DIRECT:
                # An earlier try of this move may have claimed new ones already.
                if request.domain and request.domain.uses(claim.device):
                    self.claims.move(claim, ClaimState.RETAINED)
            elif claim.device.card not in cards and (
                (claim.arq and claim.device.is_part_of_group)
                # Nova has a provider for each VF, and they all draw on one card.
                or (claim.owner is ClaimOwner.NOVA and card.physfn)
            ):
                self.claims.move(claim, ClaimState.RETAINED)

    def _make_room(self, server: str) -> None:
        """Release the leftovers that no reconcile has come to yet."""
        self.selector.forget_refusals(server)
        with logged('make room'):
            self.claims.end_retention(server)
            self.claims.make_room(server, 'the server needs the room')
            self.sweep.run(wait=self.inventory.settings.device_timeout)

    def _end(self, operation: Operation, *, had_devices: bool) -> None:
        server = operation.server
        if operation.kind is OperationKind.MOVE_AWAY:
            # A slot that is reserved for a resize on this host stays. The server's old
            # allocation is the migration's now, and will leave under that name.
            self.pending.forget_usage(operation.cards)
        else:
            self.selector.finish(server)
        has = self._has(server)
        if not (has.servers or had_devices or operation.cards):
            return
        why = f'it is not needed after {operation.kind}'
        with logged(f'reconcile server {server}'):
            is_leaving = operation.kind in _DEPARTURES
            retries.call(
                lambda: self.claims.reconcile(server, why, is_leaving=is_leaving)
            )
        with logged(f'delete the old ARQs of server {server}'):
            retries.call(lambda: self.binder.delete_given_up(server))
        cards = operation.cards | {
            c.device.card for c in has.claims if c.is_of_an_offer or c.is_adopted
        }
        self.publisher.update(cards)
        # After the removal of a domain, Nova saves the host itself.
        if operation.kind is not OperationKind.CLEANUP:
            self.save_summary()
        self.hooks.tell('release', lambda hook: hook.release(server, cards))
