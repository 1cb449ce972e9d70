"""Takes a host out of our care, once no server needs us there."""

import collections
from collections.abc import Iterator, Sequence
import dataclasses
import shlex

from accel_lifecycle import errors
from accel_lifecycle.api._drain import drains
from accel_lifecycle.api._handover import shelved, traces
from accel_lifecycle.api._handover.impacts import impact
from accel_lifecycle.api._read import dependents, incidents, status
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Abandonment, BadName, Impact, Order
from accel_lifecycle.model import condition_traits, marks, traits, wording
from accel_lifecycle.model.condition import Condition, State
from accel_lifecycle.model.provider import Provider, ProviderKind

_AGAIN = 'Then run this command again.'
_STOP = (
    'Its nova-compute does not run this release of our driver, so the providers '
    'cannot be deleted safely while it is up. Stop nova-compute, which disturbs no '
    'guest, and wait until Nova shows it as down.'
)
_SHELVED = (
    'It is shelved, and no other host that is in service could take it. Give another '
    'host such cards, or delete it. Or use --cancel, unshelve it, and resize it.'
)
_OF_CYBORG = (
    "Put Cyborg's own drivers back into its cyborg.conf, and restart cyborg-agent. Its "
    'cards stay off offer until this command is run again.'
)
_OF_NOVA = (
    'In its nova.conf, set "compute_driver = libvirt.LibvirtDriver" and delete the '
    '[accel_lifecycle] group. Give [pci] device_spec or [devices] the cards that Nova '
    'is to sell itself, and those that a server has through an alias. Restart '
    'nova-compute.'
)
_AT_LAST = 'Run this command once more, to remove anything that was written meanwhile.'
_UNINSTALL = (
    'Uninstall the package, and delete the folder of state_path. If the host needs '
    'accel-lifecycle-watch for its VFs, first enable those at boot in another way.'
)


@dataclasses.dataclass(frozen=True)
class _Reading:
    snapshot: Snapshot
    #: The traits of each of the host's providers of cards.
    has: dependents.Traits
    ours: Sequence[ProviderRecord]
    #: The shelved servers that have no other host, once that has been looked into.
    homeless: Sequence[shelved.Shelved] = ()

    @property
    def direct(self) -> list[Provider]:
        return [rp.provider for rp in self.ours if rp.kind is ProviderKind.DIRECT]


class Departure:
    """Carries out ``abandon`` for one node. Each step can be repeated."""

    def __init__(self, reader: Reader, host: str) -> None:
        self._cloud = reader.whole_cloud()[0]
        nodes = reader.nodes_of(host)
        node, *others = [host] if host in nodes else nodes
        if others:
            raise BadName(f'{host!r} could be {" or ".join(nodes)}. Give one of those.')
        self._reader, self._node = reader, reader.nodes[node]
        self._placement = self._cloud.placement_api
        self._drains = drains.Drains(reader)
        self._root = Provider(self._node.uuid, node, self._node.uuid)
        self._traces = traces.Traces(self._cloud, self._root)

    def run(self, dry_run: bool) -> Abandonment:
        found = Abandonment(
            host=self._node.host,
            outcome='blocked',
            orders=tuple(self._take_off_offer(self._read(), dry_run)),
        )
        # Only a reading after the drain has every server that got a card before it.
        found, now = self._judge(found)
        if found.servers or found.steps:
            return found
        steps = tuple(self._last_steps(now))
        if dry_run:
            removed = self._traces.find(now.direct, self._others(now))
            return dataclasses.replace(
                found, outcome='planned', removed=removed, steps=steps
            )

        if self._traces.mark() == marks.DRIVER:
            self._traces.replace_mark(marks.ABANDONED)
        removed = self._traces.remove([], [self._root])
        if traits.HOST in removed:
            # Until now, a movable server could come to a card of Cyborg's own drivers.
            found, now = self._judge(found)
            if found.servers or found.steps:
                return dataclasses.replace(found, removed=removed)
        removed += self._traces.remove(now.direct, self._others(now))
        self._traces.drop_names()
        return dataclasses.replace(
            found,
            outcome='abandoned',
            removed=tuple(dict.fromkeys(removed)),
            steps=steps,
        )

    def cancel(self) -> Abandonment:
        """Let the host publish again, and end the drains that :meth:`run` began."""
        now, steps = self._read(), []
        if not self._may_run_ours(now):
            raise errors.ConfigError(
                f'{self._node.host} does not run our driver, so its cards would give '
                'guests no device. Put our package and compute_driver back first.'
            )
        if self._traces.mark() == marks.ABANDONED:
            self._traces.replace_mark(marks.DRIVER)
            steps.append('Its nova-compute publishes the cards in its periodic task.')
        targets = [
            drains.Target(rp, self._node.host, each.member)
            for rp in now.snapshot.providers
            for each in _drains_of(rp)
            if each.cause == marks.LEAVING
        ]
        orders = tuple(self._drains.each(self._drains.undrain, targets))
        return Abandonment(
            host=self._node.host, outcome='cancelled', orders=orders, steps=tuple(steps)
        )

    def _read(self) -> _Reading:
        node = self._node.node
        snapshot = self._reader.read([node], inventories=True)
        snapshot.require_cloud()
        has = {
            rp.uuid: self._placement.traits(rp.provider) for rp in snapshot.providers
        }
        return _Reading(snapshot, has, dependents.our_providers(snapshot, node, has))

    def _may_run_ours(self, now: _Reading) -> bool:
        """Tell whether our driver ran last. An older release of it sets no mark."""
        has = self._placement.traits(self._root)
        is_older = marks.DRIVER not in has and (traits.HOST in has or bool(now.direct))
        return is_older or bool(self._traces.mark())

    def _take_off_offer(self, now: _Reading, dry_run: bool) -> Iterator[Order]:
        """Drain our providers. An operator's drain stays, and so outlasts a cancel."""
        disabled = status.disabled_cards(now.snapshot)
        for rp in now.ours:
            whole = drains.Target(rp, self._node.host)
            drained = {each.member for each in _drains_of(rp)}
            members = {*condition_traits.members_in(now.has[rp.uuid])} - drained
            if rp.name in disabled or '' in drained or (drained and not members):
                yield whole.result('drained', 'It was drained already.')
                continue
            yield from self._drains.each(
                lambda target: self._drains.drain(target, marks.LEAVING, dry_run),
                [dataclasses.replace(whole, member=each) for each in sorted(members)]
                if drained
                else [whole],
            )
            if drained and not dry_run:
                self._drains.close(whole)

    def _judge(self, found: Abandonment) -> tuple[Abandonment, _Reading]:
        """Return the result, with the servers in the way and what to do first."""
        now, node = self._read(), self._node.node
        servers = [
            _in_the_way(now.snapshot, node, uuid, why)
            for uuid, why in dependents.on(now.snapshot, node, now.has).items()
        ]
        steps = list(self._obstacles(now, found.orders))
        if any(each.outcome == 'leave' for each in servers):
            words = [self._node.host, '--reason', marks.LEAVING, '--move', '--cold']
            steps.append(
                'To move them, with a reboot for those that cannot move live: '
                f'accel-lifecycle drain {shlex.join(words)}'
            )
        leaving = {rp.uuid: now.has[rp.uuid] for rp in now.ours}
        homeless = list(shelved.find(self._reader, node, leaving))
        servers += [
            impact(each.server, 'stranded', _SHELVED)
            for each in homeless
            if not each.of_devices
        ]
        return dataclasses.replace(
            found,
            servers=tuple(servers),
            steps=(*steps, _AGAIN) if steps else (),
            unchecked=tuple(now.snapshot.unchecked),
        ), dataclasses.replace(now, homeless=homeless)

    def _obstacles(self, now: _Reading, orders: Sequence[Order]) -> Iterator[str]:
        """Yield what must be done first, servers aside."""
        node = now.snapshot.nodes[self._node.node]
        if any(each.failed for each in now.snapshot.unchecked):
            yield 'Make every source readable, or a server may be missed.'
        if any(each.outcome == 'failed' for each in orders) and not node.disabled:
            yield 'Take the cards that could not be drained off offer.'
        if node.state != 'up':
            return
        if not self._traces.mark():
            if now.direct:
                yield _STOP
        elif any(c.state is State.RESETTING for p in now.ours for c in p.conditions):
            yield 'Wait until its cards have been reset after their last guests.'

    def _others(self, now: _Reading) -> list[Provider]:
        """Return the providers that stay. Our Cyborg drivers' keep their drains."""
        rest = (rp for rp in now.snapshot.providers if rp not in now.ours)
        return [self._root, *(rp.provider for rp in rest)]

    def _last_steps(self, now: _Reading) -> Iterator[str]:
        has_cyborgs = any(rp.kind is ProviderKind.CYBORG for rp in now.ours)
        for rp in now.snapshot.providers:
            for each in rp.conditions:
                if each.is_condition and each.cause != marks.LEAVING:
                    yield f'Keep {each.member or rp.address} out of service. {each}'
        needs = collections.Counter(each.of_devices for each in now.homeless)
        for names, count in sorted(needs.items()):
            yield (
                f"Have Nova's [devices] offer {' with '.join(names)} there, for "
                f'{wording.count(count, "shelved server")} that no other host can take.'
            )
        steps = [_OF_CYBORG] * has_cyborgs
        if self._may_run_ours(now) or self._node.state != 'up':
            steps.append(_OF_NOVA)
        if steps:
            yield from (*steps, _AT_LAST)
        else:
            yield _UNINSTALL


def _drains_of(rp: ProviderRecord) -> list[Condition]:
    return [each for each in rp.conditions if each.state is State.DRAINED]


def _in_the_way(snapshot: Snapshot, node: str, uuid: str, why: str) -> Impact:
    server = snapshot.servers.get(uuid)
    if server and server.status == 'VERIFY_RESIZE':
        return impact(server, 'wait', f'{why} Confirm or revert its move.')
    if server and not server.is_settled:
        return impact(server, 'wait', f'{why} Wait until its operation has ended.')
    if server and server.node == node:
        step = {
            'SHELVED': 'Offload it, or delete it.',
            'SOFT_DELETED': 'Force its deletion, or wait until Nova reclaims it.',
        }.get(server.status)
        if step:
            return impact(server, 'wait', f'{why} {step}')
        if server.accelerators.cyborg_profile:
            return impact(server, 'wait', f'{why} {incidents.how_to_reshelve(server)}')
        step = 'Move it, resize it to a flavor with no card of ours, or delete it.'
        return impact(server, 'leave', f'{why} {step}')
    detail = f'{why} That is a leftover. Run "accel-lifecycle audit" for the remedy.'
    if server:
        return impact(server, 'wait', detail)
    return Impact(server=uuid, state='GONE', outcome='wait', detail=detail)
