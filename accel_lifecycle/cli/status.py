import argparse
from collections.abc import Iterator, Sequence
import itertools
import string
from typing import Any

from accel_lifecycle import api
from accel_lifecycle.cli import query, text, who
from accel_lifecycle.model import traits, wording
from accel_lifecycle.model.capacity import FREE, HELD_BACK

# These come after the servers.
_LATER = 'sizes', 'cells', 'condition', 'cause'
_LAST = 'model', 'drain_reason', 'members', 'unknown'
CARD_COLUMNS = tuple(
    c for c in query.columns(api.Card, without='holders') if c not in _LATER + _LAST
)

_SHUT = 'down', 'disabled'
_BAR = 8
# The most cells on one line.
_ROW = 64


class Status(query.Query):
    """Show each host's cards: what is free, in use, and held back."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument('host', nargs='?', metavar='HOST', help='Only this host.')

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        with self.inspector() as inspector:
            found = inspector.status(parsed_args.host)
        self._hosts, self.unchecked = found.hosts, found.unchecked
        rows = [
            (
                host.name,
                host.state,
                *(_known(card, name, None) for name in CARD_COLUMNS),
                [holder.server for holder in card.holders if holder.server],
                [vars(size) for size in card.sizes],
                list(card.cells),
                _known(card, 'condition', None),
                card.cause,
                list(host.driver_versions),
                card.model,
                card.drain_reason,
                [vars(member) for member in card.members],
                list(card.unknown),
            )
            for host in found.hosts
            for card in host.cards
        ]
        later = 'servers', *_LATER, 'driver_versions', *_LAST
        return ('host', 'host_state', *CARD_COLUMNS, *later), rows

    def asides(self) -> Iterator[str]:
        """Add what has no row, since each row is a provider's."""
        yield from super().asides()
        if count := len({h.server for host in self._hosts for h in host.passthrough}):
            servers = wording.count(count, 'server')
            yield self.wrap(f'{servers} with a PCI alias. See who.', 'Not shown: ')
        if count := sum(len(host.unlocated) for host in self._hosts):
            servers = wording.count(count, 'server')
            yield self.wrap(f'{servers} whose card is unknown. See who.', 'Not shown: ')

    def prose(self) -> Iterator[str]:
        style = self.style
        for host in self._hosts:
            name = style.bold(text.line(host.name))
            if host.state in _SHUT:
                name += f' {style.bad(f"({host.state})")}'
            if host.driver_versions:
                name += f'  vGPU driver {text.line(", ".join(host.driver_versions))}'
            yield name
            others = [*host.passthrough, *host.unlocated]
            for card in host.cards:
                yield from self._card(card, card is host.cards[-1] and not others)
            for holder in others:
                branch, below = style.branch(holder is others[-1])
                words = f"{holder.address}  Nova's passthrough, {holder.pci_alias}:"
                words = words if holder in host.passthrough else 'Card unknown:'
                words += f' {who.name_of(holder)}  {holder.state}'
                yield self.wrap(words.strip(), branch, f'{below}  ')
            yield ''
        is_complete = not any(
            each.failed and each.source == 'Placement' for each in self.unchecked
        )
        yield self.wrap(_summary(self._hosts, is_complete), margin=0)
        yield from self.unchecked_lines()

    def _card(self, card: api.Card, is_last: bool) -> Iterator[str]:
        style = self.style
        branch, trunk = style.branch(is_last)
        stem = trunk + style.branch(not card.holders)[1]
        kind = text.line(f'{card.resource_class} {card.vgpu_type}'.strip())
        if card.sizes and not card.used:
            kind = 'any size'
        elif sum(bool(size.used) for size in card.sizes) > 1:
            kind = 'several sizes'
        used, total, free = (_known(card, n, '?') for n in ('used', 'total', 'free'))
        amounts = [f'{used}/{total or "?"} used', f'{free} free']
        if _rest_is_held_back(card):
            amounts = [f'{used} used', '0 free', 'the rest held back']
        elif card.held_back and 'held_back' not in card.unknown:
            amounts.append(f'{card.held_back} held back')
        used, held, free = _bar(card)
        bar = f'[{used}{style.warn(held)}{style.good(free)}]'
        head = f'{branch}{text.line(card.address)}  '
        usage = ', '.join(amounts) if card.total or card.used else 'nothing on offer'
        if 'free' in card.unknown:
            usage = 'use and condition unknown'
        if len(head) + _BAR + len(usage) + len(kind) < 74:
            yield f'{head}{bar}  {usage:<16}  {kind}'.rstrip()
        else:
            yield f'{head}{bar}  {usage}'
            yield self.wrap(kind, stem, stem)
        letters = _letters(card)
        symbols = {FREE: style.good('.'), HELD_BACK: style.warn('x'), **letters}
        for start in range(0, len(card.cells), _ROW):
            cells = ''.join(symbols[cell] for cell in card.cells[start : start + _ROW])
            yield f'{stem}[{cells}]'
        if room := [f'{s.free} {_short(s)}' for s in card.sizes if s.free]:
            yield self.wrap(f'Room for {" or ".join(room)}.', stem, stem)
        if card.reason:
            yield style.warn(self.wrap(card.reason, stem, stem))
        if 'holders' in card.unknown and card.used:
            yield style.warn(self.wrap('Its holders are unknown.', stem, stem))
        if idle := [each.address for each in card.members if each.server == '']:
            yield self.wrap(f'No server has {", ".join(idle)}.', stem, stem)
        for holder in card.holders:
            branch, below = style.branch(holder is card.holders[-1])
            amount = f'{holder.amount} x ' if holder.amount > 1 else ''
            words = f'{amount}{who.name_of(holder)}  {holder.state}'
            if holder.server in letters:
                words = f'{letters[holder.server]} {words}'
            if own := [m.address for m in card.members if m.server == holder.server]:
                words += f' on {", ".join(own)}'
            words += f' ({holder.note})' if holder.note else ''
            lines = self.wrap(words, trunk + branch, f'{trunk}{below}  ')
            yield style.warn(lines) if holder.note else lines


def _known(card: api.Card, field: str, unknown: object) -> Any:
    return unknown if field in card.unknown else getattr(card, field)


def _rest_is_held_back(card: api.Card) -> bool:
    """Tell whether it is closed beside guests of several sizes, so has no count."""
    is_uncounted = 'held_back' in card.unknown and 'sizes' not in card.unknown
    return is_uncounted and bool(card.sizes) and not card.free


def _letters(card: api.Card) -> dict[str, str]:
    """Return a letter for each server that has cells."""
    servers = dict.fromkeys(c for c in card.cells if c not in (FREE, HELD_BACK))
    return dict(zip(servers, itertools.cycle(string.ascii_uppercase), strict=False))


def _short(size: api.Size) -> str:
    return size.resource_class.removeprefix(traits.VGPU_PREFIX).removeprefix('CUSTOM_')


def _bar(card: api.Card) -> tuple[str, str, str]:
    """Return the used, held-back and free parts of a bar. No small part is lost."""
    parts: Sequence[float] = card.used, card.held_back, card.free
    if _rest_is_held_back(card):
        used = min(1, sum(size.used / size.total for size in card.sizes))
        parts = used, 1 - used, 0
    elif 'total' in card.unknown:
        return '?' * _BAR, '', ''
    if not sum(parts):
        return '', ' ' * _BAR, ''
    cells = [max(1, round(part * _BAR / sum(parts))) if part else 0 for part in parts]
    cells[cells.index(max(cells))] += _BAR - sum(cells)
    return '#' * cells[0], 'x' * cells[1], '.' * cells[2]


def _summary(hosts: Sequence[api.Host], is_complete: bool) -> str:
    if not (cards := [card for host in hosts for card in host.cards]):
        if not is_complete:
            return 'The cards are unknown.'
        if hosts:
            return (
                'No card has a provider. Run "accel-lifecycle adopt" to plan taking '
                'the cards over.'
            )
        return (
            'No accelerators were found. Run "accel-lifecycle discover" on a host to '
            'list its cards.'
        )
    count = sum(len(card.members) or 1 for card in cards)

    def figure(name: str) -> str:
        known = [getattr(card, name) for card in cards if name not in card.unknown]
        if len(known) == len(cards):
            return str(sum(known))
        return f'at least {sum(known)}' if any(known) else '?'

    used, held, free = map(figure, ('used', 'held_back', 'free'))
    return (
        f'{wording.count(count, "card")}. Devices: {used} in use (#), {held} held back '
        f'(x), {free} free (.)'
    )
