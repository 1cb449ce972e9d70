"""Refuses a suspend that cannot work, and puts unplugged devices back as they were."""

from collections.abc import Iterator
import contextlib
import copy
import types
from typing import Any

from lxml import etree
from nova import exception

from accel_lifecycle.compute.nova import guest_machine
from accel_lifecycle.compute.nova.hypervisor import read_domain
from accel_lifecycle.compute.nova.requests import flavor_of
from accel_lifecycle.host import domains
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.flavor_keys import DISPLAY

_PASSED_THROUGH = 'devices/*[self::hostdev or @type="hostdev"]'


class Suspends:
    def __init__(self, driver: Any, inventory: HostInventory) -> None:
        self._driver, self._inventory = driver, inventory

    def check(self, instance: Any) -> None:
        """Refuse a movable or direct server, unless its vGPUs are like Nova's own."""
        has = self._inventory.ledger.readable().of(instance.uuid)
        if (
            any(binding.ours and binding.usable for binding in has.bindings)
            or any(map(self._inventory.rules_out_suspend, has.held))
            or flavor_of(instance).movable_profile
        ):
            raise _refusal(
                'A server with a movable or direct flavor cannot be suspended, since '
                'the state of its device would be lost.'
            )

    @contextlib.contextmanager
    def unplugging(self, instance: Any) -> Iterator[None]:
        """Refuse devices that cannot be unplugged, and keep the places of the ports."""
        has_display = DISPLAY.value_in(instance.flavor.extra_specs) == 'on'
        if not (has_display or guest_machine.has_topology(instance)):
            yield
            return
        guest = read_domain(lambda: self._driver._host.get_guest(instance))
        devices = etree.fromstring(_xml_of(guest)).xpath(_PASSED_THROUGH)
        if any(each.get('ramfb') == 'on' for each in devices):
            raise _refusal('A vGPU that shows the boot screen cannot be suspended.')
        if any(int(n, 16) for each in devices for n in each.xpath('address/@function')):
            raise _refusal(
                'This server cannot be suspended, since libvirt cannot unplug '
                'functions that share a slot.'
            )
        defined = _xml_of(guest, dump_inactive=True, dump_sensitive=True)
        yield
        # Nova takes an SR-IOV port out of the definition too.
        if any(each.tag == 'interface' for each in devices):
            with retries.logged('keep the places of the ports'):
                self._driver._host.write_instance_config(defined)


class DefinedGuest:
    """Wraps Nova's ``Guest``, to plug each device in as the domain defines it.

    Nova describes it anew, with no display and no place in the host's topology.
    """

    def __init__(self, guest: Any) -> None:
        self._guest = guest

    def __getattr__(self, name: str) -> Any:
        return getattr(self._guest, name)

    def attach_device(self, conf: Any, **options: bool) -> None:
        device = conf.format_dom()
        # The guest runs already, and is better off with Nova's description than none.
        with retries.logged('look up where the guest had a device'):
            self._describe(device)
        xml = etree.tostring(device, encoding='unicode')
        self._guest.attach_device(types.SimpleNamespace(to_xml=lambda: xml), **options)

    def _describe(self, device: Any) -> None:
        """Give the device the display and the address that it is defined with."""
        domain = etree.fromstring(_xml_of(self._guest, dump_inactive=True))
        for defined in domain.xpath(_PASSED_THROUGH):
            if _source(defined) == _source(device):
                if defined.get('display') == 'on':
                    device.set('display', 'on')
                if self._has_own_port(defined):
                    kept = defined.xpath('address | alias[starts-with(@name, "ua-")]')
                    device.extend(map(copy.copy, kept))

    def _has_own_port(self, defined: Any) -> bool:
        """Return whether the guest is laid out, and no other device has that port."""
        if not defined.xpath('../controller/target/@busNr'):
            return False
        live = etree.fromstring(_xml_of(self._guest))
        taken = live.xpath('devices/*/address[@type="pci"]/@bus')
        return defined.xpath('string(address/@bus)') not in taken


def _xml_of(guest: Any, **options: bool) -> str:
    return str(read_domain(lambda: guest.get_xml_desc(**options)))


def _source(device: Any) -> object:
    return domains.source_address(device) or device.xpath('source/address/@uuid')


def _refusal(why: str) -> Any:
    """Return the exception that refuses a suspend, and leaves the server active."""
    reason = f'{why} Stop or shelve it instead.'
    return exception.InstanceFaultRollback(
        exception.InstanceSuspendFailure(reason=reason)
    )
