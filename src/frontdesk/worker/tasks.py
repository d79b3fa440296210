"""Runs one delegated Task. Its changes are merged only if they are within scope and pass its acceptance command."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from copy import replace
from hashlib import sha256

from frontdesk.core.errors import BudgetExceededError, InfrastructureError, UsageError
from frontdesk.core.events.worker import (
    ContextStarted,
    InstructionAdded,
    TaskCompleted,
    TaskDelegated,
    ToolsChanged,
    WorkerConstraints,
)
from frontdesk.core.model_messages import ToolSpec
from frontdesk.core.outcomes import Claim
from frontdesk.core.ports.journal import Journal
from frontdesk.core.ports.models import ModelSessionSpec
from frontdesk.core.ports.workspace import Workspace
from frontdesk.core.proofs import FileChange
from frontdesk.core.roles import infer_task_role
from frontdesk.core.routes import ModelError
from frontdesk.core.tasks import (
    MAX_OUTPUT_TAIL_CHARACTERS,
    MAX_SUMMARY_CHARACTERS,
    Artifact,
    Result,
    ResultStatus,
    Verification,
)
from frontdesk.utils.globs import list_unmatched_paths
from frontdesk.utils.text import truncate_text
from frontdesk.worker import loop, mcp, prompts, tools
from frontdesk.worker.recorder import EventRecorder
from frontdesk.worker.session import LazyWorkspace, WorkerSession
from frontdesk.worker.task_requests import TaskLogKey, TaskRequest

_RESULT_STATUS_BY_CLAIM: frozendict[str, ResultStatus] = frozendict(
    {"blocked": "blocked", "out_of_steps": "budget_exhausted"}
)
# A Result costs the parent tokens on every later step, and the output of a passing command is rarely needed.
_PASSING_TAIL_CHARACTERS = 200


async def run_task(parent: WorkerSession, request: TaskRequest, log_key: TaskLogKey) -> Result:
    """Run `request` in a fork of the workspace of `parent`, log it under `log_key`, and return its Result.

    Budget, model, infrastructure and usage errors are reported in the Result instead of being raised.
    """
    journal = parent.recorder.journal
    role, read_only = infer_task_role(request.task_id, request.goal)
    read_only = read_only or parent.context.constraints.mode != "change"
    budget, depth = request.budget, parent.context.constraints.depth + 1
    constraints = WorkerConstraints(
        request.paths, "read" if read_only else "change", depth, budget.max_steps, budget.max_output_bytes
    )
    run_context = replace(parent.run_context, journal=journal.get_task_journal(log_key.key), callbacks=None)
    run_digest = sha256(f"{log_key.key} {log_key.sequence_number}".encode()).hexdigest()
    fork_name = f"task-{run_digest[:12]}"
    session = None
    async with AsyncExitStack() as stack:
        try:
            workspace = LazyWorkspace(
                await parent.lazy_workspace.get_workspace(), stack, fork_name, read_only=read_only
            )
            mcp_tools = await mcp.connect_mcp_servers(stack, run_context, workspace.get_sandbox, request.tools)
            tool_specs = tools.select_tool_specs(
                run_context, constraints, request.tools, is_team_member=bool(request.member)
            )
            tool_specs += tuple(tool.spec for tool in mcp_tools.values())
            recorder = await _open_recorder(parent, run_context.journal, request, log_key, tool_specs, constraints)
            if not log_key.is_resumed:
                await journal.append(TaskDelegated(log_key.key, role, request.goal, request.serialize_envelope()))
            session = WorkerSession(
                run_context,
                recorder,
                workspace,
                parent.instructions,
                parent.team,
                run_task,
                request.member or "",
                mcp_tools,
            )
            explicit_route = run_context.route if run_context.mandate.model else None
            claim = await loop.run(
                session, ModelSessionSpec(role, recorder, explicit_route, is_team_member=bool(request.member))
            )
            result = await _verify_and_merge(parent, session, request, claim)
        except BudgetExceededError as error:
            result = _build_result(
                request, session, "budget_exhausted" if _get_step_count(session) else "skipped", str(error)
            )
        except (ModelError, InfrastructureError, UsageError) as error:
            result = _build_result(request, session, "failed", str(error))
        await journal.append(TaskCompleted(log_key.key, result.status, result.summary, result.model_dump_json()))
    return result


async def _open_recorder(
    parent: WorkerSession,
    journal: Journal,
    request: TaskRequest,
    log_key: TaskLogKey,
    tool_specs: tuple[ToolSpec, ...],
    constraints: WorkerConstraints,
) -> EventRecorder:
    """Start the Task's context, or load it for a resumed Task or a team member."""
    text = prompts.build_task_prompt(request)
    if request.member:
        other_members = ", ".join(sorted(parent.team.members - {request.member})) or "nobody yet"
        text += f"\nYou are the team member {request.member}. The others: {other_members}."
    recorder = await EventRecorder.from_journal(journal) if log_key.is_resumed or request.member else None
    if recorder is None:
        settings, context = parent.settings, parent.context
        window = settings.fork_window if settings.fork_slicing and not request.member else None
        inherited = context.build_fork_messages(window) if request.fork else ()
        text = f"{prompts.FORK_PROMPT}\n{text}" if inherited else text
        system_prompt = prompts.build_system_prompt(
            prompts.TASK_SYSTEM_PROMPT, await parent.instructions.load_root_instructions()
        )
        recorder = EventRecorder.from_start_event(
            journal,
            ContextStarted(system_prompt, tool_specs, text, constraints, (), inherited, context.outputs.last_output_id),
        )
    elif not log_key.is_resumed:
        recorder.add_events(
            ToolsChanged(tool_specs, constraints),
            InstructionAdded(f"Your next Task, in a new checkout.\n{text}", kept=True),
        )
    await recorder.flush()
    return recorder


async def _verify_and_merge(
    parent: WorkerSession, session: WorkerSession, request: TaskRequest, claim: Claim
) -> Result:
    """Check the Task's changes against its paths and acceptance command, and merge them into `parent`."""
    if claim.status not in ("ok", "answer"):
        return _build_result(request, session, _RESULT_STATUS_BY_CLAIM.get(claim.status, "failed"), claim.summary)
    workspace, commit = await session.lazy_workspace.get_workspace(), ""
    changes: Sequence[FileChange] = ()
    if session.context.constraints.mode == "change":
        commit = await workspace.commit_changes(f"Task {request.task_id}")
        changes = await workspace.list_changes(commit)
    paths = [change.path for change in changes]
    parent_paths = parent.context.constraints.paths
    out_of_scope_paths = list_unmatched_paths(paths, request.paths) or list_unmatched_paths(paths, parent_paths)
    if out_of_scope_paths:
        summary = f"Nothing came back: it changed {', '.join(out_of_scope_paths)}, outside its paths."
        return _build_result(request, session, "failed", summary)
    verification, passed = await _run_acceptance(workspace, request)
    if not passed:
        summary = f"Nothing came back: its acceptance command failed. It said: {claim.summary}"
        return _build_result(request, session, "failed", summary, verification)
    if changes:
        parent_workspace = await parent.lazy_workspace.get_workspace()
        if conflicts := await parent_workspace.merge_fork(commit):
            summary = f"Nothing came back: {', '.join(conflicts)} changed meanwhile. Delegate it again."
            return _build_result(request, session, "failed", summary, verification)
    artifacts = (
        Artifact(path=change.path, change=change.change, sha256=change.sha256, bytes=change.bytes) for change in changes
    )
    summary = claim.summary
    has_editing_tools = not {"edit", "write"}.isdisjoint(session.context.tool_names)
    if has_editing_tools and not (changes or claim.is_declared_answer):
        summary = f"Nothing was changed. It said: {summary}"
        # The status `ok` claims a change. A Task that only advises uses the status `answer`.
        if claim.status == "ok":
            return _build_result(request, session, "failed", summary, verification)
    return _build_result(request, session, "ok", summary, verification, tuple(artifacts))


async def _run_acceptance(workspace: Workspace, request: TaskRequest) -> tuple[Verification | None, bool]:
    """Run the acceptance command of `request`, if any. Return its verification and whether it passed."""
    if request.acceptance is None:
        return None, True
    command, sandbox = request.acceptance.command, await workspace.get_sandbox()
    command_result = await sandbox.run(
        command, timeout_seconds=workspace.repo_settings.check_timeout, max_output_bytes=2 * MAX_OUTPUT_TAIL_CHARACTERS
    )
    passed = command_result.exit_code == request.acceptance.exit_code and not command_result.termination_reason
    output = (command_result.output.tail or command_result.output.head) + command_result.termination_reason
    tail_length = _PASSING_TAIL_CHARACTERS if passed else MAX_OUTPUT_TAIL_CHARACTERS
    tail = output[-tail_length:]
    return Verification(command=command, exit_code=command_result.exit_code, output_tail=tail), passed


def _get_step_count(session: WorkerSession | None) -> int:
    return session.context.step_count if session else 0


def _build_result(
    request: TaskRequest,
    session: WorkerSession | None,
    status: ResultStatus,
    summary: str,
    verification: Verification | None = None,
    artifacts: tuple[Artifact, ...] = (),
) -> Result:
    return Result(
        task_id=request.task_id,
        status=status,
        artifacts=artifacts,
        verification=verification,
        summary=truncate_text(summary, MAX_SUMMARY_CHARACTERS),
        steps=_get_step_count(session),
    )
