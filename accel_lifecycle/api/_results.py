"""Defines the answers. Later releases may add fields and codes, and change none."""

from collections.abc import Mapping
import dataclasses
from typing import Literal

from accel_lifecycle import errors
from accel_lifecycle.model.capacity import Size as Size


class BadName(errors.Error):
    """A name matches nothing, or more than one thing."""

    code = 'bad-name'


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unchecked:
    """Something that an answer does not cover."""

    source: str
    reason: str
    #: False for what is simply out of reach from here, such as another host's sysfs.
    failed: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Holder:
    """A server, or something else, that takes room on one card."""

    host: str
    #: The name of the card's provider.
    card: str
    address: str
    amount: int
    #: The UUID. It is empty for a foreign vGPU, and for an ARQ of no server.
    server: str
    #: A tenant chose this. Escape it before you show it.
    server_name: str
    project: str
    #: Nova's status, or else GONE, FOREIGN or UNKNOWN.
    state: str
    #: Why the holder deserves attention. Empty for a running server.
    note: str
    arqs: tuple[str, ...]
    migration: str
    #: The UUIDs of its mdevs, or its PCI addresses.
    devices: tuple[str, ...]
    processes: tuple[str, ...]
    #: Those of its card, as :class:`Card` has them.
    condition: str = ''
    cause: str = ''
    #: What it is allocated, and the name of its flavor.
    resource_class: str = ''
    flavor: str = ''
    #: As its flavor has it, if it has the device through Nova's own passthrough. The
    #: card is then empty unless it is ours, and from afar so is the address.
    pci_alias: str = ''
    #: Empty if Keystone does not give it.
    project_name: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Member:
    """One card of a bundle."""

    address: str
    #: The UUID of its server. Empty if it has none, and None if that is not known.
    server: str | None
    #: These are as :class:`Card` has them.
    condition: str
    cause: str
    drain_reason: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Card:
    """One provider of accelerators."""

    name: str
    address: str
    owner: Literal['nova', 'cyborg']
    resource_class: str
    vgpu_type: str
    total: int
    used: int
    held_back: int
    free: int
    #: Why something is held back, or why the card cannot be offered.
    reason: str
    holders: tuple[Holder, ...]
    #: Those of a card that takes any of several. The figures above are then for the
    #: size in use, or on an empty card for the smallest.
    sizes: tuple[Size, ...] = ()
    #: Those of a partitioned card, as its own host sees them. Each is a
    #: server's UUID, "free" or "held back".
    cells: tuple[str, ...] = ()
    #: "faulty", "drained" or "resetting", and the cause in words. Empty if it has none.
    condition: str = ''
    cause: str = ''
    model: str = ''
    #: As it was typed, if the card is drained. Each of a bundle's has its own.
    drain_reason: str = ''
    #: The cards of a bundle.
    members: tuple[Member, ...] = ()
    #: The names of the fields that are not known, so whose values mean nothing: any of
    #: the four figures, "holders", "condition", and "sizes" for the total of each.
    unknown: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    state: Literal['up', 'down', 'disabled', 'unknown']
    cards: tuple[Card, ...]
    #: Those of its vGPU cards' drivers, if it publishes them.
    driver_versions: tuple[str, ...] = ()
    #: Its servers with a PCI alias, less those that are holders of a card above.
    passthrough: tuple[Holder, ...] = ()
    #: While Placement fails, the servers that have a card and only Nova knows of.
    unlocated: tuple[Holder, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Status:
    hosts: tuple[Host, ...]
    unchecked: tuple[Unchecked, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Page(Status):
    """Some of the hosts. Each marker is empty if there are no more that way."""

    previous: str
    next: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Holders:
    holders: tuple[Holder, ...]
    unchecked: tuple[Unchecked, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Server:
    """A server that Nova has."""

    uuid: str
    #: A tenant chose this. Escape it before you show it.
    name: str
    project: str
    project_name: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding:
    """One disagreement between the sources."""

    code: str
    #: The ARQ, consumer, device or card that it is about.
    item: str
    host: str
    card: str
    server: str
    message: str
    next_step: str
    #: Whether something is held that no server needs.
    leak: bool
    #: Whether :meth:`Inspector.fix` would delete the item.
    fixable: bool = False
    #: Why an item of a kind that can be deleted is left alone.
    spared: str = ''
    #: The servers that it concerns.
    servers: tuple[Server, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Audit:
    findings: tuple[Finding, ...]
    unchecked: tuple[Unchecked, ...]

    @property
    def complete(self) -> bool:
        """Tell whether every source was read. If not, a fault may have been missed."""
        return not any(each.failed for each in self.unchecked)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Repair:
    """What became of one fixable finding."""

    finding: Finding
    outcome: Literal['deleted', 'resolved', 'spared', 'failed']
    detail: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reason:
    code: str
    message: str
    #: For ``host-failed``, the host that could not prepare the server's devices.
    host: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanation:
    #: What was asked about, and what it needs, in words.
    subject: str
    needs: tuple[str, ...]
    reasons: tuple[Reason, ...]
    #: Who has the cards that could serve it, and what is amiss on those.
    holders: tuple[Holder, ...]
    findings: tuple[Finding, ...]
    verdict: Literal['leak', 'no leak', 'unknown']
    next_step: str
    unchecked: tuple[Unchecked, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """What a drain or an undrain did to one provider."""

    host: str
    #: The name of the provider.
    card: str
    #: Its address, or that of the one card of a bundle that is meant.
    address: str
    #: A faulty card that was not drained gets only a "trial".
    outcome: Literal['drained', 'undrained', 'trial', 'unchanged', 'planned', 'failed']
    detail: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Move:
    """What became of one server of a drained card."""

    server: str
    #: A tenant chose this. Escape it before you show it.
    server_name: str
    project: str
    #: How it moved, or would. Empty if it cannot.
    method: Literal['live', 'cold', '']
    #: "uncertain" is a plan that cannot tell whether it fits, or would move live.
    #: A server is "gone" if it was deleted or shelved meanwhile.
    outcome: Literal['moving', 'moved', 'planned', 'uncertain', 'gone', 'stays']
    #: Where it went, or where there is room for it.
    destination: str = ''
    #: Why it stays or cannot move live, and what to do.
    detail: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Room:
    """How many more of one size or flavor can start, if nothing else does."""

    zone: str
    #: Empty where the hosts of the zone are added up.
    host: str
    kind: Literal['size', 'flavor']
    name: str
    #: Those of a size. A flavor may have several.
    resource_class: str
    owner: str
    free: int
    #: Whether another size would take some of the same room.
    competes: bool
    #: Those of the cards that could serve it.
    models: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Capacity:
    rooms: tuple[Room, ...]
    unchecked: tuple[Unchecked, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Holding:
    """What one project has of one class."""

    project: str
    project_name: str
    resource_class: str
    used: int
    servers: int
    #: Its unified limit. -1 is no limit, and None means that none is known.
    limit: int | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Usage:
    holdings: tuple[Holding, ...]
    unchecked: tuple[Unchecked, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Proposal:
    """A flavor for one thing that the cloud's cards can sell."""

    name: str
    outcome: Literal['missing', 'exists', 'created', 'conflict', 'failed']
    extra_specs: Mapping[str, str]
    #: The device profile that it needs, if its cards are Cyborg's.
    profile: str = ''
    detail: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Impact:
    """What adopting or abandoning a host means for one server."""

    server: str
    #: A tenant chose this. Escape it before you show it.
    server_name: str = ''
    project: str = ''
    #: Empty for a server that is shelved.
    host: str = ''
    #: Nova's status, or else GONE.
    state: str
    #: It "keeps" working, needs a "resize" before it can move, or must "leave" the
    #: host. With "wait", something else comes first. A shelved one may be "stranded".
    outcome: Literal['keeps', 'resize', 'leave', 'wait', 'stranded']
    detail: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abandonment:
    """How far a host is on its way back to Nova's own driver."""

    host: str
    #: "planned" is a dry run in which nothing was in the way.
    outcome: Literal['blocked', 'planned', 'abandoned', 'cancelled']
    orders: tuple[Order, ...]
    #: Those that are in the way.
    servers: tuple[Impact, ...] = ()
    #: The names of the providers and traits that went, or would go.
    removed: tuple[str, ...] = ()
    #: What the operator is to do next, in this order.
    steps: tuple[str, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limit:
    """A unified limit that a new class lacks, and that its old class has."""

    resource_class: str
    #: Empty for the default of all projects.
    project: str
    limit: int
    replaces: str
    #: What creates it, for a shell.
    command: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replacement:
    """A direct flavor in place of one that has a PCI alias."""

    name: str
    replaces: str
    extra_specs: Mapping[str, str]
    #: What creates it, with the old one's size and projects, for a shell.
    commands: tuple[str, ...]
    #: What is uncertain about it.
    detail: str = ''


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adoption:
    """What is left to do on the way from Nova's own vGPUs and passthrough."""

    #: Those on which Nova is known to have cards of its own.
    hosts: tuple[str, ...]
    servers: tuple[Impact, ...]
    #: The names of the flavors that go on working.
    kept: tuple[str, ...]
    limits: tuple[Limit, ...]
    flavors: tuple[Replacement, ...]
    unchecked: tuple[Unchecked, ...]
