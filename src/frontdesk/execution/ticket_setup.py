"""Decides when a Ticket runs the setup agent. It never does if the commands work, or there are no tests."""

from frontdesk.core.errors import BudgetExceededError, InfrastructureError, UsageError
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.events.worker import InstructionAdded
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.proofs import CheckRun, Proof
from frontdesk.core.routes import ModelError
from frontdesk.core.setup_proposals import format_settings_file
from frontdesk.core.stages import Stage, Transition
from frontdesk.execution.outages import find_outage
from frontdesk.runtime.runtime import Runtime
from frontdesk.workspace.ticket_workspace import TicketWorkspace
lazy from frontdesk.execution.setup_discovery import DiscoveryResult, SetupDiscovery


class CommandsChangedError(Exception):
    """The repository has other commands than the workspace was opened with, so the round must start again."""


async def prepare_commands(runtime: Runtime, run_context: AgentRunContext, workspace: TicketWorkspace) -> None:
    """Call `repair_commands` if there is no check or it is stale, which is known without running anything."""
    if workspace.remembered_commands.is_stale or not workspace.repo_settings.check:
        await repair_commands(runtime, run_context, workspace)


def suggests_broken_commands(proof: Proof) -> bool:
    """Return whether `proof` may be the result of wrong commands, and not of the commit."""

    def is_suspicious(check: CheckRun) -> bool:
        if check.test_count is None:
            return not proof.demonstrating_tests
        return check.test_count <= len(check.known_failures)

    return proof.verdict == "cannot_run" or any(map(is_suspicious, proof.checks))


async def repair_commands(runtime: Runtime, run_context: AgentRunContext, workspace: TicketWorkspace) -> None:
    """Run the setup agent if the automatic commands fail on the base.

    Raises:
        CommandsChangedError: The workspace must be opened again.
        ModelError: The model has an outage.
    """
    journal, mandate = run_context.journal, run_context.mandate
    is_review = mandate.purpose == "review" and not mandate.is_verification
    # An explicit check is never replaced, so only the setup's failure is a reason to run the agent then.
    if is_review or (workspace.has_explicit_check and not workspace.has_sandbox_failed):
        return
    repository = await workspace.load_repository_setup()
    if not repository.can_use_agent:
        return

    async def log_notice(text: str) -> None:
        await journal.append(NoticeLogged(text))

    agent_journal = journal.get_task_journal(f"setup/{repository.commit[:8]}")
    discovery = SetupDiscovery(runtime, repository, agent_journal, log_notice, run_context.route)
    try:
        result = await discovery.repair_commands()
    except (BudgetExceededError, InfrastructureError, ModelError, UsageError) as error:
        # Stale commands must not decide a verdict.
        if find_outage(error, runtime.home) or repository.remembered.is_stale:
            raise
        await journal.append(NoticeLogged(f"The setup agent is unavailable. {error}", warning=True))
        return
    if (notice := _build_notice(result)) and notice not in await journal.list_events(NoticeLogged):
        await journal.append(notice)
    if repository.remembered.is_stale and not workspace.has_sandbox_failed:
        await workspace.get_sandbox()  # The setup's own error is more useful, if it has one.
        raise InfrastructureError(
            "The setup agent's commands could not be validated again. `frontdesk doctor --repo DIR` shows why."
        )
    if repository.remembered.settings == workspace.remembered_commands.settings:
        return
    if isinstance(check := repository.repo_settings.check, str) and check and not workspace.has_explicit_check:
        text = f"The environment was set up again. The project's tests now run with: {check}"
        await journal.append(InstructionAdded(text, kept=True))
    if journal.ticket.stage is Stage.PROVING:
        await journal.append(StageChanged(Transition.REWORK))
    raise CommandsChangedError


def _build_notice(result: DiscoveryResult) -> NoticeLogged | None:
    match result.status:
        case "accepted":
            toml = format_settings_file(result.settings).strip()
            return NoticeLogged(
                f"The setup agent's commands work, and are remembered for this repository. {result.detail} "
                f"To review or share them, commit this as .frontdesk.toml:\n{toml}"
            )
        case "failed" | "failed_before":
            return NoticeLogged(
                f"The setup agent found no working commands. {result.detail} Set `setup` and `check`, or retry with "
                "`frontdesk doctor --repo DIR --retry-agent`.",
                warning=True,
            )
        case "unchanged":
            return None
