"""Runs the periodic work of the simulated services, which have no timers themselves."""

from collections.abc import Callable
import logging
import time

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim.cloud import operator

LOG = logging.getLogger(__name__)


def _run_periodic_task(host: sim.Host) -> None:
    if host._compute:
        host.run_periodic_tasks('update_available_resource')


def _report(host: sim.Host) -> None:
    """Have the agent report, or nova-compute would take it for dead."""
    if host._drivers:
        host.report()


def _forget_calls(host: sim.Host) -> None:
    """Empty the records of calls, which are for tests and would grow for ever."""
    for tap in host.libvirt.tap, *host._cloud._taps:
        tap.forget_calls()


#: The seconds between two runs of each task, on each host.
_TASKS: dict[Callable[[sim.Host], object], float] = {
    operator.write_virsh: 1,
    _report: 60,
    _run_periodic_task: 20,
    _forget_calls: 60,
}


class Timers:
    def __init__(self, cloud: sim.Cloud) -> None:
        self._cloud = cloud
        self._due = dict.fromkeys(_TASKS, 0.0)

    def run_due(self) -> None:
        """Run each task that is due. As in a real service, a failure is only logged."""
        for task, interval in _TASKS.items():
            if time.monotonic() < self._due[task]:
                continue
            for host in self._cloud.hosts.values():
                try:
                    task(host)
                except Exception:
                    LOG.exception('A periodic task failed on %s', host.name)
            self._due[task] = time.monotonic() + interval
