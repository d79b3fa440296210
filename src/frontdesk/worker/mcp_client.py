"""The client for one MCP server. Importing this module takes most of a second."""

import asyncio
import base64
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any

import msgspec
from mcp import Client, types
from mcp.shared.exceptions import SessionNotFoundError

from frontdesk.core.model_messages import Image, ToolSpec
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.secrets import redact_diagnostic
from frontdesk.core.settings.worker import McpServer
from frontdesk.utils.images import IMAGE_MEDIA_TYPES
from frontdesk.utils.redaction import redact
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.utils.text import format_single_line, truncate_text
from frontdesk.worker.mcp import TOOL_NAME_SEPARATOR, McpTool, McpToolResult
from frontdesk.worker.mcp_schemas import flatten_schema, sanitize_name
from frontdesk.worker.mcp_transports import HttpTransport, McpTransport, StdioTransport
from frontdesk.worker.message_rendering import MAX_IMAGE_BYTES


class McpConnection:
    """A session with the MCP server `name`, which runs in `sandbox`, or is remote if that is None."""

    _client: Client

    def __init__(self, name: str, server: McpServer, sandbox: Sandbox | None) -> None:
        self._name, self._timeout_seconds = name, server.timeout
        self._transport: McpTransport = (
            StdioTransport(name, server, sandbox) if sandbox else HttpTransport(name, server)
        )
        self._session_task: asyncio.Task[None] | None = None
        self._server_tools: list[types.Tool] = []

    @property
    def tool_names(self) -> list[str]:
        """The server's own names of all its tools."""
        return [tool.name for tool in self._server_tools]

    async def connect(self) -> None:
        """Start a session and list the server's tools. Raise the transport's error if that fails."""
        cause = None
        for mode in self._transport.NEGOTIATION_MODES:
            await self.close()
            ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            # A separate task keeps the SDK's task groups from cancelling the Worker or wrapping its errors.
            self._session_task = task = asyncio.create_task(self._run_session(mode, ready))
            await asyncio.wait([ready, task], timeout=self._timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
            if ready.done():
                return
            if (cause := task.exception() if task.done() else None) is None:
                break
        raise await self._transport.build_start_error(cause)

    async def reconnect(self, sandbox: Sandbox) -> None:
        if isinstance(self._transport, StdioTransport):
            self._transport.sandbox = sandbox
            await self.connect()

    async def close(self) -> None:
        if self._session_task:
            await cancel_and_wait(self._session_task)

    def select_tools(self, *allowlists: Collection[str] | None) -> list[McpTool]:
        """Return the tools that are in all of `allowlists`, sorted by name. None allows every tool."""
        prefix = self._name + TOOL_NAME_SEPARATOR
        name_counts = Counter(sanitize_name(prefix + name) for name in self.tool_names)
        return [
            McpTool(
                ToolSpec(
                    sanitize_name(prefix + tool.name, is_ambiguous=name_counts[sanitize_name(prefix + tool.name)] > 1),
                    truncate_text(redact(tool.description or tool.name), 1_000),
                    flatten_schema(tool.input_schema),
                ),
                partial(self._call_tool, tool.name),
                self.reconnect,
            )
            for tool in sorted(self._server_tools, key=lambda tool: tool.name)
            if all(allowlist is None or tool.name in allowlist for allowlist in allowlists)
        ]

    async def _run_session(self, mode: str, ready: asyncio.Future[None]) -> None:
        """Run the session until cancelled. Set `ready` once all pages of the server's tools are listed."""
        async with Client(self._transport.open_streams(), mode=mode, cache=None) as client:
            page = await client.list_tools()
            server_tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                server_tools += page.tools
            self._client, self._server_tools = client, server_tools
            ready.set_result(None)
            await asyncio.Future()

    async def _call_tool(self, tool_name: str, arguments: dict[str, Any]) -> McpToolResult:
        """Call `tool_name` with `arguments`. A timeout or server error becomes a failed result."""
        try:
            async with asyncio.timeout(self._timeout_seconds):
                try:
                    return _convert_result(await self._client.call_tool(tool_name, arguments))
                except SessionNotFoundError:
                    # The server restarted or expired the session, and did not run the call.
                    await self.connect()
                    return _convert_result(await self._client.call_tool(tool_name, arguments))
        except TimeoutError:
            message = f"The MCP server {self._name} did not answer in {self._timeout_seconds:g} s."
        except Exception as error:  # Any server error fails only this call.
            reason = format_single_line(redact_diagnostic(str(error)) or "it has ended", 300)
            message = f"The MCP server {self._name} failed: {reason}"
        return McpToolResult(message, failed=True)


def _convert_result(result: types.CallToolResult) -> McpToolResult:
    """Convert `result` to text and images. Unsupported content becomes a placeholder."""
    texts, images = [], []
    for part in result.content:
        if isinstance(part, types.TextContent):
            texts.append(part.text)
        elif (
            isinstance(part, types.ImageContent)
            and part.mime_type in IMAGE_MEDIA_TYPES
            and len(part.data) < MAX_IMAGE_BYTES
        ):
            images.append(Image(part.mime_type, base64.b64decode(part.data)))
        elif isinstance(part, types.EmbeddedResource) and isinstance(part.resource, types.TextResourceContents):
            texts.append(part.resource.text)
        else:
            texts.append(f"[{part.type} left out]")
    if not texts and result.structured_content is not None:
        texts.append(msgspec.json.encode(result.structured_content).decode())
    # A server may echo its token, and a long result is written to a file in the sandbox.
    text = redact("\n".join(texts)).replace("\0", "\ufffd")
    return McpToolResult(text or "(no output)", result.is_error, tuple(images))
