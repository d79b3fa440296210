"""Queries for the messages that were sent from the dashboard or the API."""

from dataclasses import dataclass

from frontdesk.core.errors import NotFoundError
from frontdesk.core.mandates import WEB_SOURCE
from frontdesk.core.triggers import UNDECIDED_STATES, Thread, TriggerState
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import thread_history, triggers
from frontdesk.store.reports import list_sender_triggers
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import TriggerRow

_MAX_EXAMINED_MESSAGES = 30
_RECENT_SECONDS = 15 * 60


@dataclass(frozen=True)
class MessageStatus:
    """A stored message and the desk's replies to it."""

    row: TriggerRow
    reply: str
    """Empty if the desk has not replied, or if the message opened a Ticket, whose log has the replies."""

    @property
    def is_pending(self) -> bool:
        return self.row.state in UNDECIDED_STATES or self.row.state is TriggerState.ASKING


async def load_message_status(storage: StorageContext, sender_id: str, message_id: str) -> MessageStatus:
    """Return the status of `message_id`: an event id, or an idempotency key of `sender_id`."""

    def find_status(tx: Transaction) -> MessageStatus:
        for event_id in (message_id, f"{sender_id}/{message_id}"):
            if row := triggers.find_trigger_by_event_id(tx, WEB_SOURCE, event_id):
                return get_message_status(tx, row)
        raise NotFoundError(f"There is no request with the id {message_id!r}.")

    return await storage.store.read(find_status)


async def load_latest_ticket_message(storage: StorageContext, sender_id: str, ticket_id: int) -> MessageStatus | None:
    return next(iter(await storage.store.read(list_recent_messages, sender_id, ticket_id, 1)), None)


def list_recent_messages(tx: Transaction, sender_id: str, ticket_id: int | None, limit: int) -> list[MessageStatus]:
    """Return the recent messages of `sender_id` to `ticket_id`, newest first. None selects requests for new work."""
    rows = list_sender_triggers(tx, WEB_SOURCE, sender_id, tx.now - _RECENT_SECONDS, _MAX_EXAMINED_MESSAGES)
    matches = [row for row in rows if row.trigger and row.trigger.ticket_id == ticket_id]
    return [get_message_status(tx, row) for row in matches[:limit]]


def get_message_status(tx: Transaction, row: TriggerRow) -> MessageStatus:
    if row.state is TriggerState.ACCEPTED:
        return MessageStatus(row, "")
    replies = thread_history.list_thread_replies(tx, Thread(row.source, row.thread))
    # The Thread of a request also gets the notice of an outage and, once attached, its Ticket's later replies.
    is_ticket_message = row.trigger and row.trigger.ticket_id
    current_replies = replies if is_ticket_message else replies[-1:]
    return MessageStatus(row, "\n\n".join(f"{reply.text}\n\n{reply.document}".strip() for reply in current_replies))
