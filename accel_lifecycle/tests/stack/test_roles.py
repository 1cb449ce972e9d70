"""The least roles for the credentials in ``[accel_lifecycle]``."""

import contextlib

import testscenarios

from accel_lifecycle.sim import cloud
from accel_lifecycle.tests.stack import base


class Case(base.TestCase):
    def log_in_with(self, *roles):
        """Restart the first host with a user of its own, in a project of its own."""
        self.addCleanup(self.first.restart_compute, nova_conf={})
        user = self.add_user('accel-lifecycle', *roles)
        self.first.restart_compute(nova_conf={'accel_lifecycle': user.credentials})


class EnoughTest(Case):
    def test_admin_and_service(self):
        self.log_in_with('admin', 'service')

        server = self.cloud.boot(self.flavor(), self.first)
        self.assertHas(server, self.first)
        self.assertTidy()

        # Unlike a delete, in which Nova removes ARQs too, this leaves it to us.
        server.resize(self.cloud.create_flavor(), self.first)
        self.assertEqual([], self.cloud.cyborg.arqs())


class TooFewTest(testscenarios.WithScenarios, Case):
    """Keystone's admin implies manager, member and reader."""

    scenarios = (
        ('without_service', {'roles': ['admin']}),
        ('without_admin', {'roles': ['service', 'manager']}),
    )

    def test_a_boot_fails_and_names_the_roles(self):
        self.log_in_with(*self.roles)

        self.assertFails(
            'admin and service roles', self.cloud.boot, self.flavor(), self.first
        )

        self.repair(self.first)
        self.assertTidy()


class LongTooFewTest(TooFewTest):
    scenarios = (
        ('service', {'roles': ['service']}),
        ('member', {'roles': ['member']}),
        ('reader', {'roles': ['reader']}),
    )


class LongLostRoleTest(testscenarios.WithScenarios, Case):
    scenarios = TooFewTest.scenarios

    def test_arqs_are_deleted_once_the_role_is_back(self):
        """Without admin, Cyborg answers 404 for a tenant's ARQ, as if it were gone."""
        server = self.cloud.boot(self.flavor(), self.first)
        self.log_in_with(*self.roles)

        # It is as good to refuse the move as to put off the delete.
        with contextlib.suppress(cloud.OperationFailed):
            server.resize(self.cloud.create_flavor(), self.first)
            server.confirm()
        self.first.restart_compute(nova_conf={})
        self.repair(self.first)

        self.assertTidy()
