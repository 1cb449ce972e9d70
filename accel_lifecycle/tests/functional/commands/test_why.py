"""``why``: each reason that a flavor finds no device, and the verdict."""

import errno
import uuid

import fixtures
import webob

from accel_lifecycle import api
from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.sim._runtime import keystone
from accel_lifecycle.tests.functional import kinds, queries
from accel_lifecycle.tests.functional.kinds import FPGA, T4, TYPE


def raiser(reason):
    def fail():
        raise RuntimeError(reason)

    return fail


class WhyTest(queries.TestCase):
    kind = kinds.MOVABLE_FPGA

    def assertWhy(self, codes, subject, verdict='no leak', on=None, **options):
        found = self.inspector(on).why(subject, **options)
        self.assertEqual(
            (codes, verdict), ([r.code for r in found.reasons], found.verdict), found
        )
        return found

    def test_field_case_c(self):
        host = self.cloud.add_host(
            hardware.t4(T4),
            hardware.t4(kinds.OTHER_T4),
            device_spec=[{'vendor_id': '10de'}],
        )
        flavor = self.cyborg_flavor({'resources:PGPU': '1'})
        worker = self.cloud.boot(flavor, name='worker')
        crasher = self.cloud.boot(flavor, name='crasher')
        with host.libvirt.tap.fail('domain.create'):
            self.assertFails('injected', crasher.hard_reboot)
        third = self.assertFails('No valid host', self.cloud.boot, flavor, name='third')

        found = self.assertWhy(['fault', 'in-use'], third.uuid, on=host)
        printed = self.command('why', flavor)

        self.assertEqual(
            {worker.uuid: 'ACTIVE', crasher.uuid: 'ERROR'},
            {holder.server: holder.state for holder in found.holders},
        )
        self.assertEqual(0, printed.status)
        self.assertIn("'worker' ACTIVE", printed.words)
        self.assertIn("! 'crasher' ERROR", printed.words)
        self.assertRegex(
            printed.words, r"Verdict: no leak\. Next: Repair or delete server 'crasher'"
        )

    def test_room_then_a_leak(self):
        self.add_host()
        flavor = self.flavor()
        self.assertWhy(['room'], flavor)
        self.assertWhy(['room'], 'profile1')
        self.allocate(f'compute1_{FPGA}')

        found = self.assertWhy(['in-use'], flavor, 'leak')

        self.assertEqual(['orphan-allocation'], [f.code for f in found.findings])
        self.assertEqual(['GONE'], [holder.state for holder in found.holders])

    def test_server_that_has_its_place(self):
        self.add_host()
        self.cloud.boot(self.flavor(), name='web.1 (a+b)')

        found = self.assertWhy(['placed'], 'web.1 (a+b)')

        self.assertEqual(['web.1 (a+b)'], [h.server_name for h in found.holders])

    def test_each_host_that_failed_a_boot(self):
        bad = [self.add_host(kinds.NOVA), self.add_host(kinds.NOVA)]
        reason = 'The card is on fire. ' * 15 + 'Put it out.'
        for host in bad:
            host.libvirt.tap.before('nodeDevice.*XML', raiser(reason), times=None)

        failed = self.assertFails('.', self.cloud.boot, self.flavor(kinds.NOVA))

        found = self.assertWhy(['host-failed'] * 2 + ['fault', 'room'], failed.uuid)
        self.assertEqual({h.name for h in bad}, {r.host for r in found.reasons[:2]})
        self.assertIn(reason.rstrip('.'), found.reasons[0].message)
        self.assertIn('doctor', found.next_step)

    def test_the_host_that_failed_a_server_which_started_elsewhere(self):
        bad, good = self.add_host(kinds.NOVA), self.add_host(kinds.NOVA)
        flavor = self.flavor(kinds.NOVA)
        plain = self.cloud.boot(self.cloud.create_flavor(), good)
        bad.machine.fail_writes('create', errno.EIO)

        server = self.cloud.boot(flavor)

        self.assertEqual(good, server.host)
        self.assertWhy(['host-failed', 'placed'], server.uuid)
        self.assertWhy(['placed'], plain.uuid)
        words = f'devices on {bad.name}: .*Input/output error'
        self.assertRegex(self.command('why', server.uuid).words, words)
        rows = self.command('why', server.uuid, '-f', 'json').json
        (row,) = (row for row in rows if row['code'] == 'host-failed')
        self.assertRegex(row['detail'], words)

    def test_what_no_card_has(self):
        self.add_host()
        typo = {'resources:FPGA': '1', 'trait:CUSTOM_FPGA_INSPUR_': 'required'}

        found = self.assertWhy(['no-such-trait'], self.movable_flavor(typo))

        self.assertIn('Did you mean CUSTOM_FPGA_INSPUR?', found.reasons[0].message)
        self.assertWhy(['no-such-class'], self.profile({'resources:PGPU': '1'}))
        self.assertWhy(['too-small'], self.profile({'resources:FPGA': '2'}))
        self.assertWhy(['no-single-host'], self.profile(*[kinds.FPGA_GROUP] * 2))
        self.assertWhy(['no-accelerator'], self.cloud.create_flavor())

    def test_flavors_that_cannot_work(self):
        self.add_host()
        other = self.profile({'resources:PGPU': '1'})
        for code, specs in (
            ('no-such-profile', {'accel:device_profile': 'absent'}),
            ('bad-flavor', kinds.movable_specs(other, kinds.FPGA_GROUP)),
            ('wrong-owner', {'resources:FPGA': '1'}),
        ):
            self.assertWhy([code], self.cloud.create_flavor(specs))

    def test_hosts_that_cannot_take_it(self):
        host = self.add_host()
        flavor = self.flavor()
        specs = kinds.movable_specs('profile1', kinds.FPGA_GROUP)
        picky = self.cloud.create_flavor(specs | {'trait:CUSTOM_GOLD': 'required'})
        self.assertWhy(['host-trait'], picky)

        memory = self.cloud.placement.providers()['compute1'].inventories['MEMORY_MB']
        room = memory.total - memory.reserved
        hog = self.allocate('compute1', resources={'MEMORY_MB': room})
        self.assertWhy(['host-full'], flavor)
        self.assertWhy(['too-small'], self.movable_flavor({'resources:FPGA': '2'}))
        rival = self.allocate(f'compute1_{FPGA}')
        self.assertWhy(['in-use'], flavor, 'leak')
        self.put_allocations(rival, {})
        self.put_allocations(hog, {})

        (service,) = self.cloud.nova.get('/v2.1/os-services?host=compute1')['services']
        path = f'/v2.1/os-services/{service["id"]}'
        self.cloud.nova.request('PUT', path, {'status': 'disabled'})
        self.assertWhy(['host-disabled'], flavor)
        host.take_down()
        self.assertWhy(['host-down'], flavor)

    def test_disabled_device(self):
        host = self.add_host()
        (device,) = self.cloud.cyborg.devices()
        self.cloud.cyborg.request('POST', f'/v2/devices/{device["uuid"]}/disable')

        found = self.assertWhy(['device-disabled'], self.flavor(), on=host)

        self.assertEqual((), found.findings)

    def test_held_back_for_foreign_mdevs(self):
        host = self.add_host(kinds.MOVABLE_VGPU)
        flavor = self.flavor(kinds.MOVABLE_VGPU)
        for _ in range(4):
            host.machine.create_mdev(T4, TYPE, str(uuid.uuid4()))
        self.repair()

        afar = self.assertWhy(['held-back'], flavor)
        there = self.assertWhy(['held-back'], flavor, 'leak', on=host)

        self.assertIn('run status on compute1', afar.reasons[0].message)
        self.assertIn('Foreign vGPUs', there.reasons[0].message)
        self.assertIn('reclaim', there.next_step)

    def test_unified_limits(self):
        self.add_host(kinds.NOVA)
        flavor = self.flavor(kinds.NOVA)
        self.cloud.boot(flavor)
        project = cloud.TENANT.project_id
        default = {'resource_name': 'class:VGPU', 'default_limit': 1}
        answers = self.serve_from_keystone(
            {
                f'/v3/projects/{project}': {'project': {'id': project}},
                '/v3/projects': {'projects': [{'id': project}]},
                '/v3/registered_limits': {'registered_limits': [default]},
                '/v3/limits': {'limits': []},
            }
        )

        ignored = self.assertWhy(['room'], flavor, project=project)
        self.assertIn('with --region RegionOne', str(ignored.unchecked))
        default['region_id'] = 'RegionOne'

        found = self.assertWhy(['room', 'over-quota'], flavor, project=project)
        self.assertIn(
            'uses 1 of its limit of 1 for class:VGPU', found.reasons[1].message
        )
        self.assertIn('limit', found.next_step)
        self.assertWhy(['room', 'over-quota'], flavor, project='by-name')

        own = {
            'project_id': project,
            'resource_name': 'class:VGPU',
            'resource_limit': -1,
            'region_id': 'RegionOne',
        }
        answers['/v3/limits'] = {'limits': [own]}
        self.assertWhy(['room'], flavor, project=project)
        unasked = self.assertWhy(['room'], flavor)
        self.assertIn('quota', [each.source for each in unasked.unchecked])

    def test_what_is_no_card_is_said_to_be_unchecked(self):
        host = self.add_host()
        placement = self.cloud.placement
        url = f'/resource_providers/{placement.providers()[host.name].uuid}/inventories'
        placement.request('PUT', '/resource_classes/CUSTOM_LICENSE')
        body = placement.get(url)
        body['inventories']['CUSTOM_LICENSE'] = {'total': 2}
        placement.request('PUT', url, body)
        flavor = self.cloud.create_flavor(
            {'resources:CUSTOM_LICENSE': '1', 'pci_passthrough:alias': 'nic:1'}
        )

        found = self.assertWhy(['pci-alias'], flavor)
        self.assertLessEqual(
            {'CUSTOM_LICENSE', "Nova's PCI passthrough"},
            {each.source for each in found.unchecked},
        )
        api.make_movable(self.connect(), self.profile({'resources:FPGA': '1'}), flavor)
        self.assertWhy(['room'], flavor)

    def test_a_leak_does_not_hide_the_real_obstacle(self):
        host = self.add_host()
        self.allocate(f'{host.name}_{FPGA}')
        flavor = self.flavor()
        self.cloud.nova.request(
            'POST',
            f'/v2.1/flavors/{flavor}/os-extra_specs',
            {'extra_specs': {'trait:HW_CPU_X86_AVX512F': 'required'}},
        )

        step = self.inspector().why(flavor).next_step

        self.assertRegex(step, "^Correct the flavor's traits.* orphan-allocation on ")

    def test_no_verdict_without_every_source(self):
        host = self.add_host()
        flavor = self.flavor()
        self.cloud.boot(flavor)

        with self.cloud.cyborg.tap.fail('accelerator_requests', times=None):
            self.assertWhy(['in-use'], flavor, 'unknown')
        with self.cloud.nova.take_down():
            found = self.assertWhy(['in-use'], flavor, 'unknown', on=host)

        self.assertIn('could not be looked up', found.subject)
        self.assertEqual(1, len(found.holders))

    def test_names(self):
        self.add_host()
        plain = self.cloud.create_flavor(name='twin')
        for _ in range(2):
            self.cloud.boot(plain, name='twin')
        inspector = self.inspector()

        self.assertEqual("flavor 'twin'", inspector.why('twin').subject)
        error = self.assertRaises(api.BadName, inspector.why, 'twin', kind='server')
        self.assertIn('2 servers', str(error))
        for name in ('absent', '', '../flavors', '(['):
            self.assertRaises(api.BadName, inspector.why, name)

    def serve_from_keystone(self, answers):
        original = keystone.Keystone.__call__

        def call(app, environ, start_response):
            request = webob.Request(environ)
            if request.path not in answers:
                return original(app, environ, start_response)
            response = webob.Response(json=answers[request.path])
            return response(environ, start_response)

        self.useFixture(fixtures.MockPatchObject(keystone.Keystone, '__call__', call))
        return answers
