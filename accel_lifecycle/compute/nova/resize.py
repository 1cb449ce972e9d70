"""Refuses a resize or a cold migration that would fail, while its guest still runs."""

import threading
from typing import Any

from nova import context as nova_context
from nova import exception, objects

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.nova import allocation_check, disks, guest_machine
from accel_lifecycle.compute.nova.address_spaces import AddressSpaces
from accel_lifecycle.compute.nova.allocations import Allocations
from accel_lifecycle.compute.nova.desktops import Desktops
from accel_lifecycle.compute.nova.requests import Requests, flavor_of
from accel_lifecycle.compute.nova.topologies import Topologies
from accel_lifecycle.compute.operations import OperationKind, Operations
from accel_lifecycle.compute.selector import Selector
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import bounded, pci
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.server_locks import ServerLocks
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.flavor import Flavor, has_pci_alias


class ResizeSource:
    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        allocations: Allocations,
        operations: Operations,
    ) -> None:
        self._timeout, self._placement = settings.request_timeout, placement
        self._allocations, self._operations = allocations, operations

    def check(self, instance: Any, new_flavor: Any) -> None:
        """Raise if the disk, the flavor or its allocation would fail the migration."""
        old, new = flavor_of(instance), Flavor.parse(new_flavor.extra_specs)

        def check() -> None:
            raw = self._placement.allocations(instance.uuid)
            allocation = self._allocations.on_cyborg(raw)
            if allocation.cyborg and not new.movable_profile:
                raise allocation_check.unserved(allocation.cyborg[0])
            self._operations.check_move(old, new, allocation)

        try:
            disks.check_not_stranded(instance)
            guest_machine.check_resize(instance, new_flavor)
            if old.movable_profile or self._allocations.may_need_devices(new):
                retries.call(check, self._timeout)
        except Exception as error:
            # Any other exception would put a server that still runs into ERROR.
            raise exception.InstanceFaultRollback(
                exception.ResizeError(reason=str(error))
            ) from error


class ResizeDestination:
    """Reserves the slots of a server that is to come here.

    Nova has no call to the destination's driver before it stops the guest. But it
    reports its inventory as part of the migration's claim, and by then it is tracking
    the migration. It holds its host-wide lock meanwhile.
    """

    def __init__(
        self,
        driver: Any,
        settings: Settings,
        locks: ServerLocks,
        selector: Selector,
        requests: Requests,
        spaces: AddressSpaces,
        topologies: Topologies,
        desktops: Desktops,
    ) -> None:
        self._driver, self._settings, self._locks = driver, settings, locks
        self._selector, self._requests, self._spaces = selector, requests, spaces
        self._topologies, self._desktops = topologies, desktops
        # By UUID, the server of each migration in the last report. None before that.
        self._seen: dict[str, str] | None = None

    def reserve(self) -> None:
        """Reserve slots for new migrations, or raise to send them to another host."""
        tracked = self._driver.virtapi._compute.rt.tracked_migrations
        coming = {
            each.uuid: each
            for each in list(tracked.values())
            if each.dest_compute == self._settings.host
            and each.migration_type in ('migration', 'resize')
        }
        seen, self._seen = self._seen, {u: m.instance_uuid for u, m in coming.items()}
        # The first report is that of the start-up, and no claim's.
        if seen is None:
            return
        for server in {*seen.values()} - {*self._seen.values()}:
            if server not in self._locks.in_flight():
                self._cancel(server)
        for uuid in coming.keys() - seen.keys():
            if coming[uuid].status == 'pre-migrating':
                self._reserve(coming[uuid].instance_uuid)

    @property
    def _deadline(self) -> float:
        """Every claim on the host waits for us, so this is well short of one call's."""
        return self._settings.device_timeout / 3

    def _reserve(self, server: str) -> None:
        instance = objects.Instance.get_by_uuid(
            nova_context.get_admin_context(),
            server,
            expected_attrs=['flavor', 'migration_context', 'system_metadata'],
        )
        is_refused = threading.Event()

        def reserve() -> None:
            try:
                retries.call(lambda: self._select(instance))
            except errors.Error:
                is_refused.set()
                raise
            finally:
                if is_refused.is_set():
                    self._selector.cancel(server)

        try:
            bounded.call(reserve, self._deadline, native=False)
        except (errors.Error, TimeoutError) as error:
            is_refused.set()
            reason = str(error).rstrip('.')
            if isinstance(error, TimeoutError):
                reason = (
                    f'No card was chosen: {reason}. Check NVML, Cyborg and Placement'
                )
            # Any other exception would put a server that still runs into ERROR.
            raise exception.InstanceFaultRollback(
                exception.ComputeResourcesUnavailable(reason=reason)
            ) from error

    def _select(self, instance: Any) -> None:
        # The source checks this too, unless it runs an earlier release.
        guest_machine.check_resize(instance, instance.new_flavor)
        addresses = []
        if has_pci_alias(instance.new_flavor.extra_specs):
            novas = instance.migration_context.new_pci_devices or ()
            addresses += [PciAddress.parse(each.address) for each in novas]
        if (request := self._requests.of_move(instance)) and request.allocation:
            self._selector.check_fixed(request.allocation)
            self._selector.select(request)
            addresses += [
                function.address
                for device in self._selector.whole_cards_of(request)
                for function in device.functions
            ]
        allocation = request.allocation if request else None
        self._desktops.check(instance.new_flavor, allocation or Allocation())
        if addresses:
            bus = pci.Bus(self._settings.sysfs_root)
            functions = [bus[address] for address in addresses]
            self._spaces.check(instance, OperationKind.MOVE, functions)
            self._topologies.check(instance, instance.new_flavor, functions)

    def _cancel(self, server: str) -> None:
        if self._selector.has_reserved(server):
            with retries.logged(f'give back the slots of server {server}'):
                cancel = self._selector.cancel
                bounded.call(lambda: cancel(server), self._deadline, native=False)
