"""Runs the tests that the Verifier proposes, and decides which are upheld."""

import posixpath
import re
import time
from collections.abc import Set
from shlex import quote
from typing import Literal, NamedTuple

from msgspec import Struct, field

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.objections import FAILURE_MARKER, ProposedTest, Revision, SandboxOpener, has_request_quotation
from frontdesk.core.ports.sandbox import FileAccessError, Sandbox
from frontdesk.core.proofs import SubmittedTest
from frontdesk.proof.check_output import extract_output_excerpt
from frontdesk.proof.error_attribution import ErrorAttributor, is_ambiguous_failure
from frontdesk.proof.runners import CaseId, CaseOutcome, InstrumentedRun, run_with_adapters
from frontdesk.proof.runners.stack_traces import find_error_origin
from frontdesk.sandbox.output import format_output
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line

MIN_TEST_TIMEOUT_SECONDS = 60
_RUN_COUNT_BY_REVISION = frozendict(commit=5, base=3)
_MAX_CONTENT_CHARACTERS = 20_000
_MAX_COMMAND_CHARACTERS = 2_000
_MAX_DETAIL_CHARACTERS = 2_500
_GIT_TIMEOUT_SECONDS = 60
_FAILURE_MARKER_LINE = re.compile(rf"^\s*{FAILURE_MARKER}\b", re.MULTILINE)
_AMBIGUOUS_FAILURE_DETAIL = (
    "It fails on a missing name, module or file, not on an assertion. If the request requires the commit to handle "
    "that, catch the error in the test and fail an assertion."
)


class _RunResult(NamedTuple):
    """`error`: the command failed, and no test of the file ran and failed. `invalid`: the run shows nothing.

    `unstable`: it does not finish, or its result varies.
    """

    status: Literal["passed", "failed", "error", "invalid", "unstable"]
    detail: str


class ObjectionEvaluator(Struct):
    """Evaluates tests against one commit and its base, each test in checkouts of its own."""

    open_sandbox: SandboxOpener
    request: str
    """The text that a `stated` test must quote."""
    timeout_seconds: float
    junit_glob: str | None = None
    waived_fingerprints: Set[str] = frozenset()
    _results_by_test: dict[ProposedTest, SubmittedTest] = field(default_factory=dict)

    async def evaluate_test(
        self, test: ProposedTest, *, allow_overwrite: bool = False, was_upheld: bool = False
    ) -> SubmittedTest:
        """Return the result of `test`. An instance runs each test once, and then reuses the result.

        `allow_overwrite` is for a test that was upheld against an earlier commit, which the Worker may have copied.
        With `was_upheld`, the test is known to be deterministic, so a hang or a varying result is the commit's failure.
        """
        if test.fingerprint in self.waived_fingerprints:
            return test.build_result("waived")
        if test not in self._results_by_test:
            try:
                result = await self._evaluate_test(test, allow_overwrite=allow_overwrite, was_upheld=was_upheld)
            except (FileAccessError, InfrastructureError) as error:
                result = test.build_result("rejected", f"It cannot run: {error}")
            self._results_by_test[test] = result
        return self._results_by_test[test]

    async def _evaluate_test(self, test: ProposedTest, *, allow_overwrite: bool, was_upheld: bool) -> SubmittedTest:
        if rejection := _find_validation_error(test, self.request):
            return test.build_result("rejected", rejection)
        # A pass on the base shows that a `preserved` test is valid, so an error on the commit is the commit's.
        failing_statuses = {"failed", "error"} if test.kind == "preserved" else {"failed"}
        repeated_statuses = failing_statuses | {"passed"} if was_upheld else failing_statuses
        commit_result = await self._run_repeatedly(test, "commit", repeated_statuses, allow_overwrite=allow_overwrite)
        if commit_result.status == "passed":
            return test.build_result("passed")
        if commit_result.status not in failing_statuses and not (was_upheld and commit_result.status == "unstable"):
            return test.build_result("rejected", commit_result.detail)
        if test.kind == "preserved":
            base_result = await self._run_repeatedly(test, "base", {"passed"}, allow_overwrite=True)
            if base_result.status != "passed":
                return test.build_result("rejected", f"It does not pass on the base.\n{base_result.detail}")
        return test.build_result("upheld", commit_result.detail)

    async def _run_repeatedly(
        self, test: ProposedTest, revision: Revision, expected_statuses: set[str], *, allow_overwrite: bool
    ) -> _RunResult:
        """Run `test` on `revision`. A result among `expected_statuses` is returned only if it repeats."""
        async with self.open_sandbox(revision) as sandbox:
            if not allow_overwrite and await _is_existing_path(sandbox, test.path):
                return _RunResult("invalid", f"`path` must be a new file, and {test.path} exists in the {revision}.")
            await sandbox.write_file(test.path, test.content.encode(errors="replace"))
            deadline = time.monotonic() + 2 * self.timeout_seconds
            first_result = await self._run_once(sandbox, test)
            if first_result.status not in expected_statuses:
                return first_result
            if modified_paths := await _list_other_modified_paths(sandbox, test.path):
                return _RunResult("invalid", f"It modifies other files: {format_single_line(modified_paths, 200)}")
            for _ in range(_RUN_COUNT_BY_REVISION[revision] - 1):
                if (await self._run_once(sandbox, test)).status != first_result.status:
                    return _RunResult("unstable", f"It is flaky: its result on the {revision} varies between runs.")
                if time.monotonic() > deadline:
                    break
            return first_result

    async def _run_once(self, sandbox: Sandbox, test: ProposedTest) -> _RunResult:
        run = await run_with_adapters(
            sandbox, test.command, timeout_seconds=self.timeout_seconds, junit_glob=self.junit_glob
        )
        return await _classify_run(run, test, ErrorAttributor(sandbox, test, self.request))


def _find_validation_error(test: ProposedTest, request: str) -> str:
    """Return why `test` is rejected without a run, or an empty string."""
    path_parts = test.path.lower().split("/")
    if not {"", ".", "..", ".git"}.isdisjoint(path_parts) or not test.path.isprintable():
        return f"`path` must name a file inside the checkout, not {format_single_line(test.path, 200)!r}."
    if not test.content.strip() or len(test.content) > _MAX_CONTENT_CHARACTERS:
        return f"`content` must have from 1 to {_MAX_CONTENT_CHARACTERS:,} characters."
    if not test.command.strip() or len(test.command) > _MAX_COMMAND_CHARACTERS or "\0" in test.command:
        return f"`command` must have from 1 to {_MAX_COMMAND_CHARACTERS:,} characters, and no NUL."
    if test.kind == "stated" and not has_request_quotation(test.reason, request):
        return "The `reason` of a `stated` test must quote a phrase of the request, word for word, in quotation marks."
    return ""


async def _classify_run(run: InstrumentedRun, test: ProposedTest, attributor: ErrorAttributor) -> _RunResult:
    """Classify `run` by the cases of `test` alone, so that another test's failure upholds nothing."""
    if reason := run.result.termination_reason:
        return _RunResult("unstable", f"It does not finish. {reason}")
    output = redact(format_output(run.result.output))
    excerpt = extract_output_excerpt(output, _MAX_DETAIL_CHARACTERS, failed=run.result.exit_code != 0)
    if run.report is None:
        if run.result.exit_code == 0:
            return _RunResult("passed", "")
        if _FAILURE_MARKER_LINE.search(output) or await attributor.is_source_defect(output, find_error_origin(output)):
            return _RunResult("failed", excerpt)
        return _RunResult("error", f"No test runner reported, and no line starts with {FAILURE_MARKER}.\n{excerpt}")
    cases = [case for case in run.report.cases if _is_case_of_test(case.id, test)]
    failures = [case for case in cases if case.outcome is CaseOutcome.FAILED]
    if any(not is_ambiguous_failure(case.message) for case in failures):
        return _RunResult("failed", excerpt)
    for message, origin in {(case.message, case.origin) for case in cases if case.origin}:
        if await attributor.is_source_defect(message, origin):
            return _RunResult("failed", excerpt)
    if failures:
        return _RunResult("error", f"{_AMBIGUOUS_FAILURE_DETAIL}\n{excerpt}")
    if any(case.outcome is CaseOutcome.PASSED for case in cases):
        return _RunResult("passed", "")
    status: Literal["error", "invalid"] = "error" if run.result.exit_code else "invalid"
    return _RunResult(status, f"No test of {test.path} ran.\n{excerpt}")


def _is_case_of_test(case_id: CaseId, test: ProposedTest) -> bool:
    if posixpath.splitext(case_id.file)[1] and not test.path.startswith(f"{case_id.file}/"):
        return case_id.file == test.path
    # The runner names a package directory or no file, so the case is identified by the start of its name.
    name = re.search(r"\w+", case_id.name)
    return name is not None and re.search(rf"\b{name[0]}\b", test.content) is not None


async def _is_existing_path(sandbox: Sandbox, path: str) -> bool:
    command = f"test -e {quote(path)} || test -L {quote(path)}"
    return (await sandbox.run(command, timeout_seconds=_GIT_TIMEOUT_SECONDS)).exit_code == 0


async def _list_other_modified_paths(sandbox: Sandbox, path: str) -> str:
    """Return the tracked files besides `path` that differ from the checked-out commit, one on each line."""
    command = f"git diff --name-only --ignore-submodules HEAD -- {quote(f':(exclude,literal){path}')} 2>/dev/null"
    result = await sandbox.run(command, timeout_seconds=_GIT_TIMEOUT_SECONDS)
    if result.exit_code:
        raise InfrastructureError("git cannot read the checkout after the test.")
    return result.output.head.strip()
