"""Deletes expired rows and files: hourly in a server, and daily after a foreground run."""

import asyncio
import math
import time
from contextlib import suppress

from frontdesk.core.triggers import TriggerState
from frontdesk.runtime.locks import get_cleanup_lock_path
from frontdesk.runtime.storage import StorageContext
from frontdesk.sandbox.orphans import kill_orphaned_sandboxes
from frontdesk.store import key_value, outbox, triggers
from frontdesk.utils.file_locks import LockHeldError, lock_path
lazy from frontdesk.app.service.file_cleanup import clean_up_files

_SECONDS_PER_DAY = 86_400
_KEY_VALUE_RETENTION_SECONDS = 14 * _SECONDS_PER_DAY
_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 30, 3_600
# Small batches keep each transaction short, so that other writers are not blocked.
_BATCH_SIZE = 2_000
_FOREGROUND_TIME_LIMIT_SECONDS = 3


async def run_cleanup_loop(storage: StorageContext) -> None:
    """Run `run_cleanup` periodically until cancelled."""
    while True:
        await run_cleanup(storage)
        retention_seconds = storage.settings.desk.keep_workspaces_days * _SECONDS_PER_DAY
        await asyncio.sleep(min(max(retention_seconds, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS))


async def run_daily_cleanup(storage: StorageContext) -> None:
    """Run a time-limited cleanup if none has completed for a day, as in a home that never runs a server."""
    marker_path = storage.home.locks_directory / "cleaned"
    if not marker_path.exists():
        marker_path.touch()
    elif abs(time.time() - marker_path.stat().st_mtime) > _SECONDS_PER_DAY:
        deadline = time.monotonic() + _FOREGROUND_TIME_LIMIT_SECONDS
        await run_cleanup(storage, deadline)
        if time.monotonic() <= deadline:
            marker_path.touch()


async def run_cleanup(storage: StorageContext, deadline: float = math.inf) -> None:
    """Delete expired rows and files. No further Ticket's files are processed after the monotonic time `deadline`."""
    await asyncio.to_thread(kill_orphaned_sandboxes, storage.home)
    await _delete_expired_rows(storage)
    # If the lock is held, a backup or another cleanup is running.
    with suppress(LockHeldError), lock_path(get_cleanup_lock_path(storage.home)):
        await clean_up_files(storage, deadline)


async def _delete_expired_rows(storage: StorageContext) -> None:
    store, desk_settings, now = storage.store, storage.settings.desk, storage.store.clock()
    cutoff = now - desk_settings.keep_noise_days * _SECONDS_PER_DAY
    for state in (TriggerState.DROPPED, TriggerState.IGNORED):
        # The query scans all Triggers, so it makes a single pass, in read transactions that block no writer.
        trigger_ids = [0]
        while trigger_ids := await store.read(
            triggers.list_expired_trigger_ids, state, cutoff, trigger_ids[-1], _BATCH_SIZE
        ):
            await store.write(triggers.clear_trigger_bodies, trigger_ids)
    while await store.write(outbox.delete_finished_rows, cutoff, _BATCH_SIZE) == _BATCH_SIZE:
        pass
    await store.write(triggers.expire_awaiting_repository, now - _SECONDS_PER_DAY)
    await store.write(key_value.delete_expired_entries, now - _KEY_VALUE_RETENTION_SECONDS)
