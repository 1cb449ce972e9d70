"""The accelerators that a host has, configured or not, and how to offer them."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
import contextlib
import dataclasses
import glob
import json
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.conf import device_spec
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.devices import vgpu
from accel_lifecycle.devices.pci import Passthrough, stores_data
from accel_lifecycle.host import (
    gpu_links,
    mdev,
    nvml_calls,
    pci,
    pci_names,
    processes,
    sysfs,
)
from accel_lifecycle.host.gpu_links import Link, LinkedGpus
from accel_lifecycle.inventory import hgx, nics
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.model import traits
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.offer import Family
from accel_lifecycle.model.provider import Owner
from accel_lifecycle.state.reports import Report

# ASPEED, Matrox and Huawei, whose display is that of a server's BMC.
_BMCS = '1a03', '102b', '19e5'
_ACCELERATOR = '1200'
# Storage, networks and serial buses are the host's, whatever chip they are built on.
_NEVER = '01', '02', '0c'
_WHOLE = 'the whole card'
# The provider that the services last recorded, by a card's address and product id.
_Published = Mapping[tuple[str, str], Report]
NOVAS_OWN = (
    "Nova's own [pci] device_spec or [devices] has it already. To take it over, run "
    '"accel-lifecycle adopt".'
)
_NO_VFS = (
    'Its vGPUs need VFs, and none is enabled. The accel-lifecycle-watch service '
    'enables them once the card has its device_spec.'
)


@dataclasses.dataclass(frozen=True)
class Choice:
    """Gives specs for cards that were left out, and says when they are right."""

    condition: str
    specs: Sequence[Mapping[str, Any]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suggestion:
    address: str
    name: str
    vendor_id: str
    product_id: str
    numa_node: int | None
    #: Its vGPU types, or else what it holds as it is.
    sizes: tuple[str, ...]
    partitionings: tuple[str, ...]
    obstacles: tuple[str, ...]
    #: Its ``device_spec``, less the selectors. None if it is not to be offered.
    spec: dict[str, Any] | None
    choices: tuple[Choice, ...] = ()


def find(settings: Settings, owner: Owner = 'nova') -> list[Suggestion]:
    """Return the host's accelerators. This changes nothing, and goes by no spec."""
    inventory = HostInventory(settings, notes={})
    bus = pci.Bus(settings.sysfs_root)
    found: dict[str, Suggestion] = {}
    for function in bus.all():
        with contextlib.suppress(errors.SysfsError):
            if function.physfn or function.is_bridge:
                continue
            if not function.class_code.startswith(_NEVER) and (
                suggestion := _Trial(inventory, function).suggestion()
            ):
                found[suggestion.address] = suggestion
    published = _published(inventory)
    found |= {c.address: c for c in _told_apart(found.values(), bus, published)}
    sets = gpu_links.find(bus, inventory.control.nvml)
    for linked in sets:
        if cards := [found[each] for each in linked.addresses if each in found]:
            changed = (
                _on_switches(cards, linked, inventory, owner)
                if linked.link is Link.SWITCHED
                else _linked_directly(cards, linked, published, owner)
            )
            found |= {each.address: each for each in changed}
    gpus = [c for c in found.values() if c.spec and 'vgpu_types' not in c.spec]
    gpus = [card for card in gpus if bus[PciAddress.parse(card.address)].is_gpu]
    if gpus and (choices := tuple(_nics_for(gpus, sets, bus, inventory, owner))):
        found[gpus[0].address] = dataclasses.replace(gpus[0], choices=choices)
    counts = collections.Counter(c.name for c in found.values() if _can_pool(c))
    return [
        _pooled(each) if _can_pool(each) and counts[each.name] > 1 else each
        for each in found.values()
    ]


def specs(
    found: Sequence[Suggestion], owner: Owner, sysfs_root: str
) -> Iterator[tuple[list[Suggestion], dict[str, Any]]]:
    """Yield each line and its cards. A line selects by model, unless those differ."""
    the_hosts = set()
    for function in pci.Bus(sysfs_root).all():
        with contextlib.suppress(errors.SysfsError):
            if function.class_code.startswith(_NEVER):
                the_hosts.add((function.vendor_id, function.product_id))
    models = collections.defaultdict(list)
    for each in found:
        models[each.vendor_id, each.product_id].append(each)
    for (vendor_id, product_id), cards in models.items():
        is_uniform = all(card.spec == cards[0].spec for card in cards)
        if is_uniform and (vendor_id, product_id) not in the_hosts:
            groups = [(cards, {'vendor_id': vendor_id, 'product_id': product_id})]
        else:
            groups = [([card], {'address': card.address}) for card in cards]
        for group, selector in groups:
            if (keys := group[0].spec) is not None:
                yield group, {**selector, 'owner': owner, **keys}


def _published(inventory: HostInventory) -> _Published:
    found: dict[tuple[str, str], Report] = {}
    for read in inventory.reports.read, inventory.direct.read:
        with contextlib.suppress(errors.StateError):
            for each in read().values():
                found |= {(str(m.address), m.product_id): each for m in each.members}
    return found


def _report(card: Suggestion, published: _Published) -> Report | None:
    return published.get((card.address, card.product_id))


def _told_apart(
    cards: Iterable[Suggestion], bus: pci.Bus, published: _Published
) -> Iterator[Suggestion]:
    """Rename whole cards that have the same ids, and may yet differ in memory.

    Cards that are all alike also keep the trait that their flavors already name.
    """
    models: dict[str, dict[str, list[Suggestion]]] = collections.defaultdict(dict)
    for card in (each for each in cards if 'traits' in (each.spec or ())):
        name = _exact_name(bus[PciAddress.parse(card.address)])
        models[card.name].setdefault(name, []).append(card)
    for model, variants in models.items():
        warning = (
            f'The cards named {model} are on different boards, so their memory may '
            'differ. If it does not, give them one bundle and the same traits.'
        )
        for name, alike in variants.items():
            if len(variants) > 1:
                renamed = (dataclasses.replace(card, name=name) for card in alike)
                yield from _warned(renamed, warning)
                continue
            reports = filter(None, (_report(card, published) for card in alike))
            had = {trait for report in reports for trait in report.traits}
            kept = {trait for trait in had if trait.startswith(traits.MODEL_PREFIX)}
            for card in alike:
                assert card.spec
                yield _with_keys(card, traits=sorted(kept.union(card.spec['traits'])))


def _on_switches(
    cards: Sequence[Suggestion],
    board: LinkedGpus,
    inventory: HostInventory,
    owner: Owner,
) -> list[Suggestion]:
    """Propose the GPUs of an NVSwitch board as partitions, or else not at all."""
    if not all(map(_is_whole, cards)):
        return _left_out(cards, hgx.NO_VGPUS)
    is_old = gpu_links.is_before_hopper(board.gpus[0])
    ways = ('fixed',) if is_old else ('fixed', 'nvswitch')
    can_part = all(map(_can_pool, cards))
    # The GPUs of one board have one size of memory, whatever their subsystem ids.
    name = pci_names.of_card(board.gpus[0])
    cards = [
        dataclasses.replace(
            _with_keys(card, traits=[_model_trait(name)]) if card.spec else card,
            name=name,
            partitionings=ways,
        )
        for card in cards
    ]
    try:
        if not can_part:
            raise errors.DeviceError(
                'Some of its GPUs are not offered, or share an IOMMU group.'
            )
        doubts = hgx.check_partitions(inventory, board)
    except errors.DeviceError as error:
        intro = (
            f'NVLink joins it to the switches of an HGX board. {hgx.NEEDS_PARTITION}'
        )
        if whole := hgx.whole_board(board, owner):
            return _left_out(cards, f'{intro} {error}', Choice(hgx.WHOLE_BOARD, whole))
        return _left_out(cards, f'{intro} {error} {hgx.NO_SWITCHES}')
    return [
        dataclasses.replace(
            _with_keys(card, partitioning='nvswitch', bundle=_bundle(card.name)),
            sizes=("Fabric Manager's partitions",),
            obstacles=(*card.obstacles, *doubts),
        )
        for card in cards
    ]


def _linked_directly(
    cards: Sequence[Suggestion], linked: LinkedGpus, published: _Published, owner: Owner
) -> list[Suggestion]:
    """Propose linked GPUs as one unit, which works however they are linked.

    Where the driver cannot tell, cards that are on offer already stay as they are.
    """
    new = [card for card in cards if _is_whole(card) and card.spec]
    missing = len(linked.gpus) - len(new)
    why = f'{linked.fact} {linked.risk}'
    kept: list[Suggestion] = []
    if linked.link is not Link.DIRECT:
        why += f' {linked.how_to_check}'
        providers = collections.defaultdict(list)
        for card in new:
            providers[_report(card, published)].append(card)
        new = providers.pop(None, [])
        for report, own in providers.items():
            is_unit = report and report.total == 1 and len(own) > 1
            kept += _warned(_as_one(own, linked, published) if is_unit else own, why)
    if missing and linked.link is not Link.POSSIBLE:
        return kept + _left_out(new, f'{why} Not all of these can be offered whole.')
    if linked.link is Link.POSSIBLE or len(new) < 2:
        return kept + _left_out(new, why, *_choices(new, linked, owner))
    return kept + _warned(_as_one(new, linked, published), why)


def _as_one(
    cards: Sequence[Suggestion], linked: LinkedGpus, published: _Published
) -> list[Suggestion]:
    """Make one unit of the cards. If they are one already, it keeps its class."""
    addresses, first = {card.address for card in cards}, cards[0]
    name = _exact_name(*(gpu for gpu in linked.gpus if gpu.name in addresses))
    resource_class = traits.custom(name[:200], f'X{len(cards)}')
    if (old := _report(first, published)) and old.total == 1:
        had = {str(m.address) for m in old.members if m.product_id == first.product_id}
        resource_class = old.resource_class if had == addresses else resource_class
    bundle = _bundle(f'linked {first.address}')
    return [
        dataclasses.replace(
            _with_keys(card, bundle=bundle, resource_class=resource_class),
            sizes=(f'{len(cards)} cards together',),
            partitionings=('fixed',),
        )
        for card in cards
    ]


def _choices(
    cards: Sequence[Suggestion], linked: LinkedGpus, owner: Owner
) -> Iterator[Choice]:
    """Yield the specs for cards with no bridge, and those for bridged neighbours."""

    def lines(some: Iterable[Suggestion]) -> list[dict[str, Any]]:
        return [{'address': c.address, 'owner': owner, **(c.spec or {})} for c in some]

    apart = [_pooled(card) if _can_pool(card) else card for card in cards]
    yield Choice('If they have no bridge', lines(apart))
    pairs = zip(cards[::2], cards[1::2], strict=False)
    if paired := [card for pair in pairs for card in _as_one(pair, linked, {})]:
        yield Choice(
            'If they are bridged in pairs (swap addresses so that the two ends of '
            'each bridge share a bundle)',
            lines([*paired, *apart[len(paired) :]]),
        )


def _nics_for(
    gpus: Sequence[Suggestion],
    sets: Sequence[LinkedGpus],
    bus: pci.Bus,
    inventory: HostInventory,
    owner: Owner,
) -> Iterator[Choice]:
    """Yield the specs for the NICs that could go with these GPUs."""
    boards = [each for each in sets if each.link is Link.SWITCHED]
    near = nics.near([bus[PciAddress.parse(card.address)] for card in gpus])
    ordinary = [nic for nic in near if not nics.may_manage_switches(nic, boards)]
    spare = [nic for nic in ordinary if nics.is_spare(nic, _trial(inventory, nic))]
    if spare:
        # A process that we cannot see may have one of them open.
        doubt = processes.why_unseen(bus.sysfs_root)
        yield Choice(f'{nics.CONDITION} {doubt}'.strip(), nics.specs(spare, owner))
    if ordinary != near and not all(board.switches for board in boards):
        yield Choice(nics.UNSEEN_BRIDGES, ())


def _pooled(card: Suggestion) -> Suggestion:
    return _with_keys(card, partitioning='cards', bundle=_bundle(card.name))


def _warned(cards: Iterable[Suggestion], why: str) -> list[Suggestion]:
    return [dataclasses.replace(c, obstacles=(*c.obstacles, why)) for c in cards]


def _is_whole(card: Suggestion) -> bool:
    return card.sizes == (_WHOLE,)


def _can_pool(card: Suggestion) -> bool:
    return 'cards' in card.partitionings and card.spec is not None


def _left_out(
    cards: Iterable[Suggestion], why: str, *choices: Choice
) -> list[Suggestion]:
    """Propose none of the cards. One that is out already keeps its own reason."""
    return [
        dataclasses.replace(card, spec=None, obstacles=(why,), choices=choices)
        if card.spec
        else card
        for card in cards
    ]


def _with_keys(card: Suggestion, **keys: object) -> Suggestion:
    others = {k: v for k, v in (card.spec or {}).items() if k not in keys}
    return dataclasses.replace(card, spec=keys | others)


def _bundle(name: str) -> str:
    return traits.custom(name[:200]).removeprefix('CUSTOM_').lower()


def _exact_name(*cards: pci.Function) -> str:
    """Return their model, and their boards where the ids may not tell the memory."""
    variants = {pci_names.variant(c) for c in cards if not gpu_links.is_module(c)}
    boards = '; '.join(sorted(variants - {''}))
    name = pci_names.of_card(cards[0])
    return f'{name} ({boards})' if boards else name


def _model_trait(name: str) -> str:
    return traits.custom('MODEL', name)[:255]


class _Trial:
    """One function, seen as the product would see it with a trial ``device_spec``."""

    def __init__(self, inventory: HostInventory, function: pci.Function) -> None:
        self._inventory, self._function = inventory, function
        self._nvml = inventory.control.nvml

    def suggestion(self) -> Suggestion | None:
        function, whole = self._function, self._discovery()
        kind = whole.kind_of(whole.cards[function.address])
        is_parent = any(
            mdev.Parent(f.path).types() for f in (function, *function.vfs[:1])
        )
        is_bmc = function.vendor_id in _BMCS and function.is_gpu
        is_accelerator = function.is_gpu or function.class_code == _ACCELERATOR
        if is_bmc or not (is_accelerator or kind.family is Family.FPGA or is_parent):
            return None
        # The functions of one FPGA card are listed as one.
        others = () if function.is_gpu else function.slot_mates
        mates = [each for each in others if each.vendor_id == function.vendor_id]
        if mates and not self._discovery(*mates).offer(function.address):
            return None
        name = pci_names.of_card(function)
        fields = self._as_vgpus() or self._as_it_is(name, kind.family)
        if veto := self._veto(whole):
            fields |= {'obstacles': (veto,), 'spec': None}
        return Suggestion(
            address=function.name,
            name=name,
            vendor_id=function.vendor_id,
            product_id=function.product_id,
            numa_node=function.numa_node,
            **fields,
        )

    def _veto(self, discovery: Discovery) -> str:
        function, path = self._function, glob.escape(self._function.path)
        if discovery.is_novas_card(function):
            return NOVAS_OWN
        screens = map(
            sysfs.read_optional, glob.glob(f'{path}/drm/card*/card*-*/status')
        )
        is_console = sysfs.read_optional(f'{function.path}/boot_vga') == '1'
        is_integrated = (
            function.vendor_id == '8086'
            and function.is_gpu
            and function.address.bus == 0
        )
        if not function.on_vfio and (
            is_console or is_integrated or 'connected' in screens
        ):
            return "It is the host's own display."
        # Some accelerators have ports of their own, which the host leaves down.
        if ports := nics.interfaces_in_use(function):
            return (
                f'The host has network interfaces up on it: {", ".join(ports)}. If it '
                'has no use for them, set them down.'
            )
        if sysfs.entries(f'{function.path}/nvme'):
            return 'The host has a disk on it.'
        card = discovery.cards[function.address]
        if isinstance(kind := discovery.kind_of(card), Passthrough):
            with contextlib.suppress(errors.DeviceError):
                for drive in filter(stores_data, kind.guest_functions(card)):
                    return (
                        f'Its function {drive.name} stores data. Offer it only with a '
                        'reset whose program erases that.'
                    )
        return ''

    def _as_vgpus(self) -> dict[str, Any] | None:
        function = self._function
        is_nvidias = function.driver == 'nvidia'
        known = self._nvml.supported_types(function.identity) if is_nvidias else {}
        names = [each.name for each in known.values()]
        # NVIDIA's manager on a card that has no VFs yet, and no NVML to ask.
        module = f'{function.bus.sysfs_root}/module/nvidia_vgpu_vfio'
        can_split = is_nvidias and function.has('sriov_totalvfs')
        has_manager = can_split and bool(sysfs.entries(module))
        trial = self._discovery(partitioning='equal', vgpu_types=['*'])
        card, obstacles = trial.cards[function.address], []
        kind = trial.kind_of(card)
        assert isinstance(kind, vgpu.VgpuKind)
        try:
            types = kind.types(card, kind.occupants(card) or {})
            shown = [each.name or each.type_id for each in types]
        except errors.Error as error:
            shown = []
            obstacles.append(str(error) if function.vfs else _NO_VFS)
        if not (sizes := list(dict.fromkeys([*shown, *names]))) and not has_manager:
            return None

        mig = self._ask(nvml_calls.mig_mode) if is_nvidias else None
        backed = [each for each in sizes if vgpu.is_mig_backed(each)]
        sliced = [each for each in sizes if each not in backed]
        ways = ['fixed', *(['equal'] if sliced or not sizes else [])]
        if is_nvidias and self._ask(nvml_calls.is_mixed) is not None:
            ways.append('mixed')
        ways += ['mig'] if mig and backed else []
        is_in_mig_mode = bool(mig[0]) if mig else bool(shown) and {*shown} <= {*backed}
        way, offered = ('mig', backed) if is_in_mig_mode else ('equal', sliced)
        if is_in_mig_mode and not mig:
            obstacles.append(
                'It is in MIG mode, which needs NVML. Install nvidia-ml-py.'
            )
        # Of NVIDIA's series, Q does all that the others do, and C computes.
        series = (
            [each for each in offered if each.endswith(s)] for s in ('Q', 'C', '')
        )
        spec = {'partitioning': way, 'vgpu_types': next(filter(None, series), ['*'])}
        if way == 'equal' and not obstacles:
            offer = self._discovery(**spec).offer(function.address)
            obstacles += [offer.withheld] if offer and offer.withheld else []
        return {
            'sizes': tuple(sizes),
            'partitionings': tuple(ways),
            'obstacles': tuple(obstacles),
            'spec': spec,
        }

    def _as_it_is(self, name: str, family: Family) -> dict[str, Any]:
        function = self._function
        twins = [
            other
            for other in (function.group_endpoints if function.iommu_group else ())
            if other is not function and other.product_id == function.product_id
        ]
        offer = next(iter(self._discovery(*twins).offers()), None)
        obstacles = [offer.withheld] if offer and offer.withheld else []
        if twins and not obstacles:
            others = ', '.join(each.name for each in twins)
            obstacles.append(
                f'It shares its IOMMU group with {others}, so one guest gets them all.'
            )
        for address in sorted(offer.iommu_members) if offer else ():
            try:
                self._inventory.control.check_unbind(address)
            except errors.DeviceError as error:
                obstacles.append(str(error))
        exact = _exact_name(function) if family is Family.PCI else name
        can_pool = family is Family.PCI and not (twins or function.vfs)
        is_split = function.is_gpu and function.vfs
        return {
            'sizes': (f'{len(function.vfs)} VFs' if is_split else _WHOLE,),
            'partitionings': ('fixed', 'cards') if can_pool else ('fixed',),
            'obstacles': tuple(dict.fromkeys(obstacles)),
            'spec': {'traits': [_model_trait(exact)]},
        }

    def _ask(self, call: Any) -> Any:
        with contextlib.suppress(errors.DeviceError):
            return self._nvml.ask(call, self._function.name)
        return None

    def _discovery(self, *others: pci.Function, **keys: object) -> Discovery:
        return _trial(self._inventory, self._function, *others, **keys)


def _trial(inventory: HostInventory, *cards: pci.Function, **keys: object) -> Discovery:
    """Return the discovery of a config that has only these cards."""
    lines = (json.dumps({'address': c.name, 'owner': 'nova', **keys}) for c in cards)
    settings = dataclasses.replace(inventory.settings, specs=device_spec.parse(lines))
    return Discovery(settings, inventory.kinds, dict)
