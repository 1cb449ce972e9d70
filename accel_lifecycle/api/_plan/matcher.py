"""Finds the cards and hosts that suit a request, and how many times it fits."""

from collections.abc import Iterable, Mapping, Sequence
import difflib
import enum
import functools

from accel_lifecycle.api._plan import requests
from accel_lifecycle.api._plan.requests import Request
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.providers import Stock
from accel_lifecycle.api._read.records import Node, ProviderRecord
from accel_lifecycle.api._read.snapshot import group_by
from accel_lifecycle.model.allocation import Group

#: For each group of a request, the cards of one host that could serve it.
Options = Sequence[Sequence[ProviderRecord]]

#: By provider's name, what is free of each class.
_Free = dict[str, Mapping[str, int]]


class Matcher:
    """Matches classes, traits and owners. It knows nothing of disks or Nova's filters.

    :param having: the providers of every trait. Without it, each trait costs a call.
    """

    def __init__(
        self,
        cloud: Cloud,
        request: Request,
        rps: Sequence[ProviderRecord],
        having: Mapping[str, set[str]] | None = None,
    ) -> None:
        self._placement = cloud.placement_api
        self._request, self._pools = request, rps
        self._having = {
            trait: having[trait]
            if having is not None
            else {p.uuid for p in self._placement.having(trait)}
            for group in (*request.groups, request.host)
            for trait in group.required | group.forbidden
        }
        self._card_traits = request.host.required & self.traits(*(p.uuid for p in rps))
        #: For each group, the cards that could serve it if they were free.
        self.fitting = [
            [rp for rp in self.matching(group) if self.can_serve(rp, group)]
            for group in request.groups
        ]

    @classmethod
    def on(cls, stock: Stock, request: Request) -> 'Matcher':
        return cls(stock.cloud, request, stock.providers, stock.having)

    @functools.cached_property
    def by_node(self) -> dict[str, Options]:
        """Return the options of each node that has a fitting card for any group."""
        groups = [group_by(each, lambda p: p.node) for each in self.fitting]
        nodes = dict.fromkeys(node for each in groups for node in each)
        return {node: [each[node] for each in groups] for node in nodes}

    def options(self, nodes: Mapping[str, Node]) -> dict[str, Options]:
        """Return the options of each node that suits. A closed or full one has none."""
        found = {}
        for name, options in sorted(self.by_node.items()):
            node = nodes[name]
            if all(options) and not self.host_lacks(node, *options):
                is_open = node.is_open and self.host_has_room(node)
                found[name] = options if is_open else [[] for _ in options]
        return found

    def traits(self, *providers: str) -> frozenset[str]:
        """Return the request's traits that any of the providers has."""
        return frozenset(
            trait
            for trait, uuids in self._having.items()
            if not uuids.isdisjoint(providers)
        )

    def of_class(self, group: Group) -> list[ProviderRecord]:
        return [p for p in self._pools if group.resources.keys() <= p.free.keys()]

    def matching(self, group: Group) -> list[ProviderRecord]:
        """Return the cards that have the group's classes and traits.

        An unnumbered trait that some card has is taken to be meant for the card.
        """
        return [
            rp
            for rp in self.of_class(group)
            if group.accepts(traits := self.traits(rp.uuid))
            and not self._request.host.forbidden & traits
            and (len(self._request.groups) > 1 or self._card_traits <= traits)
        ]

    def can_serve(self, rp: ProviderRecord, group: Group) -> bool:
        """Tell whether the card has the right owner. The scheduler takes either."""
        wants_cyborg = bool(self._request.profile) and not requests.is_novas(group)
        return (rp.owner == 'cyborg') == wants_cyborg

    def host_lacks(self, node: Node, *options: Sequence[ProviderRecord]) -> list[str]:
        """Return the unnumbered traits that rule the host out."""
        wanted, cards = self._request.host, (p.uuid for each in options for p in each)
        missing = wanted.required - self.traits(node.uuid, *cards)
        unwanted = wanted.forbidden & self.traits(node.uuid)
        return [*sorted(missing), *(f'no {trait}' for trait in sorted(unwanted))]

    def host_has_room(self, node: Node) -> bool:
        return not self._request.host.resources or node.uuid in self._roomy

    @functools.cached_property
    def _roomy(self) -> set[str]:
        amounts = ','.join(f'{c}:{n}' for c, n in self._request.host.resources.items())
        return {each.uuid for each in self._placement.providers(resources=amounts)}

    def similar(self, trait: str) -> str:
        """Return a trait in use that may be the one meant, or nothing."""
        others = [each for each in self._placement.traits_in_use('') if each != trait]
        return ''.join(difflib.get_close_matches(trait, others, n=1, cutoff=0.8))


class Chance(enum.IntEnum):
    """Says how likely something is to work. The best sorts first."""

    SURE = enum.auto()
    UNCERTAIN = enum.auto()
    NONE = enum.auto()


class HostRoom:
    """Tracks the room on one host's cards while a plan fills them.

    Placement shows each size's room as if no other size came, and not whether a card
    can mix sizes. So there is room that is sure, where the first size shuts the others
    out, and room that is possible, where it takes nothing from them.

    :param spare: what the host itself has left of each class, if that is to count.
    """

    def __init__(
        self, rps: Iterable[ProviderRecord], spare: Mapping[str, int] | None = None
    ) -> None:
        self._sure: _Free = {rp.name: rp.free for rp in rps}
        self._possible, self._spare = dict(self._sure), spare

    def chance(self, request: Request, options: Options) -> Chance:
        return self._find(request, options)[0]

    def take(self, request: Request, options: Options) -> None:
        """Subtract a request that has a chance from the room."""
        cards = self._find(request, options)[1]
        for group, rp in zip(request.groups, cards, strict=True):
            self._sure[rp.name] = _less(self._sure[rp.name], group, bool(rp.sizes))
            self._possible[rp.name] = _less(self._possible[rp.name], group)
        self._spare = self._spare and _less(self._spare, request.host)

    def count(self, request: Request, options: Options, *, mixing: bool) -> int:
        """Return how many times the request is sure to fit, or with ``mixing`` may."""
        free, count = dict(self._possible if mixing else self._sure), 0
        if len(options) == 1:
            count = sum(_times(free[p.name], request.groups[0]) for p in options[0])
        else:
            while _assign(request, options, free, mixing):
                count += 1
        if self._spare is not None and request.host.resources:
            return min(count, _times(self._spare, request.host))
        return count

    def _find(
        self, request: Request, options: Options
    ) -> tuple[Chance, list[ProviderRecord]]:
        if self._spare is None or has_room(self._spare, request.host):
            if cards := _assign(request, options, dict(self._sure), False):
                return Chance.SURE, cards
            if cards := _assign(request, options, dict(self._possible), True):
                return Chance.UNCERTAIN, cards
        return Chance.NONE, []


def has_room(free: Mapping[str, int], group: Group) -> bool:
    return all(free.get(name, 0) >= amount for name, amount in group.resources.items())


def _times(free: Mapping[str, int], group: Group) -> int:
    times = (free.get(name, 0) // n for name, n in group.resources.items())
    return max(0, min(times, default=0))


def _less(
    free: Mapping[str, int], group: Group, shuts_out: bool = False
) -> dict[str, int]:
    """Subtract the group. If it ``shuts_out`` other sizes, only its own remain."""
    kept = group.resources if shuts_out else free
    return {name: free.get(name, 0) - group.resources.get(name, 0) for name in kept}


def _assign(
    request: Request, options: Options, free: _Free, mixing: bool
) -> list[ProviderRecord]:
    """Return a card for each group and lower ``free``, or nothing if they do not fit.

    :param mixing: assume, as Placement does, that no size shuts another out.
    """
    dead_ends, cards = set(), []

    def fill(index: int) -> bool:
        if index == len(options):
            return True
        state = (index, *(tuple(each.items()) for each in free.values()))
        if state in dead_ends:
            return False
        group = request.groups[index]
        for rp in sorted(options[index], key=lambda p: -sum(free[p.name].values())):
            if has_room(before := free[rp.name], group):
                left = _less(before, group, bool(rp.sizes) and not mixing)
                free[rp.name] = {} if request.isolate else left
                if fill(index + 1):
                    if request.isolate:
                        free[rp.name] = left
                    cards.append(rp)
                    return True
                free[rp.name] = before
        dead_ends.add(state)
        return False

    needed = sum(sum(group.resources.values()) for group in request.groups)
    names = {rp.name for each in options for rp in each}
    room = sum(max(0, amount) for name in names for amount in free[name].values())
    return cards[::-1] if needed <= room and fill(0) else []
