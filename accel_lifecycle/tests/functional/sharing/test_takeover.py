"""Nova's own vGPUs and passthrough pass to us under their guests."""

import json
import os
import unittest
from unittest import mock
import uuid

import testscenarios

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.functional import kinds, pools, queries
from accel_lifecycle.tests.functional.kinds import HALF, OTHER_T4, SMALL, T4, WHOLE

SPEC = kinds.POOL_SPEC | {'default_type': 'GRID T4-4C'}
EMPTY = pools.EMPTY | {'VGPU': 4}
#: The id of GRID T4-8Q.
HALF_TYPE = 'nvidia-233'
IDS = {'vendor_id': '10de', 'product_id': '1eb8'}
TRAIT = 'CUSTOM_SMALL_DESKTOP'
long = unittest.skipUnless(os.environ.get('ACCEL_LIFECYCLE_LONG') == '1', 'it is long')


class TestCase(pools.TestCase, queries.TestCase):
    stock = True

    def add_novas(self, *cards, type_id=kinds.TYPE, **settings):
        return self.cloud.add_host(
            *(cards or [hardware.t4(T4)]),
            nova_vgpus={type_id: []},
            stock=self.stock,
            drivers=(),
            **settings,
        )

    def convert(self, host, spec=SPEC):
        host.restart_compute(stock=False, nova_vgpus={}, device_spec=[spec])

    def describe(self, trait):
        """Give every provider of a card one more trait, as an operator does."""
        placement = self.cloud.placement
        placement.request('PUT', f'/traits/{trait}')
        for provider in placement.device_providers().values():
            url = f'/resource_providers/{provider.uuid}/traits'
            body = placement.get(url)
            placement.request('PUT', url, body | {'traits': [*body['traits'], trait]})

    def providers(self, host):
        found = self.cloud.placement.device_providers().values()
        return {p.name.partition('_')[2]: p for p in found if p.host == host.name}

    def held(self, server):
        found = server.allocations().items()
        return {name.partition('_')[2]: each for name, each in found if '_' in name}

    def assertJoined(self, host, *servers, held=None):
        self.assertEqual([f'accel_{T4}'], list(self.providers(host)))
        for server in servers:
            self.assertEqual({f'accel_{T4}': held or {'VGPU': 1}}, self.held(server))

    def assertSound(self, host):
        self.assertEqual([], list(self.inspector(host).audit(min_age=0).findings))


class JoinTest(testscenarios.WithScenarios, TestCase):
    scenarios = ('novas-driver', {'stock': True}), ('our-driver', {'stock': False})

    def test_servers_in_each_state_keep_their_vgpus_and_flavors(self):
        host = self.add_novas()
        self.describe(TRAIT)
        host.refresh_providers()
        flavor = self.direct_flavor('VGPU', specs={f'trait:{TRAIT}': 'required'})
        running, stopped, suspended, shelved = (
            self.cloud.boot(flavor) for _ in range(4)
        )
        had = {each: self.devices(each) for each in (running, stopped, suspended)}
        stopped.stop()
        suspended.suspend()
        shelved.shelve()

        with host.libvirt.tap.fail('^(defineXML|domain.(create|destroy))', times=None):
            self.convert(host)

        self.assertJoined(host, *had)
        self.assertEqual({m for (m,) in had.values()}, host.machine.mdevs().keys())
        self.assertFree(host, {'VGPU': 1, SMALL: 1})
        self.assertSound(host)
        stopped.start()
        suspended.resume()
        running.suspend()
        running.resume()
        shelved.unshelve()
        self.assertFree(host, {})
        host.reboot()
        self.assertEqual(had, {each: self.assertHas(each, host) for each in had})
        for server in (*had, shelved):
            server.delete()
        self.assertFree(host, EMPTY)
        self.assertTidy()

    def test_a_server_is_left_until_its_move_is_confirmed(self):
        first, second = self.add_novas(), self.add_novas()
        flavor = self.direct_flavor('VGPU')
        reverted, confirmed, bystander = (
            self.cloud.boot(flavor, first) for _ in range(3)
        )
        had = self.devices(reverted)
        reverted.migrate(second)
        confirmed.migrate(second)

        self.convert(first)
        self.convert(second)

        self.assertEqual([f'accel_{T4}'], list(self.held(bystander)))
        self.assertEqual(['pci_0000_04_00_0'], list(self.held(confirmed)))
        self.assertFree(first, {'VGPU': 1, SMALL: 1}, {})
        self.assertFree(second, {'VGPU': 2, SMALL: 2}, {})
        reverted.revert()
        confirmed.confirm()
        self.repair()
        self.assertEqual(had, self.assertHas(reverted, first))
        self.assertJoined(first, reverted, bystander)
        self.assertJoined(second, confirmed)
        self.assertFree(second, {'VGPU': 3, SMALL: 3})
        self.assertTidy()

    def test_a_revert_on_one_host_finds_its_room(self):
        host = self.add_novas()
        server, *others = (self.boot('VGPU') for _ in range(3))
        server.resize(self.cloud.create_flavor())

        self.convert(host)

        self.assertFree(host, {}, {})
        for each in others:
            self.assertEqual([f'accel_{T4}'], list(self.held(each)))
        self.assertSound(host)
        others[0].hard_reboot()
        server.revert()
        self.assertHas(server, host)
        self.repair()
        self.assertJoined(host, server, *others)
        self.assertFree(host, {'VGPU': 1, SMALL: 1})


class DefaultTypeTest(TestCase):
    def test_vgpu_is_one_size_under_two_names(self):
        host = self.cloud.add_host(
            *map(hardware.t4, (T4, OTHER_T4)), device_spec=[SPEC], drivers=()
        )
        old, new = self.boot('VGPU'), self.boot(SMALL)

        self.assertEqual(self.card_of(old), self.card_of(new))
        self.assertFree(host, {'VGPU': 2, SMALL: 2}, EMPTY)
        for on in (None, host):
            (shown,) = self.inspector(on).status().hosts
            card = max(shown.cards, key=lambda card: card.used)
            self.assertEqual(
                (SMALL, '', 2, 0, 2),
                (
                    card.resource_class,
                    card.vgpu_type,
                    card.used,
                    card.held_back,
                    card.free,
                ),
            )
            self.assertEqual(
                [(SMALL, 2, 2), (HALF, 0, 0), (WHOLE, 0, 0)],
                [(s.resource_class, s.used, s.free) for s in card.sizes],
            )
        rooms = self.inspector().capacity().rooms
        self.assertEqual(
            {SMALL: 6, HALF: 2, WHOLE: 1},
            {r.resource_class: r.free for r in rooms if r.kind == 'size'},
        )
        self.assertEqual([6, 6], [r.free for r in rooms if r.kind == 'flavor'])
        holdings = self.inspector().usage().holdings
        self.assertEqual(
            {'VGPU': 1, SMALL: 1}, {h.resource_class: h.used for h in holdings}
        )
        self.assertSound(host)
        self.boot(HALF)
        self.assertFree(host, {'VGPU': 2, SMALL: 2}, {HALF: 1})

        # Without the ledger, its allocation still tells what it has.
        host.kill_compute()
        (host.state_path / 'compute/ledger.json').unlink()
        host.restart_compute()
        self.assertFree(host, {'VGPU': 2, SMALL: 2}, {HALF: 1})
        old.hard_reboot()
        self.assertHas(old, host)

    @long
    def test_on_cards_that_are_partitioned(self):
        for model in (partitioned.MODELS['mixed'], partitioned.MODELS['mig']):
            host = self.add_partitioned_host(model)
            size = model.sizes[1]
            self.boot(size).delete()
            (room,) = self.free(host).values()
            name = size.removeprefix('CUSTOM_VGPU_')
            spec = model.spec | {'owner': 'nova', 'default_type': name}
            host.restart_compute(device_spec=[spec])
            self.assertFree(host, room | {'VGPU': room[size]})

            servers = [self.boot(('VGPU', size)[n % 2]) for n in range(room[size])]

            (left,) = self.free(host).values()
            self.assertEqual(set(), {'VGPU', size} & left.keys())
            self.assertSound(host)
            host.reboot()
            self.assertHas(servers[0], host)
            self.assertTidy()
            self.cloud.reset()

    def test_moves_between_converted_and_other_hosts(self):
        ours, novas = self.add_novas(), self.add_novas()
        other_type = self.add_novas(type_id=HALF_TYPE)
        server = self.cloud.boot(self.direct_flavor('VGPU'), ours)
        self.convert(ours)

        for host in (novas, ours):
            server.live_migrate(host)
            self.assertHas(server, host)
        self.assertJoined(ours, server)
        self.assertFails('No valid host', server.live_migrate, other_type)
        self.convert(other_type, SPEC | {'default_type': HALF_TYPE})
        self.assertFails('No valid host', server.live_migrate, other_type)
        self.convert(novas)
        server.live_migrate(novas)
        server.migrate(other_type)
        server.confirm()

        (mdev,) = self.assertHas(server, other_type)
        self.assertEqual(HALF_TYPE, other_type.machine.mdevs()[mdev].type_id)
        self.assertFree(ours, EMPTY)
        self.assertTidy()


class UnusualTest(TestCase):
    def test_vfs(self):
        host = self.add_novas(hardware.a10(T4, vfs=4), type_id='nvidia-596')
        gone, server = self.boot('VGPU'), self.boot('VGPU')
        had = self.devices(server)
        gone.delete()
        spec = {'address': T4, 'owner': 'nova', 'partitioning': 'equal'}

        self.convert(host, spec | {'vgpu_types': ['*Q'], 'default_type': '596'})

        self.assertJoined(host, server)
        self.assertSound(host)
        server.hard_reboot()
        self.assertEqual(had, self.assertHas(server, host))
        self.boot('VGPU')
        self.assertTidy()

    @long
    def test_two_isolated_vfs_of_one_card(self):
        host = self.add_novas(hardware.a10(T4, vfs=4), type_id='nvidia-596')
        specs = {f'resources{number}:VGPU': '1' for number in (1, 2)}
        flavor = self.cloud.create_flavor(specs | {'group_policy': 'isolate'})
        had = self.devices(server := self.cloud.boot(flavor))
        self.assertRegex(self.command('adopt').words, f"'{flavor}'. Its group_policy")
        spec = {'address': T4, 'owner': 'nova', 'partitioning': 'equal'}

        self.convert(host, spec | {'vgpu_types': ['*Q'], 'default_type': '596'})

        self.assertJoined(host, server, held={'VGPU': 2})
        server.hard_reboot()
        server.rebuild()
        host.reboot()
        self.assertEqual(len(had), len(self.assertHas(server, host, 2)))
        self.assertTidy()

    def convert_busy(self, card, type_id, model):
        """Return the host and two servers, which have outlasted its conversion."""
        host = self.add_novas(card, type_id=type_id)
        servers = running, stopped = self.boot('VGPU'), self.boot('VGPU')
        had = list(map(self.devices, servers))
        stopped.stop()
        self.convert(host, model.spec | {'owner': 'nova', 'default_type': type_id})
        stopped.start()
        running.hard_reboot()
        self.assertEqual(had, [self.assertHas(each, host) for each in servers])
        self.assertSound(host)
        return host, servers

    @long
    def test_a_mig_pool_takes_over_the_instances_of_its_guests(self):
        card, model = hardware.a100(T4, vfs=7, mig={'nvidia-475': 2}), partitioned.MIG
        host, servers = self.convert_busy(card, 'nvidia-475', model)
        self.assertJoined(host, *servers)
        self.boot('VGPU').delete()

        for server in servers:
            server.delete()

        self.assertFree(host, model.totals | {'VGPU': 3})
        self.assertTidy()

    @long
    def test_a_mixed_pool_opens_when_novas_last_guest_has_left(self):
        card, model = hardware.a10(T4, vfs=5), partitioned.MIXED_MDEV
        host, servers = self.convert_busy(card, 'nvidia-594', model)
        host.reboot()

        for server in servers:
            self.assertHas(server, host)
            self.assertFails('No valid host', self.boot, 'VGPU').delete()
            server.delete()
            self.repair()

        self.repair()
        self.assertFree(host, model.totals | {'VGPU': 4})
        self.assertTidy()

    @long
    def test_evacuations_from_and_to_converted_hosts(self):
        first, second, novas = (self.add_novas() for _ in range(3))
        server = self.cloud.boot(self.direct_flavor('VGPU'), first)
        self.convert(second)

        # It comes from Nova's own driver, on a host that returns converted.
        first.take_down()
        server.evacuate(second)
        first.configure(stock=False, nova_vgpus={}, device_spec=[SPEC])
        first.start()
        self.repair()
        self.assertJoined(second, server)
        self.assertFree(first, EMPTY)

        # Nova's own driver can take no evacuated vGPU, from whichever host.
        second.power_off()
        self.assertFails('is missing', server.evacuate, novas)
        server.evacuate(first)
        second.start()
        self.repair()
        self.assertJoined(first, server)

        novas.restart_compute(stock=False)
        first.take_down()
        server.evacuate(novas)
        first.start()
        self.repair()
        server.hard_reboot()
        self.assertHas(server, novas)
        for host in first, second:
            self.assertFree(host, EMPTY)
        self.assertTidy()

    def test_another_size_than_the_default(self):
        host = self.add_novas()
        self.describe(TRAIT)
        host.refresh_providers()
        servers = [self.boot('VGPU') for _ in range(3)]

        self.convert(host, SPEC | {'default_type': 'GRID T4-16Q'})

        self.assertJoined(host, *servers)
        self.assertNotIn(TRAIT, self.providers(host)[f'accel_{T4}'].traits)
        self.assertFree(host, {SMALL: 1})
        ((card,),) = (each.cards for each in self.inspector().status().hosts)
        self.assertEqual(
            (SMALL, 3, 0, 1),
            (card.resource_class, card.used, card.held_back, card.free),
        )
        self.assertSound(host)

    def test_a_server_waits_for_a_pool_that_has_its_type_and_class(self):
        host = self.add_novas()
        server = self.boot('VGPU')
        had = self.devices(server)

        for spec, why in (
            (SPEC | {'default_type': 'GRID T4-4X'}, 'has no type GRID T4-4X'),
            (kinds.POOL_SPEC, 'give its pool a default_type'),
            (
                SPEC | {'vgpu_types': [HALF_TYPE], 'default_type': HALF_TYPE},
                'Add its type to vgpu_types',
            ),
        ):
            self.convert(host, spec)
            server.hard_reboot()
            self.assertEqual(had, self.assertHas(server, host))
            self.assertEqual(['pci_0000_04_00_0'], list(self.held(server)))
            self.assertFails('No valid host', self.boot, 'VGPU').delete()
            self.assertIn(why, self.cloud.logs()['nova'])

        self.convert(host)
        self.assertJoined(host, server)
        self.assertTidy()

    def test_a_class_of_the_operators_joins_a_fixed_card(self):
        size = 'CUSTOM_VGPU_DESKTOP'
        group = {'mdev_class': size, 'device_addresses': T4}
        host = self.add_novas(nova_conf={f'mdev_{kinds.TYPE}': group})
        server = self.boot(size)

        spec = kinds.VGPU_SPEC | {'owner': 'nova', 'resource_class': size}
        self.convert(host, spec)

        self.assertJoined(host, server, held={size: 1})
        self.assertFree(host, {size: 3})
        server.suspend()
        server.resume()
        self.assertTidy()

    @long
    def test_the_new_lines_come_with_a_reboot_that_loses_the_mdevs(self):
        host = self.add_novas()
        running, stopped = self.boot('VGPU'), self.boot('VGPU')
        stopped.stop()
        for device in host.in_compute(lambda: host.driver._host.list_all_devices(0)):
            if device.name().startswith('mdev_'):
                host.in_compute(device.undefine)
        self.assertEqual({}, host.libvirt.definitions())

        host.configure(stock=False, nova_vgpus={}, device_spec=[SPEC])
        host.reboot()

        self.assertJoined(host, running, stopped)
        self.assertFree(host, {'VGPU': 2, SMALL: 2})
        stopped.start()
        for server in (running, stopped):
            self.assertHas(server, host)
        self.assertTidy()

    def test_an_allocation_that_nova_has_leaked_closes_no_pool(self):
        host = self.add_novas()
        (old,) = self.providers(host).values()
        body = {
            'allocations': {old.uuid: {'resources': {'VGPU': 1}}},
            'consumer_generation': None,
            'consumer_type': 'MIGRATION',
            'project_id': 'gone',
            'user_id': 'gone',
        }
        self.cloud.placement.request('PUT', f'/allocations/{uuid.uuid4()}', body)

        self.convert(host)

        self.assertFree(host, EMPTY, {})

    def test_an_mdev_that_is_not_novas_stays(self):
        host = self.add_novas()
        self.boot('VGPU').delete()
        host.machine.create_mdev(T4, kinds.TYPE, name := str(uuid.uuid4()))

        with host.machine.hold(name):
            self.convert(host)
        self.repair()

        self.assertJoined(host)
        self.assertEqual([name], list(host.machine.mdevs()))


class KillTest(TestCase):
    def play(self, nth, tap_of, pattern):
        """Kill the conversion at that call. Return whether there was such a call."""
        host = self.add_novas()
        self.describe(TRAIT)
        host.refresh_providers()
        server = self.boot('VGPU')
        self.boot('VGPU').delete()
        had, calls = self.devices(server), []

        def count(*_):
            calls.append(None)
            if len(calls) == nth:
                host.kill_compute()

        with tap_of(host).before(pattern, count, times=None):
            self.convert(host)
        host.restart_compute()

        self.assertJoined(host, server)
        self.assertIn(TRAIT, self.providers(host)[f'accel_{T4}'].traits)
        self.assertFree(host, {'VGPU': 3, SMALL: 3})
        server.hard_reboot()
        self.assertEqual(had, self.assertHas(server, host))
        self.assertTidy()
        self.cloud.reset()
        return len(calls) >= nth

    def test_between_the_claim_and_the_allocation(self):
        placement = self.cloud.placement.tap
        self.assertTrue(self.play(1, lambda host: placement, '^POST /allocations'))

    @long
    def test_at_every_write(self):
        for tap_of, pattern in (
            (lambda host: self.cloud.placement.tap, '^(PUT|POST|DELETE)'),
            (lambda host: host.libvirt.tap, '(?i)node.*(undefine|destroy)'),
        ):
            nth = 1
            while self.play(nth, tap_of, pattern):
                nth += 1
            self.assertGreater(nth, 2)


class PassthroughCase(TestCase):
    reported = False

    def setUp(self):
        super().setUp()
        alias = [json.dumps(IDS | {'name': 't4', 'device_type': 'type-PCI'})]
        self.cloud.nova.override('pci', alias=alias)
        self.cloud.nova.override('filter_scheduler', pci_in_placement=self.reported)
        self.pci = {'alias': alias, 'report_in_placement': self.reported}
        self.host = self.add_gpus()
        self.server = self.cloud.boot(
            self.cloud.create_flavor({'pci_passthrough:alias': 't4:1'})
        )
        (self.card,) = self.server.guest().functions

    def add_gpus(self):
        pci = self.pci | {'device_spec': json.dumps(IDS)}
        cards = map(hardware.gpu, (T4, OTHER_T4))
        return self.cloud.add_host(
            *cards, stock=True, drivers=(), nova_conf={'pci': pci}
        )

    def hand_over(self):
        self.host.restart_compute(
            stock=False,
            device_spec=[IDS | {'owner': 'nova'}],
            nova_conf={'pci': self.pci},
        )

    def on_offer(self):
        providers = self.providers(self.host).items()
        stocks = {name: p.inventories.get('PGPU') for name, p in providers}
        return {n[6:] for n, i in stocks.items() if i and i.total > i.reserved + i.used}


class ResizeTest(testscenarios.WithScenarios, PassthroughCase):
    scenarios = ('tracker', {'reported': False}), ('placement', {'reported': True})

    def test_a_resize_to_a_direct_flavor_frees_the_card(self):
        self.hand_over()
        self.server.stop()
        self.server.start()
        self.assertEqual([self.card], self.server.guest().functions)
        self.assertEqual({T4, OTHER_T4} - {self.card}, self.on_offer())

        self.server.resize(self.direct_flavor('PGPU'))
        self.server.revert()
        self.assertNotIn(self.card, self.on_offer())
        self.assertEqual([self.card], self.server.guest().functions)
        self.server.resize(self.direct_flavor('PGPU'))
        self.repair()
        self.assertEqual(set(), self.on_offer())
        self.server.confirm()
        self.repair()

        self.server.hard_reboot()
        self.assertNotEqual([self.card], self.assertHas(self.server, self.host))
        self.assertEqual({self.card}, self.on_offer())
        self.assertEqual(
            {f'accel_{T4}', f'accel_{OTHER_T4}'}, {*self.providers(self.host)}
        )


class PassthroughTest(PassthroughCase):
    def test_a_move_to_a_host_of_novas_leaves_it_healthy(self):
        self.hand_over()
        other = self.add_gpus()
        self.server.migrate(other)
        self.server.confirm()
        self.repair(self.host)

        self.server.hard_reboot()
        self.assertHas(self.server, other)
        self.assertEqual({T4, OTHER_T4}, self.on_offer())

    def test_its_card_in_a_bundle_is_not_shown_as_having_no_server(self):
        bundle = {'owner': 'nova', 'partitioning': 'cards', 'bundle': 'gpus'}
        self.host.restart_compute(
            stock=False, device_spec=[IDS | bundle], nova_conf={'pci': self.pci}
        )
        self.repair()

        (host,) = self.inspector().status().hosts
        servers = {each.address: each.server for each in host.cards[0].members}

        self.assertIsNone(servers[self.card])

    def test_the_record_of_an_idle_card_is_left_to_nova(self):
        with mock.patch('nova.db.main.api.pci_device_update') as update:
            self.hand_over()

        update.assert_not_called()

    def test_a_server_that_has_lost_its_domain_keeps_its_card(self):
        with self.host.libvirt.tap.fail('defineXML'):
            self.assertFails('injected', self.server.hard_reboot)
        self.assertEqual({}, self.host.libvirt.guests())

        self.hand_over()
        self.repair()

        self.assertEqual({T4, OTHER_T4} - {self.card}, self.on_offer())
        self.server.hard_reboot()
        self.assertEqual([self.card], self.server.guest().functions)
