"""Resource providers, and the rules for their names and UUIDs."""

from collections.abc import Mapping
import dataclasses
import enum
from functools import cached_property
import re
from typing import Literal
import uuid

from accel_lifecycle.model.address import PciAddress

#: Which service publishes a card's provider.
Owner = Literal['nova', 'cyborg']

# As the spec for Cyborg's generic mdev driver has it: mdev_<address>_<type>.
_CYBORGS_MDEV = re.compile(r'(?i)mdev_([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])_')


class ProviderKind(enum.Enum):
    #: nova-compute publishes it for a ``device_spec``.
    DIRECT = enum.auto()
    CYBORG = enum.auto()
    #: Any other, such as a host's or that of a parent of Nova's own vGPUs.
    OTHER = enum.auto()


_BY_VERSION = {'3': ProviderKind.CYBORG, '5': ProviderKind.DIRECT}


@dataclasses.dataclass(frozen=True)
class Provider:
    uuid: str
    name: str
    #: The UUID of its host's provider.
    root: str

    @classmethod
    def parse(cls, data: Mapping[str, str]) -> 'Provider':
        return cls(data['uuid'], data['name'], data['root_provider_uuid'])

    @cached_property
    def kind(self) -> ProviderKind:
        """Tell the kind by the UUID, since some Cyborg drivers set no owner trait."""
        kind = kind_by_uuid(self.uuid)
        derive = _UUID_FROM_NAME.get(kind)
        return kind if derive and self.uuid == derive(self.name) else ProviderKind.OTHER

    @property
    def is_direct(self) -> bool:
        return self.kind is ProviderKind.DIRECT

    @property
    def is_cyborgs(self) -> bool:
        return self.kind is ProviderKind.CYBORG

    @cached_property
    def card(self) -> str:
        """Return the card's address in its name, also for Cyborg's mdev driver."""
        if parent := _CYBORGS_MDEV.match(self.name):
            return parent[1].lower()
        return str(split_provider_name(self.name)[1])

    def sibling(self, card: str) -> 'Provider':
        """Return the same owner's provider for another card of the host."""
        name = self.name.removesuffix(self.card) + card
        derive = direct_provider_uuid if self.is_direct else cyborgs_provider_uuid
        return Provider(derive(name), name, self.root)


def kind_by_uuid(provider: str) -> ProviderKind:
    """Tell a card's provider by its UUID's version, where its name is not known.

    Nova's own have random UUIDs. The other two owners each derive theirs in one way.
    """
    return _BY_VERSION.get(provider[14:15], ProviderKind.OTHER)


def cyborgs_provider_uuid(name: str) -> str:
    return str(uuid.uuid3(uuid.NAMESPACE_DNS, name))


def direct_provider_uuid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, f'{name}.accel-lifecycle'))


_UUID_FROM_NAME = {
    ProviderKind.CYBORG: cyborgs_provider_uuid,
    ProviderKind.DIRECT: direct_provider_uuid,
}


def provider_name(host: str, address: PciAddress | str, owner: Owner = 'cyborg') -> str:
    return f'{host}_accel_{address}' if owner == 'nova' else f'{host}_{address}'


def vgpu_provider_name(node: str, parent: str) -> str:
    """Return Nova's name for the provider of a parent of its own vGPUs."""
    return (
        f'{node}_pci_{re.sub("[:.]", "_", parent)}'
        if ':' in parent
        else f'{node}_{parent}'
    )


def split_provider_name(name: str) -> tuple[str, PciAddress | None]:
    """Return the agent's host and the card's address in a provider's name."""
    host, _, tail = name.rpartition('_')
    try:
        return host, PciAddress.parse(tail)
    except ValueError:
        return host, None
