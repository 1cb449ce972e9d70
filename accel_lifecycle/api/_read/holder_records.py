"""Joins the sources: for each card, who holds what on it."""

from collections.abc import Iterable
import dataclasses

from accel_lifecycle.api._read import bundles, incidents
from accel_lifecycle.api._read.local_host import Local, Vgpu
from accel_lifecycle.api._read.records import Arq, Migration, ProviderRecord, Server
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Holder
from accel_lifecycle.host.domains import Guest
from accel_lifecycle.inventory import usage
from accel_lifecycle.model import aliases
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.condition import summarize

RUNS_ON = 'a live migration failed, but its guest runs on with its device'
_RUNS_IN_ERROR = 'running in ERROR'
_NOTES = {
    _RUNS_IN_ERROR: RUNS_ON,
    'ERROR': 'failed, and still holds its device',
    'GONE': 'Nova has no such server',
    'PAUSED': 'paused, and still holds its device',
    'SHELVED': 'shelved but not offloaded, so it still holds its device',
    'SHUTOFF': 'stopped, and still holds its device',
    'SOFT_DELETED': 'deleted, but holds its device until Nova reclaims it',
    'SUSPENDED': 'suspended, and still holds its device',
    'VERIFY_RESIZE': 'unconfirmed move: it holds both sides until confirmed',
}


@dataclasses.dataclass
class HolderRecord:
    """Records what one server has on one card, according to each source.

    A resize within one card gives two: the migration's and the server's.
    """

    rp: ProviderRecord
    #: Empty for a vGPU that nothing is known to own.
    server: str
    #: The server or its migration, if Placement has an allocation.
    consumer: str = ''
    allocated: int = 0
    arqs: list[Arq] = dataclasses.field(default_factory=list)
    claims: list[Claim] = dataclasses.field(default_factory=list)
    #: What its domain names on the card, claimed or not.
    attached: list[str] = dataclasses.field(default_factory=list)
    foreign: Vgpu | None = None

    @property
    def devices(self) -> list[str]:
        found = [claim.device.key for claim in self.claims] + self.attached
        if self.foreign:
            found.append(self.foreign.key)
        return list(dict.fromkeys(found or filter(None, (a.device for a in self.arqs))))


def join(snapshot: Snapshot) -> list[HolderRecord]:
    holds: list[HolderRecord] = []
    by_owner: dict[tuple[str, str], HolderRecord] = {}
    for rp in snapshot.providers:
        for consumer, amount in rp.allocations.items():
            server = snapshot.server_of(consumer)
            holds.append(HolderRecord(rp, server, consumer, amount))
            if server == consumer or (rp.name, server) not in by_owner:
                by_owner[rp.name, server] = holds[-1]

    def hold_of(rp: ProviderRecord, server: str) -> HolderRecord:
        if (rp.name, server) not in by_owner:
            holds.append(HolderRecord(rp, server))
            by_owner[rp.name, server] = holds[-1]
        return by_owner[rp.name, server]

    for arq in snapshot.arqs or ():
        if arq.server and (found := snapshot.provider_of(arq)):
            hold_of(found, arq.server).arqs.append(arq)

    if local := snapshot.local:
        for claim in local.claims or ():
            if found := snapshot.provider_at(snapshot.here, claim.device.card):
                hold_of(found, claim.server).claims.append(claim)
        for uuid, guest in (local.guests or {}).items():
            for device, addresses in _named_by(guest, local):
                # A migration leaves a stopped domain that names what it has given up.
                counts = guest.domain.running or device in (local.vgpus or ())
                found = snapshot.provider_at(snapshot.here, *addresses)
                if counts and found:
                    hold_of(found, uuid).attached.append(device)
        owned = {
            device
            for hold in holds
            if hold.rp.node == snapshot.here
            for device in (*hold.devices, *(arq.device for arq in hold.arqs))
        }
        for key, vgpu in (local.vgpus or {}).items():
            found = snapshot.provider_at(snapshot.here, *vgpu.addresses)
            if found and key not in owned:
                holds.append(HolderRecord(found, '', foreign=vgpu))
    return holds


def unlocated(snapshot: Snapshot, known: Iterable[HolderRecord]) -> list[HolderRecord]:
    """Return the servers whose flavor has a card, where Placement cannot say which."""
    if snapshot.has_placement:
        return []
    unread = {rp.node for rp in snapshot.providers if 'holders' in rp.unknown}
    listed = {*snapshot.node_of.values()}
    located = {hold.server for hold in known}
    found = []
    for uuid, server in snapshot.servers.items():
        node, flavor = server.node, server.accelerators
        is_in_scope = node and (snapshot.scope is None or node in snapshot.scope)
        if (
            is_in_scope
            and (node in unread or not listed)
            and (flavor.profile or flavor.resources)
            and uuid not in located
            # The custom class of a bare-metal flavor is its node's.
            and server.flavor['extra_specs'].get('resources:VCPU') != '0'
        ):
            amount = sum(flavor.resources.values()) or 1
            found.append(HolderRecord(ProviderRecord.nameless(node), uuid, '', amount))
    return found


def describe(
    snapshot: Snapshot, holds: Iterable[HolderRecord], processes: bool = False
) -> tuple[Holder, ...]:
    """Return the public holders, sorted. ``processes`` reads all of /proc."""
    found = [_holder(snapshot, hold, processes) for hold in holds]
    found.sort(key=lambda h: (h.host, h.address, not h.server, h.server_name, h.server))
    return tuple(found)


def name_projects(snapshot: Snapshot, holds: Iterable[HolderRecord]) -> None:
    """Look up the names that :func:`describe` gives to the projects of these."""
    owners = (
        snapshot.servers.get(hold.server) or snapshot.consumers.get(hold.consumer)
        for hold in holds
    )
    snapshot.name_projects(each.project for each in owners if each)


def _named_by(guest: Guest, local: Local) -> Iterable[tuple[str, tuple[str, ...]]]:
    """Yield each device of a guest, with the addresses that its card may have."""
    vgpus = local.vgpus or {}
    functions = [str(hostdev.address) for hostdev in guest.domain.hostdevs]
    for device in (*guest.domain.mdevs, *functions):
        rps = (c.card for c in local.cards if c.offer and device in c.offer.addresses)
        yield device, vgpus[device].addresses if device in vgpus else (device, *rps)


def _holder(snapshot: Snapshot, hold: HolderRecord, processes: bool) -> Holder:
    local = snapshot.local_on(hold.rp.node)
    server = snapshot.servers.get(hold.server)
    guest = (local.guests or {}).get(hold.server) if local else None
    consumer = snapshot.consumers.get(hold.consumer)
    migration = _migration(snapshot, hold)
    root = local.settings.sysfs_root if local and processes else ''
    users = [p for d in hold.devices if root for p in usage.processes(root, d)]
    own = [m for m in snapshot.conditions_of(hold.rp) if m.concerns(hold.server)]
    condition, cause = summarize(own)
    claimed = {claim.resource_class for claim in hold.claims}
    classes = hold.rp.amounts.get(hold.consumer) or claimed
    arqs = {a.uuid for a in hold.arqs} | {c.arq for c in hold.claims if c.arq}
    cards = bundles.servers(snapshot, hold.rp) if hold.server else {}
    name = project = ''
    if server:
        name, project, state = server.name, server.project, server.status
    else:
        state = 'GONE' if hold.server in snapshot.gone else 'UNKNOWN'
        if guest:
            name, project = guest.server_name or guest.name, guest.project
        if hold.foreign or (guest and not guest.server_name and not hold.claims):
            state = 'FOREIGN'
    is_running = server and incidents.runs_in_error(snapshot, server)
    project = project or (consumer.project if consumer else '')
    noted = _RUNS_IN_ERROR if is_running else state
    return Holder(
        host=snapshot.host_of(hold.rp.node),
        card=hold.rp.name,
        address=hold.rp.address,
        amount=hold.allocated or len(hold.claims or hold.arqs or hold.devices),
        server=hold.server,
        server_name=name,
        project=project,
        project_name=snapshot.projects.get(project, ''),
        state=state,
        note=_note(hold, noted, migration, guest)
        or _trouble(snapshot, server, condition),
        arqs=tuple(sorted(arqs)),
        migration=migration.uuid if migration else '',
        devices=tuple(hold.devices or (c for c in cards if cards[c] == hold.server)),
        processes=tuple(dict.fromkeys(users)),
        condition=condition,
        cause=cause,
        resource_class=', '.join(sorted(filter(None, classes))),
        flavor=server.flavor.get('original_name', '') if server else '',
        pci_alias=aliases.spell(server.aliases if server and not hold.consumer else {}),
    )


def _trouble(snapshot: Snapshot, server: Server | None, condition: str) -> str:
    if server and incidents.is_stuck(snapshot, server):
        return f'stuck in its task, {server.task or "the build"}'
    return f'its card is {condition}' if condition else ''


def _migration(snapshot: Snapshot, hold: HolderRecord) -> Migration | None:
    under_way = (m for m in snapshot.migrations_of[hold.server] if not m.has_ended)
    return snapshot.migrations.get(hold.consumer) or next(under_way, None)


def _note(
    hold: HolderRecord, state: str, migration: Migration | None, guest: Guest | None
) -> str:
    if hold.foreign:
        return f'a vGPU of type {hold.foreign.type_id} that is not in the ledger'
    if state == 'FOREIGN':
        return "a guest that is not one of Nova's"
    if stuck := next((claim.error for claim in hold.claims if claim.error), ''):
        return f'its release is stuck: {stuck}'
    if migration and migration.uuid == hold.consumer:
        if migration.has_ended:
            return f'left by a {migration.kind} whose status is {migration.status}'
        if state == 'VERIFY_RESIZE':
            return f'unconfirmed {migration.kind}: its old place, kept for a revert'
        return f'the source of a {migration.kind} in progress'
    if migration and migration.status == 'done' and migration.source == hold.rp.node:
        return 'evacuated: this is released when the host returns'
    if state == 'UNKNOWN' and guest and not guest.domain.running:
        return 'its guest is not running'
    return _NOTES.get(state, '')
