"""Selects the stored results of the setup agent that apply to a base commit."""

import asyncio
import hashlib
import json
import re

from msgspec import Struct

from frontdesk.core.setup_proposals import PROPOSAL_KEYS, ProposedSettings
from frontdesk.git.mirror import Mirror
from frontdesk.proof.base_settings import BaseConfiguration
from frontdesk.proof.environment.proposed_settings import apply_proposed_settings
from frontdesk.proof.path_kinds import is_manifest, is_test_configuration, list_referenced_paths
from frontdesk.store import setup_records
from frontdesk.store.database import Store
from frontdesk.store.setup_records import SetupRecord

_RETRY_SECONDS_AFTER_FAILURE = 7 * 24 * 3600
_RETRY_SECONDS_AFTER_SUCCESS = 24 * 3600
_ENVIRONMENT_KEYS = {"env", "network", "image", "toolchains", "setup_env", "copy_files"}
_BUILD_FILE = re.compile(
    r"(?i)(^|/)((GNU)?makefile|justfile|rakefile|CMakeLists\.txt|meson\.build|\.gitlab-ci\.yml|devcontainer\.json)$"
    r"|^\.github/workflows/"
)


class RememberedCommands(Struct, frozen=True):
    """The records that apply to `detected_base`, the configuration that settings and detection give."""

    detected_base: BaseConfiguration
    accepted: SetupRecord | None = None
    is_stale: bool = False
    """Whether a file or setting that `accepted` depends on has changed since it was validated."""
    recent_run: SetupRecord | None = None
    """A run with the same inputs, which is too recent for the agent to run again."""

    @property
    def settings(self) -> ProposedSettings:
        return self.accepted.settings if self.accepted else {}

    @property
    def base(self) -> BaseConfiguration:
        """The effective configuration."""
        return apply_proposed_settings(self.detected_base, self.settings)


async def load_remembered_commands(store: Store, mirror: Mirror, base: BaseConfiguration) -> RememberedCommands:
    """Return what is remembered for the history of `base.commit` in the repository of `mirror`."""
    if {"setup", "check"} <= base.explicit_keys:
        return RememberedCommands(base)
    stored_records = await store.read(setup_records.list_records, mirror.name)
    # What the agent concluded from a commit, such as a checked-out fork's, never applies to a history without it.
    commits = {record.commit for record in stored_records}
    ancestors = {commit for commit in commits if await mirror.is_ancestor(commit, base.commit)}
    records = [record for record in stored_records if record.commit in ancestors]
    if not records:
        return RememberedCommands(base)
    current = await asyncio.to_thread(_list_current_records, records, base)
    recent_run = next((record for record in current if _is_recent(record, store.clock())), None)
    for record in current:
        if record.settings or record.revokes_earlier:
            return RememberedCommands(base, record if record.settings else None, recent_run=recent_run)
    stale_record = next((record for record in records if record.settings), None)
    return RememberedCommands(base, stale_record, is_stale=stale_record is not None, recent_run=recent_run)


def compute_inputs_digest(base: BaseConfiguration, settings: ProposedSettings) -> str:
    """Return a digest of the files and explicit settings that decide whether the proposed `settings` work."""
    named_paths = list_referenced_paths(value for value in settings.values() if isinstance(value, str))
    files = {
        path: entry.oid
        for path, entry in base.files.items()
        if path in named_paths or is_manifest(path) or is_test_configuration(path) or _BUILD_FILE.search(path)
    }
    keys = _ENVIRONMENT_KEYS | base.explicit_keys.intersection(PROPOSAL_KEYS)
    values = base.repo_settings.model_dump(mode="json", include=keys)
    return hashlib.sha256(json.dumps([files, values], sort_keys=True).encode()).hexdigest()[:24]


def _list_current_records(records: list[SetupRecord], base: BaseConfiguration) -> list[SetupRecord]:
    """List the `records` that were made with the files and settings of `base`."""
    settings_by_json = {json.dumps(record.settings): record.settings for record in records}
    digests = {encoded: compute_inputs_digest(base, settings) for encoded, settings in settings_by_json.items()}
    return [record for record in records if record.inputs_digest == digests[json.dumps(record.settings)]]


def _is_recent(record: SetupRecord, now: float) -> bool:
    return now - record.created_at < (_RETRY_SECONDS_AFTER_SUCCESS if record.settings else _RETRY_SECONDS_AFTER_FAILURE)
