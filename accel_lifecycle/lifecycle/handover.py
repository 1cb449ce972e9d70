"""Makes the mdevs that Nova has left on a direct card our own."""

from collections.abc import Collection, Sequence
import dataclasses
from typing import NamedTuple

from accel_lifecycle import errors
from accel_lifecycle.devices.base import Hypervisor
from accel_lifecycle.host import processes
from accel_lifecycle.inventory import capacity, mdev_info
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.inventory.unclaimed import Unclaimed
from accel_lifecycle.lifecycle.claims import Claims
from accel_lifecycle.lifecycle.partitions import Partitions
from accel_lifecycle.lifecycle.reclaim import Reclaims
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.allocation import Allocation, ProviderAllocation
from accel_lifecycle.model.capacity import Cause
from accel_lifecycle.model.claim import Claim, ClaimState
from accel_lifecycle.model.device import Device, Domain, MdevInfo, Origin
from accel_lifecycle.state import reclaim_requests


class Handover(NamedTuple):
    inventory: HostInventory
    hypervisor: Hypervisor
    claims: Claims
    reclaims: Reclaims
    partitions: Partitions

    def reclaim(self, novas: Collection[tuple[str, str]]) -> bool:
        """Have the mdevs of these parents and types go when idle. Return if any is new.

        One that another tool's domain or a process has is not Nova's, and stays.
        """
        settings, domains = self.inventory.settings, self.hypervisor.domains()
        claims = self.inventory.ledger.read().claims
        known = {c.device.uuid for c in claims if c.device.origin is not Origin.FOUND}
        known |= {each.uuid for each in reclaim_requests.pending(settings.state_path)}
        found = [
            each
            for each in mdev_info.take(settings.sysfs_root).values()
            if (each.parent, each.type_id) in novas
            and each.uuid not in known
            and not self._is_anothers(each, domains)
        ]
        if found:
            reclaim_requests.submit(settings.state_path, found)
            self.reclaims.apply()
        return bool(found)

    def join(
        self,
        server: str,
        project: str,
        parents: Collection[str],
        wanted: Sequence[ProviderAllocation],
    ) -> None:
        """Claim the server's mdevs on these parents as ``wanted`` allocates them.

        Raise DeviceError, and change nothing, if those providers cannot have them.
        """
        domain = next((d for d in self.hypervisor.domains() if d.uuid == server), None)
        ledger = self.inventory.ledger.read()
        old = [c for c in ledger.of(server).claims if c.device.parent in parents]
        if any(c.state is not ClaimState.HELD and not c.is_adopted for c in old):
            raise errors.DeviceError('It has a vGPU that is not released yet.')
        # After a failed start, only its claims tell which mdevs it has.
        mdevs = {*(domain.mdevs if domain else ()), *(c.device.uuid for c in old)}
        found = Unclaimed(self.inventory.discovery()).claims(
            Domain(server, False, tuple(mdevs - {''})),
            [claim for claim in ledger.claims if claim not in old],
            Allocation(direct=tuple(wanted)),
        )
        new = [claim for claim in found if claim.device.parent in parents]
        if {c.device.key for c in old} - {c.device.key for c in new}:
            raise errors.DeviceError('Its vGPU is missing. Check its card.')
        for each in wanted:
            self._check(each, new)
        # The GPU instance that the operator made for a vGPU now goes with that vGPU.
        for claim in new:
            layout = self.partitions.read_for(claim.device)
            if layout and (own := claim.device.partition):
                self.partitions.adopt(dataclasses.replace(layout, made=(own,)))
        self.claims.transfer([_held(claim, project) for claim in new])

    def _check(self, wanted: ProviderAllocation, claims: Sequence[Claim]) -> None:
        (card,) = self.inventory.capacity([PciAddress.parse(wanted.provider.card)])
        is_unusable = any(each.cause is Cause.UNUSABLE for each in card.hold_backs)
        if is_unusable or not (card.offer and card.slot_map):
            raise errors.DeviceError(card.reason)
        if lacking := sorted(wanted.resources.keys() - card.slot_map.totals.keys()):
            raise errors.DeviceError(
                f'{card.card} does not give {", ".join(lacking)}. For VGPU, give its '
                'pool a default_type. For another class, make it a fixed card of that '
                'resource_class.'
            )
        for claim in claims:
            is_allocated = claim.state is ClaimState.ADOPTED
            if not is_allocated or capacity.closure(card.offer, [claim]):
                raise errors.DeviceError(
                    f'The device_spec of {card.card} would not give {claim.device}. '
                    'Add its type to vgpu_types, or move the server.'
                )

    def _is_anothers(self, found: MdevInfo, domains: Sequence[Domain]) -> bool:
        if users := [each for each in domains if found.uuid in each.mdevs]:
            return not all(each.is_server for each in users)
        device = Device.mdev(found.parent, found.type_id, found.uuid, Origin.FOUND)
        try:
            self.inventory.kind_of(device).check_idle(device)
        except processes.Unseen:
            # The request waits until that can be told.
            return False
        except errors.DeviceBusy:
            return True
        return False


def _held(claim: Claim, project: str) -> Claim:
    """Return the claim as one on an mdev of our own, which goes with its server."""
    device = dataclasses.replace(claim.device, origin=Origin.CREATED)
    return dataclasses.replace(
        claim, device=device, project=project, state=ClaimState.HELD
    )
