"""Implements the public queries and commands.

A method imports what it alone needs, so that ``status`` and ``who`` start quickly.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
import contextlib
import dataclasses
import os
from typing import Literal

from accel_lifecycle import errors
from accel_lifecycle.api import _results as results
from accel_lifecycle.api._audit import auditor, comparison
from accel_lifecycle.api._read import (
    bundles,
    holder_records,
    pages,
    passthrough,
    quota,
    status,
)
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.holder_records import HolderRecord
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import BadName, Unchecked
from accel_lifecycle.cloud.clients import Connection
from accel_lifecycle.conf import files
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import processes
from accel_lifecycle.model.address import spellings


class Inspector:
    """Asks Nova, Cyborg and Placement, and on a compute host the host itself.

    Nothing is cached. A source that fails is listed in the answer's
    ``unchecked``; CloudError is raised only if nothing at all could be read. A name
    that matches nothing raises BadName. Only :meth:`fix`, :meth:`drain`,
    :meth:`undrain`, :meth:`move`, :meth:`create_flavors`, :meth:`abandon` and
    :meth:`cancel_abandon` change anything.

    :param connection: the cloud, as an admin. Without it, only this host is read.
    :param config_files: on a compute host, those with its ``[accel_lifecycle]`` group.
    :param progress: called with what is being read, how much is done, and the total
        or else zero.
    :param timeout: the seconds within which each call answers, with whatever it has.
    """

    def __init__(
        self,
        connection: Connection | None = None,
        *,
        config_files: Sequence[str | os.PathLike[str]] = (),
        progress: Callable[[str, int, int], None] | None = None,
        timeout: float | None = None,
    ) -> None:
        if isinstance(config_files, str):
            raise TypeError('config_files is a list of paths, not one path')
        if connection is None and not config_files:
            raise errors.ConfigError(
                'There is nothing to look at. Name a cloud with --os-cloud, OS_CLOUD '
                'or the other OS_ variables, or on a compute host give --config-file.'
            )
        if timeout is not None:
            _check_timeout(timeout)
        self._connection = connection
        self._progress, self._timeout = progress, timeout
        paths = [os.fspath(path) for path in config_files]
        self._settings = Settings.load(files.parse(paths)) if paths else None

    def hosts(self) -> list[str]:
        """Return the sorted names of the hosts that have a card in Placement."""
        reader = self._reader()
        return sorted({reader.nodes[rp.node].host for rp in reader.placement()[1]})

    def status(
        self, host: str | None = None, *, hosts: Sequence[str] = ()
    ) -> results.Status:
        """Return the cards of every host, or of some, with their holders."""
        names = hosts if host is None else [host, *hosts]
        reader = self._reader(about=names or None)
        nodes = [node for name in names for node in reader.nodes_of(name)]
        snapshot = _snapshot(reader, nodes or None, inventories=True)
        return results.Status(
            hosts=status.hosts(snapshot), unchecked=_unchecked(snapshot)
        )

    def page(
        self,
        by: str = 'host',
        text: str = '',
        *,
        marker: str = '',
        backwards: bool = False,
    ) -> results.Page:
        """Return the next ten hosts, with those of their cards that have the text.

        :param by: where to look: in a card's ``host``, ``name``, ``address``,
            ``condition``, ``model`` or ``server``, or in each ``size`` that is free.
        :param marker: an earlier page's ``next``, or ``backwards`` its ``previous``.
        """
        if by not in pages.FIELDS:
            raise errors.ConfigError(f'Search by one of {", ".join(pages.FIELDS)}.')
        reader = Reader(self._cloud(), None, about=())
        text = text.strip()
        return pages.read(reader, by if text else 'host', text, marker, backwards)

    def who(self, subject: str | None = None) -> results.Holders:
        """Return every holder, or those that ``subject`` picks.

        :param subject: a host; a card's address or provider; a server's name or UUID;
            the UUID of an mdev, an ARQ or a migration; or a project's name or id.
        """
        reader = self._reader()
        nodes = reader.nodes_called(subject or '')
        snapshot = _snapshot(reader, nodes or None)
        holds = holder_records.join(snapshot)
        holds += passthrough.holds(snapshot, holds) + holder_records.unlocated(
            snapshot, holds
        )
        if subject and not nodes:
            holds = _picked(snapshot, holds, subject)
        local = snapshot.local
        if local and (reason := processes.why_unseen(local.settings.sysfs_root)):
            snapshot.unchecked.add('processes', reason, failed=False)
        holder_records.name_projects(snapshot, holds)
        holders = holder_records.describe(snapshot, holds, processes=True)
        return results.Holders(holders=holders, unchecked=_unchecked(snapshot))

    def why(
        self,
        subject: str,
        *,
        kind: Literal['flavor', 'profile', 'server'] | None = None,
        project: str | None = None,
    ) -> results.Explanation:
        """Explain why a flavor, a profile or a server cannot be placed, or failed.

        :param kind: which of these ``subject`` names. They are tried in that order.
        :param project: whose unified limits to check. A server's own by default.
        """
        from accel_lifecycle.api._plan import requests, why

        reader = self._reader()
        request = cause = None
        try:
            if reader.cloud:
                request = requests.resolve(reader.cloud, subject, kind)
        except errors.CloudError as error:
            if not reader.here:
                raise
            cause = Unchecked(source='what it needs', reason=str(error))
        if request:
            found = why.explain(reader, request, project)
        else:
            if not reader.here:
                _snapshot(reader, None)
            found = why.explain_host(reader, subject, cause)
        return dataclasses.replace(
            found, unchecked=(*found.unchecked, _out_of_reach(reader.here))
        )

    def audit(
        self,
        host: str | None = None,
        *,
        min_age: float = auditor.MIN_AGE,
        gone: Collection[str] = (),
    ) -> results.Audit:
        """Return the disagreements between the sources, for every host or for one.

        :param min_age: seconds. Nothing younger is fixable. An unbound ARQ, and a
            server whose migration just ended, are not reported until then either.
        :param gone: the hosts that will never return. What they have left is fixable.
        """
        from accel_lifecycle.api._audit import lost_handles

        _check_age(min_age)
        reader = self._reader(gone)
        snapshot = _snapshot(reader, None if host is None else reader.nodes_of(host))
        named = {snapshot.node_called(arq.host) for arq in snapshot.arqs or ()}
        for node in sorted(reader.lost - named):
            if not reader.nodes[node].uuid:
                reason = 'Nothing in the cloud names it. Check its spelling.'
                snapshot.unchecked.add(f'host {node!r}', reason, failed=False)
        findings = auditor.findings(reader, snapshot, min_age)
        findings += lost_handles.findings(snapshot)
        findings = comparison.with_servers(snapshot, findings)
        return results.Audit(findings=tuple(findings), unchecked=_unchecked(snapshot))

    def fix(
        self,
        audit: results.Audit,
        *,
        min_age: float = auditor.MIN_AGE,
        gone: Collection[str] = (),
    ) -> list[results.Repair]:
        """Delete an audit's fixable items, checking each again just before.

        A bound ARQ needs the ``service`` role as well as ``admin``.
        """
        _check_age(min_age)
        if not any(finding.fixable for finding in audit.findings):
            return []
        return list(auditor.fix(self._reader(gone), audit.findings, min_age))

    def capacity(self, *, by_host: bool = False) -> results.Capacity:
        """Count how many more of each size and flavor can start, by zone or host."""
        from accel_lifecycle.api._plan import capacity

        return capacity.read(self._reader(), by_host)

    def usage(self, project: str | None = None) -> results.Usage:
        """Return what each project holds, or one, by class and beside its limit."""
        reader = self._reader()
        cloud, _ = reader.whole_cloud()
        snapshot = _snapshot(reader, None, inventories=project is not None)
        snapshot.require_cloud()
        holdings = quota.holdings(cloud, snapshot, project)
        return results.Usage(
            holdings=tuple(holdings), unchecked=tuple(snapshot.unchecked)
        )

    def flavors(self) -> list[results.Proposal]:
        """Propose a flavor for each thing that the cards can sell."""
        from accel_lifecycle.api._plan import proposals

        return list(proposals.propose(self._reader(), None))

    def create_flavors(
        self, *, vcpus: int = 4, ram: int = 8192, disk: int = 40, private: bool = False
    ) -> list[results.Proposal]:
        """Create the proposed flavors that are missing, with their device profiles.

        :param vcpus: for each device, as is ``ram``, in MiB. ``disk`` is in GiB.
        :param private: let only the caller's project see them, as NAME-private.
        """
        from accel_lifecycle.api._plan import proposals

        if min(vcpus, ram) < 1 or disk < 0:
            raise errors.ConfigError(
                'Give at least 1 vCPU and 1 MiB, and a disk of 0 or more.'
            )
        size = {'vcpus': vcpus, 'ram': ram, 'disk': disk}
        return list(proposals.propose(self._reader(), size, private=private))

    def drain(
        self,
        host: str,
        address: str | None = None,
        *,
        reason: str,
        dry_run: bool = False,
        replace: bool = False,
    ) -> list[results.Order]:
        """Keep new guests off a host's cards, or off one. Its guests stay.

        :param address: a card's, or the name of a provider.
        :param replace: give the reason also to a card that is drained for another.
        """
        from accel_lifecycle.api._drain import drains

        reason = drains.check_reason(reason)
        cards = drains.Drains(self._reader(about=[host]))
        targets = cards.targets(host, address)
        return list(
            cards.each(lambda t: cards.drain(t, reason, dry_run, replace), targets)
        )

    def undrain(self, host: str, address: str | None = None) -> list[results.Order]:
        """Undo :meth:`drain` or Cyborg's disable. A faulty card gets a trial."""
        from accel_lifecycle.api._drain import drains

        cards = drains.Drains(self._reader(about=[host]))
        return list(cards.each(cards.undrain, cards.targets(host, address)))

    def move(
        self,
        host: str,
        address: str | None = None,
        *,
        cold: bool = False,
        dry_run: bool = False,
        timeout: float = 3600,
    ) -> Iterator[results.Move]:
        """Move the servers off cards that you have drained, as you read the result.

        :param cold: where one cannot move live, cold-migrate it and confirm that.
        :param dry_run: only say whether and where each can move.
        :param timeout: the seconds for which to wait for each.
        """
        from accel_lifecycle.api._drain import drains, migrations

        _check_timeout(timeout)
        # Only its own timeout applies, since a move takes minutes.
        cloud = Cloud(self._connection, self._progress) if self._connection else None
        reader = Reader(cloud, self._settings)
        targets = drains.Drains(reader).targets(host, address)
        migrator = migrations.Migrator(reader, cold, timeout)
        return migrator.plan(targets) if dry_run else migrator.move(targets)

    def adopt(self, host: str | None = None) -> results.Adoption:
        """Plan the way from Nova's own vGPUs and passthrough, for all hosts or one."""
        from accel_lifecycle.api._handover import adopt

        return adopt.plan(Reader(self._cloud(), None), host)

    def abandon(self, host: str, *, dry_run: bool = False) -> results.Abandonment:
        """Take a host's cards off offer, and once no server needs us, out of Placement.

        Call it again after dealing with what was in the way.
        """
        from accel_lifecycle.api._handover.abandon import Departure

        return Departure(Reader(self._cloud(), None), host).run(dry_run)

    def cancel_abandon(self, host: str) -> results.Abandonment:
        """Undo :meth:`abandon`, on a host that still runs our driver."""
        from accel_lifecycle.api._handover.abandon import Departure

        return Departure(Reader(self._cloud(), None), host).cancel()

    def _reader(
        self, gone: Collection[str] = (), about: Collection[str] | None = None
    ) -> Reader:
        if isinstance(gone, str):
            raise TypeError('gone is a list of hosts, not one host')
        return Reader(self._cloud(), self._settings, gone, about)

    def _cloud(self) -> Cloud | None:
        if not self._connection:
            return None
        return Cloud(self._connection, self._progress, self._timeout)


def _check_timeout(timeout: float) -> None:
    if not timeout > 0:
        raise errors.ConfigError(f'The timeout is {timeout}. Give more than 0 seconds.')


def _check_age(min_age: float) -> None:
    if not min_age >= 0:
        raise errors.ConfigError(
            f'The minimum age is {min_age}. Give 0 or more seconds.'
        )


def _snapshot(
    reader: Reader, nodes: Collection[str] | None, inventories: bool = False
) -> Snapshot:
    snapshot = reader.read(nodes, inventories=inventories)
    snapshot.require_any()
    return snapshot


def _picked(
    snapshot: Snapshot, holds: Sequence[HolderRecord], subject: str
) -> list[HolderRecord]:
    wanted = spellings(subject)

    cards = {rp.name: bundles.addresses(snapshot, rp) for rp in snapshot.providers}

    def is_picked(hold: HolderRecord) -> bool:
        (holder,) = holder_records.describe(snapshot, [hold])
        names = [holder.card, hold.rp.uuid, holder.server]
        names += [holder.project, holder.migration, *holder.arqs, *holder.devices]
        names += [claim.device.parent for claim in hold.claims]
        if not (members := cards.get(holder.card)):
            names.append(holder.address)
        elif not holder.devices and (
            wanted.intersection(members) - bundles.servers(snapshot, hold.rp).keys()
        ):
            reason = (
                f'{holder.host} has not said. These servers have a card of its bundle.'
            )
            snapshot.unchecked.add('which server has it', reason, failed=False)
            return True
        return subject == holder.server_name or not wanted.isdisjoint(names)

    picked = list(filter(is_picked, holds))
    is_known = (
        picked
        or any(
            wanted & {p.name, p.address, p.uuid, *cards[p.name]}
            for p in snapshot.providers
        )
        or any(subject in (s.name, s.uuid) for s in snapshot.servers.values())
        or any(each.failed for each in snapshot.unchecked)
    )
    # Any tenant can name a server after a project, and so must not hide that.
    is_exact = any(wanted & {h.rp.address, h.rp.name, h.server} for h in picked)
    if (cloud := snapshot.cloud) and not is_exact:
        with contextlib.suppress(BadName, errors.CloudError):
            wanted.add(cloud.find_project(subject))
            return list(filter(is_picked, holds))
    if not is_known:
        raise BadName(
            f'No device, server, host or project is called {subject!r}. "status" shows '
            'them. Most mdevs are known only on their own host.'
        )
    return picked


def _unchecked(snapshot: Snapshot) -> tuple[Unchecked, ...]:
    found = list(dict.fromkeys(snapshot.unchecked))
    if any(rp.node != snapshot.here for rp in snapshot.providers):
        found.append(_out_of_reach(snapshot.here))
    return tuple(found)


def _out_of_reach(here: str) -> Unchecked:
    source = f'{"other hosts" if here else "the hosts"} themselves'
    reason = 'Run accel-lifecycle on a host to add its sysfs, libvirt and ledger.'
    return Unchecked(source=source, reason=reason, failed=False)
