"""PCI addresses and ids, spelled as sysfs spells them."""

import re

_ADDRESS = re.compile(r'([0-9a-f]{4,8}):([0-9a-f]{2}):([01][0-9a-f])\.([0-7])')


def shift(address: str, functions: int) -> str:
    """Return the address so many functions on, spilling over slots and buses."""
    match = _ADDRESS.fullmatch(address.lower())
    if not match:
        raise ValueError(f'{address!r} is not a PCI address such as 0000:04:00.0')
    domain, bus, slot, function = (int(part, 16) for part in match.groups())
    routing_id = (bus << 8 | slot << 3 | function) + functions
    if routing_id > 0xFFFF:
        raise ValueError(f'There is no room for {functions} functions after {address}')
    bus, slot, function = routing_id >> 8, routing_id >> 3 & 0x1F, routing_id & 7
    return f'{domain:04x}:{bus:02x}:{slot:02x}.{function}'


def normalize(address: str) -> str:
    return shift(address, 0)


def hex_id(text: str, *lengths: int) -> str:
    """Return an id of one of these lengths in lower case, without ``0x``."""
    digits = text.lower().removeprefix('0x')
    if len(digits) not in lengths or not re.fullmatch('[0-9a-f]+', digits):
        raise ValueError(f'{text!r} is not an id of {lengths[0]} hexadecimal digits')
    return digits
