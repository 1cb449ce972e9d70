"""The definitions of persistent mdevs, which libvirt keeps through mdevctl."""

import dataclasses
import json
import os

from accel_lifecycle import errors
from accel_lifecycle.host import mdev

_MAX_BYTES = 65536


@dataclasses.dataclass(frozen=True)
class Definition:
    uuid: str
    #: As in ``/sys/class/mdev_bus``.
    parent: str
    #: Empty if the file does not say.
    type_id: str
    path: str


def definitions(sysfs_root: str) -> list[Definition]:
    """``etc`` is taken to be beside sysfs."""
    root = os.path.join(os.path.dirname(sysfs_root), 'etc', 'mdevctl.d')
    found = []
    try:
        for parent in _entries(root):
            for uuid in filter(mdev.is_uuid, _entries(f'{root}/{parent}')):
                path = f'{root}/{parent}/{uuid}'
                found.append(Definition(uuid, parent, _type_id(path), path))
    except OSError as error:
        raise errors.HypervisorError(
            f'{error.filename} cannot be read: {error.strerror}. Check its permissions.'
        ) from error
    return found


def _entries(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _type_id(path: str) -> str:
    try:
        with open(path, 'rb') as file:
            return str(json.loads(file.read(_MAX_BYTES))['mdev_type'])
    except (OSError, ValueError, TypeError, KeyError, RecursionError):
        return ''
