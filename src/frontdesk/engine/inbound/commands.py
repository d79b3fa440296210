"""Executes slash commands, which work on every Source without a Router call, and answers `/ask`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from frontdesk.core.budget import describe_exceeded_limit
from frontdesk.core.errors import FrontdeskError, UsageError
from frontdesk.core.i18n import Language
from frontdesk.core.intent import is_acknowledgement
from frontdesk.core.mandates import MAX_ATTEMPTS
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import UNDECIDED_STATES, StoredTrigger, Trigger, TriggerDisposition, TriggerState
from frontdesk.engine import replies, reply_templates, supervision, ticket_control
from frontdesk.engine.context import EngineContext
from frontdesk.engine.inbound import acceptance, follow_ups
from frontdesk.engine.inbound.batch import TriggerBatch, open_batch
from frontdesk.engine.inbound.command_parser import SlashCommand, parse_budget_amounts, parse_command, parse_ticket_ids
from frontdesk.engine.inbound.visibility import VisibilityScope
from frontdesk.engine.lifecycle import mandates
from frontdesk.store import proofs, tickets, triggers
from frontdesk.store.database import Store
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import format_cost, format_single_line

log = logging.getLogger(__name__)
SideQuestionHandler = Callable[[int, str, str], Awaitable[str]]
"""Answers a question, given the Ticket's id, the question and its sender's name."""
_MAX_CONCURRENT_QUESTIONS = 2
_MAX_INLINE_STATUS_LINES = 5


def execute_command(
    batch: TriggerBatch, stored: StoredTrigger, command: SlashCommand, subscribers: Sequence[Ticket]
) -> TriggerDisposition | None:
    """Execute a listed person's `command`. Return None to leave it to the Router, as for "/stop the export one"."""
    trigger, name = stored.trigger, command.name
    if name == "status" and command.ticket_id is None:
        return _reply_with_status(batch, trigger, subscribers)
    batch.open_tickets_cache.clear()
    if name in ("plan", "ask") and not (command.argument_text if name == "plan" else command.text_after_id):
        return _build_handled_disposition(
            batch.enqueue_template_reply(trigger, reply_templates.NEEDS_TEXT, command=name)
        )
    if name == "attempts" and not command.attempt_count:
        return _build_handled_disposition(
            batch.enqueue_template_reply(trigger, reply_templates.ATTEMPTS_COMMAND_HELP, limit=MAX_ATTEMPTS)
        )
    if command.opens_ticket:
        return acceptance.accept_trigger(batch, stored, f"The command /{name}.")
    if name == "close" and command.argument_text:
        return _close_listed_tickets(batch, trigger, command.argument_text)
    if name == "stop" and not command.argument_text and _withdraw_undecided_requests(batch, stored):
        return _build_handled_disposition(batch.enqueue_template_reply(trigger, reply_templates.WITHDRAWN))

    candidates = _list_candidate_tickets(
        command, [ticket for ticket in subscribers if batch.can_use_repo(trigger, ticket.repo)]
    )
    # On a Ticket's own Thread, "/budget 5" is five dollars.
    may_be_amount = (
        name == "budget" and candidates and not command.text_after_id and not command.argument_text.startswith("#")
    )
    is_dollar_amount = may_be_amount and all(subscriber.id != command.ticket_id for subscriber in subscribers)
    if _is_ambiguous_rejection(command, subscribers):
        return _build_handled_disposition(
            batch.enqueue_template_reply(
                trigger, reply_templates.AMBIGUOUS_TICKET_ID, number=command.ticket_id, ticket=subscribers[0].id
            )
        )
    if command.ticket_id is not None and not is_dollar_amount:
        ticket, arguments = batch.find_accessible_ticket(trigger, command.ticket_id), command.text_after_id
        if ticket is None:
            return _build_handled_disposition(
                batch.enqueue_template_reply(trigger, reply_templates.NO_SUCH_TICKET, ticket=command.ticket_id)
            )
    elif len(candidates) == 1:
        ticket, arguments = candidates[0], command.argument_text
    elif name == "stop" and command.argument_text and trigger.addressed:
        return None
    else:
        return _build_handled_disposition(
            batch.enqueue_template_reply(trigger, reply_templates.WHICH_TICKET, command=name)
        )

    if _has_unexpected_arguments(name, arguments):
        return _build_handled_disposition(
            batch.enqueue_template_reply(trigger, reply_templates.UNEXPECTED_ARGUMENTS, command=name, ticket=ticket.id),
            ticket.id,
        )
    requeues_ticket = name in ("resume", "approve") or (name == "reject" and arguments)
    if requeues_ticket and mandates.is_mandate_revoked(batch.tx, batch.settings, ticket.id):
        return _build_handled_disposition(
            batch.enqueue_template_reply(trigger, reply_templates.REVOKED, ticket=ticket.id, person=ticket.sender),
            ticket.id,
        )
    if name == "ask":
        if replies.is_confidential_on_thread(batch.settings, tickets.get_mandate(batch.tx, ticket.id), trigger.thread):
            return _build_handled_disposition(
                batch.enqueue_template_reply(trigger, reply_templates.ASK_IN_PRIVATE, ticket=ticket.id), ticket.id
            )
        batch.enqueue_reaction(trigger)
        return TriggerDisposition(TriggerState.ASKING, "The command /ask.", ticket.id)
    try:
        _execute_ticket_command(batch, stored, name, ticket, arguments)
    except UsageError as error:
        batch.enqueue_reply(trigger, str(error))
        return _build_handled_disposition(str(error), ticket.id)
    return _build_handled_disposition(f"The command /{name}.", ticket.id)


def execute_stop_command(batch: TriggerBatch, trigger: Trigger, ticket: Ticket) -> None:
    """Stop `ticket`, and also confirm that on the Thread of `trigger` if it is not the Ticket's own."""
    ticket_control.stop_ticket(batch.tx, batch.settings, ticket.id, trigger.sender)
    # The Ticket's own reply is under its first message, which does not answer a later one.
    is_unanswered = (
        batch.context.requires_response(trigger) and trigger.message != tickets.get_mandate(batch.tx, ticket.id).message
    )
    if trigger.thread != ticket.thread or is_unanswered:
        batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.STOPPED, person=trigger.sender)


def _has_unexpected_arguments(command_name: str, arguments: str) -> bool:
    """Return whether `arguments` holds a condition, an instruction or a second id that the command would discard."""
    if command_name in ("approve", "resume"):
        return bool(arguments) and arguments.lower().strip(" .!") != "please" and not is_acknowledgement(arguments)
    return command_name == "stop" and arguments.removeprefix("#")[:1].isdecimal()


def _is_ambiguous_rejection(command: SlashCommand, subscribers: Sequence[Ticket]) -> bool:
    """Return whether the number in a command such as "/reject 3 tests are gone" may be the start of its text."""
    if command.name != "reject" or command.ticket_id is None or not command.text_after_id:
        return False
    is_other_ticket = all(ticket.id != command.ticket_id for ticket in subscribers)
    return is_other_ticket and not command.argument_text.startswith("#") and any(ticket.need for ticket in subscribers)


def _close_listed_tickets(batch: TriggerBatch, trigger: Trigger, argument_text: str) -> TriggerDisposition:
    """Close the Tickets whose ids are in `argument_text`, or none of them if one cannot be closed."""
    if not (ticket_ids := parse_ticket_ids(argument_text)):
        return _build_handled_disposition(batch.enqueue_template_reply(trigger, reply_templates.CLOSE_COMMAND_HELP))
    selected = []
    for ticket_id in dict.fromkeys(ticket_ids):
        if (ticket := batch.find_accessible_ticket(trigger, ticket_id)) is None:
            return _build_handled_disposition(
                batch.enqueue_template_reply(trigger, reply_templates.NO_SUCH_TICKET, ticket=ticket_id)
            )
        selected.append(ticket)
    try:
        ticket_control.close_tickets(batch.tx, batch.settings, ticket_ids, trigger.sender)
    except UsageError as error:
        batch.enqueue_reply(trigger, str(error))
        return _build_handled_disposition(str(error))
    for ticket in selected:
        _confirm_close(batch, trigger, ticket)
    return _build_handled_disposition("The command /close.", selected[0].id)


def _confirm_close(batch: TriggerBatch, trigger: Trigger, ticket: Ticket) -> None:
    """Reply to `trigger`, unless closing `ticket`, given in its earlier stage, was reported on the same Thread."""
    if trigger.thread != ticket.thread or ticket.stage not in OPEN_STAGES:
        template = ticket_control.get_close_template(ticket)
        batch.enqueue_ticket_reply(
            trigger, ticket.id, template, person=trigger.sender, url=ticket.pull and ticket.pull.url
        )


def _execute_reject_command(batch: TriggerBatch, stored: StoredTrigger, ticket: Ticket, text: str) -> None:
    trigger = stored.trigger
    if not text:
        ticket_control.reject_ticket(batch.tx, batch.settings, ticket.id, trigger.sender)
        _confirm_close(batch, trigger, ticket)
    elif follow_ups.would_publish_private_text(batch, trigger, ticket):
        batch.enqueue_template_reply(trigger, reply_templates.PRIVATE_FOLLOW_UP, ticket=ticket.id)
    else:
        message = replace(follow_ups.build_inbox_message(batch, stored), text=text)
        ticket_control.reject_ticket(batch.tx, batch.settings, ticket.id, trigger.sender, message)
        batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.REJECTED)


def _execute_ticket_command(
    batch: TriggerBatch, stored: StoredTrigger, name: str, ticket: Ticket, arguments: str
) -> None:
    trigger = stored.trigger
    match name:
        case "status":
            language = reply_templates.get_trigger_language(batch.settings, trigger)
            scope = VisibilityScope.from_trigger(batch.context, trigger)
            is_stale = bool(proofs.find_stale_ticket_ids(batch.tx, batch.settings, [ticket]))
            batch.enqueue_reply(
                trigger, _format_status_line(batch.tx, ticket, language, scope, is_proof_stale=is_stale)
            )
        case "stop":
            execute_stop_command(batch, trigger, ticket)
        case "resume":
            ticket_control.resume_ticket(batch.tx, ticket.id, trigger.sender)
            batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.REOPENED)
        case "approve":
            ticket_control.approve_ticket(batch.tx, ticket.id, trigger.sender)
            batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.APPROVED)
        case "reject":
            _execute_reject_command(batch, stored, ticket, arguments)
        case "close":
            ticket_control.close_tickets(batch.tx, batch.settings, [ticket.id], trigger.sender)
            _confirm_close(batch, trigger, ticket)
        case "budget":
            _execute_budget_command(batch, trigger, ticket, arguments)


def _execute_budget_command(batch: TriggerBatch, trigger: Trigger, ticket: Ticket, amounts: str) -> None:
    if (increase := parse_budget_amounts(amounts)) is None:
        batch.enqueue_template_reply(trigger, reply_templates.BUDGET_COMMAND_HELP)
        return
    updated_ticket = ticket_control.raise_budget(batch.tx, ticket.id, trigger.sender, increase if amounts else None)
    batch.enqueue_ticket_reply(
        trigger,
        ticket.id,
        reply_templates.BUDGET_RAISED,
        cost=format_cost(updated_ticket.limits.cost),
        steps=updated_ticket.limits.steps,
    )
    if reason := describe_exceeded_limit(updated_ticket.spent, updated_ticket.limits):
        batch.enqueue_ticket_reply(trigger, ticket.id, reply_templates.OUT_OF_BUDGET, summary=reason)


def _list_candidate_tickets(command: SlashCommand, subscribers: Sequence[Ticket]) -> Sequence[Ticket]:
    """Return the `subscribers` that a `command` without a Ticket id may refer to."""
    need = {"approve": "approval", "reject": "approval", "budget": "budget"}.get(command.name)
    waiting = [ticket for ticket in subscribers if need and ticket.need == need]
    active = [ticket for ticket in subscribers if ticket.stage in OPEN_STAGES and command.name != "resume"]
    return waiting or active or subscribers[:1]


def _withdraw_undecided_requests(batch: TriggerBatch, stored: StoredTrigger) -> bool:
    """Withdraw the sender's earlier undecided requests on the Thread, so that a `/stop` that overtakes one stops it.

    Return whether any was withdrawn and no open Ticket is left to stop.
    """
    batch.flush()
    trigger = stored.trigger
    earlier_requests = [
        request
        for request in triggers.list_thread_triggers(
            batch.tx, trigger.thread, UNDECIDED_STATES | {TriggerState.AWAITING_REPOSITORY}
        )
        if request.id < stored.id and request.trigger.sender.id == trigger.sender.id
    ]
    for request in earlier_requests:
        batch.set_disposition(request, TriggerDisposition(TriggerState.IGNORED, "Its sender withdrew it with /stop."))
    batch.flush()
    return bool(earlier_requests) and not any(
        ticket.stage in OPEN_STAGES for ticket in batch.list_subscribers(trigger.thread)
    )


def _reply_with_status(batch: TriggerBatch, trigger: Trigger, subscribers: Sequence[Ticket]) -> TriggerDisposition:
    """Reply with the status of the Thread's Tickets, or of all visible open Tickets if it has none."""
    language = reply_templates.get_trigger_language(batch.settings, trigger)
    scope = VisibilityScope.from_trigger(batch.context, trigger)
    if subscribers:
        listed_tickets = [ticket for ticket in subscribers if ticket.stage in OPEN_STAGES] or [subscribers[0]]
    else:
        if scope not in batch.open_tickets_cache:
            batch.open_tickets_cache[scope] = scope.list_open_tickets(batch.tx)
        listed_tickets = batch.open_tickets_cache[scope]
    stale_ids = proofs.find_stale_ticket_ids(batch.tx, batch.settings, listed_tickets)
    lines = [
        _format_status_line(batch.tx, ticket, language, scope, is_proof_stale=ticket.id in stale_ids)
        for ticket in reversed(listed_tickets)
    ]
    if len(lines) > 1:
        text = "\n".join(f"- {line}" for line in lines)
    else:
        text = lines[0] if lines else reply_templates.NO_OPEN_TICKETS.render(language)
    if len(lines) > _MAX_INLINE_STATUS_LINES:
        batch.enqueue_reply(trigger, reply_templates.OPEN_TICKETS.render(language, count=len(lines)), text)
    else:
        batch.enqueue_reply(trigger, text)
    return _build_handled_disposition("The command /status.")


def _format_status_line(
    tx: Transaction, ticket: Ticket, language: Language, scope: VisibilityScope, *, is_proof_stale: bool
) -> str:
    label = reply_templates.PAUSED_LABEL if ticket.is_paused else reply_templates.STAGE_LABELS[ticket.stage]
    stage = label.render(language)
    return reply_templates.STATUS_LINE.render(
        language,
        ticket=ticket.id,
        stage=reply_templates.STAGE_WITH_STALE_PROOF.render(language, stage=stage) if is_proof_stale else stage,
        cost=reply_templates.COST_UNKNOWN.render(language) if ticket.spent.unpriced else format_cost(ticket.spent.cost),
        title=format_single_line(ticket.title, 60) if scope.can_read_ticket(tx, ticket) else ticket.repo,
    )


def _build_handled_disposition(reason: str, ticket_id: int | None = None) -> TriggerDisposition:
    return TriggerDisposition(TriggerState.HANDLED, reason, ticket_id)


async def run_side_question_loop(
    store: Store, get_context: Callable[[], EngineContext], ask: SideQuestionHandler
) -> None:
    """Answer `/ask` commands with `ask`, concurrently with the Tickets' work, until cancelled."""
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_QUESTIONS)

    async def answer_question(stored: StoredTrigger) -> None:
        ticket_id = (await store.read(triggers.get, stored.id)).ticket
        command = parse_command(stored.trigger.text)
        assert ticket_id and command
        try:
            async with semaphore:
                text = await ask(ticket_id, command.text_after_id, str(stored.trigger.sender))
        except Exception as error:
            log.warning("Asking Ticket %s failed: %s", ticket_id, error, exc_info=not isinstance(error, FrontdeskError))
            text = reply_templates.SIDE_QUESTION_FAILED.render(
                reply_templates.get_trigger_language(get_context().settings, stored.trigger),
                ticket=ticket_id,
                cause=error,
            )
        await supervision.retry_while_store_unavailable(
            lambda: store.write(_record_answer, get_context(), stored, ticket_id, text)
        )

    await supervision.process_triggers_in_state(store, TriggerState.ASKING, answer_question)


def _record_answer(tx: Transaction, context: EngineContext, stored: StoredTrigger, ticket_id: int, text: str) -> None:
    if triggers.filter_ids_by_state(tx, TriggerState.ASKING, [stored.id]):
        with open_batch(tx, context, []) as batch:
            batch.enqueue_reply(stored.trigger, text)
            batch.set_disposition(stored, TriggerDisposition(TriggerState.ANSWERED, "The command /ask.", ticket_id))
