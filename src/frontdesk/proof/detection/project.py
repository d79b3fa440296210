"""The input and result types of command detection for a single project directory."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from copy import replace
from typing import Any, NamedTuple

from msgspec import Struct, field

from frontdesk.proof.manifests import get_nested_value, parse_manifest
from frontdesk.utils.text import decode_unicode


class Command(NamedTuple):
    """A shell command, and the files that it was derived from."""

    text: str = ""
    origins: Sequence[str] = ()


class ProjectCommands(NamedTuple):
    """A project's commands, which run in its directory. Any may be empty."""

    setup: Command
    check: Command
    linters: Sequence[Command] = ()
    lint_setups: Sequence[str] = ()
    """The commands that install `linters`. They are allowed to fail."""
    is_setup_only_for_check: bool = False
    """Whether the project declares no dependencies, so that `setup` only installs the test runner."""
    junit: str = ""
    """The glob of the reports that `check` writes, if its runner has no adapter."""


class ProjectFiles(Struct, frozen=True):
    """A view of the repository's files relative to `directory`, which is empty or ends with a slash."""

    directory: str
    paths: Collection[str]
    contents: Mapping[str, bytes]
    is_manifest_optional: bool = False
    """Whether source files count without a manifest, because no directory declares a project in this language."""
    malformed_paths: set[str] = field(default_factory=set)
    """The CI and task files that a reader could not parse. Every view of a repository shares this set."""
    _manifests: dict[str, dict[str, Any]] = field(default_factory=dict)

    def change_directory(self, directory: str) -> ProjectFiles:
        """Return the view of `directory`, which is relative to the repository's root."""
        return replace(self, directory=directory)

    def has_any_file(self, *names: str) -> bool:
        return self.find_first_file(*names) is not None

    def find_first_file(self, *names: str) -> str | None:
        return next((name for name in names if self.get_path(name) in self.paths), None)

    def get_path(self, name: str) -> str:
        return posixpath.normpath(self.directory + name)

    def list_existing_paths(self, *names: str) -> list[str]:
        return [self.get_path(name) for name in names if self.has_any_file(name)]

    def read_text(self, name: str) -> str:
        return decode_unicode(self.contents.get(self.get_path(name), b"")).replace("\r\n", "\n").replace("\r", "\n")

    def read_manifest(self, name: str) -> dict[str, Any]:
        if (path := self.get_path(name)) not in self._manifests:
            self._manifests[path] = parse_manifest(name, self.contents.get(path)) or {}
        return self._manifests[path]

    def read_table(self, name: str, *key: str) -> dict[str, Any]:
        """Return the table at `key` in the manifest `name`, or an empty one."""
        return as_dict(get_nested_value(self.read_manifest(name), *key))

    def find_files(self, pattern: re.Pattern[str], suffix: str | tuple[str, ...]) -> list[str]:
        """List the relative paths that end with `suffix` and match `pattern`."""
        relative_paths = (
            path.removeprefix(self.directory)
            for path in self.paths
            if path.endswith(suffix) and path.startswith(self.directory)
        )
        return [path for path in relative_paths if pattern.search(path)]


# A repository's files may hold a value of any type at any key.
def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def list_strings(value: Any) -> list[str]:
    return [item for item in as_list(value) if isinstance(item, str)]
