"""Readings as the rows of a table that fits 80 columns."""

from collections.abc import Iterable

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim.demo import readings

_STEP = 27
_GUEST = 6
_COUNT = 3
_ARQS = 6
_CARD = 8

LEGEND = (
    'Each row is read back after its step: the device in the running guest, each '
    "host's mdevs, the ARQs, and used/total in Placement for the card on each bus."
)


def header(reading: readings.Reading) -> str:
    hosts = list(reading.mdevs)
    mdevs_width = _COUNT * len(hosts)
    cards_of = {host: [c for c in reading.cards if c.host == host] for host in hosts}
    upper = [
        ('', _STEP),
        ('guest', _GUEST),
        ('mdevs', mdevs_width + 1),
        ('', _ARQS),
        *((host, _CARD * len(cards)) for host, cards in cards_of.items()),
    ]
    lower = [
        ('', _STEP),
        ('has', _GUEST),
        *((f'c{host[-1]}', _COUNT) for host in hosts),
        ('', 1),
        ('ARQs', _ARQS),
        *((_label(card), _CARD) for card in reading.cards),
    ]
    return f'{_line(upper)}\n{_line(lower)}'


def start_of_row(step: str) -> str:
    return f'  {step:<{_STEP}}'


def rest_of_row(reading: readings.Reading) -> str:
    cells = [
        ('+'.join(reading.in_guests) or '-', _GUEST),
        *((str(count), _COUNT) for count in reading.mdevs.values()),
        ('', 1),
        (str(reading.arqs), _ARQS),
        *((_usage(inventory), _CARD) for inventory in reading.cards.values()),
    ]
    return _line(cells, indent='')


def _label(card: readings.Card) -> str:
    bus = card.address.split(':')[1]
    return f'{card.resource_class} {bus}'


def _usage(inventory: sim.Inventory) -> str:
    reserved = f' r{inventory.reserved}' if inventory.reserved else ''
    return f'{inventory.used}/{inventory.total}{reserved}'


def _line(cells: Iterable[tuple[str, int]], indent: str = '  ') -> str:
    return indent + ''.join(text.ljust(width) for text, width in cells).rstrip()
