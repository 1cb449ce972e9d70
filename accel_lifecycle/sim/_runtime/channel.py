"""Calls in both directions between this interpreter and its child."""

from concurrent import futures
import contextlib
import itertools
import pickle
import socket
import threading
import traceback
from typing import Any


class RemoteError(Exception):
    """The other side raised an error, or has gone."""


class Channel:
    """Each side may call the methods of the other's ``target``, from any thread.

    It runs over a socket, since a read from a pipe would stop all of eventlet.
    """

    def __init__(self, link: socket.socket, target: object) -> None:
        # The other side may have made it non-blocking, for its own eventlet.
        link.setblocking(True)
        self._link = link
        self._target = target
        self._lock = threading.Lock()
        self._ids = itertools.count()
        self._pending: dict[int, futures.Future[Any]] = {}

    def call(self, method: str, *args: object) -> Any:
        answer: futures.Future[Any] = futures.Future()
        with self._lock:
            call_id = next(self._ids)
            try:
                self._link.sendall(pickle.dumps(('call', call_id, (method, args))))
            except OSError as error:
                raise RemoteError(f'Cannot call {method}: {error}') from error
            self._pending[call_id] = answer
        return answer.result()

    def serve(self) -> None:
        """Answer calls until the other side has gone, however it ended."""
        with (
            contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),
            self._link.makefile('rb') as stream,
        ):
            while True:
                self._receive(*pickle.load(stream))
        with self._lock:
            self._link.close()
            for answer in self._pending.values():
                answer.set_exception(RemoteError('The other process has ended'))

    def _receive(self, kind: str, call_id: int, value: Any) -> None:
        if kind == 'call':
            args = (call_id, *value)
            threading.Thread(target=self._answer, args=args, daemon=True).start()
            return
        with self._lock:
            answer = self._pending.pop(call_id)
        if kind == 'result':
            answer.set_result(value)
        else:
            answer.set_exception(RemoteError(value))

    def _answer(self, call_id: int, method: str, args: tuple[object, ...]) -> None:
        try:
            self._send('result', call_id, getattr(self._target, method)(*args))
        except BaseException as error:
            self._send('error', call_id, f'{error}\n{traceback.format_exc()}')

    def _send(self, *message: object) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._link.sendall(pickle.dumps(message))
