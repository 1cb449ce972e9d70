"""Defines what a partitioning and its driver must do, and has what they share."""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import dataclasses
from typing import ClassVar

from accel_lifecycle import errors
from accel_lifecycle.devices import vgpu
from accel_lifecycle.devices.base import Card, DeviceKind, Host
from accel_lifecycle.host import pci
from accel_lifecycle.model import traits
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause, HoldBack
from accel_lifecycle.model.claim import Claim, ClaimOwner, ClaimState, LedgerContent
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.offer import Family, Offer, ProviderOffer
from accel_lifecycle.model.partition import Layout, Partition
from accel_lifecycle.model.provider import cyborgs_provider_uuid, provider_name
from accel_lifecycle.model.slots import Slot

#: Lists the devices that one unit of a provider could give.
Candidates = Callable[[Offer], Iterator[Device]]
#: The offers behind one provider, each with its card.
Offers = Sequence[tuple[Card, Offer]]


@dataclasses.dataclass(frozen=True)
class Facts:
    """Holds what the state files say, just after the hardware was read."""

    host: str
    content: LedgerContent
    #: The keys of the devices that are not foreign.
    ours: Collection[str]
    hold_backs: Sequence[HoldBack] = ()

    def subjects(self, cause: Cause) -> set[str]:
        return {each.subject for each in self.hold_backs if each.cause is cause}

    def concerning(self, cause: Cause, subjects: Collection[str]) -> list[HoldBack]:
        return [
            HoldBack(cause, each.message, each.subject)
            for each in self.hold_backs
            if each.cause is cause and each.subject in subjects
        ]

    def taken_handles(self, offer: Offer) -> list[str]:
        """Return the ARQs that still have a handle of the card, but no allocation."""
        if not self.content.bindings:
            return []
        provider = cyborgs_provider_uuid(provider_name(self.host, offer.address))
        unallocated = self.subjects(Cause.TAKEN_HANDLE)
        return [
            arq.uuid
            for binding in self.content.bindings
            for arq in binding.arqs
            if arq.provider == provider
            and ((binding.deleting and binding.ours) or arq.uuid in unallocated)
        ]


class PartitionDriver(abc.ABC):
    """Reads, creates and destroys the partitions of one partitioning.

    It keeps no state. Every method may raise an Error, and is safe to repeat.
    """

    #: What it needs of the host, as ``doctor`` confirms it.
    needs: ClassVar[str]
    #: How to remove a partition that nobody wants.
    removal: ClassVar[str] = ''
    #: Whether its driver can ask for attention sooner than the periodic task comes.
    is_polled: ClassVar[bool] = False
    #: Whether a partition is made anew for each start of its guest.
    lasts_one_start: ClassVar[bool] = False

    def __init__(self, host: Host) -> None:
        self.host, self.nvml = host, host.control.nvml

    @abc.abstractmethod
    def read(
        self, old: Layout, cards: Sequence[pci.Function], *, is_new_boot: bool
    ) -> Layout:
        """Return the table, the active partitions and any fault. Change nothing.

        :param old: what was last read.
        """

    def can_enable(self, layout: Layout) -> bool:
        """Return whether :meth:`enable` may end the layout's fault."""
        return False

    def enable(self, layout: Layout) -> None:
        return None

    def disable(self, layout: Layout) -> bool:
        """Undo :meth:`enable` for an unused layout. Return whether to forget it."""
        return False

    def create(self, partition: Partition) -> None:
        """Create the partition, before the device is prepared."""
        return None

    def place(self, device: Device, partition: Partition, layout: Layout) -> None:
        """Try to put the prepared device on the partition. The next reading tells."""
        return None

    def destroy(self, partition: Partition) -> None:
        """Undo :meth:`create`, however far it got, unless a vGPU has the partition."""
        return None


class Partitioning(abc.ABC):
    """One way to share cards out. It holds no policy: the allocator chooses."""

    def __init__(self, driver: type[PartitionDriver] | None = None) -> None:
        #: The steps, where each guest gets a partition.
        self.driver = driver

    @abc.abstractmethod
    def discover(self, card: Card, kind: DeviceKind) -> list[Offer]:
        """Return an offer for each class of the card, or raise to withhold it."""

    def combine(self, offers: Offers, address: PciAddress) -> ProviderOffer:
        """Return the provider at that address, from the offers of all its cards."""
        return ProviderOffer.of(offers[0][1])

    @abc.abstractmethod
    def assess(self, offer: ProviderOffer, facts: Facts) -> Capacity:
        """Return the capacity of a provider that has no :meth:`closure`."""

    def slots(self, offer: ProviderOffer) -> Iterator[Slot]:
        """Return a slot for each different thing that :meth:`devices` could give."""
        return (slot for unit in offer.units for slot in slots_of(unit)[:1])

    def devices(
        self, offer: ProviderOffer, slot: Slot, candidates: Candidates
    ) -> Iterator[Device]:
        """Yield the devices that could be in a slot, best first."""
        for unit in offer.units:
            is_there = str(unit.address) == slot.card and not unit.withheld
            if is_there and unit.resource_class in (slot.size, slot.alias):
                yield from candidates(unit)

    def is_same_use(self, offer: ProviderOffer, claim: Claim) -> bool:
        """Return whether the provider could have given that claim as it is now."""
        return claim.size_on(offer) in offer.classes

    def closure(self, offer: ProviderOffer, claims: Sequence[Claim]) -> HoldBack | None:
        """Return why the provider can take no new guest at all, if that is so."""
        held = on_card(offer, claims)
        if offer.withheld:
            in_use = f' In use: {", ".join(who(held))}.' if held else ''
            cause = Cause.UNUSABLE if offer.kind else Cause.MISSING
            return HoldBack(cause, offer.withheld + in_use)
        driver = offer.layout and offer.layout.partitioning
        old = [
            claim
            for claim in held
            if _excludes_vgpus(claim, offer)
            or (
                claim.state is not ClaimState.UNALLOCATED
                and (
                    (claim.device.partition and claim.device.partition.partitioning)
                    != driver
                    or not self.is_same_use(offer, claim)
                )
            )
        ]
        if old:
            holders = ', '.join(who(old))
            message = f'{offer.address} switches when its old use ends: {holders}.'
            return HoldBack(Cause.OLD_USE, message)
        return None


def _excludes_vgpus(claim: Claim, offer: ProviderOffer) -> bool:
    """Return whether a guest has the whole of a card that is now to be shared."""
    return offer.family is Family.VGPU and claim.device.takes_whole(str(offer.address))


def whole(offer: ProviderOffer, facts: Facts) -> Capacity:
    """Return the capacity with nothing held back, and no slot map yet."""
    claims = on_card(offer, facts.content.claims)
    return Capacity(
        card=str(offer.address),
        owner=offer.owner,
        resource_class=offer.resource_class,
        type_id=offer.type_id,
        total=offer.total,
        offer=offer,
        claims=tuple(claim for claim in claims if not claim.is_held_back),
        stuck=tuple(claim for claim in claims if claim.error),
    )


def slots_of(unit: Offer, mode: str = '', first: int = 0) -> tuple[Slot, ...]:
    """Return a slot of one cell for each device that the offer holds."""
    size, card = unit.resource_class, str(unit.address)
    node, switch = unit.node, unit.switch
    # Storage and network controllers.
    is_io = unit.class_code.startswith(('01', '02'))
    return tuple(
        Slot(size, cells, card, mode, node, switch, paths=unit.paths, is_io=is_io)
        for cells in (frozenset({first + slot}) for slot in range(unit.total))
    )


def on_card(offer: Offer, claims: Sequence[Claim]) -> list[Claim]:
    """Return the claims that the provider counts, or must wait for.

    A vGPU of Nova's own that is still to join a direct provider only takes room there.
    """
    card = str(offer.address)
    is_direct = isinstance(offer, ProviderOffer) and offer.owner == 'nova'
    joining = offer.occupants if is_direct else ()
    return [
        claim
        for claim in claims
        if claim.device.card == card
        and not (claim.owner is ClaimOwner.NOVA and claim.device.key in joining)
    ]


def by_class(card: Card, names: Mapping[str, str]) -> dict[str, str]:
    """Return the id of each vGPU type by its class, given the names by id."""
    found: dict[str, str] = {}
    for type_id, name in names.items():
        other = found.setdefault(size := traits.vgpu_class(name), type_id)
        if other != type_id:
            both = vgpu.describe({each: names[each] for each in (other, type_id)})
            raise errors.DeviceError(
                f'The types {both} of {card.address} would share the class {size}. '
                f'Keep one of them, by its id, in {card.spec}'
            )
    return found


def check_default(card: Card, names: Mapping[str, str]) -> None:
    """Raise DeviceError if a pool of these types, by id, lacks its ``default_type``."""
    default = card.spec.default_type
    sizes = {type_id: traits.vgpu_class(name) for type_id, name in names.items()}
    if default and not any(_is_type(default, *each) for each in sizes.items()):
        raise errors.DeviceError(
            f'The pool on {card.address} has no type {default}. It has: '
            f'{vgpu.describe(names)}. Correct default_type or vgpu_types in {card.spec}'
        )


def _is_type(name: str, type_id: str, size: str) -> bool:
    ids = map(str.lower, vgpu.aliases(type_id, type_id))
    return name.lower() in ids or traits.vgpu_class(name) == size


def vgpu_pool(offers: Offers) -> ProviderOffer:
    """Return the provider of a card that has an offer for each vGPU type."""
    # Cyborg needs one class, and a handle for as many guests as can ever fit.
    parts = sorted((o for _, o in offers), key=lambda o: (-o.total, o.resource_class))
    free = max(part.free for part in parts)
    pool = ProviderOffer.of(parts[0], type_id='', free=free, parts=(*parts,))
    for part in parts if (default := offers[0][0].spec.default_type) else ():
        if _is_type(default, part.type_id, size := part.resource_class):
            # As on a fixed card, a trait says which type a VGPU is.
            return ProviderOffer.of(
                pool, default_size=size, traits=pool.traits | {size}
            )
    return pool


def foreign_vgpus(offer: Offer, facts: Facts) -> list[HoldBack]:
    foreign = [
        f'{key} ({t})' for key, t in offer.occupants.items() if key not in facts.ours
    ]
    return listing(
        Cause.FOREIGN, 'Foreign vGPUs, which we did not create, take room', foreign
    )


def failing_vfs(failing: Collection[str]) -> list[HoldBack]:
    return listing(
        Cause.FAILING_VF, 'VFs that keep failing are set aside', sorted(failing)
    )


def held_back(claim: Claim) -> HoldBack:
    """Return why a claim that has no allocation takes room."""
    if claim.state is ClaimState.UNALLOCATED:
        message = (
            f'Domain {claim.server} has {claim.device}, with no allocation for it.'
        )
        return HoldBack(Cause.FOREIGN, message)
    message = f'The release of {claim.device} is stuck: {claim.error}'
    return HoldBack(Cause.RELEASE_FAILED, message)


def taken_handles(arqs: Sequence[str]) -> list[HoldBack]:
    sentence = 'ARQs without an allocation still hold attach handles'
    return listing(Cause.TAKEN_HANDLE, sentence, arqs)


def listing(cause: Cause, sentence: str, items: Sequence[str]) -> list[HoldBack]:
    return [HoldBack(cause, f'{sentence}: {", ".join(items)}.')] if items else []


def who(claims: Sequence[Claim]) -> list[str]:
    return [f'server {claim.server} holds {claim.device}' for claim in claims]
