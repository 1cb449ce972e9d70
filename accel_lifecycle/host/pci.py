"""PCI functions and IOMMU groups.

Never read ``uevent``, ``driver_override`` or ``sriov_numvfs`` here: each can block
for as long as someone holds a device that is being removed.
"""

from functools import cached_property
import operator
import os
import re

from accel_lifecycle import errors
from accel_lifecycle.host import mdev, sysfs
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.offer import Identity

_ID = re.compile('(?:0x)?([0-9a-f]{4})')
_CLASS = re.compile(_ID.pattern + '[0-9a-f]{2}')
_RESOURCE = re.compile(' '.join(['0x([0-9a-f]{16})'] * 3))
_IORESOURCE_MEM_64 = 0x100000


class Bus:
    """One reading of the PCI bus. A value is read when first needed, and only once."""

    def __init__(self, sysfs_root: str) -> None:
        self.sysfs_root = sysfs_root
        self._functions: dict[str, Function] = {}
        self._is_listed = False

    def __getitem__(self, address: PciAddress) -> 'Function':
        name = str(address)
        if name not in self._functions:
            self._functions[name] = Function(self, address, name)
        return self._functions[name]

    def all(self) -> list['Function']:
        self._is_listed = True
        return self.named(sysfs.entries(f'{self.sysfs_root}/bus/pci/devices'))

    def named(self, names: list[str]) -> list['Function']:
        """Return the functions among ``names``, in the order of their addresses."""
        found = filter(None, map(self.called, names))
        return sorted(found, key=operator.attrgetter('address'))

    def has(self, identity: Identity) -> bool:
        """Return whether that very device is at its address."""
        function = self[identity.address]
        return function.exists and function.identity == identity

    def may_have_mdevs(self, function: 'Function') -> bool:
        """Return False if a scan of the whole bus shows no mdev on the function."""
        return not self._is_listed or function.name in self._mdev_parents

    @cached_property
    def _mdev_parents(self) -> set[str]:
        uuids = sysfs.entries(f'{self.sysfs_root}/bus/mdev/devices')
        return {mdev.parent_of(self.sysfs_root, uuid) for uuid in uuids}

    def called(self, name: str) -> 'Function | None':
        if name not in self._functions:
            try:
                self._functions[name] = Function(self, PciAddress.parse(name), name)
            except ValueError:
                return None
        return self._functions[name]


class Function:
    def __init__(self, bus: Bus, address: PciAddress, name: str) -> None:
        self.bus = bus
        self.address = address
        #: The address as text.
        self.name = name
        self.path = f'{bus.sysfs_root}/bus/pci/devices/{name}'

    @property
    def exists(self) -> bool:
        return os.path.isdir(self.path)

    def has(self, name: str) -> bool:
        return os.path.exists(f'{self.path}/{name}')

    @cached_property
    def vendor_id(self) -> str:
        return sysfs.read_match(f'{self.path}/vendor', _ID, 'a vendor id')

    @cached_property
    def product_id(self) -> str:
        return sysfs.read_match(f'{self.path}/device', _ID, 'a product id')

    @cached_property
    def class_code(self) -> str:
        """Return the class and subclass, such as 0302."""
        return sysfs.read_match(f'{self.path}/class', _CLASS, 'a class')

    @property
    def bars(self) -> list[int]:
        """Return the sizes in bytes of its 64-bit BARs, where a card's memory shows."""
        path, sizes = f'{self.path}/resource', []
        # The later lines are its ROM, and the windows of its VFs.
        for line in (sysfs.read_optional(path) or '').splitlines()[:6]:
            if not (match := _RESOURCE.fullmatch(line)):
                raise errors.SysfsError(
                    f'{path} has the line {line[:60]!r}, not a range and its flags. '
                    "Check the card's driver."
                )
            start, end, flags = (int(each, 16) for each in match.groups())
            if flags & _IORESOURCE_MEM_64 and end > start:
                sizes.append(end - start + 1)
        return sizes

    @property
    def identity(self) -> Identity:
        return Identity(self.address, self.vendor_id, self.product_id)

    @property
    def is_bridge(self) -> bool:
        # 0680, "other bridge", is the class of NVSwitches, which are endpoints.
        return self.class_code.startswith('06') and self.class_code != '0680'

    @property
    def is_gpu(self) -> bool:
        # AMD's Instinct cards call themselves processing accelerators.
        return self.class_code.startswith('03') or (
            (self.vendor_id, self.class_code) == ('1002', '1200')
        )

    @property
    def is_nic(self) -> bool:
        return self.class_code.startswith('02')

    @cached_property
    def driver(self) -> str | None:
        return sysfs.link_name(f'{self.path}/driver')

    @property
    def on_vfio(self) -> bool:
        """Return whether it is on vfio-pci or a variant, as nvgrace_gpu_vfio_pci."""
        return 'vfio' in (self.driver or '')

    @property
    def on_host_driver(self) -> bool:
        """Return whether its driver keeps its IOMMU group from any guest."""
        return self.driver not in (None, 'pci-stub') and not self.on_vfio

    @property
    def numa_node(self) -> int | None:
        """Return its NUMA node, or None where the firmware names none."""
        text = sysfs.read_optional(f'{self.path}/numa_node') or ''
        return int(text) if re.fullmatch('[0-9]{1,4}', text) else None

    @cached_property
    def ancestors(self) -> list['Function']:
        """Return the bridges above it, from its root port down.

        Each switch adds two, its upstream and a downstream port. A VF has its PF's.
        """
        try:
            folders = os.readlink(self.path).split('/')[:-1]
        except OSError:
            return []
        return list(filter(None, map(self.bus.called, folders)))

    @property
    def switch(self) -> str:
        """Return the topmost function above it, which cards behind a switch share."""
        return self.ancestors[0].name if self.ancestors else self.name

    @property
    def tree_path(self) -> tuple[str, ...]:
        """Return its NUMA node, its root bus, its bridges and itself, by name."""
        names = [each.name for each in (*self.ancestors, self)]
        return f'node {self.numa_node}', names[0].rpartition(':')[0], *names

    @cached_property
    def iommu_group(self) -> str | None:
        return sysfs.link_name(f'{self.path}/iommu_group')

    @cached_property
    def group_endpoints(self) -> list['Function']:
        """Return the functions of its IOMMU group, bridges aside."""
        if self.iommu_group is None:
            raise errors.DeviceError(
                f'{self.address} is in no IOMMU group. Enable the IOMMU in the '
                'firmware and on the kernel command line.'
            )
        names = sysfs.entries(f'{self.path}/iommu_group/devices')
        members = self.bus.named([*{*names, str(self.address)}])
        return [member for member in members if not member.is_bridge]

    @cached_property
    def slot_mates(self) -> list['Function']:
        """Return the other functions of its slot, virtual ones aside."""
        others = (self.bus[self.address._replace(function=n)] for n in range(8))
        return [f for f in others if f is not self and f.exists and not f.physfn]

    @cached_property
    def physfn(self) -> 'Function | None':
        return self.bus.called(sysfs.link_name(f'{self.path}/physfn') or '')

    @cached_property
    def vfs(self) -> list['Function']:
        names = (name for name in sysfs.entries(self.path) if name.startswith('virtfn'))
        targets = (sysfs.link_name(f'{self.path}/{name}') for name in names)
        return self.bus.named(list(filter(None, targets)))
