"""Turns the API's cards into what a row of the Cards tab shows."""

from collections.abc import Iterator
import dataclasses
import itertools
import string

from accel_lifecycle import api
from accel_lifecycle.model import traits

# In percent. A smaller rest of a card is left by rounding, or is of no use.
_NARROWEST = 5


@dataclasses.dataclass(frozen=True)
class Cell:
    #: A class of Horizon's theme.
    style: str
    #: What tells it from the others without its colour.
    sign: str
    #: Its part of the card, in percent.
    width: float
    holder: api.Holder | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    host: api.Host
    #: None for the row of those servers whose card is not known.
    card: api.Card | None = None

    @property
    def id(self) -> str:
        return f'{self.host.name}/{self.card.name if self.card else ""}'

    @property
    def parts(self) -> tuple[api.Card | api.Member, ...]:
        """Return what can be drained: each card of a bundle, or else the one."""
        return self.card.members or (self.card,) if self.card else ()

    @property
    def holders(self) -> list[tuple[str, api.Holder]]:
        """Return each holder with the letter of its cells."""
        if not self.card:
            return [('', each) for each in self.host.passthrough + self.host.unlocated]
        letters = itertools.cycle(string.ascii_uppercase)
        return list(zip(letters, self.card.holders, strict=False))

    @property
    def members(self) -> list[tuple[api.Member, str, api.Holder | None]]:
        """Return each card of a bundle, with its holder and that one's letter."""
        holders = {each.server: each for _, each in self.holders if each.server}
        letters = {each.server: letter for letter, each in self.holders}
        return [
            (
                member,
                letters.get(member.server or '', ''),
                holders.get(member.server or ''),
            )
            for member in (self.card.members if self.card else ())
        ]

    @property
    def other_holders(self) -> list[tuple[str, api.Holder]]:
        """Return the holders that :attr:`members` does not show."""
        shown = [holder for _, _, holder in self.members]
        return [each for each in self.holders if each[1] not in shown]

    @property
    def room(self) -> list[tuple[str, int]]:
        """Return each size that fits, and how many times."""
        if not (card := self.card):
            return []
        found = [(size.resource_class, size.free) for size in card.sizes]
        found = found or [(card.vgpu_type or card.resource_class, card.free)]
        return [(name.removeprefix(traits.VGPU_PREFIX), n) for name, n in found if n]

    @property
    def cells(self) -> list[Cell]:
        """Return the cells to draw. Placement knows how many, but not their order."""
        card = self.card
        if not card or {'used', 'sizes'} & {*card.unknown}:
            return [Cell('accel-unknown', '?', 100)]
        cells = list(self._cells(card))
        rest = 100 - sum(cell.width for cell in cells)
        is_shut = self.host.state in ('down', 'disabled')
        is_closed = card.condition or is_shut or 'held_back' in card.unknown
        if rest > _NARROWEST and is_closed and not card.free:
            cells.append(Cell('bg-warning', 'x', rest))
        return cells

    def _cells(self, card: api.Card) -> Iterator[Cell]:
        totals = {size.resource_class: size.total for size in card.sizes}

        def width(resource_class: str) -> float:
            return 100 / (totals.get(resource_class) or card.total or 1)

        own = width(card.resource_class)
        if 'holders' in card.unknown:
            for size in card.sizes:
                yield from [
                    Cell('bg-primary', '?', 100 / (size.total or 1))
                ] * size.used
            yield from [Cell('bg-primary', '?', own)] * (0 if card.sizes else card.used)
        else:
            for letter, holder in self.holders:
                cell = Cell('bg-primary', letter, width(holder.resource_class), holder)
                yield from [cell] * holder.amount
        yield from [Cell('bg-warning', 'x', own)] * card.held_back
        yield from [Cell('', '', own)] * card.free


def of(status: api.Status) -> Iterator[Row]:
    for host in status.hosts:
        yield from (Row(host, card) for card in host.cards)
        if host.passthrough or host.unlocated:
            yield Row(host)
