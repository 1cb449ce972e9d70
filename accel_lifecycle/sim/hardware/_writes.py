"""Catching the product's writes to sysfs, recording them and making them fail."""

from collections.abc import Callable, Iterator
import contextlib
import dataclasses
import os
from typing import TypeAlias
from unittest import mock

from accel_lifecycle.host import attribute

#: Takes a path and the text. Returns False if the path is not its own.
Handler: TypeAlias = Callable[[str, str], bool]


@dataclasses.dataclass
class Write:
    """One write by the code under test, recorded as it starts."""

    #: With links followed, as the host sees it: ``/sys/devices/...``.
    path: str
    text: str
    errno: int | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


@dataclasses.dataclass
class Fault:
    """Writes that fail with ``errno``, or do nothing if that is None."""

    target: str
    errno: int | None
    times: int | None
    text: str | None
    #: How many writes it has caught.
    hits: int = 0

    def cancel(self) -> None:
        self.times = self.hits

    def matches(self, path: str, text: str) -> bool:
        return (
            (self.times is None or self.hits < self.times)
            and f'/{self.target.strip("/")}/' in f'{path}/'
            and self.text in (None, text.strip())
        )


class _Dispatcher:
    """Stands in for attribute.write, for machines that stop in any order."""

    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        self.patch = mock.patch.object(attribute, 'write', self)
        self._original = attribute.write

    def __call__(self, path: str, text: str) -> None:
        if not any(handler(path, text) for handler in list(self.handlers)):
            self._original(path, text)


@contextlib.contextmanager
def intercept(handler: Handler) -> Iterator[None]:
    current: object = attribute.write
    dispatcher = current if isinstance(current, _Dispatcher) else _Dispatcher()
    if not dispatcher.handlers:
        dispatcher.patch.start()
    dispatcher.handlers.append(handler)
    try:
        yield
    finally:
        dispatcher.handlers.remove(handler)
        if not dispatcher.handlers:
            dispatcher.patch.stop()
