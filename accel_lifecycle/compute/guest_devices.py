"""Turns a server's claims into what goes into its guest's XML."""

import dataclasses
import functools
import operator

from accel_lifecycle.compute.hooks.base import Request, Served
from accel_lifecycle.host import processes
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.claim import Claim, ClaimOwner
from accel_lifecycle.model.device import Hostdev


@dataclasses.dataclass(frozen=True)
class GuestDevices:
    #: The claims whose devices these are.
    claims: tuple[Claim, ...]
    mdevs: tuple[str, ...]
    #: Those of the mdevs that are Nova's own vGPUs.
    vgpus: tuple[str, ...]
    hostdevs: tuple[Hostdev, ...]
    #: The ARQs that these devices serve.
    arqs: frozenset[str]
    served: Served
    #: The allocation that they are for, after the host has chosen its cards.
    allocation: Allocation | None
    #: The mdevs of the server's old domain that it must not get again.
    outdated: frozenset[str]
    #: Whether that domain, if there is one, names these devices.
    is_in_domain: bool
    #: The claims that no enabled hook serves. They stay only if Nova passes them on.
    unserved: tuple[Claim, ...]
    #: Whether Nova's own vGPUs are allocated, and no enabled hook gives them.
    needs_novas_vgpus: bool


def collect(
    inventory: HostInventory, request: Request, by_hook: dict[str, Served]
) -> GuestDevices:
    """:param by_hook: what each enabled hook has taken on."""
    served = functools.reduce(operator.or_, by_hook.values(), Served())
    nova = inventory.settings.nova

    def is_served(claim: Claim) -> bool:
        """Return False for a claim whose hook has been turned off."""
        if claim.arq:
            return served.arqs
        if claim.owner is ClaimOwner.NOVA:
            # In format 1 of the ledger, a plugin's mdev looks like one of that hook's.
            return served.vgpus or not (
                claim.device.parent in nova.mdev_parents
                or claim.device.type_id == nova.default_mdev_type
            )
        return claim.hook in ('', *by_hook)

    held = inventory.ledger.read().of(request.server).held
    given = list(filter(is_served, held))
    mdevs = [claim for claim in given if claim.device.uuid]
    domain = request.domain
    # These are on vfio-pci only because libvirt put them there for this guest.
    rebound = domain.hostdevs if domain and domain.running else ()
    hostdevs = [
        Hostdev(h.address, h.managed or Hostdev(h.address, True) in rebound)
        for claim in given
        for h in inventory.kind_of(claim.device).hostdevs(claim.device)
    ]
    if any(hostdev.managed for hostdev in hostdevs):
        # Fail now if /proc hides processes, before Nova stops a running guest.
        processes.check_sight(inventory.settings.sysfs_root)
    return GuestDevices(
        claims=tuple(given),
        mdevs=tuple(claim.device.uuid for claim in mdevs),
        vgpus=tuple(
            c.device.uuid for c in mdevs if by_hook.get(c.hook, Served()).vgpus
        ),
        hostdevs=tuple(dict.fromkeys(hostdevs)),
        arqs=frozenset(claim.arq for claim in given),
        served=served,
        allocation=request.allocation,
        outdated=_outdated(request, served),
        is_in_domain=not domain or all(domain.uses(c.device) for c in given),
        unserved=tuple(claim for claim in held if claim not in given),
        needs_novas_vgpus=not served.vgpus
        and bool(request.allocation and request.allocation.vgpus),
    )


def _outdated(request: Request, served: Served) -> frozenset[str]:
    """Return the old domain's mdevs, unless Nova serves them and so passes them on."""
    allocation = request.allocation
    has_vgpus = allocation.vgpus if allocation else not request.flavor.movable_profile
    novas = (has_vgpus and not served.vgpus) or (request.arqs and not served.arqs)
    return frozenset(request.domain.mdevs if request.domain and not novas else ())
