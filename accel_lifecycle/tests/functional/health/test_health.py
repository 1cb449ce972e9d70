"""A sick card leaves service by itself, and returns on evidence."""

import errno
import os

import testscenarios

from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.tests.functional import care, kinds, pools
from accel_lifecycle.tests.functional.kinds import OTHER_T4, T4


class FailedStartsTest(testscenarios.WithScenarios, care.TestCase):
    scenarios = kinds.scenarios(
        kinds.DIRECT_VGPU, kinds.NOVA, kinds.MOVABLE_VGPU, kinds.CYBORG_VGPU
    )

    def setUp(self):
        super().setUp()
        self.host, self.size = self.add_two_cards(), self.flavor()

    def sicken(self, *users):
        """Fail boots on the first card, while the other is out of reach."""
        self.inspector().drain('compute1', OTHER_T4, reason='spare')
        self.repair()
        for user in users:
            self.assertEqual({OTHER_T4: 'drained'}, self.conditions(self.host))
            self.assertIsNone(self.try_to_boot(self.size, user=user))
        self.inspector().undrain('compute1', OTHER_T4)
        self.repair()
        self.assertEqual({T4: 'faulty'}, self.conditions(self.host))

    def test_qemu_cannot_open_one_of_two_cards(self):
        self.host.machine.unopenable.add(T4)
        self.sicken(cloud.TENANT, cloud.ADMIN, cloud.TENANT)

        servers = self.fill(self.size)

        self.assertEqual([OTHER_T4] * 4, list(map(self.card_under, servers)))
        self.assertTidy()

    def test_our_own_step_fails(self):
        self.host.machine.fail_writes(T4, errno.EIO)
        self.sicken(*[cloud.TENANT] * 3)

        self.host.restart_compute()

        self.assertEqual(OTHER_T4, self.card_under(self.cloud.boot(self.size)))
        self.assertIn('Starts keep failing', self.cards(self.host)[T4].cause)
        self.assertIn('Input/output error', self.cards(self.host, self.host)[T4].cause)


class ReturnTest(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def setUp(self):
        super().setUp()
        self.host, self.size = self.add_host(), self.flavor()
        self.machine = self.host.machine

    def is_faulty(self, after=0):
        with self.later(after):
            self.repair()
        return self.conditions(self.host) == {T4: 'faulty'}

    def test_a_trial_that_fails_doubles_the_pause(self):
        self.machine.unopenable.add(T4)
        self.fail_boots(self.size)

        self.assertEqual([True, False], [self.is_faulty(s) for s in (500, 700)])
        self.fail_boots(self.size, 1)
        self.assertFalse(self.is_faulty(700))
        self.try_to_boot(self.size, user=cloud.ADMIN)
        self.assertEqual([True, False], [self.is_faulty(s) for s in (700, 1300)])

        self.machine.unopenable.clear()
        self.assertEqual(4, len(self.fill(self.size)))

    def test_undrain_gives_a_mended_card_its_trial_at_once(self):
        self.machine.unopenable.add(T4)
        self.fail_boots(self.size)
        self.machine.unopenable.clear()
        (finding,) = self.findings()
        self.assertIn(f'accel-lifecycle undrain compute1 {T4}', finding.next_step)

        self.assertEqual(0, self.command('undrain', 'compute1', T4).status)

        self.assertFalse(self.is_faulty())
        self.assertHas(self.cloud.boot(self.size), self.host)

    def test_a_good_start_clears_the_count(self):
        for _ in range(2):
            self.machine.unopenable.add(T4)
            self.fail_boots(self.size, 2)
            self.machine.unopenable.clear()
            self.cloud.boot(self.size).delete()

        self.assertFalse(self.is_faulty())

    def test_one_project_takes_out_neither_a_card_nor_its_vfs(self):
        spec = {'address': T4, 'owner': 'nova', 'vgpu_types': ['nvidia-596']}
        host = self.cloud.add_host(
            hardware.a10(T4, vfs=1), device_spec=[spec], drivers=()
        )
        flavor = self.direct_flavor('VGPU')
        host.machine.unopenable.add(T4)

        for _ in range(3):
            self.assertIsNone(self.try_to_boot(flavor, host))

        self.repair(host)
        card = self.cards(host)[T4]
        self.assertEqual((1, ''), (card.free, card.condition))

    def test_an_error_about_another_device_does_not_count(self):
        message = (
            'vfio 0000:3b:00.0: error getting device from group 7: Input/output error'
        )
        with self.host.libvirt.tap.fail('^domain.create', message, times=None):
            self.fail_boots(self.size)

        self.assertFalse(self.is_faulty())

    def test_the_check_of_a_live_migration_is_no_good_start(self):
        server = self.cloud.boot(self.size, self.add_host())
        self.machine.unopenable.add(T4)
        self.fail_boots(self.size, 2, self.host)

        self.assertRaises(cloud.OperationFailed, server.live_migrate, self.host)
        self.try_to_boot(self.size, self.host)

        self.assertTrue(self.is_faulty())

    def test_only_a_new_fatal_error_counts(self):
        self.host.kill_compute()
        (self.host.state_path / 'compute/conditions.json').unlink()
        self.machine.count_fatal_error(T4)
        self.host.restart_compute()
        self.assertFalse(self.is_faulty())

        self.machine.count_fatal_error(T4)

        self.assertEqual([True, True, False], list(map(self.is_faulty, (0, 500, 700))))

    def test_nvmls_verdict_lasts_as_long_as_nvml_gives_it(self):
        gpu = self.machine.card(T4).managed
        gpu.recovery_action = 1
        self.assertEqual([True, True], [self.is_faulty(), self.is_faulty(10**6)])

        gpu.recovery_action = 0
        self.assertFalse(self.is_faulty())

        # The second time, it must stay sound for a while.
        gpu.recovery_action = 1
        self.assertTrue(self.is_faulty())
        gpu.recovery_action = 0
        self.assertEqual([True, False], [self.is_faulty(), self.is_faulty(700)])


class ReportTest(care.TestCase):
    def test_a_dead_card_keeps_its_guest_and_names_it_from_afar(self):
        host, other = self.add_host(), self.add_host()
        server = self.cloud.boot(self.flavor(), host, 'render')
        had = self.devices(server)
        host.machine.kill(T4)
        self.repair()

        self.assertEqual(had, self.assertHas(server, host))
        card = self.cards(host)[T4]
        self.assertEqual((0, 'faulty'), (card.free, card.condition))
        self.assertIn('config space does not answer', self.command('status').words)
        self.assertIn('its card is faulty', self.command('who', 'render').words)
        (finding,) = self.findings()
        self.assertEqual('faulty-card', finding.code)
        self.assertIn(
            f"'render' ({server.uuid}) of project 'tenant'",
            finding.message,
        )
        reasons, step = self.reasons('render')
        self.assertEqual(['card-faulty'], list(reasons))
        self.assertIn('Cold-migrate', step)

        # As the finding says.
        words = finding.next_step.split('"')[1].split()[1:]
        refused = self.command(*words[:-1])
        self.assertIn('stays. Its card does not answer', refused.words)
        self.assertEqual(0, self.command(*words).status)
        self.assertEqual(
            ['migration'], [m['migration_type'] for m in server.migrations()]
        )
        self.assertHas(server, other)
        (finding,) = self.findings()
        self.assertNotIn('by itself', finding.next_step)
        host.reboot()
        self.command(*finding.next_step.split('"')[1].split()[1:])
        self.repair()
        self.assertEqual((), self.findings())
        self.assertHas(self.cloud.boot(self.flavor(), host), host)

    def test_an_error_that_only_the_port_counts(self):
        port = '0000:03:00.0'
        host = self.cloud.add_host(
            hardware.bridge(port),
            hardware.t4(T4, behind=port),
            device_spec=[kinds.VGPU_SPEC],
        )
        self.repair()
        host.machine.count_fatal_error(port)
        self.repair()

        self.assertIn('fatal PCIe error', self.cards(host)[T4].cause)

    def test_a_fault_of_a_card_covers_all_of_novas_vfs(self):
        vfs = '0000:04:00.4', '0000:04:00.5'
        host = self.cloud.add_host(
            hardware.a10(T4, vfs=2), nova_vgpus={'nvidia-596': vfs}
        )
        host.machine.kill(T4)
        self.repair()

        self.assertEqual(dict.fromkeys(vfs, 'faulty'), self.conditions(host))

    def test_a_card_that_dies_with_its_guest_is_not_offered_again(self):
        host = self.add_gpus()
        flavor = self.direct_flavor('PGPU')
        server = self.cloud.boot(flavor)
        host.machine.kill(card := self.card_under(server))

        server.delete()

        self.assertEqual({card: 'faulty'}, self.conditions(host))
        self.assertEqual(1, len(self.fill(flavor)))

    def test_in_a_bundle_it_covers_one_card_and_its_server(self):
        host, flavor = self.add_bundle(), self.direct_flavor('PGPU')
        hit, spared = (self.cloud.boot(flavor, name=name) for name in ('hit', 'spared'))
        host.machine.kill(self.card_under(hit))
        self.repair()

        holders = self.inspector().who().holders
        self.assertEqual(['faulty', ''], [each.condition for each in holders])
        self.assertNotIn(spared.uuid, self.findings()[0].message)
        hit.delete()
        self.assertEqual(1, len(self.fill(flavor)))

    def test_a_drain_of_one_card_of_a_bundle_ends_no_pause_of_another(self):
        host, (sick, other, _) = self.add_bundle(), pools.CARDS
        self.repair()
        host.machine.count_fatal_error(sick)
        self.repair()

        for words in (
            ('drain', 'compute1', other, '--reason', 'x'),
            ('undrain', 'compute1', other),
        ):
            self.assertEqual(0, self.command(*words).status)
            self.repair()
        self.assertEqual(['faulty'], list(self.conditions(host).values()))

        self.command('undrain', 'compute1', sick)
        self.repair()
        self.assertEqual({}, self.conditions(host))

    def test_nvml_is_asked_after_a_guest(self):
        spec = {'vendor_id': '10de', 'owner': 'nova'}
        host = self.cloud.add_host(hardware.t4(T4), device_spec=[spec], drivers=())
        server = self.cloud.boot(self.direct_flavor('PGPU'))
        host.machine.card(T4).managed.recovery_action = 1

        server.delete()

        self.assertEqual({T4: 'faulty'}, self.conditions(host))

    def test_starts_fail_on_a_unit_of_several_functions(self):
        spec = {'vendor_id': '10de', 'owner': 'nova', 'bundle': 'CUSTOM_PAIR'}
        cards = hardware.gpu(T4, audio=True), hardware.gpu(OTHER_T4)
        host = self.cloud.add_host(*cards, device_spec=[spec], drivers=())
        host.machine.unopenable.add(OTHER_T4)

        self.fail_boots(self.direct_flavor('CUSTOM_PAIR'))

        self.assertEqual({T4: 'faulty'}, self.conditions(host))
        self.assertIn(f'vfio {OTHER_T4}', self.cards(host, host)[T4].cause)
        self.command('undrain', 'compute1')
        self.repair()
        self.assertEqual({}, self.conditions(host))

    def test_a_silent_agent(self):
        host = self.add_host()
        os.utime(host.state_path / 'agent/reported', (0, 0))
        self.repair()
        self.assertEqual(['agent-silent'], [each.code for each in self.findings()])
        self.assertIn('cyborg-agent has stopped', self.command('status').words)
        self.assertEqual(4, self.cards(host)[T4].free)

        host.restart_agent()
        self.repair()
        self.assertEqual((), self.findings())
