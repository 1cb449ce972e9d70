"""Knows what is particular to the providers that Cyborg makes for our cards."""

from collections.abc import Callable, Mapping, Sequence
import dataclasses
import functools

from oslo_log import log as logging

from accel_lifecycle import errors
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.cloud.placement import Inventories, Placement
from accel_lifecycle.compute.pending import Amounts, total
from accel_lifecycle.compute.providers.checks import Checks
from accel_lifecycle.inventory.capacity import OF_THE_PROVIDER, HostInventory
from accel_lifecycle.lifecycle import retries
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause
from accel_lifecycle.model.provider import (
    Provider,
    cyborgs_provider_uuid,
    provider_name,
    split_provider_name,
)
from accel_lifecycle.state.reports import Report

LOG = logging.getLogger(__name__)

OF_CYBORGS_PROVIDER = Cause.MISDESCRIBED, Cause.DISABLED


class CyborgProviders:
    """Finds changed classes and lost providers.

    :param needed: gives, by provider's name, what must stay allocatable for a revert.
    """

    def __init__(
        self,
        inventory: HostInventory,
        cyborg: Cyborg,
        placement: Placement,
        checks: Checks,
        needed: Callable[[], Mapping[str, int]],
    ) -> None:
        self._inventory, self._cyborg, self._placement = inventory, cyborg, placement
        self._checks, self._needed = checks, needed
        # By provider, the totals at which Cyborg last said that it is enabled.
        self._enabled_at: dict[str, dict[str, int]] = {}

    def has(self, provider: Provider) -> bool:
        """Return whether it is Cyborg's, and named as our drivers name one."""
        return provider.is_cyborgs and bool(split_provider_name(provider.name)[1])

    def wanted(self, tree: Sequence[Provider]) -> list[Provider]:
        """Return the host's providers, after making again any that were lost."""
        found = list(filter(self.has, tree))
        with retries.logged("make Cyborg's lost providers again"):
            found += self._restore_lost(tree)
        cards = {provider.card for provider in found}
        self._inventory.hold_backs.replace(
            lambda old: old.cause in OF_CYBORGS_PROVIDER and old.subject not in cards
        )
        return found

    def new_pass(self, node: str) -> 'CyborgPass':
        needed = functools.cache(self._needed)
        return CyborgPass(self._cyborg, node, self._checks, needed, self._enabled_at)

    def check(self, provider: Provider) -> Capacity:
        """Run and record the slow checks of its card."""
        capacity = self._checks.run(provider)
        self._checks.record(capacity, {*OF_THE_PROVIDER} - {*OF_CYBORGS_PROVIDER})
        return capacity

    def new_class(self, provider: Provider, current: Inventories) -> Inventories:
        """Return a closed provider's new inventory, if the agent reports a new class.

        Cyborg tells Placement once. If the old class is still allocated then,
        Placement refuses, and the provider would keep that class for good.
        """
        report = self._inventory.reports.read().get(PciAddress.parse(provider.card))
        claims = self._inventory.ledger.read().claims
        if (
            not (report and current and _is_closed(current))
            or report.resource_class in current
            or any(claim.device.card == provider.card for claim in claims)
        ):
            return {}
        return _shut(report)

    def _restore_lost(self, tree: Sequence[Provider]) -> list[Provider]:
        """Make again the providers that went with the host's service, and return them.

        Cyborg still has their devices, so the agent's report is no news to it.
        """
        listed = {split_provider_name(p.name)[1] for p in tree if p.is_cyborgs}
        lost = [r for a, r in self._inventory.reports.read().items() if a not in listed]
        # The provider of a card that is new to Cyborg is Cyborg's to make.
        known = self._cyborg.deployable_providers() if lost else ()
        placement, made = self._placement, []
        for report in lost:
            name = provider_name(self._inventory.settings.host, report.address)
            provider = Provider(cyborgs_provider_uuid(name), name, tree[0].root)
            if provider.uuid in known:
                placement.define_classes([report.resource_class])
                placement.create(provider)
                try:
                    placement.set_inventories(provider, _shut(report), 0)
                    placement.set_traits(provider, report.traits, 1)
                except errors.CloudError:
                    # Half of one would never be made whole.
                    placement.delete(provider)
                    raise
                LOG.info('Made provider %s again, which Cyborg has a device for', name)
                made.append(provider)
        return made


@dataclasses.dataclass
class CyborgPass:
    """Works out the figures of Cyborg's providers, in one pass over them."""

    _cyborg: Cyborg
    _node: str
    _checks: Checks
    _needed: Callable[[], Mapping[str, int]]
    _enabled_at: dict[str, dict[str, int]]
    _disabled: dict[str, set[tuple[str, str]]] = dataclasses.field(default_factory=dict)
    _failure: errors.CloudError | None = None

    def check(
        self,
        provider: Provider,
        capacity: Capacity,
        current: Inventories,
        traits: frozenset[str],
    ) -> Capacity:
        """Return its capacity, closed if it misdescribes its card or is disabled."""
        if reason := _misdescription(capacity, traits, current):
            capacity = capacity.closed(Cause.MISDESCRIBED, reason)
        if self._least(provider, capacity) and self._is_disabled(
            provider, _reported(capacity, current) or current
        ):
            capacity = capacity.closed(Cause.DISABLED, 'It is disabled in Cyborg.')
        self._checks.record(capacity, OF_CYBORGS_PROVIDER)
        return capacity

    def figures(
        self,
        provider: Provider,
        capacity: Capacity,
        current: Inventories,
        amounts: Callable[[], Amounts],
        of_a_pool: Mapping[str, int],
    ) -> tuple[Mapping[str, int], Mapping[str, int]]:
        """Return the total of each class, and how much of it is allocatable.

        Cyborg sets the total of the one class that it knows. A pool's others are ours.
        """
        totals = {name: each['total'] for name, each in current.items()}
        reported = _reported(capacity, current)
        if capacity.slot_map and capacity.allocatable:
            used = total(amounts())
            kept = {name: totals[name] for name in totals if used[name]}
            theirs = {name: totals[name] for name in reported}
            return {**kept, **capacity.slot_map.totals, **theirs}, of_a_pool
        least = self._least(provider, capacity)
        if least and not capacity.allocatable and len(current) > 1:
            # A pool that is closed keeps open only what its reverts need.
            return totals, total(amounts())
        if capacity.is_unfit and capacity.is_open_to_its_guests and capacity.claims:
            # A guest that has lost its allocation needs room to get it back.
            held = len(capacity.claims)
            least = max(least, held) if held > total(amounts()).total() else least
        classes = reported if capacity.allocatable else current
        return totals, dict.fromkeys(classes, least)

    def _least(self, provider: Provider, capacity: Capacity) -> int:
        """Return what is to stay allocatable, which a revert may need more of."""
        if any(each.cause is Cause.DISABLED for each in capacity.hold_backs):
            return 0
        is_whole = capacity.allocatable and not capacity.reserved
        needed = 0 if is_whole else self._needed().get(provider.name, 0)
        return max(capacity.allocatable, needed)

    def _is_disabled(self, provider: Provider, current: Inventories) -> bool:
        if _is_closed(current):
            # A disable reserves everything. Only Cyborg knows if that is why.
            self._enabled_at.pop(provider.uuid, None)
            return self._ask(provider, refresh=True)
        # Cyborg clears ``reserved`` whenever it writes a new total.
        totals = {name: each['total'] for name, each in current.items()}
        if self._enabled_at.get(provider.uuid) != totals:
            try:
                if self._ask(provider):
                    return True
                self._enabled_at[provider.uuid] = totals
            except errors.CloudError as error:
                LOG.warning('Cannot tell if %s is disabled: %s', provider.name, error)
        return False

    def _ask(self, provider: Provider, *, refresh: bool = False) -> bool:
        """Return whether Cyborg has it disabled. After a failure, ask no more."""
        agent, address = split_provider_name(provider.name)
        # Cyborg files devices under the name of the host's provider.
        for host in dict.fromkeys([self._node, agent]):
            if self._failure:
                raise self._failure
            if refresh or host not in self._disabled:
                try:
                    self._disabled[host] = self._cyborg.disabled_devices(hostname=host)
                except errors.CloudError as error:
                    self._failure = error
                    raise
            if (host, str(address)) in self._disabled[host]:
                return True
        return False


def _shut(report: Report) -> Inventories:
    """Return the inventory of what the agent reports, with all of it reserved."""
    amounts = dict.fromkeys(('total', 'reserved', 'max_unit'), report.total)
    return {report.resource_class: amounts}


def _is_closed(inventories: Inventories) -> bool:
    return all(each['reserved'] >= each['total'] for each in inventories.values())


def _reported(capacity: Capacity, current: Inventories) -> Inventories:
    """Return the inventory of the class that the agent reports, if there is one."""
    name = capacity.offer.resource_class if capacity.offer else ''
    return {name: current[name]} if name in current else {}


def _misdescription(
    capacity: Capacity, traits: frozenset[str], current: Inventories
) -> str:
    offer = capacity.offer
    if not (offer and capacity.allocatable):
        return ''
    if offer.resource_class not in current or not offer.is_described_by(traits):
        return 'The provider does not describe what the card now holds.'
    totals = (each['total'] for each in current.values())
    if offer.iommu_members and max(totals) > offer.total:
        return 'A card of its unit is missing.'
    return ''
