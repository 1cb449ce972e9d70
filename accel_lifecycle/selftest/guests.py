"""Makes mdevs and the throwaway guest through libvirt. None of them is ever defined."""

from collections.abc import Iterator, Sequence
import contextlib
import importlib
import platform
from typing import Any, Protocol
from xml.sax.saxutils import quoteattr

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.host import bounded, domains, libvirt_client
from accel_lifecycle.model.device import Device, Domain, Hostdev

# libvirt destroys such a domain when its client's connection ends, as with kill -9.
_AUTODESTROY = 2
_INACTIVE_XML = 2
# Mapping a large BAR is slow, and a guest of a whole board has eight.
_START_TIMEOUT = 600

_DOMAIN = """\
<domain type='{virt_type}'>
  <name>accel-lifecycle-selftest</name>
  <uuid>{uuid}</uuid>
  <memory unit='MiB'>{memory}</memory>
  <os><type machine='{machine}'>hvm</type></os>
  {cpu}
  <devices>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    {hostdevs}
  </devices>
</domain>"""
_MDEV = """\
<hostdev mode='subsystem' type='mdev' model='vfio-pci' managed='no'>
  <source><address uuid='{}'/></source>
</hostdev>"""
# With no other display, the firmware would run a GPU's own ROM.
_FUNCTION = """\
<hostdev mode='subsystem' type='pci' managed='{}'>
  <source><address domain='0x{}' bus='0x{}' slot='0x{}' function='0x{}'/></source>
  <rom bar='off'/>
</hostdev>"""
_NODE_DEVICE = """\
<device>
  <parent>{}</parent>
  <capability type='mdev'><type id={}/><uuid>{}</uuid></capability>
</device>"""


class Guests(Hypervisor, Protocol):
    """Also runs a guest, which has firmware and neither a disk nor a network."""

    def start(
        self, server: str, mdevs: Sequence[str], hostdevs: Sequence[Hostdev]
    ) -> None: ...

    def reset(self, server: str) -> None:
        """Reset the guest and its devices, as a reboot from inside does."""

    def remove(self, server: str) -> None:
        """End the guest, if it runs."""


@contextlib.contextmanager
def connect(timeout: float, virt_type: str) -> Iterator[Guests]:
    """Yield the host's libvirt, or raise HypervisorError.

    :param virt_type: as in Nova's config.
    """
    try:
        module = importlib.import_module('libvirt')
        # Otherwise the library prints each error as well as raising it.
        module.registerErrorHandler(lambda context, error: None, None)
        connection = bounded.call(lambda: module.open(domains.URI), timeout)
    except Exception as error:
        raise errors.HypervisorError(
            f"libvirt cannot be reached: {error}. Run this with nova-compute's Python, "
            'while libvirt is running.'
        ) from error
    try:
        yield _Libvirt(module, connection, timeout, virt_type)
    finally:
        with contextlib.suppress(Exception):
            bounded.call(connection.close, timeout)


class _Libvirt(libvirt_client.Client):
    def __init__(
        self, module: Any, connection: Any, timeout: float, virt_type: str
    ) -> None:
        super().__init__(module, lambda: connection, timeout)
        self._is_kvm = virt_type != 'qemu'

    def domains(self) -> list[Domain]:
        """Return the domains, and of each that runs also what it will next start as."""

        def read() -> Iterator[Domain]:
            for domain in self._connect().listAllDomains(0):
                with libvirt_client.unless_gone(self._module):
                    is_running = bool(domain.isActive())
                    yield domains.parse(domain.XMLDesc(0), is_running)
                    if is_running and domain.isPersistent():
                        yield domains.parse(domain.XMLDesc(_INACTIVE_XML), False)

        return self._call('list the domains', lambda: list(read()))

    def start_mdev(self, device: Device) -> None:
        parent = libvirt_client.node_device_name(device.parent)
        xml = _NODE_DEVICE.format(parent, quoteattr(device.type_id), device.uuid)

        def create() -> None:
            with self._creating(device.uuid):
                self._connect().nodeDeviceCreateXML(xml, 0)

        self._call(f'create {device}', create)

    def undefine_mdev(self, device: Device) -> None:
        self._check_created(device.uuid)

    def start(
        self, server: str, mdevs: Sequence[str], hostdevs: Sequence[Hostdev]
    ) -> None:
        functions = (
            _FUNCTION.format('yes' if each.managed else 'no', *each.address.hex_fields)
            for each in hostdevs
        )
        xml = _DOMAIN.format(
            virt_type='kvm' if self._is_kvm else 'qemu',
            uuid=server,
            memory=1024 if self._is_kvm else 32,
            machine='q35' if platform.machine() == 'x86_64' else 'virt',
            # This gives it the host's address width, which large BARs need.
            cpu="<cpu mode='host-passthrough'/>" if self._is_kvm else '',
            hostdevs=''.join([*map(_MDEV.format, mdevs), *functions]),
        )

        def create() -> None:
            with self._creating(server):
                self._connect().createXML(xml, _AUTODESTROY)

        self._call('start the guest', create, _START_TIMEOUT)

    def reset(self, server: str) -> None:
        find = self._connect().lookupByUUIDString
        self._call('reset the guest', lambda: find(server).reset(0), _START_TIMEOUT)

    def remove(self, server: str) -> None:
        def destroy() -> None:
            with libvirt_client.unless_gone(self._module):
                self._connect().lookupByUUIDString(server).destroy()

        self._check_created(server)
        self._call('end the guest', destroy, _START_TIMEOUT)

    def _check_created(self, uuid: str) -> None:
        """Keep the claim of what may still appear, which nobody else would remove."""
        if uuid in self._starting:
            raise errors.HypervisorError(
                f'libvirt is still creating {uuid}. Look for the cause in its log.'
            )
