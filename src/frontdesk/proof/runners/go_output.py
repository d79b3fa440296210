"""Parses the output of Go test binaries, build failures and coverage profiles, as go.sh records them."""

import io
import posixpath
import re
from bisect import bisect_left, bisect_right

from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.proof.runners.records import CoverageBuilder
from frontdesk.proof.runners.report import MAX_MESSAGE_CHARACTERS, CaseId, CaseOutcome, ReportBuilder

_STATUS_MARKER = "\x16"
_EXIT_FAILURE_LINE = "frontdesk: the test binary failed\n"
_TEST_MAIN_SUCCESS_LINE = "frontdesk: TestMain succeeded\n"
_RESULT_LINE = re.compile(r" *--- (PASS|FAIL|SKIP): (\S+) \((\d+\.\d+)s\)")
_PROGRESS_LINE = re.compile(r"=== (RUN|CONT|NAME|PAUSE) *(\S*)")
_PROFILE_LINE = re.compile(r"(.+):(\d{1,9})\.\d+,(\d{1,9})\.\d+ (\d+) (\d+)")
_OUTCOMES = frozendict({"PASS": CaseOutcome.PASSED, "FAIL": CaseOutcome.FAILED, "SKIP": CaseOutcome.SKIPPED})


def parse_test_log(text: str, report: ReportBuilder) -> None:
    """Parse `text`: a line with the package directory, a line with the `-failfast` value, and verbose output."""
    lines = io.StringIO(text)
    package, stops_at_failure = lines.readline().rstrip("\n"), lines.readline() == "true\n"
    report.runners.add("go test")
    has_markers = _STATUS_MARKER in text
    logs_by_test: dict[str, str] = {}
    current_test = final_status = ""
    has_started_test = has_failed_test = False
    for line in lines:
        # With markers, the output of a nested run is not mistaken for a status.
        status = line.partition(_STATUS_MARKER)[2] if has_markers else line
        if match := _PROGRESS_LINE.match(status):
            current_test = match[2]
            if match[1] == "RUN":
                logs_by_test[current_test], has_started_test = "", True
        elif (match := _RESULT_LINE.match(status)) and match[2] in logs_by_test:
            suite, _, name = match[2].rpartition("/")
            outcome, log = _OUTCOMES[match[1]], logs_by_test.pop(match[2])
            has_failed_test |= outcome is CaseOutcome.FAILED
            message = log if outcome is CaseOutcome.FAILED else ""
            report.add_case(CaseId(package, suite, name), outcome, message, float(match[3]))
        elif status in {"PASS\n", "FAIL\n"}:
            final_status = status
        elif current_test in logs_by_test and len(logs_by_test[current_test]) < 8 * MAX_MESSAGE_CHARACTERS:
            logs_by_test[current_test] += line.lstrip().replace("\x0e", "").replace("\x0f", "")
    if text.endswith(_TEST_MAIN_SUCCESS_LINE) and not (final_status or has_started_test):
        # A TestMain skips its package by exiting, as when a database is not configured.
        report.add_case(CaseId(package, "", ""), CaseOutcome.SKIPPED)
    elif not final_status or logs_by_test or (stops_at_failure and final_status == "FAIL\n"):
        report.mark_incomplete(f"go test stopped before it had run every test in {package}.")
    elif text.endswith(_EXIT_FAILURE_LINE) and not has_failed_test:
        # Otherwise a known failure in another package would explain the exit code.
        message = "The package fails outside its tests, as after a leak check in TestMain."
        report.add_case(CaseId(package, "", ""), CaseOutcome.FAILED, message)


def parse_build_failure(text: str, report: ReportBuilder) -> None:
    """Parse `text`: a line with the package directory, followed by compiler errors."""
    directory, _, errors = text.partition("\n")
    report.runners.add("go test")
    package = posixpath.relpath(directory, SANDBOX_CHECKOUT_PATH) if directory.startswith("/") else directory
    report.add_case(CaseId(package, "", ""), CaseOutcome.LOAD_ERROR, errors)


def parse_coverage_profile(text: str, coverage: CoverageBuilder) -> None:
    """Parse `text`: lines of an import path and its directory, followed by a coverage profile."""
    directories_by_package = {}
    sorted_lines = {path: sorted(lines) for path, lines in coverage.requested_lines.items()}
    for line in io.StringIO(text):
        package, _, directory = line.rstrip("\n").partition(" ")
        if directory.startswith(SANDBOX_CHECKOUT_PATH):
            directories_by_package[package] = directory
        elif (match := _PROFILE_LINE.match(line)) and match[4] != "0":
            package, filename = posixpath.split(match[1])
            path = f"{directories_by_package.get(package)}/{filename}".removeprefix(f"{SANDBOX_CHECKOUT_PATH}/")
            lines = sorted_lines.get(path, [])
            block_lines = lines[bisect_left(lines, int(match[2])) : bisect_right(lines, int(match[3]))]
            coverage.add_lines(path, block_lines, block_lines if match[5] != "0" else ())
