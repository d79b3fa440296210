"""Queries for the Tickets that have come to need a person."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from frontdesk.core.tickets import Ticket
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, notifications
from frontdesk.store.notifications import TopicWatcher
from frontdesk.store.reports import list_tickets_blocked_after
from frontdesk.store.transaction import Transaction

__all__ = ["NewlyBlockedTickets", "TopicWatcher", "load_newly_blocked_tickets", "watch_stage_changes"]


@dataclass(frozen=True)
class NewlyBlockedTickets:
    """The Tickets that were blocked after some event and still are, as of the event `cursor`."""

    cursor: int
    tickets: list[Ticket]


def watch_stage_changes(storage: StorageContext) -> AbstractContextManager[TopicWatcher]:
    return storage.store.watch_topics(notifications.STAGES_TOPIC)


async def load_newly_blocked_tickets(storage: StorageContext, after_id: int | None) -> NewlyBlockedTickets:
    """Return the Tickets that were blocked after the event `after_id`. With None, return only the current cursor."""

    def read_tickets(tx: Transaction) -> NewlyBlockedTickets:
        blocked_tickets = [] if after_id is None else list_tickets_blocked_after(tx, after_id)
        return NewlyBlockedTickets(events.get_latest_event_id(tx), blocked_tickets)

    return await storage.store.read(read_tickets)
