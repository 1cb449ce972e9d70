"""Sets ``reserved`` on Nova's own vGPU providers, as Nova reports them."""

from collections.abc import Callable, Mapping, Sequence

from accel_lifecycle import errors
from accel_lifecycle.compute.providers.traits import ProviderTraits, showing
from accel_lifecycle.compute.request import NovaInventory
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.host import mdev, processes
from accel_lifecycle.inventory import usage
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.announcer import Announcer
from accel_lifecycle.lifecycle.drains import Drains
from accel_lifecycle.model import traits as host_traits
from accel_lifecycle.model.capacity import Cause, HoldBack
from accel_lifecycle.model.device import Device, Domain, Origin


class NovaProviders:
    """:param needed: gives, by parent, what must stay allocatable for a revert."""

    def __init__(
        self,
        inventory: HostInventory,
        hypervisor: Hypervisor,
        drains: Drains,
        announcer: Announcer,
        provider_traits: ProviderTraits,
        needed: Callable[[], Mapping[str, int]],
    ) -> None:
        self._inventory, self._hypervisor, self._drains = inventory, hypervisor, drains
        self._announcer, self._traits = announcer, provider_traits
        self._find_needed = needed
        self._needed: Mapping[str, int] = {}
        self._parents: Mapping[str, str] = {}
        self._reserved: dict[str, int] = {}
        # The traits that a report has taken off a provider.
        self._replaced: set[str] = set()

    def report(self, tree: NovaInventory) -> None:
        """Set the host's own traits, and ``reserved`` on these providers."""
        tree.add_host_trait(host_traits.HOST)
        tree.add_host_trait(host_traits.DRAINS)
        needed = self._needed
        self._parents = tree.vgpu_parents()
        for parent, type_id in self._parents.items():
            try:
                self._drains.apply(parent, traits := tree.traits(parent))
                (capacity,) = self._inventory.capacity((), {parent: type_id})
                tree.set_traits(parent, shown := showing(capacity, traits, {}))
                self._replaced |= traits - shown
                amount = capacity.reserved if capacity.allocatable else None
                reason = capacity.reason
            except errors.Error as error:
                amount, reason = None, str(error)
            if amount != 0 and parent in needed:
                total = tree.hold_back(parent, None)
                amount = max(0, min(amount or total, total - needed[parent]))
            reserved = tree.hold_back(parent, amount)
            if reserved != self._reserved.get(parent, 0):
                self._reserved[parent] = reserved
                name = f"Nova's vGPUs on {parent}"
                self._announcer.announce_hold_back(name, parent, reserved, reason)

    def check(self) -> None:
        """Learn what is too slow for a report, and delete the traits it replaced."""
        self._needed = (
            self._find_needed() if self._inventory.settings.nova.mdev_types else {}
        )
        self._find_foreign_mdevs()
        replaced, self._replaced = self._replaced, set()
        self._traits.delete(replaced)

    def _find_foreign_mdevs(self) -> None:
        """Hold back the foreign mdevs that no guest can borrow."""
        root = self._inventory.settings.sysfs_root
        devices = [
            Device.mdev(parent, type_id, uuid, Origin.FOUND)
            for parent, wanted in self._parents.items()
            for uuid, type_id in mdev.Parent.named(root, parent).mdevs().items()
            if type_id == wanted
        ]
        claimed = {claim.device.key for claim in self._inventory.ledger.read().claims}
        foreign = [device for device in devices if device.key not in claimed]
        domains = self._hypervisor.domains() if foreign else []
        users = usage.Users(domains)
        in_use = [
            HoldBack(Cause.FOREIGN, reason, device.uuid)
            for device in foreign
            if (reason := self._use_of(device, users.of(device)))
        ]
        self._inventory.hold_backs.replace(lambda c: c.cause is Cause.FOREIGN, in_use)

    def _use_of(self, device: Device, users: Sequence[Domain]) -> str:
        # A server's has been adopted, unless an operation on it is under way.
        if any(domain.is_server and domain.running for domain in users):
            return ''
        if users:
            return f'Domain {users[0].uuid}, which has no allocation, has {device}.'
        try:
            self._inventory.kind_of(device).check_idle(device)
        except (errors.DeviceBusy, processes.Unseen) as error:
            return str(error)
        return ''
