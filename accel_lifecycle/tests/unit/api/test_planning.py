import testtools

from accel_lifecycle import api
from accel_lifecycle.model import provider
from accel_lifecycle.tests.unit.api import fake

SMALL, LARGE = 'CUSTOM_VGPU_A100_1_5C', 'CUSTOM_VGPU_A100_3_20C'


class CallsTest(testtools.TestCase):
    def calls(self, query, hosts, servers_per_host):
        cloud = fake.Cloud(hosts, servers_per_host)
        return getattr(api.Inspector(cloud), query)(), len(cloud.calls)

    def test_capacity_and_flavors_make_the_same_calls_in_any_cloud(self):
        for query in 'flavors', 'capacity':
            (_, few), (found, many) = self.calls(query, 2, 1), self.calls(query, 50, 10)
            self.assertEqual(few, many)
        # Each host has 64 slots of which 10 are used, and 32 vCPUs.
        self.assertEqual([50 * 54, 50 * 32], [room.free for room in found.rooms])

    def test_usage_adds_only_pages(self):
        (_, few), (found, many) = (
            self.calls('usage', 50, 2),
            self.calls('usage', 50, 30),
        )
        self.assertEqual((few + 1, 1500), (many, found.holdings[0].used))


class TwoSizesTest(testtools.TestCase):
    """Placement does not show whether a card takes two sizes at once."""

    def setUp(self):
        super().setUp()
        self.cloud = fake.Cloud(hosts=3)
        self.cloud.providers = [
            p for p in self.cloud.providers if p['uuid'] == p['root_provider_uuid']
        ]
        self.summaries = self.cloud._summaries()
        answer = 200, {'provider_summaries': self.summaries}
        self.cloud.overrides['allocation_candidates'] = answer
        self.source = self.add_card(0, {SMALL: 0, LARGE: 0})
        self.add_card(1, {SMALL: 7, LARGE: 2})

    def add_card(self, host, free):
        name = provider.provider_name(f'host{host}', '0000:41:00.0', 'nova')
        uuid = provider.direct_provider_uuid(name)
        root = self.cloud.hypervisors[host]['id']
        self.cloud.providers.append(
            {'uuid': uuid, 'name': name, 'root_provider_uuid': root}
        )
        resources = {size: {'capacity': n, 'used': 0} for size, n in free.items()}
        self.summaries[uuid] = {'resources': resources, 'traits': []}
        return uuid

    def plan(self, *sizes):
        for number, size in enumerate(sizes):
            server = self.cloud.add_server('host0', f's{number}')
            flavor = {'extra_specs': {f'resources:{size}': '1'}}
            self.cloud.servers[server] |= {'status': 'SHUTOFF', 'flavor': flavor}
            self.cloud.allocations[self.source][server] = {'resources': {size: 1}}
            self.summaries[self.source]['resources'][size]['used'] += 1
        self.cloud.arqs.clear()
        moves = api.Inspector(self.cloud).move('host0', cold=True, dry_run=True)
        return [(move.outcome, move.destination) for move in moves]

    def test_a_plan_cannot_tell_whether_a_second_size_fits(self):
        self.assertEqual(
            [('planned', 'host1'), *[('uncertain', 'host1')] * 2, ('stays', '')],
            self.plan(LARGE, SMALL, LARGE, LARGE),
        )

    def test_a_plan_prefers_a_host_that_is_sure_to_have_room(self):
        self.add_card(2, {SMALL: 7, LARGE: 2})
        self.assertEqual(
            [('planned', 'host1'), ('planned', 'host2')], self.plan(LARGE, SMALL)
        )

    def test_capacity_says_that_a_flavor_of_two_sizes_may_fit(self):
        specs = {f'resources:{size}': '1' for size in (SMALL, LARGE)}
        flavors = [
            {'name': 'both', 'extra_specs': specs},
            {'name': 'one', 'extra_specs': {f'resources:{LARGE}': '1'}},
        ]
        self.cloud.overrides['flavors'] = 200, {'flavors': flavors}

        found = api.Inspector(self.cloud).capacity()

        free = {room.name: room.free for room in found.rooms if room.kind == 'flavor'}
        self.assertEqual({'both': 0, 'one': 2}, free)
        (note,) = found.unchecked
        self.assertEqual(("flavor 'both'", False), (note.source, note.failed))
        self.assertIn('Up to 2 more', note.reason)
