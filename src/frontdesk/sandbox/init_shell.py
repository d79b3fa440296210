"""The init shell of a bubblewrap sandbox, which forks for each script that it reads on stdin.

It is process 1, so no command can kill it, and everything in the sandbox ends with it. Scripts communicate with the
host through named pipes, in a directory that the sandbox cannot modify.
"""

import asyncio
import itertools
import json
import os
import re
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

from frontdesk.core.errors import InfrastructureError
from frontdesk.sandbox.backend import MAX_LINE_BYTES, ConnectionHandler, ResourceUsage, ScriptChannel, wait_until_ready
from frontdesk.sandbox.limits import BYTES_PER_MB
from frontdesk.sandbox.mounts import SandboxLayout
from frontdesk.sandbox.network.namespace_listener import listen_in_namespace
from frontdesk.utils.processes import kill_process_group, start_process

PIPES_DIRECTORY = "/sandbox/pipes"
# Indexes among the fields that follow the command name in /proc/PID/stat.
_STAT_THREAD_COUNT_INDEX = 17
_STAT_RSS_PAGES_INDEX = 21
_MAX_UNBATCHED_READ_COUNT = 16
_SMALL_READ_BYTES = 1024
_BATCH_SECONDS = 0.01
# Job control gives each script a process group, and leaves SIGINT at its default for the tests that send it.
_INIT_SCRIPT = """
set -m
PATH=/usr/bin:/bin:${BASH%/*}
echo 1000 > /proc/self/oom_score_adj
ulimit -c 0
echo ready
exec > /dev/null 2>&1
"""


class _BatchingReaderProtocol(asyncio.StreamReaderProtocol):
    """Lets small writes accumulate in the pipe. A test runner may make one for each of 100,000 tests."""

    _read_count = 0
    _pipe_transport: asyncio.ReadTransport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.ReadTransport)
        self._pipe_transport = transport
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._read_count += 1
        transport = self._pipe_transport
        if self._read_count > _MAX_UNBATCHED_READ_COUNT and len(data) < _SMALL_READ_BYTES and transport.is_reading():
            transport.pause_reading()
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, transport.resume_reading)


class InitShell:
    """The `SandboxBackend` of a running bubblewrap sandbox."""

    has_kernel_memory_limit = False

    def __init__(self, process: asyncio.subprocess.Process, pid: int, layout: SandboxLayout) -> None:
        self._process = process
        self._pid = pid
        self._pipes_directory = layout.state_directory / "own/pipes"
        self._memory_limit_bytes = layout.settings.max_memory_mb * BYTES_PER_MB
        self._script_ids = itertools.count()
        self._open_transports: set[asyncio.BaseTransport] = set()

    async def spawn_script(self, script: str, *, with_stdin: bool = False) -> ScriptChannel:
        assert self._process.stdin
        if self._process.returncode is not None:
            raise InfrastructureError("The sandbox has ended.")
        script_id = next(self._script_ids)
        stdout_path, stdin_path = self._pipes_directory / f"{script_id}.out", self._pipes_directory / f"{script_id}.in"
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(MAX_LINE_BYTES)
        # Without a writer, opening the pipe inside the sandbox would block.
        placeholder_fd = _create_named_pipe(stdin_path, os.O_RDWR) if with_stdin else None
        try:
            pipe = os.fdopen(_create_named_pipe(stdout_path, os.O_RDONLY), "rb", buffering=0)
            protocol_type = asyncio.StreamReaderProtocol if with_stdin else _BatchingReaderProtocol
            read_transport, _ = await loop.connect_read_pipe(lambda: protocol_type(reader), pipe)
            self._open_transports.add(read_transport)
            write_transport: asyncio.WriteTransport | None = None

            def close_channel() -> None:
                self._open_transports.discard(read_transport)
                read_transport.close()
                if write_transport and (not write_transport.is_closing() or write_transport.get_write_buffer_size()):
                    write_transport.abort()

            stdin_target = f"{PIPES_DIRECTORY}/{stdin_path.name}" if with_stdin else "/dev/null"
            redirections = f"< {stdin_target} > {PIPES_DIRECTORY}/{stdout_path.name}"
            self._process.stdin.write(_build_eval_input(script, f"{redirections} &"))
            channel = await ScriptChannel(reader, None, close_channel).wait_until_started()
            if placeholder_fd is None:
                return channel
            pipe = os.fdopen(os.open(stdin_path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0)
            write_transport, protocol = await loop.connect_write_pipe(
                lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), pipe
            )
            return ScriptChannel(reader, asyncio.StreamWriter(write_transport, protocol, None, loop), close_channel)
        finally:
            stdout_path.unlink(missing_ok=True)
            if placeholder_fd is not None:
                os.close(placeholder_fd)
                stdin_path.unlink()

    async def measure_usage(self) -> ResourceUsage:
        return await asyncio.to_thread(self._read_usage)

    def listen_on_loopback(self, handler: ConnectionHandler) -> AbstractAsyncContextManager[int]:
        return listen_in_namespace(self._pid, handler)

    def close_transports(self) -> None:
        for transport in self._open_transports:
            transport.close()

    def _read_usage(self) -> ResourceUsage:
        thread_count, resident_bytes = 0, {}
        with suppress(OSError):
            proc_directory = Path(f"/proc/{self._pid}/root/proc")
            for name in os.listdir(proc_directory):  # noqa: PTH208  # Most entries need no `Path`.
                if name.isdecimal() and name != "1":
                    process = proc_directory / name
                    with suppress(OSError, IndexError):
                        fields = (process / "stat").read_bytes().rpartition(b") ")[2].split()
                        thread_count += int(fields[_STAT_THREAD_COUNT_INDEX])
                        resident_bytes[process] = int(fields[_STAT_RSS_PAGES_INDEX]) * os.sysconf("SC_PAGE_SIZE")
        # RSS counts shared pages once per process. PSS is exact but slow, so it is read only if RSS is over the limit.
        limit = self._memory_limit_bytes
        is_out_of_memory = (
            sum(resident_bytes.values()) > limit and sum(map(_read_proportional_memory, resident_bytes)) > limit
        )
        return ResourceUsage(thread_count, is_out_of_memory)


@asynccontextmanager
async def start_init_shell(
    command: list[str], descriptors: Sequence[int], layout: SandboxLayout, functions: str
) -> AsyncIterator[InitShell]:
    """Run the bubblewrap `command`, which inherits `descriptors`, and yield its shell.

    On exit, kill every process in the sandbox.
    """
    info_read_fd, info_write_fd = os.pipe()
    with os.fdopen(info_read_fd, "rb") as info:
        try:
            process = await start_process(
                *(command[0], "--info-fd", str(info_write_fd), *command[1:]),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                env={},
                pass_fds=[info_write_fd, *descriptors],
            )
        except OSError as error:
            raise InfrastructureError(f"The sandbox did not start: {error}.") from error
        finally:
            os.close(info_write_fd)
        assert process.stdin and process.stdout
        pid = None
        try:
            definitions = functions + _build_process_limit_function(layout)
            # LC_ALL is not exported. It keeps this shell from loading a locale each time that it sets a command's LANG.
            process.stdin.write(b"LC_ALL=C\n" + _build_eval_input(definitions, ";") + _INIT_SCRIPT.encode())
            await wait_until_ready(process.stdout)
            pid = json.loads(info.read1())["child-pid"]
            shell = InitShell(process, pid, layout)
            exit_task = asyncio.create_task(process.wait())
            exit_task.add_done_callback(lambda _: shell.close_transports())
            yield shell
        finally:
            if pid and process.returncode is None:
                # bubblewrap exits only after the kernel has killed every process in the sandbox.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                await process.wait()
            await kill_process_group(process)


def _build_eval_input(script: str, terminator: str) -> bytes:
    """Return the input that makes the init shell evaluate `script`. `terminator` ends the `eval` command.

    bash reads commands from a pipe with one system call per byte, whereas `read -N` reads its argument at once.
    """
    # `read` does not count NUL bytes, so one would make it consume the next command.
    payload = script.encode(errors="replace").replace(b"\0", b"")
    # Without -a, bash sets half a megabyte aside for the exit codes of disowned jobs.
    return b'read -rN%d script; eval "$script" %b disown -a\n%b' % (len(payload), terminator.encode(), payload)


def _build_process_limit_function(layout: SandboxLayout) -> str:
    """Return the shell function `limit_processes`, which caps a fork bomb until the monitor detects it."""
    # Before Linux 5.14 this limit would count the user's other processes.
    is_per_namespace = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
    action = f"ulimit -u {2 * layout.settings.max_processes} 2> /dev/null" if is_per_namespace else ":"
    return f"limit_processes() {{ {action}; }}\n"


def _create_named_pipe(path: Path, mode: int) -> int:
    try:
        os.mkfifo(path, 0o600)
        return os.open(path, mode | os.O_NONBLOCK)
    except OSError as error:
        raise InfrastructureError(f"The sandbox cannot start a command: {error.strerror}.") from error


def _read_proportional_memory(process: Path) -> int:
    with suppress(OSError):
        sizes = re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", (process / "smaps_rollup").read_text(), re.MULTILINE)
        return sum(map(int, sizes)) * 1024
    return 0
