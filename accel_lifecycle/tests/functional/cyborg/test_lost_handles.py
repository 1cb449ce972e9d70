"""An attach handle that Cyborg has lost is named, and the manual's remedy frees it."""

import contextlib
import pathlib
import re
import sqlite3
import time

from accel_lifecycle.tests.functional import kinds, queries
from accel_lifecycle.tests.functional.kinds import FPGA, T4

MANUAL = pathlib.Path(__file__).parents[4] / 'docs/cyborg/troubleshooting.md'


class LostHandleTest(queries.TestCase):
    kind = kinds.CYBORG_FPGA

    def found(self, host=None):
        audit = self.inspector().audit(host, min_age=0)
        self.assertTrue(audit.complete, audit.unchecked)
        return [(f.card, f.server) for f in audit.findings if f.code == 'lost-handle']

    def delete_while_binding(self, server, operation, *args):
        with self.cloud.cyborg.binds.pause() as paused:
            calls = [self.in_background(operation, *args)]
            paused.wait(120)
            calls.append(self.in_background(server.delete))
            self.wait_until(lambda: not server.arqs(), timeout=120)
        for call in calls:
            call.exception()
        self.cloud.settle()

    def lose_a_handle_unseen(self, host):
        """The ARQ of a server that Nova does not have, so that Nova sees nothing."""
        arq = self.create_arq()
        with self.cloud.cyborg.binds.pause() as paused:
            bind = self.in_background(self.start_bind, arq, host, arq)
            paused.wait(120)
            self.delete_arq(arq)
        bind.exception()

    def lost(self):
        in_use = sum(handle.in_use for handle in self.cloud.cyborg.handles())
        return in_use - sum(arq.state == 'Bound' for arq in self.cloud.cyborg.arqs())

    def follow_the_manual(self):
        if not MANUAL.exists():
            self.skipTest('The docs are not installed')
        (script,) = re.findall("<<'SQL'\n(.*?)\nSQL\n", MANUAL.read_text(), re.DOTALL)
        # Both services keep whole seconds.
        began = int(time.time())
        self.wait_until(lambda: int(time.time()) > began)
        path = self.cloud.cyborg._database._path
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(script)

    def test_server_deleted_during_its_unshelve(self):
        host, flavor = self.add_host(), self.flavor()
        self.add_host(kinds.CYBORG_VGPU)
        server = self.cloud.boot(flavor)
        server.shelve()
        self.delete_while_binding(server, server.unshelve)
        self.assertEqual(1, self.lost())

        expected = [(f'compute1_{FPGA}', server.uuid)]
        self.assertEqual(expected, self.found())
        self.assertEqual(expected, self.found('compute1'))
        self.assertEqual([], self.found('compute2'))
        why = self.inspector().why(flavor)
        self.assertEqual('leak', why.verdict)
        self.assertRegex(why.next_step, '^For the lost-handle')
        other = self.inspector().why(self.flavor(kinds.CYBORG_VGPU))
        self.assertEqual('no leak', other.verdict)

        self.follow_the_manual()

        self.assertEqual([], self.found())
        self.assertHas(self.cloud.boot(flavor), host)
        self.assertTidy()

    def test_server_deleted_during_its_evacuation(self):
        source, target = self.add_host(), self.add_host()
        server = self.cloud.boot(self.flavor(), source)
        source.power_off()
        self.delete_while_binding(server, server.evacuate, target)
        source.start()
        self.assertEqual(1, self.lost())

        self.assertEqual([('', server.uuid)], self.found())

    def test_boots_that_find_no_handle_on_a_busy_card(self):
        for kind in (kinds.CYBORG_VGPU, kinds.MOVABLE_VGPU):
            self.cloud.reset()
            host, flavor = self.add_host(kind), self.flavor(kind)
            tenant = self.cloud.boot(flavor)
            for _ in range(3):
                self.lose_a_handle_unseen(host)
            failed = self.assertFails('(?i)bind|handle', self.cloud.boot, flavor)

            self.assertEqual([(f'compute1_{T4}', failed.uuid)], self.found())
            self.assertEqual('leak', self.inspector().why(failed.uuid).verdict)

            self.follow_the_manual()

            self.assertEqual((0, []), (self.lost(), self.found()))
            failed.delete()
            self.assertHas(self.cloud.boot(flavor), host)
            self.assertHas(tenant, host)
            self.assertTidy()

    def test_unshelve_that_finds_no_handle(self):
        host = self.add_host(kinds.CYBORG_VGPU)
        server = self.cloud.boot(self.flavor(kinds.CYBORG_VGPU))
        server.shelve()
        for _ in range(4):
            self.lose_a_handle_unseen(host)
        self.assertFails('Failed to bind', server.unshelve)

        self.assertIn((f'compute1_{T4}', server.uuid), self.found())

    def test_the_remedy_spares_a_card_with_a_bind_under_way(self):
        host = self.add_host(kinds.CYBORG_VGPU)
        self.lose_a_handle_unseen(host)
        arq = self.create_arq()
        with self.cloud.cyborg.binds.pause() as paused:
            bind = self.in_background(self.start_bind, arq, host, arq)
            paused.wait(120)
            self.follow_the_manual()
        bind.result()

        self.assertEqual(1, self.lost())

    def test_what_loses_no_handle(self):
        host, flavor = self.add_host(), self.flavor()
        self.cloud.boot(flavor).delete()
        shelved = self.cloud.boot(flavor)
        shelved.shelve()
        shelved.unshelve()
        self.assertFails('No valid host', self.cloud.boot, flavor)
        shelved.shelve()
        with self.cloud.cyborg.binds.fail('', times=None):
            self.assertFails('Failed to bind', self.cloud.boot, flavor).delete()
            self.assertFails('Failed to bind', shelved.unshelve)
        shelved.delete()
        self.repair(host)

        self.assertEqual((0, []), (self.lost(), self.found()))

    def test_a_handle_that_an_arq_has_is_not_lost(self):
        host, flavor = self.add_host(kinds.CYBORG_VGPU), self.flavor(kinds.CYBORG_VGPU)
        orphans = [self.bind_arq(host) for _ in range(4)]
        self.assertFails('Failed to bind', self.cloud.boot, flavor)

        self.assertEqual([], self.found())

        for arq in orphans:
            self.delete_arq(arq)
        began = int(time.time())
        self.wait_until(lambda: int(time.time()) > began)
        self.cloud.boot(flavor)

        self.assertEqual([], self.found())
