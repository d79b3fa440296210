"""Compares a run of a check with the base's, test by test."""

from collections import Counter
from collections.abc import Mapping, Set
from copy import replace

from msgspec import Struct, field, structs

from frontdesk.git.command import format_name_list
from frontdesk.proof.check_result import CheckResult, is_reported_only_on_failure
from frontdesk.proof.check_suite import REQUIRED_RUN_COUNT, CheckSuite
from frontdesk.proof.runners import CaseId, CaseOutcome, Selection

_MAX_DESCRIBED_TESTS = 10
_MAX_MESSAGE_CHARACTERS = 200


class RunComparison(Struct, frozen=True):
    """A run's `result`, and how it differs from the base's."""

    result: CheckResult
    failure: str = ""
    """The predicate of a sentence about the command, if it does not pass. Empty if it does."""
    detail: str = ""
    """The explanation of `failure` for the Worker."""
    regressed: Set[CaseId] = frozenset()
    known_failures: Set[CaseId] = frozenset()
    """Tests that do not pass, and that fail on the base in every run."""
    unstable: Set[CaseId] = frozenset()
    is_flaky: bool = False
    """Whether something that is reliable on the base failed, and then passed."""
    is_inconclusive: bool = False
    """Whether a partial run failed in a way that only a full run can attribute."""


class Baseline(Struct):
    """The results of the base `commit` under its own dependencies, which `suite` has."""

    suite: CheckSuite
    commit: str
    result: CheckResult
    is_cached: bool = False
    _confirmed_failures: set[CaseId] = field(default_factory=set)

    @classmethod
    async def load_cached(cls, suite: CheckSuite, commit: str) -> Baseline | None:
        result = await suite.runner.get_cached_result(commit, suite.command)
        return cls(suite, commit, result, is_cached=True) if result else None

    @classmethod
    async def from_new_run(cls, suite: CheckSuite, commit: str) -> Baseline:
        """Run every test on `commit`, and cache the result if each failure in it can be checked again by itself."""
        result = await suite.run_all(commit)
        is_reusable = result.passed or (result.has_complete_report and result.failed_ids and not result.cause)
        if is_reusable and not result.later_step_fails:
            await suite.runner.store_result(commit, result)
        return cls(suite, commit, result)

    async def refresh_result(self) -> None:
        await self.suite.runner.delete_cached_result(self.commit, self.suite.command)
        self.result, self.is_cached = (await self.from_new_run(self.suite, self.commit)).result, False

    async def confirm_failures(self, cases: Set[CaseId]) -> set[CaseId]:
        """Return those of `cases` that fail on the base now, and in every repetition."""
        if pending := set(cases) - self._confirmed_failures:
            # A stored failure may have had an external cause, so even a stable one runs once more.
            is_stable = pending <= self.result.stable_failures
            run_count = 1 if is_stable else REQUIRED_RUN_COUNT - 1
            stable, _ = await self.suite.repeat_cases(self.commit, pending, CheckResult.has_failed, run_count)
            self._confirmed_failures |= stable
            cached = None if is_stable else await self.suite.runner.get_cached_result(self.commit, self.suite.command)
            if cached and stable == pending:
                updated = structs.replace(cached, stable_failures=cached.stable_failures | stable)
                await self.suite.runner.store_result(self.commit, updated)
        return self._confirmed_failures.intersection(cases)


class RegressionDetector(Struct, frozen=True):
    """Compares runs of `commit` with `baseline`."""

    suite: CheckSuite
    baseline: Baseline
    commit: str
    tests_commit: str
    """The base's source with the tests of `commit`. It shows which tests those changes remove or skip."""
    coverage_lines: Mapping[str, tuple[int, ...]]

    async def compare_full_run(self, result: CheckResult) -> RunComparison:
        """Compare `result`, a run of every test. A failure counts only if it recurs."""
        if not (comparison := await self._check_whole_run(result)):
            return await self._compare_cases(result, None)
        if result.cause:
            return comparison
        retry = await self.suite.run_all(self.commit, self.coverage_lines)
        return await self._check_whole_run(retry) or replace(await self._compare_cases(retry, None), is_flaky=True)

    async def compare_partial_run(self, result: CheckResult, files: Set[str]) -> RunComparison:
        """Compare `result`, a run of the tests whose `CaseId.file` is in `files`."""
        if result.cause and not self.baseline.result.cause:
            return _describe_exceeded_limit(result)
        if not result.has_complete_report or not (result.passed or result.failed_ids):
            return RunComparison(result, is_inconclusive=True)
        return await self._compare_cases(result, files)

    async def _check_whole_run(self, result: CheckResult) -> RunComparison | None:
        """Return a failure if `result` has one that its per-test results do not explain."""
        base = self.baseline.result
        if result.cause:
            return _describe_exceeded_limit(result)
        if not result.passed and not result.failed_ids:
            return RunComparison(result, f"fails with exit code {result.exit_code}")
        if result.later_step_fails and not base.later_step_fails:
            return RunComparison(result, "fails in a step after its tests")
        if (result.failed_ids and not result.passed) or result.has_complete_report:
            return None
        if not base.cases_by_id or (base.passed and not base.has_complete_report):
            return None
        if self.tests_commit != self.baseline.commit:
            changed = await self.baseline.suite.run_selected(self.tests_commit, None)
            if changed.passed and not changed.has_complete_report:
                return None
        detail = result.report.incomplete_reason if result.report else "No test runner reported a result."
        return RunComparison(
            result, "ends without running all its tests", detail, regressed=base.passed_ids - result.passed_ids
        )

    async def _compare_cases(self, result: CheckResult, files: Set[str] | None) -> RunComparison:
        base = self.baseline.result
        suspects = result.failed_ids | {
            case
            for case in base.passed_ids | base.failed_ids
            if (files is None or case.file in files)
            and not is_reported_only_on_failure(case)
            and result.has_not_passed(case)
        }
        suspects -= await self._find_removed_tests(result, suspects)
        known_failures = await self.baseline.confirm_failures(suspects & base.failed_ids)
        suspects -= known_failures
        if not suspects:
            return RunComparison(result, known_failures=known_failures)

        flaky_on_base = suspects & base.failed_ids
        is_outdated = bool(flaky_on_base)
        renamed = _find_possibly_renamed_tests(base, result, suspects)
        if (expected := suspects & base.passed_ids) and (self.baseline.is_cached or renamed):
            recheck = await self.baseline.suite.run_selected(self.baseline.commit, Selection(cases=expected))
            if recheck.has_complete_report:
                # A name with a timestamp or a random parameter does not recur on the base either.
                suspects -= {case for case in renamed if recheck.get_outcome(case) is None}
            is_outdated |= any(map(recheck.has_not_passed, expected & suspects))
        if is_outdated and self.baseline.is_cached:
            if files is not None:
                return RunComparison(result, is_inconclusive=True)
            await self.baseline.refresh_result()
            return await self._compare_cases(result, files)
        if not suspects:
            return RunComparison(result, known_failures=known_failures)

        run_count = REQUIRED_RUN_COUNT - 1 if flaky_on_base else 1
        failing, retry = await self.suite.repeat_cases(self.commit, suspects, CheckResult.has_not_passed, run_count)
        comparison = RunComparison(result, known_failures=known_failures, unstable=suspects - failing)
        if not failing:
            return replace(comparison, is_flaky=bool(suspects - flaky_on_base))
        # The output of the repetition has only the failing tests.
        return replace(
            comparison,
            result=structs.replace(result, output=retry.output) if retry.failed_ids else result,
            failure=f"does not pass {format_name_list([str(case) for case in sorted(failing)], 3)}",
            detail=_describe_tests(result, failing),
            regressed=failing & (base.passed_ids | flaky_on_base),
        )

    async def _find_removed_tests(self, result: CheckResult, suspects: Set[CaseId]) -> set[CaseId]:
        """Return the `suspects` that did not run because of changes to the tests, as opposed to the source."""
        not_run = {case for case in suspects if result.get_outcome(case) in (None, CaseOutcome.SKIPPED)}
        if not not_run or self.tests_commit == self.baseline.commit:
            return set()
        changed = await self.baseline.suite.run_selected(self.tests_commit, Selection(cases=not_run))
        return {case for case in not_run if changed.get_outcome(case) not in (CaseOutcome.PASSED, CaseOutcome.FAILED)}


def _describe_exceeded_limit(result: CheckResult) -> RunComparison:
    return RunComparison(
        result, "does not finish", f"{result.cause.rstrip('.')}. On the base, it stays within that limit."
    )


def _find_possibly_renamed_tests(base: CheckResult, result: CheckResult, suspects: Set[CaseId]) -> set[CaseId]:
    """Return the missing `suspects` whose file has at least as many passing tests in `result` as in `base`."""
    base_counts, counts = (Counter(case.file for case in run.passed_ids) for run in (base, result))
    return {
        case
        for case in suspects & base.passed_ids
        if result.get_outcome(case) is None and counts[case.file] >= base_counts[case.file]
    }


def _describe_tests(result: CheckResult, cases: Set[CaseId]) -> str:
    lines = []
    # A file that cannot be loaded comes first, because it explains the tests that are absent.
    for case_id in sorted(cases, key=lambda case: (case not in result.failed_ids, case))[:_MAX_DESCRIBED_TESTS]:
        if case_id in result.failed_ids:
            message = " ".join(result.cases_by_id[case_id].message.split())[:_MAX_MESSAGE_CHARACTERS]
            lines.append(f"{case_id} fails: {message}")
        else:
            status = "is skipped" if result.get_outcome(case_id) is CaseOutcome.SKIPPED else "does not run"
            lines.append(f"{case_id} passes on the base, and now {status}.")
    return "\n".join(lines)
