"""The operator's queries, with real tokens, policies and unified limits."""

from openstack import connection

from accel_lifecycle import api, errors
from accel_lifecycle.tests.stack import base


class QueriesTest(base.TestCase):
    def inspector(self, user):
        session = self.backend.keystone.users[user].session
        return api.Inspector(connection.Connection(session=session))

    def test_an_admin_sees_the_holder_and_a_tenant_is_refused(self):
        server = self.cloud.boot(self.flavor(), self.first)

        (holder,) = self.inspector('admin').who().holders
        self.assertEqual(
            (server.uuid, self.arq_owner.project_id, 1),
            (holder.server, holder.project, len(holder.arqs)),
        )
        audit = self.inspector('admin').audit()
        self.assertEqual(((), True), (audit.findings, audit.complete))

        error = self.assertRaises(errors.CloudError, self.inspector('tenant').audit)
        self.assertIn('only for the admin role', str(error))

    def test_why_reads_a_projects_limit(self):
        flavor = self.flavor()
        self.cloud.boot(flavor, self.first)
        keystone = self.backend.keystone

        def reasons():
            found = self.inspector('admin').why(flavor, project='tenant')
            self.assertNotIn('quota', [each.source for each in found.unchecked])
            return [reason.code for reason in found.reasons]

        with keystone.limit('class:VGPU', 1):
            self.assertEqual(['room', 'over-quota'], reasons())
            with keystone.limit('class:VGPU', 2, self.arq_owner.project_id):
                self.assertEqual(['room'], reasons())
