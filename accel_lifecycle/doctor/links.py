"""Checks that no guest would get linked GPUs in a set that cannot work."""

from collections.abc import Iterator, Sequence

from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Site
from accel_lifecycle.host import gpu_links
from accel_lifecycle.host.gpu_links import Link, LinkedGpus
from accel_lifecycle.inventory import hgx, nova_vgpus
from accel_lifecycle.model.offer import Family, ProviderOffer

LINKS = Check('links')

# The GPUs of one baseboard. A host may have two.
_BASEBOARD = 8


def check(site: Site) -> Iterator[Result]:
    offers = [offer for offer in site.offers if not offer.withheld]
    for linked in gpu_links.find(site.discovery.bus, site.inventory.control.nvml):
        if linked.link is Link.SWITCHED:
            yield from _check_novas(site, linked)
        own = [offer for offer in offers if offer.addresses & {*linked.addresses}]
        if own and linked.link is Link.SWITCHED:
            yield from _check_board(linked, own)
        elif whole := [offer for offer in own if offer.family is not Family.VGPU]:
            yield _check_direct(linked, whole)


def _check_novas(site: Site, board: LinkedGpus) -> Iterator[Result]:
    """Check the GPUs of a board that Nova's own options select."""
    functions = [each for gpu in board.gpus for each in (gpu, *gpu.vfs)]
    if any(nova_vgpus.is_parent(site.settings, each.name) for each in functions):
        yield LINKS.fail(*cause_and_step(f'{board.fact} {hgx.NO_VGPUS}', ''))
    elif any(map(site.discovery.is_novas, board.gpus)):
        yield LINKS.unchecked(
            f"{board.fact} Nova's [pci] device_spec has them. {hgx.NEEDS_PARTITION}",
            'Check that each flavor with their alias asks for all GPUs and switches.',
        )


def _check_board(
    board: LinkedGpus, offers: Sequence[ProviderOffer]
) -> Iterator[Result]:
    for offer in offers:
        if offer.family is Family.VGPU:
            # MIG turns NVLink off, and may then do without Fabric Manager.
            if offer.partitioning == 'mig':
                yield LINKS.unchecked(
                    f'{board.fact} Its MIG vGPUs may be unable to run CUDA without '
                    "Fabric Manager's vGPU mode, which is not supported.",
                    'Run a CUDA program in such a guest.',
                )
            else:
                yield LINKS.fail(*cause_and_step(f'{board.fact} {hgx.NO_VGPUS}', ''))
        elif offer.partitioning == 'nvswitch':
            yield LINKS.ok(f'{board.fact} Each guest gets a partition.')
        elif _is_whole_board(board, offer):
            yield LINKS.note(
                f'{board.fact} One guest gets the GPUs and the switches, and must run '
                'Fabric Manager.'
            )
        else:
            step = hgx.advice(board, offer.owner)
            yield LINKS.fail(f'{board.fact} {hgx.NEEDS_PARTITION}', step)


def _is_whole_board(board: LinkedGpus, offer: ProviderOffer) -> bool:
    unit = _unit(offer)
    gpus = unit & {*board.addresses}
    if len(gpus) < min(_BASEBOARD, len(board.gpus)):
        return False
    if not board.switches:
        # Without root, the functions that manage them look like any network card's.
        return any(m.vendor_id == gpu_links.MELLANOX for m in offer.members)
    switches = unit & {each.name for each in board.switches}
    return len(switches) * len(board.gpus) >= len(board.switches) * len(gpus)


def _check_direct(linked: LinkedGpus, offers: Sequence[ProviderOffer]) -> Result:
    if any(_unit(offer) >= {*linked.addresses} for offer in offers):
        return LINKS.ok(f'{linked.fact} One guest gets them all.')
    detail = f'{linked.fact} {linked.risk}'
    if linked.link is Link.DIRECT:
        return LINKS.fail(detail, gpu_links.BUNDLE_EACH_SET)
    # An operator who has bundled the cards has looked at the bridges.
    is_bundled = all(len(_unit(offer) & {*linked.addresses}) > 1 for offer in offers)
    if linked.link is Link.LIKELY and not is_bundled:
        return LINKS.unchecked(detail, linked.how_to_check)
    return LINKS.note(detail, linked.how_to_check)


def _unit(offer: ProviderOffer) -> frozenset[str]:
    """Return the cards that every guest of the provider is sure to get."""
    is_one_unit = not offer.parts and len(offer.handles) == 1
    return offer.addresses if is_one_unit else frozenset()
