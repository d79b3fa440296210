"""Host-side operations on directories that a sandbox can write to. Symlinks in them are never followed."""

import asyncio
import os
import shutil
import stat
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath
lazy from uuid import uuid4

from frontdesk.core.errors import InfrastructureError

_BACKGROUND_REMOVAL_FILE_COUNT = 5_000
_REMOVE_SCRIPT = 'rm -rf -- "$0" || { chmod -R u+rwx -- "$0"; rm -rf -- "$0"; }'


async def run_filesystem_operation[T](operation: Callable[..., T], *arguments: object) -> T:
    """Run `operation` in a thread, converting `OSError` to `InfrastructureError`."""
    task = asyncio.ensure_future(asyncio.to_thread(operation, *arguments))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        # Wait for the thread, or it would keep running while the directory is reused.
        await asyncio.gather(task, return_exceptions=True)
        raise
    except OSError as error:
        raise InfrastructureError(f"The sandbox's directories cannot be written: {error}.") from error


def walk_tree(
    directory: Path, skip: Callable[[os.DirEntry[str]], bool] = lambda _: False
) -> Iterator[os.DirEntry[str]]:
    """Yield every entry that `skip` does not reject, parents first. Entries that vanish meanwhile are ignored."""
    pending_directories = [str(directory)]
    while pending_directories:
        with suppress(OSError), os.scandir(pending_directories.pop()) as entries:
            for entry in entries:
                if not skip(entry):
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        pending_directories.append(entry.path)


def is_real_directory(root: Path, relative: PurePath) -> bool:
    """Return whether `relative` is a directory under `root` with no symlink in its path."""
    for part in relative.parts:
        root /= part
        if root.is_symlink() or not root.is_dir():
            return False
    return True


def make_real_directory(root: Path, relative: PurePath) -> Path:
    """Create the directory `relative` under `root`, replacing any symlink or file among its path components."""
    for part in relative.parts:
        root /= part
        if root.is_symlink() or root.is_file():
            root.unlink()
        root.mkdir(exist_ok=True)
    return root


def remove_tree(path: Path) -> None:
    """Remove the file or directory `path`, including the read-only subdirectories that Go and overlays create."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(stat.S_IRWXU)
        for entry in walk_tree(path):
            if entry.is_dir(follow_symlinks=False):
                Path(entry).chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def rename_for_removal(directory: Path, parent_directory: Path | None = None) -> Path:
    """Rename `directory` and return its new path, so that a crash during its removal leaves no partial tree in use.

    It moves to `parent_directory` if that is set.
    """
    name = directory.with_suffix(f".{uuid4().hex[:12]}.removed").name
    return directory.rename((parent_directory or directory.parent) / name)


def discard_tree(path: Path) -> None:
    """Remove a directory whose path is never reused. A large tree is removed by a detached process."""
    if path.is_symlink() or not any(islice(walk_tree(path), _BACKGROUND_REMOVAL_FILE_COUNT, None)):
        remove_tree(path)
        return
    devnull = subprocess.DEVNULL
    process = subprocess.Popen(
        ["sh", "-c", _REMOVE_SCRIPT, path.absolute()],
        stdin=devnull,
        stdout=devnull,
        stderr=devnull,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()


def recreate_directory(directory: Path) -> Path:
    remove_tree(directory)
    directory.mkdir(parents=True)
    return directory


def copy_tree(source: Path, target: Path) -> None:
    """Copy `source` to `target`, preserving timestamps and symlinks. `cp` uses reflinks where supported."""
    result = subprocess.run(["cp", "-a", source, target], capture_output=True, text=True, errors="replace")
    if result.returncode:
        remove_tree(target)
        raise InfrastructureError("The cached setup could not be copied.", result.stderr[-2000:])
