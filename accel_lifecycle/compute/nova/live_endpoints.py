"""Describes this host's vGPUs as ends of a live migration, and publishes that."""

from collections.abc import Iterable, Iterator, Mapping
import contextlib
import dataclasses
from typing import Any

from nova import conf

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.nova.address_spaces import AddressSpaces
from accel_lifecycle.compute.nova.desktops import Desktops
from accel_lifecycle.compute.nova.vgpu_providers import TreeInventory
from accel_lifecycle.host import nvml_calls, pci, sysfs
from accel_lifecycle.inventory import nova_vgpus
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.model import live_migration
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.live_migration import (
    NOVAS_OWN,
    Compatibility,
    Endpoint,
    Obstacle,
)
from accel_lifecycle.model.offer import Family

# The first libvirt and QEMU that move an mdev, and the VF of a VFIO variant driver.
_FOR_MDEVS = {'lv_ver': (8, 6, 0), 'hv_ver': (8, 1, 0)}
_FOR_VFS = {'lv_ver': (10, 0, 0), 'hv_ver': (8, 2, 2)}
# An earlier QEMU begins the move, and fails only if it comes to post-copy.
_REFUSES_POST_COPY = {'hv_ver': (8, 2, 0)}
_MODES = {True: 'on', False: 'off', None: ''}


class Endpoints:
    """Reads the cards anew for each check of a live migration."""

    def __init__(self, driver: Any, inventory: HostInventory) -> None:
        self._driver, self._inventory = driver, inventory
        self._root = inventory.settings.sysfs_root

    def of_device(self, device: Device) -> Endpoint:
        """Describe a device of a direct or movable server."""
        card = self._read_card(self._function(device.card))
        return self._describe(card, device.kind, device.type_id, bool(device.uuid))

    def novas_obstacles(self) -> frozenset[Obstacle]:
        """Return what on this host blocks the live migration of Nova's own mdevs."""
        found = set()
        if not self._has(_FOR_MDEVS):
            found.add(Obstacle.OLD_FOR_MDEV)
        if _permits_post_copy() and self._has(_REFUSES_POST_COPY):
            found.add(Obstacle.POST_COPY)
        return frozenset(found)

    def of_our_cards(self) -> Iterator[Endpoint]:
        """Describe the cards of ``device_spec``. Their providers name the types."""
        for offer in self._inventory.discovery().offers():
            units = [
                unit
                for unit in offer.units
                if not unit.withheld
                and (unit.family is Family.VGPU or unit.resource_class == 'VGPU')
            ]
            # A card that cannot be read is left out, and the plan cannot tell.
            with contextlib.suppress(errors.SysfsError):
                for unit in units[:1]:
                    card = self._read_card(self._function(str(unit.address)))
                    is_mdev = unit.kind == 'mdev'
                    found = self._describe(card, unit.kind, unit.type_id, is_mdev)
                    vgpu = dataclasses.replace(found.vgpu, type_id='')
                    yield Endpoint(vgpu, found.obstacles)

    def of_novas_parents(self) -> Iterator[tuple[str, Endpoint]]:
        """Describe each parent of Nova's own mdevs. A card is read only once."""
        cards: dict[str, Compatibility] = {}
        parents = nova_vgpus.parents(self._inventory.settings)
        obstacles = self.novas_obstacles() if parents else frozenset()
        for parent, type_id in parents.items():
            with contextlib.suppress(errors.SysfsError):
                card = Compatibility('', '', '', '')
                if ':' in parent:
                    function = (own := self._function(parent)).physfn or own
                    if function.name not in cards:
                        cards[function.name] = self._read_card(function)
                    card = cards[function.name]
                vgpu = dataclasses.replace(card, kind=NOVAS_OWN, type_id=type_id)
                yield parent, Endpoint(vgpu, obstacles)

    def _describe(
        self, card: Compatibility, kind: str, type_id: str, is_mdev: bool
    ) -> Endpoint:
        obstacles = set()
        if not type_id or type_id.startswith('i915-'):
            obstacles.add(Obstacle.NO_STATE)
        elif not self._has(_FOR_MDEVS if is_mdev else _FOR_VFS):
            obstacles.add(Obstacle.OLD_FOR_MDEV if is_mdev else Obstacle.OLD_FOR_VF)
        if _permits_post_copy():
            obstacles.add(Obstacle.POST_COPY)
        vgpu = dataclasses.replace(card, kind=kind, type_id=type_id)
        return Endpoint(vgpu, frozenset(obstacles))

    def _read_card(self, card: pci.Function) -> Compatibility:
        version = sysfs.read_optional(f'{self._root}/module/{card.driver}/version')
        ecc = mixed = None
        # NVML would have a card open just as libvirt unbinds it.
        if card.driver == 'nvidia' and not any(
            claim.device.takes_whole(card.name)
            for claim in self._inventory.ledger.read().claims
        ):
            with contextlib.suppress(errors.DeviceError):
                ecc, mixed = self._inventory.control.nvml.ask(
                    nvml_calls.modes, card.name
                )
        model = f'{card.vendor_id}:{card.product_id}'
        return Compatibility('', '', model, version or '', _MODES[ecc], _MODES[mixed])

    def _function(self, address: str) -> pci.Function:
        return pci.Bus(self._root)[PciAddress.parse(address)]

    def _has(self, versions: Mapping[str, tuple[int, ...]]) -> bool:
        return bool(self._driver._host.has_min_version(**versions))


class EndpointTraits:
    """Shows the endpoints in Placement, for the plan of a drain and for ``status``.

    Those of our cards are on the host's provider, one for each sort of card. Each of
    Nova's own vGPU providers has its own. Hosts that are alike share the names.
    """

    def __init__(
        self,
        endpoints: Endpoints,
        spaces: AddressSpaces,
        desktops: Desktops,
        placement: Placement,
    ) -> None:
        self._desktops = desktops
        self._endpoints, self._spaces, self._placement = endpoints, spaces, placement
        self._of_host: set[str] = set()
        self._of_parents: dict[str, set[str]] = {}
        self._has_dropped = False

    def refresh(self) -> None:
        """Read the cards. The periodic task calls this, so that no boot has to."""
        # If the reading fails, we had better say nothing than something outdated.
        of_host: set[str] = set()
        of_parents: dict[str, set[str]] = {}
        try:
            of_host = self._spell(self._endpoints.of_our_cards())
            of_parents = {
                p: self._spell([e]) for p, e in self._endpoints.of_novas_parents()
            }
        finally:
            self._of_host, self._of_parents = of_host, of_parents

    def report(self, tree: TreeInventory) -> None:
        """Put the last reading into Nova's report."""
        for parent in None, *tree.vgpu_parents():
            names = self._of_parents.get(parent, ()) if parent else self._of_host
            if tree.replace_traits(parent, live_migration.TRAIT_PREFIX, names):
                self._has_dropped = True

    def delete_unused(self) -> None:
        """Delete the names that no provider has, once this host has given one up."""
        if self._has_dropped:
            for name in self._placement.unused_traits(live_migration.TRAIT_PREFIX):
                self._placement.drop_trait(name)
            self._has_dropped = False

    def _spell(self, endpoints: Iterable[Endpoint]) -> set[str]:
        def trait(endpoint: Endpoint) -> str:
            is_mdev = endpoint.vgpu.kind in ('mdev', NOVAS_OWN)
            return dataclasses.replace(
                endpoint,
                address_bits=self._spaces.most_bits(),
                has_display=self._desktops.can_show(is_mdev=is_mdev),
            ).trait

        return {*map(trait, endpoints)} - {''}


def _permits_post_copy() -> bool:
    return bool(conf.CONF.libvirt.live_migration_permit_post_copy)
