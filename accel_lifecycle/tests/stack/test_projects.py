"""ARQs that we bind with the service's credentials are still the tenant's alone."""

from accel_lifecycle.sim import cloud
from accel_lifecycle.tests.stack import base
from accel_lifecycle.tests.stack.base import ARQS


class ProjectTest(base.TestCase):
    def listed(self, user, query=''):
        found = self.cloud.cyborg.request('GET', ARQS + query, user=user)
        return [arq['uuid'] for arq in found['arqs']]

    def test_another_project_can_neither_see_nor_delete_them(self):
        request = self.cloud.cyborg.request
        other = self.add_user('other', 'member')
        server = self.cloud.boot(self.flavor(), self.first)
        (arq,) = server.arqs()
        by_server, by_uuid = f'?instance={server.uuid}', f'?arqs={arq.uuid}'

        self.assertEqual([arq.uuid], self.listed(cloud.TENANT, by_server))
        self.assertEqual([], self.listed(other) + self.listed(other, by_server))
        self.assertRefused(404, request, 'GET', f'{ARQS}/{arq.uuid}', user=other)

        self.assertRefused(404, request, 'DELETE', ARQS + by_uuid, user=other)
        self.assertRefused(403, request, 'DELETE', ARQS + by_server, user=other)
        # Nor may the owner, except through Nova.
        self.assertRefused(403, request, 'DELETE', ARQS + by_uuid, user=cloud.TENANT)

        self.assertEqual([arq], server.arqs())
        self.assertHas(server, self.first)
