"""Compares a request's candidates under all submitted tests, and makes the best one the Ticket's work."""

from collections.abc import Sequence, Set
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.candidates import Candidate, CandidateHistory, select_best_candidate
from frontdesk.core.events import Event
from frontdesk.core.events.candidates import CandidateSelected
from frontdesk.core.events.execution import ChangesCommitted, ProofRecorded
from frontdesk.core.events.worker import ClaimSubmitted, InboxMessageRead
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.objections import ProposedTest
from frontdesk.core.outcomes import Outcome
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.proofs import Proof
from frontdesk.core.verdicts import decide_verdict
from frontdesk.execution.objections import build_blocked_outcome, format_tests
from frontdesk.execution.route_feedback import record_proof_feedback
from frontdesk.execution.state import ExecutionState
from frontdesk.execution.verification import VerificationTarget, evaluate_tests
from frontdesk.runtime.runtime import Runtime
from frontdesk.workspace.redaction import redact_claim
from frontdesk.workspace.ticket_workspace import TicketWorkspace

_RESTORED_MESSAGE = (
    "The checkout now holds the best of {count} candidates for this request, whoever wrote it. See `git diff {base}`."
)


class CandidateSelector(Struct, frozen=True):
    """Selects among the eligible candidates of the Ticket in `run_context`."""

    runtime: Runtime
    run_context: AgentRunContext
    workspace: TicketWorkspace

    async def load_history(self) -> CandidateHistory:
        return CandidateHistory.from_events(await self.run_context.journal.list_events(*CandidateHistory.EVENT_TYPES))

    async def find_proof(self, task: str) -> Proof | None:
        """Return the Proof of the parallel candidate `task`, if it has one and is eligible."""
        candidates = (await self.load_history()).eligible_candidates
        return next((candidate.proof for candidate in candidates if candidate.task == task), None)

    async def select_final_outcome(self, last_outcome: Outcome, state: ExecutionState) -> Outcome:
        """Return the outcome when no attempt remains: `last_outcome`, unless a candidate is better than its commit."""
        candidates = (await self.load_history()).eligible_candidates
        if not any(candidate.is_objected for candidate in candidates):
            return last_outcome
        if [candidate.proof for candidate in candidates] == [last_outcome.proof]:
            return last_outcome
        best = await self.select_candidate(state)
        # `last_outcome` also has the Worker's dispute.
        return last_outcome if best.proof == last_outcome.proof else await build_candidate_outcome(best)

    async def select_candidate(self, state: ExecutionState) -> Candidate:
        """Return the best candidate, after restoring its commit and logging its claim and Proof as the latest."""
        history, workspace = await self.load_history(), self.workspace
        candidates = history.eligible_candidates
        updated_proofs = await self._run_missing_tests(candidates, state.approved_fingerprints)
        best = select_best_candidate(candidates)
        is_restored = history.is_selection_pending or best.commit != workspace.checkout_refs.head_commit
        if not (is_restored or updated_proofs) and state.claim == best.claim:
            return best
        events: list[Event] = [ProofRecorded(proof) for proof in updated_proofs if proof.commit != best.commit]
        if is_restored and best.commit:
            await workspace.candidate_refs.restore_commit(best.commit)
            text = _RESTORED_MESSAGE.format(count=len(candidates), base=workspace.base_commit[:12])
            events.append(InboxMessageRead(InboxMessage("desk", text)))
        elif is_restored:
            await workspace.candidate_refs.restore_tree(workspace.start_commit)
        events += [ClaimSubmitted(best.claim), CandidateSelected(best.number, len(candidates), best.route)]
        if best.commit:
            changes = tuple(await workspace.list_changes(best.commit))
            events.append(ChangesCommitted(best.commit, workspace.base_commit, changes))
        await self.run_context.journal.append(*events, *([ProofRecorded(best.proof)] if best.proof else []))
        return best

    async def _run_missing_tests(self, candidates: Sequence[Candidate], waived: Set[str]) -> list[Proof]:
        """Run each submitted test on the `candidates` that lack its result. Update and return their Proofs."""
        tests = dict.fromkeys(
            ProposedTest.from_result(result)
            for candidate in candidates
            for result in candidate.submitted_tests
            if result.status != "rejected"
        )
        updated_proofs: dict[str, Proof] = {}
        for candidate in candidates:
            proof = candidate.proof
            if not (proof and proof.verifier and (candidate.is_accepted or candidate.is_objected)):
                continue
            known_tests = set(map(ProposedTest.from_result, proof.verifier.tests))
            missing_tests = [test for test in tests if test not in known_tests]
            if not missing_tests:
                continue
            if proof.commit not in updated_proofs:
                target = VerificationTarget(proof.base, proof.commit, proof.checks)
                results = await evaluate_tests(self.run_context, self.workspace, target, missing_tests, waived)
                report = replace(proof.verifier, tests=(*proof.verifier.tests, *results))
                updated = decide_verdict(proof, report)
                feedback = format_tests(report.blocking_tests) or updated.feedback
                updated_proofs[proof.commit] = replace(updated, feedback=feedback)
            candidate.proof = updated_proofs[proof.commit]
            ticket_id = self.run_context.journal.ticket.id
            await record_proof_feedback(self.runtime.store, ticket_id, candidate.route, candidate.proof, proof)
        return list(updated_proofs.values())


async def build_candidate_outcome(candidate: Candidate) -> Outcome:
    """Return the outcome of a round that ends on `candidate`, whose check passes, with no further attempt."""
    proof = candidate.proof
    assert proof
    if candidate.is_objected:
        return build_blocked_outcome(proof)
    claim = await redact_claim(candidate.claim)
    status: Literal["ok", "blocked"] = "ok" if candidate.is_accepted else "blocked"
    return Outcome(status, claim.summary, claim.details, proof.commit, proof, proof.concerns)
