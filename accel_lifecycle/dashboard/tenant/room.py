"""Finds the flavors that have room, with the credentials that Horizon was given.

Nothing else here has more rights than the tenant. So only the names of zones leave
this module, and the cache holds no more.
"""

import collections
from collections.abc import Callable, Mapping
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
            found = _zones(flavors, api.Inspector(connection).capacity())
    except Exception as error:
        LOG.warning('Could not find the room in ACCEL_LIFECYCLE_CLOUD: %s', error)
    cache.set(key, found, _KEPT)


def _zones(flavors: list[Any], capacity: api.Capacity) -> Zones:
    classes, counted = set(STANDARD_CLASSES), set()
    zones = collections.defaultdict(set)
    for room in capacity.rooms:
        if room.kind == 'size':
            classes.add(room.resource_class)
        else:
            counted.add(room.name)
            if room.free > 0:
                zones[room.name].add(room.zone)
    for each in capacity.unchecked:
        if each.failed:
            LOG.warning('Not checked for room: %s. %s', each.source, each.reason)
    has_gaps = any(each.failed for each in capacity.unchecked)
    doubts = {each.source for each in capacity.unchecked}

    def is_known(flavor: Any) -> bool:
        if zones[flavor.name]:
            # Nova's API does not say whether a device of an alias is free.
            return not has_pci_alias(flavor.extra_specs)
        if has_gaps or f'flavor {flavor.name!r}' in doubts:
            return False
        # A custom class that no card has may be something else, such as a licence.
        asked = Flavor.parse(flavor.extra_specs)
        return flavor.name in counted or asked.has_accelerators(classes)

    return {each.id: frozenset(zones[each.name]) for each in flavors if is_known(each)}
