"""Writes every claim, and prepares and releases the claimed devices."""

from collections.abc import Callable, Collection, Iterable, Iterator
import contextlib
import dataclasses
import functools
import time
from typing import Any

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.inventory import resettable, usage
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.inventory.usage import Users
from accel_lifecycle.lifecycle import blame, reconciler, retries, vgpu_scheduler
from accel_lifecycle.lifecycle.announcer import Announcer
from accel_lifecycle.lifecycle.failing_vfs import Failures
from accel_lifecycle.lifecycle.health import Health
from accel_lifecycle.lifecycle.nova_queries import Servers, is_leftover
from accel_lifecycle.lifecycle.partitions import PartitionFailed, Partitions
from accel_lifecycle.lifecycle.resets import Resets
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.lifecycle.server_locks import ServerLocks
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.change import Action
from accel_lifecycle.model.claim import Binding, Claim, ClaimState, LedgerContent
from accel_lifecycle.model.device import Device, Domain, Origin
from accel_lifecycle.model.partition import Partition

LOG = logging.getLogger(__name__)

_ENDING = ClaimState.RELEASING, ClaimState.RELEASE_FAILED
#: The states that a claim may go to from each. Any claim may be held again.
TRANSITIONS = {
    ClaimState.HELD: {*ClaimState} - {ClaimState.ADOPTED, ClaimState.UNALLOCATED},
    ClaimState.RETAINED: {ClaimState.HELD, ClaimState.RELEASING},
    ClaimState.RELEASING: {ClaimState.HELD, ClaimState.RELEASE_FAILED},
    ClaimState.RELEASE_FAILED: {ClaimState.HELD, ClaimState.RELEASE_FAILED},
    ClaimState.ORPHANED: {ClaimState.HELD, ClaimState.RELEASE_FAILED},
    ClaimState.ADOPTED: {ClaimState.HELD, ClaimState.UNALLOCATED, *_ENDING},
    ClaimState.UNALLOCATED: {ClaimState.HELD, *_ENDING},
}


class Claims:
    """Writes claims. A claim is the only lock on a device that has no partition."""

    def __init__(
        self,
        *,
        inventory: HostInventory,
        hypervisor: Hypervisor,
        servers: Servers,
        locks: ServerLocks,
        announcer: Announcer,
        failures: Failures,
        health: Health,
        partitions: Partitions,
        resets: Resets,
    ) -> None:
        self._inventory, self._ledger = inventory, inventory.ledger
        self._hypervisor, self._servers, self._locks = hypervisor, servers, locks
        self._failures, self._health = failures, health
        self._partitions, self._resets = partitions, resets
        self._announce = announcer.announce_claim
        # Until this monotonic time, a missing card may merely be late.
        self._cards_due = 0.0
        self._projects: dict[str, str] = {}
        self._newcomers: set[str] = set()

    def held_by(self, server: str) -> list[Claim]:
        return self._ledger.read().of(server).held

    # During an operation on the server

    @contextlib.contextmanager
    def claiming(
        self, server: str, project: str, *, is_new: bool = False
    ) -> Iterator[None]:
        """Give the project to the claims that the server acquires in this block.

        :param is_new: it could go elsewhere, so any doubt about a card refuses it.
        """
        self._projects[server] = project
        if is_new:
            self._newcomers.add(server)
        try:
            yield
        finally:
            self._projects.pop(server, None)
            self._newcomers.discard(server)

    def acquire(
        self,
        server: str,
        candidates: Iterable[Device],
        wanted: str,
        arq: str = '',
        hook: str = '',
        resource_class: str = '',
    ) -> Claim:
        """Claim and prepare the first candidate that is free and works.

        :param wanted: what is being looked for, to say so if there is none.
        """
        users = Users(self._hypervisor.domains())
        problem: errors.Error = errors.DeviceBusy(
            f'There is no room for {wanted}. Run "accel-lifecycle inventory" on the '
            'host to see what takes it up.'
        )
        culprit = None
        for device in self._failing_last(candidates):
            claim = Claim(
                server=server,
                device=device,
                arq=arq,
                hook=hook,
                resource_class=resource_class,
                project=self._projects.get(server, ''),
            )
            try:
                return self._take(claim, users)
            except (errors.DeviceError, errors.HypervisorError) as error:
                # A real failure says more than a device that was merely taken.
                if isinstance(problem, errors.DeviceBusy):
                    problem, culprit = error, device
                if isinstance(error, PartitionFailed):
                    break
        if culprit:
            self._blame(server, culprit, problem)
        raise problem

    def renew(self, claim: Claim) -> Claim:
        """Prepare a claimed device again if it has gone, and return its claim."""
        kind = self._inventory.kind_of(claim.device)
        if claim.state is not ClaimState.HELD:
            claim = self.move(claim, ClaimState.HELD)
        kind.check_unbind(claim.device)
        self._partitions.read_for(claim.device)
        if not (
            kind.is_prepared(claim.device) and self._partitions.exists(claim.device)
        ):
            try:
                claim = self._prepare(claim, is_new=False)
            except errors.Error as error:
                self._blame(claim.server, claim.device, error)
                raise
            self._announce(Action.REPAIR, claim, 'made again, since it had gone')
        return claim

    def reactivate(self, server: str) -> None:
        """Make anew the partitions that last one start, once the guest has stopped."""
        held = self._ledger.readable().of(server).held
        devices = [c.device for c in held if self._partitions.lasts_one_start(c.device)]
        if devices and not usage.is_running(self._hypervisor, server):
            for device in devices:
                self._partitions.reactivate(device)

    def abandon(
        self, claim: Claim, error: Exception, *, is_faulty: bool = True
    ) -> None:
        """Release a device that cannot be prepared, and count that against it."""
        device = claim.device
        LOG.warning(
            'Could not prepare %s for server %s: %s', device, claim.server, error
        )
        if is_faulty:
            is_cards = isinstance(error, PartitionFailed) and device.type_id
            self._failures.record(
                device.card if is_cards else device.parent,
                at_device=True,
                witness=blame.THE_HOST if blame.is_the_cards(error) else '',
            )
        self.give_up(claim.server, [claim])
        self.make_room(claim.server, 'it could not be prepared')

    def make_room(self, server: str, why: str, *, vgpus_only: bool = False) -> None:
        """Release what the server has given up, before its operation has ended."""
        plan = self._plan(self._ledger.read().of(server), {server})
        release = [c for c in plan.release if c.device.type_id or not vgpus_only]
        self._run(plan._replace(release=release), why)

    # Changes of state, which touch no device

    def move(self, claim: Claim, state: ClaimState, error: str = '') -> Claim:
        """Change the claim's state, if its server still has one on that device."""
        self._edit(claim, lambda stored: _moved(stored, state, error))
        if error and error != claim.error:
            reason = f'not released, and will be tried again: {error}'
            self._announce(Action.RELEASE_FAILED, claim, reason)
        return dataclasses.replace(claim, state=state, error=error)

    def amend(self, claim: Claim, **fields: Any) -> Claim:
        """Change any field of the claim but its state."""
        self._edit(claim, lambda stored: dataclasses.replace(stored, **fields))
        return dataclasses.replace(claim, **fields)

    def give_up(
        self,
        server: str,
        claims: Iterable[Claim] = (),
        arq_sets: Iterable[Binding] = (),
        *,
        take_over: bool = False,
    ) -> None:
        """Mark the claims and sets of ARQs for release by the next reconcile.

        :param take_over: the ARQs are ours to delete, even if Nova made them.
        """
        devices, sets = {c.device.key for c in claims}, {b.key for b in arq_sets}

        def release(claim: Claim) -> Claim:
            is_wanted = claim.state is ClaimState.HELD or claim.is_adopted
            is_picked = claim.device.key in devices and is_wanted
            return _moved(claim, ClaimState.RELEASING) if is_picked else claim

        def unbind(binding: Binding) -> Binding:
            if binding.key not in sets:
                return binding
            ours = binding.ours or take_over
            return dataclasses.replace(binding, deleting=True, ours=ours)

        self._ledger.change(server, release, unbind)

    def end_retention(self, server: str) -> None:
        """Give up the devices that were retained for a revert."""
        for claim in self._ledger.readable().of(server).claims:
            if claim.state is ClaimState.RETAINED:
                self.move(claim, ClaimState.RELEASING)

    def adopt(self, claim: Claim) -> None:
        """Record a device that a domain has already."""
        known = {c.device.key: c for c in self._ledger.read().of(claim.server).claims}
        old = known.get(claim.device.key)
        if not old or (old.state, old.device.card) != (claim.state, claim.device.card):
            self._ledger.add(_inheriting(claim, known.values()))
            LOG.info('%s of domain %s: %s', claim.device, claim.server, claim.state)
            with logged(f'record that {claim.device} has a guest'):
                self._resets.record_use(claim)

    def transfer(self, claims: Collection[Claim]) -> None:
        """Put one server's claims in the place of any that it has on their devices."""
        by_key = {claim.device.key: claim for claim in claims}
        for server in {claim.server for claim in claims}:
            had = {c.device.key for c in self._ledger.read().of(server).claims}
            self._ledger.change(server, lambda c: by_key.get(c.device.key, c))
            for key in by_key.keys() - had:
                self._ledger.add(by_key[key])

    def add_unwanted(self, server: str, device: Device) -> None:
        """Claim a device only to have it released. Raise DeviceBusy if it is taken."""
        self._ledger.add(
            Claim(server=server, device=device, state=ClaimState.RELEASING)
        )

    # Reconciling

    def expect_late_cards(self) -> None:
        """Allow for cards that come after us, as their drivers may after a reboot."""
        self._cards_due = time.monotonic() + self._inventory.settings.parent_timeout

    def wait_for_cards(self, server: str) -> None:
        """Wait for the server's cards, for as long as they may merely be late."""
        for claim in self._ledger.readable().of(server).held:
            with logged(f'look for {claim.device}'):
                retries.wait_until(
                    functools.partial(self._can_prepare, claim.device),
                    self._cards_due - time.monotonic(),
                )
                if not self._partitions.exists(claim.device):
                    timeout = self._inventory.settings.device_timeout
                    self.reconcile_all('its card has come', timeout)

    def reconcile(
        self,
        server: str,
        why: str,
        wait: float = 0,
        *,
        repairing: bool = False,
        is_leaving: bool = False,
    ) -> None:
        """Reconcile one server, unless an operation on it is under way.

        :param is_leaving: Nova still has it on this host, but only for a moment.
        """
        with self._locks.reconciling(server, wait) as ours:
            if ours:
                content = self._ledger.read().of(server)
                plan = self._plan(content, (), is_leaving=is_leaving)
                self._run(plan, why, repairing)

    def reconcile_all(self, why: str, wait: float = 0) -> None:
        plan = self._plan(self._ledger.read(), self._locks.in_flight())
        # That view may be out of date already. It only says what to plan again.
        for claim in sorted(plan.restore, key=_first_cell):
            if claim.device.partition:
                with self._locks.reconciling(claim.server, wait) as ours:
                    own = self._plan(self._ledger.read().of(claim.server), ())
                    if ours and claim in own.restore and not own.release:
                        self._run(reconciler.Plan([], [claim], []), why)
        for server in sorted({each.server for step in plan for each in step}):
            self.reconcile(server, why, wait, repairing=True)

    def announce_all(self) -> None:
        """Tell the listener of every device that a server has and is allocated."""
        billed = ClaimState.HELD, ClaimState.RETAINED, ClaimState.ADOPTED
        for claim in self._ledger.read().claims:
            if claim.state in billed:
                # An older release has made this claim.
                if not claim.project and (
                    owner := self._servers.idle_owner(claim.server)
                ):
                    claim = self.amend(claim, project=owner[0])
                self._announce(Action.EXISTS, claim, 'still held')

    def _can_prepare(self, device: Device) -> bool:
        """Return whether its hardware is present, and its partition driver answers."""
        layout = self._partitions.read_for(device)
        return self._inventory.kind_of(device).is_present(device) and not (
            layout and layout.fault
        )

    def _edit(self, claim: Claim, edit: Callable[[Claim], Claim | None]) -> None:
        key = claim.device.key
        self._ledger.change(
            claim.server, lambda c: edit(c) if c.device.key == key else c
        )

    def _blame(self, server: str, device: Device, error: errors.Error) -> None:
        """Count the failure, unless a faulty driver holds the card back anyway."""
        with logged(f'count the failure of {device}'):
            if blame.is_the_cards(error) and self._can_prepare(device):
                self._health.record_failure(server, device, error, blame.THE_HOST)

    def _failing_last(self, candidates: Iterable[Device]) -> Iterable[Device]:
        counts = self._failures.counts()
        failing = []
        for device in candidates:
            if counts[device.parent]:
                failing.append(device)
            else:
                yield device
        yield from sorted(failing, key=lambda device: counts[device.parent])

    def _take(self, claim: Claim, users: Users) -> Claim:
        device = claim.device
        for old in self._ledger.read().of(claim.server).claims:
            is_given_up = old.state is not ClaimState.HELD and not old.is_adopted
            if is_given_up and old.device.is_like(device):
                return self._take_back(old, claim)

        domains = users.of(device)
        of_its_card = []
        if device.type_id and claim.server in self._newcomers and users.has_functions:
            cards = resettable.cards_under(self._inventory.discovery(), device)
            of_its_card = users.of_functions(
                PciAddress.parse(c) for c in cards if ':' in c
            )
        for domain in (*domains, *of_its_card):
            is_whole = domain not in domains
            if domain.uuid != claim.server and self._is_kept_by(
                domain, device, is_whole=is_whole
            ):
                raise errors.DeviceBusy(
                    f'Domain {domain.uuid} has {device}, its card or a function of its '
                    'IOMMU group. Try again, or on another host.'
                )
        self._resets.check(claim)
        adopted = [
            c for c in self._ledger.read().of(claim.server).claims if c.is_adopted
        ]
        claim = _inheriting(claim, adopted)
        self._ledger.add(claim)
        try:
            # Only now, since selftest takes its lease before it looks for claims.
            self._check_not_leased(device)
            # Its last guest may have left just now.
            self._resets.check(claim, is_claimed=True)
            usage.check_free(
                self._inventory.kind_of(device),
                device,
                has_guest=any(d.running for d in domains),
            )
        except errors.Error:
            self._edit(claim, lambda stored: None)
            for each in adopted:
                self.adopt(each)
            raise
        try:
            self._resets.record_use(claim)
            is_new = not any(domain.uuid == claim.server for domain in domains)
            claim = self._prepare(claim, is_new=is_new)
        except Exception as error:
            self.abandon(claim, error)
            raise
        self._announce(Action.PREPARE, claim, 'prepared, since it is allocated')
        return claim

    def _check_not_leased(self, device: Device) -> None:
        if taken := self._inventory.leases.taken():
            cards = resettable.cards_under(self._inventory.discovery(), device)
            for card in sorted(taken & cards):
                raise errors.DeviceBusy(
                    f'accel-lifecycle selftest has {card}. Try again once it has ended.'
                )

    def _is_kept_by(self, domain: Domain, device: Device, *, is_whole: bool) -> bool:
        """Return whether a domain that names the device, or its card, keeps it."""
        if domain.running or not domain.is_server or device.origin is Origin.FOUND:
            return True
        # A move releases the vGPU of a VF, and leaves the domain that names the VF.
        is_released = device.type_id and not is_whole
        return not (is_released or is_leftover(self._servers, domain))

    def _take_back(self, old: Claim, new: Claim) -> Claim:
        """Hold a device again that its server gave up, and that is not released yet."""
        try:
            return self.renew(
                self.amend(
                    old, arq=new.arq, hook=new.hook, resource_class=new.resource_class
                )
            )
        except Exception:
            self._edit(old, lambda stored: old)
            raise

    def _prepare(self, claim: Claim, *, is_new: bool) -> Claim:
        device = claim.device
        kind = self._inventory.kind_of(device)
        if (
            device.origin is Origin.FOUND
            and not kind.is_prepared(device)
            and not self._hypervisor.knows_mdev(device)
        ):
            # Nothing is left of the mdev that we found. This one is our own.
            device = dataclasses.replace(device, origin=Origin.CREATED)
            claim = self.amend(claim, device=device)

        def amend(partition: Partition) -> None:
            nonlocal claim
            moved = dataclasses.replace(device, partition=partition)
            claim = self.amend(claim, device=moved)

        if device.partition:
            kind.require_present(device)
        is_newcomer = claim.server in self._newcomers
        vgpu_scheduler.before_vgpu(self._inventory, device.card, is_new=is_newcomer)
        make = functools.partial(kind.prepare, device, self._hypervisor)
        self._partitions.prepare(device, make, amend, is_new=is_new)
        return claim

    def _plan(
        self,
        content: LedgerContent,
        in_flight: Collection[str],
        *,
        is_leaving: bool = False,
    ) -> reconciler.Plan:
        if not content.servers:
            return reconciler.Plan([], [], [])
        # A migrating server has its domain before it stops being expected, so this
        # order never misses both.
        in_flight = {*in_flight, *self._servers.expected()}
        domains = self._hypervisor.domains()
        unprepared = {c.device.key for c in content.held if not self._is_prepared(c)}
        plan = reconciler.plan(content, domains, in_flight, unprepared)
        # Nova is asked only before a server loses what it has not given up.
        losing = [c for c in plan.release if c.state is ClaimState.HELD or c.is_adopted]
        servers = {c.server for c in losing} | {b.server for b in plan.unbind}
        # A revert on one host removes the domain, and then needs Nova's passthrough.
        may_return = any(c.state is ClaimState.UNALLOCATED for c in losing)
        if not servers or (is_leaving and not may_return):
            return plan
        undefined = set() if is_leaving else servers - {d.uuid for d in domains}
        staying = self._servers.staying(undefined) if undefined else ()
        moving = self._servers.moving() if any(c.is_adopted for c in losing) else ()
        return reconciler.plan(content, domains, in_flight, unprepared, staying, moving)

    def _is_prepared(self, claim: Claim) -> bool:
        try:
            device, kind = claim.device, self._inventory.kind_of(claim.device)
            return kind.is_prepared(device) and self._partitions.exists(device)
        except Exception:
            # The step that follows will say why, and hold up no other.
            return False

    def _run(self, plan: reconciler.Plan, why: str, repairing: bool = False) -> None:
        """Attempt every step. One that fails comes up again in the next plan."""
        for claim in plan.release:
            with logged(f'release {claim.device}'):
                self._release(claim, why, repairing)
        for claim in plan.restore:
            with logged(f'restore {claim.device}'):
                self._restore(claim)
        for binding in plan.unbind:
            with logged(f'give up the ARQs of server {binding.server}'):
                self.give_up(binding.server, arq_sets=[binding])

    def _restore(self, claim: Claim) -> None:
        try:
            self.renew(claim)
        except (errors.DeviceMissing, PartitionFailed):
            if time.monotonic() >= self._cards_due:
                raise
            LOG.info('Waiting for the card of %s to appear', claim.device)

    def _release(self, claim: Claim, why: str, repairing: bool) -> None:
        try:
            device, kind = claim.device, self._inventory.kind_of(claim.device)
            self._partitions.release(
                device, functools.partial(kind.release, device, self._hypervisor)
            )
            self._resets.record_use(claim)
            self._health.after_release(claim)
        except Exception as error:
            self.move(claim, ClaimState.RELEASE_FAILED, str(error) or repr(error))
            return
        self._edit(claim, lambda stored: None)
        action = Action.REPAIR if repairing else Action.RELEASE
        self._announce(action, claim, f'released, since {why}')
        self._resets.after_release(claim)


def _inheriting(claim: Claim, replaced: Iterable[Claim]) -> Claim:
    """Mark the claim's mdev as created by us, if a replaced claim says so."""
    ours = {c.device.uuid for c in replaced if c.device.origin is Origin.CREATED}
    if not (claim.device.uuid and claim.device.uuid in ours):
        return claim
    device = dataclasses.replace(claim.device, origin=Origin.CREATED)
    return dataclasses.replace(claim, device=device)


def _first_cell(claim: Claim) -> int:
    """Return its sort key, for a driver that always takes the lowest free cells."""
    return claim.device.partition.cells[0] if claim.device.partition else 0


def _moved(claim: Claim, state: ClaimState, error: str = '') -> Claim:
    if state not in TRANSITIONS[claim.state]:
        raise ValueError(f'{claim.device} cannot go from {claim.state} to {state}')
    return dataclasses.replace(claim, state=state, error=error)
