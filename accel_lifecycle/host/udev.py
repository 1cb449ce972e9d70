"""The kernel's uevents."""

import collections
from collections.abc import Iterator, Mapping
import contextlib
import os
import selectors
from typing import Protocol

#: An event's properties, such as ACTION, SUBSYSTEM and DEVPATH.
Event = Mapping[str, str]


class Stream(Protocol):
    def receive(self, timeout: float) -> Event | None:
        """Return the next event if one comes in time. Raise OSError after a loss."""

    def close(self) -> None: ...


class OwnEvents:
    """Tells the uevents that this service has caused from all others."""

    def __init__(self) -> None:
        # Each has an action and a device's name. A service may never hear any.
        self._expected = collections.deque[tuple[str, str]](maxlen=256)

    @contextlib.contextmanager
    def causing(self, device: str, *actions: str) -> Iterator[None]:
        """Expect these events. If the block fails, a late one is news after all."""
        self._expected.extend((action, device) for action in actions)
        try:
            yield
        except Exception:
            for action in actions:
                self._take(action, device)
            raise

    def take(self, event: Event) -> bool:
        """Return whether the event is one of ours, which is then expected no more."""
        device = os.path.basename(event.get('DEVPATH', ''))
        return self._take(event.get('ACTION', ''), device)

    def _take(self, action: str, device: str) -> bool:
        try:
            self._expected.remove((action, device))
        except ValueError:
            return False
        return True


def subscribe() -> Stream:
    """Return a stream of every uevent from now on."""
    return _Netlink()


class _Netlink:
    def __init__(self) -> None:
        import pyudev

        # Where no udevd runs, as in a container, the default source stays silent.
        self._monitor = pyudev.Monitor.from_netlink(pyudev.Context(), 'kernel')
        self._monitor.start()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._monitor.fileno(), selectors.EVENT_READ)

    def receive(self, timeout: float) -> Event | None:
        if not self._selector.select(timeout):
            return None
        # The public Monitor.poll() needs select.poll, which eventlet takes away.
        device = self._monitor._receive_device()
        if device is None:
            return None
        try:
            return dict(device.properties)
        except UnicodeError:
            # A disk's or a network port's name can be any bytes.
            return None

    def close(self) -> None:
        self._selector.close()
        # pyudev has no other way to close the socket.
        del self._monitor
