"""Works out the rows of the page."""

import collections
from collections.abc import Iterable, Iterator
import dataclasses
import functools

from django.utils.translation import gettext as _

from accel_lifecycle.dashboard.tenant import needs, project, room
from accel_lifecycle.dashboard.tenant.project import RAM, SERVERS, VCPUS


@dataclasses.dataclass(frozen=True)
class ServerRow:
    id: str
    name: str
    flavor: str
    accelerators: str
    status: str


@dataclasses.dataclass(frozen=True)
class LimitRow:
    #: The name of its unified limit, or "alias:" and a PCI alias.
    id: str
    name: str
    #: None if it is not known. A negative limit is no limit.
    used: int | None
    limit: int | None
    #: The flavors that count against it.
    flavors: str

    def refuses(self, amount: int) -> bool:
        return self.limit is not None and 0 <= self.limit < (self.used or 0) + amount


@dataclasses.dataclass(frozen=True)
class FlavorRow:
    id: str
    name: str
    accelerators: str
    vcpus: int
    ram: int
    #: None if that is not known.
    can_start: bool | None
    verdict: str


class Overview:
    def __init__(self, found: project.Project) -> None:
        self._found = found

    def gaps(self) -> list[str]:
        """Return the names of the tables that are incomplete."""
        found = self._found
        parts: dict[str, list[object]] = {
            'servers': [found.servers],
            'flavors': [found.flavors],
            'limits': [found.quotas, found.limits, found.profiles],
        }
        return [name for name, sources in parts.items() if None in sources]

    def servers(self) -> Iterator[ServerRow]:
        for server in sorted(self._found.servers or (), key=lambda each: each.name):
            if words := ', '.join(map(str, self._needs(server.flavor))):
                if not server.is_placed:
                    words = _('None now. It asks for %s.') % words
                status = server.status.replace('_', ' ').capitalize()
                yield ServerRow(
                    server.id,
                    server.name or server.id,
                    server.flavor.name,
                    words,
                    status,
                )

    def limits(self) -> list[LimitRow]:
        """Return what is in use or has a limit, the accelerators first."""
        return [
            row
            for row in self._limits.values()
            if row.used or (row.limit is not None and row.limit >= 0)
        ]

    def flavors(self, rooms: room.Zones) -> Iterator[FlavorRow]:
        for flavor in sorted(self._found.flavors or (), key=lambda each: each.name):
            if words := ', '.join(map(str, self._needs(flavor))):
                verdict = self._verdict(flavor, rooms.get(flavor.id))
                yield FlavorRow(
                    flavor.id, flavor.name, words, flavor.vcpus, flavor.ram, *verdict
                )

    def _verdict(
        self, flavor: project.Flavor, zones: frozenset[str] | None
    ) -> tuple[bool | None, str]:
        amounts = _totals(wanted := self._needs(flavor))
        amounts.update({SERVERS: 1, RAM: flavor.ram})
        # Unified limits count pinned processors apart.
        if flavor.specs.get('hw:cpu_policy') not in ('dedicated', 'mixed'):
            amounts[VCPUS] = flavor.vcpus
        rows = [self._limits[key] for key in amounts if key in self._limits]
        if over := [row.name for row in rows if row.refuses(amounts[row.id])]:
            return False, _("No, over the project's limit: %s") % ', '.join(over)
        if zones is None:
            return None, _('Not known')
        if not zones:
            return False, _('No, there is no room')
        if (
            self._found.quotas is None
            or any(None in (row.used, row.limit) for row in rows)
            or not all(need.resource_class for need in wanted)
        ):
            return None, _('There is room, but the limits are not known')
        # Name only the zones that the tenant's own token has listed.
        listed = set(self._found.zones or ())
        if zones & listed and listed - zones:
            return True, _('Yes, in %s') % ', '.join(sorted(zones & listed))
        return True, _('Yes')

    @functools.cached_property
    def _limits(self) -> dict[str, LimitRow]:
        rows = *self._limits_of_accelerators(), *self._novas_quotas()
        return {row.id: row for row in rows}

    def _limits_of_accelerators(self) -> Iterator[LimitRow]:
        found = self._found
        servers, limits = found.servers or (), found.limits or {}
        flavors = *(found.flavors or ()), *(server.flavor for server in servers)
        wanted = {(f.name, need) for f in flavors for need in self._needs(f)}
        aliases = {_key(need): need.name for _name, need in wanted if need.alias}
        keys = {*_totals(need for _name, need in wanted)}
        if aliases:
            # Where Nova has its own PCI devices in Placement, these limit an alias.
            keys.update(key for key in limits if key.startswith('class:CUSTOM_PCI_'))
        held = _totals(
            need for s in servers if s.is_placed for need in self._needs(s.flavor)
        )
        for key in sorted(keys):
            resource_class = key.removeprefix('class:')
            used = None if found.servers is None else held[key]
            # As Nova does, count both sides of a resize that is not yet confirmed.
            if found.usages is not None and key not in aliases:
                used = found.usages.get(resource_class, 0)
            name = aliases.get(key) or needs.name_of(resource_class)
            limit = None if found.limits is None else limits.get(key, -1)
            users = sorted({flavor for flavor, need in wanted if _key(need) == key})
            yield LimitRow(key, name, used, limit, ', '.join(users))

    def _novas_quotas(self) -> Iterator[LimitRow]:
        names = {SERVERS: _('Instances'), VCPUS: _('VCPUs'), RAM: _('RAM (MB)')}
        unified = self._found.limits or {}
        for key, (used, limit) in (self._found.quotas or {}).items():
            # With unified limits, Nova gives 0 for one that nobody has registered.
            is_unset = limit == 0 and SERVERS in unified and key not in unified
            yield LimitRow(key, names[key], used, -1 if is_unset else limit, _('All'))

    def _needs(self, flavor: project.Flavor) -> list[needs.Need]:
        return needs.of_flavor(flavor.specs, self._found.profiles or {})


def _key(need: needs.Need) -> str:
    return f'alias:{need.alias}' if need.alias else f'class:{need.resource_class}'


def _totals(found: Iterable[needs.Need]) -> collections.Counter[str]:
    totals: collections.Counter[str] = collections.Counter()
    for need in found:
        if need.alias or need.resource_class:
            totals[_key(need)] += need.amount
    return totals
