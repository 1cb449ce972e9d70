import argparse
from collections.abc import Iterator
from typing import Any

from accel_lifecycle import api, errors
from accel_lifecycle.cli import folding, prose, query, text
from accel_lifecycle.cloud.clients import HOW_TO_NAME

COLUMNS = ('key', 'value')


class Flavor(query.Query):
    """Print the extra specs of a movable flavor for a device profile, or set them."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument('profile', metavar='PROFILE', help='A name or a UUID.')
        parser.add_argument(
            '--set',
            dest='flavor',
            metavar='FLAVOR',
            help='Set the extra specs on this flavor, in place of its earlier device '
            'profile, and print all of its extra specs. Existing servers do not '
            'change.',
        )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        cloud = self.connect()
        if cloud is None:
            raise errors.ConfigError(f'No cloud is named. {HOW_TO_NAME}')
        profile, flavor = parsed_args.profile, parsed_args.flavor
        if flavor is None:
            self._specs = api.movable_specs(cloud, profile)
        else:
            self._specs = api.make_movable(cloud, profile, flavor)
        return COLUMNS, list(self._specs.items())

    def prose(self) -> Iterator[str]:
        """Yield the lines. They stay whole for a script, and fold on a terminal."""
        for key, value in self._specs.items():
            spec = f'{key}={value}'
            line = self.style.encodable(text.line(spec))
            is_whole = folding.fits(line) or not self.app.stdout.isatty()
            yield line if is_whole else self.wrap(repr(spec))
