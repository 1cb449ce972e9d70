"""Prints the config that takes a host's cards over from Nova."""

import collections
from collections.abc import Iterator, Sequence
import dataclasses

from accel_lifecycle.cli import discover
from accel_lifecycle.conf import files, nova_config, options
from accel_lifecycle.conf.nova_config import NovaConfig
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.inventory.translation.base import Site
from accel_lifecycle.inventory.translation.passthrough import Passthrough
from accel_lifecycle.inventory.translation.vgpus import Vgpus


class Translation:
    """Reads the host, and changes nothing.

    :param paths: Nova's config files.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        conf = files.parse(paths)
        settings = Settings.load(conf)
        path = discover.state_path(settings, 'nova')
        self._settings = dataclasses.replace(settings, state_path=path)
        cyborgs = files.find(paths).cyborg
        novas = [*conf[options.GROUP].nova_config_files, *paths]
        self._config = NovaConfig.read([each for each in novas if each not in cyborgs])
        self._site = Site(self._settings)
        self._pci = Passthrough(self._site, self._config)
        self._vgpus = Vgpus(self._site, self._config)
        # A card that both have stays with Nova, for one reason.
        by_card = {v.card: v for v in (*self._vgpus.verdicts, *self._pci.verdicts)}
        self._verdicts = sorted(by_card.values(), key=lambda each: each.card.address)

    @property
    def has_cards(self) -> bool:
        """Tell whether any card passes to us."""
        return any(each.keys for each in self._verdicts)

    def staying(self) -> Iterator[str]:
        """Say why cards stay with Nova, once for those that share a reason."""
        addresses = collections.defaultdict(list)
        for each in self._verdicts:
            if not each.keys:
                addresses[each.name, each.note].append(each.card.name)
        for (name, why), cards in addresses.items():
            yield f'{name} at {", ".join(cards)} stays with Nova. {why}'
        yield from self._vgpus.remarks()

    def lines(self) -> Iterator[str]:
        entries, types = self._pci.remaining(), self._vgpus.remaining()
        old = [*nova_config.PCI_SPEC] if entries is not None else []
        if types is not None:
            old += nova_config.MDEV_TYPES
            names = self._config.devices.mdev_types
            old += [(f'{w}_{name}', '') for name in names for w in ('mdev', 'vgpu')]
        old.append(('DEFAULT', 'compute_driver'))
        yield '# Delete these options first, since the lines below replace them:'
        yield from (discover.comment(f'  {each}') for each in self._config.places(old))
        if entries is not None and self._config.aliases:
            yield '# Keep each alias, for the servers that have one.'
        if self._settings.specs:
            yield f'# Keep each device_spec that [{options.GROUP}] has already.'
        yield from map(discover.comment, self.staying())

        yield ''
        yield from discover.preamble(self._settings, 'nova')
        for cards, specs in self._site.lines(self._verdicts):
            addresses = ', '.join(each.card.name for each in cards)
            yield discover.comment(f'{cards[0].name} at {addresses}')
            yield from map(discover.comment, {each.note for each in cards} - {''})
            yield from map(discover.spec_line, specs)
        if entries:
            yield '\n[pci]'
            yield from map(discover.spec_line, entries)
        if types:
            yield '\n[devices]'
            yield f'enabled_mdev_types = {", ".join(each.type_id for each in types)}'
        for each in types or ():
            yield f'\n[mdev_{each.type_id}]'
            if each.addresses:
                yield f'device_addresses = {", ".join(each.addresses)}'
            if each.resource_class != 'VGPU':
                yield f'mdev_class = {each.resource_class}'
            if each.max_instances:
                yield f'max_instances = {each.max_instances}'
