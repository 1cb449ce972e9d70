"""Builds our objects for one of Nova's drivers."""

from typing import Any

from nova import conf

from accel_lifecycle.cloud import credentials
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.cloud.notifier import Notifier
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.cloud.service import Service
from accel_lifecycle.compute.nova.address_spaces import AddressSpaces
from accel_lifecycle.compute.nova.allocations import Allocations
from accel_lifecycle.compute.nova.desktops import Desktops
from accel_lifecycle.compute.nova.guest_starts import GuestStarts
from accel_lifecycle.compute.nova.host_mark import HostMark
from accel_lifecycle.compute.nova.hypervisor import Libvirt
from accel_lifecycle.compute.nova.live_endpoints import Endpoints, EndpointTraits
from accel_lifecycle.compute.nova.live_migration import LiveMigrations
from accel_lifecycle.compute.nova.lost_allocations import LostAllocations
from accel_lifecycle.compute.nova.numa import Numa
from accel_lifecycle.compute.nova.report_client import ReportClientProxy
from accel_lifecycle.compute.nova.requests import Requests
from accel_lifecycle.compute.nova.resize import ResizeDestination, ResizeSource
from accel_lifecycle.compute.nova.servers import NovaServers
from accel_lifecycle.compute.nova.stats import Stats
from accel_lifecycle.compute.nova.steering import Steering
from accel_lifecycle.compute.nova.suspends import Suspends
from accel_lifecycle.compute.nova.takeover import Takeover
from accel_lifecycle.compute.nova.topologies import Topologies
from accel_lifecycle.compute.nova.tracker_claims import TrackerClaims
from accel_lifecycle.compute.wiring import Wiring
from accel_lifecycle.conf.nova_devices import NovaDevices
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.handover import Handover
from accel_lifecycle.state.notes import Notes


class Components:
    def __init__(self, driver: Any) -> None:
        self.settings = settings = Settings.load(conf.CONF, _nova_devices(driver))
        timeout = settings.request_timeout
        self.placement = placement = Placement(
            Service('Placement', lambda: ReportClientProxy(driver), timeout)
        )
        cyborg = Cyborg(credentials.service(conf.CONF, 'Cyborg', timeout))
        libvirt = Libvirt(
            driver, settings.device_timeout, autostart=not settings.has_vgpu_schedulers
        )
        inventory = HostInventory(settings, Notes(settings.state_path / 'compute'))
        self.allocations = allocations = Allocations(driver, placement, inventory)
        self.servers = servers = NovaServers(
            driver, settings.host, allocations, placement
        )
        self.mark = HostMark(driver, placement, inventory.conditions)

        wiring = Wiring(
            inventory=inventory,
            hypervisor=libvirt,
            servers=servers,
            placement=placement,
            cyborg=cyborg,
            glance=credentials.service(conf.CONF, 'Glance', timeout),
            listener=Notifier(conf.CONF, settings.host).notify,
            save_summary=lambda: self.stats.save(),
            is_abandoned=self.mark.is_abandoned,
        )
        self.stats: Stats = Stats(driver, inventory, allocations, wiring.summary)
        life, locks = wiring.lifecycle, wiring.lifecycle.locks
        self.inventory = inventory
        self.ledger, self.claims = inventory.ledger, life.claims
        self.partitions = life.partitions
        self.operations = operations = wiring.operations
        self.periodic = wiring.periodic
        requests = Requests(inventory, placement, libvirt, servers, Numa(driver))
        spaces = AddressSpaces(driver, settings.sysfs_root)
        topologies = Topologies(driver, settings.sysfs_root)
        desktops = Desktops(inventory, libvirt)
        self.lost = LostAllocations(inventory, libvirt, locks, placement, servers)
        self.takeover = Takeover(
            driver=driver,
            inventory=inventory,
            placement=placement,
            servers=servers,
            locks=locks,
            drains=life.drains,
            handover=Handover(
                inventory, libvirt, life.claims, life.reclaims, life.partitions
            ),
            publisher=wiring.publisher,
        )
        self.starts = GuestStarts(
            inventory,
            life.claims,
            operations,
            requests,
            servers,
            self.lost,
            spaces,
            topologies,
            desktops,
            # The address space depends on the layout.
            edits=[desktops.edit, topologies.lay_out, spaces.widen],
        )
        endpoints = Endpoints(driver, inventory)
        self.endpoint_traits = EndpointTraits(endpoints, spaces, desktops, placement)
        self.live_migrations = LiveMigrations(
            inventory, life.health, self.starts, servers, endpoints
        )
        self.suspends = Suspends(driver, inventory)
        self.steering = Steering(driver, allocations, locks, wiring.selector)
        self.tracker_claims = TrackerClaims(driver, self.stats, self.steering)
        self.resize_source = ResizeSource(settings, placement, allocations, operations)
        self.resize_destination = ResizeDestination(
            driver,
            settings,
            locks,
            wiring.selector,
            requests,
            spaces,
            topologies,
            desktops,
        )


def _nova_devices(driver: Any) -> NovaDevices:
    parents = driver.pgpu_type_mapping
    return NovaDevices.parse(
        conf.CONF.pci.device_spec,
        {
            type_id: [address for address in parents if parents[address] == type_id]
            for type_id in driver.supported_vgpu_types
        },
        # Only a Nova that knows exclude_list gives up the devices in it.
        getattr(conf.CONF.pci, 'exclude_list', None) or (),
        getattr(conf.CONF.pci, 'group_spec', None) or (),
    )
