"""What the commands say of a server or a cloud is true, and their advice works."""

import time
import uuid

import fixtures

from accel_lifecycle.sim import cloud
from accel_lifecycle.tests import partitioned
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.functional.kinds import T4

# isort: split
from nova import context, objects

RESET = 'openstack server set --state active'


class TestCase(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def set_state(self, server, state='active'):
        body = {'os-resetState': {'state': state}}
        self.cloud.nova.request('POST', f'/v2.1/servers/{server.uuid}/action', body)


class ServerInErrorTest(TestCase):
    def setUp(self):
        super().setUp()
        self.host, self.other = self.add_host(), self.add_host()
        self.server = self.cloud.boot(self.flavor(), self.host)

    def fail_a_live_migration(self):
        self.host.libvirt.tracks_dirty_pages = False
        self.assertRaises(cloud.OperationFailed, self.server.live_migrate, self.other)
        if self.server.status != 'ERROR':
            self.skipTest('This Nova sets no ERROR after a rollback')

    def note(self, on=None):
        (holder,) = self.inspector(on=on).who(self.server.uuid).holders
        return holder.note

    def test_its_guest_runs_on_after_a_failed_live_migration(self):
        self.fail_a_live_migration()
        had = self.assertHas(self.server, self.host, status='ERROR')

        reasons, step = self.reasons(self.server.uuid)
        self.assertIn('its guest runs on compute1', reasons['runs-in-error'])
        self.assertNotIn('fault', reasons)
        for on in (None, self.host):
            self.assertIn('its guest runs on', self.note(on))
            self.assertEqual((), self.findings(on))
        self.assertRefused(409, self.server.live_migrate)
        self.assertIn(RESET, step)

        self.set_state(self.server)
        self.assertEqual(had, self.assertHas(self.server, self.host))
        self.host.libvirt.tracks_dirty_pages = True
        self.server.live_migrate(self.other)
        self.assertEqual(['placed'], list(self.reasons(self.server.uuid)[0]))

    def test_one_whose_reboot_has_failed_since_is_not_said_to_run(self):
        self.fail_a_live_migration()
        # Nova keeps the time of a fault in whole seconds.
        self.host.libvirt.tap.before('^defineXML', lambda: time.sleep(1))
        self.host.libvirt.tap.fail('^domain.create', 'no luck')
        self.assertFails('no luck', self.server.hard_reboot)

        reasons, step = self.reasons(self.server.uuid)
        self.assertNotIn('runs-in-error', reasons)
        self.assertIn('failed, and still holds', self.note())
        self.assertIn('hard-reboot the server', step)

        self.server.hard_reboot()
        self.assertEqual(['placed'], list(self.reasons(self.server.uuid)[0]))

    def test_its_card_has_left_the_bus(self):
        self.host.machine.unplug(T4)
        self.repair()
        self.set_state(self.server, 'error')
        self.assertRefused(409, self.server.migrate)

        self.assertRegex(self.reasons(self.server.uuid)[1], f'{RESET}.*Cold-migrate')

        self.set_state(self.server)
        self.server.migrate()
        self.server.confirm()
        self.assertHas(self.server, self.other)

    def test_its_only_allocation_is_on_a_host_that_is_gone(self):
        self.put_allocations(self.server.uuid, {})
        self.allocate(f'compute2_accel_{T4}', self.server.uuid, {kinds.SMALL: 1})
        self.other.power_off()
        self.set_state(self.server, 'error')
        inspector, options = self.inspector(), {'min_age': 0, 'gone': ['compute2']}

        repairs = inspector.fix(inspector.audit(**options), **options)

        (step,) = (r.detail for r in repairs if r.finding.server == self.server.uuid)
        self.assertRegex(step, f'no other allocation.*{RESET}.*Shelve')
        self.set_state(self.server)
        self.server.shelve()
        self.server.unshelve()
        self.assertHas(self.server, self.host)
        self.assertEqual([], [f for f in self.findings() if f.server])


class TwoSizesTest(TestCase):
    def flavor_of(self, *sizes):
        return self.cloud.create_flavor({f'resources:{size}': '1' for size in sizes})

    def codes(self, flavor, on=None):
        return [each.code for each in self.inspector(on=on).why(flavor).reasons]

    def test_on_one_card(self):
        host = self.add_partitioned_host(partitioned.MIG)
        small, medium, _, whole = partitioned.MIG.sizes
        fitting, too_much = self.flavor_of(small, medium), self.flavor_of(small, whole)

        for flavor in (fitting, too_much):
            self.assertEqual(['may-fit'], self.codes(flavor))
        self.assertIn('"accel-lifecycle why" on that host', self.reasons(fitting)[1])

        self.assertEqual(['no-single-host'], self.codes(too_much, host))
        self.assertEqual(['room'], self.codes(fitting, host))
        self.assertEqual(2, len(self.devices(self.cloud.boot(fitting))))


class DownCellTest(TestCase):
    def add_down_cell(self):
        """Its database has no tables, so each query fails at once."""
        cells = list(objects.CellMappingList.get_all(context.get_admin_context()))
        down = objects.CellMapping(
            uuid=(name := str(uuid.uuid4())),
            name='down',
            transport_url='fake:/',
            database_connection=f'sqlite:///{self.cloud.folder}/down.db',
            disabled=False,
            id=99,
        )
        self.addCleanup(context.CELL_CACHE.pop, name, None)
        self.patch(context, 'CELLS', [down, *cells])
        self.useFixture(fixtures.MockPatch('nova.compute.api.CELLS', [down, *cells]))

    def test_the_hosts_of_other_cells_are_served(self):
        host, other = self.add_host(), self.add_host()
        server = self.cloud.boot(self.flavor(), host)
        before = self.inspector().capacity()
        self.add_down_cell()
        self.assertRefused(500, self.cloud.nova.get, '/v2.1/os-hypervisors/detail')

        self.assertEqual(before, self.inspector().capacity())
        self.assertEqual(0, self.command('flavors').status)
        done = self.command('drain', 'compute1', '--reason', 'x', '--move')

        self.assertEqual(0, done.status, done.out + done.err)
        self.assertHas(server, other)
