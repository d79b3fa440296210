"""Runs a repository's setup, checks and linters on its base commit, and describes each in a Finding."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from frontdesk.app.admin.tool_versions import list_version_commands, read_tool_versions
from frontdesk.core.errors import FrontdeskError, InfrastructureError, SetupError
from frontdesk.core.findings import Finding
from frontdesk.core.settings.repos import CI_CHECK
from frontdesk.core.setup_proposals import SETUP_AGENT_ORIGIN, Assessment
from frontdesk.proof.base_settings import BaseConfiguration
from frontdesk.proof.check_runner import CheckRunner
from frontdesk.proof.check_selection import list_check_commands
from frontdesk.proof.environment.check_assessment import CaseCounts, CheckAssessment, assess_check
from frontdesk.proof.environment.command_assessment import (
    NO_CHECK,
    CommandAssessor,
    convert_check_assessment,
    convert_setup_error,
    format_lint_errors,
)
from frontdesk.proof.environment.prerequisites import find_missing_toolchain
from frontdesk.proof.lint.execution import run_lint_cached
from frontdesk.proof.path_kinds import REPO_SETTINGS_FILE
from frontdesk.utils.text import format_count

_MAX_OUTPUT_CHARACTERS = 1500
_FIX_BY_STEP = frozendict(
    {
        "Repository": "Check `url` and `base`, and that the desk's token may read it.",
        "Settings": "Fix the file on the base branch.",
        "Setup": "Set `setup`. A private registry needs `setup_env` and `setup_secrets`.",
        "Services": "Check `services`: each must stay running and become ready.",
    }
)


def build_error_finding(step: str, error: FrontdeskError, data: dict[str, Any] | None = None) -> Finding:
    output = error.output[-_MAX_OUTPUT_CHARACTERS:] if isinstance(error, InfrastructureError) else ""
    # An error about a toolchain names its own fix.
    has_own_fix = step == "Setup" and (not isinstance(error, SetupError) or find_missing_toolchain(error.output))
    fix = "" if has_own_fix else _FIX_BY_STEP.get(step, "")
    return Finding(step, False, f"{error}\n{output}".strip(), fix, data or {})


@dataclass
class CommandDiagnosis:
    """Passes the Findings about the commands of `assessor` to `add_finding`, and each slow step to `announce_step`."""

    assessor: CommandAssessor
    announce_step: Callable[[str], None]
    add_finding: Callable[[Finding], None]
    use_cache: bool

    @property
    def _base(self) -> BaseConfiguration:
        return self.assessor.setup_resolver.base

    async def run(self) -> Assessment:
        """Run every command, and return the first problem of the setup or a check."""
        repo, step = self._base.repo_settings, "Setup"
        data = self._describe_command("setup", repo.setup or "")
        try:
            runner = await self._run_setup()
            step, data = "Services" if repo.services else "Sandbox", {}
            await self._read_versions(runner)
            problem = await self._run_checks(runner)
            for command in list_check_commands(repo.lint):
                self.announce_step(f"Running the lint: {command}")
                self.add_finding(await self._run_lint(runner, command))
        except InfrastructureError as error:
            self.add_finding(build_error_finding(step, error, data))
            return convert_setup_error(error, is_explicit="setup" in self._base.explicit_keys)
        return problem

    async def _run_setup(self) -> CheckRunner:
        if not (command := self._base.repo_settings.setup):
            self.add_finding(Finding("Setup", True, "There is none.", data={"command": ""}))
            return await self.assessor.create_check_runner()
        self.announce_step(f"Running the setup: {command}")
        start_time = time.monotonic()
        runner = await self.assessor.create_check_runner()
        seconds, is_cached = round(time.monotonic() - start_time, 3), bool(runner.setup and runner.setup.is_cached)
        data = self._describe_command("setup", command) | {"seconds": seconds, "cached": is_cached}
        detail = f"`{command}` {'is cached' if is_cached else f'worked in {seconds:.1f} s'}.\nFrom {data['origin']}."
        self.add_finding(Finding("Setup", True, detail, data=data))
        return runner

    async def _read_versions(self, runner: CheckRunner) -> None:
        repo = self._base.repo_settings
        if commands := list_version_commands(self._base.files, [repo.setup or "", *list_check_commands(repo.check)]):
            self.announce_step("Reading tool versions in the sandbox")
            async with runner.open_clean_sandbox(self._base.commit) as sandbox:
                versions = await read_tool_versions(sandbox, commands)
            lines = (f"{program}: {version or 'not installed'}" for program, version in versions.items())
            self.add_finding(Finding("Tools", True, "\n".join(lines), data={"versions": versions}))

    async def _run_checks(self, runner: CheckRunner) -> Assessment:
        base = self._base
        is_explicit = "check" in base.explicit_keys
        if base.repo_settings.check == CI_CHECK:
            self.add_finding(Finding("Check", True, "The forge's CI is the check.", data={"command": CI_CHECK}))
            return Assessment()
        if not (commands := list_check_commands(base.repo_settings.check)):
            detail = base.detection_summary or "There is none, so a change will be unverified."
            self.add_finding(Finding("Check", False, detail, "Set `check`.", {"command": ""}))
            return Assessment() if is_explicit else NO_CHECK
        problems = []
        for command in commands:
            self.announce_step(f"Running the check: {command}")
            check = await assess_check(runner, command, use_cache=self.use_cache, mutate=not is_explicit)
            self.add_finding(self._build_check_finding(check))
            if check.problem:
                problems.append(convert_check_assessment(check, is_explicit=is_explicit))
        return problems[0] if problems else Assessment()

    def _build_check_finding(self, check: CheckAssessment) -> Finding:
        result = check.result
        data = self._describe_command("check", result.command) | {
            "exit_code": result.exit_code,
            "seconds": result.seconds,
            "tests": CaseCounts.from_result(result)._asdict() if result.report else None,
            "catches_broken_code": check.catches_broken_code,
            "missing": result.prerequisite.name if result.prerequisite else result.missing,
        }
        lines, fix = [check.problem or check.format_summary(), f"From {data['origin']}."], check.fix
        if check.catches_broken_code:
            lines[-1] += " It fails when the source files are broken."
        if check.problem and not result.passed:
            lines.append(result.output[-_MAX_OUTPUT_CHARACTERS:])
        elif result.prerequisite:
            lines.append(f"Some tests cannot run: {result.prerequisite.format_problem()}.")
            fix = result.prerequisite.format_fix()
        return Finding("Check", not check.problem, "\n".join(lines).strip(), fix, data)

    async def _run_lint(self, runner: CheckRunner, command: str) -> Finding:
        result = await run_lint_cached(runner, self._base.commit, command)
        data = self._describe_command("lint", command) | {"findings": len(result.findings), "errors": result.errors}
        origin = f"From {data['origin']}."
        if result.errors:
            detail = f"`{command}` cannot run completely.\n{origin}\n{format_lint_errors(result)}"
            return Finding("Lint", False, detail, "Install the linters in `setup`, or set `lint`.", data)
        summary = "passes."
        if result.findings:
            summary = f"has {format_count(len(result.findings), 'finding')} on the base. Only new ones count."
        return Finding("Lint", True, f"`{command}` {summary}\n{origin}", data=data)

    def _describe_command(self, key: str, command: str) -> dict[str, Any]:
        """Return `command`, which is in the setting `key`, and where it came from."""
        if key in self._base.proposed_keys:
            return {"command": command, "origin": SETUP_AGENT_ORIGIN}
        if key in self._base.explicit_keys:
            origin = REPO_SETTINGS_FILE if key in self._base.repo_file_keys else "the desk's settings"
            return {"command": command, "origin": origin}
        return {"command": command, "origin": self._base.origins.get(key, "the repository's files")}
