"""Deletes the ARQs that Cyborg made for us without our learning their UUIDs.

That happens when its answer is lost, or when we crash before it is in the ledger.
Such ARQs hold no device, and nothing tells them from those that another host is
just about to bind, except that they stay unbound for longer than anyone waits.
"""

from collections.abc import Iterator, MutableMapping
import contextlib
import threading
import time
import uuid

from oslo_log import log as logging

from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.cloud.service import Outage, Refused

LOG = logging.getLogger(__name__)

_PREFIX = 'creating-arqs '


class UnrecordedArqs:
    def __init__(
        self,
        cyborg: Cyborg,
        notes: MutableMapping[str, str],
        timeout: float,
    ) -> None:
        self._cyborg = cyborg
        self._notes = notes
        self._timeout = timeout
        self._under_way: set[str] = set()
        self._lock = threading.Lock()
        # For each note: when we first asked, and what was unbound then.
        self._suspects: dict[str, tuple[float, set[str]]] = {}

    @contextlib.contextmanager
    def creating(self, profile: str) -> Iterator[None]:
        """Leave a note, unless the block gets as far as recording the new ARQs."""
        key = f'{_PREFIX}{uuid.uuid4()}'
        self._under_way.add(key)
        self._notes[key] = profile
        try:
            yield
        except Refused as error:
            if not isinstance(error, Outage):
                del self._notes[key]
            raise
        else:
            del self._notes[key]
        finally:
            self._under_way.discard(key)

    def delete(self) -> None:
        """Delete the ARQs that stay unbound. With no note, this makes no call."""
        with self._lock:
            for key in [key for key in self._notes if key.startswith(_PREFIX)]:
                if key not in self._under_way and (profile := self._notes.get(key)):
                    self._follow_up(key, profile)

    def _follow_up(self, key: str, profile: str) -> None:
        if key not in self._suspects:
            self._suspects[key] = time.monotonic(), self._cyborg.unbound_arqs(profile)
        since, suspects = self._suspects[key]
        if suspects:
            if time.monotonic() - since < self._timeout:
                return
            for arq in sorted(suspects & self._cyborg.unbound_arqs(profile)):
                self._cyborg.delete_arq(arq)
                LOG.info('Deleted ARQ %s: it was made for us, and never bound', arq)
        del self._notes[key], self._suspects[key]
