"""Nova's real scheduler, over hosts and a Placement that are stand-ins in memory.

A host has real slot maps, chooses with the real allocator and publishes its summary.
"""

import dataclasses
import functools
import tempfile
import types
from unittest import mock
import uuid

from nova import conf, context, objects
from nova.scheduler import host_manager, manager

from accel_lifecycle.conf import scheduler as options
from accel_lifecycle.inventory import allocator
from accel_lifecycle.model import summary
from accel_lifecycle.model.provider import direct_provider_uuid
from accel_lifecycle.sim import bench

objects.register_all()

_CELL = str(uuid.UUID(int=1))
_SPREADERS = [f'{each}_weight_multiplier' for each in ('ram', 'cpu', 'disk')]
#: The options of [filter_scheduler] that differ from Nova's defaults.
DEFAULTS = {name: [*names] for name, names in vars(options.Plugins()).items()}
STACKING = DEFAULTS | dict.fromkeys(_SPREADERS, -1)
OURS = vars(options.Plugins().with_ours())


def slot_maps(cards, spec):
    """By provider, the slot maps that the product reads from simulated cards."""
    with tempfile.TemporaryDirectory(prefix='accel-lifecycle-') as folder:
        host = bench.Bench(folder)
        host.machine.plug(*cards)
        host.configure(spec | {'owner': 'nova'})
        with host.machine.intercept_libraries():
            host.lifecycle.partitions.refresh()
        return {card: found.slot_map for card, found in host.capacity().items()}


def numa_nodes(*free):
    """A host's topology, with so many of each node's 16 dedicated CPUs free."""
    cells = []
    for node, count in enumerate(free):
        cpus = range(16 * node, 16 * node + 16)
        pages = objects.NUMAPagesTopology(size_kb=4, total=1 << 26, used=0, reserved=0)
        cell = objects.NUMACell(
            id=node,
            cpuset=set(),
            pcpuset={*cpus},
            pinned_cpus={*cpus[count:]},
            siblings=[{cpu} for cpu in cpus],
            memory=1 << 18,
            mempages=[pages],
            cpu_usage=0,
            memory_usage=0,
            socket=node,
        )
        cells.append(cell)
    return objects.NUMATopology(cells=cells)


@dataclasses.dataclass(frozen=True)
class Flavor:
    #: No size makes a plain server.
    size: str = ''
    amount: int = 1
    gigabytes: int = 4

    @property
    def resources(self):
        """Its CPUs and its disk follow its memory."""
        gb = self.gigabytes
        return {'MEMORY_MB': gb * 1024, 'VCPU': max(1, gb // 8), 'DISK_GB': gb * 4}

    def spec(self, **fields):
        own = self.resources
        flavor = objects.Flavor(
            vcpus=own['VCPU'],
            memory_mb=own['MEMORY_MB'],
            root_gb=own['DISK_GB'],
            ephemeral_gb=0,
            extra_specs={f'resources:{self.size}': self.amount} if self.size else {},
        )
        unset = 'ignore_hosts', 'force_hosts', 'force_nodes', 'requested_destination'
        unset += 'instance_group', 'numa_topology', 'pci_requests'
        return objects.RequestSpec(
            flavor=flavor,
            image=objects.ImageMeta(properties=objects.ImageMetaProps()),
            instance_uuid=_CELL,
            project_id='project',
            user_id='user',
            requested_resources=[],
            scheduler_hints={},
            **dict.fromkeys(unset) | fields,
        )


class Host:
    def __init__(self, name, cards=None, gigabytes=512):
        self.name, self.uuid = name, str(uuid.uuid5(uuid.NAMESPACE_DNS, name))
        self.total = Flavor(gigabytes=gigabytes).resources
        self.used = dict.fromkeys(self.total, 0)
        self._empty = {
            direct_provider_uuid(f'{name}_{card}'): slot_map
            for card, slot_map in (cards or {}).items()
        }
        self.slot_maps = dict(self._empty)
        self._described = {p: summary.describe(each) for p, each in self._empty.items()}
        #: By server, its flavor and any assignment.
        self.guests = {}
        self.aggregates, self.numa_topology, self.stats = [], None, {}
        self._changed()

    def candidates(self, flavor):
        """What Placement offers, with Nova's allocation ratios."""
        for name, amount in flavor.resources.items():
            if self.used[name] + amount > self.total[name] * (
                4 if name == 'VCPU' else 1
            ):
                return []
        parts = [
            {provider: {'resources': {flavor.size: flavor.amount}}}
            for provider, slot_map in self.slot_maps.items()
            if slot_map.room(flavor.size) >= flavor.amount
        ]
        own = {self.uuid: {'resources': flavor.resources}}
        return [
            {'allocations': own | part, 'mappings': {'': [*own, *part]}}
            for part in (parts if flavor.size else [{}])
        ]

    def start(self, flavor, server=None, on=None):
        """:param on: the only provider that it may have."""
        assignment, server = None, server or str(uuid.uuid4())
        if flavor.size:
            cards = frozenset([on] if on else self.slot_maps)
            demand = allocator.Demand(flavor.size, flavor.amount, min(cards), cards)
            (assignment,) = allocator.best(self.slot_maps, [demand]).assignments
        self.guests[server] = flavor, assignment
        self._count(flavor, assignment, 1)
        return self

    def delete(self, server):
        self._count(*self.guests.pop(server), -1)

    def _count(self, flavor, assignment, sign):
        for name, amount in flavor.resources.items():
            self.used[name] += sign * amount
        if assignment:
            card = assignment.provider
            there = (a for _, a in self.guests.values() if a and a.provider == card)
            slots = (slot for each in there for slot in each.slots)
            self.slot_maps[card] = found = functools.reduce(
                lambda slot_map, slot: slot_map.taking(slot), slots, self._empty[card]
            )
            self._described[card] = summary.describe(found)
        self._changed()

    def _changed(self):
        self.stats['num_instances'] = str(len(self.guests))
        self.stats[summary.KEY] = summary.encode(self._described)
        vars(self).pop('node', None)

    @functools.cached_property
    def node(self):
        """Its record in Nova's database."""
        total, used = self.total, self.used
        return objects.ComputeNode(
            uuid=self.uuid,
            host=self.name,
            hypervisor_hostname=self.name,
            memory_mb=total['MEMORY_MB'],
            free_ram_mb=total['MEMORY_MB'] - used['MEMORY_MB'],
            local_gb=total['DISK_GB'],
            local_gb_used=used['DISK_GB'],
            free_disk_gb=total['DISK_GB'] - used['DISK_GB'],
            vcpus=total['VCPU'],
            vcpus_used=used['VCPU'],
            stats=self.stats,
            numa_topology=self.numa_topology and self.numa_topology._to_json(),
            hypervisor_type='QEMU',
            hypervisor_version=9000000,
            supported_hv_specs=[objects.HVSpec.from_list(['x86_64', 'kvm', 'hvm'])],
            cpu_allocation_ratio=4,
            ram_allocation_ratio=1,
            disk_allocation_ratio=1,
            metrics='[]',
            cpu_info='',
            **dict.fromkeys(
                ('disk_available_least', 'updated_at', 'pci_device_pools', 'host_ip')
            ),
        )


class Scheduler:
    """Loads Nova's filters and weighers by the options, which hold inside ``with``."""

    def __init__(self, hosts, settings):
        self.hosts, self._settings = {host.name: host for host in hosts}, settings

    def __enter__(self):
        options.register_opts(conf.CONF)
        for name, value in self._settings.items():
            conf.CONF.set_override(name, value, options.GROUP)
        steps = 'refresh_cells_caches', '_init_aggregates', '_init_instance_info'
        with mock.patch.multiple(
            host_manager.HostManager, **dict.fromkeys(steps, mock.DEFAULT)
        ):
            hosts = host_manager.HostManager()
        hosts.filter_obj_map['ComputeFilter'].servicegroup_api = types.SimpleNamespace(
            service_is_up=lambda service: True
        )
        hosts._get_aggregates_info = lambda name: self.hosts[name].aggregates
        hosts._get_instance_info = lambda _, node: {**self.hosts[node.host].guests}
        self._manager = object.__new__(manager.SchedulerManager)
        self._manager.host_manager = hosts
        return self

    def __exit__(self, *exc_info):
        for name in self._settings:
            conf.CONF.clear_override(name, options.GROUP)

    def offers(self, flavor):
        """By each host that has any, its candidates."""
        found = {host: host.candidates(flavor) for host in self.hosts.values()}
        return {host: candidates for host, candidates in found.items() if candidates}

    def request(self, spec, offers, servers=(_CELL,), claim=lambda candidate: True):
        """Run all of a request but the calls. Return each server's Selections."""
        nodes = {_CELL: [host.node for host in offers]}
        services = {host.name: {'disabled': False} for host in offers}
        hosts = self._manager.host_manager
        self._manager._get_all_host_states = lambda *_: hosts._get_host_states(
            None, nodes, services
        )
        self._manager._cleanup_allocations = lambda *_: None
        client = types.SimpleNamespace(
            claim_resources=lambda _, server, candidate, *a, **k: claim(candidate)
        )
        by_uuid = {host.uuid: candidates for host, candidates in offers.items()}
        with mock.patch.object(
            manager.SchedulerManager, 'placement_client', client, create=True
        ):
            admin = context.get_admin_context()
            return self._manager._schedule(
                admin, spec, servers, by_uuid, {}, '1.36', True
            )

    def best(self, flavor, spec):
        """Only filter and weigh, which is quicker. Return the first host, or None."""
        states = []
        for host, candidates in self.offers(flavor).items():
            state = host_manager.HostState(host.name, host.name, _CELL)
            state._update_from_compute_node(host.node)
            state.service, state.allocation_candidates = {'disabled': False}, candidates
            state.aggregates, state.instances = host.aggregates, host.guests
            states.append(state)
        ranked = states and self._manager._get_sorted_hosts(spec, states, 0)
        return self.hosts[ranked[0].host] if ranked else None
