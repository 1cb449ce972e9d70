"""Applies the conditions of the cards behind a provider to its capacity."""

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses
import os
import time

from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import mdev
from accel_lifecycle.inventory import resettable
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.model.capacity import Capacity, Cause
from accel_lifecycle.model.claim import Claim
from accel_lifecycle.model.condition import NOBODY, Condition, Fault, State
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.state import heartbeat
from accel_lifecycle.state.conditions import CardRecord, Content

#: The agent reports every minute, unless its ``periodic_interval`` is another.
AGENT_TIMEOUT = 600

_CAUSES = {
    State.FAULTY: Cause.FAULTY,
    State.DRAINED: Cause.DRAINED,
    State.RESETTING: Cause.RESETTING,
}


def with_conditions(
    capacity: Capacity, discovery: Discovery, stored: Content, claims: Sequence[Claim]
) -> Capacity:
    """Return the capacity with its cards' conditions, but no hold-backs for them."""
    settings, offer = discovery.settings, capacity.offer
    own = [c for c in claims if c.device.card == capacity.card]
    cards = members = _bundled(offer, settings) if offer else set()
    is_bundle = bool(members)
    if not is_bundle:
        physical = mdev.card_of(settings.sysfs_root, capacity.card)
        members = set() if offer else {physical} - {capacity.card}
        cards = members | (offer.addresses if offer else {capacity.card})

    def of_bundle(condition: Condition) -> Condition:
        if not is_bundle:
            return dataclasses.replace(condition, member='')
        servers = (c.server for c in own if c.device.takes_whole(condition.member))
        return dataclasses.replace(condition, server=next(servers, NOBODY))

    units = offer.units if offer else ()
    usable = {card for unit in units if not unit.withheld for card in unit.addresses}
    # A parent of Nova's vGPUs has no offer, but may still be due for a reset.
    usable |= set() if offer or not capacity.type_id else cards
    conditions = {
        of_bundle(condition)
        for card in cards
        for condition in _of_card(discovery, stored.of(card), claims, card in usable)
    }
    if capacity.owner == 'cyborg' and _is_agent_silent(settings):
        conditions.add(Condition(State.UNREPORTED))
    return dataclasses.replace(
        capacity, conditions=tuple(sorted(conditions)), members=tuple(sorted(members))
    )


def holding_back(capacity: Capacity) -> Capacity:
    """Hold back each card that has a condition. One that is missing is so already."""
    for condition in reversed(capacity.conditions):
        is_missing = (condition.state, condition.cause) == (State.FAULTY, Fault.MISSING)
        if condition.is_condition and not is_missing:
            cause = _CAUSES[condition.state]
            if condition.member:
                capacity = capacity.without(condition.member, cause, str(condition))
            else:
                capacity = capacity.closed(cause, str(condition))
    return capacity


def _bundled(offer: ProviderOffer, settings: Settings) -> set[str]:
    """Return the cards of a pool of whole cards, also while they are off the bus."""
    if any(part.iommu_members for part in offer.parts):
        return {*(str(part.address) for part in offer.parts), *offer.away}
    if offer.withheld and offer.members:
        model = offer.members[0].product_id
        cards = [each for each in offer.members if each.product_id == model]
        if any(spec and spec.pooled_bundle for spec in map(settings.spec_for, cards)):
            return {str(each.address) for each in cards}
    return set()


def _of_card(
    discovery: Discovery, record: CardRecord, claims: Sequence[Claim], is_usable: bool
) -> Iterator[Condition]:
    card = record.card
    if not os.path.isdir(mdev.Parent.named(discovery.bus.sysfs_root, card).path):
        yield Condition(State.FAULTY, Fault.MISSING, card)
    elif record.fault:
        yield Condition(State.FAULTY, record.fault, card, detail=record.detail)
    if record.drain:
        yield Condition(State.DRAINED, record.drain, card)
    if error := record.reset_error:
        yield Condition(State.FAULTY, Fault.RESET_FAILED, card, detail=error)
    elif is_usable and resettable.is_due(discovery, record, claims):
        yield Condition(State.RESETTING, '', card)


def _is_agent_silent(settings: Settings) -> bool:
    with contextlib.suppress(OSError):
        last = heartbeat.last(settings.state_path, heartbeat.AGENT)
        return last is not None and time.time() - last > AGENT_TIMEOUT
    return False
