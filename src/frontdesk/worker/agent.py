"""The `Agent` implementation of the built-in Worker."""

from collections.abc import Collection, Iterable
from contextlib import AsyncExitStack

from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.events.execution import AttemptEscalated, AttemptRetried
from frontdesk.core.events.worker import (
    ClaimSubmitted,
    ContextStarted,
    InboxMessageRead,
    InboxMessageReplayed,
    InstructionAdded,
    ToolsChanged,
    WorkerConstraints,
)
from frontdesk.core.model_messages import ToolSpec
from frontdesk.core.outcomes import Claim
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.journal import Journal
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.worker import loop, mcp, prompts, tools
from frontdesk.worker.instructions import RepositoryInstructions
from frontdesk.worker.message_rendering import extract_images
from frontdesk.worker.recorder import EventRecorder
from frontdesk.worker.session import LazyWorkspace, WorkerSession
from frontdesk.worker.tasks import run_task
from frontdesk.worker.teams import Team

_RECENT_MESSAGE_COUNT = 5
"""The number of latest inbox messages, of any kind, that are replayed into a new context."""


async def run_worker(run_context: AgentRunContext) -> Claim:
    """Resume the Worker's context from the journal, or start one, and run the loop until there is a claim."""
    journal, mandate = run_context.journal, run_context.mandate
    constraints = build_worker_constraints(run_context)
    async with AsyncExitStack() as stack:
        fork_name = "" if constraints.mode == "change" else "reading"
        workspace = LazyWorkspace(run_context.workspace, stack, fork_name, read_only=True)
        instructions = await RepositoryInstructions.from_workspace(run_context.workspace, mandate.directory)
        mcp_tools = await mcp.connect_mcp_servers(stack, run_context, workspace.get_sandbox, mandate.tools)
        tool_specs = (
            *tools.select_tool_specs(run_context, constraints, mandate.tools),
            *(tool.spec for tool in mcp_tools.values()),
        )
        _validate_tool_names(mandate.tools or (), [*tools.TOOLS, *mcp_tools])
        if recorder := await EventRecorder.from_journal(journal):
            await _update_resumed_context(recorder, tool_specs, constraints)
        else:
            recorder = await _start_context(run_context, instructions, tool_specs, constraints)
        session = WorkerSession(
            run_context, recorder, workspace, instructions, Team(journal), run_task, mcp_tools=mcp_tools
        )
        is_escalated = bool(await journal.list_events(AttemptEscalated))
        session_spec = ModelSessionSpec("patch", recorder, run_context.route, journal.ticket.route, is_escalated)
        return await loop.run(session, session_spec)


def build_worker_constraints(run_context: AgentRunContext) -> WorkerConstraints:
    """Return the allowed paths and the mode: "read" for a review, "plan" before approval, otherwise "change"."""
    mandate = run_context.mandate
    if mandate.purpose == "review":
        return WorkerConstraints(mandate.paths, "read")
    return WorkerConstraints(mandate.paths, "plan" if run_context.is_planning else "change")


async def _start_context(
    run_context: AgentRunContext,
    instructions: RepositoryInstructions,
    tool_specs: tuple[ToolSpec, ...],
    constraints: WorkerConstraints,
) -> EventRecorder:
    """Start a context. After an escalation it includes users' later messages and the last failure report."""
    mandate = run_context.mandate
    system_prompt = prompts.build_system_prompt(
        prompts.WORKER_SYSTEM_PROMPT, await instructions.load_root_instructions()
    )
    text = prompts.build_request_prompt(mandate, run_context.workspace.repo_settings, constraints)
    if constraints.mode != "read":
        text += prompts.build_commit_style_prompt(await run_context.workspace.list_recent_subjects())
    recorder = EventRecorder.from_start_event(
        run_context.journal, ContextStarted(system_prompt, tool_specs, text, constraints, extract_images(mandate.files))
    )
    earlier_events = await run_context.journal.list_events(InboxMessageRead, AttemptEscalated, AttemptRetried)
    messages = [event.note for event in earlier_events if isinstance(event, InboxMessageRead)]
    first_recent_index = len(messages) - _RECENT_MESSAGE_COUNT
    for index, message in enumerate(messages):
        if index >= first_recent_index or message.kind in ("person", "review"):
            recorder.add_events(InboxMessageReplayed(message))
    if constraints.mode == "change" and earlier_events:
        recorder.add_events(*await _load_approved_plan(run_context.journal))
    failure_reports = [event.account for event in earlier_events if isinstance(event, AttemptEscalated)]
    if failure_reports:
        recorder.add_events(InstructionAdded(prompts.build_escalation_prompt(failure_reports[-1]), kept=True))
    if earlier_events and isinstance(retry := earlier_events[-1], AttemptRetried):
        # The retry is about a parallel candidate, which another context wrote.
        recorder.add_events(InstructionAdded(prompts.build_retry_prompt(retry.feedback), kept=True))
    return recorder


async def _load_approved_plan(journal: Journal) -> list[InstructionAdded]:
    """Return an instruction with the latest plan, or an empty list if there is no plan."""
    claims = [event.claim for event in await journal.list_events(ClaimSubmitted) if isinstance(event, ClaimSubmitted)]
    plans = [claim.details for claim in claims if claim.status == "plan"]
    # A person approved this exact text, so it is kept across summaries and escalations.
    return [InstructionAdded(prompts.build_plan_approved_prompt(plans[-1]), kept=True)] if plans else []


def _validate_tool_names(tool_names: Iterable[str], known_names: Collection[str]) -> None:
    for name in tool_names:
        if name not in known_names:
            raise UsageError(
                f"The rule's `tools` lists the unknown tool {name!r}{format_suggestion(name, known_names)}."
            )


async def _update_resumed_context(
    recorder: EventRecorder, tool_specs: tuple[ToolSpec, ...], constraints: WorkerConstraints
) -> None:
    """Update a resumed context to the current `tool_specs` and `constraints`, and discard an `out_of_steps` claim."""
    context = recorder.context
    if context.claim and context.claim.status == "out_of_steps":
        context.claim = None
    if context.constraints.mode != constraints.mode:
        if constraints.mode == "plan":
            recorder.add_events(InstructionAdded(prompts.PLAN_FIRST_PROMPT))
        else:
            recorder.add_events(*await _load_approved_plan(recorder.journal))
    if (context.tools, context.constraints) != (tool_specs, constraints):
        recorder.add_events(ToolsChanged(tool_specs, constraints))
