"""PCI addresses, and the patterns that select them."""

import contextlib
import dataclasses
import fnmatch
import functools
import re
from typing import NamedTuple

_ADDRESS = re.compile(r'([0-9a-f]{4,8}):([0-9a-f]{2}):([01][0-9a-f])\.([0-7])')
_GLOB = re.compile(r'[0-9a-f*?]{1,8}')
# Each field's name, width in sysfs and largest value.
_FIELDS = (
    ('domain', 4, 0xFFFFFFFF),
    ('bus', 2, 0xFF),
    ('slot', 2, 0x1F),
    ('function', 1, 7),
)
_WIDTHS = tuple(width for _, width, _ in _FIELDS)
_ANYWHERE = ('*', '*', '*', '*')


class PciAddress(NamedTuple):
    domain: int
    bus: int
    slot: int
    function: int

    @classmethod
    @functools.lru_cache(maxsize=8192)
    def parse(cls, text: str) -> 'PciAddress':
        """Read a full address, or raise ValueError."""
        match = _ADDRESS.fullmatch(text.strip().lower())
        if not match:
            raise ValueError(f'{text!r} is not a PCI address such as 0000:84:00.0')
        domain, bus, slot, function = match.groups()
        return cls(int(domain, 16), int(bus, 16), int(slot, 16), int(function))

    def __str__(self) -> str:
        return f'{self.domain:04x}:{self.bus:02x}:{self.slot:02x}.{self.function}'

    @property
    def hex_fields(self) -> tuple[str, ...]:
        """Return the domain, bus, slot and function, as sysfs spells them."""
        return tuple(re.split('[:.]', str(self)))


def spellings(name: str) -> set[str]:
    """Return the name, and each PCI address that it may spell."""
    found = {name, name.lower()}
    for text in (name, f'0000:{name}'):
        with contextlib.suppress(ValueError):
            found.add(str(PciAddress.parse(text)))
    return found


@dataclasses.dataclass(frozen=True)
class AddressPattern:
    """``[[domain:]bus:]slot[.function]``, as in Nova: what is left out is ``*``."""

    fields: tuple[int | str, ...] = _ANYWHERE

    @classmethod
    def parse(cls, text: str) -> 'AddressPattern':
        """Read a pattern, or raise ValueError."""
        head, _, function = text.lower().partition('.')
        parts = head.split(':')
        if len(parts) > 3:
            raise ValueError('it has more than three fields before the dot')
        if len(parts) == 1 and head.strip() != '*':
            raise ValueError('it has no bus')
        parts = [''] * (3 - len(parts)) + parts + [function]
        return cls(
            tuple(
                _parse_field(part.strip() or '*', name, largest)
                for part, (name, _, largest) in zip(parts, _FIELDS, strict=True)
            )
        )

    @property
    def exact(self) -> PciAddress | None:
        """Return the one address that the pattern names, if it has no wildcard."""
        numbers = [field for field in self.fields if isinstance(field, int)]
        return PciAddress(*numbers) if len(numbers) == 4 else None

    def matches(self, address: PciAddress) -> bool:
        if self.fields == _ANYWHERE:
            return True
        return all(map(_has, self.fields, address, _WIDTHS))

    def covers(self, other: 'AddressPattern') -> bool:
        """Return whether it is sure to match all that the other does."""
        return all(map(_has, self.fields, other.fields, _WIDTHS))


def _has(field: int | str, value: int | str, width: int) -> bool:
    if field in ('*', value):
        return True
    if isinstance(field, int) or isinstance(value, str):
        return False
    # nvidia-smi pads a domain to eight digits, and so may a pattern.
    return fnmatch.fnmatchcase(f'{value:0{max(width, _digits(field))}x}', field)


def _digits(glob: str) -> int:
    """Return the fewest digits that match a glob."""
    return len(glob.replace('*', ''))


def _parse_field(text: str, name: str, largest: int) -> int | str:
    text = text.removeprefix('0x')
    if not _GLOB.fullmatch(text):
        raise ValueError(f'its {name}, {text!r}, is not a hexadecimal number')
    if '*' in text or '?' in text:
        if _digits(text) > len(f'{largest:x}'):
            raise ValueError(f'its {name}, {text!r}, has too many digits')
        return text
    if int(text, 16) > largest:
        raise ValueError(f'its {name}, {text!r}, is above {largest:x}')
    return int(text, 16)
