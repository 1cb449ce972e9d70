import argparse
import collections
from collections.abc import Iterator, Sequence
from typing import Any

from accel_lifecycle import api, errors
from accel_lifecycle.cli import prose, query, text
from accel_lifecycle.model import wording

COLUMNS = ('kind', 'host', 'item', 'name', 'outcome', 'method', 'destination', 'detail')

_OF_A_MOVE = 'server', 'server_name', *COLUMNS[4:]
_INTERRUPTED = 130
_OUTCOMES = {'planned': 'would be drained', 'trial': 'was not drained'}
_TOTALS = (
    ('moved', 'moved'),
    ('planned', 'can move'),
    ('uncertain', 'uncertain'),
    ('gone', 'gone meanwhile'),
    ('stays', 'cannot move'),
)


class _OnCards(query.Query):
    orders: Sequence[api.Order] = ()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument('host', metavar='HOST', help='The compute host.')
        parser.add_argument(
            'address',
            nargs='?',
            metavar='ADDRESS',
            help="Only the card with this PCI address. A provider's name means all "
            'cards of its bundle.',
        )

    def order_rows(self) -> list[tuple[str, ...]]:
        self.status = int(any(each.outcome == 'failed' for each in self.orders))
        return [
            ('card', o.host, o.address, o.card, o.outcome, '', '', o.detail)
            for o in self.orders
        ]

    def prose(self) -> Iterator[str]:
        for each in self.orders:
            outcome = _OUTCOMES.get(each.outcome, each.outcome)
            line = self.wrap(f'{each.host} {each.address}: {outcome}. {each.detail}')
            yield self.style.bad(line) if each.outcome == 'failed' else line


class Undrain(_OnCards):
    """Put drained cards back into service.

    This also ends the pause of a faulty card, which is offered again if its host
    finds it healthy.
    """

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        with self.inspector() as inspector:
            self.orders = inspector.undrain(parsed_args.host, parsed_args.address)
        return COLUMNS, self.order_rows()


class Drain(_OnCards):
    """Keep new guests off a host's cards, and with --move empty them.

    The exit status is 1 if a card could not be drained, or a server could not move.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            '--reason',
            required=True,
            metavar='TEXT',
            help='The reason that status shows, up to 100 bytes.',
        )
        parser.add_argument(
            '--replace',
            action='store_true',
            help='Replace the reason of a card that is already drained.',
        )
        parser.add_argument(
            '--move',
            action='store_true',
            help='Live-migrate their servers, one after another.',
        )
        parser.add_argument(
            '--cold',
            action='store_true',
            help='With --move, cold-migrate and confirm the servers that cannot move '
            'live. That reboots them. It also confirms an earlier cold migration off '
            'the cards, but never a resize.',
        )
        parser.add_argument(
            '--dry-run',
            action='store_true',
            help='Change nothing, and say whether and where each server can move.',
        )
        parser.add_argument(
            '--timeout',
            type=float,
            default=3600,
            metavar='SECONDS',
            help='How long to wait for each move. The default is %(default)s.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        args, target = parsed_args, (parsed_args.host, parsed_args.address)
        if args.cold and not (args.move or args.dry_run):
            raise errors.ConfigError('--cold says how to move servers. Add --move.')
        self._moves: list[api.Move] = []
        self._is_moving = False
        with self.inspector(quiet=args.move) as inspector:
            # This checks its arguments now, and moves nothing until it is read.
            moves = inspector.move(
                *target, cold=args.cold, dry_run=args.dry_run, timeout=args.timeout
            )
            self.orders = inspector.drain(
                *target, reason=args.reason, dry_run=args.dry_run, replace=args.replace
            )
            rows = self.order_rows()
            if (args.move or args.dry_run) and not self.status:
                self._follow(moves)
        for move in self._moves:
            rows.append(('server', args.host, *query.fields(move, _OF_A_MOVE)))
        return COLUMNS, rows

    def prose(self) -> Iterator[str]:
        yield from super().prose()
        if not self._is_moving:
            return
        yield ''
        left = [each for each in self._moves if each.outcome == 'stays']
        for each in sorted(self._moves, key=lambda each: each in left):
            line = self.wrap(_words(each), '! ' if each in left else '  ')
            yield self.style.warn(line) if each in left else line
        if self.status == _INTERRUPTED:
            yield self.wrap(
                'Interrupted. The cards stay drained, and a move that has begun goes '
                'on. Run the command again to continue.'
            )
        else:
            yield self.wrap(_summary(self._moves), margin=0)

    def _follow(self, moves: Iterator[api.Move]) -> None:
        self._is_moving = True
        try:
            for move in moves:
                if move.outcome != 'moving':
                    self._moves.append(move)
                    self.status |= move.outcome == 'stays'
                if (
                    move.outcome in ('moving', 'moved')
                    and self.app.options.verbose_level
                ):
                    print(text.line(_words(move)), file=self.app.stderr, flush=True)
        except KeyboardInterrupt:
            self.status = _INTERRUPTED


def _summary(moves: Sequence[api.Move]) -> str:
    counts = collections.Counter[str](move.outcome for move in moves)
    parts = [f'{counts[name]} {words}' for name, words in _TOTALS if counts[name]]
    total = wording.count(len(moves), 'server')
    return f'{total}: {", ".join(parts)}.' if moves else 'No server has to move.'


def _words(move: api.Move) -> str:
    manner = f' ({move.method})' if move.method else ''
    return (
        f'{move.server_name!r} ({move.server}) '
        + {
            'moving': f'is moving{manner}.',
            'moved': f'has moved to {move.destination or "no host"}{manner}.',
            'gone': f'is gone. {move.detail}',
            'planned': f'can move to {move.destination}{manner}. {move.detail}',
            'uncertain': f'may be able to move to {move.destination}. {move.detail}',
            'stays': f'stays. {move.detail}',
        }[move.outcome]
    ).strip()
