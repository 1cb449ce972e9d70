"""Prints the public surface, one fact on a line. Every released line must stay true."""

import dataclasses
import enum
import functools
from importlib import metadata
import inspect
import pathlib
import pkgutil
import re
import tempfile
from unittest import mock

from accel_lifecycle.sim import cloud  # noqa: F401  # isort: skip

from accel_lifecycle import api, errors
from accel_lifecycle.cli import main
from accel_lifecycle.conf import device_spec, options, plugins
from accel_lifecycle.sim import hardware
from accel_lifecycle.sim.bench import Bench

ROOT = pathlib.Path(__file__).parents[2]
PAGE = ROOT / 'docs/reference/plugins.md'
#: What each command needs to run on a host, without a cloud.
COMMANDS = {
    'audit': ['--fix'],
    'doctor': [],
    'flavor': ['profile'],
    'inventory': [],
    'reclaim': ['--all', '--dry-run'],
    'status': [],
    'who': [],
    'why': ['flavor'],
}


def facts():
    for name in api.__all__:
        yield from _whole(f'api.{name}', getattr(api, name))
    tables = PAGE.read_text().partition('## Public names')[2]
    for owner, call, names in re.findall(r'(?m)^\| `([\w.]+)(\(\))?` \|(.*)', tables):
        yield from _listed(owner, re.findall(r'\w+', names), is_callable=bool(call))
    for option in options.OPTS:
        yield f'option {option.name} is a {type(option).__name__}'
    yield from (f'device_spec key {key}' for key in device_spec._PARSERS)
    for each in metadata.distribution('accel-lifecycle').entry_points:
        yield f'entry point {each.group} {each.name}'
    yield from (f'hook {name}' for name in plugins.BUILT_IN_HOOKS)
    with tempfile.TemporaryDirectory() as folder:
        yield from _commands(Bench(folder))


@functools.cache
def _shown():
    """Return the words and flags of the manual. Only those are promised."""
    pages = [p for p in ROOT.glob('docs/**/*.md') if p.parent.name != 'contributors']
    text = ' '.join(page.read_text() for page in (ROOT / 'README.md', *pages))
    return {*re.findall(r'\w+', text), *re.findall(r'(?<![\w-])-[\w-]+', text)}


def _listed(name, members, is_callable):
    """Yield the facts of one row of the page. Raise for a name that is not there."""
    owner = pkgutil.resolve_name(f'accel_lifecycle.{name}')
    yield from _describe(name, owner)
    if is_callable:
        public = members if members and dataclasses.is_dataclass(owner) else None
        yield from _parameters(name, owner, public)
    for member in members:
        if not hasattr(owner, member) and member not in _members(owner):
            raise LookupError(f'{PAGE.name} lists {name}.{member}, which is not there')
        yield from _describe(f'{name}.{member}', getattr(owner, member, None))


def _whole(name, value):
    """Yield the facts of a name of the API, all of whose members are public."""
    yield from _describe(name, value)
    if inspect.isclass(value):
        if dataclasses.is_dataclass(value) or '__init__' in vars(value):
            yield from _parameters(name, value)
        for member in _members(value):
            yield from _describe(f'{name}.{member}', getattr(value, member, None))


def _describe(name, value):
    yield name
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from _parameters(name, value)
    elif isinstance(value, enum.Enum) and name.endswith(value.name):
        yield f'{name} = {value.value}'
    elif inspect.isclass(value) and issubclass(value, Exception):
        yield from (f'{name} is a {each.__name__}' for each in _our_bases(value))
        if issubclass(value, errors.Error):
            yield f'{name}.code = {value.code}'


def _our_bases(value):
    bases = getattr(value, '__mro__', ())
    return [each for each in bases if each.__module__.startswith('accel_lifecycle')]


def _members(value):
    """Return a class's public attributes, with those that its methods assign."""
    names = set()
    for each in _our_bases(value):
        names.update(vars(each), vars(each).get('__annotations__', ()))
        names.update(re.findall(r'self\.(\w+)(?::.*)? = ', inspect.getsource(each)))
    return {name for name in names if not name.startswith('_')}


def _parameters(name, function, only=None):
    found = [
        p for p in inspect.signature(function).parameters.values() if p.name != 'self'
    ]
    for position, each in enumerate(found):
        # The manual passes the others by position, without naming them.
        is_shown = each.kind is not each.KEYWORD_ONLY or each.name in _shown()
        if is_shown if only is None else each.name in only:
            at = f' at {position}' if each.kind is each.POSITIONAL_OR_KEYWORD else ''
            yield f'{name} takes {each.name}{at}'
    required = sorted(p.name for p in found if p.default is p.empty)
    yield f'{name} needs only ({", ".join(required)})'


def _commands(bench):
    bench.machine.plug(hardware.t4('0000:04:00.0'))
    bench.configure({'vendor_id': '10de', 'vgpu_types': ['nvidia-319']})
    app = main.App()
    app.options = app.parser.parse_args(['--config-file', str(bench.config_file)])
    yield from _flags('accel-lifecycle', app.parser)
    for each in metadata.entry_points(group='accel_lifecycle.cli'):
        command = each.load()(app, None)
        yield from _flags(each.name, parser := command.get_parser(each.name))
        if each.name in COMMANDS:
            connection = mock.Mock() if each.name == 'flavor' else None
            with (
                mock.patch(
                    'accel_lifecycle.cli.config.connect', return_value=connection
                ),
                mock.patch('accel_lifecycle.host.domains.guests', return_value=[]),
                mock.patch.object(api, 'movable_specs', return_value={}),
            ):
                keys, _ = command.take_action(parser.parse_args(COMMANDS[each.name]))
            yield from (f'command {each.name} has the key {k}' for k in keys)

    from accel_lifecycle.watch import metrics

    for gauge in metrics.Collector(bench.settings, lambda: ['device']).collect():
        yield f'metric {gauge.name}'
        yield from (
            f'metric {gauge.name} by {n}' for s in gauge.samples for n in s.labels
        )


def _flags(command, parser):
    for action in parser._actions:
        if type(action).__name__ != '_HelpAction':
            for flag in action.option_strings or [action.dest]:
                if flag in _shown() or not action.option_strings:
                    yield f'command {command} takes {flag}'


if __name__ == '__main__':
    print(*sorted(set(facts())), sep='\n')
