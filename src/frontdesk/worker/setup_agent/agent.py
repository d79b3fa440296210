"""Runs the agent loop as the setup agent."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from copy import replace

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.events.worker import ContextStarted, WorkerConstraints
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.setup_proposals import Assessment, ProposedSettings
from frontdesk.utils.text import format_cost
from frontdesk.worker import loop, tools
from frontdesk.worker.instructions import RepositoryInstructions
from frontdesk.worker.recorder import EventRecorder
from frontdesk.worker.session import LazyWorkspace, reject_delegation
from frontdesk.worker.setup_agent import prompts
from frontdesk.worker.setup_agent.session import SetupAgentSession
from frontdesk.worker.teams import Team

MAX_SETUP_STEPS = 15
MAX_SETUP_COST = 0.5
"""In US dollars."""


class _CostLimitError(FrontdeskError):
    """The agent has spent `MAX_SETUP_COST`."""


async def run_setup_agent(
    run_context: AgentRunContext,
    prompt: str,
    max_steps: int,
    submit_proposal: Callable[[ProposedSettings], Awaitable[Assessment]],
) -> str:
    """Run the agent until `submit_proposal` finds no problem. Return why it ended otherwise, or an empty string.

    `run_context.journal` is its own log, and `run_context.workspace` provides its sandbox.

    Raises:
        BudgetExceededError, InfrastructureError, ModelError, UsageError: The agent cannot run.
    """
    journal, constraints = run_context.journal, WorkerConstraints(mode="setup", max_steps=max_steps)
    tool_specs = tuple(tool.build_spec(name) for name, tool in tools.get_tool_types(constraints).items())
    recorder = EventRecorder.from_start_event(
        journal, ContextStarted(prompts.SYSTEM_PROMPT, tool_specs, prompt, constraints)
    )
    initial_cost = journal.ticket.spent.cost

    def complete_step() -> None:
        run_context.on_step()
        if recorder.context.claim is None and journal.ticket.spent.cost - initial_cost >= MAX_SETUP_COST:
            raise _CostLimitError

    async with AsyncExitStack() as stack:
        session = SetupAgentSession(
            replace(run_context, on_step=complete_step),
            recorder,
            LazyWorkspace(run_context.workspace, stack),
            RepositoryInstructions(run_context.workspace, {}),
            Team(journal),
            reject_delegation,
            submit_proposal=submit_proposal,
        )
        try:
            claim = await loop.run(session, ModelSessionSpec("patch", recorder, run_context.route))
        except _CostLimitError:
            return f"It spent its budget of {format_cost(MAX_SETUP_COST)}."
    if claim.status == "out_of_steps":
        return f"It used its {max_steps} steps."
    return session.failure_reason or ("" if claim.status == "ok" else claim.summary)
