"""Requires approval for a push that untrusted input may have influenced, because a push can start CI with secrets."""

from msgspec import Struct, field
from msgspec.structs import replace

from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.events.lifecycle import ApprovalGranted
from frontdesk.core.events.pull_requests import CommitPushed, PublishQueued
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import ApprovalRequirement
from frontdesk.core.settings import Settings
from frontdesk.engine import reply_templates
from frontdesk.store import events, key_value, tickets
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction
from frontdesk.utils.markdown import format_code_block, format_code_span
from frontdesk.utils.text import truncate_items

_MAX_LISTED_CHANGES = 200

UntrustedInput = tuple[str, ...]
"""Identifies input from an author without write access to the repository."""


class _UntrustedInputState(Struct):
    """The untrusted input that a Worker has read and what approvals cover, rebuilt from a Ticket's events."""

    read_inputs: set[UntrustedInput]
    approved_inputs: set[UntrustedInput] = field(default_factory=set)
    """The inputs that had been read when a diff was shown that was then approved and pushed."""
    cleared_fingerprints: set[str] = field(default_factory=set)
    """The fingerprints of the commits that are approved or already pushed."""

    @classmethod
    def from_events(cls, tx: Transaction, ticket_id: int, mandate: Mandate) -> _UntrustedInputState:
        state = cls(_collect_untrusted_inputs(mandate))
        if mandate.pull and mandate.pull.fork:
            state.read_inputs.add(("fork",))
        inputs_by_blocked_commit: dict[str, set[UntrustedInput]] = {}
        for record in events.list_event_records(
            tx, ticket_id, (InboxMessageRead, OutcomeRecorded, ApprovalGranted, PublishQueued, CommitPushed), task=""
        ):
            match record.event:
                case InboxMessageRead(note):
                    state.read_inputs |= _collect_untrusted_inputs(note)
                case OutcomeRecorded(outcome) if any(requirement.kind == "push" for requirement in outcome.concerns):
                    inputs_by_blocked_commit[_build_fingerprint(outcome.commit)] = set(state.read_inputs)
                case ApprovalGranted(fingerprints=fingerprints):
                    state.cleared_fingerprints.update(fingerprints)
                case PublishQueued(commit) | CommitPushed(commit):
                    state.cleared_fingerprints.add(_build_fingerprint(commit))
                    state.approved_inputs |= inputs_by_blocked_commit.get(_build_fingerprint(commit), set())
        return state


def is_push_approval_required(tx: Transaction, ticket_id: int, commit: str | None = None) -> bool:
    """Return whether pushing `commit`, or a new commit if it is None, requires approval."""
    mandate = tickets.get_mandate(tx, ticket_id)
    if not mandate.is_remote:
        return False
    state = _UntrustedInputState.from_events(tx, ticket_id, mandate)
    if commit and _build_fingerprint(commit) in state.cleared_fingerprints:
        return False
    return bool(state.read_inputs - state.approved_inputs)


def block_unapproved_push(
    tx: Transaction, settings: Settings, ticket_id: int, mandate: Mandate, outcome: Outcome
) -> Outcome | None:
    """Return the Outcome to record without a push, or None if the commit of `outcome` may be pushed."""
    if not is_push_approval_required(tx, ticket_id, outcome.commit):
        key_value.put(tx, Scope.APPROVAL_DIFFS, str(ticket_id), None)
        return None
    if outcome.status == "failed":
        return outcome
    changes = outcome.proof.changes if outcome.proof else ()
    change_lines = [f"- {format_code_span(change.path)}: +{change.added} -{change.removed}" for change in changes]
    diff = key_value.get(tx, Scope.APPROVAL_DIFFS, str(ticket_id))
    details = [
        reply_templates.PUSH_NEEDS_APPROVAL.render(
            reply_templates.get_ticket_language(settings, mandate), ticket=ticket_id
        ),
        "\n".join(truncate_items(change_lines, _MAX_LISTED_CHANGES, "- ")),
        *([format_code_block(diff, "diff")] if diff else []),
    ]
    requirements = (*outcome.concerns, ApprovalRequirement("push", _build_fingerprint(outcome.commit)))
    return replace(outcome, status="blocked", details="\n\n".join(details), concerns=requirements)


def _build_fingerprint(commit: str | None) -> str:
    return f"push:{commit}"


def _collect_untrusted_inputs(message: Mandate | InboxMessage) -> set[UntrustedInput]:
    """Return the untrusted inputs in `message`.

    Each quoted text counts separately. A sender has passed the Gate, so they count once, whatever they write.
    """
    inputs: set[UntrustedInput] = {
        ("quote", quote.author.id, quote.text) for quote in message.quotes if not quote.author.trusted
    }
    if message.sender and not message.sender.trusted:
        inputs.add(("sender", message.sender.id))
    return inputs
