"""Looks up versions and upgrades locked packages for a Worker, which has no network.

The setup sandbox gets only fixed commands, the base's files, and manifests that differ from trusted ones in version
ranges alone. The Ticket's `upgrades` ref holds the resulting manifests and lock files, which need no approval.
"""

import asyncio
import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import FileAccessError, SandboxSpec
from frontdesk.core.ports.workspace import DependencyError
from frontdesk.core.secrets import redact_diagnostic
from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.command import format_name_list
from frontdesk.git.repository import FILE_MODE, PathDifference, TreeEntry
from frontdesk.proof.changes import compute_manifest_fingerprints
from frontdesk.proof.lock_files import find_lock_file
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.sandbox.output import format_output
from frontdesk.sandbox.setup.snapshot import contains_secret
from frontdesk.utils.globs import compile_globs
from frontdesk.workspace.lock_updates import LockFileUpdater
lazy from frontdesk.proof.dependencies import locked_packages
lazy from frontdesk.proof.dependencies.declarations import changes_only_versions
lazy from frontdesk.proof.dependencies.projects import Project, load_projects

_PACKAGE_NAME = re.compile(r"(@[a-z\d][\w.-]*/)?[A-Za-z\d][\w.-]{0,213}", re.ASCII)
_VERSION = re.compile(r"(?i)(?!.*\.(tgz|tar))\d[a-z\d.+!-]{0,63}", re.ASCII)
_MAX_OUTPUT_BYTES = 1 << 20
_MAX_LOCK_FILE_BYTES = 64 << 20
_MAX_ERROR_CHARACTERS = 2000
_MAX_LISTED_VERSIONS = 20
_APPROVAL_HINT = "Write the code and finish as ok: it is installed for the check once a person approves."


class _SetupCommandResult(NamedTuple):
    output: str
    lock_content: bytes
    has_secrets: bool


@dataclass(frozen=True)
class DependencyUpdater:
    """Implements the `DependencyManager` port for a Ticket's checkout."""

    lock_updater: LockFileUpdater
    runs_directory: Path
    restart_if_setup_changed: Callable[[], Awaitable[None]]

    async def look_up_versions(self, name: str, directory: str) -> str:
        base = await self.lock_updater.find_base_commit(self.lock_updater.checkout.checkout_refs.head_commit)
        lines = []
        for project in await self._select_projects(base, name, directory, allow_requested=True):
            output = (await self._run_command(base, project.build_lookup_command(name))).output
            if project.is_node:
                output = _summarize_npm_versions(output)
            elif "==" in output:
                output = f"Newest for this Python: {output}"
            elif "(latest:" not in output:
                output += " (no newer version)"
            versions = locked_packages.list_versions(project.locked_packages, project.normalize_name(name))
            lines += [output, *([f"Locked on the base: {', '.join(versions)}"] if versions else [])]
        return "\n".join(lines)

    async def upgrade_package(self, name: str, version: str, directory: str) -> str:
        if version and not _VERSION.fullmatch(version):
            raise DependencyError("version must be one version, such as 2.1.0, or latest. Put a range in the manifest.")
        checkout, resolver = self.lock_updater.checkout, self.lock_updater.setup_resolver
        async with checkout.git_lock:
            snapshot = (await checkout.save_snapshot()).commit
            base = await self.lock_updater.find_base_commit(snapshot)
            project, name = await self._select_upgradable_project(base, name, directory)
            entries = await self._list_trusted_entries(snapshot, project)
            commit = await resolver.mirror.commit_with_entries(base, entries)
            old_content = await resolver.mirror.run_git("cat-file", "blob", f"{commit}:{project.lock_path}")
            result = await self._run_command(commit, project.build_upgrade_command(name, version), project.lock_path)
            content = result.lock_content
            old, new = (
                locked_packages.parse_locked_packages(project.lock_path, data) for data in (old_content, content)
            )
            versions = locked_packages.list_versions(new, name)
            if version and new and not any(f"{locked}.".startswith(f"{version}.") for locked in versions):
                raise DependencyError(f"A version range excludes {name} {version}. Edit it in the manifest, and retry.")
            changes = format_name_list(locked_packages.list_version_changes(old, new), _MAX_LISTED_VERSIONS)
            lock_entry = {project.lock_path: TreeEntry(FILE_MODE, *await resolver.mirror.write_blobs([content]))}
            reasons = locked_packages.list_approval_reasons(old, new)
            if result.has_secrets and old != new:
                # A build step or a `.pth` file would run the new version beside them.
                reasons.append("the setup has credentials")
            if reasons:
                await self._write_entries(snapshot, lock_entry)
                return (
                    f"Updated {project.lock_path}: {changes}.\n"
                    f"Not installed, because {format_name_list(reasons)}. {_APPROVAL_HINT}"
                )
            commit = await resolver.mirror.commit_with_entries(commit, lock_entry)
            try:
                await resolver.resolve_setup(base, await self.lock_updater.list_changed_manifests(commit))
            except InfrastructureError as error:
                raise DependencyError(f"Nothing changed. {error}\n{error.output[-_MAX_ERROR_CHARACTERS:]}") from None
            await checkout.checkout_refs.update_refs(upgrades=commit, manifests=commit)
            await self._write_entries(snapshot, lock_entry)
            await self.restart_if_setup_changed()
        if not changes:
            hint = "" if version else " For a newer version, edit its range in the manifest and retry."
            return f"{name} stays at {', '.join(versions)}.{hint}"
        hint = "" if version else " That is the newest that the manifest's range allows."
        return f"Updated {project.lock_path} and installed: {changes}.{hint}"

    async def refresh_upgraded_lock_files(self, approved: Set[str]) -> None:
        """Update each upgraded lock file to manifests that were edited afterwards, if they are in `approved`."""
        checkout, mirror = self.lock_updater.checkout, self.lock_updater.origin.mirror
        async with checkout.git_lock:
            snapshot = (await checkout.save_snapshot()).commit
            manifests = await self.lock_updater.list_changed_manifests(snapshot)
            edited = _list_unknown(manifests, await self.lock_updater.get_fingerprints("upgrades"))
            if not edited or _list_unknown(edited, approved):
                return
            base = await self.lock_updater.find_base_commit(snapshot)
            files = await mirror.list_tree_entries(base)
            upgraded_paths = {manifest.path for manifest in manifests if manifest not in edited}
            stale_paths = upgraded_paths & {find_lock_file(manifest.path, files) for manifest in edited}
            commit = await mirror.commit_with_entries(base, {manifest.path: manifest.new for manifest in manifests})
            entries = {}
            for project in await load_projects(mirror, files):
                if project.lock_path in stale_paths:
                    with suppress(DependencyError):  # The Proof's setup fails too, and reports it.
                        result = await self._run_command(commit, project.build_lock_command(), project.lock_path)
                        oids = await mirror.write_blobs([result.lock_content])
                        entries[project.lock_path] = TreeEntry(FILE_MODE, *oids)
            if entries:
                await self._write_entries(snapshot, entries)
                await checkout.checkout_refs.update_refs(upgrades=await mirror.commit_with_entries(commit, entries))

    async def _select_projects(self, base: str, name: str, directory: str, *, allow_requested: bool) -> list[Project]:
        """Return the projects of `base` in which `name` may be sent to a registry, or raise `DependencyError`."""
        if not _PACKAGE_NAME.fullmatch(name):
            raise DependencyError("name must be the name of one package, without a version.")
        mirror, mandate = self.lock_updater.origin.mirror, self.lock_updater.origin.mandate
        all_projects = await load_projects(mirror, await mirror.list_tree_entries(base))
        directories = format_name_list(list(dict.fromkeys(project.directory or "." for project in all_projects)))
        projects = [
            project
            for project in all_projects
            if not directory or posixpath.normpath(project.directory) == posixpath.normpath(directory)
        ]
        if not projects:
            raise DependencyError(f"The directory before the colon must be one of: {directories}.")
        matches = [project for project in projects if project.normalize_name(name) in project.names]
        # A name of the Worker's own choice could carry the repository's content to the registry.
        if not matches and allow_requested and re.search(rf"(?i)(?<![\w@/-]){re.escape(name)}(?![\w-])", mandate.text):
            matches = [project for project in projects if project.directory == projects[0].directory]
        if not matches:
            raise DependencyError(f"{name} is not a dependency yet. Add it to the manifest. {_APPROVAL_HINT}")
        if len(match_directories := list(dict.fromkeys(project.directory or "." for project in matches))) > 1:
            raise DependencyError(
                f"Several projects use {name}. Pass DIRECTORY:{name}, for one of {format_name_list(match_directories)}."
            )
        return matches

    async def _select_upgradable_project(self, base: str, name: str, directory: str) -> tuple[Project, str]:
        """Return the project whose lock file has the registry package `name`, and the name as that file spells it."""
        projects = await self._select_projects(base, name, directory, allow_requested=False)
        project = next((project for project in projects if project.lock_path), None)
        if not project:
            raise DependencyError(f"upgrade needs uv.lock or package-lock.json. Edit the manifest. {_APPROVAL_HINT}")
        name = project.normalize_name(name)
        if any(package.name == name and not package.is_from_registry for package in project.locked_packages):
            raise DependencyError(f"{name} does not come from a registry. Edit the manifest. {_APPROVAL_HINT}")
        if not compile_globs(self.lock_updater.origin.mandate.paths)(project.lock_path):
            raise DependencyError(f"{project.lock_path} is outside the paths that you may change.")
        return project, name

    async def _list_trusted_entries(self, snapshot: str, project: Project) -> dict[str, TreeEntry | None]:
        """Return the changed manifests of `snapshot` for the setup sandbox, or raise `DependencyError`.

        An untrusted edit of the lock file of `project` is left out, so that the file is generated again. So is an
        edited range outside `project`, because that lock file does not show what the range would install.
        """
        updater = self.lock_updater
        trusted_commit = updater.checkout.checkout_refs.refs.get("manifests")
        trusted = await updater.list_changed_manifests(trusted_commit) if trusted_commit else []
        trusted_entries = {manifest.path: manifest.new for manifest in trusted}
        entries: dict[str, TreeEntry | None] = {}
        for path, old, new, *_ in await updater.list_changed_manifests(snapshot):
            reference = trusted_entries.get(path, old)
            if path == project.lock_path or new == reference:
                entries[path] = reference
            elif await self._changes_only_versions(path, reference, new):
                entries[path] = new if project.locks_manifest(path) else reference
            else:
                raise DependencyError(
                    f"{path} has changes other than the version ranges of existing dependencies, which need approval. "
                    "Undo them to upgrade and test first, and make them afterwards."
                )
        return entries

    async def _changes_only_versions(self, path: str, old: TreeEntry | None, new: TreeEntry | None) -> bool:
        if not (old and new and old.mode == new.mode == FILE_MODE):
            return False
        blobs = await self.lock_updater.origin.mirror.read_blobs([old.oid, new.oid])
        return changes_only_versions(path, blobs[old.oid], blobs[new.oid])

    async def _write_entries(self, snapshot: str, entries: Mapping[str, TreeEntry]) -> None:
        commit = await self.lock_updater.origin.mirror.commit_with_entries(snapshot, entries)
        await (await self.lock_updater.checkout.get_clone()).apply_tree_changes(snapshot, commit)

    async def _run_command(self, commit: str, command: str, lock_path: str = "") -> _SetupCommandResult:
        """Run `command` on `commit` in a setup sandbox. Return its output and the new content of `lock_path`."""
        resolver, directory = self.lock_updater.setup_resolver, self.runs_directory / uuid4().hex[:12]
        mirror, settings = resolver.mirror, resolver.base.repo_settings
        try:
            checkout = await check_out_commit(
                mirror, directory / "checkout", commit, trusted_commit=resolver.base.commit
            )
            mounts = mirror.list_object_directories(checkout.submodule_mirror_names)
            spec = SandboxSpec(directory / "checkout", directory / "state", settings, read_only_mounts=mounts)
            opened = resolver.sandboxes.open_setup_sandbox(spec, use_secrets=not resolver.is_from_fork)
            async with opened as (sandbox, secrets):
                result = await sandbox.run(
                    command, timeout_seconds=settings.setup_timeout, max_output_bytes=_MAX_OUTPUT_BYTES
                )
                output = redact_diagnostic(format_output(result.output)).strip()
                if result.exit_code or result.termination_reason:
                    reason = result.termination_reason or output[-_MAX_ERROR_CHARACTERS:]
                    raise DependencyError(f"The package manager failed with exit code {result.exit_code}:\n{reason}")
                content = await sandbox.read_file(lock_path, max_bytes=_MAX_LOCK_FILE_BYTES) if lock_path else b""
        except FileAccessError as error:
            raise DependencyError(str(error)) from None
        finally:
            await asyncio.to_thread(remove_tree, directory)
        if contains_secret(content, secrets):
            raise DependencyError(f"The new {lock_path} would contain a secret of the setup, so it was not written.")
        return _SetupCommandResult(output, content, bool(secrets))


def _list_unknown(manifests: Sequence[PathDifference], fingerprints: Set[str]) -> list[PathDifference]:
    return [manifest for manifest in manifests if not compute_manifest_fingerprints([manifest]) <= fingerprints]


def _summarize_npm_versions(output: str) -> str:
    """Reduce the JSON of `npm view` to the latest tag, the newest releases, and the newest of each older major."""
    try:
        document = json.loads(output)
        document = document[0] if isinstance(document, list) else document
        latest, versions = document["dist-tags"]["latest"], document["versions"]
    except ValueError, LookupError, TypeError:
        return output[-_MAX_ERROR_CHARACTERS:]
    releases = [version for version in ([versions] if isinstance(versions, str) else versions) if "-" not in version]
    newest_by_major = {version.partition(".")[0]: version for version in releases}
    selected = {*releases[-_MAX_LISTED_VERSIONS // 2 :], *list(newest_by_major.values())[-_MAX_LISTED_VERSIONS // 2 :]}
    listed = ", ".join(version for version in releases if version in selected)
    return f"Latest: {latest}\n{len(selected)} of {len(releases)} releases: {listed}"
