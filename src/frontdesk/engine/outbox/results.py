"""Applies the result of a delivery attempt to its Outbox row and Ticket."""

from frontdesk.core.acts import (
    CommitStatus,
    Publish,
    Push,
    Receipt,
    Refused,
    Reply,
    RowState,
    Seen,
    StaleProofError,
    TryLater,
    UpdateIssue,
)
from frontdesk.core.errors import UsageError
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.settings import Settings
from frontdesk.core.triggers import Person
from frontdesk.engine import pull_requests, replies, reply_templates
from frontdesk.engine.lifecycle import outcomes
from frontdesk.engine.replies import ReplyTarget
from frontdesk.store import outbox, tickets
from frontdesk.store.outbox import OutboxRow
from frontdesk.store.transaction import Transaction
from frontdesk.utils.retry import compute_backoff_seconds
from frontdesk.utils.text import format_single_line

DeliveryResult = Receipt | TryLater | Refused
_NOTIFY_AT_ATTEMPT = 3
# A failing reaction must not delay the replies behind it for long.
_MAX_REACTION_ATTEMPTS = 2


def record_delivery_result(
    tx: Transaction, settings: Settings, owner: str, row: OutboxRow, result: DeliveryResult
) -> None:
    """Mark `row` as sent, dropped or postponed according to `result`, unless `owner` has lost its claim."""
    if not outbox.filter_claimed_ids(tx, owner, [row.id]):
        return
    attempt_count = row.attempts + 1
    if isinstance(result, Receipt):
        outbox.mark_sent(tx, [row.id])
        _handle_success(tx, settings, row, result)
    elif isinstance(result, Refused) or (isinstance(row.act, Seen) and attempt_count >= _MAX_REACTION_ATTEMPTS):
        _drop_row(tx, settings, row, Refused(str(result)) if isinstance(result, TryLater) else result, is_refused=True)
    else:
        outbox.postpone_row(tx, row, str(result), compute_backoff_seconds(attempt_count, result.after))
        if attempt_count == _NOTIFY_AT_ATTEMPT and row.ticket and not isinstance(row.act, Reply | Seen | UpdateIssue):
            mandate = tickets.get_mandate(tx, row.ticket)
            language = reply_templates.get_ticket_language(settings, mandate)
            # The reply has no Ticket id, because the Ticket's own ordering key is the one that is blocked.
            text = reply_templates.DELIVERY_RETRYING.render(
                language, ticket=row.ticket, cause=format_single_line(str(result), 300)
            )
            replies.enqueue_reply(tx, ReplyTarget.from_request(mandate), None, text)


def retry_outbox_row(tx: Transaction, row_id: int) -> OutboxRow:
    """Make a waiting or dropped row due now. Raise UsageError if it was sent, or if its commit is superseded."""
    row = outbox.get(tx, row_id)
    if row.state == RowState.SENDING:
        return row
    if row.state not in (RowState.WAITING, RowState.DROPPED):
        raise UsageError(f"Row {row_id} is {row.state}, so there is nothing to retry.")
    if row.state == RowState.DROPPED and row.ticket and isinstance(row.act, Push | Publish | CommitStatus):
        ticket = tickets.get(tx, row.ticket)
        if row.act.commit not in (ticket.commit, ticket.pushed):
            raise UsageError(f"Row {row_id} is for commit {row.act.commit[:8]}, which a newer commit has superseded.")
    outbox.postpone_row(tx, row, row.error, 0)
    return outbox.get(tx, row_id)


def drop_outbox_row(tx: Transaction, settings: Settings, row_id: int, person: Person) -> OutboxRow:
    """Drop a row on behalf of `person`, or dismiss a refused one. Raise UsageError if it was sent.

    The dispatcher cancels a delivery that is in progress.
    """
    row = outbox.get(tx, row_id)
    if row.state == RowState.SENT:
        raise UsageError(f"Row {row_id} is {row.state}, so it cannot be dropped.")
    if row.state == RowState.DROPPED:
        outbox.drop_row(tx, row, row.error)
    else:
        _drop_row(tx, settings, row, Refused(f"Dropped by {person}."))
    return outbox.get(tx, row_id)


def _handle_success(tx: Transaction, settings: Settings, row: OutboxRow, receipt: Receipt) -> None:
    if row.ticket is None or isinstance(row.act, Reply | Seen | UpdateIssue):
        return
    if isinstance(row.act, Push) and not tickets.get_mandate(tx, row.ticket).forge:
        outcomes.handle_push_success(tx, settings, row.ticket, row.act)
    else:
        pull_requests.handle_delivery_success(tx, settings, row.ticket, row.act, receipt)


def _drop_row(tx: Transaction, settings: Settings, row: OutboxRow, error: Refused, *, is_refused: bool = False) -> None:
    # The refusal of any other act changes its Ticket or is reported in a reply.
    outbox.drop_row(tx, row, str(error), needs_attention=is_refused and isinstance(row.act, Reply | UpdateIssue))
    if row.ticket is None or isinstance(row.act, Seen):
        return
    if isinstance(row.act, Reply):
        tickets.append(tx, row.ticket, NoticeLogged(f"A reply on {row.thread} was dropped: {error}", warning=True))
    elif isinstance(row.act, UpdateIssue):
        tickets.append(tx, row.ticket, NoticeLogged(f"The issue was not updated: {error}", warning=True))
    elif isinstance(row.act, Push) and isinstance(error, StaleProofError):
        outcomes.requeue_stale_push(tx, row.ticket, row.act, error)
    elif isinstance(row.act, Push) and not tickets.get_mandate(tx, row.ticket).forge:
        outcomes.handle_push_rejection(tx, settings, row.ticket, row.act, error)
    else:
        pull_requests.handle_delivery_rejection(tx, settings, row.ticket, row.act, error)
