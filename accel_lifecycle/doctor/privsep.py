"""Checks that the services may start our privsep helpers, and starts none."""

from collections.abc import Iterator
import configparser
import contextlib
import os
import re
import shlex
import shutil

from accel_lifecycle.doctor.result import Check, Result
from accel_lifecycle.doctor.site import Service, Site

PRIVSEP = Check('privsep')

_CONTEXT = 'accel_lifecycle.host.privileged.context'
_SECTION = 'accel_lifecycle_privsep'
_FILTERS = 'accel-lifecycle.filters'
_HELPER = 'privsep-helper'
# What rootwrap is asked to run.
_COMMAND = (
    _HELPER,
    *('--privsep_context', _CONTEXT),
    *('--privsep_sock_path', '/tmp/tmp0a1b2c3d/privsep.sock'),
)


def check(site: Site) -> Iterator[Result]:
    root = site.settings.sysfs_root
    if not os.path.ismount(root):
        yield PRIVSEP.note(f'privsep is not used, since nothing is mounted on {root}')
        return
    if nova := site.nova:
        try:
            yield _own_command(nova) or _check_rootwrap(nova)
        except PermissionError as error:
            yield PRIVSEP.unchecked(
                f'This user cannot read {error.filename}.', 'Run doctor as root.'
            )
    if site.cyborg and site.programs_fpgas:
        yield _own_command(site.cyborg) or PRIVSEP.note(
            f'To program FPGAs, cyborg-agent runs "sudo {_HELPER}". sudoers was not '
            'read.',
            f'See that "sudo -l -U cyborg" lists {_HELPER}.',
        )


def _own_command(service: Service) -> Result | None:
    if not (command := service.options.text(_SECTION, 'helper_command')):
        return None
    try:
        program = shlex.split(command)[0]
    except ValueError:
        program = ''
    if shutil.which(program):
        return PRIVSEP.ok(f'[{_SECTION}] helper_command starts privsep with {program}.')
    return PRIVSEP.fail(
        f'[{_SECTION}] helper_command names no program that is installed.',
        'Correct the option, or remove it.',
    )


def _check_rootwrap(nova: Service) -> Result:
    if nova.options.is_on('workarounds', 'disable_rootwrap'):
        return PRIVSEP.note(
            f'With disable_rootwrap, nova-compute runs "sudo {_HELPER}". sudoers was '
            'not read.',
            f'See that "sudo -l -U nova" lists {_HELPER} for {_CONTEXT}.',
        )
    path = nova.options.text('DEFAULT', 'rootwrap_config', '/etc/nova/rootwrap.conf')
    rootwrap = _read(path).defaults()
    folders = [
        f.strip() for f in rootwrap.get('filters_path', '').split(',') if f.strip()
    ]
    if not folders:
        return PRIVSEP.fail(
            f'{path} is missing, malformed or has no filters_path.',
            "Restore it from Nova's package, or correct [DEFAULT] rootwrap_config.",
        )
    # rootwrap falls back on PATH only where the option is absent.
    search = rootwrap.get('exec_dirs')
    if not shutil.which(_HELPER, path=search and search.replace(',', os.pathsep)):
        return PRIVSEP.fail(
            f'{_HELPER} is in none of the exec_dirs of {path}.',
            "Add the bin folder of Nova's Python to exec_dirs.",
        )
    admitting = next(_files_that_admit_us(folders), None)
    if admitting is None:
        return PRIVSEP.note(
            f'No rootwrap filter names {_CONTEXT}. It starts only because '
            f'oslo.rootwrap admits {_HELPER} with any arguments.',
            f'Copy {_FILTERS} to {folders[0]}, owned by root with mode 0644.',
        )
    return PRIVSEP.ok(f'{admitting} admits our privsep context.')


def _files_that_admit_us(folders: list[str]) -> Iterator[str]:
    for folder in filter(os.path.isdir, folders):
        for name in sorted(os.listdir(folder)):
            parser = _read(path := os.path.join(folder, name))
            rules = parser['Filters'].values() if parser.has_section('Filters') else ()
            if not name.startswith('.') and any(map(_admits_us, rules)):
                yield path


def _admits_us(rule: str) -> bool:
    match [field.strip() for field in rule.split(',')]:
        case ['CommandFilter', program, 'root']:
            return os.path.basename(program) == _HELPER
        case ['RegExpFilter', _, 'root', *patterns] if len(patterns) == len(_COMMAND):
            with contextlib.suppress(re.error):
                return all(map(re.fullmatch, patterns, _COMMAND))
    return False


def _read(path: str) -> configparser.RawConfigParser:
    """Parse an INI file. One that is missing or malformed reads as empty."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        with open(path) as file:
            parser.read_file(file)
    except PermissionError:
        raise
    except (OSError, ValueError, configparser.Error):
        return configparser.RawConfigParser()
    return parser
