from concurrent import futures
import os

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit.sim.hardware import base
from accel_lifecycle.tests.unit.sim.hardware.base import CARD, DEVICE, uuid

TYPES = f'class/mdev_bus/{CARD}/mdev_supported_types'
CREATE = f'{TYPES}/mtty-1/create'
MDEV = f'bus/mdev/devices/{uuid(1)}'
REMOVE = f'{MDEV}/remove'


class MttyTestCase(base.MachineTestCase):
    def setUp(self):
        super().setUp()
        self.machine.plug(hardware.mtty(CARD))


class CreateTest(MttyTestCase):
    def test_links_are_spelled_as_in_sysfs(self):
        self.write(CREATE, uuid(1))

        parent = f'devices/pci0000:04/{CARD}'
        self.assertEqual(f'../../{parent}', self.link(f'class/mdev_bus/{CARD}'))
        self.assertEqual(f'../../../{parent}/{uuid(1)}', self.link(MDEV))
        self.assertEqual(
            '../mdev_supported_types/mtty-1', self.link(f'{MDEV}/mdev_type')
        )
        self.assertEqual(
            f'../../../{uuid(1)}', self.link(f'{TYPES}/mtty-1/devices/{uuid(1)}')
        )

    def test_an_mdev_has_a_group_of_its_own(self):
        self.write(CREATE, uuid(1))

        group = self.machine.mdevs()[uuid(1)].iommu_group
        self.assertEqual([uuid(1)], self.listdir(f'{MDEV}/iommu_group/devices'))
        self.assertEqual(
            'vfio-noiommu\n', self.read(f'kernel/iommu_groups/{group}/name')
        )
        self.assertTrue(self.exists(f'../dev/vfio/{group}'))

    def test_group_numbers_are_reused(self):
        self.write(CREATE, uuid(1))
        group = self.machine.mdevs()[uuid(1)].iommu_group
        self.write(REMOVE, '1')
        self.write(CREATE, uuid(2))

        self.assertEqual(group, self.machine.mdevs()[uuid(2)].iommu_group)

    def test_case_and_one_extra_byte_are_ignored(self):
        for text in uuid(1).upper(), uuid(2) + '\n', uuid(3) + 'x', '':
            self.write(CREATE, text)

        self.assertEqual([uuid(1), uuid(2), uuid(3)], self.listdir('bus/mdev/devices'))

    def test_malformed_uuids(self):
        good = uuid(1)
        for text in good + '\r\n', ' ' + good, good.replace('-', ''), good[:35], '\n':
            self.assertErrno('EINVAL', self.write, CREATE, text)

    def test_types_share_the_ports(self):
        self.assertEqual({'mtty-1': 24, 'mtty-2': 12}, self.available())
        self.write(CREATE, uuid(1))
        self.assertEqual({'mtty-1': 23, 'mtty-2': 11}, self.available())

    def test_a_duplicate_wins_over_a_full_parent(self):
        for number in range(12):
            self.machine.create_mdev(CARD, 'mtty-2', uuid(number))

        self.assertErrno('ENOSPC', self.write, CREATE, uuid(99))
        self.assertErrno('EEXIST', self.write, CREATE, uuid(1).upper())

    def test_one_of_six_racing_writers_wins(self):
        with futures.ThreadPoolExecutor(6) as pool:
            results = [pool.submit(self.write, CREATE, uuid(1)) for _ in range(6)]

        errors = [type(r.exception()) for r in results if r.exception()]
        self.assertEqual([FileExistsError] * 5, errors)

    def test_permissions(self):
        count = f'{TYPES}/mtty-1/available_instances'
        self.assertEqual(0o200, os.stat(self.sys / CREATE).st_mode & 0o700)
        self.assertEqual(0o400, os.stat(self.sys / count).st_mode & 0o700)
        self.assertErrno('EACCES', self.write, count, '1')
        self.assertErrno('ENOENT', self.write, f'{TYPES}/mtty-3/create', uuid(1))


class RemoveTest(MttyTestCase):
    def setUp(self):
        super().setUp()
        self.write(CREATE, uuid(1))
        self.node = f'../dev/vfio/{self.machine.mdevs()[uuid(1)].iommu_group}'

    def test_any_positive_number_removes(self):
        for text in '1', '1\n', '2', '0x1', '+1':
            self.write(REMOVE, text)
            self.assertFalse(self.exists(f'{DEVICE}/{uuid(1)}'))
            self.assertFalse(self.exists(self.node))
            self.assertErrno('ENOENT', self.write, REMOVE, text)
            self.write(CREATE, uuid(1))

    def test_other_values_do_not(self):
        for text in '0', '0\n', '':
            self.write(REMOVE, text)
        for text in '-1', 'true', ' 1', '1 ':
            self.assertErrno('EINVAL', self.write, REMOVE, text)

        self.assertTrue(self.exists(MDEV))

    def test_a_holder_blocks_it_half_way(self):
        holder = self.machine.hold(uuid(1))
        writer = self.start_blocked_write(REMOVE, '1')

        self.assertEqual({}, self.machine.mdevs())
        self.assertFalse(self.exists(MDEV))
        self.assertEqual([], self.listdir(f'{TYPES}/mtty-1/devices'))
        self.assertEqual(['iommu_group'], self.listdir(f'{DEVICE}/{uuid(1)}'))
        self.assertTrue(self.exists(self.node))
        self.assertEqual(23, self.available()['mtty-1'])
        self.assertErrno('EEXIST', self.write, CREATE, uuid(1))
        self.assertErrno('ENOENT', self.write, REMOVE, '1')
        self.write(CREATE, uuid(2))
        self.machine.remove_mdev(uuid(2))

        holder.close()

        self.assertFalse(self.exists(f'{DEVICE}/{uuid(1)}'))
        self.assertEqual(24, self.available()['mtty-1'])
        self.assertFinishes(writer)

    def test_a_machine_may_refuse_instead(self):
        self.machine.refuse_busy = True
        with self.machine.hold(uuid(1)):
            self.assertErrno('EBUSY', self.write, REMOVE, '1')

        self.assertTrue(self.exists(REMOVE))

    def test_holding_only_the_group_does_not_block(self):
        self.machine.hold(uuid(1), pid=7, descriptors='group')
        self.write(REMOVE, '1')

        (descriptor,) = self.listdir('../proc/7/fd')
        self.assertEqual(
            f'{self.node[2:]} (deleted)', self.link(f'../proc/7/fd/{descriptor}')
        )

    def test_unplugging_ends_a_blocked_removal(self):
        holder = self.machine.hold(uuid(1))
        writer = self.start_blocked_write(REMOVE, '1')

        self.machine.plug(self.machine.unplug(CARD))
        self.write(CREATE, uuid(1))
        holder.close()

        self.assertFinishes(writer)
        self.assertEqual([uuid(1)], list(self.machine.mdevs()))

    def test_unbinding_the_parent_destroys_its_mdevs(self):
        self.machine.bind(CARD, 'vfio-pci')

        self.assertEqual({}, self.machine.mdev_types(CARD))
        self.assertEqual([], self.listdir('class/mdev_bus'))
        self.assertEqual([], self.listdir('bus/mdev/devices'))
