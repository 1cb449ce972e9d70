"""The rule for moving a vGPU live, which both hosts and the plan of a drain go by."""

import base64
from collections.abc import Collection, Iterable, Mapping
import dataclasses
import enum
import itertools

from accel_lifecycle import errors

#: Begins the trait in which a host publishes an :class:`Endpoint`.
TRAIT_PREFIX = 'CUSTOM_ACCEL_LIFECYCLE_VGPU_'
#: The kind of one of Nova's own mdevs.
NOVAS_OWN = "Nova's own"

_PREFIX = 'accel-lifecycle|'
_LONGEST_TRAIT = 255


@dataclasses.dataclass(frozen=True, order=True)
class Compatibility:
    """What two vGPUs must have in common for one to take the other's state."""

    kind: str
    type_id: str
    model: str
    driver: str
    #: "on" or "off", and empty where the host cannot tell. New fields go last, since
    #: a host ignores those that it does not know.
    ecc: str = ''
    mixed: str = ''

    @classmethod
    def parse(cls, text: str) -> 'Compatibility | None':
        """Return None for the type of one of Nova's own mdevs."""
        fields = text.removeprefix(_PREFIX).split('|')
        return cls(*fields[:6]) if text.startswith(_PREFIX) else None

    @property
    def text(self) -> str:
        """Encode this as an mdev type, which a host without our driver refuses."""
        return _PREFIX + '|'.join(dataclasses.astuple(self))

    def matches(self, other: 'Compatibility') -> bool:
        """Return whether nothing that both sides know of differs."""
        mine, theirs = dataclasses.astuple(self), dataclasses.astuple(other)
        modes = zip(mine[4:], theirs[4:], strict=True)
        return mine[:4] == theirs[:4] and all(a == b for a, b in modes if a and b)

    def passes_check(self, other: 'Compatibility') -> bool:
        """Return whether Nova's check passes. For its own mdevs it compares types."""
        if self.kind == other.kind == NOVAS_OWN:
            return self.type_id == other.type_id
        return self.matches(other)

    def __str__(self) -> str:
        words = [
            f'{self.kind} type {self.type_id} on {self.model or "a virtual device"} '
            f'with driver {self.driver or "of unknown version"}',
            self.ecc and f'ECC {self.ecc}',
            self.mixed and f'mixed-size mode {self.mixed}',
        ]
        return ', '.join(filter(None, words))


class Obstacle(enum.StrEnum):
    """What keeps a device from moving live, whatever the other host has."""

    NO_STATE = 'no-state'
    OLD_FOR_MDEV = 'old-for-mdev'
    OLD_FOR_VF = 'old-for-vf'
    POST_COPY = 'post-copy'


_WHY_NOT = {
    Obstacle.NO_STATE: 'cannot be live-migrated.',
    Obstacle.OLD_FOR_MDEV: 'cannot be live-migrated before libvirt 8.6.0 and QEMU '
    '8.1.0.',
    Obstacle.OLD_FOR_VF: 'cannot be live-migrated before libvirt 10.0.0 and QEMU '
    '8.2.2.',
    Obstacle.POST_COPY: 'cannot be live-migrated while its host has [libvirt] '
    'live_migration_permit_post_copy on. Turn that off for next time.',
}


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """A vGPU on its host, as either end of a live migration."""

    vgpu: Compatibility
    obstacles: frozenset[Obstacle] = frozenset()
    #: The most that its host gives a guest. Only a plan needs this and the next.
    address_bits: int = 0
    #: Whether its host can show its screen.
    has_display: bool = False

    @property
    def trait(self) -> str:
        """Return its spelling as a trait, or nothing if that would be too long."""
        numbers = map(str, (self.address_bits, int(self.has_display)))
        of_host = ','.join(sorted(self.obstacles)), *numbers
        fields = *of_host, *dataclasses.astuple(self.vgpu)
        code = base64.b32encode('|'.join(fields).encode(errors='replace'))
        trait = TRAIT_PREFIX + code.decode().rstrip('=')
        return trait if len(trait) <= _LONGEST_TRAIT else ''


def why_not(obstacles: Collection[Obstacle], *, is_running: bool = False) -> str:
    """Return the end of a sentence about a device that cannot move, or nothing.

    :param is_running: a guest runs on it. Nova takes post-copy from the source's
        config, and uses none for a guest that is paused.
    """
    spared = () if is_running else (Obstacle.POST_COPY,)
    found = (each for each in Obstacle if each in obstacles and each not in spared)
    return next((_WHY_NOT[each] for each in found), '')


def in_traits(names: Iterable[str]) -> list[Endpoint]:
    """Return the endpoints that these traits spell, but for any that is malformed."""
    found = []
    for name in sorted(name for name in names if name.startswith(TRAIT_PREFIX)):
        code = name.removeprefix(TRAIT_PREFIX)
        try:
            text = base64.b32decode(code + '=' * (-len(code) % 8)).decode()
            obstacles, bits, display, *fields = text.split('|')
            known = frozenset(map(Obstacle, filter(None, obstacles.split(','))))
            vgpu = Compatibility(*fields[:6])
            found.append(Endpoint(vgpu, known, int(bits), display == '1'))
        except (TypeError, ValueError):
            continue
    return found


def pair(
    sources: Mapping[str, Compatibility], targets: Mapping[str, Compatibility]
) -> dict[str, str]:
    """Return each target's key, by its source's. An address that both have stays."""
    found = {k: k for k in sources.keys() & targets if sources[k].matches(targets[k])}
    for key in sorted(sources.keys() - found):
        free = (t for t in sorted(targets) if t not in found.values())
        found[key] = next((t for t in free if sources[key].matches(targets[t])), '')
    if sorted(found.values()) != sorted(targets):
        difference = contrast(sources.values(), targets.values())
        raise errors.RequestError(f'{difference} Cold-migrate it instead.')
    return found


def contrast(sources: Iterable[Compatibility], targets: Iterable[Compatibility]) -> str:
    """Return a sentence that names what a guest has, and what it would get."""
    has, gets = ('; '.join(map(str, sorted({*each}))) for each in (sources, targets))
    return (
        f'The guest has {has or "no vGPU of ours"}, and would get '
        f'{gets or "none of ours"}.'
    )


def in_safe_order(addresses: Mapping[str, str]) -> dict[str, str]:
    """Order the pairs so that Nova, rewriting in turn, rewrites no address twice."""
    left, ordered = {old: new for old, new in addresses.items() if old != new}, {}
    spares = (
        f'ffff:ff:{slot:02x}.{n}' for slot, n in itertools.product(range(32), range(8))
    )
    while left:
        old = next((old for old, new in left.items() if new not in left), None)
        if old is None:
            # They form a ring, so one steps aside.
            old, spare = next(iter(left)), next(spares)
            left[spare], left[old] = left[old], spare
        ordered[old] = left.pop(old)
    return ordered
