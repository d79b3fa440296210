"""The result of one run of a check, with lookups by test."""

import posixpath
from functools import cached_property

import msgspec

from frontdesk.proof.environment.prerequisites import Prerequisite
from frontdesk.proof.runners import CaseId, CaseOutcome, CaseResult, FileCoverage, RunReport
from frontdesk.proof.runners.report import SUBTEST_SEPARATOR

WHOLE_CHECK = CaseId("", "", "")
"""Stands for the command as a whole, where no per-test result explains its exit code."""


class CheckResult(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """The result of a single run of a check. Stored as JSON in the check cache."""

    command: str
    exit_code: int
    output: str
    """An excerpt of the output."""
    seconds: float
    cause: str = ""
    """The message of the limit that terminated the run, if any."""
    missing: str = ""
    """The program or module whose absence appears to have kept every test from running, if any."""
    prerequisite: Prerequisite | None = None
    """The toolchain, service or ignored file whose absence appears to have caused a failure, if any."""
    report: RunReport | None = None
    ran_no_test: bool = False
    """Whether there is a report, and no test in it passed or failed."""
    confirmed: bool = False
    """Whether a second run failed too."""
    flaky: bool = False
    coverage: dict[str, FileCoverage] = {}
    coverage_key: str = ""
    """A digest of the lines that `coverage` was requested for."""
    later_step_fails: bool = False
    """Whether the command also fails when its failing tests are left out."""
    stable_failures: frozenset[CaseId] = frozenset()
    """The tests that have failed in every repetition on this tree."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.cause

    @property
    def has_complete_report(self) -> bool:
        return self.report is not None and self.report.is_complete

    @cached_property
    def cases_by_id(self) -> dict[CaseId, CaseResult]:
        return self.report.index_by_id() if self.report else {}

    @cached_property
    def passed_ids(self) -> set[CaseId]:
        return self.report.get_ids(CaseOutcome.PASSED) if self.report else set()

    @cached_property
    def failed_ids(self) -> set[CaseId]:
        """The failed tests, and the files that could not be loaded."""
        return self.report.get_ids(CaseOutcome.FAILED, CaseOutcome.LOAD_ERROR) if self.report else set()

    @cached_property
    def reported_files(self) -> set[str]:
        return {case.file for case in self.cases_by_id}

    def reports_file(self, path: str) -> bool:
        return get_report_file(path) in self.reported_files

    def get_outcome(self, case_id: CaseId) -> CaseOutcome | None:
        """Return the outcome of `case_id`, which its file or parent test may imply, or None if it did not run."""
        if case_id == WHOLE_CHECK:
            return CaseOutcome.PASSED if self.passed else CaseOutcome.FAILED
        if case := self.cases_by_id.get(case_id):
            return case.outcome
        if file_case := self.cases_by_id.get(CaseId(case_id.file, "", "")):
            return file_case.outcome if file_case.outcome is not CaseOutcome.FAILED else None
        if not case_id.name:
            return CaseOutcome.PASSED if case_id.file in self.reported_files else None
        parent = case_id._replace(name=case_id.name.partition(SUBTEST_SEPARATOR)[0])
        parent_case = self.cases_by_id.get(parent)
        return CaseOutcome.PASSED if parent_case and parent_case.outcome is not CaseOutcome.SKIPPED else None

    def has_passed(self, case_id: CaseId) -> bool:
        return self.get_outcome(case_id) is CaseOutcome.PASSED

    def has_not_passed(self, case_id: CaseId) -> bool:
        return not self.has_passed(case_id)

    def has_failed(self, case_id: CaseId) -> bool:
        """Return whether `case_id` failed, or a crash, timeout or build error kept it from being reported."""
        if outcome := self.get_outcome(case_id):
            return outcome in (CaseOutcome.FAILED, CaseOutcome.LOAD_ERROR)
        return self._has_crashed

    @cached_property
    def _has_crashed(self) -> bool:
        if self.passed or (self.report and self.report.get_ids(CaseOutcome.FAILED)):
            return False
        return not self.has_complete_report or (bool(self.failed_ids) and not self.passed_ids)


def get_report_file(path: str) -> str:
    """Return the `CaseId.file` of the tests in `path`. Go reports tests by package."""
    return (posixpath.dirname(path) or ".") if path.endswith(".go") else path


def is_reported_only_on_failure(case_id: CaseId) -> bool:
    """Return whether `case_id` is a whole file or a subtest, neither of which is listed when it passes."""
    return not case_id.name or SUBTEST_SEPARATOR in case_id.name
