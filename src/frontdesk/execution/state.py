"""A Ticket's execution state, rebuilt from its events so that a restart resumes at the same point."""

from typing import Self

from msgspec import Struct, field

from frontdesk.core.events import Event
from frontdesk.core.events.execution import (
    AttemptEscalated,
    AttemptRetried,
    Invalidated,
    OutcomeRecorded,
    ProofRecorded,
)
from frontdesk.core.events.lifecycle import ApprovalGranted
from frontdesk.core.events.worker import ClaimSubmitted, InboxMessageRead
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.objections import FINGERPRINT_PREFIX, ProposedTest
from frontdesk.core.outcomes import Claim, Outcome
from frontdesk.core.proofs import Proof
from frontdesk.core.routes import Route

PLAN_FINGERPRINT = "plan"
"""The fingerprint of a Ticket's plan. After one approval, the Worker may edit in all later rounds."""


class ExecutionState(Struct):
    """The current claim, retry count, escalation level and approvals of a Ticket."""

    EVENT_TYPES = (
        ApprovalGranted,
        ClaimSubmitted,
        AttemptEscalated,
        InboxMessageRead,
        Invalidated,
        ProofRecorded,
        AttemptRetried,
        OutcomeRecorded,
    )

    claim: Claim | None = None
    """The claim that has not been evaluated yet."""
    escalation_level: int = 0
    route: Route | None = None
    retry_count: int = 0
    stray_paths: set[str] = field(default_factory=set)
    """The paths that the Worker has been asked to clean up."""
    cleanup_count: int = 0
    """The number of cleanup requests in this round."""
    approved_fingerprints: set[str] = field(default_factory=set)
    proof: Proof | None = None
    delivered_commit: str | None = None
    """The commit of the last outcome that was ok. It distinguishes delivered work from new work."""
    outcome: Outcome | None = None
    """The outcome of the last round."""
    has_open_request: bool = True
    """A request, follow-up or review has arrived, and no outcome has been ok since."""
    requires_change: bool = False
    """The open request needs a change, so an answer cannot end it: the Router said so, CI failed, or an earlier
    attempt at a change did not succeed."""
    expects_change: bool = False
    """The open request probably needs a change, so only a declared answer can end it."""
    has_attempted_change: bool = False
    """In this round, the Worker claimed a change or gave up."""
    upheld_tests: list[ProposedTest] = field(default_factory=list)
    """The Verifier's tests that were upheld against any commit of the current request."""
    has_received_findings: bool = False
    """The Worker has been shown open findings for the current request."""
    was_asked_for_test: bool = False
    """The Worker has been asked for a test that demonstrates the current request."""
    is_advice_pending: bool = False
    """Open findings or a request for a test are the Worker's only input since the last Proof."""
    proof_claim: Claim | None = None
    """The last claim of success that reached a Proof."""
    accepted_claim: Claim | None = None
    """The claim behind the last `ok` outcome, until the Worker receives another inbox message."""
    undeclared_reply: Claim | None = None
    """The plain-text reply whose status the Worker has been asked to declare."""
    is_approval_pending: bool = False
    """An approval was granted after the last outcome."""
    is_change_rejected: bool = False
    """A person answered a request to approve a change with a message, and has approved nothing since."""

    @classmethod
    def from_mandate(cls, mandate: Mandate) -> Self:
        """Return the state before the first round of the Ticket that `mandate` opened."""
        has_change_options = bool(mandate.check or mandate.plan_first) or mandate.paths != ("**",)
        return cls(requires_change=mandate.requires_change, expects_change=has_change_options)

    @property
    def needs_new_commit(self) -> bool:
        """Whether the delivered commit cannot satisfy the current claim."""
        claims_change = self.claim is not None and self.claim.status == "ok"
        return self.requires_change or (self.has_open_request and claims_change)

    def apply_event(self, event: Event) -> None:
        """Update the state with `event`. Types outside `EVENT_TYPES` are ignored."""
        match event:
            case ClaimSubmitted(claim):
                self.claim = claim
                self.has_attempted_change |= claim.status in ("ok", "failed")
            case InboxMessageRead(message):
                self._apply_inbox_message(message)
            case AttemptRetried(requests_declaration=True):
                self.claim, self.undeclared_reply = None, self.claim
            case AttemptRetried(requests_test=True):
                self.claim, self.was_asked_for_test, self.is_advice_pending = None, True, True
            case AttemptRetried(is_advisory=True):
                self.claim, self.has_received_findings, self.is_advice_pending = None, True, True
            case AttemptRetried(stray_paths=stray_paths) if stray_paths:
                self.claim, self.cleanup_count = None, self.cleanup_count + 1
                self.stray_paths.update(stray_paths)
            case AttemptRetried():
                self.claim, self.undeclared_reply, self.retry_count = None, None, self.retry_count + 1
            case AttemptEscalated(route, level):
                self.claim, self.route, self.escalation_level, self.retry_count = None, route, level, 0
                self.undeclared_reply = None
            case ApprovalGranted(fingerprints=fingerprints):
                self.approved_fingerprints.update(fingerprints)
                self.is_approval_pending, self.is_change_rejected = True, False
                if any(fingerprint.startswith(FINGERPRINT_PREFIX) for fingerprint in fingerprints):
                    self.claim = self.proof_claim
            case ProofRecorded(proof):
                # A Worker that tried a change interpreted the request as requiring one.
                self.proof, self.requires_change = proof, self.has_open_request
                self._record_upheld_tests(proof)
                self.is_advice_pending = False
                if self.claim and self.claim.status in ("ok", "answer"):
                    self.proof_claim = self.claim
            case Invalidated():
                self.claim, self.delivered_commit = self.claim or self.accepted_claim, None
            case OutcomeRecorded(outcome):
                self._apply_outcome(outcome)

    def _record_upheld_tests(self, proof: Proof) -> None:
        results = proof.verifier.tests if proof.verifier else ()
        tests = (ProposedTest.from_result(result) for result in results if result.status == "upheld")
        self.upheld_tests = list(dict.fromkeys([*self.upheld_tests, *tests]))

    def _apply_inbox_message(self, message: InboxMessage) -> None:
        if message.kind in ("person", "review") and not self.has_open_request:
            # A new request may change the behavior that the tests of the delivered one assert.
            self.upheld_tests, self.has_received_findings, self.was_asked_for_test = [], False, False
        self.claim = self.accepted_claim = None
        if message.kind != "desk":
            self.undeclared_reply, self.is_advice_pending = None, False
        self.has_open_request |= message.kind in ("person", "review", "bot", "ci")
        self.requires_change |= message.kind == "ci"
        if message.kind in ("person", "review") and self.outcome and not self.is_approval_pending:
            self.is_change_rejected |= any(requirement.kind != "plan" for requirement in self.outcome.concerns)

    def _apply_outcome(self, outcome: Outcome) -> None:
        is_ok = outcome.status == "ok"
        self.cleanup_count, self.undeclared_reply, self.is_approval_pending = 0, None, False
        self.has_open_request &= not (is_ok or outcome.is_reverted)
        self.is_change_rejected &= self.has_open_request
        self.requires_change = self.has_open_request and (self.requires_change or self.has_attempted_change)
        self.expects_change = self.has_open_request and (self.expects_change or outcome.status == "blocked")
        self.outcome, self.retry_count, self.has_attempted_change = outcome, 0, False
        if is_ok:
            self.accepted_claim = self.claim
            self.delivered_commit = outcome.commit or self.delivered_commit
        # A blocked claim of success is kept, so that it is evaluated again without a model call.
        if is_ok or outcome.is_reverted or not (self.claim and self.claim.status in ("ok", "answer")):
            self.claim = None
