"""``selftest`` beside guests and nova-compute, and what it leaves when it is ended."""

import contextlib
import errno
import fcntl
import itertools
import os
import shutil
import signal
from unittest import mock

from accel_lifecycle import errors
from accel_lifecycle.conf import files
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.device import Domain, Hostdev
from accel_lifecycle.selftest import run, workbench
from accel_lifecycle.sim import hardware
from accel_lifecycle.state import heartbeat
from accel_lifecycle.state.leases import GUEST
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.unit.base import CARD, OTHER, VF, uuid
from accel_lifecycle.tests.unit.selftest import base

SIZE = 'CUSTOM_VGPU_GRID_T4_8Q'
POOL = base.WHOLE | {'partitioning': 'cards', 'bundle': 'pool'}


class Killed(BaseException):
    pass


class TestCase(base.TestCase):
    def assertUntouched(self, *words):
        before, writes = self.state(), list(self.machine.writes)
        self.hypervisor.before_change = lambda what: self.assertIn('undefine dom', what)
        (row,) = self.selftest(status=2)
        self.assertEqual('not checked', row['outcome'])
        self.assertSays(row['detail'], *words)
        writes_now = [w for w in self.machine.writes if w.name != 'uevent']
        self.assertEqual([w for w in writes if w.name != 'uevent'], writes_now)
        self.assertEqual(before, self.state())

    def free(self):
        return sum(sum(room.values()) for room in self.host.placement.free().values())

    def schedule(self, server, size):
        self.host.schedule(server, next(iter(self.host.placement.free())), size)

    def start(self, server):
        self.host.start(self.host.for_direct(server))

    def wait_for_resets(self):
        for thread in list(self.bench.lifecycle.resets._running.values()):
            thread.join()


class GuestsTest(TestCase):
    def test_a_server_of_ours_that_has_lost_its_vgpu_in_a_reboot(self):
        self.plug([hardware.t4(CARD)], {'address': CARD, 'vgpu_types': '233'})
        self.bench.boot('a', CARD)
        self.hypervisor.reboot()
        self.assertUntouched('Server a has')

    def test_a_stopped_domain_that_names_any_function_of_the_card(self):
        for card, spec, address in (
            (hardware.gpu(CARD, audio=True), base.WHOLE, '0000:04:00.1'),
            (hardware.amd_mxgpu(CARD), {'address': '0000:04:00.1'}, VF),
        ):
            self.use_bench()
            self.plug([card], spec)
            named = (Hostdev(PciAddress.parse(address), True),)
            self.hypervisor.guests['x'] = Domain('x', False, (), named, False)
            self.assertUntouched('Domain x has it')

    def test_the_vgpu_of_a_suspended_guest_which_no_domain_names(self):
        self.plug([hardware.t4(CARD)], base.T4)
        self.machine.create_mdev(CARD, 'nvidia-233', uuid(1))
        self.assertUntouched('has a vGPU')

        self.use_bench()
        self.plug_model(partitioned.MIXED, 2)
        self.machine.set_vgpu_type('0000:41:00.4', 1155)
        self.assertUntouched('has a vGPU')

    def test_an_mdev_that_is_only_defined(self):
        self.plug([hardware.t4(CARD)], base.T4)
        (folder := self.machine.folder / 'etc/mdevctl.d' / CARD).mkdir(parents=True)
        (folder / uuid(1)).write_text('{}')
        self.assertUntouched('definition of one')

    def test_a_card_that_novas_or_cyborgs_own_driver_can_give_out(self):
        self.machine.plug(hardware.gpu(CARD))
        for extra in (
            f'[pci]\ndevice_spec = {{"address": "{CARD}"}}',
            '[agent]\nenabled_drivers = nvidia_gpu_driver',
        ):
            self.bench.configure(base.WHOLE, extra=extra)
            self.assertUntouched('own driver can give')

    def test_a_card_that_a_process_has_or_may_have(self):
        self.plug([hardware.gpu(CARD, driver='vfio-pci')], base.WHOLE)
        with self.machine.hold(CARD):
            self.assertUntouched('held open')
        self.machine.hide_processes()
        self.assertUntouched('hidden')

    def test_a_board_with_a_foreign_partition(self):
        self.plug_model(partitioned.NVSWITCH)
        self.machine.fabric_manager.activate(5)
        self.assertUntouched('Partition 5 is active')

    def test_a_drive(self):
        spec = {'address': CARD, 'reset': {'program': ['/bin/true']}}
        self.plug([hardware.function(CARD, '144d', 'a808', '0108')], spec)
        self.assertUntouched('stores data')

    def test_a_card_that_is_being_reset(self):
        self.plug([hardware.gpu(CARD)], base.WHOLE | {'reset': 'pci'})
        (folder := self.bench.settings.state_path / 'compute').mkdir(parents=True)
        with open(folder / f'reset-{CARD}.lock', 'w') as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assertUntouched('being reset')


class BesideNovaTest(TestCase):
    def test_the_card_is_off_offer_throughout_and_its_ledger_untouched(self):
        self.plug([hardware.gpu(CARD)], base.WHOLE)
        self.start_nova()
        seen, guest = [], self.hypervisor.start

        def start(*args):
            seen.append(self.free())
            guest(*args)
            self.host.restart()
            seen.append((self.free(), self.bench.ledger.read().claims))

        self.hypervisor.start = start
        self.selftest()
        self.host.repair()

        self.assertEqual(([0, (0, ())], 1), (seen, self.free()))

    def test_a_server_that_is_on_its_way_wins(self):
        self.plug([hardware.t4(CARD)], base.T4)
        self.start_nova()
        self.schedule('a', SIZE)

        (row,) = self.selftest(status=2)

        self.assertSays(row['detail'], 'about to use it')
        # nova-compute has not yet seen that selftest has given up.
        self.start('a')

    def test_a_placement_that_still_offers_the_card_is_no_grant(self):
        self.plug([hardware.t4(CARD)], base.T4)
        self.start_nova()
        self.host.placement.set_inventories = lambda *args: None
        self.assertSays(self.selftest(status=2)[0]['detail'], 'still offers')

    def test_of_a_claim_and_a_lease_the_second_gives_way(self):
        self.plug([hardware.t4(CARD)], base.T4)
        offer = self.offer()
        devices = list(self.bench.discovery().candidates(offer.parts[0], None, uuid(1)))

        def claim():
            self.bench.claims.acquire('a', devices, 'a vGPU')

        self.at(
            'create', lambda: self.assertFails(errors.DeviceBusy, ['selftest'], claim)
        )
        self.selftest()
        self.assertEqual((), self.bench.ledger.read().claims)

        def claim_in_between(*args):
            self.bench.claims.add_unwanted('a', devices[0])
            return False

        with mock.patch.object(run.Selftest, '_await_answers', claim_in_between):
            self.assertSays(self.selftest(status=2)[0]['detail'], 'Server a has')

    def test_the_rest_of_a_pool_stays_on_offer(self):
        self.plug([hardware.gpu(CARD), hardware.gpu(OTHER)], POOL)
        self.start_nova()

        def boot():
            self.assertEqual(1, self.free())
            self.schedule('a', 'PGPU')
            self.start('a')

        self.at('start', boot)
        self.selftest(CARD)

        self.assertEqual([OTHER], list(self.attached('a')))

    def test_an_older_nova_compute_keeps_its_cards_and_a_stopped_one_does_not(self):
        self.plug([hardware.t4(CARD)], base.T4)
        state, now = self.bench.settings.state_path, itertools.count(step=10)
        beats = itertools.count(2)
        heartbeat.beat(state)
        self.while_waiting(
            lambda: os.utime(state / heartbeat.COMPUTE, (1, next(beats)))
        )
        run.time.monotonic = now.__next__
        # At first it has just been seen, and then not for a long time.
        self.assertUntouched('restart nova-compute')
        self.assertUntouched('restart nova-compute')

        self.while_waiting(lambda: None)
        self.selftest()

    def test_a_config_with_another_state_path_than_novas_is_refused(self):
        self.plug([hardware.t4(CARD)], base.T4)
        novas = self.machine.folder / 'nova.conf'
        driver = '[DEFAULT]\ncompute_driver = accel_lifecycle.LibvirtDriver'
        text = self.bench.config_file.read_text().replace('[DEFAULT]', driver)
        novas.write_text(text.replace('/state', '/other'))
        with mock.patch.object(files, 'NOVA', (str(novas),)):
            self.assertIn('Set that state_path', self.command('selftest').err)

    def test_a_second_selftest_is_refused(self):
        self.plug([hardware.t4(CARD)], base.T4)
        self.selftest()
        with self.bench.inventory.leases.locking():
            self.assertIn('Another selftest', self.command('selftest').err)

    def test_a_card_with_a_reset_step_is_reset_before_its_next_guest(self):
        log = self.machine.folder / 'resets'
        program = ['/bin/sh', '-c', f'echo >>{log}']
        self.plug([hardware.gpu(CARD)], base.WHOLE | {'reset': {'program': program}})
        self.start_nova()
        self.wait_for_resets()

        self.selftest()
        self.assertEqual(('\n', 0), (log.read_text(), self.capacity().allocatable))
        self.host.repair()
        self.wait_for_resets()

        self.assertEqual(('\n\n', 1), (log.read_text(), self.capacity().allocatable))

    def test_a_reset_that_is_due_waits_for_its_end(self):
        self.plug([hardware.gpu(CARD)], base.WHOLE | {'reset': 'pci'})
        started = []
        self.at(
            'define', lambda: started.extend(self.bench.lifecycle.resets.start_due())
        )
        self.selftest()
        self.assertEqual([], started)
        self.assertEqual([CARD], self.bench.lifecycle.resets.start_due())
        self.wait_for_resets()

    def test_all_that_it_stores_belongs_to_novas_user(self):
        if os.geteuid():
            self.skipTest('Only root can give a file away')
        (novas := self.machine.folder / 'nova').mkdir()
        os.chown(novas, 4321, 4322)
        self.machine.plug(hardware.t4(CARD))
        self.bench.configure(base.T4, extra=f'[DEFAULT]\nstate_path = {novas}')
        state = self.bench.settings.state_path

        def owners(pattern):
            paths = [state, *state.glob(pattern)]
            return {(path.stat().st_uid, path.stat().st_gid) for path in paths}

        self.at('start', lambda: self.assertEqual({(4321, 4322)}, owners('**')))
        self.selftest()

        self.assertEqual({(4321, 4322)}, owners('**/*'))


class EndingTest(TestCase):
    MODELS = (
        (partitioned.MIXED, 3),
        (partitioned.MIXED_MDEV, 2),
        (partitioned.MIG, 2),
        (partitioned.NVSWITCH,),
    )

    def kill_at(self, number):
        """Run selftest up to that step of libvirt's. Return whether it has so many."""
        steps, state = itertools.count(), self.bench.settings.state_path
        frozen = self.machine.folder / 'frozen'

        def die(what):
            if next(steps) == number:
                shutil.copytree(state, frozen)
                # No more of its code has any effect on a card.
                patches.enter_context(mock.patch.object(workbench.Workbench, 'release'))
                patches.enter_context(
                    mock.patch.object(workbench.Workbench, 'tear_down')
                )
                patches.enter_context(
                    mock.patch.object(self.machine.nvml, 'call', _kill)
                )
                raise Killed

        self.hypervisor.before_change = die
        patches = contextlib.ExitStack()
        try:
            self.command('selftest')
        except Killed:
            shutil.rmtree(state)
            frozen.rename(state)
            return True
        finally:
            patches.close()
        return False

    def set_up(self, model, *sizes):
        self.use_bench()
        self.plug_model(model, *sizes)
        if manager := self.machine.fabric_manager:
            manager.partitions = {0: tuple(range(1, 9))}

    def test_after_a_kill_at_any_step_nova_compute_removes_what_is_left(self):
        for model in self.MODELS:
            self.set_up(*model)
            self.start_nova()
            before, free, left = self.state(), self.free(), 0
            for step in itertools.takewhile(self.kill_at, itertools.count()):
                left += self.state() | {'leases': []} != before
                self.assertEqual(0, sum(self.allocatable().values()))
                self.host.repair()
                self.assertEqual((before, free), (self.state(), self.free()), step)
            self.assertTrue(left)

    def test_after_a_kill_the_next_selftest_removes_what_is_left(self):
        for model in self.MODELS:
            self.set_up(*model)
            before = self.state()
            self.assertTrue(self.kill_at(4))
            self.selftest()
            self.assertEqual(before, self.state())

    def test_a_guest_that_outlives_a_kill_keeps_the_card_out(self):
        self.plug([hardware.gpu(CARD)], base.WHOLE)
        self.start_nova()
        self.kill_at(3)
        self.hypervisor.start(GUEST, (), [Hostdev(PciAddress.parse(CARD), True)])
        self.host.repair()
        self.assertEqual(0, self.free())

    def test_after_a_signal_nothing_stays(self):
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            self.set_up(partitioned.MIXED, 2)
            before, handler = self.state(), signal.getsignal(number)
            self.at('start', lambda number=number: signal.raise_signal(number))
            self.assertEqual(130, self.command('selftest').status)
            self.assertEqual(
                (before, handler), (self.state(), signal.getsignal(number))
            )

    def test_a_vgpu_that_will_not_go_keeps_its_card_out_and_no_other(self):
        self.plug([hardware.t4(CARD), hardware.t4(OTHER)], base.T4)
        fault = self.machine.fail_writes('remove', errno.EIO, text='1')
        self.assertSays(
            self.outcomes(self.selftest(CARD, status=1), 'failed')['release'],
            'stays out of service',
        )
        self.assertEqual({CARD: 0, OTHER: 2}, self.allocatable())

        fault.cancel()
        self.selftest()
        self.assertEqual({CARD: 2, OTHER: 2}, self.allocatable())


def _kill(*args):
    raise Killed
