"""A simulated Linux host with accelerators, for tests that have no hardware."""

from accel_lifecycle.sim.hardware._card import Card
from accel_lifecycle.sim.hardware._kernel.mdev import Mdev, MdevType
from accel_lifecycle.sim.hardware._kernel.pci import Function
from accel_lifecycle.sim.hardware._kernel.vfio import Holder
from accel_lifecycle.sim.hardware._machine import Machine
from accel_lifecycle.sim.hardware._models.generic import (
    bridge,
    function,
    gpu,
    inspur_fpga,
)
from accel_lifecycle.sim.hardware._models.nvidia_mdev import a10, a16, a100, t4, v100

__all__ = [
    'Card',
    'Function',
    'Holder',
    'Machine',
    'Mdev',
    'MdevType',
    'a10',
    'a16',
    'a100',
    'bridge',
    'function',
    'gpu',
    'inspur_fpga',
    't4',
    'v100',
]
