"""What NVIDIA's management library knows about a card's vGPU types."""

import dataclasses
import functools
import importlib

from oslo_log import log as logging

from accel_lifecycle.host import bounded
from accel_lifecycle.model.address import PciAddress

LOG = logging.getLogger(__name__)

_TIMEOUT = 10


@dataclasses.dataclass(frozen=True)
class VgpuType:
    name: str
    limit: int


def supported_types(card: PciAddress) -> dict[str, VgpuType]:
    """The card's types by id. There are none if NVML is missing or fails."""
    try:
        return bounded.call(functools.partial(_ask, card), _TIMEOUT)
    except Exception as error:
        LOG.debug('NVML says nothing about %s: %r', card, error)
        return {}


def _ask(card: PciAddress) -> dict[str, VgpuType]:
    nvml = importlib.import_module('pynvml')
    nvml.nvmlInit()
    try:
        device = nvml.nvmlDeviceGetHandleByPciBusId(str(card))
        found = {}
        for type_id in nvml.nvmlDeviceGetSupportedVgpus(device):
            name = nvml.nvmlVgpuTypeGetName(type_id)
            found[str(type_id)] = VgpuType(
                name.decode() if isinstance(name, bytes) else name,
                nvml.nvmlVgpuTypeGetMaxInstances(device, type_id),
            )
        return found
    finally:
        # An open client keeps sriov-manage from changing the card.
        nvml.nvmlShutdown()
