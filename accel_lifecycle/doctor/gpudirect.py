"""Notes what on this host would slow GPUDirect between its GPUs and NICs."""

from collections.abc import Iterable, Iterator, Sequence

from accel_lifecycle.doctor.result import Check, Result
from accel_lifecycle.doctor.site import Site
from accel_lifecycle.host import pci, pcie, sysfs
from accel_lifecycle.inventory import training

GPUDIRECT = Check('gpudirect')

# Two bits of ACS control: P2P Request Redirect, and Direct Translated P2P.
_REDIRECTS, _PASSES_TRANSLATED = 0x04, 0x40


def check(site: Site) -> Iterator[Result]:
    bus = site.discovery.bus
    gpus = [gpu for offer in site.offers for gpu in training.gpus_of(offer, bus)]
    nics = [nic for offer in site.offers for nic in training.nics_of(offer, bus)]
    if not gpus:
        return
    notes = [*_check_cards([*gpus, *nics]), *(_check_rdma(gpus, nics) if nics else ())]
    yield from notes
    if nics and not notes:
        yield GPUDIRECT.ok(
            'Each GPU has a NIC on its switch, and a direct path to that NIC.'
        )


def _check_cards(cards: Sequence[pci.Function]) -> Iterator[Result]:
    for card in cards:
        if (widths := pcie.link_widths(card)) and widths[0] < widths[1]:
            yield GPUDIRECT.note(
                f'{card.name} has {widths[0]} of its {widths[1]} PCIe lanes.',
                'Reseat it, or move it to a wider slot.',
            )
    has_nodes = 'node1' in sysfs.entries(
        f'{cards[0].bus.sysfs_root}/devices/system/node'
    )
    if has_nodes and (lost := [each for each in cards if each.numa_node is None]):
        yield GPUDIRECT.note(
            f'The firmware names no NUMA node for {_names(lost)}, so a guest cannot '
            'see their node either.',
            'Update the firmware, or check its NUMA settings.',
        )


def _check_rdma(
    gpus: Sequence[pci.Function], nics: Sequence[pci.Function]
) -> Iterator[Result]:
    if far := training.without_nic(gpus, nics):
        yield GPUDIRECT.note(
            f'No spare NIC is offered on the switch of {_names(far)}. NCCL would copy '
            "that traffic through the guest's memory.",
            'Put a NIC on that switch, and give it a device_spec.',
        )
    pairs = [(gpu, nic) for gpu in gpus for nic in nics if gpu.switch == nic.switch]
    near = {nic for _, nic in pairs}
    bridges = {
        each for gpu, nic in pairs for each in {*gpu.ancestors} ^ {*nic.ancestors}
    }
    read = {each: pcie.controls(each) for each in near | bridges}
    controls = {each: found for each, found in read.items() if found is not None}
    if len(controls) < len(read):
        yield GPUDIRECT.note(
            'ATS on the NICs and ACS on their switches could not be read.',
            'Run doctor as root.',
        )
    if plain := [n for n in near if n in controls and pcie.ATS not in controls[n]]:
        yield GPUDIRECT.note(
            f'ATS is off on {_names(plain)}, so RDMA to a GPU goes through the IOMMU.',
            'On a ConnectX, set ATS_ENABLED with mlxconfig, and reboot the host.',
        )
    mask = _REDIRECTS | _PASSES_TRANSLATED
    if redirecting := [
        each
        for each in bridges
        if controls.get(each, {}).get(pcie.ACS, 0) & mask == _REDIRECTS
    ]:
        yield GPUDIRECT.note(
            f'ACS on {_names(redirecting)} sends all traffic between a GPU and its '
            'NIC through the CPU.',
            'If you trust the NICs with the addresses that they present, run "setpci '
            '-s ADDRESS ECAP_ACS+6.w=40:40" for each at every boot. Leave ACS on.',
        )


def _names(functions: Iterable[pci.Function]) -> str:
    return ', '.join(sorted(each.name for each in functions))
