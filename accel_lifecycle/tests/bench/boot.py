"""The boot and delete of a server with a vGPU, on a stock host and on one of ours."""

import functools
import time

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.bench import hosts, rows, sampling, servers
from accel_lifecycle.tests.functional.kinds import T4, TYPE, VGPU_SPEC

SIDE = f'{__package__}.cyborg_side'
# Both Cyborg's driver and ours give the card this trait.
GROUP = {'resources:VGPU': '1', 'trait:CUSTOM_NVIDIA_1EB8_T4_4C': 'required'}
ROUNDS = 101


def measure(cloud):
    pair = [
        cloud.add_host(hardware.t4(T4), nova_vgpus={TYPE: [T4]}, stock=stock)
        for stock in (True, False)
    ]
    flavor = cloud.create_flavor({'resources:VGPU': '1'})
    yield from compare("Nova's vGPU", cloud, [flavor] * 2, pair)

    cloud.reset()
    cloud.cyborg.patch(f'{SIDE}:own_driver')
    pair = [
        cloud.add_host(
            hardware.t4(T4),
            stock=True,
            drivers=['nvidia_gpu_driver'],
            cyborg_conf=hosts.stock_options(TYPE, [T4]),
        ),
        cloud.add_host(hardware.t4(T4), device_spec=[VGPU_SPEC]),
    ]
    # Until its periodic task has run, our side would skip its calls to Placement.
    for host in pair:
        host.run_periodic_tasks('update_available_resource')
    flavor = servers.cyborg_flavor(cloud, 'vgpu', GROUP)
    yield from compare("Cyborg's vGPU", cloud, [flavor] * 2, pair)


def compare(name, cloud, flavors, pair, most=1.05):
    def clock():
        return time.process_time() + cloud.cyborg.run(f'{SIDE}:cpu_seconds')

    def cycle(flavor, host):
        assert servers.boot_and_delete(cloud, flavor, host).mdevs

    def calls(one_cycle):
        taps = cloud.placement.tap, cloud.cyborg.tap
        for tap in taps:
            tap.forget_calls()
        one_cycle()
        return sum(len(tap.calls()) for tap in taps)

    cycles = [
        functools.partial(cycle, *each) for each in zip(flavors, pair, strict=True)
    ]
    for warm_up in cycles:
        warm_up()
    timers = [functools.partial(sampling.cpu_ms, each, clock) for each in cycles]
    costs = sampling.in_turns(ROUNDS, *timers)
    name = f'Boot and delete, {name}'
    yield rows.Row(name, 'ms', *costs, rows.times_at_most(most))
    yield rows.Row(f'{name}: Placement and Cyborg', 'calls', *map(calls, cycles))
