"""Discovery, reconcile and the queries at their usual size, and at ten times that."""

import functools
import os
import tempfile
import types
import uuid

from accel_lifecycle import api
from accel_lifecycle.compute.wiring import Wiring
from accel_lifecycle.inventory import reporting
from accel_lifecycle.model.offer import Family
from accel_lifecycle.model.provider import Provider, provider_name
from accel_lifecycle.tests.bench import hosts, rows, sampling
from accel_lifecycle.tests.unit.api import fake

ROUNDS = 7
GUESTS_PER_CARD = 4
HOSTS = 100
SERVERS_PER_HOST = 10


def measure(host):
    # On a disk, making and removing the large host takes longer than all the rest.
    memory = '/dev/shm' if os.access('/dev/shm', os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix='accel-lifecycle-', dir=memory) as folder:
        both = [hosts.usual(f'{folder}/{times}', times) for times in (1, 10)]
        yield from compare('Discovery', *map(_discovery, both))
        yield from compare('Reconcile', *map(_reconcile, both))
    yield from compare('`audit`', _audit(HOSTS), _audit(HOSTS * 10))
    clouds = [fake.Cloud(HOSTS * times, SERVERS_PER_HOST) for times in (1, 10)]
    for name in 'capacity', 'usage', 'flavors':
        queries = (getattr(api.Inspector(cloud), name) for cloud in clouds)
        yield from compare(f'`{name}`', *queries)


def compare(name, *sizes):
    name, target = f'{name}, ten times the size against once', rows.times_at_most(12)
    timers = [functools.partial(sampling.cpu_ms, size) for size in sizes]
    yield rows.Row(f'{name}: time', 'ms', *sampling.in_turns(ROUNDS, *timers), target)
    yield rows.Row(f'{name}: memory', 'KiB', *map(sampling.peak_kib, sizes), target)


def _discovery(host):
    """The agent's work, short of Cyborg's objects."""
    return lambda: [reporting.update({}, host.discovery(), family) for family in Family]


def _reconcile(host):
    """nova-compute's periodic pass, with every hook, over a host that is in order."""
    for address in host.discovery().cards:
        for _ in range(GUESTS_PER_CARD):
            _boot(host, address)
    placement = _Placement(host)
    cyborg = types.SimpleNamespace(disabled_devices=lambda hostname: set(), arqs=list)
    periodic = Wiring(
        inventory=host.inventory,
        hypervisor=host.hypervisor,
        servers=host.servers,
        placement=placement,
        cyborg=cyborg,
        glance=None,
    ).periodic

    def repair():
        placement.asked = 0
        periodic.repair(host.settings.host)
        assert placement.asked == len(placement.offers)

    return repair


def _boot(host, address):
    server, arq = str(uuid.uuid4()), str(uuid.uuid4())
    discovery = host.discovery()
    offer = discovery.offer(address)
    with host.lifecycle.locks.operation(server):
        candidates = discovery.candidates(offer, offer.handles[0], arq)
        host.claims.acquire(server, candidates, 'a vGPU', arq)
        host.start(server)


class _Placement:
    """Has a provider for each card, as the agent would report it."""

    def __init__(self, host):
        self.asked = 0
        self.offers = {}
        for offer in host.discovery().offers():
            name = provider_name(host.settings.host, offer.address)
            identity = str(uuid.uuid3(uuid.NAMESPACE_DNS, name))
            self.offers[Provider(identity, name, 'root')] = offer

    def providers_of(self, node):
        return list(self.offers)

    def set_traits(self, provider, traits, generation, had):
        return True

    def consumers(self, provider):
        return {}, 0

    def traits(self, provider):
        return self.offers[provider].traits

    def inventories(self, provider):
        self.asked += 1
        return {'VGPU': {'total': self.offers[provider].total, 'reserved': 0}}, 0


def _audit(size):
    cloud = fake.Cloud(hosts=size, servers_per_host=SERVERS_PER_HOST)

    def audit():
        cloud.calls.clear()
        result = api.Inspector(cloud).audit()
        assert result.complete and not result.findings, result

    return audit
