"""Advisory locks on files and directories. The kernel releases the locks of a dead process, however it died.

These call `flock` directly: importing a lock library took 30 ms and 2 MB of every run.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

_MIN_POLL_INTERVAL_SECONDS, _MAX_POLL_INTERVAL_SECONDS = 0.01, 0.2
_task_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Path], asyncio.Lock] = WeakValueDictionary()


class LockHeldError(Exception):
    """A conflicting lock is held, by this or another process."""


@contextmanager
def lock_path(path: Path, *, shared: bool = False, create: bool = True, blocking: bool = False) -> Iterator[None]:
    """Hold a lock on `path`. Without `blocking`, raise `LockHeldError` if it is not free.

    With `create`, `path` is a lock file, which its holder may delete. Otherwise it is an existing file or directory.
    """
    operation = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if blocking else fcntl.LOCK_NB)
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o600)
        try:
            try:
                fcntl.flock(descriptor, operation)
            except BlockingIOError:
                raise LockHeldError(str(path)) from None
            # A lock on a file that its previous holder deleted would exclude nobody.
            if not create or os.fstat(descriptor).st_nlink:
                yield
                return
        finally:
            os.close(descriptor)


@asynccontextmanager
async def wait_for_lock(
    path: Path, *, shared: bool = False, create: bool = True, on_wait: Callable[[], Awaitable[None]] | None = None
) -> AsyncIterator[None]:
    """Like `lock_path`, but poll until the lock is free. `on_wait` is called once if it is not free at first."""
    interval_seconds = _MIN_POLL_INTERVAL_SECONDS
    with ExitStack() as stack:
        while True:
            try:
                stack.enter_context(lock_path(path, shared=shared, create=create))
                break
            except LockHeldError:
                if on_wait:
                    await on_wait()
                    on_wait = None
            await asyncio.sleep(interval_seconds)
            interval_seconds = min(interval_seconds * 1.2, _MAX_POLL_INTERVAL_SECONDS)
        yield


@asynccontextmanager
async def lock_file(path: Path) -> AsyncIterator[None]:
    """Hold an exclusive lock on the lock file `path`, waiting until it is free.

    The tasks of one event loop wait in FIFO order. If each polled the file, CPU time would be quadratic in their count.
    """
    async with _task_locks.setdefault((asyncio.get_running_loop(), path), asyncio.Lock()), wait_for_lock(path):
        yield
