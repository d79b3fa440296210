"""Creating Tickets, appending to their event logs, and querying their current state."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import batched, islice
from uuid import uuid4

from msgspec.json import Decoder
from sqlalchemy import bindparam, func, select

from frontdesk.core.errors import NotFoundError, StaleOwnerError
from frontdesk.core.events import Event
from frontdesk.core.events.execution import ModelCalled, OutcomeRecorded
from frontdesk.core.events.lifecycle import StageChanged, TicketOpened
from frontdesk.core.mandates import Mandate
from frontdesk.core.secrets import encode_redacted
from frontdesk.core.stages import OPEN_STAGES, RUNNING_STAGES, TRANSITIONS, Stage, Transition
from frontdesk.core.tickets import Ticket
from frontdesk.store import notifications, pending_calls, usage
from frontdesk.store.schema.base import build_in_condition
from frontdesk.store.schema.tickets import events, mandates, tickets
from frontdesk.store.transaction import Transaction, mark_small_query
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line
lazy from frontdesk.store import search

_MAX_ID = 2**63 - 1
_MANDATE_BATCH_SIZE = 500
_SELECT_TICKET = select(tickets.c.body).where(tickets.c.id == bindparam("ticket_id"))
_SELECT_MANDATE = select(mandates.c.body).where(mandates.c.id == bindparam("ticket_id"))
_SELECT_MANDATES = select(mandates.c.id, mandates.c.body).where(mandates.c.id.in_(bindparam("ids", expanding=True)))
_INSERT_MANDATE = mandates.insert().returning(mandates.c.id)
_INSERT = tickets.insert()
_UPDATE = tickets.update().where(tickets.c.id == bindparam("ticket_id"))
_UPDATE_IF_UNCHANGED = _UPDATE.where(tickets.c.body == bindparam("expected_body"))
_INSERT_EVENT = events.insert()
_COUNT_RUNNING = select(func.count()).where(build_in_condition(tickets.c.stage, RUNNING_STAGES))
_COUNT_QUEUED = select(func.count()).where(tickets.c.stage == Stage.QUEUED)
_SELECT_QUEUED = (
    select(tickets.c.body).where(tickets.c.stage == Stage.QUEUED).order_by(tickets.c.queued_at, tickets.c.id)
)
_SELECT_NEXT_QUEUED = _SELECT_QUEUED.limit(bindparam("row_limit"))
_SELECT_FIRST_QUEUED_BY_IDS = _SELECT_QUEUED.where(tickets.c.id.in_(bindparam("ids", expanding=True))).limit(1)
_SELECT_REVOCABLE_IDS = (
    select(tickets.c.id).join(mandates).where(tickets.c.stage.in_(OPEN_STAGES), mandates.c.trigger.is_not(None))
)
decode_ticket = Decoder(Ticket).decode
_decode_mandate = Decoder(Mandate).decode


def create_ticket(
    tx: Transaction, mandate: Mandate, build_branch: Callable[[int], str], trigger_id: int | None = None
) -> Ticket:
    """Store `mandate` and return its new queued Ticket. `build_branch` maps the Ticket's id to its branch name."""
    ticket_id: int = tx.db.execute(
        _INSERT_MANDATE, {"trigger": trigger_id, "at": tx.now, "body": encode_redacted(mandate)}
    ).scalar_one()
    title = format_single_line(redact(mandate.title or mandate.text))
    opened = TicketOpened(
        uuid4().hex, title, mandate.repo, build_branch(ticket_id), mandate.sender, mandate.thread, mandate.limits
    )
    ticket = Ticket.from_opened_event(ticket_id, opened, tx.now)
    immutable_columns = {
        "title": title,
        "repo": ticket.repo,
        "source": ticket.thread.source,
        "sender": ticket.sender.id,
    }
    tx.db.execute(_INSERT, {"id": ticket_id} | immutable_columns | _build_state_columns(ticket))
    tx.db.execute(_INSERT_EVENT, _build_event_row(tx, ticket_id, "", opened, 0.0))
    request_texts = (mandate.title, mandate.text, *(quote.text for quote in mandate.quotes))
    search.index_new_ticket(tx, ticket_id, (*request_texts, mandate.repo, mandate.sender.id, mandate.sender.name))
    tx.notify_topics(notifications.STAGES_TOPIC, notifications.QUEUE_TOPIC)
    return ticket


@mark_small_query
def get(tx: Transaction, ticket_id: int) -> Ticket:
    """Return the Ticket `ticket_id`, or raise `NotFoundError`."""
    body = tx.db.scalar(_SELECT_TICKET, {"ticket_id": ticket_id}) if 0 < ticket_id <= _MAX_ID else None
    if body is None:
        raise NotFoundError(f"There is no Ticket {ticket_id}.")
    return decode_ticket(body)


@mark_small_query
def get_ticket_checking_epoch(tx: Transaction, ticket_id: int, epoch: int | None) -> Ticket:
    """Return the Ticket, or raise `StaleOwnerError` if `epoch` is neither None nor its current epoch."""
    ticket = get(tx, ticket_id)
    if epoch is not None and ticket.epoch != epoch:
        raise StaleOwnerError(f"Ticket {ticket_id} was stopped or taken over; it is {ticket.stage}.")
    return ticket


@mark_small_query
def get_mandate(tx: Transaction, ticket_id: int) -> Mandate:
    return _decode_mandate(tx.db.execute(_SELECT_MANDATE, {"ticket_id": ticket_id}).scalar_one())


def iter_mandates(tx: Transaction, ticket_ids: Collection[int]) -> Iterator[tuple[int, Mandate]]:
    """Yield each of `ticket_ids` with its Mandate, in no particular order, with one query per batch."""
    for batch in batched(ticket_ids, _MANDATE_BATCH_SIZE, strict=False):
        for ticket_id, body in tx.db.execute(_SELECT_MANDATES, {"ids": list(batch)}):
            yield ticket_id, _decode_mandate(body)


def list_tickets(tx: Transaction, stages: Collection[Stage] | None = None, limit: int | None = None) -> list[Ticket]:
    """Return up to `limit` Tickets that are in `stages` (default: all), newest first."""
    query = select(tickets.c.body).order_by(tickets.c.id.desc()).limit(limit)
    if stages is not None:
        query = query.where(tickets.c.stage.in_(stages))
    return [decode_ticket(body) for body in tx.db.scalars(query)]


def append(
    tx: Transaction,
    ticket_id: int,
    *new_events: Event,
    epoch: int | None = None,
    task: str = "",
    worked_seconds: float = 0.0,
) -> Ticket:
    """Append `new_events` to the log of `ticket_id`, and return the updated Ticket.

    The Ticket's owner passes its `epoch`, and gets `StaleOwnerError` if that is outdated. The Engine passes None.
    `worked_seconds` is recorded with the first event.
    """
    if any(isinstance(event, StageChanged) and event.move is Transition.START for event in new_events):
        record_lost_calls(tx, restarted_ticket_id=ticket_id)
    ticket = get_ticket_checking_epoch(tx, ticket_id, epoch)
    if new_events:
        epoch_before, stage_before = ticket.epoch, ticket.stage
        _apply_events(tx, ticket, new_events, task, worked_seconds)
        state_columns = _build_state_columns(ticket)
        if ticket.stage is stage_before:
            # Writing the stage, even unchanged, would update its indexes.
            del state_columns["stage"]
        tx.db.execute(_UPDATE, {"ticket_id": ticket_id} | state_columns)
        _insert_events(tx, ticket_id, new_events, task, worked_seconds)
        if ticket.epoch != epoch_before:
            tx.notify_topics(notifications.get_owner_topic(ticket_id))
    return ticket


def append_if_unchanged(
    tx: Transaction, expected: Ticket, new_events: Sequence[Event], task: str, worked_seconds: float
) -> Ticket | None:
    """Like `append` without its read, by compare-and-swap.

    Writes nothing and returns None if the stored Ticket differs from `expected`, or `new_events` change the stage.
    """
    if not new_events or any(isinstance(event, StageChanged) for event in new_events):
        return None
    expected_body = encode_redacted(expected)
    ticket = decode_ticket(expected_body)
    _apply_events(tx, ticket, new_events, task, worked_seconds)
    parameters = {"ticket_id": ticket.id, "expected_body": expected_body} | _build_state_columns(ticket)
    del parameters["stage"]
    if not tx.db.execute(_UPDATE_IF_UNCHANGED, parameters).rowcount:
        return None
    _insert_events(tx, ticket.id, new_events, task, worked_seconds)
    return ticket


def _apply_events(
    tx: Transaction, ticket: Ticket, new_events: Sequence[Event], task: str, worked_seconds: float
) -> None:
    for index, event in enumerate(new_events):
        ticket.apply_event(event, task, tx.now, 0.0 if index else worked_seconds)


def _insert_events(
    tx: Transaction, ticket_id: int, new_events: Sequence[Event], task: str, worked_seconds: float
) -> None:
    """Insert `new_events`, update the usage ledger and the search index from them, and notify their watchers."""
    rows = []
    for index, event in enumerate(new_events):
        rows.append(_build_event_row(tx, ticket_id, task, event, 0.0 if index else worked_seconds))
        if isinstance(event, ModelCalled):
            usage.record_call(tx, event.call, ticket_id, task)
        elif isinstance(event, StageChanged):
            tx.notify_topics(notifications.STAGES_TOPIC)
            if TRANSITIONS[event.move][1] not in RUNNING_STAGES:
                tx.notify_topics(notifications.QUEUE_TOPIC)
        elif isinstance(event, OutcomeRecorded):
            search.add_ticket_texts(tx, ticket_id, (event.outcome.summary, event.outcome.details))
    tx.db.execute(_INSERT_EVENT, rows)
    tx.notify_topics(notifications.get_events_topic(ticket_id))


def record_lost_calls(tx: Transaction, restarted_ticket_id: int | None = None) -> None:
    """Record the estimates of pending calls that expired, or that an earlier owner of `restarted_ticket_id` made."""
    for pending in pending_calls.list_calls(tx):
        is_orphaned = pending.epoch is not None and pending.ticket_id == restarted_ticket_id
        if not is_orphaned and pending.expires_at > tx.now:
            continue
        if pending.ticket_id is None:
            usage.record_call(tx, pending.estimate, None, pending.task)
        else:
            append(tx, pending.ticket_id, ModelCalled(pending.estimate), task=pending.task)


def _build_state_columns(ticket: Ticket) -> dict[str, object]:
    return {
        "stage": ticket.stage,
        "queued_at": ticket.queued_at,
        "updated_at": ticket.updated_at,
        "body": encode_redacted(ticket),
    }


def _build_event_row(
    tx: Transaction, ticket_id: int, task: str, event: Event, worked_seconds: float
) -> dict[str, object]:
    return {
        "ticket": ticket_id,
        "task": task,
        "kind": event.KIND,
        "at": tx.now,
        "worked": worked_seconds,
        "body": encode_redacted(event),
    }


def count_running_tickets(tx: Transaction) -> int:
    return tx.db.scalar(_COUNT_RUNNING) or 0


def count_queued_tickets(tx: Transaction) -> int:
    return tx.db.scalar(_COUNT_QUEUED) or 0


def list_next_queued(tx: Transaction, limit: int, can_start: Callable[[Ticket], bool]) -> list[Ticket]:
    """Return the first `limit` queued Tickets for which `can_start` is true."""
    row_limit = limit
    while True:
        bodies = tx.db.scalars(_SELECT_NEXT_QUEUED, {"row_limit": row_limit}).all()
        startable_tickets = list(islice(filter(can_start, map(decode_ticket, bodies)), limit))
        if len(startable_tickets) == limit or len(bodies) < row_limit:
            return startable_tickets
        row_limit *= 8


def find_first_queued(tx: Transaction, ids: Collection[int]) -> Ticket | None:
    body = tx.db.scalar(_SELECT_FIRST_QUEUED_BY_IDS, {"ids": list(ids)})
    return decode_ticket(body) if body else None


def list_revocable_ticket_ids(tx: Transaction) -> list[int]:
    """Return the ids of the open Tickets that the Gate admitted, which excludes those created by `run`."""
    return list(tx.db.scalars(_SELECT_REVOCABLE_IDS))
