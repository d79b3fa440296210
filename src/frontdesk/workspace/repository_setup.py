"""Gives the setup agent a repository's base commit: its sandbox, the validation of proposals, and their storage."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from frontdesk.core.ports.sandbox import Sandbox, SandboxSpec
from frontdesk.core.settings.repos import CI_CHECK, RepoSettings
from frontdesk.core.setup_proposals import PROPOSAL_KEYS, Assessment, ProposedSettings
from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.mirror import Mirror
from frontdesk.git.repository import SUBMODULE_MODE
from frontdesk.proof.base_settings import BaseConfiguration
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.environment.check_assessment import has_tests, list_test_sources
from frontdesk.proof.environment.command_assessment import CommandAssessor
from frontdesk.proof.environment.proposed_settings import apply_proposed_settings
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.runtime.locks import build_scratch_path
from frontdesk.sandbox.filesystem import discard_tree
from frontdesk.store import setup_records
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope
from frontdesk.store.setup_records import SetupRecord
from frontdesk.utils.encodings import decode_text_file
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.workspace.remembered_commands import RememberedCommands, compute_inputs_digest, load_remembered_commands
lazy from frontdesk.runtime.runtime import Runtime

_COMMAND_FILE = re.compile(
    r"(?i)(GNU)?makefile|justfile|tox\.ini|package\.json|\.gitlab-ci\.yml"
    r"|\.github/workflows/[^/]*(test|ci|build|main|check|lint)[^/]*"
)
_MAX_COMMAND_FILE_COUNT = 6
_LEASE_SECONDS = 45
_LEASE_POLL_SECONDS = 0.5


@dataclass
class RepositorySetup:
    """The automatic commands of one base commit."""

    runtime: Runtime
    mirror: Mirror
    remembered: RememberedCommands
    source_commit: str
    """The commit that new records apply from: the base commit, or its parent if it holds uncommitted changes."""

    @property
    def commit(self) -> str:
        return self.remembered.detected_base.commit

    @property
    def repo_settings(self) -> RepoSettings:
        return self.remembered.base.repo_settings

    @property
    def explicit_keys(self) -> frozenset[str]:
        return self.remembered.detected_base.explicit_keys.intersection(PROPOSAL_KEYS)

    @property
    def can_use_agent(self) -> bool:
        """Whether the agent has something to decide, and there are tests with which to validate its proposal."""
        base = self.remembered.detected_base
        if "check" in base.explicit_keys and base.repo_settings.check in ("", CI_CHECK):
            return False
        return not {"setup", "check"} <= base.explicit_keys and has_tests(base.files)

    def list_paths(self) -> list[str]:
        return list(self.remembered.detected_base.files)

    def list_test_paths(self) -> list[str]:
        return list_test_sources(self.remembered.detected_base.files)

    async def read_command_files(self) -> dict[str, str]:
        """Return the text of the task runner files and CI workflows by path."""
        files = self.remembered.detected_base.files
        paths = [path for path in files if _COMMAND_FILE.fullmatch(path) and files[path].mode != SUBMODULE_MODE]
        paths = sorted(paths, key=lambda path: "/" in path)[:_MAX_COMMAND_FILE_COUNT]
        blobs = await self.mirror.read_blobs(files[path].oid for path in paths)
        return {path: decode_text_file(blobs[files[path].oid]) for path in paths}

    async def reload_records(self) -> None:
        self.remembered = await load_remembered_commands(self.runtime.store, self.mirror, self.remembered.detected_base)

    async def assess_commands(self) -> Assessment:
        """Return what is wrong with the effective commands."""
        async with self._open_assessor(self.remembered.base) as assessor:
            return await assessor.assess_commands()

    async def validate_proposal(self, settings: ProposedSettings, min_passed_count: int = 0) -> Assessment:
        """Run the commands in `settings` from a clean checkout, and return why they are rejected, if they are."""
        async with self._open_assessor(apply_proposed_settings(self.remembered.detected_base, settings)) as assessor:
            return await assessor.validate_commands(min_passed_count)

    def complete_proposal(self, settings: ProposedSettings) -> dict[str, Any]:
        """Return `settings` without explicit keys, and with the current value of each key that it omits."""
        current = self.repo_settings.model_dump(mode="json", include=set(PROPOSAL_KEYS), exclude_defaults=True)
        return {key: value for key, value in {**current, **settings}.items() if key not in self.explicit_keys}

    async def store_accepted(self, settings: ProposedSettings) -> None:
        await self._add_record(self._build_record(settings))

    async def store_revalidated(self, record: SetupRecord) -> None:
        """Record that the settings of `record` also work with the current files and settings."""
        await self._add_record(replace(record, inputs_digest=self._build_record(record.settings).inputs_digest))

    async def store_failure(self, reason: str, *, revokes_earlier: bool) -> None:
        await self._add_record(replace(self._build_record({}), failure_reason=reason, revokes_earlier=revokes_earlier))

    @asynccontextmanager
    async def open_agent_sandbox(self) -> AsyncIterator[Sandbox]:
        """Yield a sandbox on a temporary checkout of the base, with a setup's network access and no secret."""
        # A Ticket's own mirror has its commits, whose messages describe the request.
        shared_mirror = self.mirror.shared_mirror
        mirror = shared_mirror if await shared_mirror.has_commit(self.commit) else self.mirror
        async with self._open_scratch_directory() as directory:
            checkout = await check_out_commit(mirror, directory / "checkout", self.commit, trusted_commit=self.commit)
            spec = SandboxSpec(
                directory / "checkout",
                directory / "state",
                self.repo_settings,
                read_only_mounts=mirror.list_object_directories(checkout.submodule_mirror_names),
            )
            async with self.runtime.sandboxes.open_anonymous_setup(spec) as sandbox:
                yield sandbox

    @asynccontextmanager
    async def hold_lease(self, on_wait: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        """Exclude other Tickets, processes and nodes from this repository's agent. `on_wait` is called at most once."""
        store, repository, holder = self.runtime.store, self.mirror.name, uuid4().hex

        async def acquire_lease() -> bool:
            return await store.write(setup_records.acquire_lease, repository, holder, _LEASE_SECONDS)

        async def renew_lease() -> None:
            while True:
                await asyncio.sleep(_LEASE_SECONDS / 3)
                await acquire_lease()

        if not await acquire_lease():
            await on_wait()
            while not await acquire_lease():  # noqa: ASYNC110
                await asyncio.sleep(_LEASE_POLL_SECONDS)
        renewal_task = asyncio.create_task(renew_lease())
        try:
            yield
        finally:
            await cancel_and_wait(renewal_task)
            await store.write(setup_records.release_lease, repository, holder)

    def _build_record(self, settings: ProposedSettings) -> SetupRecord:
        return SetupRecord(
            commit=self.source_commit,
            inputs_digest=compute_inputs_digest(self.remembered.detected_base, settings),
            created_at=self.runtime.store.clock(),
            settings=dict(settings),
        )

    async def _add_record(self, record: SetupRecord) -> None:
        await self.runtime.store.write(setup_records.add_record, self.mirror.name, record)
        await self.reload_records()

    @asynccontextmanager
    async def _open_assessor(self, base: BaseConfiguration) -> AsyncIterator[CommandAssessor]:
        result_cache = DatabaseKeyValueStore(self.runtime.store, Scope.CHECK_CACHE)
        async with self._open_scratch_directory() as directory:
            checkout_pool = CheckoutPool(self.mirror, directory)
            async with checkout_pool.enable_reuse(len(base.files)):
                yield CommandAssessor(
                    SetupResolver(self.mirror, self.runtime.sandboxes, base), checkout_pool, result_cache
                )

    @asynccontextmanager
    async def _open_scratch_directory(self) -> AsyncIterator[Path]:
        directory = build_scratch_path(self.runtime.home, self.runtime.owner, "setup")
        try:
            yield directory
        finally:
            await asyncio.to_thread(discard_tree, directory)
