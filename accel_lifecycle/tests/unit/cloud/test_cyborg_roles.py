"""Cyborg answers 404 for an ARQ that is gone, and for one that it hides from us."""

from unittest import mock

import testtools

from accel_lifecycle.cloud import cyborg, service


def client(status, roles):
    api = mock.Mock(spec=service.Service)
    api.request.return_value = service.Reply(status, None)
    api.roles.return_value = roles
    return cyborg.Cyborg(api)


class NotFoundTest(testtools.TestCase):
    def test_it_is_not_believed_without_the_admin_role(self):
        hidden = client(404, {'service'})
        for call in (hidden.arq, hidden.delete_arq):
            error = self.assertRaises(service.Refused, call, 'uuid')
            self.assertIn('admin and service roles', str(error))

    def test_it_is_believed_with_that_role_or_where_the_roles_are_unknown(self):
        for roles in ({'admin', 'service'}, None):
            self.assertIsNone(client(404, roles).arq('uuid'))
            self.assertIsNone(client(404, roles).delete_arq('uuid'))

    def test_a_delete_that_succeeds_needs_no_such_role(self):
        self.assertIsNone(client(204, {'service'}).delete_arq('uuid'))
