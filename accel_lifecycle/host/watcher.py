"""Turns bursts of the kernel's uevents into single scans of the host."""

from collections.abc import Callable
import math
import threading
import time

from oslo_log import log as logging

from accel_lifecycle.host import udev

LOG = logging.getLogger(__name__)

_SUBSYSTEMS = frozenset({'infiniband', 'mdev', 'pci'})

# A burst of events is over after this many seconds without one,
_QUIET = 0.5
# but we wait no longer than this for its end.
_LONGEST_BURST = 5.0
# The pause after a scan, which may itself have caused events.
_REST = 1.0
# The pauses before each repeat of a scan that came too early.
_REPEATS = (1.0, 1.0, 2.0, 4.0, 8.0, 16.0)
# The longest time between scans while there are no events to be had.
_DEAF_INTERVAL = 60.0
# How soon the thread notices that it has been stopped.
_TICK = 1.0
# The time between two polls.
_POLL = 5.0


class Watcher:
    """Scans after device events. Start it before the first scan, to miss none.

    :param on_change: scans the host. It runs in the watcher's thread, one call at
        a time. An event that comes during a call leads to another. If it returns
        true, it came too early, and is repeated a few times.
    :param interval: also call it when this many seconds have passed without a call.
    """

    def __init__(
        self, on_change: Callable[[], bool | None], interval: float | None = None
    ) -> None:
        self._on_change = on_change
        self._interval = interval or math.inf
        self._stream: udev.Stream | None = None
        self._warned = False
        self._repeats = iter(_REPEATS)
        self._stopped, self._poked = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name='watcher', daemon=True)

    def start(self) -> None:
        """Subscribe, and return. It neither raises nor calls ``on_change`` itself."""
        self._subscribe()
        self._thread.start()

    def poll(self, has_changed: Callable[[], bool]) -> None:
        """Also scan when ``has_changed``, which a thread of its own polls, says so."""

        def run() -> None:
            while not self._stopped.wait(_POLL):
                try:
                    if has_changed():
                        self._poked.set()
                except Exception:
                    LOG.exception('The poll for a device change failed')

        threading.Thread(target=run, name='poller', daemon=True).start()

    def stop(self) -> None:
        """Begin no further call. One that is under way is not waited for."""
        self._stopped.set()

    def _run(self) -> None:
        try:
            pause = math.inf
            while self._wait_for_change(pause):
                self._subscribe()
                pause = math.inf
                try:
                    if self._on_change():
                        pause = next(self._repeats, math.inf)
                except Exception:
                    LOG.exception('The scan after a device change failed')
        finally:
            self._unsubscribe()

    def _wait_for_change(self, longest: float) -> bool:
        """Return True when a scan is due, and False when stopped."""
        began = time.monotonic()
        interval = min(self._interval, longest)
        due = latest = began + (
            interval if self._stream else min(interval, _DEAF_INTERVAL)
        )
        while not self._stopped.is_set():
            left = due - time.monotonic()
            if left <= 0 or self._poked.is_set():
                self._poked.clear()
                return True
            if self._hear(min(left, _TICK)):
                self._repeats = iter(_REPEATS)
                now = time.monotonic()
                latest = min(latest, now + _LONGEST_BURST)
                due = min(latest, max(now + _QUIET, began + _REST))
        return False

    def _hear(self, timeout: float) -> bool:
        """Wait for one event, and say whether an accelerator may have changed."""
        if self._stream is None:
            self._stopped.wait(timeout)
            return False
        try:
            event = self._stream.receive(timeout)
        except Exception as error:
            LOG.warning('Device events were lost (%s). Scanning again.', error)
            self._unsubscribe()
            return True
        # An mdev parent announces itself in its own subsystem, whichever that is.
        return event is not None and (
            event.get('SUBSYSTEM') in _SUBSYSTEMS or 'MDEV_STATE' in event
        )

    def _subscribe(self) -> None:
        if self._stream is not None:
            return
        try:
            self._stream = udev.subscribe()
        except Exception as error:
            if not self._warned:
                LOG.warning(
                    'Device events are not available (%s), so only the periodic scan '
                    'notices changes. Install libudev, and allow netlink sockets.',
                    error,
                )
        self._warned = self._stream is None

    def _unsubscribe(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()
