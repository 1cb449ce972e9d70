"""Spells conditions and drain requests as traits, so that any client can read them."""

import base64
from collections.abc import Iterable
import contextlib

from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.condition import Condition, State

#: Begins the trait of a condition.
PREFIX = 'CUSTOM_ACCEL_CARD_'
#: An operator has changed the provider's drains, and its host has not noticed yet.
#: Without it, no drain ends.
REQUESTED = 'CUSTOM_ACCEL_DRAINS_CHANGED'
#: Something that is no condition holds room back, so only its host may open it again.
WITHHELD = 'CUSTOM_ACCEL_WITHHELD'
#: Followed by the address of a card behind a provider, where its name does not tell.
#: A second such trait adds the server that has the card.
MEMBER_PREFIX = 'CUSTOM_ACCEL_MEMBER_'


def trait_of(condition: Condition) -> str:
    cause = condition.cause.upper()
    if condition.state is State.DRAINED:
        cause = base64.b32encode(condition.cause.encode()).decode().rstrip('=')
    member, server = _spell(condition.member), _spell(condition.server)
    fields = condition.state.upper(), cause, member, server
    return PREFIX + '__'.join(fields).rstrip('_')


def in_traits(traits: Iterable[str]) -> list[Condition]:
    """Return the conditions in these traits, less any that cannot be parsed."""
    found = []
    for trait in traits:
        with contextlib.suppress(ValueError):
            if trait.startswith(PREFIX):
                found.append(_parse(*trait.removeprefix(PREFIX).split('__')))
    return sorted(found)


def members_in(traits: Iterable[str]) -> list[str]:
    found = []
    for trait in traits:
        with contextlib.suppress(ValueError):
            if trait.startswith(MEMBER_PREFIX):
                found.append(_address(trait.removeprefix(MEMBER_PREFIX)))
    return sorted(found)


def member_trait(address: str) -> str:
    return MEMBER_PREFIX + _spell(address)


def holders_in(traits: Iterable[str]) -> dict[str, str]:
    """Return the server of each card for which :func:`holder_trait` names one."""
    found = {}
    for trait in traits:
        card, _, server = trait.removeprefix(MEMBER_PREFIX).partition('__')
        with contextlib.suppress(ValueError):
            if trait.startswith(MEMBER_PREFIX) and server:
                found[_address(card)] = server.lower().replace('_', '-')
    return found


def holder_trait(address: str, server: str) -> str:
    return f'{member_trait(address)}__{_spell(server)}'


def trial_trait(member: str) -> str:
    """Return the trait that asks for a trial of one card of a bundle, or of all."""
    return f'{REQUESTED}_TRIAL_{_spell(member)}'.rstrip('_')


def others(traits: Iterable[str]) -> frozenset[str]:
    """Return the traits that are not of this module."""
    ours = PREFIX, MEMBER_PREFIX, REQUESTED, WITHHELD
    return frozenset(trait for trait in traits if not trait.startswith(ours))


def _parse(
    state: str, cause: str = '', member: str = '', server: str = '', *later: str
) -> Condition:
    found = State(state.lower())
    if found is State.DRAINED:
        cause = base64.b32decode(cause + '=' * (-len(cause) % 8)).decode()
    else:
        cause = cause.lower()
    return Condition(
        found, cause, member and _address(member), server.lower().replace('_', '-')
    )


def _spell(name: str) -> str:
    return name.upper().translate(str.maketrans(':.-', '___'))


def _address(text: str) -> str:
    head, _, function = text.rpartition('_')
    return str(PciAddress.parse(f'{head.replace("_", ":")}.{function}'))
