"""Puts the cards of one lease through every check."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses
import functools
import os
import subprocess
import time

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Card
from accel_lifecycle.host import nvml_calls, sysfs
from accel_lifecycle.inventory import resettable, usage
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.device import Device
from accel_lifecycle.selftest.subjects import Subject
from accel_lifecycle.selftest.workbench import Workbench
from accel_lifecycle.state.leases import GUEST
from accel_lifecycle.state.selftest_results import Check, Outcome, Result

#: Seconds for the firmware to find its devices, and for a driver to take a card back.
SETTLE = 2.0
#: Seconds for Fabric Manager to start, and to give up on its list of partitions.
FABRIC_TIMEOUT = 120.0
_NVML_CALLS, _NVML_SECONDS = 30, 1.0
_RESTART = 'systemctl', 'restart', 'nvidia-fabricmanager'
_WORKLOADS = {
    'mig': ' Run CUDA in a guest to see whether the vGPU accepts its compute instance.',
    'nvswitch': ' Run CUDA in a guest to see whether the NVLinks survive a reboot '
    'from inside.',
}


class _NotChecked(Exception):
    """Says why a check cannot be made."""


@dataclasses.dataclass
class Trial:
    """Each of its checks returns what it saw, or raises.

    :param progress: is told of each step, and may raise to end the run there.
    """

    subject: Subject
    bench: Workbench
    progress: Callable[[str], None]
    may_restart_fabric: bool
    results: list[Result] = dataclasses.field(default_factory=list)

    def run(self) -> list[Result]:
        whole = Result(
            card=self.subject.address, check=Check.OFFER, outcome=Outcome.PASSED
        )
        if not self._check(whole, Check.OFFER, self._offer):
            return self.results
        for capacity in self.bench.inventory.capacity():
            assert capacity.slot_map
            row = dataclasses.replace(whole, card=capacity.card)
            for size in capacity.slot_map.totals:
                if not self._try_size(dataclasses.replace(row, size=size)):
                    return self.results
        lead = self.subject.cards[0]
        if lead.spec.partitioning in ('mixed', 'mig'):
            self._check(whole, Check.PLACEMENT, self._placement)
        if lead.spec.partitioning == 'nvswitch':
            self._check(whole, Check.FABRIC_RESTART, self._fabric_restart)
        if self.bench.inventory.discovery().bus[lead.address].driver == 'nvidia':
            self._check(whole, Check.NVML_SPEED, self._nvml_speed)
            self._check(whole, Check.NVML_LEAKS, self._nvml_leaks)
        for card in self.subject.cards:
            if card.spec.reset and any(r.check is Check.START for r in self.results):
                row = dataclasses.replace(whole, card=card.function.name)
                self._check(row, Check.RESET, functools.partial(self._reset, card))
        self._check(whole, Check.WORKLOAD, self._workload)
        return self.results

    def _check(self, row: Result, check: Check, run: Callable[[], str | None]) -> bool:
        """Record the outcome of one check, and return whether it has passed."""
        self.progress(' '.join(filter(None, (row.card, row.size, check))))
        try:
            outcome, detail = Outcome.PASSED, run() or ''
        except (_NotChecked, errors.DeviceBusy) as error:
            outcome, detail = Outcome.NOT_CHECKED, str(error)
            # With a guest of ours on the card, nobody else can be what is in the way.
            if check not in (Check.OFFER, Check.CREATE) and isinstance(
                error, errors.Error
            ):
                outcome = Outcome.FAILED
        except errors.Error as error:
            outcome, detail = Outcome.FAILED, str(error)
        self.results.append(
            dataclasses.replace(row, check=check, outcome=outcome, detail=detail)
        )
        return outcome is Outcome.PASSED

    def _offer(self) -> str:
        bench = self.bench
        bench.set_up()
        if not (found := bench.inventory.capacity()):
            raise errors.DeviceMissing('It has left the bus. Check the kernel log.')
        for each in found:
            if not (each.offer and each.slot_map and each.allocatable):
                raise errors.DeviceError(each.reason)
            kind = bench.inventory.kinds[each.offer.kind]
            if why := kind.why_too_old(bench.guests.version()):
                raise errors.HypervisorError(why)
        return "The driver reports the card's capacity."

    # Each size

    def _try_size(self, row: Result) -> bool:
        """Take one size through its life, and return whether the card is as before."""
        card, size, made = row.card, row.size, list[Device]()
        before, drivers = self.bench.capacity(card), self._drivers()
        units = before.offer.units if before.offer else ()
        type_ids = (unit.type_id for unit in units if unit.resource_class == size)
        row = dataclasses.replace(row, type_id=next(type_ids, ''))
        room = _room(before).get(size, 0)

        def create() -> None:
            if not room:
                raise _NotChecked(before.reason)
            made.append(self.bench.create(card, size))

        def fill() -> str:
            try:
                while len(made) < room:
                    self.progress(f'{card} {size} {Check.FILL}: {len(made)} of {room}')
                    create()
            except errors.Error as error:
                raise errors.DeviceError(
                    f'The card took {len(made)} of the {room} that it offers. {error}'
                ) from error
            return f'The card holds {room}.'

        if self._check(row, Check.CREATE, create):
            (device,) = made
            row = dataclasses.replace(row, functions=len(device.functions))
            if self._check(row, Check.START, lambda: self._start(device)):
                self._check(row, Check.REBOOT, self._reboot)
                self._check(row, Check.DRIVER, lambda: self._driver(device))
            self._check(row, Check.FILL, fill)
        elif not self.bench.inventory.ledger.read().claims:
            return True
        return self._check(row, Check.RELEASE, lambda: self._release(before, drivers))

    def _start(self, device: Device) -> None:
        hostdevs = self.bench.inventory.kind_of(device).hostdevs(device)
        self.bench.guests.start(GUEST, [device.uuid] if device.uuid else [], hostdevs)
        self._check_still_runs()

    def _reboot(self) -> None:
        self.bench.guests.reset(GUEST)
        self._check_still_runs()

    def _check_still_runs(self) -> None:
        time.sleep(SETTLE)
        if not usage.is_running(self.bench.guests, GUEST):
            raise errors.HypervisorError(
                "The guest has ended by itself. Look in libvirt's log of the domain "
                'accel-lifecycle-selftest.'
            )

    def _driver(self, device: Device) -> None:
        """Check what the driver says of a device whose guest runs and has rebooted."""
        bench = self.bench
        if not bench.inventory.kind_of(device).is_prepared(device):
            raise errors.DeviceError(
                f'The driver no longer shows {device}. Check the kernel log.'
            )
        if (layout := bench.partitions.read_for(device)) and layout.fault:
            raise errors.DeviceError(layout.fault)
        if not bench.partitions.exists(device):
            raise errors.DeviceError(
                f'The partition of {device} has moved or ended under its guest. Use '
                'another partitioning, or a newer driver.'
            )
        bench.check_health()

    def _release(self, before: Capacity, drivers: dict[str, str]) -> None:
        bench = self.bench
        bench.release()
        retries.wait_until(
            lambda: drivers.items() <= self._drivers().items(), 5 * SETTLE
        )
        for name, driver in sorted(drivers.items() - self._drivers().items()):
            raise errors.DeviceError(
                f'{name} has not returned to the driver {driver}. Check the kernel log.'
            )
        bench.check_health()
        after = bench.capacity(before.card)
        for size, had in _room(before).items():
            if (has := _room(after).get(size, 0)) < had:
                raise errors.DeviceError(
                    f'The empty card had room for {had} {size}, and now has room for '
                    f'{has}. {after.reason}'
                )

    def _drivers(self) -> dict[str, str]:
        functions = self.bench.inventory.discovery().bus.named(
            [*self.subject.functions]
        )
        return {each.name: each.driver for each in functions if each.driver}

    # The whole card

    def _placement(self) -> str:
        """Ask the driver to move one vGPU to where another has just been."""
        bench, card = self.bench, self.subject.address
        slot_map = bench.capacity(card).slot_map
        sizes = [
            size
            for size, slots in (slot_map.free.items() if slot_map else ())
            if slot_map
            and slot_map.room(size) > 1 + max((s.share for s in slots), default=0)
        ]
        if not sizes:
            raise _NotChecked('None of its sizes has two places on the card.')
        with self._releasing():
            try:
                first = other = bench.create(card, sizes[-1])
                while other.partition == first.partition:
                    other = bench.create(card, sizes[-1])
            except errors.Error as error:
                raise _NotChecked('Two vGPUs could not be made for it.') from error
            # Its partition stays until its claim ends, which is after the first's.
            bench.inventory.kind_of(other).release(other, bench.guests)
            layout, wanted = bench.partitions.read_for(first), other.partition
            assert layout and wanted
            driver = bench.inventory.partition_drivers[wanted.partitioning]
            driver.place(first, wanted, layout)
            layout = bench.partitions.read_for(first)
            if not (layout and layout.partition_of(first.key) == wanted):
                raise errors.DeviceError(
                    'The driver does not let a vGPU be placed. Guests work, but the '
                    'card fragments sooner. Try a newer driver.'
                )
        return 'The driver places a vGPU as requested.'

    def _fabric_restart(self) -> str:
        if not self.may_restart_fabric:
            raise _NotChecked(
                'To see a partition outlast a restart of Fabric Manager, add '
                '--restart-fabric-manager.'
            )
        bench = self.bench
        (board,) = bench.inventory.capacity()
        with self._releasing():
            device = bench.create(board.card, next(iter(_room(board))))
            with _running(_RESTART) as command:

                def fault() -> str:
                    # This is also what gives a waiting Fabric Manager its list.
                    is_done = command.poll() is not None
                    layout = bench.partitions.read_for(device)
                    return (layout and layout.fault) or 'It hangs.' * (not is_done)

                retries.wait_until(lambda: not fault(), FABRIC_TIMEOUT)
                if why := fault():
                    raise errors.DeviceError(
                        f'Fabric Manager has not come back from its restart. {why}'
                    )
            if command.returncode:
                raise _NotChecked(
                    f'"{" ".join(_RESTART)}" has failed. Run it yourself.'
                )
            if not bench.partitions.exists(device):
                raise _NotChecked(
                    'Fabric Manager has started afresh, which ends the links of every '
                    'guest. Set FABRIC_MODE_RESTART=1 in fabricmanager.cfg.'
                )
        return 'A partition has outlasted a restart of Fabric Manager.'

    def _nvml_speed(self) -> str:
        self._call_nvml(1)
        began = time.monotonic()
        self._call_nvml(5)
        seconds = (time.monotonic() - began) / 5
        if seconds > _NVML_SECONDS:
            raise errors.DeviceError(
                f'A call takes {seconds:.1f} s, and a boot on a partitioned card makes '
                'about a dozen. Try nvidia-persistenced, unless guests get whole cards.'
            )
        return f'A call takes {seconds:.2f} s.'

    def _nvml_leaks(self) -> str:
        self._call_nvml(1)
        before = len(os.listdir('/proc/self/fd'))
        self._call_nvml(_NVML_CALLS)
        if (leaked := len(os.listdir('/proc/self/fd')) - before) >= _NVML_CALLS // 3:
            raise errors.DeviceError(
                f'{_NVML_CALLS} calls have left {leaked} descriptors open. Upgrade the '
                'driver, or restart nova-compute and watch now and then.'
            )
        return f'{_NVML_CALLS} starts and stops of NVML leak no file descriptors.'

    def _call_nvml(self, times: int) -> None:
        nvml = self.bench.inventory.control.nvml
        try:
            for _ in range(times):
                nvml.call(nvml_calls.recovery_action, self.subject.address)
        except errors.DeviceError as error:
            if isinstance(error.__cause__, TimeoutError):
                raise
            raise _NotChecked(str(error)) from error

    def _reset(self, card: Card) -> str:
        assert card.spec.reset
        inventory, later = self.bench.inventory, 'before the next guest'
        if not card.spec.reset.pci:
            raise _NotChecked(f'nova-compute runs its image or program {later}.')
        functions = resettable.functions(inventory.discovery(), card.function.name)
        if not (able := [each for each in functions if each.has('reset')]):
            raise errors.DeviceError(
                f'The kernel has no way to reset it. Use another reset in {card.spec}'
            )
        for each in able:
            inventory.control.reset(each.address)
        self.bench.check_health()
        method = (sysfs.read_optional(f'{able[0].path}/reset_method') or '').split()
        if method[:1] in (['flr'], ['af_flr']):
            return (
                'It answers after a function reset, which VFIO does anyway. For a bus '
                'reset, write bus to its reset_method.'
            )
        return f'It answers after a reset{"".join(f" by {m}" for m in method[:1])}.'

    def _workload(self) -> None:
        raise _NotChecked(
            "The test guest has no vendor's driver, so no program was run on the card."
            + _WORKLOADS.get(self.subject.cards[0].spec.partitioning, '')
        )

    @contextlib.contextmanager
    def _releasing(self) -> Iterator[None]:
        try:
            yield
        finally:
            # What stays is tried again, and reported, when the lease ends.
            with contextlib.suppress(errors.Error):
                self.bench.release()


def _room(capacity: Capacity) -> dict[str, int]:
    slot_map = capacity.slot_map
    return {size: slot_map.room(size) for size in slot_map.totals} if slot_map else {}


@contextlib.contextmanager
def _running(command: Sequence[str]) -> Iterator['subprocess.Popen[bytes]']:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise _NotChecked(f'{command[0]} cannot be run: {error.strerror}.') from error
    with child:
        try:
            yield child
        finally:
            child.kill()
