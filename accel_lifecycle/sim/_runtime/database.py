"""SQLite files that stand in for a database server."""

from collections.abc import Iterator
import contextlib
import pathlib
import sqlite3
import threading
from typing import Any

import fixtures
from oslo_db.sqlalchemy import enginefacade
import sqlalchemy

from accel_lifecycle.sim._runtime import process


class Database:
    def __init__(self, path: pathlib.Path) -> None:
        self.url = f'sqlite:///{path}'
        self._path = path
        self._saved = sqlite3.connect(':memory:', check_same_thread=False)

    @property
    def options(self) -> dict[str, object]:
        """What a service's ``[database]`` section should hold."""
        return {'connection': self.url, 'sqlite_synchronous': False}

    def create(self, metadata: Any) -> None:
        """Make the tables from the models, which is far quicker than migrating."""
        scratch = sqlalchemy.create_engine('sqlite://', creator=lambda: self._saved)
        metadata.create_all(scratch)
        self.restore()
        with self._connect() as connection:
            # Readers then neither wait for the writer nor hold it up.
            connection.execute('PRAGMA journal_mode = WAL')

    def save(self) -> None:
        with self._connect() as connection:
            connection.backup(self._saved)

    def restore(self) -> None:
        with self._connect() as connection:
            self._saved.backup(connection)

    def query(self, statement: str) -> list[dict[str, Any]]:
        with self._connect() as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(statement)]

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(sqlite3.connect(self._path)) as connection:
            connection.execute('PRAGMA synchronous = OFF')
            yield connection


class SharedByThreads(fixtures.Fixture):
    """Make oslo.db's use of SQLite quick, and safe from many threads."""

    def _setUp(self) -> None:
        self._pool_connections()
        self._serialise_writers()

    def _pool_connections(self) -> None:
        """oslo.db would connect, and so parse the schema, for every transaction."""
        create_engine = sqlalchemy.create_engine

        def create_pooled_engine(url: Any, **options: Any) -> sqlalchemy.Engine:
            options.update(
                poolclass=sqlalchemy.QueuePool,
                max_overflow=-1,
                pool_use_lifo=True,
                connect_args={'check_same_thread': False},
            )
            return create_engine(url, **options)

        self.useFixture(
            fixtures.MockPatchObject(sqlalchemy, 'create_engine', create_pooled_engine)
        )

    def _serialise_writers(self) -> None:
        """SQLite has no row locks: of two overlapping writers, it fails one."""
        manager = enginefacade._TransactionContextManager
        scope = manager._transaction_scope
        lock = threading.Lock()
        thread = threading.local()

        @contextlib.contextmanager
        def scope_in_turn(facade: Any, context: Any) -> Iterator[Any]:
            with contextlib.ExitStack() as stack:
                writes = facade._mode is enginefacade._WRITER
                if writes and not getattr(thread, 'writing', False):
                    process.checkpoint()
                    stack.enter_context(lock)
                    thread.writing = True
                    stack.callback(setattr, thread, 'writing', False)
                yield stack.enter_context(scope(facade, context))

        self.useFixture(
            fixtures.MockPatchObject(manager, '_transaction_scope', scope_in_turn)
        )
