"""Prepares a guest's devices around each of Nova's methods that starts one."""

from collections.abc import Iterable, Iterator, Sequence
import contextlib
import dataclasses
import functools
import threading
from typing import Any

from nova import exception
from nova.compute import task_states

from accel_lifecycle import errors
from accel_lifecycle.compute.guest_devices import GuestDevices
from accel_lifecycle.compute.nova import (
    allocation_check,
    failed_starts,
    guest_iommu,
    guest_machine,
    hypervisor,
)
from accel_lifecycle.compute.nova.address_spaces import AddressSpaces
from accel_lifecycle.compute.nova.desktops import Desktops
from accel_lifecycle.compute.nova.guest_xml import Edit, GuestXml
from accel_lifecycle.compute.nova.lost_allocations import LostAllocations
from accel_lifecycle.compute.nova.requests import Requests, Start, flavor_of
from accel_lifecycle.compute.nova.servers import NovaServers
from accel_lifecycle.compute.nova.topologies import Topologies
from accel_lifecycle.compute.operations import Operation, OperationKind, Operations
from accel_lifecycle.host import pci
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.claims import Claims
from accel_lifecycle.model import flavor_keys
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.device import Hostdev
from accel_lifecycle.model.flavor import has_pci_alias

_SPAWNS = (OperationKind.SPAWN, OperationKind.REBUILD)
# How a server in ERROR is started again.
_RECOVERIES = (OperationKind.HARD_REBOOT, OperationKind.REBUILD)
# The guest is running already.
_LIVE = (OperationKind.LIVE_MIGRATION, OperationKind.LIVE_ARRIVAL)


class _Thread(threading.local):
    operation: Operation | None = None


class GuestStarts:
    def __init__(
        self,
        inventory: HostInventory,
        claims: Claims,
        operations: Operations,
        requests: Requests,
        servers: NovaServers,
        lost: LostAllocations,
        spaces: AddressSpaces,
        topologies: Topologies,
        desktops: Desktops,
        edits: Sequence[Edit],
    ) -> None:
        self._settings = inventory.settings
        self._control, self._claims = inventory.control, claims
        self._operations = operations
        self._requests = requests
        self._allocations = servers.allocations
        self._servers = servers
        self._thread = _Thread()
        self._lost = lost
        self._spaces, self._topologies, self._desktops = spaces, topologies, desktops
        self._edits = [self._check_rescue, *edits]

    @property
    def devices(self) -> GuestDevices | None:
        """Return the devices of the guest that this thread is starting, if any."""
        return self._thread.operation.devices if self._thread.operation else None

    @property
    def failure(self) -> Exception | None:
        """Return why that guest must not start, if Nova has not been told yet."""
        return self._thread.operation.failure if self._thread.operation else None

    @property
    def needs_new_domain(self) -> bool:
        """Return whether its domain lacks a device, or has one that libvirt rebinds."""
        return bool(
            (devices := self.devices)
            and (not devices.is_in_domain or any(h.managed for h in devices.hostdevs))
        )

    @contextlib.contextmanager
    def starting(self, context: Any, instance: Any, start: Start) -> Iterator[None]:
        server, outer = instance.uuid, self._thread.operation
        if outer and outer.server == server:
            if outer.failure:
                raise outer.failure
            yield
            return
        with self._operations.running(server, start.kind) as operation:
            self._servers.rebuilding.discard(server)
            self._prepare(operation, context, instance, start)
            self._thread.operation, succeeded = operation, False
            try:
                if operation.failure and start.kind not in failed_starts.DEFERRED:
                    raise operation.failure
                yield
                succeeded = True
            except Exception as error:
                if operation.devices and hypervisor.is_libvirts(error):
                    self._operations.record_refusal(
                        operation, str(error), _tenants_text(instance)
                    )
                raise
            finally:
                self._thread.operation = outer
                self._operations.record_start(operation, succeeded=succeeded)
                if not succeeded and start.kind in _SPAWNS:
                    self.abandon_spawn(instance)

    def resuming(self, context: Any, instance: Any, kind: OperationKind) -> Any:
        """Do as :meth:`starting`, for a guest that keeps its domain."""
        start = Start(kind, resuming=True, network_info=_cached_ports(instance))
        return self.starting(context, instance, start)

    def reactivate(self, server: str) -> None:
        """Give a guest that starts again a newly activated NVSwitch partition."""
        with _as_novas_error():
            self._claims.reactivate(server)

    def fit(self, instance: Any, xml: str) -> str:
        """Return the XML that Nova has built, after our edits."""
        operation = self._thread.operation
        is_rescue = bool(operation and operation.kind is OperationKind.RESCUE)

        def edit() -> str:
            return GuestXml(instance, xml, self.devices, is_rescue).edited(self._edits)

        with _as_novas_error():
            return retries.call(edit)

    def await_idle(self, address: PciAddress) -> None:
        """Wait until nothing has a function open that is back on its host driver."""
        check = functools.partial(self._control.check_unbind, address)
        with _as_novas_error():
            retries.while_busy(check, self._settings.device_timeout)

    def kind_of_spawn(self, instance: Any) -> OperationKind:
        """Tell a rebuild from an evacuation, whose server is still on another host."""
        is_rebuild = (
            instance.task_state in task_states.rebuild_states
            and instance.host == self._settings.host
        )
        return OperationKind.REBUILD if is_rebuild else OperationKind.SPAWN

    def abandon_spawn(self, instance: Any) -> None:
        """Clean up after a failed spawn, before Nova frees the allocation."""
        if self.kind_of_spawn(instance) is OperationKind.SPAWN:
            self._operations.abandon_arrival(instance.uuid, flavor_of(instance))
        else:
            self._lost.after_failed_rebuild(instance.uuid)

    def _prepare(
        self, operation: Operation, context: Any, instance: Any, start: Start
    ) -> None:
        def prepare() -> GuestDevices | None:
            now = start
            if operation.may_be_rewritten:
                now = dataclasses.replace(start, is_rewritten=True)
            request = self._requests.make(instance, now)
            if request is None:
                self._check_options(instance, start.kind, Allocation())
                return None
            may_revert = start.kind is OperationKind.MOVE and start.on_one_host
            devices = self._operations.prepare(
                operation, request, may_revert=may_revert
            )
            allocation_check.check_devices(
                instance, request, devices, start, self._allocations
            )
            self._check_options(instance, start.kind, devices.allocation)
            self._desktops.set_params(instance, start.kind, devices, request.domain)
            self._lost.note(instance.uuid, start.allocations or {}, devices.allocation)
            return devices

        if start.kind in _RECOVERIES and not start.allocations:
            self._lost.before_restart(instance)
        elif start.on_one_host:
            self._lost.forget(instance.uuid)
        try:
            _check_flavor(instance, start.kind)
            if start.kind is OperationKind.LIVE_MIGRATION:
                self._spaces.check_live_arrival(instance)
            devices = retries.call(prepare, self._settings.request_timeout)
            if not start.resuming and start.kind not in _LIVE:
                self._check_fit(instance, start.kind, devices)
            operation.devices = devices
        except Exception as error:
            operation.failure = failed_starts.report(
                context, instance, start.kind, error, self._settings.host
            )

    def _check_options(
        self, instance: Any, kind: OperationKind, allocation: Allocation | None
    ) -> None:
        if allocation and kind.is_refusable:
            self._desktops.check(instance.flavor, allocation)

    def _check_fit(
        self, instance: Any, kind: OperationKind, devices: GuestDevices | None
    ) -> None:
        """Raise DeviceError if a guest like this could not use these devices."""
        hostdevs = [*devices.hostdevs] if devices else []
        if has_pci_alias(instance.flavor.extra_specs):
            novas = (PciAddress.parse(d.address) for d in instance.get_pci_devices())
            hostdevs += [Hostdev(address, managed=True) for address in novas]
        if functions := self._functions(hostdevs):
            if devices and guest_iommu.is_wanted(instance):
                guest_iommu.check(functions)
            # A resize was checked while its guest ran. A refusal now would strand it.
            if kind is not OperationKind.MOVE:
                self._spaces.check(instance, kind, functions)
            if not instance.launched_at:
                self._topologies.check(instance, instance.flavor, functions)

    def _check_rescue(self, guest: GuestXml) -> None:
        """Refuse a rescue image's IOMMU, which only the XML reveals."""
        if guest.is_rescue and guest.devices and '<iommu ' in guest.original:
            guest_iommu.check(self._functions(guest.domain.hostdevs))

    def _functions(self, hostdevs: Iterable[Hostdev]) -> list[pci.Function]:
        bus = pci.Bus(self._settings.sysfs_root)
        return [bus[hostdev.address] for hostdev in hostdevs]


@contextlib.contextmanager
def _as_novas_error() -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        raise exception.InternalError(str(error)) from error


def _check_flavor(instance: Any, kind: OperationKind) -> None:
    """Raise RequestError if no host could start this flavor with a new image."""
    if is_new := not instance.launched_at:
        flavor_keys.check(instance.flavor.extra_specs)
    has_new_image = is_new or kind is OperationKind.REBUILD
    if has_new_image and guest_machine.has_topology(instance):
        guest_machine.check(instance)


def _tenants_text(instance: Any) -> list[str]:
    """Return the text that its owner chose, which includes the image's properties."""
    values = (instance.display_name, *instance.system_metadata.values())
    return [str(each) for each in values]


def _cached_ports(instance: Any) -> Iterator[Any]:
    """Yield its ports only on demand, since Nova may have to load them first."""
    yield from instance.get_network_info()
