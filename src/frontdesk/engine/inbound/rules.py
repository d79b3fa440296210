"""Applies deterministic rules to pending Triggers. Only those that no rule decides go to the Router."""

import logging
from collections.abc import Callable, Sequence

from frontdesk.core.errors import StoreUnavailableError
from frontdesk.core.intent import infer_purpose, is_verify_command
from frontdesk.core.stages import ACTIVE_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import (
    FORGE_EVENT_KINDS,
    UNDECIDED_STATES,
    StoredTrigger,
    Thread,
    TriggerDisposition,
    TriggerState,
)
from frontdesk.engine import gate, pull_requests, reply_templates
from frontdesk.engine.context import EngineContext
from frontdesk.engine.gate import GateDecision
from frontdesk.engine.inbound import acceptance, commands, follow_ups
from frontdesk.engine.inbound.batch import TriggerBatch, open_batch
from frontdesk.engine.inbound.command_parser import parse_command, parse_ticket_reference
from frontdesk.engine.lifecycle import mandates
from frontdesk.engine.pull_requests.templates import VERIFY_NEEDS_PULL_REQUEST
from frontdesk.store import thread_history, tickets, triggers
from frontdesk.store.database import Store
from frontdesk.store.transaction import Transaction

log = logging.getLogger(__name__)
_BATCH_SIZE = 500


async def run_rules_loop(store: Store, get_context: Callable[[], EngineContext]) -> None:
    """Apply the rules to PENDING Triggers in batches until cancelled."""
    with store.watch_topics(triggers.get_state_topic(TriggerState.PENDING)) as watch:
        while True:
            try:
                if await store.write(apply_rules_to_pending, get_context()) < _BATCH_SIZE:
                    await watch.wait()
            except StoreUnavailableError:
                raise
            except Exception:
                await _isolate_failing_trigger(store, get_context())


async def _isolate_failing_trigger(store: Store, context: EngineContext) -> None:
    """Process Triggers one by one to find the one that fails its batch, and hold it."""
    try:
        while await store.write(apply_rules_to_pending, context, 1):
            pass
    except StoreUnavailableError:
        raise
    except Exception as error:
        log.exception("Applying the rules to a Trigger failed with an internal error")
        for stored in await store.read(triggers.list_due_triggers, TriggerState.PENDING, 1):
            await store.write(hold_if_undecided, context, stored, f"Internal error: {error!r}")


def apply_rules_to_pending(tx: Transaction, context: EngineContext, limit: int = _BATCH_SIZE) -> int:
    """Apply the rules to at most `limit` pending Triggers in order, and return their count."""
    pending = triggers.list_due_triggers(tx, TriggerState.PENDING, limit)
    if pending:
        apply_rules_to_triggers(tx, context, pending)
    return len(pending)


def apply_rules_to_triggers(tx: Transaction, context: EngineContext, pending: list[StoredTrigger]) -> None:
    """Apply the rules to each of the `pending` Triggers in order, and store the dispositions."""
    routing_threads = triggers.find_threads_by_state(tx, [TriggerState.ROUTING])
    with open_batch(tx, context, pending) as batch:
        for stored in pending:
            gate_decision = gate.evaluate_gate(context.settings, stored.trigger)
            disposition = _apply_rules(batch, stored, gate_decision, routing_threads)
            batch.set_disposition(stored, disposition)
            if disposition.state is TriggerState.NOTED and context.requires_response(stored.trigger):
                batch.enqueue_template_reply(stored.trigger, reply_templates.NOTED, ticket=disposition.ticket_id)
            if disposition.state is TriggerState.ROUTING:
                thread = stored.trigger.thread
                routing_threads[thread] = routing_threads.get(thread, False) or gate_decision.strength == "explicit"
    requeue_blocked_triggers(tx)


def requeue_blocked_triggers(tx: Transaction) -> None:
    """Requeue the Triggers that were blocked by one that has since been decided or withdrawn."""
    if blocked_threads := triggers.find_threads_by_state(tx, [TriggerState.BLOCKED]):
        for thread in blocked_threads.keys() - triggers.find_threads_by_state(tx, [TriggerState.ROUTING]).keys():
            requeue_thread_triggers(tx, thread, [TriggerState.BLOCKED])


def requeue_thread_triggers(tx: Transaction, thread: Thread, states: Sequence[TriggerState]) -> None:
    """Move the Triggers of `thread` that are in `states` back to PENDING."""
    triggers.apply_dispositions(
        tx,
        {
            stored.id: TriggerDisposition(TriggerState.PENDING, "")
            for stored in triggers.list_thread_triggers(tx, thread, states)
        },
    )


def hold_if_undecided(tx: Transaction, context: EngineContext, stored: StoredTrigger, reason: str) -> None:
    """Hold `stored` for `reason`, unless it was withdrawn meanwhile."""
    if triggers.get(tx, stored.id).state in UNDECIDED_STATES:
        with open_batch(tx, context, []) as batch:
            batch.set_disposition(stored, hold_trigger(batch, stored, reason))


def hold_trigger(batch: TriggerBatch, stored: StoredTrigger, reason: str) -> TriggerDisposition:
    """Return the HELD disposition for an undecidable Trigger, and notify the sender of an explicit request."""
    if gate.evaluate_gate(batch.settings, stored.trigger).strength == "explicit":
        batch.enqueue_template_reply(stored.trigger, reply_templates.TRIGGER_HELD, cause=reason)
    return TriggerDisposition(TriggerState.HELD, reason)


def _apply_rules(
    batch: TriggerBatch, stored: StoredTrigger, gate_decision: GateDecision, routing_threads: dict[Thread, bool]
) -> TriggerDisposition:
    """Return the disposition from the first rule that applies to `stored`.

    `routing_threads` maps each Thread that waits for the Router to whether it has an explicit request waiting.
    """
    trigger = stored.trigger
    subscribers = (
        [tickets.get(batch.tx, trigger.ticket_id)] if trigger.ticket_id else batch.list_subscribers(trigger.thread)
    )
    if trigger.kind in FORGE_EVENT_KINDS:
        return _dispatch_forge_event(batch, stored, subscribers, gate_decision)
    if gate_decision.sender_class in ("unlisted", "own"):
        return TriggerDisposition(TriggerState.DROPPED, gate_decision.reason)
    is_from_person = gate_decision.sender_class == "listed" and not trigger.handed_back

    if is_verify_command(trigger.text) and batch.context.is_forge(trigger.thread.source):
        if not is_from_person:
            return TriggerDisposition(TriggerState.DROPPED, "Only a person on `allow` can use /verify.")
        if trigger.addressed and trigger.pull:
            return acceptance.accept_trigger(batch, stored, "The command /verify.")
        if trigger.addressed:
            return TriggerDisposition(
                TriggerState.HANDLED, batch.enqueue_template_reply(trigger, VERIFY_NEEDS_PULL_REQUEST)
            )
    command = parse_command(trigger.text) if is_from_person and trigger.kind == "message" else None
    is_active_thread = bool(subscribers) or trigger.thread in routing_threads
    if command and (trigger.addressed or (not command.opens_ticket and is_active_thread)):
        if disposition := commands.execute_command(batch, stored, command, subscribers):
            return disposition
        return TriggerDisposition(TriggerState.ROUTING, "The command names no Ticket by its number.")
    batch.open_tickets_cache.clear()

    # Block a message behind an earlier explicit request, and one that is only context for a Ticket not yet opened.
    if trigger.thread in routing_threads and (
        routing_threads[trigger.thread] or (gate_decision.strength == "drop" and not subscribers)
    ):
        return TriggerDisposition(TriggerState.BLOCKED, "An earlier message of its Thread is being decided.")
    if not is_from_person and (disposition := _hold_if_bot_limit_reached(batch, stored)):
        return disposition
    if trigger.kind == "schedule" and gate_decision.strength == "explicit":
        return _handle_scheduled_run(batch, stored, subscribers)
    if trigger.kind == "review":
        authorized_tickets = [
            ticket for ticket in subscribers if not mandates.is_mandate_revoked(batch.tx, batch.settings, ticket.id)
        ]
        if authorized_tickets:
            return _dispatch_forge_event(batch, stored, authorized_tickets, gate_decision)
    if not trigger.handed_back and (
        disposition := _handle_follow_up(batch, stored, subscribers, is_from_person=is_from_person)
    ):
        return disposition
    if gate_decision.strength == "drop":
        return TriggerDisposition(TriggerState.DROPPED, gate_decision.reason)
    if rule := acceptance.find_matching_rule(batch.settings, trigger.text):
        return acceptance.accept_trigger(batch, stored, f"The rule {rule.match.pattern!r} matches.")
    if trigger.kind in ("label", "assignment"):
        return acceptance.accept_trigger(batch, stored, f"The {trigger.kind} asks for work.")
    if trigger.addressed and infer_purpose(trigger) == "review":
        return acceptance.accept_trigger(batch, stored, "The command /review.")
    return TriggerDisposition(TriggerState.ROUTING, "No rule decides it.")


def _handle_follow_up(
    batch: TriggerBatch, stored: StoredTrigger, subscribers: Sequence[Ticket], *, is_from_person: bool
) -> TriggerDisposition | None:
    trigger = stored.trigger
    if not is_from_person:
        return follow_ups.handle_bot_message(batch, stored, subscribers)
    if trigger.ticket_id:
        return follow_ups.handle_ticket_message(batch, stored, subscribers[0])
    # On a forge, "#3" is an issue.
    ticket_id = None if batch.context.is_forge(trigger.thread.source) else parse_ticket_reference(trigger.text)
    is_subscribed = any(subscriber.id == ticket_id for subscriber in subscribers)
    if ticket_id and (trigger.addressed or is_subscribed):
        ticket = batch.find_accessible_ticket(trigger, ticket_id)
        if ticket and follow_ups.can_accept_follow_up(batch, trigger, ticket):
            return follow_ups.attach_to_ticket(batch, stored, ticket, "It names the Ticket.", confirm=not is_subscribed)
    return acceptance.resolve_repository_answer(batch, trigger) or follow_ups.handle_user_message(
        batch, stored, subscribers
    )


def _dispatch_forge_event(
    batch: TriggerBatch, stored: StoredTrigger, subscribers: Sequence[Ticket], gate_decision: GateDecision
) -> TriggerDisposition:
    """Pass a pull request event to each of `subscribers`."""
    if not subscribers:
        return TriggerDisposition(TriggerState.DROPPED, gate_decision.reason)
    batch.open_tickets_cache.clear()
    reasons = [
        pull_requests.handle_forge_event(
            batch.tx,
            batch.settings,
            ticket,
            stored.trigger,
            is_listed=gate_decision.sender_class == "listed" and batch.can_use_repo(stored.trigger, ticket.repo),
            is_bot=gate_decision.sender_class == "bot",
        )
        for ticket in subscribers
    ]
    return TriggerDisposition(TriggerState.HANDLED, reasons[0], subscribers[0].id)


def _hold_if_bot_limit_reached(batch: TriggerBatch, stored: StoredTrigger) -> TriggerDisposition | None:
    batch.flush()
    limit = batch.settings.desk.max_bot_turns
    if thread_history.count_bot_turns(batch.tx, stored.trigger.thread, stored.id) < limit:
        return None
    return TriggerDisposition(
        TriggerState.HELD, f"Bots have caused {limit} turns on its Thread since a person last wrote."
    )


def _handle_scheduled_run(
    batch: TriggerBatch, stored: StoredTrigger, subscribers: Sequence[Ticket]
) -> TriggerDisposition:
    """Accept a scheduled run, unless the previous run's Ticket is still active."""
    if active_tickets := [ticket for ticket in subscribers if ticket.stage in ACTIVE_STAGES]:
        return TriggerDisposition(
            TriggerState.IGNORED,
            batch.enqueue_template_reply(
                stored.trigger, reply_templates.SCHEDULED_RUN_SKIPPED, ticket=active_tickets[0].id
            ),
            active_tickets[0].id,
        )
    return acceptance.accept_trigger(batch, stored, "The settings schedule it.")
