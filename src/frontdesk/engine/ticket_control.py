"""Actions that a listed person can take on a Ticket. Each validates its input before it changes anything."""

from collections.abc import Iterable, Sequence
from math import isfinite

from msgspec.structs import astuple

from frontdesk.core.acts import Push
from frontdesk.core.budget import BudgetLimits, describe_exceeded_limit
from frontdesk.core.errors import InvalidTransitionError, UsageError
from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.events.lifecycle import ApprovalGranted, BudgetRaised, StageChanged
from frontdesk.core.i18n import LocalizedTemplate
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.intent import is_acknowledgement
from frontdesk.core.mandates import TERMINAL_SOURCE
from frontdesk.core.proofs import ApprovalRequirement
from frontdesk.core.settings import Settings
from frontdesk.core.stages import OPEN_STAGES, Stage, Transition, can_transition
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Person, Thread, validate_request_text
from frontdesk.engine import replies, reply_templates
from frontdesk.store import events, inbox, key_value, notifications, outbox, tickets
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction

_MAX_BUDGET_AMOUNT = 1e12
_REJECTION_MESSAGE = (
    "{person} rejected what you asked to have approved, so it cannot be delivered as it is. Follow their next message. "
    "If it leaves nothing to do, revert your changes and finish."
)


def requeue_ticket(tx: Transaction, ticket_id: int, *, urgent: bool = False, reason: str = "") -> Ticket:
    """Queue the Ticket if its stage allows that. With `urgent`, it may use the reserved slot."""
    ticket = tickets.get(tx, ticket_id)
    if can_transition(ticket.stage, Transition.REQUEUE):
        ticket = tickets.append(tx, ticket_id, StageChanged(Transition.REQUEUE, reason, urgent=urgent))
    if urgent and ticket.stage is Stage.QUEUED:
        key_value.put(tx, Scope.URGENT_TICKETS, str(ticket_id), "")
        tx.notify_topics(notifications.STAGES_TOPIC, notifications.QUEUE_TOPIC)
    return ticket


def send_user_message(
    tx: Transaction, ticket_id: int, person: Person, text: str, *, renews_budget: bool = True
) -> Ticket:
    """Validate `text` and post it as a follow-up from `person`. A mere acknowledgement does not requeue the Ticket."""
    validate_request_text(text)
    ticket, message = tickets.get(tx, ticket_id), InboxMessage("person", text, person)
    if not is_mere_acknowledgement(text, [ticket]):
        return post_follow_up(tx, ticket_id, message, renews_budget=renews_budget)
    if ticket.stage in OPEN_STAGES:
        inbox.post_message(tx, ticket_id, message, requeues_ticket=False)
    return ticket


def is_mere_acknowledgement(text: str, recipients: Sequence[Ticket]) -> bool:
    """Return whether `text` is only thanks, or assent that answers no question of `recipients`."""
    # A summary may contain a question too, such as "Shall I fix it?".
    has_question = any(ticket.need == "answer" or {*"?？"} & {*ticket.summary} for ticket in recipients)
    return is_acknowledgement(text, after_question=has_question)


def post_follow_up(tx: Transaction, ticket_id: int, message: InboxMessage, *, renews_budget: bool = True) -> Ticket:
    """Post `message` to the Ticket's inbox and requeue it.

    With `renews_budget`, a person's follow-up after an outcome restores the initial budget.

    Raises:
        InvalidTransitionError: The Ticket was merged.
    """
    ticket = tickets.get(tx, ticket_id)
    if ticket.stage is Stage.MERGED:
        raise InvalidTransitionError(f"Ticket {ticket_id} was merged, so more work needs a new request.")
    if renews_budget and message.sender and ticket.status in ("ok", "failed", "budget_exhausted"):
        increase = _compute_budget_renewal(ticket, tickets.get_mandate(tx, ticket_id).limits)
        if increase != BudgetLimits():
            tickets.append(tx, ticket_id, BudgetRaised(message.sender, increase))
    inbox.post_message(tx, ticket_id, message, requeues_ticket=True)
    return requeue_ticket(tx, ticket_id, urgent=True)


def stop_ticket(tx: Transaction, settings: Settings, ticket_id: int, person: Person) -> Ticket:
    """Stop an open Ticket and report that on its Thread. Raise InvalidTransitionError if it is not open."""
    stage = tickets.get(tx, ticket_id).stage
    if stage not in OPEN_STAGES:
        raise InvalidTransitionError(f"Ticket {ticket_id} is {stage}, so there is nothing to stop.")
    stopped = tickets.append(tx, ticket_id, StageChanged(Transition.STOP, f"Stopped by {person}."))
    replies.enqueue_template_reply(tx, settings, ticket_id, reply_templates.STOPPED, person=person)
    return stopped


def resume_ticket(tx: Transaction, ticket_id: int, person: Person) -> Ticket:
    """Requeue an idle Ticket, or end a pause. Raise InvalidTransitionError if its stage does not allow that."""
    ticket = tickets.get(tx, ticket_id)
    if not (ticket.is_paused or can_transition(ticket.stage, Transition.REQUEUE)):
        raise InvalidTransitionError(f"Ticket {ticket_id} is {ticket.stage}, so there is nothing to resume.")
    mandate = tickets.get_mandate(tx, ticket_id)
    if ticket.commit and ticket.is_push_pending and ticket.stage is Stage.DONE and not mandate.forge:
        # Only the push remains, so no model is called.
        if not any(isinstance(row.act, Push) for row in outbox.list_unfinished_rows(tx, ticket_id)):
            enqueue_branch_push(tx, ticket, mandate.url, ticket.commit)
        return ticket
    # With no inbox message, the last claim is proved again and no model is called.
    is_proof_retry = ticket.status == "failed" and _has_unrunnable_check(tx, ticket_id)
    if ticket.status and not is_proof_retry:
        inbox.post_message(tx, ticket_id, InboxMessage("desk", f"{person} asks you to go on."), requeues_ticket=True)
    return requeue_ticket(tx, ticket_id, urgent=True, reason=f"Resumed by {person}.")


def enqueue_branch_push(tx: Transaction, ticket: Ticket, url: str, commit: str) -> None:
    """Enqueue the push of `commit` to the branch of a Ticket that has no pull request."""
    # The push has its own ordering key, on an always-enabled Source, so no undeliverable reply delays it.
    outbox.enqueue_act(tx, Thread(TERMINAL_SOURCE, f"ticket/{ticket.id}"), ticket.id, Push(url, ticket.branch, commit))


def require_reviewed_state(tx: Transaction, ticket_id: int, commit: str | None, epoch: int | None) -> None:
    """Raise InvalidTransitionError if the `commit` or the `epoch` that a person reviewed is given and is outdated."""
    ticket = tickets.get(tx, ticket_id)
    if commit and commit != ticket.commit:
        raise InvalidTransitionError(
            f"commit {commit!r} is not the newest commit of Ticket {ticket_id}. Review it again, then decide."
        )
    if epoch not in (None, ticket.epoch):
        raise InvalidTransitionError(
            f"Ticket {ticket_id} has run since epoch {epoch}, so it may wait for something else. Review it again, "
            "then decide."
        )


def approve_ticket(tx: Transaction, ticket_id: int, person: Person) -> Ticket:
    """Approve the requirements of the last outcome and requeue the Ticket.

    Raise InvalidTransitionError if there are none.
    """
    ticket = tickets.get(tx, ticket_id)
    if not (requirements := _list_pending_requirements(tx, ticket)):
        raise InvalidTransitionError(f"Ticket {ticket_id} is {ticket.stage} and waits for no approval.")
    tickets.append(
        tx, ticket_id, ApprovalGranted(person, tuple(requirement.fingerprint for requirement in requirements))
    )
    return requeue_ticket(tx, ticket_id, urgent=True, reason=f"Approved by {person}.")


def reject_ticket(
    tx: Transaction, settings: Settings, ticket_id: int, person: Person, message: InboxMessage | None = None
) -> Ticket:
    """Decline what the Ticket waits for. With `message` the Worker continues; without, the Ticket closes.

    Raises:
        InvalidTransitionError: The Ticket waits for nothing, or it has no budget left to read `message`.
    """
    ticket = tickets.get(tx, ticket_id)
    requirements = _list_pending_requirements(tx, ticket)
    if not (ticket.need or requirements):
        raise InvalidTransitionError(
            f"Ticket {ticket_id} is {ticket.stage} and waits for nothing that can be rejected. `close` ends it."
        )
    if message is None:
        return _close_ticket(tx, settings, ticket, person, f"Rejected by {person}.")
    validate_request_text(message.text)
    if ticket.need == "budget":
        raise InvalidTransitionError(
            f"Ticket {ticket_id} has no budget left to read a message. Reject it without text to close it."
        )
    if requirements:
        rejection = InboxMessage("desk", _REJECTION_MESSAGE.format(person=person))
        inbox.post_message(tx, ticket_id, rejection, requeues_ticket=True)
    return post_follow_up(tx, ticket_id, message)


def close_tickets(tx: Transaction, settings: Settings, ticket_ids: Iterable[int], person: Person) -> list[Ticket]:
    """Close all of `ticket_ids`, or none if one is unknown or merged. A closed Ticket is left unchanged."""
    selected = [tickets.get(tx, ticket_id) for ticket_id in dict.fromkeys(ticket_ids)]
    if merged := next((ticket for ticket in selected if ticket.stage is Stage.MERGED), None):
        raise InvalidTransitionError(f"Ticket {merged.id} was merged, so it cannot be closed. Nothing was changed.")
    return [
        ticket if ticket.stage is Stage.CLOSED else _close_ticket(tx, settings, ticket, person, f"Closed by {person}.")
        for ticket in selected
    ]


def get_close_template(ticket: Ticket) -> LocalizedTemplate:
    """Return the reply that reports the closing of `ticket`. Its fields are `ticket`, `person` and `url`."""
    return reply_templates.CLOSED_WITH_PULL_REQUEST if ticket.pull else reply_templates.CLOSED


def _close_ticket(tx: Transaction, settings: Settings, ticket: Ticket, person: Person, reason: str) -> Ticket:
    """Close `ticket`, and report that on its Thread if it was open."""
    closed = tickets.append(tx, ticket.id, StageChanged(Transition.CLOSE, reason))
    if ticket.stage in OPEN_STAGES:
        replies.enqueue_template_reply(
            tx, settings, ticket.id, get_close_template(ticket), person=person, url=ticket.pull and ticket.pull.url
        )
    return closed


def _list_pending_requirements(tx: Transaction, ticket: Ticket) -> tuple[ApprovalRequirement, ...]:
    """Return the requirements of the last outcome, or none if `ticket` has since been requeued or closed."""
    last_recorded = events.get_latest_event(tx, ticket.id, OutcomeRecorded)
    is_idle = ticket.status and ticket.stage is not Stage.CLOSED and can_transition(ticket.stage, Transition.REQUEUE)
    return last_recorded.outcome.concerns if last_recorded and is_idle else ()


def raise_budget(
    tx: Transaction, ticket_id: int, person: Person, increase: BudgetLimits | None, idempotency_key: str | None = None
) -> Ticket:
    """Add `increase`, or the initial budget if it is None, and requeue the Ticket if it was blocked on budget.

    A second call of `person` with the same `idempotency_key` has no effect.
    """
    ticket = tickets.get(tx, ticket_id)
    if idempotency_key:
        scope, key = Scope.BUDGET_KEYS.qualify(ticket_id), f"{person.id}/{idempotency_key}"
        if key_value.get(tx, scope, key) is not None:
            return ticket
        key_value.put(tx, scope, key, "")
    increase = tickets.get_mandate(tx, ticket_id).limits if increase is None else increase
    amounts = astuple(increase)
    if not any(amounts) or not all(0 <= amount < _MAX_BUDGET_AMOUNT and isfinite(amount) for amount in amounts):
        raise UsageError("A budget can only be raised, by an amount above 0 and below a trillion.")
    ticket = tickets.append(tx, ticket_id, BudgetRaised(person, increase))
    if ticket.need == "budget" and not describe_exceeded_limit(ticket.spent, ticket.limits):
        return requeue_ticket(tx, ticket_id, urgent=True)
    return ticket


def _has_unrunnable_check(tx: Transaction, ticket_id: int) -> bool:
    last_recorded = events.get_latest_event(tx, ticket_id, OutcomeRecorded)
    return bool(last_recorded and last_recorded.outcome.proof and last_recorded.outcome.proof.verdict == "cannot_run")


def _compute_budget_renewal(ticket: Ticket, initial_limits: BudgetLimits) -> BudgetLimits:
    """Return the increase that makes the remaining budget of `ticket` equal to `initial_limits`."""
    spent, limits = ticket.spent, ticket.limits
    return BudgetLimits(
        max(spent.steps + initial_limits.steps - limits.steps, 0),
        max(spent.tokens + initial_limits.tokens - limits.tokens, 0),
        max(spent.cost + initial_limits.cost - limits.cost, 0.0),
        max(spent.seconds + initial_limits.seconds - limits.seconds, 0.0),
    )


def requeue_after_branch_moved(tx: Transaction, ticket_id: int, instruction: str) -> None:
    """Queue a Ticket whose push was rejected because its branch moved, and send `instruction` to its Worker."""
    inbox.post_message(tx, ticket_id, InboxMessage("desk", instruction), requeues_ticket=True)
    requeue_ticket(tx, ticket_id)
