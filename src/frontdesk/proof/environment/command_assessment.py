"""Runs a repository's setup, checks and linters on its base commit, to assess them or to accept a proposal."""

from copy import replace
from dataclasses import dataclass

from frontdesk.core.errors import InfrastructureError, SetupError
from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.setup_proposals import Assessment
from frontdesk.git.command import format_name_list
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.check_selection import list_check_commands
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.environment.check_assessment import (
    CheckAssessment,
    assess_check,
    list_omitted_test_files,
    summarize_failures,
)
from frontdesk.proof.environment.mutation import Mutator, list_mutable_sources
from frontdesk.proof.environment.prerequisites import find_missing_toolchain
from frontdesk.proof.lint.execution import LintResult, run_lint_cached
from frontdesk.proof.setup_resolver import SetupResolver

_OUTPUT_TAIL_CHARACTERS = 1_200
NO_CHECK = Assessment("No check was detected.", needs_agent=True)


@dataclass(frozen=True)
class CommandAssessor:
    """Assesses the commands in the base configuration of `setup_resolver`."""

    setup_resolver: SetupResolver
    checkout_pool: CheckoutPool
    result_cache: KeyValueStore

    async def create_check_runner(self) -> CheckRunner:
        """Return a runner with the base's setup. Raise `InfrastructureError` if the setup fails."""
        resolver = self.setup_resolver
        setup = await resolver.resolve_setup(resolver.base.commit)
        return CheckRunner(resolver.sandboxes, resolver.base, setup, self.checkout_pool, self.result_cache)

    async def assess_commands(self) -> Assessment:
        """Return the first problem of the setup or a check. Stored results are reused."""
        base = self.setup_resolver.base
        is_explicit = "check" in base.explicit_keys
        commands = list_check_commands(base.repo_settings.check)
        try:
            runner = await self.create_check_runner()
            for command in commands:
                check = await assess_check(runner, command, use_cache=True, mutate=not is_explicit)
                if check.problem:
                    return convert_check_assessment(check, is_explicit=is_explicit)
        except InfrastructureError as error:
            return convert_setup_error(error, is_explicit="setup" in base.explicit_keys)
        return Assessment() if commands or is_explicit else NO_CHECK

    async def find_missing_prerequisite(self) -> str:
        """Return what most tests of a check lack on the base, with its fix, or an empty string."""
        runner = await self.create_check_runner()
        for command in list_check_commands(runner.base.repo_settings.check):
            check = await assess_check(runner, command, use_cache=True, mutate=False)
            if check.problem and (prerequisite := check.result.prerequisite):
                return f"The check `{command}` cannot run, even on the base: {prerequisite.format_message()}"
        return ""

    async def validate_commands(self, min_passed_count: int = 0) -> Assessment:
        """Return why the commands cannot be accepted from the setup agent, after running them in clean sandboxes.

        `min_passed_count` is the number of tests that pass with the commands that these would replace.
        """
        base = self.setup_resolver.base
        is_explicit = "check" in base.explicit_keys
        if not (commands := list_check_commands(base.repo_settings.check)):
            return Assessment("`check` is empty.", needs_agent=True)
        try:
            runner = await self.create_check_runner()
            checks = []
            for command in commands:
                check = await assess_check(runner, command, use_cache=False, mutate=not is_explicit)
                if check.problem:
                    return convert_check_assessment(check, is_explicit=False)
                if not is_explicit and (problem := _find_missing_evidence(check, runner)):
                    return Assessment(problem, needs_agent=True)
                checks.append(check)
            passed_count = sum(len(check.result.passed_ids) for check in checks)
            if passed_count < min_passed_count and all(check.result.report for check in checks):
                problem = (
                    f"Only {passed_count:,} tests pass, and {min_passed_count:,} passed with the earlier commands."
                )
                return Assessment(problem, needs_agent=True)
            for command in () if "lint" in base.explicit_keys else list_check_commands(base.repo_settings.lint):
                if rejection := await _validate_lint(runner, command):
                    return rejection
        except InfrastructureError as error:
            assessment = convert_setup_error(error, is_explicit=False)
            may_be_proposed_service = "services" in base.proposed_keys and not base.toolchain_error
            return replace(assessment, needs_agent=assessment.needs_agent or may_be_proposed_service)
        return Assessment(passed_count=passed_count, summary=" ".join(check.format_summary() for check in checks))


def convert_check_assessment(check: CheckAssessment, *, is_explicit: bool) -> Assessment:
    """Return the Assessment of commands whose `check` has a problem. The agent never replaces an explicit check."""
    result = check.result
    shows_no_failure = result.passed and not result.failed_ids
    output = "" if shows_no_failure and not result.ran_no_test else result.output
    if failures := summarize_failures(result):
        # The tracebacks of many tests repeat a few causes.
        output = f"Failures:\n{failures}\nThe end of the output:\n{output[-_OUTPUT_TAIL_CHARACTERS:]}"
    return Assessment(
        check.problem,
        output,
        needs_agent=check.needs_agent and not is_explicit,
        # The passing tests of a check that cannot fail are no standard for its replacement.
        passed_count=0 if check.catches_broken_code is False else len(result.passed_ids),
    )


def convert_setup_error(error: InfrastructureError, *, is_explicit: bool) -> Assessment:
    """Return the Assessment of commands whose setup or service failed with `error`."""
    is_setup_error = isinstance(error, SetupError)
    assessment = Assessment(
        str(error),
        error.output,
        needs_agent=is_setup_error and not is_explicit,
        failed_step="setup" if is_setup_error else "sandbox",
    )
    if find_missing_toolchain(error.output):
        return replace(assessment, needs_agent=False)
    return assessment


def _find_missing_evidence(check: CheckAssessment, runner: CheckRunner) -> str:
    """Return why a check without a visible problem is still not known to test the repository, or an empty string."""
    command = f"`{check.result.command}`"
    if not check.catches_broken_code:
        return f"{command} cannot be shown to fail on broken code: no source file could be broken for it."
    if check.result.passed and check.result.failed_ids:
        return f"{command} exits with 0 when its tests fail."
    if omitted_files := list_omitted_test_files(check.result, runner.base.files):
        return f"{command} has no passing test in most test files: {format_name_list(omitted_files)}."
    return ""


async def _validate_lint(runner: CheckRunner, command: str) -> Assessment | None:
    """Return why the lint `command` is unusable, or None. Findings on the base are allowed."""
    result = await run_lint_cached(runner, runner.base.commit, command)
    if result.errors:
        return Assessment(f"The lint `{command}` cannot run.", format_lint_errors(result), needs_agent=True)
    mutator = Mutator(runner.mirror, runner.base.commit, list_mutable_sources(runner.base.files, [command]))
    mutant = await run_lint_cached(runner, await mutator.commit_invalid_sources(), command)
    if not mutant.errors and mutant.findings == result.findings:
        problem = f"The lint `{command}` gives the same result when every source file is invalid."
        return Assessment(problem, needs_agent=True)
    return None


def format_lint_errors(result: LintResult) -> str:
    return "\n".join(f"{step}: {reason}" for step, reason in result.errors.items())
