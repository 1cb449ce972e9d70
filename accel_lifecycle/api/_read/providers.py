"""Reads the providers of cards from Placement, with no call for an idle card.

One summary has every provider's traits, room and usage. It lacks the consumers, which
cost a call for each card in use, and the totals, which cost one for each model and for
each card that is held back.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.api._read.records import Node, ProviderRecord
from accel_lifecycle.cloud.placement_queries import Summary
from accel_lifecycle.model import condition_traits, traits

_CARDS = "Placement's cards"

#: By class.
_Totals = Mapping[str, int]


def summarize(
    cloud: Cloud, rps: Sequence[ProviderRecord], *, is_all: bool
) -> tuple[list[ProviderRecord], dict[str, Summary]]:
    """Return the providers that still exist with their room, and each node's summary.

    :param is_all: they are all that the cloud has.
    """
    trees = collections.defaultdict(list)
    for rp in rps:
        trees[rp.root].append(rp.uuid)
    with cloud.placement.parsing():
        found = cloud.placement_queries.summaries(trees, is_all=is_all)
    return (
        [rp.with_summary(found[rp.uuid]) for rp in rps if rp.uuid in found],
        {rp.node: found.get(rp.root, Summary()) for rp in rps},
    )


def with_allocations(
    cloud: Cloud, rps: Sequence[ProviderRecord]
) -> list[ProviderRecord]:
    """Return the providers with what each consumer has of them."""

    def read(rp: ProviderRecord) -> ProviderRecord:
        held = cloud.placement_queries.part(rp.uuid, 'allocations') or {}
        return rp.with_amounts({uuid: each['resources'] for uuid, each in held.items()})

    busy = {rp.uuid: rp for rp in cloud.each(_CARDS, read, [p for p in rps if p.used])}
    return [busy.get(rp.uuid, rp) for rp in rps]


def with_totals(
    cloud: Cloud,
    rps: Sequence[ProviderRecord],
    here: str,
    roots: Mapping[str, Summary],
) -> list[ProviderRecord]:
    """Return the providers with their totals, and so with what is reserved.

    A card of which nothing is held back takes the totals of another of its model, if
    only those account for its room. Any other is asked for its own, and so is each card
    of the node ``here``.

    :param roots: each node's summary.
    """
    known: dict[Hashable, list[_Totals]] = collections.defaultdict(list)
    done: dict[str, ProviderRecord] = {}

    def read(rp: ProviderRecord) -> ProviderRecord:
        found = cloud.placement_queries.part(rp.uuid, 'inventories') or {}
        return rp.with_totals(
            {name: each['total'] for name, each in found.items()},
            {name: each['total'] - each['reserved'] for name, each in found.items()},
        )

    def ask(asked: Iterable[ProviderRecord]) -> None:
        for rp in cloud.each(_CARDS, read, list(asked)):
            done[rp.uuid] = rp
            totals = {size.resource_class: size.total for size in rp.stock}
            if totals not in (alike := known[_model(rp)]):
                alike.append(totals)

    def fitting(rp: ProviderRecord) -> list[_Totals]:
        return [totals for totals in known[_model(rp)] if _fits(rp, totals)]

    # A host of the last release holds room back with no trait to say so.
    exact = {here} | {
        node
        for node, root in roots.items()
        if traits.HOST in root.traits and traits.DRAINS not in root.traits
    }
    ask(rp for rp in rps if rp.node in exact or rp.conditions or rp.is_withheld)
    # Cards in the same state borrow alike, so one of them stands for all.
    states = collections.defaultdict(list)
    for rp in rps:
        if rp.uuid not in done:
            states[_model(rp), rp.stock].append(rp)
    samples: list[Callable[[ProviderRecord], Hashable]] = [
        _model,
        lambda rp: (_model(rp), *rp.offered.items()),
    ]
    for sample in samples:
        firsts = (alike[0] for alike in states.values())
        left = [rp for rp in firsts if not (rp.uuid in done or fitting(rp))]
        ask({sample(rp): rp for rp in left}.values())
    unsure = []
    for alike in states.values():
        left, found = [rp for rp in alike if rp.uuid not in done], fitting(alike[0])
        if len(found) == 1:
            done |= {rp.uuid: rp.with_totals(found[0], rp.offered) for rp in left}
        else:
            unsure += left
    ask(unsure)
    return [done[rp.uuid] for rp in rps]


def in_detail(cloud: Cloud, rps: Sequence[ProviderRecord]) -> list[ProviderRecord]:
    """Return all that is known of the cloud's providers, or raise CloudError."""
    found, roots = summarize(cloud, rps, is_all=True)
    return with_totals(cloud, with_allocations(cloud, found), '', roots)


def _model(rp: ProviderRecord) -> Hashable:
    """Return what is equal for cards of one model that are set up in the same way."""
    return rp.kind, *rp.offered, condition_traits.others(rp.traits), len(rp.members)


def _fits(rp: ProviderRecord, totals: _Totals) -> bool:
    """Tell whether these totals account for its room, with nothing reserved."""
    offered = rp.offered
    return (
        all(amount <= totals[name] for name, amount in offered.items())
        and not rp.with_totals(totals, offered).reserved
    )


class Stock:
    """Holds what every card and its host has left. No server is read for it."""

    def __init__(
        self, cloud: Cloud, nodes: Mapping[str, Node], rps: Sequence[ProviderRecord]
    ) -> None:
        self.cloud, self.nodes = cloud, nodes
        #: A size's total here is what is not reserved.
        self.providers, roots = summarize(cloud, rps, is_all=True)
        #: By provider's UUID.
        self.traits = {rp.uuid: rp.traits for rp in self.providers}
        self.traits |= {nodes[name].uuid: each.traits for name, each in roots.items()}
        self.classes = {s.resource_class for rp in self.providers for s in rp.stock}
        #: By node, what its own provider has left of each class.
        self.spare = {
            name: {size.resource_class: max(0, size.free) for size in each.sizes}
            for name, each in roots.items()
        }
        #: The providers of each trait.
        self.having: dict[str, set[str]] = collections.defaultdict(set)
        for uuid, has in self.traits.items():
            for trait in has:
                self.having[trait].add(uuid)
