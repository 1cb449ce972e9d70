"""A libvirt daemon for a simulated machine, built on the fake in Nova's tests."""

from accel_lifecycle.sim import _concurrency  # noqa: F401

# isort: split
from accel_lifecycle.sim.libvirt._bindings import Bindings
from accel_lifecycle.sim.libvirt._daemon import Daemon
from accel_lifecycle.sim.libvirt._guests import Guest
from accel_lifecycle.sim.libvirt._hostdev import Hostdev
from accel_lifecycle.sim.libvirt._mdevctl import Definition

__all__ = ['Bindings', 'Daemon', 'Definition', 'Guest', 'Hostdev']
