"""A versioned JSON file that survives kill -9 and power loss."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import errno
import json
import logging
import os
import pathlib
import threading
from typing import Any, Generic, TypeVar

from accel_lifecycle import errors
from accel_lifecycle.state import codec

LOG = logging.getLogger(__name__)

T = TypeVar('T')
Upgrades = Sequence[Callable[[Any], None]]

MAX_BYTES = 32 * 2**20


class StateFile(Generic[T]):
    """A file that one process writes, from any thread, and that any process reads.

    A file that is damaged or too new is never read as empty, and never replaced.

    :param upgrades: each changes the JSON of one format to that of the next, from
        format 1 on. A reader upgrades only its copy.
    """

    def __init__(self, path: pathlib.Path, empty: T, upgrades: Upgrades = ()) -> None:
        self.path = path
        self._upgrades = upgrades
        self._version = len(upgrades) + 1
        self._empty = self._value = empty
        self._stamp: tuple[int, ...] | None = None
        #: Why the last write failed. Empty if it succeeded.
        self.write_error = ''
        #: Every method takes it. Hold it to make several calls one step.
        self.lock = threading.RLock()

    def read(self) -> T:
        """Return the content, or what it last held if the file has been deleted."""
        with self.lock:
            self._refresh()
            return self._value

    def write(self, value: T) -> None:
        with self.lock:
            if value != self.read() or not (self._stamp or value == self._empty):
                self._replace(value)

    def update(self, edit: Callable[[T], T]) -> None:
        """Replace the content with what ``edit`` makes of it."""
        with self.lock:
            self.write(edit(self.read()))

    def rewrite(self) -> None:
        """Write the content as it is, to learn whether a change could be written."""
        with self.lock:
            value = self.read()
            self._replace(value, is_trial=not self._stamp and value == self._empty)

    def _refresh(self) -> None:
        try:
            stamp = self._current_stamp()
            if stamp != self._stamp:
                with self.path.open('rb') as file:
                    self._value = self._parse(file.read(MAX_BYTES + 1))
                self._stamp = stamp
        except FileNotFoundError as error:
            self._stamp = None
            nearest = str(self.path)
            while nearest and not os.path.lexists(nearest):
                nearest = os.path.dirname(nearest)
            if nearest and not os.path.exists(nearest):
                raise errors.StateError(
                    f'{self.path} cannot be read: the link {nearest} leads nowhere. '
                    'Mount the volume that it points to.'
                ) from error
        except OSError as error:
            raise errors.StateError(
                f'{self.path} cannot be read: {error.strerror}. Check state_path, and '
                'the permissions of the file and its folders.'
            ) from error

    def _replace(self, value: T, *, is_trial: bool = False) -> None:
        """Write the file atomically. A trial leaves no file behind."""
        text = json.dumps({'version': self._version, **codec.encode(value)}) + '\n'
        scratch = self.path.with_suffix('.new')
        try:
            if len(text) > MAX_BYTES:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            make_folder(self.path.parent)
            with scratch.open('w') as file:
                # Whatever the service's umask, the command line must be able to read.
                os.fchmod(file.fileno(), 0o644)
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if is_trial:
                scratch.unlink()
            else:
                os.replace(scratch, self.path)
                _sync_folder(self.path.parent)
                self._value, self._stamp = value, self._current_stamp()
        except OSError as error:
            with contextlib.suppress(OSError):
                scratch.unlink()
            self.write_error = (
                f'{self.path} cannot be written: {error.strerror}. Check that the disk '
                f"has room, and that the service's user owns {self.path.parent}."
            )
            raise errors.StateError(self.write_error) from error
        self.write_error = ''

    def _current_stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _parse(self, raw: bytes) -> T:
        try:
            if len(raw) > MAX_BYTES:
                raise ValueError(f'it is larger than {MAX_BYTES} bytes')
            content = json.loads(raw, object_pairs_hook=_without_repeats)
            version = content.pop('version', 0) if isinstance(content, dict) else 0
            if type(version) is int and version > self._version:
                raise errors.StateError(
                    f'{self.path} has format version {version}, from a newer release; '
                    f'this one reads up to {self._version}. Upgrade accel-lifecycle.'
                )
            if type(version) is not int or version < 1:
                raise ValueError('it has no known format version')
            for upgrade in self._upgrades[version - 1 :]:
                upgrade(content)
            return codec.decode(type(self._value), content)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise errors.StateError(
                f'{self.path} is damaged ({error}), and is left as it is. Restore it '
                'from a backup, or move it aside to start afresh.'
            ) from error


class ExpendableFile(StateFile[T]):
    """Holds what can be learnt again, so that a fault is only worth a warning."""

    def __init__(self, path: pathlib.Path, empty: T, upgrades: Upgrades = ()) -> None:
        super().__init__(path, empty, upgrades)
        self.value, self.fault, self._is_saved = empty, '', True
        self.reload()

    def reload(self) -> T:
        """Set and return :attr:`value`. A change that could not be saved stays."""
        with self.lock, self._warning_of_faults():
            if self._is_saved:
                self.value = self.read()
        return self.value

    def update(self, edit: Callable[[T], T]) -> None:
        with self.lock:
            self.value, self._is_saved = edit(self.reload()), False
            with self._warning_of_faults():
                self.write(self.value)
                self._is_saved = True

    @contextlib.contextmanager
    def _warning_of_faults(self) -> Iterator[None]:
        try:
            yield
        except errors.StateError as error:
            if str(error) != self.fault:
                LOG.warning('%s', error)
            self.fault = str(error)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        raise ValueError('a key is there twice')
    return content


def make_folder(folder: pathlib.Path) -> None:
    """Make a folder and its parents, readable by all and safe from power loss."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        _sync_folder(folder.parent)


def _sync_folder(folder: pathlib.Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
