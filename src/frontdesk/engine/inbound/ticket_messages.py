"""Passes a message that was written to one Ticket through Intake and the rules, in the caller's transaction."""

from frontdesk.core.errors import InvalidTransitionError, UsageError, format_suggestion
from frontdesk.core.intent import is_review_command
from frontdesk.core.mandates import WEB_SOURCE
from frontdesk.core.ports.sources import HookRefused
from frontdesk.core.triggers import Person, StoredTrigger, Thread, Trigger, TriggerState, validate_request_text
from frontdesk.engine.context import EngineContext
from frontdesk.engine.inbound import intake, rules
from frontdesk.engine.inbound.command_parser import COMMAND_NAMES, find_command_word, parse_command
from frontdesk.store import tickets, triggers
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import TriggerRow
from frontdesk.utils.redaction import redact


def submit_ticket_message(
    tx: Transaction, context: EngineContext, ticket_id: int, person: Person, text: str, idempotency_key: str
) -> TriggerRow:
    """Store `text` as a Trigger for `ticket_id`, apply the rules, and return the decided Trigger.

    A repeated `idempotency_key` changes nothing and returns the first Trigger. After an error, nothing is stored.

    Raises:
        UsageError: `text` is invalid, or the Ticket cannot take it.
        HookRefused: The sender exceeded the rate limit, or the Gate dropped the message.
    """
    validate_request_text(text)
    tickets.get(tx, ticket_id)
    # Each message has its own Thread, which therefore holds exactly the replies to that message.
    event_id = f"ticket/{ticket_id}/{person.id}/{idempotency_key}"
    if row := triggers.find_trigger_by_event_id(tx, WEB_SOURCE, event_id):
        if row.trigger and row.trigger.text != redact(text):
            raise InvalidTransitionError(f"id {idempotency_key!r} was already used for a different text.")
        return row
    _validate_command(text)
    trigger = Trigger(
        thread=Thread(WEB_SOURCE, event_id),
        event_id=event_id,
        sender=person,
        text=text,
        addressed=True,
        ticket_id=ticket_id,
    )
    intake.ingest_triggers(tx, context, trigger)
    row = triggers.find_trigger_by_event_id(tx, WEB_SOURCE, event_id)
    assert row
    if row.state is not TriggerState.PENDING:
        raise HookRefused(429 if row.state is TriggerState.HELD else 403, row.reason)
    rules.apply_rules_to_triggers(tx, context, [StoredTrigger(row.id, trigger)])
    return triggers.get(tx, row.id)


def _validate_command(text: str) -> None:
    """Raise `UsageError` if `text` is a mistyped command, or a command that opens a Ticket."""
    if command := parse_command(text):
        if command.opens_ticket:
            raise UsageError(f"/{command.name} does not apply to an existing Ticket. Send it as a new request.")
    elif (word := find_command_word(text)) and not is_review_command(text):
        command_words = [f"/{name}" for name in COMMAND_NAMES]
        # A sentence may start with a path, as in "/tmp is full".
        if all(argument.lstrip("#$").isdecimal() for argument in text.split()[1:]):
            raise UsageError(
                f"There is no command {word}{format_suggestion(word, command_words)}."
                " To send it to the Worker, enclose it in backticks."
            )
