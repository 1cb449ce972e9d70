"""The first ``discover()`` of a new agent, which has no state on disk."""

import contextlib
import functools
import os
import shutil
from unittest import mock

from accel_lifecycle.tests.bench import hosts, rows, sampling

ROUNDS = 21


def measure(host):
    stock, one, three, bare = sampling.in_new_process(_time, config_files(host))
    target = rows.times_less(10)
    yield rows.Row('First discover(), vGPU driver', 'ms', stock, one, target)
    yield rows.Row('First discover(), all three drivers', 'ms', stock, three, target)
    yield rows.Row("The vGPU driver's reads of sysfs alone", 'ms', stock, bare)


def config_files(host):
    """The host's own file, and one for Cyborg's NVIDIA driver."""
    path = host.machine.folder / 'stock.conf'
    sections = hosts.stock_options(hosts.TYPE, hosts.vfs(host.machine))
    with path.open('w') as file:
        for section, values in sections.items():
            print(f'[{section}]', *map(' = '.join, values.items()), sep='\n', file=file)
    return host.config_file, path


def _time(files):
    from cyborg.accelerator.drivers.gpu.nvidia.driver import NVIDIAGPUDriver
    from cyborg.conf import CONF

    from accel_lifecycle.agent import drivers
    from accel_lifecycle.tests.bench import cyborg_side

    def first(expected, *classes):
        shutil.rmtree(CONF.accel_lifecycle.state_path, ignore_errors=True)
        built, found = [each() for each in classes], []
        cost = sampling.cpu_ms(lambda: found.extend(each.discover() for each in built))
        assert sum(map(len, found)) == expected, found
        return cost

    ours = drivers.VgpuDriver, drivers.FpgaDriver, drivers.PciDriver
    cyborg_side.configure(*files)
    reads = _record(ours[0]().discover, CONF.accel_lifecycle.sysfs_root)
    with cyborg_side.own_driver():
        return sampling.in_turns(
            ROUNDS,
            # Stock reports each VF, and the card as well.
            functools.partial(first, hosts.GPUS * 33, NVIDIAGPUDriver),
            functools.partial(first, hosts.GPUS, ours[0]),
            functools.partial(first, hosts.GPUS, *ours),
            functools.partial(sampling.cpu_ms, lambda: _replay(reads)),
        )


def _record(function, root):
    """The system calls that a function makes under a folder, as (name, path)."""
    with contextlib.ExitStack() as stack:
        spies = {
            name: stack.enter_context(
                mock.patch.object(os, name, wraps=getattr(os, name))
            )
            for name in ('listdir', 'open', 'readlink', 'stat')
        }
        function()
    calls = [(n, str(c.args[0])) for n, spy in spies.items() for c in spy.mock_calls]
    return [(name, path) for name, path in calls if path.startswith(root)]


def _replay(calls):
    for name, path in calls:
        try:
            if name == 'open':
                descriptor = os.open(path, os.O_RDONLY)
                os.read(descriptor, 4096)
                os.close(descriptor)
            else:
                getattr(os, name)(path)
        except FileNotFoundError:
            continue
