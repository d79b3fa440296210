"""The registry of built-in tools: selects those that a Worker gets, and parses calls to them."""

from collections.abc import Collection, Mapping
from functools import cache

from frontdesk.core.events.worker import WorkerConstraints
from frontdesk.core.model_messages import ToolCall, ToolSpec
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.tool_calls import decode_tool_arguments
from frontdesk.worker.tools.base import Tool, ToolError
from frontdesk.worker.tools.delegate import Delegate
from frontdesk.worker.tools.dependency import Dependency
from frontdesk.worker.tools.files import Edit, Read, Write
from frontdesk.worker.tools.finish import Finish
from frontdesk.worker.tools.mcp import McpToolCall
from frontdesk.worker.tools.messaging import HandBack, Message, ProposeRule, Say
from frontdesk.worker.tools.review import SubmitFindings
from frontdesk.worker.tools.screenshot import Screenshot, VerifierScreenshot
from frontdesk.worker.tools.shell import JobTool, Shell
from frontdesk.worker.tools.verifier import SubmitTests, VerifierShell, VerifierWrite
lazy from frontdesk.worker.tools.setup_agent import GiveUp, SetupShell, SubmitCommands

__all__ = ["TOOLS", "VERIFIER_TOOLS", "Tool", "ToolError", "get_tool_types", "parse_tool_call", "select_tool_specs"]

TOOLS: frozendict[str, type[Tool]] = frozendict(
    {
        "shell": Shell,
        "read": Read,
        "edit": Edit,
        "write": Write,
        "finish": Finish,
        "job": JobTool,
        "delegate": Delegate,
        "say": Say,
        "hand_back": HandBack,
        "propose_rule": ProposeRule,
        "message": Message,
        "dependency": Dependency,
        "screenshot": Screenshot,
    }
)
VERIFIER_TOOLS: frozendict[str, type[Tool]] = frozendict(
    shell=VerifierShell, read=Read, write=VerifierWrite, screenshot=VerifierScreenshot, submit_tests=SubmitTests
)
_REVIEW_TOOLS: frozendict[str, type[Tool]] = frozendict(VERIFIER_TOOLS, submit_tests=SubmitFindings)


def get_tool_types(constraints: WorkerConstraints) -> Mapping[str, type[Tool]]:
    """Return the built-in tools of a context with `constraints`, by name."""
    if constraints.mode == "setup":
        return frozendict(shell=SetupShell, submit_commands=SubmitCommands, give_up=GiveUp)
    if constraints.mode != "verify":
        return TOOLS
    return _REVIEW_TOOLS if constraints.reports_findings else VERIFIER_TOOLS


def select_tool_specs(
    run_context: AgentRunContext,
    constraints: WorkerConstraints,
    allowed_tools: Collection[str] | None,
    *,
    is_team_member: bool = False,
) -> tuple[ToolSpec, ...]:
    """Return the specifications of the `allowed_tools` (None allows all) that `constraints` permits.

    `finish` is always included, and `job` whenever `shell` or `delegate` is.
    """
    names = set(TOOLS if allowed_tools is None else allowed_tools) - {"job", "message"} | {"finish"}
    if constraints.mode != "change":
        names -= {"edit", "write"}
    if constraints.depth or run_context.callbacks is None:
        names -= {"say", "hand_back", "propose_rule"}
    if constraints.mode != "change" or constraints.depth or not run_context.workspace.get_dependency_manager():
        names -= {"dependency"}
    if not run_context.workspace.repo_settings.preview:
        names -= {"screenshot"}
    if not run_context.mandate.forge:
        names -= {"propose_rule"}
    if constraints.depth >= run_context.settings.worker.max_depth:
        names -= {"delegate"}
    if names & {"shell", "delegate"}:
        names.add("job")
    if is_team_member:
        names.add("message")
    return tuple(_get_tool_spec(name) for name in TOOLS if name in names)


def parse_tool_call(call: ToolCall, tools: Mapping[str, type[Tool]] = TOOLS) -> Tool:
    """Return the tool instance for `call`. Raise ToolError if its arguments are invalid."""
    try:
        arguments = decode_tool_arguments(call.arguments)
    except ValueError as error:
        raise ToolError(f"Not run: the arguments are not one valid JSON object ({error}).") from None
    return tools[call.name].from_arguments(arguments) if call.name in tools else McpToolCall(call.name, arguments)


@cache
def _get_tool_spec(name: str) -> ToolSpec:
    return TOOLS[name].build_spec(name)
