"""Opens a desk's settings and store, for commands that need no models or sandboxes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import cast, override

from msgspec import Struct
from sqlalchemy import Connection

from frontdesk.core.errors import UsageError, format_missing_extra
from frontdesk.core.home import Home
from frontdesk.core.secrets import secret
from frontdesk.core.settings import Settings
from frontdesk.core.settings.cluster import ClusterSettings
from frontdesk.runtime import locks
from frontdesk.runtime.locks import is_instance_lock_held
from frontdesk.runtime.settings_loader import LiveSettings
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
lazy from frontdesk.store.postgres import PostgresBackend

ROUTING_LOCK_NAME = "routing"
"""A leader lock that some desk process holds whenever at least one is running."""


class StorageContext(Struct, frozen=True):
    """The home, settings and store of a desk."""

    home: Home
    live_settings: LiveSettings
    store: Store
    cluster: ClusterSettings
    """The cluster settings at the time when the store was opened."""

    @property
    def settings(self) -> Settings:
        return self.live_settings.current

    @property
    def shared_database(self) -> PostgresBackend | None:
        """The PostgreSQL backend, which other machines may also use, or None for SQLite."""
        return cast("PostgresBackend", self.store.backend) if self.cluster.database_url else None

    def is_owner_alive(self, owner: str) -> bool:
        if database := self.shared_database:
            return bool(self.store.read_blocking(lambda tx: database.filter_live_owners(tx.db, [owner])))
        return locks.is_owner_alive(self.home, owner)

    def is_desk_running(self) -> bool:
        """Return whether a server is running for this desk, on this or another machine."""
        return self.is_owner_alive(ROUTING_LOCK_NAME) if self.shared_database else is_instance_lock_held(self.home)


class _HomeSqliteBackend(SqliteBackend):
    """The SQLite database of `home`, which is migrated only while no desk runs there."""

    def __init__(self, home: Home) -> None:
        super().__init__(home.database_file)
        self._home = home

    @override
    def begin_migration(self, db: Connection) -> None:
        """Raise `UsageError` if a desk is running, because it would keep writing rows for the old schema."""
        if is_instance_lock_held(self._home):
            raise UsageError(
                f"The database {self.name} needs a newer schema, and an older Frontdesk is running on it."
                " Stop its `serve` or `chat` first."
            )


@contextmanager
def open_storage(
    config: Path | None = None, home: Home | None = None, *, is_node: bool = False, force_sqlite: bool = False
) -> Iterator[StorageContext]:
    """Load the settings file `config` (default: that of `home`), open the store, and yield both.

    With `is_node`, the schema is never migrated. With `force_sqlite`, the home's SQLite database is opened regardless
    of the settings.
    """
    home = home or Home.from_environment()
    live_settings = LiveSettings.from_home(home, config)
    cluster = ClusterSettings() if force_sqlite else live_settings.current.cluster
    if is_node and not cluster.temporal:
        raise UsageError(f"A node needs cluster.database_url and cluster.temporal in {live_settings.path}.")
    if cluster.database_url and home.database_file.exists():
        raise UsageError(
            f"cluster.database_url is set, but the SQLite database {home.database_file} still exists."
            " Run `frontdesk move-database` to migrate its data, or move the file elsewhere to start without it."
        )
    # A home that already exists may be readable by other users.
    for directory in (home.root, home.mirrors_directory, home.workspaces_directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    backend = connect_postgres(cluster) if cluster.database_url else _HomeSqliteBackend(home)
    with closing(Store(backend, allow_migration=not is_node)) as store:
        yield StorageContext(home, live_settings, store, cluster)


def connect_postgres(cluster: ClusterSettings) -> PostgresBackend:
    """Return a backend for `cluster.database_url`. Raise `UsageError` if the extra or the password is missing."""
    require_cluster_extra()
    assert cluster.database_url
    password = secret(cluster.database_password_env) if cluster.database_password_env else None
    return PostgresBackend(cluster.database_url, password, cluster.lost_after)


def require_cluster_extra() -> None:
    if not (find_spec("psycopg") and find_spec("temporalio")):
        raise UsageError(format_missing_extra("A desk on several machines", "cluster"))
