"""Full-text search of Tickets, their screenshots, an index for the replies on a Thread, and `Trigger.is_truncated`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any

import sqlalchemy as sa
from alembic import op

from frontdesk.store.schema.search import create_search_index
from frontdesk.store.search import build_initial_terms

revision = "0002"
down_revision = "0001"
Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_BATCH_SIZE = 200
_mandates = sa.table("mandates", sa.column("id"), sa.column("body", sa.LargeBinary))
_inbox = sa.table("inbox", sa.column("ticket"), sa.column("body", sa.LargeBinary))
_TRUNCATED_TEXT_CHARACTERS = 1_000
_REDACTION_MARKER = "[secret]"
_triggers = sa.table("triggers", sa.column("id"), sa.column("state"), sa.column("body", sa.LargeBinary))
_events = sa.table("events", sa.column("ticket"), sa.column("kind"), sa.column("body", sa.LargeBinary))


def upgrade() -> None:
    op.create_index(op.f("ix_outbox_source_thread_id"), "outbox", ["source", "thread", "id"])
    op.create_table(
        "screenshots",
        sa.Column("ticket", Id, autoincrement=False, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("png", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["ticket"], ["tickets.id"], name=op.f("fk_screenshots_ticket")),
        sa.PrimaryKeyConstraint("ticket", "sha256", name=op.f("pk_screenshots")),
    )
    search_terms = op.create_table(
        "search_terms",
        sa.Column("ticket", Id, autoincrement=False, nullable=False),
        sa.Column("terms", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["ticket"], ["tickets.id"], name=op.f("fk_search_terms_ticket")),
        sa.PrimaryKeyConstraint("ticket", name=op.f("pk_search_terms")),
    )
    db = op.get_bind()
    create_search_index(db)
    for ticket_ids in batched(db.scalars(sa.text("SELECT id FROM tickets")).all(), _BATCH_SIZE, strict=False):
        rows = [
            {"ticket": ticket_id, "terms": build_initial_terms(ticket_id, texts)}
            for ticket_id, texts in _read_texts(db, ticket_ids).items()
        ]
        db.execute(search_terms.insert(), rows)
    _mark_truncated_triggers(db)


def _mark_truncated_triggers(db: sa.Connection) -> None:
    """Set `is_truncated` on each dropped Trigger whose text may have been truncated, which revision 0001 omits."""
    id_query = sa.select(_triggers.c.id).where(_triggers.c.state == "dropped", _triggers.c.body.is_not(None))
    for trigger_ids in batched(db.scalars(id_query).all(), _BATCH_SIZE, strict=False):
        for row in db.execute(sa.select(_triggers).where(_triggers.c.id.in_(trigger_ids))).all():
            trigger = json.loads(row.body)
            text = trigger["text"]
            # Secrets were redacted after the truncation, which shortened the text further.
            is_shortened = len(text) < _TRUNCATED_TEXT_CHARACTERS and _REDACTION_MARKER in text
            if len(text) == _TRUNCATED_TEXT_CHARACTERS or is_shortened:
                body = json.dumps(trigger | {"is_truncated": True}).encode()
                db.execute(_triggers.update().where(_triggers.c.id == row.id).values(body=body))


def _read_texts(db: sa.Connection, ticket_ids: Sequence[int]) -> dict[int, list[str]]:
    """Return the request, follow-ups and outcomes of each of `ticket_ids`, from their JSON at revision 0001."""
    texts: dict[int, list[str]] = defaultdict(list)
    for ticket_id, body in db.execute(sa.select(_mandates).where(_mandates.c.id.in_(ticket_ids))):
        mandate = json.loads(body)
        sender = mandate["sender"]
        texts[ticket_id] += (mandate.get("title", ""), mandate["text"], mandate["repo"])
        texts[ticket_id] += (sender["id"], sender.get("name", ""))
        texts[ticket_id] += (quote["text"] for quote in mandate.get("quotes", ()))
    for ticket_id, body in db.execute(sa.select(_inbox).where(_inbox.c.ticket.in_(ticket_ids))):
        texts[ticket_id] += _list_message_texts(json.loads(body))
    event_query = sa.select(_events).where(_events.c.ticket.in_(ticket_ids), _events.c.kind.in_(["Heard", "Settled"]))
    for ticket_id, kind, body in db.execute(event_query):
        event = json.loads(body)
        if kind == "Heard":
            texts[ticket_id] += _list_message_texts(event["note"])
        else:
            texts[ticket_id] += (event["outcome"]["summary"], event["outcome"].get("details", ""))
    return texts


def _list_message_texts(message: dict[str, Any]) -> list[str]:
    return [message["text"]] if message["kind"] in ("person", "review", "bot") else []
