"""Compares the sources of one snapshot. Its only I/O is to read /proc.

A server with an operation under way may disagree with itself in any way, and so is
never the subject of a finding.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
import dataclasses
import functools
import shlex
from typing import Any

from accel_lifecycle.api import _results as results
from accel_lifecycle.api._audit import guards
from accel_lifecycle.api._read import dependents, holder_records, incidents
from accel_lifecycle.api._read.holder_records import HolderRecord
from accel_lifecycle.api._read.local_host import Local
from accel_lifecycle.api._read.records import Arq, ProviderRecord, Server
from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.api._results import Finding
from accel_lifecycle.cloud import cyborg
from accel_lifecycle.host import processes
from accel_lifecycle.inventory import usage
from accel_lifecycle.model import traits
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.claim import ClaimState
from accel_lifecycle.model.condition import Condition, Fault, State
from accel_lifecycle.model.flavor import STANDARD_CLASSES
from accel_lifecycle.model.provider import ProviderKind
from accel_lifecycle.partitioning.registry import DRIVERS

ARQ_CODES = ('orphan-arq', 'unbound-arq', 'misplaced-arq', 'failed-arq')

_FIX = 'Run audit --fix.'
_COMPUTE_LOG = 'Check that nova-compute is running, and look in its log.'
_RESHELVE = incidents.how_to_reshelve(None)
_UNALLOCATED = (
    'Placement may give its device to another server. If the next periodic task on '
    'its host does not restore the allocation: {}'
)
_BIND_BY_HAND = (
    'Without an ARQ, Nova can neither start nor shelve it. Follow "A server has no '
    'ARQ" in docs/cyborg/troubleshooting.md.'
)
#: Each code: whether it is a leak, and the next step.
CODES = {
    'orphan-arq': (True, _FIX),
    'unbound-arq': (False, _FIX),
    'orphan-allocation': (True, _FIX),
    'migration-allocation': (True, _FIX),
    'misplaced-allocation': (
        True,
        'If the server has no guest on that host, remove that part of the allocation '
        'with "openstack resource provider allocation unset --provider".',
    ),
    'misplaced-arq': (True, _RESHELVE),
    'failed-arq': (False, _RESHELVE),
    'lost-handle': (
        True,
        'Run the SQL under "Cyborg has lost an attach handle" in '
        'docs/cyborg/troubleshooting.md. It is safe with servers running, and ends '
        'this finding.',
    ),
    'shared-handle': (
        False,
        'Shelve and unshelve the server whose guest does not have the device.',
    ),
    'missing-arq': (False, _RESHELVE),
    'missing-allocation': (False, _UNALLOCATED.format(_RESHELVE)),
    'missing-provider': (
        False,
        "Check that the card's service is running and has the same device_spec. That "
        'is nova-compute if Nova owns the card, and otherwise cyborg-agent.',
    ),
    'capacity-mismatch': (
        False,
        f'The next periodic task should correct it. {_COMPUTE_LOG}',
    ),
    'stuck-release': (True, 'Remove the cause. The release is tried again by itself.'),
    'stale-claim': (True, f'The next periodic task should release it. {_COMPUTE_LOG}'),
    'stray-guest': (
        True,
        'Find out whose guest it is. Its device is free once it is undefined.',
    ),
    'missing-device': (False, 'Hard-reboot the server.'),
    'faulty-card': (False, '{}'),
    'agent-silent': (False, 'Start cyborg-agent on that host, or look in its log.'),
    'orphan-provider': (False, _FIX),
    'lost-driver': (
        False,
        'Put our package and compute_driver back, and restart nova-compute. Then '
        'hard-reboot each of those servers that was started without our driver. If '
        'the host is to stay with Nova\'s own driver, run "accel-lifecycle abandon '
        '{}".',
    ),
    'foreign-vgpu': (
        True,
        'If it is left from before the install, run "accel-lifecycle reclaim". '
        'Otherwise remove it with the tool that made it.',
    ),
    'foreign-partition': (True, 'If nobody needs it, remove it: {}.'),
}
_REBOOT = (
    'Reset the card, or reboot its host.',
    'It returns by itself once it is healthy.',
)
_SEE_CAUSE = 'Run "accel-lifecycle status" on its host to see the cause, and remove it.'
_OR_NOW = 'or at once with "accel-lifecycle undrain {}".'
#: How to mend each fault, and how the card then returns unless it is drained.
_CURES: dict[str, tuple[str, str]] = {
    Fault.FAILED_STARTS: (_SEE_CAUSE, f'The card returns after a pause, {_OR_NOW}'),
    Fault.AER: (
        'Check its slot and riser.',
        f'It returns after a pause without errors, {_OR_NOW}',
    ),
    Fault.RESET_FAILED: (_SEE_CAUSE, 'The reset is tried again by itself.'),
    Fault.MISSING: (
        'Power-cycle its host, or replace the card. If it is gone for good, take it '
        'out of device_spec.',
        '',
    ),
}
_UNDRAIN = 'Once it works, run "accel-lifecycle undrain {}".'
_SHOWN = 5
_NOVAS_CONSUMERS = ('unknown', 'INSTANCE', 'MIGRATION')


def compare(
    snapshot: Snapshot, min_age: float, disabled: Collection[str] = ()
) -> list[Finding]:
    """List the disagreements.

    :param min_age: seconds for which something may be part of an operation that we
        cannot see.
    :param disabled: the names of the cards that an operator has disabled.
    """
    found = {key(f): f for f in _Comparison(snapshot, min_age, disabled).findings()}
    return sorted(found.values(), key=lambda f: (f.host, f.card, f.code, f.item))


def make(code: str, item: str, message: str, **fields: Any) -> Finding:
    """Return a finding that has its code's defaults for the fields not given."""
    leak, step = CODES[code]
    fields = {'host': '', 'card': '', 'server': '', **fields}
    fields = {'leak': leak, 'next_step': step, **fields}
    return Finding(code=code, item=item, message=message, **fields)


def with_servers(snapshot: Snapshot, found: Iterable[Finding]) -> list[Finding]:
    """Return the findings with the servers that each concerns, and their projects."""
    pairs = [
        (each, [_public(server)] if server else each.servers)
        for each in found
        for server in [snapshot.servers.get(each.server)]
    ]
    snapshot.name_projects(s.project for _, servers in pairs for s in servers)
    names = snapshot.projects
    return [
        dataclasses.replace(
            finding,
            servers=tuple(
                dataclasses.replace(s, project_name=names.get(s.project, ''))
                for s in servers
            ),
        )
        for finding, servers in pairs
    ]


def key(finding: Finding) -> tuple[str, ...]:
    """Return what identifies a finding from one snapshot to the next."""
    return finding.code, finding.item, finding.card, finding.server


def some(names: Sequence[str]) -> str:
    """Return the first few names, and how many more there are."""
    more = f' and {len(names) - _SHOWN} more' if len(names) > _SHOWN else ''
    return ', '.join(names[:_SHOWN]) + more


class _Comparison:
    def __init__(
        self, snapshot: Snapshot, min_age: float, disabled: Collection[str]
    ) -> None:
        self._snapshot = snapshot
        self._min_age = min_age
        self._disabled = disabled
        self._holds = holder_records.join(snapshot)
        self._holds_of = group_by(self._holds, lambda hold: hold.server)
        self._holds_on = group_by(self._holds, lambda hold: hold.rp.name)
        self._guards = guards.Guards(snapshot, min_age, self._holds_of)

    def findings(self) -> Iterator[Finding]:
        snapshot = self._snapshot
        for arq in snapshot.arqs or ():
            yield from self._check_arq(arq)
        yield from self._check_handles()
        for hold in self._holds:
            if hold.consumer:
                yield from self._check_allocation(hold)
        if snapshot.has_placement:
            yield from self._check_flavors()
        for node in snapshot.driverless.keys() - snapshot.lost:
            yield from self._check_driver(node)
        for rp in snapshot.providers:
            if rp.node not in snapshot.lost:
                yield from self._check_conditions(rp)
            elif rp.uuid:
                message = f'Provider {rp.name} belongs to a host that is gone.'
                made = self._about(rp)('orphan-provider', rp.uuid, message)
                yield _plan(made, self._guards.provider(rp))
        if local := snapshot.local:
            for hold in self._holds:
                if hold.rp.node == snapshot.here:
                    yield from self._check_devices(hold, local)
            yield from self._check_partitions(local)
            if snapshot.has_placement and not (
                snapshot.is_stranger or snapshot.is_abandoned
            ):
                yield from self._check_cards()

    # Cyborg

    def _check_arq(self, arq: Arq) -> Iterator[Finding]:
        snapshot = self._snapshot
        rp = snapshot.provider_of(arq)
        is_old = snapshot.age(arq.changed) >= self._min_age

        def finding(code: str, message: str, **fields: str) -> Finding:
            about = self._about(rp) if rp else functools.partial(make, host=arq.host)
            return about(code, arq.uuid, message, server=arq.server, **fields)

        if not arq.server:
            if is_old:
                message = f'ARQ {arq.uuid} is {arq.state}, and no server has taken it.'
                yield _plan(finding('unbound-arq', message), self._guards.arq(arq))
        elif arq.server in snapshot.gone:
            message = (
                f'ARQ {arq.uuid} is {arq.state} for server {arq.server}, which Nova '
                'does not have.'
            )
            yield _plan(finding('orphan-arq', message), self._guards.arq(arq))
        elif server := self._settled(arq.server):
            about = f'ARQ {arq.uuid} of {server}'
            if arq.state != cyborg.BOUND:
                if is_old or arq.state != cyborg.BINDING:
                    message = (
                        f"{about} is {arq.state}. cyborg-conductor's log has the cause."
                    )
                    yield self._with_remedy(finding('failed-arq', message), arq, server)
            elif rp is None:
                if snapshot.has_placement:
                    message = f'{about} is on provider {arq.provider}, which is gone.'
                    yield finding('missing-provider', message)
            elif rp.node != server.node:
                message = f'{about} is bound here, but {self._whereabouts(server)}.'
                yield self._with_remedy(finding('misplaced-arq', message), arq, server)
            elif snapshot.has_placement and rp.uuid and server.uuid not in rp.amounts:
                message = f'{about} is bound on a card where it has no allocation.'
                step = _how_to_allocate(server)
                yield finding('missing-allocation', message, next_step=step)

    def _with_remedy(self, finding: Finding, arq: Arq, server: Server) -> Finding:
        """Add the next step. A server on a host keeps its ARQ, or cannot be shelved."""
        if server.is_unplaced or arq.state == cyborg.BINDING:
            return _plan(finding, self._guards.arq(arq))
        return dataclasses.replace(finding, next_step=self._how_to_rebind(server))

    def _how_to_rebind(self, server: Server) -> str:
        node = self._snapshot.nodes.get(server.node)
        if node and node.state == 'down':
            return 'Evacuate the server, or bring its host back and run audit again.'
        if server.accelerators.movable_profile:
            return 'Hard-reboot the server.'
        if not self._snapshot.arqs_of[server.uuid]:
            return _BIND_BY_HAND
        return incidents.how_to_reshelve(server)

    def _check_handles(self) -> Iterator[Finding]:
        by_handle = group_by(
            self._snapshot.arqs or (), lambda arq: arq.handle.uuid if arq.handle else ''
        )
        for handle, arqs in by_handle.items():
            if handle and len(arqs) > 1:
                users = sorted(f'ARQ {a.uuid} of server {a.server}' for a in arqs)
                message = f'One attach handle serves {" and ".join(users)}.'
                rp = self._snapshot.provider_of(arqs[0])
                about = self._about(rp) if rp else make
                yield about('shared-handle', handle, message)

    # Placement

    def _check_allocation(self, hold: HolderRecord) -> Iterator[Finding]:
        snapshot, rp = self._snapshot, hold.rp
        consumer = snapshot.consumers.get(hold.consumer)
        server = self._settled(hold.server)
        finding, item = self._about(rp, hold.server), hold.consumer
        if migration := snapshot.migrations.get(hold.consumer):
            if consumer and (server or hold.server in snapshot.gone):
                message = (
                    f'The {migration.kind} {migration.uuid} of '
                    f'{server or hold.server} has status {migration.status}, but is '
                    f'still allocated {hold.allocated}.'
                )
                spared = self._guards.migration(
                    hold, migration
                ) or self._guards.allocation(hold)
                yield _plan(finding('migration-allocation', item, message), spared)
        elif consumer and hold.consumer in snapshot.gone:
            if consumer.kind not in _NOVAS_CONSUMERS:
                return
            message = (
                f'Consumer {hold.consumer} is allocated {hold.allocated}, but Nova has '
                'no such server or migration.'
            )
            made = finding('orphan-allocation', item, message)
            yield _plan(made, self._guards.allocation(hold))
        elif server and server.node != rp.node:
            message = (
                f'The {server} is allocated {hold.allocated} here, but '
                f'{self._whereabouts(server)}.'
            )
            made = finding('misplaced-allocation', item, message)
            if consumer:
                made = _plan(made, self._guards.allocation(hold))
            elif rp.node in snapshot.lost:
                made = _plan(made, self._guards.unverifiable(rp.node, hold.server))
            yield made
        elif (
            server
            # A movable server's next hard reboot binds new ones in any case.
            and (not self._has_failed(server) or server.accelerators.cyborg_profile)
            and rp.owner == 'cyborg'
            and snapshot.arqs is not None
            and len(hold.arqs) < hold.allocated
        ):
            message = (
                f'The {server} is allocated {hold.allocated}, but has '
                f'{len(hold.arqs) or "no"} ARQs on this card.'
            )
            yield finding(
                'missing-arq', item, message, next_step=self._how_to_rebind(server)
            )

    def _check_flavors(self) -> Iterator[Finding]:
        snapshot = self._snapshot
        nodes = {rp.node for rp in snapshot.providers}
        direct = {p.node for p in snapshot.providers if p.kind is ProviderKind.DIRECT}
        for uuid, server in snapshot.servers.items():
            flavor = server.accelerators
            is_direct = server.node in direct and any(
                name in STANDARD_CLASSES or name.startswith(traits.VGPU_PREFIX)
                for name in flavor.resources
            )
            if (
                (flavor.profile or 'VGPU' in flavor.resources or is_direct)
                and server.node in nodes
                and not self._has_failed(server)
                and self._settled(uuid)
                # With an ARQ, that is already reported.
                and not any(
                    hold.rp.node == server.node and (hold.consumer == uuid or hold.arqs)
                    for hold in self._holds_of[uuid]
                )
            ):
                message = (
                    f'The flavor of {server} asks for an accelerator, but none is '
                    'allocated to it.'
                )
                is_unbound = flavor.cyborg_profile and not snapshot.arqs_of[uuid]
                step = _BIND_BY_HAND if is_unbound else _how_to_allocate(server)
                about = {'host': snapshot.host_of(server.node), 'server': uuid}
                yield make('missing-allocation', uuid, message, next_step=step, **about)

    def _check_driver(self, node: str) -> Iterator[Finding]:
        snapshot, has = self._snapshot, self._snapshot.driverless[node]
        host, found = snapshot.host_of(node), dependents.on(snapshot, node, has)
        if found or dependents.our_providers(snapshot, node, has):
            names = '; '.join(str(snapshot.servers.get(u, u)) for u in found)
            message = (
                f'{host} has our providers, but no longer runs our driver, so its '
                f'guests start without their devices. On it: {names or "no server"}.'
            )
            step = CODES['lost-driver'][1].format(shlex.quote(host))
            yield make('lost-driver', host, message, host=host, next_step=step)

    def _check_conditions(self, rp: ProviderRecord) -> Iterator[Finding]:
        host = self._snapshot.host_of(rp.node)
        for condition in self._snapshot.conditions_of(rp):
            if condition.state is State.UNREPORTED:
                message = f'cyborg-agent on {host} has stopped reporting its cards.'
                yield make('agent-silent', host, message, host=host)
            elif condition.state is State.FAULTY:
                yield self._faulty(rp, condition)

    def _faulty(self, rp: ProviderRecord, condition: Condition) -> Finding:
        known, address = self._snapshot.servers, condition.member or rp.address
        held = {hold.server for hold in self._holds_on[rp.name]} & known.keys()
        servers = [known[uuid] for uuid in sorted(held) if condition.concerns(uuid)]
        is_unknown = 'holders' in rp.unknown or not self._snapshot.has_nova
        message = f'{condition}{"" if is_unknown else " No server has it."}'
        card = shlex.join([self._snapshot.host_of(rp.node), address])
        cure, last = _CURES.get(condition.cause, _REBOOT)
        is_drained = any(
            each.state is State.DRAINED and each.member in ('', condition.member)
            for each in self._snapshot.conditions_of(rp)
        )
        step = f'{cure} {_UNDRAIN if servers or is_drained else last}'
        step = step.format(card).strip()
        if servers:
            users = '; '.join(f'{s} of project {self._project(s)}' for s in servers)
            message = f'{condition} On it: {users}.'
            step = (
                f'Move its servers away with "accel-lifecycle drain {card} --reason '
                f'faulty --move --cold". {step}'
            )
        item = f'{address} {condition.cause}'
        made = self._about(rp)('faulty-card', item, message, next_step=step)
        return dataclasses.replace(made, servers=tuple(map(_public, servers)))

    # This host

    def _check_devices(self, hold: HolderRecord, local: Local) -> Iterator[Finding]:
        snapshot = self._snapshot
        guest = (local.guests or {}).get(hold.server)
        server = self._settled(hold.server)
        has_left = hold.server in snapshot.gone or (
            server is not None
            and server.node != snapshot.here
            and not snapshot.is_stranger
        )
        owner = server or f'server {hold.server}'
        where = self._whereabouts(server) if server else 'Nova has no such server'
        finding = self._about(hold.rp, hold.server)
        missing = functools.partial(finding, 'missing-device')
        card = snapshot.local_card(hold.rp)
        if card is None or any(c.state is State.FAULTY for c in card.conditions):
            # While the card is gone, a hard reboot does nothing.
            step = incidents.how_to_leave(server)
            missing = functools.partial(missing, next_step=step)

        if vgpu := hold.foreign:
            users = ', '.join(usage.processes(local.settings.sysfs_root, vgpu.key))
            message = f'vGPU {vgpu.key} ({vgpu.type_id}) is not in the ledger'
            if users:
                message += f', and is held open by {users}'
            elif local.guests is not None:
                message += ', and no guest has it'
            is_seen = not processes.is_blind(local.settings.sysfs_root)
            is_idle = is_seen and not users and local.guests is not None
            yield finding('foreign-vgpu', vgpu.key, f'{message}.', leak=is_idle)
        if guest and hold.attached and has_left:
            message = f'Guest {guest.name} has {", ".join(hold.attached)}, but {where}.'
            yield finding(
                'stray-guest', hold.server, message, leak=bool(guest.server_name)
            )

        # With the cloud down, a running guest is all that we have to go by.
        should_run = not snapshot.has_nova
        if server:
            is_active = server.status == 'ACTIVE'
            should_run = is_active or incidents.runs_in_error(snapshot, server)
        running = guest.domain if guest and guest.domain.running else None
        for claim in hold.claims:
            device = claim.device
            if claim.error:
                message = f'The release of {device} from {owner} fails: {claim.error}'
                yield finding('stuck-release', device.key, message)
            elif has_left and not hold.attached:
                message = f'The ledger gives {device} to {owner}, but {where}.'
                yield finding('stale-claim', device.key, message)
            elif running and should_run and claim.state is ClaimState.HELD:
                lost = device.uuid and local.vgpus is not None
                if not running.uses(device) or (
                    lost and device.uuid not in (local.vgpus or ())
                ):
                    message = f'The guest of {owner} runs without {device}.'
                    yield missing(device.key, message)
        if (
            running
            and should_run
            and hold.consumer == hold.server
            and not (hold.claims or running.mdevs or running.hostdevs or has_left)
            and not any(
                a.handle and a.handle.attach_type == 'TEST_PCI' for a in hold.arqs
            )
        ):
            message = f'The guest of {owner} runs without the device it is allocated.'
            yield missing(hold.server, message)

    def _check_partitions(self, local: Local) -> Iterator[Finding]:
        """Report the GPU instances and NVSwitch partitions that no claim has."""
        guests = [g.domain for g in (local.guests or {}).values() if g.domain.running]
        in_use = {str(each.address) for guest in guests for each in guest.hostdevs}
        for rp in self._snapshot.providers:
            card = self._snapshot.local_card(rp)
            if not (card and card.slot_map):
                continue
            for active in card.leftovers:
                slots = (
                    s for s in card.slot_map.slots if s.partition == active.partition
                )
                gpus = {address for slot in slots for address in slot.members}
                message = f'{active.name} is not in the ledger'
                message += ', and a guest has its GPUs.' if gpus & in_use else '.'
                removal = DRIVERS[active.partition.partitioning].removal
                command = removal.format(card=card.card, id=active.id)
                is_idle = not gpus or (local.guests is not None and not gpus & in_use)
                made = self._about(rp)('foreign-partition', active.name, message)
                step = made.next_step.format(command)
                yield dataclasses.replace(made, next_step=step, leak=is_idle)

    def _check_cards(self) -> Iterator[Finding]:
        snapshot = self._snapshot
        # An operation on one card can close the others of its IOMMU group.
        is_quiet = snapshot.has_nova and all(
            self._settled(hold.server) or hold.server in snapshot.gone
            for hold in self._holds
            if hold.server and hold.rp.node == snapshot.here
        )
        for rp in snapshot.providers:
            card = snapshot.local_card(rp)
            if card is None:
                continue
            has = card.allocatable
            # Nova leaves out the parents beyond an mdev type's max_instances.
            if not rp.uuid and has and card.offer:
                message = f'The host offers {has}, but Placement has no such provider.'
                yield self._about(rp)('missing-provider', rp.name, message)
            elif (
                is_quiet
                and rp.name not in self._disabled
                # The host learns of a drain in its periodic task.
                and _drains(rp.conditions) == _drains(card.conditions)
                and (mismatch := _mismatch(rp, card))
            ):
                message = f'Placement may allocate {mismatch}. {card.reason}'.strip()
                yield self._about(rp)('capacity-mismatch', rp.name, message)

    # Shared by the checks

    def _settled(self, uuid: str) -> Server | None:
        """Return the server, if Nova has it and nothing is under way."""
        snapshot = self._snapshot
        server = snapshot.servers.get(uuid)
        if not (snapshot.has_nova and server and server.is_settled):
            return None
        # Nova marks a migration as ended before it gives up the old side.
        for each in snapshot.migrations_of[uuid]:
            is_evacuated = each.status == 'done' and each.source in snapshot.lost
            is_recent = snapshot.age(each.changed) < self._min_age
            if is_recent or not (each.has_ended or is_evacuated):
                return None
        return server

    def _has_failed(self, server: Server) -> bool:
        is_running = incidents.runs_in_error(self._snapshot, server)
        return server.status == 'ERROR' and not is_running

    def _project(self, server: Server) -> str:
        name = self._snapshot.projects.get(server.project)
        return repr(name) if name else server.project

    def _whereabouts(self, server: Server) -> str:
        if not server.node:
            return f'the server is {server.status}, on no host'
        return f'the server is on {self._snapshot.host_of(server.node)}'

    def _about(self, rp: ProviderRecord, server: str = '') -> Callable[..., Finding]:
        """Return :func:`make` for the findings about one card, and perhaps a server."""
        host = self._snapshot.host_of(rp.node)
        return functools.partial(make, host=host, card=rp.name, server=server)


def _public(server: Server) -> results.Server:
    return results.Server(
        uuid=server.uuid, name=server.name, project=server.project, project_name=''
    )


def _how_to_allocate(server: Server) -> str:
    return _UNALLOCATED.format(incidents.how_to_reshelve(server))


def _drains(found: Sequence[Condition]) -> set[str]:
    return {condition.member for condition in found if condition.state is State.DRAINED}


def _mismatch(rp: ProviderRecord, card: Capacity) -> str:
    has, offered = card.allocatable, rp.total - rp.reserved
    if not (rp.uuid and (rp.kind is ProviderKind.DIRECT or rp.sizes or card.sizes)):
        return f'{offered}, but the card can give {has}' if has != offered else ''
    used = {size.resource_class: size.used for size in rp.stock}
    free = {size.resource_class: max(0, size.free) for size in rp.stock}
    room = {size.resource_class: size.free for size in card.sizes_given(used)}
    return '; '.join(
        f'{free.get(name, 0)} more {name}, but the card can give {room.get(name, 0)}'
        for name in sorted(free | room)
        if free.get(name, 0) != room.get(name, 0)
    )


def _plan(finding: Finding, spared: str) -> Finding:
    if spared:
        return dataclasses.replace(finding, spared=spared, next_step=spared)
    return dataclasses.replace(finding, fixable=True, next_step=_FIX)
