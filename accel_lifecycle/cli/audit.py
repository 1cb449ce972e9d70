import argparse
from collections.abc import Iterator
import logging
from typing import Any

from accel_lifecycle import api
from accel_lifecycle.cli import prose, query, text
from accel_lifecycle.model import wording

LOG = logging.getLogger(__name__)

CLEAN, FINDINGS, INCOMPLETE = range(3)
COLUMNS = (
    'code',
    'host',
    'card',
    'server',
    'item',
    'leak',
    'fixable',
    'message',
    'next_step',
)


class Audit(query.Query):
    """Compare Nova, Cyborg, Placement and this host, and list where they disagree.

    The exit status is 0 if no finding remains, 1 if some do, and 2 if a source could
    not be checked.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument('host', nargs='?', metavar='HOST', help='Only this host.')
        parser.add_argument(
            '--fix',
            action='store_true',
            help='Delete the ARQs and allocations that no server can need. A bound ARQ '
            'needs the service role as well as admin.',
        )
        parser.add_argument(
            '--host-is-gone',
            action='append',
            default=[],
            metavar='HOST',
            help='This host will never return, so --fix may delete its providers, and '
            'the ARQs and allocations that it has left. May be repeated.',
        )
        parser.add_argument(
            '--min-age',
            type=float,
            default=600,
            metavar='SECONDS',
            help='Never delete anything younger than this, since it may belong to an '
            'operation in progress. The default is %(default)s.',
        )

    def run(self, parsed_args: argparse.Namespace) -> int:
        try:
            return super().run(parsed_args)
        except BrokenPipeError:
            raise
        except Exception as error:
            # cliff would exit with 1, which here means findings.
            LOG.error(error, exc_info=self.app.options.debug)
            return INCOMPLETE

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        columns = (*COLUMNS, 'outcome', 'detail') if parsed_args.fix else COLUMNS
        prose.check_columns(parsed_args, columns)
        limits = {'min_age': parsed_args.min_age, 'gone': parsed_args.host_is_gone}
        with self.inspector() as inspector:
            found = inspector.audit(parsed_args.host, **limits)
        self._findings, self.unchecked = found.findings, found.unchecked
        self._repairs: dict[api.Finding, api.Repair] = {}
        if parsed_args.fix:
            self._fix(found, limits)

        left = [each for each in found.findings if not self._is_over(each)]
        self.status = INCOMPLETE if not found.complete else FINDINGS if left else CLEAN
        rows = [query.fields(finding, COLUMNS) for finding in found.findings]
        if parsed_args.fix:
            for row, finding in zip(rows, found.findings, strict=True):
                repair = self._repairs.get(finding)
                row += (repair.outcome, repair.detail) if repair else ('', '')
        return columns, rows

    def prose(self) -> Iterator[str]:
        style = self.style
        for finding in self._findings:
            where = finding.card or finding.host
            title = text.line(f'{finding.code} on {where}' if where else finding.code)
            yield style.bad(title) if finding.leak else style.warn(title)
            yield self.wrap(finding.message, '  ')
            if repair := self._repairs.get(finding):
                words = f'{repair.outcome.capitalize()}. {repair.detail}'
            else:
                words = f'{"Spared" if finding.spared else "Next"}: {finding.next_step}'
            yield self.wrap(words, '  ')
            yield ''
        yield from self.unchecked_lines()
        yield self._summary()

    def _fix(self, found: api.Audit, limits: dict[str, Any]) -> None:
        """Print the plan on standard error, and then carry it out."""
        planned = dict.fromkeys(_plan(f) for f in found.findings if f.fixable)
        lines = [f'  {line}' for line in planned] or ['  Nothing is safe to delete.']
        if found.findings:
            print('Plan:', *map(text.line, lines), '', sep='\n', file=self.app.stderr)
            self.app.stderr.flush()
        if planned:
            with self.inspector() as inspector:
                repairs = inspector.fix(found, **limits)
            self._repairs = {repair.finding: repair for repair in repairs}

    def _is_over(self, finding: api.Finding) -> bool:
        repair = self._repairs.get(finding)
        return repair is not None and repair.outcome in ('deleted', 'resolved')

    def _summary(self) -> str:
        total = wording.count(len(self._findings), 'finding')
        if self._repairs:
            over = sum(map(self._is_over, self._findings))
            total += f': {over} fixed, {len(self._findings) - over} left'
        elif fixable := sum(finding.fixable for finding in self._findings):
            total += f', of which --fix would delete {fixable}'
        if self.status == INCOMPLETE:
            return self.style.warn(f'The audit is incomplete. So far, {total}.')
        return f'{total}.' if self._findings else self.style.good('No findings.')


def _plan(finding: api.Finding) -> str:
    if finding.code.endswith('-arq'):
        return f'Delete ARQ {finding.item}'
    if finding.code == 'orphan-provider':
        return f'Delete provider {finding.card}'
    if finding.code == 'misplaced-allocation':
        return f'Delete what {finding.item} is allocated on {finding.host}'
    return f'Delete all allocations of {finding.item}'
