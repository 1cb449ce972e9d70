import errno

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.unit.sim.hardware import base
from accel_lifecycle.tests.unit.sim.hardware.base import CARD, DEVICE, uuid

VFS = ['0000:04:00.4', '0000:04:00.5', '0000:04:00.6', '0000:04:00.7']
HEADER = 'ID    : vGPU Name\n'
AFU = 'd8424dc4a4a3c413f89e433683f9040b\n'
INTERFACE = '69528db6eb31577a8c3668f9faa081f6\n'


class MdevCardsTest(base.MachineTestCase):
    def left(self, parent=CARD):
        return {t: count for t, count in self.available(parent).items() if count}

    def test_t4_describes_its_types(self):
        self.machine.plug(hardware.t4(CARD))
        folder = f'{DEVICE}/mdev_supported_types/nvidia-319'

        self.assertEqual('GRID T4-4C\n', self.read(f'{folder}/name'))
        self.assertIn('max_instance=4\n', self.read(f'{folder}/description'))
        self.assertEqual([16, 8, 2, 16, 8, 4, 2, 1, 4], list(self.left().values()))

    def test_t4_pinned_by_type(self):
        self.machine.plug(hardware.t4(CARD))
        self.machine.create_mdev(CARD, 'nvidia-319', uuid(1))

        self.assertEqual({'nvidia-319': 3}, self.left())
        self.assertErrno(
            'ENOSPC', self.machine.create_mdev, CARD, 'nvidia-232', uuid(2)
        )

    def test_t4_pinned_by_size(self):
        self.machine.plug(hardware.t4(CARD, pinning='size'))
        self.machine.create_mdev(CARD, 'nvidia-319', uuid(1))

        self.assertEqual({'nvidia-232': 3, 'nvidia-319': 3}, self.left())

    def test_a10_vfs_spill_over_slots(self):
        self.machine.plug(hardware.a10('0000:41:00.0'))
        parents = self.listdir('class/mdev_bus')

        self.assertEqual(32, len(parents))
        self.assertEqual(('0000:41:00.4', '0000:41:04.3'), (parents[0], parents[-1]))

    def test_vfs_hold_one_each_up_to_the_limit_of_the_card(self):
        self.machine.plug(hardware.a16(CARD, vfs=3))
        self.machine.create_mdev(VFS[0], 'nvidia-714', uuid(1))
        self.assertEqual({}, self.left(VFS[0]))
        self.assertEqual({'nvidia-714': 1}, self.left(VFS[2]))

        self.machine.create_mdev(VFS[1], 'nvidia-714', uuid(2))
        self.assertEqual({}, self.left(VFS[2]))

    def test_mig_types_follow_the_instances(self):
        mig = {'nvidia-474': 2, 'nvidia-476': 1}
        self.machine.plug(hardware.a100(CARD, vfs=2, mig=mig))
        self.assertEqual({'nvidia-474': 1, 'nvidia-476': 1}, self.left(VFS[1]))

        self.machine.create_mdev(VFS[0], 'nvidia-476', uuid(1))
        self.assertEqual({'nvidia-474': 1}, self.left(VFS[1]))

    def test_no_mig_types_without_instances(self):
        self.machine.plug(hardware.a100(CARD, vfs=1))

        self.assertEqual(
            [f'nvidia-{n}' for n in range(468, 474)], list(self.left(VFS[0]))
        )

    def test_gvt_g_types_mix_and_have_no_name(self):
        self.machine.plug(hardware.gvt_g(CARD))
        self.assertEqual([1, 3, 6], list(self.available().values()))
        self.machine.create_mdev(CARD, 'i915-GVTg_V5_4', uuid(1))
        self.machine.create_mdev(CARD, 'i915-GVTg_V5_8', uuid(2))

        self.assertEqual([0, 1, 3], list(self.available().values()))
        folder = f'{DEVICE}/mdev_supported_types/i915-GVTg_V5_4'
        self.assertFalse(self.exists(f'{folder}/name'))
        self.assertEqual(5, self.read(f'{folder}/description').count('\n'))


class VendorVfioTest(base.MachineTestCase):
    def listing(self, vf):
        return self.read(f'bus/pci/devices/{vf}/nvidia/creatable_vgpu_types')

    def set_type(self, vf, number):
        self.write(f'bus/pci/devices/{vf}/nvidia/current_vgpu_type', str(number))

    def test_only_vfs_have_the_files(self):
        self.machine.plug(hardware.h200(CARD, vfs=1))

        self.assertEqual('0\n', self.read(f'{DEVICE}/virtfn0/nvidia/current_vgpu_type'))
        self.assertFalse(self.exists(f'{DEVICE}/nvidia'))
        self.assertFalse(self.exists('bus/mdev'))

    def test_the_listing_is_what_is_left(self):
        self.machine.plug(hardware.l40s(CARD, vfs=3))
        self.assertIn('1150  : NVIDIA L40S-4Q\n', self.listing(VFS[1]))

        self.set_type(VFS[0], 1155)
        self.assertEqual(HEADER, self.listing(VFS[0]))
        self.assertEqual(HEADER + '1155  : NVIDIA L40S-24Q\n', self.listing(VFS[1]))
        self.set_type(VFS[1], 1155)
        self.assertEqual(HEADER, self.listing(VFS[2]))
        self.assertErrno('ENOSPC', self.set_type, VFS[2], 1155)
        self.assertEqual({VFS[0]: '1155', VFS[1]: '1155'}, self.machine.vgpu_types())

    def test_the_open_driver_drops_the_header(self):
        self.machine.plug(hardware.l40s(CARD, vfs=2, header='idle'))
        self.assertIn(HEADER, self.listing(VFS[0]))
        self.set_type(VFS[0], 1150)

        self.assertEqual('', self.listing(VFS[0]))
        self.assertEqual('1150  : NVIDIA L40S-4Q\n', self.listing(VFS[1]))

    def test_refused_types(self):
        self.machine.plug(hardware.rtx_pro_6000(CARD, vfs=2))
        self.set_type(VFS[0], 1519)

        self.assertErrno('EINVAL', self.set_type, VFS[1], 1523)
        self.assertErrno('ENODEV', self.set_type, VFS[1], 7)
        self.set_type(VFS[1], 0)
        self.assertEqual({VFS[0]: '1519'}, self.machine.vgpu_types())

    def test_a_vf_with_a_type_is_held_on_its_own_driver(self):
        self.machine.plug(hardware.l40s(CARD, vfs=1))
        self.assertErrno('EPERM', self.machine.hold, VFS[0])
        self.set_type(VFS[0], 1150)

        with self.machine.hold(VFS[0]):
            self.assertErrno('EBUSY', self.set_type, VFS[0], 0)

    def test_a_repeated_write_loses_capacity_until_vfs_are_made_again(self):
        self.machine.plug(hardware.l40s(CARD, vfs=2))
        self.set_type(VFS[0], 1155)
        self.set_type(VFS[0], 1155)
        self.assertErrno('ENOSPC', self.set_type, VFS[1], 1155)

        self.machine.set_vfs(CARD, 0)
        self.machine.set_vfs(CARD, 2)
        self.assertIn('L40S-48Q', self.listing(VFS[0]))

    def test_rebinding_breaks_a_vf(self):
        self.machine.plug(hardware.l40s(CARD, vfs=1))
        self.assertErrno('EINVAL', self.machine.bind, VFS[0], 'vfio-pci')
        self.machine.bind(VFS[0], 'nvidia')

        self.assertErrno('EIO', self.set_type, VFS[0], 1150)

    def test_a_clear_that_fails_once(self):
        self.machine.plug(hardware.l40s(CARD, vfs=1))
        self.machine.fail_writes(VFS[0], errno.EBUSY, times=1, text='0')
        self.set_type(VFS[0], 1150)

        self.assertErrno('EBUSY', self.set_type, VFS[0], 0)
        self.set_type(VFS[0], 0)
        self.assertEqual({}, self.machine.vgpu_types())

    def test_the_card_knows_the_limits_that_sysfs_hides(self):
        self.machine.plug(hardware.l40s(CARD, vfs=1))
        limits = {
            t.number: t.max_instances for t in self.machine.card(VFS[0]).vgpu_types
        }

        self.assertEqual((32, 12), (limits[1147], limits[1150]))


class PassthroughTest(base.MachineTestCase):
    def test_hgx_switches_share_a_viable_group(self):
        self.machine.plug(*hardware.hgx_h100())
        functions = self.machine.functions().values()
        shared = sorted(f.class_code[:4] for f in functions if f.iommu_group == 130)

        self.assertEqual(['0580'] + ['0604'] * 5 + ['0680'] * 4, shared)
        self.assertEqual(
            8, len({f.iommu_group for f in functions if f.product_id == '2330'})
        )
        self.assertIn(
            '/0000:03:00.0/0000:04:00.0/', self.link('bus/pci/devices/0000:05:00.0')
        )
        self.assertRaises(ValueError, self.machine.unplug, '0000:03:00.0')
        for switch in '0000:05:00.0', '0000:06:00.0':
            self.machine.bind(switch, 'vfio-pci')
        self.machine.hold('0000:05:00.0')
        self.assertErrno('EBUSY', self.machine.hold, '0000:06:00.0')

    def test_flex_vfs_start_without_a_driver(self):
        self.machine.plug(hardware.intel_flex(CARD, vfs=1))
        found = [(f.product_id, f.driver) for f in self.machine.functions().values()]

        self.assertEqual([('56c0', 'i915'), ('56c0', None)], found)


class FpgaTest(base.MachineTestCase):
    def test_dfl_layout(self):
        self.machine.plug(hardware.intel_fpga(CARD))
        region = 'class/fpga_region/region0'
        inner = f'{region}/dfl-fme.0/dfl-fme-region.0/fpga_region/region1'

        self.assertEqual(['region0', 'region1'], self.listdir('class/fpga_region'))
        self.assertEqual(f'../../../{CARD}', self.link(f'{region}/device'))
        self.assertEqual(INTERFACE, self.read(f'{inner}/compat_id'))
        self.assertEqual(AFU, self.read(f'{region}/dfl-port.0/afu_id'))

    def test_opae_layout_with_the_port_on_a_vf(self):
        self.machine.plug(hardware.intel_fpga(CARD, layout='opae', vf=True))
        pf, vf = 'class/fpga/intel-fpga-dev.0', 'class/fpga/intel-fpga-dev.1'

        self.assertEqual(['device', 'intel-fpga-fme.0'], self.listdir(pf))
        self.assertEqual(['device', 'intel-fpga-port.1'], self.listdir(vf))
        self.assertEqual(INTERFACE, self.read(f'{pf}/intel-fpga-fme.0/pr/interface_id'))
        self.assertEqual('0x09c5\n', self.read(f'{vf}/device/device'))

    def test_the_afu_outlasts_a_guest(self):
        card = hardware.intel_fpga(CARD)
        self.machine.plug(card)
        afu = 'class/fpga_region/region0/dfl-port.0/afu_id'
        card.load_afu(uuid(1))
        self.assertEqual(uuid(1).replace('-', '') + '\n', self.read(afu))

        self.machine.bind(CARD, 'vfio-pci')
        card.load_afu('2' * 32)
        self.assertEqual([], self.listdir('class/fpga_region'))
        self.machine.bind(CARD, 'dfl-pci')
        self.assertEqual('2' * 32 + '\n', self.read(afu))

    def test_a_host_process_opens_the_port(self):
        self.machine.plug(hardware.intel_fpga(CARD))
        self.machine.hold_node('/dev/dfl-port.0', pid=7)

        self.assertEqual('/dev/dfl-port.0', self.link('../proc/7/fd/3'))

    def test_alveo_markers(self):
        self.machine.plug(
            hardware.alveo(CARD),
            hardware.alveo('0000:05:00.0', user_first=True),
            hardware.alveo('0000:06:00.0', flashed=False),
        )
        found = [
            (
                f.product_id,
                [n for n in self.listdir(f'bus/pci/devices/{a}') if '_pf' in n],
            )
            for a, f in self.machine.functions().items()
        ]

        management, user = ('5004', ['mgmt_pf']), ('5005', ['user_pf'])
        self.assertEqual([management, user, user, management, ('d004', [])], found)


class RdmaTest(base.MachineTestCase):
    def test_a_description_is_cut_and_survives_a_rename(self):
        card = hardware.rdma_device('0000:05:00.0')
        self.machine.plug(hardware.rdma_device(CARD), card)
        self.write('class/infiniband/mlx5_1/node_desc', 'x' * 70)
        card.rename('ibp5s0')

        self.assertEqual(['ibp5s0', 'mlx5_0'], self.listdir('class/infiniband'))
        self.assertEqual(
            'x' * 64 + '\n', self.read('class/infiniband/ibp5s0/node_desc')
        )

    def test_the_host_name(self):
        self.machine.set_hostname('gpu1.example.org')

        self.assertEqual('gpu1.example.org\n', self.read('../proc/sys/kernel/hostname'))
