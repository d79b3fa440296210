"""Triggers, subscriptions, the paths that Tickets have changed, and the Outbox."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, Table, UniqueConstraint

from frontdesk.store.schema.base import ID_TYPE, RedactedText, metadata

# `strength` and `gate` are the Gate's decision and its reason. `state` and `reason` are the Trigger's disposition.
# `standing` is the SenderClass.
# Cleanup clears the `body` of dropped and ignored Triggers but keeps the row, so that a redelivery is always detected.
triggers = Table(
    "triggers",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("source", RedactedText, nullable=False),
    Column("event_id", RedactedText, nullable=False),
    Column("thread", RedactedText, nullable=False),
    Column("sender", RedactedText, nullable=False),
    Column("at", Double, nullable=False),
    Column("standing", RedactedText, nullable=False),
    Column("strength", RedactedText, nullable=False),
    Column("gate", RedactedText, nullable=False),
    Column("state", RedactedText, nullable=False),
    Column("reason", RedactedText, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("ticket", ID_TYPE, ForeignKey("tickets.id"), index=True),
    Column("body", LargeBinary),
    UniqueConstraint("source", "event_id"),
    Index(None, "state", "id"),
    Index(None, "source", "thread", "id"),
    Index(None, "source", "sender", "at"),
)

subscriptions = Table(
    "subscriptions",
    metadata,
    Column("source", RedactedText, primary_key=True),
    Column("thread", RedactedText, primary_key=True),
    Column("ticket", ID_TYPE, ForeignKey("tickets.id"), primary_key=True, index=True),
    Column("private", Boolean, nullable=False),
)

# The paths that each Ticket has changed.
touches = Table(
    "touches",
    metadata,
    Column("ticket", ID_TYPE, ForeignKey("tickets.id"), primary_key=True),
    Column("path", RedactedText, primary_key=True, index=True),
)

# `lane` is the ordering key: the rows of one Ticket on one Thread are delivered in order. It is NULL once the row is
# sent or dropped.
outbox = Table(
    "outbox",
    metadata,
    Column("id", ID_TYPE, primary_key=True),
    Column("key", RedactedText, nullable=False),
    Column("source", RedactedText, nullable=False),
    Column("thread", RedactedText, nullable=False),
    Column("ticket", ID_TYPE, ForeignKey("tickets.id")),
    Column("lane", RedactedText),
    Column("state", RedactedText, nullable=False),
    Column("owner", RedactedText, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("error", RedactedText, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index(None, "state", "source", "id"),
    Index(None, "lane", "id"),
    Index(None, "source", "id"),
    Index(None, "source", "thread", "id"),
    Index(None, "ticket", "id"),
)
