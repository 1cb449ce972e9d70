"""NVIDIA's HGX board, whose switches cannot be split into IOMMU groups."""

from accel_lifecycle.sim.hardware import _card
from accel_lifecycle.sim.hardware._kernel import driver as drivers
from accel_lifecycle.sim.hardware._models import generic

_GPU_BUSES = ('18', '2a', '3a', '5d', '9a', 'ab', 'ba', 'db')
_SWITCH_BUSES = ('05', '06', '07', '08')


def hgx_h100(
    domain: str = '0000',
    *,
    gpu_driver: str | None = None,
    switch_driver: str | None = None,
    switch_group: int = 130,
) -> list[_card.Card]:
    """Eight H100s and four NVSwitches, as cards that can be unplugged one by one.

    Each GPU is alone in its group. The switches share theirs with five bridges
    and a memory controller that has no driver, on buses 03 and 04.
    """
    upstream = f'{domain}:03:00.0'
    cards = [
        generic.bridge(upstream, iommu_group=switch_group),
        generic.function(
            f'{domain}:03:00.1', '11f8', '4128', '0580', iommu_group=switch_group
        ),
    ]
    for slot, bus in enumerate(_SWITCH_BUSES):
        port = f'{domain}:04:{slot:02x}.0'
        switch = _card.FunctionSpec(
            f'{domain}:{bus}:00.0',
            '10de',
            '22a3',
            '0680',
            drivers.Driver('nvidia-nvswitch'),
            driver=switch_driver,
            iommu_group=switch_group,
            behind=port,
        )
        cards.append(generic.bridge(port, iommu_group=switch_group, behind=upstream))
        cards.append(_card.Card(switch))
    for index, bus in enumerate(_GPU_BUSES):
        address = f'{domain}:{bus}:00.0'
        cards.append(
            generic.gpu(address, '2330', driver=gpu_driver, numa_node=index // 4)
        )
    return cards
