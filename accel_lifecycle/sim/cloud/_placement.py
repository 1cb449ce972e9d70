"""The real Placement, and what can be read back from it."""

from collections.abc import Mapping
import dataclasses
import pathlib
from typing import Any
from unittest import mock

from oslo_config import cfg
from oslo_policy import opts as policy_opts
from placement import auth, conf, db_api, deploy
from placement.db.sqlalchemy import models

from accel_lifecycle.sim._runtime import config, database, keystone
from accel_lifecycle.sim.cloud import _web


@dataclasses.dataclass(frozen=True)
class Inventory:
    total: int
    reserved: int = 0
    used: int = 0


@dataclasses.dataclass(frozen=True)
class Provider:
    uuid: str
    name: str
    #: The name of its root provider, which is the host's.
    host: str
    traits: frozenset[str]
    #: By resource class.
    inventories: Mapping[str, Inventory]


class Placement(_web.Api):
    """Placement's API."""

    def __init__(self) -> None:
        super().__init__({'OpenStack-API-Version': 'placement 1.39'})

    def providers(self) -> dict[str, Provider]:
        """Return every provider, by name."""
        listed = self.get('/resource_providers')['resource_providers']
        names = {each['uuid']: each['name'] for each in listed}
        return {
            each['name']: self._describe(each, names[each['root_provider_uuid']])
            for each in sorted(listed, key=lambda each: each['name'])
        }

    def device_providers(self) -> dict[str, Provider]:
        """Return the providers below the hosts: Nova's cards and Cyborg's."""
        return {name: p for name, p in self.providers().items() if name != p.host}

    def allocations(self, consumer: str) -> dict[str, dict[str, int]]:
        """Return what a server or a migration holds, by provider name."""
        held = self.get(f'/allocations/{consumer}')['allocations']
        return {
            self.get(f'/resource_providers/{uuid}')['name']: each['resources']
            for uuid, each in held.items()
        }

    def _describe(self, provider: Mapping[str, Any], host: str) -> Provider:
        path = f'/resource_providers/{provider["uuid"]}'
        usages = self.get(f'{path}/usages')['usages']
        inventories = self.get(f'{path}/inventories')['inventories']
        return Provider(
            provider['uuid'],
            provider['name'],
            host,
            frozenset(self.get(f'{path}/traits')['traits']),
            {
                name: Inventory(each['total'], each['reserved'], usages.get(name, 0))
                for name, each in inventories.items()
            },
        )

    def _start(self, folder: pathlib.Path, endpoints: Mapping[str, str]) -> None:
        self._database = database.Database(folder / 'placement.db')
        self._database.create(models.BASE.metadata)
        path = folder / 'placement.conf'
        config.write(path, {'placement_database': self._database.options})
        options = cfg.ConfigOpts()
        conf.register_opts(options)
        policy_opts.set_defaults(options)
        config.load(options, 'placement', path)
        db_api.placement_context_manager.configure(sqlite_fk=True)
        db_api.configure(options)

        def authenticate(app: Any) -> keystone.AuthToken:
            return keystone.AuthToken(app, endpoints, public_paths=('',))

        with mock.patch.object(auth, 'filter_factory', return_value=authenticate):
            self.app = deploy.loadapp(options)
        self._database.save()

    def _reset(self) -> None:
        self._database.restore()
