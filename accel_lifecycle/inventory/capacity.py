"""The one answer to how much each card can give, for Placement and every command."""

from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
import contextlib
import dataclasses

from accel_lifecycle import errors
from accel_lifecycle.conf import plugins
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.devices.base import DeviceKind, Host
from accel_lifecycle.host import mdev
from accel_lifecycle.host.control import Control
from accel_lifecycle.inventory import conditions, nova_vgpus, reporting
from accel_lifecycle.inventory.discovery import Discovery
from accel_lifecycle.model import traits
from accel_lifecycle.model.address import PciAddress
from accel_lifecycle.model.capacity import Capacity, Cause, HoldBack
from accel_lifecycle.model.claim import Claim, ClaimOwner
from accel_lifecycle.model.device import Device
from accel_lifecycle.model.flavor import VGPU
from accel_lifecycle.model.offer import ProviderOffer
from accel_lifecycle.partitioning import base
from accel_lifecycle.partitioning.registry import DRIVERS, PARTITIONINGS
from accel_lifecycle.state import leases
from accel_lifecycle.state.conditions import Conditions
from accel_lifecycle.state.hold_backs import HoldBacks
from accel_lifecycle.state.layouts import Layouts
from accel_lifecycle.state.ledger import Ledger
from accel_lifecycle.state.notes import Notes
from accel_lifecycle.state.reports import DirectCards, Report, Reports

#: The causes that close a whole card, and are learnt as its provider is updated.
OF_THE_PROVIDER = (
    Cause.OTHER_OWNER,
    Cause.MISDESCRIBED,
    Cause.HOST_USE,
    Cause.OLD_LIBVIRT,
    Cause.VGPU_SCHEDULER,
    Cause.DISABLED,
)
_OF_ONE_CARD = Cause.HOST_USE, Cause.SELFTEST
_OF_ALL_CARDS = *OF_THE_PROVIDER, Cause.TAKEOVER
_HAS_LEFT = (
    'The card, or another card of its unit, has left the bus. Check the hardware.'
)
_STILL_NOVAS = (
    'It passes to Cyborg when its last guest of a direct flavor has left. Move or '
    'delete those servers.'
)


class HostInventory:
    """Gives the host's cards and stored files. Each call reads them again.

    :param notes: for the device kinds. By default, a copy of both services' notes.
    """

    def __init__(
        self, settings: Settings, notes: MutableMapping[str, str] | None = None
    ) -> None:
        self.settings, path = settings, settings.state_path
        self.ledger, self.hold_backs = Ledger(path), HoldBacks(path)
        self.reports, self.direct = Reports(path), DirectCards(path)
        self.layouts, self.conditions = Layouts(path), Conditions(path)
        self.leases = leases.Leases(path)
        if notes is None:
            notes = {**Notes(path / 'agent'), **Notes(path / 'compute')}
        self.control = Control(settings.sysfs_root, settings.device_timeout)
        host = Host(settings, self.control, notes)
        classes = plugins.load(plugins.DEVICES, plugins.names(plugins.DEVICES))
        #: By name, the highest rank first.
        self.kinds: Mapping[str, DeviceKind] = {
            name: classes[name](name, host)
            for name in sorted(classes, key=lambda name: -classes[name].rank)
        }
        self.partition_drivers = {name: make(host) for name, make in DRIVERS.items()}

    def discovery(self) -> Discovery:
        published = self.reports.read, self.direct.read
        return Discovery(self.settings, self.kinds, self.layouts.read, published)

    def capacity(
        self,
        cards: Iterable[PciAddress] | None = None,
        parents: Mapping[str, str] | None = None,
        hold_backs: Sequence[HoldBack] | None = None,
        *,
        for_newcomers: bool = True,
    ) -> list[Capacity]:
        """Return each provider's capacity, or raise StateError for a damaged file.

        :param cards: those of ``device_spec``. By default, all that are or would be
            offered.
        :param parents: the mdev type of each of Nova's own parents, if any is wanted.
        :param hold_backs: what to go by in place of ``health.json``.
        :param for_newcomers: a card's condition keeps out only those.
        """
        discovery = self.discovery()
        # A device is claimed before it is made and until it is gone. So one that is in
        # neither reading of the ledger is foreign, whatever happened in between.
        before = self.ledger.read().claims
        offers = sorted(self._offers(discovery, cards), key=lambda offer: offer.address)
        content = self.ledger.read()
        ours = {claim.device.key for claim in (*before, *content.claims)}
        if hold_backs is None:
            hold_backs = self.hold_backs.read()
        hold_backs = [
            *hold_backs,
            *(HoldBack(Cause.SELFTEST, leases.MESSAGE, f) for f in self.leases.taken()),
        ]
        facts = base.Facts(self.settings.host, content, ours, hold_backs)
        root = self.settings.sysfs_root
        assessed = [_assess(offer, facts) for offer in offers] + [
            nova_vgpus.assess(root, parent, type_id, content.claims, hold_backs)
            for parent, type_id in (parents or {}).items()
        ]
        stored = self.conditions.read()
        capacities = [
            conditions.with_conditions(
                self._close(each, hold_backs), discovery, stored, content.claims
            )
            for each in assessed
        ]
        if not for_newcomers:
            return capacities
        for each in hold_backs:
            if each.cause is Cause.UNCHECKED:
                capacities = [c.closed(each.cause, each.message) for c in capacities]
        return list(map(conditions.holding_back, capacities))

    def stamp(self) -> object:
        """Return a value that changes with the stored files behind a capacity."""
        files = self.ledger, self.hold_backs, self.conditions, self.layouts, self.direct
        with contextlib.suppress(errors.StateError):
            read = [file.read() for file in files]
            return read, self.ledger.write_error, self.leases.taken()
        return object()

    def kind_of(self, device: Device) -> DeviceKind:
        if device.kind not in self.kinds:
            raise errors.DeviceError(
                f'The device kind {device.kind!r} of {device} is not installed. '
                'Install the package that has it.'
            )
        return self.kinds[device.kind]

    def class_of(self, claim: Claim) -> str:
        """Return the claim's class, or nothing if one of Cyborg's own drivers says."""
        if not claim.arq or claim.resource_class:
            return claim.resource_class or 'VGPU' * (claim.owner is ClaimOwner.NOVA)
        with contextlib.suppress(errors.StateError, KeyError):
            card = PciAddress.parse(claim.device.card)
            return self.reports.read()[card].resource_class
        return ''

    def is_like_novas(self, claim: Claim) -> bool:
        """Return whether it is a direct mdev whose flavor could get one from Nova too.

        That is any whose class is not the one that a pool has for its type.
        """
        if not (claim.owner is ClaimOwner.DIRECT and (device := claim.device).uuid):
            return False
        parent = mdev.Parent.named(self.settings.sysfs_root, device.parent)
        return claim.resource_class == VGPU or not (
            device.partition
            or claim.resource_class
            == traits.vgpu_class(parent.type_name(device.type_id))
        )

    def rules_out_suspend(self, claim: Claim) -> bool:
        """Return whether it is direct, and of a kind that Nova would not suspend."""
        return claim.owner is ClaimOwner.DIRECT and not self.is_like_novas(claim)

    def with_conditions(self, capacity: Capacity) -> Capacity:
        claims = self.ledger.read().claims
        return conditions.with_conditions(
            capacity, self.discovery(), self.conditions.read(), claims
        )

    def replace_hold_backs(
        self, is_outdated: Callable[[HoldBack], bool], new: Sequence[HoldBack] = ()
    ) -> None:
        """Replace outdated hold-backs. A card that a process had is no longer clean."""
        old = filter(is_outdated, self.hold_backs.read())
        freed = {each.subject for each in old if each.cause is Cause.HOST_USE}
        freed -= {each.subject for each in new if each.cause is Cause.HOST_USE}
        if freed:
            self.conditions.update(freed, clean_in='')
        self.hold_backs.replace(is_outdated, new)

    def _close(self, capacity: Capacity, hold_backs: Sequence[HoldBack]) -> Capacity:
        if error := self.ledger.write_error:
            return capacity.closed(Cause.LEDGER, error)
        if not capacity.offer:
            return capacity
        addresses = capacity.offer.addresses
        if capacity.owner == 'cyborg' and addresses & self.direct.addresses():
            return capacity.closed(Cause.OTHER_OWNER, _STILL_NOVAS)
        for each in hold_backs:
            if each.cause in _OF_ONE_CARD and each.subject in addresses:
                capacity = capacity.without(each.subject, each.cause, each.message)
            elif each.cause in _OF_ALL_CARDS and each.subject == capacity.card:
                return capacity.closed(each.cause, each.message)
        return capacity

    def _offers(
        self, discovery: Discovery, cards: Iterable[PciAddress] | None
    ) -> Iterator[ProviderOffer]:
        """Yield the offers. A card that is missing or faulty has a withheld one."""
        known: Mapping[PciAddress, Report]
        if cards is None:
            offers = {offer.address: offer for offer in discovery.offers()}
            known = {**self.reports.read(), **self.direct.read()}
        else:
            found = {address: discovery.offer(address) for address in cards}
            offers = {address: offer for address, offer in found.items() if offer}
            direct = self.direct.read() if found else {}
            known = {address: direct[address] for address in found.keys() & direct}
        for address, report in known.items():
            now = offers.get(address)
            kind, reason = (now.kind, now.withheld) if now else ('', '')
            # The rest of a pool carries on.
            if reporting.is_incomplete(report, discovery) and not (now and now.parts):
                kind, reason = '', _HAS_LEFT
                for member in report.members:
                    if member.address not in known:
                        offers.pop(member.address, None)
            if reason:
                offers[address] = ProviderOffer(
                    address=address,
                    kind=kind,
                    family=report.family,
                    resource_class=report.resource_class,
                    withheld=reason,
                    owner=now.owner if now else reporting.owner(report),
                    total=report.total,
                    traits=report.traits,
                    members=report.members,
                )
        yield from offers.values()


def closure(offer: ProviderOffer, claims: Sequence[Claim]) -> HoldBack | None:
    """Return why a provider can take no new guest at all, if that is so."""
    return PARTITIONINGS[offer.partitioning].closure(offer, claims)


def _assess(offer: ProviderOffer, facts: base.Facts) -> Capacity:
    if why := closure(offer, facts.content.claims):
        return base.whole(offer, facts).closed(why.cause, why.message)
    capacity = PARTITIONINGS[offer.partitioning].assess(offer, facts)
    if not (offer.default_size and capacity.slot_map):
        return capacity
    slot_map = capacity.slot_map.aliased(offer.default_size, VGPU)
    return dataclasses.replace(capacity, slot_map=slot_map)
