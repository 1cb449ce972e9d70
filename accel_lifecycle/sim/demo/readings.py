"""The state of the cloud, read back from the kernels, libvirt and the services."""

from collections.abc import Iterator, Mapping
import dataclasses
import re
from typing import Self

from accel_lifecycle.sim import cloud as sim


@dataclasses.dataclass(frozen=True, order=True)
class Card:
    host: str
    address: str
    resource_class: str

    def __str__(self) -> str:
        return f'{self.host} {self.address}'


@dataclasses.dataclass(frozen=True)
class Reading:
    #: The kinds of device in running guests: ``vGPU`` or ``FPGA``.
    in_guests: tuple[str, ...]
    #: How many each host's kernel has.
    mdevs: Mapping[str, int]
    arqs: int
    cards: Mapping[Card, sim.Inventory]

    @classmethod
    def take(cls, cloud: sim.Cloud) -> Self:
        hosts = cloud.hosts.values()
        return cls(
            in_guests=tuple(
                'vGPU' if hostdev.kind == 'mdev' else 'FPGA'
                for host in hosts
                for guest in host.libvirt.guests().values()
                for hostdev in guest.hostdevs
                if guest.running
            ),
            mdevs={host.name: len(host.machine.mdevs()) for host in hosts},
            arqs=len(cloud.cyborg.arqs()),
            cards=dict(sorted(_inventories(cloud).items())),
        )


def leftovers(cloud: sim.Cloud, capacity: Mapping[str, int]) -> Iterator[str]:
    """Describe whatever a cloud with no servers should not have.

    :param capacity: What one card holds, by resource class.
    """
    for host in cloud.hosts.values():
        mdevs = host.machine.mdevs()
        for uuid, mdev in mdevs.items():
            yield f'{host.name} {mdev.parent}: mdev {uuid}'
        for uuid in host.libvirt.definitions().keys() - mdevs.keys():
            yield f'{host.name}: the definition of mdev {uuid}'
        for guest in host.libvirt.guests().values():
            yield f'{host.name}: domain {guest.name}'
    for arq in cloud.cyborg.arqs():
        yield f'Cyborg: ARQ {arq.uuid}'
    for handle in cloud.cyborg.handles():
        if handle.in_use:
            yield f'Cyborg: a handle of {handle.provider} in use'
    for card, inventory in _inventories(cloud).items():
        if inventory != sim.Inventory(capacity[card.resource_class]):
            yield (
                f'{card}: total {inventory.total}, reserved {inventory.reserved}, '
                f'used {inventory.used}'
            )


def _inventories(cloud: sim.Cloud) -> dict[Card, sim.Inventory]:
    return {
        Card(provider.host, _address(provider.name), resource_class): inventory
        for provider in cloud.placement.device_providers().values()
        for resource_class, inventory in provider.inventories.items()
    }


def _address(provider: str) -> str:
    """Nova ends a provider's name with 0000_04_00_0, and Cyborg with 0000:04:00.0."""
    domain, bus, slot, function = re.split('[_:.]', provider)[-4:]
    return f'{domain}:{bus}:{slot}.{function}'
