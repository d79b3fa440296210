"""`frontdesk doctor`."""

import sys
from contextlib import closing
from typing import Annotated

import typer
lazy import msgspec
lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from frontdesk.cli.common import ConfigOption, JsonOption, echo, echo_wrapped, print_json, run_async
from frontdesk.cli.completion import complete_repository
from frontdesk.cli.layout import shorten_line
from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import redact_structure
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line
lazy from frontdesk.app.admin.doctor import run_diagnostics
lazy from frontdesk.app.admin.repo_check import diagnose_repository
lazy from frontdesk.app.api import open_default_desk
lazy from frontdesk.core.findings import Finding
lazy from frontdesk.core.setup_proposals import SetupAgentMode

commands = typer.Typer()


@commands.command("doctor")
def check_installation(
    repo: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|NAME",
            help="Also run this repository's setup and checks on its base.",
            autocompletion=complete_repository,
        ),
    ] = None,
    repo_only: Annotated[
        bool, typer.Option("--repo-only", help="With --repo: skip the checks of keys, models and Sources.")
    ] = False,
    rules_only: Annotated[
        bool,
        typer.Option("--rules-only", help="Like --repo-only, without the setup agent or its remembered commands."),
    ] = False,
    retry_agent: Annotated[
        bool, typer.Option("--retry-agent", help="With --repo: run the setup agent again, even if it failed recently.")
    ] = False,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Check keys, models, Sources, git and the sandbox, and say how to fix each. Exits 1 if anything is wrong."""
    if (repo_only or rules_only or retry_agent) and not repo:
        raise UsageError("--repo-only, --rules-only and --retry-agent need --repo.")
    if rules_only and retry_agent:
        raise UsageError("--rules-only and --retry-agent cannot be combined.")
    agent_mode: SetupAgentMode = "off" if rules_only else "force" if retry_agent else "auto"
    desk_context = open_default_desk(config)

    async def collect_findings() -> list[Finding]:
        async with desk_context as desk:
            with closing(_DiagnosticsDisplay(prints_findings=not json)) as display:
                if repo and (repo_only or rules_only):
                    return await diagnose_repository(
                        desk.runtime, repo, desk.get_git_credential, display, agent_mode=agent_mode
                    )
                return await run_diagnostics(desk, repo, display, agent_mode=agent_mode)

    findings = run_async(collect_findings())
    if json:
        print_json(redact_structure(msgspec.to_builtins(findings)))
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)


class _DiagnosticsDisplay:
    """Prints each Finding as it arrives, and the running step on standard error: on a terminal, with a timer."""

    def __init__(self, *, prints_findings: bool) -> None:
        self._prints_findings = prints_findings
        self._progress: Progress | None = None

    def __call__(self, item: Finding | str) -> None:
        if isinstance(item, str):
            self._show_step(format_single_line(redact(item), 200))
        elif self._prints_findings:
            self._print_finding(item)

    def close(self) -> None:
        if self._progress:
            self._progress.stop()

    def _show_step(self, description: str) -> None:
        if not sys.stderr.isatty():
            echo(f"...   {description}", err=True)
            return
        self.close()
        columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._progress.add_task(shorten_line(description, self._progress.console.width - 11))
        self._progress.start()

    def _print_finding(self, finding: Finding) -> None:
        self.close()
        detail = redact(finding.detail).replace("\n", "\n      ")
        echo_wrapped(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.subject}: {detail}", None if finding.ok else "red")
        if finding.fix:
            echo_wrapped(f"      {finding.fix}", "bold")
        if self._progress:
            self._progress.start()
