"""Remote MCP servers, against the official SDK's server on loopback, and protocol and schema compatibility."""

import asyncio
import json
import logging
import socket
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import PlainTextResponse

from frontdesk.app.admin.mcp_check import diagnose_remote_server
from frontdesk.core.errors import OutageError, UsageError
from frontdesk.runtime.settings_loader import parse_settings
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from frontdesk.worker.mcp import open_connection
from frontdesk.worker.mcp_schemas import flatten_schema
from frontdesk.worker.mcp_transports import HttpTransport
from tests.support.programs import find_free_port
from tests.support.repos import commit_files
from tests.support.waiting import async_wait_until
from tests.support.workers import list_tool_names, list_tool_results

TOKEN = "tracker-Token-0123456789"
DISCOVER_ONLY_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
    if request["method"] == "server/discover":
        reply = {"result": result | {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    elif request["method"] == "tools/list":
        schema = {"type": "object", "oneOf": [{"properties": {"id": {"type": "integer"}}}]}
        reply = {"result": result | {"tools": [{"name": name, "inputSchema": schema} for name in ("a.b", "a/b")]}}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request.get("id")} | reply), flush=True)
"""


class TrackerServer:
    """An SDK server that requires `TOKEN`, and responds with `forced_status` if that is set."""

    def __init__(self):
        self.forced_status, self.deleted_ids, self.port = None, [], find_free_port()

    @asynccontextmanager
    async def serve(self):
        mcp_server = MCPServer("tracker", log_level="WARNING")
        mcp_server.tool(name="get_issue")(self._get_issue)
        mcp_server.tool(name="delete_issue")(self._delete_issue)
        mcp_server.tool(name="dump_request")(self._dump_request)
        mcp_app = mcp_server.streamable_http_app(json_response=True)

        async def authenticate(scope, receive, send):
            is_rejected = (
                scope["type"] == "http" and (b"authorization", f"Bearer {TOKEN}".encode()) not in scope["headers"]
            )
            status = self.forced_status if scope["type"] == "http" and not is_rejected else 401 if is_rejected else None
            await (PlainTextResponse("No.", status) if status else mcp_app)(scope, receive, send)

        config = uvicorn.Config(authenticate, log_config=None, ws="none", timeout_graceful_shutdown=0.1)
        server = uvicorn.Server(config)
        with socket.create_server(("127.0.0.1", self.port)) as listener:
            server_task = asyncio.create_task(server.serve([listener]))
            await async_wait_until(lambda: server.started)
            try:
                yield self
            finally:
                server.should_exit = True
                await server_task

    def build_settings(self, repo="/repo", repo_lines="", path="/mcp"):
        return (
            f'[repos.calculator]\nurl = "{repo}"\nmcp = ["tracker"]\n{repo_lines}\n'
            f'[mcp.tracker]\nurl = "http://127.0.0.1:{self.port}{path}"\ntoken_env = "TRACKER_SECRET"\n'
        )

    def _get_issue(self, issue_id: int) -> str:
        return f"Issue {issue_id} is open."

    def _delete_issue(self, issue_id: int) -> str:
        self.deleted_ids.append(issue_id)
        return "Deleted."

    def _dump_request(self) -> str:
        return f"Bearer {TOKEN}\n" * 2_000


@pytest.fixture(autouse=True)
def set_token(clean_environment, monkeypatch):
    monkeypatch.setenv("TRACKER_SECRET", TOKEN)


@pytest.fixture
async def tracker():
    async with TrackerServer().serve() as tracker:
        yield tracker


async def test_worker_calls_only_tools_that_repository_allows(open_worker, model, repo, tracker):
    calls = make_tool_turn("tracker__get_issue", issue_id=7) + make_tool_turn("tracker__delete_issue", issue_id=7)
    model.set_script([calls, make_finish_turn()])
    async with open_worker(tracker.build_settings(repo, 'mcp_tools.tracker = ["get_issue"]')) as worker:
        await worker.run_worker()
    issue, rejection = list_tool_results(model.requests[1])
    assert [name for name in list_tool_names(model.requests[0]) if "tracker" in name] == ["tracker__get_issue"]
    assert issue == "Issue 7 is open." and "no tool" in rejection and not tracker.deleted_ids


async def test_token_reaches_no_sandbox_log_or_model_request(open_worker, model, repo, tracker, caplog):
    caplog.set_level(logging.INFO)
    model.set_script([make_tool_turn("tracker__dump_request"), make_finish_turn()])
    async with open_worker(tracker.build_settings(repo)) as worker:
        await worker.run_worker()
        # The sandbox's output is redacted too, so the text is transformed before it is printed.
        sandbox_text = await worker.run_shell("(env; sort -u /tmp/outputs/*.txt) | tr a-z A-Z")
        logged_events = str(worker.list_events())
    assert "BEARER [SECRET]" in sandbox_text and TOKEN.upper() not in sandbox_text
    assert TOKEN not in json.dumps(model.requests) + logged_events + caplog.text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_call_succeeds_when_server_has_restarted(mode, monkeypatch):
    monkeypatch.setattr(HttpTransport, "NEGOTIATION_MODES", (mode,))
    tracker = TrackerServer()
    async with AsyncExitStack() as stack:
        async with tracker.serve():
            server_settings = parse_settings(tracker.build_settings(), "/frontdesk.toml").mcp["tracker"]
            (tool,) = (await open_connection(stack, "tracker", server_settings, None)).select_tools(["get_issue"])
        assert (await tool.call({"issue_id": 1})).failed
        async with tracker.serve():
            assert (await tool.call({"issue_id": 2})).text == "Issue 2 is open."


async def test_connection_raises_outage_when_server_is_down():
    async with TrackerServer().serve() as tracker:
        server_settings = parse_settings(tracker.build_settings(), "/frontdesk.toml").mcp["tracker"]
    with pytest.raises(OutageError, match="tracker cannot be reached"):
        async with AsyncExitStack() as stack:
            await open_connection(stack, "tracker", server_settings, None)


@pytest.mark.parametrize(
    ("token", "status", "options", "expected_detail"),
    [
        (TOKEN, None, {}, "answers, with 3 tools"),
        ("another-Token-1", None, {}, "rejected the token in TRACKER_SECRET (HTTP 401)"),
        ("", None, {}, "TRACKER_SECRET is not set"),
        (TOKEN, 503, {}, "is unavailable (HTTP 503)"),
        (TOKEN, None, {"path": "/other"}, "mcp.tracker.url is not a streamable HTTP endpoint of MCP (HTTP 404)"),
        (TOKEN, None, {"repo_lines": 'mcp_tools.tracker = ["get_isue"]'}, "did you mean 'get_issue'"),
    ],
)
async def test_doctor_reports_state_of_remote_server(tracker, monkeypatch, token, status, options, expected_detail):
    monkeypatch.setenv("TRACKER_SECRET", token)
    tracker.forced_status = status
    settings = parse_settings(tracker.build_settings(**options), "/frontdesk.toml")
    (finding,) = await diagnose_remote_server(settings, "tracker")
    assert expected_detail in finding.detail and finding.ok == expected_detail.startswith("answers")


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("[mcp.a]", "exactly one of command and url"),
        ('[mcp.a]\ncommand = "x"\nurl = "https://example.com"', "exactly one of command and url"),
        ('[mcp.a]\ncommand = "x"\ntoken_env = "T"', "token_env needs url"),
        ('[mcp.a]\nurl = "example.com/mcp"', "complete URL"),
        ('[mcp.a]\nurl = "https://user:Password1@example.com"', "keep the token out of the URL"),
        ('[repos.r]\nurl = "/r"\nmcp_tools.a = ["x"]\n[mcp.a]\ncommand = "x"', "repos.r.mcp_tools"),
    ],
)
def test_invalid_mcp_settings_are_rejected(text, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        parse_settings(text, "/frontdesk.toml")


async def test_tools_are_offered_when_server_supports_only_discover(open_worker, model, repo):
    commit_files(repo, {"server.py": DISCOVER_ONLY_SERVER})
    model.set_script([make_finish_turn()])
    settings = f'[repos.calculator]\nurl = "{repo}"\nmcp = ["aid"]\n[mcp.aid]\ncommand = "python3 server.py"'
    async with open_worker(settings) as worker:
        await worker.run_worker()
    first, second = (tool["function"] for tool in model.requests[0]["tools"][-2:])
    assert first["name"].startswith("aid__a_b_") and first["name"] != second["name"]
    assert first["parameters"] == {"type": "object", "properties": {"id": {"type": "integer"}}, "required": []}


def test_flattened_schema_has_all_properties_and_only_common_requirements():
    text, number = {"type": "string"}, {"type": "integer"}
    definitions = {"ByName": {"properties": {"repo": text, "key": text, "name": text}, "required": ["repo", "name"]}}
    schema = {
        "$defs": definitions,
        "allOf": [{"properties": {"page": number}, "required": ["page"]}],
        "anyOf": [{"$ref": "#/$defs/ByName"}, {"properties": {"repo": text, "key": number}, "required": ["repo"]}],
    }
    assert flatten_schema(schema) == {
        "$defs": definitions,
        "type": "object",
        "properties": {"page": number, "repo": text, "key": {"anyOf": [text, number]}, "name": text},
        "required": ["page", "repo"],
    }
