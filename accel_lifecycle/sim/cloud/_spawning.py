"""Nova's background work, as tasks that the cloud can wait for."""

from collections.abc import Callable
from concurrent import futures
import pkgutil
from typing import Any

import fixtures
from nova import utils
from oslo_context import context

from accel_lifecycle.sim._runtime import process


class AsTasks(fixtures.Fixture):
    """Replace the one function through which this Nova starts its threads."""

    def _setUp(self) -> None:
        if hasattr(utils, 'pass_context'):
            self.useFixture(fixtures.MockPatchObject(utils, 'pass_context', _hand_to))
        for module in ('nova.utils', 'nova.thread_pool_factory'):
            if _has(module, 'spawn_on'):
                self.useFixture(fixtures.MonkeyPatch(f'{module}.spawn_on', _spawn_on))


def _has(module: str, name: str) -> bool:
    try:
        pkgutil.resolve_name(f'{module}:{name}')
    except (ImportError, AttributeError):
        return False
    return True


def _spawn_on(
    pool: object, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> futures.Future[Any]:
    return process.spawn(*_job(function, args, kwargs))


def _hand_to(
    runner: Callable[..., Any],
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The caller wants eventlet's own kind of thread back, so eventlet starts it."""
    return runner(process.task(*_job(function, args, kwargs)))


def _job(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, Callable[[], Any]]:
    request_context = context.get_current()

    def run() -> Any:
        if request_context:
            request_context.update_store()
        return function(*args, **kwargs)

    return getattr(function, '__name__', 'task'), run
