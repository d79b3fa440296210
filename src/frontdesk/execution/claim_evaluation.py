"""Commits and proves the work behind one claim, and decides the result of that attempt."""

from collections.abc import Sequence

from msgspec import Struct

from frontdesk.core import escalation
from frontdesk.core.events.execution import (
    AttemptRetried,
    ChangesCommitted,
    ProofRecorded,
)
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.events.worker import ToolCompleted
from frontdesk.core.outcomes import Claim, Outcome
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.proofs import ApprovalRequirement, Proof
from frontdesk.core.stages import Transition
from frontdesk.core.tasks import MAX_SUMMARY_CHARACTERS
from frontdesk.execution import objections, ticket_setup
from frontdesk.execution.no_change import evaluate_no_change_claim
from frontdesk.execution.outages import check_disk_space
from frontdesk.execution.route_feedback import record_proof_feedback
from frontdesk.execution.state import PLAN_FINGERPRINT, ExecutionState
from frontdesk.git.command import format_name_list
from frontdesk.runtime.runtime import Runtime
from frontdesk.utils.text import truncate_text
from frontdesk.workspace.redaction import redact_claim
from frontdesk.workspace.ticket_workspace import TicketWorkspace

_MAX_CLEANUP_REQUESTS = 3
_REVERTED_SUMMARY = "The rejected change was reverted, and no change is left to deliver."
_NESTED_REPOSITORY_FEEDBACK = (
    "You made a nested git repository in {}. Its files are committed as ordinary files, without its history. "
    "Delete its .git, or the whole directory if the request does not need it, then finish again."
)
_CLEAN_CHECKOUT_HINT = (
    " It ran in a clean checkout, without your ignored files or anything that you installed or started."
)
_FAILURE_KIND_BY_CLAIM_STATUS: frozendict[str, escalation.AttemptFailureKind] = frozendict(
    failed="gave_up", circling="circling", out_of_steps="share_spent"
)


class FailedAttempt(Struct, frozen=True):
    """An attempt that failed, with the `feedback` for the next one."""

    kind: escalation.AttemptFailureKind
    feedback: str
    outcome: Outcome
    """The Ticket's outcome if no retry or escalation remains."""


AttemptResult = Outcome | FailedAttempt | AttemptRetried


class ClaimEvaluator(Struct, frozen=True):
    """Turns a Worker's claim into an Outcome, a failed attempt or a request to the Worker."""

    runtime: Runtime
    run_context: AgentRunContext
    workspace: TicketWorkspace

    async def commit_changes(self, summary: str, subject: str = "", details: str = "") -> str | None:
        """Commit the working tree and return the commit id, or None if nothing changed.

        Reverting pushed work counts as a change.
        """
        ticket = self.run_context.journal.ticket
        commit = await self.workspace.commit_with_summary(summary, subject, details)
        if commit == self.workspace.start_commit:
            return None
        changes = tuple(await self.workspace.list_changes(commit))
        if not (changes or ticket.pushed):
            return None
        await self.workspace.candidate_refs.keep_commit(commit)
        await self.run_context.journal.append(ChangesCommitted(commit, self.workspace.base_commit, changes))
        return commit

    def is_planning(self, state: ExecutionState) -> bool:
        requires_plan = self.run_context.mandate.plan_first or self.workspace.repo_settings.plan_first
        return requires_plan and PLAN_FINGERPRINT not in state.approved_fingerprints

    async def evaluate_claim(self, claim: Claim, state: ExecutionState) -> AttemptResult:
        """Commit and verify the work behind `claim`. AttemptRetried asks for a cleanup or a declaration."""
        claims_success = claim.status in ("ok", "answer", "plan")
        if claims_success and self.run_context.mandate.purpose == "review":
            return Outcome("ok", claim.summary, claim.details)
        if claims_success and self.is_planning(state):
            return Outcome(
                "blocked", claim.summary, claim.details, concerns=(ApprovalRequirement("plan", PLAN_FINGERPRINT),)
            )
        if claims_success:
            await self.run_context.journal.append(StageChanged(Transition.PROVE))
            await self.workspace.run_formatter()
            await self.workspace.update_lock_files(state.approved_fingerprints)
        commit = await self.commit_changes(claim.summary, claim.subject, claim.details)
        if commit and commit != state.delivered_commit:
            # The claim's text becomes the title and description of the pull request.
            claim = await redact_claim(claim)
        if not claims_success and state.proof and state.proof.commit == commit:
            if objections.list_blocking_tests(state.proof):
                return _build_dispute(claim, state.proof)
            if original_claim := objections.find_claim_before_findings(state):
                return await self.evaluate_claim(original_claim, state)
        elif state.proof and state.proof.commit == commit:
            # A reply to open findings that changes nothing does not describe the commit.
            claim = objections.find_claim_before_findings(state) or claim
        if claim.status == "blocked":
            return Outcome("blocked", claim.summary, claim.details, commit)
        if not claims_success:
            failure_text = f"{claim.summary}\n{claim.details}".strip()
            return FailedAttempt(
                _FAILURE_KIND_BY_CLAIM_STATUS[claim.status],
                failure_text,
                Outcome("failed", claim.summary, claim.details, commit),
            )
        if state.is_change_rejected and not state.delivered_commit and not await self._has_changes(commit):
            return Outcome("blocked", _REVERTED_SUMMARY, claim.details or claim.summary, commit, is_reverted=True)
        # After a rejection, returning to the delivered commit is the change that was asked for.
        is_unchanged = commit == state.delivered_commit and not state.is_change_rejected
        if commit is None or (is_unchanged and not self._is_push_retry_needed(state)):
            has_called_tools = bool(await self.run_context.journal.list_events(ToolCompleted))
            outcome, reminder, requests_declaration = evaluate_no_change_claim(
                claim, state, has_called_tools=has_called_tools
            )
            if requests_declaration:
                return AttemptRetried(reminder, requests_declaration=True)
            return FailedAttempt("proof_failed", reminder, outcome) if reminder else outcome
        return await self.build_cleanup_request(commit, state) or await self.prove_commit(claim, commit, state)

    async def build_cleanup_request(self, commit: str, state: ExecutionState) -> AttemptRetried | None:
        if (nested := self.workspace.nested_repositories) and can_request_cleanup(nested, state):
            return AttemptRetried(_NESTED_REPOSITORY_FEEDBACK.format(format_name_list(nested, 20)), nested)
        inspection = await self.workspace.inspect_commit(commit, state.approved_fingerprints)
        stray_paths = tuple(requirement.path for requirement in inspection.requirements)
        return AttemptRetried(inspection.feedback, stray_paths) if can_request_cleanup(stray_paths, state) else None

    async def _has_changes(self, commit: str | None) -> bool:
        return commit is not None and bool(await self.workspace.list_changes(commit))

    def _is_push_retry_needed(self, state: ExecutionState) -> bool:
        """Return whether the delivered commit's push was rejected, so that a new outcome must contain it again.

        With a forge, the pull request rules retry the push instead.
        """
        has_failed = state.outcome is not None and state.outcome.status != "ok"
        is_pushed = self.run_context.journal.ticket.pushed == state.delivered_commit
        return has_failed and not (is_pushed or state.needs_new_commit or self.run_context.mandate.forge)

    async def prove_commit(self, claim: Claim, commit: str, state: ExecutionState) -> AttemptResult:
        """Run the checks and the Verifier on `commit`, and record the Proof."""
        await ticket_setup.prepare_commands(self.runtime, self.run_context, self.workspace)
        proof = await self.workspace.prove_commit(commit, state.approved_fingerprints)
        # On a full disk, tests fail on the commit or on the base regardless of the change.
        check_disk_space(self.runtime.home, proof.feedback)
        if ticket_setup.suggests_broken_commands(proof):
            await ticket_setup.repair_commands(self.runtime, self.run_context, self.workspace)
        proof = await objections.apply_verifier(self.run_context, self.workspace, proof, state)
        await self.run_context.journal.append(ProofRecorded(proof))
        if not claim.is_from_user:
            ticket = self.run_context.journal.ticket
            await record_proof_feedback(self.runtime.store, ticket.id, ticket.route, proof, state.proof)
        return self.evaluate_proof(claim, proof, state)

    def evaluate_proof(self, claim: Claim, proof: Proof, state: ExecutionState) -> AttemptResult:
        """Return the result of the attempt that ended with `claim` and `proof`."""
        commit = proof.commit
        if objections.list_blocking_tests(proof):
            return FailedAttempt(
                "proof_failed", objections.build_objection_feedback(proof), objections.build_blocked_outcome(proof)
            )
        if advisory_retry := objections.build_advisory_retry(proof, state, self.run_context.journal.ticket):
            return advisory_retry
        if proof.verdict in ("proved", "unverified"):
            return Outcome("ok", claim.summary, claim.details, commit, proof)
        if proof.verdict == "needs_approval":
            return Outcome("blocked", claim.summary, claim.details, commit, proof, proof.concerns)
        failed_outcome = Outcome(
            "failed", truncate_text(proof.reason, MAX_SUMMARY_CHARACTERS), proof.feedback, commit, proof
        )
        if proof.verdict == "cannot_run":
            return failed_outcome
        checkout_hint = _CLEAN_CHECKOUT_HINT if proof.checks else ""
        return FailedAttempt("proof_failed", f"{proof.reason}{checkout_hint}\n{proof.feedback}".strip(), failed_outcome)


def _build_dispute(claim: Claim, proof: Proof) -> FailedAttempt:
    """Return the attempt of a Worker that gave up with `claim`, without changing the commit that `proof` objects to."""
    return FailedAttempt(
        _FAILURE_KIND_BY_CLAIM_STATUS.get(claim.status, "gave_up"),
        objections.build_objection_feedback(proof),
        objections.build_blocked_outcome(proof, f"{claim.summary}\n{claim.details}".strip()),
    )


def can_request_cleanup(stray_paths: Sequence[str], state: ExecutionState) -> bool:
    """Return whether the Worker may be asked to clean up `stray_paths`.

    Each path is reported once, and the limit stops a Worker that keeps creating new ones.
    """
    return state.cleanup_count < _MAX_CLEANUP_REQUESTS and not state.stray_paths.issuperset(stray_paths)
