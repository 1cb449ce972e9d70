"""Each command and each page of Horizon at 50 and 500 hosts, on the real services.

One host is booted in the usual way. The others are copies of its rows in Nova's and
Placement's databases.
"""

import contextlib
import functools
from importlib import util
import os
import statistics
import sys
import time
from unittest import mock
import uuid

import openstack
import psutil

from accel_lifecycle import api
from accel_lifecycle.model.provider import direct_provider_uuid
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.cloud import operator
from accel_lifecycle.sim.demo import horizon
from accel_lifecycle.tests import browsing
from accel_lifecycle.tests.bench import rows, sampling
from accel_lifecycle.tests.functional import kinds

SIZES = 50, 500
CARDS = [f'0000:{bus}:00.0' for bus in ('04', '41', '82', 'c1')]
# A measure is repeated so often, or until it has taken so many milliseconds.
ROUNDS, ENOUGH = 3, 2000

_TABLES = {
    'placement': 'resource_providers inventories resource_provider_traits consumers '
    'allocations',
    'cell1': 'services compute_nodes instances instance_extra instance_info_caches '
    'instance_system_metadata',
    'api': 'host_mappings instance_mappings',
}
_IDS = (
    'id',
    'compute_id',
    'service_id',
    'resource_provider_id',
    'root_provider_id',
    'parent_provider_id',
)


def measure(cloud):
    host = cloud.add_host(
        *map(hardware.t4, CARDS), device_spec=[kinds.POOL_SPEC], drivers=()
    )
    for size in kinds.SMALL, kinds.HALF:
        specs = {f'resources:{size}': '1', 'trait:OWNER_NOVA': 'required'}
        cloud.boot(flavor := cloud.create_flavor(specs), host)
    copy = _copier(cloud, host.name)
    config = openstack.config.OpenStackConfig(
        config_files=[str(operator.write_clouds_yaml(cloud))], load_envvars=False
    )
    connection = openstack.connection.Connection(config=config.get_one('sim'))

    with contextlib.ExitStack() as stack:
        work = _commands(api.Inspector(connection), host.name, flavor)
        if util.find_spec('openstack_dashboard'):
            # A busy machine must not cut a page short.
            patient = {'ACCEL_LIFECYCLE_DEMO_TIMEOUT': '3600'}
            stack.enter_context(mock.patch.dict(os.environ, patient))
            work |= _pages(stack.enter_context(horizon.running(cloud, lambda: None)))
        else:
            print(
                'Horizon is not installed, so its pages are left out', file=sys.stderr
            )
        for warm_up in work.values():
            warm_up()
        results = []
        for done, size in zip((1, *SIZES), SIZES, strict=False):
            copy(range(done, size))
            results.append({name: _cost(cloud, each) for name, each in work.items()})
    for name in work:
        (ms, calls), (more_ms, more_calls) = (each[name] for each in results)
        target = rows.times_at_most(2 if name == 'Cards page' else 12)
        name = f'{name}, {SIZES[1]} hosts against {SIZES[0]}'
        yield rows.Row(name, 'ms', ms, more_ms, target)
        yield rows.Row(f'{name}: Placement', 'calls', calls, more_calls)


def _commands(inspector, host, flavor):
    def complete(query, *args, **options):
        found = query(*args, **options)
        assert not any(each.failed for each in found.unchecked), found.unchecked
        assert not getattr(found, 'findings', ()), found.findings

    def drain_and_undrain():
        orders = inspector.drain(host, CARDS[0], reason='x') + inspector.undrain(host)
        assert 'failed' not in [each.outcome for each in orders], orders

    names = 'status', 'who', 'audit', 'usage', 'capacity', 'adopt'
    return {
        **{f'`{n}`': functools.partial(complete, getattr(inspector, n)) for n in names},
        '`why`': lambda: complete(inspector.why, flavor),
        '`flavors`': inspector.flavors,
        '`status HOST`': lambda: complete(inspector.status, host),
        '`drain` and `undrain`': drain_and_undrain,
        '`drain --dry-run`': lambda: list(inspector.move(host, dry_run=True)),
        '`abandon --dry-run`': lambda: inspector.abandon(host, dry_run=True),
    }


def _pages(url):
    session = browsing.log_in(url, 'admin', 'simulated')

    def get(path):
        page = session.get(url + path)
        assert page.url == url + path and page.ok, page
        assert 'accel-warning' not in page.text, 'A service has failed'

    size = 'zone=nova&kind=size&name=grid-t4-4c&owner=nova'
    paths = {
        'Cards page': '',
        'Capacity page': 'capacity/',
        "A size's hosts": f'capacity/hosts/?{size}',
        'Findings page': 'findings/',
    }
    return {name: functools.partial(get, path) for name, path in paths.items()}


def _cost(cloud, work):
    """Return the CPU time of the client and all services, and Placement's calls."""

    def clock():
        children = (each.cpu_times() for each in psutil.Process().children(True))
        return time.process_time() + sum(each.user + each.system for each in children)

    times = []
    while len(times) < ROUNDS and sum(times) < ENOUGH:
        cloud.placement.tap.forget_calls()
        times.append(sampling.cpu_ms(work, clock))
    return statistics.median_low(times), len(cloud.placement.tap.calls())


def _copier(cloud, host):
    """Return a function that adds numbered copies of the cloud's one host."""
    databases = {'placement': cloud.placement._database, **cloud.nova._databases}
    originals = {
        (name, table): [
            row
            for row in databases[name].query(f'SELECT * FROM {table}')
            if row.get('binary', 'nova-compute') == 'nova-compute'
        ]
        for name, tables in _TABLES.items()
        for table in tables.split()
    }
    uuids = {
        row['uuid'] for found in originals.values() for row in found if 'uuid' in row
    }
    cards = cloud.placement.device_providers()

    def add(number):
        name = f'host{number:03}'
        new = {old: str(uuid.uuid4()) for old in uuids} | {host: name}
        for old, card in cards.items():
            new[old] = old.replace(host, name)
            new[card.uuid] = direct_provider_uuid(new[old])

        def copied(column, value):
            is_id = column in _IDS and value is not None
            return value + number * 10_000 if is_id else new.get(value, value)

        for key, found in originals.items():
            for row in found:
                yield key, [copied(*each) for each in row.items()]

    def copy(numbers):
        with contextlib.ExitStack() as stack:
            open_ = {n: stack.enter_context(databases[n]._connect()) for n in _TABLES}
            for number in numbers:
                for (name, table), values in add(number):
                    marks = ', '.join('?' * len(values))
                    open_[name].execute(f'INSERT INTO {table} VALUES ({marks})', values)
            for connection in open_.values():
                connection.commit()

    return copy
