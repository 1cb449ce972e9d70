"""Sending the services' logs to a file, and nowhere else."""

import logging
import pathlib
import warnings

import fixtures

from accel_lifecycle.sim._runtime import process

_LEVELS = {
    '': logging.WARNING,
    'accel_lifecycle': logging.DEBUG,
    'cyborg': logging.INFO,
    'nova': logging.INFO,
    'nova.api.openstack.requestlog': logging.WARNING,
    'nova.scheduler.host_manager': logging.ERROR,
}


class LogFile(fixtures.Fixture):
    def __init__(self, path: pathlib.Path) -> None:
        self._path = path

    def _setUp(self) -> None:
        handler = logging.FileHandler(self._path)
        handler.addFilter(_name_the_process)
        handler.setFormatter(
            logging.Formatter(
                '%(asctime)s %(levelname)s [%(processName)s] %(name)s: %(message)s'
            )
        )
        self.addCleanup(handler.close)
        self.useFixture(fixtures.LogHandler(handler, nuke_handlers=True))
        for name, level in _LEVELS.items():
            logger = logging.getLogger(name)
            self.addCleanup(logger.setLevel, logger.level)
            logger.setLevel(level)
        catcher = warnings.catch_warnings(action='ignore')
        catcher.__enter__()
        self.addCleanup(catcher.__exit__, None, None, None)


def _name_the_process(record: logging.LogRecord) -> bool:
    owner = process.current()
    record.processName = owner.name if owner else 'controller'
    return True
