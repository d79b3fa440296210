"""The on-disk cache of setups. Entries are created atomically, by one process while the others wait."""

import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import CachedSetup
from frontdesk.sandbox.filesystem import recreate_directory, remove_tree, run_filesystem_operation
from frontdesk.utils.file_locks import LockHeldError, lock_file, lock_path

_MAX_UNUSED_SECONDS = 14 * 24 * 3600


def compute_cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


async def get_or_create_setup(root: Path, key: str, create_setup: Callable[[Path], Awaitable[Path]]) -> CachedSetup:
    """Return the entry `key` under `root`, creating it if necessary.

    `create_setup` receives an empty directory, and returns the subdirectory to keep.
    """
    directory = root / key
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    # `prune_cache` finds the entries by their lock files.
    async with lock_file(root / f"{key}.lock"):
        if directory.exists():
            os.utime(directory)
            return CachedSetup(key, directory, is_cached=True)
        await run_filesystem_operation(prune_cache, root, time.time())
        temporary_path = await run_filesystem_operation(recreate_directory, root / f"{key}.draft")
        try:
            (await create_setup(temporary_path)).rename(directory)
        finally:
            with suppress(InfrastructureError):  # `prune_cache` removes any remainder later.
                await run_filesystem_operation(remove_tree, temporary_path)
    return CachedSetup(key, directory, is_cached=False)


def prune_cache(root: Path, now: float) -> None:
    """Remove the entries that have expired at the timestamp `now`, and the temporary directories of dead processes."""
    for path in root.glob("*.lock"):
        directory, temporary_path = path.with_suffix(""), path.with_suffix(".draft")
        with suppress(LockHeldError), lock_path(path):
            remove_tree(temporary_path)
            if directory.exists() and now - directory.stat().st_mtime > _MAX_UNUSED_SECONDS:
                remove_tree(directory.rename(temporary_path))
            if not directory.exists():
                path.unlink()  # A waiting process detects the unlinked file, and locks a new one.
