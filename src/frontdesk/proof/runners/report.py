"""The runner-independent types for test results, test selection and line coverage."""

from collections import Counter
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from frontdesk.utils.redaction import redact
from frontdesk.utils.text import strip_control_characters

MAX_MESSAGE_CHARACTERS = 500
MAX_CASE_COUNT = 500_000
SUBTEST_SEPARATOR = " [subtest "
"""Follows the parent test's name in the name of a Python subtest."""


class CaseOutcome(StrEnum):
    """The result of a test case."""

    PASSED = "passed"
    FAILED = "failed"
    """An assertion or exception in the test, its fixtures or its hooks."""
    SKIPPED = "skipped"
    """Skipped, pending, or an expected failure."""
    LOAD_ERROR = "load_error"
    """A test file or package could not be imported, collected or compiled. The case stands for all its tests."""


class CaseId(NamedTuple):
    """The identity of a test case across runs and commits."""

    file: str
    """Relative to the checkout: a file, a Go package directory or a Cargo target's root file. Empty if unknown."""
    suite: str
    """The enclosing classes or `describe` blocks."""
    name: str
    """Includes the parameters. Empty if the case stands for all of `file`, or for a failed hook in `suite`."""
    duplicate_index: int = 0
    duplicate_count: int = 1
    """The number of cases that share `file`, `suite` and `name`. If it changes, none of them matches another run's."""

    def __str__(self) -> str:
        label = "::".join(filter(None, (self.file, self.suite, self.name)))
        return f"{label} ({self.duplicate_index + 1} of {self.duplicate_count})" if self.duplicate_count > 1 else label


class CaseResult(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The result of one test case in one run."""

    id: CaseId
    outcome: CaseOutcome
    message: str = ""
    """The redacted failure message, of at most `MAX_MESSAGE_CHARACTERS`."""
    seconds: float = 0.0
    origin: str = ""
    """The innermost file of the checkout in the failure's stack trace. Empty if unknown."""


class RunReport(msgspec.Struct, frozen=True):
    """The merged results of every test runner that a command started. Serializable with msgspec."""

    cases: tuple[CaseResult, ...]
    runners: tuple[str, ...]
    incomplete_reason: str = ""
    """Why some tests may be absent from `cases`. Empty if every runner that started also finished its tests."""

    @property
    def is_complete(self) -> bool:
        return not self.incomplete_reason

    def index_by_id(self) -> dict[CaseId, CaseResult]:
        return {case.id: case for case in self.cases}

    def get_ids(self, *outcomes: CaseOutcome) -> set[CaseId]:
        """Return the IDs of the cases that have any of `outcomes`."""
        return {case.id for case in self.cases if case.outcome in outcomes}


class FileCoverage(msgspec.Struct, frozen=True):
    """The requested lines of a file by whether they ran. A line without code is in neither field."""

    covered: tuple[int, ...]
    uncovered: tuple[int, ...]
    is_approximate: bool = False
    """Whether `covered` has every line of each called function, including branches that did not run."""


class Selection(Struct, frozen=True):
    """The union of `cases` and all tests in `files`. A runner with a coarser filter runs additional tests."""

    cases: Collection[CaseId] = ()
    files: Collection[str] = ()
    limits_imports: bool = False
    """Whether `unittest` may skip other test modules, and with them the side effects of importing those."""
    excluded_cases: Collection[CaseId] | None = None
    """If set, the Python and Node.js runners run all but these, because their test files may have any name.

    A runner that selects by file omits each file that has one of them.
    """


class ReportBuilder(Struct):
    """Accumulates the results of several runner processes."""

    runners: set[str] = field(default_factory=set)
    _cases: list[CaseResult] = field(default_factory=list)
    _incomplete_reason: str = ""

    def add_case(
        self, case_id: CaseId, outcome: CaseOutcome, message: str = "", seconds: float = 0.0, origin: str = ""
    ) -> None:
        if len(self._cases) >= MAX_CASE_COUNT:
            self.mark_incomplete(f"The report has more than {MAX_CASE_COUNT:,} tests.")
            return
        # Redaction precedes the final truncation, which could otherwise leave an unrecognizable part of a secret.
        if message:
            message = strip_control_characters(message.strip()[: 8 * MAX_MESSAGE_CHARACTERS])
            message = redact(message)[:MAX_MESSAGE_CHARACTERS]
        seconds = round(seconds, 4) if 0 < seconds < 1e7 else 0.0
        self._cases.append(CaseResult(case_id, outcome, message, seconds, origin))

    def list_cases(self) -> list[CaseResult]:
        return list(self._cases)

    def mark_incomplete(self, reason: str) -> None:
        """Record `reason`, unless an earlier one is recorded."""
        self._incomplete_reason = self._incomplete_reason or reason

    def build_report(self) -> RunReport | None:
        """Return the report, or None if no runner started."""
        if not self.runners:
            return None
        return RunReport(tuple(_number_duplicates(self._cases)), tuple(sorted(self.runners)), self._incomplete_reason)


def _number_duplicates(cases: list[CaseResult]) -> Iterable[CaseResult]:
    counts = Counter(case.id for case in cases)
    next_indexes: Counter[CaseId] = Counter()
    for case in cases:
        if counts[case.id] == 1:
            yield case
            continue
        unique_id = case.id._replace(duplicate_index=next_indexes[case.id], duplicate_count=counts[case.id])
        next_indexes[case.id] += 1
        yield msgspec.structs.replace(case, id=unique_id)
