"""Finds the servers that have a device through a PCI alias, and so no allocation."""

from collections.abc import Callable, Iterator, Sequence

from accel_lifecycle.api._read.holder_records import HolderRecord
from accel_lifecycle.api._read.records import ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.model import aliases

_NO_FLAVORS = 'Only Nova can say which servers have the devices of [pci] device_spec.'
_WHICH_CARD = (
    "Nova's API does not say which card a server with an alias has, or which are "
    'free. Run this on its host for the address.'
)


def holds(
    snapshot: Snapshot,
    known: Sequence[HolderRecord],
    is_wanted: Callable[[HolderRecord], bool] = lambda hold: True,
) -> list[HolderRecord]:
    """Return their holds on cards that have no provider, or that cannot be told.

    :param known: the holds on providers. On its own host, a card of ours is one.
    """
    found = list(filter(is_wanted, _holds(snapshot, known)))
    if any(not hold.rp.address for hold in found):
        snapshot.unchecked.add(aliases.NOVAS_PASSTHROUGH, _WHICH_CARD, failed=False)
    elif snapshot.local and snapshot.local.settings.nova.pci and not snapshot.has_nova:
        snapshot.unchecked.add(aliases.NOVAS_PASSTHROUGH, _NO_FLAVORS, failed=False)
    return found


def _holds(snapshot: Snapshot, known: Sequence[HolderRecord]) -> Iterator[HolderRecord]:
    holds_of = group_by(known, lambda hold: hold.server)
    for uuid, server in snapshot.servers.items():
        is_in_scope = snapshot.scope is None or server.node in snapshot.scope
        if not (server.node and is_in_scope and server.aliases):
            continue
        local = snapshot.local_on(server.node)
        guest = (local.guests or {}).get(uuid) if local else None
        if not guest:
            if all(hold.consumer for hold in holds_of[uuid]):
                amount = sum(server.aliases.values())
                yield HolderRecord(
                    ProviderRecord.nameless(server.node), uuid, allocated=amount
                )
            continue
        ours = {device for hold in holds_of[uuid] for device in hold.devices}
        for address in sorted({str(h.address) for h in guest.domain.hostdevs} - ours):
            card = ProviderRecord.nameless(server.node, address)
            yield HolderRecord(card, uuid, attached=[address])
