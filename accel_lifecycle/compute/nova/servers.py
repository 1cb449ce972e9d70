"""Answers from Nova's database and driver about servers and their migrations."""

import collections
from collections.abc import Collection, Iterable
from typing import Any

from nova import context as nova_context
from nova import exception, objects, version
from nova.compute import vm_states

from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.nova.allocations import Allocations
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.device import Domain, Hostdev
from accel_lifecycle.model.flavor import Flavor, has_pci_alias

# Older Novas come with Placement 13, which moves no allocation on a provider that is
# over capacity.
_MOVES_OVER_CAPACITY = 32
_RECENT_SERVERS = 200


class NovaServers:
    def __init__(
        self, driver: Any, host: str, allocations: Allocations, placement: Placement
    ) -> None:
        #: The servers that are between the two halves of a rebuild.
        self.rebuilding: set[str] = set()
        #: By server, the state that Nova had when :meth:`departed` last asked.
        self.last_seen: dict[str, object] = {}
        self._driver = driver
        self._host = host
        self.allocations = allocations
        self._placement = placement

    def is_this_host(self, name: str) -> bool:
        return name in (self._host, self.allocations.node)

    def expected(self) -> set[str]:
        return {*self.rebuilding, *self._driver.instance_claimed_mdevs}

    def expect(self, server: str, mdevs: Iterable[str]) -> None:
        """Note a server that is to come by live migration. Nova drops the note."""
        claimed = self._driver.instance_claimed_mdevs
        claimed[server] = list(dict.fromkeys([*claimed.get(server, ()), *mdevs]))

    def forget(self, server: str) -> None:
        self.rebuilding.discard(server)
        self._driver.instance_claimed_mdevs.pop(server, None)

    def departed(self, servers: Collection[str]) -> set[str]:
        found = instances(servers)
        self.last_seen |= {i.uuid: (i.updated_at, i.vm_state) for i in found}
        deleted = {instance.uuid for instance in found if instance.deleted}
        # A server that has no row was archived, or is hidden in a move between cells.
        gone = {*servers} - {i.uuid for i in found if not self._is_gone(i)}
        return gone and gone - (self.moving().keys() - deleted)

    def staying(self, servers: Collection[str]) -> set[str]:
        return {
            instance.uuid
            for instance in instances(servers)
            if self._is_here(instance) and instance.launched_at
        }

    def project(self, server: str) -> str:
        return next((instance.project_id for instance in instances([server])), '')

    def allocation(self, server: str) -> Allocation:
        return self.allocations.here(self._placement.allocations(server))

    def passthrough(self) -> list[Domain]:
        context, found = nova_context.get_admin_context(), collections.defaultdict(list)
        for node in self._nodes(context):
            for device in objects.PciDeviceList.get_by_compute_node(context, node.id):
                if device.instance_uuid:
                    hostdev = Hostdev(PciAddress.parse(device.address), managed=True)
                    found[device.instance_uuid].append(hostdev)
        return [Domain(server, False, (), (*found[server],)) for server in found]

    def is_new_host(self) -> bool:
        return not self._nodes(nova_context.get_admin_context(read_deleted='yes'))

    def may_have_passed_through(self, since: float) -> bool:
        context = nova_context.get_admin_context(read_deleted='yes')
        moves = objects.MigrationList.get_by_filters(
            context, {'host': self._host}, ['updated_at'], ['desc'], limit=1
        )
        latest = objects.InstanceList.get_by_filters(
            context,
            {'launched_on': self._host},
            sort_key='updated_at',
            limit=_RECENT_SERVERS,
            expected_attrs=['flavor'],
        )
        aliased = (i for i in latest if has_pci_alias(i.flavor.extra_specs))
        times = (each.updated_at for each in (*moves, *aliased))
        return any(each and each.timestamp() >= int(since) for each in times)

    def moving(self) -> dict[str, str]:
        return {move.instance_uuid: move.uuid for move in self.moves()}

    def booting(self, consumers: Collection[str]) -> set[str]:
        return {
            instance.uuid
            for instance in instances(consumers, 'flavor')
            if instance.vm_state in (vm_states.BUILDING, vm_states.SHELVED_OFFLOADED)
            # nova-conductor has bound the ARQs of such a flavor to their providers.
            and not Flavor.parse(instance.flavor.extra_specs).cyborg_profile
        }

    def idle(self, server: str, *fields: str) -> Any:
        """Return the instance if it is on this host with nothing under way, or None."""
        for instance in instances([server], *fields):
            if self._is_here(instance) and not _is_busy(instance):
                return instance
        return None

    def idle_owner(self, server: str) -> tuple[str, str] | None:
        instance = self.idle(server)
        return (instance.project_id, instance.user_id) if instance else None

    def cyborg_profiles(self, consumers: Collection[str]) -> dict[str, str]:
        return {
            instance.uuid: profile
            for instance in instances(consumers, 'flavor')
            if not instance.deleted
            and (profile := Flavor.parse(instance.flavor.extra_specs).cyborg_profile)
        }

    def last_move(self, server: str) -> Any:
        """Return its newest migration to or from this host, or None."""
        return next(iter(_migrations(instance_uuid=server, host=self._host)), None)

    def moves_from_here(self, server: str) -> list[str]:
        """Return the UUIDs of its migrations in any status, the newest first."""
        moves = _migrations(instance_uuid=server, source_compute=self._host)
        return [move.uuid for move in moves]

    def needed_for_moves(self, *, of_all: bool) -> dict[str, int]:
        if int(version.version_string().partition('.')[0]) >= _MOVES_OVER_CAPACITY:
            return {}
        moves = {move.uuid for move in self.moves()}
        node = self.allocations.node
        needed = {}
        for provider in self._placement.providers_of(node) if moves or of_all else ():
            amounts, _ = self._placement.consumers(provider)
            if amounts if of_all else moves & amounts.keys():
                parent = self.allocations.vgpu_parent(provider.name)
                needed[parent or provider.name] = sum(amounts.values())
        return needed

    def moves(self) -> Any:
        """Return Nova's open migrations to or from this host."""
        return objects.MigrationList.get_in_progress_by_host_and_node(
            nova_context.get_admin_context(), self._host, self.allocations.node
        )

    def _nodes(self, context: Any) -> Any:
        try:
            return objects.ComputeNodeList.get_all_by_host(context, self._host)
        except exception.ComputeHostNotFound:
            return []

    def _is_gone(self, instance: Any) -> bool:
        return bool(instance.deleted) or not (
            self._is_here(instance) or _is_busy(instance)
        )

    def _is_here(self, instance: Any) -> bool:
        """Return False for a server that is ending its stay, whatever its host says.

        Nova clears the task and frees the allocation before it clears the host, or
        deletes the row.
        """
        has_ended = instance.vm_state in (
            vm_states.SHELVED_OFFLOADED,
            vm_states.DELETED,
        )
        return instance.host == self._host and not (has_ended or instance.deleted)


def instances(servers: Collection[str], *fields: str) -> Any:
    if not servers:
        return []
    return objects.InstanceList.get_by_filters(
        nova_context.get_admin_context(read_deleted='yes'),
        {'uuid': list(servers)},
        expected_attrs=list(fields),
    )


def _migrations(**filters: str) -> list[Any]:
    """Return the migrations that match, the newest first."""
    context = nova_context.get_admin_context()
    found = objects.MigrationList.get_by_filters(context, filters)
    return sorted(found, key=lambda move: -move.id)


def _is_busy(instance: Any) -> bool:
    """Return whether Nova is at work on it. A boot has no task between two hosts."""
    return bool(instance.task_state) or instance.vm_state in (
        vm_states.BUILDING,
        vm_states.RESIZED,
    )
