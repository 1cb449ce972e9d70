"""Names a card's model from the traits of its provider."""

import functools
import re

from accel_lifecycle.host import pci_names
from accel_lifecycle.model import traits

_IDS = re.compile(
    f'CUSTOM_({"|".join(traits.VENDOR_NAMES)}|(?:FPGA|PCI)(?=_PRODUCT))'
    '_(?:PRODUCT_ID_)?([0-9A-F]{4})'
)


@functools.lru_cache(maxsize=256)
def name(has: frozenset[str]) -> str:
    """Return the name that its config or our table gives, or else its product id."""
    for trait in sorted(has):
        if trait.startswith(traits.MODEL_PREFIX):
            return trait.removeprefix(traits.MODEL_PREFIX).replace('_', ' ')
    for ids in filter(None, map(_IDS.fullmatch, sorted(has))):
        return pci_names.by_trait().get(ids[0]) or f'{ids[1]} {ids[2].lower()}'
    return ''
