"""How much of a card Placement may allocate, and why not more."""

import collections
from collections.abc import Iterable, Mapping
import dataclasses
import enum

from accel_lifecycle.model import traits
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.condition import Condition
from accel_lifecycle.model.flavor import VGPU
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.model.partition import ActivePartition
from accel_lifecycle.model.provider import Owner, provider_name, vgpu_provider_name
from accel_lifecycle.model.slots import SlotMap

#: What a cell can be, beside a server's.
FREE, HELD_BACK = 'free', 'held back'


class Cause(enum.StrEnum):
    """Why capacity is held back. ``health.json`` stores these values."""

    FOREIGN = 'foreign'
    OTHER_PROVIDER = 'other_provider'
    RELEASE_FAILED = 'release_failed'
    TAKEN_HANDLE = 'taken_handle'
    FAILING_VF = 'failing_vf'
    IOMMU_GROUP = 'iommu_group'
    NO_ROOM = 'no_room'
    # Each of the rest takes the whole card.
    MISSING = 'missing'
    UNUSABLE = 'unusable'
    OLD_USE = 'old_use'
    OTHER_OWNER = 'other_owner'
    MISDESCRIBED = 'misdescribed'
    HOST_USE = 'host_use'
    OLD_LIBVIRT = 'old_libvirt'
    VGPU_SCHEDULER = 'vgpu_scheduler'
    DISABLED = 'disabled'
    DRAINED = 'drained'
    FAULTY = 'faulty'
    RESETTING = 'resetting'
    SELFTEST = 'selftest'
    TAKEOVER = 'takeover'
    LEDGER = 'ledger'
    UNCHECKED = 'unchecked'


@dataclasses.dataclass(frozen=True)
class HoldBack:
    """Says why room is not offered. These fields are the format of ``health.json``.

    Causes overlap, so none has an amount.
    """

    cause: Cause
    message: str = ''
    #: The address of a card or a VF, or the UUID of an mdev or an ARQ. It is empty
    #: where the whole provider or host is meant.
    subject: str = ''
    #: When it lapses, in seconds since the epoch. With 0, it stays until replaced.
    until: int = 0


@dataclasses.dataclass(frozen=True)
class Size:
    """One resource class of a provider. The sizes of a pool compete for its room."""

    resource_class: str
    #: How many the empty provider holds.
    total: int
    used: int
    #: How many more fit, if no other size comes.
    free: int


def current_size(sizes: Iterable[Size]) -> Size:
    """Return the size that stands for a pool: the one in use, or else the roomiest."""
    return max(sizes, key=lambda s: (s.used, s.free, s.total, s.resource_class))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Capacity:
    """Says what a provider's inventory should be. A pool's is for its current size."""

    #: A PCI address, or libvirt's name for a virtual mdev parent.
    card: str
    owner: Owner
    resource_class: str = ''
    type_id: str = ''
    total: int = 0
    reserved: int = 0
    hold_backs: tuple[HoldBack, ...] = ()
    #: What discovery found. Nova's own vGPU parents have none.
    offer: ProviderOffer | None = None
    #: What the allocator needs: the free slots, and the claims that are allocated.
    slot_map: SlotMap | None = None
    claims: tuple[Claim, ...] = ()
    #: The claims whose release has failed. The slot map has their room as taken.
    stuck: tuple[Claim, ...] = ()
    #: The partitions of a card that have neither a claim nor a vGPU.
    leftovers: tuple[ActivePartition, ...] = ()
    #: The conditions of its cards, and those cards if they are not the one in its name.
    conditions: tuple[Condition, ...] = ()
    members: tuple[str, ...] = ()

    @property
    def sizes(self) -> tuple[Size, ...]:
        """Return the sizes of a pool. Any other provider has none."""
        if not (self.slot_map and self.offer and self.offer.parts):
            return ()
        used = collections.Counter(claim.size_on(self.offer) for claim in self.claims)
        return tuple(
            Size(name, total, used[name], self.slot_map.room(name))
            for name, total in self.slot_map.totals.items()
            if not (name == VGPU and self.offer.default_size)
        )

    def sizes_given(self, allocated: Mapping[str, int]) -> tuple[Size, ...]:
        """Return each class, counting allocations that have no claim as used too."""
        if not self.slot_map:
            return ()
        held = collections.Counter(claim.resource_class for claim in self.claims)
        used = held | collections.Counter(allocated)
        slot_map = self.slot_map.expecting_all(used - held)
        return tuple(
            Size(name, total, used[name], slot_map.room(name))
            for name, total in slot_map.totals.items()
        )

    @property
    def cells(self) -> tuple[str, ...]:
        """Return the server, FREE or HELD_BACK for each cell of a partitioned pool."""
        if not (self.slot_map and self.offer and self.offer.layout):
            return ()
        partitions = ((c.server, c.device.partition) for c in self.claims)
        servers = {cell: server for server, p in partitions if p for cell in p.cells}
        cells, slot_map = self.offer.layout.cells, self.slot_map
        slots = (slot for slot in slot_map.slots if slot_map.out.isdisjoint(slot.cards))
        usable = {cell for slot in slots for cell in slot.cells}
        # A cell that no size on offer reaches is free all the same.
        out = {cell for slot in slot_map.slots for cell in slot.cells} - usable
        free = {*cells} - slot_map.taken - out if self.allocatable else set()
        return tuple(servers.get(c, FREE if c in free else HELD_BACK) for c in cells)

    def in_the_way(self, size: str, amount: int) -> list[str] | None:
        """Return the servers whose migration would make room, or None if none would."""
        if not (self.slot_map and self.offer and self.offer.layout):
            return None
        holder = dict(zip(self.offer.layout.cells, self.cells, strict=True))
        partitions = [(c.server, c.device.partition) for c in self.claims]
        options = [
            {server for server, p in partitions if p and slot.cells & {*p.cells}}
            for slot in self.slot_map.slots
            if slot.size == size and all(holder[c] != HELD_BACK for c in slot.cells)
        ]
        servers: set[str] = set()
        for _ in range(amount):
            if not options:
                return None
            options.sort(key=lambda each: len(each - servers))
            servers |= options.pop(0)
        return sorted(servers)

    @property
    def is_direct(self) -> bool:
        return self.owner == 'nova' and self.offer is not None

    def provider_on(self, host: str) -> str:
        """Return its provider's name, on a node that is named after the host."""
        if self.owner == 'nova' and not self.offer:
            return vgpu_provider_name(host, self.card)
        return provider_name(host, self.card, self.owner)

    @property
    def vgpu_type(self) -> str:
        """Return the type as its trait spells it, or the id for Nova's own vGPUs."""
        if not self.offer:
            return self.type_id
        return '' if self.offer.default_size else traits.type_in(self.offer.traits)

    @property
    def allocatable(self) -> int:
        """Return how many may be allocated, including those that guests have."""
        return self.total - self.reserved

    @property
    def is_unfit(self) -> bool:
        """Return whether a card of it is drained or faulty."""
        return any(h.cause in (Cause.DRAINED, Cause.FAULTY) for h in self.hold_backs)

    @property
    def is_open_to_its_guests(self) -> bool:
        """Return whether a guest of it may get a lost allocation back."""
        causes = {each.cause for each in self.hold_backs}
        for_newcomers = {
            Cause.DRAINED,
            Cause.FAULTY,
            Cause.VGPU_SCHEDULER,
            Cause.TAKEOVER,
        }
        return bool(self.allocatable) or causes <= for_newcomers

    @property
    def reason(self) -> str:
        return ' '.join(dict.fromkeys(each.message for each in self.hold_backs))

    def limited(self, allocatable: int, hold_backs: Iterable[HoldBack]) -> 'Capacity':
        reserved = self.total - max(0, allocatable)
        if reserved <= 0:
            return self
        return dataclasses.replace(self, reserved=reserved, hold_backs=(*hold_backs,))

    def closed(self, cause: Cause, message: str) -> 'Capacity':
        return dataclasses.replace(
            self,
            reserved=self.total,
            hold_backs=(HoldBack(cause, message), *self.hold_backs),
            slot_map=self.slot_map and self.slot_map.closed(),
        )

    def without(self, card: str, cause: Cause, message: str) -> 'Capacity':
        """Return the capacity with a pool's card closed, or all of another provider."""
        if not (self.slot_map and self.sizes):
            return self.closed(cause, message)
        slot_map, size = self.slot_map.without([card]), self.resource_class
        return dataclasses.replace(
            self,
            reserved=self.reserved + self.slot_map.room(size) - slot_map.room(size),
            hold_backs=(*self.hold_backs, HoldBack(cause, message, card)),
            slot_map=slot_map,
        )
