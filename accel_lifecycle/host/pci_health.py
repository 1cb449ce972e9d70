"""What the kernel shows of a card's health, on whatever driver it is."""

from collections.abc import Iterator
import contextlib
import os
import re

from accel_lifecycle import errors
from accel_lifecycle.host import sysfs
from accel_lifecycle.host.pci import Function

_RECEIVED = 'aer_rootport_total_err_fatal'


def is_dead(function: Function) -> bool:
    """Return whether the card's config space fails to answer.

    The ids in sysfs are cached, and those in a healthy VF's config space are ff too.
    """
    card = function.physfn or function
    with contextlib.suppress(OSError), open(f'{card.path}/config', 'rb', 0) as config:
        return config.read(4) == b'\xff' * 4
    return False


def fatal_errors(function: Function) -> int:
    """Return the fatal errors that the card and its port have counted since boot."""
    card = function.physfn or function
    total = 0
    for path in (card.path, os.path.dirname(os.path.realpath(card.path))):
        with contextlib.suppress(errors.SysfsError):
            text = sysfs.read_optional(f'{path}/aer_dev_fatal') or ''
            total += sum(map(int, re.findall('(?m)^TOTAL_ERR_FATAL ([0-9]+)$', text)))
    return total


def root_port_errors(function: Function) -> int | None:
    """Return the root port's count of fatal errors, if no other card can add to it.

    After a fatal error Linux does not read the card, whose own count stays as it was.
    """
    card = function.physfn or function
    ports = reversed(card.ancestors)
    with contextlib.suppress(errors.SysfsError):
        if root := next((port for port in ports if port.has(_RECEIVED)), None):
            own = {card, *card.slot_mates}
            if all((each.physfn or each) in own for each in _endpoints_below(root)):
                return sysfs.read_count(f'{root.path}/{_RECEIVED}')
    return None


def _endpoints_below(port: Function) -> Iterator[Function]:
    for each in port.bus.named(sysfs.entries(port.path)):
        yield from _endpoints_below(each) if each.is_bridge else [each]
