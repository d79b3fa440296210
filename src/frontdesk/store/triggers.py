"""Inserting, querying, updating and expiring stored Triggers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from sqlalchemy import ColumnElement, bindparam, func, select

from frontdesk.core.errors import NotFoundError
from frontdesk.core.secrets import encode_redacted
from frontdesk.core.triggers import (
    SenderClass,
    StoredTrigger,
    Thread,
    Trigger,
    TriggerDisposition,
    TriggerState,
    TriggerStrength,
)
from frontdesk.store import timers
from frontdesk.store.schema.messages import triggers
from frontdesk.store.transaction import Transaction
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line

_columns = triggers.c
THREAD_CONDITION = (_columns.source == bindparam("source_name")) & (_columns.thread == bindparam("key"))
_STATES_CONDITION = _columns.state.in_(bindparam("states", expanding=True))
_IDS_CONDITION = _columns.id.in_(bindparam("ids", expanding=True))
_SELECT_STORED = select(_columns.id, _columns.body, _columns.attempts).order_by(_columns.id)
_UPDATE = triggers.update().where(_columns.id == bindparam("trigger_id"))
# A delay applies only to the state in which it was set, because the next state's loop has no timer for it.
_UPDATE_DISPOSITION = _UPDATE.values(due_at=0.0)
_UPDATE_RECEIVED = _UPDATE.where(_columns.state == TriggerState.RECEIVED)
_SELECT_DUE = _SELECT_STORED.where(
    _columns.state == bindparam("required_state"), _columns.due_at <= bindparam("now")
).limit(bindparam("row_limit"))
_SELECT_DUE_IDS = _SELECT_DUE.with_only_columns(_columns.id)
_SELECT_BY_IDS = _SELECT_STORED.where(_IDS_CONDITION, _columns.state == bindparam("required_state"))
_SELECT_NEXT_DUE_TIME = select(func.min(_columns.due_at)).where(
    _columns.state == bindparam("required_state"), _columns.due_at > bindparam("now")
)
_SELECT_IDS_IN_STATE = select(_columns.id).where(_IDS_CONDITION, _columns.state == bindparam("required_state"))
_SELECT_THREADS = select(_columns.source, _columns.thread, _columns.strength).where(_STATES_CONDITION).distinct()
_SELECT_ON_THREAD = _SELECT_STORED.where(THREAD_CONDITION, _STATES_CONDITION)
_SOURCE_CONDITION = _columns.source == bindparam("source_name")
_IS_ADMITTED = _columns.state.not_in([TriggerState.DROPPED, TriggerState.HELD])
_INSERT = triggers.insert()
_SELECT_STORED_EVENT_IDS = select(_columns.event_id).where(
    _SOURCE_CONDITION, _columns.event_id.in_(bindparam("ids", expanding=True))
)
_COUNT_ADMITTED_BY_SENDER = (
    select(_columns.sender, func.count())
    .where(
        _SOURCE_CONDITION,
        _columns.sender.in_(bindparam("senders", expanding=True)),
        _columns.at > bindparam("since"),
        _columns.at <= bindparam("until"),
        _IS_ADMITTED,
    )
    .group_by(_columns.sender)
)
decode_trigger = Decoder(Trigger).decode


class TriggerRow(Struct, frozen=True):
    """A stored Trigger with its Gate decision and disposition."""

    id: int
    source: str
    event_id: str
    thread: str
    sender: str
    at: float
    strength: TriggerStrength
    gate: str
    state: TriggerState
    reason: str
    ticket: int | None
    trigger: Trigger | None
    """None after cleanup has cleared the body."""


class NewTriggerRow(Struct, frozen=True):
    """A Trigger to insert, with its encoded `body` and its Gate decision."""

    trigger: Trigger
    body: bytes
    sender_class: SenderClass
    strength: TriggerStrength
    gate_reason: str
    state: TriggerState
    reason: str = ""


def get_state_topic(state: TriggerState) -> str:
    """Return the topic that is notified when a Trigger enters `state`."""
    return f"triggers:{state}"


def apply_dispositions(tx: Transaction, dispositions: Mapping[int, TriggerDisposition]) -> None:
    """Set the state, reason and Ticket of each Trigger in `dispositions`, which is keyed by Trigger id."""
    rows = [
        {
            "trigger_id": trigger_id,
            "state": disposition.state.value,
            "reason": _format_reason(disposition.reason),
            "ticket": disposition.ticket_id,
        }
        for trigger_id, disposition in dispositions.items()
    ]
    if rows:
        tx.db.execute(_UPDATE_DISPOSITION, rows)
        tx.notify_topics(*{get_state_topic(disposition.state) for disposition in dispositions.values()})


def postpone_trigger(tx: Transaction, stored: StoredTrigger, reason: str, seconds: float) -> None:
    """Count a failed attempt for `stored`, and make it due again after `seconds`."""
    due_at = timers.start_timer(tx, seconds)
    values = {"attempts": stored.attempt_count + 1, "due_at": due_at, "reason": _format_reason(reason)}
    tx.db.execute(_UPDATE, {"trigger_id": stored.id} | values)


def save_enriched_trigger(tx: Transaction, trigger_id: int, trigger: Trigger) -> None:
    """Store the enriched `trigger` and move it to PENDING, if it is still in the RECEIVED state."""
    values = {"body": encode_redacted(trigger), "state": TriggerState.PENDING, "attempts": 0, "due_at": 0.0}
    tx.db.execute(_UPDATE_RECEIVED, {"trigger_id": trigger_id} | values)
    tx.notify_topics(get_state_topic(TriggerState.PENDING))


def list_due_triggers(tx: Transaction, state: TriggerState, limit: int) -> list[StoredTrigger]:
    return _decode_stored_triggers(
        tx.db.execute(_SELECT_DUE, {"required_state": state, "now": tx.now, "row_limit": limit})
    )


def list_due_triggers_excluding(
    tx: Transaction, state: TriggerState, excluded_ids: Set[int], limit: int
) -> list[StoredTrigger]:
    ids = tx.db.scalars(
        _SELECT_DUE_IDS, {"required_state": state, "now": tx.now, "row_limit": limit + len(excluded_ids)}
    )
    included_ids = [trigger_id for trigger_id in ids if trigger_id not in excluded_ids]
    return (
        _decode_stored_triggers(tx.db.execute(_SELECT_BY_IDS, {"required_state": state, "ids": included_ids}))
        if included_ids
        else []
    )


def get_next_due_time(tx: Transaction, state: TriggerState) -> float | None:
    due_time: float | None = tx.db.scalar(_SELECT_NEXT_DUE_TIME, {"required_state": state, "now": tx.now})
    return due_time


def filter_ids_by_state(tx: Transaction, state: TriggerState, ids: Collection[int]) -> set[int]:
    return set(tx.db.scalars(_SELECT_IDS_IN_STATE, {"required_state": state, "ids": list(ids)}))


def find_threads_by_state(tx: Transaction, states: Collection[TriggerState]) -> dict[Thread, bool]:
    """Map each Thread that has a Trigger in `states` to whether any such Trigger is explicit."""
    has_explicit_by_thread: dict[Thread, bool] = {}
    for source, key, strength in tx.db.execute(_SELECT_THREADS, {"states": list(states)}):
        thread = Thread(source, key)
        has_explicit_by_thread[thread] = has_explicit_by_thread.get(thread, False) or strength == "explicit"
    return has_explicit_by_thread


def list_thread_triggers(tx: Transaction, thread: Thread, states: Collection[TriggerState]) -> list[StoredTrigger]:
    return _decode_stored_triggers(
        tx.db.execute(_SELECT_ON_THREAD, {"source_name": thread.source, "key": thread.key, "states": list(states)})
    )


def list_awaiting_repository(tx: Transaction, source: str, sender: str) -> list[StoredTrigger]:
    """Return the requests of `sender` on `source` that are waiting for a repository name."""
    query = _SELECT_STORED.where(_columns.state == TriggerState.AWAITING_REPOSITORY)
    return [
        stored
        for stored in _decode_stored_triggers(tx.db.execute(query))
        if (stored.trigger.thread.source, stored.trigger.sender.id) == (source, sender)
    ]


def get(tx: Transaction, trigger_id: int) -> TriggerRow:
    """Return the Trigger `trigger_id`, or raise `NotFoundError`."""
    row = tx.db.execute(select(triggers).where(_columns.id == trigger_id)).first() if 0 < trigger_id < 2**63 else None
    if row is None:
        raise NotFoundError(f"There is no Trigger {trigger_id}.")
    return _decode_row(row)


def find_trigger_by_event_id(tx: Transaction, source: str, event_id: str) -> TriggerRow | None:
    row = tx.db.execute(select(triggers).where(_columns.source == source, _columns.event_id == event_id)).first()
    return _decode_row(row) if row else None


def find_triggers_by_reference(tx: Transaction, reference: str) -> list[TriggerRow]:
    """Return the Triggers that match `reference`: a service's event id, SOURCE:EVENT, or a Trigger id."""
    source, _, event_id = reference.partition(":")
    # The index on event ids begins with the Source.
    condition = _columns.source.in_(_list_source_names(tx)) & (_columns.event_id == reference)
    condition |= (_columns.source == source) & (_columns.event_id == event_id)
    if reference.isdecimal() and len(reference) < 19:
        condition |= _columns.id == int(reference)
    return [_decode_row(row) for row in tx.db.execute(select(triggers).where(condition).order_by(_columns.id))]


def list_triggers(
    tx: Transaction,
    states: Collection[TriggerState] | None = None,
    limit: int | None = None,
    *,
    before_id: int | None = None,
    conditions: Sequence[ColumnElement[bool]] = (),
) -> list[TriggerRow]:
    """Return up to `limit` Triggers that match `states`, `before_id` and `conditions`, newest first."""
    query = select(triggers).where(*conditions).order_by(_columns.id.desc()).limit(limit)
    if states is not None:
        query = query.where(_columns.state.in_(states))
    if before_id is not None:
        query = query.where(_columns.id < before_id)
    return [_decode_row(row) for row in tx.db.execute(query)]


def _list_source_names(tx: Transaction) -> list[str]:
    """Return the distinct Source names, with one index seek each. DISTINCT would scan the whole index."""
    source_names = [""]
    while source := tx.db.scalar(select(func.min(_columns.source)).where(_columns.source > source_names[-1])):
        source_names.append(source)
    return source_names[1:]


def _format_reason(text: str) -> str:
    return format_single_line(redact(text), 500)


def _decode_stored_triggers(rows: Iterable[Any]) -> list[StoredTrigger]:
    return [StoredTrigger(trigger_id, decode_trigger(body), attempts) for trigger_id, body, attempts in rows]


def _decode_row(row: Any) -> TriggerRow:
    fields = {name: getattr(row, name) for name in TriggerRow.__struct_fields__[:-1]}
    fields["state"] = TriggerState(row.state)
    return TriggerRow(**fields, trigger=decode_trigger(row.body) if row.body else None)


def find_new_trigger_indexes(tx: Transaction, batch: Sequence[Trigger]) -> list[int]:
    """Return the indexes in `batch` of the Triggers that are neither stored nor duplicates of an earlier one."""
    indexes_by_source: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for index, trigger in enumerate(batch):
        # The database returns event ids redacted, so they are compared in that form.
        indexes_by_source[trigger.thread.source].setdefault(redact(trigger.event_id), index)
    for source, index_by_event_id in indexes_by_source.items():
        for stored_event_id in tx.db.scalars(
            _SELECT_STORED_EVENT_IDS, {"source_name": source, "ids": list(index_by_event_id)}
        ).all():
            del index_by_event_id[stored_event_id]
    return sorted(index for index_by_event_id in indexes_by_source.values() for index in index_by_event_id.values())


def insert_triggers(tx: Transaction, new_rows: Sequence[NewTriggerRow]) -> None:
    rows = [
        {
            "source": new_row.trigger.thread.source,
            "event_id": new_row.trigger.event_id,
            "thread": new_row.trigger.thread.key,
            "sender": new_row.trigger.sender.id,
            "at": tx.now,
            "standing": new_row.sender_class,
            "strength": new_row.strength,
            "gate": new_row.gate_reason,
            "state": new_row.state.value,
            "reason": new_row.reason,
            "attempts": 0,
            "due_at": 0.0,
            "body": new_row.body,
        }
        for new_row in new_rows
    ]
    if rows:
        tx.db.execute(_INSERT, rows)
        tx.notify_topics(*{get_state_topic(new_row.state) for new_row in new_rows})


def count_admitted_since(tx: Transaction, source: str, senders: Collection[str], since: float) -> dict[str, int]:
    """Return how many Triggers each of `senders` had admitted on `source` after the timestamp `since`."""
    # After the clock has stepped back, older Triggers have timestamps in the future.
    window = {"since": since, "until": tx.now + timers.MAX_CLOCK_SKEW_SECONDS}
    rows = tx.db.execute(_COUNT_ADMITTED_BY_SENDER, {"source_name": source, "senders": list(senders)} | window)
    return dict(rows.all())


def list_expired_trigger_ids(
    tx: Transaction, state: TriggerState, before: float, after_id: int, limit: int
) -> list[int]:
    """Return up to `limit` ids above `after_id` of Triggers in `state` that predate `before` and have a body."""
    conditions = (_columns.state == state, _columns.id > after_id, _columns.at < before, _columns.body.is_not(None))
    return list(tx.db.scalars(select(_columns.id).where(*conditions).order_by(_columns.id).limit(limit)))


def clear_trigger_bodies(tx: Transaction, ids: Sequence[int]) -> None:
    """Clear the bodies of the Triggers `ids`. The rows are kept, so that a redelivery is always detected."""
    tx.db.execute(triggers.update().where(_columns.id.in_(ids)).values(body=None))


def expire_awaiting_repository(tx: Transaction, before: float) -> None:
    """Move the Triggers that predate `before` and still wait for a repository name to HELD."""
    statement = triggers.update().where(_columns.state == TriggerState.AWAITING_REPOSITORY, _columns.at < before)
    tx.db.execute(statement.values(state=TriggerState.HELD, reason="Its sender never named the repository."))
