"""The command itself. ``--help`` imports this, so Nova is imported only to run."""

import argparse
import importlib
from importlib import metadata, util
import logging
import types
import warnings

from cliff import command

from accel_lifecycle.sim.demo import interruption

_NOVA_RELEASE = '34'
_INSTALL = "Install them with: pip install 'accel-lifecycle[demo]'"
_NO_HORIZON = "Horizon is missing. Run: pip install 'accel-lifecycle[demo,dashboard]'"


class Demo(command.Command):
    """Run a demo on real Nova, Cyborg and Placement, with simulated cards.

    The exit status is 0 only if nothing is left behind.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        kind = parser.add_mutually_exclusive_group()
        kind.add_argument(
            '--keep',
            action='store_true',
            help='Instead, fill the cloud with servers and leave it running until '
            'Ctrl-C, to try the other commands on.',
        )
        kind.add_argument(
            '--dashboard',
            action='store_true',
            help='As --keep, with Horizon and our panel as well.',
        )
        kind.add_argument(
            '--stock',
            action='store_true',
            help="Play one part with Nova's own driver, to see what that leaves.",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        out = self.app.stdout
        try:
            with interruption.Signals() as signals:
                _check_installed()
                if parsed_args.dashboard and not util.find_spec('openstack_dashboard'):
                    raise RuntimeError(_NO_HORIZON)
                keeps = parsed_args.keep or parsed_args.dashboard
                print('Starting Nova, Cyborg and Placement ...', file=out, flush=True)
                scenes = _load('playground' if keeps else 'script')
                signals.defer()
                if keeps:
                    scenes.keep(out, signals.check, parsed_args.dashboard)
                    return 0
                return 0 if scenes.play(out, parsed_args.stock, signals.check) else 1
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


def _load(name: str) -> types.ModuleType:
    logging.disable()
    try:
        with warnings.catch_warnings(action='ignore'):
            return importlib.import_module(f'{__package__}.{name}')
    except ModuleNotFoundError as error:
        raise _lacking(f'{error.name} is not installed') from None
    finally:
        logging.disable(logging.NOTSET)


def _lacking(reason: str) -> Exception:
    return RuntimeError(
        f'The demo needs Nova {_NOVA_RELEASE}, Cyborg, Placement and their test tools, '
        f'but {reason}. {_INSTALL}'
    )
