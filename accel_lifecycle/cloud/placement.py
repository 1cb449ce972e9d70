"""The parts of Placement's API that we use."""

from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cloud.service import Service
from accel_lifecycle.model.grant import Provider

# The first that lets reserved equal total, and has consumer generations.
_VERSION = '1.28'


class Placement:
    def __init__(self, service: Service) -> None:
        self._service = service

    def allocations(self, consumer: str) -> dict[str, Any]:
        return dict(self._get(f'/allocations/{consumer}', 'allocations'))

    def providers(self, **filters: str) -> list[Provider]:
        found = self._get('/resource_providers', 'resource_providers', params=filters)
        return [
            Provider(each['uuid'], each['name'], each['root_provider_uuid'])
            for each in found
        ]

    def traits(self, provider: Provider) -> frozenset[str]:
        return frozenset(
            self._get(f'/resource_providers/{provider.uuid}/traits', 'traits')
        )

    def inventories(self, provider: Provider) -> tuple[dict[str, Any], int]:
        """The provider's inventories by class, and its generation."""
        url = f'/resource_providers/{provider.uuid}/inventories'
        body = self._service.request('GET', url, microversion=_VERSION).body
        try:
            return body['inventories'], body['resource_provider_generation']
        except (KeyError, TypeError) as error:
            raise errors.CloudError(
                f'Placement answered GET {url} without inventories. Check its endpoint.'
            ) from error

    def set_inventories(
        self, provider: Provider, inventories: dict[str, Any], generation: int
    ) -> bool:
        """False if the provider has changed since ``generation``."""
        reply = self._service.request(
            'PUT',
            f'/resource_providers/{provider.uuid}/inventories',
            allow=[409],
            json={
                'inventories': inventories,
                'resource_provider_generation': generation,
            },
            microversion=_VERSION,
        )
        return reply.status != 409

    def _get(self, url: str, key: str, **options: Any) -> Any:
        return self._service.get(url, key, microversion=_VERSION, **options)
