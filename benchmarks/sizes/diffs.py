"""Times a large diff and a large review through the CLI, the API, the dashboard, MCP and a forge."""

import asyncio
import json
import os
import time

from mcp import Client, StdioServerParameters

from benchmarks.sizes.commands import time_command
from benchmarks.sizes.costs import MAX_SECONDS, ResourceUsage, measure_with_limits
from benchmarks.sizes.routes import time_request
from benchmarks.sizes.scripted_desk import open_scripted_desk
from frontdesk.testing.model import make_tool_turn
from tests.support.cli import FRONTDESK_COMMAND, run_frontdesk_json
from tests.support.desk import ServerProcess
from tests.support.forge import TOKEN
from tests.support.github import FakeGitHub
from tests.support.repos import CALCULATOR_FILES, run_git
from tests.support.waiting import wait_until
from tests.support.workspaces import FIX_COMMAND

_CHECK_COMMAND = "grep -q 'a + b' calculator.py"
_EDIT_COMMAND = "find package -name '*.py' | xargs sed -i 's/value \\* {}/value * {}/'"
_TICKET_PATHS = (
    "/api/tickets/1", "/api/tickets/1/files", "/api/tickets/1/diff", "/tickets/1", "/tickets/1/proof",
    "/tickets/1/diff", "/tickets/1/diff/files",
)  # fmt: skip


def build_modules(file_count):
    constants = "".join(f"LIMIT_{index} = {index}\n" for index in range(20))
    return {
        f"package/part{index // 100}/m{index}.py": f"def scale_{index}(value):\n    return value * 2\n\n\n{constants}"
        for index in range(file_count)
    }


def format_comment(index):
    return f"Comment {index}: this factor also appears in the invoice code, so move it to a shared constant."


async def time_mcp_tools(repo, commit):
    parameters = StdioServerParameters(
        command=FRONTDESK_COMMAND[0], args=[*FRONTDESK_COMMAND[1:], "mcp"], env=dict(os.environ), cwd=repo
    )
    calls = {name: {"ticket_id": 1} for name in ("get_ticket", "get_diff", "get_log")} | {
        "get_proof": {"commit": commit}
    }
    results = {}
    async with Client(parameters) as client:
        await client.call_tool("list_tickets", {})
        for name, arguments in calls.items():
            started_at = time.monotonic()
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            results[f"MCP `{name}`"] = ResourceUsage(time.monotonic() - started_at)
            results[f"MCP `{name}`: the result"] = len(json.dumps(result.structured_content))
    return results


def measure_diff(sizes):
    with open_scripted_desk() as desk:
        home, modules = desk.home, build_modules(sizes.files)
        repo = desk.create_repository(CALCULATOR_FILES | modules, check=_CHECK_COMMAND)
        yield (
            "`run`: a diff of {files:,} files",
            desk.time_run(f"{FIX_COMMAND}; {_EDIT_COMMAND.format(2, 3)}", "proved"),
        )
        yield "Largest model request: that diff", desk.get_largest_request_bytes()
        first_commit = run_frontdesk_json("show", 1)["commit"]
        yield (
            "`say`: a follow-up that changes them again",
            time_command(home, "say", 1, f"RUN {_EDIT_COMMAND.format(3, 4)} END"),
        )
        commit = run_frontdesk_json("show", 1)["commit"]
        assert commit != first_commit
        yield "`show`", time_command(home, "show", 1)
        yield "`diff --since`", time_command(home, "diff", 1, "--since", first_commit)
        yield "`apply`", time_command(home, "apply", 1, cwd=repo)
        assert len(run_git(repo, "status", "--short").splitlines()) == sizes.files + 1
        desk.model.set_verifier_script([make_tool_turn("submit_tests", findings=[])])
        yield "`review`", time_command(home, "review", cwd=repo)
        yield from asyncio.run(time_mcp_tools(repo, commit)).items()

        token = run_frontdesk_json("token", "add", "alice")["token"]
        with ServerProcess(home) as server:
            for path in _TICKET_PATHS:
                yield f"`GET {path}`", ResourceUsage(time_request(server, token, path))
            comments = [
                {"path": path, "line": 2, "text": format_comment(index)}
                for index, path in enumerate(list(modules)[: sizes.comments])
            ]
            body = json.dumps({"commit": commit, "comments": comments}).encode()
            desk.model.requests.clear()
            seconds = time_request(server, token, "/api/tickets/1/reviews", body)
            yield "A dashboard review of {comments} comments", ResourceUsage(seconds)
            wait_for_comments(desk.model, sizes.comments)


def wait_for_comments(model, comment_count):
    """Wait until `model` gets the first comment of a review, and assert that the request has all `comment_count`."""
    text = wait_until(
        lambda: next((text for text in map(json.dumps, model.requests) if format_comment(0) in text), None), MAX_SECONDS
    )
    missing_count = sum(format_comment(index) not in text for index in range(comment_count))
    assert not missing_count, f"{missing_count} of {comment_count} comments did not reach the Worker."


def measure_forge_review(sizes):
    with open_scripted_desk() as desk, FakeGitHub(desk.home.root.parent / "forge") as forge:
        os.environ[forge.token_env] = TOKEN
        desk.configure(f'{forge.build_settings()}[repos.shop]\nurl = "{forge.url}"\ncheck = "{_CHECK_COMMAND}"\n')
        with ServerProcess(desk.home) as server:
            issue = forge.create_issue("add is wrong", f"@frontdesk RUN {FIX_COMMAND} END")
            wait_until(lambda: any("is done" in text for text in forge.list_desk_comments(issue)), MAX_SECONDS)
            (pull,) = forge.list_pulls()
            comments = [("calculator.py", 2, format_comment(index)) for index in range(sizes.comments)]
            desk.model.requests.clear()
            with measure_with_limits(server.process) as usage:
                forge.submit_review(pull["number"], "REQUEST_CHANGES", "Some points.", comments)
                wait_for_comments(desk.model, sizes.comments)
            yield "A GitHub review of {comments} comments, until the Worker has them", usage
