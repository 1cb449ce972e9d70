"""What the commands that query the cloud have in common."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
import contextlib
from typing import TYPE_CHECKING, Any

from cliff import lister

from accel_lifecycle import api
from accel_lifecycle.cli import config, connection, prose, text
from accel_lifecycle.cli.progress import Progress
from accel_lifecycle.cli.style import Style

if TYPE_CHECKING:
    from openstack.connection import Connection


class Query(prose.ProseLister):
    """The OpenStackClient commands override :meth:`connect` and :meth:`files`."""

    #: What the answer does not cover. Prose includes it; other formats cannot.
    unchecked: Sequence[api.Unchecked] = ()

    def connect(self) -> 'Connection | None':
        return connection.connect(self.app)

    def files(self) -> Sequence[str]:
        return self.app.options.config_file or config.default_files()

    @property
    def style(self) -> Style:
        return Style(self.app.stdout)

    @contextlib.contextmanager
    def inspector(self) -> Iterator[api.Inspector]:
        cloud = self.connect()
        progress = Progress(self.app.stderr)
        try:
            yield api.Inspector(
                cloud,
                config_files=self.files(),
                progress=progress.show if self.app.options.verbose_level else None,
            )
        finally:
            progress.clear()

    def unchecked_lines(self) -> Iterator[str]:
        for each in self.unchecked:
            line = prose.wrap(f'Not checked: {each.source}. {each.reason}', indent=2)
            yield self.style.warn(line) if each.failed else self.style.faint(line)

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        formatter = parsed_args.formatter
        if formatter == 'table' and not (
            parsed_args.columns or parsed_args.sort_columns
        ):
            self.app.stdout.writelines(
                f'{self.style.encodable(line)}\n' for line in self.prose()
            )
            return 0
        for each in self.unchecked:
            line = f'Not checked: {each.source}. {each.reason}'
            print(prose.wrap(line, indent=2), file=self.app.stderr)
        rows = [text.row(row, formatter) for row in data]
        return lister.Lister.produce_output(self, parsed_args, column_names, rows)


def fields(item: object, names: Iterable[str]) -> list[Any]:
    return [getattr(item, name) for name in names]


def count(number: int, noun: str) -> str:
    return f'{number} {noun}{"" if number == 1 else "s"}'
