"""The subscriptions of Tickets to Threads."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from sqlalchemy import ColumnElement, Executable, bindparam, func, literal, select

from frontdesk.core.stages import ENDED_STAGES, OPEN_STAGES, Stage
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Thread
from frontdesk.store.schema.access import TICKET_ENDED_CONDITION
from frontdesk.store.schema.messages import subscriptions
from frontdesk.store.schema.tickets import tickets
from frontdesk.store.tickets import decode_ticket
from frontdesk.store.transaction import Transaction

_ENDED_WATCH_SECONDS = 30 * 86_400
_MAX_RECENT_SUBSCRIBERS = 100
_columns = subscriptions.c
_SOURCE_CONDITION = _columns.source == bindparam("source_name")
_SELECT_BY_THREAD_KEYS = select(_columns.thread, _columns.ticket).where(
    _SOURCE_CONDITION, _columns.thread.in_(bindparam("keys", expanding=True))
)
_SELECT_THREADS = select(_columns.source, _columns.thread).where(_columns.ticket == bindparam("ticket_id"))
_SELECT_SUBSCRIBERS = (
    select(tickets.c.body)
    .join_from(subscriptions, tickets)
    .where(_SOURCE_CONDITION, _columns.thread == bindparam("key"))
    .order_by(_columns.ticket.desc())
)
_SELECT_RECENT_SUBSCRIBERS = _SELECT_SUBSCRIBERS.limit(_MAX_RECENT_SUBSCRIBERS)
_SELECT_OLDER_OPEN_SUBSCRIBERS = _SELECT_SUBSCRIBERS.where(
    _columns.ticket < bindparam("before_id"), tickets.c.stage.in_(OPEN_STAGES)
)
_SELECT_PRIVATE = select(_columns.ticket).where(_columns.ticket == bindparam("ticket_id"), _columns.private)
_INSERT = subscriptions.insert()


def subscribe_ticket(tx: Transaction, thread: Thread, ticket_id: int, *, private: bool = False) -> None:
    """Subscribe `ticket_id` to `thread`, unless it is already subscribed."""
    if thread not in list_subscribed_threads(tx, ticket_id):
        tx.db.execute(_INSERT, {"source": thread.source, "thread": thread.key, "ticket": ticket_id, "private": private})


def list_subscribed_threads(tx: Transaction, ticket_id: int) -> list[Thread]:
    return [Thread(*row) for row in tx.db.execute(_SELECT_THREADS, {"ticket_id": ticket_id})]


def list_subscribers(tx: Transaction, thread: Thread) -> list[Ticket]:
    """Return the 100 newest Tickets that subscribe to `thread` and any older ones that are open, newest first."""
    parameters = {"source_name": thread.source, "key": thread.key}
    subscribers = list(map(decode_ticket, tx.db.scalars(_SELECT_RECENT_SUBSCRIBERS, parameters)))
    if len(subscribers) == _MAX_RECENT_SUBSCRIBERS:
        bodies = tx.db.scalars(_SELECT_OLDER_OPEN_SUBSCRIBERS, parameters | {"before_id": subscribers[-1].id})
        subscribers += map(decode_ticket, bodies)
    return subscribers


def filter_subscribed_threads(tx: Transaction, threads: Iterable[Thread]) -> set[Thread]:
    """Return the `threads` that have a subscriber, using one query per Source."""
    keys_by_source = defaultdict(set)
    for thread in threads:
        keys_by_source[thread.source].add(thread.key)
    return {
        Thread(source, key)
        for source in keys_by_source
        for key in tx.db.scalars(_SELECT_BY_THREAD_KEYS, {"source_name": source, "keys": list(keys_by_source[source])})
    }


def list_watched_tickets(tx: Transaction, source: str) -> list[Ticket]:
    """Return the Tickets on the Threads of `source` that are open, or ended recently with an open pull request."""
    select_open, select_recently_ended = _build_watched_queries(source)
    watched_tickets = list(map(decode_ticket, tx.db.scalars(select_open)))
    ended_bodies = tx.db.scalars(select_recently_ended, {"since": tx.now - _ENDED_WATCH_SECONDS})
    watched_tickets += (ticket for ticket in map(decode_ticket, ended_bodies) if ticket.pull)
    return sorted(watched_tickets, key=lambda ticket: ticket.id, reverse=True)


@lru_cache(maxsize=64)
def _build_watched_queries(source: str) -> tuple[Executable, Executable]:
    """Return the statements for the open and the recently ended Tickets of `source`, which run at each of its polls."""
    is_on_source = build_source_condition(source)
    # NOT IN and the absence of ORDER BY leave the index on `updated_at` as the only one that the planner can use.
    select_recently_ended = select(tickets.c.body).where(
        TICKET_ENDED_CONDITION,
        tickets.c.updated_at > bindparam("since"),
        tickets.c.stage.not_in(ENDED_STAGES - {Stage.FAILED, Stage.STOPPED}),
        is_on_source,
    )
    return select(tickets.c.body).where(tickets.c.stage.in_(OPEN_STAGES), is_on_source), select_recently_ended


def build_source_condition(source: str) -> ColumnElement[bool]:
    # With the Source in the subquery, SQLite scans all of that Source's subscriptions for each Ticket.
    return literal(source, _columns.source.type).in_(select(_columns.source).where(_columns.ticket == tickets.c.id))


def build_repo_condition(name: str) -> ColumnElement[bool]:
    return tickets.c.repo == name


def build_id_condition(ticket_id: int) -> ColumnElement[bool]:
    return tickets.c.id == ticket_id


def is_ticket_private(tx: Transaction, ticket_id: int) -> bool:
    return tx.db.scalar(_SELECT_PRIVATE, {"ticket_id": ticket_id}) is not None


def build_visibility_condition(source: str, chat: str, sender: str) -> ColumnElement[bool]:
    """Return a condition that matches public Tickets, and the private Tickets of `chat` or `sender` on `source`."""
    private_subscriptions = select(_columns.ticket).where(_columns.ticket == tickets.c.id, _columns.private)
    is_visible: ColumnElement[bool] = ~private_subscriptions.exists()
    if chat:
        is_visible |= private_subscriptions.where(
            _columns.source == source, func.substr(_columns.thread, 1, len(chat) + 1) == f"{chat}/"
        ).exists()
    if sender:
        is_visible |= (tickets.c.source == source) & (tickets.c.sender == sender)
    return is_visible


def list_matching_tickets(
    tx: Transaction, *conditions: ColumnElement[bool], stages: Collection[Stage] | None = None, limit: int | None = None
) -> list[Ticket]:
    """Return up to `limit` Tickets that satisfy `conditions` and are in `stages`, newest first."""
    query = select(tickets.c.body).where(*conditions).order_by(tickets.c.id.desc()).limit(limit)
    if stages is not None:
        query = query.where(tickets.c.stage.in_(stages))
    return [decode_ticket(body) for body in tx.db.scalars(query)]
