"""MCP servers as a source of Worker tools."""

import shutil

import pytest

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import SANDBOX_CHECKOUT_PATH
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import run_frontdesk_json, write_settings
from tests.support.programs import install_npm_packages
from tests.support.repos import CHECK_COMMAND, commit_files
from tests.support.stdio_mcp_server import SERVER_SOURCE
from tests.support.workers import list_tool_names, list_tool_results


def build_mcp_settings(repo, command, server_settings="", *, allowed='["aid"]', repo_settings=""):
    repo_table = f'[repos.calculator]\nurl = "{repo}"\nmcp = {allowed}\n{repo_settings}'
    return f'{repo_table}\n[mcp.aid]\ncommand = "{command}"\n{server_settings}'


async def test_mcp_server_runs_in_sandbox_and_its_errors_fail_only_the_call(open_worker, model, repo):
    commit_files(repo, {"server.py": SERVER_SOURCE})
    model.set_script(
        [*(make_tool_turn(f"aid__{name}") for name in ("where", "flood", "hang", "crash", "where")), make_finish_turn()]
    )
    async with open_worker(
        build_mcp_settings(repo, "python3 server.py", 'timeout = 3\nenv = { MODE = "test" }')
    ) as worker:
        assert (await worker.run_worker()).status == "ok"
        checkout = (await worker.run_shell("pwd")).strip()
    where, flood, hung, crashed, after_crash = list_tool_results(model.requests[-1])
    assert where == f"{checkout} test" and len(flood) < 12_100 and "All of it is in /tmp/" in flood
    assert "did not answer in 3 s" in hung and "aid failed" in crashed and "aid failed" in after_crash


async def test_mcp_server_is_not_offered_when_repository_does_not_allow_it(open_worker, model, repo):
    model.set_script([make_finish_turn()])
    async with open_worker(build_mcp_settings(repo, "exit 1", allowed="[]")) as worker:
        await worker.run_worker()
    assert not [name for name in list_tool_names(model.requests[0]) if "aid" in name]


@pytest.mark.parametrize(
    ("command", "timeout", "expected_error"), [("no-such-server", 20, "exited"), ("sleep 60", 0.3, "did not start")]
)
async def test_worker_raises_when_mcp_server_does_not_start(open_worker, repo, command, timeout, expected_error):
    async with open_worker(build_mcp_settings(repo, command, f"timeout = {timeout}")) as worker:
        with pytest.raises(InfrastructureError, match=f"MCP server aid {expected_error}") as raised:
            await worker.run_worker()
    assert expected_error != "exited" or "not found" in raised.value.output


@pytest.mark.services
def test_reference_filesystem_server_finishes_ticket(home, model, repo):
    assert shutil.which("node"), "This test needs Node."
    modules = install_npm_packages("mcp-filesystem", "@modelcontextprotocol/server-filesystem")
    command = f"node {modules}/@modelcontextprotocol/server-filesystem/dist/index.js {SANDBOX_CHECKOUT_PATH}"
    write_settings(home, model, build_mcp_settings(repo, command, repo_settings=f'toolchains = ["{modules}"]'))
    edits = [{"oldText": "a - b", "newText": "a + b"}]
    model.set_script(
        [
            make_tool_turn("aid__edit_file", path=f"{SANDBOX_CHECKOUT_PATH}/calculator.py", edits=edits),
            make_finish_turn(),
        ]
    )
    result = run_frontdesk_json("run", "add(2, 3) gives -1", "--repo", "calculator", "--check", CHECK_COMMAND)
    assert result["status"] == "ok" and result["verification"]["exit_code"] == 0
