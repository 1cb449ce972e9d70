"""Holds everything that one reading of the sources found."""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
import dataclasses
from functools import cached_property
from typing import TypeVar

from accel_lifecycle import errors
from accel_lifecycle.api._read import records
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.local_host import Local
from accel_lifecycle.api._read.records import Arq, Gaps, ProviderRecord
from accel_lifecycle.cloud.placement_queries import ConsumerRecord
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.condition import Condition, State

T = TypeVar('T')


@dataclasses.dataclass(kw_only=True)
class Snapshot:
    """Holds what the reader found. What a source did not confirm is never assumed."""

    now: float
    cloud: Cloud | None
    #: The nodes that were read. None means all.
    scope: Collection[str] | None = None
    local: Local | None = None
    #: The name of the node that ``local`` describes.
    here: str = ''
    #: The cloud has no host of that name, so the two cannot be compared.
    is_stranger: bool = False
    #: The nodes that the operator says will never return.
    lost: frozenset[str] = frozenset()
    nodes: dict[str, records.Node] = dataclasses.field(default_factory=dict)
    providers: list[ProviderRecord] = dataclasses.field(default_factory=list)
    #: The node of each card's provider in the whole cloud, by UUID.
    node_of: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Placement has given all that was asked. If not, each provider says what it lacks.
    has_placement: bool = False
    #: Those of each node's own provider.
    traits: Mapping[str, frozenset[str]] = dataclasses.field(default_factory=dict)
    #: The nodes that have lost our driver, and their providers' traits by UUID.
    driverless: Mapping[str, Mapping[str, frozenset[str]]] = dataclasses.field(
        default_factory=dict
    )
    #: An operator has abandoned the node that ``local`` describes.
    is_abandoned: bool = False
    #: None if Cyborg's list is missing, or may be only a part.
    arqs: list[Arq] | None = None
    has_nova: bool = False
    servers: dict[str, records.Server] = dataclasses.field(default_factory=dict)
    migrations: dict[str, records.Migration] = dataclasses.field(default_factory=dict)
    #: The UUIDs that Nova, asked about each, says are not servers.
    gone: set[str] = dataclasses.field(default_factory=set)
    #: The consumers that are not servers, and the servers that are on no host.
    consumers: dict[str, ConsumerRecord] = dataclasses.field(default_factory=dict)
    #: The names that :meth:`name_projects` has found, by id.
    projects: dict[str, str] = dataclasses.field(default_factory=dict)
    unchecked: Gaps = dataclasses.field(default_factory=Gaps)

    @cached_property
    def arqs_of(self) -> Mapping[str, Sequence[Arq]]:
        return group_by(self.arqs or (), lambda arq: arq.server)

    @cached_property
    def migrations_of(self) -> Mapping[str, Sequence[records.Migration]]:
        return group_by(self.migrations.values(), lambda migration: migration.server)

    @cached_property
    def provider_by_uuid(self) -> Mapping[str, ProviderRecord]:
        return {rp.uuid: rp for rp in self.providers if rp.uuid}

    @cached_property
    def _provider_by_address(self) -> Mapping[tuple[str, str], ProviderRecord]:
        # While a card changes its owner it has two providers, and one is empty.
        rps = sorted(self.providers, key=lambda rp: bool(rp.amounts))
        return {(rp.node, rp.address): rp for rp in rps}

    @cached_property
    def _node_by_name(self) -> Mapping[str, str]:
        nodes = self.nodes.values()
        short = {node.node.partition('.')[0]: node.node for node in nodes}
        return short | {node.host: node.node for node in nodes}

    def provider_at(self, node: str, *addresses: str) -> ProviderRecord | None:
        found = (self._provider_by_address.get((node, each)) for each in addresses)
        return next(filter(None, found), None)

    def provider_of(self, arq: Arq) -> ProviderRecord | None:
        if self.has_placement or arq.provider in self.provider_by_uuid:
            return self.provider_by_uuid.get(arq.provider)
        return self.provider_at(self.node_called(arq.host), arq.address)

    def node_of_arq(self, arq: Arq) -> str:
        return self.node_of.get(arq.provider) or self.node_called(arq.host)

    def server_of(self, consumer: str) -> str:
        """Return a migration's server. Any other consumer is its own."""
        migration = self.migrations.get(consumer)
        return migration.server if migration else consumer

    def local_on(self, node: str) -> Local | None:
        return self.local if node == self.here else None

    def local_card(self, rp: ProviderRecord) -> Capacity | None:
        local = self.local_on(rp.node)
        for card in local.cards if local else ():
            if card.card == rp.address and records.kind_of(card) is rp.kind:
                return card
        return None

    def conditions_of(self, rp: ProviderRecord) -> Sequence[Condition]:
        """Return a card's drains from Placement, and the rest from its host if here."""
        local = self.local_card(rp)
        if not (local and rp.uuid):
            return local.conditions if local else rp.conditions
        drains = (c for c in rp.conditions if c.state is State.DRAINED)
        others = (c for c in local.conditions if c.state is not State.DRAINED)
        return sorted([*drains, *others])

    def name_projects(self, projects: Iterable[str]) -> None:
        """Ask Keystone for their names. An answer is of use without them."""
        wanted = {*projects} - {'', *self.projects}
        if wanted and (cloud := self.cloud):
            self.projects |= dict.fromkeys(wanted, '')
            with self.unchecked.attempt(cloud.keystone, 'project names', False):
                self.projects |= cloud.project_names(wanted)

    def require_any(self) -> None:
        """Raise CloudError if no source at all has answered."""
        if not (
            self.local
            or self.has_placement
            or self.has_nova
            or self.providers
            or self.arqs
        ):
            raise errors.CloudError(
                f'Nothing could be checked. {self.unchecked.error()}'
            )

    def require_cloud(self) -> None:
        """Raise CloudError unless both Nova and Placement were read."""
        if not (self.has_placement and self.has_nova):
            raise self.unchecked.error()

    def needs_nothing(self, server: str) -> bool:
        """Tell whether Nova says that the server has gone, or is on no host."""
        found = self.servers.get(server)
        return found.is_unplaced if found else server in self.gone

    def node_called(self, name: str) -> str:
        return name if name in self.nodes else self._node_by_name.get(name, name)

    def host_of(self, node: str) -> str:
        return self.nodes[node].host if node in self.nodes else node

    def age(self, changed: float | None) -> float:
        """Return the seconds since then. What has no time counts as brand new."""
        return 0 if changed is None else max(0, self.now - changed)


def group_by(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    """Return the items by key. A key that none has gives an empty list."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
