import argparse
import collections
from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import json
import os
import pathlib
from typing import Any

from accel_lifecycle import errors
from accel_lifecycle.cli import config, prose, query, text
from accel_lifecycle.conf import files, options, scheduler
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.inventory import suggestions
from accel_lifecycle.inventory.suggestions import Choice, Suggestion
from accel_lifecycle.model import wording
from accel_lifecycle.model.offer import Family
from accel_lifecycle.model.provider import Owner

_HIDDEN = 'spec', 'choices'
COLUMNS = (*(c for c in query.columns(Suggestion) if c not in _HIDDEN), 'proposed')

_DRIVER = 'accel_lifecycle.LibvirtDriver'
_CYBORG_DRIVERS = ', '.join(f'lifecycle_{each}_driver' for each in Family)
_USUAL_STATE = pathlib.Path(options.STATE_PATH)
_NOVAS_STATE = pathlib.Path('/var/lib/nova/accel-lifecycle')


class Discover(prose.ProseLister):
    """List this host's accelerators, or print a config file that offers them."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            '--config',
            action='store_true',
            help='Print only a config file for nova-compute that offers them.',
        )
        reader = parser.add_mutually_exclusive_group()
        reader.add_argument(
            '--cyborg',
            action='store_true',
            help='With --config, give the cards to Cyborg. The file is then for both '
            'nova-compute and cyborg-agent.',
        )
        reader.add_argument(
            '--scheduler',
            action='store_true',
            help="With --config, on nova-scheduler's host, print the lines that add "
            'our filter and weigher to those that it has.',
        )

    def run(self, parsed_args: argparse.Namespace) -> int:
        for flag in 'cyborg', 'scheduler':
            if getattr(parsed_args, flag) and not parsed_args.config:
                raise errors.ConfigError(
                    f'--{flag} works only with --config. Add --config.'
                )
        if parsed_args.config and (
            parsed_args.formatter != 'table' or parsed_args.columns
        ):
            raise errors.ConfigError(
                '--config prints a config file. Leave out -f and -c.'
            )
        if parsed_args.scheduler:
            return self._print_for_scheduler()
        paths = self.app.options.config_file or config.default_files()
        settings = Settings.load(files.parse(paths))
        owner: Owner = 'cyborg' if parsed_args.cyborg else 'nova'
        settings = dataclasses.replace(settings, state_path=state_path(settings, owner))
        self._cards = suggestions.find(settings, owner)
        if not parsed_args.config:
            return super().run(parsed_args)
        lines = [f'{line}\n' for line in _config(self._cards, owner, settings)]
        if all(each.spec is None for each in self._cards):
            why = ' '.join(_left_out(self._cards))
            if any(each.choices for each in self._cards):
                self.app.stderr.writelines([*lines, '\n'])
                why = (
                    'Save the lines above as the config file, and take the # off each '
                    'device_spec that is right for this host.'
                )
            if any(suggestions.NOVAS_OWN in each.obstacles for each in self._cards):
                raise errors.DeviceError(f'This host has no free accelerator. {why}')
            step = why or 'Run discover without --config to see what it has.'
            raise errors.DeviceError(f'This host has no accelerator to offer. {step}')
        self.app.stdout.writelines(lines)
        self.app.stderr.writelines(
            f'{text.line(each)}\n' for each in self._rivals(parsed_args.cyborg)
        )
        return 0

    def _print_for_scheduler(self) -> int:
        paths = self.app.options.config_file or files.usual(files.SCHEDULER)
        # This refuses a file that cannot be read, whose filters would be dropped.
        files.parse(paths)
        plugins = scheduler.Plugins.read(files.ServiceOptions(paths)).with_ours()
        self.app.stdout.writelines(f'{text.line(each)}\n' for each in plugins.lines())
        notes = [
            f'{each} Delete that line, or it may override this config.'
            for each in scheduler.rivals(paths)
        ]
        if not paths:
            notes.append(
                "/etc/nova has no nova.conf, so these are Nova's default filters and "
                'ours. To keep your own, give --config-file.'
            )
        self.app.stderr.writelines(f'{text.line(each)}\n' for each in notes)
        return 0

    def _rivals(self, cyborg: bool) -> Iterator[str]:
        """Report the files on a service's command line that win over a drop-in."""
        found = files.find(self.app.options.config_file or ())
        own = [(found.nova, 'default', 'compute_driver', _DRIVER)]
        own += [(found.cyborg, 'agent', 'enabled_drivers', _CYBORG_DRIVERS)] * cyborg
        for paths, section, option, value in own:
            for path in files.contradicting(paths, section, option, value):
                yield (
                    f'{path} sets another {option}, which may override this config. '
                    'Delete that line.'
                )

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        return COLUMNS, [
            [*query.fields(each, COLUMNS[:-1]), each.spec is not None]
            for each in self._cards
        ]

    def prose(self) -> Iterator[str]:
        for card in self._cards:
            node = '' if card.numa_node is None else f', NUMA node {card.numa_node}'
            yield self.style.bold(self.wrap(f'{card.address}  {card.name}{node}'))
            yield self.wrap(
                ', '.join(card.sizes) or 'not known yet', '  sizes         ', 16
            )
            yield self.wrap(', '.join(card.partitionings), '  partitioning  ', 16)
            for obstacle in card.obstacles:
                label = '  not offered   ' if card.spec is None else '  in the way    '
                yield self.style.warn(self.wrap(obstacle, label, 16))
            yield ''
        if any(card.choices and not card.spec for card in self._cards):
            yield self.wrap(
                'For lines that can offer the cards which were left out, run: '
                'accel-lifecycle discover --config'
            )
        if count := sum(each.spec is not None for each in self._cards):
            cards = wording.count(count, 'card')
            yield f'To offer {cards}, run: accel-lifecycle discover --config'
        if novas := sum(
            suggestions.NOVAS_OWN in each.obstacles for each in self._cards
        ):
            cards = wording.count(novas, 'card')
            yield f'To take {cards} over from Nova, run: accel-lifecycle adopt'
        elif not count:
            yield 'This host has no accelerator to offer.'


def preamble(settings: Settings, owner: Owner) -> Iterator[str]:
    """Yield the lines of a config file that come before its ``device_spec``."""
    yield '[DEFAULT]'
    yield f'compute_driver = {_DRIVER}'
    if owner == 'cyborg':
        yield '\n[agent]'
        yield f'enabled_drivers = {_CYBORG_DRIVERS}'
    yield f'\n[{options.GROUP}]'
    if settings.state_path != _USUAL_STATE:
        yield f'state_path = {settings.state_path}'.replace('$', '$$')


def _config(
    found: Sequence[Suggestion], owner: Owner, settings: Settings
) -> Iterator[str]:
    yield from preamble(settings, owner)
    said: set[str] = set()
    for cards, spec in suggestions.specs(found, owner, settings.sysfs_root):
        yield comment(f'{cards[0].name} at {", ".join(card.address for card in cards)}')
        news = dict.fromkeys(o for c in cards for o in c.obstacles if o not in said)
        said.update(news)
        yield from map(comment, news)
        yield spec_line(spec)
    yield from map(comment, _left_out(found))
    choices: list[Choice] = []
    for card in found:
        choices += [each for each in card.choices if each not in choices]
    for choice in choices:
        yield comment(choice.condition + (':' if choice.specs else '.'))
        yield from (f'#{spec_line(spec)}' for spec in choice.specs)


def spec_line(spec: Mapping[str, Any]) -> str:
    # oslo.config takes a dollar sign for the start of an option's name.
    return f'device_spec = {json.dumps(spec).replace("$", "$$")}'


def _left_out(found: Sequence[Suggestion]) -> Iterator[str]:
    """Say why cards are not proposed, once for those that share a reason."""
    addresses = collections.defaultdict(list)
    for card in found:
        if card.spec is None:
            addresses[card.name, card.obstacles[0]].append(card.address)
    for (name, why), each in addresses.items():
        yield f'{name} at {", ".join(each)} is left out. {why}'


def state_path(settings: Settings, owner: Owner) -> pathlib.Path:
    """Return the folder in use, even if the shell has just emptied its config file."""
    path = settings.state_path
    if path != _USUAL_STATE or os.path.exists(path / 'compute/ledger.json'):
        return path
    # nova-compute can make a folder in its own, and the usual one only as root.
    is_new = owner == 'nova' and not path.exists() and _NOVAS_STATE.parent.is_dir()
    return _NOVAS_STATE if is_new or os.path.isdir(_NOVAS_STATE) else path


def comment(words: str) -> str:
    return f'# {text.line(words).encode("ascii", "backslashreplace").decode()}'
