"""What the measures need in a process that has Cyborg."""

import contextlib
import os
import time
import types
from unittest import mock

from cyborg import objects
from cyborg.accelerator.common import utils
from cyborg.accelerator.drivers.gpu import utils as gpu_utils
from cyborg.accelerator.drivers.gpu.nvidia import sysinfo
from cyborg.conf import CONF
import sqlalchemy

from accel_lifecycle.conf import options

_statements = 0


def configure(*paths):
    """Set up a process that has no cloud around it."""
    objects.register_all()
    files = [str(path) for path in paths]
    CONF([], default_config_files=files, default_config_dirs=[], use_env=False)


@contextlib.contextmanager
def own_driver():
    """Let Cyborg's NVIDIA driver see the simulated host.

    The functional tests' stand-ins are mocks, whose cost would count against stock.
    """
    options.register_opts(CONF)
    path = types.SimpleNamespace(
        expandvars=lambda text: CONF.accel_lifecycle.sysfs_root + text[len('/sys') :]
    )
    system = types.SimpleNamespace(path=path, listdir=os.listdir)
    if hasattr(utils, 'lspci_privileged'):
        lspci = mock.patch.object(utils, 'lspci_privileged', _lspci)
    else:
        lspci = mock.patch.object(gpu_utils, 'lspci_privileged', lambda: (_lspci(), ''))
    with lspci, mock.patch.object(sysinfo, 'os', system):
        yield


def _lspci():
    """Less than lspci does: no privsep, no process, no pci.ids, and three reads."""
    folder = f'{CONF.accel_lifecycle.sysfs_root}/bus/pci/devices'
    lines = []
    for address in sorted(os.listdir(folder)):
        vendor, product, code = (
            _read_id(f'{folder}/{address}/{name}')
            for name in ('vendor', 'device', 'class')
        )
        kind = '3D controller' if code == '0302' else 'System peripheral'
        lines.append(f'{address} {kind} [{code}]: Device [{vendor}:{product}] (rev a1)')
    return '\n'.join(lines)


def _read_id(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16)[2:6].decode()
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def counting_statements():
    def count(connection, cursor, statement, *args):
        global _statements
        # oslo.db sends this to SQLite only.
        if statement != 'BEGIN':
            _statements += 1

    listener = sqlalchemy.Engine, 'before_cursor_execute', count
    sqlalchemy.event.listen(*listener)
    try:
        yield
    finally:
        sqlalchemy.event.remove(*listener)


def statements():
    return _statements


def cpu_seconds():
    return time.process_time()


def report_interval():
    return CONF.periodic_interval
