"""Reports what is wrong in two snapshots, and deletes orphans after a third."""

from collections.abc import Callable, Collection, Iterator, Sequence
import contextlib
import dataclasses

from accel_lifecycle import errors
from accel_lifecycle.api._audit import comparison
from accel_lifecycle.api._read import host_marks, incidents, status
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.reader import ARQS, Reader
from accel_lifecycle.api._read.records import Server
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Finding, Repair
from accel_lifecycle.cloud.service import Refused
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.allocation import ProviderAllocation

MIN_AGE = 600
_PROVIDER = 'orphan-provider'
_CHANGED = 'It changed just now. Run audit again.'


def findings(
    reader: Reader,
    first: Snapshot,
    min_age: float,
    matters: Callable[[Finding], bool] = lambda finding: True,
) -> list[Finding]:
    """Return what a second snapshot confirms, since no snapshot is of one instant.

    What the second snapshot cannot check is added to the first one's ``unchecked``.
    """
    host_marks.read(first)
    has_local_cards = any(first.local_card(rp) for rp in first.providers)
    disabled = status.disabled_cards(first) if has_local_cards else ()
    suspects = list(filter(matters, comparison.compare(first, min_age, disabled)))
    if not suspects:
        return []
    second = reader.read({first.node_called(f.host) for f in suspects if f.host})
    host_marks.read(second)
    if news := [each for each in second.unchecked if each not in first.unchecked]:
        first.unchecked += news
        return [dataclasses.replace(each, fixable=False) for each in suspects]
    seen = set(map(comparison.key, suspects))
    first.name_projects(s.project for each in suspects for s in each.servers)
    second.projects = first.projects
    again = comparison.compare(second, min_age, disabled)
    return [each for each in again if comparison.key(each) in seen]


def fix(reader: Reader, found: Sequence[Finding], min_age: float) -> Iterator[Repair]:
    """Repair each fixable finding. ARQs go first, so a freed card has a handle."""

    def turn(finding: Finding) -> int:
        return (finding.code not in comparison.ARQ_CODES) + (finding.code == _PROVIDER)

    for finding in sorted((each for each in found if each.fixable), key=turn):
        related = [f for f in found if f.server and f.server == finding.server]
        try:
            yield _repair(reader, finding, [finding, *related], min_age)
        except errors.CloudError as error:
            yield Repair(finding=finding, outcome='failed', detail=str(error))


def _repair(
    reader: Reader, finding: Finding, related: Collection[Finding], min_age: float
) -> Repair:
    nodes = {node for each in related for node in reader.nodes_called(each.host)}
    arqs = {each.item for each in related if each.code.endswith('-arq')}
    snapshot = reader.read(nodes, arqs=arqs)
    if failed := [each.reason for each in snapshot.unchecked if each.failed]:
        return Repair(finding=finding, outcome='spared', detail=failed[0])
    again = {comparison.key(f): f for f in comparison.compare(snapshot, min_age)}
    now = again.get(comparison.key(finding))
    if now is None or reader.cloud is None:
        return Repair(
            finding=finding, outcome='resolved', detail='This has resolved itself.'
        )

    if not now.fixable:
        spared = now.spared or now.next_step
    elif finding.code in comparison.ARQ_CODES:
        spared = _delete_arq(reader.cloud, now)
    elif finding.code == _PROVIDER:
        spared = _delete_provider(reader.cloud, snapshot, now)
    elif finding.item not in snapshot.consumers:
        spared = _trim_allocation(reader.cloud, snapshot, now)
    else:
        spared = _delete_allocation(reader.cloud, snapshot, now)
    return Repair(
        finding=finding, outcome='spared' if spared else 'deleted', detail=spared
    )


def _delete_arq(cloud: Cloud, finding: Finding) -> str:
    # Without a service token, Cyborg itself refuses an ARQ that was bound just now.
    headers = cloud.service_token() if finding.server else {}
    try:
        cloud.cyborg.request(
            'DELETE',
            ARQS,
            [404],
            success=[204],
            headers=headers,
            params={'arqs': finding.item},
        )
    except Refused as error:
        if error.status != 403 or headers:
            raise
        if not finding.server:
            return 'A server has just taken it.'
        raise errors.CloudError(
            'Cyborg deletes a bound ARQ only for the service role. Use credentials '
            'that have both the admin and service roles.'
        ) from error
    return ''


def _delete_allocation(cloud: Cloud, snapshot: Snapshot, finding: Finding) -> str:
    for arq in snapshot.arqs_of[finding.server]:
        if snapshot.needs_nothing(finding.server):
            return f'ARQ {arq.uuid} still has the device, and must go first.'
    if finding.item in snapshot.servers:
        # The generation was read after Nova, and may be that of a new unshelve.
        with cloud.nova.parsing():
            body = cloud.nova.find(f'/servers/{finding.item}', 'server')
            if body is not None and not Server.parse(body).is_unplaced:
                return 'The server is getting a host just now.'
    consumer = snapshot.consumers[finding.item]
    is_done = cloud.placement_queries.clear_allocations(finding.item, consumer)
    return '' if is_done else _CHANGED


def _trim_allocation(cloud: Cloud, snapshot: Snapshot, finding: Finding) -> str:
    """Delete the server's allocation on that host, and keep the rest."""
    placement = cloud.placement_api
    root = snapshot.nodes[snapshot.node_called(finding.host)].uuid
    with cloud.placement.parsing():
        has = placement.allocations(finding.item)
        old = [
            ProviderAllocation(provider, has[provider.uuid]['resources'])
            for provider in placement.providers(in_tree=root)
            if provider.uuid in has
        ]
    if len(old) == len(has):
        step = incidents.how_to_reshelve(snapshot.servers.get(finding.server))
        return f'It has no other allocation. {step}'
    is_done = placement.swap_allocations(finding.item, old, [])
    return '' if is_done else _CHANGED


def _delete_provider(cloud: Cloud, snapshot: Snapshot, finding: Finding) -> str:
    """Delete a card's provider, and with the last one that of a host Nova lacks."""
    placement, rp = cloud.placement_api, snapshot.provider_by_uuid[finding.item]
    if not placement.delete(rp.provider):
        return 'Something is still allocated on it, and must go first.'
    if (node := snapshot.nodes[rp.node]).state == 'unknown':
        placement.delete(node.provider)
    # These name servers and reasons, and no host is left to delete them.
    for trait in sorted(rp.traits):
        if trait.startswith((condition_traits.PREFIX, condition_traits.MEMBER_PREFIX)):
            with contextlib.suppress(errors.CloudError):
                placement.drop_trait(trait)
    return ''
