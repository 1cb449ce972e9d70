"""Helps Nova's PCI tracker to give up devices that have left its ``device_spec``."""

from typing import Any

from nova import context as nova_context
from nova import objects
from nova.objects import fields


def save_as_freed(manager: Any) -> None:
    """Have Nova save each device as free that it has freed, and is about to delete.

    Nova frees such a device only in memory, and deletes its record as it was: allocated
    to its last server. It loads a server's deleted devices too, so that server would
    fail every later hard reboot, under whichever driver. Nova reports its inventory
    just before it deletes, under the tracker's lock.

    :param manager: its ``PciDevTracker``, or None before there is one.
    """
    for device in list(manager.pci_devs) if manager else ():
        if device.status == fields.PciDeviceStatus.REMOVED:
            freed = objects.PciDevice.get_by_dev_addr(
                nova_context.get_admin_context(), device.compute_node_id, device.address
            )
            if freed.instance_uuid:
                freed.free()
                freed.save()
