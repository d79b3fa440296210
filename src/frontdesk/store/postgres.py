"""The PostgreSQL backend, for a desk on several machines. Advisory locks replace the file locks of one machine."""

import hashlib
import threading
import time
from collections.abc import Callable, Collection, Set
from contextlib import suppress
from typing import Any
from uuid import uuid4

import psycopg
from psycopg import sql
from sqlalchemy import Connection, create_engine, make_url, text

from frontdesk.core.errors import UsageError
from frontdesk.store.backend import NotifyCallback
from frontdesk.store.schema.access import ENDED_TICKETS_INDEX, TICKET_ENDED_CONDITION

# Declaring this in the schema would import the PostgreSQL dialect in every process.
ENDED_TICKETS_INDEX.dialect_kwargs["postgresql_where"] = TICKET_ENDED_CONDITION

_CHANNEL = "frontdesk"
_ALL_TOPICS = "*"
_MAX_PAYLOAD_BYTES = 7_900
_CONNECT_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.5
_SELECT_HELD_LOCKS = """
    SELECT classid::bigint << 32 | objid::bigint AS key, pid FROM pg_locks
    WHERE locktype = 'advisory' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
# The first commit is asynchronous, and releases the write lock without waiting for the disk. The second has its own WAL
# record, so it waits. The WAL is written in order, so both are then durable.
_COMMIT_AND_FLUSH = "COMMIT AND CHAIN; SELECT pg_logical_emit_message(true, '', '')"
_SELECT_UPTIME = text("SELECT extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())")


def compute_lock_key(name: str) -> int:
    """Return the 63-bit advisory lock key for `name`."""
    return int.from_bytes(hashlib.sha256(f"frontdesk {name}".encode()).digest()[:8]) >> 1


_WRITE_LOCK_KEY = compute_lock_key("writer")
# idle_in_transaction_session_timeout would miss a client that froze in the middle of a pipeline.
_TERMINATE_STALLED_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM ({_SELECT_HELD_LOCKS}) AS held JOIN pg_stat_activity USING (pid)
    WHERE key = {_WRITE_LOCK_KEY} AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - make_interval(secs => %s)
"""


class PostgresBackend:
    """The `DatabaseBackend` for PostgreSQL. A process that is silent for `liveness_timeout_seconds` loses its locks."""

    is_embedded = False

    def __init__(self, url: str, password: str | None = None, liveness_timeout_seconds: float = 30) -> None:
        self.liveness_timeout_seconds = liveness_timeout_seconds
        engine_url = make_url(url).set(drivername="postgresql+psycopg")
        self.name = url.partition("?")[0]
        defaults = {
            "application_name": "frontdesk",
            "client_encoding": "utf8",
            "connect_timeout": _CONNECT_TIMEOUT_SECONDS,
            # A disconnected process must give up its locks before the server grants them to another.
            "tcp_user_timeout": int(liveness_timeout_seconds * 500),
            "keepalives_idle": max(int(liveness_timeout_seconds / 3), 1),
            "keepalives_interval": 1,
        }
        connect_options = {name: value for name, value in defaults.items() if name not in engine_url.query}
        self.engine = create_engine(
            engine_url.set(password=password),
            connect_args=connect_options,
            pool_size=3,
            max_overflow=3,
            pool_timeout=None,
            pool_pre_ping=True,
        )
        self.connection_arguments: dict[str, Any] = {
            "conninfo": url,
            "password": password,
            "autocommit": True,
        } | connect_options
        """The arguments of `psycopg.connect` for a connection outside the pool."""
        self._instance_id = uuid4().hex[:12]
        self._closed = threading.Event()
        self._waiting_since: float | None = None

    @property
    def idle_timeout_statement(self) -> str:
        """The statement that makes the server end an idle session, and so release its locks."""
        return f"SET idle_session_timeout = {int(self.liveness_timeout_seconds * 1000)}"

    def begin_write(self, db: Connection) -> None:
        self._waiting_since = time.monotonic()
        try:
            db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_KEY})")
        finally:
            self._waiting_since = None

    def begin_concurrent_write(self, db: Connection) -> None:
        # A process that froze with a row locked would block the next writer of that row, and so every writer.
        db.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = {int(self.liveness_timeout_seconds * 1000 / 3)}"
        )

    def begin_read(self, db: Connection) -> None:
        db.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def begin_migration(self, db: Connection) -> None:
        if {row.key for row in db.exec_driver_sql(_SELECT_HELD_LOCKS)} - {_WRITE_LOCK_KEY}:
            raise UsageError(
                f"The database {self.name} needs a newer schema, and an older Frontdesk is running on it."
                " Stop its desks and nodes first."
            )

    def commit(self, db: Connection, topics: Set[str]) -> None:
        topic_list = "\n".join(topics)
        if len(topic_list.encode()) > _MAX_PAYLOAD_BYTES:
            topic_list = _ALL_TOPICS
        payload = f"{self._instance_id}\n{topic_list}"
        notify_statement = sql.as_string(t"NOTIFY {_CHANNEL:i}, {payload:l};") if topics else ""
        statements = f"SET LOCAL synchronous_commit = off; {notify_statement} {_COMMIT_AND_FLUSH}"
        try:
            db.exec_driver_sql(statements, execution_options={"no_parameters": True})
            db.commit()
        except Exception:
            db.invalidate()  # The first commit may have succeeded, so the store must not retry it.
            raise

    def listen_for_commits(self, notify: NotifyCallback) -> None:
        threading.Thread(target=self._listen_until_closed, args=(notify,), name="store listener", daemon=True).start()

    def poll_commits(self, get_connection: Callable[[], Connection]) -> None:
        """Do nothing, because other processes announce their commits with NOTIFY."""

    def filter_live_owners(
        self, db: Connection, owners: Collection[str], *, allow_restart_grace: bool = True
    ) -> set[str]:
        """Return the `owners` that hold their advisory lock.

        With `allow_restart_grace`, all `owners` count as alive just after a server restart, when they may still be
        reconnecting.
        """
        held_keys = {row.key for row in db.exec_driver_sql(_SELECT_HELD_LOCKS)}
        live_owners = {owner for owner in owners if compute_lock_key(owner) in held_keys}
        if (
            allow_restart_grace
            and len(live_owners) < len(owners)
            and db.execute(_SELECT_UPTIME).scalar_one() < self.liveness_timeout_seconds / 3
        ):
            return set(owners)
        return live_owners

    def close(self) -> None:
        self._closed.set()
        self.engine.dispose()

    def _listen_until_closed(self, notify: NotifyCallback) -> None:
        while not self._closed.is_set():
            # If the database is unavailable, the next write reports it.
            with suppress(psycopg.Error), psycopg.connect(**self.connection_arguments) as connection:
                connection.execute(f"{self.idle_timeout_statement}; LISTEN {_CHANNEL}")
                # Notifications that were sent while disconnected are lost, so notify all topics.
                notify(None)
                self._forward_notifications(connection, notify)
            self._closed.wait(_POLL_INTERVAL_SECONDS)

    def _forward_notifications(self, connection: psycopg.Connection, notify: NotifyCallback) -> None:
        """Pass the notifications of other processes to `notify`, and terminate a stalled writer, until closed."""
        stall_timeout_seconds = self.liveness_timeout_seconds / 3
        while not self._closed.is_set():
            for notification in connection.notifies(timeout=2 * _POLL_INTERVAL_SECONDS):
                sender, *topics = notification.payload.split("\n")
                if sender != self._instance_id:
                    notify(None if topics == [_ALL_TOPICS] else set(topics))
            waiting_since = self._waiting_since
            if waiting_since is not None and time.monotonic() - waiting_since > stall_timeout_seconds:
                # A process that froze in a transaction would block every writer.
                connection.execute(_TERMINATE_STALLED_WRITER, [stall_timeout_seconds])
            else:
                connection.execute("SELECT")
