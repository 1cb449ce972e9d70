"""NVIDIA cards with the vendor VFIO interface, where a VF is given a type."""

from collections.abc import Sequence
import errno
import functools
from typing import Literal, TypeAlias, Unpack
import weakref

from accel_lifecycle.sim.hardware import _card
from accel_lifecycle.sim.hardware._kernel import driver as drivers
from accel_lifecycle.sim.hardware._kernel import tree
from accel_lifecycle.sim.hardware._models import nvidia_types

#: When ``creatable_vgpu_types`` has its header. 'idle' is only on an unused GPU.
Header: TypeAlias = Literal['always', 'never', 'idle']


class VendorVfioOptions(_card.Options, total=False):
    #: How many VFs are enabled. The default is all of them.
    vfs: int
    #: False brings the card back from a reboot with no VFs.
    keep_vfs: bool
    #: The default is 'always'.
    header: Header
    #: The default is 'size'.
    pinning: nvidia_types.Pinning


class _VfDriver(drivers.Driver):
    """Drives all the VFs of one GPU, with the errors of NVIDIA's open driver."""

    def __init__(
        self,
        types: Sequence[_card.VgpuType],
        pinning: nvidia_types.Pinning,
        header: Header,
    ) -> None:
        super().__init__('nvidia')
        self.does_dma = False
        self._types = {vgpu.number: vgpu for vgpu in types}
        self._pinning = pinning
        self._header = header
        self._in_use: list[_card.VgpuType] = []
        self._listings: dict[drivers.Binding, str] = {}
        # A VF that has been unbound stays broken until SR-IOV makes it afresh.
        self._broken: weakref.WeakSet[drivers.Binding] = weakref.WeakSet()

    def probe(self, binding: drivers.Binding) -> None:
        self._listings[binding] = self._listing(binding)
        store = functools.partial(self._store_type, binding)
        folder: dict[str, tree.Entry] = {
            'creatable_vgpu_types': self._listings[binding],
            'current_vgpu_type': tree.Writable(store, '0'),
            'vgpu_params': '',
        }
        binding.add({'nvidia': folder})

    def remove(self, binding: drivers.Binding) -> None:
        del self._listings[binding]
        self._broken.add(binding)
        if binding.vgpu_type:
            self._in_use.remove(self._types[int(binding.vgpu_type)])
            self._refresh()
        if not self._listings:
            self._in_use.clear()

    def _store_type(self, vf: drivers.Binding, text: str) -> None:
        number = tree.parse_number(text)
        if vf.is_held:
            raise tree.error(errno.EBUSY)
        if number:
            # Writing a VF's own type again takes a second share, which is lost.
            self._in_use.append(self._check_creatable(vf, number))
        elif vf.vgpu_type:
            self._in_use.remove(self._types[int(vf.vgpu_type)])
        vf.vgpu_type = str(number) if number else None
        vf.set_on_vfio(bool(number))
        vf.set_text('nvidia/current_vgpu_type', str(number))
        self._refresh()

    def _check_creatable(self, vf: drivers.Binding, number: int) -> _card.VgpuType:
        if vf in self._broken:
            raise tree.error(errno.EIO)
        if number not in self._types:
            raise tree.error(errno.ENODEV)
        vgpu = self._types[number]
        is_other_type = vf.vgpu_type not in (None, str(number))
        if is_other_type or not nvidia_types.mixes(vgpu, self._in_use, self._pinning):
            raise tree.error(errno.EINVAL)
        if not nvidia_types.remaining(vgpu, self._in_use, self._pinning):
            raise tree.error(errno.ENOSPC)
        return vgpu

    def _listing(self, vf: drivers.Binding) -> str:
        rows = [
            f'{vgpu.number:<5} : {vgpu.name}'
            for vgpu in self._types.values()
            if not vf.vgpu_type
            and nvidia_types.remaining(vgpu, self._in_use, self._pinning)
        ]
        if self._header == 'always' or (self._header == 'idle' and not self._in_use):
            rows.insert(0, 'ID    : vGPU Name')
        return '\n'.join(rows)

    def _refresh(self) -> None:
        for vf, shown in self._listings.items():
            if (listing := self._listing(vf)) != shown:
                self._listings[vf] = listing
                vf.set_text('nvidia/creatable_vgpu_types', listing)


def _vendor_vfio_card(
    address: str,
    product_id: str,
    types: Sequence[_card.VgpuType],
    total_vfs: int,
    *,
    vfs: int | None = None,
    keep_vfs: bool = True,
    header: Header = 'always',
    pinning: nvidia_types.Pinning = 'size',
    **options: Unpack[_card.Options],
) -> _card.Card:
    sriov = _card.Sriov(
        total_vfs,
        product_id,
        enabled=total_vfs if vfs is None else vfs,
        persistent=keep_vfs,
        offset=4,
        vf_driver=_VfDriver(types, pinning, header),
        vfs_refuse_vfio=True,
    )
    spec = _card.FunctionSpec(
        address, '10de', product_id, '0302', drivers.Driver('nvidia'), sriov, **options
    )
    return _card.Card(spec, vgpu_types=types)


def l40s(address: str, **options: Unpack[VendorVfioOptions]) -> _card.Card:
    """An L40S, with 48 GB and 32 VFs."""
    return _vendor_vfio_card(address, '26b9', nvidia_types.L40S, 32, **options)


def h200(address: str, **options: Unpack[VendorVfioOptions]) -> _card.Card:
    """An H200, with 141 GB and 32 VFs."""
    return _vendor_vfio_card(address, '2335', nvidia_types.H200, 32, **options)


def rtx_pro_6000(address: str, **options: Unpack[VendorVfioOptions]) -> _card.Card:
    """An RTX PRO 6000, with 96 GB and 48 VFs."""
    return _vendor_vfio_card(address, '2bb5', nvidia_types.RTX_PRO_6000, 48, **options)
