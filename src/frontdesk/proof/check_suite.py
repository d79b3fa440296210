"""Runs one check command with one set of dependencies: in full, for selected tests, or repeatedly."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping, Set
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.proof.check_result import WHOLE_CHECK, CheckResult, get_report_file
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.check_selection import has_conditional_steps, is_single_runner
from frontdesk.proof.path_kinds import is_test_module
from frontdesk.proof.runners import CaseId, CaseOutcome, CaseResult, RunReport, Selection

REQUIRED_RUN_COUNT = 5
"""The number of runs in which a deciding test must have the same result."""
_MAX_HIDDEN_STEP_COUNT = 5
_HIDDEN_STEPS_REASON = "A failing test stops the command before its later steps."
_JVM_TEST_FILE = re.compile(
    r"(?P<module>(.*/)?)src/test/(.*/)?(?P<name>Test\w+|\w+(Tests?|Spec))\.(java|kt|scala|groovy)"
)

ResultPredicate = Callable[[CheckResult, CaseId], bool]


class Repetition(NamedTuple):
    """The cases that met a predicate in every run, and the last run."""

    consistent_cases: set[CaseId]
    last_result: CheckResult


class CheckSuite(Struct, frozen=True):
    """The tests of `command`, run by `runner`."""

    runner: CheckRunner
    command: str
    limits_imports: bool = False
    """The `Selection.limits_imports` of repetitions."""

    async def run_all(self, commit: str, coverage_lines: Mapping[str, Collection[int]] = frozendict()) -> CheckResult:
        """Run every test on `commit`, including those that a failing test would keep from running."""
        result = await self.runner.run_uncached(commit, self.command, coverage_lines=coverage_lines)
        # The exit code is not used: with `|| true`, a failing test still skips the later steps.
        if not result.report or not result.failed_ids or result.cause:
            return result
        result = await self._mark_skipped_modules(commit, result)
        if not result.has_complete_report:
            # A selection turns off options such as `-x`, and continues after a collection error.
            files = await self._list_test_modules(commit) | result.reported_files
            retry = await self.run_selected(commit, Selection(files=files, excluded_cases=()), coverage_lines)
            retry = await self._mark_skipped_modules(commit, retry)
            if not retry.has_complete_report or not retry.failed_ids:
                return result
            result = retry
        return result if is_single_runner(self.command) else await self._add_hidden_steps(commit, result)

    async def run_all_cached(self, commit: str, coverage_lines: Mapping[str, Collection[int]]) -> CheckResult:
        """Return a stored passing run of `commit` that measured `coverage_lines`, or else call `run_all`."""
        coverage_key = hashlib.sha256(repr(sorted(coverage_lines.items())).encode()).hexdigest()[:16]
        cached = await self.runner.get_cached_result(commit, self.command)
        if cached and cached.passed and not cached.failed_ids and cached.coverage_key == coverage_key:
            return cached
        result = replace(await self.run_all(commit, coverage_lines), coverage_key=coverage_key)
        if result.passed and not result.failed_ids:
            await self.runner.store_result(commit, result)
        return result

    async def run_selected(
        self,
        commit: str,
        selection: Selection | None,
        coverage_lines: Mapping[str, Collection[int]] = frozendict(),
        timeout_seconds: float | None = None,
    ) -> CheckResult:
        """Run the tests in `selection` on `commit`, or the plain command if it is None."""
        return await self.runner.run_uncached(commit, self.command, selection, coverage_lines, timeout_seconds)

    async def repeat_cases(
        self,
        commit: str,
        cases: Set[CaseId],
        predicate: ResultPredicate,
        run_count: int = REQUIRED_RUN_COUNT - 1,
        timeout_seconds: float | None = None,
    ) -> Repetition:
        """Run `cases` on `commit` up to `run_count` times, and keep those that meet `predicate` in every run."""
        remaining = set(cases)
        async with self.runner.open_clean_sandbox(commit) as sandbox:

            async def run_remaining() -> Repetition:
                result = await self.runner.run_in_sandbox(
                    sandbox, self.command, self._select_cases(remaining), timeout_seconds=timeout_seconds
                )
                return Repetition({case for case in remaining if predicate(result, case)}, result)

            for index in range(run_count):
                matching, result = await run_remaining()
                if index == 1 and matching != remaining and (await run_remaining()).consistent_cases == matching:
                    break
                remaining = matching
                if not remaining or index == run_count - 1:
                    return Repetition(remaining, result)
        # Only the first run met `predicate`, so it may have left state behind, such as a directory or a table. Each
        # run now gets its own sandbox. The count is doubled, so that this second chance rarely helps a flaky test.
        for _ in range(2 * run_count):
            result = await self.run_selected(commit, self._select_cases(remaining), timeout_seconds=timeout_seconds)
            if not (remaining := {case for case in remaining if predicate(result, case)}):
                break
        return Repetition(remaining, result)

    async def _mark_skipped_modules(self, commit: str, result: CheckResult) -> CheckResult:
        """Mark `result` as incomplete if it failed, and a Maven or Gradle module has test classes but no result."""
        report = result.report
        # Gradle's `--continue` runs the tests of every module.
        if result.passed or not report or "junit" not in report.runners or "--continue" in self.command.split():
            return result
        suites = {case.id.suite for case in report.cases}
        reported_names = {name for suite in suites for name in re.findall(r"\w+", suite)}
        matches = list(filter(None, map(_JVM_TEST_FILE.fullmatch, await self.runner.mirror.list_tree_entries(commit))))
        reported_modules = {match["module"] for match in matches if match["name"] in reported_names}
        skipped_modules = {match["module"] for match in matches} - reported_modules
        if not (reported_modules and skipped_modules):
            return result
        reason = f"A failing test stops the build before the tests in {min(skipped_modules)}src/test."
        return replace(result, report=replace(report, incomplete_reason=reason))

    async def _add_hidden_steps(self, commit: str, result: CheckResult) -> CheckResult:
        """Add to `result` the steps after a failing runner, by running the command without the failing tests.

        The passing tests run again, because a later step may repeat them under other conditions.
        """
        assert result.report
        report, files = result.report, await self._list_test_modules(commit)
        failed_ids = result.failed_ids
        # JUnit XML comes from a runner that ignores a selection.
        for _ in range(0 if "junit" in report.runners else _MAX_HIDDEN_STEP_COUNT):
            failed_files = {case.file for case in failed_ids}
            other_files = [path for path in files if get_report_file(path) not in failed_files]
            probe = await self.run_selected(commit, Selection(files=other_files, excluded_cases=failed_ids))
            if (probe.report and not probe.report.is_complete) or probe.failed_ids & failed_ids:
                break
            if probe.report:
                new_cases = [case for case in probe.report.cases if _is_new_case(case, result)]
                report = RunReport((*report.cases, *new_cases), tuple({*report.runners, *probe.report.runners}))
            result = replace(result, report=report, output=result.output if probe.passed else probe.output)
            if not probe.failed_ids:
                return replace(result, later_step_fails=not probe.passed)
            # This includes a test that passed before, and fails only without an excluded one.
            failed_ids = failed_ids | probe.failed_ids
        if has_conditional_steps(self.command):
            return replace(result, report=replace(report, incomplete_reason=_HIDDEN_STEPS_REASON))
        return result

    async def _list_test_modules(self, commit: str) -> set[str]:
        return set(filter(is_test_module, await self.runner.mirror.list_tree_entries(commit)))

    def _select_cases(self, cases: Set[CaseId]) -> Selection | None:
        return None if WHOLE_CHECK in cases else Selection(cases=cases, limits_imports=self.limits_imports)


def _is_new_case(case: CaseResult, result: CheckResult) -> bool:
    """Return whether `case` adds to `result`: it is a test that `result` lacks, or a repetition that does not pass."""
    first_run_id = case.id._replace(duplicate_index=0, duplicate_count=1)
    is_passing_repetition = case.outcome is CaseOutcome.PASSED and first_run_id in result.cases_by_id
    return case.id not in result.cases_by_id and not is_passing_repetition
