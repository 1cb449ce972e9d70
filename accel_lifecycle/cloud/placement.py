"""The parts of Placement's API that we use."""

import collections
from collections.abc import Collection, Iterable, Mapping
import functools
from typing import Any, NamedTuple

import tenacity

from accel_lifecycle.cloud.service import Refused, Reply, Service
from accel_lifecycle.model.allocation import ProviderAllocation
from accel_lifecycle.model.provider import Provider

# The first that lets reserved equal total, and has consumer generations.
_VERSION = '1.28'

#: By provider's UUID, the amount of each class.
Resources = dict[str, dict[str, int]]
#: By class, its total, its ``reserved`` and the rest.
Inventories = dict[str, dict[str, Any]]


class Consumer(NamedTuple):
    uuid: str
    resources: Resources
    #: None if it has no allocation.
    generation: int | None


class Usage(NamedTuple):
    #: What each consumer has of a provider, by class.
    amounts: Mapping[str, Mapping[str, int]]
    generation: int


class Placement:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._request = functools.partial(service.request, microversion=_VERSION)
        self._get = functools.partial(service.get, microversion=_VERSION)
        self._own_changes: collections.Counter[str] = collections.Counter()
        self._seen: dict[str, frozenset[str]] = {}

    def allocations(self, consumer: str) -> dict[str, Any]:
        return dict(self._get(f'/allocations/{consumer}', 'allocations', dict))

    def consumer(self, uuid: str) -> Consumer:
        body = self._request('GET', f'/allocations/{uuid}').body
        with self._service.parsing():
            resources = {u: a['resources'] for u, a in body['allocations'].items()}
            return Consumer(uuid, resources, body.get('consumer_generation'))

    def allocate(
        self, changes: Iterable[tuple[Consumer, Resources]], project: str, user: str
    ) -> bool:
        """Replace these allocations at once. False if one changed, or lacks room."""
        json = {
            consumer.uuid: {
                'allocations': {u: {'resources': each} for u, each in wanted.items()},
                'consumer_generation': consumer.generation,
                'project_id': project,
                'user_id': user,
            }
            for consumer, wanted in changes
        }
        return self._write_allocations('POST', '/allocations', json)

    def last_seen_on(self, consumer: str) -> frozenset[str]:
        """Return the providers whose last :meth:`usage` had it. This makes no call."""
        return frozenset(u for u, had in list(self._seen.items()) if consumer in had)

    def swap_allocations(
        self,
        consumer: str,
        old: Iterable[ProviderAllocation],
        new: Iterable[ProviderAllocation],
    ) -> bool:
        """Change a part of an allocation. False if that has changed, or lacks room.

        It can be repeated after a lost answer.
        """
        url = f'/allocations/{consumer}'
        wanted = {each.provider.uuid: dict(each.resources) for each in new}
        body = self._request('GET', url).body
        with self._service.parsing():
            kept = {u: a['resources'] for u, a in body['allocations'].items()}
            if wanted and wanted.items() <= kept.items():
                return True
            if any(kept.pop(a.provider.uuid, None) != a.resources for a in old):
                return False
            kept |= wanted
            same = 'consumer_generation', 'project_id', 'user_id'
            json = {key: body[key] for key in same}
            json['allocations'] = {u: {'resources': each} for u, each in kept.items()}
        return self._write_allocations('PUT', url, json)

    def usage(self, provider: Provider) -> Usage:
        url = f'/resource_providers/{provider.uuid}/allocations'
        body = self._request('GET', url).body
        with self._service.parsing():
            amounts = {c: each['resources'] for c, each in body['allocations'].items()}
            self._seen[provider.uuid] = frozenset(amounts)
            return Usage(amounts, body['resource_provider_generation'])

    def consumers(self, provider: Provider) -> tuple[dict[str, int], int]:
        """Return each consumer's amount, and a generation without our own writes."""
        amounts, generation = self.usage(provider)
        totals = {consumer: sum(each.values()) for consumer, each in amounts.items()}
        return totals, generation - self._own_changes[provider.uuid]

    def create(self, provider: Provider) -> None:
        """Create a provider below its host's."""
        json = {'uuid': provider.uuid, 'name': provider.name}
        json['parent_provider_uuid'] = provider.root
        self._request('POST', '/resource_providers', json=json)

    def delete(self, provider: Provider) -> bool:
        """Delete a provider. Return False if something is allocated on it."""
        url = f'/resource_providers/{provider.uuid}'
        return self._request('DELETE', url, success=[204], allow=[409]).status == 204

    def set_traits(
        self,
        provider: Provider,
        traits: Collection[str],
        generation: int,
        had: Collection[str] = (),
    ) -> int | None:
        """Replace the traits. Return the new generation, or None on a conflict.

        :param had: its traits at that generation, which need not be created.
        """
        new = {*traits} - {*had}

        def write() -> int | None:
            self._define('traits', new)
            return self._replace(provider, 'traits', sorted(traits), generation)

        try:
            return write()
        except Refused as error:
            # Another host may have given up the same name, and deleted it just now.
            # That is a 400, or a 500 if it is the database that notices.
            if not new or error.status not in (400, 500):
                raise
        return write()

    def traits_in_use(self, prefix: str) -> list[str]:
        query = {'name': f'startswith:{prefix}', 'associated': 'true'}
        return list(self._get('/traits', 'traits', params=query))

    def unused_traits(self, prefix: str) -> list[str]:
        query = {'name': f'startswith:{prefix}', 'associated': 'false'}
        return list(self._get('/traits', 'traits', params=query))

    def drop_trait(self, trait: str) -> None:
        """Delete a trait, unless a provider has it."""
        self._request('DELETE', f'/traits/{trait}', success=[204], allow=[404, 409])

    def drop_class(self, name: str) -> None:
        """Delete a resource class, unless a provider has it."""
        url = f'/resource_classes/{name}'
        self._request('DELETE', url, success=[204], allow=[404, 409])

    def define_classes(self, names: Iterable[str]) -> None:
        """Create those custom classes that Placement lacks."""
        self._define('resource_classes', names)

    def providers_of(self, node: str) -> list[Provider]:
        """Return a host's whole tree, which is empty before Nova's first report."""
        roots = self.providers(name=node)
        return self.providers(in_tree=roots[0].uuid) if roots else []

    def providers(self, **filters: str) -> list[Provider]:
        found = self._get('/resource_providers', 'resource_providers', params=filters)
        return list(map(Provider.parse, found))

    def having(self, trait: str, **filters: str) -> list[Provider]:
        """Return the providers with a trait, which Placement need not know."""
        return self._matching({'required': trait, **filters})

    def offering(self, resource_class: str) -> list[Provider]:
        """Return the providers with room for a class, which Placement need not know."""
        return self._matching({'resources': f'{resource_class}:1'})

    def _matching(self, query: Mapping[str, str]) -> list[Provider]:
        reply = self._request('GET', '/resource_providers', allow=[400], params=query)
        with self._service.parsing():
            listed = () if reply.status == 400 else reply.body['resource_providers']
            return list(map(Provider.parse, listed))

    def traits(self, provider: Provider) -> frozenset[str]:
        url = f'/resource_providers/{provider.uuid}/traits'
        return frozenset(self._get(url, 'traits'))

    def inventories(self, provider: Provider) -> tuple[Inventories, int]:
        """Return the provider's inventories by class, and its generation."""
        url = f'/resource_providers/{provider.uuid}/inventories'
        body = self._request('GET', url).body
        with self._service.parsing():
            return body['inventories'], body['resource_provider_generation']

    def set_inventories(
        self, provider: Provider, inventories: Inventories, generation: int
    ) -> int | None:
        """Replace the inventories. Return the new generation, or None on a conflict."""
        return self._replace(provider, 'inventories', inventories, generation)

    def _replace(
        self, provider: Provider, part: str, value: object, generation: int
    ) -> int | None:
        url = f'/resource_providers/{provider.uuid}/{part}'
        json = {part: value, 'resource_provider_generation': generation}
        reply = self._request('PUT', url, allow=[409], json=json)
        if reply.status == 409:
            return None
        with self._service.parsing():
            new: int = reply.body['resource_provider_generation']
            self._own_changes[provider.uuid] += new - generation
        return new

    def _write_allocations(self, method: str, url: str, json: object) -> bool:
        """Return whether Placement has taken them, asking again if a provider changed.

        Placement's own retries share one transaction, so they all fail if any provider
        but the first has changed. The consumers' generations make a repeat safe.
        """
        reply = tenacity.Retrying(
            retry=tenacity.retry_if_result(_is_conflict_of_a_provider),
            stop=tenacity.stop_after_attempt(5),
            retry_error_callback=lambda state: None,
        )(self._request, method, url, allow=[400, 409], success=[204], json=json)
        return reply is not None and reply.status == 204

    def _define(self, kind: str, names: Iterable[str]) -> None:
        for name in sorted(names):
            if name.startswith('CUSTOM_'):
                self._request('PUT', f'/{kind}/{name}', success=[201, 204])


def _is_conflict_of_a_provider(reply: Reply) -> bool:
    """Return whether a provider changed. Only the words tell that from a consumer."""
    match reply.body:
        case {'errors': [{'code': 'placement.concurrent_update', 'detail': detail}]}:
            return 'consumer generation conflict' not in str(detail)
    return False
