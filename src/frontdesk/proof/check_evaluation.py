"""Evaluates a check command: on the base, on the commit, and on each with the other's tests."""

import asyncio
import posixpath
from collections.abc import Coroutine, Mapping, Set
from copy import replace
from typing import Any

from msgspec import Struct, field

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.proofs import ApprovalRequirement, ReproductionStatus
from frontdesk.proof.changed_lines import ChangedLines, Coverage, merge_coverage
from frontdesk.proof.check_result import CheckResult, get_report_file
from frontdesk.proof.check_selection import is_single_runner
from frontdesk.proof.check_suite import CheckSuite
from frontdesk.proof.demonstration import Demonstration, TreeRun, compute_base_timeout
from frontdesk.proof.environment.prerequisites import MISSING_PROGRAM_FIX, reports_missing_resource
from frontdesk.proof.guard import ChangedTestGuard
from frontdesk.proof.path_kinds import is_test_module, is_test_path, list_referenced_paths
from frontdesk.proof.references import list_related_tests
from frontdesk.proof.regressions import Baseline, RegressionDetector, RunComparison
from frontdesk.proof.runners import CaseId, CaseOutcome, CaseResult, Selection

SLOW_SUITE_SECONDS = 5.0
"""A suite that takes longer is worth a separate run of the changed and related tests."""


class CheckEvaluation(Struct, frozen=True):
    """The outcome of evaluating a check command on a commit."""

    comparison: RunComparison
    infrastructure_error: str = ""
    """The reason why the check could not evaluate the change. Empty if it could."""
    approval_requirements: tuple[ApprovalRequirement, ...] = ()
    """The test changes without which the check fails."""
    reproduction: ReproductionStatus = "not_run"
    passed_tests: Set[CaseId] = frozenset()
    demonstrating_tests: Set[CaseId] = frozenset()
    has_new_passing_test: bool = False
    coverage: Coverage = frozendict()
    passing_coverage: Coverage = frozendict()
    """The part of `coverage` that is known to come from passing tests."""
    caveats: tuple[str, ...] = ()


class CheckEvaluator(Struct):
    """Evaluates the command of `suite` for the commit of `guard`."""

    suite: CheckSuite
    base_suite: CheckSuite
    """The same command with the base's own dependencies."""
    guard: ChangedTestGuard
    changed_lines: ChangedLines
    changed_paths: list[str]
    approved_fingerprints: Set[str]
    _partial_runs: list[RunComparison] = field(default_factory=list)
    _tasks: list[asyncio.Task[Any]] = field(default_factory=list)
    _full_runs: dict[str, asyncio.Task[CheckResult]] = field(default_factory=dict)

    async def evaluate_check(self) -> CheckEvaluation:
        """Compare the commit with the base test by test, and look for tests that demonstrate the change."""
        try:
            evaluation = await self._evaluate_commit()
        except* InfrastructureError as group:
            raise group.exceptions[0] from None
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
        if evaluation.comparison.failure and (error := await self._explain_missing_prerequisite(evaluation.comparison)):
            return replace(evaluation, infrastructure_error=error)
        return evaluation

    async def _evaluate_commit(self) -> CheckEvaluation:
        commit, added_files = self.guard.commit, self._list_added_test_file_requirements()
        guarded_commit = await self.guard.commit_with_base_tests(self.approved_fingerprints, added_files)
        baseline = await Baseline.load_cached(self.base_suite, self.guard.base)
        if baseline and baseline.result.report and baseline.result.seconds > SLOW_SUITE_SECONDS:
            partial, files = await self._run_related_tests(baseline)
            if partial and partial.failure:
                return CheckEvaluation(partial)
            if partial and guarded_commit != commit and self._covers_test_changes(partial):
                # The changed tests have run, so the only full run is the one with the base's tests.
                evaluation = await self._evaluate_guarded_commit(baseline, partial, guarded_commit, files)
                if evaluation:
                    return evaluation

        runs = [self._start_full_run(commit), self._start_full_run(guarded_commit)]
        if not baseline:
            # It has no cache lookup to await, so it is the first to get a checkout, which is therefore a new one.
            baseline_task = self._start_task(Baseline.from_new_run(self.base_suite, self.guard.base))
            await asyncio.wait(runs[:1], timeout=SLOW_SUITE_SECONDS)
            if not runs[0].done() and is_single_runner(self.suite.command):
                partial, _ = await self._run_related_tests(None)
                if partial and partial.failure:
                    return CheckEvaluation(partial)
            baseline = await baseline_task
        result = await runs[0]
        if error := self._explain_infrastructure_error(result, baseline.result):
            return CheckEvaluation(RunComparison(result, "cannot run"), infrastructure_error=error)
        main = await (await self._create_detector(baseline)).compare_full_run(result)
        if not main.failure and not main.result.passed and not main.result.passed_ids:
            # With no passing test, there is nothing beside which a failure could be excused.
            main = replace(main, failure=f"fails with exit code {result.exit_code}", known_failures=frozenset())
        if main.failure and _fails_without_passing_test(result) and _fails_without_passing_test(baseline.result):
            # Without this, a check that is broken on the base appears to be broken by the commit.
            main = replace(main, failure=f"{main.failure.rstrip('.')}, and fails on the base too")
        if main.failure:
            return CheckEvaluation(main)
        evaluation = await self._evaluate_guarded_commit(baseline, main, guarded_commit, None)
        assert evaluation
        return evaluation

    async def _evaluate_guarded_commit(
        self, baseline: Baseline, main: RunComparison, guarded_commit: str, partial_files: Set[str] | None
    ) -> CheckEvaluation | None:
        """Evaluate the commit with the base's tests, given `main`, which passed with the commit's own.

        If `main` covers only `partial_files` and the outcome depends on the other tests, return None.
        """
        new_tests_task = self._start_task(self._run_new_tests(main.result))
        guarded, added_files = main, self._list_added_test_file_requirements()
        if guarded_commit != self.guard.commit:
            guarded = await self._compare_guarded_commit(baseline, guarded_commit, added_files)
        is_approval_needed = _depends_on_test_changes(main, guarded, partial_files)
        if is_approval_needed and partial_files is not None:
            if failing_files := {case.file for case in guarded.regressed} - partial_files:
                partial = await self._run_test_files(baseline, failing_files, failing_files)
                return CheckEvaluation(partial) if partial.failure else None
            return None
        new_tests = await new_tests_task
        has_failed_test = guarded.result.report and guarded.result.report.get_ids(CaseOutcome.FAILED)
        if is_approval_needed and added_files and not has_failed_test and new_tests and not new_tests.result.passed:
            # A build or a coverage threshold may need the new files. They reproduce a bug, so they do not hide one.
            guarded_commit = await self.guard.commit_with_base_tests(self.approved_fingerprints)
            is_unchanged = guarded_commit == self.guard.commit
            guarded = main if is_unchanged else await self._compare_guarded_commit(baseline, guarded_commit, [])
            is_approval_needed = _depends_on_test_changes(main, guarded, None)
        if is_approval_needed:
            requirements = self.guard.list_approval_requirements(self.approved_fingerprints, include_additions=False)
            requirements = (
                requirements or self.guard.list_approval_requirements(self.approved_fingerprints) + added_files
            )
            reproduction = _get_reproduction_status(new_tests, baseline, is_confirmed=False)
            return CheckEvaluation(main, approval_requirements=tuple(requirements), reproduction=reproduction)

        demonstration = Demonstration(self.suite, baseline, self.changed_lines)
        after = TreeRun(self.guard.commit, main.result)
        await demonstration.add_existing_tests(TreeRun(guarded_commit, guarded.result), main.result, partial_files)
        is_reproduced = False
        if new_tests:
            is_reproduced = await demonstration.add_new_tests(new_tests, after)
            if self._select_new_tests(main.result) is None:
                is_reproduced |= await demonstration.add_whole_check(new_tests, after, verify_exit_code=True)
        if not self.guard.has_new_test_file and partial_files is None:
            await demonstration.add_whole_check(TreeRun(baseline.commit, baseline.result), after)

        comparisons = [main, guarded, *self._partial_runs]
        full_run = after if partial_files is None else TreeRun(guarded_commit, guarded.result)
        coverage = merge_coverage([main.result.coverage, full_run.result.coverage])
        needs_passing_coverage = not demonstration.tests and (main.result.failed_ids or full_run.result.failed_ids)
        return CheckEvaluation(
            RunComparison(
                full_run.result,
                known_failures=main.known_failures | guarded.known_failures,
                unstable=demonstration.unstable.union(*(comparison.unstable for comparison in comparisons)),
                is_flaky=demonstration.is_flaky or any(comparison.is_flaky for comparison in comparisons),
            ),
            reproduction=_get_reproduction_status(new_tests, baseline, is_confirmed=is_reproduced),
            passed_tests=main.result.passed_ids | full_run.result.passed_ids,
            demonstrating_tests=demonstration.tests,
            has_new_passing_test=bool(main.result.passed_ids - baseline.result.passed_ids),
            coverage=coverage,
            passing_coverage=await self._measure_passing_tests(full_run) if needs_passing_coverage else coverage,
            caveats=(
                *demonstration.caveats,
                *self._list_caveats(full_run.result, is_partial=partial_files is not None),
            ),
        )

    async def _run_related_tests(self, baseline: Baseline | None) -> tuple[RunComparison | None, set[str]]:
        """Run the changed and related test modules on the commit. Return the comparison and their report files."""
        mirror, commit = self.guard.mirror, self.guard.commit
        paths = await list_related_tests(mirror, commit, self.changed_paths, baseline.result if baseline else None)
        paths |= set(filter(is_test_module, self.guard.test_paths))
        if not paths:
            return None, set()
        if not baseline:
            result = await self.base_suite.run_selected(self.guard.base, Selection(files=paths))
            if not result.has_complete_report:
                return None, set()
            baseline = Baseline(self.base_suite, self.guard.base, result)
        elif baseline.result.reported_files.isdisjoint(self.suite.runner.base.files) and not any(
            map(baseline.result.reports_file, paths)
        ):
            return None, set()  # The runner does not identify tests by file, so it would run them all.
        files = set(map(get_report_file, paths))
        return await self._run_test_files(baseline, paths, files), files

    async def _run_test_files(self, baseline: Baseline, paths: Set[str], report_files: Set[str]) -> RunComparison:
        result = await self.suite.run_selected(self.guard.commit, Selection(files=paths), self.changed_lines.lines)
        comparison = await (await self._create_detector(baseline)).compare_partial_run(result, report_files)
        self._partial_runs.append(comparison)
        return comparison

    def _covers_test_changes(self, partial: RunComparison) -> bool:
        """Return whether `partial` ran everything that the changes to tests can affect."""
        result = partial.result
        return (
            not partial.is_inconclusive
            and (result.passed or is_single_runner(self.suite.command))
            and all(is_test_module(path) and result.reports_file(path) for path in self.guard.test_paths)
        )

    async def _compare_guarded_commit(
        self, baseline: Baseline, guarded_commit: str, excluded: list[ApprovalRequirement]
    ) -> RunComparison:
        run = self._start_full_run(guarded_commit)
        tests_commit = await self.guard.commit_with_approved_tests(self.approved_fingerprints, excluded)
        detector = RegressionDetector(self.suite, baseline, guarded_commit, tests_commit, self.changed_lines.lines)
        return await detector.compare_full_run(await run)

    async def _create_detector(self, baseline: Baseline) -> RegressionDetector:
        tests_commit = await self.guard.commit_with_base_source()
        return RegressionDetector(self.suite, baseline, self.guard.commit, tests_commit, self.changed_lines.lines)

    async def _run_new_tests(self, commit_result: CheckResult) -> TreeRun | None:
        """Run the new and edited tests on the base's source. Return None if there are none."""
        if not self.guard.new_test_paths:
            return None
        commit = await self.guard.commit_with_base_source()
        result = await self.base_suite.run_selected(
            commit, self._select_new_tests(commit_result), timeout_seconds=compute_base_timeout(commit_result)
        )
        return TreeRun(commit, result)

    def _select_new_tests(self, commit_result: CheckResult) -> Selection | None:
        """Return the files with new tests, or None if any is a fixture or has no results of its own."""
        paths = self.guard.new_test_paths
        return Selection(files=paths) if all(map(commit_result.reports_file, paths)) else None

    async def _measure_passing_tests(self, run: TreeRun) -> Coverage:
        """Return the coverage of `run` without its failing tests, or none if the runner cannot leave them out."""
        if not run.result.passed_ids or not any(file.covered for file in run.result.coverage.values()):
            return {}
        selection = Selection(cases=run.result.passed_ids)
        result = await self.suite.run_selected(run.commit, selection, self.changed_lines.lines)
        return {} if result.failed_ids else result.coverage

    def _explain_infrastructure_error(self, result: CheckResult, base_result: CheckResult) -> str:
        """Return why the check cannot run on the base either, or an empty string."""
        command = self.suite.command
        if result.cause and base_result.cause:
            return f"The check `{command}` did not finish: {result.cause.rstrip('.')}."
        if not result.missing or result.missing != base_result.missing:
            return ""
        name = posixpath.basename(result.missing).partition(".")[0]
        paths = [*self.suite.runner.base.files, *self.changed_paths]
        # One of the repository's own modules may be missing because of the bug.
        is_repository_module = any(f"/{name}/" in f"/{path}" or f"/{name}." in f"/{path}" for path in paths)
        if is_repository_module and name not in command and result.exit_code not in (126, 127):
            return ""
        message = f"{result.missing} is missing. {MISSING_PROGRAM_FIX}"
        if result.prerequisite:
            message = result.prerequisite.format_message()
        return f"The check `{command}` cannot start, even on the base: {message}"

    async def _explain_missing_prerequisite(self, comparison: RunComparison) -> str:
        """Return what the check lacks on the base too, if the commit has no other failure, or an empty string."""
        result = comparison.result
        if not (prerequisite := result.prerequisite):
            return ""
        suite, base = self.base_suite, self.guard.base
        base_result = (await Baseline.load_cached(suite, base) or await Baseline.from_new_run(suite, base)).result
        # Beside a passing test, the failures of the base are excused.
        cases = result.failed_ids - base_result.failed_ids if result.passed_ids else result.failed_ids

        def is_explained(case: CaseResult) -> bool:
            fails_to_load = case.outcome is CaseOutcome.LOAD_ERROR and case.id in base_result.failed_ids
            return fails_to_load or reports_missing_resource(case.message)

        if prerequisite != base_result.prerequisite or comparison.regressed & base_result.passed_ids:
            return ""
        if (result.passed_ids and not cases) or not all(is_explained(result.cases_by_id[case]) for case in cases):
            return ""
        return f"The check `{suite.command}` cannot run, even on the base: {prerequisite.format_message()}"

    def _list_caveats(self, result: CheckResult, *, is_partial: bool) -> list[str]:
        command = f"`{self.suite.command}`"
        conditions: Mapping[str, bool] = {
            f"{command} gives no per-test results, so a skipped test or an early exit would go unnoticed.": (
                result.report is None
            ),
            f"{command} also fails without its failing tests, as it does on the base.": result.later_step_fails,
            "The changed test files ran with the related tests, and not with the whole suite.": is_partial,
        }
        caveats = [caveat for caveat, applies in conditions.items() if applies]
        if result.prerequisite:
            caveats.append(f"Some tests cannot run: {result.prerequisite.format_message()}")
        return caveats

    def _list_added_test_file_requirements(self) -> list[ApprovalRequirement]:
        """List unapproved new test files that the command does not name, if the base has tests."""
        referenced_paths = list_referenced_paths([self.suite.command])
        added = [
            requirement
            for requirement in self.guard.list_new_file_requirements(self.approved_fingerprints)
            if requirement.path not in referenced_paths
        ]
        return added if added and any(map(is_test_path, self.suite.runner.base.files)) else []

    def _start_full_run(self, commit: str) -> asyncio.Task[CheckResult]:
        if commit not in self._full_runs:
            self._full_runs[commit] = self._start_task(self.suite.run_all_cached(commit, self.changed_lines.lines))
        return self._full_runs[commit]

    def _start_task[T](self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.append(task)
        return task


def _fails_without_passing_test(result: CheckResult) -> bool:
    return not (result.passed or result.passed_ids or result.cause)


def _depends_on_test_changes(main: RunComparison, guarded: RunComparison, partial_files: Set[str] | None) -> bool:
    """Return whether `guarded`, the run with the base's tests, has a failure that `main` does not have."""
    if guarded.failure or (partial_files is None and main.result.passed and not guarded.result.passed):
        return True
    # A test that fails only with the base's tests was rewritten, skipped or deleted by the commit.
    return any(
        partial_files is None or case.file in partial_files for case in guarded.known_failures - main.known_failures
    )


def _get_reproduction_status(
    new_tests: TreeRun | None, baseline: Baseline, *, is_confirmed: bool
) -> ReproductionStatus:
    if new_tests is None:
        return "no_new_test"
    result = new_tests.result
    if is_confirmed:
        return "reproduced"
    has_only_old_failures = result.has_complete_report and result.failed_ids <= baseline.result.failed_ids
    return "passes_on_base" if result.passed or has_only_old_failures else "not_run"
