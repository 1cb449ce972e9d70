"""Wraps the claims of Nova's resource tracker, which have no plugin interface."""

from collections.abc import Callable
import functools
import inspect
from typing import Any

from accel_lifecycle.compute.nova.stats import Stats
from accel_lifecycle.compute.nova.steering import Steering


class TrackerClaims:
    """Counts each newcomer in the host's summary, and steers it to NUMA nodes."""

    def __init__(self, driver: Any, stats: Stats, steering: Steering) -> None:
        self._driver, self._stats, self._steering = driver, stats, steering

    def follow(self) -> None:
        self._steering.start_up()
        tracker = self._driver.virtapi._compute.rt
        tracker.instance_claim = self._wrap(tracker.instance_claim)
        tracker.rebuild_claim = self._wrap(tracker.rebuild_claim)
        tracker.resize_claim = self._wrap(tracker.resize_claim)
        tracker.live_migration_claim = self._wrap(tracker.live_migration_claim)

    def _wrap(self, novas_claim: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(novas_claim)

        @functools.wraps(novas_claim)
        def wrapped_claim(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            given = call.arguments
            allocations = given.get('allocations') or given.get('allocs') or {}
            with (
                self._stats.expecting(given['instance'].uuid, allocations),
                self._steering.steering(given, allocations) as keep,
            ):
                return keep(novas_claim(*call.args, **call.kwargs))

        return wrapped_claim
