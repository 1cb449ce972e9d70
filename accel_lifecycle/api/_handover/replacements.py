"""Proposes a direct flavor in place of each one that has a PCI alias."""

from collections.abc import Iterator, Mapping, Sequence
import functools
import itertools
import shlex
from typing import Any

import os_traits

from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.records import ProviderRecord
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Replacement
from accel_lifecycle.cloud.clients import segment
from accel_lifecycle.model import aliases
from accel_lifecycle.model.flavor import groups_in

_SUFFIX = '-direct'
_LONGEST_NAME = 255
#: The option of ``openstack flavor create`` for each field.
_OPTIONS = {
    'vcpus': '--vcpus',
    'ram': '--ram',
    'disk': '--disk',
    'OS-FLV-EXT-DATA:ephemeral': '--ephemeral',
    'swap': '--swap',
}
_PRESUMED = (
    'No converted host has {} yet, so its devices are assumed to be GPUs. Convert '
    'such a host, and run adopt again before you create this flavor.'
)
_POLICY = 'hw:pci_numa_affinity_policy'
_KEEPS_POLICY = (
    "It keeps its alias's NUMA policy, {}. That now holds for all of a server's PCI "
    'devices, and Nova refuses an image that names another.'
)


class Replacements:
    """Goes by the traits that ``adopt`` gives the cards of each alias on a host."""

    def __init__(
        self, cloud: Cloud, snapshot: Snapshot, flavors: Sequence[Mapping[str, Any]]
    ) -> None:
        self._cloud, self._snapshot = cloud, snapshot
        self._placement = placement = cloud.placement_api
        self._flavors = {each['name']: each for each in flavors}
        self._having = functools.cache(self._find_having)
        with cloud.placement.parsing():
            novas = placement.having(os_traits.COMPUTE_MANAGED_PCI_DEVICE)
            stocks, held = (
                cloud.each(
                    "Nova's PCI providers",
                    functools.partial(cloud.placement_queries.part, name=part),
                    [each.uuid for each in novas],
                )
                for part in ('inventories', 'allocations')
            )
            #: Those of Nova's own PCI providers, where it reports any.
            self.novas_classes = {name for each in stocks for name in each or ()}
            self._class_of_alias = dict(self._learn([each or {} for each in held]))
        roots = {each.root for each in novas}
        #: The nodes on which Nova is known to have cards of an alias still.
        self.unconverted_nodes = {
            name for name, node in snapshot.nodes.items() if node.uuid in roots
        } | {
            server.node
            for server in snapshot.servers.values()
            if server.node and server.aliases
        }
        self.unconverted_nodes -= {
            rp.node
            for each in (*flavors, *(s.flavor for s in snapshot.servers.values()))
            for alias in aliases.in_flavor(each['extra_specs'])
            for rp in self._having(aliases.trait(alias))
        }

    def name_for(self, old: str) -> str:
        """Return the name of a flavor's replacement, or nothing if it has gone."""
        has_one = aliases.in_flavor(self._flavors.get(old, {}).get('extra_specs', {}))
        return old[: _LONGEST_NAME - len(_SUFFIX)] + _SUFFIX if has_one else ''

    def all(self) -> Iterator[Replacement]:
        """Yield the replacement flavors that are missing."""
        for old, flavor in sorted(self._flavors.items()):
            name = self.name_for(old)
            is_new = not old.endswith(_SUFFIX) and name not in self._flavors
            if name and is_new and not flavor.get('OS-FLV-DISABLED:disabled'):
                specs, detail = self._specs(flavor['extra_specs'])
                yield Replacement(
                    name=name,
                    replaces=old,
                    extra_specs=specs,
                    commands=tuple(self._commands(flavor, name, specs)),
                    detail=detail,
                )

    def _specs(self, old: Mapping[str, str]) -> tuple[dict[str, str], str]:
        """Return the new extra specs, and what is uncertain about them."""
        wanted = aliases.in_flavor(old)
        wanted = {
            alias: count
            for alias, count in wanted.items()
            # A guest gets such a function with its card.
            if self._having(aliases.trait(alias))
            or not self._having(aliases.companion_trait(alias))
        }
        # Beside an alias that has been handed over, any other has stayed with Nova.
        known = [alias for alias in wanted if self._having(aliases.trait(alias))]
        specs = {key: value for key, value in old.items() if key != aliases.KEY}
        if kept := {a: n for a, n in wanted.items() if known and a not in known}:
            specs[aliases.KEY] = aliases.spell(kept)
        taken = groups_in(old)
        numbers = (n for n in map(str, itertools.count(1)) if n not in taken)
        for alias in known or wanted:
            for resource_class, amount in self._groups(alias, wanted[alias]):
                number = next(numbers)
                specs[f'resources{number}:{resource_class}'] = str(amount)
                specs[f'trait{number}:{aliases.trait(alias)}'] = 'required'
        if len(groups_in(specs).keys() - {''}) > 1:
            specs.setdefault('group_policy', 'none')
        if not known:
            return specs, _PRESUMED.format(' or '.join(wanted))
        if _POLICY not in old and (policy := self._policy(known, old)):
            return specs | {_POLICY: policy}, _KEEPS_POLICY.format(policy)
        return specs, ''

    def _policy(self, names: Sequence[str], specs: Mapping[str, str]) -> str:
        """Return the strictest NUMA policy of these aliases, if a flavor must name it.

        Nova's default is kept only where the flavor asks for a NUMA topology.
        """

        def policy_of(alias: str) -> str:
            for policy in aliases.NUMA_POLICIES:
                if self._having(aliases.policy_trait(alias, policy)):
                    return policy
            return aliases.DEFAULT_NUMA_POLICY if _has_numa(specs) else 'preferred'

        strictest = min(map(policy_of, names), key=aliases.NUMA_POLICIES.index)
        return '' if strictest == 'preferred' else strictest

    def _groups(self, alias: str, count: int) -> list[tuple[str, int]]:
        """Return the class and amount of each request group that stands for it."""
        sizes = [s for rp in self._having(aliases.trait(alias)) for s in rp.stock]
        if not sizes:
            only = [*self.novas_classes] if len(self.novas_classes) == 1 else ['']
            old = self._class_of_alias.get(alias, only[0])
            return [(aliases.direct_class(old) if old else 'PGPU', count)]
        size = max(sizes, key=lambda each: (each.total, each.resource_class))
        if size.total >= count:
            return [(size.resource_class, count)]
        return [(size.resource_class, 1)] * count

    def _commands(
        self, flavor: Mapping[str, Any], name: str, specs: Mapping[str, str]
    ) -> Iterator[str]:
        words = ['openstack', 'flavor', 'create']
        for field, option in _OPTIONS.items():
            words += [option, str(flavor[field])] if flavor.get(field) else []
        is_private = not flavor.get('os-flavor-access:is_public', True)
        words += ['--private'] * is_private
        for key, value in specs.items():
            words += ['--property', f'{key}={value}']
        last = ['--', name] if name.startswith('-') else [name]
        yield shlex.join([*words, *last])
        if is_private:
            url = f'/flavors/{segment(flavor["id"])}/os-flavor-access'
            with self._cloud.nova.parsing():
                listed = self._cloud.nova.get(url, 'flavor_access')
                for project in sorted(each['tenant_id'] for each in listed):
                    words = ['openstack', 'flavor', 'set', '--project', project]
                    yield shlex.join([*words, *last])

    def _find_having(self, trait: str) -> list[ProviderRecord]:
        known = self._snapshot.provider_by_uuid
        return [known[p.uuid] for p in self._placement.having(trait) if p.uuid in known]

    def _learn(self, held: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
        """Yield the class of each alias that is some server's only one."""
        for allocations in held:
            for uuid, each in allocations.items():
                server = self._snapshot.servers.get(uuid)
                if server and len(server.aliases) == 1:
                    yield min(server.aliases), min(each['resources'])


def _has_numa(specs: Mapping[str, str]) -> bool:
    """Tell whether a flavor gives its guests a NUMA topology."""
    return specs.get('hw:cpu_policy') in ('dedicated', 'mixed') or any(
        key in ('hw:numa_nodes', 'hw:mem_page_size') or key.endswith(':PCPU')
        for key in specs
    )
