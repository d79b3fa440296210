"""Directory locks that keep a Ticket's Worker, a user's shell, side questions and cleanup from conflicting."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from frontdesk.utils.file_locks import LockHeldError, lock_path, wait_for_lock


class TicketInUseError(Exception):
    """The Ticket has been resumed, or a process has its workspace open."""


def lock_workspace(
    mirror_directory: Path, *, exclusive: bool, on_wait: Callable[[], Awaitable[None]]
) -> AbstractAsyncContextManager[None]:
    """Hold a lock on the Ticket's `mirror_directory`. `on_wait` is called once if the lock is not free.

    Runs share the lock, because their epochs already decide between them. A shell takes it with `exclusive`.
    """
    return wait_for_lock(mirror_directory, shared=not exclusive, create=False, on_wait=on_wait)


@asynccontextmanager
async def lock_for_reading(directory: Path) -> AsyncIterator[bool]:
    """Wait for any `lock_for_removal` of `directory`, and exclude later ones. Yield whether `directory` exists.

    Pass another directory than that of `lock_workspace`, so that a reader does not wait for a user's shell.
    """
    async with AsyncExitStack() as stack:
        exists = True
        try:
            await stack.enter_async_context(wait_for_lock(directory, shared=True, create=False))
        except FileNotFoundError:
            exists = False
        yield exists


@contextmanager
def lock_for_removal(directory: Path) -> Iterator[None]:
    """Exclude the readers of `directory`, which need not exist. Raise `TicketInUseError` if it is locked."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_path(directory, create=False))
        except FileNotFoundError:
            pass
        except LockHeldError:
            raise TicketInUseError from None
        yield
