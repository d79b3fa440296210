"""Answers side questions with a read-only fork of a Worker, built from its event log."""

from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack

from frontdesk.core.events.worker import (
    ContextStarted,
    ContextSummarized,
    ModelResponded,
    ToolOutputsPruned,
    WorkerConstraints,
)
from frontdesk.core.model_messages import ModelMessage, Response, Text, ToolCall, ToolResult
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.settings.worker import WorkerSettings
from frontdesk.store import events
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import truncate_text
from frontdesk.worker import loop, prompts, tools
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.instructions import RepositoryInstructions
from frontdesk.worker.recorder import CONTEXT_EVENT_TYPES, EventRecorder
from frontdesk.worker.session import LazyWorkspace, WorkerSession
from frontdesk.worker.tasks import run_task
from frontdesk.worker.teams import Team

_MAX_STEPS = 8
_MAX_OUTPUT_CHARACTERS = 2_000


def load_fork_messages(tx: Transaction, ticket_id: int, settings: WorkerSettings) -> tuple[ModelMessage, ...]:
    """Return the messages that a fork of the Ticket's Worker inherits, reading only the events in the fork window."""
    start_records = events.list_event_records(tx, ticket_id, [ContextStarted], task="", last_count=1)
    if not start_records or not isinstance(start_event := start_records[0].event, ContextStarted):
        return ()
    window = settings.fork_window if settings.fork_slicing else None
    after_id = start_records[0].id
    context = WorkerContext(start_event)
    if window:
        # Read one response more than the window, because the last may still be waiting for its tool results.
        responses = events.list_event_records(
            tx, ticket_id, [ModelResponded], task="", after_id=after_id, last_count=window + 1
        )
        if responses:
            summaries = events.list_event_records(
                tx, ticket_id, [ContextSummarized], task="", after_id=after_id, before_id=responses[0].id, last_count=1
            )
            for summary in summaries:
                context.apply_event(summary.event)
        if len(responses) > window:
            after_id = responses[0].id - 1
    for event_record in events.list_event_records(tx, ticket_id, CONTEXT_EVENT_TYPES, task="", after_id=after_id):
        # Output ids count from the start of the context, so a pruning event does not apply within a window.
        if not (window and isinstance(event_record.event, ToolOutputsPruned)):
            context.apply_event(event_record.event)
    return context.build_fork_messages(window)


async def answer_side_question(
    run_context: AgentRunContext, inherited_messages: Sequence[ModelMessage], ticket_status: str, question: str
) -> str:
    """Answer `question` from `inherited_messages` and `ticket_status`, in a read-only workspace."""
    # The turns are passed as a transcript, so that the fork does not continue the work itself.
    transcript = "\n\n".join(line for message in inherited_messages for line in _iter_transcript_lines(message))
    text = f"<record>\n{transcript}\n</record>\n\n{ticket_status}\n\nThe question: {question}".replace("\0", "")
    constraints = WorkerConstraints(mode="read", depth=1, max_steps=_MAX_STEPS)
    tool_specs = tools.select_tool_specs(
        run_context, constraints, {"shell", "read"}.intersection(run_context.mandate.tools or tools.TOOLS)
    )
    recorder = EventRecorder.from_start_event(
        run_context.journal, ContextStarted(prompts.SIDE_QUESTION_SYSTEM_PROMPT, tool_specs, text, constraints)
    )
    async with AsyncExitStack() as stack:
        workspace = LazyWorkspace(run_context.workspace, stack)
        instructions = RepositoryInstructions(run_context.workspace, {})
        session = WorkerSession(run_context, recorder, workspace, instructions, Team(run_context.journal), run_task)
        claim = await loop.run(session, ModelSessionSpec("explore", recorder, run_context.route, is_interactive=True))
    if claim.status != "answer":
        return f"The fork found no answer. {claim.summary}"
    return claim.details or claim.summary


def _iter_transcript_lines(message: ModelMessage) -> Iterator[str]:
    for part in message.parts:
        if isinstance(part, Text):
            yield f"{'Engineer' if isinstance(message, Response) else 'To the engineer'}: {part.text}"
        elif isinstance(part, ToolCall):
            yield f"Engineer calls {part.name} {truncate_text(part.arguments, _MAX_OUTPUT_CHARACTERS)}"
        elif isinstance(part, ToolResult):
            yield f"Result: {truncate_text(part.text, _MAX_OUTPUT_CHARACTERS)}"
