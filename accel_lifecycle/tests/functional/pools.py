"""Hosts whose cards the allocator chooses among, and what Placement says is free."""

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.functional.kinds import HALF, SMALL, WHOLE

CARDS = kinds.T4, kinds.OTHER_T4, '0000:83:00.0'
#: What an empty T4 has room for.
EMPTY = {SMALL: 4, HALF: 2, WHOLE: 1}


class TestCase(kinds.TestCase):
    def add_pool(self, cards=2, owner='nova', **settings):
        spec = kinds.POOL_SPEC | {'owner': owner}
        if owner == 'nova':
            settings.setdefault('drivers', ())
        t4s = map(hardware.t4, CARDS[:cards])
        host = self.cloud.add_host(*t4s, device_spec=[spec], **settings)
        if owner == 'cyborg':
            self.repair(host)
        return host

    def boot(self, size, host=None, amount=1, specs=None):
        return self.cloud.boot(self.direct_flavor(size, amount, specs), host)

    def free(self, host):
        """By provider, the classes that have room. None may be over capacity."""
        found = {}
        for name, provider in self.cloud.placement.device_providers().items():
            if provider.host == host.name:
                stock = provider.inventories
                free = {c: i.total - i.reserved - i.used for c, i in stock.items()}
                self.assertGreaterEqual(min(free.values()), 0, (name, stock))
                found[name.rpartition('_')[2]] = {c: n for c, n in free.items() if n}
        return found

    def assertFree(self, host, *expected):
        """On its cards, in any order."""
        found = list(self.free(host).values())
        self.assertEqual(
            sorted(map(repr, map(_ordered, expected))),
            sorted(map(repr, map(_ordered, found))),
        )

    def card_of(self, server):
        (card,) = self.cards_of(server)
        return card

    def cards_of(self, server):
        names = (name for name in server.allocations() if '_' in name)
        return sorted(name.rpartition('_')[2] for name in names)


def _ordered(amounts):
    return sorted(amounts.items())
