"""Neutron's devices in the layout. The simulated cloud's guests have no network."""

import itertools
from unittest import mock

from accel_lifecycle.sim import _concurrency, hardware  # noqa: F401
from accel_lifecycle.tests import training
from accel_lifecycle.tests.unit import base

# isort: split
from lxml import etree
from nova.network import model
from nova.virt.libvirt import config, designer

from accel_lifecycle.compute.nova import suspends
from accel_lifecycle.compute.nova.guest_xml import GuestXml
from accel_lifecycle.compute.nova.topologies import Topologies

GPU, VF = '0000:18:00.0', '0000:19:00.0'
PFS = '0000:60:00.0', '0000:60:00.1'


def port():
    interface = config.LibvirtConfigGuestInterface()
    interface.mac_addr = 'fa:16:3e:00:00:01'
    designer.set_vif_host_backend_hw_veb(interface, 'hostdev', VF, None)
    return interface


class Guest:
    """Stands for Nova's host and guest, with a live and a persistent definition."""

    def __init__(self, xml):
        self.live, self.defined = etree.fromstring(xml), etree.fromstring(xml)

    def get_guest(self, instance):
        return self

    def get_xml_desc(self, dump_inactive=False, dump_sensitive=False):
        return etree.tostring(self.defined if dump_inactive else self.live).decode()

    def write_instance_config(self, xml):
        self.defined = etree.fromstring(xml)

    def detach_interface(self):
        for root in self.live, self.defined:
            etree.strip_elements(root, 'interface')

    def attach_device(self, conf):
        self.live.find('devices').append(etree.fromstring(conf.to_xml()))


class NeutronTest(base.TestCase):
    def lay_out(self, *ports):
        machine = hardware.Machine(self.new_folder())
        pair = hardware.gpu(GPU), hardware.rdma_device(VF)
        machine.plug(
            *hardware.root_port(
                '0000:15:01.0', *hardware.pcie_switch('0000:16:00.0', *pair)
            ),
            *map(hardware.rdma_device, PFS),
        )
        guest = config.LibvirtConfigGuest()
        guest.virt_type, guest.os_type, guest.os_mach_type = 'kvm', 'hvm', 'q35'
        guest.add_device(port())
        for address in GPU, *PFS:
            guest.add_device(hostdev := config.LibvirtConfigGuestHostdevPCI())
            designer.set_vif_host_backend_hostdev_pci_config(hostdev, address)
        self.instance = instance = mock.Mock(launched_at=None)
        instance.flavor.extra_specs, instance.system_metadata = training.HOST, {}
        instance.get_network_info.return_value = [
            model.VIF(),
            *(model.VIF(profile={'pci_slot': each}) for each in ports),
        ]
        edit = Topologies(mock.Mock(), str(machine.sysfs_root)).lay_out
        return GuestXml(instance, guest.to_xml()).edited([edit])

    def test_a_port_shares_its_gpus_switch(self):
        places = training.places(self.lay_out(VF))

        self.assertEqual(1, len(places[GPU][1]))
        self.assertEqual(places[GPU], places[VF])

    def test_a_port_has_its_place_again_after_a_suspend_unless_that_is_taken(self):
        guest = Guest(xml := self.lay_out(VF, *PFS))
        place = guest.live.find('devices/interface/address')

        with suspends.Suspends(mock.Mock(_host=guest), None).unplugging(self.instance):
            guest.detach_interface()
        suspends.DefinedGuest(guest).attach_device(port())
        self.assertEqual(training.places(xml), training.places(guest.get_xml_desc()))

        etree.strip_elements(guest.live, 'interface')
        etree.SubElement(guest.live.find('devices'), 'disk').append(place)
        suspends.DefinedGuest(guest).attach_device(port())
        self.assertIsNone(guest.live.find('devices/interface/address'))

    def test_a_passing_error_of_libvirt_costs_no_port_its_place(self):
        guest = Guest(xml := self.lay_out(VF, *PFS))
        read, fails = guest.get_xml_desc, itertools.cycle([True, False])

        def every_second_time(**options):
            if next(fails):
                raise RuntimeError('injected failure')
            return read(**options)

        guest.get_xml_desc = every_second_time
        with suspends.Suspends(mock.Mock(_host=guest), None).unplugging(self.instance):
            guest.detach_interface()
        suspends.DefinedGuest(guest).attach_device(port())

        self.assertEqual(training.places(xml), training.places(read()))

    def test_a_port_is_plugged_in_as_nova_would_if_the_domain_cannot_be_read(self):
        guest = Guest(self.lay_out(VF, *PFS))
        guest.detach_interface()
        guest.get_xml_desc = mock.Mock(side_effect=RuntimeError('injected failure'))

        suspends.DefinedGuest(guest).attach_device(port())

        self.assertEqual(1, len(guest.live.findall('devices/interface')))

    def test_ports_of_one_card_can_each_be_unplugged(self):
        shared, apart = (
            {training.buses(self.lay_out(*ports))[each] for each in PFS}
            for ports in ((), PFS)
        )

        self.assertEqual((1, 2), (len(shared), len(apart)))
