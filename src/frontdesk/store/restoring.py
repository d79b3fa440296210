"""Adjusts a restored database for what the original desk may have done after the backup."""

import re

from sqlalchemy import func, select

from frontdesk.core.acts import RowState
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.stages import ACTIVE_STAGES, Transition
from frontdesk.core.triggers import FORGE_EVENT_KINDS, UNDECIDED_STATES, TriggerDisposition, TriggerState
from frontdesk.store import key_value, schema, tickets, triggers
from frontdesk.store.key_value import Scope
from frontdesk.store.schema.messages import outbox
from frontdesk.store.transaction import Transaction

_REASON = "The desk was restored from a backup, and may have handled this already."


def mark_outbox_rows_as_attempted(tx: Transaction) -> None:
    """Make the next delivery of each waiting row a retry, for which a Source first looks for an earlier copy."""
    tx.db.execute(outbox.update().where(outbox.c.state == RowState.WAITING, outbox.c.attempts == 0).values(attempts=1))


def stop_active_tickets(tx: Transaction) -> list[int]:
    """Stop the queued and running Tickets without a reply, and return their ids."""
    ticket_ids = sorted(ticket.id for ticket in tickets.list_tickets(tx, ACTIVE_STAGES))
    for ticket_id in ticket_ids:
        tickets.append(tx, ticket_id, StageChanged(Transition.STOP, _REASON))
    return ticket_ids


def hold_undecided_triggers(tx: Transaction) -> int:
    """Hold the undecided messages until a person accepts them, and return their count."""
    dispositions = {
        row.id: TriggerDisposition(TriggerState.HELD, _REASON)
        for row in triggers.list_triggers(tx, UNDECIDED_STATES)
        if row.trigger and row.trigger.kind not in FORGE_EVENT_KINDS
    }
    triggers.apply_dispositions(tx, dispositions)
    return len(dispositions)


def delete_cursors(tx: Transaction, source_name: str, key_pattern: str) -> None:
    """Delete the entries of the Source `source_name` whose whole key matches `key_pattern`."""
    scope = Scope.SOURCE.qualify(source_name)
    for key in key_value.get_all(tx, scope):
        if re.fullmatch(key_pattern, key):
            key_value.put(tx, scope, key, None)


def get_max_ticket_id(tx: Transaction) -> int:
    return tx.db.scalar(select(func.max(schema.tickets.tickets.c.id))) or 0
