"""Sound cards pass, and a card that breaks an assumption fails its check."""

import errno
import itertools
import os
from unittest import mock

from oslo_privsep import capabilities

from accel_lifecycle.selftest import trial
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.hardware._models import nvidia_gpu
from accel_lifecycle.sim.hardware._vendor import fabric_manager, nvml
from accel_lifecycle.sim.hardware._vendor.status import Status
from accel_lifecycle.state.leases import GUEST
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.unit.base import CARD, OTHER
from accel_lifecycle.tests.unit.selftest import base

OF_A_SIZE = {'offer', 'create', 'start', 'reboot', 'driver', 'fill', 'release'}


def refuse(name, code):
    def before(call):
        if call == name:
            raise Status(code)

    return before


class SoundCardsTest(base.TestCase):
    def assertPasses(self, starts, *more):
        before, rows = self.state(), self.selftest()
        self.assertEqual({*OF_A_SIZE, *more}, {*self.outcomes(rows, 'passed')})
        self.assertEqual(starts, sum(row['check'] == 'start' for row in rows))
        self.assertEqual(before, self.state())

    def test_each_partitioning_on_demand(self):
        for model, sizes in (
            (partitioned.MIXED, (2, 3)),
            (partitioned.MIXED_MDEV, (2,)),
            (partitioned.MIG, (2, 3)),
            (partitioned.SHARED_MIG, (0,)),
        ):
            self.use_bench()
            self.plug_model(model, *sizes)
            self.assertPasses(len(sizes), 'placement', 'nvml-speed', 'nvml-leaks')

    def test_a_board_whose_largest_guest_has_every_gpu(self):
        self.plug_model(partitioned.NVSWITCH)
        had = []
        self.hypervisor.reset = lambda server: had.append(len(self.attached(server)))
        self.assertPasses(4, 'nvml-speed', 'nvml-leaks')
        self.assertEqual([1, 2, 4, 8], had)

    def test_each_kind_of_card_under_either_owner(self):
        pool = {'product_id': '26b9', 'partitioning': 'cards', 'bundle': 'pool'}
        gvt = {'address': '00:02.0', 'vgpu_types': 'i915-GVTg_V5_4'}
        reset = base.WHOLE | {'reset': 'pci'}
        each = {'product_id': '22a3', 'iommu_group': 'each'}
        shared = base.T4 | {'vgpu_scheduler': 'equal_share'}
        for cards, spec, starts, *more in (
            ([hardware.gvt_g()], gvt, 1),
            ([hardware.amd_mxgpu(CARD, vfs=2)], {'vendor_id': '1002'}, 1),
            ([hardware.gpu(CARD, audio=True)], reset, 1, 'reset'),
            ([hardware.gpu(a, '26b9') for a in (CARD, OTHER)], pool, 2),
            ([hardware.alveo(CARD)], {'vendor_id': '10ee', 'owner': 'cyborg'}, 1),
            (hardware.hgx_h100(switch_driver='vfio-pci'), each, 1),
            ([hardware.t4(CARD)], shared, 2, 'nvml-speed', 'nvml-leaks'),
        ):  # fmt: skip
            self.use_bench()
            self.plug(cards, spec)
            self.assertPasses(starts, *more)

    def test_it_shows_progress_and_ends_with_a_table(self):
        self.plug([hardware.t4(CARD), hardware.t4(OTHER)], base.T4)
        self.machine.unopenable.add(OTHER)

        done = self.command('selftest')

        self.assertSays(done.err, f'{CARD} CUSTOM_VGPU_GRID_T4_8Q start\n')
        self.assertSays(
            done.words,
            f'{CARD} NVIDIA T4 size create start reboot driver fill release GRID_T4_8Q '
            + 'passed ' * 6,
            'GRID_T4_16Q passed FAILED - - passed passed',
            'FAILED start of GRID_T4_8Q: libvirt could not',
            '24 passed, 2 failed, 2 not checked.',
        )
        self.assertEqual({CARD}, {row['card'] for row in self.selftest('04:00.0')})

    def test_what_cannot_be_tested_is_refused_with_a_next_step(self):
        self.assertIn('discover --config', self.command('selftest').err)
        self.plug([hardware.t4(CARD)], base.T4)
        self.assertIn(f'Choose from {CARD}', self.command('selftest', OTHER).err)
        self.assertIn('not a PCI address', self.command('selftest', 'gpu').err)


class BrokenCardsTest(base.TestCase):
    def test_a_card_that_cannot_be_offered(self):
        self.use_bench(iommu=False)
        self.plug([hardware.gpu(CARD)], base.WHOLE)
        self.assertOnlyFails('offer', 'no IOMMU group')

    def test_a_vgpu_that_cannot_be_made(self):
        self.plug([hardware.t4(CARD)], base.T4)
        self.machine.fail_writes('create', errno.EIO)
        self.assertOnlyFails('create', 'Input/output error')

    def test_a_guest_that_ends_at_its_reboot(self):
        self.plug([hardware.t4(CARD)], base.T4)
        self.hypervisor.reset = self.hypervisor.stop
        self.assertOnlyFails('reboot', 'ended by itself')

    def test_a_card_that_holds_fewer_than_it_says(self):
        self.plug([hardware.a10(CARD, vfs=4)], {'address': CARD, 'vgpu_types': '595'})
        gpu = self.machine.card(CARD).managed
        gpu.room = lambda wanted: max(0, 2 - len(gpu.vgpus))
        self.assertOnlyFails('fill', 'took 2 of the 3')

    def test_room_that_does_not_return(self):
        self.plug([hardware.t4(CARD)], base.T4 | {'vgpu_types': '*-8Q'})
        gpu = self.machine.card(CARD).managed
        self.at('remove', lambda: gpu.add(gpu.vgpus[0].type))
        self.assertOnlyFails('release', 'had room for 2', 'now has room for 1')

    def test_a_card_that_dies_under_its_guest(self):
        self.plug([hardware.gpu(CARD, driver='vfio-pci')], base.WHOLE)
        self.at('reset', lambda: self.machine.kill(CARD))
        failed = self.outcomes(self.selftest(status=1), 'failed')
        self.assertSays(failed['driver'], 'config space does not answer')

    def test_a_card_that_its_driver_does_not_take_back(self):
        self.plug([hardware.gpu(CARD)], base.WHOLE)
        self.machine.ignore_writes('nvidia/bind')
        self.assertOnlyFails('release', 'not returned to the driver nvidia')

    def test_a_reset_that_fails(self):
        self.plug([hardware.gpu(CARD)], base.WHOLE | {'reset': 'pci'})
        self.machine.fail_writes('reset', errno.ENOTTY)
        self.assertOnlyFails('reset', 'Inappropriate ioctl')

    def test_a_driver_that_will_not_move_a_vgpu(self):
        for model in partitioned.MIXED, partitioned.MIG:
            self.use_bench()
            self.plug_model(model, 2).is_steerable = False
            before = self.state()
            self.assertOnlyFails('placement', 'does not let a vGPU be placed')
            self.assertEqual(before, self.state())

    def test_a_driver_that_shows_no_placement_before_the_start(self):
        self.plug_model(partitioned.MIXED, 2)
        hidden = dict.fromkeys(('placement_id', 'gpu_instance_id'), 'Not Applicable')
        with mock.patch.object(nvidia_gpu.Vgpu, 'attributes', hidden):
            self.assertOnlyFails('create', 'does not show where')

    def test_a_driver_that_moves_a_vgpu_at_the_start(self):
        self.plug_model(partitioned.MIXED, 2)

        def move():
            (vf,) = self.machine.vgpu_types()
            self.corrupt(vf, 'nvidia/placement_id', '0')

        self.at('reset', move)
        self.assertSays(
            self.outcomes(self.selftest(status=1), 'failed')['driver'], 'moved'
        )

    def test_an_instance_that_needs_more_than_privsep_may_do(self):
        self.plug_model(partitioned.MIG, 3)

        def before(call):
            if capabilities.CAP_CHOWN not in capabilities.get_caps()[0]:
                refuse('create_instance', nvml.NO_PERMISSION)(call)

        self.machine.nvml.before, had = before, capabilities.get_caps()
        self.assertOnlyFails('create', 'could not create a GPU instance')
        self.assertEqual(had, capabilities.get_caps())

    def test_a_vgpu_that_refuses_our_compute_instance(self):
        gpu = self.plug_model(partitioned.MIG, 3)
        gpu._seats = lambda instance, wanted: 0
        self.assertOnlyFails('create', 'could not create mdev')
        self.assertEqual([], gpu.instances)

    def test_a_slow_nvml(self):
        self.plug([hardware.t4(CARD)], base.T4)
        clock = mock.Mock(monotonic=itertools.count(step=10).__next__)
        with mock.patch.object(trial, 'time', clock):
            self.assertOnlyFails('nvml-speed', 'takes 2.0 s')

    def test_an_nvml_that_leaks_descriptors(self):
        self.plug([hardware.t4(CARD)], base.T4)

        def leak(call):
            if call == 'init':
                self.addCleanup(os.close, os.open(os.devnull, os.O_RDONLY))

        self.machine.nvml.before = leak
        self.assertOnlyFails('nvml-leaks', 'left 30 descriptors')


class BrokenBoardTest(base.TestCase):
    FLAG = '--restart-fabric-manager'

    def setUp(self):
        super().setUp()
        self.plug_model(partitioned.NVSWITCH)
        self.manager = self.machine.fabric_manager
        self.manager.partitions = {0: tuple(range(1, 9))}
        self.enterContext(mock.patch.object(trial, 'FABRIC_TIMEOUT', 0.3))

    def restarts_by(self, function):
        running = trial._running

        def restart(command):
            function()
            return running(['true'])

        self.enterContext(mock.patch.object(trial, '_running', restart))

    def test_structs_that_are_not_as_published(self):
        self.manager.before = refuse('list', fabric_manager.OTHER_VERSION)
        self.assertOnlyFails('offer', 'code -6')

    def test_a_partition_that_ends_with_a_reboot_of_its_guest(self):
        self.at('reset', self.manager.active.clear)
        self.assertOnlyFails('driver', 'moved or ended')

    def test_fabric_manager_is_restarted_only_on_request(self):
        self.enterContext(mock.patch.object(trial, 'FABRIC_TIMEOUT', 60))
        self.restarts_by(restart := mock.Mock(wraps=self.manager.restart))
        self.assertIn('fabric-restart', self.outcomes(self.selftest(), 'not checked'))
        restart.assert_not_called()

        self.assertIn(
            'fabric-restart', self.outcomes(self.selftest(self.FLAG), 'passed')
        )
        self.assertEqual(('running', set()), (self.manager.state, self.manager.active))

    def test_a_restarted_fabric_manager_with_another_answer(self):
        def restart():
            self.manager.restart()
            self.manager.before = refuse('list', fabric_manager.UNINITIALIZED)

        self.restarts_by(restart)
        failed = self.outcomes(self.selftest(self.FLAG, status=1), 'failed')
        self.assertSays(failed['fabric-restart'], 'not come back', 'code -4')
        self.assertSays(failed['release'], 'stays out of service')
        self.assertNotIn(GUEST, self.hypervisor.guests)

    def test_a_waiting_fabric_manager_is_left_to_nova_compute(self):
        self.manager.restart()
        self.assertOnlyFails('offer', 'still starting')
        self.assertEqual('waiting', self.manager.state)
