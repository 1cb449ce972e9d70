"""GPUs whose VFs are passed through as they are, with no type to choose."""

from typing import Literal, Unpack

from accel_lifecycle.sim.hardware import _card
from accel_lifecycle.sim.hardware._kernel import driver as drivers

_AMD_IDS = {
    'S7150': ('6929', '692f'),
    'V620': ('73a1', '73ae'),
    'MI300X': ('74a1', '74b5'),
    'MI325X': ('74a5', '74b9'),
}
# AMD's driver allows this many. Intel's limit is not published.
_TOTAL_VFS = 31


def amd_mxgpu(
    address: str,
    model: Literal['S7150', 'V620', 'MI300X', 'MI325X'] = 'V620',
    *,
    vfs: int = 4,
    keep_vfs: bool = True,
    **options: Unpack[_card.Options],
) -> _card.Card:
    """An AMD GPU. Its VFs have an id of their own, and no host driver."""
    pf_id, vf_id = _AMD_IDS[model]
    sriov = _card.Sriov(_TOTAL_VFS, vf_id, enabled=vfs, persistent=keep_vfs)
    gim = drivers.Driver('gim')
    return _card.Card(
        _card.FunctionSpec(address, '1002', pf_id, '0380', gim, sriov, **options)
    )


def intel_flex(
    address: str,
    *,
    vfs: int = 4,
    keep_vfs: bool = True,
    **options: Unpack[_card.Options],
) -> _card.Card:
    """A Flex 170. Its VFs share its id, and start without a driver."""
    i915 = drivers.Driver('i915')
    sriov = _card.Sriov(
        _TOTAL_VFS,
        '56c0',
        enabled=vfs,
        persistent=keep_vfs,
        vf_driver=i915,
        autoprobe=False,
    )
    return _card.Card(
        _card.FunctionSpec(address, '8086', '56c0', '0380', i915, sriov, **options)
    )
