"""Plans the way from Nova's own vGPUs and passthrough. It changes nothing."""

from collections.abc import Collection, Iterator, Mapping
import shlex

from accel_lifecycle.api._handover.impacts import impact
from accel_lifecycle.api._handover.replacements import Replacements
from accel_lifecycle.api._read import quota
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import Server
from accel_lifecycle.api._read.snapshot import Snapshot
from accel_lifecycle.api._results import Adoption, Impact, Limit
from accel_lifecycle.model import aliases, traits
from accel_lifecycle.model.flavor import Flavor
from accel_lifecycle.model.provider import ProviderKind

_IDLE_CARDS = (
    "Nova's API shows neither the idle cards of [pci] device_spec nor what an alias "
    'selects. Run adopt on each host that has such lines.'
)
_LATER_SIZES = (
    'The sizes of a pool are known only once its host is converted. Run adopt again '
    'before you create flavors for them, or class:VGPU will not limit those flavors.'
)
_ISOLATE = (
    'Its group_policy of isolate gave it a separate VF for each group, and will now '
    'need a separate card for each. If the groups may share a card, set '
    'group_policy=none.'
)


def plan(reader: Reader, host: str | None) -> Adoption:
    """Return the plan for one host or all. Flavors and limits are the cloud's."""
    cloud, _ = reader.whole_cloud()
    nodes = None if host is None else reader.nodes_of(host)
    snapshot = reader.read(inventories=True)
    snapshot.require_cloud()
    novas = [p for p in snapshot.providers if p.kind is ProviderKind.OTHER and p.stock]
    vgpus = {'VGPU', *(name for rp in novas for name in rp.free)}
    flavors = cloud.flavors()
    replacements = Replacements(cloud, snapshot, flavors)

    def has_vgpus(specs: Mapping[str, str]) -> bool:
        flavor = Flavor.parse(specs)
        return not flavor.profile and bool(vgpus & flavor.resources.keys())

    servers = [
        _impact_on(server, replacements)
        for server in snapshot.servers.values()
        if nodes is None or server.node in nodes or server.status == 'SHELVED_OFFLOADED'
        if server.aliases or has_vgpus(server.flavor['extra_specs'])
        if server.node or server.status != 'ERROR'
    ]
    waiting = {rp.node for rp in novas} | replacements.unconverted_nodes
    waiting &= {*(waiting if nodes is None else nodes)}
    limits: list[Limit] = []
    with snapshot.unchecked.attempt(cloud.keystone, 'limits'):
        limits += _limits(cloud, snapshot, replacements.novas_classes, bool(novas))
    snapshot.unchecked.add(aliases.NOVAS_PASSTHROUGH, _IDLE_CARDS, failed=False)
    kept = {
        each['name']: Flavor.parse(each['extra_specs'])
        for each in flavors
        if has_vgpus(each['extra_specs']) and not aliases.in_flavor(each['extra_specs'])
    }
    for name, flavor in sorted(kept.items()) if novas else ():
        if flavor.isolate and sum(flavor.resources.values()) > 1:
            snapshot.unchecked.add(f'flavor {name!r}', _ISOLATE, failed=False)
    return Adoption(
        hosts=tuple(sorted(map(snapshot.host_of, waiting))),
        servers=tuple(sorted(servers, key=lambda s: (s.host, s.server_name, s.server))),
        kept=tuple(sorted(kept)),
        limits=tuple(limits),
        flavors=tuple(replacements.all()),
        unchecked=tuple(snapshot.unchecked),
    )


def _impact_on(server: Server, replacements: Replacements) -> Impact:
    if server.status == 'VERIFY_RESIZE':
        return impact(server, 'wait', 'Confirm or revert its move first.')
    if not server.is_settled:
        return impact(server, 'wait', 'Let its operation end first.')
    if not server.aliases:
        return impact(server, 'keeps', 'Its flavor and its vGPU go on working.')
    has = aliases.spell(server.aliases)
    name = replacements.name_for(server.flavor.get('original_name', ''))
    new = f'flavor {name!r}' if name else 'a direct flavor'
    if server.node:
        detail = (
            f'It keeps its devices ({has}) through stops and reboots. Until you resize '
            f'it to {new}, it can move only to a host that is not converted.'
        )
        return impact(server, 'resize', detail)
    detail = (
        f'It needs {has} from Nova itself. Unshelve it before the last such card is '
        f'handed over, or give one back to [pci] for it. Then resize it to {new}.'
    )
    return impact(server, 'stranded', detail)


def _limits(
    cloud: Cloud, snapshot: Snapshot, pci_classes: Collection[str], has_vgpus: bool
) -> Iterator[Limit]:
    """Yield the limits that each new class lacks, and that its old class has."""
    limits = quota.Limits(cloud, {})
    direct = [rp for rp in snapshot.providers if rp.kind is ProviderKind.DIRECT]
    offered = {name for rp in direct for name in rp.free}
    # A fixed card's class may look alike, but is the operator's own and has its limits.
    sizes = {
        size.resource_class
        for rp in direct
        for size in rp.sizes
        if 'VGPU' in rp.free and size.resource_class.startswith(traits.VGPU_PREFIX)
    }
    olds = dict.fromkeys(sizes, 'VGPU')
    for old in limits.classes():
        if old in pci_classes or aliases.direct_class(old) in offered:
            olds[aliases.direct_class(old)] = old
    if has_vgpus and limits.on('VGPU'):
        snapshot.unchecked.add('the limits of new sizes', _LATER_SIZES, failed=False)
    if any(limits.may_lack('another', old) for old in olds.values()):
        snapshot.unchecked.add('limits', quota.HIDDEN, failed=False)
    where = ['--service', 'compute']
    where += ['--region', cloud.region] if cloud.region else []
    for new, old in sorted(olds.items()):
        has, wanted = limits.on(new), limits.on(old)
        if new in sizes:
            wanted = _for_a_size(wanted, has.get(''))
        # The default comes first, since Keystone takes no other without it.
        for project, amount in sorted(wanted.items()):
            if project not in has:
                words = ['registered', 'limit', 'create', *where, '--default-limit']
                if project:
                    words = ['limit', 'create', *where, '--project', project]
                    words.append('--resource-limit')
                yield Limit(
                    resource_class=new,
                    project=project,
                    limit=amount,
                    replaces=old,
                    command=shlex.join(
                        ['openstack', *words, str(amount), f'class:{new}']
                    ),
                )


def _for_a_size(of_vgpu: Mapping[str, int], default: int | None) -> dict[str, int]:
    """Return, by project, the limits that give a size to none whose VGPU is limited.

    Nova adds up no classes, so any more would come on top of a project's old quota.

    :param default: the size's own, if the operator has set one.
    """
    wanted = {project: min(0, amount) for project, amount in of_vgpu.items()}
    if default is not None:
        return {p: n for p, n in wanted.items() if default < 0 <= n}
    return {p: n for p, n in wanted.items() if not p or n != wanted.get('')}
