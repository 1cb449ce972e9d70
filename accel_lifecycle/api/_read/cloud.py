"""Looks things up in the cloud, by name or by id."""

from collections.abc import Collection, Mapping
import functools
import re
from typing import Any

from accel_lifecycle.api._read.records import Server
from accel_lifecycle.api._results import BadName
from accel_lifecycle.cloud.clients import FEW, Clients, segment
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.cloud.placement_queries import PlacementQueries
from accel_lifecycle.host.mdev import is_uuid
from accel_lifecycle.model.allocation import Group


class Cloud(Clients):
    @functools.cached_property
    def placement_api(self) -> Placement:
        return Placement(self.placement)

    @functools.cached_property
    def placement_queries(self) -> PlacementQueries:
        return PlacementQueries(self)

    @property
    def may_be_admin(self) -> bool:
        return self.roles is None or 'admin' in self.roles

    def services(self) -> dict[str, Any]:
        query = {'binary': 'nova-compute'}
        listed = self.nova.get('/os-services', 'services', params=query)
        return {service['host']: service for service in listed}

    def flavors(self) -> list[Mapping[str, Any]]:
        with self.nova.parsing():
            query = {'is_public': 'none'}
            listed = self.nova.listing('/flavors/detail', 'flavors', query)
            return [
                {**f, 'extra_specs': {**(f.get('extra_specs') or {})}} for f in listed
            ]

    def find_flavor(self, name: str) -> Mapping[str, Any] | None:
        with self.nova.parsing():
            listed = self.flavors()
            found = (f for key in ('id', 'name') for f in listed if f[key] == name)
            return next(found, None)

    def find_profile(self, name: str) -> tuple[str, list[Group]] | None:
        """Return the name and the groups of a device profile, or None."""
        with self.cyborg.parsing():
            for each in self.profiles:
                if name in (each['name'], each['uuid']):
                    return each['name'], [
                        Group.parse(group) for group in each['groups']
                    ]
        return None

    def find_project(self, name: str) -> str:
        """Return the id of a project, or raise BadName."""
        keystone = self.keystone
        with keystone.parsing():
            if keystone.find(f'/projects/{segment(name)}', 'project'):
                return name
            found = keystone.get('/projects', 'projects', params={'name': name})
            if len(found) != 1:
                raise BadName(
                    f'Keystone has {len(found)} projects called {name!r}. Give an id '
                    'from "openstack project list".'
                )
            return str(found[0]['id'])

    def project_names(self, projects: Collection[str]) -> dict[str, str]:
        """Return the names of at least those projects that exist, by id."""
        keystone = self.keystone

        def find(project: str) -> Any:
            return keystone.find(f'/projects/{segment(project)}', 'project')

        if len(projects) > FEW:
            found = keystone.get('/projects', 'projects')
        else:
            found = self.each("Keystone's projects", find, list(projects))
        return {each['id']: each['name'] for each in found if each}

    def servers_like(self, text: str) -> list[Server]:
        """Return the server with that UUID, or else those with it in their names."""
        if is_uuid(text.lower()) and (server := self.find_server(text)):
            return [server]
        listed = self._servers_matching(_pattern(text))
        return [each for each in listed if text.lower() in each.name.lower()]

    def find_server(self, name: str) -> Server | None:
        nova = self.nova
        with nova.parsing():
            if is_uuid(name.lower()):
                body = nova.find(f'/servers/{segment(name.lower())}', 'server')
                if body is not None:
                    return Server.parse(body)
        listed = self._servers_matching(f'^{_pattern(name)}$')
        found = [each for each in listed if each.name == name]
        if len(found) > 1:
            raise BadName(
                f'{len(found)} servers are called {name!r}. Give the UUID of one, such '
                f'as {", ".join(each.uuid for each in found[:5])}.'
            )
        return found[0] if found else None

    def _servers_matching(self, pattern: str) -> list[Server]:
        query = {'name': pattern} | ({'all_tenants': '1'} if self.may_be_admin else {})
        with self.nova.parsing():
            listed = self.nova.listing('/servers/detail', 'servers', query)
            return list(map(Server.parse, listed))


def _pattern(name: str) -> str:
    """Return a regular expression that matches the name in any database's dialect."""
    return re.sub('[^A-Za-z0-9-]+', '.+', name)
