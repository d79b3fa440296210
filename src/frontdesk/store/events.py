"""Queries on the event logs of Tickets."""

from collections.abc import Collection
from functools import cache, lru_cache
from typing import cast

from msgspec.json import Decoder
from sqlalchemy import Executable, Integer, bindparam, func, select, union_all

from frontdesk.core.events import EVENT_TYPES_BY_KIND, Event, EventRecord
from frontdesk.core.events.lifecycle import StageChanged, TicketOpened
from frontdesk.core.stages import RUNNING_STAGES, TRANSITIONS, Transition
from frontdesk.core.tickets import Ticket
from frontdesk.store.schema.base import build_in_condition
from frontdesk.store.schema.tickets import events
from frontdesk.store.transaction import Transaction, mark_small_query


def list_event_records(
    tx: Transaction,
    ticket_id: int,
    kinds: Collection[type[Event]] = (),
    *,
    task: str | None = None,
    after_id: int = 0,
    before_id: int | None = None,
    first_count: int | None = None,
    last_count: int | None = None,
) -> list[EventRecord]:
    """Return the events of `ticket_id`, oldest first.

    `kinds` and `task` filter the events, and default to all. `after_id` and `before_id` are exclusive bounds.
    `first_count` or `last_count` limits the result to that many of the oldest or newest matches.
    """
    limit = last_count or first_count
    query = _build_records_query(
        frozenset(kind.KIND for kind in kinds),
        has_task=task is not None,
        has_before_id=before_id is not None,
        has_limit=limit is not None,
        is_descending=bool(last_count),
    )
    parameters = {"ticket_id": ticket_id, "task": task, "after_id": after_id, "before_id": before_id, "limit": limit}
    records = [
        EventRecord(event_id, ticket_id, event_task, timestamp, decode_event(kind, body))
        for event_id, event_task, timestamp, kind, body in tx.db.execute(query, parameters)
    ]
    return records[::-1] if last_count else records


@lru_cache(maxsize=256)
def _build_records_query(
    kinds: frozenset[str], *, has_task: bool, has_before_id: bool, has_limit: bool, is_descending: bool
) -> Executable:
    """Return the statement of `list_event_records`. It is cached, because building it costs more than running it."""
    select_records = select(events.c.id, events.c.task, events.c.at, events.c.kind, events.c.body)
    query = select_records.where(events.c.ticket == bindparam("ticket_id"), events.c.id > bindparam("after_id"))
    if has_task:
        query = query.where(events.c.task == bindparam("task"))
    if has_before_id:
        query = query.where(events.c.id < bindparam("before_id"))
    order = events.c.id.desc() if is_descending else events.c.id.asc()
    limit = bindparam("limit", type_=Integer) if has_limit else None
    if has_limit and len(kinds) > 1:
        # The index yields the events of one kind in id order, so each subquery reads only up to its limit.
        id_query = query.with_only_columns(events.c.id).order_by(order).limit(limit)
        ids_by_kind = (select(id_query.where(events.c.kind == kind).subquery()) for kind in sorted(kinds))
        query = select_records.where(events.c.id.in_(union_all(*ids_by_kind)))
    elif kinds:
        query = query.where(build_in_condition(events.c.kind, kinds))
    return query.order_by(order).limit(limit)


def list_events[E: Event](tx: Transaction, ticket_id: int, kind: type[E]) -> list[E]:
    """Return the Ticket's events of type `kind`, excluding those of its Tasks."""
    return [cast(E, record.event) for record in list_event_records(tx, ticket_id, [kind], task="")]


@mark_small_query
def get_latest_event[E: Event](tx: Transaction, ticket_id: int, kind: type[E]) -> E | None:
    """Return the Ticket's newest event of type `kind`, excluding those of its Tasks, or None."""
    records = list_event_records(tx, ticket_id, [kind], task="", last_count=1)
    return cast(E, records[0].event) if records else None


def rebuild_ticket(tx: Transaction, ticket_id: int) -> Ticket:
    """Rebuild the state of a Ticket from its event log alone."""
    rows = iter(tx.db.execute(select(events).where(events.c.ticket == ticket_id).order_by(events.c.id)))
    first_row = next(rows)
    ticket = Ticket.from_opened_event(
        ticket_id, cast(TicketOpened, decode_event(first_row.kind, first_row.body)), first_row.at
    )
    for row in rows:
        ticket.apply_event(decode_event(row.kind, row.body), row.task, row.at, row.worked)
    return ticket


def decode_event(kind: str, body: bytes) -> Event:
    return _get_decoder(kind).decode(body)


@cache
def _get_decoder(kind: str) -> Decoder[Event]:
    return Decoder(EVENT_TYPES_BY_KIND[kind])


def get_latest_event_id(tx: Transaction) -> int:
    return tx.db.scalar(select(func.max(events.c.id))) or 0


def find_next_completed_run(tx: Transaction, after_id: int) -> tuple[int, list[EventRecord]]:
    """Return the last event id that was read, and the events of the first run that ended after `after_id`.

    A run lasts from `Transition.START` until the Ticket leaves the running stages. The list is empty if no run has
    ended.
    """
    stage_changes = select(events.c.id, events.c.ticket, events.c.body).where(events.c.kind == StageChanged.KIND)
    while row := tx.db.execute(stage_changes.where(events.c.id > after_id).order_by(events.c.id).limit(1)).first():
        after_id = row.id
        stage_change = cast(StageChanged, decode_event(StageChanged.KIND, row.body))
        if _is_running_after(stage_change):
            continue
        if start_id := _find_run_start_id(tx, row.ticket, after_id):
            return after_id, list_event_records(tx, row.ticket, after_id=start_id - 1, before_id=after_id + 1)
    return get_latest_event_id(tx), []


def _find_run_start_id(tx: Transaction, ticket_id: int, end_id: int) -> int | None:
    """Return the id of the event that started the run that `end_id` ended, or None if the Ticket was not running."""
    for record in reversed(list_event_records(tx, ticket_id, [StageChanged], before_id=end_id)):
        stage_change = cast(StageChanged, record.event)
        if stage_change.move is Transition.START:
            return record.id
        if not _is_running_after(stage_change):
            break
    return None


def _is_running_after(stage_change: StageChanged) -> bool:
    return TRANSITIONS[stage_change.move][1] in RUNNING_STAGES
