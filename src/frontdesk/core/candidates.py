"""The candidates of a request: every commit that an attempt produced, and their ranking by Proof."""

from collections.abc import Iterable, Sequence
from typing import Self

from msgspec import Struct, field

from frontdesk.core.events import Event
from frontdesk.core.events.candidates import CandidateLoaded, CandidateSelected
from frontdesk.core.events.execution import ChangesCommitted, Invalidated, OutcomeRecorded, ProofRecorded, RouteSelected
from frontdesk.core.events.worker import ClaimSubmitted, InboxMessageRead
from frontdesk.core.outcomes import Claim
from frontdesk.core.proofs import Proof, SubmittedTest
from frontdesk.core.routes import Route

_RANKED_STATES = (
    # The check passes.
    "proved", "unverified", "needs_approval", "objected",
    # The check does not pass.
    "cannot_run", "failed",
    # There is no Proof, and the claim's status decides.
    "claim blocked", "claim answer", "claim out_of_steps", "claim ok",
)  # fmt: skip


class Candidate(Struct):
    """The result of one attempt at a request."""

    number: int
    route: Route | None
    claim: Claim
    commit: str | None = None
    """None if a parallel Worker changed nothing."""
    proof: Proof | None = None
    task: str = ""
    """The Task of a parallel Worker. Empty for the Ticket's own Worker."""
    is_eligible: bool = True
    """Whether it may be selected: no outcome, invalidation or new instruction has followed it or its Proof."""

    @property
    def submitted_tests(self) -> tuple[SubmittedTest, ...]:
        return self.proof.verifier.tests if self.proof and self.proof.verifier else ()

    @property
    def failed_test_count(self) -> int:
        """The number of submitted tests that fail on `commit`."""
        return sum(test.status == "upheld" for test in self.submitted_tests)

    @property
    def is_proved(self) -> bool:
        return self.proof is not None and self.proof.verdict == "proved"

    @property
    def is_accepted(self) -> bool:
        """Whether its Proof allows an `ok` outcome."""
        return self.proof is not None and self.proof.verdict in ("proved", "unverified")

    @property
    def is_objected(self) -> bool:
        """Whether its check passes, and only a submitted test fails its Proof."""
        return any(test.is_blocking for test in self.submitted_tests)


class CandidateHistory(Struct):
    """The candidates of a Ticket's latest request, rebuilt from the events of its own Worker."""

    EVENT_TYPES = (
        CandidateLoaded,
        CandidateSelected,
        ChangesCommitted,
        ClaimSubmitted,
        InboxMessageRead,
        Invalidated,
        OutcomeRecorded,
        ProofRecorded,
        RouteSelected,
    )

    candidates: list[Candidate] = field(default_factory=list)
    _route: Route | None = None
    _claim: Claim | None = None
    _loaded: Candidate | None = None
    """The parallel candidate whose tree is in the checkout."""
    _is_delivered: bool = False

    @classmethod
    def from_events(cls, events: Iterable[Event]) -> Self:
        history = cls()
        for event in events:
            history.apply_event(event)
        return history

    @property
    def eligible_candidates(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.is_eligible]

    @property
    def has_fallback(self) -> bool:
        """Whether an eligible candidate can end the round if its Worker cannot continue."""
        candidates = self.eligible_candidates
        # After an unverified commit, a failing Proof may come from a new test that refutes it.
        last_checked = [candidate for candidate in candidates if candidate.proof][-1:]
        return any(candidate.is_proved or candidate.is_objected for candidate in candidates) or any(
            candidate.is_accepted for candidate in last_checked
        )

    @property
    def is_selection_pending(self) -> bool:
        """Whether parallel candidates were loaded and none has been selected since."""
        return self._loaded is not None

    def apply_event(self, event: Event) -> None:
        """Update the candidates with `event`. Types outside `EVENT_TYPES` are ignored."""
        match event:
            case RouteSelected(route):
                self._route, self._claim = route, None
            case ClaimSubmitted(claim):
                self._claim = claim
                if claim.is_from_user:
                    self._loaded = self._route = None
                    self._revoke_eligibility()
            case CandidateLoaded(task, route, claim):
                loaded = next((other for other in self.candidates if other.task == task), None)
                self._loaded = loaded = loaded or self._add_candidate(route, claim)
                loaded.task, loaded.claim, loaded.commit, loaded.proof = task, claim, None, None
                loaded.is_eligible = True
            case CandidateSelected(route=selected_route):
                self._loaded, self._route = None, selected_route
            case ChangesCommitted(commit):
                self._apply_commit(commit)
            case ProofRecorded(proof):
                for candidate in self.candidates:
                    if candidate.commit == proof.commit:
                        candidate.proof, candidate.is_eligible = proof, True
            case InboxMessageRead(message) if message.kind == "desk":
                pass
            case InboxMessageRead() | Invalidated() | OutcomeRecorded():
                self._revoke_eligibility()
                self._is_delivered |= isinstance(event, OutcomeRecorded) and event.outcome.status == "ok"

    def _revoke_eligibility(self) -> None:
        for candidate in self.candidates:
            candidate.is_eligible = False

    def _apply_commit(self, commit: str) -> None:
        same_commit = [candidate for candidate in self.candidates if candidate.commit == commit]
        if self._loaded:
            self._loaded.commit = commit
            self._loaded.proof = next((other.proof for other in same_commit if other.is_eligible), None)
            return
        if not same_commit:
            claim = self._claim or Claim("out_of_steps", "Unfinished work")
            self._add_candidate(self._route, claim).commit = commit
        for candidate in same_commit:
            # A later claim about a commit that has a Proof is a dispute or a confirmation, and does not describe it.
            if self._claim and candidate.proof is None:
                candidate.route, candidate.claim = self._route, self._claim

    def _add_candidate(self, route: Route | None, claim: Claim) -> Candidate:
        if self._is_delivered:
            self.candidates, self._is_delivered = [], False
        self.candidates.append(Candidate(len(self.candidates) + 1, route, claim))
        return self.candidates[-1]


def select_best_candidate(candidates: Sequence[Candidate]) -> Candidate:
    """Return the candidate with the best verdict, then the fewest failing submitted tests, then the best evidence.

    Remaining ties go to the Verifier's higher confidence, and then to the later candidate.
    """
    return min(candidates, key=_get_rank)


def _get_rank(candidate: Candidate) -> tuple[int, ...]:
    proof, report = candidate.proof, candidate.proof and candidate.proof.verifier
    state = "objected" if candidate.is_objected else proof.verdict if proof else f"claim {candidate.claim.status}"
    return (
        _RANKED_STATES.index(state) if state in _RANKED_STATES else len(_RANKED_STATES),
        len(report.blocking_tests) if report else 0,
        candidate.failed_test_count,
        not (proof and proof.demonstrating_tests),
        not (report and report.status == "reported"),
        -(report.confidence or 0) if report else 0,
        candidate.commit is None,
        -candidate.number,
    )
