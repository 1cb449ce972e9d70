"""libvirt's flags for listing node devices. Nova's fake lacks most of them."""

import enum


class ListDevices(enum.IntFlag):
    CAP_PCI_DEV = 1 << 1
    CAP_NET = 1 << 4
    CAP_MDEV_TYPES = 1 << 13
    CAP_MDEV = 1 << 14
    CAP_VDPA = 1 << 17
    PERSISTENT = 1 << 28
    TRANSIENT = 1 << 29
    INACTIVE = 1 << 30
    ACTIVE = 1 << 31
