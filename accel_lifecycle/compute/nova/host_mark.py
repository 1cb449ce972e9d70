"""Marks the host as one that runs our driver, or keeps it abandoned."""

from collections.abc import Iterator
import contextlib
from typing import Any

from accel_lifecycle.cloud.placement import Placement
from accel_lifecycle.lifecycle.retries import logged
from accel_lifecycle.model import marks, traits
from accel_lifecycle.model.provider import Provider
from accel_lifecycle.state.conditions import Conditions


class HostMark:
    """Carries the mark from each of Nova's reports to the next, and so over a restart.

    Nova reports from a cache. It cannot write over a mark that it has not seen, since
    the provider's generation has changed.
    """

    def __init__(
        self, driver: Any, placement: Placement, conditions: Conditions
    ) -> None:
        self._driver, self._placement, self._conditions = driver, placement, conditions
        self._root = ''
        # Whether the host is abandoned, by Nova's cache and by Placement's last word.
        self._in_cache = self._in_placement = False

    @contextlib.contextmanager
    def reporting(self, tree: Any, node: str) -> Iterator[None]:
        """Add the mark to the report that is made meanwhile."""
        root = tree.data(node)
        self._root, self._in_cache = root.uuid, marks.ABANDONED in root.inventory
        # Only abandon takes these away, and only once no server is in its way.
        if not self._in_cache and root.traits.isdisjoint((marks.DRIVER, traits.HOST)):
            with logged('end the drain with which the host was abandoned'):
                self._come_back()
        try:
            yield
        finally:
            mark = marks.ABANDONED if self._in_cache else marks.DRIVER
            stock = tree.data(node).inventory | {mark: {'total': 1}}
            tree.update_inventory(node, stock)
        tree.add_traits(node, marks.DRIVER)
        for uuid in tree.get_provider_uuids(node) if self._in_cache else ():
            tree.remove_traits(uuid, *marks.our_traits(tree.data(uuid).traits))

    def _come_back(self) -> None:
        records = self._conditions.read().cards
        if left := [each.card for each in records if each.drain == marks.LEAVING]:
            self._conditions.update(left, drain='')

    def is_abandoned(self, root: str) -> bool:
        """Ask Placement whether the host with that provider is abandoned."""
        stock, _ = self._placement.inventories(Provider(root, '', root))
        self._in_placement = marks.ABANDONED in stock
        return self._in_placement

    def refresh(self) -> None:
        """Empty Nova's cache if its mark is old. Only an abandoned host asks."""
        is_in_doubt = self._root and (self._in_cache or self._in_placement)
        if is_in_doubt and self.is_abandoned(self._root) != self._in_cache:
            self._driver.virtapi.reportclient.clear_provider_cache()
