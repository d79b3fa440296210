"""Finds the tests that fail on the base and pass on the commit in every repetition."""

import asyncio
from collections.abc import Set
from copy import replace
from itertools import accumulate
from math import inf

from msgspec import Struct, field

from frontdesk.proof.changed_lines import ChangedLines
from frontdesk.proof.check_result import WHOLE_CHECK, CheckResult
from frontdesk.proof.check_selection import is_single_runner
from frontdesk.proof.check_suite import CheckSuite
from frontdesk.proof.regressions import Baseline
from frontdesk.proof.runners import CaseId, CaseOutcome, Selection
lazy from frontdesk.proof.environment.mutation import Mutator, list_mutable_sources

_MAX_REPEATED_TESTS = 20
_MIN_REPETITION_SECONDS = 1.0
_REPETITION_SHARE = 0.01
"""The share of the suite's duration that one repetition may take, unless a single test needs more."""
_MIN_BASE_TIMEOUT_SECONDS = 30
LARGE_SUITE_TEST_COUNT = 5_000
"""From this size, repetitions do not import the whole suite. A test that needs those imports is then unstable."""
_IMPORT_CAVEAT = (
    "On the base, the demonstrating tests cannot be loaded or crash. They show that the new code runs, and not that "
    "it is the code that the request asks for."
)


class TreeRun(Struct, frozen=True):
    """A commit and the result of a run on it."""

    commit: str
    result: CheckResult


class Demonstration(Struct):
    """Accumulates the demonstrating tests of one check."""

    suite: CheckSuite
    baseline: Baseline
    changed_lines: ChangedLines
    tests: set[CaseId] = field(default_factory=set)
    unstable: set[CaseId] = field(default_factory=set)
    """Tests whose result varied on either side."""
    is_flaky: bool = False
    """Whether a test that passed on the commit failed there in a repetition."""
    caveats: list[str] = field(default_factory=list)

    async def add_existing_tests(
        self, after: TreeRun, commit_result: CheckResult, partial_files: Set[str] | None
    ) -> None:
        """Add the base's failing tests that pass in `after`, which has the base's version of them.

        They must also pass in `commit_result`, which covers only `partial_files` unless that is None.
        """
        base = self.baseline.result
        candidates = {
            case
            for case in after.result.passed_ids | _find_repaired_hooks(base, after.result)
            if base.get_outcome(case) in (CaseOutcome.FAILED, CaseOutcome.LOAD_ERROR)
            and (commit_result.has_passed(case) or (partial_files is not None and case.file not in partial_files))
        }
        await self._confirm_candidates(self.baseline.commit, after, candidates)

    async def add_new_tests(self, before: TreeRun, after: TreeRun) -> bool:
        """Add the new and edited tests that fail in `before` and pass in `after`. Return whether there are any."""
        base = self.baseline.result
        candidates = {case for case in after.result.passed_ids - base.failed_ids if before.result.has_failed(case)}
        failing = candidates & before.result.failed_ids
        failing |= _find_repaired_hooks(before.result, after.result) - base.failed_ids
        if await self._confirm_candidates(before.commit, after, failing):
            return True
        # Any new name makes an import fail on the base, so such a test must at least call the changed code.
        unloadable = self._limit_candidates(after.result, candidates - failing - base.passed_ids)
        if self.tests or not unloadable or not self.changed_lines.has_function_lines:
            return False
        result = await self.suite.run_selected(after.commit, Selection(cases=unloadable), self.changed_lines.lines)
        if self.changed_lines.is_any_function_executed(result.coverage) is False:
            return False
        if is_confirmed := await self._confirm_candidates(before.commit, after, unloadable):
            self.caveats.append(_IMPORT_CAVEAT)
        return is_confirmed

    async def add_whole_check(self, before: TreeRun, after: TreeRun, *, verify_exit_code: bool = False) -> bool:
        """Add the check itself if it fails in `before` with no failing test, and passes in `after`.

        With `verify_exit_code`, an automatic check must also fail on wrong code. New tests may fail in `before` only
        because they do not compile, and a check that ignores its tests' exit code passes whenever they do.
        """
        if self.tests or self.is_flaky or before.result.passed or before.result.failed_ids:
            return False
        # A runner that has an adapter and reports nothing has exited before its tests.
        has_exited_early = not after.result.report and is_single_runner(self.suite.command)
        if not after.result.passed or after.result.ran_no_test or has_exited_early:
            return False
        if verify_exit_code and await self._passes_on_wrong_code(after):
            self.caveats.append(f"`{self.suite.command}` also passes when the source files' operators are wrong.")
            return False
        return await self._confirm_candidates(before.commit, after, {WHOLE_CHECK})

    async def _passes_on_wrong_code(self, run: TreeRun) -> bool:
        """Return whether a check that no person chose, and that has no report, passes on every mutant of `run`."""
        runner = self.suite.runner
        if run.result.report or "check" in runner.base.explicit_keys:
            return False
        sources = list_mutable_sources(await runner.mirror.list_tree_entries(run.commit), [self.suite.command])
        mutants = await Mutator(runner.mirror, run.commit, sources).create_operator_mutants()
        for commit in mutants:
            result = await self.suite.run_selected(commit, None, timeout_seconds=compute_base_timeout(run.result))
            if not result.passed:
                return False
        return bool(mutants)

    async def _confirm_candidates(self, base_commit: str, after: TreeRun, candidates: Set[CaseId]) -> bool:
        if not (candidates := self._limit_candidates(after.result, candidates)):
            return False
        timeout_seconds = compute_base_timeout(after.result)
        is_large = len(self.baseline.result.cases_by_id) >= LARGE_SUITE_TEST_COUNT
        base_suite, suite = (replace(item, limits_imports=is_large) for item in (self.baseline.suite, self.suite))
        async with asyncio.TaskGroup() as group:
            base_task = group.create_task(
                base_suite.repeat_cases(
                    base_commit, candidates, CheckResult.has_failed, timeout_seconds=timeout_seconds
                )
            )
            commit_task = group.create_task(suite.repeat_cases(after.commit, candidates, CheckResult.has_passed))
        failing, passing = base_task.result().consistent_cases, commit_task.result().consistent_cases
        self.tests |= failing & passing
        self.unstable |= candidates - (failing & passing)
        self.is_flaky |= passing != candidates
        return bool(failing & passing)

    def _limit_candidates(self, result: CheckResult, candidates: Set[CaseId]) -> set[CaseId]:
        """Return the fastest `candidates`, so that their repetitions add little to the suite's duration."""
        if WHOLE_CHECK in candidates:
            return {WHOLE_CHECK}
        # A repaired hook has no result of its own. It comes last, because its whole file is repeated.
        durations = ((result.cases_by_id[case].seconds if case.name else inf, case) for case in candidates)
        fastest = sorted(durations)[:_MAX_REPEATED_TESTS]
        budget_seconds = max(_MIN_REPETITION_SECONDS, _REPETITION_SHARE * self.baseline.result.seconds)
        count = sum(total <= budget_seconds for total in accumulate(seconds for seconds, _ in fastest))
        return {case for _, case in fastest[: max(count, 1)]}


def _find_repaired_hooks(before: CheckResult, after: CheckResult) -> set[CaseId]:
    """Return the failures outside any test in `before`, whose file has passing tests and no failure in `after`."""
    hooks = {case for case in before.failed_ids if not case.name and before.get_outcome(case) is CaseOutcome.FAILED}
    files = {case.file for case in after.passed_ids} - {case.file for case in after.failed_ids} if hooks else set()
    return {case for case in hooks if case.file and case.file in files}


def compute_base_timeout(commit_result: CheckResult) -> float:
    """Return the timeout for tests on the base that took `commit_result.seconds` on the commit."""
    # If the bug is a hang, its test hangs on the base. A Proof does not wait for the full check timeout.
    return _MIN_BASE_TIMEOUT_SECONDS + 3 * commit_result.seconds
