"""Checks that each partitioned card has what its partitioning needs."""

from collections.abc import Iterator
import dataclasses

from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Site
from accel_lifecycle.host import pci_names, processes
from accel_lifecycle.inventory import layouts
from accel_lifecycle.inventory.discovery import UNREAD
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.partitioning import nvswitch

PARTITIONING = Check('partitioning')


def check(site: Site) -> Iterator[Result]:
    """Read and check each card's layout, which the later checks then use."""
    inventory = site.inventory
    stored = inventory.layouts.read()
    for key, cards in site.discovery.partitioned().items():
        driver, subject = inventory.partition_drivers[key[0]], f'{key[1]}, for {key[0]}'
        layout, source = stored.get(key), " That is from nova-compute's last check."
        if not layout or layout.boot != processes.boot_id(site.settings.sysfs_root):
            if inventory.control.nvml.needs_privsep:
                yield PARTITIONING.unchecked(
                    f'{subject}: only root can ask the driver, and nova-compute has '
                    'not done so yet.',
                    'Run doctor as root, or start nova-compute.',
                )
                continue
            layout, source = layouts.read(driver, key, layout, cards), ''
        if not layout.fault:
            yield PARTITIONING.ok(f'{subject}: {driver.needs}.{source}')
        elif driver.can_enable(layout) and layout.partition_sizes and not source:
            yield PARTITIONING.note(f'{subject}: {layout.fault}')
            layout = dataclasses.replace(layout, fault='')
        else:
            cause, step = cause_and_step(layout.fault, 'Check the driver.')
            yield PARTITIONING.fail(f'{subject}: {cause}{source}', step)
        inventory.layouts.assumed[key] = layout
    for offer in site.offers:
        if why := nvswitch.why_unknown(offer):
            yield PARTITIONING.fail(*cause_and_step(why, ''))
        if offer.partitioning == 'cards':
            yield from _check_alike(site, offer)


def _check_alike(site: Site, pool: ProviderOffer) -> Iterator[Result]:
    """Note a pool whose cards have the same ids, and may yet differ in memory."""
    bus = site.discovery.bus
    cards = {pci_names.variant(bus[part.address]): part.address for part in pool.parts}
    if len(cards) > 1:
        listed = '; '.join(
            f'{address}: {variant}' for variant, address in cards.items()
        )
        yield PARTITIONING.note(
            f'The cards of pool {pool.address} are on different boards ({listed}).',
            'Compare their memory, and give each size a bundle of its own.',
        )


def explains(site: Site, reason: str) -> bool:
    """Tell whether :func:`check` has already given this reason for a card."""
    faults = (layout.fault for layout in site.inventory.layouts.read().values())
    return reason in (UNREAD, *faults)
