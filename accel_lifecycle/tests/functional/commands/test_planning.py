"""From a bare host to a flavor, and what is left to sell."""

from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.functional.kinds import HALF, SMALL, T4

TINY = '--vcpus', '1', '--ram', '64', '--disk', '1'


class FlavorsTest(care.TestCase):
    def create(self):
        done = self.command('flavors', '--create', *TINY, '-f', 'json')
        return done.status, {row['name']: row['outcome'] for row in done.json}

    def test_each_model_and_owner_gets_a_flavor_that_lands_on_it(self):
        self.cloud.add_host(
            hardware.gpu(T4, '2331'), device_spec=[{'address': T4, 'owner': 'nova'}]
        )
        hosts = {
            'nvidia-2331': self.cloud.hosts['compute1'],
            'nvidia-1eb8': self.add_bundle(),
            'vgpu': self.add_host(kinds.NOVA),
            'fpga-a115': self.add_host(kinds.MOVABLE_FPGA),
            'grid-t4-4c-cyborg': self.add_host(kinds.MOVABLE_VGPU),
            'grid-t4-4c-pool': self.add_host(kinds.DIRECT_VGPU),
        }
        self.assertEqual(
            {'missing'}, {each.outcome for each in self.inspector().flavors()}
        )

        status, made = self.create()

        expected = [*hosts, 'nvidia-1eb8-x2', 'grid-t4-8q', 'grid-t4-16q']
        self.assertEqual((0, dict.fromkeys(expected, 'created')), (status, made))
        for name, host in hosts.items():
            self.assertIs(host, self.cloud.boot(self.id_of(name)).host, name)
        self.assertEqual(
            2, len(self.devices(self.cloud.boot(self.id_of('nvidia-1eb8-x2'))))
        )
        self.assertEqual((0, dict.fromkeys(expected, 'exists')), self.create())

    def id_of(self, name):
        listed = self.cloud.nova.get('/v2.1/flavors')['flavors']
        return next(each['id'] for each in listed if each['name'] == name)

    def test_nothing_that_exists_is_changed(self):
        self.add_host(kinds.DIRECT_VGPU)
        self.cloud.create_flavor({f'resources:{SMALL}': '1'}, 'mine')
        self.cloud.create_flavor(name='grid-t4-8q')

        expected = {
            'mine': 'exists',
            'grid-t4-8q': 'conflict',
            'grid-t4-16q': 'created',
        }
        self.assertEqual((1, expected), self.create())

        path = '/v2.1/flavors/grid-t4-8q/os-extra_specs'
        self.assertEqual({}, self.cloud.nova.get(path)['extra_specs'])

    def test_a_flavor_that_tenants_cannot_boot_stands_in_for_none(self):
        self.add_host(kinds.DIRECT_VGPU)
        specs = {f'resources:{SMALL}': '1', 'trait:HW_CPU_X86_AMD_SEV': 'required'}
        self.cloud.create_flavor(specs, 'sev')
        body = {'id': 'p', 'name': 'private', 'vcpus': 1, 'ram': 64, 'disk': 1}
        body['os-flavor-access:is_public'] = False
        self.cloud.nova.request('POST', '/v2.1/flavors', {'flavor': body})
        specs = {'extra_specs': {f'resources:{HALF}': '1'}}
        self.cloud.nova.request('POST', '/v2.1/flavors/p/os-extra_specs', specs)

        self.assertEqual(['created'] * 3, list(self.create()[1].values()))

    def test_one_model_with_and_without_vfs_beside_novas_own_vgpus(self):
        spec = {'vendor_id': '1002', 'owner': 'nova', 'traits': ['CUSTOM_MODEL_V620']}
        for vfs in 4, 0:
            card = hardware.amd_mxgpu(T4, vfs=vfs)
            self.cloud.add_host(card, device_spec=[spec], drivers=())
        self.add_host(kinds.NOVA)

        expected = dict.fromkeys(['v620', 'v620-vf', 'vgpu'], 'created')
        self.assertEqual((0, expected), self.create())

        hosts = {server.host.name for server in self.fill(self.id_of('vgpu'))}
        self.assertEqual({'compute3'}, hosts)

    def test_encrypted_memory_is_no_card(self):
        self.add_host(kinds.DIRECT_FPGA)
        placement = self.cloud.placement
        root = placement.providers()['compute1'].uuid
        body = {'name': 'compute1_amd_sev', 'parent_provider_uuid': root}
        made = placement.request('POST', '/resource_providers', body)
        stock = {'inventories': {'MEM_ENCRYPTION_CONTEXT': {'total': 15}}}
        path = f'/resource_providers/{made["uuid"]}/inventories'
        placement.request('PUT', path, stock | {'resource_provider_generation': 0})

        self.assertEqual((0, {'fpga-a115': 'created'}), self.create())

    def test_a_partition_has_the_size_of_all_its_gpus(self):
        self.add_partitioned_host(partitioned.NVSWITCH)
        self.create()

        found = self.cloud.nova.get(f'/v2.1/flavors/{self.id_of("hgx-8")}')['flavor']

        self.assertEqual((8, 512), (found['vcpus'], found['ram']))

    def test_direct_cards_need_no_cyborg(self):
        self.add_host(kinds.DIRECT_FPGA)
        self.cloud.create_flavor({'accel:device_profile': 'old'}, 'old')

        with self.cloud.cyborg.tap.fail('.', times=None):
            self.assertEqual((0, {'fpga-a115': 'created'}), self.create())
        self.assertIn('Add --create', self.command('flavors', *TINY).err)

    def test_no_flavor_is_left_without_its_extra_specs(self):
        self.add_host(kinds.DIRECT_FPGA)
        self.cloud.nova.tap.fail('^POST .*os-extra_specs')

        self.assertEqual((1, {'fpga-a115': 'failed'}), self.create())
        self.assertEqual((0, {'fpga-a115': 'created'}), self.create())


class CapacityTest(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def rooms(self, kind, **options):
        found = self.inspector().capacity(**options).rooms
        return {(r.host or r.zone, r.name): r.free for r in found if r.kind == kind}

    def test_what_it_counts_can_start_and_no_more(self):
        up, down, *_ = (self.add_host() for _ in range(4))
        half = self.cloud.create_flavor({f'resources:{HALF}': '1'}, 'half')
        self.cloud.boot(half, up)
        down.take_down()
        (service,) = self.cloud.nova.get('/v2.1/os-services?host=compute3')['services']
        self.cloud.nova.request(
            'PUT', f'/v2.1/os-services/{service["id"]}', {'status': 'disabled'}
        )
        self.inspector().drain('compute4', reason='x')
        self.cloud.settle()

        sizes = {
            ('nova', f'grid-t4-{s}'): n for s, n in (('4c', 0), ('8q', 1), ('16q', 0))
        }
        self.assertEqual(sizes, self.rooms('size'))
        self.assertEqual({('nova', 'half'): 1}, self.rooms('flavor'))
        self.assertIn('compete', self.command('capacity').out)
        self.assertIn('held back (x), 1 free (.)', self.command('status').words)
        self.assertEqual(1, len(self.fill(half)))

    def test_a_flavor_is_bound_by_its_groups_and_its_hosts_memory(self):
        self.add_two_cards()
        memory = self.cloud.placement.providers()['compute1'].inventories['MEMORY_MB']
        body = {
            'id': 'big',
            'name': 'big',
            'vcpus': 1,
            'disk': 1,
            'ram': memory.total // 3,
        }
        self.cloud.nova.request('POST', '/v2.1/flavors', {'flavor': body})
        specs = {'extra_specs': {f'resources:{SMALL}': '1'}}
        self.cloud.nova.request('POST', '/v2.1/flavors/big/os-extra_specs', specs)
        apart = {f'resources{n}:{SMALL}': '1' for n in (1, 2)} | {
            'group_policy': 'isolate'
        }
        self.cloud.create_flavor(apart, 'pair')

        for name in 'big', 'pair':
            said = self.rooms('flavor', by_host=True)['compute1', name]
            servers = self.fill(name)
            self.assertEqual(len(servers), said, name)
            self.assertIn(said, range(1, 5))
            for server in servers:
                server.delete()

    def test_groups_with_no_policy_cannot_start(self):
        self.add_host()
        self.cloud.create_flavor({f'resources{n}:{SMALL}': '1' for n in (1, 2)}, 'two')

        self.assertEqual(({}, []), (self.rooms('flavor'), self.fill('two')))
        self.assertIn('group_policy', self.reasons('two')[0]['bad-flavor'])

    def test_zones(self):
        self.add_host(), self.add_host(kinds.MOVABLE_FPGA)
        body = {'aggregate': {'name': 'a', 'availability_zone': 'east'}}
        made = self.cloud.nova.request('POST', '/v2.1/os-aggregates', body)['aggregate']
        path = f'/v2.1/os-aggregates/{made["id"]}/action'
        self.cloud.nova.request('POST', path, {'add_host': {'host': 'compute2'}})

        found = self.rooms('size')

        self.assertEqual(
            (1, 4), (found['east', 'fpga-a115'], found['nova', 'grid-t4-4c'])
        )
        self.assertNotIn(('nova', 'fpga-a115'), found)


class UsageTest(care.TestCase):
    def test_by_class_beside_the_limit_with_both_sides_of_a_move(self):
        first, second = (self.add_host(kinds.DIRECT_VGPU) for _ in range(2))
        self.boot(SMALL, first).migrate(second)
        self.boot(SMALL, first)
        self.cloud.limits[f'class:{SMALL}'] = 5

        (row,) = self.command('usage', '-f', 'json').json

        expected = cloud.TENANT.project_id, 'tenant', SMALL, 3, 2, 5
        self.assertEqual(expected, tuple(row.values()))
        self.assertEqual(3, len(self.inspector().who('tenant').holders))
        self.assertEqual((), self.inspector().who('admin').holders)
        self.assertEqual(
            {0}, {each.used for each in self.inspector().usage('admin').holdings}
        )
        self.assertIn('system scope', self.command('usage').words)
        self.assertIn('bad-name', self.command('usage', 'nobody').err)
