"""File locks that identify live Ticket owners and allow only one server per home."""

import getpass
import os
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from frontdesk.core.errors import UsageError
from frontdesk.core.home import Home
from frontdesk.core.triggers import Person
from frontdesk.utils.file_locks import LockHeldError, lock_path

# `is_instance_lock_held` takes the lock briefly, which must not prevent a server from starting.
_MAX_LOCK_ATTEMPTS = 5
# A Worker holds about six file descriptors. The usual limit is 1,024, or 256 on macOS, whose maximum is this value.
_OPEN_FILE_LIMIT = 10_240


@contextmanager
def acquire_owner_lock(home: Home) -> Iterator[str]:
    """Yield a new owner id, which `is_owner_alive` reports as alive until the context manager exits."""
    owner = f"{os.getpid()}-{uuid4().hex[:8]}"
    home.locks_directory.mkdir(parents=True, exist_ok=True)
    with lock_path(_get_owner_lock_path(home, owner), blocking=True):
        try:
            yield owner
        finally:
            _get_owner_lock_path(home, owner).unlink(missing_ok=True)


def get_local_person() -> Person:
    """Return the operating system user who runs this process."""
    try:
        return Person(getpass.getuser())
    except KeyError, OSError:  # A container's user may have no name.
        return Person(f"user {os.getuid()}")


def is_owner_alive(home: Home, owner: str) -> bool:
    """Return whether `owner` holds its lock, and delete its lock file if it does not."""
    path = _get_owner_lock_path(home, owner)
    try:
        with suppress(FileNotFoundError), lock_path(path, shared=True, create=False):
            path.unlink()
    except LockHeldError:
        return True
    return False


def require_no_other_owner(home: Home, own_id: str | None = None) -> None:
    """Raise `UsageError` if an owner other than `own_id` is alive in `home`."""
    owners = (lock.name.removeprefix("owner-") for lock in home.locks_directory.glob("owner-*"))
    if any(owner != own_id and is_owner_alive(home, owner) for owner in owners):
        raise UsageError(f"Another frontdesk command is running in {home.root}. Let it end first.")


def build_scratch_path(home: Home, owner: str, purpose: str) -> Path:
    """Return a unique directory path that `owner` deletes after use, or cleanup deletes if `owner` dies first."""
    return home.workspaces_directory / f"{purpose}-{uuid4().hex[:12]}.owner-{owner}"


def find_orphaned_scratch_directories(home: Home) -> list[Path]:
    """Return the scratch directories of dead owners, and delete the lock files of dead owners."""
    for lock in home.locks_directory.glob("owner-*"):
        with suppress(FileNotFoundError):
            # A new file may not be locked yet.
            if lock.stat().st_mtime < time.time() - 60:
                is_owner_alive(home, lock.name.removeprefix("owner-"))
    directories = home.workspaces_directory.glob("*.owner-*")
    return [
        directory for directory in directories if not is_owner_alive(home, directory.suffix.removeprefix(".owner-"))
    ]


def _get_owner_lock_path(home: Home, owner: str) -> Path:
    return home.locks_directory / f"owner-{owner}"


@contextmanager
def acquire_instance_lock(home: Home) -> Iterator[None]:
    """Hold the server lock of `home` and raise the open file limit. Raise `UsageError` if the lock is taken."""
    with ExitStack() as stack:
        for _ in range(_MAX_LOCK_ATTEMPTS):
            try:
                stack.enter_context(lock_path(_prepare_lock_path(home, "desk")))
            except LockHeldError:
                time.sleep(0.02)
            else:
                _raise_open_file_limit()
                yield
                return
    raise UsageError(f"A desk is already running on {home.root}. Stop it, or set FRONTDESK_HOME to another directory.")


def is_instance_lock_held(home: Home) -> bool:
    with suppress(LockHeldError), lock_path(_prepare_lock_path(home, "desk"), shared=True):
        return False
    return True


def get_cleanup_lock_path(home: Home) -> Path:
    """Return the lock file that keeps cleanup from changing the files of `home` during a backup or another cleanup."""
    return _prepare_lock_path(home, "cleanup")


def _raise_open_file_limit() -> None:
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target_limit = _OPEN_FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _OPEN_FILE_LIMIT)
    if 0 <= soft_limit < target_limit:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target_limit, hard_limit))


def _prepare_lock_path(home: Home, name: str) -> Path:
    home.locks_directory.mkdir(parents=True, exist_ok=True)
    return home.locks_directory / name
