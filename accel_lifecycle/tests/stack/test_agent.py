"""The real cyborg-agent, whose watcher starts in a forked worker."""

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.stack import base

NEW_T4 = '0000:c1:00.0'


class AgentTest(base.TestCase):
    def test_a_new_card_is_reported_without_the_periodic_task(self):
        """That task runs once a day here, so only our cast can bring this about."""
        host = self.second
        host.machine.sends_events = True
        self.addCleanup(setattr, host.machine, 'sends_events', False)

        host.machine.plug(hardware.t4(NEW_T4))

        def is_offered():
            provider = self.cloud.placement.providers().get(f'{host.name}_{NEW_T4}')
            return provider and 'CUSTOM_VGPU_GRID_T4_4C' in provider.traits

        self.wait_until(is_offered)
        self.assertIn(
            f'Reporting at once, for a change to {NEW_T4}',
            self.cloud.logs()[f'cyborg-agent-{host.name}'],
        )
        # It takes both cards to hold these.
        three = kinds.VGPU_GROUP | {'resources:VGPU': '3'}
        server = self.cloud.boot(self.movable_flavor(three, three), host)
        self.assertHas(server, host, 6)


class LongAgentTest(base.TestCase):
    def test_a_card_that_goes_missing_keeps_its_bound_handle(self):
        """MariaDB's foreign keys would abort a report that dropped the handle."""
        host = self.first
        server = self.cloud.boot(self.flavor(), host)
        server.stop()
        handles = self.cloud.cyborg.handles()

        card = host.machine.unplug(kinds.T4)
        host.restart_agent()
        self.repair(host)
        self.assertEqual(handles, self.cloud.cyborg.handles())
        self.assertEqual((4, 4, 1), self.inventory(host, kinds.T4))

        host.machine.plug(card)
        self.repair(host)
        server.start()
        self.assertHas(server, host)
        self.assertEqual((4, 0, 1), self.inventory(host, kinds.T4))
