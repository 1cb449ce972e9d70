"""``accel-lifecycle adopt``"""

import argparse
from collections.abc import Iterator, Sequence
import os
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cli import abandon, config, prose, query, text
from accel_lifecycle.cli.adopt_config import Translation
from accel_lifecycle.conf import files
from accel_lifecycle.model import wording

COLUMNS = ('kind', 'item', 'name', 'outcome', 'detail', 'commands')

_NO_CARDS = (
    "Nova's [pci] and [devices] have no accelerator here, and no cloud is named. Use "
    'discover for other cards, or give --os-cloud for the plan.'
)
_NO_FILES = (
    "No cloud is named. Give --os-cloud for the plan. For a host's config, run this "
    "there with no HOST, as a user who can read Nova's files."
)
_OF_LIMITS = (
    "Nova counts each class separately, so the limits of a pool's sizes begin at 0. "
    'Raise the limits of the sizes that you offer, and lower class:VGPU to match. A '
    'server with an alias counts only under its old class, until it is resized.'
)
_HEADINGS = {
    'wait': 'Deal with these before you convert their hosts',
    'stranded': 'Shelved, and would be stranded',
    'resize': 'These will need a resize, which reboots them',
}


class Adopt(query.Query):
    """Take over Nova's own vGPUs and passthrough. This changes nothing.

    On a host whose Nova has accelerators, print the config that replaces its lines.
    Anywhere else, or with HOST, print the plan for servers, flavors and limits.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            'host', nargs='?', metavar='HOST', help='Print the plan for this host.'
        )

    def files(self) -> Sequence[str]:
        """Return Nova's files, which need not name our driver yet."""
        usual = [p for each in config.DEFAULT_FILES[:1] for p in files.usual(each)]
        is_readable = all(os.access(path, os.R_OK) for path in usual)
        return self.app.options.config_file or (usual if is_readable else [])

    def run(self, parsed_args: argparse.Namespace) -> int:
        paths = () if parsed_args.host else self.files()
        found = Translation(paths) if paths else None
        if found and found.has_cards:
            if parsed_args.formatter != 'table' or parsed_args.columns:
                raise errors.ConfigError(
                    'On a host, adopt prints a config file. Leave out -f and -c, or '
                    'give HOST for the plan.'
                )
            self.app.stdout.writelines(f'{line}\n' for line in found.lines())
            return 0
        staying = list(found.staying()) if found else []
        if not self.connect():
            if staying:
                raise errors.DeviceError(
                    f'No card can be taken over. {" ".join(staying)}'
                )
            raise errors.ConfigError(_NO_CARDS if found else _NO_FILES)
        self.app.stderr.writelines(f'{self.wrap(each)}\n' for each in staying)
        return super().run(parsed_args)

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        prose.check_columns(parsed_args, COLUMNS)
        with self.inspector() as inspector:
            self._found = found = inspector.adopt(parsed_args.host)
        self.unchecked = found.unchecked
        self.status = int(any(each.failed for each in found.unchecked))
        return COLUMNS, [
            *(('host', name, '', 'convert', '', []) for name in found.hosts),
            *(
                ('server', s.server, s.server_name, s.outcome, s.detail, [])
                for s in found.servers
            ),
            *(('flavor', name, name, 'keeps', '', []) for name in found.kept),
            *(
                (
                    'limit',
                    f'class:{m.resource_class}',
                    m.project,
                    'create',
                    '',
                    [m.command],
                )
                for m in found.limits
            ),
            *(
                ('flavor', f.replaces, f.name, 'create', f.detail, f.commands)
                for f in found.flavors
            ),
        ]

    def prose(self) -> Iterator[str]:
        found, bold = self._found, self.style.bold
        if found.hosts:
            yield bold('Hosts to convert')
            yield self.wrap(', '.join(found.hosts), '  ')
            yield self.wrap('Run "accel-lifecycle adopt" on each for its config.', '  ')
        else:
            yield "No host is left to convert, as far as Nova's API shows."
        count = sum(each.outcome == 'keeps' for each in found.servers)
        if count or found.kept:
            yield bold('\nWhat keeps working')
            names = ', '.join(map(repr, found.kept))
            yield self.wrap(f'{wording.count(count, "server")} with vGPUs', '  ')
            yield from [
                self.wrap(f'These flavors, and their quota: {names}', '  ')
            ] * bool(names)
        for outcome, heading in _HEADINGS.items():
            if servers := [each for each in found.servers if each.outcome == outcome]:
                yield bold(f'\n{heading}')
                yield from (self.wrap(abandon.words_of(each), '  ') for each in servers)
        if found.limits:
            yield bold('\nLimits to create, before any flavor of their classes')
            yield self.wrap(_OF_LIMITS, '  ')
            yield from (self._command(each.command) for each in found.limits)
        if found.flavors:
            yield bold('\nFlavors to create')
        for flavor in found.flavors:
            yield self.wrap(f'In place of {flavor.replaces!r}. {flavor.detail}', '  ')
            yield from map(self._command, flavor.commands)
        yield ''
        yield from self.unchecked_lines()

    def _command(self, command: str) -> str:
        """Return the command on one line, so that it can be copied."""
        return f'    {self.style.encodable(text.line(command))}'
