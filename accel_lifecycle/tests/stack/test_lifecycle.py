"""Each kind of flavor, from boot to delete."""

import testscenarios

from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.stack import base


class Case(testscenarios.WithScenarios, base.TestCase):
    def assertRunsOn(self, host, server, status='ACTIVE'):
        self.assertHas(server, host, status=status)
        self.assertTidy()


class MoveTest(Case):
    scenarios = kinds.scenarios(kinds.NOVA, kinds.MOVABLE_VGPU)

    def test_a_move_that_is_reverted_and_one_that_is_confirmed(self):
        server = self.cloud.boot(self.flavor(), self.first)
        self.assertRunsOn(self.first, server)

        server.migrate()
        self.assertRunsOn(self.second, server, 'VERIFY_RESIZE')
        server.revert()
        self.assertRunsOn(self.first, server)

        server.migrate()
        server.confirm()
        self.assertRunsOn(self.second, server)


class ShelveTest(Case):
    scenarios = kinds.scenarios(kinds.CYBORG_VGPU)

    def test_a_reboot_and_a_move_by_shelving(self):
        server = self.cloud.boot(self.flavor(), self.first)
        server.hard_reboot()
        self.assertRunsOn(self.first, server)

        server.shelve()
        self.assertTidy()
        server.unshelve(self.second)
        self.assertRunsOn(self.second, server)


class LongShelveTest(ShelveTest):
    scenarios = kinds.scenarios(*(k for k in kinds.ALL if k != kinds.CYBORG_VGPU))


class LongLifecycleTest(Case):
    scenarios = kinds.scenarios(*kinds.ALL)

    def test_operations_that_stay_on_the_host(self):
        server = self.cloud.boot(self.flavor(), self.first)
        for begin, end in (
            (server.stop, server.start),
            (server.rescue, server.unrescue),
            (server.snapshot, server.rebuild),
        ):
            begin()
            end()
            self.assertRunsOn(self.first, server)

    def test_a_host_reboot(self):
        """Nothing at start-up has a user's token."""
        server = self.cloud.boot(self.flavor(), self.first)

        self.first.reboot()

        self.assertRunsOn(self.first, server)

    def test_an_evacuation(self):
        server = self.cloud.boot(self.flavor(), self.first)
        self.first.power_off()

        server.evacuate(self.second)
        self.first.start()

        if self.kind.flavor == 'cyborg':
            # Nova binds with the token of whoever asked.
            self.arq_owner = self.backend.keystone.users['admin']
        self.assertRunsOn(self.second, server)


class LongMoveTest(base.TestCase):
    def test_resizes_between_kinds(self):
        server = self.cloud.boot(self.flavor(kinds.NOVA), self.first)
        for kind, host in (
            (kinds.MOVABLE_FPGA, self.first),
            (kinds.MOVABLE_VGPU, self.second),
            (kinds.NOVA, self.first),
        ):
            server.resize(self.flavor(kind), host)
            server.confirm()
            self.assertHas(server, host)
            self.assertTidy()

    def test_a_live_migration_with_novas_vgpu(self):
        server = self.cloud.boot(self.flavor(kinds.NOVA), self.first)

        server.live_migrate()

        self.assertHas(server, self.second)
        self.assertTidy()
