"""Parses the JSON Lines records that the injected Python and Node.js adapters write."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import msgspec

from frontdesk.proof.runners.report import CaseId, CaseOutcome, FileCoverage, ReportBuilder
from frontdesk.proof.runners.stack_traces import find_error_origin


class _StartRecord(msgspec.Struct, tag="start"):
    runner: str


class _CaseRecord(msgspec.Struct, tag="case"):
    file: str
    suite: str
    name: str
    outcome: CaseOutcome
    message: str = ""
    seconds: float = 0.0
    stack_trace: str = ""


class _EndRecord(msgspec.Struct, tag="end"):
    is_complete: bool


class _CoverageRecord(msgspec.Struct, tag="coverage"):
    file: str
    executable: list[int] = []
    executed: list[int] = []
    is_approximate: bool = False


_DECODER = msgspec.json.Decoder(_StartRecord | _CaseRecord | _EndRecord | _CoverageRecord)


class CoverageBuilder:
    """Merges the line coverage of several processes, restricted to `requested_lines`."""

    def __init__(self, requested_lines: Mapping[str, Collection[int]]) -> None:
        self.requested_lines = {path: frozenset(lines) for path, lines in requested_lines.items()}
        self.approximate_paths: set[str] = set()
        self._executable: defaultdict[str, set[int]] = defaultdict(set)
        self._executed: defaultdict[str, set[int]] = defaultdict(set)

    def add_lines(self, path: str, executable: Iterable[int], executed: Iterable[int]) -> None:
        if path in self.requested_lines:
            self._executable[path] |= self.requested_lines[path].intersection(executable)
            self._executed[path] |= self.requested_lines[path].intersection(executed)

    def build_coverage(self) -> dict[str, FileCoverage]:
        return {
            path: FileCoverage(
                tuple(sorted(executed)),
                tuple(sorted(self._executable[path] - executed)),
                path in self.approximate_paths,
            )
            for path, executed in self._executed.items()
        }


def parse_records(content: bytes, report: ReportBuilder, coverage: CoverageBuilder) -> None:
    """Add the records in `content`, the output of one process, to `report` and `coverage`."""
    active_runner = ""
    for line in io.BytesIO(content):
        try:
            record = _DECODER.decode(line)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            report.mark_incomplete("The report contains a malformed record.")
            break
        match record:
            case _StartRecord():
                active_runner = record.runner
                report.runners.add(record.runner)
            case _CaseRecord():
                case_id = CaseId(record.file, record.suite, record.name)
                origin = record.stack_trace and find_error_origin(record.stack_trace)
                report.add_case(case_id, record.outcome, record.message, record.seconds, origin)
            case _EndRecord():
                if not record.is_complete:
                    report.mark_incomplete(f"{active_runner} stopped before it had run every test.")
                active_runner = ""
            case _CoverageRecord():
                coverage.add_lines(record.file, record.executable, record.executed)
                if record.is_approximate:
                    coverage.approximate_paths.add(record.file)
    if active_runner:
        report.mark_incomplete(f"{active_runner} exited before the end of its run.")
