"""The dashboard's token table, and the indexes for its lists."""

from sqlalchemy import Boolean, Column, Double, Index, LargeBinary, Table, text

from frontdesk.store.schema.base import RedactedText, metadata
from frontdesk.store.schema.messages import triggers
from frontdesk.store.schema.tickets import tickets

tokens = Table(
    "tokens",
    metadata,
    Column("digest", RedactedText, primary_key=True),
    Column("name", RedactedText, nullable=False, index=True),
    Column("read_only", Boolean, nullable=False),
    Column("at", Double, nullable=False),
    Column("aliases", LargeBinary, nullable=False),
)

# The index is partial, so that the steps of a running Ticket do not update it. A query must use the same condition
# text.
TICKET_ENDED_CONDITION = text("stage NOT IN ('queued', 'working', 'proving', 'blocked', 'in_review')")
ENDED_TICKETS_INDEX = Index("ix_tickets_ended", tickets.c.updated_at, sqlite_where=TICKET_ENDED_CONDITION)
# A filter by repository, sender or Source reads this instead of the rows, which are ten times as large.
Index("ix_tickets_words", tickets.c.id, tickets.c.title, tickets.c.repo, tickets.c.sender, tickets.c.source)
Index(None, triggers.c.source, triggers.c.id)
