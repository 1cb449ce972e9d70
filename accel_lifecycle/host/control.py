"""Changing the host: directly where we may, else through privsep; never for ever."""

import functools
import os
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.host import bounded, mdev, operations, sysfs
from accel_lifecycle.model.address import PciAddress


class Control:
    def __init__(self, sysfs_root: str, timeout: float) -> None:
        self._root = sysfs_root
        self._timeout = timeout

    def holders(self, device_path: str) -> list[str]:
        """The processes that have open the mdev or function in that sysfs folder."""
        group = sysfs.link_name(f'{device_path}/iommu_group')
        if group is None:
            return []
        needs = f'{operations.proc_root(self._root)}/1/fd'
        return list(self._run('holders', needs, os.R_OK, group))

    def check_idle(self, device_path: str, name: str) -> None:
        if holders := self.holders(device_path):
            raise errors.DeviceBusy(
                f'{name} is held open by {", ".join(holders)}. Stop that process.'
            )

    def remove_mdev(self, uuid: str) -> None:
        """Remove an mdev, unless it is open: the kernel would wait for the holder."""
        path = mdev.device_path(self._root, uuid)
        self.check_idle(path, f'mdev {uuid}')
        self._run('remove_mdev', f'{path}/remove', os.W_OK, uuid)

    def set_vgpu_type(self, vf: PciAddress, type_id: str) -> None:
        needs = operations.vgpu_type_path(self._root, vf)
        self._run('set_vgpu_type', needs, os.W_OK, str(vf), type_id)

    def _run(self, name: str, needs: str, access: int, *args: str) -> Any:
        # privsep acts on /sys, so it can only stand in for another mount of sysfs.
        direct = (
            os.access(needs, access)
            or not os.path.exists(needs)
            or not os.path.ismount(self._root)
        )
        if direct:
            function = functools.partial(getattr(operations, name), self._root, *args)
        else:
            from accel_lifecycle.host import privileged

            function = functools.partial(getattr(privileged, name), *args)
        try:
            return bounded.call(function, self._timeout, native=direct)
        except Exception as error:
            step = (
                'Look for the cause in the kernel log.'
                if isinstance(error, OSError)
                else 'Check that the rootwrap filter for accel-lifecycle is installed.'
            )
            raise errors.DeviceError(
                f'{name}({", ".join(args)}) failed: {error}. {step}'
            ) from error
