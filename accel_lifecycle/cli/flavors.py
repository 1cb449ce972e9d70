import argparse
from collections.abc import Iterator
from typing import Any

from accel_lifecycle import api, errors
from accel_lifecycle.cli import prose, query

COLUMNS = query.columns(api.Proposal)

_SIZES = {
    'vcpus': (4, 'vCPUs for each of its GPUs or other devices'),
    'ram': (8192, 'memory in MiB for each of its GPUs or other devices'),
    'disk': (40, 'disk in GiB'),
}


class Flavors(query.Query):
    """Propose a flavor for each vGPU size and number of cards, or create them.

    The exit status is 1 if a missing flavor cannot be created.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            '--create',
            action='store_true',
            help='Create the missing flavors, which are public, and any device '
            'profiles that they need. Nothing that exists is changed.',
        )
        parser.add_argument(
            '--private',
            action='store_true',
            help='Let only your own project see them, to try new cards. Their names '
            'end with -private.',
        )
        for name, (default, meaning) in _SIZES.items():
            parser.add_argument(
                f'--{name}',
                type=int,
                metavar='N',
                help=f"A new flavor's {meaning}. The default is {default}.",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        given = {n: v for n in _SIZES if (v := getattr(parsed_args, n)) is not None}
        if parsed_args.private:
            given['private'] = True
        if given and not parsed_args.create:
            raise errors.ConfigError(
                f'--{min(given)} is for new flavors. Add --create.'
            )
        with self.inspector() as inspector:
            if parsed_args.create:
                found = inspector.create_flavors(**given)
            else:
                found = inspector.flavors()
        self._found = found
        self.status = int(any(each.detail for each in found))
        return COLUMNS, [query.fields(each, COLUMNS) for each in found]

    def prose(self) -> Iterator[str]:
        for each in self._found:
            yield self.style.bold(self.wrap(f'{each.name}: {each.outcome}'))
            if each.detail:
                yield self.style.warn(self.wrap(each.detail, '  ', 2))
            for key, value in each.extra_specs.items():
                yield self.wrap(f'{key}={value}', '  ')
        if not self._found:
            yield self.wrap(
                'Placement has no card. Run "accel-lifecycle discover" on a host, or '
                '"accel-lifecycle doctor" if it has a device_spec already.',
                margin=0,
            )
        elif any(each.outcome == 'missing' for each in self._found):
            yield '\nAdd --create to make the missing flavors.'
