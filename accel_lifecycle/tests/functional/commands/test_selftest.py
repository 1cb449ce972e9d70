"""``selftest`` through libvirt's interface, beside real Nova, Cyborg and Placement."""

import contextlib
import os
import pathlib
import re
import shlex
import subprocess
import sys
import threading
from unittest import mock

from accel_lifecycle.selftest import run, trial, workbench
from accel_lifecycle.sim import cloud, hardware
from accel_lifecycle.sim.cloud import operator
from accel_lifecycle.sim.demo import shells
from accel_lifecycle.tests.functional import kinds, pools, queries
from accel_lifecycle.tests.functional.kinds import HALF, OTHER_T4, T4

PAGE = pathlib.Path(__file__).parents[4] / 'docs/guide/accepting.md'


class TestCase(queries.TestCase, pools.TestCase):
    def setUp(self):
        super().setUp()
        # Nova asks Keystone about a flavor's project, and has none in its config here.
        self.enterContext(mock.patch('nova.api.openstack.identity.verify_project_id'))

    def stand_on(self, host):
        """Have selftest reach its libvirt, and nova-compute work while it waits."""
        clock = mock.Mock(wraps=run.time, sleep=lambda seconds: self.repair(host))
        for patch in (
            mock.patch('libvirt.open', lambda uri: host.libvirt.connect(), create=True),
            mock.patch.object(run, 'time', clock),
            mock.patch.object(trial, 'SETTLE', 0),
        ):
            self.enterContext(patch)


class SelftestTest(TestCase):
    def test_tenants_keep_their_card_and_get_no_other_meanwhile(self):
        for owner, kind in ('nova', kinds.DIRECT_VGPU), ('cyborg', kinds.MOVABLE_VGPU):
            self.cloud.reset()
            spec = kinds.VGPU_SPEC | {'owner': owner}
            host = self.cloud.add_host(
                *map(hardware.t4, (T4, OTHER_T4)), device_spec=[spec]
            )
            self.repair(host)
            self.stand_on(host)
            flavor = (
                self.direct_flavor('VGPU') if owner == 'nova' else self.flavor(kind)
            )
            tenant = self.cloud.boot(flavor)
            tenant.stop()
            busy, before, seen = self.card_of(tenant), self.free(host), []
            (idle,) = {T4, OTHER_T4} - {busy}

            with mock.patch.object(
                trial.Trial, '_reboot', lambda t, h=host, s=seen: s.append(self.free(h))
            ):
                done = self.command('selftest', '-f', 'json', on=host)
            self.repair(host)

            checks = {(r['card'], r['check']): r['outcome'] for r in done.json}
            self.assertEqual('not checked', checks[busy, 'idle'])
            self.assertEqual('passed', checks[idle, 'release'], done.out)
            self.assertEqual([before | {idle: {}}], seen)
            self.assertEqual((before, {}), (self.free(host), self.unknown_mdevs(host)))
            tenant.start()

    def unknown_mdevs(self, host):
        mdevs = host.machine.mdevs()
        return {u: mdevs[u] for u in mdevs.keys() - host.libvirt.definitions().keys()}

    def test_a_boot_in_flight_keeps_its_card(self):
        host = self.add_pool(cards=1)
        self.stand_on(host)
        spawn = type(host.driver).spawn

        def slow_spawn(*args, **kwargs):
            asked.set()
            may_go_on.wait(60)
            return spawn(*args, **kwargs)

        asked, may_go_on = threading.Event(), threading.Event()
        with mock.patch.object(type(host.driver), 'spawn', slow_spawn):
            booting = self.in_background(self.boot, HALF)
            asked.wait(60)
            done = self.command('selftest', on=host)
            may_go_on.set()

        self.assertIn('about to use it', done.words)
        self.assertEqual(T4, self.card_of(booting.result(60)))

    def test_nova_compute_removes_what_a_killed_selftest_has_left(self):
        host = self.add_pool(cards=1)
        self.stand_on(host)
        with (
            mock.patch.object(trial.Trial, '_reboot', side_effect=KeyboardInterrupt),
            mock.patch.object(workbench.Workbench, 'tear_down'),
        ):
            self.command('selftest', on=host)
        self.assertEqual((1, {}), (len(host.machine.mdevs()), host.libvirt.guests()))
        self.assertFree(host, {})

        self.repair(host)

        self.assertEqual({}, host.machine.mdevs())
        self.assertFree(host, pools.EMPTY)
        self.assertEqual(0, self.command('audit', on=host).status)

    def test_only_the_admins_project_sees_a_private_flavor(self):
        self.add_host(kinds.MOVABLE_VGPU)
        create = 'flavors', '--create', '--ram', '64', '-f', 'json'

        (made,) = self.command(*create, '--private').json
        (again,) = self.command(*create, '--private').json

        self.assertEqual(
            [('grid-t4-4c-private', 'created'), ('grid-t4-4c-private', 'exists')],
            [(each['name'], each['outcome']) for each in (made, again)],
        )
        self.assertEqual([], list(self.connect('sim-tenant').compute.flavors()))
        compute = self.connect().compute
        (flavor,) = compute.flavors(is_public=None)
        (access,) = compute.get_flavor_access(flavor)
        self.assertEqual(cloud.NOVA.project_id, access['tenant_id'])
        self.assertEqual('created', self.command(*create).json[0]['outcome'])
        self.assertIn('Add --create', self.command('flavors', '--private').err)


class ManualTest(TestCase):
    def test_the_page_takes_a_bare_host_to_public_flavors(self):
        host = self.cloud.add_host(hardware.t4('0000:3b:00.0'), stock=True)
        self.stand_on(host)
        self.enterContext(contextlib.chdir(host.folder))
        self.enterContext(mock.patch.dict(self.cloud._catalog))
        operator.serve_images(self.cloud)
        self.set_variable('OS_CLOUD', 'demo')
        script = ''.join(re.findall('```sh\n(.*?)```', PAGE.read_text(), re.S))

        said = {line: self.type(host, line) for line in script.splitlines()}

        tested = next(out for line, out in said.items() if 'selftest' in line)
        self.assertIn(
            '  GRID_T4_8Q   passed  passed  passed  passed  passed  passed', tested
        )
        self.assertIn('grid-t4-4q: created', said['accel-lifecycle flavors --create'])
        self.assertIn('"outcome": "passed"', pathlib.Path('report.json').read_text())
        self.assertEqual(1, len(hardware.from_report('report.json')))

    def type(self, host, line):
        """Run one line of the page on the host, and return its output."""
        line, _, target = line.removeprefix('sudo ').partition(' > ')
        program, *words = shlex.split(line)
        if program == 'accel-lifecycle':
            done = self.command(*words, on=host)
            self.assertEqual(0, done.status, f'{line}\n{done.out}{done.err}')
            pathlib.Path(target or os.devnull).write_text(done.out)
            return done.out
        if program == 'systemctl':
            return shells.restart(host)
        if program == 'openstack':
            program = os.path.join(os.path.dirname(sys.executable), program)
        words = [re.sub('^/etc/', 'etc/', word) for word in words]
        return subprocess.check_output([program, *words], text=True)
