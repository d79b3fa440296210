"""The versions of a settings file, each with its author. They are files, because `init` opens no database."""

import hashlib
import re
import time
from difflib import unified_diff
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from frontdesk.core.home import Home
from frontdesk.core.secrets import REDACTED, redact_diagnostic
from frontdesk.runtime.locks import get_local_person
from frontdesk.utils.files import write_file_atomically
from frontdesk.utils.redaction import redact

# Many API keys are valid identifiers, so one that was pasted in place of a variable's name passes validation.
_PASTED_KEY_PATTERN = re.compile(r"""(_env\s*=\s*["'])(?=\w*[a-z])\w{20,}""")


class SettingsAuthor(Struct, frozen=True):
    """Who changed the settings, and through which interface. `name` is empty for an edit of the file."""

    name: str
    interface: Literal["dashboard", "api", "cli", "file"]

    @classmethod
    def from_local_user(cls) -> SettingsAuthor:
        return cls(get_local_person().id, "cli")


class SettingsChange(Struct, frozen=True):
    """A version of the settings, as a redacted unified diff against the previous one."""

    id: int
    at: float
    author: SettingsAuthor
    summary: str
    diff: str


class _Version(Struct, frozen=True):
    at: float
    author: SettingsAuthor
    summary: str
    digest: str
    text: str


class SettingsHistory:
    """The history of the settings file `path`. A writer must hold the settings lock."""

    def __init__(self, home: Home, path: Path) -> None:
        name = "default" if path == home.settings_file else _compute_digest(str(path))[:16]
        self.directory = home.settings_history_directory / name

    def is_latest(self, text: str) -> bool:
        """Return whether `text` is the newest recorded version. Before the first, only an empty text is."""
        latest = self._read_version(max(self._list_ids(), default=0))
        return latest.digest == _compute_digest(text) if latest else not text

    def append(self, text: str, author: SettingsAuthor, summary: str, timestamp: float | None = None) -> None:
        """Record `text`, without its secrets, as the newest version."""
        redacted_text = _PASTED_KEY_PATTERN.sub(rf"\1{REDACTED}", redact_diagnostic(text))
        version = _Version(timestamp or time.time(), author, redact(summary), _compute_digest(text), redacted_text)
        path = self.directory / f"{max(self._list_ids(), default=0) + 1}.json"
        write_file_atomically(path, msgspec.json.encode(version))

    def list_changes(self, before_id: int | None, limit: int) -> list[SettingsChange]:
        """Return up to `limit` changes with an id below `before_id`, newest first."""
        ids = sorted((item for item in self._list_ids() if before_id is None or item < before_id), reverse=True)
        changes = []
        for version_id in ids[:limit]:
            if version := self._read_version(version_id):
                previous = self._read_version(version_id - 1)
                diff = _format_diff(previous.text if previous else "", version.text)
                changes.append(SettingsChange(version_id, version.at, version.author, version.summary, redact(diff)))
        return changes

    def _list_ids(self) -> list[int]:
        return [int(path.stem) for path in self.directory.glob("*.json") if path.stem.isdecimal()]

    def _read_version(self, version_id: int) -> _Version | None:
        """Return the version `version_id`, or None if its file was deleted or is corrupt."""
        try:
            return msgspec.json.decode((self.directory / f"{version_id}.json").read_bytes(), type=_Version)
        except FileNotFoundError, msgspec.DecodeError:
            return None


def _format_diff(old_text: str, new_text: str) -> str:
    hunk_lines = list(unified_diff(old_text.splitlines(), new_text.splitlines(), lineterm=""))[2:]
    return "\n".join(hunk_lines)


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
