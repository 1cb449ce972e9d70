"""Adds the cloud-wide commands to ``openstack accelerator``."""

from collections.abc import Sequence
from typing import Any

from accel_lifecycle.cli import (
    abandon,
    adopt,
    audit,
    capacity,
    drain,
    flavor,
    flavors,
    status,
    usage,
    who,
    why,
)
from accel_lifecycle.cloud.clients import Connection


class _InOpenStackClient:
    """Uses OpenStackClient's login, and never reads the machine that it runs on."""

    app: Any
    auth_required = True

    def connect(self) -> Connection:
        connection: Connection = self.app.client_manager.sdk_connection
        return connection

    def files(self) -> Sequence[str]:
        return ()


class Abandon(_InOpenStackClient, abandon.Abandon):
    """Take a host's accelerators off offer, and give it back to Nova's own driver."""


class Adopt(_InOpenStackClient, adopt.Adopt):
    """Plan taking over Nova's own vGPUs and passthrough. This changes nothing."""


class Audit(_InOpenStackClient, audit.Audit):
    """Compare Nova, Cyborg and Placement, and list where they disagree."""


class Capacity(_InOpenStackClient, capacity.Capacity):
    """Show how many more of each accelerator size and flavor can start."""


class Drain(_InOpenStackClient, drain.Drain):
    """Keep new guests off a host's accelerators, and with --move empty them."""


class Undrain(_InOpenStackClient, drain.Undrain):
    """Put drained accelerators back into service."""


class Usage(_InOpenStackClient, usage.Usage):
    """Show the accelerators that each project holds, beside its limits."""


class Flavors(_InOpenStackClient, flavors.Flavors):
    """Propose a flavor for each vGPU size and number of cards, or create them."""


class Flavor(_InOpenStackClient, flavor.Flavor):
    """Print the extra specs of a movable flavor for a device profile, or set them."""


class Status(_InOpenStackClient, status.Status):
    """Show each host's accelerators: what is free, in use, and held back."""


class Who(_InOpenStackClient, who.Who):
    """Show which servers and migrations hold each accelerator."""


class Why(_InOpenStackClient, why.Why):
    """Explain why a flavor, a profile or a server finds no accelerator, or failed."""
