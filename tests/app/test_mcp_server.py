"""`frontdesk mcp`, driven by the official client."""

import os
import subprocess
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from frontdesk.app.mcp_server.server import build_server
from frontdesk.app.mcp_server.session import open_mcp_session
from frontdesk.core.events.lifecycle import ApprovalGranted, BudgetRaised
from frontdesk.runtime.storage import open_storage
from frontdesk.store import events, tickets
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import FRONTDESK_COMMAND, write_settings
from tests.support.conversations import run_desk
from tests.support.repos import run_git
from tests.support.turns import FIX_TURN
from tests.support.waiting import async_wait_until

QUESTION_TURN = make_finish_turn("Which sign?", "blocked")


@pytest.fixture(autouse=True)
def settings(home, model):
    write_settings(home, model)


@asynccontextmanager
async def connect(repo):
    async with open_mcp_session(None) as session, Client(build_server(session, str(repo))) as client:
        yield client


async def call_tool(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def get_tool_error(client, name, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error, result.content
    return result.content[0].text


def list_events(event_type):
    with open_storage() as storage:
        return storage.store.read_blocking(events.list_events, 1, event_type)


async def test_client_starts_answers_and_reads_ticket_over_stdio_without_server(repo, model):
    model.set_script([QUESTION_TURN, FIX_TURN + make_finish_turn()])
    parameters = StdioServerParameters(
        command=FRONTDESK_COMMAND[0], args=[*FRONTDESK_COMMAND[1:], "mcp"], env=dict(os.environ), cwd=repo
    )
    async with Client(parameters) as client:
        blocked = await call_tool(client, "start_ticket", text="Fix add", wait_seconds=90)
        assert (blocked["need"], blocked["summary"]) == ("answer", "Which sign?")
        assert (await call_tool(client, "answer_ticket", ticket_id=1, text="Thanks!"))["need"] == "answer"
        done = await call_tool(client, "answer_ticket", ticket_id=1, text="Plus.", wait_seconds=90)
        assert run_git(repo, "rev-parse", done["branch"]).strip() == done["commit"]
        proof = (await call_tool(client, "get_proof", commit=done["commit"][:8]))["proof"]
        assert (proof["commit"], proof["verdict"]) == (done["commit"], "proved")
        assert "+    return a + b" in (await call_tool(client, "get_diff", ticket_id=1))["diff"]
        assert "Plus." in str(await call_tool(client, "get_log", ticket_id=1))
        assert [ticket["stage"] for ticket in (await call_tool(client, "list_tickets"))["tickets"]] == ["done"]


def test_process_exits_on_sigterm_when_standard_input_is_open():
    with subprocess.Popen([*FRONTDESK_COMMAND, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        assert process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 0


async def test_server_keeps_running_ticket_after_client_disconnects(repo, model):
    model.set_script([QUESTION_TURN])
    async with run_desk() as desk:
        await async_wait_until(lambda: desk.is_ready)
        async with connect(repo) as client:
            await call_tool(client, "start_ticket", text="Fix add")
        await async_wait_until(lambda: desk.runtime.store.read(lambda tx: tickets.get(tx, 1).need == "answer"))


async def test_ticket_stops_on_request_and_on_disconnect(repo, model):
    model.set_script(lambda _: make_tool_turn("shell", command="sleep 60"))
    async with connect(repo) as client:
        for _ in range(2):
            await call_tool(client, "start_ticket", text="Wait")
        await async_wait_until(lambda: len(model.requests) >= 2)
        assert (await call_tool(client, "stop_ticket", ticket_id=1))["stage"] == "stopped"
    with open_storage() as storage:
        assert (await storage.store.read(tickets.get, 2)).stage == "stopped"


async def test_client_cannot_approve(repo, model):
    model.set_script(lambda _: make_finish_turn("A plan.", details="1. Use +"))
    async with connect(repo) as client:
        assert {tool.name for tool in (await client.list_tools()).tools if not tool.annotations.read_only_hint} == {
            "start_ticket",
            "answer_ticket",
            "stop_ticket",
        }
        await call_tool(client, "start_ticket", text="Fix add", plan=True, wait_seconds=90)
        for text in ("/approve", " @desk /APPROVE 1", "/budget 1 $9"):
            assert "Only the user" in await get_tool_error(client, "answer_ticket", ticket_id=1, text=text)
            assert "Only the user" in await get_tool_error(client, "start_ticket", text=text)
        ticket = await call_tool(client, "answer_ticket", ticket_id=1, text="Yes.\n/approve 1", wait_seconds=90)
    assert (ticket["need"], "frontdesk approve 1" in ticket["next_step"]) == ("approval", True)
    assert list_events(ApprovalGranted) == []


async def test_follow_up_does_not_renew_budget(repo, model):
    model.set_script(lambda _: make_finish_turn("It subtracts.", "answer"))
    async with connect(repo) as client:
        await call_tool(client, "start_ticket", text="What does add do?", max_steps=1, wait_seconds=90)
        ticket = await call_tool(client, "answer_ticket", ticket_id=1, text="Why?", wait_seconds=90)
        assert "frontdesk budget 1" in await get_tool_error(client, "answer_ticket", ticket_id=1, text="Go on.")
    assert (ticket["need"], len(model.requests), list_events(BudgetRaised)) == ("budget", 1, [])


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("start_ticket", {"text": "Fix", "max_cost": 1e6}, "above budget.max_cost"),
        ("start_ticket", {"text": "Fix", "max_steps": 10**6}, "above budget.max_steps"),
        ("start_ticket", {"text": "Fix", "repo": "no-such-repo"}, "neither a directory"),
        ("get_ticket", {"ticket_id": 9, "wait_seconds": 5}, "no Ticket 9"),
        ("get_proof", {"commit": "abcdef0"}, "No Ticket has recorded"),
    ],
)
async def test_tool_error_names_cause(repo, name, arguments, expected):
    async with connect(repo) as client:
        assert expected in await get_tool_error(client, name, **arguments)
