"""``virConnect``. Nova's fake supplies the CPU and the hypervisor's capabilities."""

from xml.etree import ElementTree

from nova.tests.fixtures import libvirt

from accel_lifecycle.sim.libvirt import (
    _domain,
    _errors,
    _flags,
    _guests,
    _node_device,
    _node_xml,
    _session,
)

# It is recent enough to live-migrate an mdev.
_QEMU_VERSION = 8_002_002
_KNOWS_ADDRESS_BITS = 8_007_000
_START_AUTODESTROY = 2


class Connection(libvirt.Connection):  # type: ignore[misc]
    def __init__(self, session: _session.Session) -> None:
        # The machine has as many NUMA nodes, all on one socket, as its cards need.
        functions = session.daemon.machine.functions().values()
        nodes = max([0, *(each.numa_node for each in functions)]) + 1
        super().__init__(
            'qemu:///system',
            version=session.daemon.version,
            hv_version=_QEMU_VERSION,
            hostname=session.daemon.hostname,
            host_info=libvirt.HostInfo(
                cpu_nodes=nodes,
                cpu_cores=session.daemon.cores // nodes,
                kB_mem=session.daemon.memory_gib << 20,
            ),
        )
        self._session = session
        self._daemon = session.daemon
        self._to_destroy: list[_guests.State] = []

    def close(self) -> int:
        with self._daemon._lock:
            for state in self._to_destroy:
                if state.run:
                    self._daemon._guests.stop(state)
        return 0

    def getInfo(self) -> list[object]:
        # Nova's fake gives KiB here, where libvirt gives MiB.
        arch, memory, *cpus = super().getInfo()
        return [arch, memory // 1024, *cpus]

    def getCapabilities(self) -> str:
        xml: str = super().getCapabilities()
        if self._daemon.version < _KNOWS_ADDRESS_BITS:
            return xml
        bits = self._daemon.machine.address_bits
        return xml.replace(
            '</cpu>', f"<maxphysaddr mode='emulate' bits='{bits}'/></cpu>", 1
        )

    def getLibVersion(self) -> int:
        """Nova calls this before everything else, to see if the daemon is there."""
        if not self._daemon.running:
            raise _errors.unreachable()
        return self._daemon.version

    def defineXML(self, xml: str) -> _domain.Domain:
        with self._session.call('defineXML', _uuid_in(xml)):
            return _domain.Domain(self._session, self._daemon._guests.define(xml))

    def createXML(self, xml: str, flags: int = 0) -> _domain.Domain:
        with self._session.call('createXML', _uuid_in(xml)):
            state = self._daemon._guests.start_from(xml)
            if flags & _START_AUTODESTROY:
                self._to_destroy.append(state)
            return _domain.Domain(self._session, state)

    def lookupByUUIDString(self, uuid: str) -> _domain.Domain:
        with self._session.call('lookupByUUIDString', uuid):
            return _domain.Domain(self._session, self._daemon._guests.find(uuid))

    def listAllDomains(self, flags: int = 0) -> list[_domain.Domain]:
        active = libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE
        inactive = libvirt.VIR_CONNECT_LIST_DOMAINS_INACTIVE
        with self._session.call('listAllDomains'):
            return [
                _domain.Domain(self._session, state)
                for state in self._daemon._guests.by_uuid.values()
                if not flags or flags & (active if state.run else inactive)
            ]

    def nodeDeviceCreateXML(self, xml: str, flags: int = 0) -> _node_device.Mdev:
        with self._session.call('nodeDeviceCreateXML', _uuid_in(xml)):
            mdev = _node_xml.parse_mdev(self._daemon.machine, xml)
            self._daemon._mdevctl.create(mdev)
            return _node_device.Mdev(self._session, mdev)

    def nodeDeviceDefineXML(self, xml: str, flags: int = 0) -> _node_device.Mdev:
        with self._session.call('nodeDeviceDefineXML', _uuid_in(xml)):
            mdev = _node_xml.parse_mdev(self._daemon.machine, xml)
            self._daemon._mdevctl.define(mdev)
            return _node_device.Mdev(self._session, mdev)

    def nodeDeviceLookupByName(self, name: str) -> _node_device.NodeDevice:
        with self._session.call('nodeDeviceLookupByName', name):
            for device in self._node_devices():
                if device.name() == name:
                    return device
            raise _errors.no_node_device(name)

    def listDevices(self, cap: str | None, flags: int = 0) -> list[str]:
        """An mdev that is defined and inactive is listed like any other."""
        with self._session.call('listDevices', cap or ''):
            return [
                device.name()
                for device in self._node_devices()
                if cap is None or cap in device.capabilities()
            ]

    def listAllDevices(self, flags: int = 0) -> list[_node_device.NodeDevice]:
        with self._session.call('listAllDevices'):
            return [each for each in self._node_devices() if _matches(each, flags)]

    def _node_devices(self) -> list[_node_device.NodeDevice]:
        daemon = self._daemon
        functions = sorted(daemon.machine.functions(), reverse=daemon._lists_backwards)
        mdevs = self._daemon._mdevctl.listed().values()
        return [
            *(_node_device.Function(self._session, address) for address in functions),
            *(_node_device.Mdev(self._session, mdev) for mdev in mdevs),
        ]


def _uuid_in(xml: str) -> str:
    try:
        return ElementTree.fromstring(xml).findtext('.//uuid', '')
    except ElementTree.ParseError as error:
        raise _errors.malformed(str(error)) from None


def _matches(device: _node_device.NodeDevice, flags: int) -> bool:
    """A device must have one of the flags of each kind that is asked for."""
    flag = _flags.ListDevices
    capabilities = {
        'pci': flag.CAP_PCI_DEV,
        'mdev': flag.CAP_MDEV,
        'mdev_types': flag.CAP_MDEV_TYPES,
    }
    has = device.state() | sum(capabilities[name] for name in device.capabilities())
    kinds = (
        flag.PERSISTENT - 1,
        flag.PERSISTENT | flag.TRANSIENT,
        flag.ACTIVE | flag.INACTIVE,
    )
    return all(has & flags & kind for kind in kinds if flags & kind)
