"""``accel-lifecycle abandon``"""

import argparse
from collections.abc import Iterator
from typing import Any

from accel_lifecycle import api
from accel_lifecycle.cli import prose, query
from accel_lifecycle.model import wording

COLUMNS = ('kind', 'host', 'item', 'name', 'outcome', 'detail')

_HEADINGS = {
    'blocked': '{} is not abandoned yet.',
    'planned': '{} can be abandoned. The last steps would be:',
    'abandoned': '{} is abandoned. The last steps:',
    'cancelled': '{} stays with accel-lifecycle.',
}


class Abandon(query.Query):
    """Take a host's cards off offer, and give the host back to Nova's own driver.

    While a server still needs those cards, nothing is removed and the exit status is 1.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument('host', metavar='HOST', help='The compute host.')
        manner = parser.add_mutually_exclusive_group()
        manner.add_argument(
            '--dry-run',
            action='store_true',
            help='Change nothing, and say what is in the way or would be removed.',
        )
        manner.add_argument(
            '--cancel',
            action='store_true',
            help='Put the cards back on offer. The host must still run our driver.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        with self.inspector() as inspector:
            self._found = found = (
                inspector.cancel_abandon(parsed_args.host)
                if parsed_args.cancel
                else inspector.abandon(parsed_args.host, dry_run=parsed_args.dry_run)
            )
        self.unchecked, host = found.unchecked, found.host
        self.status = int(
            found.outcome == 'blocked'
            or (parsed_args.cancel and any(o.outcome == 'failed' for o in found.orders))
        )
        fate = 'planned' if parsed_args.dry_run else 'removed'
        return COLUMNS, [
            ('host', host, host, '', found.outcome, ''),
            *(
                ('card', host, o.address, o.card, o.outcome, o.detail)
                for o in found.orders
            ),
            *(
                ('server', host, s.server, s.server_name, s.outcome, s.detail)
                for s in found.servers
            ),
            *(('record', host, name, '', fate, '') for name in found.removed),
            *(('step', host, '', '', '', step) for step in found.steps),
        ]

    def prose(self) -> Iterator[str]:
        found = self._found
        for each in found.orders:
            outcome = 'would be drained' if each.outcome == 'planned' else each.outcome
            line = self.wrap(f'{each.host} {each.address}: {outcome}. {each.detail}')
            yield self.style.bad(line) if each.outcome == 'failed' else line
        if found.servers:
            count = wording.count(len(found.servers), 'server')
            yield f"\nNova's own driver could not start {count}:"
        for server in found.servers:
            yield self.style.warn(self.wrap(words_of(server), '! '))
        if found.removed:
            verb = 'Would remove' if found.outcome == 'planned' else 'Removed'
            yield self.wrap(f'{verb}: {_shortened(found.removed)}.')
        yield ''
        yield self.style.bold(self.wrap(_HEADINGS[found.outcome].format(found.host)))
        for number, step in enumerate(found.steps, 1):
            yield self.wrap(step, f'{number}. ', 3)
        if found.outcome == 'blocked' and any(
            o.outcome == 'drained' for o in found.orders
        ):
            yield self.wrap('Its cards stay off offer, unless you add --cancel.')
        yield from self.unchecked_lines()


def words_of(each: api.Impact) -> str:
    name = f'{each.server_name!r} ({each.server})' if each.server_name else each.server
    return f'{name} {each.state}. {each.detail}'


def _shortened(names: tuple[str, ...]) -> str:
    """Return the providers, and the number of traits, whose names can be very long."""
    providers = [each for each in names if not each.startswith('CUSTOM_')]
    count = len(names) - len(providers)
    return ', '.join([*providers, *[wording.count(count, 'trait')] * bool(count)])
