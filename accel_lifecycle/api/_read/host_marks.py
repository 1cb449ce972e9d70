"""Reads from Placement which hosts have lost our driver, or are abandoned."""

from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.model import marks


def read(snapshot: Snapshot) -> None:
    """Set the snapshot's ``driverless`` and ``is_abandoned``, which an audit needs."""
    if not (snapshot.cloud and snapshot.has_placement):
        return
    placement = snapshot.cloud.placement_api
    rps = group_by((p for p in snapshot.providers if p.uuid), lambda rp: rp.node)
    with snapshot.unchecked.attempt(snapshot.cloud.placement):
        snapshot.driverless = {
            node: {rp.uuid: rp.traits for rp in rps[node]}
            for node in driverless(placement) & rps.keys()
        }
        if snapshot.local:
            abandoned = placement.offering(marks.ABANDONED)
            snapshot.is_abandoned = any(p.name == snapshot.here for p in abandoned)


def driverless(placement: Placement) -> set[str]:
    """Return the nodes that have had our driver's mark, and have it no longer."""
    once = {each.name for each in placement.having(marks.DRIVER)}
    return once and once - {each.name for each in placement.offering(marks.DRIVER)}
