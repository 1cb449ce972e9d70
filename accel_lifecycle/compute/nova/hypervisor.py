"""Calls libvirt through the connection that Nova's driver has."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nova.virt.libvirt import config as vconfig
from nova.virt.libvirt import driver as nova_driver

from accel_lifecycle import errors
from accel_lifecycle.host import domains
from accel_lifecycle.host.libvirt_client import (
    Client,
    as_our_error,
    node_device_name,
    unless_gone,
)
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Device, Domain

T = TypeVar('T')


def parent_name(node_device: str) -> str:
    """Return the parent that has this name in libvirt."""
    try:
        _, domain, bus, slot, function = node_device.split('_')
        return str(PciAddress.parse(f'{domain}:{bus}:{slot}.{function}'))
    except ValueError:
        return node_device


def mdev_uuid(node_device: str) -> str:
    """Return the UUID in libvirt's name for an mdev."""
    return '-'.join(node_device.split('_')[1:6])


class Libvirt(Client):
    """Implements ``Hypervisor`` for nova-compute.

    :param autostart: whether an mdev may start with its parent, before nova-compute.
    """

    def __init__(self, driver: Any, timeout: float, *, autostart: bool = True) -> None:
        self._driver, self._host, self._autostart = driver, driver._host, autostart
        super().__init__(nova_driver.libvirt, self._host.get_connection, timeout)
        self._version: tuple[int, ...] = ()

    def domains(self) -> list[Domain]:
        return self._call('list the domains', lambda: list(self._domains()))

    def domain(self, server: str) -> Domain | None:
        def find() -> Domain | None:
            with unless_gone(self._module):
                return _parse(self._connect().lookupByUUIDString(server))
            return None

        return self._call(f'look up domain {server}', find)

    def version(self) -> tuple[int, ...]:
        # An outage must not stop the updates of Placement. An upgrade may follow one.
        try:
            self._version = super().version()
        except errors.HypervisorError:
            if not self._version:
                raise
        return self._version

    def start_mdev(self, device: Device) -> None:
        def start() -> None:
            with self._creating(device.uuid):
                defined = self._find(device)
                if defined is not None and defined.isPersistent():
                    self._host.device_start(defined)
                else:
                    self._create(node_device_name(device.parent), device)

        self._call(f'create {device}', start)

    def _create(self, parent: str, device: Device) -> None:
        if self._autostart and not device.partition:
            self._driver._create_mdev(parent, device.type_id, uuid=device.uuid)
            return
        # Nova would have it start with its parent, before its card is ready for it.
        conf = vconfig.LibvirtConfigNodeDevice()
        conf.parent = parent
        conf.mdev_information = mdev = vconfig.LibvirtConfigNodeDeviceMdevInformation()
        mdev.type, mdev.uuid = device.type_id, device.uuid
        self._host.device_create(conf)
        self._host.device_define(conf)

    def undefine_mdev(self, device: Device) -> None:
        def undefine() -> None:
            # Without its claim, an mdev that appears later would be foreign for good.
            if device.uuid in self._starting:
                raise TimeoutError('it is still being created')
            with unless_gone(self._module):
                if (found := self._find(device)) is not None and found.isPersistent():
                    try:
                        found.undefine()
                    except Exception as error:
                        # libvirt notices an earlier undefine only seconds later.
                        if 'No devices match' not in str(error):
                            raise

        self._call(f'undefine {device}', undefine)

    def _mdev_names(self) -> Any:
        """Return none if libvirt has no node devices, so a release turns to sysfs."""
        return self._host.list_mediated_devices()

    def _domains(self) -> Iterator[Domain]:
        for domain in self._host.list_instance_domains(only_running=False):
            with unless_gone(self._module):
                yield _parse(domain)


def read_domain(read: Callable[[], T]) -> T:
    """Make a read that Nova would not, so a passing error in it must fail nothing."""
    return retries.call(as_our_error('describe the domain')(read))


def _parse(domain: Any) -> Domain:
    return domains.parse(domain.XMLDesc(0), bool(domain.isActive()))


def is_libvirts(error: BaseException) -> bool:
    return isinstance(error, nova_driver.libvirt.libvirtError)
