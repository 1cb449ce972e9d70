"""What the boot and delete of a server with no accelerator call and write."""

import collections

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.bench import rows, servers
from accel_lifecycle.tests.functional import kinds


def measure(cloud):
    pair = [
        cloud.add_host(
            hardware.t4(kinds.T4),
            hardware.inspur_fpga(kinds.FPGA),
            nova_vgpus={kinds.TYPE: [kinds.T4]},
            device_spec=[kinds.FPGA_SPEC],
            stock=stock,
        )
        for stock in (True, False)
    ]
    flavor = cloud.create_flavor()
    for host in pair:
        host.run_periodic_tasks('update_available_resource')
        servers.boot_and_delete(cloud, flavor, host)

    stock, ours = (_count(cloud, flavor, host) for host in pair)
    for what in ('calls to libvirt', 'calls to Placement', 'calls to Cyborg', 'writes'):
        yield rows.Row(
            f'Plain server, {what}', '', stock[what], ours[what], rows.NO_MORE
        )


def _count(cloud, flavor, host):
    taps = {
        'calls to libvirt': host.libvirt.tap,
        'calls to Placement': cloud.placement.tap,
        'calls to Cyborg': cloud.cyborg.tap,
    }
    for tap in taps.values():
        tap.forget_calls()
    before = _written(host)
    servers.boot_and_delete(cloud, flavor, host)
    counts = collections.Counter({name: len(tap.calls()) for name, tap in taps.items()})
    counts['writes'] = len(_written(host) - before)
    return counts


def _written(host):
    """Marks that each write to sysfs or to our state leaves."""
    paths = host.state_path, *host.state_path.rglob('*')
    return {
        *range(len(host.machine.writes)),
        *((path, path.stat().st_mtime_ns) for path in paths),
    }
