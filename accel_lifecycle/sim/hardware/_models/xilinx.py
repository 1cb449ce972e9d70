"""Xilinx Alveo cards, which have a management function and a user function."""

from typing import Literal, Unpack

from accel_lifecycle.sim.hardware import _card
from accel_lifecycle.sim.hardware._kernel import address as addresses
from accel_lifecycle.sim.hardware._kernel import driver as drivers

# The management function's id. The user function has the next one.
_IDS = {'U200': 0x5000, 'U250': 0x5004, 'U280': 0x500C, 'U50': 0x5020}
_GOLDEN_IMAGE_BIT = 0x8000


class _MarkingDriver(drivers.Driver):
    def __init__(self, name: str, marker: str) -> None:
        super().__init__(name)
        self._marker = marker

    def probe(self, binding: drivers.Binding) -> None:
        binding.add({self._marker: ''})


def alveo(
    address: str,
    model: Literal['U200', 'U250', 'U280', 'U50'] = 'U250',
    *,
    flashed: bool = True,
    user_first: bool = False,
    **options: Unpack[_card.Options],
) -> _card.Card:
    """An Alveo at this address and the next. The options apply to both functions.

    Unless ``flashed`` it runs its recovery image: one function, with no marker.
    ``user_first`` gives the order of the shells before 2018.3.
    """
    base = _IDS[model]
    functions: list[tuple[int, drivers.Driver]] = [
        (base, _MarkingDriver('xclmgmt', 'mgmt_pf')),
        (base + 1, _MarkingDriver('xocl', 'user_pf')),
    ]
    if not flashed:
        functions = [(base | _GOLDEN_IMAGE_BIT, drivers.Driver('xclmgmt'))]
    if user_first:
        functions.reverse()
    specs = [
        _card.FunctionSpec(
            addresses.shift(address, n), '10ee', f'{id_:x}', '1200', driver, **options
        )
        for n, (id_, driver) in enumerate(functions)
    ]
    return _card.Card(*specs)
