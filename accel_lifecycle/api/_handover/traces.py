"""Finds and removes what we have left of one host in Placement."""

from collections.abc import Collection, Sequence

from accel_lifecycle import errors
from accel_lifecycle.api._drain import drains
from accel_lifecycle.api._read.cloud import Cloud
from accel_lifecycle.model import condition_traits, marks
from accel_lifecycle.model.provider import Provider

_MARKS = marks.ABANDONED, marks.DRIVER


class Traces:
    def __init__(self, cloud: Cloud, root: Provider) -> None:
        self._cloud, self._root = cloud, root
        self._placement = cloud.placement_api

    def mark(self) -> str:
        """Return the host's mark. It has none unless this release's driver ran last."""
        stock, _ = self._placement.inventories(self._root)
        return next((each for each in _MARKS if each in stock), '')

    def replace_mark(self, mark: str) -> None:
        self._placement.define_classes([mark])
        for _ in drains.tries(self._root):
            stock, generation = self._placement.inventories(self._root)
            new = {c: each for c, each in stock.items() if c not in _MARKS}
            new[mark] = {'total': 1}
            if self._placement.set_inventories(self._root, new, generation) is not None:
                return

    def find(
        self, direct: Sequence[Provider], others: Sequence[Provider]
    ) -> tuple[str, ...]:
        """Return the names of what :meth:`remove` would remove."""
        ours = {t for p in others for t in marks.our_traits(self._placement.traits(p))}
        return *(each.name for each in direct), *sorted(ours)

    def remove(
        self, direct: Sequence[Provider], others: Sequence[Provider]
    ) -> tuple[str, ...]:
        """Delete the direct providers and our traits on the others, and name those."""
        for provider in direct:
            if not self._placement.delete(provider):
                raise errors.CloudError(
                    f'A server has just got {provider.name}. Run the command again.'
                )
        ours = {trait for provider in others for trait in self._strip(provider)}
        return *(each.name for each in direct), *sorted(ours)

    def drop_names(self) -> None:
        """Delete the names of our traits and marks that no provider has any more.

        One that a flavor names stays, since Placement refuses to forbid an unknown one.
        """
        flavors = self._cloud.flavors()
        named = {key.partition(':')[2] for f in flavors for key in f['extra_specs']}
        unused = self._placement.unused_traits('CUSTOM_ACCEL_')
        for trait in sorted(marks.our_traits(unused) - named):
            self._placement.drop_trait(trait)
        for mark in _MARKS:
            self._placement.drop_class(mark)

    def _strip(self, provider: Provider) -> Collection[str]:
        for _ in drains.tries(provider):
            stock, generation = self._placement.inventories(provider)
            has = self._placement.traits(provider)
            if not (ours := marks.our_traits(has)):
                break
            causes = {each.cause for each in condition_traits.in_traits(has)}
            is_closed = any(each['reserved'] for each in stock.values())
            # Nova opens its own providers in its next report. Cyborg never does.
            if provider.is_cyborgs and is_closed and causes == {marks.LEAVING}:
                opened = {c: each | {'reserved': 0} for c, each in stock.items()}
                self._placement.set_inventories(provider, opened, generation)
            elif (
                self._placement.set_traits(provider, has - ours, generation, has)
                is not None
            ):
                break
        return ours
