"""Compares two commits file by file, so that a large diff can be read in parts."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from frontdesk.core.diffs import ChangedRange, DiffLine, build_diff_lines, split_lines
from frontdesk.git.command import decode_path, format_path
from frontdesk.git.repository import SUBMODULE_MODE, BareRepository, TreeEntry

_MAX_BLOB_BYTES = 2 * 1024 * 1024
_MAX_CACHED_LISTINGS = 16
_HUNK_HEADER_PATTERN = re.compile(rb"\n@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class FileDiffEntry(NamedTuple):
    """A file that differs between two commits. The paths differ for a rename, and are escaped for display."""

    path: str
    old_path: str
    old: TreeEntry | None
    new: TreeEntry | None
    added_lines: int
    removed_lines: int
    is_binary: bool

    @property
    def change(self) -> str:
        if self.old and self.new:
            return "modified" if self.path == self.old_path else "renamed"
        return "created" if self.new else "deleted"


@dataclass(frozen=True)
class FileDiff:
    """Every line of `file`, changed or not. If `lines` is empty, `omission_reason` says why."""

    file: FileDiffEntry
    lines: Sequence[DiffLine] = ()
    omission_reason: str = ""


# Each part of a diff needs the listing, which takes git a long time for thousands of files.
_listing_cache: dict[tuple[Path, str, str], Sequence[FileDiffEntry]] = {}


async def list_changed_files(repository: BareRepository, old_commit: str, new_commit: str) -> Sequence[FileDiffEntry]:
    """List the files that differ between two commit ids in the order of a file tree, with renames detected."""
    key = (repository.directory, old_commit, new_commit)
    if (files := _listing_cache.pop(key, None)) is None:
        output = await repository.run_git("diff-tree", "-r", "-z", "-M", "--raw", "--numstat", old_commit, new_commit)
        files = await asyncio.to_thread(_parse_listing, output)
    _listing_cache[key] = files
    if len(_listing_cache) > _MAX_CACHED_LISTINGS:
        del _listing_cache[next(iter(_listing_cache))]
    return files


async def load_file_diffs(repository: BareRepository, files: Sequence[FileDiffEntry]) -> list[FileDiff]:
    """Return the diff of each of `files`."""
    oids = [
        entry.oid
        for file in files
        for entry in (file.old, file.new)
        if entry and entry.mode != SUBMODULE_MODE and not file.is_binary
    ]
    sizes = await repository.run_git("cat-file", "--batch-check=%(objectsize)", stdin="\n".join(oids).encode())
    blobs = await repository.read_blobs(
        oid for oid, size in zip(oids, sizes.splitlines(), strict=True) if int(size) <= _MAX_BLOB_BYTES
    )
    return await asyncio.gather(*(_load_file_diff(repository, file, blobs) for file in files))


async def _load_file_diff(repository: BareRepository, file: FileDiffEntry, blobs: dict[str, bytes]) -> FileDiff:
    entries = [entry for entry in (file.old, file.new) if entry]
    if file.old and file.new and file.old.oid == file.new.oid:
        return FileDiff(file, omission_reason="The content is unchanged.")
    if any(entry.mode == SUBMODULE_MODE for entry in entries):
        return FileDiff(file, omission_reason=f"Submodule: {' to '.join(entry.oid[:10] for entry in entries)}.")
    if file.is_binary:
        return FileDiff(file, omission_reason="This is a binary file.")
    if any(entry.oid not in blobs for entry in entries):
        return FileDiff(file, omission_reason=f"The file exceeds {_MAX_BLOB_BYTES >> 20} MiB. Download the patch.")
    old, new = (
        split_lines(blobs[entry.oid].decode(errors="backslashreplace")) if entry else []
        for entry in (file.old, file.new)
    )
    changes = [ChangedRange(range(len(old)), range(len(new)))]
    if file.old and file.new:
        options = ("-U0", "--text", "--no-ext-diff", "--no-textconv")
        patch = await repository.run_git("diff", *options, file.old.oid, file.new.oid)
        changes = [
            ChangedRange(_parse_range(*header[:2]), _parse_range(*header[2:]))
            for header in _HUNK_HEADER_PATTERN.findall(patch)
        ]
    lines = await asyncio.to_thread(build_diff_lines, old, new, changes)
    return FileDiff(file, lines, "" if lines else "The file is empty.")


def _parse_range(start: bytes, count: bytes) -> range:
    """Convert one side of a hunk header to 0-based indexes. For an empty side, `start` is the preceding line."""
    line_count = int(count or 1)
    start_index = int(start) - bool(line_count)
    return range(start_index, start_index + line_count)


def _parse_listing(output: bytes) -> list[FileDiffEntry]:
    """Parse the output of `git diff-tree -z -M --raw --numstat`."""
    fields = decode_path(output).split("\0")[-2::-1]
    files = []
    while fields and fields[-1].startswith(":"):
        old_mode, new_mode, old_oid, new_oid, status = fields.pop()[1:].split()
        old_path = format_path(fields.pop())
        path = format_path(fields.pop()) if status.startswith("R") else old_path
        old = None if status == "A" else TreeEntry(old_mode, old_oid)
        new = None if status == "D" else TreeEntry(new_mode, new_oid)
        files.append(FileDiffEntry(path, old_path, old, new, 0, 0, is_binary=False))
    for index, file in enumerate(files):
        added, removed, path = fields.pop().split("\t", 2)
        if not path:  # The two paths of a rename follow as separate fields.
            del fields[-2:]
        if added == "-":
            files[index] = file._replace(is_binary=True)
        else:
            files[index] = file._replace(added_lines=int(added), removed_lines=int(removed))
    return sorted(files, key=lambda file: (file.path.split("/")[:-1], file.path))
