"""Binds that reach Cyborg and its database at the same moment."""

import functools
import threading

from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.stack import base


class Case(base.TestCase):
    def together(self, call, operations):
        """Run the operations, holding each at the call until all have come to it."""
        barrier = threading.Barrier(len(operations), timeout=self.cloud.timeout / 2)
        with self.cloud.cyborg.tap.before(call, barrier.wait, times=len(operations)):
            started = [self.in_background(operation) for operation in operations]
            return [each.result() for each in started]

    def boot_together(self, flavors, host):
        boots = [functools.partial(self.cloud.boot, each, host) for each in flavors]
        return self.together(base.BIND, boots)

    def assertShare(self, host, servers, status='ACTIVE'):
        mdevs = {self.assertHas(each, host, status=status)[0] for each in servers}
        slots = {str(each.arqs()[0].handle_info) for each in servers}
        self.assertEqual([len(servers)] * 2, [len(mdevs), len(slots)])


class BindTest(Case):
    def test_our_binds_and_novas_fill_one_card(self):
        flavors = [self.flavor(kinds.MOVABLE_VGPU), self.flavor(kinds.CYBORG_VGPU)]

        servers = self.boot_together(flavors * 2, self.first)

        self.assertShare(self.first, servers)
        self.assertTidy()
        self.together(base.DELETE, [server.delete for server in servers])
        self.assertEqual([], self.cloud.cyborg.arqs())


class LongBindTest(Case):
    def test_servers_change_places_and_go_back(self):
        flavors = [self.flavor()] * 2
        outward = self.boot_together(flavors, self.first)
        inward = self.boot_together(flavors, self.second)

        self.together(base.BIND, [server.migrate for server in outward + inward])
        self.assertShare(self.second, outward, 'VERIFY_RESIZE')
        self.assertShare(self.first, inward, 'VERIFY_RESIZE')
        self.assertTidy()

        self.together(base.BIND, [server.revert for server in outward + inward])
        self.assertShare(self.first, outward)
        self.assertShare(self.second, inward)
        self.assertTidy()

    def test_sets_of_several_arqs_share_a_card(self):
        groups = [kinds.VGPU_GROUP, kinds.FPGA_GROUP]
        flavors = [
            self.movable_flavor(*groups),
            self.movable_flavor(kinds.VGPU_GROUP | {'resources:VGPU': '3'}),
        ]

        servers = self.boot_together(flavors, self.first)

        self.assertHas(servers[0], self.first, 2)
        self.assertHas(servers[1], self.first, 3)
        self.assertTidy()
