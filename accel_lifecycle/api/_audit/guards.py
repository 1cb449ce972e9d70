"""Decides what ``audit --fix`` must leave alone."""

from collections.abc import Mapping, Sequence
import dataclasses
import shlex

from accel_lifecycle.api._read.holder_records import HolderRecord
from accel_lifecycle.api._read.records import Arq, Migration, ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.cloud import cyborg


@dataclasses.dataclass
class Guards:
    """Guards deletes. Each method returns the reason against one, or nothing."""

    _snapshot: Snapshot
    _min_age: float
    #: The snapshot's holds, by server.
    _holds_of: Mapping[str, Sequence[HolderRecord]]

    def arq(self, arq: Arq) -> str:
        snapshot = self._snapshot
        if arq.state == cyborg.BINDING:
            return (
                'Cyborg is still binding it, and a delete now would lose a handle. If '
                'that never ends, restart cyborg-conductor and see "An ARQ stays in '
                'BindStarted" in docs/cyborg/troubleshooting.md.'
            )
        if reason := self._too_young(arq.changed):
            return reason
        return arq.server and self.unverifiable(snapshot.node_of_arq(arq), arq.server)

    def allocation(self, hold: HolderRecord) -> str:
        snapshot = self._snapshot
        consumer = snapshot.consumers[hold.consumer]
        if reason := self._too_young(consumer.changed):
            return reason
        # All of a consumer's allocations go at once.
        holds = [h for h in self._holds_of[hold.server] if h.consumer == hold.consumer]
        nodes = {
            snapshot.node_of[p] for p in consumer.providers & snapshot.node_of.keys()
        }
        if unseen := nodes - {other.rp.node for other in holds}:
            return (
                f'It also has a card on {snapshot.host_of(min(unseen))}, which was not '
                'checked. Run audit --fix for all hosts.'
            )
        for other in holds:
            if reason := self.unverifiable(other.rp.node, hold.server):
                return reason
            for arq in other.arqs:
                if not snapshot.needs_nothing(hold.server) or self.arq(arq):
                    return f'ARQ {arq.uuid} still has the device, and must go first.'
        return ''

    def provider(self, rp: ProviderRecord) -> str:
        for server in self._snapshot.servers.values():
            if server.node == rp.node and server.uuid in rp.amounts:
                return f'Nova still has {server} on it. Evacuate or delete that first.'
        return self.unverifiable(rp.node, '')

    def migration(self, hold: HolderRecord, migration: Migration) -> str:
        server = self._snapshot.servers.get(hold.server)
        if server and (
            migration.status not in ('completed', 'confirmed')
            or server.node == hold.rp.node
        ):
            return (
                "This allocation may be the only one that reserves the server's "
                'device. See where the guest runs, then use "nova-manage placement '
                'audit".'
            )
        return ''

    def _too_young(self, changed: float | None) -> str:
        if changed is None:
            return 'Its age is unknown.'
        if self._snapshot.age(changed) < self._min_age:
            return f'It is less than {self._min_age:g} s old. Run audit --fix later.'
        return ''

    def unverifiable(self, node: str, server: str) -> str:
        """Return why we cannot be sure that the server has no guest on that node."""
        snapshot = self._snapshot
        if failed := [each.source for each in snapshot.unchecked if each.failed]:
            return f'Not everything could be checked: {", ".join(failed)}.'
        state = snapshot.nodes[node].state if node in snapshot.nodes else 'unknown'
        if state != 'up' and node not in snapshot.lost:
            host = snapshot.host_of(node)
            return (
                f'Host {host} is {state} in Nova, so a guest may still have the '
                'device. Bring the host back first. If it will never return, add '
                f'--host-is-gone {shlex.quote(host)}.'
            )
        local = snapshot.local_on(node)
        if local and server in (local.guests or ()):
            return 'Its guest is still on this host.'
        if local and any(claim.server == server for claim in local.claims or ()):
            return 'nova-compute has not released its device yet.'
        return ''
