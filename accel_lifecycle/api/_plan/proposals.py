"""Proposes a flavor for each thing that the cloud's cards can sell."""

import collections
from collections.abc import Collection, Iterator, Mapping
import contextlib
import dataclasses
import math
import re
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.api._plan import movable, requests, sizes
from accel_lifecycle.api._plan.matcher import Matcher
from accel_lifecycle.api._plan.requests import Request
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.providers import Stock
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._results import Proposal
from accel_lifecycle.cloud.clients import segment
from accel_lifecycle.model import condition_traits, traits
from accel_lifecycle.model.allocation import Group
from accel_lifecycle.model.flavor import CYBORG_PROFILE, Flavor
from accel_lifecycle.model.flavor_keys import TOPOLOGY

_AMOUNTS = 1, 2, 4, 8, 16

#: A flavor with its request groups, the GPUs' first, and its number of GPUs.
_Wanted = tuple[Proposal, list[Group], int]


def propose(
    reader: Reader, size: Mapping[str, int] | None, *, private: bool = False
) -> Iterator[Proposal]:
    """Yield each proposal. With a ``size`` (vcpus, ram and disk), create it too."""
    stock = reader.stock()
    cloud = stock.cloud
    flavors = {each['name']: each for each in cloud.flavors()}

    def reach(request: Request) -> object:
        """Return what a request asks for, and the cards on which it may land."""
        matcher = Matcher.on(stock, request)
        return [group.resources for group in request.groups], {
            rp.name
            for node, options in matcher.by_node.items()
            for rps in options
            if not matcher.host_lacks(stock.nodes[node], rps)
            for rp in rps
        }

    def reach_of(flavor: Mapping[str, Any]) -> object:
        try:
            request = requests.of_flavor(cloud, '', flavor, stock.classes)
        except errors.CloudError:
            # Cyborg is out. That matters only for its own cards, and is said there.
            return None
        topology = TOPOLOGY.value_in(flavor['extra_specs'])
        return not request.faults and (reach(request), topology)

    existing = {name: reach_of(each) for name, each in sorted(flavors.items())}
    for proposal, groups, devices in _wanted(stock):
        if private:
            # A flavor cannot be made public later, so the plain name stays free.
            proposal = dataclasses.replace(proposal, name=f'{proposal.name}-private')
        request = Request(subject='', groups=groups, profile=proposal.profile)
        own = reach(request), TOPOLOGY.value_in(proposal.extra_specs)
        same = [
            name
            for name in existing
            if existing[name] == own
            and (name == proposal.name or _is_open(flavors[name]))
        ]
        if same := sorted(same, key=lambda name: name != proposal.name):
            specs = flavors[same[0]]['extra_specs']
            yield Proposal(
                name=same[0],
                outcome='exists',
                extra_specs=specs,
                profile=Flavor.parse(specs).profile,
            )
        elif why := _conflict(cloud, proposal, groups[0], flavors):
            yield dataclasses.replace(proposal, outcome='conflict', detail=why)
        elif size is None:
            yield proposal
        else:
            try:
                _create(cloud, proposal, groups[0], devices, size, private=private)
                yield dataclasses.replace(proposal, outcome='created')
            except errors.CloudError as error:
                yield dataclasses.replace(proposal, outcome='failed', detail=str(error))


def _is_open(flavor: Mapping[str, Any]) -> bool:
    """Tell whether every tenant may boot it."""
    is_public = flavor.get('os-flavor-access:is_public', True)
    return bool(is_public) and not flavor.get('OS-FLV-DISABLED:disabled')


def _wanted(stock: Stock) -> Iterator[_Wanted]:
    rps = collections.defaultdict(list)
    for rp in stock.providers:
        for kind, _ in sizes.of(stock, rp):
            # Sold alone, a NIC would put any tenant on the fabric, and strand its GPU.
            if kind.resource_class not in (traits.IB_CLASS, traits.NIC_CLASS):
                rps[kind].append(rp)
    names = _names(rps)
    for kind, found in sorted(rps.items()):
        has = frozenset.intersection(*(stock.traits[rp.uuid] for rp in found))
        name = names[kind]
        required = {*kind.required, *has & {traits.DEVICE, 'OWNER_NOVA'}}
        # What asks for less than another kind has would land on that one's cards too.
        forbidden = {
            trait
            for other in rps
            if (other.owner, other.resource_class) == (kind.owner, kind.resource_class)
            and {*kind.required} < {*other.required}
            for trait in other.required
        }.difference(*(stock.traits[rp.uuid] for rp in found))
        # A flavor is movable if one of its hosts runs our hooks.
        is_movable = any(
            traits.HOST in stock.traits[stock.nodes[p.node].uuid] for p in found
        )
        # A pool of whole cards has one class, and any number of it.
        most = max(
            1 if p.sizes else len(condition_traits.members_in(stock.traits[p.uuid]))
            for p in found
        )
        for amount in (n for n in _AMOUNTS if n <= max(1, most)):
            group = Group(
                {kind.resource_class: amount}, frozenset(required), frozenset(forbidden)
            )
            flavor = f'{name}-x{amount}' if amount > 1 else name
            profile = flavor if kind.owner == 'cyborg' else ''
            specs = {CYBORG_PROFILE: profile} if profile else movable.fields(group, '1')
            if profile and is_movable:
                specs = movable.specs_for(profile, [group], ())
            proposal = Proposal(
                name=flavor, outcome='missing', extra_specs=specs, profile=profile
            )
            gpus = _gpus_in(kind, condition_traits.members_in(has))
            yield proposal, [group], amount * gpus
            of_any = [trait for rp in found for trait in sorted(stock.traits[rp.uuid])]
            yield from _for_training(proposal, group, amount * gpus, of_any)


def _for_training(
    flat: Proposal, group: Group, gpus: int, of_any: Collection[str]
) -> Iterator[_Wanted]:
    """Yield the same GPUs with the host's topology, where that shows a guest more.

    :param of_any: the traits of all providers of these GPUs.
    """

    def after(prefix: str, pattern: str) -> list[str]:
        found = (re.fullmatch(f'{prefix}({pattern})', trait) for trait in of_any)
        return [match[1] for match in found if match]

    spreads = after(traits.BY_NODE_PREFIX, '[1-9][0-9]?(?:_[1-9][0-9]?)*')
    by_node = max(([*map(int, each.split('_'))] for each in spreads), default=[])
    classes = collections.Counter(after(traits.PAIRED_PREFIX, '.+'))
    if any(trait.startswith(traits.UNIT_PREFIX) for trait in group.required):
        gpus = sum(by_node)
    if not (by_node and (classes or gpus > 1)):
        return
    # Nova splits the vCPUs and the memory evenly, and those go by the GPUs.
    needed = math.ceil(gpus / max(by_node))
    nodes = max(n for n in range(1, needed + 1) if gpus % n == 0)
    specs = {**flat.extra_specs, TOPOLOGY.name: 'host', 'hw:numa_nodes': str(nodes)}
    nics = [Group({name: gpus}) for name, _ in classes.most_common(1)]
    for each in nics:
        specs |= movable.fields(each, '2') | {'group_policy': 'none'}
    name = f'{flat.name}-training'
    yield dataclasses.replace(flat, name=name, extra_specs=specs), [group, *nics], gpus


def _names(kinds: Collection[sizes.Kind]) -> dict[sizes.Kind, str]:
    """Return the shortest name for each kind that is not also another's."""

    def by_owner(kind: sizes.Kind) -> str:
        is_pooled = kind.resource_class.startswith(traits.VGPU_PREFIX)
        return '-cyborg' * (kind.owner == 'cyborg') + '-pool' * is_pooled

    def by_class(kind: sizes.Kind) -> str:
        return '-' + kind.resource_class.lower().replace('_', '-')

    names = {kind: kind.name for kind in kinds}
    for suffix in by_owner, by_class:
        counts = collections.Counter(names.values())
        names = {k: n + suffix(k) * (counts[n] > 1) for k, n in names.items()}
    # A pool's flavor for two cards has the name that a linked pair would get.
    taken = {f'{name}-x{amount}' for name in names.values() for amount in _AMOUNTS}
    return {kind: name + '-linked' * (name in taken) for kind, name in names.items()}


def _gpus_in(kind: sizes.Kind, members: Collection[str]) -> int:
    """Return the GPUs of one device: a partition, or a unit of linked cards."""
    if linked := sizes.linked_cards(kind.resource_class):
        return linked if f'{traits.UNIT_PREFIX}{linked}' in kind.required else 1
    last = kind.resource_class.rpartition('_')[2]
    return int(last) if last.isdecimal() and 0 < int(last) <= len(members) else 1


def _conflict(
    cloud: Cloud, wanted: Proposal, group: Group, flavors: Collection[str]
) -> str:
    profile = cloud.find_profile(wanted.profile) if wanted.profile else None
    is_other = profile is not None and profile[1] != [group]
    what = 'flavor' if wanted.name in flavors else 'device profile' if is_other else ''
    return what and (
        f'A {what} of that name asks for something else. Delete it, or create this '
        'one by hand under another name.'
    )


def _create(
    cloud: Cloud,
    wanted: Proposal,
    group: Group,
    devices: int,
    size: Mapping[str, int],
    *,
    private: bool,
) -> None:
    if wanted.profile and not cloud.find_profile(wanted.profile):
        profile = {'name': wanted.profile, 'groups': [movable.fields(group, '')]}
        cloud.cyborg.request('POST', '/device_profiles', json=[profile])
    nova = cloud.nova
    body = {**size, **{key: size[key] * devices for key in ('vcpus', 'ram')}}
    named = {'name': wanted.name, 'os-flavor-access:is_public': not private}
    reply = nova.request('POST', '/flavors', json={'flavor': {**body, **named}})
    with nova.parsing():
        url = f'/flavors/{segment(reply.body["flavor"]["id"])}'
    try:
        specs = {'extra_specs': wanted.extra_specs}
        nova.request('POST', f'{url}/os-extra_specs', json=specs)
        if private and cloud.project:
            access = {'addTenantAccess': {'tenant': cloud.project}}
            nova.request('POST', f'{url}/action', json=access)
    except BaseException:
        # A tenant would get a server without its device from it.
        with contextlib.suppress(errors.CloudError):
            nova.request('DELETE', url, success=[202])
        raise
