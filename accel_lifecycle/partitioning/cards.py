"""``cards``: one provider for a bundle of whole cards, of which a guest gets any."""

import collections
from collections.abc import Sequence
import dataclasses

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Card, DeviceKind
from accel_lifecycle.devices.pci import Passthrough
from accel_lifecycle.devices.programmable import ProgrammableFpga
from accel_lifecycle.host import pci_names
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause, HoldBack
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.offer import Handle, Identity, Offer, ProviderOffer
from accel_lifecycle.model.slots import Slot, SlotMap
from accel_lifecycle.partitioning import base


class Cards(base.Partitioning):
    def discover(self, card: Card, kind: DeviceKind) -> list[Offer]:
        if not isinstance(kind, Passthrough):
            raise errors.DeviceError(
                f'{card.address} is split into VFs, so it cannot go to a guest whole. '
                f'Disable its VFs, or take it out of {card.spec}'
            )
        if isinstance(kind, ProgrammableFpga) and card.spec.owner == 'cyborg':
            raise errors.DeviceError(
                f'Cyborg programs {card.address} only through a provider of its own. '
                f'Remove partitioning and bundle from {card.spec}'
            )
        offer = kind.discover(card)
        for other in offer.members[1:] if offer else ():
            if other.product_id == card.function.product_id:
                raise errors.DeviceError(
                    f'{card.address} shares an IOMMU group with {other.address}, so '
                    'they cannot go to different guests. Enable ACS, or take both out '
                    f'of {card.spec}'
                )
        return [offer] if offer else []

    def combine(self, offers: base.Offers, address: PciAddress) -> ProviderOffer:
        """Return the bundle's provider, which keeps its total while cards are away."""
        card = offers[0][0]
        parts = _of_one_memory(offers)
        usable = [part for part in parts if not part.withheld]
        models = {(p.members[0].vendor_id, p.members[0].product_id) for p in usable}
        if len(models) != 1:
            mixed = (
                f'Bundle {card.spec.pooled_bundle} has cards of several models, and a '
                'guest could get any. Give each model a bundle of its own in '
                f'{card.spec}'
            )
            return withheld(address, parts[0], mixed if models else parts[0].withheld)
        away = _away(card, parts, usable[0].members[0])
        total = len(parts) + len(away)
        lead = dataclasses.replace(usable[0].members[0], address=address)
        members = (lead, *(member for part in usable for member in part.members))
        return ProviderOffer.of(
            usable[0],
            address=address,
            total=total,
            handles=tuple(Handle.of_slot(address, slot) for slot in range(total)),
            traits=frozenset.intersection(*(part.traits for part in usable)),
            members=tuple(dict.fromkeys(members)),
            free=len(usable),
            iommu_members=frozenset(),
            parts=tuple(parts),
            away=away,
        )

    def assess(self, offer: ProviderOffer, facts: base.Facts) -> Capacity:
        whole, size = base.whole(offer, facts), offer.resource_class
        slots, taken, reasons = [], set(), []
        for cell in range(offer.total):
            if cell >= len(offer.parts):
                slots.append(Slot(size, frozenset({cell}), ''))
                taken.add(cell)
                continue
            part = offer.parts[cell]
            one = dataclasses.replace(part, resource_class=size, total=1)
            slots += base.slots_of(one, first=cell)
            users, why = users_of(part, offer, facts)
            if users or part.withheld:
                taken.add(cell)
            reasons += why
        if away := offer.total - len(offer.parts):
            message = f'{away} of its cards left the bus. Check the hardware.'
            reasons.append(HoldBack(Cause.MISSING, message))
        reasons += base.taken_handles(arqs := facts.taken_handles(offer))

        held = len(whole.claims)
        limits = {size: offer.total - held - len(arqs)}
        slot_map = SlotMap(tuple(slots), limits, frozenset(taken))
        pool = dataclasses.replace(whole, slot_map=slot_map)
        return pool.limited(held + slot_map.room(size), reasons)


def withheld(address: PciAddress, like: Offer, reason: str) -> ProviderOffer:
    return ProviderOffer(
        address=address,
        kind=like.kind,
        family=like.family,
        resource_class=like.resource_class,
        withheld=reason,
    )


def users_of(
    part: Offer, offer: ProviderOffer, facts: base.Facts
) -> tuple[list[Claim], list[HoldBack]]:
    """Return the claims on one card of a bundle, and what else holds it back."""
    own = str(offer.address)
    users = [
        claim
        for claim in facts.content.claims
        if part.address in claim.device.iommu_members
        or claim.device.iommu_members & part.iommu_members
        or str(part.address) == claim.device.card != own
    ]
    reasons = [HoldBack(Cause.UNUSABLE, part.withheld)] if part.withheld else []
    reasons += [base.held_back(claim) for claim in users if claim.is_held_back]
    others = base.who([c for c in users if not c.is_held_back and c.device.card != own])
    sentence = f'{part.address} is in use through another provider'
    return users, reasons + base.listing(Cause.OTHER_PROVIDER, sentence, others)


def _of_one_memory(offers: base.Offers) -> list[Offer]:
    """Withhold the cards whose memory is not the commonest in their bundle.

    The rest of the pool stays on offer, and a guest keeps the card that it has.
    """
    sizes = {
        card: gb
        for card, offer in offers
        if not offer.withheld and (gb := pci_names.memory_gb(card.function))
    }
    counts = collections.Counter(sizes.values())
    usual = max(counts, key=lambda gb: (counts[gb], gb), default=0)
    return [
        offer
        if sizes.get(card, usual) == usual
        else dataclasses.replace(
            offer,
            withheld=f'{card.address} has {sizes[card]} GB of memory, and the rest of '
            f'its pool has {usual} GB. Give it a bundle of its own, as '
            '"accel-lifecycle discover --config" does.',
        )
        for card, offer in offers
    ]


def _away(card: Card, parts: Sequence[Offer], model: Identity) -> tuple[str, ...]:
    """Return the cards that have left the bus, and that its lines would select.

    A new card takes the place of one.
    """
    host, bundle = card.neighbours.kind_of(card).host, card.spec.pooled_bundle
    notes, settings = host.notes, host.settings
    key, present = f'bundle-cards {bundle}', [part.address for part in parts]
    noted = list(map(PciAddress.parse, notes.get(key, '').split()))
    away = [
        address
        for address in noted
        if not card.function.bus[address].exists
        and (spec := settings.spec_for(dataclasses.replace(model, address=address)))
        and spec.pooled_bundle == bundle
    ]
    away = away[len({*present} - {*noted}) :]
    if (members := sorted(present + away)) != noted:
        notes[key] = ' '.join(map(str, members))
    return tuple(map(str, away))
