"""Which faults are played, and what each of them would be to Nova's own driver."""

import collections
import dataclasses
import hashlib

from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.functional.faults import operations, steps
from accel_lifecycle.tests.functional.faults.steps import Fault, Step

_MAKES_MDEV = ('nodeDeviceCreateXML', 'nodeDeviceDefineXML', 'nodedev.setAutostart')
_STARTS_MDEV = 'nodedev.create'
_STARTS_GUEST = ('domain.create', 'domain.arrive')


@dataclasses.dataclass(frozen=True)
class Case:
    operation: str
    kind: kinds.Kind
    #: The step, with a number that tells it from others like it.
    place: str
    fault: Fault
    #: The same trouble for Nova's driver. None if the fault must harm nothing.
    for_stock: tuple[Fault, ...] | None

    def __str__(self):
        return f'{self.operation}-{self.kind}:{self.place}:{self.fault.mode}'


def discover(operation, kind, trace):
    """Return every case of an operation, given the steps of a clean run."""
    numbers = collections.Counter()
    found = []
    for step in _without_duplicates(trace):
        numbers[str(step)] += 1
        place = f'{step}.{numbers[str(step)]}'
        for mode in _modes(step, kind):
            fault = Fault(step, mode)
            for_stock = _for_stock(fault, trace, kind, operation)
            found.append(Case(operation.name, kind, place, fault, for_stock))
    return found


def cover(found, seed):
    """Choose cases for every step of one operation, from those of all its kinds.

    A change meets each fault and each kind, though not in each pairing. A read
    meets one fault, and if we ask an API, a passing and a lasting one.
    """
    by_place = collections.defaultdict(list)
    for case in shuffled(found, seed):
        by_place[case.place].append(case)
    chosen = set()
    for candidates in by_place.values():
        wanted = {need for case in candidates for need in _meets(case)}
        while wanted:
            best = max(candidates, key=lambda case: len(wanted & _meets(case)))
            chosen.add(best)
            wanted -= _meets(best)
    return [case for case in found if case in chosen]


def shuffled(items, seed, name=str):
    """Unlike random.shuffle, this keeps the others' order when an item is added."""
    return sorted(
        items, key=lambda item: hashlib.sha256(f'{seed} {name(item)}'.encode()).digest()
    )


def _meets(case):
    step, mode = case.fault.step, case.fault.mode
    if step.changes:
        return {mode, case.kind}
    return {step.ours and step.service in steps.HTTP and mode == steps.LASTING}


def _without_duplicates(trace):
    """Keep every change, and one read for each purpose."""
    last_change = {}
    purposes = {}
    for step in trace:
        if step.changes:
            purpose = step
            if step.service == steps.LIBVIRT and not step.ours:
                last_change[step.role] = step.call
        elif step.ours and step.service == steps.PLACEMENT:
            # We ask from a thread whose stack does not say why.
            purpose = step
        elif step.service != steps.LIBVIRT:
            purpose = dataclasses.replace(step, repeat=0)
        elif step.ours:
            # Each question that we ask of libvirt has a thread, and takes many calls.
            purpose = step.role, step.callers[-3:]
        else:
            # Nova looks at a domain many times between two changes.
            purpose = step.role, last_change.get(step.role)
        purposes.setdefault(purpose, step)
    return list(purposes.values())


def _modes(step, kind):
    if kind in (operations.CYBORG_VF, *operations.SHARING) and not step.ours:
        # Nova takes the same steps for the FPGA, and for the other pools.
        return []
    if step.service == steps.BIND:
        return [steps.ONCE, steps.LASTING]
    modes = [steps.ONCE, steps.LASTING]
    if step.changes:
        modes.append(steps.LOST)
    if step.service in steps.HTTP:
        modes += [steps.PAGE_404, steps.PAGE_200] if step.ours else [steps.PAGE_404]
    return modes


def _for_stock(fault, trace, kind, operation):
    step = fault.step
    has_equal = kind == kinds.NOVA and operation.is_possible_with_vgpu
    if step.service == steps.BIND:
        if kind.flavor == 'cyborg':
            return (fault,)
    elif not step.ours:
        return _outage(step, trace) if fault.mode == steps.LASTING else (fault,)
    elif step.call in (*_MAKES_MDEV, _STARTS_MDEV) and has_equal:
        return (dataclasses.replace(fault, by_call=True),)
    elif step.call in (*_MAKES_MDEV, _STARTS_MDEV):
        return cannot_start([step.role], fault.mode)
    if fault.mode != steps.LASTING:
        return None

    if step.service in (steps.STATE, steps.SYSFS, steps.LIBVIRT):
        is_needed = step.service != steps.LIBVIRT
        roles = [step.role] if is_needed else []
    else:
        # Only we can give these kinds their device, and we need the APIs for that.
        is_needed = kind not in (kinds.NOVA, kinds.CYBORG_FPGA)
        is_needed &= kind.flavor != 'direct'
        roles = [steps.SOURCE, steps.DESTINATION] if is_needed else []
    return (*_outage(step, trace), *cannot_start(roles, fault.mode))


def _outage(step, trace):
    """For Nova's driver, it begins at the next of Nova's calls that this makes too.

    Our driver may get further, as when it starts a guest that Nova's leaves stopped.
    """
    later = [
        s for s in trace[trace.index(step) :] if step.brings_down(s) and not s.ours
    ]
    begun_by = step if step.ours else None
    return tuple(
        Fault(first, steps.LASTING, begun_by=begun_by, later=tuple(later[1:]))
        for first in later[:1]
    )


def cannot_start(roles, mode):
    """A guest that QEMU refuses stands for one that cannot get its device."""
    mode = mode if mode == steps.LASTING else steps.ONCE
    return tuple(
        Fault(Step(role, steps.LIBVIRT, call, False, ()), mode, by_call=True)
        for role in roles
        for call in _STARTS_GUEST
    )
