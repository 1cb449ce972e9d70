"""Drains and undrains through Placement: a trait for the host, and ``reserved``."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
import contextlib
import dataclasses
import re
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.api._read.reader import Reader
from accel_lifecycle.api._read.records import ProviderRecord
from accel_lifecycle.api._results import BadName, Order
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.model import condition_traits, traits
from accel_lifecycle.model.address import spellings
from accel_lifecycle.model.condition import MAX_REASON, Condition, State, drain_reason
from accel_lifecycle.model.provider import Provider, ProviderKind

_WOULD_UNDO = (
    'Its host would undo the drain within a minute, because drains need this release '
    'of our driver and its inventory hook. Use "openstack compute service set '
    '--disable" instead.'
)
_LATER = 'Its host offers it within a minute, if nothing else holds it back.'
_TRIAL = 'Its host checks it again within a minute, and offers it only if it is sound.'

#: Gives the new ``reserved`` of a class, from its inventory and what is used of it.
_Reserve = Callable[[Mapping[str, Any], int], int]


@dataclasses.dataclass(frozen=True)
class Target:
    rp: ProviderRecord
    host: str
    #: Set where only one card of a bundle is meant.
    member: str = ''

    def result(self, outcome: Any, detail: str = '') -> Order:
        return Order(
            host=self.host,
            card=self.rp.name,
            address=self.member or self.rp.address,
            outcome=outcome,
            detail=detail,
        )


def check_reason(reason: str) -> str:
    """Return the reason as typed but on one line, or raise ConfigError."""
    reason = re.sub(r'\s', ' ', reason.strip())
    if not (reason and reason.isprintable()):
        raise errors.ConfigError(
            f'Give a reason of 1 to {MAX_REASON} bytes of printable text.'
        )
    if (size := len(reason.encode())) > MAX_REASON:
        raise errors.ConfigError(
            f'The reason has {size} bytes, and Placement has room for {MAX_REASON} '
            'bytes. Shorten it.'
        )
    return reason


class Drains:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._cloud = reader, reader.placement()[0]
        self._nodes, self._placement = reader.nodes, self._cloud.placement_api

    def targets(self, host: str, address: str | None) -> list[Target]:
        """Return one card, by its address or provider's name, or with None all."""
        nodes, rps = self._reader.nodes_of(host), self._reader.placement()[1]
        whole = [Target(p, self._nodes[p.node].host) for p in rps if p.node in nodes]
        if not whole:
            raise BadName(
                'That host has no card in Placement. "status" shows the hosts that do.'
            )
        return whole if address is None else self._pick(whole, address)

    def _pick(self, whole: Sequence[Target], address: str) -> list[Target]:
        found, wanted = [], spellings(address)
        for each in whole:
            members = condition_traits.members_in(
                self._placement.traits(each.rp.provider)
            )
            if len(members) > 1 and (member := wanted.intersection(members)):
                found.append(dataclasses.replace(each, member=member.pop()))
            elif wanted & {each.rp.address, each.rp.name, each.rp.uuid, *members}:
                found.append(each)
        if not found:
            known = ', '.join(dict.fromkeys(each.rp.address for each in whole))
            host = whole[0].host
            raise BadName(
                f'{host} has no card {address!r}. Its providers are at {known}.'
            )
        return found

    def each(
        self, change: Callable[[Target], Order], targets: Sequence[Target]
    ) -> Iterator[Order]:
        for target in targets:
            try:
                with self._cloud.placement.parsing():
                    yield change(target)
            except errors.CloudError as error:
                yield target.result('failed', str(error))

    def drain(
        self, target: Target, reason: str, dry_run: bool, replace: bool = False
    ) -> Order:
        rp, member = target.rp, target.member
        root = self._placement.traits(self._nodes[rp.node].provider)
        if not (rp.kind is ProviderKind.DIRECT or traits.DRAINS in root):
            return target.result('failed', _WOULD_UNDO)
        now = self._placement.traits(rp.provider)
        new = _drained(now, member, reason, replace)
        kept = [each for each in _drains_of(now & new, member) if each.cause != reason]
        detail = f'The earlier reason is kept. {_in_words(kept)}' if kept else ''
        if dry_run:
            return target.result('planned', detail)
        # An earlier command may have ended between its request and its reserve.
        if new == now and condition_traits.REQUESTED not in now:
            return target.result('drained', f'It was drained already. {detail}'.strip())

        def edit(old: frozenset[str], is_closed: bool) -> frozenset[str]:
            withheld = (
                {condition_traits.WITHHELD} if is_closed and not _drains(old) else ()
            )
            return _drained(old, member, reason, replace).union(withheld)

        old = self._request(rp.provider, edit)
        if not member:
            self.close(target)
        elif not _drains_of(old, member):
            # Only the host knows whether that card is free, and it corrects this.
            self._reserve(
                rp.provider,
                lambda i, used: i['reserved'] + (i['reserved'] + used < i['total']),
            )
        self._drop(_drains(old) - new)
        if new == now:
            detail = f'It was drained already. {detail}'.strip()
        return target.result('drained', detail)

    def close(self, target: Target) -> None:
        """Reserve all of a provider whose cards have just been drained."""
        self._reserve(target.rp.provider, lambda stock, used: stock['total'])

    def undrain(self, target: Target) -> Order:
        rp, meant = target.rp, [target.member] if target.member else None
        now = self._placement.traits(rp.provider)
        if target.member and _drains(now, ['']):
            return target.result(
                'failed', f'All of its bundle is drained. Undrain {rp.name}.'
            )
        was_disabled = rp.owner == 'cyborg' and self._enable(target)
        ended = _drains_of(now, target.member)
        faults = [
            each
            for each in condition_traits.in_traits(now)
            if each.state is State.FAULTY and _concerns(each, target.member)
        ]
        if not (ended or faults):
            if was_disabled:
                return target.result('undrained')
            return target.result('unchanged', 'It is not drained.')
        trial = {condition_traits.trial_trait(target.member)}
        old = self._request(
            rp.provider, lambda old, _: (old - _drains(old, meant)) | trial
        )
        gone = _drains(old, meant)
        rest = condition_traits.in_traits(old - gone)
        is_clear = condition_traits.WITHHELD not in old and not any(
            m.is_condition for m in rest
        )
        used = [name for name, amount in self._used(rp.provider).items() if amount]
        # Beside guests of several sizes, only the host can tell what fits.
        if is_clear := is_clear and len(used) < 2:
            self._reserve(rp.provider, lambda i, n: 0 if n or not used else i['total'])
        self._drop(gone)
        words = [
            f"The drain of {each.member or rp.address} for '{each.cause}' has ended."
            for each in ended
        ]
        if faults:
            words += [_in_words(faults), _TRIAL]
        elif not is_clear:
            words.append(_LATER)
        outcome = 'undrained' if ended or was_disabled else 'trial'
        return target.result(outcome, ' '.join(words))

    def _enable(self, target: Target) -> bool:
        """Undo Cyborg's ``device disable``, which reserves all of a card."""
        rp, cyborg = target.rp, Cyborg(self._cloud.cyborg)
        stock, _ = self._placement.inventories(rp.provider)
        if any(each['reserved'] < each['total'] for each in stock.values()):
            return False
        addresses = {(rp.node, rp.address), (target.host, rp.address)}
        if found := addresses & cyborg.disabled_devices():
            cyborg.enable(found)
        return bool(found)

    def _request(
        self, provider: Provider, edit: Callable[[frozenset[str], bool], frozenset[str]]
    ) -> frozenset[str]:
        """Return the traits that it had."""
        for _ in tries(provider):
            stock, generation = self._placement.inventories(provider)
            old = self._placement.traits(provider)
            new = edit(old, all(i['reserved'] >= i['total'] for i in stock.values()))
            new |= {condition_traits.REQUESTED}
            if self._placement.set_traits(provider, new, generation, old):
                break
        return old

    def _reserve(self, provider: Provider, amount: _Reserve) -> None:
        """Set ``reserved``, unless the host has applied the request meanwhile."""
        for _ in tries(provider):
            stock, generation = self._placement.inventories(provider)
            used = self._used(provider)
            if condition_traits.REQUESTED not in self._placement.traits(provider):
                return
            new = {
                c: i | {'reserved': amount(i, used.get(c, 0))} for c, i in stock.items()
            }
            if self._placement.set_inventories(provider, new, generation) is not None:
                return

    def _used(self, provider: Provider) -> dict[str, int]:
        return self._cloud.placement_queries.part(provider.uuid, 'usages') or {}

    def _drop(self, names: Collection[str]) -> None:
        """Delete the traits of old reasons, which would otherwise stay for ever."""
        for name in names:
            with contextlib.suppress(errors.CloudError):
                self._placement.drop_trait(name)


def _drains(
    names: Collection[str], members: Collection[str] | None = None
) -> frozenset[str]:
    return frozenset(
        name
        for name in names
        for condition in condition_traits.in_traits([name])
        if condition.state is State.DRAINED
        and (members is None or condition.member in members)
    )


def _drains_of(names: Collection[str], member: str) -> list[Condition]:
    """Return the drains that hold one card of a bundle, or with none named, any."""
    found = condition_traits.in_traits(_drains(names))
    return [each for each in found if _concerns(each, member)]


def _concerns(condition: Condition, member: str) -> bool:
    return not member or condition.member in ('', member)


def _in_words(conditions: Sequence[Condition]) -> str:
    return ' '.join(map(str, conditions))


def _drained(
    names: frozenset[str], member: str, reason: str, replace: bool
) -> frozenset[str]:
    """Return the traits with the card drained. Its reason stays, unless replaced."""
    cards = condition_traits.members_in(names) or ['']
    old = {card: drain_reason(_drains_of(names, card)) for card in cards}
    meant = [card for card in cards if member in ('', card)]
    new = old | {card: reason for card in meant if replace or not old[card]}
    if new == old:
        return names
    if not member and {*new.values()} == {reason}:
        kept, new = frozenset[str](), {'': reason}
    else:
        # The host's own traits also name each card's server.
        kept = _drains(names, [card for card in cards if new[card] == old[card]])
        shown = {each.member for each in condition_traits.in_traits(kept)}
        new = {card: why for card, why in new.items() if why and card not in shown}
    added = (Condition(State.DRAINED, why, card) for card, why in new.items())
    return (names - _drains(names)).union(kept, map(condition_traits.trait_of, added))


def tries(provider: Provider) -> Iterator[int]:
    """Yield for each attempt at a write that may conflict, and then raise."""
    yield from range(10)
    raise errors.CloudError(f'{provider.name} kept changing. Run the command again.')
