"""The `shell` tool, which moves slow commands to the background, and the `job` tool, which inspects or stops them."""

import asyncio
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from frontdesk.core.ports.journal import Journal
from frontdesk.core.ports.sandbox import CommandOutput, CommandResult, ProcessHandle
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.worker.background_jobs import WAIT_HINT, BackgroundJob, JobResult
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.session import WorkerSession
from frontdesk.worker.tools.argument_repair import pop_argument
from frontdesk.worker.tools.base import Tool, ToolError, normalize_checkout_path

_LIVE_OUTPUT_INTERVAL_SECONDS = 1.0
_MAX_PROGRESS_CHARACTERS = 1_500
_PATH_CANDIDATE = re.compile(r"[\w./@-]+")


class Shell(Tool, frozen=True):
    """Run a command in a new shell. A slow one moves to the background, and sends you its result."""

    command: str

    @classmethod
    def adapt_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Unwrap a command that is given as an argument vector for a shell, and apply a working directory."""
        match arguments.get("command"):
            case [str(command)] | ["bash" | "sh" | "/bin/bash" | "/bin/sh", "-c" | "-lc", str(command)]:
                arguments["command"] = command
        if isinstance(command_text := arguments.get("command"), str) and command_text.strip():
            directory = pop_argument(arguments, ("cwd", "workdir", "workingdirectory", "workingdir", "directory"))
            if directory is not None:
                arguments["command"] = f"cd -- {shlex.quote(str(directory))} || exit\n{command_text}"
        return arguments

    def validate_call(self, context: WorkerContext) -> None:
        if not self.command.strip() or "\0" in self.command:
            raise ToolError("command must be text that is not empty and holds no NUL.")

    def list_paths(self) -> Iterable[str]:
        return map(normalize_checkout_path, _PATH_CANDIDATE.findall(self.command[:1_000]))

    async def run(self, session: WorkerSession) -> str:
        process = await (await session.get_sandbox()).start_command(
            self.command, max_output_bytes=session.output_limit_bytes
        )
        command_task = session.jobs.start_task(_wait_for_command(process, self.command, session.recorder.journal))
        await asyncio.wait([command_task], timeout=session.settings.background_after)
        if command_task.done():
            text, failed = command_task.result()
            if failed:
                raise ToolError(text)
            return text
        job = BackgroundJob(self.command, command_task, lambda: _format_progress(process.get_output()))
        job_id = session.jobs.move_to_background(job)
        return f"Still running, as job {job_id}. {WAIT_HINT}\n{job.format_progress()}".strip()


class JobTool(Tool, frozen=True):
    """See a background job's output, or stop it."""

    id: int
    stop: bool = False

    def validate_call(self, context: WorkerContext) -> None:
        if self.id not in context.jobs:
            raise ToolError(f"Job {self.id} is not running. Running: {', '.join(map(str, context.jobs)) or 'none'}.")

    async def run(self, session: WorkerSession) -> str:
        job = session.jobs.running_jobs[self.id]
        if job.task.done():
            return "It has ended. Its result follows."
        if self.stop:
            await cancel_and_wait(job.task)
            return f"Stopped.\n{job.format_progress()}".strip()
        return f"Still running. {WAIT_HINT}\n{job.format_progress()}".strip()


def format_command_output(output: CommandOutput) -> str:
    """Return the text of `output`. If it was truncated, name the file that has all of it."""
    if not output.tail:
        return output.head
    return f"{output.head}\n[Cut: {output.size_bytes:,} bytes in all, kept in {output.file_path}]\n{output.tail}"


def _format_progress(output: CommandOutput) -> str:
    text = output.tail or output.head
    return (
        text
        if len(text) <= _MAX_PROGRESS_CHARACTERS
        else f"[The rest is in {output.file_path}]\n{text[-_MAX_PROGRESS_CHARACTERS:]}"
    )


def build_job_result(result: CommandResult) -> JobResult:
    text = format_command_output(result.output).rstrip("\n")
    if result.exit_code == 0 and not result.termination_reason:
        return JobResult(text if text.strip() else "(no output)")
    return JobResult(f"{text}\n[Exit code {result.exit_code}. {result.termination_reason}".strip() + "]", failed=True)


async def _wait_for_command(process: ProcessHandle, command: str, journal: Journal) -> JobResult:
    """Wait for `process`, publishing its live output periodically. A fast command causes no database write."""
    output_key, published_bytes = "", -1
    try:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LIVE_OUTPUT_INTERVAL_SECONDS):
                    result = await process.wait()
                break
            if (output := process.get_output()).size_bytes != published_bytes:
                output_key, published_bytes = output_key or uuid4().hex, output.size_bytes
                await journal.publish_live_output(output_key, command, output.tail or output.head)
    except BaseException:
        await process.stop()
        raise
    finally:
        if output_key:
            await journal.publish_live_output(output_key, command, None)
    return build_job_result(result)
