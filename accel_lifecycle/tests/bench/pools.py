"""Boots on pools, through real Nova and Placement."""

import functools

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests import training
from accel_lifecycle.tests.bench import boot, rows, sampling, servers
from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.functional.kinds import OTHER_T4, SMALL, T4, TYPE

ROUNDS = 31


def measure(cloud):
    cards = [T4, OTHER_T4]
    stock = cloud.add_host(
        *map(hardware.t4, cards), nova_vgpus={TYPE: cards}, stock=True
    )
    pool = cloud.add_host(
        *map(hardware.t4, cards), device_spec=[kinds.POOL_SPEC], drivers=()
    )
    flavors = [cloud.create_flavor({f'resources:{c}': '1'}) for c in ('VGPU', SMALL)]
    both = cloud, flavors, [stock, pool]
    yield from boot.compare("a pool's empty card against Nova's vGPU", *both, 1.08)

    cloud.placement.tap.forget_calls()
    cloud.boot(flavors[1], pool)
    name = 'Providers written in a boot on a pool, against its cards'
    yield rows.Row(name, '', len(cards), _written(cloud), rows.at_most(1, ''))
    cloud.placement.tap.forget_calls()
    pool.run_periodic_tasks('update_available_resource')
    name = 'Providers written in an unchanged periodic task, against its cards'
    yield rows.Row(name, '', len(cards), _written(cloud), rows.at_most(0, ''))

    cloud.boot(flavors[0], stock)
    yield from boot.compare("a pool's begun card against Nova's vGPU", *both)

    cloud.reset()
    spec = {
        'product_id': '2bb5',
        'owner': 'nova',
        'partitioning': 'cards',
        'bundle': 'h',
    }
    gpus = (hardware.gpu(f'0000:{n}:00.0', '2bb5', driver=None) for n in range(10, 18))
    host = cloud.add_host(*gpus, device_spec=[spec], drivers=())
    one = {'resources:PGPU': '1'}
    yield _against_one('eight GPUs', cloud, host, one, {'resources:PGPU': '8'}, 8)

    cloud.reset()
    cards = training.cards((0, 0, 1, 1), pairs=2)
    host = cloud.add_host(*cards, device_spec=training.SPECS, drivers=())
    name = 'eight GPUs and eight NICs'
    yield _against_one(name, cloud, host, one, training.specs(8), 16)


def _against_one(name, cloud, host, one, many, functions):
    cycles = [
        functools.partial(
            servers.boot_and_delete, cloud, training.flavor(cloud, specs), host
        )
        for specs in (one, many)
    ]
    assert [len(cycle().functions) for cycle in cycles] == [1, functions]
    timers = [functools.partial(sampling.cpu_ms, cycle) for cycle in cycles]
    costs = sampling.in_turns(ROUNDS, *timers)
    name = f'Boot and delete, {name} against one GPU'
    return rows.Row(name, 'ms', *costs, rows.times_at_most(1.5))


def _written(cloud):
    return len(cloud.placement.tap.calls('^(PUT|POST|DELETE) /resource_providers'))
