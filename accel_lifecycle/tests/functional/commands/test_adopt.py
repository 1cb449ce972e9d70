"""``adopt`` from afar, the servers of Nova's passthrough, and the manual's page."""

import json
import os
import pathlib
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from unittest import mock

from openstackclient.identity.v3 import limit, registered_limit

from accel_lifecycle.conf import files
from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.sim._runtime import keystone
from accel_lifecycle.tests.functional import care, kinds
from accel_lifecycle.tests.functional.kinds import T4

long = unittest.skipUnless(os.environ.get('ACCEL_LIFECYCLE_LONG') == '1', 'it is long')

PAGE = pathlib.Path(__file__).parents[4] / 'docs/guide/adoption.md'
A100S = '0000:3b:00.0', '0000:d8:00.0'
IDS = {'vendor_id': '10de', 'product_id': '20b5'}
ALIAS = json.dumps({'name': 'a100', 'device_type': 'type-PCI', **IDS})
NOVAS = {
    'stock': True,
    'device_spec': [],
    'drivers': (),
    'nova_vgpus': {'nvidia-232': []},
    'nova_conf': {'pci': {'device_spec': json.dumps(IDS), 'alias': ALIAS}},
}


class TestCase(care.TestCase):
    def setUp(self):
        super().setUp()
        self.cloud.nova.override('pci', alias=[ALIAS])
        self.alias = self.cloud.create_flavor(
            {'pci_passthrough:alias': 'a100:1'}, 'a100'
        )

    def add_novas_host(self, **settings):
        a100s = (hardware.gpu(each, '20b5', driver='vfio-pci') for each in A100S)
        return self.cloud.add_host(hardware.t4(T4), *a100s, **NOVAS | settings)

    def configure(self, host, printed):
        """Put what adopt has printed in place of the old lines."""
        with tempfile.NamedTemporaryFile('w') as file:
            file.write(printed)
            file.flush()
            new = files.read([file.name])
        self.assertIn(f'{host.nova_conf}: [pci] device_spec\n', printed)
        host.configure(
            stock=new['default']['compute_driver'] != ['accel_lifecycle.LibvirtDriver'],
            device_spec=new['accel_lifecycle']['device_spec'],
            nova_vgpus={},
            nova_conf={'pci': host.config.nova_conf['pci'] | {'device_spec': None}},
        )

    def convert(self, host):
        self.configure(host, self.command('adopt', on=host).out)
        host.restart_compute()
        self.repair(host)

    def openstack(self, command):
        """Run the real client. The simulated Keystone takes no limit from it."""
        words = shlex.split(command)[1:]
        if 'limit' not in words:
            client = pathlib.Path(sys.executable).with_name('openstack')
            subprocess.run(
                [client, '--os-cloud', 'sim', *words], check=True, capture_output=True
            )
            return self.cloud.settle()
        parser = registered_limit.CreateRegisteredLimit(None, None).get_parser('')
        args = parser.parse_args(words[3:])
        self.cloud.limits[args.resource_name] = args.default_limit


class PageTest(TestCase):
    def follow(self, heading):
        """Yield the result of each of that section's commands, as it is run."""
        section = PAGE.read_text().partition(f'## {heading}\n')[2].partition('\n## ')[0]
        for line in ''.join(re.findall('```sh\n(.*?)```', section, re.S)).splitlines():
            match shlex.split(line):
                case ['sudo', 'systemctl', 'restart', 'nova-compute']:
                    self.host.restart_compute()
                    yield self.repair(self.host)
                case ['sudo', 'accel-lifecycle', *words]:
                    yield self.command(*words, on=self.host, cloud=None)
                case ['accel-lifecycle', *words]:
                    yield self.command(*words)
                case words:
                    yield self.openstack(shlex.join(self.ids.get(w, w) for w in words))

    def test_a_cloud_comes_in_with_no_reboot_and_a_host_leaves_again(self):
        first, second = self.add_novas_host(), self.add_novas_host()
        vgpu = self.cloud.create_flavor({'resources:VGPU': '1'}, 'vgpu')
        desktop = self.cloud.boot(vgpu, first, 'desktop')
        trainer = self.cloud.boot(self.alias, first, 'trainer')
        self.ids = {'trainer': trainer.uuid}
        (asleep := self.cloud.boot(self.alias, second, 'asleep')).shelve()
        self.cloud.limits['class:VGPU'] = 3
        before = self.cloud.placement.providers()
        guests = desktop.guest(), trainer.guest()

        (plan,) = self.follow('Read the plan')
        self.assertRegex(
            plan.words,
            "convert compute1, compute2 .* 1 server with vGPUs .* 'vgpu' .*stranded "
            "'asleep' .* resize .* 'trainer' .* flavor 'a100-direct'",
        )
        self.assertEqual(before, self.cloud.placement.providers())
        asleep.unshelve()
        asleep.delete()

        for self.host in second, first:
            steps = self.follow('Convert a host')
            printed = next(steps).out
            self.configure(self.host, printed)
            _, holders = steps
        for line in re.findall('(?m)^device_spec = .*', PAGE.read_text()):
            self.assertIn(line, printed)
        self.assertRegex(holders.words, "'desktop' .* 'trainer'")
        self.assertEqual(guests, (desktop.guest(), trainer.guest()))

        steps = self.follow('Create the limits and flavors')
        for command in re.findall('(?m)^ +(openstack .*)', next(steps).out):
            self.openstack(command)
        self.assertEqual(0, next(steps).status)
        self.assertEqual(0, self.cloud.limits['class:CUSTOM_VGPU_GRID_T4_8Q'])
        list(self.follow('Resize the servers that have an alias'))
        trainer.hard_reboot()
        plan = self.inspector().adopt()
        self.assertEqual(((), (), ()), (plan.hosts, plan.limits, plan.flavors))
        self.assertEqual(['keeps'], [each.outcome for each in plan.servers])

        steps = self.follow('Leaving again')
        self.assertEqual([1, 1, 0, 0], [next(steps).status for _ in range(4)])
        first.configure(**NOVAS)
        _, last = steps
        self.assertIn('Uninstall', last.out)
        for server in desktop, trainer:
            self.assertHas(server, second)
        for flavor in vgpu, self.alias:
            self.assertHas(self.cloud.boot(flavor, first), first)
        self.assertEqual((), self.findings())


class PlanTest(TestCase):
    def test_the_new_flavor_and_limits_are_as_tight_as_the_old(self):
        pci = NOVAS['nova_conf']['pci'] | {'report_in_placement': True}
        host = self.add_novas_host(nova_vgpus={}, nova_conf={'pci': pci})
        specs = {'pci_passthrough:alias': ' a100:1, a100:1', 'my:note': "it's $HOME"}
        old = {
            'name': '-two',
            'id': 'two',
            'vcpus': 2,
            'ram': 600,
            'disk': 2,
            'swap': 8,
        }
        nova = self.cloud.nova
        nova.request(
            'POST',
            '/v2.1/flavors',
            {'flavor': old | {'os-flavor-access:is_public': False}},
        )
        nova.request('POST', '/v2.1/flavors/two/os-extra_specs', {'extra_specs': specs})
        # The simulated Nova cannot ask Keystone.
        self.enterContext(mock.patch('nova.api.openstack.identity.verify_project_id'))
        access = {'addTenantAccess': {'tenant': cloud.TENANT.project_id}}
        nova.request('POST', '/v2.1/flavors/two/action', access)
        self.cloud.limits['class:CUSTOM_PCI_10DE_20B5'] = 0
        own = {'project_id': 'lab', 'resource_name': 'class:CUSTOM_PCI_10DE_20B5'}
        own |= {'resource_limit': 2, 'region_id': 'RegionOne'}

        with self.project_limits(own):
            early = self.inspector().adopt()
        self.convert(host)
        plan = self.inspector().adopt(host.name)

        new = 'CUSTOM_DIRECT_PCI_10DE_20B5'
        self.assertEqual(
            [(new, '', 0), (new, 'lab', 2)],
            [(each.resource_class, each.project, each.limit) for each in early.limits],
        )
        self.assertEqual(early.limits[:1], plan.limits)
        args = (
            limit.CreateLimit(None, None)
            .get_parser('')
            .parse_args(shlex.split(early.limits[1].command)[3:])
        )
        self.assertEqual(
            ('lab', 2, 'RegionOne'), (args.project, args.resource_limit, args.region)
        )
        self.assertEqual(early.flavors[0].commands, plan.flavors[0].commands)
        self.assertEqual(
            (True, False), tuple(bool(p.flavors[0].detail) for p in (early, plan))
        )

        for command in plan.flavors[0].commands:
            self.openstack(command)
        listed = nova.request('GET', '/v2.1/flavors/detail', user=cloud.TENANT)[
            'flavors'
        ]
        (made,) = (each for each in listed if each['name'] == '-two-direct')
        self.assertEqual(
            (2, 600, 2, 8, False, "it's $HOME"),
            (
                *(
                    made[k]
                    for k in (
                        'vcpus',
                        'ram',
                        'disk',
                        'swap',
                        'os-flavor-access:is_public',
                    )
                ),
                made['extra_specs']['my:note'],
            ),
        )
        # The simulated hosts can make no swap.
        flavor = self.cloud.create_flavor(made['extra_specs'])
        self.assertHas(self.cloud.boot(flavor), host, 2)

    def test_the_new_flavor_keeps_the_numa_policy_of_its_alias(self):
        key, ids = 'hw:pci_numa_affinity_policy', json.loads(ALIAS)
        policies = {'near': 'required', 'any': 'preferred'}
        names = [
            json.dumps(ids | {'name': n, 'numa_policy': p}) for n, p in policies.items()
        ]
        pci = NOVAS['nova_conf']['pci'] | {'alias': [ALIAS, *names]}
        self.convert(self.add_novas_host(nova_vgpus={}, nova_conf={'pci': pci}))
        pinned, expected = {'hw:cpu_policy': 'dedicated'}, {'a100': None}
        for alias, specs, policy in (
            ('near:1', {}, 'required'),
            ('near:1', {key: 'socket'}, 'socket'),
            ('any:1', pinned, None),
            ('a100:1', pinned, 'legacy'),
            ('any:1,near:1', pinned, 'required'),
        ):
            flavor = self.cloud.create_flavor({'pci_passthrough:alias': alias} | specs)
            expected[flavor] = policy

        found = self.inspector().adopt().flavors

        self.assertEqual(expected, {f.replaces: f.extra_specs.get(key) for f in found})

    def test_the_sizes_of_a_pool_add_nothing_to_a_projects_quota(self):
        self.convert(self.add_novas_host())
        self.add_host(kinds.Kind('direct', 'mixed_mdev'))
        own = {'resource_name': 'class:VGPU', 'region_id': 'RegionOne'}
        lab = own | {'project_id': 'lab', 'resource_limit': 8}
        staff = own | {'project_id': 'staff', 'resource_limit': -1}
        size = 'CUSTOM_VGPU_GRID_T4_8Q'

        for limits, expected in (
            ({'VGPU': 4}, {'': 0, 'staff': -1}),
            ({'VGPU': -1}, {'': -1, 'lab': 0}),
            ({'VGPU': 4, size: 1}, {}),
        ):
            self.cloud.limits.update({f'class:{c}': n for c, n in limits.items()})
            with self.project_limits(lab, staff):
                found = self.inspector().adopt().limits

            self.assertEqual(
                expected,
                {m.project: m.limit for m in found if m.resource_class == size},
            )
            self.assertEqual([], [m for m in found if 'T4' not in m.resource_class])

    @long
    def test_a_class_of_the_operators_goes_on_working(self):
        size = 'CUSTOM_VGPU_DESKTOP'
        own = {'mdev_nvidia-232': {'mdev_class': size, 'max_instances': 4}}
        host = self.add_novas_host(
            nova_vgpus={'nvidia-232': [T4]}, nova_conf=NOVAS['nova_conf'] | own
        )
        flavor = self.direct_flavor(size)
        guest = (server := self.cloud.boot(flavor)).guest()
        plan = self.inspector().adopt()
        self.assertEqual(
            ((flavor,), ['keeps']), (plan.kept, [s.outcome for s in plan.servers])
        )

        self.convert(host)

        self.assertEqual(guest, server.guest())
        self.assertIn(f'compute1_accel_{T4}', server.allocations())
        self.assertEqual(3, len(self.fill(flavor)))
        # It has never counted as VGPU, and so gets none of that class's limits.
        self.cloud.limits['class:VGPU'] = 8
        self.assertEqual((), self.inspector().adopt().limits)

    def project_limits(self, *limits):
        listing = keystone.Keystone._listing

        def with_limits(self, request):
            is_meant = request.path == '/v3/limits'
            return {'limits': limits} if is_meant else listing(self, request)

        return mock.patch.object(keystone.Keystone, '_listing', with_limits)


class PassthroughTest(TestCase):
    def test_who_status_and_why_know_a_server_with_an_alias(self):
        host = self.add_novas_host(stock=False, nova_vgpus={})
        server = self.cloud.boot(self.alias, name='trainer')
        (address,) = self.devices(server)

        # First Nova has the card, and then we hold it back for its server.
        for card in '', f'compute1_accel_{A100S[0]}':
            afar = self.inspector().who('trainer')
            (here,) = self.inspector(on=host).who(address).holders
            self.assertEqual(
                [('', '', 'a100:1'), (card, (address,), 'a100:1')],
                [
                    *((h.card, h.address, h.pci_alias) for h in afar.holders),
                    (here.card, here.devices, here.pci_alias),
                ],
            )
            self.assertIn("Nova's PCI passthrough", [u.source for u in afar.unchecked])
            self.assertIn(
                "passthrough, a100:1: 'trainer' ACTIVE", self.command('status').words
            )
            self.assertEqual(1, self.command('status', on=host).out.count("'trainer'"))
            for subject in self.alias, 'trainer':
                said = self.command('why', subject).words
                self.assertRegex(
                    said, "needs 1 of the PCI alias 'a100' .* 'trainer' ACTIVE"
                )
                self.assertNotIn('no accelerator', said)
            if not card:
                blind = self.command('who', on=host, cloud=None).words
                self.assertIn("Not checked: Nova's PCI passthrough", blind)
                self.convert(host)
        self.assertIn(
            "'trainer'", self.command('why', self.direct_flavor('PGPU', 2)).out
        )
