"""Giving the product a machine's uevents in place of the real kernel's."""

from collections.abc import Callable
from contextlib import AbstractContextManager
import errno
import json
import os
import time
from unittest import mock

from accel_lifecycle.host import udev
from accel_lifecycle.sim.hardware._kernel import tree

_POLL_SECONDS = 0.02


class Uevents:
    """What the machine in ``folder`` announces from now on, heard in any process.

    :param checkpoint: is called before each look, and may raise to end the reader.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        self._checkpoint = checkpoint
        self._log = open(f'{folder}{tree.UEVENTS}', 'rb')  # noqa: SIM115
        self._log.seek(0, os.SEEK_END)
        self._line = b''

    def receive(self, timeout: float) -> udev.Event | None:
        deadline = time.monotonic() + timeout
        while True:
            self._checkpoint()
            self._line += self._log.readline()
            if self._line.endswith(b'\n'):
                break
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_SECONDS)
        event: udev.Event | None = json.loads(self._line)
        self._line = b''
        if event is None:
            raise tree.error(errno.ENOBUFS)
        return event

    def close(self) -> None:
        self._log.close()


def intercept_events(
    subscribe: Callable[[], udev.Stream],
) -> AbstractContextManager[object]:
    """Have each of the product's watchers in this process listen to ``subscribe()``."""
    return mock.patch.object(udev, 'subscribe', subscribe)
