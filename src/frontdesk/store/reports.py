"""Queries for the dashboard and for reports. Each reads a bounded number of rows, or only an index."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import bindparam, case, func, select

from frontdesk.core.acts import RowState
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.stages import ENDED_STAGES, Stage
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import TriggerState
from frontdesk.store import outbox, triggers
from frontdesk.store.schema import messages
from frontdesk.store.schema.access import TICKET_ENDED_CONDITION
from frontdesk.store.schema.tickets import events, tickets
from frontdesk.store.schema.usage import calls, feedback
from frontdesk.store.tickets import decode_ticket
from frontdesk.store.transaction import Transaction
lazy from frontdesk.store.search import select_matching_ids

_ticket_columns = tickets.c
_trigger_columns = messages.triggers.c
_outbox_columns = messages.outbox.c
_COUNT_IN_STAGE = select(func.count()).where(_ticket_columns.stage == bindparam("stage"))
_COUNT_IN_STATE = select(func.count()).where(_trigger_columns.state == bindparam("state"))
_IS_STUCK = _outbox_columns.state.in_([RowState.WAITING, RowState.SENDING]) & (_outbox_columns.error != "")
_IS_REFUSED = (_outbox_columns.state == RowState.DROPPED) & (_outbox_columns.owner == outbox.ATTENTION_OWNER)
_COUNT_PROVED = select(func.count(feedback.c.ticket.distinct())).where(
    feedback.c.at >= bindparam("start"),
    feedback.c.at < bindparam("end"),
    feedback.c.origin == "proof",
    feedback.c.correct,
)


@dataclass(frozen=True)
class TicketFilter:
    """The criteria of a Ticket search. An empty field matches every Ticket."""

    query: str = ""
    """Each word must start a word of the request, follow-ups, outcomes, repository or sender, or be the id."""
    stages: Collection[Stage] = ()
    repo: str = ""
    source: str = ""
    senders: Collection[str] = ()
    before_id: int | None = None


def find_tickets(tx: Transaction, search: TicketFilter, limit: int | None) -> list[Ticket]:
    """Return up to `limit` Tickets that match `search`, newest first."""
    has_query = bool(search.query.strip())
    ids = select_matching_ids(tx, search.query) if has_query else select(_ticket_columns.id)
    # Ordering by the full-text index's own id lets SQLite stop reading matches at `limit`.
    id_column = ids.selected_columns[0]
    conditions = [_ticket_columns.id == id_column] if has_query else []
    if search.repo:
        conditions.append(_ticket_columns.repo == search.repo)
    if search.source:
        conditions.append(_ticket_columns.source == search.source)
    if search.stages and (search.repo or search.source or search.senders):
        # A covering index has those three columns. The subquery reads a row's stage only if they match.
        row = tickets.alias()
        conditions.append(select(row.c.id).where(row.c.id == tickets.c.id, row.c.stage.in_(search.stages)).exists())
    elif search.stages:
        conditions.append(_ticket_columns.stage.in_(search.stages))
    if search.senders:
        conditions.append(func.lower(_ticket_columns.sender).in_([func.lower(sender) for sender in search.senders]))
    if search.before_id:
        conditions.append(id_column < search.before_id)
    newest_ids = ids.where(*conditions).order_by(id_column.desc()).limit(limit).correlate(None)
    query = select(_ticket_columns.body).where(_ticket_columns.id.in_(newest_ids)).order_by(_ticket_columns.id.desc())
    return [decode_ticket(body) for body in tx.db.scalars(query)]


def list_recently_ended(tx: Transaction, limit: int) -> list[Ticket]:
    query = (
        select(_ticket_columns.body)
        .where(TICKET_ENDED_CONDITION)
        .order_by(_ticket_columns.updated_at.desc())
        .limit(limit)
    )
    return [decode_ticket(body) for body in tx.db.scalars(query)]


def count_tickets_by_stage(tx: Transaction, stages: Collection[Stage] = tuple(Stage)) -> dict[Stage, int]:
    return {stage: tx.db.scalar(_COUNT_IN_STAGE, {"stage": stage}) or 0 for stage in stages}


def count_triggers(tx: Transaction, states: Collection[TriggerState]) -> int:
    return sum(tx.db.scalar(_COUNT_IN_STATE, {"state": state}) or 0 for state in states)


def find_triggers(
    tx: Transaction, states: Collection[TriggerState] = (), source: str = "", before: int | None = None, limit: int = 50
) -> list[triggers.TriggerRow]:
    """Return up to `limit` Triggers with an id below `before`, newest first. Empty filters match every Trigger."""
    conditions = [_trigger_columns.source == source] if source else []
    return triggers.list_triggers(tx, states or None, limit, before_id=before, conditions=conditions)


def list_sender_triggers(
    tx: Transaction, source: str, sender: str, since: float, limit: int
) -> list[triggers.TriggerRow]:
    """Return up to `limit` Triggers from `sender` on `source` after the timestamp `since`, newest first."""
    query = select(_trigger_columns.id).where(
        _trigger_columns.source == source, _trigger_columns.sender == sender, _trigger_columns.at > since
    )
    ids = tx.db.scalars(query.order_by(_trigger_columns.at.desc(), _trigger_columns.id.desc()).limit(limit)).all()
    return triggers.list_triggers(tx, conditions=[_trigger_columns.id.in_(ids)]) if ids else []


def list_stuck_rows(tx: Transaction, limit: int) -> list[outbox.OutboxRow]:
    """Return up to `limit` undelivered Outbox rows whose last attempt failed."""
    return outbox.list_rows(tx, [RowState.WAITING, RowState.SENDING], limit, conditions=[_outbox_columns.error != ""])


def list_queued_rows(tx: Transaction, limit: int) -> list[outbox.OutboxRow]:
    """Return undelivered rows without an error, such as those behind a stuck row or on a disabled Source."""
    return outbox.list_rows(tx, [RowState.WAITING, RowState.SENDING], limit, conditions=[_outbox_columns.error == ""])


def count_stuck_rows(tx: Transaction) -> int:
    return tx.db.scalar(select(func.count()).where(_IS_STUCK)) or 0


def list_refused_rows(tx: Transaction, limit: int) -> list[outbox.OutboxRow]:
    """Return up to `limit` rows that their service refused, and that nobody has retried or dismissed."""
    return outbox.list_rows(tx, [RowState.DROPPED], limit, conditions=[_IS_REFUSED])


def count_refused_rows(tx: Transaction) -> int:
    return tx.db.scalar(select(func.count()).where(_IS_REFUSED)) or 0


def list_tickets_blocked_after(tx: Transaction, event_id: int) -> list[Ticket]:
    """Return the blocked Tickets whose stage changed after the event `event_id`, in id order."""
    stage_changes = select(events.c.id).where(
        events.c.ticket == tickets.c.id, events.c.kind == StageChanged.KIND, events.c.id > event_id
    )
    query = select(tickets.c.body).where(tickets.c.stage == Stage.BLOCKED, stage_changes.exists())
    return [decode_ticket(body) for body in tx.db.scalars(query.order_by(tickets.c.id))]


def count_proved_tickets(tx: Transaction, start: float, end: float) -> int:
    return tx.db.scalar(_COUNT_PROVED, {"start": start, "end": end}) or 0


def list_tickets_ended_since(tx: Transaction, since: float) -> list[Ticket]:
    """Return the ended Tickets whose stage changed after the timestamp `since`, in id order."""
    stage_changes = select(events.c.id).where(
        events.c.ticket == tickets.c.id, events.c.kind == StageChanged.KIND, events.c.at > since
    )
    query = select(tickets.c.body).where(
        tickets.c.stage.in_(ENDED_STAGES), tickets.c.updated_at > since, stage_changes.exists()
    )
    return [decode_ticket(body) for body in tx.db.scalars(query.order_by(tickets.c.id))]


def get_cost_since(tx: Transaction, since: float) -> tuple[float, int]:
    """Return the US dollars spent at known prices, and the number of calls that have no price."""
    unpriced = case((calls.c.cost.is_(None) & (calls.c.input > 0), 1), else_=0)
    cost, unpriced_count = tx.db.execute(
        select(func.sum(calls.c.cost), func.sum(unpriced)).where(calls.c.at > since)
    ).one()
    return float(cost or 0), int(unpriced_count or 0)
