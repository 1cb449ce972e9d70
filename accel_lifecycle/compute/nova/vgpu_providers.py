"""Reads and changes the providers that Nova itself reports."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import os_traits
from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.nova import hypervisor
from accel_lifecycle.compute.nova.allocations import Allocations
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import bounded, mdev
from accel_lifecycle.inventory import nova_vgpus
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.provider import Provider, ProviderKind

LOG = logging.getLogger(__name__)


class TreeInventory:
    """Implements ``NovaInventory`` on Nova's provider tree."""

    def __init__(self, tree: Any, node: str, allocations: Allocations) -> None:
        self._tree = tree
        self._node = node
        self._allocations = allocations
        names = (tree.data(uuid).name for uuid in _below(tree, node))
        self._vgpu_providers = {
            parent: name for name in names if (parent := allocations.vgpu_parent(name))
        }

    def mark_vgpus_as_novas(self) -> None:
        """Add OWNER_NOVA as Nova 34 does, so that a flavor can avoid Cyborg's vGPUs."""
        for name in self._vgpu_providers.values():
            self._tree.add_traits(name, os_traits.OWNER_NOVA)

    def add_host_trait(self, trait: str) -> None:
        self._tree.add_traits(self._node, trait)

    def vgpu_parents(self) -> Mapping[str, str]:
        return {p: self._allocations.vgpu_type(p) for p in self._vgpu_providers}

    def traits(self, parent: str) -> frozenset[str]:
        return frozenset(self._tree.data(self._vgpu_providers[parent]).traits)

    def set_traits(self, parent: str, traits: Collection[str]) -> None:
        self._tree.update_traits(self._vgpu_providers[parent], traits)

    def replace_traits(
        self, parent: str | None, prefix: str, traits: Collection[str]
    ) -> bool:
        """Replace the traits that begin so, and return whether any has gone.

        :param parent: None means the host's own provider.
        """
        name = self._vgpu_providers[parent] if parent else self._node
        old = {each for each in self._tree.data(name).traits if each.startswith(prefix)}
        self._tree.remove_traits(name, *(gone := old.difference(traits)))
        self._tree.add_traits(name, *traits)
        return bool(gone)

    def hold_back(self, parent: str, amount: int | None) -> int:
        name = self._vgpu_providers[parent]
        inventories = self._tree.data(name).inventory
        for each in inventories.values():
            total = each['total']
            each['reserved'] = total if amount is None else min(total, amount)
        self._tree.update_inventory(name, inventories)
        return sum(each['reserved'] for each in inventories.values())


def _below(tree: Any, node: str) -> list[str]:
    """Return the UUIDs of the host's tree but its root, which is slow to copy."""
    return list(tree.get_provider_uuids(node)[1:])


def forget_our_providers(
    tree: Any, cache: Any, node: str, is_taken_over: Callable[[str], bool]
) -> None:
    """Take Cyborg's providers and the direct ones out of Nova's tree and its cache.

    Once a provider that Nova has cached is deleted, every boot on the host fails.
    They must leave both: Nova deletes what is in its cache but not in the tree.

    :param is_taken_over: tells by its name that one of Nova's own is ours to delete.
    """
    if not cache.exists(node):
        return
    for uuid in _below(tree, node):
        provider = tree.exists(uuid) and Provider(uuid, tree.data(uuid).name, '')
        if provider and (
            provider.kind is not ProviderKind.OTHER or is_taken_over(provider.name)
        ):
            if cache.exists(uuid):
                cache.remove(uuid)
            tree.remove(uuid)


def have_drain_requests(
    cache: Any, placement: Placement, allocations: Allocations
) -> bool:
    """Return whether one has a drain or undrain that Nova's cache would hide."""
    node = allocations.node
    if not (
        cache.exists(node) and TreeInventory(cache, node, allocations).vgpu_parents()
    ):
        return False
    found = placement.having(condition_traits.REQUESTED, in_tree=cache.data(node).uuid)
    return any(allocations.vgpu_parent(each.name) for each in found)


def libvirt_is_behind(
    list_parents: Callable[[], Iterable[str]], settings: Settings
) -> bool:
    """Return whether sysfs has an mdev parent that libvirt does not list yet.

    :param list_parents: gives libvirt's names of the parents.
    """
    parents = mdev.parents(settings.sysfs_root)
    if not parents:
        return False
    try:
        listed = bounded.call(list_parents, settings.device_timeout, native=False)
    except Exception as error:
        LOG.debug('libvirt did not list the mdev parents: %s', error)
        return True
    return not parents <= set(map(hypervisor.parent_name, listed))


class VgpuCensus:
    """Counts the mdevs on each of Nova's parents, and the room for more.

    Nova asks libvirt, which leaves some mdevs out and counts defined ones that do not
    exist. It also asks twice, and a boot or delete may come in between.

    :param parents: gives libvirt's names of the parents that offer their type.
    """

    def __init__(
        self,
        sysfs_root: str,
        allocations: Allocations,
        parents: Callable[[], Iterable[str]],
    ) -> None:
        self._sysfs_root = sysfs_root
        self._allocations = allocations
        self._parents = parents
        self.used: dict[str, int] = {}
        self.free: dict[str, int] = {}

    def count(self, tree: Any) -> None:
        """Count the vGPUs, and put first the parents that already have a provider.

        Under ``max_instances`` Nova keeps only the first parents, and libvirt's
        order is another in each of its runs.
        """
        node, counts = self._allocations.node, self._read()
        order = sorted(
            counts, key=lambda name: (not tree.exists(f'{node}_{name}'), name)
        )
        found = {name: counts[name] for name in order}
        self.used = {name: used for name, (used, _) in found.items() if used}
        self.free = {name: total - used for name, (used, total) in found.items()}

    def have_changed(self) -> bool:
        """Return whether any total differs from the last count's."""
        last = {name: free + self.used.get(name, 0) for name, free in self.free.items()}
        return last != {name: total for name, (_, total) in self._read().items()}

    def _read(self) -> dict[str, tuple[int, int]]:
        found = {}
        for name in self._parents():
            parent = hypervisor.parent_name(name)
            type_id = self._allocations.vgpu_type(parent)
            try:
                mdevs, total = nova_vgpus.count(self._sysfs_root, parent, type_id)
            except errors.SysfsError as error:
                # Nova leaves its provider as it is. The inventory hook holds it back.
                LOG.warning('Not counting the vGPUs of %s: %s', parent, error)
                continue
            # With a total of 0, Nova would delete a provider that may be allocated,
            # and fail every boot on the host.
            if total:
                found[name] = len(mdevs), total
        return found
