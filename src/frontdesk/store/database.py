"""The store: a single writer thread that commits in batches, and readers that never wait for it."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Concatenate

from msgspec import Struct
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, IntegrityError, ProgrammingError

from frontdesk.core.errors import StoreUnavailableError
from frontdesk.store.backend import DatabaseBackend
from frontdesk.store.migrate import upgrade_schema
from frontdesk.store.notifications import NotificationHub, TopicWatcher
from frontdesk.store.transaction import Transaction, is_small_query
from frontdesk.utils.text import format_single_line

_MAX_BATCH_SIZE = 500
_POLL_INTERVAL_SECONDS = 0.1
# Polling accounts for most of an idle desk's CPU time, so the interval grows after a period without notifications.
_IDLE_AFTER_SECONDS = 3
_IDLE_POLL_INTERVAL_SECONDS = 0.5


class _PendingWrite(Struct):
    run: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    value: Any = None
    error: BaseException | None = None


class Store:
    """Runs transaction functions on `backend`. Creating a Store creates or migrates the schema."""

    def __init__(
        self, backend: DatabaseBackend, clock: Callable[[], float] = time.time, *, allow_migration: bool = True
    ) -> None:
        self.backend = backend
        self.clock = clock
        self._notifications = NotificationHub()
        self._writes: queue.SimpleQueue[_PendingWrite | None] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None
        self._last_notification_time = 0.0
        with self._translate_database_errors():
            upgrade_schema(backend, allow_migration=allow_migration)

    async def write[**P, T](
        self, transaction: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `transaction` and return its result once it is durable. Cancelling the call does not roll it back."""
        self._ensure_writer_started()
        future: asyncio.Future[T] = self._loop.create_future()
        self._writes.put(_PendingWrite(lambda tx: transaction(tx, *args, **kwargs), future))
        return await future

    async def write_concurrently[**P, T](
        self, transaction: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a large `transaction` without blocking other writers. It must lock its own rows, and notifies nobody."""

        def run_transaction() -> T:
            with self._translate_database_errors(), self.backend.engine.begin() as db:
                self.backend.begin_concurrent_write(db)
                return transaction(Transaction(db, self.clock()), *args, **kwargs)

        write_task = asyncio.ensure_future(asyncio.to_thread(run_transaction))
        try:
            return await asyncio.shield(write_task)
        finally:
            # Wait even after a cancellation, or this write could commit after the caller's next one.
            await asyncio.gather(write_task, return_exceptions=True)

    async def read[**P, T](
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query` on a consistent snapshot, and return its result.

        It runs on a worker thread, unless it is marked as small and the database is embedded.
        """
        if self.backend.is_embedded and is_small_query(query):
            await asyncio.sleep(0)  # Every read lets other tasks run, and can be cancelled.
            return self.read_blocking(query, *args, **kwargs)
        return await asyncio.to_thread(lambda: self.read_blocking(query, *args, **kwargs))

    def read_blocking[**P, T](
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `read`, on the calling thread. For callers that have no event loop."""
        with self._translate_database_errors(), self.backend.engine.connect() as db:
            self.backend.begin_read(db)
            return query(Transaction(db, self.clock()), *args, **kwargs)

    def watch_topics(self, *topics: str) -> AbstractContextManager[TopicWatcher]:
        """Return a context manager whose watcher is notified by commits to any of `topics`."""
        self._ensure_writer_started()
        return self._notifications.watch_topics(*topics)

    def close(self) -> None:
        """Finish the pending writes, then close the backend."""
        if self._writer:
            self._writes.put(None)
            self._writer.join()
        self.backend.close()

    def _ensure_writer_started(self) -> None:
        if self._writer is None:
            self._loop = asyncio.get_running_loop()
            self.backend.listen_for_commits(lambda topics: self._schedule_completion([], topics))
            self._writer = threading.Thread(target=self._write_until_closed, name="store", daemon=True)
            self._writer.start()
        elif not self._writer.is_alive():
            raise StoreUnavailableError(f"The database {self.backend.name} is closed.")

    def _write_until_closed(self) -> None:
        self._db: Connection | None = None
        last_poll_time = 0.0
        while (batch := self._collect_batch()) is not None:
            if batch:
                self._commit_batch(batch)
            if time.monotonic() - last_poll_time >= _POLL_INTERVAL_SECONDS:
                last_poll_time = time.monotonic()
                # If the database is unavailable, the next write reports it.
                with suppress(Exception):
                    self.backend.poll_commits(self._get_writer_connection)
        if self._db:
            self._db.close()

    def _collect_batch(self) -> list[_PendingWrite] | None:
        """Return the queued writes, an empty list after the poll interval, or None once the store is closed."""
        batch: list[_PendingWrite] = []
        is_idle = time.monotonic() - self._last_notification_time > _IDLE_AFTER_SECONDS
        timeout_seconds = _IDLE_POLL_INTERVAL_SECONDS if is_idle else _POLL_INTERVAL_SECONDS
        with suppress(queue.Empty):
            while len(batch) < _MAX_BATCH_SIZE:
                write = self._writes.get(block=not batch, timeout=timeout_seconds)
                if write is None:
                    self._writes.put(None)
                    return batch or None
                batch.append(write)
        return batch

    def _get_writer_connection(self) -> Connection:
        self._db = self._db or self.backend.engine.connect()
        return self._db

    def _commit_batch(self, batch: list[_PendingWrite], *, can_retry: bool = True) -> None:
        """Run `batch` in one transaction, and deliver each write's result or error."""
        phase = "connect"
        try:
            with self._translate_database_errors():
                db = self._get_writer_connection()
                phase = "begin"
                with db.begin():
                    self.backend.begin_write(db)
                    phase = "run"
                    tx = Transaction(db, self.clock())
                    for write in batch:
                        write.value = write.run(tx)
                    phase = "commit"
                    self.backend.commit(db, tx.topics)
        except Exception as error:
            is_connection_broken = self._db is not None and self._db.invalidated
            if isinstance(error, StoreUnavailableError):
                self._discard_connection()
            if is_connection_broken and phase == "begin" and can_retry:
                # The connection died while it was idle, and the database may be back.
                self._commit_batch(batch, can_retry=False)
            elif len(batch) > 1 and phase in ("run", "commit") and not is_connection_broken:
                # Retry separately, so that one failed write does not fail the others.
                for write in batch:
                    self._commit_batch([write])
            else:
                # A commit whose connection broke may have succeeded, so it is never retried.
                for write in batch:
                    write.error = error
                self._schedule_completion(batch, set())
        else:
            self._schedule_completion(batch, tx.topics)

    def _discard_connection(self) -> None:
        """Close the writer's connection, because a driver whose commit failed may still be in the transaction."""
        if self._db:
            self._db.invalidate()
            self._db.close()
        self._db = None

    def _schedule_completion(self, batch: list[_PendingWrite], topics: Set[str] | None) -> None:
        """Schedule `_complete_writes` on the event loop, from any thread. `topics` of None means all topics."""
        if topics is None or topics:
            self._last_notification_time = time.monotonic()
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            self._loop.call_soon_threadsafe(self._complete_writes, batch, topics)

    def _complete_writes(self, batch: list[_PendingWrite], topics: Set[str] | None) -> None:
        if topics is None or topics:
            self._notifications.notify_topics(topics)
        for write in batch:
            if write.future.cancelled():
                continue
            if write.error:
                write.future.set_exception(write.error)
            else:
                write.future.set_result(write.value)

    @contextmanager
    def _translate_database_errors(self) -> Iterator[None]:
        """Convert driver errors to `StoreUnavailableError`, except for integrity and programming errors."""
        try:
            yield
        except IntegrityError, ProgrammingError:
            raise
        except DBAPIError as error:
            reason = format_single_line(str(error.orig), 200)
            raise StoreUnavailableError(f"The database {self.backend.name} cannot be used: {reason}") from error
