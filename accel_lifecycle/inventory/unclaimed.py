"""Finds the devices on our cards that a domain names, and that no claim has."""

import collections
from collections.abc import Iterable, Iterator, Sequence
import dataclasses
from functools import cached_property
import itertools

from accel_lifecycle.host import mdev
from accel_lifecycle.inventory import nova_vgpus
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.claim import Claim, ClaimOwner, ClaimState
from accel_lifecycle.model.device import Device, Domain, Origin
from accel_lifecycle.model.flavor import VGPU
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.partitioning.registry import PARTITIONINGS


class Unclaimed:
    """Reads the host once, for any number of domains."""

    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery

    def claims(
        self, domain: Domain, existing: Sequence[Claim], allocation: Allocation
    ) -> list[Claim]:
        """Return the claims that the domain should have beside the existing ones."""
        taken = {c.device.key for c in existing}
        taken |= {str(a) for c in existing for a in c.device.iommu_members}
        # The mdev of another tool's domain is held back as foreign already.
        names = domain.devices.difference(
            taken, () if domain.is_server else domain.mdevs
        )
        if not names:
            return []
        left = _amounts(allocation) - collections.Counter(
            (c.owner, c.device.card, c.resource_class)
            for c in existing
            if c.server == domain.uuid
        )
        found = []
        for owner, size, device in self._candidates(domain, sorted(names), allocation):
            # A pool gives a size as VGPU too.
            if left[owner, device.card, size] <= 0 < left[owner, device.card, VGPU]:
                size = VGPU if owner is ClaimOwner.DIRECT and device.type_id else size
            is_allocated = left[owner, device.card, size] > 0
            # A function that is not allocated is claimed as it is, further down.
            if device.key in names and (is_allocated or not owner or device.type_id):
                left[owner, device.card, size] -= 1
                names -= {device.key, *(str(f.address) for f in device.functions)}
                names -= set() if is_allocated else set(map(str, device.iommu_members))
                claim = Claim(server=domain.uuid, device=device, resource_class=size)
                found.append(
                    _adopted(claim, owner if is_allocated else ClaimOwner.OTHER)
                )
        return found

    @cached_property
    def _offers(self) -> list[ProviderOffer]:
        return [offer for offer in self._discovery.offers() if not offer.withheld]

    def _candidates(
        self, domain: Domain, names: Sequence[str], allocation: Allocation
    ) -> Iterator[tuple[ClaimOwner, str, Device]]:
        """Yield what each could be allocated as, and then each function by itself."""
        settings = self._discovery.settings
        # Nova's provider outlasts the line of [devices] that made it.
        novas = {each.parent for each in allocation.vgpus}
        for uuid in filter(mdev.is_uuid, names):
            parent = mdev.parent_of(settings.sysfs_root, uuid)
            if parent and (parent in novas or nova_vgpus.is_parent(settings, parent)):
                type_id = mdev.Parent.named(settings.sysfs_root, parent).type_of(uuid)
                device = Device.mdev(parent, type_id, uuid, Origin.FOUND)
                yield ClaimOwner.NOVA, '', device
        for offer in self._offers:
            owner = ClaimOwner.DIRECT if offer.owner == 'nova' else ClaimOwner.CYBORG
            for size, device in (
                *(self._vgpus(offer, names) if domain.is_server else ()),
                *self._whole(offer, names),
            ):
                yield owner, size, device
            for device in self._functions(offer, domain, names):
                yield ClaimOwner.OTHER, '', device
        for name in itertools.filterfalse(mdev.is_uuid, names):
            function = self._discovery.bus[PciAddress.parse(name)]
            if function.exists and nova_vgpus.is_card(settings, function):
                yield ClaimOwner.OTHER, '', self._function(name, name)

    def _vgpus(
        self, offer: ProviderOffer, names: Iterable[str]
    ) -> Iterator[tuple[str, Device]]:
        bus, card = self._discovery.bus, str(offer.address)
        sizes = {unit.type_id: unit.resource_class for unit in offer.units}
        for key in filter(offer.occupants.__contains__, names):
            type_id = offer.occupants[key]
            if not mdev.is_uuid(key):
                vf = bus[PciAddress.parse(key)]
                device = dataclasses.replace(
                    _found(offer.kind, card, key, type_id), functions=(vf.identity,)
                )
            elif parent := mdev.parent_of(bus.sysfs_root, key):
                device = _found(offer.kind, card, parent, type_id, key)
            else:
                continue
            partition = offer.layout.partition_of(key) if offer.layout else None
            device = dataclasses.replace(device, partition=partition)
            yield sizes.get(type_id, ''), device

    def _whole(
        self, offer: ProviderOffer, names: Sequence[str]
    ) -> Iterator[tuple[str, Device]]:
        """Yield the cards, plain VFs and partitions whose functions are named."""
        cards = {
            str(unit.address)
            for unit in offer.units
            if not unit.type_id
            and {*map(str, unit.iommu_members), *unit.free_vfs} & {*names}
        }
        slots = PARTITIONINGS[offer.partitioning].slots(offer) if cards else ()
        for slot in slots:
            if cards >= {*slot.cards}:
                for device in self._discovery.devices_at(offer, slot, ''):
                    yield slot.size, device

    def _functions(
        self, offer: ProviderOffer, domain: Domain, names: Iterable[str]
    ) -> Iterator[Device]:
        """Yield each named function that a guest of the provider could be given."""
        ours = set()
        for unit in offer.units:
            ours |= {str(unit.address), *map(str, unit.iommu_members)}
            # A server's old domain may name a VF whose vGPU has been released.
            if not (unit.type_id and domain.is_server):
                ours |= unit.free_vfs
        for name in filter(ours.__contains__, names):
            yield self._function(str(offer.address), name)

    def _function(self, card: str, name: str) -> Device:
        function = self._discovery.bus[PciAddress.parse(name)]
        return Device(
            kind='pci',
            card=card,
            parent=name,
            origin=Origin.FOUND,
            functions=(function.identity,),
            iommu_members=frozenset(each.address for each in function.group_endpoints),
        )


def _amounts(allocation: Allocation) -> collections.Counter[tuple[str, str, str]]:
    """Return how many devices it allows, by owner, card and class."""
    found: collections.Counter[tuple[str, str, str]] = collections.Counter()
    for vgpus in allocation.vgpus:
        found[ClaimOwner.NOVA, vgpus.parent, ''] += sum(vgpus.resources.values())
    for owner, part in (
        (ClaimOwner.DIRECT, allocation.direct),
        (ClaimOwner.CYBORG, allocation.cyborg),
    ):
        for each in part:
            for size, amount in each.resources.items():
                found[owner, each.provider.card, size] += amount
    return found


def _adopted(claim: Claim, owner: ClaimOwner) -> Claim:
    """Return the claim as ADOPTED for the owner, or UNALLOCATED if it has none."""
    if owner:
        return dataclasses.replace(claim, hook=owner.value, state=ClaimState.ADOPTED)
    # Someone else has given the VF its vGPU, so its release must leave that.
    kind = claim.device.kind if claim.device.uuid else 'pci'
    device = dataclasses.replace(claim.device, kind=kind)
    return dataclasses.replace(claim, device=device, state=ClaimState.UNALLOCATED)


def _found(kind: str, card: str, parent: str, type_id: str, uuid: str = '') -> Device:
    return Device(
        kind=kind,
        card=card,
        parent=parent,
        type_id=type_id,
        uuid=uuid,
        origin=Origin.FOUND,
        iommu_members=frozenset({PciAddress.parse(parent)} if parent != card else ()),
    )
