"""A whole card stays out until its reset has succeeded."""

import json
import pathlib
import threading
import time
from unittest import mock

import fixtures

from accel_lifecycle import errors
from accel_lifecycle.compute.providers import publisher
from accel_lifecycle.model import condition_traits
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.functional.kinds import T4

# isort: split
from placement.objects.resource_provider import ResourceProvider

_UNUSED_CONDITIONS = (
    f'/traits?associated=false&name=startswith:{condition_traits.PREFIX}'
)
# It notes its card, waits to be told its status, and leaves when the test does.
_SCRIPT = """
test -e "$0/new" && exit
echo "$1" >> "$0/runs"
until test -s "$0/status" || ! test -d "$0"; do sleep 0.02; done
exit "$(cat "$0/status")"
"""


def thread_names():
    return [each.name for each in threading.enumerate()]


class TestCase(care.TestCase):
    def setUp(self):
        super().setUp()
        self.addCleanup(kinds.wait_for_resets)
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.program = {'program': ['/bin/sh', '-c', _SCRIPT, str(self.folder)]}
        self.whole = self.direct_flavor('PGPU')
        self.add_new_host = self.cloud.add_host
        self.patch(self.cloud, 'add_host', self.add_host_that_is_reset)

    def add_host_that_is_reset(self, *cards, **settings):
        """The resets before its first guests succeed, and are not counted."""
        (self.folder / 'new').touch()
        host = self.add_new_host(*cards, **settings)
        (self.folder / 'new').unlink()
        host.machine.writes.clear()
        return host

    def end_with(self, status):
        (self.folder / 'status').write_text(str(status))

    def runs(self):
        path = self.folder / 'runs'
        return path.read_text().split() if path.exists() else []

    def resets(self, host):
        return [
            w.path.split('/')[-2]
            for w in host.machine.writes
            if w.path.endswith('/reset')
        ]

    def lose_the_ledger(self, host):
        host.kill_compute()
        (host.state_path / 'compute/ledger.json').unlink()
        host.restart_compute()
        self.repair()

    def wait_for(self, host, conditions):
        self.wait_until(lambda: self.conditions(host) == conditions)
        self.wait_until(
            lambda: conditions or all(c.free for c in self.cards(host).values())
        )


class ResetTest(TestCase):
    def test_a_delete_does_not_wait_and_the_card_does(self):
        host = self.add_gpus(T4, reset=self.program)
        server = self.cloud.boot(self.whole)
        server.hard_reboot()
        self.assertEqual([], self.runs())

        server.delete()

        self.assertEqual({T4: 'resetting'}, self.conditions(host))
        self.assertEqual([], self.fill(self.whole))
        self.end_with(0)
        self.wait_for(host, {})
        self.assertEqual([T4], self.runs())
        self.assertHas(self.cloud.boot(self.whole), host)

    def test_its_end_is_published_only_after_nova_has_freed_the_migration(self):
        first, second = (self.add_gpus(T4, reset=self.program) for _ in range(2))
        server = self.cloud.boot(self.whole, first)
        server.migrate(second)
        tap, (migration,) = self.cloud.placement.tap, server.migrations()
        self.patch(publisher, '_NOVAS_TURN', 60)

        with tap.pause(f'^(PUT|DELETE) /allocations/{migration["uuid"]}') as novas:
            confirm = self.in_background(server.confirm)
            novas.wait()
            tap.forget_calls()
            self.end_with(0)
            self.wait_until(lambda: len(tap.calls()) > 3)
            self.assertEqual([], tap.calls('^PUT'))
        confirm.result()

        self.wait_for(first, {})

    def test_a_failed_one_is_tried_again_through_a_reboot(self):
        host = self.add_gpus(T4, reset=self.program)
        self.end_with(3)
        self.cloud.boot(self.whole).delete()
        self.wait_for(host, {T4: 'faulty'})
        self.assertIn('ended with status 3', self.cards(host, host)[T4].cause)

        host.reboot()
        self.wait_until(lambda: len(self.runs()) > 1)
        self.assertEqual([], self.fill(self.whole))
        self.assertIn('tried again by itself', self.findings()[0].next_step)

        self.end_with(0)
        self.wait_until(lambda: self.repair() or not self.conditions(host))
        self.wait_for(host, {})
        self.assertHas(self.cloud.boot(self.whole), host)

    def test_a_program_that_outlasts_its_time_is_killed(self):
        host = self.add_gpus(T4, reset=self.program)
        host.restart_compute(nova_conf={'accel_lifecycle': {'reset_timeout': 0.2}})

        self.cloud.boot(self.whole).delete()

        self.wait_for(host, {T4: 'faulty'})
        self.assertIn('did not end within 0.2 s', self.cards(host, host)[T4].cause)

    def test_a_pci_reset_brings_a_dead_card_back(self):
        spec = {'address': T4, 'reset': 'pci'}
        host = self.cloud.add_host(
            hardware.gpu(T4, driver='vfio-pci'), device_spec=[spec]
        )
        flavor = self.movable_flavor({'resources:PGPU': '1'})
        server = self.cloud.boot(flavor)
        host.machine.kill(T4, until_reset=True)

        server.delete()

        self.wait_for(host, {})
        self.assertEqual([T4], self.resets(host))
        self.assertHas(self.cloud.boot(flavor), host)

    def test_never_under_a_process(self):
        host = self.add_gpus(T4, reset={'pci': True, **self.program})
        self.end_with(1)
        self.cloud.boot(self.whole).delete()
        self.wait_for(host, {T4: 'faulty'})
        self.end_with(0)

        with host.machine.hold_node('/dev/nvidia0', name='trainer'):
            self.wait_until(
                lambda: self.repair() or 'trainer' in self.cards(host, host)[T4].cause
            )
            self.assertEqual(([T4], [T4]), (self.resets(host), self.runs()))

        self.wait_until(lambda: self.repair() or not self.conditions(host))

    def test_the_program_never_runs_under_a_process(self):
        host = self.add_gpus(T4, reset=self.program)
        self.end_with(1)
        self.cloud.boot(self.whole).delete()
        self.wait_for(host, {T4: 'faulty'})

        def has_tried_again():
            self.repair()
            return self.runs()[1:] or 'trainer' in self.cards(host, host)[T4].cause

        with host.machine.hold_node('/dev/nvidia0', name='trainer'):
            self.wait_until(has_tried_again)
            self.assertEqual([T4], self.runs())

    def test_in_a_bundle_only_that_card_waits(self):
        host = self.add_bundle(reset=self.program)
        server = self.cloud.boot(self.whole)
        used = self.card_under(server)
        server.delete()

        others = self.fill(self.whole)

        self.assertEqual(2, len({*map(self.card_under, others)} - {used}))
        self.assertEqual(2, len(others))
        self.end_with(0)
        self.wait_for(host, {})
        self.assertEqual(used, self.card_under(self.cloud.boot(self.whole)))

    def test_a_revert_gets_its_card_back(self):
        first, second = (self.add_gpus(T4, reset=self.program) for _ in range(2))
        self.end_with(0)
        server = self.cloud.boot(self.whole, first)
        server.migrate(second)

        server.revert()

        self.assertHas(server, first)
        self.wait_for(second, {})
        self.assertTidy()

    def test_a_card_is_not_reset_while_a_revert_may_want_it(self):
        spec = {'address': T4, 'reset': self.program}
        first, second = (
            self.cloud.add_host(hardware.gpu(T4), device_spec=[each])
            for each in (spec, {'address': T4})
        )
        self.end_with(1)
        server = self.cloud.boot(self.movable_flavor({'resources:PGPU': '1'}), first)
        server.migrate(second)
        self.repair()

        server.revert()

        self.assertHas(server, first)
        self.assertEqual(({}, []), (self.conditions(first), self.runs()))
        server.delete()
        self.wait_for(first, {T4: 'faulty'})

    def test_its_last_guest_gets_it_back_although_the_reset_has_failed(self):
        spec = {'vendor_id': '10de', 'reset': self.program}
        host = self.cloud.add_host(*map(hardware.gpu, care.GPUS), device_spec=[spec])
        self.cloud.nova.override('DEFAULT', allow_resize_to_same_host=True)
        self.end_with(1)
        small, large = (self.movable_flavor({'resources:PGPU': '1'}) for _ in range(2))
        server = self.cloud.boot(small)
        card = self.card_under(server)
        server.resize(large)
        self.wait_for(host, {card: 'faulty'})

        server.revert()

        self.assertEqual(card, self.card_under(server))
        self.assertNotIn(card, self.conditions(host))

    def test_a_rebuild_of_a_guest_from_before_our_driver_is_no_departure(self):
        self.test_after_a_guest_from_before_our_driver(rebuilds=True)

    def test_after_a_guest_from_before_our_driver(self, rebuilds=False):
        spec = kinds.FPGA_SPEC | {'reset': self.program}
        host = self.add_host(kinds.CYBORG_FPGA, stock=True, device_spec=[spec])
        flavor = self.flavor(kinds.CYBORG_FPGA)
        server = self.cloud.boot(flavor)
        host.restart_compute(stock=False)
        self.repair()
        if rebuilds:
            server.rebuild()
        self.assertEqual(({}, []), (self.conditions(host), self.runs()))

        server.delete()

        self.assertEqual(['resetting'], list(self.conditions(host).values()))
        self.end_with(0)
        self.wait_for(host, {})
        self.assertEqual(1, len(self.runs()))
        self.assertHas(self.cloud.boot(flavor), host)

    def test_once_for_a_card_whose_audio_function_is_selected_too(self):
        spec = {'vendor_id': '10de', 'owner': 'nova', 'reset': self.program}
        card = hardware.gpu(T4, audio=True)
        host = self.cloud.add_host(card, device_spec=[spec], drivers=())
        self.end_with(0)

        self.cloud.boot(self.whole).delete()

        self.wait_for(host, {})
        self.assertEqual([T4], self.runs())

        server = self.cloud.boot(self.whole)
        self.lose_the_ledger(host)
        server.delete()

        self.wait_for(host, {})
        self.assertEqual([T4, T4], self.runs())

    def test_a_stopped_guest_keeps_its_card_through_a_lost_ledger(self):
        host = self.add_bundle(reset=self.program)
        server = self.cloud.boot(self.whole)
        card = self.card_under(server)
        server.stop()
        self.lose_the_ledger(host)

        self.assertEqual(2, len(self.fill(self.whole)))

        server.start()
        self.assertEqual((card, []), (self.card_under(server), self.runs()))

    def test_a_card_that_was_off_the_bus_when_its_guest_left(self):
        host = self.add_gpus(T4, reset=self.program)
        server = self.cloud.boot(self.whole)
        server.stop()
        card = host.machine.unplug(T4)
        server.delete()

        host.machine.plug(card)

        self.wait_until(lambda: self.repair() or self.runs())
        self.assertEqual([], self.fill(self.whole))
        self.end_with(0)
        self.wait_for(host, {})

    def add_fpga_whose_guest_gets_a_vf(self):
        spec = {'product_id': '09c4', 'owner': 'nova', 'reset': self.program}
        card = hardware.intel_fpga(kinds.FPGA, vf=True)
        return self.cloud.add_host(card, device_spec=[spec], drivers=())

    def test_a_guest_that_has_a_vf_keeps_its_card_through_a_restart(self):
        host = self.add_fpga_whose_guest_gets_a_vf()
        self.end_with(0)
        server = self.cloud.boot(self.direct_flavor('FPGA'))
        server.stop()

        for restart in (host.restart_compute, lambda: self.lose_the_ledger(host)):
            restart()
            self.repair()
            self.assertEqual(({}, []), (self.conditions(host), self.runs()))

        server.delete()
        self.wait_until(lambda: self.runs() == [kinds.FPGA])

    def test_a_card_whose_vf_was_off_the_bus_when_its_guest_left(self):
        host = self.add_fpga_whose_guest_gets_a_vf()
        self.end_with(0)
        server = self.cloud.boot(self.direct_flavor('FPGA'))
        server.stop()
        card = host.machine.unplug(kinds.FPGA)
        server.delete()

        host.machine.plug(card)

        self.wait_until(lambda: self.repair() or self.runs() == [kinds.FPGA])

    def test_a_guest_keeps_its_card_while_its_vf_is_late_after_a_reboot(self):
        host = self.add_fpga_whose_guest_gets_a_vf()
        self.cloud.boot(self.direct_flavor('FPGA')).stop()
        host.power_off()
        host.machine.set_vfs(kinds.FPGA, 0)

        for start in (host.start, lambda: self.lose_the_ledger(host)):
            start()
            self.repair()
            self.wait_until(lambda: 'reset' not in thread_names())
            self.assertEqual([], self.runs())

    def test_a_card_that_was_off_the_bus_when_it_got_its_reset_step(self):
        host = self.add_gpus(T4)
        server = self.cloud.boot(self.whole)
        server.stop()
        card = host.machine.unplug(T4)
        spec = {'vendor_id': '10de', 'owner': 'nova', 'reset': self.program}
        host.restart_compute(device_spec=[spec])
        self.end_with(0)
        server.delete()

        host.machine.plug(card)

        self.wait_until(lambda: self.repair() or self.runs() == [T4])

    def test_a_tool_that_survives_the_time_limit_keeps_the_card_out(self):
        script = (
            'test -e "$0/new" -o -e "$0/once" && exit; touch "$0/once"\n'
            'setsid -w sh -c \'while test -e "$0/once"; do sleep 0.1; done\' "$0"; true'
        )
        host = self.add_gpus(
            T4, reset={'program': ['/bin/sh', '-c', script, str(self.folder)]}
        )
        host.restart_compute(nova_conf={'accel_lifecycle': {'reset_timeout': 0.5}})
        self.cloud.boot(self.whole).delete()
        self.wait_for(host, {T4: 'faulty'})

        self.wait_until(
            lambda: self.repair() or 'has not ended' in self.cards(host, host)[T4].cause
        )

    def test_another_host_deletes_the_name_of_its_trait_at_the_last_moment(self):
        host, placement = self.add_gpus(T4, reset=self.program), self.cloud.placement
        server = self.cloud.boot(self.whole)
        set_traits, names = ResourceProvider.set_traits, []

        def delete_the_name():
            if not names:
                names.extend(placement.get(_UNUSED_CONDITIONS)['traits'])
                placement.request('DELETE', f'/traits/{names[0]}')

        def set_too_late(provider, traits):
            delete_the_name()
            set_traits(provider, traits)

        # Before Placement looks the name up, and after.
        for moment in (
            lambda: placement.tap.before('^PUT /resource_p.*/traits', delete_the_name),
            lambda: mock.patch.object(ResourceProvider, 'set_traits', set_too_late),
        ):
            names.clear()
            (self.folder / 'status').unlink(missing_ok=True)
            with moment():
                server.delete()

            self.assertEqual(1, len(names))
            self.assertEqual({T4: 'resetting'}, self.conditions(host))
            self.assertEqual((1, 1, 0), self.inventory(host, T4))
            self.end_with(0)
            self.wait_for(host, {})
            kinds.wait_for_resets()
            server = self.cloud.boot(self.whole)

    def test_one_that_outlasts_a_simulated_host_writes_nothing_for_the_next(self):
        host = self.add_gpus(T4, reset=self.program)
        self.cloud.boot(self.whole).delete()
        self.wait_until(self.runs)

        self.cloud.reset()
        self.end_with(0)
        kinds.wait_for_resets()

        self.assertFalse(host.folder.exists())

    def test_a_program_that_leaves_a_daemon_behind(self):
        script = '(while test -d "$0"; do sleep 0.1; done) &'
        host = self.add_gpus(
            T4, reset={'program': ['/bin/sh', '-c', script, str(self.folder)]}
        )

        for _ in range(2):
            self.cloud.boot(self.whole).delete()
            self.wait_for(host, {})

    def test_a_helper_that_has_the_card_open_for_a_moment(self):
        host = self.add_gpus(T4, reset='pci')
        server, control = (
            self.cloud.boot(self.whole),
            'accel_lifecycle.host.control.Control',
        )
        answers = [errors.DeviceBusy('udev has it.'), None]

        with mock.patch(f'{control}.check_idle', side_effect=answers):
            server.delete()
            self.wait_for(host, {})

        self.assertEqual([T4], self.resets(host))


class RecordTest(TestCase):
    """A card is reset unless it is known to be clean, whatever becomes of its spec."""

    def spec(self, **keys):
        return {'vendor_id': '10de', 'owner': 'nova', **keys}

    def test_before_the_first_guest_of_a_new_host(self):
        self.end_with(0)

        host = self.add_new_host(
            hardware.gpu(T4), device_spec=[self.spec(reset=self.program)], drivers=()
        )
        host.restart_compute()

        self.assertHas(self.cloud.boot(self.whole), host)
        self.assertEqual([T4], self.runs())

    def test_a_drive_that_cannot_be_erased_is_not_offered_on_a_new_host(self):
        self.end_with(1)
        drive = hardware.function(T4, '144d', 'a808', '0108', driver='vfio-pci')
        spec = {'address': T4, 'owner': 'nova', 'resource_class': 'PGPU'}

        host = self.add_new_host(
            drive, device_spec=[spec | {'reset': self.program}], drivers=()
        )

        self.assertFails('No valid host', self.cloud.boot, self.whole).delete()
        self.end_with(0)
        self.repair()
        self.wait_for(host, {})
        self.assertHas(self.cloud.boot(self.whole), host)

    def test_each_way_of_not_knowing(self):
        host, spec = self.add_gpus(T4), self.spec(reset=self.program)

        def lose_its_record():
            host.kill_compute()
            (host.state_path / 'compute/conditions.json').unlink()
            host.restart_compute()

        def leave_it_out():
            host.restart_compute(device_spec=[])
            host.restart_compute(device_spec=[spec])

        def take_it_off_the_bus():
            card = host.machine.unplug(T4)
            self.repair()
            host.machine.plug(card)

        for number, doubt in enumerate(
            [
                lambda: host.restart_compute(device_spec=[spec]),
                lose_its_record,
                leave_it_out,
                take_it_off_the_bus,
                host.reboot,
            ]
        ):
            (self.folder / 'status').unlink(missing_ok=True)
            doubt()
            self.repair()
            self.assertEqual({T4: 'resetting'}, self.conditions(host), doubt)
            self.assertEqual(0, self.cards(host)[T4].free)
            self.end_with(0)
            self.wait_for(host, {})
            self.assertEqual(number + 1, len(self.runs()))

    def test_after_a_guest_of_novas_own_driver_and_after_a_process(self):
        self.end_with(0)
        ids = {'vendor_id': '10de', 'product_id': '1eb8', 'device_type': 'type-PCI'}
        alias = {'alias': [json.dumps(ids | {'name': 't4'})]}
        self.cloud.nova.override('pci', **alias)
        host, spec = (
            self.add_gpus(T4, reset=self.program),
            self.spec(reset=self.program),
        )
        pci = alias | {'device_spec': json.dumps({'address': T4})}
        host.restart_compute(stock=True, device_spec=[], nova_conf={'pci': pci})
        flavor = self.cloud.create_flavor({'pci_passthrough:alias': 't4:1'})
        self.cloud.boot(flavor).delete()

        host.restart_compute(stock=False, device_spec=[spec], nova_conf={'pci': alias})
        self.wait_for(host, {})
        self.assertEqual([T4], self.runs())

        with host.machine.hold_node('/dev/nvidia0', name='benchmark'):
            self.repair()
        self.repair()
        self.assertEqual({T4: 'resetting'}, self.conditions(host))
        self.repair()
        self.wait_for(host, {})
        self.assertEqual([T4, T4], self.runs())

    def test_one_that_is_due_holds_back_novas_own_vgpus_until_an_undrain(self):
        spec = self.spec(reset=self.program)
        host = self.cloud.add_host(hardware.t4(T4), device_spec=[spec], drivers=())
        server = self.cloud.boot(self.whole)
        server.stop()
        host.restart_compute(nova_vgpus={kinds.TYPE: [T4]}, device_spec=[])
        server.delete()
        kinds.wait_for_resets()
        self.repair()
        vgpu = self.flavor(kinds.NOVA)

        self.assertFails('No valid host', self.cloud.boot, vgpu).delete()
        self.inspector().undrain(host.name)
        self.repair()
        self.assertHas(self.cloud.boot(vgpu), host)

    def test_a_failed_one_outlives_its_selection_and_its_step(self):
        host = self.add_gpus(T4, reset=self.program)
        self.end_with(1)
        self.cloud.boot(self.whole).delete()
        self.wait_for(host, {T4: 'faulty'})

        for specs in [], [self.spec(partitioning='cards', bundle='gpus')]:
            host.restart_compute(device_spec=specs)
            self.repair()

        self.assertEqual([], self.fill(self.whole))
        self.assertIn('undrain', self.cards(host, host)[T4].cause)
        self.inspector().undrain(host.name)
        self.repair()
        self.assertHas(self.cloud.boot(self.whole), host)

    def test_a_card_that_is_withheld_is_left_alone(self):
        nova_conf = {'pci': {'device_spec': f'{{"address": "{T4}"}}'}}
        spec = self.spec(reset='pci')

        host = self.add_new_host(
            hardware.gpu(T4), device_spec=[spec], drivers=(), nova_conf=nova_conf
        )
        self.repair()

        self.assertEqual([], self.resets(host))

    def test_after_a_move_that_failed_and_left_its_domain(self):
        first, second = self.add_gpus(T4, reset='pci'), self.add_gpus(T4)
        server = self.cloud.boot(self.whole, first)
        with second.libvirt.tap.fail('^domain.create'):
            self.assertFails('injected', server.migrate, second)
        server.hard_reboot()
        # A move in the same second as the last periodic task could have come after it.
        time.sleep(1)
        self.repair()
        self.wait_for(first, {})

        first.restart_compute()

        self.assertHas(self.cloud.boot(self.whole), first)
        self.assertEqual([T4], self.resets(first))

    def test_an_fpga_is_offered_with_the_function_that_its_reset_has_left(self):
        card, other = hardware.intel_fpga(kinds.FPGA), 'f' * 32
        spec = {'product_id': '09c4', 'owner': 'nova', 'reset': self.program}
        host = self.cloud.add_host(card, device_spec=[spec], drivers=())
        had, has = (
            self.direct_flavor(
                'FPGA',
                1,
                {f'trait:CUSTOM_FPGA_FUNCTION_ID_INTEL_{n.upper()}': 'required'},
            )
            for n in (card.afu_id, other)
        )
        self.cloud.boot(had).delete()

        with host.machine.losing_events():
            card.load_afu(other)
        self.end_with(0)
        self.wait_for(host, {})

        self.assertEqual([], self.fill(had))
        self.assertHas(self.cloud.boot(has), host)
