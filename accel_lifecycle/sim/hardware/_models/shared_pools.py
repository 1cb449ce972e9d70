"""mdev parents whose types can be mixed, because they draw on the same resources."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from accel_lifecycle.sim.hardware import _card
from accel_lifecycle.sim.hardware._kernel import driver as drivers
from accel_lifecycle.sim.hardware._kernel import mdev

# The type's number: low MB, high MB, weight, resolution.
_GVT_TYPES = {
    1: (512, 2048, 16, '1920x1200'),
    2: (256, 1024, 8, '1920x1200'),
    4: (128, 512, 4, '1920x1200'),
    8: (64, 384, 2, '1024x768'),
}
_GVT_FENCES = 28
_GVT_FENCES_EACH = 4


class _Resources(mdev.MdevPool):
    """Each type costs some of each resource, and the scarcest one counts."""

    def __init__(
        self, totals: Sequence[int], costs: Mapping[mdev.MdevType, Sequence[int]]
    ) -> None:
        self._totals = totals
        self._types = list(costs)
        self._costs = {kind.type_id: cost for kind, cost in costs.items()}

    def offer(self, parent: str, in_use: Sequence[mdev.Mdev]) -> list[mdev.MdevType]:
        free = [
            total - sum(self._costs[device.type_id][index] for device in in_use)
            for index, total in enumerate(self._totals)
        ]
        return [
            mdev.MdevType(t.type_id, t.name, t.description, self._fit(t.type_id, free))
            for t in self._types
        ]

    def _fit(self, type_id: str, free: Sequence[int]) -> int:
        pairs = zip(free, self._costs[type_id], strict=True)
        return min(left // cost for left, cost in pairs)


def gvt_g(
    address: str = '0000:00:02.0',
    *,
    low_mb: int = 384,
    high_mb: int = 3200,
    **options: Unpack[_card.Options],
) -> _card.Card:
    """An Intel Gen9 GPU with so much memory for guests. Its types have no name."""
    costs = {}
    for number, (low, high, weight, resolution) in _GVT_TYPES.items():
        if low <= low_mb and high <= high_mb:
            description = (
                f'low_gm_size: {low}MB\nhigh_gm_size: {high}MB\n'
                f'fence: {_GVT_FENCES_EACH}\nresolution: {resolution}\nweight: {weight}'
            )
            kind = mdev.MdevType(f'i915-GVTg_V5_{number}', description=description)
            costs[kind] = (low, high, _GVT_FENCES_EACH)
    pool = _Resources((low_mb, high_mb, _GVT_FENCES), costs)
    i915 = drivers.MdevDriver('i915', pool, 'intel_vgpu_mdev')
    return _card.Card(
        _card.FunctionSpec(address, '8086', '5912', '0300', i915, **options)
    )


def mtty(address: str, **options: Unpack[_card.Options]) -> _card.Card:
    """The kernel's sample serial card, on a PCI function. It has 24 ports."""
    costs = {
        mdev.MdevType('mtty-1', 'Single port serial'): (1,),
        mdev.MdevType('mtty-2', 'Dual port serial'): (2,),
    }
    driver = drivers.MdevDriver('mtty', _Resources((24,), costs), 'mtty')
    return _card.Card(
        _card.FunctionSpec(address, '1234', '11e8', '00ff', driver, **options)
    )
