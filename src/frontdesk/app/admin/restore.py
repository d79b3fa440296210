"""Restores a home from the archive that `create_backup` wrote."""

import asyncio
import time
from contextlib import ExitStack, closing, suppress
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from frontdesk.app.admin.backup_archive import extract_backup
from frontdesk.core.errors import StoreUnavailableError, UsageError
from frontdesk.core.home import Home
from frontdesk.runtime.locks import acquire_instance_lock, get_cleanup_lock_path, require_no_other_owner
from frontdesk.runtime.settings_loader import read_settings
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.sources.registry import load_source_class
from frontdesk.store import restoring
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.store.transaction import Transaction
from frontdesk.utils.file_locks import lock_file
from frontdesk.utils.files import sync_path
from frontdesk.utils.toml import parse_toml

_STAGING_PREFIX = ".restore-"


@dataclass(frozen=True)
class RestoreResult:
    """What a restore changed, besides the files from the archive."""

    home: str
    stopped_tickets: tuple[int, ...] = ()
    held_messages: int = 0
    previous_data: str | None = None
    """The directory to which the home's own data was moved."""


async def restore_backup(home: Home, archive_path: Path, *, replace_data: bool, resume: bool) -> RestoreResult:
    """Restore `archive_path` into `home`. On `UsageError`, the home's data is unchanged.

    With `replace_data`, existing data is moved to a subdirectory. With `resume`, the original desk is taken not to
    have run since the backup, so its Tickets continue and its Sources catch up.
    """
    _verify_arguments(home, archive_path)
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with acquire_instance_lock(home):
        require_no_other_owner(home)
        if (existing_paths := _list_data_paths(home)) and not replace_data:
            raise UsageError(
                f"{home.root} already has {', '.join(path.name for path in existing_paths)}. Set FRONTDESK_HOME to a "
                "new directory, or add --replace to move that data to a subdirectory."
            )
        _remove_interrupted_restores(home)
        with TemporaryDirectory(dir=home.root, prefix=_STAGING_PREFIX) as staging_directory:
            staging = Home(Path(staging_directory))
            try:
                await asyncio.to_thread(extract_backup, archive_path, staging)
                result = await _prepare_home(staging, resume=resume)
            except (UsageError, StoreUnavailableError) as error:
                reason = str(error).replace(f"{staging.root}/", "").removesuffix(".")
                raise UsageError(f"{archive_path} was not restored: {reason}.") from None
            async with lock_file(get_cleanup_lock_path(home)):
                require_no_other_owner(home)
                previous_directory = _install_home(staging, home)
    return replace(result, home=str(home.root), previous_data=str(previous_directory) if previous_directory else None)


def _verify_arguments(home: Home, archive_path: Path) -> None:
    if not archive_path.is_file():
        raise UsageError(f"{archive_path} is not a file. Name an archive that `frontdesk backup` wrote.")
    database_url = None
    with suppress(UsageError):  # Missing or invalid settings may be the reason for the restore.
        database_url = read_settings(home.settings_file).cluster.database_url
    if database_url and not home.database_file.exists():
        raise UsageError(
            f"The desk in {home.root} uses PostgreSQL. Restore its dump with pg_restore, or restore this archive into "
            "a new FRONTDESK_HOME and run `frontdesk move-database` there."
        )


def _list_data_paths(home: Home) -> list[Path]:
    """List the files and non-empty directories of `home` that belong to its database, the database first."""
    database_files = (Path(f"{home.database_file}{suffix}") for suffix in ("", "-wal", "-shm"))
    directories = (home.settings_history_directory, home.mirrors_directory, home.workspaces_directory)
    return [
        path
        for path in (*database_files, home.settings_file, *directories)
        if path.exists(follow_symlinks=False) and not (path.is_dir() and not any(path.iterdir()))
    ]


def _remove_interrupted_restores(home: Home) -> None:
    for directory in home.root.glob(f"{_STAGING_PREFIX}*"):
        remove_tree(directory)


async def _prepare_home(staging: Home, *, resume: bool) -> RestoreResult:
    """Migrate the extracted database, and reconcile it with the mirrors and with what may have happened since."""
    cursor_patterns = {} if resume else _load_cursor_patterns(staging)

    def suspend_work(tx: Transaction) -> RestoreResult:
        restoring.mark_outbox_rows_as_attempted(tx)
        if resume:
            return RestoreResult("")
        for source_name, key_pattern in cursor_patterns.items():
            restoring.delete_cursors(tx, source_name, key_pattern)
        return RestoreResult("", tuple(restoring.stop_active_tickets(tx)), restoring.hold_undecided_triggers(tx))

    with closing(Store(SqliteBackend(staging.database_file))) as store:
        result = await store.write(suspend_work)
        max_ticket_id = await store.read(restoring.get_max_ticket_id)
    # A Ticket that opened during the backup has only a mirror, which the next Ticket with its id would inherit.
    for directory in list(staging.mirrors_directory.glob("*/tickets/*")):
        if directory.name.isdecimal() and int(directory.name) > max_ticket_id:
            remove_tree(directory)
    return result


def _load_cursor_patterns(staging: Home) -> dict[str, str]:
    """Return the `cursor_key_pattern` of each Source that has one, by name."""
    if not staging.settings_file.exists():
        return {}
    # The settings are not validated, because those of an older release may need an edit after the restore.
    try:
        tables = parse_toml(staging.settings_file.read_text("utf-8-sig")).get("sources", {})
        source_types = {name: str(table["type"]) for name, table in tables.items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"its {staging.settings_file.name} is damaged ({error})") from None
    patterns = {name: load_source_class(source_type).cursor_key_pattern for name, source_type in source_types.items()}
    return {name: pattern for name, pattern in patterns.items() if pattern}


def _install_home(staging: Home, home: Home) -> Path | None:
    """Move the data of `staging` into `home`, and return the new directory of the home's previous data, if any."""
    new_paths, previous_paths, previous_directory = _list_data_paths(staging), _list_data_paths(home), None
    if not staging.settings_file.exists():
        previous_paths = [
            path for path in previous_paths if path not in (home.settings_file, home.settings_history_directory)
        ]
    for path in new_paths:
        path.chmod(0o700 if path.is_dir() else 0o600)
    for path in (staging.root, *staging.root.rglob("*")):
        if not path.is_symlink():
            sync_path(path)
    # The database leaves first and arrives last, so that no interruption pairs it with the other desk's files.
    moves = [(path, home.root / path.name) for path in reversed(new_paths)]
    if previous_paths:
        previous_directory = Path(mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=home.root))
        moves = [(path, previous_directory / path.name) for path in previous_paths] + moves
    with ExitStack() as rollback:
        for source, target in moves:
            source.rename(target)
            rollback.callback(target.rename, source)
        rollback.pop_all()
    return previous_directory
