"""Reads what Nova, Placement, Keystone and Cyborg tell a project about itself.

Every call has the user's own token, and needs only the reader role.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
import dataclasses
import logging
import time
from typing import Any
from urllib import parse

from keystoneauth1 import adapter

from accel_lifecycle.dashboard import client
from accel_lifecycle.model.allocation import Group

LOG = logging.getLogger(__name__)

#: The seconds for which the page waits, for all services together.
TIMEOUT = 10

#: Nova's own quotas, by their names as unified limits.
SERVERS, VCPUS, RAM = 'servers', 'class:VCPU', 'class:MEMORY_MB'
_NOVAS_NAMES = {
    SERVERS: ('totalInstancesUsed', 'maxTotalInstances'),
    VCPUS: ('totalCoresUsed', 'maxTotalCores'),
    RAM: ('totalRAMUsed', 'maxTotalRAMSize'),
}


@dataclasses.dataclass(frozen=True)
class Flavor:
    #: Empty for the copy that a server has.
    id: str
    name: str
    vcpus: int
    ram: int
    specs: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Server:
    id: str
    name: str
    status: str
    flavor: Flavor
    #: False while it is shelved and offloaded, or if it never found a host.
    is_placed: bool


@dataclasses.dataclass(frozen=True)
class Project:
    """Has None for each part that could not be read in time."""

    servers: Sequence[Server] | None = None
    flavors: Sequence[Flavor] | None = None
    zones: Sequence[str] | None = None
    #: The use and the limit of Nova's own quotas, whichever driver it has.
    quotas: Mapping[str, tuple[int, int]] | None = None
    #: Keystone's unified limits, by their names.
    limits: Mapping[str, int] | None = None
    #: What Placement counts against those, by class.
    usages: Mapping[str, int] | None = None
    profiles: Mapping[str, Sequence[Group]] | None = None


def read(request: Any) -> Project:
    """Ask all services at once, and return what has come within ``TIMEOUT``."""
    reader = _Reader(request)
    parts: dict[str, Callable[[], Any]] = {
        field.name: getattr(reader, field.name) for field in dataclasses.fields(Project)
    }
    pool = futures.ThreadPoolExecutor(len(parts))
    asked = {name: pool.submit(part) for name, part in parts.items()}
    pool.shutdown(wait=False)
    found = {}
    for name, answer in asked.items():
        try:
            found[name] = answer.result(max(0, reader.deadline - time.monotonic()))
        except Exception as error:
            # Only the log gets the cause, which may name a host.
            LOG.warning('Could not read the %s of a project: %r', name, error)
    return Project(**found)


class _Reader:
    """Has a method for each field of ``Project``."""

    def __init__(self, request: Any) -> None:
        self.deadline, user = time.monotonic() + TIMEOUT, request.user
        self._project, self._region = user.project_id, user.services_region
        self._services = {each['type'] for each in user.service_catalog}
        self._session = client.session_of(request, TIMEOUT)
        self._endpoints = client.endpoints_of(request)

    def servers(self) -> list[Server]:
        return [
            Server(
                each['id'],
                each['name'],
                each['status'],
                _flavor(each['flavor']),
                bool(each['hostId']),
            )
            for each in self._pages('servers')
        ]

    def flavors(self) -> list[Flavor]:
        return [_flavor(each) for each in self._pages('flavors')]

    def zones(self) -> list[str]:
        listed = self._nova('/os-availability-zone')['availabilityZoneInfo']
        return [each['zoneName'] for each in listed]

    def quotas(self) -> dict[str, tuple[int, int]]:
        found = self._nova('/limits')['limits']['absolute']
        return {
            name: (max(0, found.get(used, 0)), int(found[limit]))
            for name, (used, limit) in _NOVAS_NAMES.items()
        }

    def limits(self) -> dict[str, int]:
        keystone = self._client('identity', version='3')
        defaults = keystone.get('/registered_limits').json()['registered_limits']
        query = {'project_id': self._project}
        own = keystone.get('/limits', params=query).json()['limits']
        own = [each for each in own if each.get('project_id') == self._project]
        return {
            each['resource_name']: int(each[key])
            for key, listed in (('default_limit', defaults), ('resource_limit', own))
            for each in listed
            # Nova goes only by those of its own region.
            if each.get('region_id') == self._region
        }

    def usages(self) -> dict[str, int]:
        placement = self._client('placement', default_microversion='1.9')
        found = placement.get('/usages', params={'project_id': self._project}).json()
        return {name: int(amount) for name, amount in found['usages'].items()}

    def profiles(self) -> dict[str, list[Group]]:
        if 'accelerator' not in self._services:
            return {}
        found = self._client('accelerator', version='2').get('/device_profiles').json()
        return {
            each['name']: [Group.parse(group) for group in each['groups']]
            for each in found['device_profiles']
        }

    def _pages(self, kind: str) -> Iterator[Any]:
        query: dict[str, list[str]] = {}
        while time.monotonic() < self.deadline:
            page = self._nova(f'/{kind}/detail', params=query)
            yield from page[kind]
            links = page.get(f'{kind}_links', ())
            if not (onward := [each for each in links if each['rel'] == 'next']):
                return
            # The link's own host may be one that we cannot reach.
            query = parse.parse_qs(parse.urlsplit(onward[0]['href']).query)
        raise TimeoutError

    def _nova(self, url: str, **options: Any) -> Any:
        # 2.61 lists the flavors with their extra specs.
        nova = self._client('compute', default_microversion='2.61')
        return nova.get(url, **options).json()

    def _client(self, service_type: str, **options: Any) -> adapter.Adapter:
        return adapter.Adapter(
            self._session, service_type=service_type, **self._endpoints, **options
        )


def _flavor(data: Mapping[str, Any]) -> Flavor:
    """Parse a flavor. One whose extra specs a policy hides must not pass for plain."""
    return Flavor(
        data.get('id', ''),
        data.get('name') or data['original_name'],
        int(data['vcpus']),
        int(data['ram']),
        dict(data['extra_specs']),
    )
