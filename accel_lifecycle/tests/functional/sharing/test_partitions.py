"""Cards that have a partition for each guest, as tenants and operators meet them."""

import threading

import testscenarios

from accel_lifecycle.host import watcher
from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.tests import console, partitioned
from accel_lifecycle.tests.functional import kinds, pools, queries
from accel_lifecycle.tests.partitioned import CARD, MIG, MIXED, MIXED_MDEV, NVSWITCH


class TestCase(queries.TestCase, pools.TestCase):
    def room(self, host, model):
        return [
            sum(r.get(size, 0) for r in self.free(host).values())
            for size in model.sizes
        ]

    def doctor(self, host, status):
        files = [host.nova_conf]
        rows = console.run('doctor', '-f', 'json', files=files).rows
        return [f'{r["detail"]} {r["fix"]}' for r in rows if r['status'] == status]


class FillTest(testscenarios.WithScenarios, TestCase):
    #: Each with sizes that fill it exactly.
    scenarios = tuple(
        (
            f'{name}-{owner}',
            {'model': partitioned.MODELS[name], 'fill': fill, 'owner': owner},
        )
        for name, fill in (
            ('mixed', (1, 2, 0)),
            ('mig', (2, 0, 1, 0)),
            ('nvswitch', (0, 2, 1, 0)),
        )
        for owner in ('nova', 'cyborg')
    )

    def flavor_of(self, size):
        if self.owner == 'nova':
            return self.direct_flavor(size)
        return self.movable_flavor({f'resources:{size}': '1'})

    def test_several_sizes_at_once_fill_a_card_and_leave_it_whole(self):
        model = self.model
        host = self.add_partitioned_host(model, self.owner)
        self.assertFree(host, model.totals)
        flavors = list(map(self.flavor_of, model.sizes))
        first, *rest = (flavors[size] for size in self.fill)
        servers = [self.cloud.boot(first)]
        boots = [self.in_background(self.cloud.boot, flavor) for flavor in rest]
        servers += [boot.result() for boot in boots]
        self.assertFree(host, {})
        self.assertFails('No valid host', self.cloud.boot, flavors[0]).delete()
        self.assertTidy()
        for inspector in (self.inspector, lambda: self.inspector(host)):
            (card,) = inspector().status().hosts[0].cards
            self.assertEqual(
                (len(servers), 0, 0, ''),
                (card.used, card.held_back, card.free, card.reason),
            )
            self.assertEqual((), inspector().audit(min_age=0).findings)
        self.assertEqual([], self.doctor(host, 'fail'))
        self.assertEqual(
            ['in-use'], [r.code for r in self.inspector(host).why(flavors[0]).reasons]
        )

        for server in servers:
            server.delete()
        self.assertFree(host, model.totals)
        self.assertEqual([], partitioned.pieces(host.machine))
        self.cloud.boot(flavors[-1])


class LifeTest(TestCase):
    def test_a_resize_to_another_profile_on_one_card_and_back(self):
        host = self.add_partitioned_host(MIG)
        server = self.boot(MIG.sizes[0])
        before = partitioned.pieces(host.machine)
        server.resize(self.direct_flavor(MIG.sizes[2]), host)
        self.assertEqual(
            [(CARD, 0, 1, 2, 3), *before], partitioned.pieces(host.machine)
        )
        server.revert()
        self.assertEqual(before, partitioned.pieces(host.machine))
        self.assertHas(server, host)

    def test_no_mdev_starts_by_itself_before_the_mode_is_set(self):
        host = self.add_partitioned_host(MIXED_MDEV)
        servers = [self.boot(size) for size in MIXED_MDEV.sizes[1:]]
        host.power_off()
        host.libvirt.running = True
        host.libvirt.autostart_mdevs()
        self.assertEqual({}, host.machine.mdevs())
        host.reboot()
        for server in servers:
            self.assertHas(server, host)

    def test_nova_compute_answers_a_restarted_fabric_manager_by_itself(self):
        self.patch(watcher, '_POLL', 0.05)
        host = self.add_partitioned_host(NVSWITCH)
        stays, goes = (self.boot(size) for size in NVSWITCH.sizes[1:3])
        manager = host.machine.fabric_manager
        manager.stop()
        goes.delete()
        self.assertFree(host, {})
        manager.restart()
        self.wait_until(lambda: self.room(host, NVSWITCH) == [6, 3, 1, 0])
        self.assertEqual({3}, manager.active)
        self.assertHas(stays, host, 2)

    def test_a_boot_whose_cut_fails_goes_to_another_host(self):
        broken, spare = self.add_partitioned_host(MIG), self.add_partitioned_host(MIG)
        self.cloud.boot(self.cloud.create_flavor(), spare)
        broken.machine.card(CARD).managed.create_instance = lambda profile, start: None
        self.assertHas(self.boot(MIG.sizes[0]), spare)
        self.assertIn('could not create a GPU instance', self.cloud.logs()['nova'])
        self.assertTidy()

    def test_a_resumed_guest_waits_for_fabric_manager(self):
        host = self.add_partitioned_host(NVSWITCH)
        server = self.boot(NVSWITCH.sizes[1])
        manager, asked = host.machine.fabric_manager, []
        start = manager.start

        def before(call):
            asked.append(call)
            if asked.count('set_activated') == 6 and manager.state == 'starting':
                start()

        manager.start, manager.before = lambda: start(is_slow=True), before
        host.reboot()
        self.assertHas(server, host, 2)
        self.assertEqual({3}, manager.active)


class CommandsTest(TestCase):
    def test_the_fragments_of_a_card_and_who_is_in_the_way(self):
        host = self.add_partitioned_host(MIXED)
        flavor = self.direct_flavor(MIXED.sizes[1])
        a, b, c, d = (self.cloud.boot(flavor, name=name) for name in 'abcd')
        half = self.direct_flavor(MIXED.sizes[2])

        def why(on=None):
            return {r.code: r.message for r in self.inspector(on).why(half).reasons}

        b.delete()
        self.assertEqual([['in-use']] * 2, [list(why()), list(why(host))])
        d.delete()
        words = self.command('status', on=host).words
        self.assertIn(f'[{"A" * 12}{"." * 12}{"B" * 12}{"." * 12}]', words)
        self.assertIn("B 'c' ACTIVE", words)
        (row,) = self.command('status', '-f', 'json', on=host).json
        self.assertEqual([a.uuid, 'free', c.uuid, 'free'], row['cells'][::12])
        self.assertIn(
            f"not in one piece. Moving 'a' ({a.uuid}) off", why(host)['fragmented']
        )
        for server in (a, c):
            self.assertIn(server.uuid, why()['fragmented'])
        self.assertIn('Migrate or shelve', self.inspector().why(half).next_step)
        a.shelve()
        self.assertEqual(['room'], list(why()))

    def test_a_fixed_card_offers_what_its_mig_instances_hold(self):
        host = self.cloud.add_host(
            *MIG.cards(mig={'nvidia-474': 2}),
            device_spec=[{'address': CARD, 'vgpu_types': 'GRID A100-1-5C'}],
        )
        host.restart_agent()
        self.repair()

        (card,) = self.inspector().status().hosts[0].cards
        self.assertEqual((2, 2), (card.total, card.free))
        self.cloud.boot(self.movable_flavor({'resources:VGPU': '1'}))

    def test_audit_finds_leftovers(self):
        mig = self.add_partitioned_host(MIG, cards=MIG.cards(mig={'nvidia-476': 1}))
        board = self.add_partitioned_host(NVSWITCH)
        board.machine.fabric_manager.activate(4)
        self.repair()
        for host, step in ((mig, f'-i {CARD} -gi 1'), (board, 'fmpm -d 4')):
            (found,) = self.inspector(host).audit(min_age=0).findings
            self.assertEqual(('foreign-partition', True), (found.code, found.leak))
            self.assertIn(step, found.next_step)
        self.assertIn('[....xxxx]', self.command('status', mig.name, on=mig).words)
        self.assertIn('[.x.x....]', self.command('status', board.name, on=board).words)

    def test_doctor_names_what_each_mode_lacks(self):
        board = self.add_partitioned_host(
            NVSWITCH, cards=NVSWITCH.cards(gpu_driver='vfio-pci')
        )
        stopped = self.add_partitioned_host(NVSWITCH)
        stopped.machine.fabric_manager.stop()
        self.repair(stopped)
        for host, words in (
            (
                self.add_partitioned_host(MIG, cards=MIG.cards(mig=None)),
                'accel-lifecycle-watch',
            ),
            (
                self.add_partitioned_host(MIXED, cards=[hardware.t4(kinds.T4)]),
                'cannot mix',
            ),
            (board, 'give module_ids'),
            (stopped, 'Start nvidia-fabricmanager'),
        ):
            (failure,) = self.doctor(host, 'fail')
            self.assertIn(words, failure)

    def test_doctor_asks_the_driver_before_nova_compute_has_and_changes_nothing(self):
        host = self.add_partitioned_host(MIXED, start=False)
        host._write_config()
        with host.machine.intercept_libraries():
            rows = self.command('doctor', '-f', 'json', on=host, cloud=None).json
        found = {row['check']: row for row in rows}
        self.assertIn('mode is off', found['partitioning']['detail'])
        self.assertIn('holds 4 CUSTOM_VGPU_NVIDIA_L40S_12Q', found['drivers']['detail'])
        self.assertFalse(host.machine.card(CARD).managed.is_mixed)


class HangTest(TestCase):
    def test_a_plain_server_boots_while_a_resize_waits_for_cyborg(self):
        host = self.add_partitioned_host(MIG, 'cyborg')
        old, new = (
            self.movable_flavor({f'resources:{MIG.sizes[0]}': '1'}) for _ in range(2)
        )
        server = self.cloud.boot(old, host)

        for call in '', '^POST':
            with self.cloud.cyborg.tap.pause(call, times=None) as pause:
                resize = self.in_background(server.resize, new, host)
                pause.wait()
                self.assertHas(
                    self.cloud.boot(self.cloud.create_flavor(), host), host, 0
                )
                self.assertFalse(resize.done())
            resize.result()
            server.revert()

        self.assertHas(server, host)
        self.assertTidy()

    def test_a_resize_that_meets_hung_services_gives_way_to_a_plain_server(self):
        first, second = (self.add_partitioned_host(MIG, 'cyborg') for _ in range(2))
        small, large = (
            self.movable_flavor({f'resources:{size}': '1'}) for size in MIG.sizes[:2]
        )
        server = self.cloud.boot(small, first)
        had = self.devices(server)
        is_hung, may_answer = threading.Event(), threading.Event()
        self.addCleanup(may_answer.set)
        second.machine.nvml.before = lambda *_: (is_hung.set(), may_answer.wait())

        with self.cloud.cyborg.tap.pause('', times=None):
            resize = self.in_background(server.resize, large, second)
            self.assertTrue(is_hung.wait(60))
            plain = self.cloud.boot(self.cloud.create_flavor(), second)
            self.assertHas(plain, second, 0)
            self.assertRaises(cloud.OperationFailed, resize.result)
        may_answer.set()

        self.assertIn('No card was chosen', self.cloud.logs()['nova'])
        self.assertEqual(had, self.assertHas(server, first))
        self.repair()
        self.assertFree(second, MIG.totals)
        self.assertTidy()
