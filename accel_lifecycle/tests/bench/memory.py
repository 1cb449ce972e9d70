"""Resident memory of each service's code, without ours and with it at work."""

import importlib
import os
import pathlib

from accel_lifecycle.tests.bench import discover, rows, sampling


def measure(host):
    files = discover.config_files(host)
    target = rows.added_under(30, 'MB')
    for service, run in (('nova-compute', _compute), ('cyborg-agent', _agent)):
        before, after = sampling.in_new_process(run, files)
        yield rows.Row(f'Memory, {service}', 'MB', before, after, target)


def _resident_mb():
    pages = int(pathlib.Path('/proc/self/statm').read_text().split()[1])
    return pages * os.sysconf('SC_PAGE_SIZE') / 1e6


def _compute(files):
    for name in ('nova.config', 'nova.objects'):
        module = importlib.import_module(name)
    module.register_all()
    for name in ('nova.compute.manager', 'nova.virt.libvirt.driver'):
        importlib.import_module(name)
    before = _resident_mb()

    from nova.conf import CONF

    from accel_lifecycle.conf.settings import Settings
    from accel_lifecycle.inventory.capacity import HostInventory

    for name in (
        'accel_lifecycle.compute.driver',
        'cattrs',
        'openstack.connection',
        'pyudev',
    ):
        importlib.import_module(name)
    for service in ('accelerator.v2', 'placement.v1', 'image.v2'):
        importlib.import_module(f'openstack.{service}._proxy')
    CONF([], default_config_files=[files[0]], default_config_dirs=[], use_env=False)
    settings = Settings.load(CONF)
    assert HostInventory(settings, {}).capacity()
    return before, _resident_mb()


def _agent(files):
    importlib.import_module('cyborg.agent.manager')
    from accel_lifecycle.tests.bench import cyborg_side

    cyborg_side.configure(*files)
    before = _resident_mb()

    from accel_lifecycle.agent import drivers

    importlib.import_module('pyudev')
    built = drivers.VgpuDriver(), drivers.FpgaDriver(), drivers.PciDriver()
    assert [device for driver in built for device in driver.discover()]
    return before, _resident_mb()
