"""Measures on real repositories whether the commands that Frontdesk finds without settings are usable.

`--data DIR` holds `cases.jsonl`, with one `RepositoryCase` per line, and a clone of each at `DIR/OWNER+NAME`.
"""

import argparse
import asyncio
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from benchmarks.figures import Figure, print_figures
from frontdesk.app.admin.repo_check import diagnose_repository
from frontdesk.app.service.desk import open_desk
from frontdesk.core.findings import Finding
from frontdesk.core.home import Home
from frontdesk.git.mirror import Mirror
from frontdesk.git.repository import TreeEntry
from frontdesk.proof.base_settings import load_base_configuration
from frontdesk.proof.check_selection import list_check_commands
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.environment.check_assessment import CaseCounts
from frontdesk.proof.environment.command_assessment import CommandAssessor
from frontdesk.proof.lint.steps import list_lint_steps
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.runtime.runtime import open_runtime
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope
from frontdesk.workspace.remembered_commands import load_remembered_commands
from tests.support.repos import run_git

CASES_FILE = "cases.jsonl"
MIN_PASSING_PERCENT = 90
RULES_TARGET_PERCENT = 80
AGENT_TARGET_PERCENT = 95


class Mutation(msgspec.Struct):
    """An edit that breaks one function: the single occurrence of `old` in the file `path` becomes `new`."""

    path: str
    old: str
    new: str

    def apply_to(self, content):
        if (match_count := content.count(self.old.encode())) != 1:
            raise ValueError(f"{self.path} must contain {self.old!r} exactly once, but has it {match_count} times.")
        return content.replace(self.old.encode(), self.new.encode())


class RepositoryCase(msgspec.Struct):
    """A repository and its expected values, which are determined without Frontdesk."""

    name: str
    """OWNER/NAME."""
    commit: str
    mutation: Mutation
    test_count: int
    count_method: str
    passed_pattern: str = ""
    """For a check without per-test results: a regular expression whose group is a number of passed tests."""
    linters: dict[str, str] = {}
    """For each linter of the project's CI, a regular expression that matches the commands that run it."""


class CaseOutcome(msgspec.Struct):
    """The measurement of one repository."""

    name: str
    test_count: int
    findings: list[Finding]
    passed_count: int = 0
    failed_count: int = 0
    catches_mutation: bool = False
    linters: dict[str, str] = {}
    """For each linter of the case: "ran", "failed" or "undetected"."""
    seconds: float = 0

    @property
    def has_enough_passing_tests(self):
        total_count = max(self.test_count, self.passed_count + self.failed_count)
        return 100 * self.passed_count >= MIN_PASSING_PERCENT * total_count

    @property
    def is_usable(self):
        return self.has_enough_passing_tests and self.catches_mutation


def load_cases(data_directory):
    return msgspec.json.Decoder(RepositoryCase).decode_lines((data_directory / CASES_FILE).read_bytes())


def count_passed_tests(case, result):
    if result.report:
        return CaseCounts.from_result(result).passed
    return sum(map(int, re.findall(case.passed_pattern, result.output))) if case.passed_pattern else 0


def is_mutation_caught(base_result, mutant_result):
    """Return whether the mutant fails where the base passes. A timeout or another limit is no evidence."""
    if mutant_result.cause or mutant_result.passed:
        return False
    return base_result.passed or bool(mutant_result.failed_ids & base_result.passed_ids)


async def classify_linters(case, findings, read_file):
    """Return the status of each linter of `case`. One that is part of a passing check counts as run."""
    has_run_by_command = {}
    for finding in findings:
        command = finding.data.get("command", "")
        if finding.subject == "Check":
            has_run_by_command[command] = finding.data.get("exit_code") == 0
        elif finding.subject == "Lint":
            errors = finding.data["errors"]
            has_hook_error = any(name.startswith("hook ") for name in errors)
            has_run_by_command[command] = not errors
            for step in await list_lint_steps(command, read_file):
                has_run_by_command[step.text] = step.text not in errors and not has_hook_error
    statuses = {}
    for name, pattern in case.linters.items():
        matches = [has_run for command, has_run in has_run_by_command.items() if re.search(pattern, command)]
        statuses[name] = "ran" if any(matches) else "failed" if matches else "undetected"
    return statuses


async def measure_case(desk, case, data_directory, work_directory, *, use_agent):
    """Diagnose `case` as `doctor --repo` does, then run the resulting checks on its mutation."""
    runtime, directory_name = desk.runtime, case.name.replace("/", "+")
    clone = work_directory / "clones" / directory_name
    if not clone.exists():
        run_git(work_directory, "clone", "-q", "--no-checkout", str(data_directory / directory_name), str(clone))
    run_git(clone, "checkout", "-q", "-B", "measured", case.commit)
    mutant_content = case.mutation.apply_to((clone / case.mutation.path).read_bytes())
    start_time = time.monotonic()
    findings = await diagnose_repository(
        runtime, str(clone), desk.get_git_credential, agent_mode="auto" if use_agent else "off"
    )
    outcome = CaseOutcome(case.name, case.test_count, findings, seconds=round(time.monotonic() - start_time, 1))

    async def read_file(path):
        return (clone / path).read_bytes() if (clone / path).is_file() else None

    outcome.linters = await classify_linters(case, findings, read_file)
    if not any("exit_code" in finding.data for finding in findings):
        return outcome
    repo_settings = runtime.settings.resolve_repo_settings(str(clone), str(clone))
    mirror = Mirror(runtime.home, repo_settings.url, desk.get_git_credential)
    base = await load_base_configuration(mirror, case.commit, repo_settings)
    if use_agent:
        base = (await load_remembered_commands(runtime.store, mirror, base)).base
    runner = await CommandAssessor(
        SetupResolver(mirror, runtime.sandboxes, base),
        CheckoutPool(mirror, work_directory / "runs"),
        DatabaseKeyValueStore(runtime.store, Scope.CHECK_CACHE),
    ).create_check_runner()
    [oid] = await mirror.write_blobs([mutant_content])
    entry = TreeEntry(base.files[case.mutation.path].mode, oid)
    mutant_commit = await mirror.commit_with_entries(case.commit, {case.mutation.path: entry})
    for command in list_check_commands(base.repo_settings.check):
        result = await runner.get_cached_result(case.commit, command) or await runner.run_uncached(case.commit, command)
        outcome.passed_count += count_passed_tests(case, result)
        outcome.failed_count += len(result.failed_ids)
        if not outcome.catches_mutation and (result.passed or result.passed_ids):
            outcome.catches_mutation = is_mutation_caught(result, await runner.run_uncached(mutant_commit, command))
    return outcome


async def measure_cases(cases, data_directory, work_directory, agent_config=None):
    """Return an outcome for each of `cases`, by rules alone or with the models of the settings file `agent_config`.

    Outcomes are stored in `work_directory`, and a stored one is not measured again.
    """
    output_directory = work_directory / ("agent" if agent_config else "rules")
    output_directory.mkdir(parents=True, exist_ok=True)
    outcomes = []
    async with open_runtime(agent_config, Home(work_directory / "home")) as runtime, open_desk(runtime) as desk:
        for case in cases:
            path = output_directory / f"{case.name.replace('/', '+')}.json"
            if not path.exists():
                outcome = await measure_case(desk, case, data_directory, work_directory, use_agent=bool(agent_config))
                path.write_bytes(msgspec.json.encode(outcome))
            outcomes.append(msgspec.json.decode(path.read_bytes(), type=CaseOutcome))
            print(format_outcome(outcomes[-1]), flush=True)
    return outcomes


def format_outcome(outcome):
    return (
        f"{outcome.name}: {'usable' if outcome.is_usable else 'NOT usable'}, "
        f"{outcome.passed_count:,} of {outcome.test_count:,} tests pass, {outcome.failed_count:,} fail, "
        f"mutation {'caught' if outcome.catches_mutation else 'not caught'}, "
        f"linters {outcome.linters}, {outcome.seconds:.0f} s"
    )


def build_usable_figure(name, outcomes, target_percent):
    usable_count = sum(outcome.is_usable for outcome in outcomes)
    return Figure(
        name,
        f"{usable_count} of {len(outcomes)} ({usable_count / len(outcomes):.0%})",
        f"Usable means that at least {MIN_PASSING_PERCENT}% of the tests run and pass, and that the check fails when "
        "one function is broken.",
        target=f"at least {target_percent}%",
        is_met=100 * usable_count >= target_percent * len(outcomes),
    )


async def compute_figures(cases, data_directory, work_directory, agent_config=None):
    outcomes = await measure_cases(cases, data_directory, work_directory)
    statuses = [status for outcome in outcomes for status in outcome.linters.values()]
    figures = [
        build_usable_figure("Usable by rules alone", outcomes, RULES_TARGET_PERCENT),
        Figure(
            "Linters of the projects' CI",
            f"{len(statuses) - statuses.count('undetected')} of {len(statuses)} detected, {statuses.count('ran')} ran",
            "",
        ),
    ]
    if agent_config:
        usable_outcomes = [outcome for outcome in outcomes if outcome.is_usable]
        failed_cases = [case for case, outcome in zip(cases, outcomes, strict=True) if not outcome.is_usable]
        outcomes = usable_outcomes + await measure_cases(failed_cases, data_directory, work_directory, agent_config)
        figures.append(build_usable_figure("Usable with the setup agent", outcomes, AGENT_TARGET_PERCENT))
    return figures


def measure_figures(options):
    if not options.data_directory or not (options.data_directory / CASES_FILE).exists():
        print(f"Skipped: pass --data with a directory that has {CASES_FILE}.")
        return []
    cases = load_cases(options.data_directory)[: 1 if options.quick else None]
    with TemporaryDirectory(prefix="frontdesk-bench-") as directory:
        return asyncio.run(compute_figures(cases, options.data_directory.resolve(), Path(directory).resolve()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OWNER/NAME", help="default: every case")
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"the directory of {CASES_FILE} and the clones")
    parser.add_argument("--work", type=Path, metavar="DIR", help="keep outcomes in DIR, and resume from those in it")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a settings file with a model for the setup agent")
    arguments = parser.parse_args()
    if not arguments.data:
        print(f"Skipped: pass --data with a directory that has {CASES_FILE}.")
        return
    cases = load_cases(arguments.data)
    if unknown_names := set(arguments.names) - {case.name for case in cases}:
        parser.error(f"{CASES_FILE} has no case {', '.join(sorted(unknown_names))}")
    cases = [case for case in cases if case.name in arguments.names] or cases
    with TemporaryDirectory(prefix="frontdesk-bench-") as directory:
        work_directory = Path(arguments.work or directory).resolve()
        print_figures(asyncio.run(compute_figures(cases, arguments.data.resolve(), work_directory, arguments.config)))


if __name__ == "__main__":
    main()
