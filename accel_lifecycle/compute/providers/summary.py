"""Keeps the free slots of each provider in memory, for the scheduler's summary."""

import collections
from collections.abc import Collection, Mapping, Sequence
import dataclasses
import functools
import threading

from accel_lifecycle.compute.pending import Amounts, Occupancy
from accel_lifecycle.model import summary
from accel_lifecycle.model.capacity import Capacity
from accel_lifecycle.model.slots import Slot, SlotMap


@dataclasses.dataclass(frozen=True)
class FreeSlots:
    """Has a provider's slot map, and the consumers whose room is taken on it."""

    slot_map: SlotMap
    consumers: Collection[str]

    @classmethod
    def of(cls, capacity: Capacity, occupancy: Occupancy) -> 'FreeSlots':
        if not capacity.slot_map:
            size, servers = capacity.resource_class, [c.server for c in capacity.claims]
            node = capacity.offer.node if capacity.offer else None
            return cls.fixed(size, capacity.total, capacity.reserved, servers, node)
        holders = (server for server, _ in occupancy.holders)
        return cls(occupancy.slot_map, {*occupancy.allocations, *holders})

    @classmethod
    def fixed(
        cls,
        size: str,
        total: int,
        reserved: int,
        servers: Sequence[str],
        node: int | None = None,
    ) -> 'FreeSlots':
        """Return the free slots of a card of one size, given each device's server."""
        slots = (Slot(size, frozenset({n}), '', node=node) for n in range(total))
        limits = {size: total - reserved - len(servers)}
        taken = frozenset(range(len(servers)))
        return cls(SlotMap(tuple(slots), limits, taken), servers)

    @functools.cached_property
    def description(self) -> str:
        return summary.describe(self.slot_map)


class HostSummary:
    """Makes the summary with no call, since Nova asks under its host-wide lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._providers: dict[str, FreeSlots] = {}
        # By server, its allocation on each provider, until a slot map counts that.
        self._arrivals: dict[str, Amounts] = {}

    def note(self, provider: str, slots: FreeSlots) -> None:
        with self._lock:
            self._providers[provider] = slots

    def keep_only(self, providers: Collection[str]) -> None:
        with self._lock:
            self._providers = {
                p: s for p, s in self._providers.items() if p in providers
            }

    def expect(self, server: str, allocation: Amounts) -> None:
        """Count a server for which Nova is claiming the host, ahead of its start."""
        with self._lock:
            self._arrivals[server] = allocation

    def text(self, servers: Collection[str], others: Mapping[str, FreeSlots]) -> str:
        """Return the summary.

        :param servers: those that Nova has on the host. No other is still expected.
        :param others: the providers that Nova itself writes.
        """
        coming: dict[str, collections.Counter[str]] = {}
        with self._lock:
            providers = {**self._providers, **others}
            counted = {c for each in providers.values() for c in each.consumers}
            for server, allocation in list(self._arrivals.items()):
                own = allocation.keys() & providers.keys()
                if server in counted or server not in servers or not own:
                    del self._arrivals[server]
                    continue
                for uuid in own:
                    coming.setdefault(uuid, collections.Counter()).update(
                        allocation[uuid]
                    )
        for uuid, amounts in coming.items():
            providers[uuid] = FreeSlots(
                providers[uuid].slot_map.expecting_all(amounts), ()
            )
        return summary.encode(
            {
                uuid: each.description
                for uuid, each in providers.items()
                if each.slot_map.slots
            }
        )
