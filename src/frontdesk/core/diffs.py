"""The lines of a file's diff, and their selection and pairing for display."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

CONTEXT_LINE_COUNT = 3
_MAX_DEFINITION_CHARACTERS = 160
_MAX_DEFINITION_DISTANCE = 500
_DEFINITION_PATTERN = re.compile(
    r"(?:(?:export|default|pub|async|static|public|private|protected|final|abstract) )*"
    r"(?:(?:def|class|fn|func|function|impl|interface|void)\b|(?:it|test|describe)(?:\.\w+)?[( ])"
)


class ChangedRange(NamedTuple):
    """The 0-based indexes of the old lines that a change removes, and of the new lines that replace them."""

    old: range
    new: range


class DiffLine(NamedTuple):
    """A line of a diff. A line number is None on the side that lacks the line."""

    kind: Literal["added", "removed", "same"]
    text: str
    """The content, with its line ending."""
    old_number: int | None
    new_number: int | None


@dataclass(frozen=True)
class DiffSection:
    """Consecutive lines that are all visible or all collapsed."""

    lines: Sequence[DiffLine]
    is_visible: bool
    definition: str = ""
    """The first line of the function, test or class that contains the section's first change."""


def split_lines(text: str) -> list[str]:
    """Split `text` after each line feed, as git does. `str.splitlines` also splits at form feeds and other breaks."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def build_diff_lines(old: Sequence[str], new: Sequence[str], changes: Iterable[ChangedRange]) -> list[DiffLine]:
    """Merge all lines of `old` and `new`, which differ by the ordered `changes`."""
    lines: list[DiffLine] = []
    new_index = 0
    for change in (*changes, ChangedRange(range(len(old), len(old)), range(len(new), len(new)))):
        offset = change.old.start - change.new.start
        lines += (
            DiffLine("same", new[index], index + offset + 1, index + 1) for index in range(new_index, change.new.start)
        )
        lines += (DiffLine("removed", old[index], index + 1, None) for index in change.old)
        lines += (DiffLine("added", new[index], None, index + 1) for index in change.new)
        new_index = change.new.stop
    return lines


def collapse_context(lines: Sequence[DiffLine], expanded_ranges: Iterable[range] = ()) -> list[DiffSection]:
    """Collapse the lines that are far from every change, except the new line numbers in `expanded_ranges`."""
    visible_indexes = _add_context(index for index, line in enumerate(lines) if line.kind != "same")
    expanded_numbers = {number for numbers in expanded_ranges for number in numbers[: len(lines)]}
    visible_indexes.update(index for index, line in enumerate(lines) if line.new_number in expanded_numbers)
    return list(_split_sections(lines, visible_indexes))


def find_fragment_sections(lines: Sequence[DiffLine], fragments: Iterable[str]) -> list[DiffSection] | None:
    """Return the sections around the changes that `fragments` quote, or None if one of them is not in `lines`.

    A fragment has lines that start with + or -, and no line numbers. A text that occurs in several changes selects all.
    """
    changes = [
        list(indexes)
        for is_same, indexes in groupby(range(len(lines)), lambda index: lines[index].kind == "same")
        if not is_same
    ]
    signed_changes = [
        {("+" if lines[index].kind == "added" else "-") + lines[index].text.rstrip() for index in change}
        for change in changes
    ]
    selected_indexes: list[int] = []
    for fragment in fragments:
        # A line that ends with an ellipsis may have been truncated.
        quoted = {line for line in fragment.split("\n") if line.startswith(("+", "-")) and not line.endswith("…")}
        matches = [change for change, signed in zip(changes, signed_changes, strict=True) if quoted <= signed]
        if not quoted or not matches:
            return None
        selected_indexes += (index for change in matches for index in change)
    return [section for section in _split_sections(lines, _add_context(selected_indexes)) if section.is_visible]


def pair_lines(lines: Iterable[DiffLine]) -> Iterator[tuple[DiffLine | None, DiffLine | None]]:
    """Yield the old and the new line of each row of a split view."""
    for is_same, group in groupby(lines, lambda line: line.kind == "same"):
        run = list(group)
        if is_same:
            yield from zip(run, run, strict=True)
        else:
            yield from zip_longest((line for line in run if line.old_number), (line for line in run if line.new_number))


def _add_context(indexes: Iterable[int]) -> set[int]:
    return {index + offset for index in indexes for offset in range(-CONTEXT_LINE_COUNT, CONTEXT_LINE_COUNT + 1)}


def _split_sections(lines: Sequence[DiffLine], visible_indexes: set[int]) -> Iterator[DiffSection]:
    for is_visible, group in groupby(range(len(lines)), visible_indexes.__contains__):
        indexes = list(group)
        change_index = next((index for index in indexes if lines[index].kind != "same"), None)
        definition = _find_definition(lines, change_index) if is_visible and change_index is not None else ""
        yield DiffSection(lines[indexes[0] : indexes[-1] + 1], is_visible, definition)


def _find_definition(lines: Sequence[DiffLine], index: int) -> str:
    """Return the innermost definition that is or contains the line at `index`, judged by indentation."""
    min_indentation = float("inf")
    for line in reversed(lines[max(index - _MAX_DEFINITION_DISTANCE, 0) : index + 1]):
        code = line.text.lstrip()
        indentation = len(line.text) - len(code)
        # A closing bracket may end a signature that spans several lines.
        if code and indentation < min_indentation and not code.startswith(")"):
            if _DEFINITION_PATTERN.match(code[:_MAX_DEFINITION_CHARACTERS]):
                return code.rstrip()[:_MAX_DEFINITION_CHARACTERS]
            min_indentation = indentation
    return ""
