"""End-to-end tests of `serve`, with real HTTP, git and sandbox and a scripted model."""

import json
import time
from uuid import uuid4

import psutil
import pytest

from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import run_frontdesk, run_frontdesk_json, write_settings
from tests.support.desk import (
    TOKEN,
    ReplyReceiver,
    ServerProcess,
    build_accept_all_turn,
    build_webhook_settings,
    parse_router_input,
)
from tests.support.repos import CHECK_COMMAND, run_git
from tests.support.waiting import wait_until

FIX_TURN = make_tool_turn("edit", path="calculator.py", old="a - b", new="a + b")


@pytest.fixture
def receiver():
    with ReplyReceiver() as receiver:
        yield receiver


def script_worker_turns(model, *turns):
    """Script `model` to accept every Trigger as the Router, and to return `turns` as the Worker."""
    worker_turns = iter(turns)

    def get_next_turn(body):
        router_input = parse_router_input(body)
        return build_accept_all_turn(router_input) if router_input else next(worker_turns)

    model.set_script(get_next_turn)


def test_request_yields_proved_branch_and_follow_up_reopens_ticket(home, model, repo, receiver, tmp_path, monkeypatch):
    write_settings(home, model, build_webhook_settings(receiver, repo, CHECK_COMMAND))
    script_worker_turns(
        model,
        FIX_TURN,
        make_finish_turn("Fixed add."),
        make_tool_turn("write", path="NOTES", content="x\n"),
        make_finish_turn("Added notes."),
    )
    with ServerProcess(home) as server:
        server.post_message("t", "lunch?", addressed=False, id="noise")
        server.post_message("t", "add(2, 3) gives -1", id="request")
        server.post_message("t", "add(2, 3) gives -1", id="request")
        done = receiver.wait_for_reply("t", "is done")
        (ticket,) = run_frontdesk_json("tickets")
        assert receiver.list_reply_texts("t") == ["Ticket 1 has started on shop.", done]
        assert done.index("Proved. Evidence: independent.") < done.index("Fixed add.") < done.index(ticket["branch"])
        assert "a + b" in run_git(repo, "show", f"{ticket['branch']}:calculator.py")

        server.post_message("t", "thanks!")
        server.post_message("t", "also add notes")
        receiver.wait_for_reply("t", "Added notes")
        assert run_git(repo, "rev-list", "--count", f"main..{ticket['branch']}") == "2"
        assert sum(map(bool, map(parse_router_input, model.requests))) == 1

        assert server.send_request("/hooks/ops", b"{}", token="wrong")[0] == 401
        assert server.send_request("/hooks/ops", b"{")[0] == 400
        for size in (2**20 + 1, 20 * 2**20):
            status, response_body = server.send_request("/hooks/ops", b" " * size)
            assert status == 413 and "1 MiB" in response_body
        second_server = run_frontdesk("serve", "--port", "0")
        assert second_server.returncode == 2 and "already running" in second_server.stderr
        assert run_frontdesk_json("why", "noise")["state"] == "dropped"
        assert "The Router decided: accept" in run_frontdesk("why", "ops:request").stdout
        archive = run_frontdesk_json("backup", tmp_path)["file"]
        assert server.stop() == 0

    lines = [json.loads(line) for line in server.log_file.read_text().splitlines()]
    assert {line["level"] for line in lines} == {"info"} and any(line.get("ticket") == 1 for line in lines)
    assert TOKEN not in server.log_file.read_text()
    monkeypatch.setenv("FRONTDESK_HOME", str(tmp_path / "restored"))
    assert run_frontdesk("restore", archive).returncode == 0
    assert "+    return a + b" in run_frontdesk("diff", 1).stdout


def test_ticket_uses_new_branch_when_its_name_is_taken(home, model, repo, receiver):
    write_settings(home, model, build_webhook_settings(receiver, repo, CHECK_COMMAND))
    script_worker_turns(model, FIX_TURN, make_finish_turn("Fixed add."))
    run_git(repo, "branch", "frontdesk/1-fix-add")
    with ServerProcess(home) as server:
        server.post_message("t", "fix add")
        assert "`frontdesk/1-fix-add-2`" in receiver.wait_for_reply("t", "is done")
    assert run_git(repo, "rev-parse", "frontdesk/1-fix-add") == run_git(repo, "rev-parse", "frontdesk/1-fix-add-2^")


def test_stop_kills_process_tree_and_shutdown_preserves_work(home, model, repo, receiver):
    write_settings(home, model, build_webhook_settings(receiver, repo, CHECK_COMMAND))
    seconds = f"600.{uuid4().int % 10**9}"
    sleep = make_tool_turn("shell", command=f"sleep {seconds} & sleep {seconds}")
    script_worker_turns(model, FIX_TURN, *[sleep] * 4, make_finish_turn("Fixed add."))

    def list_sleep_processes():
        return [
            process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", seconds]
        ]

    with ServerProcess(home) as server:
        server.post_message("t", "add(2, 3) gives -1")
        stop_durations = []
        for resume in (
            *[lambda: server.post_message("t", "/resume")] * 2,
            lambda: run_frontdesk("resume", 1).check_returncode(),
        ):
            wait_until(lambda: len(list_sleep_processes()) == 2)
            started_at = time.monotonic()
            server.post_message("t", "/stop")
            wait_until(lambda: not list_sleep_processes())
            stop_durations.append(time.monotonic() - started_at)
            resume()
        # A busy machine may slow any one stop, but it cannot make one faster.
        assert min(stop_durations) < 1 and max(stop_durations) < 3
        receiver.wait_for_reply("t", "stopped by alice")
        wait_until(list_sleep_processes)
        assert server.stop() == 0
        assert not list_sleep_processes()
        assert run_frontdesk_json("tickets")[0]["stage"] == "queued"
        server.start()
        assert "Proved." in receiver.wait_for_reply("t", "is done")
    assert sum("has started" in text for text in receiver.list_reply_texts("t")) == 1


def test_startup_line_has_no_token_when_stdout_is_not_a_terminal(home, model):
    write_settings(home, model)
    server = ServerProcess(home).start()
    try:
        assert server.startup_line == f"Dashboard: {server.url}/\n"
        assert server.send_request("/api/tickets", token=run_frontdesk_json("token", "add", "alice")["token"])[0] == 200
    finally:
        server.stop()


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="limits another process")
def test_server_returns_503_then_recovers_when_disk_is_full(home, model, repo, receiver):
    write_settings(home, model, build_webhook_settings(receiver, repo))
    with ServerProcess(home) as server:
        process = psutil.Process(server.process.pid)
        limits = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        status, response_body = server.send_request(
            "/hooks/ops", b'{"id": "1", "thread": "t", "sender": "alice", "text": "/status"}'
        )
        assert status == 503 and "database" in response_body
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
        server.post_message("t", "/status", id="1")
        receiver.wait_for_reply("t", "No Ticket is open.")


def test_gate_command_evaluates_file_without_credentials_or_database(home, model, repo, receiver, tmp_path):
    write_settings(home, model, build_webhook_settings(receiver, repo))
    event = tmp_path / "event.json"
    event.write_text(
        json.dumps({"id": 1, "thread": "t", "sender": "ALICE", "text": "hi"}) + "\r\n", encoding="utf-8-sig"
    )
    assert run_frontdesk_json("gate", event, "--source", "ops")["strength"] == "explicit"
    assert "did you mean 'ops'" in run_frontdesk("gate", event, "--source", "opps").stderr
    event.write_text("{")
    invalid_result = run_frontdesk("gate", event, "--source", "ops")
    assert invalid_result.returncode == 2 and "not JSON" in invalid_result.stderr
    assert not home.database_file.exists()
