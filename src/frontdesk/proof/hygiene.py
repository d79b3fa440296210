"""Content that is not delivered without approval: scratch files, build output, oversized files and credentials.

Files under a clean/smudge filter are not delivered at all.
"""

import asyncio
import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.proofs import ApprovalRequirement, Proof
from frontdesk.git import attributes, lfs
from frontdesk.git.command import format_name_list, format_path
from frontdesk.git.repository import SUBMODULE_MODE, SYMLINK_MODE, BareRepository, PathDifference, TreeEntry
from frontdesk.proof.secret_scan import SecretFinding, decode_content, find_added_secrets
from frontdesk.proof.stray_paths import PathRules, build_content_requirement

MAX_FILE_BYTES = 10 << 20
_MAX_LISTED_REQUIREMENTS = 50
_MAX_LISTED_FINDINGS = 10
_SCAN_BATCH_BYTES = 32 << 20

_EXECUTABLE_SIGNATURES = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


class Inspection(Struct, frozen=True):
    """The findings that block the delivery of a commit."""

    requirements: tuple[ApprovalRequirement, ...] = ()
    filter_refusal: str = ""
    """The reason why files under a clean/smudge filter cannot be delivered. No approval overrides it."""

    def without_approved(self, approved: Set[str]) -> Inspection:
        requirements = tuple(
            requirement for requirement in self.requirements if requirement.fingerprint not in approved
        )
        return Inspection(requirements, self.filter_refusal)

    @property
    def blocks_delivery(self) -> bool:
        return bool(self.requirements or self.filter_refusal)

    @property
    def reason(self) -> str:
        names = [f"{requirement.path} ({requirement.kind.replace('_', ' ')})" for requirement in self.requirements]
        return (
            self.filter_refusal
            or f"The change has content that may not belong in the repository: {format_name_list(names)}."
        )

    @property
    def feedback(self) -> str:
        """The instructions for the Worker."""
        lines = [
            f"- {requirement.path}: {requirement.detail}"
            for requirement in self.requirements[:_MAX_LISTED_REQUIREMENTS]
        ]
        if len(self.requirements) > _MAX_LISTED_REQUIREMENTS:
            lines.append(f"- and {len(self.requirements) - _MAX_LISTED_REQUIREMENTS:,} more: see `git show --stat`.")
        return "\n".join(
            [
                "Every file that you leave in the checkout is committed, and these may not belong in the repository:",
                *lines,
                "Delete what the request does not need and remove any secret, then finish again. "
                "If the request needs one, keep it and say why: a person will be asked to approve it.",
            ]
        )

    def apply_to(self, proof: Proof) -> Proof:
        """Return `proof` with the verdict of an inspection that blocks delivery."""
        if self.filter_refusal:
            return replace(proof, verdict="cannot_run", reason=self.reason)
        return replace(proof, verdict="needs_approval", reason=self.reason, concerns=self.requirements)


class Inspector:
    """Inspects a Ticket's commits. `base_files` is the listing of the base branch's `base_commit`."""

    def __init__(self, mirror: BareRepository, base_commit: str, base_files: Mapping[str, TreeEntry]) -> None:
        self._mirror, self._base_commit, self._base_files = mirror, base_commit, base_files
        self._path_rules = PathRules(base_files)
        self._inspections: dict[str, Inspection] = {}

    async def inspect_commit(self, commit: str) -> Inspection:
        """Inspect the files in which `commit` differs from all its parents, which excludes merged content."""
        if commit not in self._inspections:
            self._inspections[commit] = await self._inspect_uncached(commit)
        return self._inspections[commit]

    async def inspect_pull_request(self, base: str, head: str) -> Inspection:
        """Return the secrets and credential files that `head`, or any commit between it and `base`, adds.

        Nothing else is reported, because a person has already published the commits.
        """
        mirror = self._mirror
        head_secrets = await self._list_secrets(await self._squash_commit(base, head))
        requirements = {requirement.fingerprint: requirement for requirement in head_secrets}
        for commit in await mirror.run_git_and_split("rev-list", "--reverse", head, f"^{base}", "--"):
            # A commit without parents has no diff of its own.
            inspected_commit = commit if await mirror.list_parents(commit) else await self._squash_commit(base, commit)
            for requirement in await self._list_secrets(inspected_commit):
                detail = f"In the history, at commit {commit[:12]}. {requirement.detail}"
                requirements.setdefault(requirement.fingerprint, replace(requirement, detail=detail))
        return Inspection(tuple(requirements.values()))

    async def _squash_commit(self, base: str, commit: str) -> str:
        """Return a commit that has the tree of `commit`, and `base` as its parent."""
        return await self._mirror.create_commit(await self._mirror.get_tree_id(commit), [base], "Squashed\n")

    async def _list_secrets(self, commit: str) -> list[ApprovalRequirement]:
        requirements = (await self._inspect_uncached(commit, refuse_filters=False)).requirements
        return [requirement for requirement in requirements if requirement.kind in ("secret", "credential")]

    async def _inspect_uncached(self, commit: str, *, refuse_filters: bool = True) -> Inspection:
        mirror = self._mirror
        parents = await mirror.list_parents(commit)
        differences_by_parent = [await mirror.list_differences(parent, commit) for parent in parents]
        if not differences_by_parent:
            return Inspection()
        old_entries: dict[str, list[TreeEntry]] = defaultdict(list)
        for differences in differences_by_parent:
            for difference in differences:
                if difference.old and difference.old.mode != SUBMODULE_MODE:
                    old_entries[difference.path].append(difference.old)
        paths_changed_from_all_parents = set.intersection(
            *({difference.path for difference in diff} for diff in differences_by_parent)
        )
        written_entries = {
            difference.path: difference.new
            for difference in differences_by_parent[0]
            if difference.path in paths_changed_from_all_parents
            and difference.new
            and difference.new.mode != SUBMODULE_MODE
        }
        if not written_entries:
            return Inspection()
        if refuse_filters and (
            refusal := await self._get_filter_refusal(commit, parents[0], written_entries, old_entries)
        ):
            return Inspection(filter_refusal=refusal)
        # A rename or a mode change adds no content.
        old_oids = {entry.oid for entries in old_entries.values() for entry in entries}
        added = {path: entry for path, entry in written_entries.items() if entry.oid not in old_oids}
        digests = await mirror.compute_blob_digests(entry.oid for entry in added.values())
        sizes = {oid: size for oid, (_, size) in digests.items()}
        created = {path: entry for path, entry in written_entries.items() if path not in old_entries}
        deleted_names_and_entries = {
            (posixpath.basename(difference.path), difference.old)
            for difference in differences_by_parent[0]
            if difference.new is None
        }
        created = {
            path: entry
            for path, entry in created.items()
            if (posixpath.basename(path), entry) not in deleted_names_and_entries
        }
        requirements = await asyncio.to_thread(self._path_rules.list_approval_requirements, created)
        scannable = {path: entry for path, entry in added.items() if sizes[entry.oid] <= MAX_FILE_BYTES}
        for path, entry in added.items():
            if path in scannable:
                continue
            old_digests = await mirror.compute_blob_digests(old.oid for old in old_entries.get(path, ()))
            if any(size > MAX_FILE_BYTES for _, size in old_digests.values()):
                scannable[path] = entry
            else:
                detail = f"It has {sizes[entry.oid]:,} bytes. The limit is {MAX_FILE_BYTES >> 20} MiB."
                requirements.append(build_content_requirement("large_file", path, {path: entry}, detail))
        # A generated directory is a single requirement.
        # Scanning the thousands of files of a venv would only add false positives.
        reported_directories = tuple(requirement.path for requirement in requirements if requirement.path.endswith("/"))
        scannable = {
            path: entry
            for path, entry in scannable.items()
            if not (format_path(path).startswith(reported_directories) and _is_installed_package(path))
        }
        requirements += await self._scan_contents(scannable, sizes, old_entries, differences_by_parent[0], requirements)
        return Inspection(tuple(requirements))

    async def _get_filter_refusal(
        self,
        commit: str,
        parent: str,
        written_entries: Mapping[str, TreeEntry],
        old_entries: Mapping[str, Sequence[TreeEntry]],
    ) -> str:
        """Return why `written_entries` cannot be delivered under their clean/smudge filters, or an empty string."""
        mirror = self._mirror
        filters: dict[str, str] = {}
        # The earlier attributes count too, so deleting a rule does not let plaintext through.
        for revision, files in await self._list_attribute_files(commit, parent):
            if await attributes.has_filter_rule(mirror, files):
                filters |= await attributes.get_filters(mirror, revision, [*written_entries, *old_entries])
        stored_oids = {(filters.get(path), entry.oid) for path, entries in old_entries.items() for entry in entries}
        unfiltered = {
            path: entry
            for path, entry in written_entries.items()
            if path in filters and entry.mode != SYMLINK_MODE and (filters[path], entry.oid) not in stored_oids
        }
        lfs_files = {path: entry for path, entry in unfiltered.items() if filters[path] == "lfs"}
        if non_pointers := await lfs.list_non_pointers(mirror, lfs_files):
            return f"{lfs.LFS_UNSUPPORTED_MESSAGE}, so it cannot deliver {format_name_list(non_pointers)}."
        if paths := [path for path in unfiltered if path not in lfs_files]:
            names = ", ".join(sorted({f"filter={format_path(filters[path])}" for path in paths}))
            return f"The desk runs no clean/smudge filter ({names}), so it cannot deliver {format_name_list(paths)}."
        return ""

    async def _list_attribute_files(self, *commits: str) -> list[tuple[str, list[TreeEntry]]]:
        """Return each of `commits` and the base commit, with the entries of its `.gitattributes` files."""
        base_entries = {path: entry for path, entry in self._base_files.items() if attributes.is_attributes_file(path)}
        listings = []
        for commit in dict.fromkeys([*commits, self._base_commit]):
            differences = await self._mirror.list_differences(self._base_commit, commit)
            changed = {change.path: change.new for change in differences if attributes.is_attributes_file(change.path)}
            listings.append((commit, [entry for entry in (base_entries | changed).values() if entry]))
        return listings

    async def _scan_contents(
        self,
        files: Mapping[str, TreeEntry],
        sizes: Mapping[str, int],
        old_entries: Mapping[str, Sequence[TreeEntry]],
        differences: Sequence[PathDifference],
        path_requirements: Sequence[ApprovalRequirement],
    ) -> list[ApprovalRequirement]:
        """Return a requirement for each of `files` that is a new compiled binary or adds a secret."""
        requirements = []
        reported_paths = tuple(requirement.path for requirement in path_requirements)
        findings: dict[str, list[SecretFinding]] = {}
        for batch in _split_batches(files, sizes):
            old_oids = {path: [entry.oid for entry in old_entries.get(path, ())] for path in batch}
            blobs = await self._mirror.read_blobs(oid for path in batch for oid in (files[path].oid, *old_oids[path]))
            contents = {}
            for path in batch:
                content, old_content = blobs[files[path].oid], b"\n".join(blobs[oid] for oid in old_oids[path])
                if not content.startswith(_EXECUTABLE_SIGNATURES):
                    contents[path] = old_content, content
                elif not (path in old_entries or format_path(path).startswith(reported_paths)):
                    requirements.append(
                        build_content_requirement("build_output", path, {path: files[path]}, "A compiled binary.")
                    )
            findings |= await asyncio.to_thread(_find_secrets_by_path, contents)
        if not any(findings.values()):
            return requirements
        # A secret that moves between files is already in the repository.
        old_blobs = await self._mirror.read_blobs(
            difference.old.oid for difference in differences if difference.old and difference.old.mode != SUBMODULE_MODE
        )
        old_text = await asyncio.to_thread(decode_content, b"\n".join(old_blobs.values()))
        for path, file_findings in findings.items():
            if secrets := [finding for finding in file_findings if finding.value not in old_text]:
                locations = [f"line {finding.line_number} ({finding.rule})" for finding in secrets]
                detail = f"A possible secret at {format_name_list(locations, _MAX_LISTED_FINDINGS)}."
                requirements.append(build_content_requirement("secret", path, {path: files[path]}, detail))
        return requirements


def _find_secrets_by_path(contents: Mapping[str, tuple[bytes, bytes]]) -> dict[str, list[SecretFinding]]:
    return {path: find_added_secrets(path, old, new) for path, (old, new) in contents.items()}


def _is_installed_package(path: str) -> bool:
    return "/site-packages/" in f"/{path}" or "/node_modules/" in f"/{path}"


def _split_batches(files: Mapping[str, TreeEntry], sizes: Mapping[str, int]) -> list[list[str]]:
    """Group the paths of `files` so that about `_SCAN_BATCH_BYTES` are in memory at once."""
    batches: dict[int, list[str]] = defaultdict(list)
    total_bytes = 0
    for path, entry in files.items():
        batches[total_bytes // _SCAN_BATCH_BYTES].append(path)
        total_bytes += sizes[entry.oid]
    return list(batches.values())
