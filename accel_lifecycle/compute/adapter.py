"""Builds our objects for one of Nova's drivers, and speaks Nova's exceptions."""

from collections.abc import Collection, Iterator
import contextlib
import dataclasses
import threading
from typing import Any

from nova import conf, exception

from accel_lifecycle import errors
from accel_lifecycle.cloud import credentials
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.cloud.glance import Glance
from accel_lifecycle.cloud.notifier import Notifier
from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.cloud.service import Service
from accel_lifecycle.compute import checks, departures
from accel_lifecycle.compute.allocations import Allocations
from accel_lifecycle.compute.hooks.base import Context
from accel_lifecycle.compute.hypervisor import Libvirt
from accel_lifecycle.compute.manager import Manager, Outfit
from accel_lifecycle.compute.report_client import ReportClientProxy
from accel_lifecycle.compute.requests import Requests, Start
from accel_lifecycle.conf.nova_devices import NovaDevices
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.lifecycle import survey
from accel_lifecycle.lifecycle.keeper import Keeper
from accel_lifecycle.lifecycle.ledger import Ledger
from accel_lifecycle.lifecycle.notes import Notes
from accel_lifecycle.model.flavor import Flavor


@dataclasses.dataclass(frozen=True)
class _Starting:
    server: str
    outfit: Outfit | None


class Adapter:
    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._local = threading.local()
        #: The servers that are between the two halves of a rebuild.
        self.rebuilding: set[str] = set()

        self.settings = settings = Settings.load(conf.CONF, _nova_devices(driver))
        libvirt = Libvirt(driver, settings.device_timeout)
        kinds = survey.load_kinds(settings, Notes(settings.state_path / 'compute'))
        placement = Service(
            'Placement',
            lambda: ReportClientProxy(driver),
            settings.request_timeout,
        )
        self.context = context = Context(
            settings,
            kinds,
            Keeper(
                Ledger(settings.state_path),
                kinds,
                libvirt,
                self._expected,
                Notifier(conf.CONF, settings.host).notify,
            ),
            Cyborg(credentials.service(conf.CONF, 'Cyborg', settings.request_timeout)),
            Placement(placement),
            Glance(credentials.service(conf.CONF, 'Glance', settings.request_timeout)),
        )
        self.allocations = Allocations(driver, context.placement)
        self.manager = Manager(context, self._departed, self.forget, self._moving)
        self._requests = Requests(driver, context, self.allocations, libvirt)

    @property
    def outfit(self) -> Outfit | None:
        """The devices of the guest that this thread is starting, if it has any."""
        starting: _Starting | None = getattr(self._local, 'starting', None)
        return starting.outfit if starting else None

    @contextlib.contextmanager
    def starting(self, instance: Any, name: str, start: Start) -> Iterator[None]:
        """An operation that starts a guest.

        Its devices are made ready first, so that a failure finds a running guest
        still untouched.
        """
        server = instance.uuid
        outer: _Starting | None = getattr(self._local, 'starting', None)
        if outer and outer.server == server:
            yield
            return
        with self.manager.operation(server, name):
            self.rebuilding.discard(server)
            self._local.starting = _Starting(
                server, self._prepare(instance, name, start)
            )
            succeeded = False
            try:
                yield
                succeeded = True
            finally:
                self._local.starting = outer
                self.manager.record_start(server, succeeded=succeeded)

    def check_move(self, instance: Any, new_flavor: Any) -> None:
        old, new = (
            Flavor.parse(instance.flavor.extra_specs),
            Flavor.parse(new_flavor.extra_specs),
        )
        if not (old.movable_profile or new.has_accelerators(self._driver.mdev_classes)):
            return
        try:
            raw = self.context.placement.allocations(instance.uuid)
            allocation = self.allocations.on_cyborg(raw)
            checks.check_move(new, allocation)
            self.manager.check_move(old, new, allocation)
        except errors.Error as error:
            raise exception.InstanceFaultRollback(
                exception.ResizeError(reason=str(error))
            ) from error

    def has_movable_arqs(self, instance: Any) -> bool:
        if Flavor.parse(instance.flavor.extra_specs).movable_profile:
            return True
        with contextlib.suppress(errors.StateError):
            bindings = self.context.keeper.ledger.read().of(instance.uuid).bindings
            return any(binding.ours and binding.usable for binding in bindings)
        return False

    def forget(self, server: str) -> None:
        self.rebuilding.discard(server)
        self._driver.instance_claimed_mdevs.pop(server, None)

    def _prepare(self, instance: Any, name: str, start: Start) -> Outfit | None:
        try:
            request = self._requests.make(instance, start)
            if request is None:
                return None
            outfit = self.manager.prepare(request, may_revert=start.may_revert)
            checks.check_outfit(request, outfit, start, self._driver.mdev_classes)
        except errors.Error as error:
            # Nova shows the message of its own exceptions only, and loses it when it
            # reschedules a build.
            if name == 'spawn':
                raise exception.BuildAbortException(
                    instance_uuid=instance.uuid, reason=str(error)
                ) from error
            if name == 'live migration':
                raise exception.MigrationPreCheckError(reason=str(error)) from error
            raise exception.InternalError(str(error)) from error
        return outfit

    def _expected(self) -> set[str]:
        return {*self.rebuilding, *self._driver.instance_claimed_mdevs}

    def _departed(self, servers: Collection[str]) -> set[str]:
        return departures.find(servers, self.settings.host, self.allocations.node)

    def _moving(self) -> set[str]:
        return departures.moving(self.settings.host, self.allocations.node)


def _nova_devices(driver: Any) -> NovaDevices:
    parents = driver.pgpu_type_mapping
    return NovaDevices.parse(
        conf.CONF.pci.device_spec,
        {
            type_id: [address for address in parents if parents[address] == type_id]
            for type_id in driver.supported_vgpu_types
        },
    )
