"""The interface for the behavior that differs between SQLite and PostgreSQL."""

from collections.abc import Callable, Set
from typing import Protocol

from sqlalchemy import Connection, Engine

NotifyCallback = Callable[[Set[str] | None], None]


class DatabaseBackend(Protocol):
    """Database-specific locking, commits and change notification."""

    engine: Engine
    name: str
    """The database's name for messages, without credentials."""
    is_embedded: bool
    """Whether the database runs in this process, so that a read waits for neither the network nor a writer."""

    def begin_write(self, db: Connection) -> None:
        """Begin a transaction that holds the exclusive write lock until it commits."""

    def begin_concurrent_write(self, db: Connection) -> None:
        """Begin a write transaction that runs concurrently with others, if the database supports that."""

    def begin_read(self, db: Connection) -> None:
        """Begin a transaction that reads a consistent snapshot."""

    def begin_migration(self, db: Connection) -> None:
        """Raise UsageError if the schema must not change now."""

    def commit(self, db: Connection, topics: Set[str]) -> None:
        """Commit, notify other processes of `topics`, and return once the commit is durable."""

    def listen_for_commits(self, notify: NotifyCallback) -> None:
        """Register `notify` to be called, on any thread, when another process commits. None means all topics."""

    def poll_commits(self, get_connection: Callable[[], Connection]) -> None:
        """Check for commits of other processes. Called on the writer thread several times a second."""

    def close(self) -> None: ...
