"""The command line's configuration: the same files that the services read."""

import codecs
from collections.abc import Sequence
import os
import socket

from oslo_config import cfg

from accel_lifecycle import errors
from accel_lifecycle.conf import files, options
from accel_lifecycle.conf.settings import Settings

DEFAULT_FILES = (
    '/etc/nova/nova.conf',
    '/etc/nova/nova-compute.conf',
    '/etc/cyborg/cyborg.conf',
)


def load(paths: Sequence[str]) -> Settings:
    return Settings.load(parse(paths or _find()))


def parse(paths: Sequence[str]) -> cfg.ConfigOpts:
    for path in paths:
        _check_text(path)
    conf = cfg.ConfigOpts()
    # As in Nova and Cyborg, so that providers get the same names.
    conf.register_opt(cfg.StrOpt('host', default=socket.gethostname()))
    try:
        conf([], default_config_files=list(paths), default_config_dirs=[])
    except cfg.Error as error:
        raise errors.ConfigError(f'{error}. Correct that line.') from error
    return conf


def _find() -> list[str]:
    for path in DEFAULT_FILES:
        if options.GROUP in files.read([path]):
            return [path]
    raise errors.ConfigError(
        f'None of {", ".join(DEFAULT_FILES)} is readable and has an '
        f'[{options.GROUP}] group. Give --config-file.'
    )


def _check_text(path: str) -> None:
    """oslo.config, and so the services, fail on these with a riddle."""
    try:
        with open(os.path.expanduser(path), 'rb') as file:
            content = file.read()
        if content.startswith(codecs.BOM_UTF8):
            raise ValueError('starts with a byte-order mark')
        if b'\0' in content:
            raise ValueError('is UTF-16, or not text')
        content.decode()
    except OSError as error:
        raise errors.ConfigError(
            f'{path} cannot be read: {error.strerror}. Check --config-file.'
        ) from error
    except ValueError as error:
        cause = 'is not UTF-8' if isinstance(error, UnicodeError) else error
        raise errors.ConfigError(
            f'{path} {cause}, which the services cannot read. Save it as plain UTF-8.'
        ) from error
