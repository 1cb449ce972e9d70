"""Each service hears the uevents of its own host, and none the real kernel's."""

import os

import fixtures
from oslo_config import cfg

from accel_lifecycle.sim import hardware
from accel_lifecycle.sim._runtime import process


class PerHost(fixtures.Fixture):
    """A watcher's thread ends with the service that started it."""

    def _setUp(self) -> None:
        interception = hardware.intercept_events(_subscribe)
        interception.__enter__()
        self.addCleanup(interception.__exit__, None, None, None)


def _subscribe() -> hardware.Uevents:
    folder = os.path.dirname(cfg.CONF.accel_lifecycle.sysfs_root)
    return hardware.Uevents(folder, process.checkpoint)
