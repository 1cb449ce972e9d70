"""Adds the hosts on which the manual's pages can be followed."""

import json

from accel_lifecycle.sim import cloud as sim
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.demo import props

_A100 = {'vendor_id': '10de', 'product_id': '20b5'}
_ALIAS = json.dumps({'name': 'a100', 'device_type': 'type-PCI', **_A100})


def first_boot(cloud: sim.Cloud) -> None:
    """Add two hosts that nobody has set up, with two T4 and with two L40S."""
    addresses = '0000:3b:00.0', '0000:af:00.0'
    cloud.add_host(*map(hardware.t4, addresses), stock=True)
    cloud.add_host(*(hardware.gpu(each, '26b9') for each in addresses), stock=True)


def adoption(cloud: sim.Cloud) -> str:
    """Add two hosts whose GPUs Nova sells itself, with guests. Say what is new."""
    cloud.nova.override('pci', alias=[_ALIAS])
    first, second = (
        cloud.add_host(
            hardware.t4(props.T4),
            hardware.gpu('0000:3b:00.0', _A100['product_id'], driver='vfio-pci'),
            hardware.gpu('0000:d8:00.0', _A100['product_id'], driver='vfio-pci'),
            name=name,
            stock=True,
            nova_vgpus={'nvidia-232': []},
            nova_conf={'pci': {'device_spec': json.dumps(_A100), 'alias': _ALIAS}},
        )
        for name in ('stock1', 'stock2')
    )
    vgpu = cloud.create_flavor({'resources:VGPU': '1'}, 'vgpu')
    whole = cloud.create_flavor({'pci_passthrough:alias': 'a100:1'}, 'a100')
    cloud.boot(vgpu, first, 'desktop')
    cloud.boot(whole, first, 'trainer')
    cloud.boot(vgpu, second, 'viewer')
    return (
        "stock1 and stock2 run Nova's own driver, with a T4 and two A100 each.\n"
        'The servers desktop and viewer have a vGPU, and trainer has an A100.\n'
        'Follow docs/guide/adoption.md.'
    )


def training(cloud: sim.Cloud) -> str:
    """Add a host on which each of eight GPUs shares a switch with a NIC. Say so."""
    cards = []
    for pair in range(8):
        bus = 0x10 * (pair + 1)
        options: hardware.Options = {'numa_node': pair // 4, 'driver': 'vfio-pci'}
        switch = hardware.pcie_switch(
            f'0000:{bus + 1:02x}:00.0',
            hardware.gpu(f'0000:{bus + 8:02x}:00.0', '26b9', **options),
            hardware.rdma_device(f'0000:{bus + 12:02x}:00.0', **options),
        )
        cards += hardware.root_port(f'0000:{bus:02x}:01.0', *switch)
    host = cloud.add_host(*cards, name='train1', stock=True, start=False)
    host.libvirt.cores, host.libvirt.memory_gib = 112, 2048
    host.start()
    return (
        'train1 has eight L40S, each on a PCIe switch with an InfiniBand NIC.\n'
        'Nobody has set it up. Follow docs/getting-started/first-boot.md up to the\n'
        'restart, and then docs/guide/training.md.'
    )
