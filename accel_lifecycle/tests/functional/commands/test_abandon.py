"""``abandon``, and what ``audit`` says of a host that has lost our driver."""

import os
import pathlib
import re
import sys
import unittest
from unittest import mock

import fixtures

from accel_lifecycle.api._handover import traces
from accel_lifecycle.sim import hardware
from accel_lifecycle.tests import functional
from accel_lifecycle.tests.functional import care, kinds, pools
from accel_lifecycle.tests.functional.kinds import FPGA, T4

long = unittest.skipUnless(os.environ.get('ACCEL_LIFECYCLE_LONG') == '1', 'it is long')

STOCK = {'stock': True, 'device_spec': []}


class TestCase(care.TestCase):
    kind = kinds.DIRECT_VGPU

    def abandon(self, host, **options):
        return self.inspector().abandon(host.name, **options)

    def in_the_way(self, host):
        found = self.abandon(host)
        self.assertEqual(('blocked', ()), (found.outcome, found.removed))
        return {each.server: each.outcome for each in found.servers}

    def ours(self, host):
        """The host's direct providers, and our traits and classes on any other."""
        found = [
            p for p in self.cloud.placement.providers().values() if p.host == host.name
        ]
        names = {
            n for p in found for n in (*p.traits, *p.inventories) if '_ACCEL_' in n
        }
        return names | {p.name for p in found if '_accel_' in p.name}


class AbandonTest(TestCase):
    def test_it_holds_until_the_driver_changes_and_then_leaves_nothing(self):
        host, flavor = self.add_host(), self.flavor()
        before = self.cloud.placement.providers()

        planned = self.command('abandon', host.name, '--dry-run')
        self.assertEqual(0, planned.status, planned.err)
        self.assertIn(f'Would remove: compute1_accel_{T4}', planned.words)
        self.assertEqual(before, self.cloud.placement.providers())

        done = self.command('abandon', host.name)
        self.assertEqual(0, done.status, done.err)
        self.assertIn('compute_driver = libvirt.LibvirtDriver', done.words)
        # First with Nova's old cache, in which the host is still ours.
        for step in self.repair, host.refresh_providers, host.restart_compute:
            step()
            self.repair()
            self.assertEqual({'CUSTOM_ACCEL_ABANDONED'}, self.ours(host))
        self.assertEqual((), self.findings(host))
        self.assertIsNone(self.try_to_boot(flavor))
        self.cloud.boot(self.cloud.create_flavor())

        host.restart_compute(**STOCK)
        self.assertEqual(set(), self.ours(host))
        self.assertIsNone(self.try_to_boot(flavor))
        self.assertIn('1. Uninstall', self.command('abandon', host.name).words)
        for kind in 'traits', 'resource_classes':
            listed = str(self.cloud.placement.get(f'/{kind}'))
            self.assertEqual([], re.findall(r'CUSTOM_ACCEL\w+', listed))

    def test_no_server_is_stranded(self):
        host, flavor = self.add_host(), self.flavor()
        running, stopped, moving, shelved = (self.cloud.boot(flavor) for _ in range(4))
        plain = self.cloud.boot(self.cloud.create_flavor())
        stopped.stop()
        shelved.shelve()
        other = self.add_host()
        moving.migrate(other)
        self.inspector().drain(other.name, reason='to be retired')

        self.assertEqual(
            {
                running.uuid: 'leave',
                stopped.uuid: 'leave',
                moving.uuid: 'wait',
                shelved.uuid: 'stranded',
            },
            self.in_the_way(host),
        )
        self.assertIsNone(self.try_to_boot(flavor))
        self.inspector().undrain(other.name)
        self.repair()
        moving.confirm()
        said = self.command('abandon', host.name)
        self.assertEqual(1, said.status)
        drain = [
            'drain',
            host.name,
            '--reason',
            'leaving accel-lifecycle',
            '--move',
            '--cold',
        ]
        self.assertIn("drain compute1 --reason 'leaving accel-lifecycle'", said.words)
        self.assertEqual(0, self.command(*drain).status)

        self.assertEqual('abandoned', self.abandon(host).outcome)
        host.restart_compute(**STOCK)
        stopped.start()
        shelved.unshelve()
        for server in running, stopped, moving, shelved:
            self.assertHas(server, other)
        plain.hard_reboot()

    def test_a_shelved_vgpu_waits_for_novas_own_driver(self):
        spec = kinds.POOL_SPEC | {'default_type': 'GRID T4-4C'}
        host = self.add_host(device_spec=[spec])
        old, new = (
            self.cloud.boot(self.flavor(kinds.NOVA)),
            self.cloud.boot(self.flavor()),
        )
        old.shelve()
        new.shelve()

        self.assertEqual({new.uuid: 'stranded'}, self.in_the_way(host))
        new.delete()
        found = self.abandon(host)

        self.assertEqual('abandoned', found.outcome)
        self.assertRegex(
            ' '.join(found.steps), r'\[devices\] .* VGPU.* 1 shelved server'
        )
        host.restart_compute(**STOCK, nova_vgpus={kinds.TYPE: [T4]})
        old.unshelve()
        self.assertHas(old, host)

    def test_its_drain_ends_when_the_host_comes_back(self):
        host, novas = self.add_host(), {kinds.TYPE: [T4]}
        server = self.cloud.boot(self.flavor())
        self.assertEqual('blocked', self.abandon(host).outcome)
        self.repair()
        # A host that has lost our driver by mistake is still leaving.
        host.restart_compute(stock=True)
        host.restart_compute(stock=False)
        self.repair()
        self.assertIsNone(self.try_to_boot(self.flavor()))
        server.delete()
        self.assertEqual('abandoned', self.abandon(host).outcome)
        host.restart_compute(**STOCK, nova_vgpus=novas)
        self.abandon(host)

        host.restart_compute(stock=False)

        self.assertHas(self.cloud.boot(self.flavor(kinds.NOVA)), host)

    @long
    def test_a_host_in_another_zone_is_no_home_for_a_shelved_server(self):
        host, other, nova = self.add_host(), self.add_host(), self.cloud.nova
        zone = {'aggregate': {'name': 'east', 'availability_zone': 'east'}}
        east = nova.request('POST', '/v2.1/os-aggregates', zone)['aggregate']['id']
        join = {'add_host': {'host': host.name}}
        nova.request('POST', f'/v2.1/os-aggregates/{east}/action', join)
        pinned, free = (self.cloud.boot(self.flavor(), other) for _ in range(2))
        pinned.shelve()
        unshelve = {'unshelve': {'availability_zone': 'east'}}
        nova.request('POST', f'/v2.1/servers/{pinned.uuid}/action', unshelve)
        self.cloud.settle()
        pinned.shelve()
        free.shelve()

        self.assertEqual({pinned.uuid: 'stranded'}, self.in_the_way(host))

    def test_a_server_that_has_lost_its_allocation_is_in_the_way(self):
        host = self.add_host()
        server = self.cloud.boot(self.flavor())
        self.put_allocations(server.uuid, {})

        self.assertEqual({server.uuid: 'leave'}, self.in_the_way(host))

    def test_it_waits_for_a_reset_and_for_a_service_that_is_out(self):
        done = pathlib.Path(self.useFixture(fixtures.TempDir()).path, 'done')
        done.touch()
        self.addCleanup(kinds.wait_for_resets)
        self.addCleanup(done.touch)
        wait = ['/bin/sh', '-c', 'until test -e "$0"; do sleep 0.02; done', str(done)]
        host = self.add_gpus(T4, reset={'program': wait})
        server = self.cloud.boot(self.direct_flavor('PGPU'))
        done.unlink()
        server.delete()

        self.assertIn('have been reset', self.abandon(host).steps[0])
        done.touch()
        kinds.wait_for_resets()
        with self.cloud.cyborg.tap.fail('^GET .*/accelerator_requests', times=None):
            self.assertIn('every source', self.abandon(host).steps[0])
        self.assertEqual('abandoned', self.abandon(host).outcome)

    def test_cancel_gives_back_all_but_the_operators_own_drain(self):
        host, flavor = self.add_bundle(), self.direct_flavor('PGPU')
        bad = pools.CARDS[1]
        self.inspector().drain(host.name, bad, reason='bad riser')
        self.repair()
        server = self.cloud.boot(flavor)

        for outcome in 'blocked', 'abandoned':
            self.assertEqual(outcome, self.abandon(host).outcome)
            self.assertIsNone(self.try_to_boot(flavor))
            self.repair()
            self.assertEqual(0, self.command('abandon', host.name, '--cancel').status)
            self.repair()
            if outcome == 'blocked':
                server.delete()

            (card,) = self.cards(host).values()
            self.assertEqual(f"{bad} is drained: 'bad riser'.", card.cause)
            self.assertEqual(len(pools.CARDS) - 1, card.free)
        self.assertLessEqual({'CUSTOM_ACCEL_LIFECYCLE'}, self.ours(host))
        self.assertEqual((), self.findings())
        self.assertHas(self.cloud.boot(flavor), host)

    @long
    def test_a_run_that_was_cut_short_can_be_repeated(self):
        host = self.add_two_cards()
        for call in '^PUT .*/traits', '^DELETE /resource_providers/':
            with self.cloud.placement.tap.fail(call, times=None):
                self.assertEqual(1, self.command('abandon', host.name).status)
            self.repair()

        self.assertEqual('abandoned', self.abandon(host).outcome)
        self.repair()
        self.assertEqual({'CUSTOM_ACCEL_ABANDONED'}, self.ours(host))


class CyborgTest(TestCase):
    kind = kinds.MOVABLE_FPGA

    def setUp(self):
        super().setUp()
        self.cloud.cyborg.patch(f'{functional.__name__}.cyborg_side:own_drivers')

    @long
    def test_only_a_single_function_of_cyborgs_can_stay(self):
        host = self.cloud.add_host(
            hardware.t4(T4),
            *map(hardware.inspur_fpga, (FPGA, kinds.OTHER_T4)),
            device_spec=[kinds.VGPU_SPEC, kinds.FPGA_SPEC],
        )
        flavor = self.flavor(kinds.CYBORG_FPGA)
        stays, movable = self.cloud.boot(flavor), self.cloud.boot(self.flavor())
        vgpu = self.cloud.boot(self.flavor(kinds.CYBORG_VGPU))

        self.assertEqual(
            {movable.uuid: 'leave', vgpu.uuid: 'wait'}, self.in_the_way(host)
        )
        movable.delete()
        vgpu.delete()
        self.assertIn("Cyborg's own drivers", self.abandon(host).steps[0])
        self.repair()
        self.assertIsNone(self.try_to_boot(flavor))

        host.restart_agent(drivers=['inspur_fpga_driver'], device_spec=[])
        host.restart_compute(stock=True)
        self.abandon(host)
        self.assertEqual(set(), self.ours(host))
        stays.hard_reboot()
        for server in stays, self.cloud.boot(flavor):
            self.assertHas(server, host)

    def test_a_movable_server_that_comes_at_the_last_moment_is_seen(self):
        cards = {'drivers': ['inspur_fpga_driver'], 'device_spec': []}
        host, flavor, late = self.add_host(**cards), self.flavor(), []
        replace_mark = traces.Traces.replace_mark

        def boot_first(*args):
            late.append(self.cloud.boot(flavor).uuid)
            replace_mark(*args)

        with mock.patch.object(traces.Traces, 'replace_mark', boot_first):
            found = self.abandon(host)

        self.assertEqual('blocked', found.outcome)
        self.assertEqual(late, [each.server for each in found.servers])


class LostDriverTest(TestCase):
    def test_audit_names_its_servers_and_both_ways_on_work(self):
        host, flavor = self.add_host(), self.flavor()
        server = self.cloud.boot(flavor)
        self.cloud.boot(self.cloud.create_flavor(), name='plain')
        host.restart_compute(stock=True)

        (finding,) = self.findings()
        self.assertEqual(('lost-driver', host.name), (finding.code, finding.host))
        self.assertIn(server.uuid, finding.message)
        self.assertNotIn('plain', finding.message)
        self.assertEqual(finding.next_step, self.reasons(flavor)[1])
        host.restart_compute(stock=False)
        self.assertEqual((), self.findings())

        host.restart_compute(stock=True)
        server.delete()
        # Nova's own driver would fail every boot once a provider is deleted.
        self.assertIn('Stop nova-compute', self.abandon(host).steps[0])
        self.assertIsNone(self.try_to_boot(flavor))
        self.assertIn(
            'does not run our', self.command('abandon', host.name, '--cancel').err
        )
        host.take_down()
        self.assertEqual('abandoned', self.abandon(host).outcome)
        host.start()
        self.assertEqual((set(), ()), (self.ours(host), self.findings()))
        self.cloud.boot(self.cloud.create_flavor())

    def test_without_the_package_nova_compute_does_not_start(self):
        host = self.add_host()
        finders = [f for f in sys.meta_path if 'accel_lifecycle_alias' not in repr(f)]

        with mock.patch.object(sys, 'meta_path', finders), mock.patch.dict(sys.modules):
            del sys.modules['nova.virt.accel_lifecycle']
            self.assertRaises(SystemExit, host.restart_compute)
