"""Empties drained cards, one server after another. It keeps no state of its own."""

from collections.abc import Collection, Iterator, Mapping, Sequence
import dataclasses
import time
from typing import Any, Literal

from accel_lifecycle import errors
from accel_lifecycle.api._drain.drains import Target
from accel_lifecycle.api._drain.live_plan import LivePlan, Verdict, lacks_display
from accel_lifecycle.api._plan import requests
from accel_lifecycle.api._plan.matcher import Chance, HostRoom, Matcher
from accel_lifecycle.api._read import holder_records, incidents, server_actions
from accel_lifecycle.api._read.providers import Stock
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import Migration, ProviderRecord, Server
from accel_lifecycle.api._read.snapshot import group_by
from accel_lifecycle.api._results import Move
from accel_lifecycle.cloud.service import Refused
from accel_lifecycle.model import condition_traits, traits
from accel_lifecycle.model.condition import Fault, State
from accel_lifecycle.model.provider import ProviderKind

Method = Literal['live', 'cold']

_POLL = 1.0
# Seconds for which we wait for a host's periodic task.
_HOST_TIMEOUT = 150
_FROM: dict[Method, tuple[str, ...]] = {
    'live': ('ACTIVE', 'PAUSED'),
    'cold': ('ACTIVE', 'SHUTOFF'),
}
_BODIES: dict[Method, dict[str, Any]] = {
    'live': {'os-migrateLive': {'host': None, 'block_migration': 'auto'}},
    'cold': {'migrate': None},
}
_GONE = {'DELETED': 'deleted', 'SHELVED_OFFLOADED': 'shelved'}
_ALLOW_COLD = 'Allow a cold migration with --cold.'
_CANNOT_TELL = 'The plan cannot tell whether it moves live.'
_NO_DISPLAY = (
    'No other host with room can show its display. That needs [vnc] or [spice], and '
    'libvirt 10.3 for vendor VFIO.'
)
_MAY_NOT_MIX = 'The plan cannot tell whether a card there takes the sizes together.'


class _Stays(Exception):
    """Says why a server is not migrated."""


@dataclasses.dataclass(frozen=True)
class _Guest:
    server: Server
    #: The node that it is to leave.
    node: str
    #: Why its devices rule out a live migration, if they do.
    not_live: str
    #: Its providers there, each with the classes that it has.
    cards: Sequence[tuple[ProviderRecord, Collection[str]]]
    #: The card of a bundle that it may have, while its host has not said who does.
    maybe_on: str

    def is_here(self, now: Server) -> bool:
        """Tell whether it still has its old card, as it does until a confirm."""
        return now.node == self.node or now.status == 'VERIFY_RESIZE'

    def result(self, outcome: Any, method: Any = '', **fields: str) -> Move:
        server = self.server
        if self.maybe_on:
            doubt = (
                f'This applies only if it has {self.maybe_on}, which only a real '
                'drain can find out.'
            )
            fields['detail'] = f'{fields.get("detail", "")} {doubt}'.strip()
        return Move(
            server=server.uuid,
            server_name=server.name,
            project=server.project,
            method=method,
            outcome=outcome,
            **fields,
        )


class Migrator:
    """Plans and runs migrations, waiting ``timeout`` seconds for each."""

    def __init__(self, reader: Reader, cold: bool, timeout: float) -> None:
        self._reader, self._cold, self._timeout = reader, cold, timeout
        self._cloud = reader.whole_cloud()[0]
        self._nova = self._cloud.nova

    def plan(self, targets: Sequence[Target]) -> Iterator[Move]:
        stock = self._reader.stock()
        rps = group_by(stock.providers, lambda rp: rp.node)
        rooms = {node: HostRoom(rps[node], stock.spare[node]) for node in rps}
        for guest in self._guests(targets, stock):
            yield self._plan(guest, stock, rooms)

    def _plan(self, guest: _Guest, stock: Stock, rooms: Mapping[str, HostRoom]) -> Move:
        server = guest.server
        request = requests.of_flavor(self._cloud, '', server.flavor, stock.classes)
        options = Matcher.on(stock, request).options(stock.nodes)
        try:
            methods, why = self._methods(guest, server), ''
        except _Stays as error:
            methods, why = [], str(error)
        fits = {
            node: chance
            for node in options
            if node != guest.node
            and (chance := rooms[node].chance(request, options[node])) < Chance.NONE
        }
        if not fits:
            step = '' if why else 'Add cards, or shelve it.'
            detail = f'{why} No other host has room. {step}'
            return guest.result('stays', detail=detail.strip())
        if request.vgpu_options.display:
            fits = {
                node: chance
                for node, chance in fits.items()
                if not lacks_display(stock, request, options[node])
            }
            if not fits:
                return guest.result('stays', detail=f'{why} {_NO_DISPLAY}'.strip())
        verdicts = dict.fromkeys(fits, Verdict(Chance.SURE, why))
        if 'live' in methods:
            live = LivePlan(stock, request, guest.cards, server.status != 'PAUSED')
            verdicts = {node: live.to(node, options[node]) for node in fits}
        # Nova tries one host after another, until one passes its checks.
        node = min(fits, key=lambda n: (max(verdicts[n].chance, fits[n]), fits[n]))
        host, outcome = stock.nodes[node].host, 'planned'
        is_sure = fits[node] is Chance.SURE
        chance, why = verdicts[node]
        if chance is Chance.UNCERTAIN:
            outcome, why = 'uncertain', f'{_CANNOT_TELL} {why}'
        elif chance is Chance.NONE:
            methods.remove('live')
            why += '' if self._cold else f' {_ALLOW_COLD}'
        if not methods:
            detail = f'{why} There {"is" if is_sure else "may be"} room on {host}.'
            return guest.result('stays', destination=host, detail=detail)
        if not is_sure:
            outcome, why = 'uncertain', f'{_MAY_NOT_MIX} {why}'.strip()
        # Of those that may have a bundle's card, at most one does.
        if not guest.maybe_on:
            rooms[node].take(request, options[node])
        return guest.result(outcome, methods[0], destination=host, detail=why)

    def move(self, targets: Sequence[Target]) -> Iterator[Move]:
        self._wait_for_members(targets)
        for guest in self._guests(targets, self._reader.stock()):
            if guest.maybe_on:
                yield guest.result('stays', detail='Drain the card first.')
                continue
            try:
                with self._nova.parsing():
                    yield from self._move(guest)
            except (_Stays, errors.CloudError) as why:
                yield guest.result('stays', detail=str(why))

    def _wait_for_members(self, targets: Sequence[Target]) -> None:
        """Wait for the host to say which server has the drained card of a bundle."""
        placement = self._cloud.placement_api
        deadline = time.monotonic() + _HOST_TIMEOUT
        for target in (each for each in targets if each.member):
            while condition_traits.REQUESTED in placement.traits(target.rp.provider):
                if time.monotonic() > deadline:
                    raise errors.CloudError(
                        f'{target.host} has not said which server has {target.member}. '
                        'Check its nova-compute, and run the command again.'
                    )
                time.sleep(_POLL)

    def _guests(self, targets: Sequence[Target], stock: Stock) -> list[_Guest]:
        snapshot = self._reader.read({each.rp.node for each in targets})
        snapshot.require_cloud()
        members = {each.rp.uuid: each.member for each in targets}
        holds = [h for h in holder_records.join(snapshot) if h.consumer]
        found = {}
        holds_of = group_by(holds, lambda hold: hold.server)
        for hold in (each for each in holds if each.rp.uuid in members):
            rp, member = hold.rp, members[hold.rp.uuid]
            said = [each for each in rp.conditions if each.member == member]
            server = snapshot.servers.get(hold.server)
            if server and all(each.concerns(hold.server) for each in said):
                own = [(h.rp, h.rp.amounts[h.consumer]) for h in holds_of[hold.server]]
                found[hold.server] = _Guest(
                    server,
                    rp.node,
                    _why_not_live(stock, own),
                    [each for each in own if each[0].node == rp.node],
                    '' if any(each.server for each in said) else member,
                )
        return sorted(found.values(), key=lambda g: (g.server.name, g.server.uuid))

    def _methods(self, guest: _Guest, server: Server) -> list[Method]:
        """Return the ways to try, in their order, or raise _Stays."""
        if server.accelerators.cyborg_profile:
            raise _Stays(
                'Nova cannot move a server with accel:device_profile. '
                + incidents.how_to_leave(server)
            )
        if self._reader.nodes[guest.node].state == 'down':
            raise _Stays('Its host is down. Evacuate it, or bring the host back.')
        if server.status == 'VERIFY_RESIZE':
            raise _Stays('It has an unconfirmed move. Confirm or revert the move.')
        if server.status == 'SOFT_DELETED':
            raise _Stays('It is soft-deleted. Force its deletion, or restore it.')
        able = [
            m
            for m in _FROM
            if server.status in _FROM[m] and (m == 'cold' or not guest.not_live)
        ]
        if not able:
            raise _Stays(
                f'It cannot move while it is {server.status}. Start or shelve it.'
            )
        if able == ['cold'] and not self._cold:
            why = 'It is stopped.' if server.status == 'SHUTOFF' else guest.not_live
            raise _Stays(f'{why} {_ALLOW_COLD}')
        return able if self._cold else able[:1]

    def _move(self, guest: _Guest) -> Iterator[Move]:
        # An earlier run may have begun it.
        server, causes = self._finish(guest), []
        method: Method | Literal[''] = ''
        methods = self._methods(guest, server) if guest.is_here(server) else ()
        for method in methods:
            yield guest.result('moving', method)
            if cause := self._try(guest, method):
                causes.append(f'Its {method} migration failed: {cause}')
            server = self._finish(guest)
            if server.node != guest.node or server.status == 'ERROR':
                break
        if how := _GONE.get(server.status):
            yield guest.result('gone', detail=f'It was {how} meanwhile.')
            return
        if guest.is_here(server) or server.status == 'ERROR':
            see_why = f'See "accel-lifecycle why {server.uuid}".'
            step = see_why if self._cold else _ALLOW_COLD
            raise _Stays(' '.join([*(f'{c.rstrip(".")}.' for c in causes), step]))
        yield guest.result('moved', method, destination=server.host)

    def _try(self, guest: _Guest, method: Method) -> str:
        """Return why it did not leave."""
        uuid = guest.server.uuid
        try:
            self._act(uuid, _BODIES[method])
        except Refused as error:
            if error.status >= 500:
                raise
            return str(error)
        if self._settled(guest).node != guest.node:
            return ''
        last = server_actions.history(self._nova, uuid)[:1]
        cause = last and server_actions.cause(self._nova, last[0])
        return cause or "It was rolled back. nova-compute's log has the cause."

    def _finish(self, guest: _Guest) -> Server:
        """Wait for the server, and confirm a cold migration, but never a resize."""
        server = self._settled(guest)
        is_unconfirmed = server.status == 'VERIFY_RESIZE' and self._cold
        last = self._open_migration(server.uuid) if is_unconfirmed else None
        if last and (last.kind, last.source) == ('migration', guest.node):
            self._act(server.uuid, {'confirmResize': None})
            server = self._settled(guest, confirming=True)
        return server

    def _settled(self, guest: _Guest, *, confirming: bool = False) -> Server:
        uuid, deadline = guest.server.uuid, time.monotonic() + self._timeout
        while True:
            body = self._nova.find(f'/servers/{uuid}', 'server')
            if body is None:
                return dataclasses.replace(
                    guest.server, status='DELETED', node='', host=''
                )
            server = Server.parse(body)
            if server.status == 'VERIFY_RESIZE':
                is_over = not confirming
            else:
                is_over = not self._open_migration(uuid)
            if is_over and not server.task:
                return server
            if self._reader.nodes[guest.node].state == 'down':
                return server
            if time.monotonic() > deadline:
                raise _Stays(
                    f'It is still {server.status} after {self._timeout:g} s, and Nova '
                    'is still working on it. Run the command again, or raise '
                    '--timeout.'
                )
            time.sleep(_POLL)

    def _open_migration(self, server: str) -> Migration | None:
        """Return its newest migration if open. A crash may leave older ones open."""
        last = server_actions.last_migration(self._nova, server)
        return last if last and not (last.has_ended or last.status == 'done') else None

    def _act(self, server: str, body: object) -> None:
        self._nova.request(
            'POST', f'/servers/{server}/action', success=[202, 204], json=body
        )


def _why_not_live(
    stock: Stock, cards: Sequence[tuple[ProviderRecord, Collection[str]]]
) -> str:
    """Return why a guest with these cards cannot migrate live, or nothing.

    A card that does not answer cannot hand its vGPU's state over. Trying may leave
    the server in ERROR, from which Nova refuses a cold migration too.
    """
    if not all(_has_only_vgpus(stock, *each) for each in cards):
        return 'A whole card cannot move live.'
    faults = {
        c.cause for rp, _ in cards for c in rp.conditions if c.state is State.FAULTY
    }
    if faults & {Fault.DEAD, Fault.MISSING}:
        return 'Its card does not answer, so it cannot move live.'
    return ''


def _has_only_vgpus(stock: Stock, rp: ProviderRecord, classes: Collection[str]) -> bool:
    def is_vgpu(name: str) -> bool:
        return name == 'VGPU' or name.startswith(traits.VGPU_PREFIX)

    is_vgpu_card = any(map(is_vgpu, stock.traits.get(rp.uuid, ())))
    return is_vgpu_card or rp.kind is ProviderKind.OTHER or all(map(is_vgpu, classes))
