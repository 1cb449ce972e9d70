"""Each next step of ``audit`` and ``why``, followed until its finding has gone.

Every code has a method here, or names the test that follows it.
"""

import contextlib
import pathlib
import sqlite3
from unittest import mock
import uuid

import testscenarios
import testtools

from accel_lifecycle.api._audit import comparison
from accel_lifecycle.api._plan import why
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.functional.kinds import FPGA, T4, TYPE

CARD = f'compute1_{T4}'
#: The file and the start of the name of each test that follows a step elsewhere.
ELSEWHERE = {
    'orphan-arq': ('remedies', 'what_failed_unshelves_leave'),
    'misplaced-arq': ('remedies', 'arq_elsewhere_of_a_movable_server'),
    'failed-arq': ('remedies', 'failed_arq_of_a_shelved_server'),
    'missing-arq': ('remedies', 'server_that_has_no_arq'),
    'missing-allocation': ('remedies', 'server_that_has_neither_arq_nor'),
    'missing-device': ('incidents', 'its_card_has_returned_without'),
    'faulty-card': ('health', 'undrain_gives_a_mended_card'),
    'agent-silent': ('health', 'a_silent_agent'),
    'orphan-provider': ('incidents', 'what_an_evacuation_leaves'),
    'lost-driver': ('abandon', 'audit_names_its_servers'),
    'card-missing': ('incidents', 'its_card_has_left_the_bus'),
    'card-faulty': ('health', 'a_dead_card_keeps_its_guest'),
    'stuck': ('incidents', 'a_build_whose_host_has_died'),
    'action-failed': ('incidents', 'a_migration_that_found_no_host'),
    'drained': ('drain', 'it_holds_from_the_moment'),
    'lost-handle': ('lost_handles', 'server_deleted_during_its_unshelve'),
    'guest-left': ('live_migration', 'the_source_is_killed_and_the_guest'),
    'runs-in-error': ('advice', 'its_guest_runs_on_after'),
    'numa': ('numa', 'a_refusal_is_explained'),
    'may-fit': ('advice', 'on_one_card'),
    'fragmented': ('partitions', 'the_fragments_of_a_card'),
}
#: These ask for nothing, or send the reader to a log or to Placement's own settings.
NOTHING_TO_DO = 'placed', 'room', 'no-accelerator', 'pci-alias', 'fault', 'wide-tree'


def _scenarios(codes):
    own = (code for code in codes if code not in {*ELSEWHERE, *NOTHING_TO_DO})
    return tuple((code, {'code': code}) for code in own)


class CompletenessTest(testtools.TestCase):
    def test_the_tests_that_are_named_exist(self):
        for code, (module, name) in ELSEWHERE.items():
            self.assertIn(code, {*comparison.CODES, *why.NEXT_STEPS})
            (file,) = pathlib.Path(__file__).parents[1].glob(f'*/test_{module}.py')
            self.assertIn(f'def test_{name}', file.read_text())


class TestCase(testscenarios.WithScenarios, care.TestCase):
    def story(self):
        """It brings the trouble about, yields, and then does what it was told to."""
        return getattr(self, self.code.replace('-', '_'))()

    def fix(self):
        self.command('audit', '--fix', '--min-age', '0')


class AuditStepTest(TestCase):
    scenarios = _scenarios(comparison.CODES)

    def test(self):
        story = self.story()
        words = next(story)
        steps = [f.next_step for f in self.findings(self.host) if f.code == self.code]
        self.assertIn(words, ' '.join(steps))

        next(story, None)

        self.assertEqual((), self.findings(self.host))

    def setUp(self):
        super().setUp()
        self.host = self.add_host()

    def unbound_arq(self):
        self.create_arq()
        yield 'audit --fix'
        self.fix()

    def orphan_allocation(self):
        self.allocate(f'{self.host.name}_{T4}')
        yield 'audit --fix'
        self.fix()

    def migration_allocation(self):
        server = self.cloud.boot(self.flavor(), self.host)
        server.migrate(self.add_host())
        server.confirm()
        self.allocate(CARD, server.migrations()[0]['uuid'])
        yield 'audit --fix'
        self.fix()

    def misplaced_allocation(self):
        other = self.add_host()
        server = self.cloud.boot(self.flavor(), other)
        had = self.cloud.placement.get(f'/allocations/{server.uuid}')['allocations']
        self.allocate(CARD, server.uuid)
        yield 'allocation unset --provider'
        self.put_allocations(
            server.uuid, {p: {'resources': had[p]['resources']} for p in had}
        )

    def shared_handle(self):
        flavor = self.flavor(kinds.CYBORG_VGPU)
        first = self.cloud.boot(flavor)
        with contextlib.closing(sqlite3.connect(self.cloud.folder / 'cyborg.db')) as db:
            db.executescript('UPDATE attach_handles SET in_use = 0')
        second = self.cloud.boot(flavor)
        yield 'Shelve and unshelve'
        for server in first, second:
            server.shelve()
        for server in first, second:
            server.unshelve()

    def missing_provider(self):
        self.host = self.add_host(drivers=[])
        yield "Check that the card's service is running"
        self.host.restart_agent(drivers=None)

    def capacity_mismatch(self):
        provider = self.cloud.placement.providers()[CARD].uuid
        path = f'/resource_providers/{provider}/inventories'
        body = self.cloud.placement.get(path)
        body['inventories']['VGPU']['reserved'] = 1
        self.cloud.placement.request('PUT', path, body)
        yield 'periodic task'
        self.repair()

    def stuck_release(self):
        server = self.cloud.boot(self.flavor(), self.host)
        server.stop()
        with self.host.machine.hold(self.devices(server)[0]):
            server.delete()
            yield 'Remove the cause'
        self.repair()

    def stray_guest(self):
        domain = self.deleted_while_down()
        yield 'once it is undefined'
        domain.destroy()
        domain.undefine()
        self.host.start()

    def stale_claim(self):
        (domain := self.deleted_while_down()).destroy()
        domain.undefine()
        yield 'Check that nova-compute is running'
        self.host.start()

    def deleted_while_down(self):
        server = self.cloud.boot(self.flavor(), self.host)
        self.host.take_down()
        server.delete()
        return self.host.libvirt.connect().lookupByUUIDString(server.uuid)

    def foreign_vgpu(self):
        self.host.machine.create_mdev(T4, TYPE, name := str(uuid.uuid4()))
        yield 'remove it with the tool that made it'
        self.host.machine.remove_mdev(name)
        self.repair()

    def foreign_partition(self):
        self.host = self.add_host(kinds.Kind('direct', 'mig'))
        gpu = self.host.machine.cards()[0].managed
        instance = gpu.create_instance(
            profile := gpu.mig.profiles[0], profile.starts[0]
        )
        self.repair()
        yield f'-gi {instance.id} -dci'
        gpu.instances.remove(instance)
        self.repair()


class WhyStepTest(TestCase):
    """Each method yields a flavor or a server, and words of its next step."""

    kind = kinds.MOVABLE_FPGA
    scenarios = _scenarios(why.NEXT_STEPS)

    def setUp(self):
        super().setUp()
        self.host = self.add_host()
        self.subject = self.flavor()

    def test(self):
        story = self.story()
        words = next(story)
        found = self.inspector().why(self.subject, project='tenant')
        self.assertIn(self.code, [each.code for each in found.reasons])
        self.assertIn(words, found.next_step)

        next(story, None)

        found = self.inspector().why(self.subject, project='tenant')
        self.assertEqual(['room'], [each.code for each in found.reasons])
        self.assertEqual('ACTIVE', self.cloud.boot(self.subject).status)

    def set_profile(self):
        self.assertEqual(
            0, self.command('flavor', 'profile1', '--set', self.subject).status
        )

    def set_status(self, status):
        (service,) = self.cloud.nova.get('/v2.1/os-services?host=compute1')['services']
        self.cloud.nova.request(
            'PUT', f'/v2.1/os-services/{service["id"]}', {'status': status}
        )
        self.cloud.settle()

    def no_such_profile(self):
        self.subject = self.cloud.create_flavor({'accel:device_profile': 'later'})
        yield 'Create the profile'
        self.cloud.cyborg.create_profile('later', kinds.FPGA_GROUP)

    def bad_flavor(self):
        self.subject = self.cloud.create_flavor(
            kinds.movable_specs('profile1', {'resources:FPGA': '2'})
        )
        yield 'flavor PROFILE --set FLAVOR'
        self.set_profile()

    def wrong_owner(self):
        self.subject = self.direct_flavor('FPGA')
        yield 'flavor PROFILE --set FLAVOR'
        path = f'/v2.1/flavors/{self.subject}/os-extra_specs/resources:FPGA'
        self.assertIn(
            'Unset that first',
            self.command('flavor', 'profile1', '--set', self.subject).err,
        )
        self.cloud.nova.request('DELETE', path)
        self.set_profile()

    def no_such_class(self):
        self.subject = self.direct_flavor('PGPU')
        yield 'add a device_spec'
        self.add_gpus()

    def no_such_trait(self):
        self.subject = self.movable_flavor(
            {'resources:FPGA': '1', 'trait:CUSTOM_FPGA_INSPOR': 'required'}
        )
        yield 'Correct the trait'
        self.set_profile()

    def over_quota(self):
        self.cloud.limits['class:FPGA'] = 0
        yield "Raise the project's limit"
        self.cloud.limits['class:FPGA'] = 1

    def host_failed(self):
        flavor = self.subject
        with self.cloud.cyborg.tap.fail('^PATCH', times=None):
            self.host.restart_compute(nova_conf=kinds.HASTY)
            self.subject = self.assertFails('.', self.cloud.boot, flavor).uuid
            yield 'Correct the cause on that host'
        self.subject = flavor
        with kinds.unbound_arqs_overdue():
            self.repair()

    def stuck_build(self):
        flavor = self.subject
        with (
            mock.patch(
                'nova.conductor.api.ComputeTaskAPI.schedule_and_build_instances'
            ),
            mock.patch('accel_lifecycle.api._read.incidents._BUILD_TIMEOUT', -1),
        ):
            self.subject = (server := self.cloud.boot(flavor)).uuid
            yield 'delete the server, and create it again'
        server.delete()
        self.subject = flavor

    def host_down(self):
        self.host.take_down()
        yield 'Start nova-compute'
        self.host.start()

    def host_disabled(self):
        self.set_status('disabled')
        yield 'service set --enable'
        self.set_status('enabled')

    def host_trait(self):
        self.inspector().drain('compute1', reason='x')
        spec = {'vendor_id': '10de'}
        other = self.cloud.add_host(hardware.gpu(T4), device_spec=[spec], stock=True)
        self.subject = self.movable_flavor({'resources:PGPU': '1'})
        yield 'needs our compute_driver'
        other.restart_compute(stock=False)

    def host_full(self):
        memory = self.cloud.placement.providers()['compute1'].inventories['MEMORY_MB']
        hog = self.allocate(
            'compute1', resources={'MEMORY_MB': memory.total - memory.reserved}
        )
        yield 'Move other servers off'
        self.put_allocations(hog, {})

    def device_disabled(self):
        path = f'/v2/devices/{self.cloud.cyborg.devices()[0]["uuid"]}'
        self.cloud.cyborg.request('POST', f'{path}/disable')
        yield 'device enable'
        self.cloud.cyborg.request('POST', f'{path}/enable')

    def held_back(self):
        card = self.host.machine.unplug(FPGA)
        self.repair()
        yield 'to see the cause, and remove it'
        self.host.machine.plug(card)
        self.repair()

    def in_use(self):
        (server := self.cloud.boot(self.subject)).stop()
        yield f'Shelve or delete server {server.name!r}'
        server.shelve()

    def too_small(self):
        host = self.add_gpus()
        self.subject = self.direct_flavor('PGPU', 2)
        yield '"partitioning": "cards"'
        pooled = {'partitioning': 'cards', 'bundle': 'gpus'}
        host.restart_compute(device_spec=[host.config.device_spec[0] | pooled])
        self.repair()

    def no_single_host(self):
        self.subject = self.movable_flavor(*[kinds.FPGA_GROUP] * 2)
        yield 'one host has room for every group'
        self.host.machine.plug(hardware.inspur_fpga(T4))
        self.host.report()
