"""The audit of a large cloud, and of one whose answers mislead."""

import threading

import testtools

from accel_lifecycle import api, errors
from accel_lifecycle.api._audit import lost_handles
from accel_lifecycle.cloud import clients
from accel_lifecycle.tests.unit.api import fake


def migration(uuid, server, status='finished', **fields):
    return {
        'uuid': uuid,
        'instance_uuid': server,
        'status': status,
        'updated_at': fake.LONG_AGO,
        **fields,
    }


class ScaleTest(testtools.TestCase):
    def test_calls_for_1000_hosts_and_10000_servers(self):
        cloud = fake.Cloud(hosts=1000, servers_per_host=10)
        shown = []

        audit = api.Inspector(cloud, progress=lambda *step: shown.append(step)).audit()

        self.assertEqual(((), True), (audit.findings, audit.complete))
        self.assertEqual(1, cloud.count('accelerator_requests'))
        self.assertEqual(12, cloud.count('/servers'))
        self.assertEqual(2000, cloud.count('/allocations'))
        self.assertEqual(2019, len(cloud.calls))
        self.assertIn(("Placement's cards", 2000, 2000), shown)

        for server in list(cloud.servers)[::100]:
            del cloud.servers[server]
        cloud.calls.clear()
        audit = api.Inspector(cloud).audit()

        self.assertEqual(200, sum(finding.fixable for finding in audit.findings))
        self.assertEqual(2, cloud.count('accelerator_requests'))
        self.assertLess(len(cloud.calls), 2700)

    def test_few_servers_are_asked_for_their_actions(self):
        cloud = fake.Cloud(hosts=20, servers_per_host=10)
        for server in cloud.servers.values():
            server['status'] = 'ERROR'

        self.assertTrue(api.Inspector(cloud).audit().complete)
        self.assertEqual(lost_handles.MOST_SERVERS, cloud.count('os-instance-actions'))

    def test_concurrency_is_used_and_bounded(self):
        cloud = fake.Cloud(hosts=clients.CONCURRENCY * 2, servers_per_host=2)
        together = threading.Barrier(clients.CONCURRENCY, timeout=30)
        answer = cloud._answer

        def wait_for_others(method, url, query):
            if url.endswith('/allocations'):
                together.wait()
            return answer(method, url, query)

        cloud._answer = wait_for_others

        self.assertTrue(api.Inspector(cloud).audit().complete)
        self.assertEqual(clients.CONCURRENCY, cloud.busiest)

    def test_fix_never_lists_the_arqs(self):
        cloud = fake.Cloud(hosts=20, servers_per_host=1)
        cloud.servers.clear()
        inspector = api.Inspector(cloud)
        audit = inspector.audit()
        cloud.calls.clear()

        repairs = inspector.fix(audit)

        self.assertEqual(['deleted'] * 40, [repair.outcome for repair in repairs])
        self.assertEqual(0, cloud.count('GET /accelerator_requests$'))
        self.assertEqual((), inspector.audit().findings)


class MisleadingTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.cloud = fake.Cloud(hosts=2)
        self.server = self.cloud.add_server('host0', 'mine')

    def assertAudit(self, codes, complete=True):
        audit = api.Inspector(self.cloud).audit()
        self.assertEqual(
            (codes, complete), ([f.code for f in audit.findings], audit.complete)
        )
        return audit

    def test_server_in_a_cell_that_is_down(self):
        self.cloud.unlisted.add(self.server)
        self.cloud.servers[self.server] = {'id': self.server, 'status': 'UNKNOWN'}

        self.assertAudit([], complete=False)

    def test_migration_in_a_cell_that_is_down(self):
        self.cloud.allocations[self.cloud.card('host1')]['move'] = {
            'resources': {'VGPU': 1}
        }
        del self.cloud.hypervisors[1]

        (finding,) = self.assertAudit(['orphan-allocation']).findings

        self.assertFalse(finding.fixable)
        self.assertIn('is unknown in Nova', finding.spared)

    def test_migration_behind_a_page_with_no_link(self):
        self.cloud.allocations[self.cloud.card('host1')]['move'] = {
            'resources': {'VGPU': 1}
        }
        self.cloud.migrations = [
            *(migration(f'{n}', 'other', hidden=not n) for n in range(fake.PAGE)),
            migration('move', self.server),
        ]

        self.assertAudit([])

    def test_404_from_a_proxy(self):
        self.cloud.unlisted.add(self.server)
        self.cloud.overrides[f'/servers/{self.server}'] = 404, '<h1>Not Found</h1>'

        self.assertAudit([], complete=False)

    def test_answers_of_the_wrong_shape(self):
        link = [{'rel': 'next', 'href': '/servers?marker=same'}]
        for body in (
            '<html>',
            {},
            {'servers': [{}]},
            {'servers': [], 'servers_links': link},
        ):
            self.cloud.overrides['/servers/detail'] = 200, body

            audit = self.assertAudit([], complete=False)

            self.assertEqual('Nova', audit.unchecked[0].source)

    def test_delete_that_ends_between_two_sources(self):
        del self.cloud.servers[self.server]

        def finish_the_delete(what, done, total):
            if what == "Placement's consumers":
                self.cloud.arqs.clear()
                self.cloud.allocations.clear()

        audit = api.Inspector(self.cloud, progress=finish_the_delete).audit()

        self.assertEqual((), audit.findings)

    def test_one_handle_for_two_servers(self):
        other = self.cloud.add_server('host0', 'other')
        arqs = self.cloud.arqs
        arqs[other]['attach_handle_uuid'] = arqs[self.server]['attach_handle_uuid']

        self.assertAudit(['shared-handle'])

    def test_arq_whose_provider_has_gone(self):
        card = self.cloud.card('host0')
        self.cloud.providers = [p for p in self.cloud.providers if p['uuid'] != card]

        self.assertAudit(['missing-allocation', 'missing-provider'])

    def test_an_empty_list_needs_the_admin_role(self):
        for roles in (['manager', 'reader'], None):
            self.cloud = fake.Cloud(servers_per_host=1, roles=roles)
            self.cloud.arqs.clear()

            audit = self.assertAudit([], complete=False)

            self.assertIn('admin role', audit.unchecked[0].reason)

    def test_login_that_fails(self):
        self.cloud.session.auth.get_access.side_effect = OSError('refused')

        error = self.assertRaises(errors.CloudError, api.Inspector(self.cloud).audit)

        self.assertIn('Could not log in: refused', str(error))
        self.assertEqual([], self.cloud.calls)

    def test_cloud_without_cyborg(self):
        self.cloud = fake.Cloud()
        del self.cloud.providers[2:]
        self.cloud.endpoint_for = lambda service_type: None

        self.assertAudit([])
        self.assertEqual(0, self.cloud.count('accelerator'))

    def test_audit_of_one_host_spares_a_consumer_with_a_card_on_another(self):
        del self.cloud.servers[self.server]
        self.cloud.arqs.clear()
        elsewhere = self.cloud.allocations[self.cloud.card('host1')]
        elsewhere[self.server] = {'resources': {'VGPU': 1}}
        self.cloud.hypervisors[1]['state'] = 'down'
        inspector = api.Inspector(self.cloud)

        audit = inspector.audit('host0')
        inspector.fix(audit)

        self.assertIn(self.server, elsewhere)
        self.assertIn('also has a card on host1', audit.findings[0].spared)

        self.cloud.hypervisors[1]['state'] = 'up'
        repairs = inspector.fix(inspector.audit())

        self.assertEqual(['deleted', 'resolved'], [r.outcome for r in repairs])

    def test_a_made_up_finding_deletes_nothing(self):
        forged = api.Finding(
            code='orphan-allocation',
            item=self.server,
            host='host0',
            card='host0_0000:00:00.0',
            server=self.server,
            message='',
            next_step='',
            leak=True,
            fixable=True,
        )

        api.Inspector(self.cloud).fix(api.Audit(findings=(forged,), unchecked=()))

        self.assertEqual(0, self.cloud.count('PUT|DELETE'))
