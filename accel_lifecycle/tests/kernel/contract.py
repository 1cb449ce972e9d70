"""What the product relies on a kernel to do. It holds for Linux and for sim/hardware.

A subclass supplies a host that has the cards of :mod:`guest`: ``sys``, and the
methods ``store``, ``hold``, ``let_go``, ``holders``, ``add_parent``,
``remove_parent``, ``add_rdma_device`` and ``rename_rdma_device``.
"""

from concurrent import futures
import errno
import os
import threading
import time

from accel_lifecycle.host import mdev, pci, udev
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.tests.kernel.guest import AUDIO, BRIDGE, DISPLAY, PARENT, PF, VFS

PATIENCE = 300


def uuid(number):
    return f'abcdef00-0000-4000-8000-{number:012d}'


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f'The condition was still false after {PATIENCE} s')
        time.sleep(0.1)
    return result


class Tools:
    def read(self, path):
        return (self.sys / path).read_text()

    def exists(self, path):
        return os.path.lexists(self.sys / path)

    def write(self, path, text):
        self.store(str(self.sys / path), text)

    def function(self, address):
        return pci.Bus(str(self.sys))[PciAddress.parse(address)]

    def bind(self, address, driver):
        device = f'bus/pci/devices/{address}'
        if self.function(address).driver:
            self.write(f'{device}/driver/unbind', address)
        self.write(f'{device}/driver_override', driver or '\n')
        if driver:
            self.write(f'bus/pci/drivers/{driver}/bind', address)

    def assertErrno(self, expected, function, *args):
        with self.assertRaisesRegex(OSError, '') as caught:
            function(*args)
        self.assertEqual(expected, errno.errorcode[caught.exception.errno])

    def in_background(self, function, *args):
        future = futures.Future()
        threading.Thread(
            target=lambda: future.set_result(function(*args)), daemon=True
        ).start()
        return future

    def listen(self):
        """Return a function that gives the uevents since, as the watcher gets them."""
        stream = udev.subscribe()
        self.addCleanup(stream.close)

        def heard():
            return [
                ' '.join(
                    [
                        event['ACTION'],
                        event['SUBSYSTEM'],
                        os.path.basename(event['DEVPATH']),
                        event.get('MDEV_STATE', ''),
                    ]
                ).strip()
                for event in iter(lambda: stream.receive(0), None)
                if event['SUBSYSTEM'] in ('pci', 'mdev', 'infiniband')
            ]

        return heard


class Mdevs(Tools):
    def setUp(self):
        super().setUp()
        self.add_parent()
        self.parent = mdev.Parent(self.function(PARENT).path)
        self.small, self.large = self.parent.types()
        self.types = f'class/mdev_bus/{PARENT}/mdev_supported_types'
        self.device = f'bus/mdev/devices/{uuid(1)}'

    def create(self, text, type_id=None):
        self.write(f'{self.types}/{type_id or self.small}/create', text)

    def available(self):
        return self.parent.available(self.small), self.parent.available(self.large)

    def group(self):
        return os.path.basename(os.readlink(self.sys / self.device / 'iommu_group'))

    def test_layout(self):
        self.create(uuid(1))

        self.assertEqual({uuid(1): self.small}, self.parent.mdevs())
        self.assertEqual('Single port serial', self.parent.type_name(self.small))
        self.assertEqual(
            ['available_instances', 'create', 'device_api', 'devices', 'name'],
            sorted(os.listdir(self.sys / self.types / self.small)),
        )
        self.assertEqual(
            f'../mdev_supported_types/{self.small}',
            os.readlink(self.sys / self.device / 'mdev_type'),
        )
        self.assertEqual(
            os.path.realpath(f'{self.parent.path}/{uuid(1)}'),
            os.path.realpath(self.sys / self.device),
        )
        group = self.sys / 'kernel/iommu_groups' / self.group()
        self.assertEqual([uuid(1)], os.listdir(group / 'devices'))
        self.assertTrue(self.exists(f'../dev/vfio/{group.name}'))

    def test_what_create_accepts(self):
        for text in uuid(1).upper(), uuid(2) + '\n', uuid(3) + 'x', '':
            self.create(text)
        for text in uuid(4) + '\r\n', ' ' + uuid(4), uuid(4)[:35], '\n':
            self.assertErrno('EINVAL', self.create, text)

        self.assertEqual([uuid(1), uuid(2), uuid(3)], list(self.parent.mdevs()))

    def test_types_share_the_parent_until_it_is_full(self):
        self.assertEqual((24, 12), self.available())
        self.create(uuid(0))
        self.assertEqual((23, 11), self.available())
        for number in range(1, 12):
            self.create(uuid(number), self.large)

        self.assertEqual((1, 0), self.available())
        self.assertErrno('ENOSPC', self.create, uuid(99), self.large)
        self.assertErrno('EEXIST', self.create, uuid(0), self.large)

    def test_what_remove_accepts(self):
        self.create(uuid(1))
        self.write(f'{self.device}/remove', '0')
        self.assertErrno('EINVAL', self.write, f'{self.device}/remove', 'true')
        self.assertTrue(self.exists(self.device))

        self.write(f'{self.device}/remove', '1')
        self.assertEqual((24, 12), self.available())
        self.assertErrno('ENOENT', self.write, f'{self.device}/remove', '1')

    def test_a_holder_blocks_a_removal_half_way(self):
        self.create(uuid(1))
        self.hold(uuid(1), 'both')
        removal = self.in_background(self.write, f'{self.device}/remove', '1')
        wait_until(lambda: not self.exists(self.device) and not self.parent.mdevs())

        self.assertEqual((23, 11), self.available())
        self.assertErrno('EEXIST', self.create, uuid(1))
        self.assertFalse(removal.done())

        self.let_go(uuid(1))
        removal.result(PATIENCE)
        self.assertEqual((24, 12), self.available())

    def test_holding_only_the_group_does_not_block(self):
        self.create(uuid(1))
        self.hold(uuid(1), 'group')

        self.in_background(self.write, f'{self.device}/remove', '1').result(PATIENCE)
        self.assertEqual((24, 12), self.available())

    def test_procfs_names_a_holder_only_while_it_has_the_group(self):
        self.create(uuid(1))
        pid = self.hold(uuid(1), 'both')
        self.assertEqual([f"'operator' (pid {pid})"], self.holders(self.group()))

        self.let_go(uuid(1))
        self.hold(uuid(1), 'device')
        self.assertEqual([], self.holders(self.group()))
        self.assertErrno('EBUSY', self.hold, uuid(1), 'both')

    def test_events_of_an_mdev(self):
        heard = self.listen()
        self.create(uuid(1))
        self.assertErrno('EEXIST', self.create, uuid(1))
        self.write(f'{self.device}/remove', '1')

        self.assertEqual(
            [f'{a} mdev {uuid(1)}' for a in ('add', 'bind', 'unbind', 'remove')],
            heard(),
        )

    def test_a_parent_goes_with_its_mdevs_and_comes_back_empty(self):
        self.create(uuid(1))
        heard = self.listen()
        self.remove_parent()
        self.assertFalse(self.exists(f'class/mdev_bus/{PARENT}'))
        self.assertEqual([], os.listdir(self.sys / 'bus/mdev/devices'))
        self.add_parent()

        self.assertEqual((24, 12), self.available())
        self.assertEqual(
            [
                f'remove mdev {uuid(1)}',
                f'change pci {PARENT} unregistered',
                f'change pci {PARENT} registered',
            ],
            [event for event in heard() if 'bind' not in event],
        )


class Binding(Tools):
    def setUp(self):
        super().setUp()
        for address in DISPLAY, AUDIO, BRIDGE:
            self.addCleanup(self.bind, address, None)
        self.override = f'bus/pci/devices/{DISPLAY}/driver_override'
        self.node = f'../dev/vfio/{self.function(DISPLAY).iommu_group}'

    def test_a_slot_shares_a_group(self):
        display = self.function(DISPLAY)

        self.assertEqual(('1234', '1111'), (display.vendor_id, display.product_id))
        self.assertTrue(display.is_gpu)
        self.assertEqual(
            [DISPLAY, AUDIO], [str(f.address) for f in display.group_endpoints]
        )

    def test_the_way_to_vfio(self):
        bind = 'bus/pci/drivers/vfio-pci/bind'
        heard = self.listen()
        self.assertEqual('(null)\n', self.read(self.override))
        self.assertErrno('ENODEV', self.write, bind, DISPLAY)
        self.write(self.override, 'vfio-pci')
        self.assertFalse(self.exists(self.node))
        self.write(bind, DISPLAY)
        self.assertTrue(self.exists(self.node))
        self.assertErrno('EBUSY', self.write, bind, DISPLAY)
        self.write('bus/pci/drivers/vfio-pci/unbind', DISPLAY)

        self.assertFalse(self.exists(self.node))
        self.assertEqual('vfio-pci\n', self.read(self.override))
        self.assertEqual([f'bind pci {DISPLAY}', f'unbind pci {DISPLAY}'], heard())

    def test_probing_succeeds_even_if_nothing_binds(self):
        self.write(self.override, 'absent')
        self.write('bus/pci/drivers_probe', DISPLAY)

        self.assertIsNone(self.function(DISPLAY).driver)
        self.assertErrno('ENODEV', self.write, 'bus/pci/drivers_probe', '0000:99:00.0')

    def test_vfio_refuses_a_bridge(self):
        self.assertErrno('EINVAL', self.bind, BRIDGE, 'vfio-pci')

    def test_only_a_viable_group_can_be_held(self):
        self.bind(DISPLAY, 'vfio-pci')
        self.bind(AUDIO, 'pci-pf-stub')
        self.assertErrno('EPERM', self.hold, DISPLAY, 'both')

        self.bind(AUDIO, 'pci-stub')
        self.hold(DISPLAY, 'both')
        self.assertEqual('1\n', self.read(f'bus/pci/devices/{DISPLAY}/enable'))
        self.assertErrno('EBUSY', self.bind, AUDIO, 'pci-pf-stub')

    def test_unbinding_blocks_with_the_link_gone(self):
        self.bind(DISPLAY, 'vfio-pci')
        self.hold(DISPLAY, 'both')
        unbind = 'bus/pci/drivers/vfio-pci/unbind'
        unbinding = self.in_background(self.write, unbind, DISPLAY)
        wait_until(lambda: self.function(DISPLAY).driver is None)
        self.assertFalse(unbinding.done())

        self.let_go(DISPLAY)
        unbinding.result(PATIENCE)
        self.assertFalse(self.exists(self.node))


class Sriov(Tools):
    def setUp(self):
        super().setUp()
        self.numvfs = f'bus/pci/devices/{PF}/sriov_numvfs'
        self.addCleanup(self.write, self.numvfs, '0')

    def test_vfs_come_and_go_with_links_groups_and_events(self):
        heard = self.listen()
        self.write(self.numvfs, '2')
        vfs = self.function(PF).vfs

        self.assertEqual(VFS[:2], [str(vf.address) for vf in vfs])
        self.assertEqual([PF, PF], [str(vf.physfn.address) for vf in vfs])
        self.assertEqual([[vf] for vf in vfs], [vf.group_endpoints for vf in vfs])
        self.write(self.numvfs, '0')
        self.assertEqual([], self.function(PF).vfs)
        self.assertEqual(
            [
                *(f'{a} pci {vf}' for vf in VFS[:2] for a in ('add', 'change')),
                f'change pci {PF}',
                *(f'remove pci {vf}' for vf in VFS[:2]),
            ],
            heard(),
        )

    def test_refused_counts(self):
        self.write(self.numvfs, '2')
        self.write(self.numvfs, '2')

        self.assertErrno('EBUSY', self.write, self.numvfs, '3')
        self.assertErrno('ERANGE', self.write, self.numvfs, '5')
        self.assertErrno('EINVAL', self.write, self.numvfs, '-1')
        self.assertEqual('2\n', self.read(self.numvfs))

    def test_a_pf_needs_its_own_driver(self):
        self.addCleanup(self.write, 'bus/pci/drivers_probe', PF)
        self.addCleanup(self.bind, PF, None)
        for driver in None, 'pci-stub':
            self.bind(PF, driver)
            self.assertErrno('ENOENT', self.write, self.numvfs, '1')


class Rdma(Tools):
    def test_a_description_is_cut_at_64_bytes(self):
        self.add_rdma_device('rxe0')
        self.write('class/infiniband/rxe0/node_desc', 'x' * 70)
        self.assertEqual('x' * 64 + '\n', self.read('class/infiniband/rxe0/node_desc'))

    def test_a_rename_keeps_the_description(self):
        heard = self.listen()
        self.add_rdma_device('rxe0')
        self.write('class/infiniband/rxe0/node_desc', 'guest rxe0')
        self.rename_rdma_device('rxe0', 'ib0')

        self.assertEqual(['ib0'], os.listdir(self.sys / 'class/infiniband'))
        self.assertEqual('guest rxe0\n', self.read('class/infiniband/ib0/node_desc'))
        self.assertEqual(
            ['add infiniband rxe0', 'move infiniband ib0'],
            [event for event in heard() if 'infiniband' in event],
        )
