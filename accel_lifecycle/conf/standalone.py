"""The services' config files, read by a program that is neither of them."""

import codecs
from collections.abc import Sequence
import os
import re
import socket
import stat

from oslo_config import cfg

from accel_lifecycle import errors


def parse(paths: Sequence[str]) -> cfg.ConfigOpts:
    for path in paths:
        _check_text(path)
    conf = cfg.ConfigOpts()
    # As in Nova and Cyborg, so that providers get the same names.
    conf.register_opt(cfg.StrOpt('host', default=socket.gethostname()))
    try:
        conf([], default_config_files=list(paths), default_config_dirs=[])
    except cfg.Error as error:
        # The message ends with the line itself, which may have a password.
        cause = re.sub(r""": ['"].*""", '', str(error), flags=re.DOTALL)
        raise errors.ConfigError(f'{cause}. Correct that line.') from None
    return conf


def _check_text(path: str) -> None:
    """oslo.config, and so the services, fail on these with a riddle."""
    try:
        if stat.S_ISFIFO(os.stat(os.path.expanduser(path)).st_mode):
            raise errors.ConfigError(
                f'{path} is a pipe, which can be read only once. Give a regular file.'
            )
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
