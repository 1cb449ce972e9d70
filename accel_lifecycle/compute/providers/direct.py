"""Creates and deletes the providers of the cards whose owner is Nova.

They stay out of Nova's own tree, as Cyborg's do. Each allocation changes a provider's
generation, and each write of Nova's would then fail once and empty its whole cache.
"""

from collections.abc import Callable, Sequence

from oslo_log import log as logging

from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.compute.providers.checks import Checks
from accel_lifecycle.inventory import training
from accel_lifecycle.inventory.capacity import HostInventory
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model import marks
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause
from accel_lifecycle.model.claim import ClaimOwner
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.model.provider import Provider, direct_provider_uuid, provider_name
from accel_lifecycle.model.traits import BY_NODE_PREFIX, PAIRED_PREFIX
from accel_lifecycle.state.reports import DirectCard

LOG = logging.getLogger(__name__)

_TRAINING = PAIRED_PREFIX, BY_NODE_PREFIX


class DirectProviders:
    """:param is_abandoned: tells that of a host, by its provider's UUID."""

    def __init__(
        self,
        inventory: HostInventory,
        placement: Placement,
        checks: Checks,
        is_abandoned: Callable[[str], bool],
    ) -> None:
        self._is_abandoned = is_abandoned
        self._inventory, self._placement, self._checks = inventory, placement, checks
        self._complaints: dict[Provider, str] = {}
        # The traits that depend on the host's other cards, as of the periodic task.
        self._training: dict[PciAddress, frozenset[str]] = {}

    def wanted(self, tree: Sequence[Provider]) -> list[Provider]:
        """Return the providers that exist, and then any that a card or record needs."""
        inventory, found = self._inventory, [each for each in tree if each.is_direct]
        with logged("list Nova's cards"):
            addresses = {*inventory.direct.read()}
            if inventory.settings.specs_of('nova'):
                discovery = inventory.discovery()
                offers = [each for each in discovery.offers() if each.owner == 'nova']
                addresses |= {each.address for each in offers}
                with logged('find the NICs of the GPUs'):
                    self._training = {
                        each.address: training.traits_of(each, offers, discovery.bus)
                        for each in offers
                    }
            for address in sorted(addresses):
                name = provider_name(inventory.settings.host, address, 'nova')
                found.append(Provider(direct_provider_uuid(name), name, tree[0].root))
        return list(dict.fromkeys(found))

    def check(self, provider: Provider, tree: Sequence[Provider]) -> Capacity:
        """Run and record the slow checks, and look for another provider of its card."""
        capacity = self._checks.run(provider)
        if capacity.offer:
            if rivalry := self._rival(provider, capacity.offer, tree):
                capacity = capacity.closed(Cause.OTHER_OWNER, rivalry)
            self._checks.record(capacity)
            is_news = self._complaints.get(provider) != capacity.reason
            if is_news and not _offer_to_publish(capacity):
                LOG.warning('Not offering %s: %s', provider.card, capacity.reason)
            self._complaints[provider] = capacity.reason
        return capacity

    def create(self, provider: Provider, capacity: Capacity) -> bool:
        """Create the provider if its card can be offered, and return whether it can."""
        offer = _offer_to_publish(capacity)
        if not offer or self._is_abandoned(provider.root):
            return False
        # The host has come back, so the drain with which it left is over.
        stored = self._inventory.conditions
        if left := [
            a for a in offer.addresses if stored.read().of(a).drain == marks.LEAVING
        ]:
            stored.update(left, drain='')
        # The record comes first, since it keeps cyborg-agent from reporting the card.
        if offer.address not in self._inventory.direct.read():
            self.record(capacity)
        if not self._placement.providers(uuid=provider.uuid):
            self._placement.create(provider)
            LOG.info('Published provider %s', provider.name)
        return True

    def traits(self, capacity: Capacity, current: frozenset[str]) -> frozenset[str]:
        """Return the traits with the card's own replaced. Those set by hand stay."""
        if not (offer := _offer_to_publish(capacity)):
            return current
        earlier = self._inventory.direct.read().get(offer.address)
        old = {name for name in current if name.startswith(_TRAINING)}
        kept = current.difference(old, earlier.traits if earlier else ())
        return kept | offer.traits | self._training.get(offer.address, old)

    def record(self, capacity: Capacity) -> None:
        """Record what the provider has been published with."""
        if offer := _offer_to_publish(capacity):
            self._inventory.direct.put(offer.address, DirectCard.from_offer(offer))

    def retire(
        self,
        provider: Provider,
        capacity: Capacity,
        *,
        exists: bool,
        others: Sequence[Provider],
    ) -> bool:
        """Delete a provider with no card and no guest. Return whether it is gone."""
        if capacity.offer or capacity.hold_backs[0].cause is Cause.LEDGER:
            return False
        if any(
            claim.owner is ClaimOwner.DIRECT and claim.device.card == provider.card
            for claim in self._inventory.ledger.read().claims
        ):
            return False
        if exists:
            if not self._placement.delete(provider):
                return False
            LOG.info('Deleted provider %s', provider.name)
        if not any(each.is_direct and each.card == provider.card for each in others):
            self._inventory.direct.put(PciAddress.parse(provider.card), None)
        return True

    def _rival(
        self, own: Provider, offer: ProviderOffer, tree: Sequence[Provider]
    ) -> str:
        """Return why another provider of the same cards keeps this one closed."""
        bus, addresses = self._inventory.discovery().bus, {*offer.addresses}
        addresses |= {str(a) for unit in offer.units for a in unit.iommu_members}
        # Cyborg's own drivers name a provider after a VF too.
        addresses |= {vf.name for m in offer.members for vf in bus[m.address].vfs}
        # A provider's name has only the first of its cards.
        behind = {
            (isinstance(record, DirectCard), str(record.address))
            for file in (self._inventory.direct, self._inventory.reports)
            for record in file.read().values()
            if any(str(member.address) in addresses for member in record.members)
        }
        for other in tree:
            is_same = other.card in addresses or (other.is_direct, other.card) in behind
            if other == own or not is_same:
                continue
            is_retired = (
                other.is_direct
                and not self._checks.capacity(other).offer
                and self._placement.providers(uuid=other.uuid)
            )
            if not (other.is_cyborgs or is_retired):
                continue
            stock, _ = self._placement.inventories(other)
            if self._placement.usage(other).amounts:
                return (
                    f'It is in use through {other.name}. Move or delete those servers.'
                )
            if any(each['reserved'] < each['total'] for each in stock.values()):
                return (
                    f'{other.name} still offers it. Take it from the Cyborg driver '
                    'that reports it, and restart cyborg-agent.'
                )
        return ''


def _offer_to_publish(capacity: Capacity) -> ProviderOffer | None:
    """Return its offer, unless the card is unusable or another provider has it."""
    has_rival = any(each.cause is Cause.OTHER_OWNER for each in capacity.hold_backs)
    return capacity.offer if capacity.slot_map and not has_rival else None
