"""Reports each card's capacity: free, in use, or held back."""

from collections.abc import Sequence
import dataclasses

from accel_lifecycle.api._read import bundles, holder_records, models, passthrough
from accel_lifecycle.api._read.records import Node, ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.api._results import Card, Holder, Host
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.model import live_migration, traits
from accel_lifecycle.model.capacity import FREE, HELD_BACK
from accel_lifecycle.model.condition import drain_reason, summarize

DISABLED = 'Disabled in Cyborg. "openstack accelerator device enable" undoes that.'
_OFF = 'Disabled in Cyborg'


def hosts(snapshot: Snapshot) -> tuple[Host, ...]:
    return tuple(sorted(by_node(snapshot).values(), key=lambda host: host.name))


def by_node(snapshot: Snapshot) -> dict[str, Host]:
    holds = holder_records.join(snapshot)
    others = passthrough.holds(snapshot, holds)
    lost = holder_records.unlocated(snapshot, holds)
    holder_records.name_projects(snapshot, [*holds, *others, *lost])
    holders = group_by(holder_records.describe(snapshot, holds), lambda h: h.card)
    others_on, lost_on = (
        group_by(h, lambda hold: hold.rp.node) for h in (others, lost)
    )
    providers = group_by(snapshot.providers, lambda rp: rp.node)
    disabled = disabled_cards(snapshot)
    found = {}
    for node in providers.keys() | others_on.keys() | lost_on.keys():
        rps = providers[node]
        host = snapshot.nodes.get(node, Node(node=node, host=node))
        state = 'disabled' if host.disabled and host.state == 'up' else host.state
        cards = (_card(snapshot, p, holders[p.name], p.name in disabled) for p in rps)
        shown = snapshot.traits.get(node, frozenset()).union(*(p.traits for p in rps))
        drivers = {each.vgpu.driver for each in live_migration.in_traits(shown)}
        found[node] = Host(
            name=host.host,
            state=state,
            cards=tuple(
                c if host.is_open else _on_a_shut_host(c, state) for c in cards
            ),
            driver_versions=tuple(sorted(drivers - {''})),
            passthrough=holder_records.describe(snapshot, others_on[node]),
            unlocated=holder_records.describe(snapshot, lost_on[node]),
        )
    return found


def disabled_cards(snapshot: Snapshot) -> set[str]:
    """Return the names of the cards that Cyborg's ``device disable`` has reserved."""
    closed = [
        rp
        for rp in snapshot.providers
        if rp.uuid and rp.owner == 'cyborg' and rp.reserved >= rp.total > 0
    ]
    if not (closed and (cloud := snapshot.cloud)):
        return set()
    addresses = set()
    with snapshot.unchecked.attempt(cloud.cyborg, 'disabled devices', False):
        for host, address in Cyborg(cloud.cyborg).disabled_devices():
            addresses.add((snapshot.node_called(host), address))
    # The API does not say which provider belongs to a device of Cyborg's own drivers.
    return {p.name for p in closed if {(p.node, p.address), (p.node, '')} & addresses}


def why_held_back(snapshot: Snapshot, rp: ProviderRecord, disabled: bool) -> str:
    local = snapshot.local_card(rp)
    if disabled:
        return DISABLED
    if local and local.reason:
        return local.reason
    if cause := summarize(snapshot.conditions_of(rp))[1]:
        return cause
    if not (rp.reserved or ('held_back' in rp.unknown and rp.is_withheld)):
        return ''
    if local:
        return 'Reserved in Placement, and this host shows no cause.'
    if snapshot.local_on(rp.node):
        return 'Reserved in Placement, and this host does not list the card.'
    host = snapshot.host_of(rp.node)
    return f'Reserved in Placement. For the cause, run status on {host}.'


def _card(
    snapshot: Snapshot, rp: ProviderRecord, holders: Sequence[Holder], disabled: bool
) -> Card:
    local, members = snapshot.local_card(rp), bundles.members(snapshot, rp)
    reason = why_held_back(snapshot, rp, disabled)
    condition, cause = summarize(conditions := snapshot.conditions_of(rp))
    reserved = max(rp.reserved, local.reserved if local else 0)
    if rp.uuid:
        used = rp.used
    else:
        claims = snapshot.local.claims or () if snapshot.local and local else ()
        stuck = sum(bool(c.error) for c in claims if c.device.card == rp.address)
        used = sum(h.amount for h in holders if h.server) - stuck
        if snapshot.has_placement and rp.total:
            reserved = rp.total
            reason = reason or 'Placement has no provider for it.'
    unused = max(0, rp.total - used)
    notes = [each for each in conditions if not each.is_condition]
    # The host may know of less room than Placement does.
    known = {size.resource_class: size.free for size in local.sizes} if local else {}
    sizes = []
    for size in rp.sizes:
        free = min(size.free, known.get(size.resource_class, size.free))
        free = max(0, free) if reserved < rp.total else 0
        sizes.append(dataclasses.replace(size, free=free))
    return Card(
        name=rp.name,
        address=rp.address,
        owner=rp.owner,
        resource_class=rp.resource_class,
        vgpu_type=('' if sizes else traits.type_in(rp.traits))
        or (local.vgpu_type if local else ''),
        total=rp.total,
        used=used,
        held_back=min(reserved, unused),
        free=max(0, unused - reserved),
        reason=' '.join(filter(None, [reason, *map(str, notes)])),
        holders=tuple(holders),
        sizes=tuple(sorted(sizes, key=lambda s: (-s.total, s.resource_class))),
        cells=local.cells if local else (),
        condition=condition or ('drained' if disabled else ''),
        cause=cause or (DISABLED if disabled else ''),
        model=models.name(local.offer.traits if local and local.offer else rp.traits),
        drain_reason='' if members else drain_reason(conditions) or _OFF * disabled,
        members=members,
        unknown=tuple(n for n in rp.unknown if not (local and n == 'holders')),
    )


def _on_a_shut_host(card: Card, state: str) -> Card:
    """Return the card with its room held back, since no server can start there."""
    if not (card.free or any(size.free for size in card.sizes)):
        return card
    return dataclasses.replace(
        card,
        held_back=card.held_back + card.free,
        free=0,
        reason=f'Its host is {state}. {card.reason}'.strip(),
        sizes=tuple(dataclasses.replace(size, free=0) for size in card.sizes),
        cells=tuple(HELD_BACK if cell == FREE else cell for cell in card.cells),
    )
