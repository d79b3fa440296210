"""Pauses a Ticket during an outage. The scheduler starts it again when its pause is due."""

from itertools import takewhile

from frontdesk.core.errors import OutageError
from frontdesk.core.events.execution import ModelCalled
from frontdesk.core.events.lifecycle import StageChanged, TicketPaused
from frontdesk.core.pauses import compute_pause_delay
from frontdesk.core.settings import Settings
from frontdesk.core.stages import Transition
from frontdesk.core.tickets import Ticket
from frontdesk.engine import replies, reply_templates
from frontdesk.store import events, key_value, tickets
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import format_single_line

_MAX_REASON_CHARACTERS = 300
_MAX_REFUNDED_CALLS = 200
_MIN_REPLY_INTERVAL_SECONDS = 3600


def pause_ticket(
    tx: Transaction, settings: Settings, ticket_id: int, epoch: int, outage: OutageError, *, should_reply: bool
) -> Ticket:
    """Release the Ticket's slot, and delay its next start. With `should_reply`, report a new outage on its Thread.

    Raises:
        StaleOwnerError: `epoch` is not the Ticket's current epoch.
    """
    ticket = tickets.get_ticket_checking_epoch(tx, ticket_id, epoch)
    reason = format_single_line(str(outage), _MAX_REASON_CHARACTERS)
    if should_reply and ticket.pause is None and not _was_paused_recently(tx, ticket_id):
        replies.enqueue_template_reply(tx, settings, ticket_id, reply_templates.PAUSED, cause=reason)
    # An earlier urgent request must not end this pause.
    key_value.put(tx, Scope.URGENT_TICKETS, str(ticket_id), None)
    # The backoff continues that of the model call's own retries.
    base_seconds = settings.routing.retry_wait * 2**settings.routing.retries
    delay_seconds = compute_pause_delay(ticket.pause, tx.now, base_seconds, outage.retry_after)
    refunded_steps, refunded_seconds = _measure_failed_calls(tx, ticket_id)
    paused = TicketPaused(reason, delay_seconds, refunded_steps, refunded_seconds)
    return tickets.append(tx, ticket_id, StageChanged(Transition.RELEASE), paused)


def _was_paused_recently(tx: Transaction, ticket_id: int) -> bool:
    records = events.list_event_records(tx, ticket_id, [TicketPaused], last_count=1)
    return any(abs(tx.now - record.timestamp) < _MIN_REPLY_INTERVAL_SECONDS for record in records)


def _measure_failed_calls(tx: Transaction, ticket_id: int) -> tuple[int, float]:
    """Return the count and the duration in seconds of the consecutive failed model calls that ended this run."""
    records = events.list_event_records(tx, ticket_id, [ModelCalled, StageChanged], last_count=_MAX_REFUNDED_CALLS)
    # The failed calls of a side question are already refunded.
    records = [record for record in records if not record.task.startswith("ask/")]
    failed_records = list(
        takewhile(lambda record: isinstance(record.event, ModelCalled) and record.event.call.failure, reversed(records))
    )
    if not failed_records or not isinstance(first_event := failed_records[-1].event, ModelCalled):
        return 0, 0.0
    return len(failed_records), max(
        failed_records[0].timestamp - failed_records[-1].timestamp, 0
    ) + first_event.call.latency
