"""Placement in memory, for a host's direct providers, with the real one's checks."""

import collections
import copy

from accel_lifecycle.cloud.placement import Usage
from accel_lifecycle.model.allocation import Allocation, ProviderAllocation
from accel_lifecycle.model.provider import Provider

ROOT = Provider('root', 'node', 'root')


class Placement:
    def __init__(self):
        #: Called before each write, to count it or to end the caller there.
        self.before_change = lambda what: None
        self._inventories, self._traits = {}, {}
        self._generations = collections.Counter()
        self._amounts = collections.defaultdict(dict)

    # The scheduler's and Nova's part

    def free(self):
        """By provider, the classes that have room."""
        return {
            provider: {c: n for c in stock if (n := self.room(provider, c)) > 0}
            for provider, stock in self._inventories.items()
        }

    def room(self, provider, size):
        each = self._inventories[provider].get(size, {'total': 0, 'reserved': 0})
        used = sum(a.get(size, 0) for a in self._amounts[provider].values())
        return each['total'] - each['reserved'] - used

    def allocate(self, consumer, provider, resources):
        self._amounts[provider][consumer] = dict(resources)
        self._generations[provider] += 1

    def deallocate(self, consumer):
        for amounts in self._amounts.values():
            amounts.pop(consumer, None)

    def allocation(self, consumer):
        grants = (
            ProviderAllocation(p, a[consumer])
            for p, a in self._amounts.items()
            if consumer in a
        )
        return Allocation(direct=tuple(grants))

    # nova-compute's part

    def providers_of(self, node):
        return [ROOT, *self._inventories]

    def providers(self, uuid):
        return [provider for provider in self._inventories if provider.uuid == uuid]

    def create(self, provider):
        self.before_change('provider')
        self._inventories[provider], self._traits[provider] = {}, frozenset()

    def delete(self, provider):
        self.before_change('provider')
        return (
            not self._amounts[provider] and self._inventories.pop(provider) is not None
        )

    def traits(self, provider):
        return self._traits[provider]

    def set_traits(self, provider, traits, generation, had=()):
        return self._set(self._traits, provider, frozenset(traits), generation)

    def drop_trait(self, trait):
        pass

    def define_classes(self, names):
        pass

    def inventories(self, provider):
        return copy.deepcopy(self._inventories[provider]), self._generations[provider]

    def set_inventories(self, provider, inventories, generation):
        used = {size for each in self._amounts[provider].values() for size in each}
        assert all(0 <= i['reserved'] <= i['total'] for i in inventories.values())
        if not used <= inventories.keys():
            return None
        return self._set(self._inventories, provider, inventories, generation)

    def usage(self, provider):
        return Usage(dict(self._amounts[provider]), self._generations[provider])

    def swap_allocations(self, consumer, old, new):
        self.before_change('allocation')
        had = self.allocation(consumer).direct
        if any(grant not in had for grant in old):
            return False
        self.deallocate(consumer)
        fits = all(
            self.room(grant.provider, size) >= amount
            for grant in new
            for size, amount in grant.resources.items()
        )
        for grant in new if fits else had:
            self.allocate(consumer, grant.provider, grant.resources)
        return fits

    def _set(self, table, provider, value, generation):
        self.before_change('inventory')
        if generation != self._generations[provider]:
            return None
        table[provider] = value
        self._generations[provider] += 1
        return generation + 1
