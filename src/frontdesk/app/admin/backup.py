"""Archives the state that a desk cannot recover from elsewhere. The desk may be running."""

import asyncio
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from frontdesk.app.settings.history import SettingsHistory
from frontdesk.core.errors import UsageError
from frontdesk.core.home import Home
from frontdesk.runtime.locks import get_cleanup_lock_path
from frontdesk.runtime.storage import StorageContext
from frontdesk.utils.file_locks import lock_file
from frontdesk.utils.files import sync_path


async def create_backup(storage: StorageContext, target: Path) -> None:
    """Write the database, the settings, their history and the mirrors to `target`, a .tar.gz of a home."""
    async with lock_file(get_cleanup_lock_path(storage.home)):
        await asyncio.to_thread(_write_archive, storage, target)


def _write_archive(storage: StorageContext, target: Path) -> None:
    home = storage.home
    if storage.store.backend.engine.dialect.name != "sqlite":
        raise UsageError("This desk's database is PostgreSQL: back it up with pg_dump.")
    if target.exists():
        raise UsageError(f"{target} exists already. Name a new file.")
    if not target.parent.is_dir() or target.resolve().is_relative_to(home.mirrors_directory):
        raise UsageError(f"{target.parent} is not a directory, or is inside the mirrors directory.")
    with TemporaryDirectory(dir=target.parent, prefix=".backup-") as temporary_directory:
        snapshot_path, temporary_path = Path(temporary_directory, "database"), Path(temporary_directory, "archive")
        with closing(sqlite3.connect(home.database_file)) as database:
            database.execute("VACUUM INTO ?", [str(snapshot_path)])
        temporary_path.touch(0o600)
        with tarfile.open(temporary_path, "w:gz", compresslevel=1) as archive:
            archive.add(snapshot_path, home.database_file.name)
            if storage.live_settings.path.exists():
                archive.add(storage.live_settings.path.resolve(), home.settings_file.name)
            history_directory = SettingsHistory(home, home.settings_file).directory.relative_to(home.root)
            for path in SettingsHistory(home, storage.live_settings.path).directory.glob("*.json"):
                archive.add(path, history_directory / path.name)
            _add_mirrors(archive, home)
        sync_path(temporary_path)
        temporary_path.rename(target)


def _add_mirrors(archive: tarfile.TarFile, home: Home) -> None:
    """Add the files of every mirror to `archive`, except lock files."""
    # Git writes objects before the refs that point to them, so refs are read first. A repository that is created
    # later is omitted entirely.
    object_directories = []
    for directory, subdirectory_names, file_names in home.mirrors_directory.walk():
        if "objects" in subdirectory_names and "HEAD" in file_names:
            subdirectory_names.remove("objects")
            object_directories.append(directory / "objects")
        subdirectory_names[:] = [name for name in subdirectory_names if not _is_temporary(directory, name)]
        _add_paths(archive, home, [directory, *(directory / name for name in file_names)])
    for directory in object_directories:
        # A repack deletes files after it has written their replacement, which the next listing includes.
        added_paths: set[Path] = set()
        while new_paths := {directory, *directory.rglob("*")} - added_paths:
            added_paths |= new_paths
            if _add_paths(archive, home, sorted(new_paths)):
                break


def _is_temporary(parent_directory: Path, name: str) -> bool:
    return parent_directory.name in ("mirrors", "tickets") and name.endswith((".new", ".removed"))


def _add_paths(archive: tarfile.TarFile, home: Home, paths: list[Path]) -> bool:
    """Add `paths` to `archive`, except lock files. Return False if one of them no longer exists."""
    is_complete = True
    for path in paths:
        try:
            if path.suffix != ".lock":
                archive.add(path, path.relative_to(home.root), recursive=False)
        except FileNotFoundError:
            is_complete = False
    return is_complete
