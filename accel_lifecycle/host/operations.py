"""The few things that we do to a host which usually need root.

Each takes names, never paths, and checks them itself: it may be running as root
for a caller that is not to be trusted.
"""

import contextlib
import os
import re

from accel_lifecycle.host import attribute, mdev
from accel_lifecycle.model.address import PciAddress


def holders(sysfs_root: str, group: str) -> list[str]:
    """The processes that have an IOMMU group open, as "name (pid N)"."""
    if not re.fullmatch('[0-9]{1,9}', group):
        raise ValueError(f'{group!r} is not an IOMMU group')
    nodes = {f'/dev/vfio/{group}'}
    members = f'{sysfs_root}/kernel/iommu_groups/{group}/devices'
    for member in _entries(members):
        # With iommufd, a device is opened through a node of its own.
        names = _entries(f'{members}/{member}/vfio-dev')
        nodes.update(f'/dev/vfio/devices/{name}' for name in names)

    found = []
    proc = proc_root(sysfs_root)
    for pid in filter(str.isdigit, _entries(proc)):
        for descriptor in _entries(f'{proc}/{pid}/fd'):
            with contextlib.suppress(OSError):
                if os.readlink(f'{proc}/{pid}/fd/{descriptor}') in nodes:
                    with open(f'{proc}/{pid}/comm', errors='replace') as file:
                        found.append(f'{file.read().strip()!r} (pid {pid})')
                    break
    return found


def remove_mdev(sysfs_root: str, uuid: str) -> None:
    if not mdev.is_uuid(uuid):
        raise ValueError(f'{uuid!r} is not a UUID')
    attribute.write(f'{mdev.device_path(sysfs_root, uuid)}/remove', '1')


def set_vgpu_type(sysfs_root: str, vf: str, type_id: str) -> None:
    if not re.fullmatch('[0-9]{1,9}', type_id):
        raise ValueError(f'{type_id!r} is not a vGPU type id')
    attribute.write(vgpu_type_path(sysfs_root, PciAddress.parse(vf)), type_id)


def vgpu_type_path(sysfs_root: str, vf: PciAddress) -> str:
    return f'{sysfs_root}/bus/pci/devices/{vf}/nvidia/current_vgpu_type'


def proc_root(sysfs_root: str) -> str:
    """procfs is taken to be beside sysfs."""
    return os.path.join(os.path.dirname(sysfs_root), 'proc')


def _entries(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
