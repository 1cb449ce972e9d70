"""Finds the flavors that have room, with the credentials that Horizon was given.

Nothing else here has more rights than the tenant. So only the names of zones leave
this module, and the cache holds no more.
"""

import collections
from collections.abc import Callable, Iterable, Mapping
import itertools
import logging
import threading
import time
from typing import Any
from urllib import parse

from django.conf import settings
from django.core.cache import cache
import openstack

from accel_lifecycle import api
from accel_lifecycle.dashboard.tenant.project import TIMEOUT
from accel_lifecycle.model.flavor import STANDARD_CLASSES, Flavor, has_pci_alias

LOG = logging.getLogger(__name__)

#: By a flavor's id, the zones in which it has room. It is absent if we cannot tell.
Zones = Mapping[str, frozenset[str]]

# The seconds after which the cloud is asked again, and an answer is no longer shown.
_FRESH, _KEPT = 60, 180
_SCOPE = 'aggregate_instance_extra_specs:'


def cloud() -> str:
    """Return the entry of clouds.yaml that the operator has named, or nothing."""
    return getattr(settings, 'ACCEL_LIFECYCLE_CLOUD', None) or ''


def start(region: str) -> Callable[[], Zones]:
    """Have the answer renewed if it is due, and return a function that waits for it.

    One page in ``_FRESH`` seconds asks, however many tenants and processes there are.
    """
    if not cloud():
        return dict
    key = f'accel_lifecycle:room:{parse.quote(cloud())}:{parse.quote(region or "")}'
    deadline = time.monotonic() + TIMEOUT
    asking = threading.Thread(target=_renew, args=(key, region), daemon=True)
    if cache.add(f'{key}:asked', True, _FRESH):
        asking.start()

    def wait() -> Zones:
        if asking.is_alive():
            asking.join(max(0, deadline - time.monotonic()))
        found: Zones = cache.get(key, {})
        return found

    return wait


def _renew(key: str, region: str) -> None:
    found: Zones = {}
    try:
        with openstack.connect(
            cloud(), region_name=region, api_timeout=TIMEOUT
        ) as connection:
            flavors = list(connection.compute.flavors(is_public='none'))
            aggregates = _Aggregates(connection.compute.aggregates())
            capacity = api.Inspector(connection).capacity(by_host=True)
            found = _zones(flavors, capacity, aggregates)
    except Exception as error:
        LOG.warning('Could not find the room in ACCEL_LIFECYCLE_CLOUD: %s', error)
    cache.set(key, found, _KEPT)


class _Aggregates:
    """Holds the metadata of each host's aggregates.

    Nova's API does not say whether its scheduler goes by that, so it may.
    """

    def __init__(self, listed: Iterable[Any]) -> None:
        self._metadata: dict[str, dict[str, set[str]]] = collections.defaultdict(dict)
        for each in listed:
            for host, (key, text) in itertools.product(
                each.hosts, each.metadata.items()
            ):
                values = self._metadata[host].setdefault(key, set())
                values.update(map(str.strip, text.split(',')))

    def surely_admit(self, host: str, flavor: Any) -> bool:
        """Tell whether they would let any project start the flavor on that host."""
        has, specs = self._metadata[host], flavor.extra_specs
        wanted = {
            k.removeprefix(_SCOPE): specs[k] for k in specs if k.startswith(_SCOPE)
        }
        isolated = (k for k in has if k.startswith('trait:') and 'required' in has[k])
        return (
            all(value in has.get(key, ()) for key, value in wanted.items())
            and all(specs.get(key) == 'required' for key in isolated)
            and flavor.name in has.get('instance_type', [flavor.name])
            and not any(key.startswith('filter_tenant_id') for key in has)
        )


def _zones(
    flavors: list[Any], capacity: api.Capacity, aggregates: _Aggregates
) -> Zones:
    failed = [each for each in capacity.unchecked if each.failed]
    for each in failed:
        LOG.warning('Not checked for room: %s. %s', each.source, each.reason)
    if any(each.source == 'Nova' for each in failed):
        # Any host may be down.
        return {}
    doubts = {each.source for each in capacity.unchecked}
    classes, rooms = set(STANDARD_CLASSES), collections.defaultdict(list)
    for room in capacity.rooms:
        if room.kind == 'size':
            classes.add(room.resource_class)
        else:
            rooms[room.name].append(room)

    def zones_of(flavor: Any) -> frozenset[str] | None:
        if free := [room for room in rooms[flavor.name] if room.free > 0]:
            zones = {r.zone for r in free if aggregates.surely_admit(r.host, flavor)}
            # Nova's API does not say whether a device of an alias is free.
            is_sure = zones and not has_pci_alias(flavor.extra_specs)
            return frozenset(zones) if is_sure else None
        if failed or f'flavor {flavor.name!r}' in doubts:
            return None
        # A custom class that no card has may be something else, such as a licence.
        asked = Flavor.parse(flavor.extra_specs)
        is_ours = rooms[flavor.name] or asked.has_accelerators(classes)
        return frozenset() if is_ours else None

    return {f.id: zones for f in flavors if (zones := zones_of(f)) is not None}
