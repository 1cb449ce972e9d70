import argparse
from collections.abc import Iterator
import logging
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cli import config, prose
from accel_lifecycle.cloud.clients import HOW_TO_NAME
from accel_lifecycle.cloud.cyborg import Cyborg
from accel_lifecycle.cloud.service import Service
from accel_lifecycle.conf import files
from accel_lifecycle.conf.files import ServiceOptions
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.host import mdev
from accel_lifecycle.inventory.reclaimable import Forecast, Outcome, Row

LOG = logging.getLogger(__name__)


class Reclaim(prose.ProseLister):
    """Hand mdevs from before the install to nova-compute, to be removed.

    An idle mdev goes at the next periodic task, and one that is in use goes with
    its guest. This command only leaves a request, and touches no device.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        which = parser.add_mutually_exclusive_group(required=True)
        which.add_argument(
            'mdevs',
            nargs='*',
            default=[],
            type=_uuid,
            metavar='UUID',
            help="The UUID of an mdev, or of an mdev's definition.",
        )
        which.add_argument(
            '--all',
            action='store_true',
            help="Every mdev on a card that device_spec or Nova's [devices] selects.",
        )
        parser.add_argument(
            '--dry-run',
            action='store_true',
            help='Show what would happen, and leave no request.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, Row._fields)
        settings = config.load(self.app.options.config_file)
        given = files.find(self.app.options.config_file).cyborg
        paths = given or files.usual(files.CYBORG)
        forecast = Forecast(
            settings,
            ServiceOptions(paths),
            lambda: self._handles(settings, bool(paths)),
        )
        named = list(dict.fromkeys(parsed_args.mdevs))
        self._rows = [forecast.row(name) for name in named or forecast.foreign()]
        if named and any(row.outcome is Outcome.REFUSE for row in self._rows):
            self.status = 1
            self._verdict = 'No request was left. Name only what can be reclaimed.'
        else:
            self._verdict = forecast.submit(self._rows, dry_run=parsed_args.dry_run)
        return Row._fields, self._rows

    def prose(self) -> Iterator[str]:
        for row in self._rows:
            yield self.wrap(
                f'{row.mdev}  {row.parent}  {row.type}', f'{row.outcome:8}', 10
            )
            yield self.wrap(row.reason, ' ' * 8, 10)
        if self._rows:
            yield ''
        yield from self.asides()

    def asides(self) -> Iterator[str]:
        yield self.wrap(self._verdict, margin=2)

    def _handles(self, settings: Settings, has_cyborg: bool) -> set[str] | None:
        try:
            if cloud := config.connect(self.app):
                timeout = settings.request_timeout
                cyborg = Cyborg(Service('Cyborg', lambda: cloud.accelerator, timeout))
                return {r.arq.handle.uuid for r in cyborg.all_arqs() if r.arq.handle}
            if settings.specs_of('cyborg') or has_cyborg:
                LOG.warning("Not checked: Cyborg's ARQs. %s", HOW_TO_NAME)
        except errors.CloudError as error:
            LOG.warning("Not checked: Cyborg's ARQs. %s", error)
        return None


def _uuid(text: str) -> str:
    """Return the UUID in a name, which may be in capitals or libvirt's spelling."""
    name = text.strip().lower()
    if name.startswith('mdev_'):
        name = name.removeprefix('mdev_')[:36].replace('_', '-')
    if not mdev.is_uuid(name):
        raise argparse.ArgumentTypeError(
            f'{text!r} is not the UUID of an mdev. "--all --dry-run" lists them.'
        )
    return name
