"""Resolves a repository's effective settings.

The desk's configuration overrides the base branch's `.frontdesk.toml`, which overrides auto-detected commands.
"""

import asyncio
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import ValidationError

from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.git.repository import SUBMODULE_MODE, BareRepository, TreeEntry
from frontdesk.proof.detected_settings import fill_detected_settings
from frontdesk.proof.detection import list_detection_inputs
from frontdesk.proof.path_kinds import REPO_SETTINGS_FILE
from frontdesk.utils.toml import parse_toml

ALLOWED_REPO_FILE_KEYS = (
    *("setup", "check", "check_timeout", "junit", "lint", "format", "protected", "env", "services"),
    *("commit", "sign_off", "plan_first", "preview"),
)
"""The keys that a repository's own settings file may set. None widens the sandbox or names a secret."""
_MAX_REPO_FILE_BYTES = 1 << 20
_last_base_listing: deque[Mapping[str, TreeEntry]] = deque(maxlen=1)
"""Keeps the newest listing alive, so that `list_tree_entries` reuses it for the next Ticket."""


@dataclass(frozen=True)
class BaseConfiguration:
    """The files and effective settings at `commit`, the trusted commit of the base branch."""

    commit: str
    files: Mapping[str, TreeEntry]
    contents: Mapping[str, bytes]
    """The contents of the files that were read while loading, by path."""
    repo_settings: RepoSettings
    detection_summary: str
    """A user-facing description of the auto-detected commands. Empty if there are none."""
    explicit_keys: frozenset[str] = frozenset()
    """The keys that the desk's settings, the repository's settings file or the request set."""
    repo_file_keys: frozenset[str] = frozenset()
    """Those of `explicit_keys` that the desk's settings do not set."""
    proposed_keys: frozenset[str] = frozenset()
    """The keys whose values come from the setup agent."""
    origins: Mapping[str, str] = field(default=frozendict(), kw_only=True)
    """The files that each detected setting was read from, such as `{"check": "tox.ini"}`."""
    toolchain_error: str = field(default="", kw_only=True)
    """Why no installed runtime satisfies the repository's version requirements. Empty if one does."""


async def load_base_configuration(
    mirror: BareRepository, commit: str, configured_settings: RepoSettings, requested_check: str | None = None
) -> BaseConfiguration:
    """Load the effective settings at `commit`, detecting `setup`, `check` and `lint` where they are unset.

    `requested_check` overrides any configured check. Raises `UsageError` if the settings file is invalid.
    """
    files = await mirror.list_tree_entries(commit)
    _last_base_listing.append(files)
    names = [REPO_SETTINGS_FILE, "AGENTS.md", "CLAUDE.md", *await asyncio.to_thread(list_detection_inputs, files)]
    oids = {name: files[name].oid for name in names if name in files and files[name].mode != SUBMODULE_MODE}
    blobs = await mirror.read_blobs(oids.values())
    contents = {name: blobs[oid] for name, oid in oids.items()}
    repo_settings = _merge_repo_file(configured_settings, contents.get(REPO_SETTINGS_FILE))
    if requested_check is not None:
        repo_settings = repo_settings.model_copy(update={"check": requested_check})
    explicit_keys = frozenset(key for key in repo_settings.model_fields_set if getattr(repo_settings, key) is not None)
    for path in repo_settings.copy_files:
        if path in files:
            raise UsageError(f"`copy_files` names {path}, which git tracks. Only an untracked file can be copied.")
    detected = await asyncio.to_thread(fill_detected_settings, repo_settings, files, contents)
    return BaseConfiguration(
        commit,
        files,
        contents,
        detected.repo_settings,
        detected.summary,
        origins=detected.origins,
        toolchain_error=detected.toolchain_error,
        explicit_keys=explicit_keys,
        repo_file_keys=explicit_keys - configured_settings.model_fields_set,
    )


def _merge_repo_file(configured_settings: RepoSettings, content: bytes | None) -> RepoSettings:
    """Merge the settings file `content` into `configured_settings`, whose explicit values take precedence."""
    if content is None:
        return configured_settings
    location = f"{REPO_SETTINGS_FILE} on the base branch"
    if len(content) > _MAX_REPO_FILE_BYTES:
        raise UsageError(f"{location} is larger than the limit of 1 MiB.")
    try:
        file_values = parse_toml(content.decode("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{location} is not TOML in UTF-8: {error}") from None
    for key in file_values:
        if key in RepoSettings.model_fields and key not in ALLOWED_REPO_FILE_KEYS:
            raise UsageError(f"{location} may not set {key!r}: only the desk's own settings can.")
        if key not in ALLOWED_REPO_FILE_KEYS:
            raise UsageError(f"{location} has the unknown key {key!r}{format_suggestion(key, ALLOWED_REPO_FILE_KEYS)}.")
    try:
        parsed = RepoSettings(url=configured_settings.url, **file_values)
    except ValidationError as error:
        last_error = error.errors()[-1]
        # Only the keys of a table follow its name. For a union, the name of a type does.
        key_path = ".".join(map(str, last_error["loc"][: 3 if last_error["loc"][0] == "preview" else 1]))
        raise UsageError(f"{location} has an invalid {key_path!r}: {last_error['msg']}.") from None
    update = {key: getattr(parsed, key) for key in file_values if key not in configured_settings.model_fields_set}
    return configured_settings.model_copy(
        update=update
        | {"env": parsed.env | configured_settings.env, "protected": configured_settings.protected + parsed.protected}
    )
