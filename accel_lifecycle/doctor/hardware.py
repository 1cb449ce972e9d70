"""Checks that the cards are there and ready, and that each has only one owner."""

from collections.abc import Iterable, Iterator

from accel_lifecycle.conf import device_spec
from accel_lifecycle.conf.device_spec import DeviceSpec
from accel_lifecycle.devices import vgpu
from accel_lifecycle.doctor import partitioning
from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Site
from accel_lifecycle.host import cpu, mdev, pci, processes
from accel_lifecycle.inventory import mdev_info, nova_vgpus, suggestions
from accel_lifecycle.model import traits, wording
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.address_space import GIB, MOST_BITS, Needs
from accel_lifecycle.model.offer import Family, Offer
from accel_lifecycle.model.partition import PartitionSize

SPECS = Check('specs')
IOMMU = Check('iommu')
ADDRESSES = Check('addresses')
DRIVERS = Check('drivers')
VFS = Check('vfs')
OWNERSHIP = Check('ownership')
CAPACITY = Check('capacity')
PROCESSES = Check('processes')

_ENABLE_IOMMU = (
    'Enable VT-d or AMD-Vi in the firmware, add intel_iommu=on to the kernel command '
    'line on an Intel host, and reboot.'
)
_ENABLE_VFS = 'Start the accel-lifecycle-watch service, which enables them.'
_SRIOV_MANAGE = ' Or, at every boot, run /usr/lib/nvidia/sriov-manage -e {}'


def check_specs(site: Site) -> Iterator[Result]:
    specs = site.settings.specs
    functions = site.discovery.bus.all() if specs else []
    idle = [
        spec
        for spec in dict.fromkeys(specs)
        if not any(spec.matches(f.identity) and not f.is_bridge for f in functions)
    ]
    for spec in idle:
        near = [
            f'{f.address} ({f.vendor_id}:{f.product_id})'
            for f in functions
            if _is_near(spec, f)
        ]
        yield SPECS.fail(
            f'The device_spec with {_selectors(spec)} matches no device.'
            + (f' This host has {", ".join(near[:8])}.' if near else ''),
            'Compare that line with "lspci -Dnn", and correct or remove it.',
        )
    if specs and not idle:
        yield SPECS.ok('Every device_spec matches a device.')
    for spec, winner in device_spec.shadowed(specs):
        yield SPECS.note(*cause_and_step(device_spec.why_unused(spec, winner), ''))
    for spec in dict.fromkeys(specs):
        if unused := _unused_types(site, spec):
            yield SPECS.fail(
                f'No card of this host has a type like {", ".join(unused)}, in {spec}',
                'Correct that entry of vgpu_types, or remove it.',
            )


def check_offers(site: Site) -> Iterator[Result]:
    served = {
        *(str(card) for card in site.discovery.cards),
        *(str(device.function.address) for device in site.stock_devices),
    }
    idle = []
    for each in suggestions.find(site.settings):
        if each.spec is not None or each.choices:
            vfs = site.discovery.bus[PciAddress.parse(each.address)].vfs
            if served.isdisjoint([each.address, *(vf.name for vf in vfs)]):
                idle.append(f'{each.name} at {each.address}')
    step = 'Run "accel-lifecycle discover --config" for the lines that offer them.'
    is_novas = site.settings.nova.mdev_types or site.settings.nova.pci
    if idle and not (served or site.drivers or is_novas):
        yield SPECS.fail(
            f'This host offers no accelerator, but has {", ".join(idle)}.', step
        )
    elif idle:
        yield SPECS.note(f'No device_spec selects {", ".join(idle)}.', step)


def check_processes(site: Site) -> Iterator[Result]:
    if processes.is_blind(site.settings.sysfs_root):
        yield PROCESSES.fail(*cause_and_step(processes.BLIND, ''))


def check_iommu(site: Site) -> Iterator[Result]:
    lacking = dict.fromkeys(
        str(unit.address)
        for offer in site.offers
        for unit in offer.units
        if _lacks_group(site.discovery.bus[unit.address], unit)
    )
    if lacking:
        yield IOMMU.fail(
            f'There is no IOMMU group for {", ".join(lacking)}.', _ENABLE_IOMMU
        )
    elif any(function.iommu_group for function in site.discovery.bus.all()):
        yield IOMMU.ok('The IOMMU is on.')
    else:
        yield IOMMU.note(
            'The IOMMU is off. Passthrough and SR-IOV need it.', _ENABLE_IOMMU
        )


def check_address_space(site: Site) -> Iterator[Result]:
    """Compare the host's address width with the BARs of the cards that go whole."""
    bus = site.discovery.bus
    units = {
        str(unit.address): [bus[member.address].bars for member in unit.members]
        for offer in site.offers
        if offer.family is not Family.VGPU
        for unit in offer.units
        if not bus[unit.address].vfs
    }

    def needs(*addresses: str) -> list[Needs]:
        bars = [each for address in addresses for each in units[address]]
        return [Needs(ram=GIB, bars=bars, uefi=uefi) for uefi in (False, True)]

    def bits(*addresses: str) -> int:
        return max(each.least_bits for each in needs(*addresses))

    host = cpu.address_bits(site.settings.sysfs_root)
    if not host or all(each.fits_default for each in needs(*units)):
        return
    limit = min(host, MOST_BITS)
    has = f'address bits, and a guest of this host can have {limit}.'
    step = "Lift any limit on the address width in the host's firmware, or "
    if too_large := [address for address in units if bits(address) > limit]:
        yield ADDRESSES.fail(
            f'A guest with {too_large[0]} needs {bits(too_large[0])} {has}',
            f'{step}move the card to another host.',
        )
    elif bits(*units) > limit:
        yield ADDRESSES.note(
            f'A guest with all cards needs {bits(*units)} {has}',
            f'{step}give each guest fewer cards.',
        )
    else:
        yield ADDRESSES.ok(f'A small guest with all cards needs {bits(*units)} {has}')


def check_cards(site: Site) -> Iterator[Result]:
    for offer in site.offers:
        for part in offer.parts:
            if part.withheld:
                yield DRIVERS.fail(*cause_and_step(part.withheld, 'Check the card.'))
        if not (card := site.discovery.cards.get(offer.units[0].address)):
            yield DRIVERS.fail(*cause_and_step(offer.withheld, 'Check the cards.'))
            continue
        function = card.function
        if not offer.withheld:
            kind = f' of type {offer.type_id}' if offer.type_id else ''
            holds = ' or '.join(f'{n} {name}' for name, n in offer.classes.items())
            bundle = 'The bundle at ' * (len(offer.units) > 1)
            yield DRIVERS.ok(
                f'{bundle}{offer.address} holds {holds}{kind}, '
                f'with {function.driver or "no driver"} on the host.'
            )
            if function.vfs:
                yield VFS.ok(f'{offer.address} has {len(function.vfs)} VFs enabled.')
        elif card.spec.vgpu_types and _lacks_vfs(function):
            step = _ENABLE_VFS
            if function.vendor_id == traits.NVIDIA:
                step += _SRIOV_MANAGE.format(offer.address)
            cause = f'{offer.address} has its vGPUs on VFs, and none is enabled.'
            yield VFS.fail(cause, step)
        elif not (
            site.discovery.is_novas_card(function)
            or _lacks_group(function, offer)
            or partitioning.explains(site, offer.withheld)
        ):
            yield DRIVERS.fail(*cause_and_step(offer.withheld, 'Check the card.'))


def check_novas_vgpus(site: Site) -> Iterator[Result]:
    if not site.nova:
        return
    root = site.settings.sysfs_root
    for type_id, named in site.nova.settings.nova.mdev_types.items():
        parents = list(named) or sorted(mdev.parents(root))
        unable = [
            p for p in parents if not mdev.Parent.named(root, p).supports(type_id)
        ]
        if named and unable:
            yield DRIVERS.fail(
                f"Nova's [devices] gives {type_id} to {', '.join(unable)}, where sysfs "
                'has no such type.',
                'Load the vGPU driver, enable the VFs of an SR-IOV card and name '
                f'those, or correct [mdev_{type_id}] device_addresses.',
            )
        elif unable == parents:
            yield DRIVERS.fail(
                f"No card has {type_id}, which Nova's [devices] enables.",
                'Load the vGPU driver, enable the VFs of an SR-IOV card, or correct '
                'enabled_mdev_types.',
            )
        else:
            able = wording.count(len(parents) - len(unable), 'parent')
            yield DRIVERS.ok(f"Nova's type {type_id} is on {able}.")


def check_ownership(site: Site) -> Iterator[Result]:
    clashes = [*_with_nova(site), *_within_cyborg(site)]
    yield from clashes
    if not site.nova and site.uses_cyborg:
        yield OWNERSHIP.unchecked(
            "Without Nova's config, its own devices are not known.",
            'Add --config-file for nova.conf, and correct any fault in it.',
        )
    elif not clashes and site.uses_cyborg:
        yield OWNERSHIP.ok("No device is both Nova's and Cyborg's.")


def check_capacity(site: Site) -> Iterator[Result]:
    settings = site.settings
    parents = nova_vgpus.parents(settings)
    for each in site.inventory.capacity(parents=parents):
        if each.reserved:
            yield CAPACITY.note(
                f'{each.card} has {each.reserved} of {each.total} held back. '
                f'{each.reason}'
            )
    claimed = {claim.device.uuid for claim in site.inventory.ledger.read().claims}
    others = (
        m for m in mdev_info.take(settings.sysfs_root).values() if m.uuid not in claimed
    )
    if foreign := [each for each in others if mdev_info.is_selected(each, settings)]:
        yield CAPACITY.note(
            f'We did not make {wording.count(len(foreign), "mdev")} here. Such mdevs '
            'are removed only at your request.',
            'Run "accel-lifecycle reclaim --all --dry-run".',
        )


def _unused_types(site: Site, spec: DeviceSpec) -> list[str]:
    """Return a pool's entries that match no type, provided that others do."""
    found = []
    for offer in site.offers:
        card = site.discovery.cards.get(offer.address)
        if not (offer.parts and card and card.spec == spec):
            continue
        if isinstance(kind := site.discovery.kind_of(card), vgpu.VgpuKind):
            types: Iterable[vgpu.VgpuType | PartitionSize]
            types = offer.partition_sizes.values() or kind.types(card, offer.occupants)
            found += [vgpu.aliases(each.type_id, each.name) for each in types]
    return [
        entry
        for entry in (spec.vgpu_types if found else ())
        if not any(spec.is_name_of(entry, *names) for names in found)
    ]


def _with_nova(site: Site) -> Iterator[Result]:
    owners = dict.fromkeys(site.discovery.cards, 'device_spec')
    owners |= {d.function.address: d.driver for d in site.stock_devices}
    for address, owner in owners.items():
        if site.discovery.is_novas_card(site.discovery.bus[address]):
            card = site.discovery.cards.get(address)
            other = 'also offered' if card and card.spec.owner == 'nova' else "Cyborg's"
            step = f'replace {owner} with our drivers, which leave it alone.'
            if owner == 'device_spec':
                step = 'out of our device_spec.'
            yield OWNERSHIP.fail(
                f"{address} is Nova's, and {other} through {owner}.",
                f"Take it out of Nova's [pci] device_spec or [devices], or {step}",
            )


def _within_cyborg(site: Site) -> Iterator[Result]:
    ours = {
        member.address: 'nova-compute' if offer.owner == 'nova' else driver
        for offer in site.offers
        if (driver := f'lifecycle_{offer.family}_driver') in site.drivers
        or offer.owner == 'nova'
        for member in offer.members
    }
    clashes: dict[object, list[str]] = {}
    for device in site.stock_devices:
        card = device.function.physfn or device.function
        address = card.address if card.address in ours else device.function.address
        drivers = clashes.setdefault(
            address, [ours[address]] if address in ours else []
        )
        if device.driver not in drivers:
            drivers.append(device.driver)
    for where, drivers in clashes.items():
        if len(drivers) > 1:
            yield OWNERSHIP.fail(
                f'{where} is reported by {" and ".join(drivers)}.',
                'Remove one from [agent] enabled_drivers, or take the card out of '
                'device_spec.',
            )


def _lacks_group(function: pci.Function, offer: Offer) -> bool:
    """Tell whether an IOMMU group is missing. An mdev on the card itself needs none."""
    needs_one = offer.family is not Family.VGPU or bool(function.vfs)
    return needs_one and function.iommu_group is None


def _lacks_vfs(function: pci.Function) -> bool:
    return (
        function.has('sriov_totalvfs')
        and function.on_host_driver
        and not (function.vfs or function.has('mdev_supported_types'))
    )


def _is_near(spec: DeviceSpec, function: pci.Function) -> bool:
    """Tell whether the operator may have meant this function."""
    if function.address == spec.address.exact:
        return True
    if function.physfn or function.is_bridge:
        return False
    is_accelerator = function.is_gpu or function.class_code == '1200'
    return is_accelerator and spec.vendor_id in ('', function.vendor_id)


def _selectors(spec: DeviceSpec) -> str:
    fields = [
        f'{field:0{width}x}' if isinstance(field, int) else field
        for field, width in zip(spec.address.fields, (4, 2, 2, 1), strict=True)
    ]
    keys = {
        'address': '{}:{}:{}.{}'.format(*fields) if {*fields} != {'*'} else '',
        'vendor_id': spec.vendor_id,
        'product_id': spec.product_id,
    }
    return ', '.join(f'{k} {v}' for k, v in keys.items() if v) or 'address *'
