"""What the queries say of bundles, of closed cards, and while a service fails."""

from oslo_utils.fixture import uuidsentinel as uuids

from accel_lifecycle import api, errors
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.functional import care, kinds, pools
from accel_lifecycle.tests.functional.kinds import HALF, OTHER_T4, SMALL, T4

PER_CARD = '/resource_providers/'
FIGURES = 'total', 'used', 'held_back', 'free'


class StatusTest(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def figures(self, host):
        cards = self.cards(host).values()
        return [(c.total, c.used, c.held_back, c.free) for c in cards]

    def test_each_card_of_a_bundle_has_its_holder(self):
        host, flavor = self.add_bundle(), self.direct_flavor('PGPU')
        servers = [self.cloud.boot(flavor, name=name) for name in 'ab']
        on = {self.card_under(server): server for server in servers}
        (idle,) = {*pools.CARDS} - on.keys()

        def who(address):
            return [each.server for each in self.inspector().who(address).holders]

        def members():
            return {m.address: m.server for m in self.cards(host)[T4].members}

        self.assertEqual(dict.fromkeys(pools.CARDS), members())
        self.assertEqual([server.uuid for server in servers], who(idle))
        self.repair()
        self.assertEqual({idle: ''} | {a: s.uuid for a, s in on.items()}, members())
        self.assertEqual([], who(idle))
        for address, server in on.items():
            self.assertEqual([server.uuid], who(address))
        self.assertRegex(
            self.command('status').words,
            f"No server has {idle}.*'a' A.* 3 cards. Devices: 2 in use",
        )

        for server in servers:
            server.delete()
        self.assertEqual(dict.fromkeys(pools.CARDS, ''), members())
        self.repair()
        left = self.cloud.placement.get('/traits?name=startswith:CUSTOM_ACCEL_MEMBER')
        self.assertEqual(len(pools.CARDS), len(left['traits']))

    def test_no_name_of_a_holder_outlives_a_host_that_is_gone(self):
        host = self.add_bundle()
        server = self.cloud.boot(self.direct_flavor('PGPU'))
        self.repair()
        host.take_down()
        server.delete()

        self.command('audit', '--fix', '--min-age', '0', '--host-is-gone', host.name)

        self.assertNotIn(f'compute1_accel_{T4}', self.cloud.placement.providers())
        left = self.cloud.placement.get('/traits?name=startswith:CUSTOM_ACCEL_MEMBER')
        self.assertEqual([], left['traits'])

    def test_a_drain_keeps_its_reason_and_an_undrain_says_what_it_did(self):
        host, inspector = self.add_bundle(), self.inspector()
        first, second, third = pools.CARDS
        typed = 'it\'s  "C:\\riser"'

        def reasons():
            self.repair()
            return [each.drain_reason for each in self.cards(host)[T4].members]

        inspector.drain('compute1', second, reason=typed)
        for address in second, None:
            (order,) = inspector.drain('compute1', address, reason='other')
            self.assertIn(f"{second} is drained: '{typed}'", order.detail)
        self.assertEqual(['other', typed, 'other'], reasons())
        self.assertEqual([], self.fill(self.direct_flavor('PGPU')))
        self.command('drain', 'compute1', third, '--reason', 'new', '--replace')
        self.assertEqual(['other', typed, 'new'], reasons())

        (order,) = inspector.undrain('compute1')
        self.assertEqual(3, order.detail.count('has ended'))
        host.machine.kill(first)
        self.assertEqual(['', '', ''], reasons())
        outcomes = [
            inspector.undrain('compute1', a)[0].outcome for a in (first, second)
        ]
        self.assertEqual(['trial', 'unchanged'], outcomes)

    def test_room_that_nobody_can_have_is_held_back(self):
        host = self.add_partitioned_host(partitioned.MIG)
        for size in 2, 0:
            self.boot(partitioned.MIG.sizes[size])
        self.assertEqual([(5, 2, 0, 3)], self.figures(host))

        # Only the host knows where its guests lie, and so how many more would fit.
        self.inspector().drain('compute1', reason='x')
        (row,) = self.command('status', '-f', 'json').json
        self.assertEqual([None, 2, None, 0], [row[name] for name in FIGURES])
        self.assertRegex(
            self.command('status').words, r'\[#+x+\] 2 used, 0 free, the rest held back'
        )
        self.inspector().undrain('compute1')
        self.repair()
        host.take_down()

        self.assertEqual([(5, 2, 3, 0)], self.figures(host))
        self.assertEqual((), self.inspector().page('size', 'A100').hosts)

    def test_a_card_with_a_foreign_vgpu_does_not_pass_for_a_smaller_one(self):
        spec = {'vendor_id': '10de', 'owner': 'nova', 'vgpu_types': [kinds.TYPE]}
        _, large = (
            self.add_host(device_spec=[spec | {'max_instances': most}])
            for most in (3, 4)
        )
        large.machine.create_mdev(T4, kinds.TYPE, uuids.foreign)
        self.repair()

        found = [host.cards[0] for host in self.inspector().status().hosts]

        self.assertEqual([(3, 0), (4, 1)], [(c.total, c.held_back) for c in found])

    def test_only_a_card_in_use_costs_a_call(self):
        first, second = self.add_two_cards(), self.add_two_cards()
        self.boot(HALF, first)
        self.inspector().drain('compute2', OTHER_T4, reason='x')
        root = self.cloud.placement.providers()['compute2']
        memory = root.inventories['MEMORY_MB']
        self.allocate(
            'compute2', resources={'MEMORY_MB': memory.total - memory.reserved}
        )
        tap, inspector = self.cloud.placement.tap, self.inspector()

        # The further call of status is for the totals of this model.
        for query, calls in {'who': 1, 'audit': 1, 'usage': 1, 'status': 2}.items():
            tap.forget_calls()
            getattr(inspector, query)()
            self.assertEqual(calls, len(tap.calls(PER_CARD)), tap.calls())

        self.assertEqual([(2, 1, 0, 1), (4, 0, 0, 4)], sorted(self.figures(first)))
        self.assertEqual([(4, 0, 0, 4), (4, 0, 4, 0)], self.figures(second))

    def test_what_a_failing_service_hides_is_marked(self):
        host, inspector = self.add_two_cards(), self.inspector()
        inspector.drain('compute1', OTHER_T4, reason='x')
        self.cloud.boot(self.direct_flavor(SMALL), name='mine')
        self.repair()
        placement = self.cloud.placement

        with placement.tap.fail('/allocations', times=None):
            (found,) = inspector.status().hosts
            self.assertEqual(
                [(1, '', ('holders',)), (0, 'drained', ())],
                [(card.used, card.condition, card.unknown) for card in found.cards],
            )
            self.assertEqual(['mine'], [h.server_name for h in found.unlocated])
            audit = inspector.audit(min_age=0)
            self.assertEqual(((), False), (audit.findings, audit.complete))
        with placement.tap.fail('/inventories', times=None):
            self.assertIn('1/? used, 3 free', self.command('status').out)
        with placement.tap.fail('/allocation_candidates', times=None):
            rows = self.command('status', '-f', 'json').json
            self.assertEqual(
                [(None, None)] * 2, [(r['free'], r['condition']) for r in rows]
            )
        with placement.take_down():
            (found,) = inspector.page().hosts
            self.assertEqual(['mine'], [h.server_name for h in found.unlocated])
            self.assertRaises(errors.CloudError, inspector.capacity)
        with self.cloud.nova.take_down():
            (found,) = inspector.page().hosts
            self.assertEqual(('unknown', 1), (found.state, found.cards[0].used))
            room = inspector.capacity()
            self.assertEqual(['Nova'], [each.source for each in room.unchecked])
            self.assertIn(3, [each.free for each in room.rooms])
        self.assertEqual({OTHER_T4: 'drained'}, self.conditions(host))

    def test_a_cyborg_that_is_down_or_silent_is_one_line(self):
        self.add_host(kinds.MOVABLE_VGPU)
        for _ in range(3):
            self.flavor(kinds.MOVABLE_VGPU)

        with self.cloud.cyborg.take_down():
            (gap,) = self.inspector().capacity().unchecked
        self.assertNotRegex(gap.reason, r'Error|Pool|\(')

        with self.cloud.cyborg.tap.pause(times=None):
            found = api.Inspector(self.connect(), timeout=8).status()
        self.assertIn('Cyborg did not answer in time', found.unchecked[0].reason)
        self.assertEqual([4], [card.free for card in found.hosts[0].cards])
