"""Creates and destroys the partitions of claimed devices, and records them."""

from collections.abc import Callable, Iterator, Sequence
import contextlib
import dataclasses

from oslo_concurrency import lockutils
from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.devices.vgpu import VgpuKind
from accel_lifecycle.host import pci
from accel_lifecycle.inventory import layouts
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.inventory.discovery import Discovery, layout_key
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.offer import Identity
from accel_lifecycle.model.partition import Layout, Partition
from accel_lifecycle.state.layouts import Key

LOG = logging.getLogger(__name__)


class PartitionFailed(errors.DeviceError):
    """Says that the card is at fault, so no other of its VFs would do better."""


class Partitions:
    """Takes one step at a time on a card, since its driver places each vGPU."""

    def __init__(self, inventory: HostInventory) -> None:
        self._inventory = inventory
        self._layouts, self._drivers = inventory.layouts, inventory.partition_drivers
        self._locks = lockutils.Semaphores()
        # The partitions that last for one start, and on which no guest has started yet.
        self._unused: set[Partition] = set()
        self._needs_instances: dict[Identity, bool] = {}

    @property
    def is_polled(self) -> bool:
        drivers = (
            self._drivers.get(s.partitioning) for s in self._inventory.settings.specs
        )
        return any(driver.is_polled for driver in drivers if driver)

    def refresh(self, scan: Discovery | None = None, *, polled: bool = False) -> bool:
        """Read the layouts, enable what is off, and return whether any has changed."""
        before = self._layouts.read()
        scan = scan or self._inventory.discovery()
        claimed = (partition.key for partition in self._claimed().values())
        fixed = () if polled else self._of_fixed_cards(scan)
        needed = dict.fromkeys([*scan.partitioned(), *claimed, *fixed])
        for key in {**before, **needed}:
            driver, lock = self._drivers.get(key[0]), self._locks.get(str(key))
            # Whoever has the lock reads the layout before letting go.
            if (
                driver
                and (driver.is_polled or not polled)
                and lock.acquire(blocking=False)
            ):
                try:
                    with logged(f'read the layout of {key[1]}'):
                        if key in needed:
                            self._read(key)
                        elif driver.disable(before[key]):
                            self._layouts.put(key, None)
                finally:
                    lock.release()
        return self._layouts.read() != before

    def read_for(self, device: Device) -> Layout | None:
        """Read and return the layout that has the device's partition."""
        if device.partition is None:
            return None
        with self._locks.get(str(device.partition.key)):
            return self._read(device.partition.key)

    def exists(self, device: Device) -> bool:
        """Return whether the device's partition existed at the last reading."""
        if device.partition is None:
            return True
        layout = self._layouts.read().get(device.partition.key)
        if layout and device.type_id:
            return layout.partition_of(device.key) == device.partition
        return bool(layout and layout.has(device.partition))

    def prepare(
        self,
        device: Device,
        make: Callable[[], None],
        amend: Callable[[Partition], None],
        *,
        is_new: bool,
    ) -> None:
        """Create the partition, and then ``make`` the device.

        :param amend: records in the claim that the device is to be elsewhere.
        :param is_new: its server could still go elsewhere. An old guest may have a
            foreign partition instead, since it has no other way to start.
        """
        if device.partition is None:
            return make()
        key = device.partition.key
        driver = self._drivers[key[0]]
        with self._locks.get(str(key)):
            with _blaming_the_card():
                before = self._read(key)
                if before.fault:
                    raise errors.DeviceError(before.fault)
            foreign = [
                active.partition
                for active in before.active_partitions
                if active.partition not in before.made and active.vgpus != (device.key,)
            ]
            try:
                with _blaming_the_card():
                    partition = self._free_partition(
                        device, device.partition, before, foreign, is_new=is_new
                    )
                if partition != device.partition:
                    amend(partition)
                if partition not in foreign:
                    made = tuple(dict.fromkeys([*before.made, partition]))
                    self._layouts.put(key, dataclasses.replace(before, made=made))
                    with _blaming_the_card():
                        driver.create(partition)
                    if driver.lasts_one_start and is_new:
                        self._unused.add(partition)
                make()
                with _blaming_the_card():
                    driver.place(device, partition, self._read(key))
                    found = self._read_back(
                        device, partition, foreign if is_new else ()
                    )
                    if found != partition:
                        self._destroy(partition)
                if found != partition:
                    amend(found)
            finally:
                self._read_after(key)

    def adopt(self, theirs: Layout) -> None:
        """Take the partitions and the mode that another process has made as ours."""
        key = theirs.partitioning, theirs.name
        with self._locks.get(str(key)):
            own = self._read(key) if key in self._layouts.read() else theirs
            if own.boot == theirs.boot:
                made = tuple(dict.fromkeys([*own.made, *theirs.made]))
                self._layouts.put(key, dataclasses.replace(own, made=made))

    def lasts_one_start(self, device: Device) -> bool:
        driver = device.partition and self._drivers.get(device.partition.partitioning)
        return bool(driver and driver.lasts_one_start)

    def reactivate(self, device: Device) -> None:
        """Make the partition of a stopped guest anew, if a guest has used it.

        One that is foreign, or that the driver does not undo, stays as it is.
        """
        assert device.partition
        partition, key = device.partition, device.partition.key
        with self._locks.get(str(key)):
            if partition in self._unused:
                self._unused.remove(partition)
                return
            if (layout := self._read(key)).fault or partition not in layout.made:
                return
            try:
                self._drivers[key[0]].destroy(partition)
            except errors.Error as error:
                LOG.warning('%s keeps its old partition: %s', device, error)
                return
            try:
                self._drivers[key[0]].create(partition)
            finally:
                self._read_after(key)

    def release(self, device: Device, remove: Callable[[], None]) -> None:
        """``remove`` the device, and destroy its partition if that is empty then."""
        if device.partition is None:
            return remove()
        with self._locks.get(str(key := device.partition.key)):
            try:
                remove()
                self._read(key)
                self._destroy(device.partition)
            finally:
                self._read_after(key)

    def _of_fixed_cards(self, discovery: Discovery) -> Iterator[Key]:
        """Yield the layouts that are read only to count the operator's instances."""
        specs = [
            spec
            for spec in self._inventory.settings.specs
            if spec.partitioning == 'fixed' and spec.vgpu_types
            if not spec.max_instances
        ]
        known = self._needs_instances
        for card in discovery.cards.values() if specs else ():
            # The card's offer says what is wrong with it.
            with contextlib.suppress(errors.Error):
                if card.spec not in specs or not card.function.vfs:
                    continue
                if (identity := card.function.identity) not in known:
                    kind = discovery.kind_of(card)
                    known[identity] = isinstance(kind, VgpuKind) and (
                        kind.needs_instances(card)
                    )
                if known[identity]:
                    yield layout_key(card)

    def _claimed(self) -> dict[str, Partition]:
        """Return the partitions of the claimed devices, by each device's key."""
        devices = (claim.device for claim in self._inventory.ledger.readable().claims)
        return {each.key: each.partition for each in devices if each.partition}

    def _read(self, key: Key) -> Layout:
        discovery, driver = self._inventory.discovery(), self._drivers[key[0]]
        old = self._layouts.read().get(key)
        try:
            cards = [discovery.bus[PciAddress.parse(key[1])]]
        except ValueError:
            cards = discovery.partitioned().get(key, [])
        claimed = [each for each in self._claimed().values() if each.key == key]
        new = layouts.read(driver, key, old, cards, claimed)
        if driver.can_enable(new) and not self._has_old_use(cards):
            try:
                driver.enable(new)
                new = layouts.read(driver, key, new, cards)
            except errors.Error as error:
                new = dataclasses.replace(new, fault=str(error))
        if new.fault and not (old and old.fault == new.fault):
            LOG.warning('%s cannot be partitioned: %s', key[1], new.fault)
        self._layouts.put(key, new)
        return new

    def _has_old_use(self, cards: Sequence[pci.Function]) -> bool:
        """Return whether a claim with no partition has a VF, which a reboot hides."""
        names = {each.name for card in cards for each in card.vfs}
        with contextlib.suppress(errors.StateError):
            claims = self._inventory.ledger.read().claims
            return any(
                c.device.parent in names and not c.device.partition for c in claims
            )
        return bool(names)

    def _read_after(self, key: Key) -> None:
        """Read the layout, and the others that a polled driver may have changed."""
        self._read(key)
        if self._drivers[key[0]].is_polled:
            self.refresh(polled=True)

    def _free_partition(
        self,
        device: Device,
        own: Partition,
        layout: Layout,
        foreign: Sequence[Partition],
        *,
        is_new: bool,
    ) -> Partition:
        """Return its own partition, or a free one if a script has taken those cells."""
        # Only a vGPU can change its partition.
        type_id = device.type_id.removeprefix('nvidia-') or None
        sizes = (each for each in layout.partition_sizes if each.type_id == type_id)
        size = next((each for each in sizes if own in each.partitions), None)
        if size is None:
            if is_new and own in foreign:
                raise errors.DeviceError(
                    f'Someone else has just made the partition of {device}. Try again.'
                )
            return own
        # One whose cells have been taken must move, and so holds none.
        others = {
            key: partition
            for key, partition in self._claimed().items()
            if partition.key == own.key
            and not any(
                p.partition != partition
                and p.partition.overlaps(partition)
                and p.vgpus != (device.key,)
                for p in layout.active_partitions
            )
        }
        others |= {
            key: active.partition
            for active in layout.active_partitions
            for key in active.vgpus
        }
        others.pop(device.key, None)
        idle = (each.partition for each in layout.active_partitions if not each.vgpus)
        blocked = {*others.values(), *idle}

        def is_open(partition: Partition) -> bool:
            return (
                not any(map(partition.overlaps, blocked - {partition}))
                and list(others.values()).count(partition) < size.shares
                and not (is_new and partition in foreign)
            )

        if free := list(filter(is_open, size.partitions)):
            return min(free, key=lambda each: (each != own, each in foreign))
        raise errors.DeviceError(
            f'{layout.name} has no slot left for {device}. Run "accel-lifecycle '
            'status" on the host, and remove what has taken it.'
        )

    def _read_back(
        self, device: Device, partition: Partition, barred: Sequence[Partition]
    ) -> Partition:
        """Return the partition that the driver has really put the device on."""
        layout = self._read(partition.key)
        if layout.fault:
            raise errors.DeviceError(layout.fault)
        found = layout.partition_of(device.key) if device.type_id else partition
        if found is None or found not in layout.partitions:
            raise errors.DeviceFault(
                f'The driver does not show where {device} is. Upgrade it, or use '
                'another partitioning.'
            )
        if found != partition and found in barred:
            layout = dataclasses.replace(layout, is_steerable=False)
            self._layouts.put(partition.key, layout)
            raise errors.DeviceError(
                f'The driver put {device} on a foreign partition. Remove '
                'those that "accel-lifecycle audit" lists.'
            )
        return found

    def _destroy(self, partition: Partition) -> None:
        """Destroy a partition of ours, unless another guest's vGPU is still on it."""
        layout = self._layouts.read()[partition.key]
        sharers = [k for k in self._claimed() if layout.partition_of(k) == partition]
        if partition in layout.made and (layout.fault or not sharers):
            self._drivers[partition.partitioning].destroy(partition)


@contextlib.contextmanager
def _blaming_the_card() -> Iterator[None]:
    try:
        yield
    except errors.Error as error:
        # Whether it was overdue decides if it is tried again.
        raise PartitionFailed(str(error)) from error.__cause__ or error
