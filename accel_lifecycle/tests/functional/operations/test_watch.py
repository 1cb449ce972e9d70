"""Placement follows the hardware, with no periodic task and no restart."""

import math
import threading

from accel_lifecycle.sim import hardware
from accel_lifecycle.tests.functional import kinds
from accel_lifecycle.tests.functional.kinds import FPGA, OTHER_T4, T4

PROMPTED = 'Reporting at once'


class WatchTest(kinds.TestCase):
    def add_watched_host(self, *cards, specs=(kinds.VGPU_SPEC, kinds.FPGA_SPEC)):
        host = self.cloud.add_host(*cards, device_spec=specs)
        host.machine.sends_events = True
        return host

    def inventories(self):
        """Total and reserved, by address."""
        return {
            name.rpartition('_')[2]: (inventory.total, inventory.reserved)
            for name, provider in self.cloud.placement.device_providers().items()
            for inventory in provider.inventories.values()
        }

    def wait_for(self, expected):
        self.wait_until(lambda: self.inventories() == expected, timeout=120)

    def reports(self):
        return self.cloud.logs()['cyborg'].count(PROMPTED)

    def test_a_new_card_is_reported_once_by_an_agent_with_three_drivers(self):
        host = self.add_watched_host(hardware.t4(T4))

        host.machine.plug(hardware.inspur_fpga(FPGA))

        self.wait_for({T4: (4, 0), FPGA: (1, 0)})
        self.assertEqual(1, self.reports())

    def test_a_card_whose_events_were_lost(self):
        host = self.add_watched_host()

        with host.machine.losing_events():
            host.machine.plug(hardware.t4(T4))

        self.wait_for({T4: (4, 0)})

    def test_a_guests_mdev_causes_no_report(self):
        host = self.add_watched_host(hardware.t4(T4))
        flavor = self.cyborg_flavor(kinds.VGPU_GROUP)
        self.cloud.boot(flavor).delete()

        host.machine.plug(hardware.t4(OTHER_T4))

        self.wait_for({T4: (4, 0), OTHER_T4: (4, 0)})
        self.assertEqual(1, self.reports())

    def test_a_card_drops_off_the_bus_and_returns(self):
        host = self.add_watched_host(hardware.t4(T4))
        server = self.cloud.boot(self.cyborg_flavor(kinds.VGPU_GROUP))
        before = server.arqs(), self.cloud.cyborg.handles()
        mdevs = list(host.machine.mdevs())

        card = host.machine.unplug(T4)
        self.wait_for({T4: (4, 4)})
        host.machine.plug(card)
        self.wait_for({T4: (4, 0)})

        self.assertEqual(before, (server.arqs(), self.cloud.cyborg.handles()))
        self.assertEqual(mdevs, list(host.machine.mdevs()))

    def test_novas_card_returns_before_libvirt_hears_of_it(self):
        host = self.add_host(kinds.NOVA)
        host.machine.sends_events = True
        card = host.machine.unplug(T4)
        self.wait_until(lambda: self.inventory(host, T4) == (4, 4, 0), timeout=120)
        host.libvirt.lag_mdev_parents(math.inf)
        looked = threading.Event()
        host.libvirt.tap.after('listDevices mdev_types', looked.set)

        host.machine.plug(card)
        self.assertTrue(looked.wait(120))
        host.libvirt.lag_mdev_parents(0)

        self.wait_until(lambda: self.inventory(host, T4) == (4, 0, 0), timeout=120)

    def test_160_vfs_that_come_after_the_services(self):
        cards = [f'0000:{bus}:00.0' for bus in range(41, 46)]
        host = self.add_watched_host(
            *(hardware.a10(address, vfs=0) for address in cards),
            specs=[{'vendor_id': '10de', 'vgpu_types': ['nvidia-593']}],
        )
        self.assertEqual({}, self.inventories())

        for address in cards:
            host.machine.set_vfs(address, 32)

        self.wait_for(dict.fromkeys(cards, (6, 0)))
