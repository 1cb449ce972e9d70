"""The names of cards' models."""

import contextlib
import functools

from accel_lifecycle import errors
from accel_lifecycle.host import pci, sysfs
from accel_lifecycle.model import traits
from accel_lifecycle.model.address import PciAddress

# Short, and the same on every host, since flavors are named after them.
_COMMON = {
    '1002': ('AMD', {'740f': 'MI210', '74a1': 'MI300X', '75a3': 'MI355X'}),
    '10de': ('NVIDIA', {
        '1b38': 'P40', '1db8': 'V100 SXM3 32GB', '3182': 'B300', '2941': 'GB200',
        '1db1': 'V100 SXM2 16GB', '1db4': 'V100 PCIe 16GB',
        '1db5': 'V100 SXM2 32GB', '1db6': 'V100 PCIe 32GB', '1eb8': 'T4',
        '20b0': 'A100 SXM4 40GB', '20b2': 'A100 SXM4 80GB', '20b5': 'A100 PCIe 80GB',
        '20b7': 'A30', '20f1': 'A100 PCIe 40GB', '2235': 'A40', '2236': 'A10',
        '2321': 'H100 NVL', '2330': 'H100 SXM5 80GB', '2331': 'H100 PCIe',
        '2335': 'H200 SXM', '233b': 'H200 NVL', '25b6': 'A16 or A2', '26b5': 'L40',
        '26b9': 'L40S', '27b8': 'L4', '2901': 'B200', '2bb5': 'RTX PRO 6000',
    }),
    '1bd4': ('Inspur', {'a115': 'FPGA'}),
    '1da3': ('Intel', {'1020': 'Gaudi 2'}),
    '8086': ('Intel', {
        '09c4': 'PAC Arria 10', '0b2b': 'PAC D5005', '0b30': 'PAC N3000',
        '56c0': 'Flex 170', '56c1': 'Flex 140',
    }),
}  # fmt: skip
# NVIDIA's cards that share a product id: the name and the GB of each, by its subsystem
# id.
_BY_SUBSYSTEM = {
    '1e30': {'129e': ('Quadro RTX 8000', 48), '12ba': ('Quadro RTX 6000', 24)},
    '1e78': {'13d8': ('Quadro RTX 8000', 48), '13d9': ('Quadro RTX 6000', 24)},
    '2bb3': {'227a': ('RTX PRO 5000 72GB', 72), '204d': ('RTX PRO 5000', 48)},
}
_DATABASES = '/usr/share/misc/pci.ids', '/usr/share/hwdata/pci.ids'


@functools.cache
def of(vendor_id: str, product_id: str) -> str:
    """Return a model's name, or its product id if nothing names it."""
    vendor, names = _COMMON.get(vendor_id, (traits.vendor_name(vendor_id), {}))
    return f'{vendor} {names.get(product_id) or _listed(vendor_id, product_id)}'


def at(sysfs_root: str, address: str) -> str:
    """Return the name of the card at an address or above a VF, or '' if it has gone."""
    with contextlib.suppress(errors.SysfsError, ValueError):
        function = pci.Bus(sysfs_root)[PciAddress.parse(address)]
        return of_card(function.physfn or function)
    return ''


def of_card(card: pci.Function) -> str:
    """Return a card's name, by its subsystem id where its product id has several."""
    name, _ = _by_subsystem(card)
    return f'NVIDIA {name}' if name else of(card.vendor_id, card.product_id)


def memory_gb(card: pci.Function) -> int:
    """Return a card's memory if its product id is known to come in several, or 0."""
    return _by_subsystem(card)[1]


def is_known(vendor_id: str, product_id: str) -> bool:
    """Return whether the id is that of a listed model, with one size of memory."""
    return vendor_id in _COMMON and product_id in _COMMON[vendor_id][1]


def variant(card: pci.Function) -> str:
    """Return what sysfs shows of a card whose ids may not tell its memory.

    That is its subsystem id and its largest BAR. It is empty for a known card.
    """
    with contextlib.suppress(errors.SysfsError):
        if not (is_known(card.vendor_id, card.product_id) or memory_gb(card)):
            board = f'{_subsystem_id(card, "vendor")}:{_subsystem_id(card)}'
            return f'board {board}, BAR {max(card.bars, default=0) >> 20}M'
    return ''


@functools.cache
def by_trait() -> dict[str, str]:
    """Return the names of the common models, by the trait of each one's ids."""
    return {
        traits.gpu_product(vendor_id, product_id): f'{vendor} {name}'
        for vendor_id, (vendor, names) in _COMMON.items()
        for product_id, name in names.items()
    }


def _subsystem_id(card: pci.Function, part: str = 'device') -> str:
    text = sysfs.read_optional(f'{card.path}/subsystem_{part}') or ''
    return text.lower().removeprefix('0x')[:4]


def _by_subsystem(card: pci.Function) -> tuple[str, int]:
    if card.vendor_id == traits.NVIDIA and (ids := _BY_SUBSYSTEM.get(card.product_id)):
        return ids.get(_subsystem_id(card), ('', 0))
    return '', 0


def _listed(vendor_id: str, product_id: str) -> str:
    for path in _DATABASES:
        with contextlib.suppress(OSError), open(path, errors='replace') as lines:
            vendor = ''
            for line in lines:
                if line[0] not in '#\t\n':
                    vendor = line[:4]
                elif vendor == vendor_id and line.startswith(f'\t{product_id} '):
                    # The chip's name may come first, as in "TU104GL [Tesla T4]".
                    return line[5:].rpartition('[')[2].strip(' ]\n')
    return product_id
