"""Diagnoses a repository on its base commit, and runs the setup agent if its automatic commands do not work."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from frontdesk.app.admin.command_check import CommandDiagnosis, build_error_finding
from frontdesk.core.errors import FrontdeskError, UsageError, format_suggestion
from frontdesk.core.events.execution import ModelCalled
from frontdesk.core.findings import DiagnosticsListener, Finding
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.setup_proposals import Assessment, SetupAgentMode, format_settings_file
from frontdesk.execution.scratch import InMemoryJournal, build_scratch_mandate
from frontdesk.execution.setup_discovery import DiscoveryResult, SetupDiscovery
from frontdesk.git import lfs
from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.local_checkout import inspect_checkout
from frontdesk.git.mirror import CredentialProvider, Mirror
from frontdesk.models.daily_cap import TicketlessMeter
from frontdesk.proof.base_settings import BaseConfiguration, load_base_configuration
from frontdesk.proof.check_runner import open_commit_sandbox
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.proof.environment.command_assessment import CommandAssessor
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.runtime.locks import build_scratch_path
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope
from frontdesk.utils.text import format_cost, format_count
from frontdesk.workspace.remembered_commands import RememberedCommands, load_remembered_commands
from frontdesk.workspace.repository_setup import RepositorySetup
lazy from frontdesk.app.admin.preview_check import diagnose_preview
lazy from frontdesk.runtime.runtime import Runtime

_AGENT_SUBJECT = "Setup agent"


async def diagnose_repository(
    runtime: Runtime,
    name: str,
    credential: CredentialProvider,
    notify: DiagnosticsListener = lambda _: None,
    *,
    agent_mode: SetupAgentMode = "auto",
) -> list[Finding]:
    """Return the Findings for `name`, a configured repository or a directory. Stops at the first error."""
    repo = runtime.settings.repos.get(name)
    if repo is None:
        try:
            url = str((await inspect_checkout(name)).root)
        except UsageError as error:
            hint = format_suggestion(name, runtime.settings.repos)
            raise UsageError(f"The settings have no repository {name!r}{hint}, and {error}") from None
        repo = runtime.settings.resolve_repo_settings(name, url)
    scratch_directory = build_scratch_path(runtime.home, runtime.owner, "doctor")
    diagnosis = _RepositoryDiagnosis(runtime, Mirror(runtime.home, repo.url, credential), scratch_directory, notify)
    try:
        await diagnosis.run(repo, agent_mode)
        await diagnosis.check_preview()
    except FrontdeskError as error:
        diagnosis.add_finding(build_error_finding(diagnosis.step, error))
    finally:
        await asyncio.to_thread(remove_tree, scratch_directory)
    return diagnosis.findings


@dataclass
class _RepositoryDiagnosis:
    """One run of the steps. `step` is the subject to which an error belongs."""

    runtime: Runtime
    mirror: Mirror
    scratch_directory: Path
    notify: DiagnosticsListener
    step: str = "Repository"
    findings: list[Finding] = field(default_factory=list)
    effective_base: BaseConfiguration | None = None
    """The configuration whose commands were diagnosed last."""

    def add_finding(self, finding: Finding) -> None:
        self.findings.append(finding)
        self.notify(finding)

    async def run(self, configured_settings: RepoSettings, agent_mode: SetupAgentMode) -> None:
        base = await self._load_base(configured_settings)
        remembered = RememberedCommands(base)
        if agent_mode != "off":
            remembered = await load_remembered_commands(self.runtime.store, self.mirror, base)
        repository = RepositorySetup(self.runtime, self.mirror, remembered, base.commit)
        if agent_mode == "off" or not repository.can_use_agent:
            await self._diagnose_commands(remembered.base, self.add_finding)
            return
        # These Findings are final only if the agent does not replace the commands.
        findings: list[Finding] = []
        problem = await self._diagnose_commands(remembered.base, findings.append)
        agent_finding = None
        if problem.needs_agent or remembered.is_stale:
            agent_finding = await self._run_agent(repository, problem, force=agent_mode == "force")
        if repository.remembered.settings != remembered.settings:
            await self._diagnose_commands(repository.remembered.base, self.add_finding, is_validated=True)
        else:
            for finding in findings:
                self.add_finding(finding)
        if agent_finding is None and repository.remembered.settings:
            agent_finding = _build_agent_finding(DiscoveryResult("unchanged"), repository.remembered)
        if agent_finding:
            self.add_finding(agent_finding)

    async def check_preview(self) -> None:
        """Capture the pages in `preview` on the base, unless that setting is absent or the setup has failed."""
        base, sandboxes = self.effective_base, self.runtime.sandboxes
        if not (base and base.repo_settings.preview) or any(
            finding.subject == "Setup" and not finding.ok for finding in self.findings
        ):
            return
        self.step = "Preview"
        self.notify("Taking screenshots of the web app")
        setup = await SetupResolver(self.mirror, sandboxes, base).resolve_setup(base.commit, ())
        checkout_pool = CheckoutPool(self.mirror, self.scratch_directory)
        sandbox_manager = open_commit_sandbox(checkout_pool, sandboxes, base, setup, base.commit)
        self.add_finding(await diagnose_preview(sandbox_manager, base.repo_settings))

    async def _load_base(self, configured_settings: RepoSettings) -> BaseConfiguration:
        mirror = self.mirror
        self.notify("Fetching the repository")
        ref = f"refs/heads/{configured_settings.base}" if configured_settings.base else "HEAD"
        commit = (await mirror.fetch([ref]))[ref]
        self.add_finding(Finding("Repository", True, f"{mirror.url} at {commit[:12]}", data={"commit": commit}))
        self.step = "Settings"
        base = await load_base_configuration(mirror, commit, configured_settings)
        if await lfs.uses_lfs(mirror, base.files):
            detail = f"{lfs.LFS_UNSUPPORTED_MESSAGE}: such files are only pointers, and cannot be changed."
            self.add_finding(Finding("Git LFS", True, detail))
        self.step = "Sandbox"
        await self.runtime.sandboxes.verify_backend(base.repo_settings)
        if ".gitmodules" in base.files:
            checkout = await check_out_commit(mirror, self.scratch_directory / "whole", commit, trusted_commit=commit)
            for warning in checkout.submodule_warnings:
                self.add_finding(Finding("Submodule", False, warning, "Give the desk's token read access to it."))
        return base

    async def _diagnose_commands(
        self, base: BaseConfiguration, add_finding: Callable[[Finding], None], *, is_validated: bool = False
    ) -> Assessment:
        self.effective_base = base
        checkout_pool = CheckoutPool(self.mirror, self.scratch_directory)
        assessor = CommandAssessor(
            SetupResolver(self.mirror, self.runtime.sandboxes, base),
            checkout_pool,
            DatabaseKeyValueStore(self.runtime.store, Scope.CHECK_CACHE),
        )
        async with checkout_pool.enable_reuse(len(base.files)):
            # Someone may have fixed the machine since a result was cached, unless the validation has just stored it.
            return await CommandDiagnosis(assessor, self.notify, add_finding, use_cache=is_validated).run()

    async def _run_agent(self, repository: RepositorySetup, problem: Assessment, *, force: bool) -> Finding | None:
        """Return the Finding about the agent's run, or None if it was not needed."""
        runtime = self.runtime
        journal = InMemoryJournal.from_mandate(
            build_scratch_mandate(runtime.settings, "setup"), TicketlessMeter(runtime.store, "setup")
        )

        async def log_notice(text: str) -> None:
            self.notify(text)

        def report_step() -> None:
            self.notify(f"Setup agent, step {journal.ticket.spent.steps}: {journal.ticket.latest}")

        discovery = SetupDiscovery(runtime, repository, journal, log_notice, on_step=report_step)
        try:
            result = await discovery.repair_commands(problem, force=force)
        except FrontdeskError as error:
            fix = "Configure a model, or set `setup` and `check` yourself."
            return Finding(_AGENT_SUBJECT, False, f"It cannot run. {error}", fix, {"status": "unavailable"})
        if result.status == "unchanged":
            return None
        call_count = len(await journal.list_events(ModelCalled))
        return _build_agent_finding(result, repository.remembered, call_count, journal.ticket.spent.known_cost)


def _build_agent_finding(
    result: DiscoveryResult, remembered: RememberedCommands, step_count: int = 0, cost: float | None = 0.0
) -> Finding:
    data: dict[str, object] = {"status": result.status, "steps": step_count, "cost": cost}
    usage = f"{format_count(step_count, 'step')}, cost {format_cost(cost)}"
    if result.status in ("failed", "failed_before"):
        detail = f"It found no working commands ({usage if step_count else 'in an earlier run'}). {result.detail}"
        return Finding(_AGENT_SUBJECT, False, detail, "Set `setup` and `check`, or run with --retry-agent.", data)
    toml = format_settings_file(remembered.settings)
    if result.status == "accepted":
        summary = f"Its commands work ({usage}), and are remembered for this repository."
    else:
        summary, data["status"] = "Its commands are remembered from an earlier run.", "remembered"
    detail = f"{summary} To review or share them, commit this as .frontdesk.toml:\n{toml.strip()}"
    return Finding(_AGENT_SUBJECT, True, detail, data=data | {"toml": toml})
