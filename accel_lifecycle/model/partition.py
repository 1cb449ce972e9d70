"""Describes the partitions of a card or a bundle. These fields are a file's format."""

from collections.abc import Iterable, Mapping
import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class Partition:
    """One of the driver's legal placements."""

    partitioning: str
    #: The card's address, or the bundle's name.
    layout: str
    #: The driver's: a placement id, a MIG profile's id, or a partition's.
    number: int
    #: Slots of memory, MIG's memory slices, or module ids.
    cells: tuple[int, ...]

    @property
    def key(self) -> tuple[str, str]:
        """Return the key of its layout."""
        return self.partitioning, self.layout

    def overlaps(self, other: 'Partition') -> bool:
        return not {*self.cells}.isdisjoint(other.cells)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PartitionSize:
    """One size in the driver's table. No two of its partitions overlap."""

    #: The vGPU type's name, or the partition's resource class.
    name: str
    #: NVIDIA's number for a vGPU type.
    type_id: str = ''
    partitions: tuple[Partition, ...]
    #: How many devices share one partition.
    shares: int = 1
    #: How many the empty card holds. That can be fewer than there are partitions.
    total: int

    @classmethod
    def of(
        cls,
        name: str,
        partitions: Iterable[Partition],
        *,
        type_id: str = '',
        shares: int = 1,
        most: int = 0,
    ) -> 'PartitionSize':
        """Return the size, keeping only the first of partitions that overlap.

        :param most: how many of the partitions can exist at once, if not all.
        """
        apart: list[Partition] = []
        for partition in partitions:
            if not any(map(partition.overlaps, apart)):
                apart.append(partition)
        total = shares * min(len(apart), most or len(apart))
        return cls(
            name=name,
            type_id=type_id,
            partitions=tuple(apart),
            shares=shares,
            total=total,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActivePartition:
    """A partition that exists, whoever created it."""

    partition: Partition
    #: What the vendor's tools call it.
    name: str
    #: The driver's id for it, where that is not the partition's number.
    id: int = 0
    #: The keys of the vGPUs on it.
    vgpus: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    partitioning: str
    name: str
    #: The kernel's id of the boot, and the card's product id, when it was last read.
    boot: str = ''
    product_id: str = ''
    partition_sizes: tuple[PartitionSize, ...] = ()
    #: The partitions of those sizes that the driver no longer lists.
    gone: tuple[Partition, ...] = ()
    active_partitions: tuple[ActivePartition, ...] = ()
    #: The partitions that we have created, or are about to. No other is destroyed.
    made: tuple[Partition, ...] = ()
    #: By address, the module id that each GPU of a board was seen to have, or else 0.
    modules: Mapping[str, int] = dataclasses.field(default_factory=dict)
    #: Why NVML did not tell one of those.
    modules_fault: str = ''
    #: False once the driver has put a vGPU on a foreign partition, whatever we asked.
    is_steerable: bool = True
    #: Why no partition can be created now.
    fault: str = ''

    @property
    def partitions(self) -> list[Partition]:
        """Return the driver's whole table."""
        return [each for size in self.partition_sizes for each in size.partitions]

    @property
    def cells(self) -> list[int]:
        return sorted({cell for each in self.partitions for cell in each.cells})

    def partition(self, number: int, cells: Iterable[int]) -> Partition:
        return Partition(
            partitioning=self.partitioning,
            layout=self.name,
            number=number,
            cells=tuple(sorted(cells)),
        )

    def has(self, partition: Partition) -> bool:
        return any(active.partition == partition for active in self.active_partitions)

    def partition_of(self, vgpu: str) -> Partition | None:
        homes = (a.partition for a in self.active_partitions if vgpu in a.vgpus)
        return next(homes, None)
