import argparse
from collections.abc import Iterator, Sequence
import itertools
from typing import Any

from accel_lifecycle import api
from accel_lifecycle.cli import query, text
from accel_lifecycle.model import wording

COLUMNS = query.columns(api.Holder)


class Who(query.Query):
    """Show who holds each device: servers, migrations, and foreign vGPUs."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            'subject',
            nargs='?',
            metavar='DEVICE|SERVER|HOST|PROJECT',
            help="Only the holders of this. A device is a PCI address, a provider's "
            'name, or the UUID of an mdev or an ARQ.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        with self.inspector() as inspector:
            found = inspector.who(parsed_args.subject)
        self._holders, self.unchecked = found.holders, found.unchecked
        return COLUMNS, [query.fields(holder, COLUMNS) for holder in found.holders]

    def prose(self) -> Iterator[str]:
        for where, holders in itertools.groupby(self._holders, card_of):
            yield self.style.bold(text.line(where))
            for holder in holders:
                yield from self._holder(holder)
            yield ''
        notable = sum(bool(holder.note) for holder in self._holders)
        total = wording.count(len(self._holders), 'holder')
        if notable:
            yield f'{total}, {notable} worth a look (!).'
        else:
            yield f'{total}.' if self._holders else 'No holders were found.'
        yield from self.unchecked_lines()

    def _holder(self, holder: api.Holder) -> Iterator[str]:
        title = f'{name_of(holder)}  {holder.state}'
        if holder.note:
            yield self.style.warn(self.wrap(f'{title}: {holder.note}', '! ', 6))
        else:
            yield self.wrap(title, '  ', 6)
        details: dict[str, Sequence[str]] = {
            'server': [holder.server] if holder.server_name else [],
            'project': [
                f'{holder.project_name!r} ({holder.project})'
                if holder.project_name
                else holder.project
            ],
            'card': [holder.cause],
            'alias': [holder.pci_alias],
            'amount': [str(holder.amount)] if holder.amount > 1 else [],
            'ARQ': holder.arqs,
            'migration': [holder.migration],
            'device': holder.devices if holder.server else [],
            'process': holder.processes,
        }
        for label, values in details.items():
            for value in filter(None, values):
                yield self.wrap(value, f'    {label:<10}', 14)


def name_of(holder: api.Holder) -> str:
    """Return a holder's name, quoted so that a tenant cannot forge output with it."""
    if holder.server_name:
        return repr(holder.server_name)
    return holder.server or ', '.join(holder.devices)


def card_of(holder: api.Holder) -> str:
    return f'{holder.host} {holder.address}'.strip()
