"""The queue of messages that a Worker reads before its next step."""

from msgspec.json import Decoder
from sqlalchemy import bindparam, select

from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.secrets import encode_redacted
from frontdesk.store import notifications, tickets
from frontdesk.store.schema.tickets import inbox
from frontdesk.store.transaction import Transaction, mark_small_query
lazy from frontdesk.store import search

_TICKET_CONDITION = inbox.c.ticket == bindparam("ticket_id")
_INSERT = inbox.insert()
_SELECT_PENDING = select(inbox.c.body).where(_TICKET_CONDITION).order_by(inbox.c.id)
_SELECT_REQUEUING = select(inbox.c.id).where(_TICKET_CONDITION, inbox.c.wakes).limit(1)
_SELECT_ANY = select(inbox.c.id).where(_TICKET_CONDITION).limit(1)
_DELETE_ALL = inbox.delete().where(_TICKET_CONDITION)
_decode_message = Decoder(InboxMessage).decode


def post_message(tx: Transaction, ticket_id: int, message: InboxMessage, *, requeues_ticket: bool) -> None:
    """Queue `message`. With `requeues_ticket`, the Ticket does not become idle until the message is read."""
    tx.db.execute(
        _INSERT, {"ticket": ticket_id, "wakes": requeues_ticket, "at": tx.now, "body": encode_redacted(message)}
    )
    if message.kind in ("person", "review", "bot"):
        search.add_ticket_texts(tx, ticket_id, [message.text])
    tx.notify_topics(notifications.get_inbox_topic(ticket_id), notifications.get_events_topic(ticket_id))


def list_pending_messages(tx: Transaction, ticket_id: int) -> list[InboxMessage]:
    return [_decode_message(body) for body in tx.db.scalars(_SELECT_PENDING, {"ticket_id": ticket_id})]


@mark_small_query
def has_pending_message(tx: Transaction, ticket_id: int) -> bool:
    return tx.db.scalar(_SELECT_ANY, {"ticket_id": ticket_id}) is not None


def has_requeuing_message(tx: Transaction, ticket_id: int) -> bool:
    return tx.db.scalar(_SELECT_REQUEUING, {"ticket_id": ticket_id}) is not None


def drain_inbox(tx: Transaction, ticket_id: int, epoch: int) -> list[InboxMessageRead]:
    """Move all pending messages to the log atomically, so that each is read exactly once, and return the events."""
    read_events = [InboxMessageRead(message) for message in list_pending_messages(tx, ticket_id)]
    if read_events:
        tickets.append(tx, ticket_id, *read_events, epoch=epoch)
        tx.db.execute(_DELETE_ALL, {"ticket_id": ticket_id})
    return read_events
