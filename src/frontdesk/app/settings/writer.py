"""Atomic, validated writes to the settings file, each recorded in its history. Every function blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from tomlkit.exceptions import TOMLKitError

from frontdesk.app.settings.history import SettingsAuthor, SettingsChange, SettingsHistory
from frontdesk.core.errors import UsageError
from frontdesk.core.home import Home
from frontdesk.runtime.settings_loader import MAX_SETTINGS_BYTES, parse_settings
from frontdesk.runtime.storage import StorageContext
from frontdesk.utils.file_locks import lock_path
from frontdesk.utils.files import write_file_atomically


def edit_settings(storage: StorageContext, author: SettingsAuthor, summary: str, edit: Callable[[str], str]) -> None:
    """Replace the file's text with `edit(text)`, and reload. On `UsageError` the file is unchanged."""
    path = storage.live_settings.path
    with _lock_settings_directory(path):
        try:
            old_text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
            new_text = edit(old_text.replace("\r\n", "\n"))
        except (TOMLKitError, UnicodeDecodeError) as error:
            raise UsageError(f"{path}: {error}") from error
        if new_text != old_text.replace("\r\n", "\n"):
            newline = "\r\n" if "\r\n" in old_text else "\n"
            _write_version(storage.home, path, new_text.replace("\n", newline), author, summary)
        storage.live_settings.reload()


def replace_settings(home: Home, path: Path, text: str, author: SettingsAuthor, summary: str) -> None:
    """Replace the settings file `path` with `text`. Raises `UsageError` if it is invalid."""
    with _lock_settings_directory(path):
        _write_version(home, path, text, author, summary)


def record_file_edit(storage: StorageContext) -> None:
    """Add the file to its history if it is valid and was edited outside Frontdesk."""
    with _lock_settings_directory(storage.live_settings.path):
        _record_file_edit(storage.home, storage.live_settings.path)


def list_settings_changes(storage: StorageContext, before_id: int | None, limit: int) -> list[SettingsChange]:
    """Return up to `limit` changes with an id below `before_id`, newest first."""
    record_file_edit(storage)
    return SettingsHistory(storage.home, storage.live_settings.path).list_changes(before_id, limit)


def _write_version(home: Home, path: Path, text: str, author: SettingsAuthor, summary: str) -> None:
    if len(text.encode()) > MAX_SETTINGS_BYTES:
        raise UsageError(f"{path}: a settings file may hold at most 1 MiB")
    parse_settings(text, path)
    # Otherwise an earlier edit of the file would be attributed to `author`.
    _record_file_edit(home, path)
    try:
        write_file_atomically(path, text.encode())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error
    SettingsHistory(home, path).append(text, author, summary)


def _record_file_edit(home: Home, path: Path) -> None:
    history = SettingsHistory(home, path)
    # An invalid file never took effect, and its secrets may not be registered for redaction.
    with suppress(FileNotFoundError, UnicodeDecodeError, UsageError):
        text = path.read_bytes().decode("utf-8-sig")
        if not history.is_latest(text):
            parse_settings(text, path)
            history.append(text, SettingsAuthor("", "file"), "Edited the file", path.stat().st_mtime)


@contextmanager
def _lock_settings_directory(path: Path) -> Iterator[None]:
    """Hold an exclusive lock, so that concurrent edits of `path` do not overwrite each other."""
    # The directory is locked because each write replaces the file.
    directory = path.resolve().parent
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_path(directory, create=False, blocking=True):
        yield
