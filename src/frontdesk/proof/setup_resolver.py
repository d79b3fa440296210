"""Resolves the setup for a commit: that of the base, with any approved manifest changes applied."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from frontdesk.core.errors import InfrastructureError, SetupError
from frontdesk.core.ports.sandbox import CachedSetup, SandboxProvider, SetupSpec
from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.command import encode_path
from frontdesk.git.mirror import Mirror
from frontdesk.git.repository import FILE_MODE, SUBMODULE_MODE, PathDifference, TreeEntry
from frontdesk.proof import lock_files
from frontdesk.proof.base_settings import BaseConfiguration
from frontdesk.proof.environment.prerequisites import find_missing_toolchain
from frontdesk.proof.manifests import extract_install_inputs
from frontdesk.proof.path_kinds import is_manifest, list_referenced_paths

SETUP_NOTICE = "Running the setup. Commands wait for it, and later runs reuse its result."


@dataclass
class SetupResolver:
    """Finds the changes that affect a repository's setup, and builds or reuses the matching cached setup."""

    mirror: Mirror
    sandboxes: SandboxProvider
    base: BaseConfiguration
    is_from_fork: bool = False
    """Whether the pull request comes from a fork, in which case a setup with changed manifests gets no secrets."""
    log_notice: Callable[[str], Awaitable[None]] | None = None
    """Called when the setup is not cached, before its command runs."""
    _referenced_paths: set[str] = field(init=False)
    _fingerprints_by_commit: dict[str, str] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._referenced_paths = list_referenced_paths([self.base.repo_settings.setup or ""])

    async def list_changed_manifests(self, differences: Sequence[PathDifference]) -> list[PathDifference]:
        """List the changes that would alter the setup."""
        if not self.base.repo_settings.setup:
            return []
        changed = [difference for difference in differences if self._is_setup_input(difference.path)]
        entries = [
            entry
            for difference in changed
            for entry in (difference.old, difference.new)
            if entry and entry.mode != SUBMODULE_MODE
        ]
        blobs = await self.mirror.read_blobs(entry.oid for entry in entries)

        def get_install_inputs(path: str, entry: TreeEntry | None) -> bytes | None:
            return extract_install_inputs(path, blobs.get(entry.oid) if entry else None)

        return await asyncio.to_thread(
            lambda: [
                difference
                for difference in changed
                if get_install_inputs(difference.path, difference.old)
                != get_install_inputs(difference.path, difference.new)
            ]
        )

    async def list_stale_lock_files(self, manifests: Sequence[PathDifference]) -> list[str]:
        """List the lock files that lack a change to their manifest's dependencies."""
        edits = [
            (difference.path, difference.old.oid, difference.new.oid)
            for difference in manifests
            if difference.old and difference.new and SUBMODULE_MODE not in (difference.old.mode, difference.new.mode)
        ]
        if not edits:
            return []
        blobs = await self.mirror.read_blobs(oid for _, *oids in edits for oid in oids)
        files, changed = self.base.files, {difference.path for difference in manifests}
        stale_locks = (
            lock_files.find_stale_lock_file(path, blobs[old], blobs[new], files, changed) for path, old, new in edits
        )
        return await asyncio.to_thread(lambda: sorted({lock for lock in stale_locks if lock}))

    async def resolve_setup(self, base: str, manifests: Sequence[PathDifference] = ()) -> CachedSetup | None:
        """Return the cached setup for `base` with `manifests` applied, or None if there is no setup command."""
        repo_settings = self.base.repo_settings
        if self.base.toolchain_error:
            raise InfrastructureError(self.base.toolchain_error)
        if not repo_settings.setup:
            return None
        commit = await self.mirror.commit_with_entries(
            base, {difference.path: difference.new for difference in manifests}
        )

        async def create_checkout(directory: Path) -> tuple[Path, ...]:
            if self.log_notice:
                await self.log_notice(SETUP_NOTICE)
            checkout_result = await check_out_commit(self.mirror, directory, commit, trusted_commit=self.base.commit)
            return self.mirror.list_object_directories(checkout_result.submodule_mirror_names)

        inputs_fingerprint = await self._get_inputs_fingerprint(commit)
        command = repo_settings.setup
        if await self.list_stale_lock_files(manifests):
            command = lock_files.remove_frozen_lock_flags(command)
        use_secrets = not (self.is_from_fork and manifests)
        spec = SetupSpec(
            command,
            inputs_fingerprint,
            repo_settings,
            create_checkout,
            use_secrets,
            self._list_lock_files(manifests),
            is_anonymous="setup" in self.base.proposed_keys,
        )
        try:
            return await self.sandboxes.ensure_setup(spec)
        except SetupError as error:
            if toolchain := find_missing_toolchain(error.output):
                raise SetupError(f"{error} {toolchain.format_message()}", error.output) from error
            raise

    async def get_updated_lock_files(self, base: str, manifests: Sequence[PathDifference]) -> dict[str, TreeEntry]:
        """Run the setup for `manifests` on `base`, and return the lock files that it produces, by path."""
        paths = self._list_lock_files(manifests)
        if not paths or not (setup := await self.resolve_setup(base, manifests)):
            return {}
        contents = {path: content for path in paths if (content := await asyncio.to_thread(setup.read_lock_file, path))}
        oids = await self.mirror.write_blobs(list(contents.values()))
        return {path: TreeEntry(FILE_MODE, oid) for path, oid in zip(contents, oids, strict=True)}

    def _list_lock_files(self, manifests: Sequence[PathDifference]) -> list[str]:
        """List the lock files that belong to `manifests` and are not themselves in `manifests`."""
        changed = {difference.path for difference in manifests}
        return sorted(
            {lock for path in changed if (lock := lock_files.find_lock_file(path, self.base.files))} - changed
        )

    def _is_setup_input(self, path: str) -> bool:
        return path in self._referenced_paths or is_manifest(path)

    async def _get_inputs_fingerprint(self, commit: str) -> str:
        """Return the fingerprint of the setup's inputs in the commit id `commit`, reading its listing only once."""
        if commit not in self._fingerprints_by_commit:
            files = self.base.files if commit == self.base.commit else await self.mirror.list_tree_entries(commit)
            self._fingerprints_by_commit[commit] = await asyncio.to_thread(self._compute_inputs_fingerprint, files)
        return self._fingerprints_by_commit[commit]

    def _compute_inputs_fingerprint(self, files: Mapping[str, TreeEntry]) -> str:
        rows = [
            f"{path} {entry.oid}"
            for path, entry in files.items()
            if self._is_setup_input(path) or entry.mode == SUBMODULE_MODE
        ]
        return hashlib.sha256(encode_path("\0".join([self.mirror.name, *rows]))).hexdigest()
