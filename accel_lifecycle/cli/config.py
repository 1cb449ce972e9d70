"""The command line's configuration: the same files that the services read."""

from collections.abc import Sequence

from accel_lifecycle import errors
from accel_lifecycle.conf import files, options
from accel_lifecycle.conf.settings import Settings
from accel_lifecycle.conf.standalone import parse as parse

DEFAULT_FILES = (
    '/etc/nova/nova.conf',
    '/etc/nova/nova-compute.conf',
    '/etc/cyborg/cyborg.conf',
)


def load(paths: Sequence[str]) -> Settings:
    return Settings.load(parse(paths or _find()))


def default_files() -> list[str]:
    """The file to use when none is given. Away from a compute host, none."""
    for path in DEFAULT_FILES:
        if options.GROUP in files.read([path]):
            return [path]
    return []


def _find() -> list[str]:
    if found := default_files():
        return found
    raise errors.ConfigError(
        f'None of {", ".join(DEFAULT_FILES)} is readable and has an '
        f'[{options.GROUP}] group. Give --config-file.'
    )
