"""Tickets pause and resume through outages of the provider, the disk and the store."""

import errno
import os
import shutil
import sqlite3
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from sqlalchemy.exc import OperationalError

from frontdesk.app import api
from frontdesk.core.errors import InfrastructureError, OutageError
from frontdesk.core.events.lifecycle import TicketPaused
from frontdesk.core.routes import ModelError, ModelFailureKind
from frontdesk.execution.outages import check_disk_space, find_outage
from frontdesk.store import tickets
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.testing.model import ScriptedTurn, make_finish_turn
from frontdesk.workspace.ticket_workspace import TicketWorkspace
from tests.support.cli import run_frontdesk, write_settings
from tests.support.desk import ReplyReceiver, ServerProcess, build_webhook_settings
from tests.support.repos import CHECK_COMMAND
from tests.support.turns import FIX_TURN
from tests.support.waiting import wait_until

FAST_ROUTING = "[routing]\nretries = 1\nretry_wait = 0\n"
OUTAGE_TURN = ScriptedTurn("Overloaded.", status_code=529)
NO_SPACE_MESSAGE = os.strerror(errno.ENOSPC)


@pytest.fixture
def disk(monkeypatch):
    """The free space that the desk measures."""
    disk = SimpleNamespace(free=2**40)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    return disk


@pytest.fixture
def run_request(home, model, repo):
    """Return a function that runs a Ticket in the foreground, and calls `on_pause` for each pause."""

    async def run_request(on_pause=lambda: None, roles=""):
        write_settings(home, model, FAST_ROUTING, roles=roles)
        pause_reasons = []

        def watch_events(_, records):
            for record in records:
                if isinstance(record.event, TicketPaused):
                    pause_reasons.append(record.event.reason)
                    on_pause()

        report = await api.run(api.Request("add(2, 3) gives -1", str(repo), CHECK_COMMAND), watcher=watch_events)
        return report, pause_reasons

    return run_request


async def test_run_finishes_when_provider_recovers(run_request, model):
    model.set_script([FIX_TURN, *[OUTAGE_TURN] * 4, make_finish_turn()])
    report, pause_reasons = await run_request()
    assert report.ticket.verdict == "proved"
    assert pause_reasons == ["local/small failed (server): Overloaded. (HTTP 529)"] * 2


async def test_run_pauses_and_names_cause_when_quota_is_exhausted(run_request, model):
    model.set_script([FIX_TURN, ScriptedTurn("Add credit.", status_code=402), make_finish_turn()])
    report, pause_reasons = await run_request()
    assert (report.ticket.verdict, pause_reasons) == ("proved", ["local/small failed (quota): Add credit. (HTTP 402)"])


async def test_run_pauses_when_outage_follows_plain_text_reply(run_request, model):
    model.set_script([ScriptedTurn("It subtracts."), OUTAGE_TURN, OUTAGE_TURN, FIX_TURN, make_finish_turn()])
    report, pause_reasons = await run_request()
    assert (report.ticket.verdict, len(pause_reasons)) == ("proved", 1)


async def test_run_escalates_without_pause_when_replies_are_empty(run_request, model):
    turns = iter([FIX_TURN, make_finish_turn()])
    model.set_script(lambda body: ScriptedTurn("") if body["model"] == "small" else next(turns))
    report, pause_reasons = await run_request(roles='escalate = ["local/large"]')
    assert (report.ticket.verdict, str(report.ticket.route), pause_reasons) == ("proved", "local/large", [])


async def test_run_finishes_when_disk_fills_during_work(run_request, model, disk):
    def fill_disk_after_first_request(_):
        disk.free = 0 if len(model.requests) == 1 else disk.free
        return FIX_TURN if len(model.requests) == 1 else make_finish_turn()

    model.set_script(fill_disk_after_first_request)
    report, pause_reasons = await run_request(lambda: setattr(disk, "free", 2**40))
    assert (report.ticket.verdict, pause_reasons) == ("proved", ["The disk of FRONTDESK_HOME is full."])


async def test_failed_proof_is_not_sent_to_model_when_disk_is_full(run_request, model, disk, monkeypatch):
    prove_commit = TicketWorkspace.prove_commit

    async def prove_on_full_disk(*arguments, **options):
        monkeypatch.setattr(TicketWorkspace, "prove_commit", prove_commit)
        disk.free = 0
        return replace(await prove_commit(*arguments, **options), verdict="failed", feedback=NO_SPACE_MESSAGE)

    monkeypatch.setattr(TicketWorkspace, "prove_commit", prove_on_full_disk)
    model.set_script([FIX_TURN, make_finish_turn()])
    report, pause_reasons = await run_request(lambda: setattr(disk, "free", 2**40))
    assert (report.ticket.verdict, len(pause_reasons), len(model.requests)) == ("proved", 1, 2)


async def test_run_finishes_when_store_recovers(run_request, model, monkeypatch):
    begin_write, errors = SqliteBackend.begin_write, []

    def begin_write_or_fail(backend, db):
        if errors:
            raise errors.pop()
        begin_write(backend, db)

    def fail_store_after_second_request(_):
        if len(model.requests) == 2:
            errors.extend([OperationalError("BEGIN", None, sqlite3.OperationalError("database or disk is full"))] * 2)
        return FIX_TURN if len(model.requests) == 1 else make_finish_turn()

    monkeypatch.setattr(SqliteBackend, "begin_write", begin_write_or_fail)
    model.set_script(fail_store_after_second_request)
    report, pause_reasons = await run_request()
    assert report.ticket.verdict == "proved" and "disk is full" in pause_reasons[0]


def test_run_exits_with_ticket_paused_when_outage_exceeds_limit(home, model, repo, store):
    write_settings(home, model, f"{FAST_ROUTING}outage_minutes = 0")
    model.set_script(lambda _: OUTAGE_TURN)
    process = run_frontdesk("run", "add(2, 3) gives -1", "--repo", repo, "--check", CHECK_COMMAND)
    assert process.returncode == 1 and "Paused: local/small failed" in process.stdout
    assert "frontdesk resume 1" in process.stdout and store.read_blocking(tickets.get, 1).is_paused


def test_paused_ticket_finishes_when_server_restarts_after_outage(home, model, repo, store):
    model.set_script(lambda _: OUTAGE_TURN)
    with ReplyReceiver() as receiver:
        rule = '[[rules]]\nmatch = "^add"'
        write_settings(
            home, model, build_webhook_settings(receiver, repo, CHECK_COMMAND, extra_toml=FAST_ROUTING + rule)
        )
        with ServerProcess(home) as server:
            server.post_message("t", "add(2, 3) gives -1")
            assert "Overloaded." in receiver.wait_for_reply("t", "is paused")
        model.set_script([FIX_TURN, make_finish_turn()])
        with ServerProcess(home):
            wait_until(lambda: store.read_blocking(tickets.get, 1).stage == "done")


@pytest.mark.parametrize(
    ("error", "is_outage"),
    [
        (OSError(errno.ENOSPC, NO_SPACE_MESSAGE), True),
        (ExceptionGroup("", [OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))]), True),
        (InfrastructureError("git failed.", f"fatal: write error: {NO_SPACE_MESSAGE}"), True),
        (InfrastructureError("The setup failed.", "exit 7"), False),
        (ModelError(ModelFailureKind.RATE_LIMIT, "Slow down."), True),
        (ModelError(ModelFailureKind.AUTH, "Wrong key."), False),
        (ModelError(ModelFailureKind.EMPTY, "Empty."), False),
        (ValueError(NO_SPACE_MESSAGE), False),
    ],
)
def test_only_temporary_errors_are_outages(home, disk, error, is_outage):
    assert (find_outage(error, home) is not None) == is_outage


def test_check_output_indicates_outage_only_when_disk_is_nearly_full(home, disk):
    check_disk_space(home, NO_SPACE_MESSAGE)
    disk.free = 100 * 2**20
    check_disk_space(home, "1 test failed")
    with pytest.raises(OutageError):
        check_disk_space(home, NO_SPACE_MESSAGE)
