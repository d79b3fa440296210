"""Routes messages to existing Tickets. A subscription provides context, never authority."""

from collections.abc import Sequence

from frontdesk.core.errors import InvalidTransitionError
from frontdesk.core.inbox import InboxMessage, InboxMessageKind
from frontdesk.core.intent import infer_purpose
from frontdesk.core.mandates import LOCAL_SOURCES
from frontdesk.core.stages import ENDED_STAGES, OPEN_STAGES, Stage
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import StoredTrigger, Trigger, TriggerDisposition, TriggerState
from frontdesk.engine import pull_requests, reply_templates, ticket_control
from frontdesk.engine.inbound import acceptance
from frontdesk.engine.inbound.batch import TriggerBatch
from frontdesk.engine.lifecycle import mandates
from frontdesk.store import inbox, tickets


def handle_user_message(
    batch: TriggerBatch, stored: StoredTrigger, subscribers: Sequence[Ticket]
) -> TriggerDisposition | None:
    """Pass a listed person's message to the Thread's `subscribers`. Return None to leave it to the Gate and Router."""
    trigger = stored.trigger
    eligible_tickets = [
        ticket
        for ticket in subscribers
        if can_accept_follow_up(batch, trigger, ticket) and batch.can_use_repo(trigger, ticket.repo)
    ]
    open_tickets = [ticket for ticket in eligible_tickets if ticket.stage in OPEN_STAGES]
    tickets_awaiting_answer = [ticket for ticket in open_tickets if ticket.need == "answer"]
    if subscribers and (disposition := _note_acknowledgement(batch, stored, subscribers, open_tickets)):
        return disposition
    if open_tickets and trigger.kind in ("label", "assignment"):
        return TriggerDisposition(TriggerState.NOTED, "A Ticket is already open on its Thread.", open_tickets[0].id)
    if trigger.addressed:
        # Among several open Tickets, only the Router can tell which is meant.
        if eligible_tickets and len(open_tickets) < 2:
            return attach_to_ticket(batch, stored, (open_tickets or eligible_tickets)[0], "Its Thread has a Ticket.")
        return None
    if len(tickets_awaiting_answer) == 1:
        return attach_to_ticket(batch, stored, tickets_awaiting_answer[0], "It answers the Ticket's question.")
    return add_context_message(batch, stored, open_tickets) if open_tickets else None


def handle_ticket_message(batch: TriggerBatch, stored: StoredTrigger, ticket: Ticket) -> TriggerDisposition:
    """Pass a message that was written to `ticket` to it, and never to another Ticket or to the Router.

    Raises:
        InvalidTransitionError: The Ticket was merged, or its Mandate was revoked.
    """
    trigger = stored.trigger
    if disposition := _note_acknowledgement(batch, stored, [ticket], [ticket] if ticket.stage in OPEN_STAGES else []):
        batch.enqueue_template_reply(trigger, reply_templates.NOTED, ticket=ticket.id)
        return disposition
    if ticket.stage is not Stage.MERGED and not can_accept_follow_up(batch, trigger, ticket):
        raise InvalidTransitionError(reply_templates.REVOKED.render("en", ticket=ticket.id, person=ticket.sender))
    ticket_control.post_follow_up(batch.tx, ticket.id, build_inbox_message(batch, stored))
    return TriggerDisposition(TriggerState.ATTACHED, "It was written to the Ticket.", ticket.id)


def _note_acknowledgement(
    batch: TriggerBatch, stored: StoredTrigger, subscribers: Sequence[Ticket], open_tickets: Sequence[Ticket]
) -> TriggerDisposition | None:
    """Pass a mere acknowledgement to `open_tickets` without requeuing them. Return None for any other message."""
    trigger = stored.trigger
    is_plain_message = trigger.kind == "message" and not trigger.files
    if not (is_plain_message and ticket_control.is_mere_acknowledgement(trigger.text, subscribers)):
        return None
    for ticket in open_tickets:
        inbox.post_message(batch.tx, ticket.id, build_inbox_message(batch, stored), requeues_ticket=False)
    if trigger.addressed:
        batch.enqueue_reaction(trigger)
    return TriggerDisposition(TriggerState.NOTED, "It asks for nothing, so it requeues no Ticket.", subscribers[0].id)


def can_accept_follow_up(batch: TriggerBatch, trigger: Trigger, ticket: Ticket) -> bool:
    """Return whether `ticket` can take `trigger`.

    A merged or revoked Ticket cannot, and a review and a change never share a Ticket. Each review request
    gets a new Ticket, because a Ticket stays at the head commit that it first fetched.
    """
    if ticket.stage is Stage.MERGED:
        return False
    if ticket.stage in ENDED_STAGES and mandates.is_mandate_revoked(batch.tx, batch.settings, ticket.id):
        return False
    if not (trigger.addressed and (trigger.pull or batch.context.is_forge(trigger.thread.source))):
        return True
    mandate = tickets.get_mandate(batch.tx, ticket.id)
    if ticket.stage is Stage.CLOSED and not trigger.pull and pull_requests.get_adopted_branch(mandate):
        # Its branch is that of someone's pull request, which is still closed.
        return False
    if infer_purpose(trigger) == "review" or mandate.is_verification:
        return False
    return mandate.purpose == "change" or trigger.intent == "question"


def handle_bot_message(
    batch: TriggerBatch, stored: StoredTrigger, subscribers: Sequence[Ticket]
) -> TriggerDisposition | None:
    """Pass a bot's message to the open `subscribers`, if any. A bot never reopens a Ticket or raises a budget."""
    open_tickets = [ticket for ticket in subscribers if ticket.stage in OPEN_STAGES]
    if not open_tickets:
        return None
    if not stored.trigger.addressed or len(open_tickets) > 1:
        return add_context_message(batch, stored, open_tickets, is_bot=True)
    inbox.post_message(
        batch.tx, open_tickets[0].id, build_inbox_message(batch, stored, is_bot=True), requeues_ticket=True
    )
    if open_tickets[0].need not in ("budget", "approval"):
        ticket_control.requeue_ticket(batch.tx, open_tickets[0].id)
    return TriggerDisposition(
        TriggerState.ATTACHED, "A listed bot addressed the Ticket on its Thread.", open_tickets[0].id
    )


def add_context_message(
    batch: TriggerBatch, stored: StoredTrigger, recipients: Sequence[Ticket], *, is_bot: bool = False
) -> TriggerDisposition:
    """Post the message to the inboxes of `recipients` without requeuing them."""
    for ticket in recipients:
        if not would_publish_private_text(batch, stored.trigger, ticket):
            inbox.post_message(
                batch.tx, ticket.id, build_inbox_message(batch, stored, is_bot=is_bot), requeues_ticket=False
            )
    return TriggerDisposition(
        TriggerState.NOTED, "It is context for a Ticket, and does not requeue it.", recipients[0].id
    )


def attach_to_ticket(
    batch: TriggerBatch, stored: StoredTrigger, ticket: Ticket, reason: str, *, confirm: bool = False
) -> TriggerDisposition:
    """Post a listed person's message to `ticket` as a follow-up. With `confirm`, a reply names the Ticket."""
    trigger = stored.trigger
    if would_publish_private_text(batch, trigger, ticket):
        return TriggerDisposition(
            TriggerState.HANDLED,
            batch.enqueue_template_reply(trigger, reply_templates.PRIVATE_FOLLOW_UP, ticket=ticket.id),
            ticket.id,
        )
    ticket_control.post_follow_up(batch.tx, ticket.id, build_inbox_message(batch, stored))
    batch.subscribe_ticket(trigger.thread, ticket.id)
    has_reacted = batch.enqueue_reaction(trigger)
    if ticket.stage in ENDED_STAGES and (confirm or not has_reacted):
        batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.REOPENED)
    elif confirm:
        batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.ATTACHED)
    return TriggerDisposition(TriggerState.ATTACHED, reason, ticket.id)


def would_publish_private_text(batch: TriggerBatch, trigger: Trigger, ticket: Ticket) -> bool:
    """Return whether `trigger` is from a private chat and the Worker of `ticket` could repeat it on a forge."""
    if not trigger.private or trigger.thread.source in LOCAL_SOURCES or trigger.thread == ticket.thread:
        return False
    mandate = tickets.get_mandate(batch.tx, ticket.id)
    repo = batch.settings.get_ticket_repo(mandate)
    return mandate.is_remote and not mandate.private and not repo.copy_private_chat


def build_inbox_message(batch: TriggerBatch, stored: StoredTrigger, *, is_bot: bool = False) -> InboxMessage:
    """Convert `stored` to an InboxMessage, with quotes if a person addressed the desk."""
    trigger = stored.trigger
    if trigger.ticket_id:
        # The sender sees the outcome on the Ticket's page. Without a Thread, it is also reported to the requester.
        return InboxMessage("person", trigger.text, trigger.sender)
    addressed = trigger.addressed and not is_bot
    if addressed:
        batch.flush()
    quotes = acceptance.collect_quotes(batch.tx, batch.context, stored, addressed=addressed)
    kind: InboxMessageKind = "bot" if is_bot else "person"
    return InboxMessage(
        kind, trigger.text, trigger.sender, trigger.thread, trigger.message, quotes, trigger.files, trigger.channel
    )
