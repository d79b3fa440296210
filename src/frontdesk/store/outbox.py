"""The Outbox: outbound acts, stored in the same transaction as the change that caused them.

Rows with the same ordering key (the `lane` column) are delivered in order.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any
from uuid import uuid4

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import ColumnElement, Executable, bindparam, func, select

from frontdesk.core.acts import Act, Parcel, Push, RowState
from frontdesk.core.errors import NotFoundError
from frontdesk.core.secrets import encode_redacted
from frontdesk.core.triggers import Thread
from frontdesk.store import timers
from frontdesk.store.schema.messages import outbox
from frontdesk.store.transaction import Transaction
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line

OUTBOX_TOPIC = "outbox"
"""Notified when a row is queued or changes its state."""
CLAIMABLE_TOPIC = "outbox claimable"
"""Notified when a row may have become claimable."""

ATTENTION_OWNER = "a person"
"""The `owner` of a dropped row that a person has yet to retry or dismiss."""

_columns = outbox.c
_earlier_rows = outbox.alias("earlier")
_IS_UNFINISHED = _columns.state.in_([RowState.WAITING, RowState.SENDING])
_IS_FIRST_IN_ORDER = (
    ~select(_earlier_rows.c.id).where(_earlier_rows.c.lane == _columns.lane, _earlier_rows.c.id < _columns.id).exists()
)
_IS_NEXT_FOR_SOURCE = (
    (_columns.state == RowState.WAITING) & (_columns.source == bindparam("source_name")) & _IS_FIRST_IN_ORDER
)
_IDS_CONDITION = _columns.id.in_(bindparam("ids", expanding=True))
_INSERT = outbox.insert()
_SELECT_DUE = (
    select(outbox)
    # A row that was never postponed is due, even if the clock has stepped back since it was queued.
    .where(_IS_NEXT_FOR_SOURCE, (_columns.due_at <= bindparam("now")) | (_columns.due_at == _columns.at))
    .order_by(_columns.id)
    .limit(bindparam("row_limit"))
)
_SELECT_DUE_FOR_TICKET = _SELECT_DUE.where(_columns.ticket == bindparam("ticket_id"))
_SELECT_NEXT_DUE_TIME = select(func.min(_columns.due_at)).where(
    _columns.state == RowState.WAITING, _columns.due_at > bindparam("now")
)
_CLAIM = (
    outbox.update()
    .where(_IDS_CONDITION)
    .values(state=RowState.SENDING, attempts=_columns.attempts + 1, owner=bindparam("claim_owner"))
)
_SELECT_CLAIMED_IDS = select(_columns.id).where(
    _IDS_CONDITION, _columns.state == RowState.SENDING, _columns.owner == bindparam("claim_owner")
)
_MARK_SENT = outbox.update().where(_IDS_CONDITION).values(state=RowState.SENT, lane=None, error="")
_UPDATE = outbox.update().where(_columns.id == bindparam("row_id"))
_SELECT_CLAIM_OWNERS = select(_columns.owner).where(_columns.state == RowState.SENDING).distinct()
_RELEASE_CLAIMS = (
    outbox.update()
    .where(_columns.state == RowState.SENDING, _columns.owner == bindparam("claim_owner"))
    .values(state=RowState.WAITING, due_at=_columns.at)
)
_SELECT_UNFINISHED_FOR_TICKET = (
    select(outbox).where(_columns.ticket == bindparam("ticket_id"), _columns.lane.is_not(None)).order_by(_columns.id)
)
decode_act: Callable[[bytes], Act] = Decoder(Act).decode


class OutboxRow(Struct, frozen=True):
    """A stored act with its delivery state."""

    id: int
    key: str
    thread: Thread
    ticket: int | None
    act: Act
    state: RowState
    attempts: int
    at: float
    due_at: float
    error: str
    needs_attention: bool = False

    @property
    def parcel(self) -> Parcel:
        """The Parcel for the next delivery attempt."""
        return Parcel(self.key, self.thread, self.ticket, self.act, self.attempts > 0, self.at)


def notify_change(tx: Transaction) -> None:
    tx.notify_topics(OUTBOX_TOPIC, CLAIMABLE_TOPIC)


def enqueue_act(tx: Transaction, thread: Thread, ticket_id: int | None, act: Act) -> None:
    enqueue_acts(tx, [(thread, ticket_id, act)])


def enqueue_acts(tx: Transaction, acts: Iterable[tuple[Thread, int | None, Act]]) -> None:
    """Queue each (thread, ticket_id, act) of `acts` for immediate delivery."""
    rows = [
        {
            "key": str(uuid4()),
            "source": thread.source,
            "thread": thread.key,
            "ticket": ticket_id,
            "lane": _build_ordering_key(thread, ticket_id),
            "state": RowState.WAITING.value,
            "owner": "",
            "attempts": 0,
            "at": tx.now,
            "due_at": tx.now,
            "error": "",
            "body": encode_redacted(act),
        }
        for thread, ticket_id, act in acts
    ]
    if rows:
        tx.db.execute(_INSERT, rows)
        notify_change(tx)


def filter_sources_with_waiting_rows(tx: Transaction, sources: tuple[str, ...]) -> list[str]:
    """Return the `sources` that have a waiting row, due or not, with one statement."""
    return list(compress(sources, tx.db.execute(_build_waiting_query(sources)).one())) if sources else []


@lru_cache(maxsize=16)
def _build_waiting_query(sources: tuple[str, ...]) -> Executable:
    waiting_rows = select(_columns.id).where(_columns.state == RowState.WAITING)
    return select(*(waiting_rows.where(_columns.source == source).exists() for source in sources))


def claim_due_rows(
    tx: Transaction, owner: str, source: str, limit: int, ticket_id: int | None = None
) -> list[OutboxRow]:
    """Claim for `owner`, and return, up to `limit` due rows of `source` that are first for their ordering key."""
    values = {"source_name": source, "now": tx.now, "row_limit": limit, "ticket_id": ticket_id}
    rows = [
        _decode_row(row) for row in tx.db.execute(_SELECT_DUE if ticket_id is None else _SELECT_DUE_FOR_TICKET, values)
    ]
    if rows:
        # The attempt is counted now, in case the owner dies during the delivery.
        tx.db.execute(_CLAIM, {"ids": [row.id for row in rows], "claim_owner": owner})
    return rows


def filter_claimed_ids(tx: Transaction, owner: str, ids: Sequence[int]) -> set[int]:
    """Return the `ids` of the rows that `owner` still claims."""
    return set(tx.db.scalars(_SELECT_CLAIMED_IDS, {"ids": ids, "claim_owner": owner}))


def mark_sent(tx: Transaction, ids: Sequence[int], *, wakes_dispatchers: bool = True) -> None:
    """Mark the rows `ids` as sent. A caller that claims their successors in `tx` passes `wakes_dispatchers=False`."""
    if ids:
        tx.db.execute(_MARK_SENT, {"ids": ids})
        tx.notify_topics(OUTBOX_TOPIC)
        if wakes_dispatchers:
            tx.notify_topics(CLAIMABLE_TOPIC)


def postpone_row(tx: Transaction, row: OutboxRow, error: str, seconds: float) -> None:
    """Requeue `row`, even if it was dropped, for a retry after `seconds`."""
    ordering_key = _build_ordering_key(row.thread, row.ticket)
    due_at = timers.start_timer(tx, seconds)
    _update_row(tx, row.id, state=RowState.WAITING, lane=ordering_key, error=_format_error(error), due_at=due_at)


def drop_row(tx: Transaction, row: OutboxRow, error: str, *, needs_attention: bool = False) -> None:
    """Mark `row` as permanently failed, which unblocks the next row with its ordering key."""
    owner = ATTENTION_OWNER if needs_attention else ""
    _update_row(tx, row.id, state=RowState.DROPPED, lane=None, owner=owner, error=_format_error(error))


def get_next_due_time(tx: Transaction) -> float | None:
    due_time: float | None = tx.db.scalar(_SELECT_NEXT_DUE_TIME, {"now": tx.now})
    return due_time


def list_claim_owners(tx: Transaction) -> list[str]:
    return list(tx.db.scalars(_SELECT_CLAIM_OWNERS))


def release_claims(tx: Transaction, owner: str, excluded_ids: Sequence[int] = ()) -> None:
    """Requeue the rows that `owner` claims, except for `excluded_ids`."""
    if tx.db.execute(_RELEASE_CLAIMS.where(_columns.id.not_in(excluded_ids)), {"claim_owner": owner}).rowcount:
        notify_change(tx)


def get(tx: Transaction, row_id: int) -> OutboxRow:
    """Return the row `row_id`, or raise `NotFoundError`."""
    row = tx.db.execute(select(outbox).where(_columns.id == row_id)).first() if 0 < row_id < 2**63 else None
    if row is None:
        raise NotFoundError(f"The Outbox has no row {row_id}.")
    return _decode_row(row)


def list_unfinished_rows(tx: Transaction, ticket_id: int) -> list[OutboxRow]:
    return [_decode_row(row) for row in tx.db.execute(_SELECT_UNFINISHED_FOR_TICKET, {"ticket_id": ticket_id})]


def find_push_error(tx: Transaction, ticket_id: int) -> str:
    """Return the error of the Ticket's newest dropped push, or an empty string."""
    rows = list_rows(tx, [RowState.DROPPED], conditions=[_columns.ticket == ticket_id])
    return next((row.error for row in rows if isinstance(row.act, Push)), "")


def list_rows(
    tx: Transaction,
    states: Collection[RowState],
    limit: int | None = None,
    *,
    conditions: Sequence[ColumnElement[bool]] = (),
) -> list[OutboxRow]:
    """Return up to `limit` rows that are in `states` and satisfy `conditions`, newest first."""
    query = select(outbox).where(_columns.state.in_(states), *conditions).order_by(_columns.id.desc()).limit(limit)
    return [_decode_row(row) for row in tx.db.execute(query)]


def delete_finished_rows(tx: Transaction, before: float, limit: int) -> int:
    """Delete up to `limit` finished rows that were due before the timestamp `before`, and return the count."""
    # The newest row is kept, because SQLite would otherwise reuse ids and invalidate the cursors of readers.
    newest_id = select(func.max(_columns.id)).scalar_subquery()
    expired_ids = list(
        tx.db.scalars(
            select(_columns.id).where(~_IS_UNFINISHED, _columns.due_at < before, _columns.id < newest_id).limit(limit)
        )
    )
    tx.db.execute(outbox.delete().where(_IDS_CONDITION), {"ids": expired_ids})
    return len(expired_ids)


def _update_row(tx: Transaction, row_id: int, **values: object) -> None:
    tx.db.execute(_UPDATE, {"row_id": row_id} | values)
    notify_change(tx)


def _build_ordering_key(thread: Thread, ticket_id: int | None) -> str:
    return f"{ticket_id or ''} {thread}"


def _format_error(error: str) -> str:
    return format_single_line(redact(error), 500)


def _decode_row(row: Any) -> OutboxRow:
    row_id, key, source, thread, ticket_id, _, state, owner, attempts, queued_at, due_at, error, body = row
    act, needs_attention = decode_act(body), state == RowState.DROPPED and owner == ATTENTION_OWNER
    return OutboxRow(
        row_id, key, Thread(source, thread), ticket_id, act, state, attempts, queued_at, due_at, error, needs_attention
    )
