"""The size of MCP results for a change of many files."""

from mcp import Client

from frontdesk.app.mcp_server.result_limits import MAX_LIST_LENGTH
from frontdesk.app.mcp_server.server import build_server
from frontdesk.app.mcp_server.session import open_mcp_session
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.workspaces import FIX_COMMAND


async def test_changed_files_are_truncated_and_counted_when_change_is_large(home, model, repo):
    write_settings(home, model, f'[repos.shop]\nurl = "{repo}"\ncheck = "grep \'a + b\' calculator.py"')
    command = f"{FIX_COMMAND}; seq {MAX_LIST_LENGTH + 6} | split -l 1 --additional-suffix=.md"
    model.set_script([make_tool_turn("shell", command=command), make_finish_turn(), make_finish_turn()])
    async with open_mcp_session(None) as session, Client(build_server(session, "shop")) as client:
        started = (await client.call_tool("start_ticket", {"text": "Fix add", "wait_seconds": 90})).structured_content
        results = [
            started,
            (await client.call_tool("get_ticket", {"ticket_id": 1})).structured_content,
            (await client.call_tool("get_proof", {"commit": started["commit"]})).structured_content,
        ]
    for result in results:
        assert (len(result["proof"]["changes"]), result["proof"]["changes_omitted"]) == (MAX_LIST_LENGTH, 7)
