"""Turns what Nova knows of a server into a :class:`Request` for the hooks."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import functools
from typing import Any

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.cyborg import ArqRecord
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.hooks.base import Request
from accel_lifecycle.compute.nova.hypervisor import Libvirt
from accel_lifecycle.compute.nova.numa import Numa
from accel_lifecycle.compute.nova.servers import NovaServers
from accel_lifecycle.compute.operations import OperationKind
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.flavor import Flavor
from accel_lifecycle.model.numa import Affinity

LOG = logging.getLogger(__name__)

_ACCELERATOR_PORTS = ('accelerator-direct', 'accelerator-direct-physical')


@dataclasses.dataclass(frozen=True)
class Start:
    """Says how a guest comes to start, in Nova's terms."""

    kind: OperationKind
    _: dataclasses.KW_ONLY
    #: What Nova passed to the driver, for a guest that is new here. It is empty if
    #: Placement failed Nova. None for a guest that has been running here.
    allocations: Mapping[str, Any] | None = None
    accel_info: Sequence[Mapping[str, Any]] | None = None
    network_info: Any = ()
    #: The move is on this host, so the devices of both flavors are here.
    on_one_host: bool = False
    #: The UUID of the migration that is being reverted.
    reverting: str = ''
    #: The guest keeps the devices that it has, whatever Placement says.
    resuming: bool = False
    #: An earlier try may have moved the allocation, so Placement must be asked.
    is_rewritten: bool = False

    @property
    def is_restart(self) -> bool:
        return self.allocations is None and not self.reverting

    @property
    def wants_what_it_had(self) -> bool:
        """Return whether the guest's last devices on this host are right for it now."""
        if self.reverting:
            return not self.on_one_host
        return self.is_restart or self.kind is OperationKind.REBUILD

    @functools.cached_property
    def has_accelerator_port(self) -> bool:
        return any(
            v.get('vnic_type') in _ACCELERATOR_PORTS for v in self.network_info or ()
        )


class Requests:
    def __init__(
        self,
        inventory: HostInventory,
        placement: Placement,
        libvirt: Libvirt,
        servers: NovaServers,
        numa: Numa,
    ) -> None:
        self._settings, self._ledger = inventory.settings, inventory.ledger
        self._placement = placement
        self._allocations = servers.allocations
        self._libvirt = libvirt
        self._numa = numa
        self._servers = servers

    def make(self, instance: Any, start: Start) -> Request | None:
        """Return the request, or with no call None for a server with no accelerator."""
        server = instance.uuid
        flavors = _flavors(instance, start)
        is_plain = not (
            any(map(self._allocations.may_need_devices, flavors))
            # A damaged ledger must not stop the servers that have no accelerator.
            or server in self._ledger.readable().servers
        )
        try:
            allocation = retries.call(
                lambda: self._allocation(server, start, flavors, is_plain)
            )
        except errors.CloudError as error:
            allocation = self._without_placement(server, start, flavors[0], error)
        if is_plain and not (allocation and allocation.totals):
            return None
        flavor = _fitting(flavors, allocation)
        if flavor is None and start.is_restart and self._claims_of(server):
            # A crash in mid-resize leaves the old guest with the new allocation.
            allocation = None
        return Request(
            server=server,
            project_id=instance.project_id,
            flavor=flavor or flavors[-1],
            allocation=allocation,
            arqs=tuple(map(ArqRecord.parse, start.accel_info or ())),
            domain=self._libvirt.domain(server),
            resuming=start.resuming,
            incoming=start.kind is OperationKind.LIVE_MIGRATION,
            affinity=self._affinity(instance, start, allocation),
        )

    def of_move(self, instance: Any) -> Request | None:
        """Return the request for a migration that Nova has just claimed here."""
        flavor = Flavor.parse(instance.new_flavor.extra_specs)
        if not self._allocations.may_need_devices(flavor):
            return None
        topology = instance.migration_context.new_numa_topology
        raw = self._placement.allocations(instance.uuid)
        return Request(
            server=instance.uuid,
            project_id=instance.project_id,
            flavor=flavor,
            allocation=self._allocations.here(raw),
            affinity=self._numa.affinity(instance, instance.new_flavor, topology),
        )

    def _claims_of(self, server: str) -> list[Claim]:
        return self._ledger.read().of(server).held

    def _affinity(
        self, instance: Any, start: Start, allocation: Allocation | None
    ) -> Affinity:
        if not (allocation and allocation.cards and self._settings.has_choices):
            return Affinity()
        topology = instance.numa_topology
        is_incoming = start.kind is OperationKind.LIVE_MIGRATION
        if topology and is_incoming and instance.migration_context:
            # Until the guest has arrived, its own topology is that on the source.
            topology = instance.migration_context.new_numa_topology
        found = self._numa.affinity(instance, instance.flavor, topology)
        # A guest that has been running here is better off on a far card than stopped.
        return found if start.allocations else Affinity(found.nodes)

    def _allocation(
        self, server: str, start: Start, flavors: Sequence[Flavor], is_plain: bool
    ) -> Allocation | None:
        if start.allocations and not start.is_rewritten:
            return self._allocations.here(start.allocations)
        if (is_plain and not start.allocations) or (
            start.resuming and self._claims_of(server)
        ):
            return None
        first = None
        for consumer in self._consumers(server, start):
            raw = self._placement.allocations(consumer)
            if self._allocations.reaches_here(raw):
                allocation = self._allocations.here(raw)
                if _fitting(flavors, allocation):
                    return allocation
                first = first or allocation
        return first

    def _consumers(self, server: str, start: Start) -> Iterator[str]:
        """Yield the consumers that may have its allocation, its migrations included."""
        if start.reverting:
            yield start.reverting
        yield server
        if start.is_restart:
            yield from self._servers.moves_from_here(server)

    def _without_placement(
        self, server: str, start: Start, flavor: Flavor, error: errors.CloudError
    ) -> Allocation | None:
        """Do without Placement wherever Nova's own driver would."""
        if start.accel_info or (
            start.wants_what_it_had and self._has_devices(server, flavor)
        ):
            LOG.warning('Server %s keeps the devices that it has: %s', server, error)
            return None
        if start.allocations and not start.is_rewritten:
            # An evacuated server is also allocated the cards of its old host.
            known = self._allocations.known_here(start.allocations)
            if known.totals and _fits(flavor, known):
                return known
        if self._allocations.may_need_devices(flavor):
            raise error
        return Allocation()

    def _has_devices(self, server: str, flavor: Flavor) -> bool:
        """Return whether this host knows them without asking the cloud."""
        if flavor.movable_profile:
            content = self._ledger.read().of(server)
            return any(binding.usable for binding in content.bindings)
        return bool(self._claims_of(server) or self._libvirt.domain(server))


def flavor_of(instance: Any) -> Flavor:
    return Flavor.parse(instance.flavor.extra_specs)


def _flavors(instance: Any, start: Start) -> list[Flavor]:
    """Return the flavors that the allocation may be for, the likeliest first.

    When a resize fails on the destination, Nova puts the old flavor back but keeps
    the new one's allocation.
    """
    names = ['flavor']
    if not start.reverting and all(
        instance.obj_attr_is_set(name) and instance[name]
        for name in ('old_flavor', 'new_flavor')
    ):
        names.insert(0, 'new_flavor')
    return [Flavor.parse(instance[name].extra_specs) for name in names]


def _fitting(flavors: Sequence[Flavor], allocation: Allocation | None) -> Flavor | None:
    return next((flavor for flavor in flavors if _fits(flavor, allocation)), None)


def _fits(flavor: Flavor, allocation: Allocation | None) -> bool:
    if allocation is None:
        return False
    if flavor.cyborg_profile:
        # Its amounts are in the profile, and Nova never resizes such a server.
        return True
    totals = allocation.totals
    wanted = {
        name: amount
        for name, amount in flavor.resources.items()
        if name in totals or not name.startswith('CUSTOM_')
    }
    return wanted == totals and bool(flavor.profile) == bool(allocation.cyborg)
