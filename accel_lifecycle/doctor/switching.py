"""Gives the ``device_spec`` that replaces Cyborg's drivers, and says when to switch."""

from collections.abc import Iterator, Sequence
import dataclasses
import json

from accel_lifecycle import errors
from accel_lifecycle.cloud.cyborg import ArqRecord
from accel_lifecycle.conf import device_spec
from accel_lifecycle.doctor.cloud import Cloud
from accel_lifecycle.doctor.result import Check, Result, cause_and_step
from accel_lifecycle.doctor.site import Site
from accel_lifecycle.host import mdev, pci
from accel_lifecycle.inventory import stock_drivers
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.inventory.stock_drivers import StockDevice
from accel_lifecycle.model.offer import Handle, Offer
from accel_lifecycle.model.provider import cyborgs_provider_uuid, provider_name

SWITCH = Check('switch')


@dataclasses.dataclass(frozen=True)
class _Card:
    """One provider of ours, and those that Cyborg's own drivers make of it."""

    function: pci.Function
    devices: Sequence[StockDevice]

    def specs(self) -> list[str]:
        specs: list[dict[str, object]] = [{'address': str(self.function.address)}]
        if types := sorted({d.vgpu_type for d in self.devices if d.vgpu_type}):
            specs[0]['vgpu_types'] = types
        elif all(device.driver == stock_drivers.PCI for device in self.devices):
            # We would call a GPU a PGPU, which the existing profiles do not ask for.
            specs = [
                {'address': str(d.function.address), 'resource_class': d.resource_class}
                for d in self.devices
            ]
        return [json.dumps(spec) for spec in specs]

    def keeps_handle(self, offer: Offer | None) -> bool:
        """Tell whether Cyborg would see the same provider, class and handle."""
        first, *others = self.devices
        return (
            offer is not None
            and not others
            and len(offer.members) == 1
            and first.driver not in (stock_drivers.INTEL, stock_drivers.XILINX)
            and offer.resource_class == first.resource_class
            and offer.handles == (Handle.of_function(first.function.address),)
        )

    def lost_traits(self, offer: Offer) -> list[str]:
        # On a vGPU card, Cyborg's PGPUs were never of any use.
        usable = [device for device in self.devices if device.vgpu_type] or self.devices
        return sorted({device.trait for device in usable} - offer.traits - {''})

    def servers(self, arqs: Sequence[ArqRecord], host: str) -> list[str]:
        addresses = {f.address for f in (self.function, *self.function.vfs)}
        providers = {
            cyborgs_provider_uuid(provider_name(host, address)) for address in addresses
        }
        return sorted(
            {
                bound.server
                for bound in arqs
                if bound.arq.provider in providers
                # An Intel FPGA's provider is not named after its address.
                or (
                    _short(bound.host) == _short(host)
                    and bound.arq.handle
                    and bound.arq.handle.address in addresses
                )
            }
        )


def check(site: Site, cloud: Cloud) -> Iterator[Result]:
    if others := [
        name
        for name in site.drivers
        if name not in stock_drivers.REPLACEABLE and not name.startswith('lifecycle_')
    ]:
        yield SWITCH.note(
            f'accel-lifecycle has no replacement for {", ".join(others)}.'
        )
    cards = _cards(site)
    if not cards or not site.cyborg:
        return
    specs = [spec for card in cards for spec in card.specs()]
    settings = dataclasses.replace(site.settings, specs=device_spec.parse(specs))
    discovery = Discovery(settings, site.inventory.kinds, site.inventory.layouts.read)
    offers = [discovery.offer(card.function.address) for card in cards]

    arqs = None
    if not all(map(_Card.keeps_handle, cards, offers)):
        try:
            arqs = cloud.arqs
        except errors.Error as error:
            cause, step = cause_and_step(error, 'Run doctor again when Cyborg answers.')
            yield SWITCH.unchecked(f'Which cards have ARQs is not known. {cause}', step)
    host = site.cyborg.settings.host
    for card, offer in zip(cards, offers, strict=True):
        yield _verdict(card, offer, None if arqs is None else card.servers(arqs, host))
    yield _recipe(site, specs, [offer for offer in offers if offer])


def _cards(site: Site) -> list[_Card]:
    """Group the devices by card, since Cyborg reports each VF of a GPU."""
    grouped: dict[pci.Function, list[StockDevice]] = {}
    for device in site.stock_devices:
        function = device.function
        if function.physfn and function.is_gpu:
            function = function.physfn
        grouped.setdefault(function, []).append(device)
    return [
        _Card(function, devices)
        for function, devices in grouped.items()
        if not site.discovery.is_novas_card(function)
    ]


def _verdict(card: _Card, offer: Offer | None, servers: list[str] | None) -> Result:
    """Say if a card can switch. ``servers`` have ARQs on it, and None is unknown."""
    name = f'{card.function.address} ({card.devices[0].driver})'
    if offer and offer.withheld:
        cause, step = cause_and_step(offer.withheld, 'Check the card.')
        return SWITCH.note(
            f'{name}: not safe, since our driver could not offer it. {cause}', step
        )

    change = ''
    if offer is None:
        change = ' It becomes one unit with a card in its IOMMU group or slot.'
    elif others := [str(member.address) for member in offer.members[1:]]:
        change = f' It becomes one unit with {", ".join(others)}.'
    elif lost := card.lost_traits(offer):
        change = (
            f' Profiles must then require {offer.key_trait}, not {", ".join(lost)}.'
        )

    if card.keeps_handle(offer):
        return SWITCH.note(f'{name}: safe to switch, even under servers.{change}')
    if servers == []:
        return SWITCH.note(f'{name}: safe to switch while it stays drained.{change}')
    users = [f'server {each}' for each in servers or ()]
    parents = (mdev.Parent(f.path) for f in (card.function, *card.function.vfs))
    users = users or [f'mdev {name}' for each in parents for name in each.mdevs()]
    if not users:
        return SWITCH.note(f'{name}: safe only if it has no ARQ.{change}')
    return SWITCH.note(
        f'{name}: not safe until it is drained of {", ".join(users)}.{change}',
        'Disable the device in Cyborg, then shelve or delete its servers.',
    )


def _recipe(site: Site, specs: Sequence[str], offers: Sequence[Offer]) -> Result:
    old = sorted({device.driver for device in site.stock_devices})
    kept = [name for name in site.drivers if name not in old]
    ours = sorted({f'lifecycle_{offer.family}_driver' for offer in offers} - {*kept})
    lines = [
        '[accel_lifecycle]',
        *(f'device_spec = {spec}' for spec in specs),
        '[agent]',
        f'enabled_drivers = {",".join(kept + ours)}',
    ]
    return SWITCH.note(
        f'The lines below take the place of {", ".join(old)}. Except with pci_driver, '
        'all cards of one Cyborg driver must switch together.',
        'When all are safe, add the device_spec lines to nova.conf and restart '
        'nova-compute. Then put all the lines in cyborg.conf and restart cyborg-agent.',
        '\n'.join(lines),
    )


def _short(host: str) -> str:
    """Drop the domain, since Nova's node name may be longer than the agent's."""
    return host.partition('.')[0]
