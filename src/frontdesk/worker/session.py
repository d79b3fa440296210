"""The state that the loop and the tools of one Worker or Task share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, NoReturn

from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.events.worker import TeamMessageReceived
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.ports.workspace import Workspace
from frontdesk.core.settings.worker import WorkerSettings
from frontdesk.core.tasks import Result
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.worker.background_jobs import BackgroundJobManager
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.instructions import RepositoryInstructions
from frontdesk.worker.mcp import McpTool
from frontdesk.worker.message_rendering import get_attachment_path
from frontdesk.worker.recorder import EventRecorder
from frontdesk.worker.task_requests import TaskLogKey, TaskRequest
from frontdesk.worker.teams import Team

_MIN_OUTPUT_BYTES = 500


def reject_delegation(*_: object) -> NoReturn:
    """Serve as `run_task` for an agent that has no `delegate` tool."""
    raise AssertionError("This agent has no `delegate` tool.")


class LazyWorkspace:
    """A workspace or, given `fork_name`, a fork of it that is opened on first use and closed with `stack`."""

    def __init__(
        self, workspace: Workspace, stack: AsyncExitStack, fork_name: str = "", *, read_only: bool = False
    ) -> None:
        self._workspace, self._stack, self._pending_fork_name, self._read_only = workspace, stack, fork_name, read_only
        self._lock = asyncio.Lock()

    async def get_workspace(self) -> Workspace:
        async with self._lock:
            if self._pending_fork_name:
                fork = self._workspace.open_fork(self._pending_fork_name, read_only=self._read_only)
                self._workspace, self._pending_fork_name = await self._stack.enter_async_context(fork), ""
        return self._workspace

    async def get_sandbox(self) -> Sandbox:
        return await (await self.get_workspace()).get_sandbox()


@dataclass
class WorkerSession:
    """The context, workspace, team and background jobs of a running Worker or Task."""

    run_context: AgentRunContext
    recorder: EventRecorder
    lazy_workspace: LazyWorkspace
    instructions: RepositoryInstructions
    team: Team
    run_task: Callable[[WorkerSession, TaskRequest, TaskLogKey], Awaitable[Result]]
    member_name: str = ""
    mcp_tools: dict[str, McpTool] = field(default_factory=dict)
    """The tools of MCP servers."""
    active_task_keys: set[str] = field(default_factory=set)
    """The log keys of this session's running Tasks."""

    def __post_init__(self) -> None:
        self.jobs = BackgroundJobManager(self.recorder)
        self.context.pending_attachments += self.run_context.mandate.files

    @property
    def context(self) -> WorkerContext:
        return self.recorder.context

    @property
    def settings(self) -> WorkerSettings:
        return self.run_context.settings.worker

    @property
    def output_limit_bytes(self) -> int:
        """The maximum size of the next tool output."""
        max_bytes = self.context.constraints.max_output_bytes
        remaining_bytes = self.settings.output_bytes if max_bytes is None else max_bytes - self.context.output_bytes
        return max(_MIN_OUTPUT_BYTES, min(self.settings.output_bytes, remaining_bytes))

    async def get_sandbox(self) -> Sandbox:
        """Return the sandbox, after writing any pending attachments to it."""
        sandbox = await self.lazy_workspace.get_sandbox()
        while self.context.pending_attachments:
            file = self.context.pending_attachments.pop()
            await sandbox.write_file(get_attachment_path(file), file.data)
        return sandbox

    def list_unread_team_messages(self) -> list[TeamMessageReceived]:
        if not self.member_name:
            return []
        return self.team.list_unread_messages(self.member_name, self.context.team_message_count)

    async def wait_for_job_or_message(self, *tasks: asyncio.Task[Any]) -> None:
        """Wait until a message may have arrived or one of `tasks` (default: the background jobs) ends.

        Raises:
            BudgetExceededError: The Ticket's time budget ran out.
        """
        journal = self.recorder.journal
        message_task = asyncio.create_task(
            self.team.wait_for_message(self.member_name, self.context.team_message_count)
            if self.member_name
            else journal.wait_for_inbox()
        )
        job_tasks: Iterable[asyncio.Task[Any]] = tasks or [job.task for job in self.jobs.running_jobs.values()]
        awaited_tasks = (message_task, *job_tasks)
        try:
            remaining_seconds = journal.ticket.limits.seconds - journal.ticket.spent.seconds
            done, _ = await asyncio.wait(
                awaited_tasks, timeout=max(remaining_seconds, 0), return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            await cancel_and_wait(message_task)
        if not done:
            # Elapsed time is only added to the budget when an event is written.
            await journal.append(NoticeLogged("The time budget was exhausted during a wait."))
            await journal.check_budget()
