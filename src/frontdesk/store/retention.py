"""Finds the Tickets whose files have been unused for long enough to be reclaimed."""

from collections.abc import Iterable
from itertools import batched

from sqlalchemy import select

from frontdesk.core.stages import ENDED_STAGES, WAITING_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.store.schema.tickets import tickets
from frontdesk.store.tickets import decode_ticket
from frontdesk.store.transaction import Transaction

_BATCH_SIZE = 500


def list_idle_tickets(
    tx: Transaction, ticket_ids: Iterable[int], *, ended_before: float, waiting_before: float
) -> list[Ticket]:
    """Return those of `ticket_ids` that ended before `ended_before`, or have waited since before `waiting_before`."""
    is_idle = tickets.c.stage.in_(ENDED_STAGES) & (tickets.c.updated_at < ended_before)
    is_idle |= tickets.c.stage.in_(WAITING_STAGES) & (tickets.c.updated_at < waiting_before)
    return [
        decode_ticket(body)
        for batch in batched(sorted(ticket_ids), _BATCH_SIZE, strict=False)
        # As a selected column, the condition cannot make the planner scan an index of all ended Tickets.
        for is_match, body in tx.db.execute(select(is_idle, tickets.c.body).where(tickets.c.id.in_(batch)))
        if is_match
    ]
