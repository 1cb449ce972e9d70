"""What device kinds remember across restarts, such as the name of a vGPU type."""

from collections.abc import Iterator, Mapping, MutableMapping
import dataclasses
import pathlib
import threading

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.lifecycle.statefile import StateFile

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Content:
    notes: Mapping[str, str]


class Notes(MutableMapping[str, str]):
    """Notes can be learnt again, so a file that fails us is only worth a warning."""

    def __init__(self, folder: pathlib.Path) -> None:
        self._file = StateFile(folder / 'notes.json', 1, _Content({}))
        self._lock = threading.Lock()
        self._notes: Mapping[str, str] = {}
        try:
            self._notes = self._file.read().notes
        except errors.StateError as error:
            LOG.warning('%s', error)

    def __getitem__(self, key: str) -> str:
        return self._notes[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._notes)

    def __len__(self) -> int:
        return len(self._notes)

    def __setitem__(self, key: str, value: str) -> None:
        with self._lock:
            self._save({**self._notes, key: value})

    def __delitem__(self, key: str) -> None:
        with self._lock:
            notes = dict(self._notes)
            del notes[key]
            self._save(notes)

    def _save(self, notes: Mapping[str, str]) -> None:
        if notes != self._notes:
            self._notes = notes
            try:
                self._file.write(_Content(notes))
            except errors.StateError as error:
                LOG.warning('%s', error)
