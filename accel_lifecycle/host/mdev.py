"""Mediated devices in sysfs."""

import dataclasses
import os
import re

from accel_lifecycle.host import sysfs

_UUID = re.compile(r'[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}')


def is_uuid(text: str) -> bool:
    return bool(_UUID.fullmatch(text))


def device_path(sysfs_root: str, uuid: str) -> str:
    return f'{sysfs_root}/bus/mdev/devices/{uuid}'


@dataclasses.dataclass(frozen=True)
class Parent:
    """A device that can hold mdevs: a card, one of its VFs, or a virtual device."""

    path: str

    @classmethod
    def named(cls, sysfs_root: str, name: str) -> 'Parent':
        """By PCI address, or by libvirt's name for a virtual device (mtty_mtty)."""
        if ':' in name:
            return cls(f'{sysfs_root}/bus/pci/devices/{name}')
        return cls(f'{sysfs_root}/devices/virtual/{name.replace("_", "/")}')

    def types(self) -> list[str]:
        return sysfs.entries(f'{self.path}/mdev_supported_types')

    def supports(self, type_id: str) -> bool:
        return os.path.isdir(self._type(type_id))

    def type_name(self, type_id: str) -> str:
        """The type's name, or its id if it has none."""
        return sysfs.read_optional(f'{self._type(type_id)}/name') or type_id

    def card_limit(self, type_id: str) -> int | None:
        """How many of the type the whole card holds, if its description says."""
        text = sysfs.read_optional(f'{self._type(type_id)}/description') or ''
        match = re.search(r'\bmax_instance=([0-9]{1,9})\b', text)
        return int(match[1]) if match else None

    def available(self, type_id: str) -> int:
        return sysfs.read_count(f'{self._type(type_id)}/available_instances')

    def mdevs(self) -> dict[str, str]:
        """The type of each mdev, by UUID."""
        found = {}
        for name in filter(is_uuid, sysfs.entries(self.path)):
            # A removal that is blocked has already lost this link.
            if type_id := sysfs.link_name(f'{self.path}/{name}/mdev_type'):
                found[name] = type_id
        return found

    def census(self, type_id: str) -> tuple[dict[str, str], int]:
        """:meth:`mdevs` and :meth:`available` of one moment, so that they add up."""
        mdevs = self.mdevs()
        for _ in range(5):
            before, available, mdevs = mdevs, self.available(type_id), self.mdevs()
            if before == mdevs:
                break
        return mdevs, available

    def _type(self, type_id: str) -> str:
        return f'{self.path}/mdev_supported_types/{type_id}'
