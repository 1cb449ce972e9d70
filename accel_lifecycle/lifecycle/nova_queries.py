"""Declares the questions that the lifecycle asks Nova about servers."""

from collections.abc import Collection
from typing import Protocol

from accel_lifecycle.model.allocation import Allocation
from accel_lifecycle.model.device import Domain


class Servers(Protocol):
    def is_this_host(self, name: str) -> bool:
        """Return whether it names this compute service, or its hypervisor."""

    def expected(self) -> set[str]:
        """Return the servers on their way here, though no call is under way."""

    def forget(self, server: str) -> None:
        """Stop expecting the server."""

    def departed(self, servers: Collection[str]) -> set[str]:
        """Return the idle ones that Nova has elsewhere, and the deleted ones."""

    def staying(self, servers: Collection[str]) -> set[str]:
        """Return the servers that have run, and that Nova still has on this host."""

    def project(self, server: str) -> str:
        """Return its project, or nothing if Nova has no record of it."""

    def allocation(self, server: str) -> Allocation:
        """Return what it is allocated on this host."""

    def passthrough(self) -> list[Domain]:
        """Return a stopped domain for each server that Nova's PCI tracker has here."""

    def is_new_host(self) -> bool:
        """Return whether Nova has never had a compute node of this host's name."""

    def may_have_passed_through(self, since: float) -> bool:
        """Return whether a migration or a server with an alias has changed since."""

    def moving(self) -> dict[str, str]:
        """Return by server its open or unconfirmed migration to or from here."""

    def booting(self, consumers: Collection[str]) -> set[str]:
        """Return the servers with no guest yet that another card would suit."""

    def cyborg_profiles(self, consumers: Collection[str]) -> dict[str, str]:
        """Return the profile of each that is a server whose ARQs Nova binds."""

    def idle_owner(self, server: str) -> tuple[str, str] | None:
        """Return its project and user, if it is on this host with nothing under way."""

    def needed_for_moves(self, *, of_all: bool) -> dict[str, int]:
        """Return what must stay allocatable for Placement to undo a migration.

        The keys are Nova's vGPU parents, and the names of all other providers.

        :param of_all: any server may be about to move, as off a drained card.
        """


def is_leftover(servers: Servers, domain: Domain) -> bool:
    """Return whether a server that has gone for good left the domain behind."""
    is_idle = domain.is_server and not domain.running
    return is_idle and bool(servers.departed({domain.uuid}))
