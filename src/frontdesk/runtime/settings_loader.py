"""Loads, validates and reloads the settings file."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
lazy from watchfiles import awatch

from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.home import Home
from frontdesk.core.repositories import is_local_repository, parse_url
from frontdesk.core.secrets import (
    register_credentials,
    register_environment,
    register_url_credentials,
    register_variable,
)
from frontdesk.core.settings import Settings
from frontdesk.core.settings.sources import SourceSettings
from frontdesk.core.settings.validation_errors import KeyPath, format_validation_error
from frontdesk.core.stored_secrets import add_secret_directory, is_stored_secret
from frontdesk.utils.toml import parse_toml
lazy from frontdesk.sources.registry import list_source_types, load_source_class

MAX_SETTINGS_BYTES = 1024 * 1024


class LiveSettings:
    """The most recent valid settings of a file. `error` describes the last reload if it failed."""

    def __init__(self, path: Path, *, required: bool = False) -> None:
        """Load `path`, or raise `UsageError`. A missing file gives the default settings unless `required` is set."""
        self.path = path
        self._initial_version = _get_file_version(path)
        self.current = read_settings(path) if required or path.exists() else Settings()
        self.error: str | None = None

    @classmethod
    def from_home(cls, home: Home, config: Path | None) -> LiveSettings:
        """Load the file `config`, which must exist, or the optional settings file of `home` if `config` is None."""
        add_secret_directory(home.secrets_directory)
        return cls(config.expanduser().resolve(), required=True) if config else cls(home.settings_file)

    def reload(self) -> None:
        """Reload the file. If it is invalid or missing, keep `current` and set `error`."""
        try:
            self.current, self.error = read_settings(self.path), None
        except UsageError as error:
            self.error = str(error)

    async def watch_file(self, on_change: Callable[[], None]) -> None:
        """Reload and call `on_change` after every edit of the file since it was first loaded, until cancelled."""

        def apply_earlier_edit() -> None:
            if _get_file_version(self.path) != self._initial_version:
                self.reload()
                on_change()

        # `awatch` subscribes before it first suspends, so no edit falls between this check and the subscription.
        asyncio.get_running_loop().call_soon(apply_earlier_edit)
        # Editors save by replacing the file, so its directory is watched.
        files = {self.path, self.path.resolve()}
        directories = {file.parent for file in files}
        async for _ in awatch(
            *directories, watch_filter=lambda _, path: Path(path) in files, recursive=False, step=200
        ):
            self.reload()
            on_change()


def _get_file_version(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes when `path` is written or replaced, or None if it is inaccessible."""
    with suppress(OSError):
        file_stat = path.stat()
        return file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns
    return None


def read_settings(path: Path) -> Settings:
    """Read and parse the settings file `path`. Raise `UsageError` if it is unreadable or invalid."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise UsageError(f"{path}: the settings file exceeds the limit of 1 MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: this is not UTF-8 text; save it as UTF-8") from error
    return parse_settings(text, path)


def parse_settings(text: str, settings_path: Path | str) -> Settings:
    """Parse the TOML `text` and register its secrets. Raise `UsageError` if it is invalid.

    Local repository paths are resolved against the directory of `settings_path`.
    """
    try:
        data = parse_toml(text)
    except ValueError as error:
        raise UsageError(f"{settings_path}: {error}") from error
    try:
        if isinstance(data.get("sources"), dict):
            data["sources"] = {name: _parse_source_settings(name, table) for name, table in data["sources"].items()}
        settings = _validate_model(Settings, data)
        _validate_references(settings)
        _reject_stored_setup_secrets(settings)
        register_environment()
        _register_secrets(settings.model_dump())
        base_directory = Path(settings_path).parent
        repos = {
            name: repo.model_copy(update={"url": _resolve_repository_url(repo.url, base_directory)})
            for name, repo in settings.repos.items()
        }
    except UsageError as error:
        raise UsageError(f"{settings_path}: {error}") from error
    return settings.model_copy(update={"repos": repos})


def _validate_model[M: BaseModel](model: type[M], data: object, prefix: KeyPath = ()) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise UsageError(format_validation_error(error, model, data, prefix)) from error


def _parse_source_settings(name: str, table: Any) -> SourceSettings:
    if not isinstance(table, dict) or not isinstance(table.get("type"), str):
        raise UsageError(f"sources.{name}.type is missing: it is one of {', '.join(list_source_types())}")
    try:
        model = load_source_class(table["type"]).Settings
    except UsageError as error:
        raise UsageError(f"sources.{name}.type: {error}") from error
    return _validate_model(model, table, ("sources", name))


class _Reference(NamedTuple):
    """A setting at `key_path` whose value `name` must be None or one of `valid_names`."""

    key_path: str
    name: str | None
    valid_names: set[str]


def _validate_references(settings: Settings) -> None:
    """Raise `UsageError` for a reference to an undefined name, which would silently disable a rule or a tool."""
    for key_path, name, valid_names in _iterate_references(settings):
        if name is not None and name not in valid_names:
            raise UsageError(f"{key_path}: {name!r} is not defined{format_suggestion(name, valid_names)}")


def _reject_stored_setup_secrets(settings: Settings) -> None:
    for name, repo in settings.repos.items():
        if any(map(is_stored_secret, repo.setup_secrets)):
            raise UsageError(f"repos.{name}.setup_secrets: a secret stored by the dashboard cannot enter a sandbox")


def _iterate_references(settings: Settings) -> Iterator[_Reference]:
    """Yield every setting that names a repository, a Source, an agent or an MCP server."""
    repo_names = set(settings.repos)
    for source in settings.sources.values():
        repo_names.update(getattr(source, "repos", ()))
    for index, rule in enumerate(settings.rules, 1):
        yield _Reference(f"rules[{index}].repo", rule.repo, repo_names)
    for name, source in settings.sources.items():
        yield _Reference(f"sources.{name}.repo", source.repo, repo_names)
        for key, chat in source.chats.items():
            yield _Reference(f"sources.{name}.chats.{key}.repo", chat.repo, repo_names)
        for key, job in getattr(source, "jobs", {}).items():
            yield _Reference(f"sources.{name}.jobs.{key}.repo", job.repo, repo_names)
        if report_thread := getattr(source, "report_thread", None):
            yield _Reference(f"sources.{name}.report_to", report_thread.source, set(settings.sources) - {name})
    for name, repo in settings.repos.items():
        yield _Reference(f"repos.{name}.agent", repo.agent, set(settings.agents))
        for server_name in repo.mcp:
            yield _Reference(f"repos.{name}.mcp", server_name, set(settings.mcp))
        for server_name in repo.mcp_tools:
            yield _Reference(f"repos.{name}.mcp_tools (a server in repos.{name}.mcp)", server_name, set(repo.mcp))


def _resolve_repository_url(url: str, base_directory: Path) -> str:
    """Return a local `url` as an absolute path, resolved against `base_directory`, and a remote `url` unchanged."""
    if not is_local_repository(url):
        return url
    try:
        path = Path(url.removeprefix("file://")).expanduser()
        return str((base_directory / path).resolve())
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"the repository {url!r} cannot be found: {error}") from error


def _register_secrets(value: object, key: str = "") -> None:
    """Register every secret that the settings name or contain, before any text is stored."""
    # A Worker must be able to read a test database's URL from `env`, `services` and `check`.
    if isinstance(value, dict):
        # A repository or a server may be named "env" too.
        is_environment = key == "env" and all(isinstance(item, str) for item in value.values())
        for item_key, item in () if is_environment else value.items():
            _register_secrets(item, str(item_key))
    elif isinstance(value, tuple | list) and key != "services":
        for item in value:
            _register_secrets(item, key)
    elif isinstance(value, str) and key.endswith(("_env", "_secrets")):
        register_variable(value)
    elif isinstance(value, str) and key.endswith("url") and "@" in value:
        register_credentials(value)
        try:
            parse_url(value)
        except ValueError:  # Its own message may quote the password.
            raise UsageError(f"{key}: the URL's host is not valid") from None
    elif isinstance(value, str) and key != "check":
        register_url_credentials(value)
