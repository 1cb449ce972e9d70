"""``compute_driver = accel_lifecycle.LibvirtDriver``

Nova has no hook framework, so this subclass supplies one. It says what each of
Nova's methods means for a server's devices, and leaves the work to others.

The methods whose names begin with ``_accel_`` are ours. All others override Nova's,
and name only the parameters that start-up must find there.
"""

import functools
from typing import Any

from nova import conf, exception
from nova.compute import task_states, vm_states
from nova.context import get_admin_context
from nova.virt.libvirt import config as vconfig
from nova.virt.libvirt import driver

from accel_lifecycle.compute import periodic
from accel_lifecycle.compute.nova import (
    compatibility,
    device_tags,
    disks,
    guest_machine,
    hypervisor,
    passthrough,
    suspends,
    vgpu_providers,
)
from accel_lifecycle.compute.nova.components import Components
from accel_lifecycle.compute.nova.requests import Start, flavor_of
from accel_lifecycle.compute.operations import OperationKind
from accel_lifecycle.host import libvirt_client
from accel_lifecycle.host.watcher import Watcher
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.lifecycle.retries import logged

_LEAVING_FOR_GOOD = (
    task_states.DELETING,
    task_states.SHELVING,
    task_states.SHELVING_OFFLOADING,
)


class LibvirtDriver(driver.LibvirtDriver):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Nova makes its resource tracker only after its driver.
        compatibility.check(LibvirtDriver, self, absent=['rt'])
        self._accel = Components(self)
        self._operations = self._accel.operations
        self._watcher = Watcher(self._accel_follow_hardware)
        self._novas_vgpus = vgpu_providers.VgpuCensus(
            self._accel.settings.sysfs_root,
            self._accel.allocations,
            self._accel_count_by_libvirt,
        )

    # Start-up and the periodic task

    def init_host(self, host: str) -> None:
        compatibility.check(LibvirtDriver, self)
        super().init_host(host)
        self._accel.tracker_claims.follow()
        # Subscribe, then scan.
        self._watcher.start()
        with logged('find the live migrations that were under way'):
            self._accel.live_migrations.start_up()
        self._accel.periodic.start_up()
        if (partitions := self._accel.partitions).is_polled:
            self._watcher.poll(lambda: partitions.refresh(polled=True))

    def cleanup_host(self, host: str) -> None:
        self._watcher.stop()
        super().cleanup_host(host)

    def _accel_follow_hardware(self) -> bool:
        node = self._accel.allocations.node
        # Check libvirt's lag first, since it could catch up during the repair.
        is_early = vgpu_providers.libvirt_is_behind(
            self._host.list_mdev_capable_devices, self._accel.settings
        )
        # Nova's full pass is heavy, and has no place before its first one.
        if self.provider_tree and self._novas_vgpus.have_changed():
            self.virtapi._compute.update_available_resource(get_admin_context())
        else:
            self._accel.periodic.repair(node)
        return is_early

    def _start_inactive_mediated_devices(self) -> None:
        # In Nova, one definition whose parent is late or full stops the service.
        flags = (
            driver.libvirt.VIR_CONNECT_LIST_NODE_DEVICES_CAP_MDEV
            | driver.libvirt.VIR_CONNECT_LIST_NODE_DEVICES_INACTIVE
        )
        claims = self._accel.ledger.readable().claims
        claimed = {claim.device.key for claim in claims if not claim.is_adopted}
        for device in self._host.list_all_devices(flags):
            # Ours are started only if they are still wanted.
            if hypervisor.mdev_uuid(device.name()) not in claimed:
                with logged(f'start {device.name()}'):
                    self._host.device_start(device)

    def get_available_resource(self, nodename: str) -> Any:
        # Unlike update_provider_tree, this is not part of a boot, and holds no lock.
        ours = self._accel
        periodic.run(
            [
                ('finish live migrations', ours.live_migrations.repair),
                ('give back the slots of dropped claims', ours.steering.repair),
                ('repair the host', lambda: ours.periodic.repair(nodename)),
                ("take over Nova's own vGPUs", ours.takeover.run),
                ('describe the vGPUs for live migration', ours.endpoint_traits.refresh),
                ('delete their old traits', ours.endpoint_traits.delete_unused),
                ("look for drains of Nova's own vGPUs", self._accel_notice_drains),
                ('see whether the host is abandoned', ours.mark.refresh),
                # Placement takes no allocation on a card that is still held back.
                ('look for lost allocations', ours.lost.repair),
            ]
        )
        return super().get_available_resource(nodename)

    def _accel_notice_drains(self) -> None:
        cache, ours = self.virtapi.reportclient._provider_tree, self._accel
        if vgpu_providers.have_drain_requests(cache, ours.placement, ours.allocations):
            self.virtapi.reportclient.clear_provider_cache()

    # Inventory

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, *args: Any, **kwargs: Any
    ) -> None:
        cache = self.virtapi.reportclient._provider_tree
        vgpu_providers.forget_our_providers(
            provider_tree, cache, nodename, self._accel.takeover.has
        )
        with logged("free the PCI devices that have left Nova's device_spec"):
            passthrough.save_as_freed(self.virtapi._compute.rt.pci_tracker)
        with self._accel.mark.reporting(provider_tree, nodename):
            super().update_provider_tree(provider_tree, nodename, *args, **kwargs)
            inventory = vgpu_providers.TreeInventory(
                provider_tree, nodename, self._accel.allocations
            )
            inventory.mark_vgpus_as_novas()
            self._accel.periodic.report(nodename, inventory)
            self._accel.endpoint_traits.report(inventory)
        self._accel.resize_destination.reserve()
        with logged('sum up the free slots for the scheduler'):
            self._accel.stats.report(provider_tree)

    def _get_gpu_inventories(self) -> Any:
        self._novas_vgpus.count(self.virtapi.reportclient._provider_tree)
        return super()._get_gpu_inventories()

    def _count_mediated_devices(self, enabled_mdev_types: Any) -> Any:
        return self._novas_vgpus.used

    def _count_mdev_capable_devices(self, enabled_mdev_types: Any) -> Any:
        return self._novas_vgpus.free

    def _accel_count_by_libvirt(self) -> Any:
        types = self.supported_vgpu_types
        return super()._count_mdev_capable_devices(types) if types else {}

    def _get_mediated_devices(self, types: Any = None) -> Any:
        # Nova lists mdevs and then looks each up. A release may land in between.
        found = []
        for name in self._host.list_mediated_devices() or ():
            with libvirt_client.unless_gone(driver.libvirt):
                found.append(self._get_mediated_device_information(name))
        return [each for each in found if not types or each['type'] in types]

    # Operations that start a guest

    def spawn(
        self, context: Any, instance: Any, image_meta: Any, injected_files: Any,
        admin_password: Any, allocations: Any, network_info: Any = None, *args: Any,
        accel_info: Any = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        start = Start(
            self._accel.starts.kind_of_spawn(instance),
            allocations=allocations or {},
            accel_info=accel_info,
            network_info=network_info,
        )
        with self._accel.starts.starting(context, instance, start):
            super().spawn(
                context, instance, image_meta, injected_files, admin_password,
                allocations, network_info, *args, accel_info=accel_info, **kwargs,
            )  # fmt: skip

    def failed_spawn_cleanup(self, instance: Any) -> None:
        # Nova calls this for some of the failures that come before spawn.
        super().failed_spawn_cleanup(instance)
        self._accel.starts.abandon_spawn(instance)

    def reboot(
        self, context: Any, instance: Any, network_info: Any, reboot_type: str,
        *args: Any, accel_info: Any = None, **kwargs: Any,
    ) -> Any:  # fmt: skip
        is_soft = reboot_type == 'SOFT'
        kind = OperationKind.SOFT_REBOOT if is_soft else OperationKind.HARD_REBOOT
        start = Start(kind, accel_info=accel_info, network_info=network_info)
        with self._accel.starts.starting(context, instance, start):
            # Nova would start the old domain again the moment that it has stopped.
            if is_soft and self._accel.starts.needs_new_domain:
                with logged(f'shut server {instance.uuid} down'):
                    seconds = conf.CONF.libvirt.wait_soft_reboot_seconds
                    self._clean_shutdown(instance, seconds, seconds)
                reboot_type = 'HARD'
            return super().reboot(
                context, instance, network_info, reboot_type, *args,
                accel_info=accel_info, **kwargs,
            )  # fmt: skip

    def _hard_reboot(
        self, context: Any, instance: Any, network_info: Any, share_info: Any,
        block_device_info: Any = None, accel_info: Any = None,
    ) -> Any:  # fmt: skip
        start = Start(
            OperationKind.HARD_REBOOT, accel_info=accel_info, network_info=network_info
        )
        with self._accel.starts.starting(context, instance, start):
            return super()._hard_reboot(
                context, instance, network_info, share_info, block_device_info,
                accel_info,
            )  # fmt: skip

    def resume_state_on_host_boot(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._accel.claims.wait_for_cards(instance.uuid)
        with self._accel.starts.resuming(context, instance, OperationKind.HOST_REBOOT):
            super().resume_state_on_host_boot(context, instance, *args, **kwargs)

    def resume(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        with self._accel.starts.resuming(context, instance, OperationKind.RESUME):
            super().resume(context, instance, *args, **kwargs)

    def rescue(self, context: Any, instance: Any, *args: Any, **kwargs: Any) -> None:
        with self._accel.starts.resuming(context, instance, OperationKind.RESCUE):
            super().rescue(context, instance, *args, **kwargs)

    def unrescue(self, context: Any, instance: Any) -> None:
        with self._accel.starts.resuming(context, instance, OperationKind.UNRESCUE):
            super().unrescue(context, instance)

    def finish_migration(
        self, context: Any, migration: Any, instance: Any, disk_info: Any,
        network_info: Any, image_meta: Any, resize_instance: bool, allocations: Any,
        *args: Any, **kwargs: Any,
    ) -> None:  # fmt: skip
        start = Start(
            OperationKind.MOVE,
            allocations=allocations or {},
            network_info=network_info,
            on_one_host=migration.source_compute == migration.dest_compute,
        )
        with self._accel.starts.starting(context, instance, start):
            super().finish_migration(
                context, migration, instance, disk_info, network_info, image_meta,
                resize_instance, allocations, *args, **kwargs,
            )  # fmt: skip

    def finish_revert_migration(
        self, context: Any, instance: Any, network_info: Any, migration: Any,
        *args: Any, **kwargs: Any,
    ) -> None:  # fmt: skip
        # At start-up Nova also reverts a move that a crash ended on its source.
        has_arrived = instance.task_state != task_states.RESIZE_MIGRATING
        start = Start(
            OperationKind.REVERT,
            reverting=migration.uuid,
            network_info=network_info,
            on_one_host=has_arrived
            and migration.source_compute == migration.dest_compute,
        )
        with (
            self._accel.starts.starting(context, instance, start),
            disks.reverting(instance),
        ):
            super().finish_revert_migration(
                context, instance, network_info, migration, *args, **kwargs
            )

    def check_source_migrate_data_at_dest(
        self, ctxt: Any, instance: Any, migrate_data: Any, migration: Any, limits: Any,
        allocs: Any,
    ) -> Any:  # fmt: skip
        check = functools.partial(
            super().check_source_migrate_data_at_dest,
            ctxt, instance, migrate_data, migration, limits, allocs,
        )  # fmt: skip
        return self._accel.live_migrations.receive(
            ctxt, instance, migrate_data, allocs, check
        )

    def _resume_guest_after_snapshot(
        self, context: Any, live_snapshot: bool, original_power_state: int,
        instance: Any, guest: Any,
    ) -> None:  # fmt: skip
        with self._operations.running(instance.uuid, OperationKind.SNAPSHOT):
            super()._resume_guest_after_snapshot(
                context, live_snapshot, original_power_state, instance, guest
            )
            # A cold snapshot detaches the mdevs, and Nova attaches only PCI devices.
            if self._needs_suspend_resume_for_snapshot(
                live_snapshot, original_power_state
            ):
                with logged(f'give server {instance.uuid} its vGPUs. Hard-reboot it'):
                    retries.call(lambda: self._accel_attach_missing_mdevs(guest))

    def _accel_attach_missing_mdevs(self, guest: Any) -> None:
        with libvirt_client.as_our_error('attach the mdevs'):
            attached, defined = (
                self._get_mdevs_from_guest_config(
                    guest.get_xml_desc(dump_inactive=flag)
                )
                for flag in (False, True)
            )
            uuids = {mdev.uuid for mdev in attached}
            missing = [mdev for mdev in defined if mdev.uuid not in uuids]
            self._attach_mediated_devices(guest, missing)

    # What goes into the guest

    def _allocate_mdevs(self, allocations: Any) -> Any:
        devices = self._accel.starts.devices
        if self._accel.starts.failure:
            return []
        if devices and devices.served.vgpus:
            return list(devices.vgpus)
        # Nova fails on a provider that is not its own, on this host.
        tree, node = self.provider_tree, self._accel.allocations.node
        own = tree.get_provider_uuids(node) if tree and allocations else ()
        return super()._allocate_mdevs(
            {u: each for u, each in (allocations or {}).items() if u in own}
        )

    @compatibility.optional
    def _allocate_cyborg_mdevs(self, accel_info: Any) -> Any:
        return super()._allocate_cyborg_mdevs(self._accel_left_to_nova(accel_info))

    def _get_guest_xml(
        self, context: Any, instance: Any, network_info: Any, disk_info: Any,
        image_meta: Any, *args: Any, mdevs: Any = None, accel_info: Any = None,
        **kwargs: Any,
    ) -> Any:  # fmt: skip
        if self._accel.starts.failure:
            raise self._accel.starts.failure
        if devices := self._accel.starts.devices:
            self._accel.starts.reactivate(instance.uuid)
            novas = [uuid for uuid in mdevs or () if uuid not in devices.outdated]
            if devices.needs_novas_vgpus and not novas:
                # A revert on one host looks for them in a domain that has gone.
                novas = self._allocate_mdevs(self._accel.allocations.of(instance.uuid))
            mdevs = list(dict.fromkeys([*devices.mdevs, *novas]))
        accel_info = self._accel_left_to_nova(accel_info)
        guest_machine.choose(instance, image_meta, disk_info)
        xml = super()._get_guest_xml(
            context, instance, network_info, disk_info, image_meta, *args,
            mdevs=mdevs, accel_info=accel_info, **kwargs,
        )  # fmt: skip
        return self._accel.starts.fit(instance, xml)

    def _guest_add_accel_pci_devices(self, guest: Any, accel_info: Any) -> None:
        super()._guest_add_accel_pci_devices(guest, accel_info)
        devices = self._accel.starts.devices
        for hostdev in devices.hostdevs if devices else ():
            if hostdev.managed:
                self._accel.starts.await_idle(hostdev.address)
            device = vconfig.LibvirtConfigGuestHostdevPCI()
            device.domain, device.bus, device.slot, device.function = (
                hostdev.address.hex_fields
            )
            device.managed = 'yes' if hostdev.managed else 'no'
            guest.add_device(device)

    def _build_device_metadata(self, context: Any, instance: Any) -> Any:
        metadata = super()._build_device_metadata(context, instance)
        if metadata and guest_machine.has_topology(instance):
            xml = hypervisor.read_domain(
                lambda: self._host.get_guest(instance).get_xml_desc()
            )
            device_tags.correct(metadata, xml)
        return metadata

    def _accel_left_to_nova(self, accel_info: Any) -> Any:
        devices = self._accel.starts.devices
        if self._accel.starts.failure:
            return []
        if not (devices and accel_info):
            return accel_info
        left = [arq for arq in accel_info if arq['uuid'] not in devices.arqs]
        # Up to 33, Nova would start the guest with none of these devices.
        if not hasattr(super(), '_allocate_cyborg_mdevs') and any(
            arq['attach_handle_type'] == 'MDEV' for arq in left
        ):
            raise exception.InternalError(
                'This Nova cannot attach the mdev of an ARQ. Add arq to enabled_hooks.'
            )
        return left

    # Operations after which a device may be unwanted

    def cleanup(
        self, context: Any, instance: Any, network_info: Any,
        block_device_info: Any = None, destroy_disks: bool = True, *args: Any,
        **kwargs: Any,
    ) -> None:  # fmt: skip
        with self._operations.running(
            instance.uuid, OperationKind.CLEANUP
        ) as operation:
            self._accel.servers.forget(instance.uuid)
            if instance.task_state != task_states.RESIZE_REVERTING:
                self._operations.end_move(instance.uuid)
            if instance.task_state == task_states.REBUILDING:
                self._accel.servers.rebuilding.add(instance.uuid)
            super().cleanup(
                context, instance, network_info, block_device_info, destroy_disks,
                *args, **kwargs,
            )  # fmt: skip
            is_leaving = _is_leaving_for_good(instance)
            is_reverted = instance.task_state == task_states.RESIZE_REVERTING
            # A delete that had to confirm a resize first has lost its task state.
            if is_leaving or is_reverted or (destroy_disks and not instance.task_state):
                self._operations.expect_departure(operation, instance.uuid)
            if is_leaving:
                # The flavor of a deleted server may fail to load.
                with logged(f'take over the ARQs of server {instance.uuid}'):
                    self._operations.take_over_arqs(instance.uuid, flavor_of(instance))

    def cleanup_lingering_instance_resources(self, instance: Any) -> None:
        with self._operations.running(instance.uuid, OperationKind.FAILED_MOVE):
            super().cleanup_lingering_instance_resources(instance)
            self._operations.leave(instance.uuid)

    def migrate_disk_and_power_off(
        self, context: Any, instance: Any, dest: Any, flavor: Any, *args: Any,
        **kwargs: Any,
    ) -> Any:  # fmt: skip
        self._accel.resize_source.check(instance, flavor)
        with self._operations.running(instance.uuid, OperationKind.MOVE_AWAY):
            disk_info = super().migrate_disk_and_power_off(
                context, instance, dest, flavor, *args, **kwargs
            )
            self._operations.begin_move(instance.uuid)
            return disk_info

    def confirm_migration(
        self, context: Any, migration: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        with self._operations.running(
            instance.uuid, OperationKind.CONFIRMED_MOVE
        ) as operation:
            self._operations.expect_departure(operation, migration.uuid)
            self._operations.end_move(instance.uuid)
            if migration.source_compute != migration.dest_compute:
                self._operations.leave(instance.uuid)
            super().confirm_migration(context, migration, instance, *args, **kwargs)

    # Live migration

    def check_can_live_migrate_source(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> Any:
        check = functools.partial(
            super().check_can_live_migrate_source, context, instance, *args, **kwargs
        )
        return self._accel.live_migrations.describe(context, instance, check)

    def live_migration(
        self, context: Any, instance: Any, dest: Any, post_method: Any,
        recover_method: Any, block_migration: Any = False, migrate_data: Any = None,
    ) -> None:  # fmt: skip
        self._accel.live_migrations.depart(instance, migrate_data)
        super().live_migration(
            context, instance, dest, post_method, recover_method, block_migration,
            migrate_data,
        )  # fmt: skip

    def post_live_migration(
        self,
        context: Any,
        instance: Any,
        block_device_info: Any,
        migrate_data: Any = None,
    ) -> None:
        with self._operations.running(
            instance.uuid, OperationKind.FINISHED_LIVE_MIGRATION
        ) as operation:
            if migrate_data and 'migration' in migrate_data:
                self._operations.expect_departure(
                    operation, migrate_data.migration.uuid
                )
            super().post_live_migration(
                context, instance, block_device_info, migrate_data
            )

    def post_live_migration_at_destination(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        super().post_live_migration_at_destination(context, instance, *args, **kwargs)
        self._accel.live_migrations.arrive(instance)

    def post_live_migration_at_source(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        with self._operations.running(
            instance.uuid, OperationKind.FINISHED_LIVE_MIGRATION
        ):
            super().post_live_migration_at_source(context, instance, *args, **kwargs)

    def rollback_live_migration_at_destination(
        self, context: Any, instance: Any, *args: Any, **kwargs: Any
    ) -> None:
        with self._operations.running(
            instance.uuid, OperationKind.FAILED_LIVE_MIGRATION
        ):
            super().rollback_live_migration_at_destination(
                context, instance, *args, **kwargs
            )

    # Suspend, which a cold snapshot uses too

    def suspend(self, context: Any, instance: Any) -> None:
        self._accel.suspends.check(instance)
        # For a moment the mdev is in no live domain, and could be taken for idle.
        with (
            self._accel.suspends.unplugging(instance),
            self._operations.running(instance.uuid, OperationKind.SUSPEND),
        ):
            super().suspend(context, instance)

    def _attach_mediated_devices(self, guest: Any, devs: Any) -> None:
        super()._attach_mediated_devices(suspends.DefinedGuest(guest), devs)

    def _attach_pci_devices(self, guest: Any, pci_devs: Any) -> None:
        super()._attach_pci_devices(suspends.DefinedGuest(guest), pci_devs)

    def _attach_direct_passthrough_ports(
        self, context: Any, instance: Any, guest: Any, *args: Any, **kwargs: Any
    ) -> None:
        super()._attach_direct_passthrough_ports(
            context, instance, suspends.DefinedGuest(guest), *args, **kwargs
        )


def _is_leaving_for_good(instance: Any) -> bool:
    """Return whether Nova deletes the server's ARQs after removing its domain."""
    is_reclaimed = (
        instance.vm_state == vm_states.SOFT_DELETED and not instance.task_state
    )
    is_deleted = instance.obj_attr_is_set('deleted') and instance.deleted
    return bool(is_reclaimed or is_deleted or instance.task_state in _LEAVING_FOR_GOOD)
