"""Splits a file's changes to tests and test configuration into hunks that can be reverted individually."""

import copy
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct

from frontdesk.git.command import encode_path
from frontdesk.proof import manifests
from frontdesk.utils.text import strip_control_characters, truncate_text

HunkKind = Literal["source", "test", "new_test", "configuration"]
TaggedLine = tuple[bytes, bool]
"""A line's bytes, and whether it belongs to a test."""

_TEST_NAME = re.compile(
    rb"""(?m)^[ \t]*(?:(?:pub |async )*(?:def (test\w*)|fn (\w+)|func (Test\w+|Example\w*))|class (\w*Test\w*)
    |(?:it|test|describe)\(\s*["'`]([^"'`\n]+))""".replace(b"\n    ", b"")
)
_MAX_COMPARED_LINES = 20_000
_MAX_DETAIL_CHARACTERS = 1_200


class Hunk(Struct, frozen=True):
    """A contiguous change. An approval refers to its `fingerprint`, and the approver is shown its `detail`."""

    kind: HunkKind
    fingerprint: str
    detail: str
    old: bytes = b""
    new: bytes = b""


class FileHunks(Struct, frozen=True):
    """The hunks of a file, and a function that applies a subset of them."""

    hunks: Sequence[Hunk]
    render: Callable[[Callable[[Hunk], bool]], bytes | None]
    """Returns the content with only the hunks that a predicate accepts, or None if the file then does not exist."""


class _LineBlock(NamedTuple):
    is_equal: bool
    old: Sequence[TaggedLine]
    new: Sequence[TaggedLine]


class _Segment(NamedTuple):
    is_test: bool
    removed: bytes
    added: bytes


class _Edit(NamedTuple):
    removed: bytes
    added: bytes
    is_new_test: bool = False


def compute_fingerprint(*parts: str | bytes) -> str:
    """Return a short hash of `parts`. Approvals store it, so it must stay stable."""
    encoded_parts = [encode_path(part) if isinstance(part, str) else part for part in parts]
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in encoded_parts)).hexdigest()[:24]


def extract_test_names(content: bytes) -> set[str]:
    return {b"".join(groups).decode(errors="replace") for groups in _TEST_NAME.findall(content)}


def diff_whole_file(path: str, kind: HunkKind, old: bytes | None, new: bytes | None) -> FileHunks:
    """Treat the change from `old` to `new` as a single hunk. None means that the file does not exist."""
    detail = "The file was deleted." if new is None else _format_detail(old or b"", new)
    hunk = Hunk(kind, compute_fingerprint(path, detail, old or b"", new or b""), detail, old or b"", new or b"")
    return FileHunks([hunk], lambda should_keep: new if should_keep(hunk) else old)


def diff_by_line(path: str, kind: HunkKind, old: Sequence[TaggedLine], new: Sequence[TaggedLine]) -> FileHunks:
    """Split the change from `old` to `new` into line-based hunks."""
    existing_names = extract_test_names(_join_lines(old))
    pieces: list[bytes | Hunk] = []
    occurrence_counts: dict[str, int] = {}
    for is_equal, before, after in _compare_lines(old, new):
        if is_equal:
            pieces.append(_join_lines(before))
            continue
        for is_test, removed, added in _split_source_from_tests(before, after):
            edits = _split_new_tests(removed, added, existing_names) if is_test else [_Edit(removed, added)]
            for edit in edits:
                # Fingerprints contain no line numbers, so an approval survives edits elsewhere in the file.
                digest = compute_fingerprint(
                    path, _normalize_whitespace(edit.removed), _normalize_whitespace(edit.added)
                )
                occurrence_counts[digest] = occurrence_counts.get(digest, 0) + 1
                hunk_kind = kind
                if not is_test:
                    hunk_kind = "source"
                elif edit.is_new_test and kind == "test":
                    hunk_kind = "new_test"
                detail = _format_detail(edit.removed, edit.added)
                pieces.append(
                    Hunk(hunk_kind, f"{digest}-{occurrence_counts[digest]}", detail, edit.removed, edit.added)
                )

    def render_file(should_keep: Callable[[Hunk], bool]) -> bytes:
        parts = []
        for piece in pieces:
            if isinstance(piece, bytes):
                parts.append(piece)
            else:
                parts.append(piece.new if should_keep(piece) else piece.old)
        return b"".join(parts)

    return FileHunks([piece for piece in pieces if isinstance(piece, Hunk)], render_file)


def diff_by_key(path: str, old: bytes | None, new: bytes, commands: Iterable[str]) -> FileHunks:
    """Return a hunk for each changed manifest key that configures tests. Other keys keep their new values."""
    before, after = manifests.parse_manifest(path, old) or {}, manifests.parse_manifest(path, new)
    if after is None:
        return diff_whole_file(path, "configuration", old, new)
    hunks = {}
    for key in manifests.list_test_config_keys(path, [before, after], commands):
        values = [manifests.get_nested_value(document, *key) for document in (before, after)]
        if values[0] != values[1]:
            removed, added = (
                b"" if value is None else f"{'.'.join(key)} = {json.dumps(value, sort_keys=True, default=str)}".encode()
                for value in values
            )
            hunks[key] = Hunk(
                "configuration", compute_fingerprint(path, removed, added), _format_detail(removed, added)
            )

    def render_file(should_keep: Callable[[Hunk], bool]) -> bytes:
        reverted_keys = [key for key, hunk in hunks.items() if not should_keep(hunk)]
        document = copy.deepcopy(after)
        for key in reverted_keys:
            manifests.set_nested_value(document, key, manifests.get_nested_value(before, *key))
        return manifests.serialize_manifest(path, document) if reverted_keys else new

    return FileHunks(list(hunks.values()), render_file)


def list_changed_line_numbers(old: bytes, new: bytes) -> list[int]:
    """List the 1-based numbers of the lines of `new` that are not in `old`."""
    before, after = ([(line, False) for line in side.splitlines()] for side in (old, new))
    numbers: list[int] = []
    next_number = 1
    for block in _compare_lines(before, after):
        if not block.is_equal:
            numbers += range(next_number, next_number + len(block.new))
        next_number += len(block.old if block.is_equal else block.new)
    return numbers


def _compare_lines(old: Sequence[TaggedLine], new: Sequence[TaggedLine]) -> Iterator[_LineBlock]:
    """Yield the equal and the changed blocks of `old` and `new`, in order."""
    shortest = min(len(old), len(new))
    prefix_length = next((index for index in range(shortest) if old[index] != new[index]), shortest)
    suffix_length = next(
        (index for index in range(shortest - prefix_length) if old[-1 - index] != new[-1 - index]),
        shortest - prefix_length,
    )
    before, after = old[prefix_length : len(old) - suffix_length], new[prefix_length : len(new) - suffix_length]
    yield _LineBlock(is_equal=True, old=old[:prefix_length], new=())
    if max(len(before), len(after)) > _MAX_COMPARED_LINES:
        yield _LineBlock(is_equal=False, old=before, new=after)
    else:
        for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
            yield _LineBlock(tag == "equal", before[old_start:old_end], after[new_start:new_end])
    yield _LineBlock(is_equal=True, old=old[len(old) - suffix_length :], new=())


def _split_source_from_tests(before: Sequence[TaggedLine], after: Sequence[TaggedLine]) -> Iterator[_Segment]:
    """Split a change that runs across both source and inline tests."""
    # Each side becomes a stack of (is_test, text) runs, with its first run on top.
    old_runs, new_runs = (
        [(is_test, _join_lines(run)) for is_test, run in groupby(side, lambda line: line[1])][::-1]
        for side in (before, after)
    )
    while old_runs or new_runs:
        is_test, _ = max(old_runs, new_runs, key=len)[-1]
        removed, added = (runs.pop()[1] if runs and runs[-1][0] == is_test else b"" for runs in (old_runs, new_runs))
        yield _Segment(is_test, removed, added)


def _split_new_tests(removed: bytes, added: bytes, existing_names: set[str]) -> Iterator[_Edit]:
    """Split the tests that `added` introduces from the edit above them.

    A test added directly below a changed line must not change that line's fingerprint.
    """
    first_test = _TEST_NAME.search(added)
    # A second test of the same name is not an addition: it replaces the first.
    if not first_test or extract_test_names(removed) or extract_test_names(added) & existing_names:
        yield _Edit(removed, added)
        return
    lines = added[: first_test.start()].splitlines(keepends=True)
    while lines and (not lines[-1].strip() or lines[-1].lstrip().startswith((b"@", b"#", b"//"))):
        lines.pop()
    changed = b"".join(lines)
    if removed or changed:
        yield _Edit(removed, changed)
    yield _Edit(b"", added[len(changed) :], is_new_test=True)


def _join_lines(lines: Iterable[TaggedLine]) -> bytes:
    return b"".join(line for line, _ in lines)


def _normalize_whitespace(text: bytes) -> bytes:
    return b"\n".join(line.rstrip() for line in text.splitlines() if line.strip())


def _format_detail(old: bytes, new: bytes) -> str:
    sides = []
    for sign, text in (("-", old), ("+", new)):
        lines = _normalize_whitespace(text[: 4 * _MAX_DETAIL_CHARACTERS]).decode(errors="replace").splitlines()
        sides.append(
            truncate_text(
                strip_control_characters("\n".join(sign + line for line in lines)), _MAX_DETAIL_CHARACTERS // 2
            )
        )
    return "\n".join(filter(None, sides))
