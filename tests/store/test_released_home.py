"""A home written by release 0.2.0, with Tickets in every stage, can be opened, inspected and resumed.

The files in `released/0.2.0/` never change:

- `rows.jsonl.gz`: every database row, as `[table, row]`, at schema revision 0001.
- `files.tar.gz`: the home's mirrors and workspaces, and the two origin repositories.
- `frontdesk.toml`: the settings.

Paths, URLs and the mirror names derived from them are stored as `@NAME@` placeholders.
"""

import gzip
import hashlib
import json
import shutil
import tarfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from sqlalchemy import LargeBinary, MetaData, select
from typer.testing import CliRunner

from frontdesk.cli.main import build_cli
from frontdesk.core.acts import Act
from frontdesk.core.events import EVENT_TYPES_BY_KIND
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger
from frontdesk.store import events, migrate, tickets
from frontdesk.store.database import Store
from frontdesk.store.reports import TicketFilter, find_tickets
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.testing.model import make_finish_turn
from tests.support.cli import run_frontdesk, run_frontdesk_json
from tests.support.desk import ReplyReceiver
from tests.support.forge import TOKEN
from tests.support.github import FakeGitHub
from tests.support.json_values import is_subset
from tests.support.repos import run_git
from tests.support.turns import CORRECT_WRONG_FIX_TURN, FIX_TURN

FIXTURE_DIRECTORY = Path(__file__).with_name("released") / "0.2.0"
SCHEMA_REVISION = "0001"
FORGE_ITEM_COUNT = 8
BODY_TYPES = {"tickets": Ticket, "mandates": Mandate, "inbox": InboxMessage, "outbox": Act, "triggers": Trigger}
EXPECTED_STAGES = {
    1: "done",  # Delegation, a background job, a raised budget, a second opinion and a side question.
    2: "failed",  # A retry, then an escalation.
    3: "blocked",  # Waits for an answer.
    4: "blocked",  # Waits for approval of a plan.
    5: "blocked",  # Waits for approval of a changed test.
    6: "blocked",  # Exhausted its budget.
    7: "stopped",  # Has an uncommitted edit.
    8: "done",  # Followed an approved plan.
    9: "merged",  # A review comment, a concurrent push and a CI failure.
    10: "closed",
    11: "in_review",  # Waits for a CI rerun.
    12: "blocked",  # Waits for approval of a push.
    13: "done",  # Reviewed a pull request.
    14: "working",  # Its process was killed. It has an uncommitted edit and an unread message.
    15: "queued",
    16: "proving",  # Its process was killed.
}
TICKETS_WITHOUT_COMMIT = {3, 4, 7, 13, 14, 15}
TICKETS_THAT_MULTIPLY = {2, 5}


def compute_mirror_name(repository_name, identity):
    """Return the mirror's directory name as release 0.2.0 computes it, without the `.git` suffix."""
    return f"{repository_name}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


def replace_placeholders(content, placeholders):
    for name, value in placeholders.items():
        content = content.replace(f"@{name}@".encode(), value.encode())
    return content


def read_rows(placeholders):
    content = gzip.decompress((FIXTURE_DIRECTORY / "rows.jsonl.gz").read_bytes())
    return [json.loads(line) for line in replace_placeholders(content, placeholders).splitlines()]


def insert_rows(backend, rows):
    """Create the released schema in the empty database `backend`, and insert `rows`."""
    metadata = MetaData()
    with backend.engine.begin() as connection:
        migrate.run_migrations(connection, revision=SCHEMA_REVISION)
        metadata.reflect(connection)
        for table_name, row in rows:
            table = metadata.tables[table_name]
            binary_columns = [name for name in row if isinstance(table.c[name].type, LargeBinary)]
            binary_values = {name: row[name].encode() for name in binary_columns if row[name] is not None}
            connection.execute(table.insert(), row | binary_values)


def extract_files(output_directory, placeholders):
    with tarfile.open(FIXTURE_DIRECTORY / "files.tar.gz") as archive:
        for member in archive:
            member.name = replace_placeholders(member.name.encode(), placeholders).decode()
            archive.extract(member, output_directory, filter="data")
            if member.name.endswith("/alternates"):
                path = output_directory / member.name
                path.write_bytes(replace_placeholders(path.read_bytes(), placeholders))


def invoke_json_command(*arguments):
    """Run a read-only command in this process, which avoids one interpreter start-up per Ticket."""
    result = CliRunner().invoke(build_cli(), [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_event_kinds(rows, ticket_id):
    return [row["kind"] for table_name, row in rows if table_name == "events" and row["ticket"] == ticket_id]


@pytest.fixture
def forge(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    with FakeGitHub(tmp_path) as server:
        for _ in range(FORGE_ITEM_COUNT):
            server.create_issue("add is wrong")
        yield server


@pytest.fixture
def placeholders(tmp_path, model, forge, monkeypatch):
    monkeypatch.setenv("OPS_TOKEN", "webhook-token")
    root = tmp_path.resolve()
    with ReplyReceiver() as receiver:
        yield {
            "ROOT": str(root),
            "MODEL_URL": model.url,
            "FORGE_URL": forge.base_url,
            "REPLY_URL": receiver.url,
            "LOCAL_MIRROR": compute_mirror_name("calculator", str(root / "calculator")),
            "FORGE_MIRROR": compute_mirror_name("shop", forge.url.removesuffix(".git")),
        }


@pytest.fixture
def rows(placeholders):
    return read_rows(placeholders)


@pytest.fixture
def released_home(tmp_path, home, forge, placeholders, rows):
    """Restore the released home on SQLite. The first command that opens it applies any later migrations."""
    extract_files(tmp_path, placeholders)
    shutil.rmtree(forge.bare)
    (tmp_path / "shop.git").rename(forge.bare)
    settings = (FIXTURE_DIRECTORY / "frontdesk.toml").read_bytes()
    (home.root / "frontdesk.toml").write_bytes(replace_placeholders(settings, placeholders))
    backend = SqliteBackend(home.root / "frontdesk.db")
    insert_rows(backend, rows)
    backend.engine.dispose()


def test_opening_database_preserves_every_body(connect, rows):
    backend, metadata = connect(), MetaData()
    insert_rows(backend, rows)
    with closing(Store(backend)), backend.engine.connect() as connection:
        metadata.reflect(connection)
        for table_name, row in rows:
            if "body" in row:
                table = metadata.tables[table_name]
                body = connection.execute(select(table.c.body).where(table.c.id == row["id"])).scalar_one()
                body_type = EVENT_TYPES_BY_KIND[row["kind"]] if table_name == "events" else BODY_TYPES[table_name]
                reencoded_body = msgspec.json.encode(msgspec.json.decode(body, type=body_type))
                assert is_subset(json.loads(row["body"]), json.loads(reencoded_body)), (table_name, row["id"])


def test_event_log_reproduces_every_ticket(connect, rows):
    backend = connect()
    insert_rows(backend, rows)
    with closing(Store(backend)) as store:
        for ticket_id, expected_stage in EXPECTED_STAGES.items():
            ticket = store.read_blocking(tickets.get, ticket_id)
            assert ticket.stage == expected_stage
            assert store.read_blocking(events.rebuild_ticket, ticket_id) == ticket


def test_search_finds_every_request_follow_up_and_outcome(connect, rows):
    backend = connect()
    insert_rows(backend, rows)
    texts = []
    for table_name, row in rows:
        body = json.loads(row.get("body") or "{}")
        if table_name == "mandates":
            texts.append((row["id"], body["text"]))
        elif table_name == "events" and row["kind"] == "Settled":
            texts.append((row["ticket"], body["outcome"]["summary"]))
        elif (message := body.get("note", body)).get("kind") in ("person", "review") and table_name != "triggers":
            texts.append((row["ticket"], message["text"]))
    assert len(texts) > 2 * len(EXPECTED_STAGES)
    with closing(Store(backend)) as store:
        for ticket_id, text in texts:
            assert ticket_id in [ticket.id for ticket in store.read_blocking(find_tickets, TicketFilter(text), None)]


def test_tickets_search_works_in_backup(released_home, tmp_path, monkeypatch):
    archive_path = tmp_path / "backup.tar.gz"
    assert CliRunner().invoke(build_cli(), ["backup", str(archive_path)]).exit_code == 0
    shutil.unpack_archive(archive_path, tmp_path / "restored", filter="data")
    monkeypatch.setenv("FRONTDESK_HOME", str(tmp_path / "restored"))
    assert [ticket["id"] for ticket in invoke_json_command("tickets", "--search", "#10")] == [10]


def test_tickets_lists_every_ticket(released_home):
    assert {ticket["id"]: ticket["stage"] for ticket in run_frontdesk_json("tickets", "--all")} == EXPECTED_STAGES


def test_show_reports_every_stage(released_home):
    stages = {ticket_id: invoke_json_command("show", ticket_id)["stage"] for ticket_id in EXPECTED_STAGES}
    assert stages == EXPECTED_STAGES


def test_logs_lists_every_event(released_home, rows):
    for ticket_id in EXPECTED_STAGES:
        kinds = [entry["kind"] for entry in invoke_json_command("logs", ticket_id)]
        assert kinds == get_event_kinds(rows, ticket_id)


def test_trace_lists_mandate_and_every_event(released_home, rows):
    for ticket_id in EXPECTED_STAGES:
        kinds = [entry["kind"] for entry in invoke_json_command("trace", ticket_id)]
        assert kinds == ["Mandate", *get_event_kinds(rows, ticket_id)]


def test_diff_reads_every_commit_from_mirror(released_home):
    for ticket_id in EXPECTED_STAGES:
        diff = invoke_json_command("diff", ticket_id)["diff"]
        if ticket_id in TICKETS_WITHOUT_COMMIT:
            assert not diff, ticket_id
        else:
            operator = "*" if ticket_id in TICKETS_THAT_MULTIPLY else "+"
            assert f"+    return a {operator} b" in diff, ticket_id


def test_restore_keeps_unpushed_commit_of_released_backup(released_home, home, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "backup.tar.gz", "w:gz") as archive:
        for name in ("frontdesk.db", "frontdesk.toml", "mirrors"):
            archive.add(home.root / name, name, filter=lambda member: None if member.name.endswith(".lock") else member)
    monkeypatch.setenv("FRONTDESK_HOME", str(tmp_path / "restored"))
    assert invoke_json_command("restore", tmp_path / "backup.tar.gz")["stopped_tickets"] == [14, 15, 16]
    assert "+    return a + b" in invoke_json_command("diff", 12)["diff"]


def test_replay_finds_no_difference(released_home, rows):
    for ticket_id in EXPECTED_STAGES:
        result = invoke_json_command("replay", ticket_id)
        assert result["difference"] is None
        assert bool(result["steps"]) == ("Replied" in get_event_kinds(rows, ticket_id))


@pytest.mark.parametrize("command", ["show", "logs"])
def test_text_output_renders_every_ticket(released_home, command):
    for ticket_id in EXPECTED_STAGES:
        result = CliRunner().invoke(build_cli(), [command, str(ticket_id)], catch_exceptions=False)
        assert (result.exit_code, bool(result.stdout)) == (0, True), ticket_id


# Where the script has no edit, the fix can only come from the stored workspace or mirror.
@pytest.mark.parametrize(
    ("command", "ticket_id", "options", "edits"),
    [
        pytest.param("resume", 2, [], [CORRECT_WRONG_FIX_TURN], id="failed"),
        pytest.param("say", 3, ["Yes, integers."], [FIX_TURN], id="blocked_on_question"),
        pytest.param("approve", 4, [], [FIX_TURN], id="blocked_on_plan"),
        pytest.param("budget", 6, ["--steps", 10], [], id="blocked_on_budget"),
        pytest.param("resume", 7, [], [], id="stopped"),
        pytest.param("resume", 14, [], [], id="working"),
        pytest.param("resume", 15, [], [FIX_TURN], id="queued"),
        pytest.param("resume", 16, [], [], id="proving"),
    ],
)
def test_unfinished_ticket_delivers_fix(released_home, tmp_path, model, command, ticket_id, options, edits):
    model.set_script([*edits, make_finish_turn(), make_finish_turn()])
    process = run_frontdesk(command, ticket_id, *options)
    assert process.returncode == 0, process.stdout + process.stderr
    ticket = invoke_json_command("show", ticket_id)
    assert ticket["stage"] == "done"
    assert "a + b" in run_git(tmp_path / "calculator", "show", f"{ticket['branch']}:calculator.py")


def test_approve_completes_ticket_when_test_changed(released_home, tmp_path):
    # A stricter Proof may raise a concern that release 0.2.0 did not, which needs a second approval.
    if run_frontdesk_json("approve", 5)["status"] == "blocked":
        run_frontdesk("approve", 5)
    ticket = invoke_json_command("show", 5)
    assert ticket["stage"] == "done"
    assert "a * b" in run_git(tmp_path / "calculator", "show", f"{ticket['branch']}:calculator.py")


def test_approve_opens_pull_request_when_push_is_held(released_home, forge, model):
    # The Ticket has an unread message about an overlap with Ticket 11, so its Worker runs again.
    model.set_script([make_finish_turn(), make_finish_turn()])
    process = run_frontdesk("approve", 12)
    assert process.returncode == 0, process.stdout + process.stderr
    assert invoke_json_command("show", 12)["stage"] == "in_review"
    (pull_request,) = forge.list_pulls()
    assert "a + b" in run_git(forge.bare, "show", f"{forge.get_pull_head(pull_request['number'])}:calculator.py")
