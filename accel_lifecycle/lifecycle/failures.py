"""Which VFs have been failing lately."""

import collections
from collections.abc import Callable
import threading
import time

_FORGET_AFTER = 600
_SET_ASIDE_AFTER = 2


class Failures:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._recent: collections.deque[tuple[float, str, bool]] = collections.deque(
            maxlen=4096
        )

    def record(self, parent: str, *, certain: bool) -> None:
        """Without ``certain``, a guest failed to start, maybe for another reason."""
        with self._lock:
            self._recent.append((self._clock(), parent, certain))

    def forgive(self, parent: str) -> None:
        with self._lock:
            for entry in [entry for entry in self._recent if entry[1] == parent]:
                self._recent.remove(entry)

    def counts(self, *, certain: bool = False) -> collections.Counter[str]:
        oldest = self._clock() - _FORGET_AFTER
        with self._lock:
            return collections.Counter(
                parent
                for when, parent, sure in self._recent
                if when > oldest and (sure or not certain)
            )

    def set_aside(self) -> set[str]:
        counts = self.counts(certain=True)
        return {parent for parent in counts if counts[parent] >= _SET_ASIDE_AFTER}
