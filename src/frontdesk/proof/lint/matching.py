"""Matches the findings of a commit with those of its base, across moved lines and renamed files."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from frontdesk.proof.lint.output import ParsedFinding

_NUMBER = re.compile(r"\b\d+\b")
_KeyFunction = Callable[[ParsedFinding, bool], Hashable | None]
"""Returns the key of a finding, given whether it is from the base. None matches nothing."""


class _LineAnchors(NamedTuple):
    """An anchor for each line of a file. It is shared by an unchanged line's two positions, and within a hunk."""

    base: list[int]
    commit: list[int]


@dataclass
class FindingMatcher:
    """Compares findings, given the lines of the changed files on each side and `renames` from old to new paths."""

    base_lines: Mapping[str, Sequence[str]]
    commit_lines: Mapping[str, Sequence[str]]
    renames: Mapping[str, str] = frozendict()
    _anchors: dict[str, _LineAnchors] = field(default_factory=dict)

    def list_new_findings(
        self, base_findings: Sequence[ParsedFinding], findings: Sequence[ParsedFinding]
    ) -> list[ParsedFinding]:
        """Return the `findings` without a counterpart. Each of `base_findings` excuses at most one."""
        for get_key in (self._get_position_key, self._get_source_key, self._get_file_start_key):
            base_findings, findings = _remove_pairs(base_findings, findings, get_key)
        return list(findings)

    def _get_position_key(self, finding: ParsedFinding, is_base: bool) -> Hashable:
        path = self._get_commit_path(finding, is_base)
        if path not in self.commit_lines or not finding.line:
            return path, finding.line
        line_anchors = self._get_anchors(path)
        anchors = line_anchors.base if is_base else line_anchors.commit
        return path, anchors[finding.line - 1] if finding.line <= len(anchors) else "end"

    def _get_source_key(self, finding: ParsedFinding, is_base: bool) -> Hashable | None:
        """Identify a finding by its source line, which may have moved within a file or to another one."""
        lines = (self.base_lines if is_base else self.commit_lines).get(finding.path, ())
        return lines[finding.line - 1].strip() if 0 < finding.line <= len(lines) else None

    def _get_file_start_key(self, finding: ParsedFinding, is_base: bool) -> Hashable | None:
        """Identify a finding on line 1, where linters report a whole file, such as a missing docstring."""
        return self._get_commit_path(finding, is_base) if finding.line == 1 else None

    def _get_commit_path(self, finding: ParsedFinding, is_base: bool) -> str:
        return self.renames.get(finding.path, finding.path) if is_base else finding.path

    @cached_property
    def _base_paths(self) -> dict[str, str]:
        return {new: old for old, new in self.renames.items()}

    def _get_anchors(self, path: str) -> _LineAnchors:
        if path not in self._anchors:
            base_path = self._base_paths.get(path, path)
            matcher = SequenceMatcher(None, self.base_lines.get(base_path, ()), self.commit_lines[path])
            anchors = self._anchors[path] = _LineAnchors([], [])
            for index, (tag, base_start, base_end, start, end) in enumerate(matcher.get_opcodes(), 1):
                anchors.base.extend(range(start, end) if tag == "equal" else [-index] * (base_end - base_start))
                anchors.commit.extend(range(start, end) if tag == "equal" else [-index] * (end - start))
        return self._anchors[path]


def _remove_pairs(
    base_findings: Sequence[ParsedFinding], findings: Sequence[ParsedFinding], get_key: _KeyFunction
) -> tuple[list[ParsedFinding], list[ParsedFinding]]:
    """Return both lists without the pairs that have the same key and message. Numbers in messages are ignored."""
    unpaired: dict[Hashable, list[ParsedFinding]] = defaultdict(list)
    for finding in base_findings:
        unpaired[get_key(finding, True), _NUMBER.sub("0", finding.message)].append(finding)
    new_findings = []
    for finding in findings:
        key = get_key(finding, False)
        if key is not None and (counterparts := unpaired.get((key, _NUMBER.sub("0", finding.message)))):
            counterparts.pop()
        else:
            new_findings.append(finding)
    return [finding for group in unpaired.values() for finding in group], new_findings
