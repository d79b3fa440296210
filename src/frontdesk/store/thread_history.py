"""The message history of Threads, read from stored Triggers and Outbox rows.

This is the only history of a Source that has no external service.
"""

from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import bindparam, func, select

from frontdesk.core.acts import Reply
from frontdesk.core.triggers import Thread, Trigger, TriggerState
from frontdesk.store import outbox
from frontdesk.store.schema import messages
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import THREAD_CONDITION, decode_trigger

_outbox_columns = messages.outbox.c
_trigger_columns = messages.triggers.c
_PAGE_SIZE = 500
_MAX_THREAD_REPLIES = 50
_BEFORE_CONDITION = _trigger_columns.id < bindparam("before")
_SELECT_LAST_LISTED_SENDER_TRIGGER_ID = select(func.coalesce(func.max(_trigger_columns.id), 0)).where(
    THREAD_CONDITION, _BEFORE_CONDITION, _trigger_columns.standing == "listed"
)
_TURN_STATES = [TriggerState.ROUTING, TriggerState.ACCEPTED, TriggerState.ATTACHED, TriggerState.HANDLED]
_COUNT_BOT_TURNS = select(func.count()).where(
    THREAD_CONDITION,
    _BEFORE_CONDITION,
    _trigger_columns.id > bindparam("after"),
    _trigger_columns.standing == "bot",
    _trigger_columns.state.in_(_TURN_STATES),
)
_SELECT_EARLIER = (
    select(_trigger_columns.state, _trigger_columns.strength, _trigger_columns.body)
    .where(THREAD_CONDITION, _BEFORE_CONDITION, _trigger_columns.standing != "own", _trigger_columns.body.is_not(None))
    .order_by(_trigger_columns.id.desc())
    .limit(bindparam("row_limit"))
)
_UNREAD_STATES = (TriggerState.DROPPED, TriggerState.IGNORED, TriggerState.OBSERVED, TriggerState.ANSWERED)


class StoredReply(Struct, frozen=True):
    """A Reply with the metadata of its Outbox row."""

    row_id: int
    timestamp: float
    thread_key: str
    ticket_id: int | None
    reply: Reply


class TriggerProgress(NamedTuple):
    """The processing state of a Trigger, its failed attempts and its Ticket."""

    state: str
    attempt_count: int
    ticket_id: int | None


def get_latest_outbox_id(tx: Transaction) -> int:
    return tx.db.scalar(select(func.max(_outbox_columns.id))) or 0


def list_replies(
    tx: Transaction, source: str, prefix: str = "", *, after_id: int = 0, last_count: int | None = None
) -> list[StoredReply]:
    """Return replies on the Threads of `source` whose key starts with `prefix`, oldest first.

    The result is the page after `after_id`, or the newest `last_count` rows if that is given.
    """
    query = select(messages.outbox).where(
        _outbox_columns.source == source, _outbox_columns.thread.startswith(prefix), _outbox_columns.id > after_id
    )
    if last_count is None:
        query = query.order_by(_outbox_columns.id).limit(_PAGE_SIZE)
    else:
        query = query.order_by(_outbox_columns.id.desc()).limit(last_count)
    rows = sorted(tx.db.execute(query), key=lambda row: row.id)
    acts = [(row, outbox.decode_act(row.body)) for row in rows]
    return [StoredReply(row.id, row.at, row.thread, row.ticket, act) for row, act in acts if isinstance(act, Reply)]


def list_thread_replies(tx: Transaction, thread: Thread) -> list[Reply]:
    """Return the newest `_MAX_THREAD_REPLIES` replies on `thread`, oldest first."""
    query = select(_outbox_columns.body).where(
        _outbox_columns.source == thread.source, _outbox_columns.thread == thread.key
    )
    bodies = tx.db.scalars(query.order_by(_outbox_columns.id.desc()).limit(_MAX_THREAD_REPLIES)).all()
    return [act for act in map(outbox.decode_act, reversed(bodies)) if isinstance(act, Reply)]


def list_recent_triggers(tx: Transaction, source: str, prefix: str, limit: int) -> list[tuple[float, Trigger]]:
    """Return the last `limit` (timestamp, Trigger) pairs on Threads whose key starts with `prefix`, oldest first."""
    query = select(_trigger_columns.at, _trigger_columns.body).where(
        _trigger_columns.source == source,
        _trigger_columns.thread.startswith(prefix),
        _trigger_columns.body.is_not(None),
    )
    rows = tx.db.execute(query.order_by(_trigger_columns.id.desc()).limit(limit)).all()
    return [(timestamp, decode_trigger(body)) for timestamp, body in reversed(rows)]


def list_trigger_states(tx: Transaction, source: str, prefix: str) -> list[TriggerProgress]:
    """Return the distinct progress values of the Triggers on Threads whose key starts with `prefix`."""
    query = select(_trigger_columns.state, _trigger_columns.attempts, _trigger_columns.ticket).where(
        _trigger_columns.source == source, _trigger_columns.thread.startswith(prefix)
    )
    return [TriggerProgress(row.state, row.attempts, row.ticket) for row in tx.db.execute(query.distinct())]


def count_bot_turns(tx: Transaction, thread: Thread, before_id: int) -> int:
    """Count the turns that bots triggered on `thread` between the last listed sender's message and `before_id`."""
    parameters = {"source_name": thread.source, "key": thread.key, "before": before_id}
    last_listed_id = tx.db.scalar(_SELECT_LAST_LISTED_SENDER_TRIGGER_ID, parameters)
    return tx.db.scalar(_COUNT_BOT_TURNS, parameters | {"after": last_listed_id}) or 0


def list_unread_thread_messages(tx: Transaction, thread: Thread, before_id: int, limit: int) -> list[Trigger]:
    """Return the messages on `thread` that no Worker has read, oldest first.

    Only messages between the last explicit request and `before_id` count, and at most `limit` rows are examined.
    """
    unread_triggers = []
    parameters = {"source_name": thread.source, "key": thread.key, "before": before_id, "row_limit": limit}
    for row in tx.db.execute(_SELECT_EARLIER, parameters).all():
        if row.state in _UNREAD_STATES:
            unread_triggers.append(decode_trigger(row.body))
        elif row.strength == "explicit" and row.state in (TriggerState.ACCEPTED, TriggerState.ATTACHED):
            break
    return unread_triggers[::-1]
