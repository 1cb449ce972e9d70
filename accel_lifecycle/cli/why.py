import argparse
from collections.abc import Iterator
from typing import Any

from accel_lifecycle import api
from accel_lifecycle.cli import query, who

COLUMNS = ('part', 'code', 'server', 'detail')

# In a large cloud, the rest are for "who", "audit" and the other formats.
_SHOWN = 12


class Why(query.Query):
    """Explain why a flavor, a profile or a server finds no device, or failed."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            'subject', metavar='FLAVOR|PROFILE|SERVER', help='A name or an id.'
        )
        parser.add_argument(
            '--kind',
            choices=['flavor', 'profile', 'server'],
            help='What the name refers to. By default, each kind is tried in this '
            'order.',
        )
        parser.add_argument(
            '--project',
            metavar='PROJECT',
            help="Check this project's unified limits. For a server, its own project's "
            'by default.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        with self.inspector() as inspector:
            found = self._found = inspector.why(
                parsed_args.subject, kind=parsed_args.kind, project=parsed_args.project
            )
        self.unchecked = found.unchecked
        return COLUMNS, [
            ('subject', '', '', found.subject),
            *(('need', '', '', need) for need in found.needs),
            *(('reason', each.code, '', each.message) for each in found.reasons),
            *(('holder', h.state, h.server, _holder(h)) for h in found.holders),
            *(('finding', f.code, f.server, f.message) for f in found.findings),
            ('verdict', found.verdict, '', found.next_step),
        ]

    def prose(self) -> Iterator[str]:
        found, style = self._found, self.style
        yield style.bold(self.wrap(found.subject[:1].upper() + found.subject[1:]))
        for need in found.needs:
            yield self.wrap(need, '  needs ', 8)

        if found.reasons:
            yield ''
        for reason in found.reasons:
            yield self.wrap(f'{reason.message} [{reason.code}]')

        if found.holders:
            yield '\nHolders:'
        for holder in sorted(found.holders, key=lambda h: not h.note)[:_SHOWN]:
            if holder.note:
                yield style.warn(self.wrap(_holder(holder), '! '))
            else:
                yield self.wrap(_holder(holder), '  ')
        yield from _rest(len(found.holders), 'who')

        if found.findings:
            yield '\nFindings:'
        for finding in sorted(found.findings, key=lambda f: not f.leak)[:_SHOWN]:
            where = finding.card or finding.host
            words = f'{where}{where and ": "}{finding.message} [{finding.code}]'
            yield style.bad(self.wrap(words, '! '))
        yield from _rest(len(found.findings), 'audit')

        yield ''
        yield from self.unchecked_lines()
        paint = {'leak': style.bad, 'no leak': style.good}.get(
            found.verdict, style.warn
        )
        yield paint(f'\nVerdict: {found.verdict}.')
        yield self.wrap(found.next_step, 'Next: ', 6)


def _holder(holder: api.Holder) -> str:
    words = f'{who.name_of(holder)}  {holder.state}  on {who.card_of(holder)}'
    return f'{words}: {holder.note}' if holder.note else words


def _rest(total: int, command: str) -> Iterator[str]:
    if total > _SHOWN:
        yield f'  and {total - _SHOWN} more, which "{command}" lists'
