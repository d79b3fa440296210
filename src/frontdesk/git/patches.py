"""Parses a unified diff to find the lines on which a forge accepts a review comment."""

import re
from typing import NamedTuple

_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")


class CommentableLine(NamedTuple):
    """An added or context line of a diff."""

    old_path: str
    """The path in the base. For a new file, it equals the new path."""
    old_line: int | None
    """None for an added line."""


def parse_diff_lines(patch: str) -> dict[tuple[str, int], CommentableLine]:
    """Return the added and context lines of the git `patch`, keyed by their path and line number in the commit."""
    diff_lines = {}
    old_path = new_path = ""
    old_line = new_line = 0
    is_in_hunk = False
    for line in patch.split("\n"):
        if line.startswith("diff --git "):
            is_in_hunk = False
        elif header := _HUNK_HEADER.match(line):
            old_line, new_line, is_in_hunk = int(header[1]), int(header[2]), True
        elif not is_in_hunk:
            if line.startswith("--- "):
                old_path = _parse_header_path(line)
            elif line.startswith("+++ "):
                new_path = _parse_header_path(line)
        elif line.startswith("-"):
            old_line += 1
        elif line.startswith(("+", " ")):
            is_context = line.startswith(" ")
            diff_lines[new_path, new_line] = CommentableLine(old_path or new_path, old_line if is_context else None)
            old_line, new_line = old_line + is_context, new_line + 1
    return diff_lines


def _parse_header_path(header: str) -> str:
    """Return the path in a `---` or `+++` header, or an empty string for /dev/null."""
    path = header[4:].removesuffix("\t")
    if path.startswith('"'):
        path = (
            path[1:-1]
            .encode()
            .decode("unicode_escape", "replace")
            .encode("latin-1", "replace")
            .decode(errors="replace")
        )
    return "" if path == "/dev/null" else path[2:]
