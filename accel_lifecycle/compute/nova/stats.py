"""Puts the host's summary into the stats that Nova saves for its scheduler."""

from collections.abc import Iterator, Mapping
import contextlib
import functools
from typing import Any

from nova import context, objects

from accel_lifecycle.compute.nova.allocations import Allocations
from accel_lifecycle.compute.providers.summary import FreeSlots, HostSummary
from accel_lifecycle.host import pci
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model import summary
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.claim import ClaimOwner


class Stats:
    """Rides on Nova's own writes, and saves only what those have missed.

    Nova saves the host in each claim, which is long before the driver hears of the
    server. The next request must see that guest's card as it sees its memory.
    """

    def __init__(
        self,
        driver: Any,
        inventory: HostInventory,
        allocations: Allocations,
        host_summary: HostSummary,
    ) -> None:
        self._summary = host_summary
        self._driver, self._allocations = driver, allocations
        self._ledger = inventory.ledger
        root = inventory.settings.sysfs_root
        self._node_of = functools.cache(functools.partial(_numa_node, root))
        self._claiming: set[str] = set()
        # The parent and the inventories of each provider of Nova's own vGPUs.
        self._vgpus: dict[str, tuple[str, Mapping[str, Any]]] = {}

    @contextlib.contextmanager
    def expecting(self, server: str, allocations: Mapping[str, Any]) -> Iterator[None]:
        """Count a newcomer in the summary, from Nova's claim for it on."""
        self._claiming.add(server)
        amounts = {uuid: each['resources'] for uuid, each in allocations.items()}
        self._summary.expect(server, amounts)
        try:
            yield
        finally:
            self._claiming.discard(server)

    def report(self, tree: Any) -> None:
        """Add the summary to the host's record, which Nova saves after each report."""
        self._vgpus = {}
        if node := self._record():
            # Without one, the scheduler would take the host to lack our driver.
            node.stats = {summary.KEY: summary.encode({}), **node.stats}
            if self._driver.supported_vgpu_types:
                uuids = tree.get_provider_uuids(self._allocations.node)
                for each in map(tree.data, uuids):
                    if parent := self._allocations.vgpu_parent(each.name):
                        self._vgpus[each.uuid] = parent, each.inventory
            self._update(node)

    def save(self) -> None:
        """Save the summary if it differs from the last that Nova has saved."""
        with logged('tell the scheduler of the free slots'):
            node = self._record()
            # Nova is recounting stats that lack it, and then asks for a report.
            if node and summary.KEY in node.stats and self._update(node):
                # Not Nova's own object, which it may be changing under its lock.
                admin = context.get_admin_context()
                objects.ComputeNode(admin, id=node.id, stats=node.stats).save()

    def _record(self) -> Any:
        """Return Nova's ``ComputeNode`` for the host, once it has one."""
        nodes = self._driver.virtapi._compute.rt.compute_nodes
        return nodes.get(self._allocations.node)

    def _update(self, node: Any) -> bool:
        """Put the summary into Nova's record, and return whether that has changed."""
        tracker = self._driver.virtapi._compute.rt
        # Read _claiming before the tracker, or a server could be missed in both.
        servers = {*self._claiming}
        servers.update(tracker.tracked_instances, tracker.tracked_migrations)
        text = self._summary.text(servers, self._novas_vgpus())
        if node.stats.get(summary.KEY) == text:
            return False
        node.stats = {**node.stats, summary.KEY: text}
        return True

    def _novas_vgpus(self) -> dict[str, FreeSlots]:
        claims = self._ledger.readable().claims if self._vgpus else ()
        servers: dict[str, list[str]] = {}
        for claim in claims:
            if claim.owner is ClaimOwner.NOVA and not claim.is_held_back:
                servers.setdefault(claim.device.parent, []).append(claim.server)
        return {
            uuid: FreeSlots.fixed(
                size,
                each['total'],
                each.get('reserved', 0),
                servers.get(parent, ()),
                self._node_of(parent),
            )
            for uuid, (parent, inventories) in self._vgpus.items()
            for size, each in inventories.items()
        }


def _numa_node(sysfs_root: str, parent: str) -> int | None:
    # A virtual parent has no address.
    with contextlib.suppress(ValueError):
        return pci.Bus(sysfs_root)[PciAddress.parse(parent)].numa_node
    return None
