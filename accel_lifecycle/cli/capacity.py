import argparse
from collections.abc import Iterator
import itertools
from typing import Any

from accel_lifecycle import api
from accel_lifecycle.cli import query, text

COLUMNS = query.columns(api.Room)


class Capacity(query.Query):
    """Show how many more of each size and flavor can start."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            '--by',
            choices=['zone', 'host'],
            default='zone',
            help='Add up each availability zone, which is the default, or each host.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        with self.inspector() as inspector:
            found = inspector.capacity(by_host=parsed_args.by == 'host')
        self._rooms, self.unchecked = found.rooms, found.unchecked
        return COLUMNS, [query.fields(room, COLUMNS) for room in found.rooms]

    def prose(self) -> Iterator[str]:
        for (zone, host), rooms in itertools.groupby(
            self._rooms, lambda r: (r.zone, r.host)
        ):
            yield self.style.bold(text.line(host or f'Zone {zone or "unknown"}'))
            rows = [
                (r.free, '*' * r.competes, r.kind, r.name, r.owner, ', '.join(r.models))
                for r in rooms
            ]
            yield from self.table(
                [('free', '', 'kind', 'name', 'owner', 'model'), *rows], '  '
            )
            yield ''
        yield self.wrap(
            'Each figure holds if nothing else starts. Hosts that are down or '
            'disabled, and cards that are held back, do not count.'
            if self._rooms
            else 'No accelerators were found.',
            margin=0,
        )
        if any(room.competes for room in self._rooms):
            yield '* The sizes of a pool compete for its cards, so do not add them up.'
        yield from self.unchecked_lines()
