"""Translates ``[devices]``: each card becomes a pool that still gives its old type."""

import collections
from collections.abc import Iterable, Iterator, Sequence
import dataclasses
import re
from typing import Any

from accel_lifecycle.conf import device_spec
from accel_lifecycle.conf.nova_config import MdevType, NovaConfig
from accel_lifecycle.devices import vgpu
from accel_lifecycle.host import mdev, pci
from accel_lifecycle.inventory import nova_vgpus
from accel_lifecycle.inventory.translation.base import IN_BOTH, Site, Verdict

# NVIDIA licenses each series of types, such as Q or C, by itself.
_SERIES = re.compile('.*-[0-9]+([A-Z])')


class Vgpus:
    def __init__(self, site: Site, config: NovaConfig) -> None:
        self._site, self._config = site, config
        self._types = {each.type_id: each for each in config.mdev_types}
        settings = dataclasses.replace(site.settings, nova=config.devices)
        #: The type of each parent.
        self._parents = nova_vgpus.parents(settings)
        self._cards: dict[pci.Function, list[pci.Function]] = collections.defaultdict(
            list
        )
        for parent in site.bus.named(list(self._parents)):
            if mdev.Parent(parent.path).supports(self._parents[parent.name]):
                self._cards[parent.physfn or parent].append(parent)
        verdicts = list(map(self._judge, self._cards))
        ours = [each.card for each in verdicts if each.keys]
        #: The functions that leave ``[devices]``.
        self._taken = {function for card in ours for function in (card, *card.vfs)}
        self._rooms = {card: self._room(card) for card in ours}
        self._limits = {
            card: limit
            for old in self._types.values()
            for card, limit in self._share_out(old).items()
        }
        self.verdicts = [
            self._limited(v) for v in verdicts if self._limits.get(v.card, 1)
        ]

    def remaining(self) -> list[MdevType] | None:
        """Return Nova's types without our cards, or None if they need no change."""
        if not self._taken:
            return None
        return [rest for old in self._types.values() if (rest := self._rest(old))]

    def remarks(self) -> Iterator[str]:
        """Yield what becomes of each parent, card and type that has no verdict."""
        known = {parent.name for parents in self._cards.values() for parent in parents}
        for name, type_id in sorted(self._parents.items()):
            if name not in known:
                why = 'is not a PCI device'
                if ':' in name:
                    why = f'is missing, or does not offer {type_id} now'
                yield f'{name} stays with Nova, since it {why}.'
        for card in (card for card, limit in self._limits.items() if not limit):
            yield (
                f"{card.name} gets no line, since the other cards use up Nova's "
                'max_instances. To sell it too, run discover afterwards.'
            )
        if default := self._config.devices.default_mdev_type:
            yield from self._remarks_on(self._types[default])

    def _remarks_on(self, default: MdevType) -> Iterator[str]:
        """Yield what the type for all parents would have had, but does not have now."""
        type_id = default.type_id
        if type_id not in self._parents.values():
            if self._rest(default):
                yield f'{type_id} stays with Nova, since no card offers it now.'
            else:
                yield f'{type_id} is left out: only cards with another type offer it.'
        models = {
            (card.vendor_id, card.product_id)
            for card in self._cards
            if self._type_of(card) == default
        }
        for card in self._site.bus.named(list(self._site.accelerators)):
            is_named = any(f.name in self._parents for f in (card, *card.vfs))
            is_alike = (card.vendor_id, card.product_id) in models
            if is_alike and not (is_named or self._is_passed_through(card)):
                yield (
                    f'{card.name} gets no line, since it does not offer {type_id} now. '
                    'If it should, check its driver and its VFs, and run adopt again.'
                )

    def _judge(self, card: pci.Function) -> Verdict:
        found, parents = self._site.accelerators.get(card.name), self._cards[card]
        name = found.name if found else 'The device'
        if not found:
            return Verdict(card, name, note='It is no accelerator.')
        if self._is_passed_through(card):
            return Verdict(card, name, note=IN_BOTH)
        old, *others = {self._types[self._parents[each.name]] for each in parents}
        if others:
            note = 'Its VFs have several types, and a pool has one default_type.'
            return Verdict(card, name, note=note)

        size = mdev.Parent(parents[0].path).type_name(old.type_id) or old.type_id
        keys: dict[str, Any] = {'vgpu_types': [size]}
        if old.resource_class != 'VGPU':
            keys['resource_class'] = old.resource_class
        elif not vgpu.is_mig_backed(size):
            sizes = _siblings(size, found.sizes)
            keys = {'partitioning': 'equal', 'vgpu_types': sizes, 'default_type': size}
        return Verdict(card, name, keys)

    def _is_passed_through(self, card: pci.Function) -> bool:
        nova = dataclasses.replace(self._config.devices, mdev_types={})
        return any(map(self._site.trial(nova=nova).is_novas, (card, *card.vfs)))

    def _type_of(self, card: pci.Function) -> MdevType:
        return self._types[self._parents[self._cards[card][0].name]]

    def _rest(self, old: MdevType) -> MdevType | None:
        """Return what Nova keeps of a type, with its share of the limit."""
        own = [name for name, each in self._parents.items() if each == old.type_id]
        if not own:
            # Keep a type that has no parent, unless it fits a card that we take.
            parents = (mdev.Parent(each.path) for each in self._taken)
            return None if any(p.supports(old.type_id) for p in parents) else old
        taken = {each.name for each in self._taken}
        if not (left := tuple(name for name in own if name not in taken)):
            return None
        share = old.max_instances * len(left) // len(own)
        share = old.max_instances and max(1, share, self._made(left))
        return MdevType(old.type_id, left, old.resource_class, share)

    def _made(self, parents: Iterable[str]) -> int:
        root = self._site.settings.sysfs_root
        return sum(len(mdev.Parent.named(root, name).mdevs()) for name in parents)

    def _room(self, card: pci.Function) -> int:
        """Return how many vGPUs of its type we would sell with no limit."""
        spec = {'address': card.name, 'vgpu_types': [self._type_of(card).type_id]}
        offer = self._site.trial([spec]).offer(card.address)
        if offer and not offer.withheld:
            return offer.total
        return len(card.vfs) or device_spec.MAX_INSTANCES

    def _share_out(self, old: MdevType) -> dict[pci.Function, int]:
        """Return the most vGPUs of each of our cards of that type.

        Nova's limit is the host's. Each card keeps what it has, and what is left of the
        limit goes to those that have fewest.
        """
        rooms = {
            card: room
            if card in self._cards[card]
            else min(room, len(self._cards[card]))
            for card, room in self._rooms.items()
            if self._type_of(card) == old
        }
        if not old.max_instances:
            return rooms
        shares = {card: self._made(p.name for p in self._cards[card]) for card in rooms}
        novas = rest.max_instances if (rest := self._rest(old)) else 0
        for _ in range(old.max_instances - novas - sum(shares.values())):
            if not (having_room := [c for c in rooms if shares[c] < rooms[c]]):
                break
            shares[min(having_room, key=shares.__getitem__)] += 1
        return shares

    def _limited(self, verdict: Verdict) -> Verdict:
        """Return the verdict with any limit, and what would keep its card off offer."""
        card, keys = verdict.card, {**verdict.keys}
        if not keys:
            return verdict
        if self._limits[card] < self._rooms[card]:
            keys['max_instances'] = self._limits[card]
        offer = self._site.trial([{'address': card.name, **keys}]).offer(card.address)
        note = offer.withheld if offer else ''
        return dataclasses.replace(verdict, keys=keys, note=note)


def _siblings(size: str, sizes: Sequence[str]) -> list[str]:
    """Return the size, and the card's others of the same series."""

    def series(name: str) -> str:
        match = _SERIES.fullmatch(name)
        return match[1] if match else ''

    alike = (
        s for s in sizes if series(s) == series(size) and not vgpu.is_mig_backed(s)
    )
    return list(dict.fromkeys([*alike, size]))
