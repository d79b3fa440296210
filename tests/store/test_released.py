"""Data stored by a released version loads without loss. The files in `released/` must never change."""

import json
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from sqlalchemy import LargeBinary, MetaData, select

from frontdesk.core.acts import Act
from frontdesk.core.events import EVENT_TYPES_BY_KIND
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger
from frontdesk.store import events, migrate, schema, tickets, triggers
from frontdesk.store.database import Store
from frontdesk.store.reports import TicketFilter, find_tickets
from frontdesk.store.sqlite import SqliteBackend
from tests.support.cli import run_frontdesk, run_frontdesk_json
from tests.support.json_values import is_subset

RELEASED_DIRECTORY = Path(__file__).with_name("released")
BODY_TYPES = EVENT_TYPES_BY_KIND | {
    "act": Act,
    "mandate": Mandate,
    "note": InboxMessage,
    "ticket": Ticket,
    "trigger": Trigger,
}


def read_json_lines(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def insert_released_rows(backend, file):
    """Create the schema revision that `file` names, insert its rows, and return that schema's metadata."""
    released_metadata = MetaData()
    with backend.engine.begin() as db:
        migrate.run_migrations(db, revision=file.name[:4])
        released_metadata.reflect(db)
        for name, row in read_json_lines(file):
            table = released_metadata.tables[name]
            blobs = {key: row[key].encode() for key in row if isinstance(table.c[key].type, LargeBinary)}
            db.execute(table.insert(), row | blobs)
    return released_metadata


@pytest.mark.parametrize("file", sorted(RELEASED_DIRECTORY.glob("*-desk.jsonl")), ids=lambda file: file.name)
def test_released_database_is_searchable(file, connect):
    backend = connect()
    insert_released_rows(backend, file)
    with closing(Store(backend)) as store:
        ticket, mandate = store.read_blocking(tickets.get, 1), store.read_blocking(tickets.get_mandate, 1)
        assert store.read_blocking(find_tickets, TicketFilter(f"{mandate.text} {ticket.summary}"), 10) == [ticket]


@pytest.mark.parametrize("file", sorted(RELEASED_DIRECTORY.glob("*-bodies.jsonl")), ids=lambda file: file.name)
def test_stored_body_decodes_without_loss(file):
    for kind, stored in read_json_lines(file):
        decoded = msgspec.json.decode(json.dumps(stored), type=BODY_TYPES[kind])
        assert is_subset(stored, json.loads(msgspec.json.encode(decoded))), kind


@pytest.mark.parametrize("file", sorted(RELEASED_DIRECTORY.glob("*-desk.jsonl")), ids=lambda file: file.name)
def test_released_database_opens_without_loss(file, home):
    """The database has one Ticket, which went from a chat mention to a merged pull request."""
    backend = SqliteBackend(home.database_file)
    released_metadata = insert_released_rows(backend, file)
    with backend.engine.connect() as db:
        original_rows = {name: db.execute(select(table)).all() for name, table in released_metadata.tables.items()}

    store = Store(backend)
    for name in schema.metadata.tables.keys() & original_rows.keys():
        assert (
            store.read_blocking(lambda tx, name=name: tx.db.execute(select(released_metadata.tables[name])).all())
            == original_rows[name]
        )
    assert store.read_blocking(events.rebuild_ticket, 1) == store.read_blocking(tickets.get, 1)
    store.close()
    assert [ticket["stage"] for ticket in run_frontdesk_json("tickets")] == ["merged"]
    for command in ("show 1", "logs 1", "trace 1", "why", "outbox", "token list", "models stats"):
        assert run_frontdesk(*command.split()).returncode == 0, command


@pytest.mark.parametrize(
    ("state", "text", "expected"),
    [
        ("dropped", "工" * 1_000, True),
        ("dropped", "[secret]" + "x" * 960, True),
        ("dropped", "x" * 999, False),
        ("dropped", "x" * 1_001, False),
        ("held", "x" * 1_000, False),
    ],
    ids=["truncated", "truncated and redacted", "shorter", "longer", "admitted"],
)
def test_released_trigger_is_marked_when_it_may_be_truncated(connect, state, text, expected):
    backend = connect()
    table = insert_released_rows(backend, RELEASED_DIRECTORY / "0001-desk.jsonl").tables["triggers"]
    with backend.engine.begin() as db:
        body = json.loads(db.scalar(select(table.c.body).where(table.c.id == 1))) | {"text": text}
        db.execute(table.update().where(table.c.id == 1).values(state=state, body=json.dumps(body).encode()))
    with closing(Store(backend)) as store:
        trigger = store.read_blocking(triggers.get, 1).trigger
    assert (trigger.text, trigger.is_truncated) == (text, expected)
