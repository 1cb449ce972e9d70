"""Names the cards on which Cyborg may have lost an attach handle.

No API shows handles, so this goes by symptoms, less the cards that are seen to be
sound since.
"""

from collections.abc import Collection, Mapping, Sequence
import dataclasses
import datetime
import json
import re
from typing import Any

from accel_lifecycle.api._audit import comparison
from accel_lifecycle.api._read import server_actions
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.records import Server, last_change
from accel_lifecycle.api._read.snapshot import Snapshot, group_by
from accel_lifecycle.api._results import Finding
from accel_lifecycle.cloud import cyborg
from accel_lifecycle.cloud.clients import Client
from accel_lifecycle.model.allocation import Group
from accel_lifecycle.model.provider import split_provider_name

CODE = 'lost-handle'

_SOURCE = 'lost handles'
_DAYS = 30
#: The most servers that are asked about one by one.
MOST_SERVERS = 50

# These match from the start, since a tenant can put text into other faults.
_BIND_FAILED = re.compile('Failed to bind accelerator requests: ')
_NO_HANDLE = re.compile(
    # Nova keeps only the status of Cyborg's answer to a bind. We keep its words.
    rf'{_BIND_FAILED.pattern}Invalid response from Cyborg: <Response \[404\]>'
    r'|(Insufficient compute resources: )?'
    r'Cyborg answered PATCH \S+ with 404: AttachHandle not found'
)
_BINDS = {'create': 'boot', 'unshelve': 'unshelve', 'evacuate': 'evacuation'}


@dataclasses.dataclass(frozen=True)
class Symptom:
    server: Server
    time: float
    #: The operation in whose bind it was deleted. Empty if its bind found no handle.
    deleted_in: str = ''
    #: Where that was, if Nova recorded it.
    host: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Deployable:
    name: str
    provider: str
    total: int
    #: Its resource class and its traits.
    attributes: frozenset[str]
    #: The remedy sets this, to say that the handles have been checked.
    changed: float

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> '_Deployable':
        attributes = json.loads(data.get('attributes_list') or '[]')
        return cls(
            name=data['name'],
            provider=data['rp_uuid'],
            total=data['num_accelerators'],
            attributes=frozenset(v for each in attributes for v in each.values()),
            changed=last_change(data) or 0,
        )


def findings(
    snapshot: Snapshot,
    cards: Collection[str] | None = None,
    server: Server | None = None,
) -> list[Finding]:
    """Return the findings that may be on one of ``cards``, or are about ``server``.

    :param cards: names of providers. By default, all of the snapshot's.
    """
    cloud = snapshot.cloud
    ours = {p.name for p in snapshot.providers if p.uuid and p.owner == 'cyborg'}
    if not (cloud and ours and snapshot.has_nova and snapshot.arqs is not None):
        return []
    wanted = ours if cards is None else ours & {*cards}
    symptoms = []
    with snapshot.unchecked.attempt(cloud.nova, _SOURCE):
        symptoms = _symptoms(cloud, snapshot, server)
    if not symptoms:
        return []

    # One finding for each set of cards: the asked server's, or else the newest.
    asked = server.uuid if server else ''
    symptoms.sort(key=lambda each: (each.server.uuid == asked, each.time))
    found = {}
    with snapshot.unchecked.attempt(cloud.cyborg, _SOURCE):
        suspects = _Suspects(cloud, snapshot)
        for symptom in symptoms:
            names = suspects.of(symptom)
            if wanted & {*names} or (names and symptom.server.uuid == asked):
                found[names] = _finding(snapshot, symptom, names)
    return [found[names] for names in sorted(found)]


def _symptoms(cloud: Cloud, snapshot: Snapshot, asked: Server | None) -> list[Symptom]:
    """Return the symptoms of the servers that changed last, and of the asked one."""
    since = datetime.datetime.fromtimestamp(snapshot.now, datetime.UTC)
    since -= datetime.timedelta(days=_DAYS)
    query = {
        'all_tenants': '1',
        # This adds the deleted servers. One page is all that we read.
        'changes-since': since.isoformat(timespec='seconds'),
        'sort_key': 'updated_at',
        'sort_dir': 'desc',
    }
    page = cloud.nova.get('/servers/detail', 'servers', params=query)
    # Most of the deleted servers that had a host were simply running there.
    likely = sorted(
        filter(_may_show_one, map(Server.parse, page)),
        key=lambda server: server.status == 'DELETED' and bool(server.host),
    )
    servers = {server.uuid: server for server in likely[:MOST_SERVERS]}
    if asked and asked.accelerators.profile:
        servers[asked.uuid] = asked
    found = cloud.each(
        "Nova's records of failed binds",
        lambda server: _examine(cloud.nova, server),
        list(servers.values()),
    )
    return list(filter(None, found))


def _may_show_one(server: Server) -> bool:
    if server.status == 'DELETED':
        # Our own binder lets a bind end first, and Nova leaves the ARQs of a boot.
        return bool(server.accelerators.cyborg_profile and server.was_launched)
    return (
        server.status in ('ERROR', 'SHELVED_OFFLOADED')
        and bool(server.accelerators.profile)
        and not server.fault.startswith('No valid host')
    )


def _examine(nova: Client, server: Server) -> Symptom | None:
    if server.fault_time and _NO_HANDLE.match(server.fault):
        return Symptom(server, server.fault_time, host=server.host)
    actions = server_actions.history(nova, server.uuid)
    deleted = min((a.began for a in actions if a.name == 'delete'), default=None)
    last = next((a for a in actions if a.name in (*_BINDS, 'shelve')), None)
    if last is None or last.name not in _BINDS or (deleted and not last.has_failed):
        return None
    for failure in reversed(server_actions.failures(nova, last)):
        if _NO_HANDLE.match(failure.reason):
            host = failure.host if failure.is_ours else ''
            return Symptom(server, failure.ended, host=host)
        if deleted and deleted <= failure.ended and _BIND_FAILED.match(failure.reason):
            return Symptom(server, failure.ended, _BINDS[last.name])
    return None


class _Suspects:
    def __init__(self, cloud: Cloud, snapshot: Snapshot) -> None:
        self._cloud = cloud
        self._snapshot = snapshot
        listed = cloud.cyborg.listing('/deployables', 'deployables')
        self._cards = list(map(_Deployable.parse, listed))
        self._known = {value for card in self._cards for value in card.attributes}
        self._bound = group_by(
            (arq for arq in snapshot.arqs or () if arq.state == cyborg.BOUND),
            lambda arq: arq.provider,
        )

    def of(self, symptom: Symptom) -> tuple[str, ...]:
        """Return the names of the cards where the bind may have been."""
        cards = self._allocated(symptom.server)
        if not cards:
            cards = self._fitting(symptom)
            # With no record of the host, any later bind may have been on that card.
            if not symptom.host and any(self._has_bound(c, symptom) for c in cards):
                return ()
        return tuple(sorted(c.name for c in cards if not self._is_sound(c, symptom)))

    def _allocated(self, server: Server) -> list[_Deployable]:
        """Return the cards still allocated after a bind failed in Nova's conductor."""
        if not server.is_unplaced:
            return []
        held = self._cloud.placement_api.allocations(server.uuid)
        return [card for card in self._cards if card.provider in held]

    def _fitting(self, symptom: Symptom) -> list[_Deployable]:
        found = self._cloud.find_profile(symptom.server.accelerators.profile)
        groups = found[1] if found else [Group({})]
        # A programmed function's trait is in Placement only.
        needs = [self._known & {*each.resources, *each.required} for each in groups]
        node = self._snapshot.node_called(symptom.host)
        return [
            card
            for card in self._cards
            if any(each <= card.attributes for each in needs)
            and (not symptom.host or node == _node_of(self._snapshot, card.name))
        ]

    def _is_sound(self, card: _Deployable, symptom: Symptom) -> bool:
        return (
            len(self._bound[card.provider]) >= card.total
            or _is_later(card.changed, symptom)
            or self._has_bound(card, symptom)
        )

    def _has_bound(self, card: _Deployable, symptom: Symptom) -> bool:
        """Tell whether a later bind has worked, as when another ARQ was in the way."""
        return not symptom.deleted_in and any(
            _is_later(arq.changed or 0, symptom) for arq in self._bound[card.provider]
        )


def _is_later(time: float, symptom: Symptom) -> bool:
    """Compare whole seconds, since the services may keep no more."""
    return int(time) > int(symptom.time)


def _node_of(snapshot: Snapshot, card: str) -> str:
    return snapshot.node_called(split_provider_name(card)[0])


def _finding(snapshot: Snapshot, symptom: Symptom, cards: Sequence[str]) -> Finding:
    where = cards[0] if len(cards) == 1 else f'one of {comparison.some(cards)}'
    if symptom.deleted_in:
        message = (
            f'The {symptom.server} was deleted while Cyborg bound the ARQs for its '
            f'{symptom.deleted_in}, which can lose an attach handle on {where}.'
        )
    else:
        message = (
            f'Cyborg had no attach handle for {symptom.server}, though Placement '
            f'had room. It may have lost one on {where}.'
        )
    hosts = {snapshot.host_of(_node_of(snapshot, card)) for card in cards}
    uuid = symptom.server.uuid
    host, card = (min(each) if len(each) == 1 else '' for each in (hosts, cards))
    return comparison.make(CODE, uuid, message, host=host, card=card, server=uuid)
