"""Builds the Router's input, and applies its decisions within each sender's authority."""

from collections.abc import Sequence

from msgspec.structs import replace

from frontdesk.core.errors import UsageError
from frontdesk.core.ports.router import (
    MissingDecision,
    RouterCandidate,
    RouterDecision,
    RouterDecisions,
    RouterInput,
    RouterTicketSummary,
)
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import StoredTrigger, Thread, TriggerDisposition, TriggerState
from frontdesk.engine import gate, reply_templates
from frontdesk.engine.context import EngineContext
from frontdesk.engine.inbound import acceptance, commands, follow_ups, rules
from frontdesk.engine.inbound.batch import TriggerBatch, open_batch
from frontdesk.engine.inbound.visibility import VisibilityScope
from frontdesk.store import subscriptions, triggers
from frontdesk.store.transaction import Transaction
from frontdesk.utils.retry import compute_backoff_seconds
from frontdesk.utils.text import format_single_line

_MAX_ATTEMPTS = 3
_MAX_OPEN_TICKETS = 200
_MAX_EARLIER_MESSAGES = 3
ROUTER_DOWN_PREFIX = "The Router is down:"
"""Starts the stored reason of a postponed Trigger, and marks that its sender was notified of the outage."""


def build_router_input(
    tx: Transaction, context: EngineContext, scope: VisibilityScope, batch: Sequence[StoredTrigger]
) -> RouterInput:
    """Build the input for `batch` with the Tickets visible in `scope`. Its size is independent of the desk's age."""
    threads = subscriptions.filter_subscribed_threads(tx, (stored.trigger.thread for stored in batch))
    tickets_by_thread = {
        thread: [ticket for ticket in subscriptions.list_subscribers(tx, thread) if ticket.stage in OPEN_STAGES]
        for thread in threads
    }
    visible_tickets = [
        *scope.list_open_tickets(tx, _MAX_OPEN_TICKETS),
        *scope.list_recently_ended(tx),
        *(ticket for thread_tickets in tickets_by_thread.values() for ticket in thread_tickets),
    ]
    summaries = {ticket.id: _summarize_ticket(tx, ticket, scope) for ticket in visible_tickets}
    repo_descriptions = {
        name: repository.description
        for name, repository in context.repositories_by_name.items()
        if scope.repo in (None, name)
    }
    return RouterInput(
        repos=repo_descriptions,
        tickets=tuple(summaries[ticket_id] for ticket_id in sorted(summaries)),
        triggers=tuple(
            _build_candidate(tx, context, stored, tickets_by_thread.get(stored.trigger.thread, [])) for stored in batch
        ),
    )


def apply_router_decisions(
    tx: Transaction, context: EngineContext, routed_triggers: list[StoredTrigger], decisions: RouterDecisions
) -> None:
    """Apply `decisions` to the `routed_triggers` that are still ROUTING. A missing one is retried, then held."""
    routing_ids = triggers.filter_ids_by_state(tx, TriggerState.ROUTING, [stored.id for stored in routed_triggers])
    accepted_threads: set[Thread] = set()
    with open_batch(tx, context, routed_triggers) as batch:
        for stored in routed_triggers:
            if stored.id not in routing_ids:
                continue
            decision = decisions[stored.id]
            if isinstance(decision, MissingDecision) and stored.attempt_count + 1 < _MAX_ATTEMPTS:
                triggers.postpone_trigger(tx, stored, decision.reason, stored.attempt_count)
                continue
            if stored.trigger.thread in accepted_threads:
                disposition = TriggerDisposition(TriggerState.PENDING, "A Ticket was just opened on its Thread.")
            elif isinstance(decision, MissingDecision):
                disposition = rules.hold_trigger(batch, stored, decision.reason)
            else:
                disposition = _apply_decision(batch, stored, decision)
            batch.set_disposition(stored, disposition)
            if disposition.state is TriggerState.ACCEPTED:
                accepted_threads.add(stored.trigger.thread)
    for thread in accepted_threads:
        rules.requeue_thread_triggers(tx, thread, [TriggerState.ROUTING, TriggerState.BLOCKED])
    rules.requeue_blocked_triggers(tx)


def handle_router_failure(
    tx: Transaction, context: EngineContext, routed_triggers: list[StoredTrigger], error_message: str
) -> None:
    """Postpone `routed_triggers` with backoff, and notify the sender of each explicit request once."""
    routing_ids = triggers.filter_ids_by_state(tx, TriggerState.ROUTING, [stored.id for stored in routed_triggers])
    with open_batch(tx, context, []) as batch:
        for stored in routed_triggers:
            if stored.id in routing_ids:
                was_notified = stored.attempt_count and triggers.get(tx, stored.id).reason.startswith(
                    ROUTER_DOWN_PREFIX
                )
                if not was_notified and gate.evaluate_gate(context.settings, stored.trigger).strength == "explicit":
                    batch.enqueue_template_reply(
                        stored.trigger, reply_templates.ROUTER_UNAVAILABLE, cause=format_single_line(error_message, 300)
                    )
                triggers.postpone_trigger(
                    tx,
                    stored,
                    f"{ROUTER_DOWN_PREFIX} {error_message}",
                    compute_backoff_seconds(stored.attempt_count + 1),
                )


def _apply_decision(batch: TriggerBatch, stored: StoredTrigger, decision: RouterDecision) -> TriggerDisposition:
    trigger, note = replace(stored.trigger, intent=stored.trigger.intent or decision.intent), decision.note or ""
    stored = replace(stored, trigger=trigger)
    # The settings may have changed during the Router call.
    gate_decision = gate.evaluate_gate(batch.settings, trigger)
    if gate_decision.strength == "drop":
        return TriggerDisposition(TriggerState.DROPPED, gate_decision.reason)
    reason = f"The Router decided: {decision.action}. {note}".strip()
    if decision.action == "accept":
        return acceptance.accept_trigger(batch, stored, reason, selected_repo=decision.repo, note=note)

    ticket = (
        batch.find_accessible_ticket(trigger, decision.ticket)
        if decision.ticket and decision.action in ("attach", "stop")
        else None
    )
    if gate_decision.strength == "inferred" or trigger.handed_back:
        # A message that was not addressed to the desk cannot stop or requeue a Ticket, and gets no answer.
        policy = gate.get_admission_policy(batch.settings, trigger.thread.source, trigger.channel)
        can_add_context = trigger.handed_back or policy.inferred_mode == "auto"
        if (
            can_add_context
            and decision.action == "attach"
            and ticket
            and ticket.stage in OPEN_STAGES
            and ticket.id != trigger.handed_back
        ):
            follow_ups.add_context_message(
                batch, stored, [ticket], is_bot=gate_decision.sender_class == "bot" or bool(trigger.handed_back)
            )
            return TriggerDisposition(TriggerState.NOTED, reason, ticket.id)
        if trigger.handed_back and gate_decision.strength == "explicit":
            batch.enqueue_template_reply(
                trigger,
                reply_templates.HAND_BACK_IGNORED,
                ticket=trigger.handed_back,
                text=format_single_line(trigger.text, 200),
            )
        return TriggerDisposition(TriggerState.IGNORED, reason)

    if decision.action == "answer":
        batch.enqueue_reply(trigger, decision.text or "")
        return TriggerDisposition(TriggerState.ANSWERED, reason)
    if decision.action == "ignore":
        batch.enqueue_template_reply(trigger, reply_templates.IGNORED, note=note)
        return TriggerDisposition(TriggerState.IGNORED, reason)
    if ticket is None:
        return TriggerDisposition(
            TriggerState.IGNORED,
            batch.enqueue_template_reply(trigger, reply_templates.NO_SUCH_TICKET, ticket=decision.ticket),
        )
    if decision.action == "stop":
        try:
            commands.execute_stop_command(batch, trigger, ticket)
        except UsageError as error:
            batch.enqueue_reply(trigger, str(error))
        return TriggerDisposition(TriggerState.HANDLED, reason, ticket.id)
    if not follow_ups.can_accept_follow_up(batch, trigger, ticket):
        return acceptance.accept_trigger(
            batch, stored, f"{reason} Ticket {ticket.id} cannot take it.", selected_repo=ticket.repo
        )
    return follow_ups.attach_to_ticket(batch, stored, ticket, reason, confirm=True)


def _summarize_ticket(tx: Transaction, ticket: Ticket, scope: VisibilityScope) -> RouterTicketSummary:
    is_readable = scope.can_read_ticket(tx, ticket)
    return RouterTicketSummary(
        ticket=ticket.id,
        stage=f"{ticket.stage}, needs {ticket.need}" if ticket.need else ticket.stage,
        repo=ticket.repo,
        sender=str(ticket.sender) if is_readable else "",
        title=ticket.title if is_readable else "",
        report=format_single_line(ticket.summary, 400) if is_readable else "",
    )


def _build_candidate(
    tx: Transaction, context: EngineContext, stored: StoredTrigger, thread_tickets: Sequence[Ticket]
) -> RouterCandidate:
    trigger = stored.trigger
    admission_policy = gate.get_admission_policy(context.settings, trigger.thread.source, trigger.channel)
    is_explicit = gate.evaluate_policy(admission_policy, trigger).strength == "explicit"
    earlier_quotes = acceptance.collect_quotes(tx, context, stored, addressed=is_explicit)[-_MAX_EARLIER_MESSAGES:]
    return RouterCandidate(
        trigger=stored.id,
        sender=str(trigger.sender),
        thread=trigger.thread.key,
        addressed=is_explicit,
        text=trigger.text,
        title=format_single_line(trigger.title, 200),
        watch=None if is_explicit else admission_policy.watch,
        repo=acceptance.resolve_repo_name(context.settings, trigger),
        tickets=tuple(ticket.id for ticket in thread_tickets),
        earlier=tuple(format_single_line(f"{quote.author}: {quote.text}", 300) for quote in earlier_quotes),
        handed_back_by=trigger.handed_back,
        on_pull_request=trigger.pull is not None,
    )
