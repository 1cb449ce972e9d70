"""Compares unified limits with what each project holds."""

import collections
from collections.abc import Collection, Iterator, Mapping
import shlex

from accel_lifecycle import errors
from accel_lifecycle.api._read import holder_records
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import BadName, Holding, Unchecked

HIDDEN = (
    "These are the default limits. Before 2026.1, Keystone shows another project's "
    'own limits only to a login with system scope.'
)


def exceeded(
    cloud: Cloud, snapshot: Snapshot, project: str, wanted: Mapping[str, int]
) -> Iterator[str]:
    """Yield a message for each limit that the amounts would pass."""
    try:
        project = cloud.find_project(project)
    except BadName as error:
        raise errors.CloudError(str(error)) from None
    limits = Limits(cloud, {'project_id': project})
    snapshot.unchecked += limits.unenforced(wanted)
    usages = cloud.placement_queries.project_usages(project)
    for name, amount in sorted(wanted.items()):
        used, limit = usages.get(name, 0), limits.of(project, name)
        if limit is not None and 0 <= limit < used + amount:
            yield (
                f'Project {project} uses {used} of its limit of {limit} for '
                f'class:{name}, and this needs {amount} more.'
            )


def holdings(cloud: Cloud, snapshot: Snapshot, project: str | None) -> list[Holding]:
    """Return what projects hold. Like Nova, count both sides of a migration."""
    used: collections.Counter[tuple[str, str]] = collections.Counter()
    servers: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for hold in holder_records.join(snapshot):
        owner = snapshot.servers.get(hold.server) or snapshot.consumers.get(
            hold.consumer
        )
        for name, amount in hold.rp.amounts.get(hold.consumer, {}).items():
            used[key := (owner.project if owner else '', name)] += amount
            if hold.server in snapshot.servers:
                servers[key].add(hold.server)
    limits = None
    with snapshot.unchecked.attempt(cloud.keystone, 'limits', False):
        limits = Limits(cloud, {})
    if project is not None:
        if not any(project == owner for owner, _ in used):
            project = cloud.find_project(project)
        # It may have a limit for a class of which it holds nothing.
        classes = {s.resource_class for rp in snapshot.providers for s in rp.stock}
        used = collections.Counter({(project, c): used[project, c] for c in classes})
    snapshot.name_projects(owner for owner, _ in used)
    if limits and any(limits.may_lack(*key) for key in used):
        snapshot.unchecked.add('limits', HIDDEN, failed=False)
    if limits:
        snapshot.unchecked += limits.unenforced({name for _, name in used})
    return [
        Holding(
            project=owner,
            project_name=snapshot.projects.get(owner, ''),
            resource_class=name,
            used=amount,
            servers=len(servers[owner, name]),
            limit=limits.of(owner, name) if limits else None,
        )
        for (owner, name), amount in sorted(used.items())
    ]


class Limits:
    """Holds the limits that Nova enforces: those of its own endpoint's region."""

    def __init__(self, cloud: Cloud, query: Mapping[str, str]) -> None:
        self._cloud = cloud
        keystone, self._region = cloud.keystone, cloud.region
        listed = [
            *keystone.get('/registered_limits', 'registered_limits'),
            *keystone.get('/limits', 'limits', params=query),
        ]
        self._amounts: dict[tuple[str, str], int] = {}
        self._regionless: set[tuple[str, str]] = set()
        for each in (each for each in listed if not each.get('domain_id')):
            key = each.get('project_id') or '', each['resource_name']
            if self._region in (None, each.get('region_id')):
                self._amounts[key] = each.get(
                    'resource_limit', each.get('default_limit')
                )
            elif not each.get('region_id'):
                self._regionless.add(key)
        self._shown = {project for project, _ in self._amounts}

    def unenforced(self, classes: Collection[str]) -> list[Unchecked]:
        """Return a note on the limits of those classes that lack a region, if any."""
        names = {name for _, name in self._regionless - self._amounts.keys()}
        if not (names := names & {f'class:{name}' for name in classes}):
            return []
        reason = (
            f'Nova ignores a limit that has no region: {", ".join(sorted(names))}. '
            f'Create each again with --region {shlex.quote(self._region or "")}.'
        )
        return [Unchecked(source='limits', reason=reason, failed=False)]

    def may_lack(self, project: str, resource_class: str) -> bool:
        """Tell whether Keystone may have hidden that project's own limit."""
        own = self._cloud.project
        has_default = self.of('', resource_class) is not None
        return has_default and own not in (None, project) and self._shown <= {'', own}

    def classes(self) -> set[str]:
        """Return the resource classes that have a limit."""
        names = {name for _, name in self._amounts if name.startswith('class:')}
        return {name.removeprefix('class:') for name in names}

    def on(self, resource_class: str) -> dict[str, int]:
        """Return a class's limits by project. The default has an empty one."""
        wanted = f'class:{resource_class}'
        return {p: n for (p, name), n in self._amounts.items() if name == wanted}

    def of(self, project: str, resource_class: str) -> int | None:
        name = f'class:{resource_class}'
        return self._amounts.get((project, name), self._amounts.get(('', name)))
