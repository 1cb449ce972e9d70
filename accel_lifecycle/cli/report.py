import argparse
import json
import logging

from cliff import command

from accel_lifecycle import errors
from accel_lifecycle.cli import config
from accel_lifecycle.conf import files
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.report import document

LOG = logging.getLogger(__name__)


class Report(command.Command):
    """Describe this host's cards in JSON, to be sent with a bug report.

    It has no secret, serial number, host name or tenant's text. It changes nothing.
    """

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        given = self.app.options.config_file
        try:
            paths = given or config.default_files()
            settings = Settings.load(files.parse(paths))
        except errors.ConfigError as error:
            LOG.warning('The report leaves out the config. %s', error)
            paths, settings = [], Settings.load(files.parse([]))
        found = document.collect(settings, given, has_config=bool(paths))
        self.app.stdout.write(json.dumps(found, indent=1) + '\n')
        return 0
