"""Finds the NICs that could go to guests together with a host's GPUs."""

from collections.abc import Sequence
import contextlib

from accel_lifecycle import errors
from accel_lifecycle.host import gpu_links, pci, processes, sysfs
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.model import traits
from accel_lifecycle.model.provider import Owner

CONDITION = (
    'For guests that train across hosts, if this host has no use for these NICs. The '
    'fabric must keep tenants apart, since a guest controls all of its NIC'
)
UNSEEN_BRIDGES = (
    'To see which NICs could go with the GPUs, run this as root. Only root can tell '
    "them from the functions that manage the board's switches"
)

_INFINIBAND = '0207'
_IFF_UP = 0x1


def specs(nics: Sequence[pci.Function], owner: Owner) -> list[dict[str, str]]:
    """Return a line for each, since the host's own NICs may have the same ids."""
    lines = []
    for nic in nics:
        name = traits.IB_CLASS if nic.class_code == _INFINIBAND else traits.NIC_CLASS
        kind = name.removeprefix('CUSTOM_').lower()
        lines.append(
            {
                'address': nic.name,
                'owner': owner,
                'partitioning': 'cards',
                'bundle': f'{kind}_{nic.vendor_id}_{nic.product_id}',
                'resource_class': name,
            }
        )
    return lines


def near(gpus: Sequence[pci.Function]) -> list[pci.Function]:
    """Return the NICs on the GPUs' switches, or if there are none, those for RDMA."""
    switches, nodes = {gpu.switch for gpu in gpus}, {gpu.numa_node for gpu in gpus}
    beside, others = [], []
    for function in gpus[0].bus.all():
        with contextlib.suppress(errors.SysfsError):
            if function.is_nic and not (function.physfn or function.address.function):
                is_rdma = function.class_code == _INFINIBAND or function.has(
                    'infiniband'
                )
                if function.switch in switches:
                    beside.append(function)
                elif is_rdma and function.numa_node in nodes:
                    others.append(function)
    return beside or others


def may_manage_switches(
    nic: pci.Function, boards: Sequence[gpu_links.LinkedGpus]
) -> bool:
    """Return whether it is a board's fabric bridge, or cannot be told from one."""
    return any(
        nic in board.switches if board.switches else nic.vendor_id == gpu_links.MELLANOX
        for board in boards
    )


def is_spare(nic: pci.Function, discovery: Discovery) -> bool:
    """Return whether the host uses no port of it, and a guest could have it alone.

    :param discovery: that of a config which has only this function.
    """
    ports = [nic, *nic.slot_mates]
    try:
        offer = discovery.offer(nic.address)
        return (
            bool(offer and not offer.withheld)
            and {*nic.group_endpoints} <= {*ports}
            and not any(
                port.vfs or _is_in_use(port) or discovery.is_novas_card(port)
                for port in ports
            )
        )
    except errors.Error:
        return False


def _is_in_use(port: pci.Function) -> bool:
    """Return whether it has an interface in use, or is open, as by DPDK or opensm."""
    # The folder looks empty where its interface is in another network namespace.
    is_elsewhere = port.has('net') and not sysfs.entries(f'{port.path}/net')
    return bool(
        is_elsewhere
        or interfaces_in_use(port)
        or (
            port.iommu_group
            and processes.holders(port.bus.sysfs_root, port.iommu_group)
        )
    )


def interfaces_in_use(function: pci.Function) -> list[str]:
    """Return its network interfaces that are up, or belong to a bond or a bridge."""
    found = []
    for name in sysfs.entries(f'{function.path}/net'):
        path = f'{function.path}/net/{name}'
        # One that is set up and has no carrier is "down" too.
        if (
            sysfs.read_optional(f'{path}/operstate') not in (None, 'down')
            or int(sysfs.read_optional(f'{path}/flags') or '0', 16) & _IFF_UP
            or any(each.startswith('upper_') for each in sysfs.entries(path))
        ):
            found.append(name)
    return found
