"""One simulated host."""

import _thread
from collections.abc import Iterator
import contextlib
from contextlib import AbstractContextManager
import errno
import os
import pathlib
import shutil
import threading
import uuid

from accel_lifecycle.sim.hardware import _card, _libraries, _uevents, _writes
from accel_lifecycle.sim.hardware._kernel import iommu as iommus
from accel_lifecycle.sim.hardware._kernel import mdev, pci, tree, vfio
from accel_lifecycle.sim.hardware._models import nvidia_gpu
from accel_lifecycle.sim.hardware._vendor import fabric_manager, nvml


class Machine:
    """A host's kernel and cards, kept in ``sys``, ``proc`` and ``dev`` in a folder.

    The files are always current, so any process may read them. Changes are made
    from this process only, and fail with the kernel's errno.

    :param iommu: False leaves every PCI function without an IOMMU group.
    :param refuse_busy: Fail with EBUSY where the kernel would block on a holder.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        iommu: bool = True,
        refuse_busy: bool = False,
    ) -> None:
        self.folder = pathlib.Path(os.path.realpath(folder))
        self.sysfs_root = self.folder / 'sys'
        #: What the code under test wrote. The machine's own methods add nothing.
        self.writes: list[_writes.Write] = []
        self._faults: list[_writes.Fault] = []
        self._cards: list[_card.Card] = []
        #: The cards on whose devices each open through VFIO ends with EIO.
        self.unopenable: set[str] = set()
        # eventlet leaves this lock native, so it also excludes tpool's threads.
        # Green threads need no excluding: nothing yields while it is held.
        self._lock = threading.Condition(_thread.RLock())
        self._files = tree.Tree(self.folder)
        groups = iommus.Iommu(self._files)
        self._holds = vfio.Vfio(self._files, groups, self._lock)
        self._mdevs = mdev.MdevBus(self._files, groups, self._holds)
        self._pci = pci.PciBus(self._files, groups, self._holds, self._mdevs, iommu)
        self.refuse_busy = refuse_busy
        #: What NVIDIA's management library does here.
        self.nvml = nvml.Nvml(self._nvidia_gpus, self._lock)
        self.set_hostname('localhost')
        self.address_bits = 46
        self._name_the_boot()

    @property
    def refuse_busy(self) -> bool:
        return self._holds.refuse_busy

    @refuse_busy.setter
    def refuse_busy(self, value: bool) -> None:
        self._holds.refuse_busy = value

    @property
    def address_bits(self) -> int:
        """The width of the processor's physical addresses."""
        return self._address_bits

    @address_bits.setter
    def address_bits(self, value: int) -> None:
        self._address_bits = value
        sizes = f'address sizes\t: {value} bits physical, 48 bits virtual'
        self._files.put('/proc/cpuinfo', f'processor\t: 0\n{sizes}')

    @property
    def sends_events(self) -> bool:
        """False drops uevents, and nobody is told."""
        return self._files.announces

    @sends_events.setter
    def sends_events(self, value: bool) -> None:
        self._files.announces = value

    # Hardware

    def plug(self, *cards: _card.Card) -> None:
        with self._lock:
            for card in cards:
                self._power_on(card, rebooted=False)
                self._cards.append(card)
                if card.has_vgpu_manager:
                    self._files.put('/sys/module/nvidia_vgpu_vfio/initstate', 'live')

    def unplug(self, address: str) -> _card.Card:
        """Drop a card off the bus, held or not, with its VFs and mdevs."""
        with self._lock:
            card = self.card(address)
            own = {spec.address for spec in card.functions}
            for other in self._cards:
                if other is not card and any(s.behind in own for s in other.functions):
                    raise ValueError(f'Unplug {other.address} before its bridge')
            self._power_off(card)
            self._cards.remove(card)
            return card

    def reboot(self) -> None:
        """Lose every holder, mdev, vGPU and driver change. Injected faults stay."""
        with self._lock:
            self._holds.close_all()
            for card in reversed(self._cards):
                self._power_off(card)
                card._lose_power()
            self._mdevs.unload()
            self._name_the_boot()
            for card in self._cards:
                self._power_on(card, rebooted=True)

    def kill(self, address: str, *, until_reset: bool = False) -> None:
        """Leave a function on the bus, with a config space that does not answer."""
        with self._lock:
            device = self._device(address)
            device.is_dead, device.returns_on_reset = True, until_reset
            self._pci.show_health(device)

    def revive(self, address: str) -> None:
        """Undo ``kill``."""
        with self._lock:
            device = self._device(address)
            device.is_dead = False
            self._pci.show_health(device)

    def count_fatal_error(self, address: str) -> None:
        """Have a card or a port report one. A card's root port counts in its place."""
        with self._lock:
            self._pci.count_fatal_error(self._device(address))

    def cards(self) -> list[_card.Card]:
        with self._lock:
            return list(self._cards)

    def card(self, address: str) -> _card.Card:
        """Return the card that a function or VF belongs to."""
        with self._lock:
            device = self._device(address)
            spec = (device.physfn or device).spec
            return next(card for card in self._cards if spec in card.functions)

    # State

    @property
    def fabric_manager(self) -> fabric_manager.FabricManager | None:
        """That of its HGX board, if it has one."""
        states = (card.managed for card in self.cards())
        return next(
            (s for s in states if isinstance(s, fabric_manager.FabricManager)), None
        )

    def functions(self) -> dict[str, pci.Function]:
        with self._lock:
            return {a: d.describe() for a, d in sorted(self._pci.devices.items())}

    def mdev_types(self, parent_address: str) -> dict[str, mdev.MdevType]:
        with self._lock:
            return self._mdevs.types(parent_address)

    def mdevs(self) -> dict[str, mdev.Mdev]:
        """Return the mdevs on the bus. One whose removal is blocked has left it."""
        with self._lock:
            return self._mdevs.mdevs()

    def vgpu_types(self) -> dict[str, str]:
        """Return the type, such as '1150', of each vendor VFIO VF that has one."""
        with self._lock:
            return {
                address: device.binding.vgpu_type
                for address, device in self._pci.devices.items()
                if device.binding.vgpu_type
            }

    def vgpu_params(self, device: str) -> str | None:
        """Return NVIDIA's parameters of an mdev or a VF. Any other device has None."""
        bus = 'pci' if ':' in device else 'mdev'
        path = pathlib.Path(self.sysfs_root, 'bus', bus, 'devices', device)
        path /= 'nvidia/vgpu_params'
        with self._lock:
            return path.read_text().strip() if path.exists() else None

    def is_held(self, device: str) -> bool:
        with self._lock:
            return self._holds.is_held(device.lower())

    # What libvirt, QEMU and the operator do

    def write(self, path: str | os.PathLike[str], text: str) -> None:
        """Write to an attribute. The path may be relative to ``sysfs_root``."""
        with self._lock:
            self._store(self._resolve(path), text)

    def create_mdev(self, parent_address: str, type_id: str, uuid: str) -> None:
        types = f'class/mdev_bus/{parent_address}/mdev_supported_types'
        self.write(f'{types}/{type_id}/create', uuid)

    def remove_mdev(self, uuid: str) -> None:
        """Remove an mdev. This blocks while it is held."""
        self.write(f'bus/mdev/devices/{uuid.lower()}/remove', '1')

    def set_vgpu_type(self, address: str, type_id: str | int) -> None:
        """Create a vGPU on a vendor VFIO VF, or with 0 destroy it."""
        self.write(f'bus/pci/devices/{address}/nvidia/current_vgpu_type', str(type_id))

    def set_vfs(self, address: str, count: int) -> None:
        self.write(f'bus/pci/devices/{address}/sriov_numvfs', str(count))

    def bind(self, address: str, driver: str | None) -> None:
        """Move a function to a driver, or off its own. This blocks while it is held."""
        with self._lock:
            device = self._device(address)
            current = device.describe().driver
            if driver == current:
                return
            own = device.spec.own_driver
            is_own = own is not None and own.name == driver
            override = f'{device.path}/driver_override'
            self._store(override, '\n' if is_own or driver is None else driver)
            if current:
                self._store(f'{pci.BUS}/drivers/{current}/unbind', address)
            if driver:
                self._pci.load_driver(driver)
                self._store(f'{pci.BUS}/drivers/{driver}/bind', address)

    def hold(
        self,
        device: str,
        pid: int | None = None,
        name: str = 'qemu-system-x86',
        descriptors: vfio.Descriptors = 'both',
    ) -> vfio.Holder:
        """Open an mdev or a function through VFIO.

        Without a ``pid`` the holder is a new process, the first being 4242. One
        process may hold several devices of a group. ``descriptors`` says which
        it keeps open; the group's alone does not block a removal.

        :raises OSError: EBUSY if the group is another process's. EPERM if it is
            not viable, or the function is not on VFIO. ENODEV if there is no such
            device.
        """
        device = device.lower()
        with self._lock:
            child = self._mdevs.mdevs().get(device)
            function = (
                self._pci.devices.get(child.parent) if child else self._device(device)
            )
            card = function and (function.physfn or function)
            if card and (card.is_dead or card.address in self.unopenable):
                raise tree.error(errno.EIO)
            return self._holds.open(device, pid, name, descriptors)

    def hold_node(
        self, node: str, pid: int | None = None, name: str = 'app'
    ) -> vfio.Holder:
        """Have a host process open a device node, such as ``/dev/dfl-port.0``."""
        with self._lock:
            return self._holds.open_node(node, pid, name)

    def hide_processes(self, *, host_proc: bool = False) -> None:
        """Show ``proc`` as a container with its own PID namespace sees it.

        :param host_proc: The host's is mounted on ``host/proc`` as well.
        """
        with self._lock:
            if host_proc:
                shutil.copytree(self.folder / 'proc', self.folder / 'host/proc', True)
            for name in filter(str.isdigit, os.listdir(self.folder / 'proc')):
                self._files.remove(f'/proc/{name}')
            self._files.put('/proc/1', {'comm': 'dumb-init', 'fd': {}})

    def set_hostname(self, name: str) -> None:
        """Set ``proc/sys/kernel/hostname``, which starts as ``localhost``."""
        with self._lock:
            self._files.put('/proc/sys/kernel/hostname', name)

    # The code under test

    def intercept_writes(self) -> AbstractContextManager[None]:
        """Make ``attribute.write`` under this machine act as the kernel does."""
        return _writes.intercept(self._intercept)

    def intercept_events(self) -> AbstractContextManager[object]:
        """Make the watchers that start in this process hear this machine."""
        return _uevents.intercept_events(lambda: _uevents.Uevents(self.folder))

    def intercept_libraries(self) -> AbstractContextManager[None]:
        """Make NVML and Fabric Manager's library act on this machine."""
        return _libraries.intercept_libraries(lambda: self)

    @contextlib.contextmanager
    def losing_events(self) -> Iterator[None]:
        """Drop uevents meanwhile, as in an overflow: listeners then get ENOBUFS."""
        before, self.sends_events = self.sends_events, False
        try:
            yield
        finally:
            self.sends_events = before
            self._files.announce_loss()

    def fail_writes(
        self,
        target: str | os.PathLike[str],
        errno: int,
        times: int | None = None,
        text: str | None = None,
    ) -> _writes.Fault:
        """Make writes fail, those of this machine's own methods included.

        :param target: The path of an attribute or a folder, or whole components
            of one: an address, ``'create'``, ``f'{uuid}/remove'``.
        :param times: How many fail. By default all do, until cancelled.
        :param text: Catch only the writes of this value, such as ``'0'``.
        """
        return self._add_fault(target, errno, times, text)

    def ignore_writes(
        self,
        target: str | os.PathLike[str],
        times: int | None = None,
        text: str | None = None,
    ) -> _writes.Fault:
        """Make writes succeed and do nothing. See fail_writes()."""
        return self._add_fault(target, None, times, text)

    def corrupt(self, path: str | os.PathLike[str], text: str | None) -> None:
        """Make an attribute read wrongly, or with None go missing.

        That lasts until the kernel next sets it. The path may be relative to
        ``sysfs_root``.
        """
        folder, name = os.path.split(path)
        with self._lock:
            resolved = f'{self._resolve(folder)}/{name}'
            if text is None:
                self._files.remove(resolved)
            else:
                self._files.set_text(resolved, text)

    def _name_the_boot(self) -> None:
        boot = uuid.UUID(bytes=os.urandom(16))
        self._files.put('/proc/sys/kernel/random/boot_id', str(boot))

    def _nvidia_gpus(self) -> dict[str, nvidia_gpu.Gpu]:
        return {
            card.address: card.managed
            for card in self._cards
            if isinstance(card.managed, nvidia_gpu.Gpu)
            and self._pci.devices[card.address].describe().driver == 'nvidia'
        }

    def _device(self, address: str) -> pci.Device:
        if address not in self._pci.devices:
            raise OSError(errno.ENODEV, os.strerror(errno.ENODEV), address)
        return self._pci.devices[address]

    def _power_on(self, card: _card.Card, rebooted: bool) -> None:
        for spec in card.functions:
            if spec.address in self._pci.devices:
                raise ValueError(f'There is already a function at {spec.address}')
        try:
            for spec in card.functions:
                device = self._pci.add(spec)
                if spec.sriov and (spec.sriov.persistent or not rebooted):
                    self._pci.add_vfs(device, spec.sriov.enabled)
        except Exception:
            self._power_off(card)
            raise

    def _power_off(self, card: _card.Card) -> None:
        for spec in reversed(card.functions):
            if device := self._pci.devices.get(spec.address):
                self._pci.remove(device)

    def _resolve(self, path: str | os.PathLike[str]) -> str:
        resolved = self._files.resolve(os.path.join(self.sysfs_root, path))
        if resolved is None:
            raise ValueError(f'{path} is not under {self.folder}')
        return resolved

    def _add_fault(
        self,
        target: str | os.PathLike[str],
        code: int | None,
        times: int | None,
        text: str | None,
    ) -> _writes.Fault:
        with self._lock:
            is_path = os.path.exists(os.path.join(self.sysfs_root, target))
            if is_path or os.path.isabs(target):
                target = self._resolve(target)
            self._faults.append(_writes.Fault(os.fspath(target), code, times, text))
            return self._faults[-1]

    def _intercept(self, real_path: str, text: str) -> bool:
        with self._lock:
            path = self._files.resolve(real_path)
            if path is None:
                return False
            write = _writes.Write(path, text)
            self.writes.append(write)
            try:
                self._store(path, text)
            except OSError as error:
                write.errno = error.errno
                raise
            return True

    def _store(self, path: str, text: str) -> None:
        store = self._files.open_for_writing(path)
        fault = next((f for f in self._faults if f.matches(path, text)), None)
        if fault:
            fault.hits += 1
            if fault.errno is not None:
                raise tree.error(fault.errno)
        elif text:
            # A write of no bytes never reaches the attribute.
            store(text)
