"""Takes snapshots, with a number of calls that does not grow with the servers.

Nova is read last. It records a server or a migration before anything is held for
it, so whatever the other sources showed is either in Nova by then, or given up.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
import contextlib
import dataclasses
import time
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.api._read import local_host, providers, records
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.providers import Stock
from accel_lifecycle.api._read.records import Arq, Gaps, Node, ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.api._results import BadName
from accel_lifecycle.cloud.clients import FEW, HOW_TO_NAME, Client
from accel_lifecycle.cloud.service import Outage, Refused
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.model.provider import ProviderKind, split_provider_name

ARQS = '/accelerator_requests'
CLOUD = 'Nova, Cyborg and Placement'

_ALL_PROJECTS = {'all_tenants': '1'}
_FIGURES = 'total', 'used', 'held_back', 'free'


class Reader:
    """Reads the sources for one query. It lists hosts and providers only once.

    :param settings: those of the host that we run on, if it is a compute host.
    :param gone: the names of the hosts that will never return.
    :param about: the only hosts that matter, so that Nova need not list the others.
    """

    def __init__(
        self,
        cloud: Cloud | None,
        settings: Settings | None,
        gone: Collection[str] = (),
        about: Collection[str] | None = None,
    ) -> None:
        self._settings = settings
        self.unchecked = Gaps()
        #: None if there is no cloud, or we cannot log in.
        self.cloud = cloud
        self.nodes: dict[str, Node] = {}
        #: None if Placement did not list them.
        self.providers: list[ProviderRecord] | None = None
        self._has_nodes = False
        self._lacks_hypervisors = False
        self._is_stranger = False
        self._nodes_are_fresh = True
        # How far our clock is ahead of the cloud's, which would make things look old.
        self._ahead = 0.0

        if cloud is None:
            self.unchecked.add(CLOUD, f'No cloud is named. {HOW_TO_NAME}')
        else:
            self._list_cloud(cloud, None if settings else about)
        self.here = self._find_here(settings.host) if settings else ''
        self.lost = frozenset(node for name in gone for node in self._find_lost(name))

    def read(
        self,
        nodes: Collection[str] | None = None,
        *,
        inventories: bool = False,
        arqs: Collection[str] | None = None,
    ) -> Snapshot:
        """Read all nodes, or only those named.

        :param inventories: read the totals of every provider, not only this host's.
        :param arqs: fetch just these, which is far quicker than Cyborg's listing.
        """
        snapshot = Snapshot(
            now=time.time() - self._ahead,
            cloud=self.cloud,
            scope=nodes,
            lost=self.lost,
            nodes=dict(self.nodes),
            node_of={rp.uuid: rp.node for rp in self.providers or ()},
            unchecked=Gaps(self.unchecked),
        )
        if self._settings and (nodes is None or self.here in nodes):
            snapshot.here = self.here
            snapshot.local = local_host.read(
                self._settings, snapshot.unchecked, has_cloud=bool(self.cloud)
            )
            snapshot.is_stranger = self._is_stranger
            if self._is_stranger:
                reason = (
                    f'Nova has no host called {self.here!r}. Start nova-compute, or '
                    'give --config-file for each file that it reads.'
                )
                snapshot.unchecked.add('this host in the cloud', reason)
        if cloud := self.cloud:
            if self.providers is not None:
                rps = [p for p in self.providers if nodes is None or p.node in nodes]
                _read_placement(cloud, snapshot, rps, inventories)
            with snapshot.unchecked.attempt(cloud.cyborg):
                snapshot.arqs = [
                    arq
                    for arq in self._read_arqs(cloud, arqs)
                    # An ARQ that is on no host is in every scope.
                    if nodes is None
                    or not arq.host
                    or snapshot.node_of_arq(arq) in nodes
                ]
            if self._has_nodes:
                with snapshot.unchecked.attempt(cloud.nova):
                    self._read_nova(cloud, snapshot, nodes)
            with snapshot.unchecked.attempt(cloud.placement):
                _read_consumers(cloud, snapshot)
        _add_unlisted_providers(snapshot)
        self._nodes_are_fresh = False
        return snapshot

    def whole_cloud(self) -> tuple[Cloud, list[ProviderRecord]]:
        """Return the clients and providers, or raise if either listing failed."""
        if not self._has_nodes:
            raise self.unchecked.error()
        return self.placement()

    def placement(self) -> tuple[Cloud, list[ProviderRecord]]:
        """Return the clients and providers, whatever the state of Nova."""
        if self.cloud is None or self.providers is None:
            raise self.unchecked.error()
        return self.cloud, self.providers

    def stock(self, *, needs_nova: bool = True) -> Stock:
        cloud, rps = self.whole_cloud() if needs_nova else self.placement()
        # A provider's host that Nova does not list takes no server.
        nodes = {
            name: dataclasses.replace(node, state='down')
            for name, node in self.nodes.items()
            if self._has_nodes and node.state == 'unknown'
        }
        return Stock(cloud, self.nodes | nodes, rps)

    def list_nodes(self) -> Collection[Node]:
        """Return all of Nova's hosts, also those that the reader is not about."""
        return self._list_nodes(self.placement()[0], self.unchecked).values()

    def nodes_called(self, host: str) -> list[str]:
        return [node.node for node in self.nodes.values() if node.is_called(host)]

    def nodes_of(self, host: str) -> list[str]:
        """Return the nodes of a host that the operator named, or raise BadName."""
        if found := self.nodes_called(host):
            return found
        if self.providers is None:
            # It may well exist. The snapshot will say why we cannot tell.
            return [host]
        if not self._has_nodes:
            raise self.unchecked.error()
        raise BadName(
            f'There is no host called {host!r}. "openstack hypervisor list" shows them.'
        )

    def _list_cloud(self, cloud: Cloud, about: Collection[str] | None) -> None:
        try:
            _ = cloud.roles
        except errors.CloudError as error:
            self.unchecked.add(CLOUD, error)
            self.cloud = None
            return
        with self.unchecked.attempt(cloud.placement):
            listed, clock = cloud.placement_queries.listing()
            if clock is not None:
                self._ahead = max(0, time.time() - clock)
            roots = {p.uuid: p.name for p in listed if p.uuid == p.root}
            self.nodes = {n: Node(node=n, uuid=u, host=n) for u, n in roots.items()}
            children = (p for p in listed if p.uuid != p.root)
            found = filter(
                None, (ProviderRecord.of(p, roots[p.root]) for p in children)
            )
            self.providers = sorted(found, key=lambda p: (p.node, p.address))
        named = [self.nodes_called(host) for host in about or ()]
        with self.unchecked.attempt(cloud.nova):
            if about is None or self.providers is None or not all(named):
                self.nodes |= self._list_nodes(cloud, self.unchecked)
            else:
                nodes = [node for each in named for node in each]
                self.nodes = self._nodes_now(cloud, nodes, self.unchecked)
                self._nodes_are_fresh = bool(nodes)
            self._has_nodes = True

    def _find_here(self, host: str) -> str:
        exact = [node.node for node in self.nodes.values() if node.host == host]
        if found := exact or self.nodes_called(host):
            return found[0]
        self._is_stranger = self._has_nodes
        self.nodes[host] = Node(node=host, host=host)
        return host

    def _find_lost(self, host: str) -> list[str]:
        """Return the nodes of a host that is gone. Only an ARQ may still name it."""
        found = [self.nodes[name] for name in self.nodes_called(host)]
        if any(node.state == 'up' for node in found):
            raise errors.ConfigError(
                f'Host {host!r} is up in Nova, so it is not gone. Check the name, or '
                'power it off and wait until Nova sees that.'
            )
        if not found:
            self.nodes[host] = Node(node=host, host=host)
        return [node.node for node in found] or [host]

    def _read_arqs(self, cloud: Cloud, uuids: Collection[str] | None) -> list[Arq]:
        cyborgs = [rp for rp in self.providers or () if rp.owner == 'cyborg']
        if not cyborgs and not cloud.has_cyborg:
            return []
        if not cloud.may_be_admin:
            raise errors.CloudError(
                'Cyborg lists all ARQs only for the admin role, which these '
                'credentials lack. Use credentials that have it.'
            )
        if uuids is not None:
            found = (cloud.cyborg.find(f'{ARQS}/{uuid}', None) for uuid in uuids)
            return [Arq.parse(each) for each in found if each is not None]
        listed = cloud.cyborg.listing(ARQS, 'arqs')
        if cloud.roles is None and not (listed and self._has_nodes):
            raise errors.CloudError(
                'Cyborg lists all ARQs only for the admin role, and this way of '
                'logging in does not show the roles. Log in through Keystone.'
            )
        return [Arq.parse(each) for each in listed]

    def _read_nova(
        self, cloud: Cloud, snapshot: Snapshot, nodes: Collection[str] | None
    ) -> None:
        nova = cloud.nova
        if not self._nodes_are_fresh:
            snapshot.nodes = self._nodes_now(cloud, nodes, snapshot.unchecked)
        listed = [
            each
            for host in _host_filters(snapshot, nodes)
            for each in nova.listing('/servers/detail', 'servers', _ALL_PROJECTS | host)
        ]
        servers = snapshot.servers = {
            s.uuid: s for s in map(records.Server.parse, listed)
        }

        held = set(_held(snapshot))
        moving = {
            node
            for uuid, node in held
            if uuid not in servers
            or servers[uuid].node != node
            or not servers[uuid].is_settled
            or (servers[uuid].status == 'ERROR' and servers[uuid].was_running)
        }
        hosts = _host_filters(snapshot, moving)
        listed = [each for host in hosts for each in _list_migrations(nova, host)]
        snapshot.migrations = {m.uuid: m for m in map(records.Migration.parse, listed)}

        # A listing leaves out the servers of a cell that is down, so absence from
        # it proves nothing.
        named = {snapshot.server_of(uuid) for uuid, _ in held}
        missing = sorted(named - servers.keys())
        found = cloud.each(
            "Nova's other servers",
            lambda uuid: nova.find(f'/servers/{uuid}', 'server'),
            missing,
        )
        for uuid, body in zip(missing, found, strict=True):
            if body is not None:
                servers[uuid] = records.Server.parse(body)
            # To anyone but an admin, another project's server is not found either.
            elif cloud.may_be_admin:
                snapshot.gone.add(uuid)
        snapshot.has_nova = True
        if unknown := sum(
            uuid not in snapshot.gone
            and (uuid not in servers or servers[uuid].status == 'UNKNOWN')
            for uuid in named
        ):
            reason = (
                f'It shows nothing about {unknown} of the holders. Check that every '
                'cell is up, and that the credentials have the admin role.'
            )
            snapshot.unchecked.add('Nova', reason)

    def _nodes_now(
        self, cloud: Cloud, nodes: Collection[str] | None, unchecked: Gaps
    ) -> dict[str, Node]:
        now = {
            name: dataclasses.replace(node, state='unknown')
            for name, node in self.nodes.items()
        }
        if nodes is not None and len(nodes) <= FEW and not self._lacks_hypervisors:
            uuids = [now[n].uuid for n in nodes if n in now and now[n].uuid]
            with contextlib.suppress(Refused):
                bodies = cloud.each(
                    "Nova's hypervisors",
                    lambda uuid: cloud.nova.find(
                        f'/os-hypervisors/{uuid}', 'hypervisor'
                    ),
                    uuids,
                )
                return now | {n.node: n for n in map(Node.parse, filter(None, bodies))}
        return now | self._list_nodes(cloud, unchecked)

    def _list_nodes(self, cloud: Cloud, unchecked: Gaps) -> dict[str, Node]:
        """Return Nova's hypervisors, or what its services tell of Placement's hosts.

        One cell that is down fails the list of hypervisors, but not that of services.
        """
        if not self._lacks_hypervisors:
            try:
                listed = cloud.nova.listing('/os-hypervisors/detail', 'hypervisors')
                return {node.node: node for node in map(Node.parse, listed)}
            except Outage:
                if not (self.providers and cloud.services()):
                    raise
                self._lacks_hypervisors = True
        services, found = cloud.services(), {}
        rps = group_by(self.providers or (), lambda rp: rp.node)
        for name, node in self.nodes.items():
            # Our providers are named after the service's host.
            hosts = [
                split_provider_name(rp.name)[0].removesuffix('_accel')
                for rp in rps[name]
            ]
            if service := _service_of([name, *hosts], services):
                found[name] = node.served_by(service)
        if silent := sorted(
            name
            for name, own in rps.items()
            if own and (name not in found or found[name].state == 'unknown')
        ):
            reason = (
                f'Nova shows nothing about {len(silent)} of the hosts, such as '
                f'{silent[0]}. Check that every cell is up.'
            )
            unchecked.add('Nova', reason)
        return found


def _read_placement(
    cloud: Cloud, snapshot: Snapshot, rps: Sequence[ProviderRecord], inventories: bool
) -> None:
    """Read the providers step by step. A step that fails loses only its own part."""
    gaps, here = Gaps(), snapshot.here
    with gaps.attempt(cloud.placement):
        rps, roots = providers.summarize(cloud, rps, is_all=snapshot.scope is None)
        snapshot.traits = {node: each.traits for node, each in roots.items()}
    if gaps:
        # This host's own account stands in for its providers.
        lacks = *_FIGURES, 'condition', 'holders'
        snapshot.providers = [rp.lacking(*lacks) for rp in rps if rp.node != here]
        snapshot.unchecked.merge(gaps)
        return

    rps = [rp.lacking('holders') if rp.used else rp for rp in rps]
    with gaps.attempt(cloud.placement):
        rps = providers.with_allocations(cloud, rps)
    wanted = [rp for rp in rps if inventories or rp.node == here]
    found = None
    with gaps.attempt(cloud.placement):
        found = providers.with_totals(cloud, wanted, here, roots)
    read = {rp.uuid: rp for rp in found or map(ProviderRecord.without_totals, wanted)}
    snapshot.providers = [read.get(rp.uuid, rp) for rp in rps]
    snapshot.has_placement = not gaps
    snapshot.unchecked.merge(gaps)


def _service_of(names: Sequence[str], services: Mapping[str, Any]) -> Any:
    """Return the one that has any of the names, or else alone has the first's start."""
    if exact := [services[name] for name in names if name in services]:
        return exact[0]
    short = names[0].partition('.')[0]
    like = [each for host, each in services.items() if host.partition('.')[0] == short]
    return like[0] if len(like) == 1 else None


def _list_migrations(nova: Client, host: Mapping[str, str]) -> list[Any]:
    """List until a page is empty. Nova omits the link after a hidden record."""
    found: list[Any] = []
    query = host
    while page := nova.listing('/os-migrations', 'migrations', query):
        if found and page[-1]['uuid'] == found[-1]['uuid']:
            break
        found += page
        query = {**host, 'marker': page[-1]['uuid']}
    return found


def _host_filters(
    snapshot: Snapshot, nodes: Collection[str] | None
) -> list[dict[str, str]]:
    if nodes is None or len(nodes) > FEW:
        return [{}]
    return [{'host': h} for h in sorted({snapshot.host_of(n) for n in nodes if n})]


def _held(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield the UUID and the node of everything that holds a device."""
    for rp in snapshot.providers:
        for consumer in rp.amounts:
            yield consumer, rp.node
    for arq in snapshot.arqs or ():
        if arq.server:
            yield arq.server, snapshot.node_of_arq(arq)
    if local := snapshot.local:
        for claim in local.claims or ():
            yield claim.server, snapshot.here
        for uuid, guest in (local.guests or {}).items():
            if guest.domain.mdevs or guest.domain.hostdevs:
                yield uuid, snapshot.here


def _read_consumers(cloud: Cloud, snapshot: Snapshot) -> None:
    ended = {m.uuid for m in snapshot.migrations.values() if m.has_ended}
    allocated = {uuid for rp in snapshot.providers for uuid in rp.amounts}
    uuids = sorted(u for u in allocated if u in ended or snapshot.needs_nothing(u))
    read = cloud.placement_queries.consumer_record
    found = cloud.each("Placement's consumers", read, uuids)
    snapshot.consumers = {u: c for u, c in zip(uuids, found, strict=True) if c}


def _add_unlisted_providers(snapshot: Snapshot) -> None:
    """Add the cards that only the host knows, or without Placement, only an ARQ."""
    known = {(rp.node, rp.address) for rp in snapshot.providers}
    for rp in _named_providers(snapshot):
        if (rp.node, rp.address) not in known:
            known.add((rp.node, rp.address))
            snapshot.providers.append(rp)
    snapshot.providers.sort(key=lambda rp: (rp.node, rp.address))


def _named_providers(snapshot: Snapshot) -> Iterator[ProviderRecord]:
    places = []
    if local := snapshot.local:
        for card in local.cards:
            yield ProviderRecord.unlisted(card, local.settings.host, snapshot.here)
        places += [(snapshot.here, claim.device.card) for claim in local.claims or ()]
    if not snapshot.has_placement:
        listed = snapshot.node_of
        arqs = (
            a for a in snapshot.arqs or () if a.address and a.provider not in listed
        )
        places += [(snapshot.node_called(arq.host), arq.address) for arq in arqs]
    for node, address in places:
        name, kind = f'{snapshot.host_of(node)}_{address}', ProviderKind.CYBORG
        rp = ProviderRecord(name=name, node=node, address=address, kind=kind)
        yield rp if snapshot.local_on(node) else rp.lacking(*_FIGURES, 'condition')
