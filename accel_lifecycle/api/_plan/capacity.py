"""Counts how many more of each size and flavor can start."""

import collections
from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import itertools
from typing import Any

from accel_lifecycle.api._plan import requests, sizes
from accel_lifecycle.api._plan.matcher import HostRoom, Matcher
from accel_lifecycle.api._read import models
from accel_lifecycle.api._read.providers import Stock
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import Gaps
from accel_lifecycle.api._results import Capacity, Room
from accel_lifecycle.model.flavor import Flavor


def read(reader: Reader, by_host: bool) -> Capacity:
    stock, unchecked = reader.stock(needs_nova=False), Gaps(reader.unchecked)
    zones, flavors, cloud = {}, [], stock.cloud
    with unchecked.attempt(cloud.nova):
        services = cloud.services()
        zones = {host: each.get('zone') or '' for host, each in services.items()}
        flavors = cloud.flavors()
    found = itertools.chain(_of_sizes(stock), _of_flavors(stock, flavors, unchecked))

    free: collections.Counter[Room] = collections.Counter()
    competing = set()
    names: dict[Room, set[str]] = collections.defaultdict(set)
    for room in found:
        zone, host = zones.get(room.host, ''), room.host if by_host else ''
        key = dataclasses.replace(
            room, zone=zone, host=host, free=0, competes=False, models=()
        )
        names[key].update(room.models)
        free[key] += room.free
        if room.competes:
            competing.add(key)
    rooms = [
        dataclasses.replace(
            k, free=n, competes=k in competing, models=tuple(sorted(names[k] - {''}))
        )
        for k, n in free.items()
    ]
    rooms.sort(key=lambda r: (r.zone, r.host, r.kind != 'size', r.name, r.owner))
    return Capacity(rooms=tuple(rooms), unchecked=tuple(unchecked))


def _of_sizes(stock: Stock) -> Iterator[Room]:
    for rp in stock.providers:
        node = stock.nodes[rp.node]
        for kind, size in sizes.of(stock, rp):
            yield Room(
                zone='',
                host=node.host,
                kind='size',
                name=kind.name,
                resource_class=kind.resource_class,
                owner=kind.owner,
                free=max(0, size.free) if node.is_open else 0,
                competes=bool(rp.sizes),
                models=(models.name(rp.traits),),
            )


def _of_flavors(
    stock: Stock, flavors: Sequence[Mapping[str, Any]], unchecked: Gaps
) -> Iterator[Room]:
    cloud = stock.cloud
    countable = [f for f in flavors if not Flavor.parse(f['extra_specs']).profile]
    if len(countable) < len(flavors):
        with unchecked.attempt(cloud.cyborg, 'flavors with a device profile'):
            _ = cloud.profiles
            countable = [*flavors]
    for flavor in countable:
        subject, unsure = f'flavor {flavor["name"]!r}', 0
        with unchecked.attempt(cloud.placement, 'flavors'):
            request = requests.of_flavor(cloud, '', flavor, stock.classes)
            if request.faults or not request.groups:
                continue
            classes = ', '.join(sorted(requests.classes_of(request.groups)))
            matcher = Matcher.on(stock, request)
            for node, options in matcher.options(stock.nodes).items():
                rps = [rp for each in options for rp in each]
                room = HostRoom(rps, stock.spare[node])
                free = room.count(request, options, mixing=False)
                if competes := any(rp.sizes for rp in rps):
                    unsure += max(0, room.count(request, options, mixing=True) - free)
                yield Room(
                    zone='',
                    host=stock.nodes[node].host,
                    kind='flavor',
                    name=flavor['name'],
                    resource_class=classes,
                    owner='cyborg' if request.profile else 'nova',
                    free=free,
                    competes=competes,
                    models=tuple(
                        models.name(rp.traits)
                        for each in matcher.by_node[node]
                        for rp in each
                    ),
                )
        if unsure:
            reason = (
                f'Up to {unsure} more may start if its sizes fit on a card together. '
                'Run "accel-lifecycle why" on the host to find out.'
            )
            unchecked.add(subject, reason, failed=False)
