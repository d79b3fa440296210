"""Types that record the verification of a commit."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["proved", "unverified", "failed", "needs_approval", "cannot_run"]
Evidence = Literal["independent", "own_tests", "regression_only", "none"]
VerifierStatus = Literal["reported", "off", "unavailable", "no_report"]
ObjectionKind = Literal["stated", "preserved", "implied"]
SubmittedTestStatus = Literal["upheld", "passed", "rejected", "waived"]
ReproductionStatus = Literal["reproduced", "passes_on_base", "no_new_test", "not_run"]
ApprovalKind = Literal[
    "test_change", "protected_path", "manifest", "plan", "push", "objection",
    "scratch_file", "build_output", "large_file", "credential", "secret", "lint_configuration",
]  # fmt: skip


class FileChange(Struct, frozen=True):
    """A changed file, with its size and its counts of added and removed lines."""

    path: str
    change: Literal["created", "modified", "deleted"]
    sha256: str | None
    bytes: int
    added: int = 0
    removed: int = 0


class ApprovalRequirement(Struct, frozen=True):
    """A change or action that a person must approve."""

    kind: ApprovalKind
    fingerprint: str
    """The identifier that an approval applies to. It changes only when the content does."""
    path: str = ""
    detail: str = ""


class CheckRun(Struct, frozen=True, omit_defaults=True):
    """The result of one check command."""

    command: str
    exit_code: int
    output_tail: str
    seconds: float
    passed: bool
    flaky: bool = False
    """True if the check failed and then passed on the same tree."""
    known_failures: tuple[str, ...] = ()
    """Tests that also fail on the base commit, and so do not count against the change."""
    test_count: int | None = None
    """The number of tests that passed. None if the runner gave no per-test report."""


class LintFinding(Struct, frozen=True):
    """A message of a linter. `line` is 0 if it concerns a whole file, and `path` is empty if it concerns none."""

    path: str
    line: int
    message: str

    def format_line(self) -> str:
        location = f"{self.path}:{self.line}" if self.line else self.path
        return f"{location}: {self.message}" if location else self.message


class LintRun(Struct, frozen=True):
    """The result of one lint command, compared with the base."""

    command: str
    status: Literal["passed", "failed", "cannot_run"]
    """`passed`: no new finding. `cannot_run`: none either, but `errors` names a linter that gave no result."""
    new_findings: tuple[LintFinding, ...] = ()
    """The first of the `new_finding_count` findings that the base does not have."""
    new_finding_count: int = 0
    known_finding_count: int = 0
    errors: tuple[str, ...] = ()
    """The linters that cannot run on the base either, each with the reason."""
    incomplete_steps: tuple[str, ...] = ()
    """Failing scripts that may have stopped before a later linter."""


class LintReport(Struct, frozen=True):
    """The lint runs of a commit, and its changes that can silence a linter."""

    runs: tuple[LintRun, ...]
    changed_configuration: tuple[str, ...] = ()
    added_suppressions: tuple[str, ...] = ()
    """The `path:line` of each added comment such as `eslint-disable`."""


class UncoveredLines(Struct, frozen=True):
    """The changed lines of a file that no test executed."""

    path: str
    lines: tuple[int, ...]


class SubmittedTest(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A test that the Verifier submitted, and its result on the commit."""

    path: str
    content: str
    command: str
    kind: ObjectionKind
    reason: str
    status: SubmittedTestStatus
    """`upheld`: it fails on the commit and meets the conditions of `kind`. `rejected`: it does not meet them."""
    detail: str = ""
    """The failure output of an upheld test, or the reason for a rejection."""

    @property
    def is_blocking(self) -> bool:
        return self.status == "upheld" and self.kind != "implied"


class VerifierReport(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The result of the Verifier's review of one commit."""

    status: VerifierStatus
    behavior_change: bool = True
    """Whether the request asks for different behavior."""
    confidence: int | None = None
    """From 0 to 100, that the commit fully meets the request. It never changes a verdict."""
    steps: int = 0
    tests: tuple[SubmittedTest, ...] = ()
    """Includes the tests that were upheld against earlier commits of the request."""

    @property
    def blocking_tests(self) -> tuple[SubmittedTest, ...]:
        return tuple(test for test in self.tests if test.is_blocking)

    @property
    def open_findings(self) -> tuple[SubmittedTest, ...]:
        """The upheld `implied` tests, which block nothing."""
        return tuple(test for test in self.tests if test.status == "upheld" and not test.is_blocking)


class Proof(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The verdict on exactly one commit, with the evidence for it."""

    commit: str
    base: str
    verdict: Verdict
    reason: str
    """A one-sentence explanation of the verdict, for users."""
    feedback: str = ""
    """The relevant part of a failure's output, for the Worker or a user."""
    changes: tuple[FileChange, ...] = ()
    checks: tuple[CheckRun, ...] = ()
    concerns: tuple[ApprovalRequirement, ...] = ()
    """The requirements that are not yet approved."""
    changed_tests: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    """Changed paths that no check covers."""
    reproduction: ReproductionStatus = "not_run"
    awaits_ci: bool = False
    evidence: Evidence | None = None
    """None unless the verdict is `proved` or `unverified`, and in a Proof that version 0.2.0 stored."""
    demonstrating_tests: tuple[str, ...] = ()
    """Tests that fail on the base and pass on the commit in every run. A check without a report is one test."""
    regressed_tests: tuple[str, ...] = ()
    """Tests that pass on the base, and fail, are skipped or are missing on the commit."""
    unstable_tests: tuple[str, ...] = ()
    """Tests whose result varied between runs on one tree."""
    uncovered_lines: tuple[UncoveredLines, ...] = ()
    executes_changed_code: bool | None = None
    """Whether passing tests executed the changed code. None if coverage is unknown."""
    unverified_reason: str = ""
    """A sentence that says why no demonstration can make this commit `proved`. Empty if one can."""
    caveats: tuple[str, ...] = ()
    """Sentences about what the checks could not establish. They do not change the verdict."""
    verifier: VerifierReport | None = None
    lint: LintReport | None = None
    """None if no lint command covers the change, or the Proof ended before it."""

    @property
    def is_regression_free(self) -> bool:
        """Whether the change is in scope and its checks ran without a regression, so that the Verifier may run."""
        return self.verdict in ("proved", "unverified") and bool(self.checks)

    @property
    def is_flaky(self) -> bool:
        return any(check.flaky for check in self.checks)
