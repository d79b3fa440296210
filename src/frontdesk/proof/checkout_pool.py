"""Temporary checkouts for check runs. A large one is built from the untouched subtrees of an earlier one."""

import asyncio
import hashlib
import marshal
import mmap
import os
import shutil
import stat
import time
from collections.abc import AsyncIterator, Container, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct

from frontdesk.git import attributes
from frontdesk.git.checkouts import CheckoutResult, check_out_commit
from frontdesk.git.mirror import Mirror
from frontdesk.sandbox.filesystem import discard_tree, remove_tree, run_filesystem_operation
from frontdesk.utils.paths import iter_path_prefixes

MIN_REUSED_FILE_COUNT = 2_000
"""A smaller tree is quicker to check out again."""
_ABANDONED_AFTER_SECONDS = 3600
_CLOCK_TICK_SECONDS = 0.011


class _DirectoryState(NamedTuple):
    """No process can set a ctime, so an equal state shows that nothing in a subtree was added, removed or modified."""

    inode: int
    ctime_ns: int
    digest: bytes
    """The digest of the names, inodes and ctimes of all descendants."""


_DirectoryStates = Mapping[str, _DirectoryState]
"""Keyed by the path relative to the checkout."""


class _SpareCheckout(Struct, frozen=True):
    """A run directory whose sandbox has ended. `states` describe its checkout of `commit` before the run."""

    directory: Path
    commit: str
    states: _DirectoryStates


@dataclass
class CheckoutPool:
    """Creates checkouts under `runs_directory`. Only within `enable_reuse` is a finished one kept."""

    mirror: Mirror
    runs_directory: Path
    _spares: list[_SpareCheckout] | None = field(default=None, init=False)
    _creation_lock: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)
    _checkout_closed: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    _wait_deadlines: dict[Path, float] = field(default_factory=dict, init=False)
    """For each run directory that will become a spare, the event loop time until which it is worth waiting for."""
    _checkout_seconds: float | None = field(default=None, init=False)
    """The duration of the first checkout."""

    @asynccontextmanager
    async def enable_reuse(self, file_count: int) -> AsyncIterator[None]:
        """Reuse checkouts during the block, if the repository's `file_count` makes that worthwhile."""
        self._spares = [] if file_count >= MIN_REUSED_FILE_COUNT else None
        try:
            yield
        finally:
            spares, self._spares = self._spares, None
            for spare in spares or ():
                self._discard_in_background(spare.directory)

    @asynccontextmanager
    async def open_checkout(self, commit: str, trusted_commit: str) -> AsyncIterator[tuple[Path, CheckoutResult]]:
        """Yield a new directory whose subdirectory `checkout` has exactly the tree of `commit`.

        No process may use the directory after the block.
        """
        directory = self.runs_directory / uuid4().hex[:12]
        states: _DirectoryStates | None = None
        is_kept = False
        try:
            # git already uses every core for a large checkout.
            async with nullcontext() if self._spares is None else self._creation_lock:
                await self._wait_for_spare()
                start_time = time.monotonic()
                unchanged_states = await self._reuse_spare(directory, commit)
                result = await check_out_commit(
                    self.mirror,
                    directory / "checkout",
                    commit,
                    trusted_commit=trusted_commit,
                    index=directory / "index",
                )
                if self._spares is not None:
                    states = await run_filesystem_operation(_record_checkout, directory, unchanged_states)
                if states:
                    if self._checkout_seconds is None:
                        self._checkout_seconds = time.monotonic() - start_time
                    self._wait_deadlines[directory] = asyncio.get_running_loop().time() + self._checkout_seconds
            yield directory, result
            if states and self._spares is not None:
                self._spares.append(_SpareCheckout(directory, commit, states))
                is_kept = True
        finally:
            self._wait_deadlines.pop(directory, None)
            self._checkout_closed.set()
            if not is_kept:
                self._discard_in_background(directory)

    async def _wait_for_spare(self) -> None:
        """If there is no spare, wait for a run to end, until the oldest run has taken as long as a new checkout."""
        if self._spares or not self._wait_deadlines:
            return
        self._checkout_closed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(min(self._wait_deadlines.values())):
                await self._checkout_closed.wait()

    async def _reuse_spare(self, directory: Path, commit: str) -> _DirectoryStates:
        """Move what is reusable of a spare checkout, if there is one, to the new run directory `directory`.

        Return the states of the moved directories whose content is the same in `commit`.
        """
        if not self._spares:
            return {}
        spare = max(self._spares, key=lambda spare: spare.commit == commit)
        self._spares.remove(spare)
        try:
            paths = [difference.path for difference in await self.mirror.list_differences(spare.commit, commit)]
            # Attributes decide how a blob is written, so with other attributes an unchanged blob is another file.
            if any(map(attributes.is_attributes_file, paths)):
                return {}
            moved_states = await run_filesystem_operation(_move_untouched_subtrees, spare, directory)
        finally:
            self._discard_in_background(spare.directory)
        changed_paths = {prefix for path in paths for prefix in iter_path_prefixes(path)}
        return {path: state for path, state in moved_states.items() if path not in changed_paths}

    def _discard_in_background(self, directory: Path) -> None:
        """Move `directory` to the trash directory and delete it on a thread, along with abandoned entries."""
        trash_directory = self.mirror.home.workspaces_directory / "discarded"

        def empty_trash() -> None:
            with suppress(OSError):
                discard_tree(trash_directory / directory.name)
                for path in trash_directory.iterdir():
                    if time.time() - path.stat().st_ctime > _ABANDONED_AFTER_SECONDS:
                        remove_tree(path)

        if directory.exists():
            trash_directory.mkdir(exist_ok=True)
            directory.rename(trash_directory / directory.name)
            # Deleting a large checkout takes longer than creating it, so the verdict does not wait for that.
            asyncio.get_running_loop().run_in_executor(None, empty_trash)


def _record_checkout(directory: Path, unchanged_states: _DirectoryStates) -> _DirectoryStates | None:
    """Copy the index out of the sandbox's reach, and return the checkout's states. None if it cannot be reused."""
    checkout = directory / "checkout"
    if os.path.lexists(checkout / ".gitmodules") or not _does_write_update_ctime(directory / "probe"):
        return None
    shutil.copyfile(checkout / ".git/index", directory / "index")
    return _scan_directories(checkout, unchanged_states=unchanged_states)


def _does_write_update_ctime(probe_path: Path) -> bool:
    """Return whether every later write gets a newer ctime than the files that exist now.

    That is false where timestamps are coarse, and on tmpfs, which does not record a write through a memory map.
    """
    probe_path.write_bytes(b"0")
    with suppress(OSError), probe_path.open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapping:
        value, initial_ctime_ns = mapping[0], probe_path.stat().st_ctime_ns
        time.sleep(_CLOCK_TICK_SECONDS)
        mapping[0] = value + 1
        return probe_path.stat().st_ctime_ns > initial_ctime_ns
    return False


def _scan_directories(
    checkout: Path, *, known_paths: Container[str] | None = None, unchanged_states: _DirectoryStates = frozendict()
) -> _DirectoryStates:
    """Return the state of each directory in `checkout`, or no states if one cannot be read.

    Symlinks are not followed, nor are directories outside `known_paths`, if it is set. A directory in
    `unchanged_states` is not read and keeps its digest. If that digest is outdated, no later scan matches it.
    """
    states = dict(unchanged_states)

    def scan_directory(path: str) -> bytes:
        rows = []
        # With a descriptor, `stat` resolves one name instead of the whole path.
        descriptor = os.open(f"{checkout}/{path}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            with os.scandir(descriptor) as iterator:
                entries = [entry for entry in iterator if path or entry.name != ".git"]
            for entry in entries:
                status, digest = entry.stat(follow_symlinks=False), b""
                if stat.S_ISDIR(status.st_mode):
                    child_path = f"{path}/{entry.name}" if path else entry.name
                    if known_paths is None or child_path in known_paths:
                        state = unchanged_states.get(child_path)
                        digest = state.digest if state else scan_directory(child_path)
                        states[child_path] = _DirectoryState(status.st_ino, status.st_ctime_ns, digest)
                rows.append((entry.name, status.st_ino, status.st_ctime_ns, digest))
        finally:
            os.close(descriptor)
        # Later versions of the format depend on reference counts and on which strings are interned.
        return hashlib.sha256(marshal.dumps(sorted(rows), 2)).digest()

    try:
        scan_directory("")
    except OSError, RecursionError:  # A run may leave a directory unreadable.
        return {}
    return states


def _move_untouched_subtrees(spare: _SpareCheckout, directory: Path) -> _DirectoryStates:
    """Move the subtrees of `spare` that its run did not touch, and its index, to the run directory `directory`.

    Return their states. The root, its files and `.git` are never moved. Neither is a directory with any change below
    it, so git runs on nothing that a sandbox wrote.
    """
    source, target = spare.directory / "checkout", directory / "checkout"
    states = _scan_directories(source, known_paths=spare.states)
    untouched_states = {path: state for path, state in states.items() if state == spare.states[path]}
    for path in untouched_states:
        if path.rpartition("/")[0] not in untouched_states:
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):  # The run made its parent read-only. git writes the subtree again.
                (source / path).rename(target / path)
    if untouched_states:
        (spare.directory / "index").rename(directory / "index")
    return untouched_states
