"""Finds the shelved servers that could start on one host alone."""

from collections.abc import Iterator, Sequence
import dataclasses
from typing import NamedTuple

from accel_lifecycle.api._plan import requests
from accel_lifecycle.api._plan.matcher import Chance, HostRoom, Matcher, Options
from accel_lifecycle.api._read import dependents, host_marks
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.providers import in_detail
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import Node, ProviderRecord, Server
from accel_lifecycle.model import marks, traits
from accel_lifecycle.model.condition import State
from accel_lifecycle.model.flavor import VGPU

_OFFLOADED = 'SHELVED_OFFLOADED'


class Shelved(NamedTuple):
    server: Server
    #: The classes and traits with which Nova's ``[devices]`` could serve it, if any.
    of_devices: tuple[str, ...]


def find(reader: Reader, node: str, leaving: dependents.Traits) -> Iterator[Shelved]:
    """Yield the shelved servers that lose their last host with our driver.

    A host counts if they would fit once it is empty. One that is down, disabled or
    drained may never return, and does not.

    :param leaving: the traits of each provider that goes with our driver.
    """
    cloud, listed = reader.whole_cloud()
    query = {'all_tenants': '1', 'status': _OFFLOADED}
    servers = [
        server
        for server in map(
            Server.parse, cloud.nova.listing('/servers/detail', 'servers', query)
        )
        if server.accelerators.resources or server.accelerators.profile
    ]
    if not servers:
        return
    rps = [
        _emptied(rp)
        for rp in in_detail(cloud, listed)
        if rp.node == node or all(c.state is not State.DRAINED for c in rp.conditions)
    ]
    classes = {name for rp in rps for name in rp.free}
    closed = {node, *host_marks.driverless(cloud.placement_api)}
    closed |= {name for name, each in reader.nodes.items() if not _is_open(each)}
    zones = {h: each.get('zone') for h, each in cloud.services().items()}
    for server in servers:
        request = requests.of_flavor(cloud, '', server.flavor, classes)
        matcher = Matcher(cloud, request, rps)
        homes = {
            name: [rp for each in options for rp in each]
            for name, options in matcher.by_node.items()
            if not matcher.host_lacks(reader.nodes[name], *options)
            and _fits(request, options)
        }
        if any(
            rp.uuid in leaving or server.accelerators.movable_profile
            for rp in homes.get(node, ())
        ):
            others = {zones.get(reader.nodes[n].host) for n in homes.keys() - closed}
            if not others or _pinned_zone(cloud, server) not in (None, *others):
                cards = [(rp, leaving.get(rp.uuid, frozenset())) for rp in homes[node]]
                yield Shelved(server, _of_devices(request, cards))


def _of_devices(
    request: requests.Request, cards: Sequence[tuple[ProviderRecord, frozenset[str]]]
) -> tuple[str, ...]:
    """Return what it needs of these cards, if Nova's own vGPUs can be the same.

    They can be ``VGPU``, or a fixed card's class as an ``mdev_class``.
    """
    possible = {VGPU} | {
        name
        for rp, has in cards
        for name in rp.free
        if traits.type_in(has) and name not in has and not rp.sizes
    }
    classes = requests.classes_of(request.groups)
    required = {t for group in (request.host, *request.groups) for t in group.required}
    if request.profile or classes - possible or marks.our_traits(required):
        return ()
    return *sorted(classes), *sorted(required & {t for _, has in cards for t in has})


def _is_open(node: Node) -> bool:
    return node.state == 'up' and not node.disabled


def _emptied(rp: ProviderRecord) -> ProviderRecord:
    stock = tuple(dataclasses.replace(s, used=0, free=s.total) for s in rp.stock)
    return dataclasses.replace(rp, stock=stock)


def _fits(request: requests.Request, options: Options) -> bool:
    room = HostRoom(rp for each in options for rp in each)
    return room.chance(request, options) is not Chance.NONE


def _pinned_zone(cloud: Cloud, server: Server) -> str | None:
    url = f'/servers/{server.uuid}'
    reply = cloud.nova.request('GET', url, [404], microversion='2.96')
    zone: str | None = reply.body.get('server', {}).get('pinned_availability_zone')
    return zone
