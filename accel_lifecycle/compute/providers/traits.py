"""Shows the cards' conditions in their provider's traits, and reads drains there."""

from collections.abc import Collection, Mapping
import threading

from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.lifecycle.drains import Drains
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model import condition_traits
from accel_lifecycle.model.capacity import Capacity, Cause
from accel_lifecycle.model.condition import State
from accel_lifecycle.model.provider import Provider
from accel_lifecycle.model.traits import DEVICE

# Every host uses these names.
_SHARED = {condition_traits.REQUESTED, condition_traits.WITHHELD}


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
        written = self._placement.set_traits(provider, new, generation)
        if written is not None:
            self.delete(old - new)
        return written

    def delete(self, traits: Collection[str]) -> None:
        """Delete those of ours that no provider has, or each would stay for ever."""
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
    causes = {each.cause for each in capacity.hold_backs}
    if Cause.LEDGER in causes:
        return frozenset(traits)
    shown = list(map(condition_traits.trait_of, capacity.conditions))
    is_drained = any(each.state is State.DRAINED for each in capacity.conditions)
    if is_drained and causes - {Cause.DRAINED}:
        shown.append(condition_traits.WITHHELD)
    members = map(condition_traits.member_trait, capacity.members)
    shown += [condition_traits.holder_trait(*each) for each in servers.items()]
    return condition_traits.others(traits).union(shown, members)
