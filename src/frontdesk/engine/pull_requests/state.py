"""A Ticket's pull request state, and the rules for what it may push to a forge."""

from msgspec import Struct, field

from frontdesk.core.acts import Act
from frontdesk.core.events import Event
from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.events.lifecycle import ApprovalGranted, BranchRenamed, StageChanged
from frontdesk.core.events.pull_requests import (
    CiCompleted,
    CiResult,
    ExternalPushDetected,
    FixRoundStarted,
    PublishQueued,
    PublishRejected,
    PullRequestEnded,
    PullRequestPublished,
)
from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Outcome
from frontdesk.core.triggers import Thread
from frontdesk.store import events, outbox
from frontdesk.store.transaction import Transaction

_EVENT_TYPES = (
    ApprovalGranted,
    CiCompleted,
    FixRoundStarted,
    StageChanged,
    PublishQueued,
    ExternalPushDetected,
    PullRequestPublished,
    PullRequestEnded,
    BranchRenamed,
    OutcomeRecorded,
    PublishRejected,
)


class PullRequestState(Struct):
    """The commits, CI results and approvals of a Ticket's pull request, rebuilt from its events."""

    outcomes_by_commit: dict[str | None, Outcome] = field(default_factory=dict)
    """The Outcomes queued for the forge, by commit. The key of a review is None."""
    queued_commit: str | None = None
    """The desk's newest commit."""
    head_commit: str | None = None
    """The newest commit, whoever made it."""
    is_last_outcome_queued: bool = False
    is_rejected: bool = False
    """The forge refused the newest commit or its pull request."""
    is_published: bool = False
    """The Ticket's pull request is open."""
    has_ended: bool = False
    ci_results: dict[str, CiCompleted] = field(default_factory=dict)
    approved_fingerprints: set[str] = field(default_factory=set)
    fix_round_count: int = 0
    """The number of fix rounds since a person's last message."""
    _pending_publish: PublishQueued | None = None

    @classmethod
    def from_events(cls, tx: Transaction, ticket_id: int) -> PullRequestState:
        pr_state = cls()
        for record in events.list_event_records(tx, ticket_id, _EVENT_TYPES, task=""):
            pr_state.apply_event(record.event)
        return pr_state

    def apply_event(self, event: Event) -> None:
        match event:
            case PublishQueued(commit):
                self._pending_publish = event
                if commit:
                    self.queued_commit = self.head_commit = commit
                    self.is_rejected = self.has_ended = False
            case OutcomeRecorded(outcome):
                self.is_last_outcome_queued = self._pending_publish is not None
                if self._pending_publish:
                    self.outcomes_by_commit[self._pending_publish.commit] = outcome
                self._pending_publish = None
            case PublishRejected(commit):
                self.is_rejected = commit == self.queued_commit
            case ExternalPushDetected(commit):
                self.head_commit = commit
            case PullRequestPublished():
                self.is_published = True
            case BranchRenamed(taken_branch=""):
                self.is_published = self.is_rejected = False
                self.queued_commit = self.head_commit = None
                self.outcomes_by_commit = {}
            case PullRequestEnded():
                self.is_published, self.has_ended = False, True
            case CiCompleted(commit):
                self.ci_results[commit] = event
            case ApprovalGranted(fingerprints=fingerprints):
                self.approved_fingerprints.update(fingerprints)
            case FixRoundStarted():
                self.fix_round_count += 1
            case StageChanged(urgent=True):
                self.fix_round_count = 0

    def get_ci_result(self, commit: str) -> CiResult | None:
        return self.ci_results[commit].result if commit in self.ci_results else None

    @property
    def is_active(self) -> bool:
        """Whether a pull request is open or queued."""
        return self.queued_commit is not None and not self.has_ended


def enqueue_forge_acts(tx: Transaction, ticket_id: int, mandate: Mandate, *acts: Act) -> None:
    """Enqueue `acts` under the Ticket's forge ordering key, which no undeliverable reply can block."""
    assert mandate.forge
    outbox.enqueue_acts(tx, [(Thread(mandate.forge, f"ticket/{ticket_id}"), ticket_id, act) for act in acts])


def get_adopted_branch(mandate: Mandate) -> str | None:
    """Return the branch of the existing pull request that the Ticket continues, or None. A fork's is never adopted."""
    pull = mandate.pull
    return pull.branch if pull and mandate.forge and mandate.purpose == "change" and not pull.fork else None


def can_push(mandate: Mandate, outcome: Outcome) -> bool:
    """Return whether `outcome` passed the scope check and may be pushed.

    Changed tests are published as a draft, for a review to approve.
    """
    proof = outcome.proof
    if (
        outcome.commit is None
        or proof is None
        or any(requirement.kind != "test_change" for requirement in proof.concerns)
        or any(requirement.kind == "objection" for requirement in outcome.concerns)
    ):
        return False
    if outcome.status == "failed":
        return bool(proof.checks) and get_adopted_branch(mandate) is None
    return True
