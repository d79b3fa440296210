"""Builds commits with deliberately broken source files, on which a working check must fail."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass

from frontdesk.git.repository import SUBMODULE_MODE, SYMLINK_MODE, BareRepository, TreeEntry
from frontdesk.proof.check_selection import is_source_code
from frontdesk.proof.path_kinds import is_manifest, is_test_configuration, is_test_path, list_check_scripts

_MAX_EDITED_FILE_COUNT = 2000
_INVALID_SOURCE = b")( This file was broken on purpose, to see whether the check fails.\n"
_SCRIPT_SUFFIXES = (".sh", ".bash", ".lua", ".pl", ".pm", ".zig", ".hs", ".ml", ".erl", ".clj", ".jl", ".R", ".awk")
# Breaking one of these makes the runner fail, whether or not any test uses the project's code.
_TOOLING_PATH = re.compile(
    r"(^|/)(\.[^/]+|[^/]*\.(config|conf)\.\w+|manage\.py|runtests\.py|build\.rs|[Gg](ulp|runt)file\.\w+)$"
    r"|^(\.[^/]+|scripts?|tools|ci|docs?)/"
)
# An edit to one of these lines is a compile error, which a command that runs no test would report too.
_COMPILE_TIME_LINE = re.compile(rb"^\s*#|operator|static_assert|\bdef\s+[=!]=|[=!]=\s*\w+\s*\?\s*-?1\s*:\s*-?1")
_COMPARISON_SWAPS = frozendict(
    {b"==": b"!=", b"!=": b"==", b"===": b"!==", b"!==": b"===", b" -eq ": b" -ne ", b" -ne ": b" -eq "}
)
_COMPARISON = re.compile(rb"(?<![=!<>~])[=!]==?(?![=~>])| -(?:eq|ne) ")
_ARITHMETIC_SWAPS = frozendict({b" + ": b" - ", b" - ": b" + ", b" * ": b" + "})
_ARITHMETIC = re.compile(rb"(?<=[\w)])(?: [-+*] )(?=[\w($])")


def list_mutable_sources(files: Mapping[str, TreeEntry], commands: Iterable[str]) -> dict[str, TreeEntry]:
    """Return the project's own source files: neither tests, nor the configuration or scripts of `commands`."""
    scripts = list_check_scripts(commands)
    return {
        path: entry
        for path, entry in files.items()
        if (is_source_code(path) or path.endswith(_SCRIPT_SUFFIXES))
        and entry.mode not in (SYMLINK_MODE, SUBMODULE_MODE)
        and not (is_test_path(path) or is_test_configuration(path) or is_manifest(path))
        and not (path in scripts or _TOOLING_PATH.search(path))
    }


def invert_comparisons(content: bytes) -> bytes:
    """Return the source `content` with each equality test negated."""
    return _swap_operators(content, _COMPARISON, _COMPARISON_SWAPS)


def swap_arithmetic(content: bytes) -> bytes:
    """Return the source `content` with other arithmetic operators."""
    return _swap_operators(content, _ARITHMETIC, _ARITHMETIC_SWAPS)


def _swap_operators(content: bytes, pattern: re.Pattern[bytes], swaps: Mapping[bytes, bytes]) -> bytes:
    lines = content.split(b"\n")
    for index in _list_runtime_line_indexes(lines):
        lines[index] = pattern.sub(lambda match: swaps[match[0]], lines[index])
    return b"\n".join(lines)


def _list_runtime_line_indexes(lines: list[bytes]) -> list[int]:
    """List the indexes of the `lines` that are neither evaluated at compile time nor continue such a line."""
    indexes, is_continuation = [], False
    for index, line in enumerate(lines):
        if is_continuation or _COMPILE_TIME_LINE.search(line):
            is_continuation = line.rstrip().endswith(b"\\")
        else:
            indexes.append(index)
    return indexes


def _list_comparison_lines(lines_by_path: Mapping[str, list[bytes]]) -> list[tuple[str, int]]:
    """List the path and index of each line that `invert_comparisons` changes."""
    return [
        (path, index)
        for path, lines in lines_by_path.items()
        for index in _list_runtime_line_indexes(lines)
        if _COMPARISON.search(lines[index])
    ]


@dataclass(frozen=True)
class Mutator:
    """Creates children of `commit` in which `sources` are edited."""

    mirror: BareRepository
    commit: str
    sources: Mapping[str, TreeEntry]

    async def commit_invalid_sources(self) -> str:
        """Return a commit in which no source file parses."""
        [oid] = await self.mirror.write_blobs([_INVALID_SOURCE])
        entries = {path: TreeEntry(entry.mode, oid) for path, entry in self.sources.items()}
        return await self.mirror.commit_with_entries(self.commit, entries)

    async def commit_wrong_behavior(self) -> str | None:
        """Return a commit that should compile and behave differently, or None if no operator can be replaced."""
        # Other arithmetic operators may not compile, as for strings, so they are the second choice.
        return await self._commit_edits(invert_comparisons) or await self._commit_edits(swap_arithmetic)

    async def create_operator_mutants(self) -> list[str]:
        """Return one commit for each kind of operator that the sources have."""
        return [commit for edit in (invert_comparisons, swap_arithmetic) if (commit := await self._commit_edits(edit))]

    async def iter_single_line_mutants(self, max_count: int) -> AsyncIterator[str]:
        """Yield up to `max_count` commits that each invert the comparisons of one line, spread over the sources."""
        paths = sorted(self.sources, key=lambda path: path.count("/"))[:_MAX_EDITED_FILE_COUNT]
        blobs = await self.mirror.read_blobs(self.sources[path].oid for path in paths)
        lines_by_path = {path: blobs[self.sources[path].oid].split(b"\n") for path in paths}
        locations = await asyncio.to_thread(_list_comparison_lines, lines_by_path)
        for path, index in locations[:: max(1, len(locations) // max_count)][:max_count]:
            lines = lines_by_path[path].copy()
            lines[index] = invert_comparisons(lines[index])
            [oid] = await self.mirror.write_blobs([b"\n".join(lines)])
            yield await self.mirror.commit_with_entries(self.commit, {path: TreeEntry(self.sources[path].mode, oid)})

    async def commit_same_behavior(self) -> str:
        """Return a commit in which each source file differs only by a trailing blank line."""
        return await self._commit_edits(lambda content: content + b"\n") or self.commit

    async def _commit_edits(self, edit: Callable[[bytes], bytes]) -> str | None:
        paths = sorted(self.sources, key=lambda path: path.count("/"))[:_MAX_EDITED_FILE_COUNT]
        blobs = await self.mirror.read_blobs(self.sources[path].oid for path in paths)
        edited = await asyncio.to_thread(lambda: {path: edit(blobs[self.sources[path].oid]) for path in paths})
        edited = {path: content for path, content in edited.items() if content != blobs[self.sources[path].oid]}
        if not edited:
            return None
        oids = await self.mirror.write_blobs(list(edited.values()))
        entries = {path: TreeEntry(self.sources[path].mode, oid) for path, oid in zip(edited, oids, strict=True)}
        return await self.mirror.commit_with_entries(self.commit, entries)
