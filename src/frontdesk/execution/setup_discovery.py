"""Replaces a repository's automatic commands when they do not work. Used by Tickets and by `doctor --repo`."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import replace
from dataclasses import dataclass, field
from typing import Any, Literal

from frontdesk.core.events.worker import ModelResponded
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.journal import Journal
from frontdesk.core.routes import Route
from frontdesk.core.setup_proposals import PROPOSAL_KEYS, Assessment, ProposedSettings
from frontdesk.execution.scratch import ScratchWorkspace, build_scratch_mandate
from frontdesk.runtime.runtime import Runtime
from frontdesk.worker.setup_agent.agent import MAX_SETUP_STEPS, run_setup_agent
from frontdesk.worker.setup_agent.prompts import build_assignment_prompt
from frontdesk.workspace.repository_setup import RepositorySetup

_TIMEOUT_SECONDS = 3600
_WITHHELD_OUTPUT = "[The output is withheld, because it may contain the content of private files.]"


@dataclass(frozen=True)
class DiscoveryResult:
    """What `SetupDiscovery.repair_commands` did."""

    status: Literal["unchanged", "accepted", "failed", "failed_before"]
    detail: str = ""
    """The results of the accepted commands, or the reason for the failure."""
    settings: ProposedSettings = field(default_factory=dict)


@dataclass
class SetupDiscovery:
    """Runs the setup agent for `repository`. Its model calls count against the budget of `journal`."""

    runtime: Runtime
    repository: RepositorySetup
    journal: Journal
    log_notice: Callable[[str], Awaitable[None]]
    route: Route | None = None
    """None selects from the `patch` pool."""
    on_step: Callable[[], None] = lambda: None

    async def repair_commands(self, problem: Assessment | None = None, *, force: bool = False) -> DiscoveryResult:
        """Validate stale commands again, and run the agent if the commands have a problem that it may solve.

        `problem` is the caller's assessment, if it has one. With `force`, a recent run does not prevent another.
        Afterwards `repository.remembered` has the commands to use, which another process may have found.

        Raises:
            BudgetExceededError, InfrastructureError, ModelError, UsageError: The agent cannot run. Nothing is stored.
        """
        repository, initial_record = self.repository, self.repository.remembered.accepted
        async with repository.hold_lease(lambda: self.log_notice("Waiting for another run of the setup agent.")):
            await repository.reload_records()
            remembered, revokes_earlier = repository.remembered, False
            if remembered.accepted and remembered.is_stale:
                await self.log_notice("Validating the setup agent's commands again, because their inputs changed.")
                problem = await repository.validate_proposal(remembered.accepted.settings)
                if not problem.problem:
                    await repository.store_revalidated(remembered.accepted)
                    return DiscoveryResult("unchanged")
                # A failing setup cannot prove anything, and its cause may be temporary.
                revokes_earlier = problem.failed_step == "check"
            elif remembered.accepted and remembered.accepted != initial_record:
                return DiscoveryResult("unchanged")
            if (recent_run := remembered.recent_run) and not force:
                if revokes_earlier:
                    await repository.store_failure(recent_run.failure_reason, revokes_earlier=True)
                return DiscoveryResult(
                    "unchanged" if recent_run.settings else "failed_before", recent_run.failure_reason
                )
            problem = problem or await repository.assess_commands()
            if problem.needs_agent:
                result = await self._run_agent(problem)
            elif revokes_earlier:
                result = DiscoveryResult("failed", problem.problem)
            else:
                return DiscoveryResult("unchanged")
            if result.settings:
                await repository.store_accepted(result.settings)
            else:
                await repository.store_failure(result.detail, revokes_earlier=revokes_earlier)
            return result

    async def _run_agent(self, problem: Assessment) -> DiscoveryResult:
        repository, journal = self.repository, self.journal
        # The steps before a restart count too.
        max_steps = MAX_SETUP_STEPS - len(await journal.list_events(ModelResponded))
        if max_steps <= 0:
            return DiscoveryResult("failed", f"It used its {MAX_SETUP_STEPS} steps.")
        await self.log_notice(f"{problem.problem} Starting the setup agent.")
        accepted: DiscoveryResult | None = None

        async def submit_proposal(proposal: ProposedSettings) -> Assessment:
            nonlocal accepted
            settings = repository.complete_proposal(proposal)
            assessment = await repository.validate_proposal(settings, problem.passed_count)
            if not assessment.problem:
                accepted = DiscoveryResult("accepted", assessment.summary, settings)
            return self._withhold_private_output(assessment)

        prompt = build_assignment_prompt(
            self._withhold_private_output(problem),
            self._get_current_settings(),
            repository.explicit_keys,
            repository.list_paths(),
            repository.list_test_paths(),
            await repository.read_command_files(),
            max_steps,
        )
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), repository.open_agent_sandbox() as sandbox:
                run_context = AgentRunContext(
                    # The Ticket's Mandate has the request and its attachments, which must not reach the network.
                    build_scratch_mandate(self.runtime.settings, "setup"),
                    self.runtime.settings,
                    journal,
                    ScratchWorkspace(repository.repo_settings, sandbox),
                    self.runtime.models,
                    self.on_step,
                    route=self.route,
                )
                failure_reason = await run_setup_agent(run_context, prompt, max_steps, submit_proposal)
        except TimeoutError:
            failure_reason = f"It did not finish in {_TIMEOUT_SECONDS // 60} minutes."
        return accepted or DiscoveryResult("failed", failure_reason)

    def _get_current_settings(self) -> dict[str, Any]:
        """Return the commands that the agent may see. An explicit `setup` or service may have a token in it."""
        keys = set(PROPOSAL_KEYS) - (self.repository.explicit_keys & {"setup", "services"})
        return self.repository.repo_settings.model_dump(mode="json", include=keys, exclude_defaults=True)

    def _withhold_private_output(self, assessment: Assessment) -> Assessment:
        """Return `assessment` without the output of commands that could read `copy_files`. The agent has a network."""
        if self.repository.repo_settings.copy_files and assessment.output and assessment.failed_step != "setup":
            return replace(assessment, output=_WITHHELD_OUTPUT)
        return assessment
