"""Checks that nova.conf and cyborg.conf turn us on, and agree with each other."""

from collections.abc import Iterator

from accel_lifecycle.conf import files, plugins
from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Service, Site
from accel_lifecycle.model.claim import ClaimOwner

CONFIG = Check('config')

_DRIVER = 'accel_lifecycle.LibvirtDriver'


def check_files(site: Site) -> Iterator[Result]:
    for path in site.closed:
        yield CONFIG.unchecked(f'This user cannot read {path}.', 'Run doctor as root.')
    for paths, error in site.faults.items():
        cause, step = cause_and_step(error, 'Correct the value.')
        named = any(path in cause for path in paths)
        yield CONFIG.fail(cause if named else f'{", ".join(paths)}: {cause}', step)
    for service in site.services:
        yield CONFIG.ok(f'Read {", ".join(service.paths)}')
    if not site.services:
        yield CONFIG.unchecked(
            'The hardware, privsep, the state folder and the cloud are not checked, '
            'since there is no config to go by.',
            'Correct the config, and run doctor again.',
        )
    if not site.files.nova:
        yield CONFIG.unchecked(
            "Nova's config was not found, so nothing about nova-compute is checked.",
            'Add --config-file for nova.conf.',
        )
    if site.services and not site.files.cyborg:
        if site.settings.specs_of('cyborg'):
            yield CONFIG.unchecked(
                "Cyborg's config was not found, so nothing about its agent is checked.",
                'Add --config-file for cyborg.conf.',
            )
        else:
            yield CONFIG.note(
                'This host has no cyborg.conf and no card for Cyborg, so Cyborg is '
                'not checked.'
            )


def check_services(site: Site) -> Iterator[Result]:
    if site.nova:
        yield from _check_nova(site, site.nova)
    if site.cyborg:
        yield from _check_agent(site)
    if site.nova and site.cyborg:
        in_nova, in_cyborg = site.nova.settings.specs, site.cyborg.settings.specs
        lacking = set(in_nova) - set(in_cyborg) - set(site.settings.specs_of('nova'))
        if lacking or set(in_cyborg) - set(in_nova):
            yield CONFIG.fail(
                'device_spec differs between nova.conf and cyborg.conf, so a server '
                'can be sent to a card that nova-compute refuses.',
                'Put the same device_spec lines in both files.',
            )


def _check_nova(site: Site, nova: Service) -> Iterator[Result]:
    if (driver := nova.options.text('DEFAULT', 'compute_driver')) != _DRIVER:
        yield CONFIG.fail(
            f"Nova's compute_driver is {driver or 'not set'}, so accel-lifecycle does "
            'not run.',
            f'Set [DEFAULT] compute_driver = {_DRIVER} in {nova.paths[-1]}, and '
            'restart nova-compute.',
        )
    elif all(
        path.rpartition('/')[0].endswith('.d')
        for path in nova.paths
        if _DRIVER in files.read([path]).get('default', {}).get('compute_driver', ())
    ):
        for path in files.contradicting(
            nova.paths, 'default', 'compute_driver', _DRIVER
        ):
            yield CONFIG.fail(
                f'{path} sets another compute_driver. It wins over a drop-in file '
                'wherever nova-compute is started with --config-file.',
                'Delete that line, and restart nova-compute.',
            )
    has_vgpus = nova.settings.nova.has_vgpus
    if nova.options.is_on('libvirt', 'live_migration_permit_post_copy') and (
        has_vgpus or any(spec.vgpu_types for spec in site.settings.specs)
    ):
        yield CONFIG.note(
            'Post-copy is permitted, so no running guest with a vGPU can leave this '
            'host live.',
            'Set [libvirt] live_migration_permit_post_copy = false in nova.conf, and '
            'restart nova-compute.',
        )
    needs = {
        ClaimOwner.NOVA: has_vgpus and "Nova's own vGPUs are never removed",
        ClaimOwner.CYBORG: site.settings.specs_of('cyborg')
        and 'no guest gets a device that device_spec selects',
        plugins.INVENTORY_HOOK: site.uses_cyborg
        and 'no capacity is held back and no movable flavor lands here',
    }
    for hook, harm in needs.items():
        if harm and hook not in nova.settings.enabled_hooks:
            yield CONFIG.fail(
                f'The {hook} hook is off, so {harm}.',
                f'Add {hook} to [accel_lifecycle] enabled_hooks in nova.conf.',
            )


def _check_agent(site: Site) -> Iterator[Result]:
    # A card that is still on one of Cyborg's drivers is the switch check's business.
    stock = {device.function.address for device in site.stock_devices}
    missing: dict[str, list[str]] = {}
    for offer in site.offers:
        driver = f'lifecycle_{offer.family}_driver'
        is_reported = driver in site.drivers or offer.address in stock
        if offer.owner == 'cyborg' and not is_reported:
            missing.setdefault(driver, []).append(str(offer.address))
    for driver, cards in missing.items():
        yield CONFIG.fail(
            f'Nothing reports {", ".join(cards)}, since {driver} is not enabled.',
            f'Add {driver} to [agent] enabled_drivers in cyborg.conf, and restart '
            'cyborg-agent.',
        )
