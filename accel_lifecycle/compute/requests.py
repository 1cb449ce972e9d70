"""Turns what Nova knows of a server into a :class:`Request` for the hooks."""

from collections.abc import Mapping, Sequence
import dataclasses
from typing import Any

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.cyborg import ArqRecord
from accel_lifecycle.compute.allocations import Allocations
from accel_lifecycle.compute.hooks.base import Context, Request
from accel_lifecycle.compute.hypervisor import Libvirt
from accel_lifecycle.model.flavor import Flavor
from accel_lifecycle.model.grant import Allocation

LOG = logging.getLogger(__name__)

_ACCELERATOR_PORTS = ('accelerator-direct', 'accelerator-direct-physical')


@dataclasses.dataclass(frozen=True, kw_only=True)
class Start:
    """How a guest comes to start, in Nova's terms."""

    #: What Nova passed to the driver, for a guest that is new here. It is empty if
    #: Placement failed Nova. None for a guest that has been running here.
    allocations: Mapping[str, Any] | None = None
    accel_info: Sequence[Mapping[str, Any]] | None = None
    network_info: Any = ()
    #: The guest keeps the devices that it has, whatever Placement says.
    resuming: bool = False
    #: Nova will start the guest's present domain again later, as it is.
    saves_domain: bool = False
    #: The move is on this host, so the server's old devices are here too.
    may_revert: bool = False
    #: The UUID of the migration that is being reverted.
    reverting: str = ''

    @property
    def is_restart(self) -> bool:
        return self.allocations is None and not self.reverting

    @property
    def has_accelerator_port(self) -> bool:
        return any(
            v.get('vnic_type') in _ACCELERATOR_PORTS for v in self.network_info or ()
        )


class Requests:
    def __init__(
        self, driver: Any, context: Context, allocations: Allocations, libvirt: Libvirt
    ) -> None:
        self._driver = driver
        self._context = context
        self._allocations = allocations
        self._libvirt = libvirt
        self._claims_of = context.keeper.claims_of

    def make(self, instance: Any, start: Start) -> Request | None:
        """None for a server with no accelerator, which costs no call to find out."""
        flavors = _flavors(instance, start)
        given = self._allocations.here(start.allocations) if start.allocations else None
        if not (
            any(f.has_accelerators(self._driver.mdev_classes) for f in flavors)
            or (given and given.totals)
            or self._has_records(instance.uuid)
        ):
            return None
        allocation = given or self._fetch(instance.uuid, start)
        flavor = next((each for each in flavors if _fits(each, allocation)), None)
        if flavor is None and start.is_restart and self._claims_of(instance.uuid):
            # A crash in mid-resize leaves the old guest with the new allocation.
            allocation = None
        return Request(
            server=instance.uuid,
            project_id=instance.project_id,
            flavor=flavor or flavors[-1],
            allocation=allocation,
            arqs=tuple(map(ArqRecord.parse, start.accel_info or ())),
            domain=self._libvirt.domain(instance.uuid),
            resuming=start.resuming,
        )

    def _has_records(self, server: str) -> bool:
        try:
            return server in self._context.keeper.ledger.read().servers
        except errors.StateError:
            # A damaged ledger must not stop the servers that have no accelerator.
            return False

    def _fetch(self, server: str, start: Start) -> Allocation | None:
        if start.resuming and self._claims_of(server):
            return None
        try:
            # When a resize is undone after a crash, its migration has the allocation.
            for consumer in filter(None, (start.reverting, server)):
                raw = self._context.placement.allocations(consumer)
                if self._allocations.reaches_here(raw):
                    return self._allocations.here(raw)
        except errors.CloudError as error:
            if not start.is_restart:
                raise
            LOG.warning('Server %s keeps the devices that it has: %s', server, error)
        return None


def _flavors(instance: Any, start: Start) -> list[Flavor]:
    """The flavors that the allocation may be for, the likeliest first.

    When a resize fails on the destination, Nova puts the old flavor back but keeps
    the new one's allocation.
    """
    names = ['flavor']
    if not start.reverting and all(
        instance.obj_attr_is_set(name) and instance[name]
        for name in ('old_flavor', 'new_flavor')
    ):
        names.insert(0, 'new_flavor')
    return [Flavor.parse(instance[name].extra_specs) for name in names]


def _fits(flavor: Flavor, allocation: Allocation | None) -> bool:
    if allocation is None:
        return False
    if flavor.cyborg_profile:
        # Its amounts are in the profile, and Nova never resizes such a server.
        return True
    totals = allocation.totals
    wanted = {
        name: amount
        for name, amount in flavor.resources.items()
        if name in totals or not name.startswith('CUSTOM_')
    }
    return wanted == totals and bool(flavor.profile) == bool(allocation.cyborg)
