"""Counts the recent failures of VFs and cards."""

import collections
import time
from typing import NamedTuple

from accel_lifecycle.lifecycle import blame
from accel_lifecycle.model.capacity import Cause, HoldBack
from accel_lifecycle.state.hold_backs import HoldBacks

_FORGET_AFTER = 600
_NEEDED = 2


class _Failure(NamedTuple):
    lapses: int
    at_device: bool
    witness: str


class Failures:
    """Puts a VF last after any failure, and sets it aside after two proven ones."""

    def __init__(self, hold_backs: HoldBacks) -> None:
        self._hold_backs = hold_backs
        self._recent: dict[str, list[_Failure]] = {}

    def record(self, parent: str, *, at_device: bool, witness: str = '') -> None:
        """Count a failure.

        :param at_device: if false, a guest has failed to start, for whatever reason.
        :param witness: given for an error that is known to be a card's.
        """
        new = _Failure(int(time.time()) + _FORGET_AFTER, at_device, witness)
        self._recent[parent] = recent = [*self._of(parent), new]
        witnesses = []
        # The hold-back ends when the oldest failure that justifies it expires,
        # so that one project cannot prolong it.
        for each in reversed(recent) if witness else ():
            witnesses += [each.witness] if each.witness else []
            if blame.is_proven(witnesses, _NEEDED):
                hold_back = HoldBack(Cause.FAILING_VF, '', parent, until=each.lapses)
                return self._set(parent, hold_back)

    def record_success(self, parent: str) -> None:
        self._recent.pop(parent, None)
        self._set(parent)

    def counts(self) -> collections.Counter[str]:
        """Count each parent's failures, and any that set it aside before a restart."""
        failing = (c for c in self._hold_backs.read() if c.cause is Cause.FAILING_VF)
        return collections.Counter(
            {parent: len(self._of(parent)) for parent in list(self._recent)}
        ) + collections.Counter(hold_back.subject for hold_back in failing)

    def culprits(self) -> set[str]:
        """Return the parents whose device has lately failed to be made or opened."""
        parents = list(self._recent)
        return {p for p in parents if any(each.at_device for each in self._of(p))}

    def _of(self, parent: str) -> list[_Failure]:
        recent = self._recent.get(parent, ())
        return [each for each in recent if each.lapses > time.time()]

    def _set(self, parent: str, *hold_backs: HoldBack) -> None:
        self._hold_backs.replace(
            lambda c: (c.subject, c.cause) == (parent, Cause.FAILING_VF), hold_backs
        )
