"""Parses what Nova, Cyborg and Placement say into records."""

import collections
from collections.abc import Iterable, Iterator, Mapping
import contextlib
import dataclasses
import datetime
import functools
import re
from typing import Any, Literal

from accel_lifecycle import errors
from accel_lifecycle.api._results import Unchecked
from accel_lifecycle.cloud import cyborg
from accel_lifecycle.cloud.clients import Client
from accel_lifecycle.cloud.placement_queries import Summary
from accel_lifecycle.model import aliases, claim, condition_traits
from accel_lifecycle.model.capacity import Capacity, Size, current_size
from accel_lifecycle.model.condition import Condition
from accel_lifecycle.model.flavor import VGPU, Flavor
from accel_lifecycle.model.provider import (
    Owner,
    Provider,
    ProviderKind,
    split_provider_name,
)

_NOVA_PARENT = re.compile(r'pci_([0-9a-f]{4,8})_([0-9a-f]{2})_([0-9a-f]{2})_([0-7])')
# Nova's providers of encrypted memory are named as those of a virtual mdev parent are.
_ENCRYPTION = 'amd_sev', 'intel_tdx', 'arm_cca'
# An evacuation that is "done" keeps its source's allocation until that host returns.
_ENDED = ('cancelled', 'completed', 'confirmed', 'error', 'failed', 'reverted')
_RUNNING = 1
_UNPLACED = ('ERROR', 'SHELVED_OFFLOADED')
_UNSETTLED = ('BUILD', 'DELETED', 'UNKNOWN', 'VERIFY_RESIZE')


class Gaps(list[Unchecked]):
    """Collects what a reading could not check."""

    def add(self, source: str, reason: object, *, failed: bool = True) -> None:
        self.merge([Unchecked(source=source, reason=str(reason), failed=failed)])

    def merge(self, others: Iterable[Unchecked]) -> None:
        """Add the new gaps. Of one source's failures, the first is enough."""
        for new in others:
            failed = {each.source for each in self if each.failed}
            if new not in self and not (new.failed and new.source in failed):
                self.append(new)

    def error(self) -> errors.CloudError:
        reasons = dict.fromkeys(each.reason for each in self)
        return errors.CloudError(' '.join(reasons))

    @contextlib.contextmanager
    def attempt(
        self, client: Client, source: str = '', failed: bool = True
    ) -> Iterator[None]:
        """Note a service's failure, and skip the rest of the block."""
        try:
            with client.parsing():
                yield
        except errors.CloudError as error:
            self.add(source or client.name, error, failed=failed)


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Node:
    """A host. Only Nova knows its state, and whether its node has another name."""

    #: The name and UUID of its root provider.
    node: str
    uuid: str = ''
    host: str
    state: Literal['up', 'down', 'unknown'] = 'unknown'
    disabled: bool = False
    #: QEMU's, as a number. 0 is unknown.
    hypervisor_version: int = 0

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> 'Node':
        return cls(
            node=data['hypervisor_hostname'],
            uuid=data['id'],
            host=data['service']['host'],
            state='up' if data['state'] == 'up' else 'down',
            disabled=data['status'] == 'disabled',
            hypervisor_version=data.get('hypervisor_version') or 0,
        )

    def served_by(self, service: Mapping[str, Any]) -> 'Node':
        """Return the node with its service's state. A cell that is down gives none."""
        return dataclasses.replace(
            self,
            host=service['host'],
            state=service.get('state', 'unknown'),
            disabled=service['status'] == 'disabled',
        )

    @property
    def provider(self) -> Provider:
        return Provider(self.uuid, self.node, self.uuid)

    @property
    def is_open(self) -> bool:
        """Tell whether the scheduler may send it a server."""
        return self.state != 'down' and not self.disabled

    def is_called(self, name: str) -> bool:
        return name in (self.host, self.node, self.node.partition('.')[0])


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class ProviderRecord:
    """A provider of accelerators. One that Placement did not list has no UUID."""

    uuid: str = ''
    name: str
    #: The name and UUID of its host's provider.
    node: str
    root: str = ''
    #: A PCI address, or the name of a device that has none.
    address: str
    #: OTHER is a parent of the vGPUs that Nova publishes itself.
    kind: ProviderKind
    #: Where it has several sizes, these three are those of its current one.
    resource_class: str = ''
    total: int = 0
    reserved: int = 0
    #: Each of its classes. Until the totals are read, one's total is what is offered.
    stock: tuple[Size, ...] = ()
    #: What each consumer has, by class.
    amounts: Mapping[str, Mapping[str, int]] = dataclasses.field(default_factory=dict)
    traits: frozenset[str] = frozenset()
    #: What its traits say of the conditions of its cards.
    conditions: tuple[Condition, ...] = ()
    #: The size of a pool that it also gives as ``VGPU``.
    default_size: str = ''
    #: The fields of its ``Card`` that Placement has failed to give.
    unknown: tuple[str, ...] = ()

    @classmethod
    def of(cls, provider: Provider, node: str) -> 'ProviderRecord | None':
        """Return its record, or None if it provides something else, like bandwidth."""
        tail = provider.name.removeprefix(f'{node}_')
        if provider.kind is not ProviderKind.OTHER:
            address = str(split_provider_name(provider.name)[1] or tail)
        elif match := _NOVA_PARENT.fullmatch(tail):
            address = '{}:{}:{}.{}'.format(*match.groups())
        elif tail != provider.name and not (
            ':' in tail or tail.startswith(_ENCRYPTION)
        ):
            address = tail
        else:
            return None
        return cls(
            uuid=provider.uuid,
            name=provider.name,
            node=node,
            root=provider.root,
            address=address,
            kind=provider.kind,
        )

    def with_summary(self, summary: Summary) -> 'ProviderRecord':
        """Return the record with its traits, and each class's room and usage."""
        traits, classes = summary.traits, [s.resource_class for s in summary.sizes]
        named = (name for name in classes if name in traits and VGPU in classes)
        return dataclasses.replace(
            self,
            stock=summary.sizes,
            traits=traits,
            conditions=tuple(condition_traits.in_traits(traits)),
            default_size=next(named, ''),
        )

    def with_amounts(
        self, amounts: Mapping[str, Mapping[str, int]]
    ) -> 'ProviderRecord':
        """Return the record with these allocations, which are newer than its usage."""
        used: collections.Counter[str] = collections.Counter()
        for each in amounts.values():
            used.update(each)
        stock = tuple(
            Size(name, size.total, used[name], offered - used[name])
            for size, (name, offered) in zip(
                self.stock, self.offered.items(), strict=True
            )
        )
        return dataclasses.replace(self, amounts=amounts, stock=stock, unknown=())

    def with_totals(
        self, totals: Mapping[str, int], offered: Mapping[str, int]
    ) -> 'ProviderRecord':
        """Return the record with these totals, all reserved but for ``offered``."""
        used = collections.Counter({s.resource_class: s.used for s in self.stock})
        rp = dataclasses.replace(
            self,
            stock=tuple(
                Size(name, total, used[name], offered[name] - used[name])
                for name, total in sorted(totals.items())
            ),
            resource_class=', '.join(sorted(totals)),
            total=sum(totals.values()),
            reserved=sum(totals.values()) - sum(offered.values()),
        )
        if not (sizes := rp.sizes):
            return rp
        now = current_size(sizes)
        total = now.total
        # Beside guests of another size, the room that they take is not held back.
        if any(size.used and size.total != now.total for size in sizes):
            total = rp.used + max(0, now.free)
            is_closed = any(each.is_condition for each in rp.conditions)
            if is_closed or rp.is_withheld or any(size.free < 0 for size in sizes):
                # How many more would fit depends on where the guests lie.
                rp = rp.lacking('total', 'held_back')
        return dataclasses.replace(
            rp,
            resource_class=now.resource_class,
            total=total,
            reserved=max(0, total - now.free - rp.used),
        )

    def without_totals(self) -> 'ProviderRecord':
        """Return the record with what is in use or on offer as its totals."""
        totals = {s.resource_class: max(s.total, s.used) for s in self.stock}
        rp = self.with_totals(totals, self.offered)
        return rp.lacking('total', 'held_back', 'sizes')

    def lacking(self, *fields: str) -> 'ProviderRecord':
        unknown = dict.fromkeys((*self.unknown, *fields))
        return dataclasses.replace(self, unknown=tuple(unknown))

    @property
    def is_withheld(self) -> bool:
        """Tell whether its host holds room back for a cause that is no condition."""
        return condition_traits.WITHHELD in self.traits

    @property
    def allocations(self) -> Mapping[str, int]:
        """Return the amount that each consumer has."""
        return {uuid: sum(each.values()) for uuid, each in self.amounts.items()}

    @property
    def used(self) -> int:
        return sum(size.used for size in self.stock)

    @property
    def free(self) -> Mapping[str, int]:
        """Return what is free of each class, if no other class comes."""
        return {size.resource_class: size.free for size in self.stock}

    @property
    def offered(self) -> Mapping[str, int]:
        """Return what is not reserved of each class."""
        return {size.resource_class: size.free + size.used for size in self.stock}

    @property
    def members(self) -> list[str]:
        """Return the addresses of its cards, if it is a bundle of several."""
        found = condition_traits.members_in(self.traits)
        return found if len(found) > 1 else []

    @property
    def provider(self) -> Provider:
        return Provider(self.uuid, self.name, '')

    @property
    def owner(self) -> Owner:
        return 'cyborg' if self.kind is ProviderKind.CYBORG else 'nova'

    @property
    def sizes(self) -> tuple[Size, ...]:
        """Return its classes, if there are several and they compete for its room."""
        if self.kind is ProviderKind.OTHER or len(self.stock) < 2:
            return ()
        return self._folded() if self.default_size else self.stock

    def _folded(self) -> tuple[Size, ...]:
        """Return the classes, with what is used as ``VGPU`` counted under its size.

        That is the default, unless only another size's figures add up with it.
        """
        sizes = {size.resource_class: size for size in self.stock}
        used = sizes.pop(VGPU).used
        fitting = [n for n, s in sizes.items() if s.used + used + s.free == s.total]
        name = self.default_size
        if fitting and not (name in fitting or sizes[name].free or self.conditions):
            name = fitting[0]
        sizes[name] = dataclasses.replace(sizes[name], used=sizes[name].used + used)
        return tuple(sizes.values())

    @classmethod
    def nameless(cls, node: str, address: str = '') -> 'ProviderRecord':
        """Return a stand-in for a card that has no provider, or that is not known."""
        return cls(name='', node=node, address=address, kind=ProviderKind.OTHER)

    @classmethod
    def unlisted(cls, card: Capacity, host: str, node: str) -> 'ProviderRecord':
        """Return the record that Placement should have for a card."""
        return cls(
            name=card.provider_on(host),
            stock=card.sizes,
            node=node,
            address=card.card,
            kind=kind_of(card),
            resource_class=card.resource_class,
            total=card.total,
            reserved=card.reserved,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Server:
    uuid: str
    name: str
    project: str
    status: str
    task: str
    host: str
    node: str
    was_launched: bool
    #: Nova's last reading of its power state. A failed start leaves it as it was.
    was_running: bool
    #: As Nova embeds it, with ``extra_specs``.
    flavor: Mapping[str, Any]
    fault: str
    fault_time: float | None
    changed: float | None

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> 'Server':
        """Parse a server. One in a cell that is down has only the status UNKNOWN."""
        flavor, fault = data.get('flavor') or {}, data.get('fault') or {}
        return cls(
            uuid=data['id'],
            name=data.get('name') or '',
            project=data.get('tenant_id') or '',
            status=data['status'] if 'OS-EXT-SRV-ATTR:host' in data else 'UNKNOWN',
            task=data.get('OS-EXT-STS:task_state') or '',
            host=data.get('OS-EXT-SRV-ATTR:host') or '',
            was_launched=bool(data.get('OS-SRV-USG:launched_at')),
            was_running=data.get('OS-EXT-STS:power_state') == _RUNNING,
            node=data.get('OS-EXT-SRV-ATTR:hypervisor_hostname') or '',
            flavor={**flavor, 'extra_specs': {**(flavor.get('extra_specs') or {})}},
            fault=fault.get('message') or '',
            fault_time=timestamp(fault['created']) if 'created' in fault else None,
            changed=timestamp(data['updated']) if data.get('updated') else None,
        )

    @property
    def is_settled(self) -> bool:
        return not self.task and self.status not in _UNSETTLED

    @property
    def is_unplaced(self) -> bool:
        """Tell whether it has no host and is getting none, so needs no device."""
        return self.status in _UNPLACED and not (self.task or self.host or self.node)

    @property
    def accelerators(self) -> Flavor:
        return _flavor(*self.flavor['extra_specs'].items())

    @property
    def aliases(self) -> Mapping[str, int]:
        """Return how many devices it has of each of Nova's PCI aliases."""
        return aliases.in_flavor(self.flavor['extra_specs'])

    def __str__(self) -> str:
        return f'server {self.name!r} ({self.uuid})'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Migration:
    uuid: str
    server: str
    kind: str
    status: str
    source: str
    destination: str
    changed: float | None

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> 'Migration':
        return cls(
            uuid=data['uuid'],
            server=data['instance_uuid'],
            kind=data.get('migration_type') or 'migration',
            status=data['status'],
            source=data.get('source_node') or '',
            destination=data.get('dest_compute') or '',
            changed=last_change(data),
        )

    @property
    def has_ended(self) -> bool:
        return self.status in _ENDED

    @property
    def has_failed(self) -> bool:
        """Tell whether a live migration has ended in any way but success."""
        return self.has_ended and self.status != 'completed'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arq(claim.Arq):
    state: str
    server: str
    host: str
    changed: float | None

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> 'Arq':
        return cls(
            **cyborg.arq_fields(data),
            state=data['state'],
            # Only an ARQ that says so has no server.
            server=data['instance_uuid'] or '',
            host=data.get('hostname') or '',
            changed=last_change(data),
        )

    @property
    def address(self) -> str:
        """Return the address of its handle's card or function."""
        if self.handle is None:
            return ''
        return self.handle.info.get('card') or str(self.handle.address or '')

    @property
    def device(self) -> str:
        """Return the mdev or function, if the handle names it. A slot does not."""
        if self.handle is None or 'card' in self.handle.info:
            return ''
        return self.handle.uuid if self.handle.attach_type == 'MDEV' else self.address


@functools.lru_cache(maxsize=1024)
def _flavor(*extra_specs: tuple[str, str]) -> Flavor:
    """Parse a flavor once, though Nova repeats it for each server."""
    return Flavor.parse(dict(extra_specs))


def kind_of(card: Capacity) -> ProviderKind:
    """Return the kind of the provider that a card of this host should have."""
    if card.owner == 'cyborg':
        return ProviderKind.CYBORG
    return ProviderKind.DIRECT if card.is_direct else ProviderKind.OTHER


def last_change(data: Mapping[str, Any]) -> float | None:
    text = data.get('updated_at') or data.get('created_at')
    return timestamp(text) if text else None


def timestamp(text: str) -> float:
    """Parse a time into seconds since the epoch. One with no zone is in UTC."""
    moment = datetime.datetime.fromisoformat(text)
    if not moment.tzinfo:
        moment = moment.replace(tzinfo=datetime.UTC)
    return moment.timestamp()
