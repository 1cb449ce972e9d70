"""The host's topology in a guest, through each of a server's operations."""

from unittest import mock
from xml.etree import ElementTree

from accel_lifecycle.model import topology
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.cloud import _nova
from accel_lifecycle.sim.libvirt import _connection
from accel_lifecycle.tests import training
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.training import HOST, gpu, nic

# isort: split
from nova import context, objects
from nova.api.validation.extra_specs import validators
from nova.image import glance

MACHINES = 'accel_lifecycle.compute.nova.guest_machine'
MAC = 'fa:16:3e:00:00:01'
P2P = 'accel_lifecycle:p2p'
NO_Q35 = "needs the machine type q35.*hw_machine_type='pc'"


def machine(server):
    return ElementTree.fromstring(server.guest().xml).find('os/type').get('machine')


def places(server):
    return training.places(server.guest().xml)


def cliques(server):
    return training.cliques(server.guest().xml)


def slots(server):
    return training.buses(server.guest().xml)


class TestCase(care.TestCase):
    def add(self, *cards, **settings):
        settings = {'device_spec': training.SPECS, 'drivers': ()} | settings
        return self.cloud.add_host(*(cards or training.cards()), **settings)

    def train(self, pairs=2, nodes=2, **specs):
        return training.flavor(self.cloud, training.specs(pairs, nodes) | specs)

    def image(self, **properties):
        image = glance.get_default_image_service().images[_nova.IMAGE]
        return mock.patch.dict(image['properties'], properties)

    def assertPaired(self, server, *cells):
        """Each switch of the host is one of the guest's, in that cell."""
        found = places(server)
        self.assertEqual(2 * len(cells), len(found))
        for switch, cell in enumerate(cells):
            self.assertEqual(found[gpu(switch)], found[nic(switch)])
            self.assertEqual(
                (cell, 1), (found[gpu(switch)][0], len(found[gpu(switch)][1]))
            )
        self.assertEqual(('q35', 1), (machine(server), server.guest().free_ports))


class LifeTest(TestCase):
    def test_it_lasts_on_a_host_whose_default_is_pc_and_is_made_anew_in_a_move(self):
        drive = {'DEFAULT': {'force_config_drive': True}}
        self.enterContext(
            mock.patch(
                'nova.virt.libvirt.driver.LibvirtDriver._create_configdrive', _drive
            )
        )
        host = self.add(nova_conf=drive)
        other = self.add(*training.cards(nodes=(1, 0)), nova_conf=drive)
        server = self.cloud.boot(self.train(), host)
        self.assertPaired(server, '0', '1')
        self.assertIn('"sata"', server.guest().xml)

        for step in (
            server.hard_reboot,
            server.rescue,
            server.unrescue,
            server.rebuild,
            host.reboot,
            server.hard_reboot,
        ):
            step()
            self.assertPaired(server, '0', '1')

        server.migrate(other)
        self.assertPaired(server, '1', '0')
        server.revert()
        self.assertPaired(server, '0', '1')

    def test_a_resize_takes_the_new_flavors_layout_and_keeps_the_machine(self):
        self.add(), self.add()
        flat = self.train(**{'accel_lifecycle:topology': 'flat'})
        server = self.cloud.boot(self.train())

        server.resize(flat)
        self.assertEqual(('q35', {}), (machine(server), places(server)))
        server.revert()
        self.assertPaired(server, '0', '1')

        server.resize(flat)
        server.confirm()
        server.rebuild()
        self.assertEqual('pc', machine(server))
        host = server.host
        self.assertFails('.', server.resize, self.train())
        self.assertRegex(self.cloud.logs()['nova'], NO_Q35)
        self.assertHas(server, host, 4)

        with self.image(hw_machine_type='q35'):
            server.rebuild()
        server.resize(self.train())
        self.assertPaired(server, '0', '1')

    def test_an_image_for_pc_is_refused_and_only_rescues(self):
        self.add()
        flavor = self.train()
        with self.image(hw_machine_type='pc'):
            self.assertFails(NO_Q35, self.cloud.boot, flavor).delete()
        with self.image(hw_disk_bus='ide'):
            self.assertFails('hw_disk_bus=ide', self.cloud.boot, flavor).delete()
        server = self.cloud.boot(flavor)

        with self.image(hw_machine_type='pc'):
            server.rescue()
            self.assertEqual(('pc', {}), (machine(server), places(server)))
            server.unrescue()
            server.hard_reboot()
            self.assertPaired(server, '0', '1')
            self.assertFails(NO_Q35, server.rebuild)

        server.rebuild()
        self.assertPaired(server, '0', '1')

    def test_a_rescue_image_for_ide_gets_pc_and_the_server_keeps_q35(self):
        self.add()
        server = self.cloud.boot(self.train())

        with self.image(hw_disk_bus='ide'):
            server.rescue()
        self.assertEqual(('pc', {}), (machine(server), places(server)))

        server.unrescue()
        server.hard_reboot()
        self.assertPaired(server, '0', '1')

    def test_a_resize_from_an_older_host_does_not_start_flat_on_pc(self):
        host, other = self.add(), self.add()
        server = self.cloud.boot(self.direct_flavor('PGPU'), host)

        with mock.patch.object(host.driver._accel.resize_source, 'check'):
            self.assertFails('.', server.resize, self.train(), other)

        self.assertRegex(self.cloud.logs()['nova'], NO_Q35)
        self.assertHas(server, host)
        self.assertTidy()

    def test_a_server_that_an_older_host_started_flat_stays_flat(self):
        host, other = self.add(), self.add()
        with (
            self.image(hw_machine_type='q35'),
            mock.patch(f'{MACHINES}.has_topology', return_value=False),
        ):
            server = self.cloud.boot(self.train(), host)

        server.hard_reboot()
        self.assertEqual({}, places(server))
        server.migrate(other)
        self.assertEqual({}, places(server))

    def test_too_few_bus_numbers_refuse_a_boot_and_a_move(self):
        host, _ = self.add(), self.add()
        server = self.cloud.boot(flavor := self.train(), host)
        self.enterContext(mock.patch.object(topology, '_BUS_NUMBERS', 44))

        self.assertFails('needs 10 PCI bus numbers', self.cloud.boot, flavor).delete()
        self.assertFails('.', server.migrate)

        self.assertHas(server, host, 4)
        self.assertTidy()


class DevicesTest(TestCase):
    def test_cliques_by_the_flavor_and_the_version_of_qemu(self):
        host = self.add(*training.cards(pairs=2, audio=True))
        gpus = [gpu(switch, pair) for switch in (0, 1) for pair in (0, 1)]

        def boot(**specs):
            server = self.cloud.boot(self.train(4, **specs))
            found, where = cliques(server), slots(server)
            server.delete()
            self.assertEqual(where[gpus[0]], where[gpus[0][:-1] + '1'])
            return found

        self.assertEqual(dict(zip(gpus, (0, 0, 1, 1), strict=True)), boot())
        self.assertEqual(dict.fromkeys(gpus, 0), boot(**{P2P: 'all'}))
        self.assertEqual({}, boot(**{P2P: 'off'}))

        self.enterContext(mock.patch.object(_connection, '_QEMU_VERSION', 8_000_004))
        host.restart_compute()
        self.assertEqual({}, boot())
        self.assertFails('needs QEMU 8.1', boot, **{P2P: 'all'})

    def test_a_device_on_none_of_the_guests_nodes_is_in_no_cell(self):
        self.add()
        server = self.cloud.boot(self.train(nodes=1))
        cells = [places(server)[gpu(switch)][0] for switch in (0, 1)]
        self.assertCountEqual(['0', None], cells)
        server.delete()

        specs = training.specs(2)
        del specs['hw:numa_nodes']
        self.assertPaired(self.cloud.boot(self.cloud.create_flavor(specs)), None, None)

    def boot_alias(self, *cards):
        """Boot a server that has all NICs among these through a PCI alias."""
        alias = '{"name": "cx", "vendor_id": "15b3", "product_id": "101b"}'
        self.cloud.nova.override('pci', alias=[alias])
        pci = {'alias': alias, 'device_spec': '{"product_id": "101b"}'}
        cold = {'disable_libvirt_livesnapshot': True}
        self.add(*cards, device_spec=[], nova_conf={'pci': pci, 'workarounds': cold})
        specs = HOST | {'pci_passthrough:alias': 'cx:2'}
        return self.cloud.boot(self.cloud.create_flavor(specs))

    def test_novas_own_functions_share_a_slot_and_so_cannot_be_suspended(self):
        ports = nic(0), nic(0)[:-1] + '1'
        cards = (hardware.rdma_device(each, driver='vfio-pci') for each in ports)
        server = self.boot_alias(*cards)
        self.assertEqual(*slots(server).values())

        self.assertFails('share a slot', server.suspend)
        # Nova shows no error for a snapshot, which runs in the background.
        server.snapshot()
        self.assertEqual([], server.host.libvirt.tap.calls('^domain.detach'))
        self.assertHas(server, server.host, 2)

    def test_novas_own_cards_keep_their_places_in_a_suspend_and_a_cold_snapshot(self):
        server = self.boot_alias(*training.cards(nodes=(0,), pairs=2))
        had = slots(server)

        server.suspend()
        server.resume()
        self.assertEqual(had, slots(server))
        server.snapshot()
        self.assertEqual((had, True), (slots(server), server.guest().running))
        self.assertEqual(2, len(server.host.libvirt.tap.calls('^domain.managedSave')))

    def test_a_tag_names_the_address_that_the_guest_sees(self):
        server = self.cloud.boot(self.train(), host := self.add())
        # The simulated guests have no network, so a NIC is made into a port.
        root = ElementTree.fromstring(server.guest().xml)
        hostdevs = root.findall('devices/hostdev')
        (port,) = (each for each in hostdevs if training.source_of(each) == nic(0))
        port.tag = 'interface'
        port.set('type', 'hostdev')
        ElementTree.SubElement(port, 'mac', address=MAC)
        domain = host.libvirt.connect().defineXML(ElementTree.tostring(root).decode())
        domain.destroy()

        def tagged():
            admin = context.get_admin_context()
            objects.VirtualInterface(
                admin, address=MAC, instance_uuid=server.uuid, uuid=server.uuid, tag='a'
            ).create()
            instance = objects.Instance.get_by_uuid(admin, server.uuid)
            return host.driver._build_device_metadata(admin, instance).devices

        # The expander has f6. Then come a root port, a switch and the GPU's port.
        self.assertEqual(
            ['0000:fa:00.0'], [each.bus.address for each in host.in_compute(tagged)]
        )

    def test_a_vgpu_sits_where_its_card_does_and_keeps_that_place(self):
        spec = {'owner': 'nova', 'vgpu_types': ['NVIDIA L40S-4Q'], 'max_instances': 2}
        source, target = (
            self.add(
                hardware.l40s(gpu(0), vfs=2, numa_node=node),
                hardware.bridge('0000:90:00.0', numa_node=1),
                device_spec=[spec | {'address': gpu(0)}],
            )
            for node in (1, 0)
        )
        specs = HOST | {'resources:VGPU': '1', 'hw:numa_nodes': '2', P2P: 'all'}
        server = self.cloud.boot(training.flavor(self.cloud, specs), source)
        self.assertEqual([('1', [])], [*places(server).values()])

        server.live_migrate(target)
        self.assertEqual([('1', [])], [*places(server).values()])
        server.hard_reboot()
        self.assertEqual([('0', [])], [*places(server).values()])

    def test_novas_own_mdev_keeps_its_place_through_a_suspend(self):
        card = hardware.t4(kinds.T4, numa_node=1)
        self.cloud.add_host(card, nova_vgpus={kinds.TYPE: [kinds.T4]})
        specs = HOST | {'resources:VGPU': '1', 'hw:numa_nodes': '2'}
        server = self.cloud.boot(training.flavor(self.cloud, specs))
        self.assertEqual([('1', [])], [*places(server).values()])

        server.suspend()
        server.resume()

        self.assertEqual([('1', [])], [*places(server).values()])


class FlavorTest(TestCase):
    def test_a_bad_value_is_refused_by_the_api_or_else_by_the_host(self):
        host, _ = self.add(), self.add()
        server = self.cloud.boot(self.direct_flavor('PGPU'), host)
        for specs, reason in (
            ({'accel_lifecycle:topology': 'Host'}, "'Host'. Use flat or host"),
            ({P2P: 'all,x-no-mmap=on'}, 'Use switch, all or off'),
            ({'accel_lifecycle:topolgy': 'host'}, 'topolgy'),
        ):
            error = self.assertRefused(400, self.cloud.create_flavor, specs)
            self.assertIn(reason, str(error))
            with mock.patch.object(validators, 'validate'):
                flavor = self.direct_flavor('PGPU', 1, specs)
            self.assertFails(reason, self.cloud.boot, flavor).delete()

        self.assertFails('.', server.resize, flavor)
        self.assertHas(server, host)

    def test_flavors_proposes_one_for_training_that_boots(self):
        host = self.add(*training.cards(pairs=2))

        made = self.inspector().create_flavors(vcpus=1, ram=64, disk=1)

        self.assertEqual([], [p.name for p in made if not p.name.startswith('nvidia')])
        rooms = self.inspector().capacity().rooms
        self.assertEqual([('PCI 101b',)], [r.models for r in rooms if r.name == 'ib'])
        keys = 'hw:numa_nodes', 'resources2:CUSTOM_IB', *HOST
        self.assertEqual(
            {
                'nvidia-2321-training': ['1', '1', 'host'],
                'nvidia-2321-x2-training': ['1', '2', 'host'],
                'nvidia-2321-x4-training': ['2', '4', 'host'],
            },
            {
                each.name: [each.extra_specs.get(key) for key in keys]
                for each in made
                if each.extra_specs.keys() & {*keys}
            },
        )
        self.assertEqual(
            [(each.name, 'exists') for each in made],
            [(each.name, each.outcome) for each in self.inspector().flavors()],
        )
        listed = self.cloud.nova.get('/v2.1/flavors')['flavors']
        ids = {each['name']: each['id'] for each in listed}
        server = self.cloud.boot(ids['nvidia-2321-x4-training'])
        self.assertEqual(places(server)[gpu(1, 1)], places(server)[nic(1, 1)])
        server.delete()

        host.machine.unplug(nic(1, 1))
        self.repair(host)
        self.assertEqual(
            [('nvidia-2321-x2-training', None), ('nvidia-2321-x4-training', None)],
            [
                (each.name, each.extra_specs.get(keys[1]))
                for each in self.inspector().flavors()
                if each.name.endswith('training') or each.name.startswith('ib')
            ],
        )

    def test_a_whole_board_counts_as_all_of_its_gpus(self):
        spec = {'vendor_id': '10de', 'owner': 'nova', 'bundle': 'board'}
        self.add(*hardware.hgx_b200()[1:], device_spec=[spec])

        self.assertEqual(
            {'board-unit-of-8': None, 'board-unit-of-8-training': '2'},
            {
                each.name: each.extra_specs.get('hw:numa_nodes')
                for each in self.inspector().flavors()
            },
        )


def _drive(driver, context, instance, injection_info, rescue=False):
    """Stand in for mkisofs."""
    path = f'{driver.image_backend.by_name(instance, "disk").path}.config'
    open(path + '.rescue' * rescue, 'a').close()
