"""A configuration file for each process, all read through the global ``CONF``."""

from collections.abc import Mapping
import pathlib
from typing import Any, TypeAlias

import fixtures
from oslo_config import cfg

from accel_lifecycle.conf import files
from accel_lifecycle.sim._runtime import process

#: Options by section. A list repeats its option, and None leaves it out.
Sections: TypeAlias = Mapping[str, Mapping[str, object]]


def merge(*layers: Sections) -> Sections:
    merged: dict[str, dict[str, object]] = {}
    for layer in layers:
        for section, options in layer.items():
            merged.setdefault(section, {}).update(options)
    return merged


def write(path: pathlib.Path, sections: Sections) -> None:
    lines = []
    for section, options in sections.items():
        lines.append(f'[{section}]')
        for name, value in options.items():
            values = value if isinstance(value, list) else [value]
            lines += [f'{name} = {each}' for each in values if each is not None]
        lines.append('')
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('\n'.join(lines))


def load(conf: cfg.ConfigOpts, project: str, path: pathlib.Path) -> None:
    """Read one file, and nothing of a real service's that this machine may have."""
    conf(
        [],
        project=project,
        default_config_files=[str(path)],
        default_config_dirs=[],
        use_env=False,
    )


class FileConfig:
    """What a file and its drop-ins give the options that ``CONF`` has registered."""

    def __init__(self, path: pathlib.Path) -> None:
        self._namespace = cfg._Namespace(cfg.CONF)
        paths = files.with_drop_ins([str(path)])
        for each in paths:
            cfg.ConfigParser._parse_file(each, self._namespace)
        self._values: dict[tuple[str | None, str], Any] = {(None, 'config_file'): paths}

    def __call__(self, name: str, group: cfg.OptGroup | str | None) -> Any:
        key = (group.name if isinstance(group, cfg.OptGroup) else group, name)
        if key not in self._values:
            self._values[key], _ = cfg.CONF._do_get(name, group, self._namespace)
        return self._values[key]


class PerProcess(fixtures.Fixture):
    """Make ``CONF`` answer from the file of the process that asks."""

    def _setUp(self) -> None:
        shared = cfg.CONF._get

        def get(name: str, group: Any = None, namespace: Any = None) -> Any:
            if owner := process.current():
                return owner.config(name, group)
            return shared(name, group, namespace)

        vars(cfg.CONF)['_get'] = get
        self.addCleanup(vars(cfg.CONF).pop, '_get')
