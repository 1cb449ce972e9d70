"""Runs the product's own steps on the cards of a lease, with the lease's own ledger."""

from collections.abc import Collection
import dataclasses
from typing import cast
import uuid

from accel_lifecycle import errors
from accel_lifecycle.conf.device_spec import DeviceSpec
from accel_lifecycle.inventory import layouts
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.nova_queries import Servers
from accel_lifecycle.lifecycle.wiring import Lifecycle
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.claim import ClaimOwner
from accel_lifecycle.model.device import Device
from accel_lifecycle.selftest.guests import Guests
from accel_lifecycle.state.leases import GUEST, Lease


class _NoServers:
    """Answers the questions of a reconcile. Nova knows nothing of our guest."""

    def expected(self) -> set[str]:
        return set()

    def staying(self, servers: Collection[str]) -> set[str]:
        return set()

    departed = staying


class Workbench:
    """Has what nova-compute would have, if these cards were all of the host's.

    :param host: has nova-compute's files, which are only read.
    """

    def __init__(
        self,
        host: HostInventory,
        guests: Guests,
        lease: Lease,
        specs: tuple[DeviceSpec, ...] = (),
    ) -> None:
        self.guests, self._host, self._lease = guests, host, lease
        self.inventory = HostInventory(
            dataclasses.replace(host.settings, state_path=lease.folder, specs=specs),
            dict(host.kinds['pci'].host.notes),
        )
        self._life = Lifecycle(self.inventory, guests, cast(Servers, _NoServers()))
        self.partitions = self._life.partitions

    def set_up(self) -> None:
        """Read the layouts, and turn on any mode that nova-compute would."""
        for key, cards in self.inventory.discovery().partitioned().items():
            driver = self.inventory.partition_drivers[key[0]]
            # Its module ids may be all that is known of a GPU on vfio-pci.
            old = self._host.layouts.read().get(key)
            layout = layouts.read(driver, key, old, cards)
            # Only nova-compute knows what a restarted Fabric Manager is to restore.
            if driver.is_polled and layout.fault:
                raise errors.DeviceError(layout.fault)
            if driver.is_polled and layout.active_partitions:
                raise errors.DeviceBusy(
                    f'{layout.active_partitions[0].name} is active.'
                )
            if driver.can_enable(layout):
                self._lease.write(
                    dataclasses.replace(self._lease.read(), sets_mode=True)
                )
            self.inventory.layouts.put(key, dataclasses.replace(layout, made=()))
        self.partitions.refresh()
        self._life.health.examine()

    def capacity(self, card: str) -> Capacity:
        for found in self.inventory.capacity([PciAddress.parse(card)]):
            return found
        raise errors.DeviceMissing(f'{card} has left the bus. Check the kernel log.')

    def create(self, card: str, size: str) -> Device:
        """Make a device in the last free slot, which no driver would choose itself."""
        found = self.capacity(card)
        slots = found.slot_map.free.get(size) if found.slot_map else None
        if (
            found.slot_map
            and found.claims
            and found.offer
            and found.offer.iommu_members
        ):
            # The rest of an IOMMU group is closed only to other guests.
            slots = list(found.slot_map.slots)
        if not (found.offer and slots):
            raise errors.DeviceError(found.reason or 'The card has no room left.')
        discovery = self.inventory.discovery()
        candidates = discovery.devices_at(found.offer, slots[-1], str(uuid.uuid4()))
        with self._life.locks.operation(GUEST):
            return self._life.claims.acquire(
                GUEST,
                candidates,
                f'a {size}',
                hook=ClaimOwner.DIRECT.value,
                resource_class=size,
            ).device

    def check_health(self) -> None:
        self._life.health.examine()
        for each in self.inventory.capacity():
            for condition in each.conditions:
                raise errors.DeviceError(str(condition))

    def release(self) -> None:
        """End the guest and release every device, or raise with what stays."""
        self.guests.remove(GUEST)
        self._life.claims.reconcile(GUEST, 'its test is over')
        for claim in self.inventory.ledger.read().claims:
            why = claim.error or 'A domain has it.'
            raise errors.DeviceError(f'{claim.device} was not released: {why}')

    def tear_down(self) -> None:
        """Undo all, and end the lease unless nova-compute has still to learn of it."""
        terms = self._lease.read()
        if terms.is_taken:
            self.release()
        for key, layout in self.inventory.layouts.read().items():
            if terms.sets_mode:
                self.inventory.partition_drivers[key[0]].disable(layout)
        stored = self._host.conditions.read()
        if terms.is_taken and any(stored.of(f).clean_in for f in terms.functions):
            # nova-compute ends this lease, and then no longer takes the card as clean.
            self._lease.write(dataclasses.replace(terms, sets_mode=False))
        else:
            self._lease.end()
