"""The transports to an MCP server: standard I/O inside the sandbox, and streamable HTTP from the desk."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from frontdesk.core.errors import FrontdeskError, InfrastructureError, OutageError, UsageError
from frontdesk.core.ports.sandbox import FileAccessError, Sandbox
from frontdesk.core.secrets import redact_diagnostic, secret
from frontdesk.core.settings.worker import McpServer
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.utils.text import format_single_line
from frontdesk.worker.mcp_schemas import sanitize_name


class McpTransport(Protocol):
    """Opens connections to one server, and explains a failure to connect."""

    NEGOTIATION_MODES: ClassVar[tuple[str, ...]]
    """The SDK's protocol negotiation modes to try in order, each on a new connection."""

    def open_streams(self) -> AbstractAsyncContextManager[Any]:
        """Connect, and yield the SDK's pair of message streams."""

    async def build_start_error(self, cause: BaseException | None) -> FrontdeskError:
        """Return the error for a connection that failed with `cause`, which is None after a timeout."""


@dataclass
class StdioTransport:
    """Runs `server.command` in `sandbox`."""

    # Some older servers exit on, or never answer, a `server/discover` request that precedes `initialize`.
    NEGOTIATION_MODES: ClassVar[tuple[str, ...]] = ("legacy", "auto")
    name: str
    server: McpServer
    sandbox: Sandbox

    @property
    def _stderr_path(self) -> str:
        return f"/tmp/mcp-{sanitize_name(self.name)}.log"

    @asynccontextmanager
    async def open_streams(self) -> AsyncIterator[Any]:
        to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
        command = f"exec 2>{self._stderr_path}\n{self.server.command}"
        async with self.sandbox.connect_stdio(command, env=self.server.env) as (reader, writer):
            forwarding_tasks = [
                asyncio.create_task(_forward_from_server(reader, to_session)),
                asyncio.create_task(_forward_to_server(from_session, writer)),
            ]
            try:
                async with incoming, outgoing:
                    yield incoming, outgoing
            finally:
                await cancel_and_wait(*forwarding_tasks)

    async def build_start_error(self, cause: BaseException | None) -> FrontdeskError:
        reason = "exited, or does not support MCP" if cause else f"did not start in {self.server.timeout:g} s"
        output = b""
        with suppress(FileAccessError):
            output = await self.sandbox.read_file(self._stderr_path, max_bytes=2**20)
        return InfrastructureError(f"The MCP server {self.name} {reason}.", output[-2_000:].decode(errors="replace"))


class HttpTransport:
    """Connects to `server.url` from this process, so that the token never enters a sandbox."""

    NEGOTIATION_MODES: ClassVar[tuple[str, ...]] = ("auto",)

    def __init__(self, name: str, server: McpServer) -> None:
        self.name, self.server = name, server
        self._last_status: int | None = None
        self._headers = {"User-Agent": "frontdesk"}
        if server.token_env:
            token = secret(server.token_env)
            if not (token.isascii() and token.isprintable()):
                raise UsageError(f"The token in {server.token_env} (mcp.{name}.token_env) is not printable ASCII.")
            self._headers["Authorization"] = f"Bearer {token}"

    @asynccontextmanager
    async def open_streams(self) -> AsyncIterator[Any]:
        assert self.server.url
        # Callers enforce `server.timeout`. A read timeout would also close the server's idle notification stream.
        timeout = httpx2.Timeout(self.server.timeout, read=None)
        hooks = {"response": [self._record_status]}
        # An HTTP proxy from the environment would receive the token of a loopback server unencrypted.
        trust_env = not (self.server.token_env and self.server.url.lower().startswith("http:"))
        async with (
            httpx2.AsyncClient(
                headers=self._headers, timeout=timeout, event_hooks=hooks, trust_env=trust_env
            ) as http_client,
            streamable_http_client(
                self.server.url, http_client=http_client, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    async def build_start_error(self, cause: BaseException | None) -> FrontdeskError:
        subject, status, token_env = f"The MCP server {self.name}", self._last_status, self.server.token_env
        if cause is None:
            return OutageError(f"{subject} did not answer in {self.server.timeout:g} s.")
        if status in (401, 403):
            reason = f"rejected the token in {token_env}" if token_env else f"requires mcp.{self.name}.token_env"
            return UsageError(f"{subject} {reason} (HTTP {status}).")
        if status and (status >= 500 or status in (408, 429)):
            return OutageError(f"{subject} is unavailable (HTTP {status}).")
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        network_error = next(
            (error for error in (cause, cause.__cause__) if isinstance(error, httpx2.RequestError)), None
        )
        detail = format_single_line(redact_diagnostic(str(network_error or cause) or type(cause).__name__), 200)
        if network_error:
            return OutageError(f"{subject} cannot be reached: {detail}")
        return UsageError(f"mcp.{self.name}.url is not a streamable HTTP endpoint of MCP (HTTP {status}): {detail}")

    async def _record_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._last_status = response.status_code


async def _forward_from_server(
    reader: asyncio.StreamReader, stream: MemoryObjectSendStream[SessionMessage | Exception]
) -> None:
    async with stream:
        while line := await reader.readline():
            with suppress(ValueError):  # Servers also print banners.
                await stream.send(SessionMessage(types.jsonrpc_message_adapter.validate_json(line, by_name=False)))


async def _forward_to_server(stream: MemoryObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter) -> None:
    async with stream:
        async for outgoing in stream:
            writer.write(outgoing.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
