"""Translates ``[pci] device_spec``. What is no accelerator stays with Nova."""

from collections.abc import Collection, Iterator, Sequence
import json
from typing import Any

import os_resource_classes
import os_traits
from oslo_utils import strutils

from accel_lifecycle import errors
from accel_lifecycle.conf.nova_config import Entry, NovaConfig
from accel_lifecycle.conf.nova_devices import NovaDevices
from accel_lifecycle.host import mdev, pci
from accel_lifecycle.inventory.suggestions import Suggestion
from accel_lifecycle.inventory.translation.base import IN_BOTH, Site, Verdict
from accel_lifecycle.model import aliases, traits
from accel_lifecycle.model.offer import Family

_SELECTORS = 'address', 'devname', 'vendor_id', 'product_id'
#: Why a card whose entry has one of these tags set stays with Nova.
_TAGS = {
    'one_time_use': 'Nova holds it back after each guest. To sell it through us, give '
    'it a device_spec with a reset.',
    'live_migratable': 'Nova moves its guests live, which we do only with vGPUs.',
    'remote_managed': 'Neutron manages it.',
}
_TYPED_VFS = (
    'Its VFs have vGPUs that were made by hand. Once it has no guest, remove those, '
    'take it out of [pci], and run discover.'
)
_NO_ALIAS = (
    'No alias of this host selects it, so the flavors that adopt proposes would not '
    "find it. Copy nova-api's [pci] alias lines here, and run adopt again first."
)


class Passthrough:
    def __init__(self, site: Site, config: NovaConfig) -> None:
        self._site, self._config = site, config
        #: For each entry, the functions that it selects.
        self._selected = [self._select(entry) for entry in config.pci]
        self._entry_of: dict[pci.Function, Entry] = {}
        for entry, functions in zip(config.pci, self._selected, strict=True):
            self._entry_of = dict.fromkeys(functions, entry) | self._entry_of
        self._taken: set[pci.Function] = set()
        self.verdicts = list(self._judge_all())

    def remaining(self) -> list[Entry] | None:
        """Return Nova's entries without our cards, or None if they need no change."""
        if not self._taken:
            return None
        found: list[Entry] = []
        for entry, functions in zip(self._config.pci, self._selected, strict=True):
            if self._taken.isdisjoint(functions):
                found.append(entry)
                continue
            tags = {key: entry[key] for key in entry if key not in _SELECTORS}
            # Without the ids, the address of a card would select its VFs too.
            found += [
                {
                    'address': f.name,
                    'vendor_id': f.vendor_id,
                    'product_id': f.product_id,
                    **tags,
                }
                for f in functions
                if f not in self._taken and not f.is_bridge
            ]
        return found

    def _select(self, entry: Entry) -> list[pci.Function]:
        rules = NovaDevices.parse([json.dumps(entry)], {}).pci
        nova = NovaDevices(rules, excluded=self._config.devices.excluded)
        return list(filter(self._site.trial(nova=nova).is_novas, self._site.functions))

    def _judge_all(self) -> Iterator[Verdict]:
        for found in self._site.accelerators.values():
            (card,) = self._site.bus.named([found.address])
            mates = [m for m in card.slot_mates if m.vendor_id == card.vendor_id]
            # Any function of an FPGA may be the one that Nova passes through.
            own = [card, *card.vfs, *(() if card.is_gpu else mates)]
            if selected := [each for each in own if each in self._entry_of]:
                try:
                    yield self._judge(card, found, selected)
                except errors.Error as error:
                    yield Verdict(card, found.name, note=str(error))

    def _judge(
        self, card: pci.Function, found: Suggestion, selected: list[pci.Function]
    ) -> Verdict:
        """Return the card's keys, or raise with the reason for which it stays."""
        vfs = [each for each in selected if each.physfn]
        self._check(card, selected, vfs)
        trial = self._site.trial({'address': each.name} for each in vfs or [card])
        offer = trial.offer(card.address)
        if not offer or offer.withheld:
            raise errors.DeviceError(offer.withheld if offer else 'We cannot offer it.')
        group = self._site.bus.named([str(each) for each in offer.iommu_members])
        others = [f for f in group if f in self._entry_of and f not in (card, *vfs)]
        for other in others:
            if (
                other not in card.slot_mates
                or other.address in self._config.devices.grouped
            ):
                raise errors.DeviceError(
                    f'It shares its IOMMU group with {other.name}, which Nova has too.'
                )

        sold = vfs or selected[:1]
        own = {name for f in sold for name in self._aliases(f)}
        names = {*map(aliases.trait, own), *self._policy_traits(own)}
        companions = [each for each in others if each not in sold]
        names |= {
            aliases.companion_trait(n) for f in companions for n in self._aliases(f)
        }
        model = (found.spec or {}).get('traits') or [
            traits.custom('MODEL', found.name)[:255]
        ]
        keys: dict[str, Any] = {}
        if offer.family is Family.PCI and not vfs:
            bundle = traits.custom(found.name[:200]).removeprefix('CUSTOM_').lower()
            keys |= {'partitioning': 'cards', 'bundle': bundle}
        if self._config.in_placement:
            keys['resource_class'] = aliases.direct_class(self._class(sold[0]))
        keys['traits'] = sorted({*model, *names, *self._traits(sold[0])})
        self._taken.update(selected, others)
        return Verdict(card, found.name, keys, '' if own else _NO_ALIAS, vfs)

    def _check(
        self,
        card: pci.Function,
        selected: Sequence[pci.Function],
        vfs: Collection[pci.Function],
    ) -> None:
        """Raise DeviceError if its guests would lose something with us."""
        entries = [self._entry_of[each] for each in selected]
        for entry in entries:
            if 'physical_network' in entry:
                raise errors.DeviceError('Neutron gives it to ports.')
            for tag, reason in _TAGS.items():
                if strutils.bool_from_string(entry.get(tag)):
                    raise errors.DeviceError(reason)
        if any(each.address in self._config.devices.grouped for each in selected):
            raise errors.DeviceError('It is in one of the groups of [pci] group_spec.')
        parents = NovaDevices(mdev_types=self._config.devices.mdev_types)
        if self._site.trial(nova=parents).is_novas_card(card):
            raise errors.DeviceError(IN_BOTH)
        if any(vf.has('nvidia') or mdev.Parent(vf.path).types() for vf in vfs):
            raise errors.DeviceError(_TYPED_VFS)
        if card.vfs and (not vfs or (card in selected and self._aliases(card))):
            raise errors.DeviceError(
                'Nova sells it whole, yet it has VFs. Disable those first.'
            )
        if (
            len({(self._class(f), *self._traits(f), *self._aliases(f)) for f in vfs})
            > 1
        ):
            raise errors.DeviceError('Its VFs are not all sold as the same thing.')

    def _aliases(self, function: pci.Function) -> list[str]:
        """Return the names of the aliases that select the function."""
        has = {*self._traits(function), os_traits.COMPUTE_MANAGED_PCI_DEVICE}

        def matches(alias: Entry) -> bool:
            for key in 'vendor_id', 'product_id':
                if alias.get(key, '').lower() not in ('', getattr(function, key)):
                    return False
            kind = alias.get('device_type')
            if kind and (kind == 'type-VF') != bool(function.physfn):
                return False
            if strutils.bool_from_string(alias.get('live_migratable')):
                return False
            if not self._config.in_placement:
                return 'vendor_id' in alias or 'product_id' in alias
            wanted = _names(alias.get('traits'))
            required = {_trait(each) for each in wanted if not each.startswith('!')}
            forbidden = {_trait(each[1:]) for each in wanted if each.startswith('!')}
            return (
                _class(alias, function) == self._class(function)
                and required <= has
                and not forbidden & has
            )

        return sorted({a['name'].strip() for a in self._config.aliases if matches(a)})

    def _policy_traits(self, names: Collection[str]) -> Iterator[str]:
        """Yield a trait for each of these aliases that sets its own NUMA policy."""
        for alias in self._config.aliases:
            name, policy = alias['name'].strip(), alias.get('numa_policy')
            if name in names and policy and policy != aliases.DEFAULT_NUMA_POLICY:
                yield aliases.policy_trait(name, policy)

    def _class(self, function: pci.Function) -> str:
        return _class(self._entry_of[function], function)

    def _traits(self, function: pci.Function) -> list[str]:
        return sorted(map(_trait, _names(self._entry_of[function].get('traits'))))


def _names(text: object) -> list[str]:
    return [each.strip() for each in str(text or '').split(',') if each.strip()]


def _trait(name: str) -> str:
    """Return the trait as Nova spells it in Placement."""
    if name in os_traits.get_traits() or os_traits.is_custom(name.upper()):
        return name.upper()
    return str(os_traits.normalize_name(name))


def _class(entry: Entry, function: pci.Function) -> str:
    """Return the class that Nova gives a function, by an entry or an alias."""
    default = f'CUSTOM_PCI_{function.vendor_id}_{function.product_id}'
    name = str(entry.get('resource_class') or default).upper()
    if name in os_resource_classes.STANDARDS or os_resource_classes.is_custom(name):
        return name
    return str(os_resource_classes.normalize_name(name))
