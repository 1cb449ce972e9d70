"""Allocations, and how a device profile uses them up."""

import collections
from collections.abc import Mapping, Sequence
import dataclasses

from accel_lifecycle import errors
from accel_lifecycle.model.provider import Provider


@dataclasses.dataclass(frozen=True)
class ProviderAllocation:
    """What a server is allocated on one of Cyborg's providers, or a direct one."""

    provider: Provider
    resources: Mapping[str, int]
    traits: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f'{_amounts(self.resources)} on {self.provider.name}'


@dataclasses.dataclass(frozen=True)
class VgpuAllocation:
    """What a server is allocated on one of Nova's own vGPU providers."""

    #: A PCI address, or libvirt's name for a virtual parent.
    parent: str
    #: Empty if Nova's ``[devices]`` no longer gives the parent a type.
    type_id: str
    resources: Mapping[str, int]


@dataclasses.dataclass(frozen=True)
class Allocation:
    """The accelerators that a server is allocated on one host."""

    vgpus: tuple[VgpuAllocation, ...] = ()
    cyborg: tuple[ProviderAllocation, ...] = ()
    direct: tuple[ProviderAllocation, ...] = ()

    @property
    def cards(self) -> frozenset[str]:
        """Return the addresses of Cyborg's cards, and of the direct ones."""
        return frozenset(each.provider.card for each in (*self.cyborg, *self.direct))

    @property
    def totals(self) -> collections.Counter[str]:
        totals: collections.Counter[str] = collections.Counter()
        for part in (self.vgpus, self.cyborg, self.direct):
            for each in part:
                totals.update(each.resources)
        return totals


@dataclasses.dataclass(frozen=True)
class Group:
    """One group of a device profile, which a single provider must serve."""

    resources: Mapping[str, int]
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()
    #: What an FPGA is to be programmed with: a function, or an image in Glance.
    function_id: str = ''
    bitstream_id: str = ''

    @classmethod
    def parse(cls, group: Mapping[str, str]) -> 'Group':
        """Read a group as Cyborg's API gives it, or raise ValueError."""
        resources = {}
        traits = collections.defaultdict(set)
        for key, value in group.items():
            prefix, _, name = key.partition(':')
            if prefix == 'resources':
                resources[name] = int(value)
            elif prefix == 'trait':
                traits[value].add(name)
        return cls(
            resources,
            frozenset(traits['required']),
            frozenset(traits['forbidden']),
            group.get('accel:function_id', ''),
            group.get('accel:bitstream_id', ''),
        )

    def accepts(self, traits: frozenset[str]) -> bool:
        return self.required <= traits and not self.forbidden & traits

    def __str__(self) -> str:
        traits = [*sorted(self.required), *(f'no {t}' for t in sorted(self.forbidden))]
        return _amounts(self.resources) + (
            f' with {", ".join(traits)}' if traits else ''
        )


def match(
    profile: str, groups: Sequence[Group], allocated: Sequence[ProviderAllocation]
) -> list[ProviderAllocation]:
    """Find the allocation that serves each group, using all of them up exactly.

    Anything less strict would let a profile get around scheduling and quota.
    """
    left = [collections.Counter(each.resources) for each in allocated]
    dead_ends = set()

    def assign(index: int) -> list[ProviderAllocation] | None:
        if index == len(groups):
            return None if any(rest.total() for rest in left) else []
        state = (index, *(tuple(rest.values()) for rest in left))
        if state in dead_ends:
            return None
        wanted = collections.Counter(groups[index].resources)
        for each, rest in zip(allocated, left, strict=True):
            if wanted <= rest and groups[index].accepts(each.traits):
                rest.subtract(wanted)
                others = assign(index + 1)
                rest.update(wanted)
                if others is not None:
                    return [each, *others]
        dead_ends.add(state)
        return None

    chosen = assign(0)
    if chosen is None:
        raise errors.AllocationError(
            f'The allocation does not match device profile {profile!r}: it asks for '
            f'{"; ".join(map(str, groups))}, but the server is allocated '
            f'{"; ".join(map(str, allocated)) or "no Cyborg device on this host"}. '
            "Make the flavor's resources and traits the same as the profile's."
        )
    return chosen


def could_match(
    groups: Sequence[Group],
    resources: Mapping[str, int],
    allocated: Sequence[ProviderAllocation],
) -> bool:
    """Return whether a flavor's resources could match the profile on some other host.

    What came from Cyborg's providers here would do so there too. vGPUs might not.
    """
    wanted: collections.Counter[str] = collections.Counter()
    for group in groups:
        wanted.update(group.resources)
    classes = {name for each in allocated for name in each.resources} - {'VGPU'}
    has = collections.Counter(resources)
    return wanted <= has and all(has[name] == wanted[name] for name in classes)


def _amounts(resources: Mapping[str, int]) -> str:
    return ', '.join(f'{name}={amount}' for name, amount in sorted(resources.items()))
