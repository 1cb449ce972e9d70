"""Gives a server on this host its allocation back, whatever has lost it.

Nova deletes an allocation when a rebuild fails, and after a crash it leaves one with a
migration or on another host. Placement would then offer the server's card to others.
So each allocation that has an accelerator is noted, and compared with Placement's
whenever the server has changed.
"""

from collections.abc import Mapping
import functools
import importlib
import json
from typing import Any

from nova import utils
from nova.compute import vm_states
from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.placement import Consumer, Placement, Resources
from accel_lifecycle.compute.nova.servers import NovaServers, instances
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.inventory import usage
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.lifecycle.server_locks import ServerLocks
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.flavor import Flavor, is_accelerator_class
from accel_lifecycle.state.notes import ALLOCATIONS, Notes

LOG = logging.getLogger(__name__)

# Nova 34 has moved its thread pools to a module of their own.
_POOLS = 'nova.utils' if hasattr(utils, 'spawn') else 'nova.thread_pool_factory'
# A migration that a crash has cut short keeps one of these statuses for ever.
_UNFINISHED = (
    *('pre-migrating', 'migrating', 'post-migrating', 'reverting'),
    *('accepted', 'queued', 'preparing', 'running'),
)
_LIVE, _EVACUATION = 'live-migration', 'evacuation'


class LostAllocations:
    def __init__(
        self,
        inventory: HostInventory,
        hypervisor: Hypervisor,
        locks: ServerLocks,
        placement: Placement,
        servers: NovaServers,
    ) -> None:
        self._hypervisor, self._locks = hypervisor, locks
        self._placement, self._servers = placement, servers
        self._settings, self._ledger = inventory.settings, inventory.ledger
        self._notes = Notes(self._settings.state_path / ALLOCATIONS)
        # By server, what we knew of it when it last had its allocation.
        self._verified: dict[str, object] = {}
        # By UUID, the server of each migration that was open at start-up.
        self._inherited: dict[str, str] | None = None

    def note(
        self, server: str, raw: Mapping[str, Any], chosen: Allocation | None
    ) -> None:
        """Record the allocation that Nova has passed in, with the cards it now has."""
        if raw and chosen and chosen.totals:
            cards = (*chosen.cyborg, *chosen.direct)
            self._write(
                server,
                self._servers.allocations.in_novas_tree(raw)
                | {each.provider.uuid: dict(each.resources) for each in cards},
            )
            self._verified[server] = None

    def forget(self, server: str) -> None:
        self._notes.pop(server, None)
        self._verified.pop(server, None)

    def before_restart(self, instance: Any) -> None:
        """Restore the allocation of a server that Nova is starting here, if need be."""
        server = instance.uuid
        is_sure = server in self._verified and instance.vm_state != vm_states.ERROR
        if server in self._notes and not is_sure:
            with logged(f'give server {server} its allocation back'):
                retries.call(lambda: self._restore(instance, is_starting=True))

    def after_failed_rebuild(self, server: str) -> None:
        """Restore the allocation as soon as Nova has finished the rebuild."""
        self._verified.pop(server, None)
        if server in self._notes:
            with logged(f'follow the rebuild of server {server}'):
                importlib.import_module(_POOLS).spawn(
                    retries.wait_until,
                    lambda: self._check(server),
                    self._settings.request_timeout,
                )

    def repair(self) -> None:
        """Check the servers that have changed. With none, this makes no call."""
        if self._inherited is None:
            moves = self._servers.moves()
            moving = {move.instance_uuid for move in moves}
            ours = {
                instance.uuid
                for instance in instances(moving, 'flavor')
                if not instance.deleted and self._has_accelerators(instance)
            }
            self._inherited = {
                m.uuid: m.instance_uuid for m in moves if m.instance_uuid in ours
            }
        holders = self._ledger.readable().servers
        servers = {*holders, *self._notes, *self._inherited.values()}
        for cache in (self._verified, self._servers.last_seen):
            for server in {*cache} - servers:
                cache.pop(server, None)
        for server in sorted(servers):
            # The periodic task has just read all of this for other ends.
            known = (
                server in holders,
                self._servers.last_seen.get(server),
                self._placement.last_seen_on(server),
            )
            if self._verified.get(server) != known:
                self._verified.pop(server, None)
                if self._check(server) and server in self._verified:
                    self._verified[server] = known

    def _check(self, server: str) -> bool:
        """Return whether Nova has finished with the server, so that it was checked."""
        with self._locks.reconciling(server) as ours:
            if not ours:
                return False
            with logged(f'give server {server} its allocation back'):
                if instance := self._servers.idle(server, 'flavor'):
                    self._servers.rebuilding.discard(server)
                    retries.call(functools.partial(self._restore, instance))
                elif self._servers.departed([server]):
                    self._servers.rebuilding.discard(server)
                    self.forget(server)
                    self._disinherit(server)
                    self._verified[server] = None
                else:
                    return False
        return True

    def _restore(self, instance: Any, *, is_starting: bool = False) -> None:
        """:param is_starting: Nova's task on it is ours, so no other is under way."""
        server, placement = instance.uuid, self._placement
        noted, own = self._read(server), placement.consumer(server)
        is_here = self._servers.allocations.reaches_here(own.resources)
        move = self._suspect(server, is_here=is_here)
        held = placement.consumer(move.uuid) if move else None
        # Nova sets a task before it touches an allocation. So an operation that
        # begins after this question changes a generation, and our write fails.
        if (move or not is_here) and not is_starting:
            instance = self._servers.idle(server, 'flavor')
            if not instance or (move and self._may_go_on(instance, move, own)):
                return

        owner = instance.project_id, instance.user_id
        if move and held and self._holds_its_share(instance, move, own, held, noted):
            self._give(own, held.resources, owner, held)
            noted = held.resources
        elif is_here and self._names_other_cards(own, noted):
            self._give(own, noted, owner)
        elif is_here:
            noted = noted if noted == own.resources else self._local(own.resources)
            if move and held and self._has_arrived(move) and held.resources:
                # Nova does the same when such a move fails with an error.
                placement.allocate([(held, {})], *owner)
        elif noted:
            self._give(own, noted, owner)
        if move and move.status in _UNFINISHED and move.migration_type != _EVACUATION:
            move.status = 'error'
            move.save()
            LOG.info('Ended migration %s of server %s after a crash', move.uuid, server)
        if noted and self._has_accelerators(instance):
            self._write(server, noted)
        else:
            self._notes.pop(server, None)
        self._disinherit(server)
        self._verified[server] = None

    def _suspect(self, server: str, *, is_here: bool) -> Any:
        """Return the migration that may have left its allocation wrong, if any."""
        move = self._servers.last_move(server)
        if move is None or move.cross_cell_move:
            return None
        is_from_here = move.source_compute == self._settings.host
        if is_from_here and (move.status in _UNFINISHED or not is_here):
            return move
        return move if self._has_arrived(move) else None

    def _may_go_on(self, instance: Any, move: Any, own: Consumer) -> bool:
        """Tell whether a guest elsewhere may need the allocation, despite no task."""
        hosts = {u: a for u, a in own.resources.items() if 'MEMORY_MB' in a}
        is_elsewhere = bool(hosts) and not self._servers.allocations.reaches_here(hosts)
        if move.migration_type == _EVACUATION:
            # Nova clears the task a moment before it changes the server's host.
            return is_elsewhere and _has_started_since(instance, move)
        if move.migration_type == _LIVE:
            # An operator's reset of the state clears the task, and stops no migration.
            is_recent = move.uuid not in (self._inherited or ())
            return (move.status in _UNFINISHED and is_recent) or (
                is_elsewhere and not usage.is_running(self._hypervisor, instance.uuid)
            )
        return False

    def _holds_its_share(
        self, instance: Any, move: Any, own: Consumer, held: Consumer, noted: Resources
    ) -> bool:
        """Tell whether the migration has the allocation that the guest is using."""
        reaches_here = self._servers.allocations.reaches_here
        if not reaches_here(held.resources):
            return False
        if not reaches_here(own.resources):
            # The migration may be long past, and the server placed afresh since.
            return noted in ({}, held.resources)
        return bool(
            move.source_compute == move.dest_compute
            and move.status in _UNFINISHED
            and instance.flavor.id == move.old_instance_type_id
            and not _has_started_since(instance, move)
        )

    def _names_other_cards(self, own: Consumer, noted: Resources) -> bool:
        """Tell whether Placement has taken a rewrite that the host had given up on."""
        if not noted or noted == own.resources:
            return False
        has, had = (
            self._servers.allocations.here({u: {'resources': a} for u, a in r.items()})
            for r in (own.resources, noted)
        )
        claims = self._ledger.readable().of(own.uuid).held
        cards = {claim.device.card for claim in claims if claim.resource_class}
        return has.totals == had.totals and has.cards != had.cards == cards

    def _has_arrived(self, move: Any) -> bool:
        """Tell whether a crash has cut a cold migration short on this, its new host."""
        return bool(
            move.dest_compute == self._settings.host and move.status == 'post-migrating'
        )

    def _give(
        self,
        own: Consumer,
        wanted: Resources,
        owner: tuple[str, str],
        *emptied: Consumer,
    ) -> None:
        """Replace the server's allocation. If only its cards have room, keep those."""
        allocate = self._placement.allocate
        if allocate([(own, wanted), *((each, {}) for each in emptied)], *owner):
            LOG.info('Server %s has the allocation that it lost', own.uuid)
            return
        cards = {
            provider: amounts
            for provider, amounts in wanted.items()
            if all(map(is_accelerator_class, amounts))
        }
        if cards and cards != own.resources and not emptied:
            allocate([(own, cards)], *owner)
        raise errors.AllocationError(
            'Placement has no room for it, or its card is held back. The periodic task '
            'will try again.'
        )

    def _local(self, resources: Resources) -> Resources:
        """Return the part on this host and on shared disks. An evacuation adds more."""
        tree = self._placement.providers_of(self._servers.allocations.node)
        here = {provider.uuid for provider in tree}
        return {
            provider: amounts
            for provider, amounts in resources.items()
            if provider in here or amounts.keys() == {'DISK_GB'}
        }

    def _has_accelerators(self, instance: Any) -> bool:
        return bool(self._ledger.readable().of(instance.uuid).servers) or any(
            self._servers.allocations.may_need_devices(Flavor.parse(flavor.extra_specs))
            for flavor in filter(None, (instance.flavor, instance.new_flavor))
        )

    def _disinherit(self, server: str) -> None:
        if moves := self._inherited:
            self._inherited = {u: each for u, each in moves.items() if each != server}

    def _read(self, server: str) -> Resources:
        noted = json.loads(self._notes.get(server, '{}'))
        return {provider: each['resources'] for provider, each in noted.items()}

    def _write(self, server: str, resources: Resources) -> None:
        if resources != self._read(server):
            self._notes[server] = json.dumps(
                {provider: {'resources': each} for provider, each in resources.items()}
            )


def _has_started_since(instance: Any, move: Any) -> bool:
    return bool(instance.launched_at and instance.launched_at > move.created_at)
