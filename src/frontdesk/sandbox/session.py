"""Implements the `Sandbox` port on top of any `SandboxBackend`."""

import asyncio
import itertools
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from secrets import token_hex
from shlex import join, quote

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH, CommandOutput, CommandResult, FileAccessError
from frontdesk.sandbox import scripts
from frontdesk.sandbox.backend import SandboxBackend, ScriptChannel, relay_streams
from frontdesk.sandbox.limits import ResourceLimitMonitor
from frontdesk.sandbox.output import ExitCodeParser, OutputCapture

KILLED_EXIT_CODE = 137
_MAX_COMMAND_BYTES = 120_000  # Linux allows one argument 128 KiB.
_FILE_TIMEOUT_SECONDS = 60


class SessionProcess:
    """A command that was started in a sandbox. `result` is None until it ends."""

    def __init__(self, capture: OutputCapture, kill: Callable[[], Awaitable[None]]) -> None:
        self.capture = capture
        self.termination_reason = ""
        self.result: CommandResult | None = None
        self._kill_processes = kill
        self._ended = asyncio.Event()

    async def wait(self) -> CommandResult:
        await self._ended.wait()
        assert self.result
        return self.result

    def get_output(self) -> CommandOutput:
        return self.capture.get_output()

    async def stop(self) -> None:
        self.termination_reason = self.termination_reason or "It was stopped."
        await self._kill_processes()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), 0.5)
        self.set_exit_code(KILLED_EXIT_CODE)

    def set_exit_code(self, exit_code: int) -> None:
        if not self.result:
            self.result = CommandResult(exit_code, self.get_output(), self.termination_reason if exit_code else "")
            self._ended.set()


class SandboxSession:
    """A running sandbox that executes commands, accesses files and enforces resource limits."""

    def __init__(
        self,
        backend: SandboxBackend,
        output_directory: Path,
        limits: ResourceLimitMonitor,
        variables: Mapping[str, str],
    ) -> None:
        self._exports = scripts.build_export_statements(variables)
        self._backend = backend
        self._output_directory = output_directory
        self._limits = limits
        self._command_ids = itertools.count(
            max((int(file.stem) for file in output_directory.glob("*.log")), default=0) + 1
        )
        self._commands: set[SessionProcess] = set()
        self._services: set[SessionProcess] = set()
        self._script_count = self._stdio_connection_count = 0
        self._pending_notice = ""
        self._busy = asyncio.Event()
        self._kill_lock = asyncio.Lock()
        self._tasks = {asyncio.create_task(self._monitor_limits())}

    @property
    def idle_operation_count(self) -> int | None:
        return None if self._commands or self._services or self._stdio_connection_count else self._script_count

    async def start_command(
        self, command: str, *, max_output_bytes: int = 12_000, is_service: bool = False, prelude: str = ""
    ) -> SessionProcess:
        command_id = next(self._command_ids)
        marker = (scripts.SERVICE_MARKER_BASE if is_service else scripts.COMMAND_MARKER_BASE) + command_id
        if error_message := _get_command_error(command):
            command = f"echo {quote(error_message)}; exit 126"
        token = token_hex(8)
        program_name = scripts.parse_simple_command_name(command)
        script = join(["run_command", str(marker), token, command, self._exports + prelude, program_name])
        channel = await self._spawn_marked(script, marker)
        try:
            capture = OutputCapture(self._output_directory / f"{command_id}.log", max_output_bytes)
        except OSError as error:
            channel.close()
            await self._kill_processes(str(marker))
            raise InfrastructureError(f"A command's output cannot be kept: {error.strerror}.") from error
        process = SessionProcess(capture, lambda: self._kill_processes(str(marker)))
        if self._pending_notice:
            capture.append(f"[{self._pending_notice}]\n".encode())
            self._pending_notice = ""
        (self._services if is_service else self._commands).add(process)
        task = asyncio.create_task(self._capture_output(process, channel, ExitCodeParser(token)), eager_start=True)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return process

    async def run(
        self, command: str, *, timeout_seconds: float, max_output_bytes: int = 12_000, prelude: str = ""
    ) -> CommandResult:
        process = await self.start_command(command, max_output_bytes=max_output_bytes, prelude=prelude)
        try:
            async with asyncio.timeout(timeout_seconds):
                return await process.wait()
        except TimeoutError:
            process.termination_reason = f"It passed its time limit of {timeout_seconds:g} s."
        finally:
            if not process.result:
                await process.stop()
        return await process.wait()

    async def read_file(self, path: str, *, max_bytes: int) -> bytes:
        content = await self._run_file_script(path, f"read_file {quote(_get_absolute_path(path))} {max_bytes + 1}")
        if len(content) > max_bytes:
            raise FileAccessError(f"{path} is larger than {max_bytes:,} bytes. Use a command to read a part of it.")
        return content

    async def write_file(self, path: str, content: bytes) -> None:
        absolute = _get_absolute_path(path)
        if not absolute.startswith((f"{SANDBOX_CHECKOUT_PATH}/", "/tmp/")):
            raise FileAccessError(f"{path} is outside the checkout ({SANDBOX_CHECKOUT_PATH}) and /tmp.")
        await self._run_file_script(path, f"write_file {quote(absolute)} {len(content)} {token_hex(4)}", content)

    @asynccontextmanager
    async def connect_stdio(
        self, command: str, *, env: Mapping[str, str]
    ) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
        if error_message := _get_command_error(command):
            raise InfrastructureError(error_message)
        marker = scripts.SERVICE_MARKER_BASE + next(self._command_ids)
        exports = self._exports + scripts.build_export_statements(env)
        script = f"set_marker {marker}; launch {quote(command)} {quote(exports)}"
        channel = await self._spawn_marked(script, marker, with_stdin=True)
        self._stdio_connection_count += 1
        try:
            assert channel.writer
            yield channel.reader, channel.writer
        finally:
            self._stdio_connection_count -= 1
            await self._kill_processes(str(marker))
            channel.close()

    def forward_socket(self, socket: Path) -> AbstractAsyncContextManager[int]:
        async def relay_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await relay_streams((reader, writer), await asyncio.open_unix_connection(socket))

        return self._backend.listen_on_loopback(relay_connection)

    async def run_internal_script(self, script: str, *, max_bytes: int) -> bytes:
        end_marker = token_hex(8)
        channel = await self._spawn_script(f"printf .; {{ {script}\n}} && printf {end_marker}")
        try:
            async with asyncio.timeout(_FILE_TIMEOUT_SECONDS):
                await channel.reader.readexactly(max_bytes + len(end_marker) + 1)
        except asyncio.IncompleteReadError as end_of_file:
            if end_of_file.partial.endswith(end_marker.encode()):
                return end_of_file.partial[: -len(end_marker)]
            raise FileAccessError("The script failed.") from None
        except TimeoutError:
            raise FileAccessError(f"The script did not finish in {_FILE_TIMEOUT_SECONDS} s.") from None
        finally:
            channel.close()
        raise FileAccessError(f"The script printed more than {max_bytes:,} bytes.")

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for command in self._commands | self._services:
            command.set_exit_code(KILLED_EXIT_CODE)
            command.capture.close()

    def _spawn_script(self, script: str, *, with_stdin: bool = False) -> Coroutine[None, None, ScriptChannel]:
        self._script_count += 1
        return self._backend.spawn_script(script, with_stdin=with_stdin)

    async def _spawn_marked(self, script: str, marker: int, *, with_stdin: bool = False) -> ScriptChannel:
        """Spawn `script`. If the call is cancelled, kill the processes that carry `marker`."""
        async with self._kill_lock:  # A kill that is in progress would terminate this script too.
            spawn_task = asyncio.create_task(self._spawn_script(script, with_stdin=with_stdin), eager_start=True)
        # A container may take longer than one poll to start the script, and a poll that finds no process is the last.
        spawn_task.add_done_callback(lambda _: self._busy.set())
        try:
            return await asyncio.shield(spawn_task)
        except asyncio.CancelledError:
            # The script has been sent already, and no caller will get a handle to stop it.
            with suppress(InfrastructureError):
                (await spawn_task).close()
                await self._kill_processes(str(marker))
            raise

    async def _capture_output(
        self, command: SessionProcess, channel: ScriptChannel, exit_code_parser: ExitCodeParser
    ) -> None:
        """Copy the output from `channel` to `command` until EOF, and record its exit code."""
        try:
            while True:
                chunk = await channel.reader.read(2**20)
                command.capture.append(exit_code_parser.strip_exit_marker(chunk))
                if not command.result and (exit_code_parser.exit_code is not None or not chunk):
                    exit_code = KILLED_EXIT_CODE if exit_code_parser.exit_code is None else exit_code_parser.exit_code
                    if exit_code and not command.termination_reason and self._backend.has_kernel_memory_limit:
                        await self._enforce_limits()
                    command.set_exit_code(exit_code)
                    self._commands.discard(command)
                if not chunk:
                    return
        finally:
            command.set_exit_code(KILLED_EXIT_CODE)
            command.capture.close()
            channel.close()

    async def _run_script(self, script: str, content: bytes | None = None) -> bytes:
        channel = await self._spawn_script(script, with_stdin=content is not None)
        try:
            if channel.writer:
                channel.writer.write(content or b"")
                channel.writer.write_eof()
            return await channel.reader.read()
        finally:
            channel.close()

    async def _run_file_script(self, path: str, script: str, content: bytes | None = None) -> bytes:
        """Run the file operation `script` and return its output. Raise `FileAccessError` if it fails."""
        try:
            async with asyncio.timeout(_FILE_TIMEOUT_SECONDS):
                response = await self._run_script(script, content)
        except TimeoutError:
            raise FileAccessError(f"{path} did not answer in {_FILE_TIMEOUT_SECONDS} s.") from None
        if not response.startswith(b"+"):
            raise FileAccessError(f"{path} {response[1:].decode(errors='replace') or 'cannot be reached'}.")
        return response[1:]

    async def _kill_processes(self, marker_pattern: str) -> None:
        with suppress(InfrastructureError):  # An ended sandbox has nothing left to stop.
            await self._run_script(f"stop_marked {quote(marker_pattern)}")

    async def _monitor_limits(self) -> None:
        """Poll the limits while any process runs, so that an idle sandbox costs nothing."""
        while await self._busy.wait():
            self._busy.clear()
            await asyncio.sleep(0.2)
            if await self._enforce_limits():
                self._busy.set()

    async def _enforce_limits(self) -> bool:
        """Kill commands, and then services, if a limit is exceeded. Return whether any process was running."""
        usage = await self._backend.measure_usage()
        if reason := await self._limits.describe_exceeded_limit(usage):
            if self._pending_notice and not self._commands:
                affected_processes, marker_pattern = self._services, scripts.COMMAND_OR_SERVICE_MARKER_PATTERN
                self._pending_notice = f"{reason} Its services were ended."
            else:
                affected_processes, marker_pattern = self._commands, scripts.COMMAND_MARKER_PATTERN
                self._pending_notice = "" if affected_processes else f"{reason} What was left running was ended."
            for command in affected_processes:
                command.termination_reason = reason
            async with self._kill_lock:
                await self._kill_processes(marker_pattern)
                await self._limits.recount_disk_if_exceeded()
        return usage.process_count > 0 or bool(self._commands)


def _get_command_error(command: str) -> str:
    if "\0" in command:
        return "A command cannot hold a NUL character."
    if len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
        return f"The command is longer than {_MAX_COMMAND_BYTES:,} bytes. Write it to a file and run that."
    return ""


def _get_absolute_path(path: str) -> str:
    if not path or "\0" in path or len(path) > 4096:
        raise FileAccessError(f"{path[:200]!r} is not a path.")
    return posixpath.normpath(posixpath.join(SANDBOX_CHECKOUT_PATH, path))
