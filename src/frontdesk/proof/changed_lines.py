"""Finds the source lines that a commit adds or edits, and interprets their coverage."""

import ast
import asyncio
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set

from msgspec import Struct

from frontdesk.core.proofs import UncoveredLines
from frontdesk.git.command import format_path
from frontdesk.git.repository import SUBMODULE_MODE, BareRepository, PathDifference
from frontdesk.proof.check_selection import is_source_code
from frontdesk.proof.hunks import list_changed_line_numbers
from frontdesk.proof.runners import FileCoverage

Coverage = Mapping[str, FileCoverage]

_MAX_MEASURED_FILES = 500
_FUNCTION_LINE = re.compile(rb"^\s+\S|=>|\b(function|func|fn)\b")


class ChangedLines(Struct, frozen=True):
    """The 1-based numbers of a commit's new source lines, by path."""

    lines: Mapping[str, tuple[int, ...]]
    function_lines: Mapping[str, Set[int]]
    """The `lines` that run when a function is called, as opposed to when their module is loaded."""
    is_truncated: bool = False
    """Whether some changed files are not measured."""

    @classmethod
    async def from_differences(
        cls, mirror: BareRepository, differences: Sequence[PathDifference], test_paths: Set[str]
    ) -> ChangedLines:
        """Analyze the source files in `differences` that are not in `test_paths`."""
        sources = [
            difference
            for difference in differences
            if is_source_code(difference.path) and difference.path not in test_paths and difference.new
            if all(entry.mode != SUBMODULE_MODE for entry in (difference.old, difference.new) if entry)
        ]
        measured = sources[:_MAX_MEASURED_FILES]
        blobs = await mirror.read_blobs(entry.oid for source in measured for entry in (source.old, source.new) if entry)

        def analyze_files() -> ChangedLines:
            lines, function_lines = {}, {}
            for source in measured:
                old, new = (blobs[entry.oid] if entry else b"" for entry in (source.old, source.new))
                if numbers := list_changed_line_numbers(old, new):
                    lines[source.path] = tuple(numbers)
                    function_lines[source.path] = _find_function_lines(source.path, new).intersection(numbers)
            return cls(lines, function_lines, is_truncated=len(sources) > len(measured))

        return await asyncio.to_thread(analyze_files)

    @property
    def has_function_lines(self) -> bool:
        return any(self.function_lines.values())

    def list_uncovered_lines(self, coverage: Coverage) -> tuple[UncoveredLines, ...]:
        return tuple(
            UncoveredLines(format_path(path), file.uncovered)
            for path, file in sorted(coverage.items())
            if file.uncovered
        )

    def list_unmeasured_paths(self, coverage: Coverage) -> list[str]:
        return [path for path in self.lines if path not in coverage]

    def is_any_function_executed(self, coverage: Coverage) -> bool | None:
        """Return whether a changed line inside a function ran, or None if no such line was measured."""
        measured = [
            (lines, coverage[path]) for path, lines in self.function_lines.items() if lines and path in coverage
        ]
        return any(not lines.isdisjoint(file.covered) for lines, file in measured) if measured else None

    def is_every_file_executed(self, coverage: Coverage) -> bool | None:
        """Return whether changed code ran in each file that has some, or None if that is unknown."""
        results = []
        for path, file in coverage.items():
            executable = {*file.covered, *file.uncovered}
            # Loading a module does not execute the functions that changed in it.
            if required := (executable & self.function_lines[path]) or executable:
                results.append(not required.isdisjoint(file.covered))
        if not all(results):
            return False
        return None if self.is_truncated or self.list_unmeasured_paths(coverage) else bool(results)


def merge_coverage(coverages: Iterable[Coverage]) -> dict[str, FileCoverage]:
    """Return the coverage in which a line is covered if it is in any of `coverages`."""
    merged: dict[str, FileCoverage] = {}
    for coverage in coverages:
        for path, file in coverage.items():
            previous = merged.get(path, file)
            covered = {*previous.covered, *file.covered}
            uncovered = {*previous.uncovered, *file.uncovered} - covered
            is_approximate = previous.is_approximate or file.is_approximate
            merged[path] = FileCoverage(tuple(sorted(covered)), tuple(sorted(uncovered)), is_approximate)
    return merged


def _find_function_lines(path: str, content: bytes) -> set[int]:
    """Return the line numbers in function bodies: exactly for Python, and by indentation and keywords otherwise."""
    if not path.endswith(".py"):
        return {number for number, line in enumerate(content.split(b"\n"), 1) if _FUNCTION_LINE.search(line)}
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return set()
    return {
        number
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for number in range(node.body[0].lineno, (node.end_lineno or 0) + 1)
    }
