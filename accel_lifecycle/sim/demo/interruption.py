"""Ending on a signal, at a moment when the cloud can be removed cleanly."""

import signal
from typing import Self

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


class Signals:
    """Turns a signal into ``Interrupted``."""

    def __enter__(self) -> Self:
        self._deferring = False
        self._received: int | None = None
        self._handlers = {
            number: signal.signal(number, self._receive)
            for number in _SIGNALS
            # Whoever started us under nohup, or in the background, meant that.
            if signal.getsignal(number) != signal.SIG_IGN
        }
        return self

    def __exit__(self, *exc_info: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def defer(self) -> None:
        """From now on a first signal waits for ``check``. A second one does not.

        A service in the middle of an operation would go on writing files while
        their folder is being removed.
        """
        self._deferring = True

    def check(self) -> None:
        if self._received is not None:
            raise Interrupted(self._received)

    def _receive(self, number: int, frame: object) -> None:
        is_first = self._received is None
        self._received = number
        if not (self._deferring and is_first):
            self.check()
