"""Several services in one interpreter, each behaving as a process of its own.

A thread belongs to the process that started it. That decides which
configuration it reads, which named locks it shares, and when it dies.
"""

from collections.abc import Callable, Iterator
from concurrent import futures
import contextlib
import contextvars
import dataclasses
import functools
import itertools
import threading
from typing import Any, TypeVar

import fixtures
from oslo_concurrency import lockutils

from accel_lifecycle.sim._runtime import green

T = TypeVar('T')

_current: contextvars.ContextVar['Process | None'] = contextvars.ContextVar(
    'process', default=None
)
_cause: contextvars.ContextVar[object] = contextvars.ContextVar('cause', default=None)
_pids = itertools.count(1)


class Process:
    """:param config: Looks up an option, given its name and its group."""

    def __init__(self, name: str, config: Callable[[str, Any], Any]) -> None:
        self.name = name
        self.config = config
        self.pid = next(_pids)
        self.alive = True
        self.reaped = threading.Event()

    def kill(self) -> None:
        """Freeze each thread at its next checkpoint, so that no ``finally`` runs."""
        self.alive = False
        _tasks.notify()

    def reap(self) -> None:
        """Let the frozen threads unwind, now that nobody looks at what they do."""
        self.kill()
        self.reaped.set()

    def checkpoint(self) -> None:
        if not self.alive:
            self.reaped.wait()
            raise SystemExit


def current() -> Process | None:
    return _current.get()


def checkpoint() -> None:
    """Do not return to a thread of a killed process."""
    if process := current():
        process.checkpoint()


def exit_if_reaped() -> None:
    """End a thread of a reaped process, at a place where none may be frozen."""
    if (process := current()) and process.reaped.is_set():
        raise SystemExit


@contextlib.contextmanager
def inside(process: Process | None) -> Iterator[None]:
    """Lend this thread to a process. None is the control plane, which never dies."""
    token = _current.set(process)
    try:
        yield
    finally:
        _current.reset(token)


@dataclasses.dataclass(eq=False)
class _Task:
    name: str
    process: Process | None
    cause: object


class _Tasks:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[_Task] = set()

    def add(self, task: _Task) -> None:
        with self._changed:
            self._running.add(task)

    def remove(self, task: _Task) -> None:
        with self._changed:
            self._running.remove(task)
            self._changed.notify_all()

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def wait(self, counts: Callable[[_Task], bool], timeout: float) -> None:
        def pending() -> list[str]:
            return sorted(task.name for task in self._running if counts(task))

        with self._changed:
            if not self._changed.wait_for(lambda: not pending(), timeout):
                raise TimeoutError(
                    f'Still running after {timeout:g} s: {", ".join(pending())}'
                )


_tasks = _Tasks()


def task(name: str, function: Callable[[], T]) -> Callable[[], T]:
    """Count a task of the current process as running, until some thread has run it."""
    process = current()
    entry = _Task(
        f'{name} in {process.name}' if process else name, process, _cause.get()
    )
    context = contextvars.copy_context()

    def run() -> T:
        try:
            return context.run(function)
        finally:
            _tasks.remove(entry)

    _tasks.add(entry)
    return run


def spawn(name: str, function: Callable[[], T]) -> futures.Future[T]:
    """Run a task in a new thread of the current process."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=task(name, run), name=name, daemon=True).start()
    return future


def complete(name: str, function: Callable[[], T], timeout: float) -> futures.Future[T]:
    """Run a task, and wait for it and for every task that it leads to.

    A killed process is not waited for, so the future may never be done.
    """
    cause = object()
    token = _cause.set(cause)
    try:
        future = spawn(name, function)
    finally:
        _cause.reset(token)
    _tasks.wait(lambda task: task.cause is cause and _is_alive(task), timeout)
    return future


def settle(timeout: float, *, reaped: bool = False) -> None:
    """Wait until no task runs. With ``reaped``, those that are unwinding count."""
    _tasks.wait(lambda task: reaped or _is_alive(task), timeout)


def _is_alive(task: _Task) -> bool:
    return task.process is None or task.process.alive


class Isolation(fixtures.Fixture):
    """Keep threads in their process, and each process's named locks to itself."""

    def _setUp(self) -> None:
        start = threading.Thread.start

        def start_in_same_process(thread: threading.Thread) -> None:
            run = functools.partial(contextvars.copy_context().run, thread.run)
            vars(thread)['run'] = run
            start(thread)

        self.useFixture(
            fixtures.MonkeyPatch('threading.Thread.start', start_in_same_process)
        )
        self.useFixture(green.Isolation())
        for name in ('internal_lock', 'internal_fair_lock'):
            scoped = functools.partial(_scoped_lock, getattr(lockutils, name))
            self.useFixture(fixtures.MockPatchObject(lockutils, name, scoped))


def _scoped_lock(find: Callable[..., T], name: str, *args: Any, **kwargs: Any) -> T:
    process = current()
    return find(f'{process.pid}/{name}' if process else name, *args, **kwargs)
