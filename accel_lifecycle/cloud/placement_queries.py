"""The parts of Placement's API that only the operator's commands use."""

from collections.abc import Collection, Mapping
import dataclasses
import email.utils
import functools
from typing import Any, NamedTuple

from accel_lifecycle.cloud.clients import FEW, Clients
from accel_lifecycle.cloud.service import Reply
from accel_lifecycle.model import marks
from accel_lifecycle.model.capacity import Size
from accel_lifecycle.model.provider import Provider

# Placement sums up only the hosts that have room for what is asked. Nearly every host
# has some memory left, and nothing is ever allocated of our driver's mark.
_PROBES = 'MEMORY_MB', marks.DRIVER, 'DISK_GB'


class Summary(NamedTuple):
    traits: frozenset[str] = frozenset()
    #: A size's total here is what is not reserved.
    sizes: tuple[Size, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConsumerRecord:
    project: str
    user: str
    generation: int
    #: Nova leaves this unknown. Another service may not.
    kind: str
    changed: float | None
    #: The UUID of each provider on which it has an allocation.
    providers: frozenset[str]


class PlacementQueries:
    def __init__(self, clients: Clients) -> None:
        self._client, self._each = clients.placement, clients.each

    def listing(self) -> tuple[list[Provider], float | None]:
        """Return every provider, and the time by Placement's clock."""
        reply = self._client.request('GET', url := '/resource_providers')
        listed = self._client.member(url, reply, 'resource_providers', list)
        return list(map(Provider.parse, listed)), _time(reply, 'Date')

    def part(self, provider: str, name: str) -> dict[str, Any] | None:
        """Return its allocations, inventories or usages, or None if it has gone."""
        return self._client.find(f'/resource_providers/{provider}/{name}', name)

    def summaries(
        self, trees: Mapping[str, Collection[str]], *, is_all: bool
    ) -> dict[str, Summary]:
        """Return the summaries of at least these hosts and providers, if they exist.

        One call sums up any number of hosts. Only one that is left out of every such
        answer, as by ``max_allocation_candidates``, is read provider by provider.

        :param trees: the UUIDs of some providers, by that of their host's.
        :param is_all: they are all that the cloud has.
        """
        found: dict[str, Summary] = {}
        for probe in _PROBES:
            if not (roots := [root for root in trees if root not in found]):
                break
            read = functools.partial(self._candidates, probe)
            if len(roots) > FEW or (is_all and not found):
                found |= read(None)
            else:
                for each in self._each("Placement's hosts", read, roots):
                    found |= each
        rest = [u for root in trees if root not in found for u in (root, *trees[root])]
        summaries = self._each("Placement's cards", self._summary, rest)
        return found | {u: s for u, s in zip(rest, summaries, strict=True) if s}

    def project_usages(self, project: str) -> dict[str, int]:
        query = {'project_id': project, 'consumer_type': 'all'}
        usages = self._client.get('/usages', 'usages', dict, params=query)
        return dict(usages.get('all', {}))

    def consumer_record(self, uuid: str) -> ConsumerRecord | None:
        """Return the consumer, or None if it has no allocation."""
        reply = self._client.request('GET', url := f'/allocations/{uuid}')
        if not (held := self._client.member(url, reply, 'allocations', dict)):
            return None
        return ConsumerRecord(
            project=reply.body['project_id'],
            user=reply.body['user_id'],
            generation=reply.body['consumer_generation'],
            kind=reply.body.get('consumer_type') or 'unknown',
            changed=_time(reply, 'Last-Modified'),
            providers=frozenset(held),
        )

    def clear_allocations(self, uuid: str, consumer: ConsumerRecord) -> bool:
        """Delete its allocations. Unlike DELETE, return False if they have changed."""
        json = {
            'allocations': {},
            'consumer_generation': consumer.generation,
            'project_id': consumer.project,
            'user_id': consumer.user,
        }
        url = f'/allocations/{uuid}'
        # A later version would demand the consumer's type.
        reply = self._client.request(
            'PUT', url, [409], json=json, success=[204], microversion='1.28'
        )
        return reply.status == 204

    def _candidates(self, probe: str, root: str | None) -> dict[str, Summary]:
        url, query = '/allocation_candidates', {'resources': f'{probe}:1'}
        query |= {'in_tree': root} if root else {}
        reply = self._client.request('GET', url, [400], params=query)
        if reply.status == 400:
            # It has no such class, or no such host.
            return {}
        listed = self._client.member(url, reply, 'provider_summaries', dict)
        # Most cards of a cloud are in the same few states, and can share one object.
        alike: dict[Summary, Summary] = {}
        parsed = {}
        for uuid, each in listed.items():
            summary = _parse(each['traits'], each['resources'])
            parsed[uuid] = alike.setdefault(summary, summary)
        return parsed

    def _summary(self, uuid: str) -> Summary | None:
        if (stock := self.part(uuid, 'inventories')) is None:
            return None
        used = self.part(uuid, 'usages') or {}
        traits = self._client.find(f'/resource_providers/{uuid}/traits', None) or {}
        resources = {
            name: {
                'capacity': int((i['total'] - i['reserved']) * i['allocation_ratio']),
                'used': used.get(name, 0),
            }
            for name, i in stock.items()
        }
        return _parse(traits.get('traits', ()), resources)


def _parse(
    traits: Collection[str], resources: Mapping[str, Mapping[str, int]]
) -> Summary:
    sizes = (
        Size(name, each['capacity'], each['used'], each['capacity'] - each['used'])
        for name, each in sorted(resources.items())
    )
    return Summary(frozenset(traits), tuple(sizes))


def _time(reply: Reply, header: str) -> float | None:
    try:
        return email.utils.parsedate_to_datetime(reply.headers[header]).timestamp()
    except (KeyError, ValueError):
        return None
