"""The interfaces that the bubblewrap and container backends implement. The rest of the sandbox is built on them."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol

from msgspec import Struct

from frontdesk.core.errors import InfrastructureError
from frontdesk.sandbox.mounts import SandboxLayout
from frontdesk.utils.text import format_single_line

StreamPair = tuple[asyncio.StreamReader, asyncio.StreamWriter]
ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
MAX_LINE_BYTES = 2**24
"""The stream buffer limit, sized for programs that exchange JSON lines."""
_START_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**16


class ScriptChannel(Struct, frozen=True):
    """The standard output and input of a script."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter | None
    close: Callable[[], None]

    async def wait_until_started(self) -> ScriptChannel:
        """Wait for the `.` that a script prints on startup. Raise `InfrastructureError` on EOF or timeout."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                    if await self.reader.read(1) == b".":
                        return self
            raise InfrastructureError("The sandbox has ended, or can start no more commands.")
        except BaseException:
            self.close()
            raise


class ResourceUsage(Struct, frozen=True):
    """A measurement of a sandbox's processes and memory."""

    process_count: int
    """The number of processes and threads, excluding the sandbox's init shell."""
    is_out_of_memory: bool


class SandboxBackend(Protocol):
    """A running isolated environment that executes scripts."""

    has_kernel_memory_limit: bool
    """Whether the kernel enforces the memory limit, and so may kill a command before usage is measured."""

    async def spawn_script(self, script: str, *, with_stdin: bool = False) -> ScriptChannel:
        """Run the POSIX `script`, which must print a dot first, in its own process group.

        The channel has a writer only if `with_stdin` is true.
        """

    async def measure_usage(self) -> ResourceUsage: ...

    def listen_on_loopback(self, handler: ConnectionHandler) -> AbstractAsyncContextManager[int]:
        """Yield a free loopback port in the sandbox whose connections `handler` serves on the host."""


class Isolator(Protocol):
    """A factory of backends for an isolation tool."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> tuple[str, ...]:
        """The directories for PATH, where `$PATH` stands for an image's own."""

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that the toolchains need."""

    async def get_toolchain_fingerprint(self) -> str:
        """Return a string that changes when the toolchain does."""

    async def can_overlay(self) -> bool: ...

    def start_backend(self, layout: SandboxLayout, functions: str) -> AbstractAsyncContextManager[SandboxBackend]:
        """Start a backend with `layout`, whose scripts can call the shell `functions`."""


def uses_bubblewrap(kind: str, image: str | None) -> bool:
    """Return whether the `sandbox` setting `kind` and `image` select bubblewrap, as opposed to a container."""
    return kind == "bubblewrap" or (kind == "auto" and not image and sys.platform == "linux")


async def wait_until_ready(output: asyncio.StreamReader) -> None:
    """Wait for the init shell's `ready` line. Raise `InfrastructureError` if `output` ends first."""
    startup_output = b""
    while (line := await output.readline()) != b"ready\n":
        if not line:
            text = startup_output.decode(errors="replace")
            raise InfrastructureError(f"The sandbox did not start: {format_single_line(text, 200)}", text)
        startup_output += line


async def relay_streams(client: StreamPair, server: StreamPair, max_bytes: int | None = None) -> None:
    """Copy data in both directions until `server` reaches EOF, then close it. At most `max_bytes` are sent to it."""
    send_task = asyncio.create_task(_copy_stream(client[0], server[1], max_bytes))
    try:
        await _copy_stream(server[0], client[1], None)
    finally:
        send_task.cancel()
        server[1].close()


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_bytes: int | None) -> None:
    with suppress(OSError):
        while max_bytes != 0 and (chunk := await reader.read(min(max_bytes or _CHUNK_BYTES, _CHUNK_BYTES))):
            writer.write(chunk)
            await writer.drain()
            max_bytes = max_bytes and max_bytes - len(chunk)
    with suppress(OSError):
        if max_bytes != 0 and writer.can_write_eof():
            writer.write_eof()
