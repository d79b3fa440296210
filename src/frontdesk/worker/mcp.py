"""Connects to the MCP servers that a repository allows, and exposes their tools."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any, NamedTuple

from frontdesk.core.errors import UsageError, format_missing_extra
from frontdesk.core.model_messages import Image, ToolSpec
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.settings.worker import McpServer
from frontdesk.worker.mcp_schemas import sanitize_name
lazy from frontdesk.worker.mcp_client import McpConnection

TOOL_NAME_SEPARATOR = "__"


class McpToolResult(NamedTuple):
    """The text and images that an MCP tool returned."""

    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


class McpTool(NamedTuple):
    """A tool of an MCP server: its specification, and the function that calls it."""

    spec: ToolSpec
    call: Callable[[dict[str, Any]], Awaitable[McpToolResult]]
    reconnect: Callable[[Sandbox], Awaitable[None]]
    """Starts the server again in a sandbox that replaced its own. It does nothing for a remote server."""


async def connect_mcp_servers(
    stack: AsyncExitStack,
    run_context: AgentRunContext,
    get_sandbox: Callable[[], Awaitable[Sandbox]],
    allowed_tools: Collection[str] | None,
) -> dict[str, McpTool]:
    """Start the servers that provide any of `allowed_tools` (None allows all), and return those tools by name.

    The servers stop when `stack` closes.
    """
    repo_settings, tools_by_name = run_context.workspace.repo_settings, {}
    for name in repo_settings.mcp:
        prefix = sanitize_name(name + TOOL_NAME_SEPARATOR)
        if allowed_tools is not None and not any(tool.startswith(prefix) for tool in allowed_tools):
            continue
        server = run_context.settings.mcp[name]
        connection = await open_connection(stack, name, server, None if server.url else await get_sandbox())
        for tool in connection.select_tools(server.tools, repo_settings.mcp_tools.get(name)):
            if allowed_tools is None or tool.spec.name in allowed_tools:
                tools_by_name[tool.spec.name] = tool
    return tools_by_name


async def open_connection(
    stack: AsyncExitStack, name: str, server: McpServer, sandbox: Sandbox | None
) -> McpConnection:
    """Connect to `server` until `stack` closes. `sandbox` runs its command, and is None for a remote server.

    Raises:
        UsageError: The `mcp` extra is missing, or a remote server rejects the token or the URL.
        OutageError: A remote server is unavailable.
        InfrastructureError: The command exited, or did not start in time.
    """
    try:
        # The SDK is slow to import, so it is loaded off the event loop before the lazy name is used.
        await asyncio.to_thread(import_module, "frontdesk.worker.mcp_client")
    except ImportError:
        raise UsageError(format_missing_extra("An MCP server", "mcp")) from None
    connection = McpConnection(name, server, sandbox)
    stack.push_async_callback(connection.close)
    await connection.connect()
    return connection
