"""Checks that each service can keep its state, and has kept it intact."""

from collections.abc import Callable, Iterator
import contextlib
import functools
import os
import pathlib
import pwd

from accel_lifecycle import errors
from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Service, Site
from accel_lifecycle.host import processes
from accel_lifecycle.state import fpga_images, reclaim_requests
from accel_lifecycle.state.conditions import Conditions
from accel_lifecycle.state.hold_backs import HoldBacks
from accel_lifecycle.state.layouts import Layouts
from accel_lifecycle.state.ledger import Ledger
from accel_lifecycle.state.notes import Notes
from accel_lifecycle.state.reports import DirectCards, Reports

STATE = Check('state')

_CONTAINER_FILES = ('.dockerenv', 'run/.containerenv')
_LAYER = 'a new container starts without'
_UNFIT = {
    **dict.fromkeys(('overlay', 'fuse.fuse-overlayfs', 'aufs'), _LAYER),
    **dict.fromkeys(('tmpfs', 'ramfs'), 'a reboot empties'),
    **dict.fromkeys(('nfs', 'nfs4', 'cifs', 'ceph'), 'other hosts may share'),
}


def check(site: Site) -> Iterator[Result]:
    if site.nova:
        yield _check_folder(site.nova, 'nova', 'compute')
    if site.cyborg and any(name.startswith('lifecycle_') for name in site.drivers):
        yield _check_folder(site.cyborg, 'cyborg', 'agent')
    # Each service reads the other's files too.
    for path in dict.fromkeys(each.settings.state_path for each in site.services):
        yield from _check_files(path)


def _check_files(path: pathlib.Path) -> Iterator[Result]:
    ledger = Ledger(path)
    notes = sorted([*path.glob('*/notes.json'), *path.glob('*/*/notes.json')])
    readers: tuple[Callable[[], object], ...] = (
        ledger.read,
        Conditions(path).read,
        DirectCards(path).read,
        Reports(path).read,
        Layouts(path).check,
        functools.partial(reclaim_requests.pending, path),
        *(Notes(each.parent).check for each in notes),
        *(each.read for each in fpga_images.files(path)),
    )
    for read in readers:
        try:
            read()
        except errors.StateError as error:
            closed = isinstance(error.__cause__, PermissionError)
            report = STATE.unchecked if closed else STATE.fail
            yield report(*cause_and_step(error, 'Restore it from a backup.'))
    if unwritten := ledger.write_error:
        yield STATE.fail(*cause_and_step(unwritten, "Look in nova-compute's log."))
    if fault := HoldBacks(path).fault:
        yield STATE.fail(cause_and_step(fault, '')[0], 'Delete the file.')


def _check_folder(service: Service, name: str, subfolder: str) -> Result:
    folder = service.settings.state_path / subfolder
    if reason := why_unfit(service.settings.sysfs_root, folder):
        return STATE.fail(
            f'{folder} is on {reason}.',
            'Set [accel_lifecycle] state_path to a folder on a local disk. In a '
            'container, mount a volume on it.',
        )
    user = _user(service, name)
    if user is None:
        return STATE.unchecked(
            f'The user of {name} is not known, so its access to {folder} is not '
            'checked.',
            'Run doctor where the service runs.',
        )
    # The service makes the folder itself, if it may.
    *above, nearest = (p for p in (*folder.parents[::-1], folder) if os.path.exists(p))
    if (
        nearest.is_dir()
        and _may(user, nearest, os.W_OK | os.X_OK)
        and all(_may(user, path, os.X_OK) for path in above)
    ):
        return STATE.ok(f'User {user.pw_name} can write {folder}')
    return STATE.fail(
        f'User {user.pw_name} cannot write {folder}',
        'See that the folders above it are open to all, and run: '
        f'install -d -m 0755 -o {user.pw_name} {folder}',
    )


def _user(service: Service, name: str) -> pwd.struct_passwd | None:
    """Return the owner of the service's state folder, or else the user of that name."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        return pwd.getpwuid(
            os.stat(service.options.text('DEFAULT', 'state_path')).st_uid
        )
    with contextlib.suppress(KeyError):
        return pwd.getpwnam(name)
    return None


def _may(user: pwd.struct_passwd, path: pathlib.Path, access: int) -> bool:
    status = path.stat()
    if status.st_uid == user.pw_uid:
        bits = status.st_mode >> 6
    elif status.st_gid in os.getgrouplist(user.pw_name, user.pw_gid):
        bits = status.st_mode >> 3
    else:
        bits = status.st_mode
    return user.pw_uid == 0 or bits & access == access


def why_unfit(sysfs_root: str, folder: pathlib.Path) -> str:
    """Return what is wrong with the folder's file system, or nothing if it is safe."""
    mounts = {}
    with (
        contextlib.suppress(FileNotFoundError),
        open(processes.beside(sysfs_root, 'proc/mounts'), errors='replace') as file,
    ):
        mounts = {fields[1]: fields[2] for fields in map(str.split, file)}
    real = folder.resolve()
    point = next((str(p) for p in (real, *real.parents) if str(p) in mounts), '')
    system = mounts.get(point, '')
    # A container's root may be on the host's btrfs or ZFS as well.
    signs = (processes.beside(sysfs_root, name) for name in _CONTAINER_FILES)
    is_layer = point == '/' and any(map(os.path.exists, signs))
    harm = _UNFIT.get(system, _LAYER if is_layer else '')
    return harm and f'{system}, which {harm}'
