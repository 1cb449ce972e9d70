"""The kernel's uevents."""

from collections.abc import Mapping
import selectors
from typing import Protocol

#: An event's properties, such as ACTION, SUBSYSTEM and DEVPATH.
Event = Mapping[str, str]


class Stream(Protocol):
    def receive(self, timeout: float) -> Event | None:
        """Return the next event if one comes in time. Raise OSError after a loss."""

    def close(self) -> None: ...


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
