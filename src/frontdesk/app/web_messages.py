"""Messages from the dashboard and the API, and the desk's replies to them."""

from dataclasses import dataclass
from uuid import uuid4

from frontdesk.app.service.desk import Desk
from frontdesk.app.views.messages import MessageStatus, get_message_status
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Person
from frontdesk.engine.inbound.ticket_messages import submit_ticket_message
from frontdesk.store import tickets
from frontdesk.store.transaction import Transaction


@dataclass(frozen=True)
class TicketMessageResult:
    """The status of a message, and its Ticket after the message was handled."""

    status: MessageStatus
    ticket: Ticket


async def send_ticket_message(
    desk: Desk, person: Person, ticket_id: int, text: str, idempotency_key: str | None = None
) -> TicketMessageResult:
    """Send `text`, a follow-up or a slash command, to `ticket_id` through Intake.

    A second call with the same `idempotency_key` has no effect.
    """
    engine_context, key = desk.get_engine_context(), idempotency_key or uuid4().hex

    def submit_message(tx: Transaction) -> TicketMessageResult:
        row = submit_ticket_message(tx, engine_context, ticket_id, person, text, key)
        return TicketMessageResult(get_message_status(tx, row), tickets.get(tx, ticket_id))

    return await desk.runtime.store.write(submit_message)
