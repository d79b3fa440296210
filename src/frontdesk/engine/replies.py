"""Builds a Ticket's replies and selects the Threads that receive them."""

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.acts import Reply, ReplyKind
from frontdesk.core.budget import DAILY_CAP_PREFIX
from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.events.lifecycle import ReplyQueued
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.evidence_text import format_evidence_summary
from frontdesk.core.i18n import Language, LocalizedTemplate
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Outcome
from frontdesk.core.settings import Settings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Thread, Trigger
from frontdesk.engine import issue_status, reply_templates
from frontdesk.engine.reply_kinds import get_reply_kind
from frontdesk.store import events, outbox, tickets
from frontdesk.store.transaction import Transaction
from frontdesk.utils.markdown import format_code_span
from frontdesk.utils.text import truncate_items, truncate_words

_MAX_SUMMARY_WORDS = 70
_MAX_EVIDENCE_WORDS = 60
_MAX_LISTED_REQUIREMENTS = 20
_MAX_RECENT_MESSAGES = 50


class ReplyTarget(Struct, frozen=True):
    """The Thread, parent message and channel of a reply."""

    thread: Thread
    parent_message_id: str = ""
    channel: str = ""

    @classmethod
    def from_request(cls, request: Mandate | Trigger) -> ReplyTarget:
        return cls(request.thread, request.message, request.channel)

    def build_reply(self, text: str, document: str = "", kind: ReplyKind = "message") -> Reply:
        """Build a Reply of at most `MAX_REPLY_WORDS`. `document` defaults to the full `text` if truncated."""
        truncated_text = truncate_words(text, reply_templates.MAX_REPLY_WORDS)
        document = document or ("" if truncated_text == text else text)
        return Reply(truncated_text, document, self.parent_message_id, self.channel, kind)


def enqueue_reply(
    tx: Transaction,
    target: ReplyTarget,
    ticket_id: int | None,
    text: str,
    document: str = "",
    *,
    kind: ReplyKind = "message",
) -> None:
    """Add a reply to the Outbox, and to the Ticket's events unless `ticket_id` is None.

    A Ticket reports each outcome with a reply, so this also updates the status of its issue.
    """
    reply = target.build_reply(text, document, kind)
    outbox.enqueue_act(tx, target.thread, ticket_id, reply)
    if ticket_id is not None:
        issue_status.enqueue_issue_update(tx, tickets.append(tx, ticket_id, ReplyQueued(target.thread, reply.text)))


def enqueue_template_reply(
    tx: Transaction, settings: Settings, ticket_id: int, template: LocalizedTemplate, /, **values: object
) -> None:
    """Enqueue `template` on the Ticket's original Thread. The field `{ticket}` is filled in automatically."""
    mandate = tickets.get_mandate(tx, ticket_id)
    enqueue_reply(
        tx,
        ReplyTarget.from_request(mandate),
        ticket_id,
        template.render(reply_templates.get_ticket_language(settings, mandate), ticket=ticket_id, **values),
        kind=get_reply_kind(template),
    )


def enqueue_outcome_reply(tx: Transaction, settings: Settings, ticket_id: int, outcome: Outcome) -> None:
    """Report `outcome` on each Thread that requested the round."""
    ticket = tickets.get(tx, ticket_id)
    mandate = tickets.get_mandate(tx, ticket.id)
    language = reply_templates.get_ticket_language(settings, mandate)
    confidential_outcome = replace(outcome, summary=reply_templates.PRIVATE_SUMMARY.render(language), details="")
    for target in _list_outcome_targets(tx, settings, ticket, mandate, outcome):
        visible_outcome = (
            confidential_outcome if is_confidential_on_thread(settings, mandate, target.thread) else outcome
        )
        # The summary is shortened until the evidence before it and the location after it fit in the reply.
        for summary_word_limit in range(_MAX_SUMMARY_WORDS, 0, -3):
            text = _format_outcome_text(ticket, mandate, visible_outcome, language, summary_word_limit)
            if truncate_words(text, reply_templates.MAX_REPLY_WORDS) == text:
                break
        enqueue_reply(
            tx,
            target,
            ticket_id,
            text,
            _format_outcome_document(visible_outcome, summary_word_limit),
            kind=_get_outcome_kind(outcome),
        )


def is_confidential_on_thread(settings: Settings, mandate: Mandate, thread: Thread) -> bool:
    """Return whether the Worker's text must be withheld from `thread`."""
    is_other_forge_thread = thread.source == mandate.forge and thread != mandate.thread
    return is_other_forge_thread and mandate.is_confidential(settings.get_ticket_repo(mandate))


def enqueue_worker_reply(
    tx: Transaction, settings: Settings, ticket_id: int, epoch: int, text: str, parent_message_id: str = ""
) -> None:
    """Enqueue a Worker's reply under `parent_message_id` if it has read that message, or else under the latest one.

    Raises:
        StaleOwnerError: `epoch` is not the Ticket's current epoch.
    """
    tickets.get_ticket_checking_epoch(tx, ticket_id, epoch)
    mandate = tickets.get_mandate(tx, ticket_id)
    messages = [message for message in _list_read_messages(tx, ticket_id) if message.thread and message.kind != "ci"]
    referenced_messages = [
        message
        for message in messages
        if parent_message_id and (message.message == parent_message_id or parent_message_id in message.text)
    ]
    target = ReplyTarget.from_request(mandate)
    if messages and not (parent_message_id and parent_message_id == mandate.message):
        message_target = _get_reply_target((referenced_messages or messages)[-1], mandate)
        if not is_confidential_on_thread(settings, mandate, message_target.thread):
            target = (
                replace(message_target, parent_message_id=parent_message_id) if referenced_messages else message_target
            )
    enqueue_reply(tx, target, ticket_id, text)


def _get_outcome_kind(outcome: Outcome) -> ReplyKind:
    if outcome.need:
        return "question"
    return "message" if outcome.status == "ok" else "error"


def _list_outcome_targets(
    tx: Transaction, settings: Settings, ticket: Ticket, mandate: Mandate, outcome: Outcome
) -> list[ReplyTarget]:
    """Return one target per Thread on which `outcome` is reported."""
    outcome_records = events.list_event_records(tx, ticket.id, [OutcomeRecorded], task="", last_count=2)
    is_later_round = len(outcome_records) == 2
    messages = _list_read_messages(tx, ticket.id, after=outcome_records[0].id if is_later_round else 0)
    targets = [_get_reply_target(message, mandate) for message in messages if message.kind in ("person", "review")]
    if not targets and is_later_round and ticket.pull_thread and any(message.kind == "ci" for message in messages):
        targets = [ReplyTarget(ticket.pull_thread)]
    # A successful later round on the pull request is not reported on the original Thread.
    has_visible_target = any(not is_confidential_on_thread(settings, mandate, target.thread) for target in targets)
    if not (has_visible_target and is_later_round and outcome.status == "ok"):
        targets.insert(0, ReplyTarget.from_request(mandate))
    return list({target.thread: target for target in targets}.values())


def _list_read_messages(tx: Transaction, ticket_id: int, after: int = 0) -> list[InboxMessage]:
    records = events.list_event_records(
        tx, ticket_id, [InboxMessageRead], task="", after_id=after, last_count=_MAX_RECENT_MESSAGES
    )
    return [record.event.note for record in records if isinstance(record.event, InboxMessageRead)]


def _get_reply_target(message: InboxMessage, mandate: Mandate) -> ReplyTarget:
    return (
        ReplyTarget(message.thread, message.message, message.channel)
        if message.thread
        else ReplyTarget.from_request(mandate)
    )


def _format_outcome_text(
    ticket: Ticket, mandate: Mandate, outcome: Outcome, language: Language, summary_word_limit: int
) -> str:
    headline, advice = {
        None: (reply_templates.DONE if outcome.status == "ok" else reply_templates.FAILED, None),
        "answer": (reply_templates.NEEDS_ANSWER, None),
        "approval": (reply_templates.NEEDS_APPROVAL, reply_templates.HOW_TO_APPROVE),
        "budget": (reply_templates.OUT_OF_BUDGET, reply_templates.HOW_TO_RAISE_BUDGET),
    }[outcome.need]
    if outcome.summary.startswith(DAILY_CAP_PREFIX) and outcome.need == "budget":
        advice = None
    verdict = None
    if outcome.commit:
        verdict = reply_templates.VERDICT_SENTENCES.get(outcome.proof.verdict if outcome.proof else "unverified")
    elif outcome.is_answer and mandate.purpose == "change":
        headline, verdict = reply_templates.ANSWERED, reply_templates.UNCHANGED
    location = None
    if ticket.pushed and ticket.pushed != outcome.commit:
        location = reply_templates.NOT_ON_BRANCH
    elif ticket.pull:
        location = reply_templates.PULL_REQUEST_LINE
    elif ticket.pushed:
        location = reply_templates.BRANCH_LINE
    values = {"ticket": ticket.id, "branch": ticket.branch, "url": ticket.pull and ticket.pull.url}
    values["pushed"] = (ticket.pushed or "")[:8]
    summary = _end_sentence(truncate_words(outcome.summary.strip(), summary_word_limit), language)

    def render(template: LocalizedTemplate | None, summary: str = summary) -> str:
        return template.render(language, summary=summary, **values) if template else ""

    parts = [render(headline), render(verdict)]
    if evidence := _format_evidence(outcome, language):
        status = _end_sentence(render(headline, summary="").rstrip(" :："), language)
        parts = [status, render(verdict), evidence, render(reply_templates.SUMMARY_AFTER_EVIDENCE)]
    return " ".join(filter(None, [*parts, render(advice), render(location if outcome.commit else None)]))


def _format_evidence(outcome: Outcome, language: Language) -> str:
    """Return the evidence of `outcome`, with a test's name if that fits in `_MAX_EVIDENCE_WORDS`."""
    if outcome.proof is None:
        return ""
    text = format_evidence_summary(outcome.proof, language, format_code_span)
    return (
        text if truncate_words(text, _MAX_EVIDENCE_WORDS) == text else format_evidence_summary(outcome.proof, language)
    )


def _end_sentence(text: str, language: Language) -> str:
    return text + ("。" if language == "zh" else ".") if text[-1:].isalnum() else text


def _format_outcome_document(outcome: Outcome, summary_word_limit: int) -> str:
    """Return the text that does not fit in the reply. A successful change's details go in the pull request instead."""
    is_truncated = truncate_words(outcome.summary, summary_word_limit) != outcome.summary
    requirement_lines = [
        f"- `{requirement.path}`: {requirement.kind.replace('_', ' ')}"
        for requirement in outcome.concerns
        if requirement.path
    ]
    details = "" if outcome.status == "ok" and outcome.commit else outcome.details
    full_summary = outcome.summary if is_truncated and not details else ""
    parts = [full_summary, "\n".join(truncate_items(requirement_lines, _MAX_LISTED_REQUIREMENTS, "- ")), details]
    if not is_truncated:
        parts = [part for part in parts if part != outcome.summary]
    return "\n\n".join(filter(None, parts))
