"""Cards that take the size of their first guest."""

import errno
import re
from unittest import mock
import uuid

import testscenarios

from accel_lifecycle.cloud import service
from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.tests.functional import kinds, pools
from accel_lifecycle.tests.functional.kinds import HALF, SMALL, T4, WHOLE
from accel_lifecycle.tests.functional.pools import EMPTY


class InterfaceTest(testscenarios.WithScenarios, pools.TestCase):
    # The small type takes a quarter of the card.
    scenarios = (
        ('mdev', {'model': 't4', 'types': 'GRID T4-4Q,GRID T4-16Q'}),
        ('sriov_mdev', {'model': 'a10', 'types': 'NVIDIA A10-6Q,NVIDIA A10-24Q'}),
        ('vendor_vfio', {'model': 'l40s', 'types': 'NVIDIA L40S-12Q,NVIDIA L40S-48Q'}),
    )

    def test_sizes_come_and_go_on_the_same_cards(self):
        small, large = re.sub('[ -]', '_', self.types).split(',')
        small, large = f'CUSTOM_VGPU_{small}', f'CUSTOM_VGPU_{large}'
        spec = kinds.POOL_SPEC | {'product_id': '*', 'vgpu_types': self.types}
        cards = map(getattr(hardware, self.model), pools.CARDS[:2])
        host = self.cloud.add_host(*cards, device_spec=[spec], drivers=())
        self.assertFree(host, {small: 4, large: 1}, {small: 4, large: 1})

        smalls = [self.boot(small) for _ in range(3)]
        self.assertFree(host, {small: 1}, {small: 4, large: 1})
        whole = self.boot(large)
        self.assertFree(host, {small: 1}, {})
        self.assertFails('No valid host', self.boot, large).delete()
        self.assertTidy()

        for server in smalls:
            server.delete()
        self.assertFree(host, {small: 4, large: 1}, {})
        other = self.boot(large)
        host.reboot()
        for server in (whole, other):
            self.assertHas(server, host)
        self.assertFree(host, {}, {})
        self.assertTidy()
        self.assertEqual([], self.cloud.cyborg.tap.calls())


class PoolTest(pools.TestCase):
    def test_the_providers(self):
        host = self.add_pool(1)
        provider = self.cloud.placement.device_providers()[f'compute1_accel_{T4}']
        self.assertEqual(
            {'OWNER_NOVA', 'CUSTOM_GPU_NVIDIA', 'CUSTOM_NVIDIA_1EB8'}, provider.traits
        )
        self.boot(HALF)
        totals = {c: i.total for c, i in provider.inventories.items()}
        self.assertEqual(EMPTY, totals)

        before = len(self.cloud.placement.tap.calls('^(PUT|POST|DELETE)'))
        self.repair(host)
        host.restart_compute()
        self.assertEqual(
            [], self.cloud.placement.tap.calls('^(PUT|POST|DELETE)')[before:]
        )

    def test_a_boot_and_a_delete_on_an_empty_card_cost_one_call_each(self):
        host = self.add_pool(1)
        provider = self.cloud.placement.device_providers()[f'compute1_accel_{T4}']
        tap = self.cloud.placement.tap
        tap.forget_calls()

        self.boot(HALF).delete()

        url = f'/resource_providers/{provider.uuid}/'
        self.assertEqual([f'PUT {url}inventories'] * 2, tap.calls(url))
        self.assertFree(host, EMPTY)

    def test_types_of_one_size_share_a_card_only_where_the_driver_allows(self):
        spec = kinds.POOL_SPEC | {'vgpu_types': ['GRID T4-4?']}
        other = 'CUSTOM_VGPU_GRID_T4_4Q'
        for pinning, room in (('type', {SMALL: 3}), ('size', {SMALL: 3, other: 3})):
            host = self.cloud.add_host(
                hardware.t4(T4, pinning=pinning), device_spec=[spec], drivers=()
            )
            self.boot(SMALL, host)
            self.assertFree(host, room)
        self.boot(other, host)
        self.assertFree(host, {SMALL: 2, other: 2})

    def test_a_foreign_vgpu_gives_its_card_a_size(self):
        host = self.add_pool()
        host.machine.create_mdev(
            T4, 'nvidia-233', foreign := '83e2bd8d-7010-42b9-a72b-12b31ce2edaa'
        )
        self.repair()
        self.assertFree(host, {HALF: 1}, EMPTY)
        self.assertEqual(T4, self.card_of(self.boot(HALF)))
        self.assertTidy(foreign=[foreign])

    def test_boots_of_several_sizes_at_once_that_fit_exactly(self):
        host = self.add_pool(3)
        sizes = [SMALL, HALF, SMALL, WHOLE, SMALL, HALF, SMALL]
        flavors = {size: self.direct_flavor(size) for size in EMPTY}
        with host.libvirt.tap.pause('^lookupByUUIDString', times=None):
            boots = []
            for number, size in enumerate(sizes, 1):
                boots.append(self.in_background(self.cloud.boot, flavors[size]))
                self.wait_until(lambda n=number: self.allocated() == n)

        for boot in boots:
            self.assertHas(boot.result(), host)
        self.assertFree(host, {}, {}, {})
        self.assertTidy()

    def fill(self, host, card, size):
        """Allocate one of that size to a stranger, and return the allocation's path."""
        provider = self.cloud.placement.providers()[f'{host.name}_accel_{card}']
        body = {
            'allocations': {provider.uuid: {'resources': {size: 1}}},
            'consumer_generation': None,
            'consumer_type': 'OTHER',
            'project_id': 'other',
            'user_id': 'other',
        }
        self.cloud.placement.request(
            'PUT', path := f'/allocations/{uuid.uuid4()}', body
        )
        return path

    def allocated(self):
        providers = self.cloud.placement.device_providers().values()
        return sum(i.used for p in providers for i in p.inventories.values())

    def test_a_boot_that_loses_a_clash_starts_on_another_host(self):
        first, second = self.add_pool(1), self.add_pool(1)
        flavors = [self.direct_flavor(size) for size in (SMALL, WHOLE)]
        self.cloud.nova.override('filter_scheduler', ram_weight_multiplier=-1000)
        self.cloud.boot(self.cloud.create_flavor(), first)
        with first.libvirt.tap.pause('^lookupByUUIDString'):
            boots = [self.in_background(self.cloud.boot, each) for each in flavors]
            self.wait_until(lambda: self.allocated() == 2)
            self.assertEqual({T4: EMPTY}, self.free(second))

        self.assertEqual({first, second}, {boot.result().host for boot in boots})
        self.assertFree(first, {SMALL: 3} if boots[0].result().host is first else {})
        self.assertTidy()

    def test_several_vgpus_of_two_sizes_in_one_guest(self):
        host = self.add_pool()
        specs = {
            f'resources1:{SMALL}': '2',
            f'resources2:{HALF}': '1',
            'group_policy': 'none',
        }
        server = self.cloud.boot(self.cloud.create_flavor(specs))
        self.assertHas(server, host, 3)
        self.assertFree(host, {SMALL: 2}, {HALF: 1})
        self.assertTidy()

    def test_isolated_groups_keep_a_card_each(self):
        host = self.add_pool()
        specs = {f'resources{n}:{SMALL}': '1' for n in (1, 2)}
        self.cloud.boot(self.cloud.create_flavor(specs | {'group_policy': 'isolate'}))
        self.assertFree(host, {SMALL: 3}, {SMALL: 3})

    def test_a_card_whose_step_fails_does_not_draw_every_boot(self):
        host = self.add_pool()
        begun = self.card_of(self.boot(SMALL))
        host.machine.fail_writes(f'{begun}/mdev_supported_types', errno.EIO)
        self.assertNotEqual(begun, self.card_of(self.boot(SMALL)))
        self.assertTidy()

    def lose_rewrites(self, host, times):
        """Have the host move the next boot of HALF, and lose Placement's answers."""
        begun = self.card_of(self.boot(HALF))
        placement = host.driver._accel.allocations._placement
        swap, lost = placement.swap_allocations, []

        def swap_and_lose(*arguments):
            if len(lost) == times:
                return swap(*arguments)
            lost.append(swap(*arguments))
            raise service.Outage('Connection reset by peer')

        self.patch(placement, 'swap_allocations', swap_and_lose)
        # With the begun card full, the scheduler must pick the other.
        path = self.fill(host, begun, HALF)
        host.libvirt.tap.before(
            '^lookupByUUIDString', lambda: self.cloud.placement.request('DELETE', path)
        )
        return begun, lost

    def test_a_boot_stays_on_its_card_if_its_rewrite_is_never_answered(self):
        host = self.add_pool(nova_conf=kinds.HASTY)
        begun, lost = self.lose_rewrites(host, times=-1)
        server = self.boot(HALF)
        self.assertEqual(([True, True], begun), (lost, self.card_of(server)))

        host.restart_compute()
        self.repair()
        self.assertNotEqual(begun, self.card_of(server))
        self.assertFree(host, {HALF: 1}, {HALF: 1})
        self.assertTidy()

    def test_a_rewrite_whose_answer_is_lost_or_a_placement_that_is_down(self):
        host = self.add_pool(nova_conf=kinds.HASTY)
        begun, lost = self.lose_rewrites(host, times=1)
        server = self.boot(HALF)
        self.assertEqual(([True], begun), (lost, self.card_of(server)))
        self.assertTidy()
        server.delete()

        placement = host.driver._accel.allocations._placement
        usage = placement.usage
        placement.usage = mock.Mock(side_effect=service.Outage('No route to host'))
        self.assertHas(self.boot(WHOLE), host)
        placement.usage = usage
        self.repair()
        self.assertFree(host, {HALF: 1}, {})

    def test_guests_keep_their_vgpus_after_a_lost_ledger(self):
        host = self.add_pool(1)
        server = self.boot(WHOLE)
        had = self.devices(server)
        host.kill_compute()
        (host.state_path / 'compute/ledger.json').unlink()
        host.restart_compute()
        self.assertFree(host, {})
        server.hard_reboot()
        self.assertEqual(had, self.assertHas(server, host))


class MoveTest(pools.TestCase):
    def test_a_resize_to_another_size_on_one_host(self):
        host = self.add_pool()
        server = self.boot(SMALL)
        had = self.devices(server)
        server.resize(self.direct_flavor(WHOLE), host)
        self.assertFree(host, {SMALL: 3}, {})
        server.revert()
        self.assertEqual(had, self.assertHas(server, host))
        self.assertFree(host, {SMALL: 3}, EMPTY)
        server.resize(self.direct_flavor(HALF), host)
        server.confirm()
        self.assertFree(host, {HALF: 1}, EMPTY)
        self.assertTidy()

    def test_a_move_that_cannot_release_its_old_vgpu_needs_no_third_slot(self):
        host = self.add_pool(1, 'cyborg')
        old, new = (self.movable_flavor({f'resources:{HALF}': '1'}) for _ in range(2))
        server = self.cloud.boot(old)

        with host.libvirt.tap.fail('^nodedev.undefine', times=None) as fault:
            server.resize(new, host)
            self.assertTrue(fault.hits)
            self.assertHas(server, host, status='VERIFY_RESIZE')
            self.assertFree(host, {})
            server.revert()
            self.assertHas(server, host)

        self.repair()
        self.assertHas(server, host)
        self.assertFree(host, {HALF: 1})
        self.assertTidy()

    def test_a_revert_to_a_full_card_takes_back_the_vgpu_that_is_stuck_there(self):
        first, second = self.add_pool(1, 'cyborg'), self.add_pool(1, 'cyborg')
        flavor = self.movable_flavor({f'resources:{HALF}': '1'})
        server, neighbour = (self.cloud.boot(flavor, first) for _ in range(2))
        had = first.libvirt.guests()[server.uuid].hostdevs

        with first.libvirt.tap.fail('^nodedev.undefine', times=None) as fault:
            server.migrate(second)
            self.assertTrue(fault.hits)
            server.revert()
            self.assertHas(server, first)

        self.repair()
        self.assertEqual(had, first.libvirt.guests()[server.uuid].hostdevs)
        self.assertHas(neighbour, first)
        self.assertFree(first, {})
        self.assertFree(second, EMPTY)
        self.assertTidy()

    def test_a_stuck_vgpu_costs_no_neighbour_its_revert(self):
        first, second = self.add_pool(1, 'cyborg'), self.add_pool(1, 'cyborg')
        flavor = self.movable_flavor({f'resources:{HALF}': '1'})
        stuck, neighbour = (self.cloud.boot(flavor, first) for _ in range(2))

        for order in (neighbour, stuck), (stuck, neighbour):
            neighbour.migrate(second)
            with first.libvirt.tap.fail('^nodedev.undefine', times=None) as fault:
                stuck.migrate(second)
                self.assertTrue(fault.hits)
                for server in order:
                    server.revert()
                    self.assertHas(server, first)

        self.repair()
        self.assertFree(first, {})
        self.assertTidy()

    def test_a_stuck_vgpu_takes_one_slot_during_its_migration_and_after_it(self):
        first, second = self.add_pool(1, 'cyborg'), self.add_pool(1, 'cyborg')
        flavor = self.movable_flavor({f'resources:{HALF}': '1'})
        server = self.cloud.boot(flavor, first)

        with first.libvirt.tap.fail('^nodedev.undefine', times=None):
            server.migrate(second)
            self.assertFree(first, {HALF: 1})
            server.confirm()
            self.assertFree(first, {HALF: 1})
            self.assertHas(self.cloud.boot(flavor, first), first)
            self.assertFree(first, {})

        self.repair()
        self.assertFree(first, {HALF: 1})
        self.assertTidy()

    def test_a_resize_to_another_size_on_two_hosts(self):
        first, second = self.add_pool(1), self.add_pool(1)
        server = self.boot(SMALL, first)
        server.resize(self.direct_flavor(WHOLE), second)
        self.assertFails('No valid host', self.boot, HALF).delete()
        server.revert()
        self.assertFree(second, EMPTY)
        server.resize(self.direct_flavor(HALF), second)
        server.confirm()
        self.assertFree(first, EMPTY)
        self.assertFree(second, {HALF: 1})
        self.assertTidy()

    def clash(self, cards):
        """A foreign vGPU has just come onto all but the last of so many cards."""
        first, second = self.add_pool(1), self.add_pool(cards)
        server = self.boot(WHOLE, first)
        foreign = [f'83e2bd8d-7010-42b9-a72b-12b31ce2eda{n}' for n in range(2)]
        for card, name in zip(pools.CARDS[:cards], foreign, strict=False):
            second.machine.create_mdev(card, kinds.TYPE, name)
        return server, first, second, foreign

    def test_a_move_that_meets_a_clash_gets_another_card(self):
        server, _, second, foreign = self.clash(3)
        server.migrate(second)
        self.assertEqual(pools.CARDS[2], self.card_of(server))
        self.assertTidy(foreign)

    def test_a_move_that_cannot_fit_never_stops_its_guest(self):
        for attempts in (3, 1):
            self.cloud.reset()
            self.cloud.nova.override('scheduler', max_attempts=attempts)
            server, first, second, foreign = self.clash(1)
            had = self.devices(server)

            self.assertRaises(cloud.OperationFailed, server.migrate, second)

            self.assertEqual(had, self.assertHas(server, first))
            self.assertEqual([], first.libvirt.tap.calls('^domain.(destroy|shutdown)'))
            self.assertIn('There is no room', self.cloud.logs()['nova'])
            self.assertTidy(foreign)


class CyborgTest(pools.TestCase):
    def flavor_of(self, size, make):
        return make({f'resources:{size}': '1'})

    def test_both_kinds_of_profile_flavor(self):
        host = self.add_pool(owner='cyborg')
        self.assertFree(host, EMPTY, EMPTY)
        pinned = self.cloud.boot(self.flavor_of(HALF, self.cyborg_flavor))
        self.assertFree(host, {HALF: 1}, EMPTY)
        movable = self.cloud.boot(self.flavor_of(HALF, self.movable_flavor))
        self.assertFree(host, {}, EMPTY)
        whole = self.cloud.boot(self.flavor_of(WHOLE, self.cyborg_flavor))
        host.restart_agent()
        host.reboot()
        self.assertFree(host, {}, {})
        self.assertTidy()
        for server in (pinned, movable, whole):
            self.assertHas(server, host)
            server.delete()
        self.assertFree(host, EMPTY, EMPTY)
        self.assertTidy()

    def test_a_request_that_names_no_size_lands_on_no_pool(self):
        self.add_pool(1, 'cyborg')
        self.add_pool(1)
        any_vgpu = {'resources:VGPU': '1'}
        for flavor in (
            self.cyborg_flavor(any_vgpu),
            self.cloud.create_flavor(any_vgpu),
        ):
            self.assertFails('No valid host', self.cloud.boot, flavor)

    def test_the_card_that_a_movable_server_has_left_keeps_its_size_for_a_revert(self):
        first, second = self.add_pool(1, 'cyborg'), self.add_pool(1, 'cyborg')
        server = self.cloud.boot(self.flavor_of(HALF, self.movable_flavor), first)
        server.resize(self.flavor_of(SMALL, self.movable_flavor), second)
        first.restart_compute()
        self.assertEqual({}, first.machine.mdevs())
        self.assertFree(first, {HALF: 1})
        server.revert()
        self.assertFree(second, EMPTY)
        server.migrate(second)
        server.confirm()
        self.assertFree(first, EMPTY)
        self.assertTidy()

    def test_a_revert_to_a_card_that_has_been_disabled(self):
        first = self.add_pool(1, 'cyborg')
        server = self.cloud.boot(self.flavor_of(WHOLE, self.movable_flavor))
        (device,) = self.cloud.cyborg.get('/v2/devices')['devices']
        self.cloud.cyborg.request('POST', f'/v2/devices/{device["uuid"]}/disable')
        server.migrate(self.add_pool(1, 'cyborg'))
        self.repair(first)
        server.revert()
        self.assertHas(server, first)

    def test_a_disabled_pool_offers_no_size(self):
        host = self.add_pool(1, 'cyborg')
        (device,) = self.cloud.cyborg.get('/v2/devices')['devices']
        for verb, room in (('disable', {}), ('enable', EMPTY)):
            self.cloud.cyborg.request('POST', f'/v2/devices/{device["uuid"]}/{verb}')
            self.repair()
            self.assertFree(host, room)
