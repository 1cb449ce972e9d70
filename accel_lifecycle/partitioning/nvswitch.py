"""``nvswitch``: each guest of an HGX board has one of Fabric Manager's partitions."""

import collections
from collections.abc import Iterator, Sequence
import contextlib
import dataclasses

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Card, Host
from accel_lifecycle.host import fabric_manager, gpu_links, nvml_calls, pci
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause, HoldBack
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.offer import Handle, ProviderOffer
from accel_lifecycle.model.partition import (
    ActivePartition,
    Layout,
    Partition,
    PartitionSize,
)
from accel_lifecycle.model.slots import Slot
from accel_lifecycle.partitioning import base, cards, table


class NvswitchBoard(cards.Cards):
    """A bundle of whole GPUs, which go to guests only in the driver's sets."""

    def combine(self, offers: base.Offers, address: PciAddress) -> ProviderOffer:
        offer, card = super().combine(offers, address), offers[0][0]
        if offer.withheld:
            return offer
        try:
            if gpu_links.is_before_hopper(card.function):
                raise errors.DeviceError(
                    f'{gpu_links.BEFORE_HOPPER} Give one guest the GPUs and the '
                    f'switches as a bundle, in place of {card.spec}'
                )
            layout = _own_part(card.neighbours.layout(card), [c for c, _ in offers])
        except errors.Error as error:
            return cards.withheld(offer.address, offer, str(error))
        sizes = [
            dataclasses.replace(size, total=card.spec.capped(size.total))
            for size in layout.partition_sizes
        ]
        return dataclasses.replace(
            offer,
            resource_class=sizes[0].name,
            total=sizes[0].total,
            handles=tuple(Handle.of_slot(address, n) for n in range(len(layout.cells))),
            free=0 if layout.fault else offer.free,
            layout=layout,
            partition_sizes={size.name: size for size in sizes},
        )

    def assess(self, offer: ProviderOffer, facts: base.Facts) -> Capacity:
        assert offer.layout
        parts = {str(part.address): part for part in offer.parts}
        modules = offer.layout.modules
        # The empty name is that of any GPU whose module id is not known.
        out, reasons = {''}, []
        for address, part in parts.items():
            users, why = cards.users_of(part, offer, facts)
            if part.withheld or any(
                c.device.card != str(offer.address) or not c.device.partition
                for c in users
            ):
                out.add(address)
            reasons += why
        if unknown := why_unknown(offer):
            reasons.append(HoldBack(Cause.UNUSABLE, unknown))
        away = sorted(a for a in modules.keys() - parts.keys() if modules[a])
        reasons += base.listing(
            Cause.MISSING, 'GPUs have left the bus or the bundle', away
        )
        gone = [str(each.number) for each in offer.layout.gone]
        reasons += base.listing(
            Cause.UNUSABLE, 'Fabric Manager has withdrawn partitions', gone
        )
        slots, most = self.slots(offer), len(offer.handles)
        return table.assess(offer, facts, slots, reasons, most=most, out=out | {*away})

    def slots(self, offer: ProviderOffer) -> Iterator[Slot]:
        assert offer.layout
        addresses = {n: address for address, n in offer.layout.modules.items()}
        node_of = {str(part.address): part.node for part in offer.parts}
        paths = {str(part.address): part.paths for part in offer.parts}
        for size, partition_size in offer.partition_sizes.items():
            for each in partition_size.partitions:
                members = tuple(addresses.get(cell, '') for cell in each.cells)
                yield Slot(
                    size,
                    frozenset(each.cells),
                    str(offer.address),
                    node=node_of.get(members[0]),
                    partition=each,
                    members=('',) if each in offer.layout.gone else members,
                    nodes=frozenset(map(node_of.get, members)),
                    paths=tuple(p for gpu in members for p in paths.get(gpu, ())),
                )

    def devices(
        self, offer: ProviderOffer, slot: Slot, candidates: base.Candidates
    ) -> Iterator[Device]:
        parts = {str(part.address): part for part in offer.parts if not part.withheld}
        if parts.keys() >= {*slot.members}:
            gpus = [next(candidates(parts[gpu])) for gpu in sorted(slot.members)]
            yield dataclasses.replace(
                gpus[0],
                functions=tuple(each for gpu in gpus for each in gpu.functions),
                iommu_members=frozenset(a for gpu in gpus for a in gpu.iommu_members),
            )


def why_unknown(offer: ProviderOffer) -> str:
    """Return which GPUs go to no guest because their module ids are unknown."""
    layout = offer.layout
    modules = layout.modules if layout else {}
    unknown = [a for part in offer.parts if modules.get(a := str(part.address)) == 0]
    if not (layout and unknown):
        return ''
    why = layout.modules_fault or (
        'NVML reads them only from a GPU on the nvidia driver. Put each there once, or '
        'give module_ids in device_spec.'
    )
    return f'The module ids of {", ".join(unknown)} are not known. {why}'


def _own_part(layout: Layout, gpus: Sequence[Card]) -> Layout:
    """Return the layout of these GPUs alone, with the operator's module ids."""
    modules = {str(gpu.address): 0 for gpu in gpus} | dict(layout.modules)
    for spec in dict.fromkeys(gpu.spec for gpu in gpus):
        for address, number in spec.module_ids:
            if modules.get(address, 0) not in (0, number):
                raise errors.DeviceError(
                    f'{address} has module id {modules[address]}, and not {number}. '
                    'After a change of hardware, delete compute/layouts.json under '
                    f'state_path and restart nova-compute. Or correct {spec}'
                )
            modules[address] = number
    known = [number for number in modules.values() if number]
    if len(known) > len({*known}) or not {*known} <= {*layout.cells}:
        listed = ', '.join(f'{a} is {n}' for a, n in sorted(modules.items()) if n)
        raise errors.DeviceError(
            f"The module ids do not fit Fabric Manager's partitions: {listed}. Correct "
            f'module_ids, or select only the GPUs of the board, in {gpus[0].spec}'
        )
    own = {*known} if all(modules.values()) else {*layout.cells}
    partition_sizes = (
        PartitionSize.of(s.name, (p for p in s.partitions if own >= {*p.cells}))
        for s in layout.partition_sizes
    )
    if not (usable := tuple(size for size in partition_sizes if size.partitions)):
        raise errors.DeviceError(
            f'No partition is made of only the GPUs of {layout.name}. Add the rest '
            f'to {gpus[0].spec}'
        )
    active = [a for a in layout.active_partitions if own & {*a.partition.cells}]
    return dataclasses.replace(
        layout, modules=modules, partition_sizes=usable, active_partitions=(*active,)
    )


class Nvswitch(base.PartitionDriver):
    """Reads, activates and deactivates partitions through Fabric Manager."""

    needs = 'Fabric Manager runs in shared-NVSwitch mode, and lists its partitions'
    removal = 'fmpm -d {id}'
    # After a restart, Fabric Manager waits only a minute for the active partitions.
    is_polled = True
    # NVIDIA documents only that order. An older partition may have lost its links.
    lasts_one_start = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        settings = host.settings
        self._manager = fabric_manager.FabricManager(
            settings.fabric_manager_address, settings.device_timeout
        )

    def read(
        self, old: Layout, cards: Sequence[pci.Function], *, is_new_boot: bool
    ) -> Layout:
        old = self._with_modules(old, cards, is_new_boot)
        try:
            partitions = self._manager.partitions()
        except errors.DeviceError as error:
            return dataclasses.replace(old, fault=str(error))

        listed = {
            old.partition(each.id, each.gpus): each for each in partitions if each.gpus
        }
        # A failed GPU's partitions vanish from an A100 board's list.
        ids = {each.id for each in partitions}
        gone = [each for each in old.partitions if each.number not in ids]
        by_size = collections.defaultdict(list)
        for partition in sorted([*listed, *gone], key=lambda each: each.number):
            by_size[len(partition.cells)].append(partition)
        named = {
            a: n for p in partitions for n, a in p.gpus.items() if a in old.modules
        }
        return dataclasses.replace(
            old,
            partition_sizes=tuple(
                PartitionSize.of(f'{old.name}_{n}', by_size[n]) for n in sorted(by_size)
            ),
            gone=tuple(gone),
            active_partitions=tuple(
                ActivePartition(
                    partition=partition, name=f'Partition {each.id}', id=each.id
                )
                for partition, each in listed.items()
                if each.is_active
            ),
            modules={**old.modules, **named},
            fault=self._manager.wrong_mode if listed else fabric_manager.NO_PARTITIONS,
        )

    def can_enable(self, layout: Layout) -> bool:
        return layout.fault == fabric_manager.NOT_READY

    def enable(self, layout: Layout) -> None:
        """Restore all active partitions, or foreign guests would lose their links."""
        # Fabric Manager refuses a restore while it is still starting.
        with contextlib.suppress(errors.DeviceError):
            self._manager.restore(
                {active.partition.number for active in layout.active_partitions}
            )

    def create(self, partition: Partition) -> None:
        self._manager.set_active(partition.number, is_active=True)

    def destroy(self, partition: Partition) -> None:
        self._manager.set_active(partition.number, is_active=False)

    def _with_modules(
        self, old: Layout, cards: Sequence[pci.Function], is_new_boot: bool
    ) -> Layout:
        """Add the module ids of the GPUs that NVML can see, asking once in a boot."""
        stored, seen, silence = old.modules, {}, ''
        gpus = [card for card in cards if card.is_gpu]
        for gpu in gpus:
            if gpu.driver == 'nvidia' and (is_new_boot or not stored.get(gpu.name)):
                try:
                    seen[gpu.name] = self.nvml.call(nvml_calls.module_id, gpu.name)
                except errors.DeviceError as error:
                    silence = str(error)
        # An address may be another GPU's once the bus has been numbered anew.
        if (is_new_boot and any(gpu.name not in stored for gpu in gpus)) or any(
            stored.get(address) not in (None, 0, number)
            for address, number in seen.items()
        ):
            stored = {}
        modules = {**{gpu.name: 0 for gpu in gpus}, **stored, **seen}
        return dataclasses.replace(old, modules=modules, modules_fault=silence)
