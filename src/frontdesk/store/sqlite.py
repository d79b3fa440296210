"""The default database backend: a single SQLite file."""

import sqlite3
from collections.abc import Callable, Set
from contextlib import suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from frontdesk.store.backend import NotifyCallback

_BUSY_TIMEOUT_SECONDS = 30


class SqliteBackend:
    """The `DatabaseBackend` for the SQLite database in `file`."""

    is_embedded = True

    def __init__(self, file: Path) -> None:
        self.name = str(file)
        with suppress(OSError):  # The file already exists, or SQLite will report the problem.
            file.touch(0o600, exist_ok=False)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _BUSY_TIMEOUT_SECONDS, "isolation_level": None},
            # No limit: a smaller pool than the thread count would reopen connections, and parse the schema each time.
            pool_size=0,
            # The most recently used connection has the prepared statements.
            pool_use_lifo=True,
        )
        event.listen(self.engine, "connect", _configure_connection)
        self._notify: NotifyCallback | None = None
        self._data_version: int | None = None

    def begin_write(self, db: Connection) -> None:
        _execute_on_driver(db, "BEGIN IMMEDIATE")

    def begin_concurrent_write(self, db: Connection) -> None:
        self.begin_write(db)

    def begin_read(self, db: Connection) -> None:
        _execute_on_driver(db, "BEGIN")

    def begin_migration(self, db: Connection) -> None:
        """Allow the migration. A SQLite database does not show which other processes use it."""

    def commit(self, db: Connection, topics: Set[str]) -> None:
        """Commit. Other processes detect the commit by polling `data_version`, so `topics` is unused."""
        db.commit()

    def listen_for_commits(self, notify: NotifyCallback) -> None:
        self._notify = notify

    def poll_commits(self, get_connection: Callable[[], Connection]) -> None:
        (version,) = _execute_on_driver(get_connection(), "PRAGMA data_version").fetchone()
        if version != self._data_version and self._notify:
            self._data_version = version
            self._notify(None)

    def close(self) -> None:
        self.engine.dispose()


def _execute_on_driver(db: Connection, statement: str) -> sqlite3.Cursor:
    """Execute `statement` without SQLAlchemy's execution layer, which costs many times as much as a `BEGIN`."""
    driver_connection: sqlite3.Connection | None = db.connection.driver_connection
    assert driver_connection is not None
    try:
        return driver_connection.execute(statement)
    except sqlite3.Error as error:
        raise DBAPIError.instance(statement, None, error, sqlite3.Error) from error


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;")
