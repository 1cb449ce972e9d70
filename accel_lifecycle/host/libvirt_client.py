"""The calls to libvirt that nova-compute and ``selftest`` both make."""

from collections.abc import Callable, Iterator
import contextlib
from typing import Any, TypeVar

from accel_lifecycle import errors
from accel_lifecycle.host import bounded, domains
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Device

T = TypeVar('T')


class Client:
    """Gives each call a time limit, and raises HypervisorError for any failure.

    :param module: libvirt's Python module.
    """

    def __init__(self, module: Any, connect: Callable[[], Any], timeout: float) -> None:
        self._module, self._connect, self._timeout = module, connect, timeout
        # The UUIDs of what libvirt is creating, whether or not we still wait for that.
        self._starting: list[str] = []

    def version(self) -> tuple[int, ...]:
        number = self._call('tell its version', lambda: self._connect().getLibVersion())
        return domains.split_version(number)

    def knows_mdev(self, device: Device) -> bool:
        return self._call(f'look up {device}', lambda: self._find(device) is not None)

    def destroy_mdev(self, device: Device) -> None:
        def destroy() -> None:
            with unless_gone(self._module):
                if (found := self._find(device)) is not None and found.isActive():
                    found.destroy()

        self._call(f'remove {device}', destroy)

    def detach(self, address: PciAddress) -> None:
        self._call(f'detach {address}', lambda: self._function(address).dettach())

    def reattach(self, address: PciAddress) -> None:
        self._call(f'reattach {address}', lambda: self._function(address).reAttach())

    @contextlib.contextmanager
    def _creating(self, uuid: str) -> Iterator[None]:
        self._starting.append(uuid)
        try:
            yield
        finally:
            self._starting.remove(uuid)

    def _function(self, address: PciAddress) -> Any:
        return self._connect().nodeDeviceLookupByName(node_device_name(str(address)))

    def _mdev_names(self) -> Any:
        return self._connect().listDevices('mdev', 0)

    def _find(self, device: Device) -> Any:
        stem = f'mdev_{device.uuid.replace("-", "_")}'
        # The rest of the name depends on libvirt's version and the kind of parent.
        for name in self._mdev_names():
            if name.startswith(stem):
                with unless_gone(self._module):
                    return self._connect().nodeDeviceLookupByName(name)
        return None

    def _call(self, what: str, function: Callable[[], T], at_least: float = 0) -> T:
        with as_our_error(what):
            # Under eventlet, Nova already runs libvirt's calls in real threads.
            return bounded.call(function, max(self._timeout, at_least), native=False)


def node_device_name(parent: str) -> str:
    """Return libvirt's name for a PCI address. Any other parent has one already."""
    if ':' not in parent:
        return parent
    return '_'.join(('pci', *PciAddress.parse(parent).hex_fields))


@contextlib.contextmanager
def as_our_error(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise errors.HypervisorError(
            f'libvirt could not {what}: {error}. Look for the cause in its log.'
        ) from error


@contextlib.contextmanager
def unless_gone(module: Any) -> Iterator[None]:
    """Skip the rest of the block if its domain or node device has just gone."""
    try:
        yield
    except module.libvirtError as error:
        gone = module.VIR_ERR_NO_DOMAIN, module.VIR_ERR_NO_NODE_DEVICE
        if error.get_error_code() not in gone:
            raise
