"""Evaluates the Gate for each Trigger and stores it before it is acknowledged."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import encode_redacted
from frontdesk.core.settings.sources import SourceSettings
from frontdesk.core.triggers import (
    FORGE_EVENT_KINDS,
    MAX_TEXT_BYTES,
    TEXT_TOO_LONG_MESSAGE,
    UNDECIDED_STATES,
    Thread,
    Trigger,
    TriggerState,
    is_text_too_long,
)
from frontdesk.engine import gate, replies, reply_templates
from frontdesk.engine.context import EngineContext
from frontdesk.engine.gate import GateDecision
from frontdesk.engine.inbound.command_parser import parse_command
from frontdesk.engine.replies import ReplyTarget
from frontdesk.store import key_value, subscriptions, triggers, unlisted_senders
from frontdesk.store.database import Store
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import NewTriggerRow
from frontdesk.utils.redaction import redact

_BATCH_SIZE = 500
_RATE_WINDOW_SECONDS = 60
_MAX_IDENTIFIER_BYTES = 2_000
_TRUNCATED_TEXT_CHARACTERS = 1_000
_DEFAULT_SOURCE_SETTINGS = SourceSettings(type="")


class Intake:
    """Stores Triggers with group commit: those that arrive during one commit share a statement in the next."""

    def __init__(self, store: Store, get_context: Callable[[], EngineContext]) -> None:
        self._store = store
        self._get_context = get_context
        self._submissions: list[tuple[list[tuple[Trigger, bytes]], asyncio.Future[None]]] = []
        self._write_task: asyncio.Task[None] | None = None

    async def submit(self, *new_triggers: Trigger) -> None:
        """Store `new_triggers`, and return once they are committed. Raise UsageError if one cannot be stored."""
        committed = asyncio.get_running_loop().create_future()
        self._submissions.append(([(trigger, _encode_trigger(trigger)) for trigger in new_triggers], committed))
        if self._write_task is None or self._write_task.done():
            self._write_task = asyncio.create_task(self._write_submissions())
        await committed

    async def _write_submissions(self) -> None:
        while self._submissions:
            submissions, self._submissions = self._submissions, []
            batch = [encoded_trigger for encoded_triggers, _ in submissions for encoded_trigger in encoded_triggers]
            failure = None
            try:
                for start in range(0, len(batch), _BATCH_SIZE):
                    await self._store.write(_ingest_batch, self._get_context(), batch[start : start + _BATCH_SIZE])
            except Exception as error:
                failure = error
            for _, committed in submissions:
                if committed.cancelled():
                    continue
                if failure:
                    committed.set_exception(failure)
                else:
                    committed.set_result(None)


def ingest_triggers(tx: Transaction, context: EngineContext, *new_triggers: Trigger) -> None:
    """Evaluate the Gate for `new_triggers` and store them in `tx`, ignoring duplicates."""
    _ingest_batch(tx, context, [(trigger, _encode_trigger(trigger)) for trigger in new_triggers])


def _ingest_batch(tx: Transaction, context: EngineContext, batch: Sequence[tuple[Trigger, bytes]]) -> None:
    new_entries = [batch[index] for index in triggers.find_new_trigger_indexes(tx, [trigger for trigger, _ in batch])]
    evaluated = [(trigger, body, gate.evaluate_gate(context.settings, trigger)) for trigger, body in new_entries]
    active_threads = _find_active_threads(
        tx, {trigger.thread for trigger, _, gate_decision in evaluated if _is_context(trigger, gate_decision)}
    )
    admitted_counts = _count_recent_admissions(
        tx, [trigger for trigger, _, gate_decision in evaluated if gate_decision.sender_class != "unlisted"]
    )
    rows = []
    rejected_by_sender: dict[tuple[str, str], Trigger] = {}
    for trigger, body, gate_decision in evaluated:
        state, reason = TriggerState.DROPPED, gate_decision.reason
        if gate_decision.strength != "drop" or (
            trigger.thread in active_threads and _is_context(trigger, gate_decision)
        ):
            state, reason = _admit_trigger(tx, context, trigger, gate_decision, admitted_counts)
            active_threads.add(trigger.thread)
            if state is TriggerState.RECEIVED and context.requires_response(trigger):
                _acknowledge_trigger(tx, context, trigger)
        elif gate_decision.sender_class == "unlisted" and trigger.addressed:
            rejected_by_sender.setdefault((trigger.thread.source, trigger.sender.id), trigger)
            if context.requires_response(trigger):
                _notify_unlisted_sender(tx, context, trigger)
        # Work that a Worker hands back counts as a bot's turn, so that it cannot open Tickets without end.
        sender_class = "bot" if trigger.handed_back else gate_decision.sender_class
        rows.append(
            NewTriggerRow(trigger, body, sender_class, gate_decision.strength, gate_decision.reason, state, reason)
        )
    triggers.insert_triggers(tx, rows)
    for (source, sender), trigger in rejected_by_sender.items():
        if unlisted_senders.record_unlisted_sender(tx, source, sender) and context.is_chat(source):
            _notify_unlisted_sender(tx, context, trigger)


def _is_context(trigger: Trigger, gate_decision: GateDecision) -> bool:
    """Return whether a Trigger that starts no work is still relevant to the Tickets on its Thread."""
    return gate_decision.strength == "drop" and (
        trigger.kind in FORGE_EVENT_KINDS or gate_decision.sender_class in ("listed", "bot")
    )


def _find_active_threads(tx: Transaction, threads: set[Thread]) -> set[Thread]:
    """Return the Threads that have a Ticket or may be about to get one."""
    if not threads:
        return set()
    return subscriptions.filter_subscribed_threads(tx, threads) | set(
        triggers.find_threads_by_state(tx, {*UNDECIDED_STATES, TriggerState.AWAITING_REPOSITORY})
    )


def _count_recent_admissions(tx: Transaction, batch: Sequence[Trigger]) -> Counter[tuple[str, str]]:
    """Count the Triggers admitted within the rate window, by Source and sender id."""
    senders = defaultdict(set)
    for trigger in batch:
        senders[trigger.thread.source].add(trigger.sender.id)
    return Counter(
        {
            (source, sender): count
            for source in senders
            for sender, count in triggers.count_admitted_since(
                tx, source, senders[source], tx.now - _RATE_WINDOW_SECONDS
            ).items()
        }
    )


def _admit_trigger(
    tx: Transaction,
    context: EngineContext,
    trigger: Trigger,
    gate_decision: GateDecision,
    admitted_counts: Counter[tuple[str, str]],
) -> tuple[TriggerState, str]:
    """Apply the size and rate limits, update `admitted_counts`, and return the initial state and its reason."""
    if trigger.kind in FORGE_EVENT_KINDS:
        return TriggerState.PENDING, ""
    source = trigger.thread.source
    if is_text_too_long(trigger.text):
        if gate_decision.strength == "explicit":
            language = reply_templates.get_trigger_language(context.settings, trigger)
            replies.enqueue_reply(
                tx,
                ReplyTarget.from_request(trigger),
                None,
                reply_templates.TEXT_TOO_LONG.render(language, limit=MAX_TEXT_BYTES // 1024),
            )
        return TriggerState.DROPPED, TEXT_TOO_LONG_MESSAGE
    command = parse_command(trigger.text)
    limit = context.settings.sources.get(source, _DEFAULT_SOURCE_SETTINGS).max_per_minute
    # A rate-limited sender must still be able to stop their Tickets.
    effective_limit = 2 * limit if command and command.name == "stop" else limit
    if admitted_counts[source, trigger.sender.id] >= effective_limit:
        if gate_decision.strength == "explicit":
            _notify_rate_limit(tx, context, trigger, limit)
        return TriggerState.HELD, f"The sender is past the limit of {limit:,} messages a minute."
    admitted_counts[source, trigger.sender.id] += 1
    skips_enrichment = trigger.handed_back or (command and not command.opens_ticket and command.name != "ask")
    needs_enrichment = context.can_enrich(source) and not skips_enrichment
    return (TriggerState.RECEIVED if needs_enrichment else TriggerState.PENDING), ""


def _acknowledge_trigger(tx: Transaction, context: EngineContext, trigger: Trigger) -> None:
    """Enqueue a reply with `trigger` itself, so that it waits for neither enrichment, the Router nor a free slot."""
    text = reply_templates.RECEIVED.render(reply_templates.get_trigger_language(context.settings, trigger))
    replies.enqueue_reply(tx, ReplyTarget.from_request(trigger), None, text, kind="progress")


def _notify_rate_limit(tx: Transaction, context: EngineContext, trigger: Trigger, limit: int) -> None:
    """Tell the sender that they are rate-limited, at most once per rate window."""
    sender_key = f"{trigger.thread.source}:{trigger.sender.id}"
    if abs(tx.now - float(key_value.get(tx, Scope.RATE_LIMIT_NOTICES, sender_key) or "-inf")) > _RATE_WINDOW_SECONDS:
        key_value.put(tx, Scope.RATE_LIMIT_NOTICES, sender_key, str(tx.now))
        language = reply_templates.get_trigger_language(context.settings, trigger)
        replies.enqueue_reply(
            tx, ReplyTarget.from_request(trigger), None, reply_templates.RATE_LIMITED.render(language, limit=limit)
        )


def _notify_unlisted_sender(tx: Transaction, context: EngineContext, trigger: Trigger) -> None:
    language = reply_templates.get_trigger_language(context.settings, trigger)
    contact = context.sources[trigger.thread.source].settings.contact or reply_templates.DEFAULT_CONTACT.render(
        language
    )
    replies.enqueue_reply(
        tx, ReplyTarget.from_request(trigger), None, reply_templates.SENDER_UNLISTED.render(language, contact=contact)
    )


def _encode_trigger(trigger: Trigger) -> bytes:
    """Encode `trigger` for storage. Raise UsageError for what the database would reject, which would fail the batch."""
    identifiers = trigger.event_id + trigger.thread.key + trigger.sender.id
    if "\0" in identifiers or len(identifiers.encode(errors="replace")) > _MAX_IDENTIFIER_BYTES:
        raise UsageError(
            f"An event's id, Thread and sender must not contain NUL or exceed {_MAX_IDENTIFIER_BYTES:,} bytes in total."
        )
    try:
        if is_text_too_long(trigger.text):
            # Redaction comes first, because the start of a secret would no longer be recognized.
            trigger = replace(trigger, text=redact(trigger.text)[:_TRUNCATED_TEXT_CHARACTERS], is_truncated=True)
        return encode_redacted(trigger)
    except UnicodeEncodeError as error:
        raise UsageError("The message is not valid Unicode.") from error
