"""Decides whether a check is usable on the base commit: its tests run, most pass, and broken code makes it fail."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple, Self

from frontdesk.git.command import format_name_list
from frontdesk.proof.check_result import CheckResult, get_report_file
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.check_suite import CheckSuite
from frontdesk.proof.environment.mutation import Mutator, list_mutable_sources
from frontdesk.proof.environment.prerequisites import MISSING_PROGRAM_FIX
from frontdesk.proof.path_kinds import is_test_module, is_test_path
from frontdesk.proof.regressions import Baseline
from frontdesk.proof.runners import CaseId, CaseOutcome
from frontdesk.utils.text import format_single_line

_MIN_MUTANT_TIMEOUT_SECONDS = 60
_MUTANT_TIMEOUT_MULTIPLE = 4
_MAX_SINGLE_LINE_MUTANTS = 8
_MAX_SINGLE_LINE_MUTANT_SECONDS = 120
_CRASH_MESSAGE = re.compile(r"Segmentation fault|Aborted|Bus error|Floating point exception|core dumped|Error 13[4-9]")
_FAILURE_MESSAGE = re.compile(
    r"(?m)\bFAIL(ED|URE)?\b|^not ok\b|(?i:\bfail(ed|ures): *[1-9]|\b[1-9]\d* fail(ed|ures?)\b)"
)
_MIN_SYSTEMATIC_FAILURE_COUNT = 5
"""Fewer failing tests are more likely the bug that a Ticket is about than a wrong command."""
_OPTIONAL_TEST_DIRECTORY = re.compile(
    r"(?i)(^|/)(docs?|examples?|samples?|bench\w*|vendor|third_party|e2e|[_\w]*fixtures?_*|test_?data|\.[^/]+)/"
)
_NON_CODE_PATH = re.compile(r"(?i)(^|/)\.|\.(md|rst|txt|html|ya?ml|json|toml|csv|xml|png|jpe?g|svg|pdf)$")
_MAX_LISTED_MESSAGES = 5
_CHECK_FIX = "Set `check` to the command that runs the tests."


class CaseCounts(NamedTuple):
    """The number of test cases with each outcome. A load error stands for all the tests of one file."""

    passed: int
    failed: int
    skipped: int
    load_errors: int

    @classmethod
    def from_result(cls, result: CheckResult) -> Self:
        outcomes = [case.outcome for case in result.report.cases] if result.report else []
        return cls(
            *map(outcomes.count, (CaseOutcome.PASSED, CaseOutcome.FAILED, CaseOutcome.SKIPPED, CaseOutcome.LOAD_ERROR))
        )

    def format_summary(self) -> str:
        parts = [
            f"{self.passed:,} of {self.passed + self.failed:,} tests pass",
            f"{self.skipped:,} skipped" if self.skipped else "",
            f"{self.load_errors:,} test {'file does' if self.load_errors == 1 else 'files do'} not load"
            if self.load_errors
            else "",
        ]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class CheckAssessment:
    """The run of a check on the base commit, and what is wrong with the check."""

    result: CheckResult
    problem: str = ""
    """A sentence about the command. Empty if it is usable."""
    fix: str = ""
    needs_agent: bool = False
    catches_broken_code: bool | None = None
    """None if that was not tested."""

    def format_summary(self) -> str:
        """Describe the results of a usable check."""
        result = self.result
        if not result.report:
            return f"`{result.command}` passes on the base in {result.seconds:.1f} s. It gives no per-test results."
        summary = f"`{result.command}`: {CaseCounts.from_result(result).format_summary()}, in {result.seconds:.1f} s."
        if result.failed_ids:
            failed_tests = format_name_list([str(case) for case in sorted(result.failed_ids)])
            summary += f" These already fail, and do not count against a change: {failed_tests}."
        return summary


def list_test_sources(paths: Collection[str]) -> list[str]:
    """List the test code among `paths`, with the files that are named as tests first."""
    sources = [path for path in paths if is_test_path(path) and not _NON_CODE_PATH.search(path)]
    return sorted(sources, key=lambda path: not is_test_module(path))


def has_tests(paths: Collection[str]) -> bool:
    """Return whether the repository with `paths` appears to have tests. Rust keeps them in its source files."""
    return any(path.endswith("Cargo.toml") for path in paths) or bool(list_test_sources(paths))


async def assess_check(runner: CheckRunner, command: str, *, use_cache: bool, mutate: bool) -> CheckAssessment:
    """Run `command` on the base commit and, with `mutate`, on commits with broken source files."""
    suite, commit = CheckSuite(runner, command), runner.base.commit
    if not use_cache:
        await runner.delete_cached_result(commit, command)
    baseline = await Baseline.load_cached(suite, commit)
    # A stored failure may have had an external cause that is fixed by now.
    if baseline is None or baseline.result.prerequisite:
        baseline = await Baseline.from_new_run(suite, commit)
    assessment = assess_result(baseline.result)
    if assessment.problem or not mutate:
        return assessment
    return await _assess_mutants(runner, assessment, use_cache=use_cache)


def assess_result(result: CheckResult) -> CheckAssessment:
    """Return what the `result` of a check on the base commit shows to be wrong with the check."""
    command, counts = f"`{result.command}`", CaseCounts.from_result(result)
    if result.cause:
        fix = "Raise `check_timeout`, or the limit that it names."
        return CheckAssessment(result, f"{command} did not finish: {result.cause}", fix)
    if result.passed and result.ran_no_test:
        return CheckAssessment(result, f"{command} runs no test.", _CHECK_FIX, needs_agent=True)
    if (result.passed and not result.report) or (_do_most_tests_pass(result) and result.has_complete_report):
        return CheckAssessment(result)
    if prerequisite := result.prerequisite:
        problem = f"{command} cannot run: {prerequisite.format_problem()}."
        return CheckAssessment(result, problem, prerequisite.format_fix(), needs_agent=not prerequisite.needs_person)
    if result.missing:
        problem = f"{command} cannot start: {result.missing} is missing."
        return CheckAssessment(result, problem, MISSING_PROGRAM_FIX, needs_agent=True)
    if result.report and not result.report.is_complete and _do_most_tests_pass(result):
        problem = f"{command} did not run every test. {result.report.incomplete_reason}"
        return CheckAssessment(result, problem, _CHECK_FIX, needs_agent=True)
    if counts.passed or counts.failed or counts.load_errors:
        return CheckAssessment(
            result,
            f"{command} fails too many tests on the base: {counts.format_summary()}.",
            "Unless the base is broken, correct `setup`, `check`, `env` or `services`.",
            needs_agent=bool(counts.load_errors) or counts.failed >= _MIN_SYSTEMATIC_FAILURE_COUNT,
        )
    fix = "A change is proved only if it fixes this. If the runner has no adapter, write JUnit XML and set `junit`."
    problem = f"{command} fails on the base with exit code {result.exit_code}."
    return CheckAssessment(result, problem, fix, needs_agent=True)


def list_omitted_test_files(result: CheckResult, paths: Collection[str]) -> list[str]:
    """List the test files among `paths` without a passing test in `result`, if they are the majority.

    Only the languages of the reported files count, because a runner cannot be expected to run the others.
    """
    passing_files = {case.file for case in result.passed_ids}
    modules = [path for path in paths if is_test_module(path) and not _OPTIONAL_TEST_DIRECTORY.search(path)]
    suffixes = {posixpath.splitext(path)[1] for path in modules if get_report_file(path) in result.reported_files}
    # Helpers in a test directory are not named as tests. They only count where no file is named as a test.
    modules = [path for path in modules if posixpath.splitext(path)[1] in suffixes]
    modules = [path for path in modules if is_test_module(posixpath.basename(path))] or modules
    omitted = [path for path in modules if get_report_file(path) not in passing_files]
    return omitted if 2 * len(omitted) > len(modules) else []


def summarize_failures(result: CheckResult) -> str:
    """Return the most frequent failure messages in `result`, each with its count and one test that has it."""
    cases_by_message: dict[str, list[CaseId]] = defaultdict(list)
    for case_id in sorted(result.failed_ids):
        cases_by_message[format_single_line(result.cases_by_id[case_id].message, 300)].append(case_id)
    groups = sorted(cases_by_message.items(), key=lambda group: -len(group[1]))[:_MAX_LISTED_MESSAGES]
    return "\n".join(f"{len(cases):,} such as {cases[0]}: {message}" for message, cases in groups if message)


def _do_most_tests_pass(result: CheckResult) -> bool:
    counts = CaseCounts.from_result(result)
    # A file that does not load may hold any number of tests, so files are counted too.
    passing_file_count = len({case.file for case in result.passed_ids})
    return counts.passed > counts.failed + counts.load_errors and counts.load_errors <= passing_file_count


async def _assess_mutants(runner: CheckRunner, assessment: CheckAssessment, *, use_cache: bool) -> CheckAssessment:
    """Return `assessment` with the result of running its check on broken source files."""
    result, base = assessment.result, runner.base
    command = f"`{result.command}`"
    if not (sources := list_mutable_sources(base.files, [result.command])):
        return assessment
    mutator = Mutator(runner.mirror, base.commit, sources)
    timeout_seconds = max(_MIN_MUTANT_TIMEOUT_SECONDS, _MUTANT_TIMEOUT_MULTIPLE * result.seconds)

    async def run_on(commit: str) -> CheckResult:
        if use_cache and (cached := await runner.get_cached_result(commit, result.command)):
            return cached
        mutant_result = await runner.run_uncached(commit, result.command, timeout_seconds=timeout_seconds)
        await runner.store_result(commit, mutant_result)
        return mutant_result

    def reject_check(problem: str) -> CheckAssessment:
        return replace(assessment, problem=problem, fix=_CHECK_FIX, needs_agent=True, catches_broken_code=False)

    if _has_adapter_results(result, base.files):
        mutant = await run_on(await mutator.commit_invalid_sources())
        if result.passed_ids <= mutant.passed_ids:
            return reject_check(
                f"{command} passes the same tests when every source file is invalid, so they do not use the "
                "checkout's code. They may use a copy that the setup built or installed."
            )
        if mutant.passed:
            return reject_check(f"{command} exits with 0 when its tests fail.")
        return replace(assessment, catches_broken_code=True)
    # Nothing shows that a test ran. A compiler or a linter also rejects invalid files, so the behavior is changed.
    if (commit := await mutator.commit_wrong_behavior()) is None:
        return assessment
    mutant = await run_on(commit)
    if mutant.passed or (not result.passed and result.passed_ids <= mutant.passed_ids):
        return reject_check(
            f"{command} tests nothing: it gives the same result when the source files' operators are wrong."
        )
    control = await run_on(await mutator.commit_same_behavior())
    if not (control.passed or (not result.passed and result.passed_ids <= control.passed_ids)):
        return reject_check(
            f"{command} fails when a blank line is appended to the source files, so it tests no behavior."
        )
    if _has_crashed(mutant) and await _ignores_failed_tests(result, mutator, run_on):
        return reject_check(f"{command} exits with 0 when its tests fail. Only a crash makes it fail.")
    return replace(assessment, catches_broken_code=True)


def _has_crashed(result: CheckResult) -> bool:
    return bool(result.cause) or result.exit_code > 128 or bool(_CRASH_MESSAGE.search(result.output))


async def _ignores_failed_tests(
    base_result: CheckResult, mutator: Mutator, run_on: Callable[[str], Awaitable[CheckResult]]
) -> bool:
    """Return whether the check exits with 0 on a single-line mutant for which it prints new test failures."""
    base_failure_count = len(_FAILURE_MESSAGE.findall(base_result.output))
    total_seconds = 0.0
    async for commit in mutator.iter_single_line_mutants(_MAX_SINGLE_LINE_MUTANTS):
        mutant = await run_on(commit)
        if len(_FAILURE_MESSAGE.findall(mutant.output)) > base_failure_count and not _has_crashed(mutant):
            return mutant.passed
        total_seconds += mutant.seconds
        if total_seconds > _MAX_SINGLE_LINE_MUTANT_SECONDS:
            break
    return False


def _has_adapter_results(result: CheckResult, tracked_paths: Collection[str]) -> bool:
    """Return whether an adapter saw tests of the repository pass. Any command can write JUnit XML or a test file."""
    if result.report is None or "junit" in result.report.runners:
        return False
    return not {case.file for case in result.passed_ids}.isdisjoint(map(get_report_file, tracked_paths))
