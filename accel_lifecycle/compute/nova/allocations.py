"""Picks a server's accelerators out of its allocation."""

from collections.abc import Collection, Mapping
import functools
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.nova import hypervisor
from accel_lifecycle.host.libvirt_client import node_device_name
from accel_lifecycle.inventory import former_parents
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.allocation import (
    Allocation,
    ProviderAllocation,
    VgpuAllocation,
)
from accel_lifecycle.model.flavor import Flavor, is_accelerator_class
from accel_lifecycle.model.provider import Provider, direct_provider_uuid, provider_name
from accel_lifecycle.state.reports import DirectCard


class Allocations:
    """Asks Placement only about providers that Nova's own tree does not have."""

    def __init__(
        self, driver: Any, placement: Placement, inventory: HostInventory
    ) -> None:
        self._driver = driver
        self._placement = placement
        self._inventory = inventory
        self._timeout = inventory.settings.request_timeout
        # The classes that have been allocated on providers which are no card's.
        self._other_classes: set[str] = set()

    @functools.cached_property
    def node(self) -> str:
        return str(self._driver._host.get_hostname())

    @property
    def classes(self) -> Collection[str]:
        """Return the classes of this host's direct cards, and of Nova's own mdevs."""
        direct = (name for card in self._direct_cards() for name in card.classes)
        return frozenset({*self._driver.mdev_classes, *direct})

    def needs(self, flavor: Flavor) -> dict[str, int]:
        """Return the amounts that it asks for, less those known to need no device.

        A class that no card of this host has today may have been one's yesterday.
        """
        if not flavor.resources:
            return {}
        unknown = flavor.resources.keys() - self.classes
        others = unknown & self._other_classes
        tree = self._driver.provider_tree
        for uuid in tree.get_provider_uuids() if tree and unknown - others else ():
            if not self.vgpu_parent((data := tree.data(uuid)).name):
                others |= unknown & data.inventory.keys()
        return {name: n for name, n in flavor.resources.items() if name not in others}

    def may_need_devices(self, flavor: Flavor) -> bool:
        return bool(flavor.profile or self.needs(flavor))

    def of(self, consumer: str) -> dict[str, Any]:
        """Return the consumer's allocation, after waiting through an outage."""
        return retries.call(
            lambda: self._placement.allocations(consumer), self._timeout
        )

    def here(self, raw: Mapping[str, Any]) -> Allocation:
        """Return the part on this host. During an evacuation there is another."""
        vgpus, cyborg, direct = [], [], []
        for uuid, resources in _accelerators(raw).items():
            provider = self._provider(uuid)
            if provider is None:
                continue
            if provider.root != self._root():
                # Only a sharing provider, or another host's own, has no parent.
                self._other_classes.update(resources if uuid == provider.root else ())
            elif provider.is_cyborgs:
                cyborg.append(self._with_traits(provider, resources))
            elif provider.is_direct:
                direct.append(ProviderAllocation(provider, resources))
            elif parent := self.vgpu_parent(provider.name):
                type_id = self.vgpu_type(parent) or self._successors_type(parent)
                vgpus.append(VgpuAllocation(parent, type_id, resources))
            else:
                self._other_classes.update(resources)
        return Allocation(tuple(vgpus), tuple(cyborg), tuple(direct))

    def known_here(self, raw: Mapping[str, Any]) -> Allocation:
        """Return the part on Nova's own providers and the direct ones, with no call."""
        known = filter(None, map(self._known_provider, raw))
        return self.here({p.uuid: raw[p.uuid] for p in known if not p.is_cyborgs})

    def on_cyborg(self, raw: Mapping[str, Any]) -> Allocation:
        """Return the part on Cyborg's providers, on whichever host."""
        found = (
            (self._provider(u), amounts) for u, amounts in _accelerators(raw).items()
        )
        return Allocation(
            cyborg=tuple(
                self._with_traits(p, amounts)
                for p, amounts in found
                if p and p.is_cyborgs
            )
        )

    def is_direct_anywhere(self, consumer: str) -> bool:
        """Return whether it is allocated on a direct provider, of whichever host."""
        raw = retries.call(lambda: self._placement.allocations(consumer))
        found = map(self._provider, _accelerators(raw))
        return any(provider and provider.is_direct for provider in found)

    def reaches_here(self, raw: Mapping[str, Any]) -> bool:
        return self._root() in raw

    def in_novas_tree(self, raw: Mapping[str, Any]) -> dict[str, dict[str, int]]:
        """Return the amounts on this host, except on direct and Cyborg's cards."""
        tree = self._driver.provider_tree
        return {u: a['resources'] for u, a in raw.items() if tree and tree.exists(u)}

    def vgpu_parent(self, provider: str) -> str | None:
        """Return the mdev parent, if the provider is one of Nova's own for vGPUs."""
        name = provider.removeprefix(f'{self.node}_')
        parent = hypervisor.parent_name(name)
        is_virtual = name in getattr(self._driver, 'virtual_mdevs', ())
        return parent if name != provider and (parent != name or is_virtual) else None

    def vgpu_type(self, parent: str) -> str:
        name = node_device_name(parent)
        return self._driver._get_vgpu_type_per_pgpu(name) or ''

    def _successors_type(self, parent: str) -> str:
        """Return the type that a VGPU now is on a parent that Nova has given up."""
        offer = former_parents.successor(self._inventory.discovery(), parent)
        return offer.default_type_id if offer else ''

    def _root(self) -> str:
        tree = self._driver.provider_tree
        if tree and tree.exists(self.node):
            return str(tree.get_provider_uuids(self.node)[0])
        # Guests are resumed after a host reboot before Nova has built its tree.
        return next((p.uuid for p in self._placement.providers(name=self.node)), '')

    def _provider(self, uuid: str) -> Provider | None:
        return self._known_provider(uuid) or next(
            iter(self._placement.providers(uuid=uuid)), None
        )

    def _known_provider(self, uuid: str) -> Provider | None:
        tree = self._driver.provider_tree
        if (
            tree
            and tree.exists(self.node)
            and uuid in tree.get_provider_uuids(self.node)
        ):
            return Provider(uuid, tree.data(uuid).name, self._root())
        for card in self._direct_cards():
            name = provider_name(self._inventory.settings.host, card.address, 'nova')
            if direct_provider_uuid(name) == uuid:
                return Provider(uuid, name, self._root())
        return None

    def _direct_cards(self) -> Collection[DirectCard]:
        """Return the direct cards, or none if their state file is damaged."""
        try:
            return self._inventory.direct.read().values()
        except errors.StateError:
            return ()

    def _with_traits(
        self, provider: Provider, resources: Mapping[str, int]
    ) -> ProviderAllocation:
        return ProviderAllocation(provider, resources, self._placement.traits(provider))


def _accelerators(raw: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    found = {
        uuid: {
            name: amount
            for name, amount in each['resources'].items()
            if amount and is_accelerator_class(name)
        }
        for uuid, each in sorted(raw.items())
    }
    return {uuid: resources for uuid, resources in found.items() if resources}
