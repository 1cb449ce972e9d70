"""Calls libvirt through the connection that Nova's driver has."""

from collections.abc import Callable, Iterator
import contextlib
from typing import Any, TypeVar

from nova.virt.libvirt import config as vconfig
from nova.virt.libvirt import driver as nova_driver

from accel_lifecycle import errors
from accel_lifecycle.host import bounded, domains, udev
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Device, Domain

T = TypeVar('T')


def node_device_name(parent: str) -> str:
    """Return libvirt's name for a PCI address. Any other parent has one already."""
    if ':' not in parent:
        return parent
    return '_'.join(('pci', *PciAddress.parse(parent).hex_fields))


def parent_name(node_device: str) -> str:
    """Return the parent whose :func:`node_device_name` this is."""
    try:
        _, domain, bus, slot, function = node_device.split('_')
        return str(PciAddress.parse(f'{domain}:{bus}:{slot}.{function}'))
    except ValueError:
        return node_device


def mdev_uuid(node_device: str) -> str:
    """Return the UUID in libvirt's name for an mdev."""
    return '-'.join(node_device.split('_')[1:6])


class Libvirt:
    """Implements ``Hypervisor`` with a time limit on each call.

    :param autostart: whether an mdev may start with its parent, before nova-compute.
    """

    def __init__(self, driver: Any, timeout: float, *, autostart: bool = True) -> None:
        self._driver = driver
        self._autostart = autostart
        self._timeout = timeout
        self._version: tuple[int, ...] = ()
        # The mdevs that libvirt is creating, whether or not we still wait for that.
        self._starting: list[str] = []
        self.own_events = udev.OwnEvents()

    def domains(self) -> list[Domain]:
        return self._call('list the domains', lambda: list(self._domains()))

    def domain(self, server: str) -> Domain | None:
        def find() -> Domain | None:
            with unless_gone('VIR_ERR_NO_DOMAIN'):
                return _parse(self._host.get_connection().lookupByUUIDString(server))
            return None

        return self._call(f'look up domain {server}', find)

    def version(self) -> tuple[int, ...]:
        # An outage must not stop the updates of Placement. An upgrade may follow one.
        try:
            number = self._call(
                'tell its version', lambda: self._host.get_connection().getLibVersion()
            )
            self._version = domains.split_version(number)
        except errors.HypervisorError:
            if not self._version:
                raise
        return self._version

    def knows_mdev(self, device: Device) -> bool:
        return self._call(f'look up {device}', lambda: self._find(device) is not None)

    def start_mdev(self, device: Device) -> None:
        def start() -> None:
            self._starting.append(device.uuid)
            try:
                defined = self._find(device)
                if defined is not None and defined.isPersistent():
                    self._host.device_start(defined)
                else:
                    self._create(node_device_name(device.parent), device)
            finally:
                self._starting.remove(device.uuid)

        with self.own_events.causing(device.uuid, 'add', 'bind'):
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
            with unless_gone('VIR_ERR_NO_NODE_DEVICE'):
                if (found := self._find(device)) is not None and found.isPersistent():
                    try:
                        found.undefine()
                    except Exception as error:
                        # libvirt notices an earlier undefine only seconds later.
                        if 'No devices match' not in str(error):
                            raise

        self._call(f'undefine {device}', undefine)

    def destroy_mdev(self, device: Device) -> None:
        def destroy() -> None:
            with unless_gone('VIR_ERR_NO_NODE_DEVICE'):
                if (found := self._find(device)) is not None and found.isActive():
                    found.destroy()

        with self.own_events.causing(device.uuid, 'unbind', 'remove'):
            self._call(f'remove {device}', destroy)

    def detach(self, address: PciAddress) -> None:
        self._call(f'detach {address}', lambda: self._function(address).dettach())

    def reattach(self, address: PciAddress) -> None:
        self._call(f'reattach {address}', lambda: self._function(address).reAttach())

    @property
    def _host(self) -> Any:
        return self._driver._host

    def _domains(self) -> Iterator[Domain]:
        for domain in self._host.list_instance_domains(only_running=False):
            with unless_gone('VIR_ERR_NO_DOMAIN'):
                yield _parse(domain)

    def _function(self, address: PciAddress) -> Any:
        return self._host.device_lookup_by_name(node_device_name(str(address)))

    def _find(self, device: Device) -> Any:
        stem = f'mdev_{device.uuid.replace("-", "_")}'
        # The rest of the name depends on libvirt's version and the kind of parent.
        for name in self._host.list_mediated_devices():
            if name.startswith(stem):
                with unless_gone('VIR_ERR_NO_NODE_DEVICE'):
                    return self._host.device_lookup_by_name(name)
        return None

    def _call(self, what: str, function: Callable[[], T]) -> T:
        with as_our_error(what):
            # Under eventlet, Nova already runs libvirt's calls in real threads.
            return bounded.call(function, self._timeout, native=False)


@contextlib.contextmanager
def as_our_error(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise errors.HypervisorError(
            f'libvirt could not {what}: {error}. Look for the cause in its log.'
        ) from error


def read_domain(read: Callable[[], T]) -> T:
    """Make a read that Nova would not, so a passing error in it must fail nothing."""
    return retries.call(as_our_error('describe the domain')(read))


@contextlib.contextmanager
def unless_gone(code: str) -> Iterator[None]:
    """Skip the rest of the block if what it is about has just gone."""
    try:
        yield
    except nova_driver.libvirt.libvirtError as error:
        if error.get_error_code() != getattr(nova_driver.libvirt, code):
            raise


def _parse(domain: Any) -> Domain:
    return domains.parse(domain.XMLDesc(0), bool(domain.isActive()))


def is_libvirts(error: BaseException) -> bool:
    return isinstance(error, nova_driver.libvirt.libvirtError)
