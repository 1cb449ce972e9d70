"""Parses what a flavor, a profile or a server asks of the scheduler."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
import dataclasses
from typing import Any, Literal

from accel_lifecycle import errors
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.records import Server
from accel_lifecycle.api._results import BadName
from accel_lifecycle.model import aliases
from accel_lifecycle.model.allocation import Group
from accel_lifecycle.model.flavor import (
    STANDARD_CLASSES,
    Flavor,
    groups_in,
    has_pci_alias,
    is_accelerator_class,
)
from accel_lifecycle.model.provider import ProviderKind
from accel_lifecycle.model.vgpu_options import VgpuOptions

Kind = Literal['flavor', 'profile', 'server']

#: What to do about :func:`why_slow`.
WIDE_TREES = (
    'Give the cards "partitioning": "cards", or set max_allocation_candidates, '
    'allocation_candidates_generation_strategy and optimize_for_wide_provider_trees in '
    'placement.conf, as docs/guide/pools.md says.'
)
# On an idle host with eight cards, each further group costs Placement many times more.
_FEW_GROUPS = 4

PCI_PASSTHROUGH = aliases.NOVAS_PASSTHROUGH


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    subject: str
    #: Each needs one card.
    groups: Sequence[Group] = ()
    profile: str = ''
    isolate: bool = False
    #: The unnumbered traits, which the host or a card may have.
    host: Group = dataclasses.field(default_factory=lambda: Group({}))
    server: Server | None = None
    #: The code and message of each thing that is wrong with the flavor itself.
    faults: Sequence[tuple[str, str]] = ()
    #: What else it asks for that could run out, and that we do not follow.
    others: Sequence[str] = ()
    vgpu_options: VgpuOptions = dataclasses.field(default_factory=VgpuOptions)
    #: How many devices it needs of each of Nova's PCI aliases.
    aliases: Mapping[str, int] = dataclasses.field(default_factory=dict)


def resolve(cloud: Cloud, name: str, kind: Kind | None) -> Request:
    """Return the named request. Servers come last, since any tenant names those."""
    if kind in (None, 'flavor') and (flavor := cloud.find_flavor(name)):
        return of_flavor(cloud, f'flavor {flavor["name"]!r}', flavor)
    outage = None
    try:
        if kind in (None, 'profile') and (found := cloud.find_profile(name)):
            profile, groups = found
            return Request(
                subject=f'profile {profile!r}', groups=groups, profile=profile
            )
    except errors.CloudError as error:
        outage = error
    if kind in (None, 'server') and (server := cloud.find_server(name)):
        request = of_flavor(cloud, str(server), server.flavor)
        return dataclasses.replace(request, server=server)
    raise outage or BadName(
        f'There is no {kind or "flavor, device profile or server"} called {name!r}. '
        'Check the name, and that the credentials have the admin role.'
    )


def why_slow(groups: int) -> str:
    """Return a warning if a request has too many groups, or else nothing."""
    if groups <= _FEW_GROUPS:
        return ''
    return (
        f'It has {groups} request groups. With a provider for each card, Placement may '
        'search for minutes, unless it is set up for wide trees.'
    )


def classes_of(groups: Iterable[Group]) -> set[str]:
    return {name for group in groups for name in group.resources}


def is_a_cards(cloud: Cloud, name: str, is_likely: bool) -> bool:
    """Tell whether cards offer the class, which could also be a licence's."""
    if name in STANDARD_CLASSES or not is_accelerator_class(name):
        return name in STANDARD_CLASSES
    try:
        with cloud.placement.parsing():
            providers = cloud.placement_api.providers(resources=f'{name}:1')
    except errors.CloudError:
        return is_likely
    if not providers:
        return is_likely
    return any(p.kind is not ProviderKind.OTHER or '_pci_' in p.name for p in providers)


def of_flavor(
    cloud: Cloud,
    subject: str,
    data: Mapping[str, Any],
    known: Collection[str] | None = None,
) -> Request:
    """Return a flavor's request. ``known``, the classes of all cards, saves calls."""
    specs = data['extra_specs']
    flavor = Flavor.parse(specs)
    found = cloud.find_profile(flavor.profile) if flavor.profile else None
    numbered = groups_in(specs)
    asked = classes_of(numbered.values())
    cards = classes_of(found[1] if found else ())
    if known is None:
        known = [n for n in asked - cards if is_a_cards(cloud, n, not flavor.profile)]
    cards |= asked & {*known, *STANDARD_CLASSES}

    plain = numbered.pop('', Group({}))
    groups = [group for group in numbered.values() if cards & group.resources.keys()]
    groups += [
        Group({n: amount}) for n, amount in plain.resources.items() if n in cards
    ]
    others = sorted(name for name in asked - cards if name.startswith('CUSTOM_'))
    if has_pci_alias(specs):
        others.append(PCI_PASSTHROUGH)

    faults = []
    if flavor.cyborg_profile and flavor.movable_profile:
        message = 'It has both accel:device_profile and accel_lifecycle:device_profile.'
        faults.append(('bad-flavor', message))
    elif flavor.profile:
        if found is None:
            message = f'Cyborg has no device profile {flavor.profile!r}.'
            faults.append(('no-such-profile', message))
        elif flavor.cyborg_profile:
            groups += found[1]
        elif not _agree(found[1], groups, plain):
            message = (
                f'Its resources and traits differ from profile {flavor.profile!r}, '
                f'which asks for {"; ".join(map(str, found[1]))}.'
            )
            faults.append(('bad-flavor', message))

    if len(numbered) > 1 and specs.get('group_policy') not in ('none', 'isolate'):
        message = (
            'It has several numbered groups, so it needs group_policy=none or isolate.'
        )
        faults.append(('bad-flavor', message))

    is_pinned = specs.get('hw:cpu_policy') in ('dedicated', 'mixed') or any(
        key.endswith((':PCPU', ':VCPU')) for key in specs
    )
    sizes = {
        'VCPU': 0 if is_pinned else data.get('vcpus'),
        'MEMORY_MB': data.get('ram'),
    }
    return Request(
        subject=subject,
        groups=groups,
        profile=flavor.profile,
        vgpu_options=VgpuOptions.parse(specs),
        isolate=specs.get('group_policy') == 'isolate',
        host=Group(
            {n: a for n, a in sizes.items() if a}, plain.required, plain.forbidden
        ),
        faults=faults,
        others=others,
        aliases=aliases.in_flavor(specs),
    )


def is_novas(group: Group) -> bool:
    return 'OWNER_NOVA' in group.required


def totals(groups: Iterable[Group]) -> collections.Counter[str]:
    return sum(
        (collections.Counter(g.resources) for g in groups), collections.Counter()
    )


def _agree(profile: Sequence[Group], groups: Sequence[Group], plain: Group) -> bool:
    """Tell whether a movable flavor asks for just what its profile needs."""
    ours = [group for group in groups if not is_novas(group)]
    return totals(profile) == totals(ours) and all(
        any(
            wanted.resources.keys() <= group.resources.keys()
            and wanted.required <= group.required | plain.required
            for group in ours
        )
        for wanted in profile
    )
