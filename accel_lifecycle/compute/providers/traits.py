"""Shows the cards' conditions in their provider's traits, and reads drains there."""

from collections.abc import Collection, Mapping
import threading

from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.lifecycle.drains import Drains
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.capacity import Capacity, Cause
from accel_lifecycle.model.condition import Fault, State
from accel_lifecycle.model.provider import Provider
from accel_lifecycle.model.traits import DEVICE

# Every host uses these names.
_SHARED = {condition_traits.REQUESTED, condition_traits.WITHHELD}
_OF_CONDITIONS = {Cause.DRAINED, Cause.FAULTY, Cause.RESETTING}


class ProviderTraits:
    def __init__(self, placement: Placement, drains: Drains) -> None:
        self._placement, self._drains = placement, drains
        # Without it, an older drain request could be applied after a newer one.
        self._lock = threading.Lock()

    def read(self, provider: Provider) -> frozenset[str]:
        """Return the provider's traits, after applying any drain request in them."""
        with self._lock:
            traits = self._placement.traits(provider)
            if provider.is_direct or DEVICE in traits:
                self._drains.apply(provider.card, traits)
        return traits

    def write(
        self,
        provider: Provider,
        old: frozenset[str],
        new: frozenset[str],
        generation: int,
    ) -> int | None:
        """Replace the traits. Return the new generation, or None after a conflict."""
        written = self._placement.set_traits(provider, new, generation, old)
        if written is not None:
            self.delete(old - new)
        return written

    def delete(self, traits: Collection[str]) -> None:
        """Delete our traits that no provider has, or each would stay for ever."""
        for trait in sorted({*traits} - condition_traits.others(traits) - _SHARED):
            with logged(f'delete the trait {trait}'):
                self._placement.drop_trait(trait)


def have_a_drain(traits: Collection[str]) -> bool:
    """Return whether they show a drain, or ask for a change of one."""
    states = {each.state for each in condition_traits.in_traits(traits)}
    return State.DRAINED in states or condition_traits.REQUESTED in traits


def holders(capacity: Capacity) -> dict[str, str]:
    """Return the server that has each card of a bundle."""
    return {
        card: claim.server
        for card in (capacity.members if len(capacity.members) > 1 else ())
        for claim in capacity.claims
        if claim.device.takes_whole(card)
    }


def showing(
    capacity: Capacity, traits: Collection[str], servers: Mapping[str, str]
) -> frozenset[str]:
    """Return these traits with the capacity's conditions in place of any old ones.

    :param servers: those to name, by card.
    """
    if any(each.cause is Cause.LEDGER for each in capacity.hold_backs):
        return frozenset(traits)
    shown = list(map(condition_traits.trait_of, capacity.conditions))
    if _is_withheld(capacity):
        shown.append(condition_traits.WITHHELD)
    members = map(condition_traits.member_trait, capacity.members)
    shown += [condition_traits.holder_trait(*each) for each in servers.items()]
    return condition_traits.others(traits).union(shown, members)


def _is_withheld(capacity: Capacity) -> bool:
    """Tell whether room is held back for a cause that only a trait can show."""
    causes = {each.cause for each in capacity.hold_backs} - _OF_CONDITIONS
    if (State.FAULTY, Fault.MISSING) in {
        (c.state, c.cause) for c in capacity.conditions
    }:
        causes.discard(Cause.MISSING)
    # A card with no room at all needs no trait, and one boot can close many such VFs.
    is_bundle = len(capacity.members) > 1
    return bool(causes and (capacity.allocatable or capacity.conditions or is_bundle))
