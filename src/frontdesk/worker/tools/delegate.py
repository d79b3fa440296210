"""The `delegate` tool, which runs Tasks in parallel."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from frontdesk.core.base_model import StrictModel
from frontdesk.core.events.worker import TaskCompleted, TaskDelegated
from frontdesk.core.model_messages import ToolSpec
from frontdesk.core.settings.validation_errors import format_validation_error
from frontdesk.core.tasks import Result
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.worker.background_jobs import WAIT_HINT, BackgroundJob, JobResult
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.task_requests import TaskRequest, assign_task_log_key, validate_task_requests
from frontdesk.worker.tools.argument_repair import decode_string_values, repair_arguments
from frontdesk.worker.tools.base import Tool, ToolError


class DelegateArguments(StrictModel):
    """The arguments of a `delegate` call, for validation."""

    tasks: Annotated[tuple[TaskRequest, ...], Field(min_length=1, max_length=50)]


def _build_object_schema(*required: str, **properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


# Written manually: the generated schema is four times as long, and is sent with every request.
_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_STRING_ARRAY = {"type": "array", "items": _STRING}
_TASK_SCHEMA = _build_object_schema(
    *("task_id", "goal", "tools", "paths"),
    task_id=_STRING,
    goal=_STRING,
    tools=_STRING_ARRAY,
    paths=_STRING_ARRAY,
    acceptance=_build_object_schema(command=_STRING, exit_code=_INTEGER),
    budget=_build_object_schema(max_steps=_INTEGER),
    context=_build_object_schema(files=_STRING_ARRAY, notes=_STRING),
    after=_STRING_ARRAY,
    fork={"type": "boolean"},
    member=_STRING,
)
_ARGUMENTS_SCHEMA = _build_object_schema("tasks", tasks={"type": "array", "items": _TASK_SCHEMA})


class Delegate(Tool, frozen=True):
    """For large work only: run parallel Tasks, each in a new context and checkout. You get their successful
    changes and a summary. goal: up to 500 characters; prefix [explore] or [plan] for read-only.
    paths: writable globs. max_steps: 12, up to 30. after: task_ids to await. fork: share your last turns.
    member: a name that keeps its context and can message members."""

    tasks: tuple[TaskRequest, ...]

    @classmethod
    def build_spec(cls, name: str) -> ToolSpec:
        return ToolSpec(name, cls.get_description(), _ARGUMENTS_SCHEMA)

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        try:
            arguments = repair_arguments(arguments, {"tasks": list})
        except ValueError as error:
            raise ToolError(f"No Task was started: {error}.") from None
        arguments = decode_string_values(arguments, _ARGUMENTS_SCHEMA)
        if isinstance(arguments.get("tasks"), dict):
            arguments["tasks"] = [arguments["tasks"]]
        try:
            return cls(DelegateArguments.model_validate(arguments).tasks)
        except ValidationError as error:
            raise ToolError(
                f"No Task was started: {format_validation_error(error, DelegateArguments, arguments)}"
            ) from None

    def validate_call(self, context: WorkerContext) -> None:
        errors = dict.fromkeys(
            validate_task_requests(self.tasks, context.tool_names, context.constraints.paths, context.constraints.depth)
        )
        if errors:
            raise ToolError("\n".join(["No Task was started.", *list(errors)[:10]]))

    async def run(self, session: WorkerSession) -> str:
        await session.get_sandbox()
        await session.team.register_members({request.member for request in self.tasks if request.member})
        results: dict[str, Result] = {}
        delegation_task = session.jobs.start_task(_run_tasks(session, self.tasks, results))
        initial_message_count = session.context.read_message_count
        while not delegation_task.done() and session.context.read_message_count == initial_message_count:
            await session.wait_for_job_or_message(delegation_task)
            session.recorder.add_events(*session.list_unread_team_messages())
            await session.recorder.drain_inbox()
        if delegation_task.done():
            return delegation_task.result().text
        job = BackgroundJob(
            f"delegate {', '.join(request.task_id for request in self.tasks)}",
            delegation_task,
            lambda: _format_results(results),
        )
        job_id = session.jobs.move_to_background(job, is_delegation=True)
        return f"A message came, so the Tasks go on as job {job_id}. {WAIT_HINT}"


async def _run_tasks(session: WorkerSession, requests: Sequence[TaskRequest], results: dict[str, Result]) -> JobResult:
    """Run `requests` concurrently in dependency order, adding each Result to `results` as it completes."""
    journal = session.recorder.journal
    semaphore = asyncio.Semaphore(session.settings.parallel_tasks)
    completion_events = {request.task_id: asyncio.Event() for request in requests}

    async def run_when_ready(request: TaskRequest) -> None:
        for dependency in request.after:
            await completion_events[dependency].wait()
        if failed_dependencies := [dependency for dependency in request.after if results[dependency].status != "ok"]:
            summary = f"Not started: {failed_dependencies[0]} ended {results[failed_dependencies[0]].status}."
            results[request.task_id] = Result(task_id=request.task_id, status="skipped", summary=summary, steps=0)
        else:
            # Members may wait for each other, so they do not count against `parallel_tasks`.
            concurrency_guard: AbstractAsyncContextManager[object] = (
                session.team.activate_member(request.member) if request.member else semaphore
            )
            async with concurrency_guard:
                results[request.task_id] = await run_request(
                    request.model_copy(update={"trace_id": journal.ticket.trace_id})
                )
        completion_events[request.task_id].set()

    async def run_request(request: TaskRequest) -> Result:
        log_key = assign_task_log_key(
            request, journal.task, await journal.list_events(TaskDelegated, TaskCompleted), session.active_task_keys
        )
        session.active_task_keys.add(log_key.key)
        try:
            return await session.run_task(session, request, log_key)
        finally:
            session.active_task_keys.discard(log_key.key)

    running_tasks = [asyncio.create_task(run_when_ready(request)) for request in requests]
    try:
        await asyncio.gather(*running_tasks)
    finally:
        await cancel_and_wait(*running_tasks)
    return JobResult(_format_results({request.task_id: results[request.task_id] for request in requests}))


def _format_results(results: dict[str, Result]) -> str:
    return "\n".join(result.model_dump_json() for result in results.values())
