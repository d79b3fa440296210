"""Advisory locks, on real files."""

import asyncio
import fcntl
import threading
from contextlib import suppress

import pytest

from frontdesk.utils.file_locks import LockHeldError, lock_file, lock_path, wait_for_lock
from tests.support.waiting import async_wait_until


@pytest.mark.parametrize(("is_first_shared", "is_second_shared"), [(False, False), (False, True), (True, False)])
def test_lock_is_refused_when_a_conflicting_lock_is_held(tmp_path, is_first_shared, is_second_shared):
    path = tmp_path / "lock"
    with (
        lock_path(path, shared=is_first_shared),
        pytest.raises(LockHeldError),
        lock_path(path, shared=is_second_shared),
    ):
        pass


def test_missing_path_is_not_created_without_create(tmp_path):
    with pytest.raises(FileNotFoundError), lock_path(tmp_path / "missing", create=False):
        pass
    assert not (tmp_path / "missing").exists()


def test_waiter_holds_the_new_file_when_the_holder_deletes_the_old_one(tmp_path):
    path, acquired, checked = tmp_path / "lock", threading.Event(), threading.Event()

    def hold_lock():
        with lock_path(path, blocking=True):
            acquired.set()
            checked.wait(30)

    waiter = threading.Thread(target=hold_lock)
    with lock_path(path):
        waiter.start()
        assert not acquired.wait(0.1)
        path.unlink()
    assert acquired.wait(30)
    try:
        with pytest.raises(LockHeldError), lock_path(path):
            pass
    finally:
        checked.set()
        waiter.join()


async def test_waiters_run_one_at_a_time_and_report_waiting_once(tmp_path):
    events = []

    async def run_locked(name):
        async def report_waiting():
            events.append(f"{name} waits")

        async with wait_for_lock(tmp_path / "lock", on_wait=report_waiting):
            events.append(f"{name} enters")
            await asyncio.sleep(0.1)
            events.append(f"{name} leaves")

    await asyncio.gather(run_locked("first"), run_locked("second"))
    assert events == ["first enters", "second waits", "first leaves", "second enters", "second leaves"]


async def test_waiting_tasks_lock_the_file_once_each_in_fifo_order(tmp_path, monkeypatch):
    operations, entry_order, flock = [], [], fcntl.flock
    monkeypatch.setattr(fcntl, "flock", lambda fd, operation: operations.append(operation) or flock(fd, operation))

    async def hold_lock(index):
        async with lock_file(tmp_path / "lock"):
            entry_order.append(index)
            await asyncio.sleep(0.002)

    await asyncio.gather(*map(hold_lock, range(30)))

    assert entry_order == list(range(30))
    assert sum(bool(operation & fcntl.LOCK_EX) for operation in operations) == 30


async def test_lock_is_acquired_after_other_holder_releases_it_when_first_waiter_was_cancelled(tmp_path, monkeypatch):
    path, attempts, flock = tmp_path / "lock", [], fcntl.flock

    async def acquire_lock():
        async with lock_file(path):
            pass

    with path.open("w") as other_holder:
        flock(other_holder, fcntl.LOCK_EX)
        monkeypatch.setattr(fcntl, "flock", lambda fd, operation: attempts.append(operation) or flock(fd, operation))
        first_waiter, second_waiter = (asyncio.create_task(acquire_lock()) for _ in range(2))
        await async_wait_until(lambda: len(attempts) > 2)
        first_waiter.cancel()
        with suppress(asyncio.CancelledError):
            await first_waiter
        attempts.clear()
        await async_wait_until(lambda: len(attempts) > 2)
        assert not second_waiter.done()
    await asyncio.wait_for(second_waiter, 10)
