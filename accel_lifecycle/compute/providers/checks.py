"""Runs the checks of a card that are too slow for every reader, and records them."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.inventory import usage
from accel_lifecycle.inventory.capacity import OF_THE_PROVIDER, HostInventory
from accel_lifecycle.lifecycle import vgpu_scheduler
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause, HoldBack
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.model.provider import Owner, Provider, provider_name


class Checked(NamedTuple):
    """Holds a checked capacity, which stands until a stored file changes."""

    stamp: object
    capacity: Capacity


class Checks:
    def __init__(self, inventory: HostInventory, hypervisor: Hypervisor) -> None:
        self._inventory, self._hypervisor = inventory, hypervisor

    def capacity(
        self,
        provider: Provider,
        ignoring: Collection[Cause] = (),
        adding: Iterable[HoldBack] = (),
    ) -> Capacity:
        """Return what the provider can give, which is nothing if it has no card.

        :param ignoring: the causes of recorded hold-backs that are being checked anew.
        """
        inventory, address = self._inventory, PciAddress.parse(provider.card)
        owner: Owner = 'nova' if provider.is_direct else 'cyborg'
        nothing = Capacity(card=provider.card, owner=owner)
        name = provider_name(inventory.settings.host, address, owner)
        if provider.is_direct and provider.name != name:
            return nothing.closed(Cause.MISSING, 'The host has another name now.')
        known = [h for h in inventory.hold_backs.read() if h.cause not in ignoring]
        try:
            for capacity in inventory.capacity([address], None, [*known, *adding]):
                if capacity.owner == owner:
                    return capacity
                why = f'Its device_spec gives it to {capacity.owner.title()}.'
                return inventory.with_conditions(nothing).closed(Cause.OTHER_OWNER, why)
            why = 'The card is missing, or no device_spec selects it.'
            return inventory.with_conditions(nothing).closed(Cause.MISSING, why)
        except errors.Error as error:
            return nothing.closed(Cause.LEDGER, str(error))

    def run(self, provider: Provider) -> Capacity:
        """Return its capacity, less what a start would now be refused on."""
        capacity = self.capacity(provider, OF_THE_PROVIDER)
        if not (capacity.allocatable and (offer := capacity.offer)):
            return capacity
        kind = self._inventory.kinds[offer.kind]
        if kind.min_libvirt and (why := kind.why_too_old(self._hypervisor.version())):
            return capacity.closed(Cause.OLD_LIBVIRT, why)
        if why := vgpu_scheduler.apply(self._inventory, capacity.card):
            return capacity.closed(Cause.VGPU_SCHEDULER, why)
        if refusals := list(self._refusals(offer)):
            return self.capacity(provider, OF_THE_PROVIDER, refusals)
        return capacity

    def record(
        self, capacity: Capacity, causes: Collection[Cause] = OF_THE_PROVIDER
    ) -> None:
        """Store its hold-backs of these causes, in place of those that it had.

        A card with no offer may be the other owner's, who records its own.
        """
        if offer := capacity.offer:
            subjects = offer.addresses | offer.free_vfs
            new = [
                HoldBack(each.cause, each.message, each.subject or capacity.card)
                for each in capacity.hold_backs
                if each.cause in causes
            ]
            self._inventory.replace_hold_backs(
                lambda old: old.cause in causes and old.subject in subjects, new
            )

    def _refusals(self, offer: ProviderOffer) -> Iterator[HoldBack]:
        """Ask of each whole card and plain VF what its claim would ask."""
        discovery = self._inventory.discovery()
        for unit in offer.units:
            if unit.type_id or unit.withheld:
                continue
            for device in discovery.candidates(unit, unit.handles[0], ''):
                try:
                    if not self._is_claimed(device):
                        usage.check_free(self._inventory.kind_of(device), device)
                except errors.DeviceError as error:
                    # A guest may have got it meanwhile.
                    if not self._is_claimed(device):
                        subject = device.parent if unit.free_vfs else str(unit.address)
                        yield HoldBack(Cause.HOST_USE, str(error), subject)

    def _is_claimed(self, device: Device) -> bool:
        claims = self._inventory.ledger.read().claims
        return any(c.device.iommu_members & device.iommu_members for c in claims)
