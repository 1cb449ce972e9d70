"""Pools that give each guest a partition, at a placement in the driver's table."""

from collections.abc import Iterable, Sequence
import dataclasses

from accel_lifecycle import errors
from accel_lifecycle.devices import vgpu
from accel_lifecycle.devices.base import Card, DeviceKind
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause, HoldBack, current_size
from accel_lifecycle.model.offer import Handle, Offer, ProviderOffer
from accel_lifecycle.model.partition import ActivePartition, Layout, Partition
from accel_lifecycle.model.slots import Slot, SlotMap
from accel_lifecycle.partitioning import base


class VgpuTable(base.Partitioning):
    """A vGPU card whose sizes go side by side: ``mig`` and ``mixed``."""

    def discover(self, card: Card, kind: DeviceKind) -> list[Offer]:
        layout = card.neighbours.layout(card)
        if (
            not isinstance(kind, vgpu.VgpuKind)
            or (occupants := kind.occupants(card)) is None
        ):
            raise errors.DeviceError(
                f'{card.address} is a {kind.name} card, with no partitions. Remove '
                f'partitioning from {card.spec}'
            )
        vacant = kind.vacant_vfs(card)
        if not (vfs := len(vacant) + len(occupants)):
            raise errors.DeviceMissing(
                layout.fault
                or f'{card.address} has no VF that could take a vGPU. Check its driver.'
            )
        table = {kind.type_prefix + s.type_id: s for s in layout.partition_sizes}
        names = {type_id: size.name for type_id, size in table.items()}
        chosen = {type_id: names[type_id] for type_id in vgpu.choose_types(card, names)}
        base.check_default(card, chosen)
        return [
            vgpu.offer_of_model(
                kind,
                card,
                min(table[type_id].total, vfs),
                resource_class=name,
                type_id=type_id,
                free=0 if layout.fault else len(vacant),
                free_vfs=vacant,
                occupants=occupants,
            )
            for name, type_id in base.by_class(card, chosen).items()
        ]

    def combine(self, offers: base.Offers, address: PciAddress) -> ProviderOffer:
        card, pool = offers[0][0], base.vgpu_pool(offers)
        kind, layout = card.neighbours.kind_of(card), card.neighbours.layout(card)
        assert isinstance(kind, vgpu.VgpuKind)
        table = {kind.type_prefix + s.type_id: s for s in layout.partition_sizes}
        sizes = {
            part.resource_class: dataclasses.replace(
                table[part.type_id], total=part.total
            )
            for part in pool.parts
        }
        # Several sizes together can be more guests than any one.
        vfs = len(pool.free_vfs) + len(pool.occupants)
        most = min(vfs, sum(part.total for part in pool.parts))
        handles = tuple(Handle.of_slot(address, slot) for slot in range(most))
        return ProviderOffer.of(
            pool, handles=handles, layout=layout, partition_sizes=sizes
        )

    def assess(self, offer: ProviderOffer, facts: base.Facts) -> Capacity:
        card, node, switch = str(offer.address), offer.node, offer.switch
        paths = offer.paths
        slots = (
            Slot(
                name,
                frozenset(each.cells),
                card,
                '',
                node,
                switch,
                each,
                n,
                paths=paths,
            )
            for name, size in offer.partition_sizes.items()
            for each in size.partitions
            for n in range(size.shares)
        )
        failing = offer.free_vfs & facts.subjects(Cause.FAILING_VF)
        # After a reboot, only the ledger has the guests.
        promised = {claim.device.parent for claim in facts.content.claims}
        hold_backs = base.foreign_vgpus(offer, facts) + base.failing_vfs(failing)
        most = len(offer.free_vfs - failing - promised)
        return assess(offer, facts, slots, hold_backs, most=most)


def assess(
    offer: ProviderOffer,
    facts: base.Facts,
    slots: Iterable[Slot],
    hold_backs: Sequence[HoldBack],
    *,
    most: int,
    out: Iterable[str] = (),
) -> Capacity:
    """Return the capacity that the layout and the ledger leave of these slots.

    :param most: how many more devices the hardware takes, wherever they go.
    :param out: the cards that are out of use.
    """
    layout, caps = offer.layout, offer.classes
    assert layout
    whole, claims = base.whole(offer, facts), base.on_card(offer, facts.content.claims)
    sizes = {c.device.partition: c.size_on(offer) for c in claims}
    ideal = SlotMap(tuple(slots), dict.fromkeys(caps, len(offer.handles)), caps=caps)
    for claim in whole.claims:
        ideal = _occupying(ideal, claim.device.partition, claim.size_on(offer))

    slot_map, stuck = ideal, [claim for claim in claims if claim.is_held_back]
    for claim in stuck:
        slot_map = _occupying(slot_map, claim.device.partition, claim.size_on(offer))
    unclaimed = []
    for active in layout.active_partitions:
        guests = [key for key in active.vgpus if key not in facts.ours]
        if (size := sizes.get(active.partition)) is not None:
            for _ in guests:
                slot_map = _occupying(slot_map, active.partition, size)
        else:
            slot_map = _occupying(slot_map, active.partition, '')
            unclaimed += [active] if len(guests) == len(active.vgpus) else []

    arqs = facts.taken_handles(offer)
    most = min(most, len(offer.handles) - len(whole.claims) - len(arqs))
    slot_map = dataclasses.replace(
        slot_map.without(out), limits=dict.fromkeys(caps, most)
    )
    slot_map, shut = _beside(unclaimed, slot_map, offer, layout)
    idle = tuple(active for active in unclaimed if not active.vgpus)
    sentence = 'Partitions that belong to none of our guests take room'
    found = [
        *hold_backs,
        *map(base.held_back, stuck),
        *base.listing(Cause.FOREIGN, sentence, [active.name for active in idle]),
        *base.listing(
            Cause.FOREIGN,
            'The driver would put these sizes on a foreign partition',
            shut,
        ),
        *base.taken_handles(arqs),
    ]
    pool = dataclasses.replace(whole, slot_map=slot_map, leftovers=idle)
    size = current_size(pool.sizes).resource_class
    pool = dataclasses.replace(
        pool,
        resource_class=size,
        total=len(whole.claims) + ideal.room(size),
        reserved=max(0, ideal.room(size) - slot_map.room(size)),
        hold_backs=tuple(dict.fromkeys(found)),
    )
    return pool.closed(Cause.UNUSABLE, layout.fault) if layout.fault else pool


def _occupying(slot_map: SlotMap, partition: Partition | None, size: str) -> SlotMap:
    """Return the map with an occupant, which keeps its cells even with no slot."""
    for slot in slot_map.slots:
        is_its = slot.size == size and slot.partition == partition
        if is_its and slot not in slot_map.occupied:
            return slot_map.taking(slot)
    cells = partition.cells if partition else ()
    return dataclasses.replace(slot_map, taken=slot_map.taken.union(cells))


def _beside(
    foreign: Sequence[ActivePartition],
    slot_map: SlotMap,
    offer: ProviderOffer,
    layout: Layout,
) -> tuple[SlotMap, list[str]]:
    """Limit each size that has foreign partitions. Also return those left no room."""
    shut = []
    for name, size in offer.partition_sizes.items():
        alike = [each for each in foreign if each.partition in size.partitions]
        if not layout.is_steerable and any(len(p.vgpus) < size.shares for p in alike):
            slot_map = slot_map.limited(name, 0)
            shut.append(name)
        elif alike and size.total < len(size.partitions) * size.shares:
            own = sum(slot.size == name for slot in slot_map.occupied)
            room = size.total - own - len(alike) * size.shares
            slot_map = slot_map.limited(name, room)
    return slot_map, shut
