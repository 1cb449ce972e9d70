"""Has Nova's claim put a guest on the NUMA nodes that have free cards for it.

Nova fits a guest to nodes in its claim, before any call to the driver. So the cards are
chosen just ahead of the claim, outside Nova's lock, and the claim is then shown only
their nodes. If it does not fit there, or we fail, it goes on as Nova's own.

Nova's only way to ask for a node is to name a physnet on it. Its fit then passes over
sets of nodes, and may keep the CPUs that it had pinned on one of those.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
import contextlib
import functools
import itertools
import threading
from typing import Any, NamedTuple

from nova import exception, objects
from nova.compute import claims
from nova.virt import hardware

from accel_lifecycle.compute.nova import compatibility, numa
from accel_lifecycle.compute.nova.allocations import Allocations
from accel_lifecycle.compute.request import Request
from accel_lifecycle.compute.selector import Selector
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.lifecycle.server_locks import ServerLocks
from accel_lifecycle.model.allocation import ProviderAllocation
from accel_lifecycle.model.flavor import Flavor

# The key in a claim's limits for the sets of nodes to try, the best first.
_NODES = 'accel_lifecycle_nodes'
# Each is tried under Nova's lock.
_MOST_SETS = 8


class _Guest(NamedTuple):
    request: Request
    #: Nova's ``InstanceNUMATopology``, before the fit.
    topology: Any
    policy: str
    #: The parts of its allocation whose slots this host chooses.
    allocated: Sequence[ProviderAllocation]


class Steering:
    def __init__(
        self,
        driver: Any,
        allocations: Allocations,
        locks: ServerLocks,
        selector: Selector,
    ) -> None:
        self._driver, self._allocations = driver, allocations
        self._locks, self._selector = locks, selector
        # It covers a choice and its claim, so that the next sees those CPUs as taken.
        self._lock = threading.Lock()
        # The servers whose steered claim Nova has granted.
        self._claimed: set[str] = set()

    def start_up(self) -> None:
        compatibility.check_claims(claims.Claim)
        if not hasattr(claims.Claim._claim_test, _NODES):
            claims.Claim._claim_test = _trying_our_nodes(claims.Claim._claim_test)

    @contextlib.contextmanager
    def steering(
        self, given: dict[str, Any], allocations: Mapping[str, Any]
    ) -> Iterator[Callable[[Any], Any]]:
        """Reserve slots for a guest, around Nova's claim for it.

        The block passes the claim that it is granted through the function that this
        yields. The slots are given back if the block fails or the claim is aborted.

        :param given: the claim's arguments, whose limits gain the nodes to try.
        """
        server, guest = given['instance'].uuid, None
        with logged(f'read the NUMA topology and the cards of server {server}'):
            guest = self._read(given, allocations)
        if not guest:
            yield lambda claim: claim
            return
        # Take the lock only if this host chooses slots for the guest.
        with self._lock if guest.allocated else contextlib.nullcontext():
            self._claimed.discard(server)
            with logged(f'choose NUMA nodes for server {server}'):
                given['limits'] = self._choose(given, guest)
            try:
                yield functools.partial(self._follow, server)
            except Exception:
                self._abandon(server)
                raise

    def repair(self) -> None:
        """Give back the slots of servers that Nova has dropped and not told us of."""
        tracker = self._driver.virtapi._compute.rt
        for server in self._claimed - self._locks.in_flight():
            if not self._selector.has_reserved(server):
                self._claimed.discard(server)
            elif not (
                server in tracker.tracked_instances
                or server in tracker.tracked_migrations
            ):
                self._abandon(server)

    def _read(self, given: Mapping[str, Any], raw: Mapping[str, Any]) -> _Guest | None:
        """Return a claim's guest, if it may have cards and has a choice of nodes."""
        instance = given['instance']
        flavor = given.get('flavor') or instance.flavor
        parsed = Flavor.parse(flavor.extra_specs)
        if not self._allocations.may_need_devices(parsed):
            return None
        topology = hardware.numa_get_constraints(flavor, instance.image_meta)
        if not topology or len(self._host(given['nodename'])) <= len(topology):
            return None
        allocation = self._allocations.here(raw)
        request = Request(
            server=instance.uuid,
            project_id=instance.project_id,
            flavor=parsed,
            allocation=allocation,
        )
        policy = numa.policy_of(instance, flavor)
        return _Guest(request, topology, policy, self._selector.read_ahead(allocation))

    def _host(self, nodename: str) -> Any:
        """Return the host's NUMA nodes, with what is in use now."""
        records = self._driver.virtapi._compute.rt.compute_nodes
        stored = records[nodename].numa_topology
        return objects.NUMATopology.obj_from_db_obj(stored) if stored else ()

    def _choose(self, given: Mapping[str, Any], guest: _Guest) -> dict[str, Any]:
        """Reserve the best slots, and return the claim's limits with their nodes."""
        host, wanted = self._host(given['nodename']), guest.topology
        limits = given.get('limits') or {}
        if isinstance(limits, objects.SchedulerLimits):
            limits = limits.to_dict()
        ranked = self._selector.choose_nodes(
            guest.request,
            guest.allocated,
            numa.candidates(host, wanted, guest.policy),
            len(wanted),
            lambda nodes: numa.fits(host, wanted, nodes, limits.get('numa_topology')),
        )
        return {**limits, _NODES: list(itertools.islice(ranked, _MOST_SETS))}

    def _follow(self, server: str, granted: Any) -> Any:
        """Have a claim that Nova has granted give the slots back if it is aborted."""
        self._claimed.add(server)
        novas_abort = granted.abort

        def abort() -> None:
            self._abandon(server)
            novas_abort()

        granted.abort = abort
        return granted

    def _abandon(self, server: str) -> None:
        self._claimed.discard(server)
        with logged(f'give back the slots of server {server}'):
            self._selector.abandon(server)


def _trying_our_nodes(test: Callable[..., None]) -> Callable[..., None]:
    """Wrap Nova's test of a claim, which changes only for limits that have our key."""

    @functools.wraps(test)
    def test_ours_first(claim: Any, compute_node: Any, limits: Any = None) -> None:
        ranked = limits.get(_NODES, ()) if isinstance(limits, dict) else ()
        if ranked:
            with logged(f'try our NUMA nodes for server {claim.instance.uuid}'):
                if _passes_on_any(test, claim, compute_node, limits, ranked):
                    return
        test(claim, compute_node, limits)

    setattr(test_ours_first, _NODES, True)
    return test_ours_first


def _passes_on_any(
    test: Callable[..., None],
    claim: Any,
    compute_node: Any,
    limits: Any,
    ranked: Sequence[frozenset[int]],
) -> bool:
    host = objects.NUMATopology.obj_from_db_obj(compute_node.numa_topology)
    instance, wanted = claim.instance, claim.instance.numa_topology
    for nodes in ranked:
        view = objects.ComputeNode(numa_topology=numa.only(host, nodes)._to_json())
        # A fit that fails leaves its page size in the topology.
        instance.numa_topology = wanted and wanted.obj_clone()
        try:
            test(claim, view, limits)
        except exception.ComputeResourcesUnavailable:
            continue
        finally:
            instance.numa_topology = wanted
        return True
    return False
