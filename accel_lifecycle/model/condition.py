"""The conditions that keep new guests off a card."""

from collections.abc import Iterable
import dataclasses
import enum

#: In UTF-8. A trait has room for no more.
MAX_REASON = 100
#: The server on a card that has none.
NOBODY = 'none'


class State(enum.StrEnum):
    FAULTY = 'faulty'
    DRAINED = 'drained'
    RESETTING = 'resetting'
    #: No condition of the card: its cyborg-agent has fallen silent.
    UNREPORTED = 'unreported'


class Fault(enum.StrEnum):
    FAILED_STARTS = 'failed_starts'
    DEAD = 'dead'
    AER = 'aer'
    NVML = 'nvml'
    RESET_FAILED = 'reset_failed'
    MISSING = 'missing'


_FAULTS: dict[str, str] = {
    Fault.FAILED_STARTS: 'Starts keep failing on it.',
    Fault.DEAD: 'Its config space does not answer.',
    Fault.AER: 'It has had a fatal PCIe error.',
    Fault.NVML: 'NVML says that it needs recovery.',
    Fault.RESET_FAILED: 'Its reset has failed.',
    Fault.MISSING: 'It has left the bus.',
}


@dataclasses.dataclass(frozen=True, order=True)
class Condition:
    state: State
    #: A :class:`Fault`, or the operator's reason for a drain.
    cause: str = ''
    #: Set where it concerns only one card of a bundle.
    member: str = ''
    #: The server on that card, once its host has said so.
    server: str = ''
    #: What only the host knows.
    detail: str = dataclasses.field(default='', compare=False)

    @property
    def is_condition(self) -> bool:
        return self.state is not State.UNREPORTED

    def concerns(self, server: str) -> bool:
        """Return whether it may be about that server's card of the provider."""
        return self.server in ('', server)

    def __str__(self) -> str:
        card, fault = self.member or 'It', _FAULTS.get(self.cause, '')
        reason = f"'{self.cause}'" if self.cause.isprintable() else repr(self.cause)
        return {
            State.DRAINED: f'{card} is drained: {reason}.',
            State.FAULTY: f'{card} is faulty. {fault} {self.detail}',
            State.RESETTING: f'{card} is being reset for its next guest.',
            State.UNREPORTED: 'cyborg-agent has stopped reporting it.',
        }[self.state].strip()


def drain_reason(found: Iterable[Condition]) -> str:
    """Return the reason of the first drain among these conditions, if there is one."""
    return next((each.cause for each in found if each.state is State.DRAINED), '')


def summarize(found: Iterable[Condition]) -> tuple[str, str]:
    """Return the gravest of these conditions, and the causes of all in words."""
    order = list(State)
    ranked = sorted(
        (c for c in found if c.is_condition), key=lambda c: order.index(c.state)
    )
    return (ranked[0].state.value if ranked else ''), ' '.join(map(str, ranked))
