"""Finds cards, and reads a page of their hosts without reading the rest."""

from collections.abc import Callable, Collection, Sequence
import dataclasses

from accel_lifecycle.api._read import models, providers, status
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import ProviderRecord, Server
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Holder, Host, Page
from accel_lifecycle.cloud.clients import FEW
from accel_lifecycle.model import traits
from accel_lifecycle.model.provider import split_provider_name

#: For each thing to search by, the words of a provider in which to look.
_WORDS: dict[str, Callable[[ProviderRecord], Collection[str]]] = {
    'host': lambda rp: (
        rp.node,
        split_provider_name(rp.name)[0].removesuffix('_accel'),
    ),
    'name': lambda rp: [rp.name],
    'address': lambda rp: (rp.address, *rp.members),
    'condition': lambda rp: [each.state for each in rp.conditions],
    'model': lambda rp: [models.name(rp.traits)],
    'size': lambda rp: [
        name
        for size in rp.stock
        if size.free > 0
        for name in (size.resource_class, '' if rp.sizes else traits.type_in(rp.traits))
    ],
}
FIELDS = *_WORDS, 'server'


def read(reader: Reader, by: str, text: str, marker: str, backwards: bool) -> Page:
    """Return the hosts after or before the node ``marker``, with the matching cards."""
    if reader.providers is None:
        # Only the servers and the ARQs can tell which hosts have cards.
        snapshot = reader.read()
        snapshot.require_any()
        found = _Matches(by, text, snapshot.providers, snapshot.servers.values())
        nodes = sorted(
            node
            for node, host in status.by_node(snapshot).items()
            if found.on(node, host)
        )
        page = _page(nodes, marker, backwards)
    else:
        found = _search(reader, by, text)
        nodes = sorted(found.nodes)
        page = _page(nodes, marker, backwards)
        # Cyborg can only list the whole cloud's ARQs, which add nothing to a card here.
        snapshot = reader.read(page, inventories=True, arqs=())
    hosts = _hosts(snapshot, page, found)
    return Page(
        hosts=hosts,
        unchecked=tuple(snapshot.unchecked),
        previous=page[0] if page and page[0] != nodes[0] else '',
        next=page[-1] if page and page[-1] != nodes[-1] else '',
    )


class _Matches:
    """Holds the providers, or the servers, that have the text."""

    def __init__(
        self,
        by: str,
        text: str,
        rps: Sequence[ProviderRecord],
        servers: Collection[Server],
    ) -> None:
        self._by, self._text = by, _plain(text)
        if by == 'server':
            servers = [s for s in servers if self._has([s.uuid, s.name])]
            self._servers = {each.uuid for each in servers}
            self.nodes = {each.node for each in servers} & {rp.node for rp in rps}
        else:
            rps = [rp for rp in rps if not text or self._has(_WORDS[by](rp))]
            self._cards, self.nodes = {p.name for p in rps}, {p.node for p in rps}

    def on(self, node: str, host: Host) -> Host | None:
        """Return the host with only what matches, or None if nothing does."""
        if not self._text or (self._by == 'host' and self._has([node, host.name])):
            return host
        cards = [
            card
            for card in host.cards
            if (
                self._of(card.holders)
                if self._by == 'server'
                else card.name in self._cards
            )
        ]
        host = dataclasses.replace(
            host,
            cards=tuple(cards),
            passthrough=self._of(host.passthrough),
            unlocated=self._of(host.unlocated),
        )
        return host if cards or host.passthrough or host.unlocated else None

    def _of(self, holders: Sequence[Holder]) -> tuple[Holder, ...]:
        servers = self._servers if self._by == 'server' else ()
        return tuple(each for each in holders if each.server in servers)

    def _has(self, words: Collection[str]) -> bool:
        return any(self._text in _plain(each) for each in words)


def _search(reader: Reader, by: str, text: str) -> _Matches:
    cloud, rps = reader.placement()
    if by not in ('host', 'name', 'server'):
        rps = providers.summarize(cloud, rps, is_all=True)[0]
    if by == 'size':
        with reader.unchecked.attempt(cloud.nova):
            shut = {node.node for node in reader.list_nodes() if not node.is_open}
            rps = [rp for rp in rps if rp.node not in shut]
    return _Matches(by, text, rps, cloud.servers_like(text) if by == 'server' else ())


def _page(nodes: Sequence[str], marker: str, backwards: bool) -> list[str]:
    if backwards:
        return [node for node in nodes if node < marker][-FEW:] or [*nodes[:FEW]]
    return [node for node in nodes if node > marker][:FEW] or [*nodes[-FEW:]]


def _hosts(
    snapshot: Snapshot, page: Sequence[str], found: _Matches
) -> tuple[Host, ...]:
    hosts = status.by_node(snapshot)
    return tuple(filter(None, (found.on(n, hosts[n]) for n in page if n in hosts)))


def _plain(text: str) -> str:
    """Normalize a name, so that "GRID T4-4C" is found in CUSTOM_VGPU_GRID_T4_4C."""
    return text.strip().lower().replace('-', '_').replace(' ', '_')
