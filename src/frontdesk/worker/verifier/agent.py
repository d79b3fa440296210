"""Runs the agent loop as the Verifier."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from copy import replace

from msgspec import Struct

from frontdesk.core.events.worker import ContextStarted, InstructionAdded, WorkerConstraints
from frontdesk.core.objections import ProposedTest, SandboxOpener
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.proofs import SubmittedTest
from frontdesk.core.routes import Route
from frontdesk.worker import loop, rules, tools
from frontdesk.worker.instructions import RepositoryInstructions
from frontdesk.worker.message_rendering import extract_images
from frontdesk.worker.prompts import build_system_prompt
from frontdesk.worker.recorder import EventRecorder
from frontdesk.worker.session import LazyWorkspace, reject_delegation
from frontdesk.worker.teams import Team
from frontdesk.worker.tools.verifier import SubmitTests
from frontdesk.worker.verifier import prompts
from frontdesk.worker.verifier.session import DisposableCheckouts, VerifierSession

MAX_VERIFIER_STEPS = 15


class VerifierAssignment(Struct, frozen=True):
    """The inputs of one Verifier run."""

    prompt: str
    """The request and the diff. A logged context with the same prompt is resumed."""
    open_sandbox: SandboxOpener
    evaluate_test: Callable[[ProposedTest], Awaitable[SubmittedTest]]
    timeout_seconds: float
    """The timeout of each command."""
    earlier_tests: Sequence[SubmittedTest] = ()
    route: Route | None = None
    """None selects from the `verify` pool."""
    reports_findings: bool = False
    """The submission is `SubmitFindings`, for `frontdesk review`."""


async def run_verifier(run_context: AgentRunContext, assignment: VerifierAssignment) -> SubmitTests | None:
    """Return the Verifier's submission, or None if it ends without one. `run_context.journal` is its own log.

    A submission that is already in the log is returned without a model call.

    Raises:
        BudgetExceededError, InfrastructureError, ModelError, UsageError: The Verifier cannot run.
    """
    run_context = replace(run_context, callbacks=None, escalation_threshold=1.0)
    instructions = await RepositoryInstructions.from_workspace(run_context.workspace, run_context.mandate.directory)
    recorder = await EventRecorder.from_journal(run_context.journal)
    if recorder is None or recorder.context.start_event.text != assignment.prompt:
        recorder = await _start_context(run_context, assignment, instructions)
    elif recorder.context.claim:
        return rules.find_submission(recorder.context)
    elif recorder.context.step_count:
        # A crash can separate the last step from its claim.
        if not recorder.context.history.pending_calls and (submission := rules.find_submission(recorder.context)):
            return submission
        if recorder.context.step_count >= (recorder.context.constraints.max_steps or 0):
            return None
        recorder.add_events(InstructionAdded(prompts.RESUMED_PROMPT))
    async with AsyncExitStack() as stack:
        session = VerifierSession(
            run_context,
            recorder,
            LazyWorkspace(run_context.workspace, stack),
            instructions,
            Team(run_context.journal),
            reject_delegation,
            checkouts=DisposableCheckouts(assignment.open_sandbox, stack, assignment.timeout_seconds),
            evaluate_test=assignment.evaluate_test,
        )
        await loop.run(session, ModelSessionSpec("verify", recorder, assignment.route))
    return rules.find_submission(recorder.context)


async def _start_context(
    run_context: AgentRunContext, assignment: VerifierAssignment, instructions: RepositoryInstructions
) -> EventRecorder:
    ticket = run_context.journal.ticket
    max_steps = max(1, min(MAX_VERIFIER_STEPS, ticket.limits.steps - ticket.spent.steps))
    constraints = WorkerConstraints(mode="verify", max_steps=max_steps, reports_findings=assignment.reports_findings)
    role_prompt = prompts.REVIEW_SYSTEM_PROMPT if assignment.reports_findings else prompts.VERIFIER_SYSTEM_PROMPT
    tool_types, has_preview = tools.get_tool_types(constraints).items(), run_context.workspace.repo_settings.preview
    start_event = ContextStarted(
        build_system_prompt(role_prompt, await instructions.load_root_instructions()),
        tuple(tool.build_spec(name) for name, tool in tool_types if has_preview or name != "screenshot"),
        assignment.prompt,
        constraints,
        extract_images(run_context.mandate.files),
    )
    recorder = EventRecorder.from_start_event(run_context.journal, start_event)
    limits_prompt = prompts.build_limits_prompt(max_steps, assignment.timeout_seconds, assignment.earlier_tests)
    recorder.add_events(InstructionAdded(limits_prompt, kept=True))
    return recorder
