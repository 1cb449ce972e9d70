"""Cyborg's ``pci_driver`` has an lspci of its own. This runs in Cyborg's process."""

from unittest import mock

from cyborg.accelerator.common import utils
from cyborg.accelerator.drivers.pci import utils as pci_utils


def lspci():
    """Have it see what Cyborg's other drivers see."""
    return mock.patch.object(
        pci_utils, 'get_pci_devices', lambda: (utils.lspci_privileged(), '')
    )
