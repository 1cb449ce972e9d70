"""The command itself. ``--help`` imports this, so Nova is imported only to run."""

import argparse
from collections.abc import Callable
from importlib import metadata
import logging
from typing import TextIO
import warnings

from cliff import command

from accel_lifecycle.sim.demo import interruption

_NOVA_RELEASE = '34'
_INSTALL = "Install them with: pip install 'accel-lifecycle[demo]'"


class Demo(command.Command):
    """Play the lifecycle on real Nova, Cyborg and Placement, with simulated cards.

    The exit status is 0 only if nothing is left behind.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--stock',
            action='store_true',
            help="Play the first part with Nova's own driver, to see what that leaves.",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        out = self.app.stdout
        try:
            with interruption.Signals() as signals:
                _check_installed()
                print('Starting Nova, Cyborg and Placement ...', file=out, flush=True)
                play = _load()
                signals.defer()
                return 0 if play(out, parsed_args.stock, signals.check) else 1
        except interruption.Interrupted as interrupted:
            print('\nInterrupted.', file=self.app.stderr)
            return interrupted.exit_status


def _check_installed() -> None:
    try:
        nova, *_ = (
            metadata.version(name)
            for name in ('nova', 'openstack-cyborg', 'openstack-placement')
        )
    except metadata.PackageNotFoundError as error:
        raise _lacking(f'{error.name} is not installed') from None
    if nova.partition('.')[0] != _NOVA_RELEASE:
        raise _lacking(f'this is Nova {nova}, so use a virtual environment of its own')


def _load() -> Callable[[TextIO, bool, Callable[[], None]], bool]:
    logging.disable()
    try:
        with warnings.catch_warnings(action='ignore'):
            from accel_lifecycle.sim.demo import script
    except ModuleNotFoundError as error:
        raise _lacking(f'{error.name} is not installed') from None
    finally:
        logging.disable(logging.NOTSET)
    return script.play


def _lacking(reason: str) -> Exception:
    return RuntimeError(
        f'The demo needs Nova {_NOVA_RELEASE}, Cyborg, Placement and their test tools, '
        f'but {reason}. {_INSTALL}'
    )
