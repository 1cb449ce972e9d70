"""The mdevs that libvirt knows: those that are running, and those that are defined."""

import dataclasses
import json
import pathlib
import time

from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.libvirt import _errors


@dataclasses.dataclass(frozen=True)
class Definition:
    """A file under ``/etc/mdevctl.d``. The mdev itself may or may not exist."""

    uuid: str
    parent: str
    type_id: str
    autostart: bool = False


class Mdevctl:
    def __init__(self, machine: hardware.Machine) -> None:
        self.definitions: dict[str, Definition] = {}
        self.start_lag = 0.0
        self._machine = machine
        self._unnoticed_until: dict[str, float] = {}
        self._last_group: dict[str, int] = {}

    def active(self) -> dict[str, hardware.Mdev]:
        mdevs = self._machine.mdevs()
        now = time.monotonic()
        self._unnoticed_until = {
            uuid: until
            for uuid, until in self._unnoticed_until.items()
            if uuid in mdevs and now < until
        }
        self._last_group.update({u: mdev.iommu_group for u, mdev in mdevs.items()})
        return {u: mdev for u, mdev in mdevs.items() if u not in self._unnoticed_until}

    def listed(self) -> dict[str, Definition]:
        running = {
            uuid: Definition(uuid, mdev.parent, mdev.type_id)
            for uuid, mdev in self.active().items()
        }
        return self.definitions | running

    def iommu_group(self, uuid: str) -> int | None:
        """An mdev that was removed through sysfs keeps the number that it had."""
        return self._last_group.get(uuid)

    def overlook(self, uuid: str, seconds: float = float('inf')) -> None:
        self._unnoticed_until[uuid] = time.monotonic() + seconds

    def create(self, mdev: Definition) -> None:
        try:
            self._machine.create_mdev(mdev.parent, mdev.type_id, mdev.uuid)
        except OSError as error:
            raise _errors.internal(
                f'Unable to start mediated device: {error.strerror}'
            ) from None

    def define(self, mdev: Definition) -> None:
        if mdev.uuid in self.definitions:
            raise _errors.internal(
                f'Unable to define mediated device: {mdev.uuid} is already defined'
            )
        self._store(mdev)

    def start(self, uuid: str) -> None:
        if uuid in self.active():
            raise _errors.invalid('Device is already active')
        self.create(self.definitions[uuid])
        self.overlook(uuid, self.start_lag)

    def stop(self, uuid: str, name: str) -> None:
        if uuid not in self.active():
            raise _errors.invalid(f"Device '{name}' is not active")
        if self._machine.is_held(uuid):
            raise _errors.internal(f"Unable to destroy '{name}': device in use")
        try:
            self._machine.remove_mdev(uuid)
        except OSError as error:
            raise _errors.internal(
                f"Unable to destroy '{name}': {error.strerror}"
            ) from None
        del self._last_group[uuid]

    def undefine(self, uuid: str) -> None:
        if uuid not in self.definitions:
            raise _errors.invalid('cannot undefine transient node device')
        self._file(self.definitions.pop(uuid)).unlink(missing_ok=True)

    def set_autostart(self, uuid: str, autostart: bool) -> None:
        if uuid not in self.definitions:
            raise _errors.invalid('cannot set autostart for transient device')
        old = self.definitions[uuid]
        self._store(dataclasses.replace(old, autostart=autostart))

    def _store(self, mdev: Definition) -> None:
        self.definitions[mdev.uuid] = mdev
        start = 'auto' if mdev.autostart else 'manual'
        path = self._file(mdev)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            json.dumps({'mdev_type': mdev.type_id, 'start': start, 'attrs': []})
        )

    def _file(self, mdev: Definition) -> pathlib.Path:
        return self._machine.folder / 'etc/mdevctl.d' / mdev.parent / mdev.uuid
