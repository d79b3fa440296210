"""The attempt loop: run the agent, verify its claim, and on failure retry, escalate, then ask a person."""

from collections.abc import Sequence
from copy import replace

from msgspec import Struct

from frontdesk.core import escalation
from frontdesk.core.errors import BudgetExceededError
from frontdesk.core.events.candidates import CandidateLoaded, CandidateSelected
from frontdesk.core.events.execution import (
    AttemptEscalated,
    AttemptFailed,
    AttemptRetried,
    NoticeLogged,
)
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.events.worker import ClaimSubmitted
from frontdesk.core.outcomes import Claim, Outcome
from frontdesk.core.ports.agent import Agent, AgentRunContext
from frontdesk.core.routes import ModelError, Route
from frontdesk.core.stages import Stage, Transition
from frontdesk.core.tasks import MAX_SUMMARY_CHARACTERS
from frontdesk.execution import objections, ticket_setup
from frontdesk.execution.candidate_selection import CandidateSelector, build_candidate_outcome
from frontdesk.execution.claim_evaluation import AttemptResult, ClaimEvaluator, FailedAttempt, can_request_cleanup
from frontdesk.execution.no_change import evaluate_no_change_claim
from frontdesk.execution.parallel_candidates import ParallelResult, run_parallel_workers
from frontdesk.execution.route_feedback import record_proof_feedback
from frontdesk.execution.state import ExecutionState
from frontdesk.git.sandbox_clone import UncommittableChangeError
from frontdesk.runtime.runtime import Runtime
from frontdesk.store import feedback, inbox
from frontdesk.utils.text import truncate_text
from frontdesk.workspace.quarantine import apply_quarantine
from frontdesk.workspace.redaction import redact_claim
from frontdesk.workspace.ticket_workspace import TicketWorkspace


class AttemptLoop(Struct):
    """Runs one round of a Ticket: attempts by `agent` until there is an Outcome."""

    runtime: Runtime
    run_context: AgentRunContext
    workspace: TicketWorkspace
    agent: Agent

    @property
    def evaluator(self) -> ClaimEvaluator:
        return ClaimEvaluator(self.runtime, self.run_context, self.workspace)

    async def run(self) -> Outcome:
        """Run attempts until one succeeds, needs a person, or no retry or escalation remains."""
        journal = self.run_context.journal
        state = await self._load_state()
        if state.claim and await self._is_claim_superseded(state) and await journal.drain_inbox():
            state.claim = None
        while True:
            try:
                is_parallel = await self._is_parallel_attempt_pending(state)
                result = await (self._run_parallel_attempts(state) if is_parallel else self._run_attempt(state))
            except (ModelError, BudgetExceededError) as error:
                # After an outage the Worker can still be asked for its reply's status.
                is_outage = isinstance(error, ModelError) and error.failure.is_outage
                outcome = None if is_outage else await self._recover_undeclared_reply()
                if outcome := outcome or await self._recover_candidate(error, is_outage=is_outage):
                    return outcome
                raise
            result = await self._compare_candidates(result)
            if isinstance(result, Outcome):
                return result
            state = await self._load_state()
            if isinstance(result, AttemptRetried):
                await journal.append(*self._list_rework_events(), result)
            elif outcome := await self._find_environment_failure(result, state):
                return outcome
            elif not await self._retry_or_escalate(result, state):
                return await self._selector.select_final_outcome(result.outcome, state)
            state = await self._load_state()

    async def quarantine_if_needed(self, outcome: Outcome) -> Outcome:
        """Return `outcome`, marked as quarantined if its commit must not be pushed."""
        if outcome.commit is None or outcome.status == "ok":
            return outcome
        inspection = await self.workspace.inspect_commit(
            outcome.commit, (await self._load_state()).approved_fingerprints
        )
        return await apply_quarantine(self.run_context.journal, outcome, inspection)

    async def _is_claim_superseded(self, state: ExecutionState) -> bool:
        """Return whether the Worker must read its inbox before the stored claim is evaluated.

        An approved commit is delivered first, and unread messages then requeue the Ticket. A message that does not
        requeue it, such as an overlap warning, stays in the inbox until the Worker next runs.
        """
        ticket_id = self.run_context.journal.ticket.id
        return not state.is_approval_pending and await self.runtime.store.read(inbox.has_requeuing_message, ticket_id)

    async def _recover_undeclared_reply(self) -> Outcome | None:
        """Return the outcome for a plain-text reply whose status the Worker could not be asked for, if there is one."""
        state = await self._load_state()
        if state.undeclared_reply is None or await self.workspace.list_changed_paths():
            return None
        return evaluate_no_change_claim(state.undeclared_reply, state, has_called_tools=False).outcome

    async def _load_state(self) -> ExecutionState:
        state = ExecutionState.from_mandate(self.run_context.mandate)
        for event in await self.run_context.journal.list_events(*ExecutionState.EVENT_TYPES):
            state.apply_event(event)
        return state

    def _get_escalation_chain(self) -> Sequence[Route]:
        """Return the Routes to escalate to. There are none if the Mandate specifies a model."""
        return () if self.run_context.mandate.model else self.runtime.models.get_escalation_chain()

    def _list_rework_events(self) -> list[StageChanged]:
        return [StageChanged(Transition.REWORK)] if self.run_context.journal.ticket.stage is Stage.PROVING else []

    @property
    def _selector(self) -> CandidateSelector:
        return CandidateSelector(self.runtime, self.run_context, self.workspace)

    async def _run_attempt(self, state: ExecutionState) -> AttemptResult:
        """Evaluate the stored claim, or else the claim of a new run of the agent."""
        claim = state.claim or await self._run_agent(state)
        state = await self._load_state()
        try:
            return await self.evaluator.evaluate_claim(claim, state)
        except UncommittableChangeError as error:
            # No commit exists, so there is nothing that a person could approve.
            retry = AttemptRetried(f"{error}\nRemove the cause if the request allows it, then finish again.", (".",))
            if claim.status != "ok" or not can_request_cleanup(retry.stray_paths, state):
                raise
            return retry

    async def _is_parallel_attempt_pending(self, state: ExecutionState) -> bool:
        mandate = self.run_context.mandate
        is_requested = mandate.attempts > 1 and mandate.purpose == "change" and not self.evaluator.is_planning(state)
        events = await self.run_context.journal.list_events(CandidateSelected, ClaimSubmitted) if is_requested else ()
        # A user's own edits replace the parallel candidates.
        return is_requested and all(
            isinstance(event, ClaimSubmitted) and not event.claim.is_from_user for event in events
        )

    async def _run_parallel_attempts(self, state: ExecutionState) -> AttemptResult:
        """Run `mandate.attempts` Workers, prove each candidate, and return the result of the best."""
        journal = self.run_context.journal
        results = await run_parallel_workers(
            self.runtime, replace(self.run_context, settings=self.runtime.settings), self.agent
        )
        await journal.append(StageChanged(Transition.PROVE))
        for result in results:
            await self._prove_parallel_candidate(result)
        best = await self._selector.select_candidate(await self._load_state())
        state = await self._load_state()
        if best.proof:
            cleanup = await self.evaluator.build_cleanup_request(best.proof.commit, state)
            return cleanup or self.evaluator.evaluate_proof(await redact_claim(best.claim), best.proof, state)
        if best.claim.status == "out_of_steps" and not self._get_escalation_chain():
            return AttemptRetried("The work in the checkout is unfinished. Continue it.")
        await journal.append(StageChanged(Transition.REWORK))
        return await self._run_attempt(state)

    async def _prove_parallel_candidate(self, result: ParallelResult) -> None:
        """Commit the tree of `result` in the Ticket's checkout and prove it, unless an earlier run has done that."""
        claim, journal = result.finished.claim, self.run_context.journal
        if await self._selector.find_proof(result.task):
            return
        await self.workspace.candidate_refs.restore_tree(result.finished.commit or self.workspace.start_commit)
        await journal.append(CandidateLoaded(result.task, result.route, claim))
        state, claims_success = await self._load_state(), claim.status in ("ok", "answer")
        if claims_success:
            await self.workspace.run_formatter()
        commit = await self.evaluator.commit_changes(claim.summary, claim.subject, claim.details)
        if identical_proof := await self._selector.find_proof(result.task):
            await record_proof_feedback(self.runtime.store, journal.ticket.id, result.route, identical_proof, None)
        elif commit and claims_success:
            await self.evaluator.prove_commit(claim, commit, state)
        elif claim.status in ("failed", "circling") and not result.error:
            await self._record_feedback("setback", correct=False)

    async def _compare_candidates(self, result: AttemptResult) -> AttemptResult:
        """Return the result of the best candidate if `result` is a success with rivals, or worse than a proved one."""
        if isinstance(result, AttemptRetried):
            return result
        history = await self._selector.load_history()
        candidates = history.eligible_candidates
        if isinstance(result, Outcome) and result.status == "ok" and result.proof:
            has_rival = len(candidates) > 1
        else:
            has_rival = any(candidate.is_proved for candidate in candidates)
        if not (has_rival and candidates):
            return result
        best = await self._selector.select_candidate(await self._load_state())
        assert best.proof
        return self.evaluator.evaluate_proof(await redact_claim(best.claim), best.proof, await self._load_state())

    async def _recover_candidate(self, error: ModelError | BudgetExceededError, *, is_outage: bool) -> Outcome | None:
        """Return the outcome of the best candidate after `error` ended an attempt, if one can end the round."""
        history = await self._selector.load_history()
        # An outage only pauses the Ticket, so an unproved candidate can still be improved.
        has_proved = any(candidate.is_proved for candidate in history.eligible_candidates)
        if not (has_proved if is_outage else history.has_fallback):
            return None
        await self.run_context.journal.append(NoticeLogged(str(error), warning=True))
        await self.evaluator.commit_changes("Unfinished work")
        return await build_candidate_outcome(await self._selector.select_candidate(await self._load_state()))

    async def _run_agent(self, state: ExecutionState) -> Claim:
        max_level = max(state.escalation_level, len(self._get_escalation_chain()))
        run_context = replace(
            self.run_context,
            settings=self.runtime.settings,
            route=state.route or self.run_context.route,
            escalation_threshold=escalation.get_escalation_threshold(state.escalation_level, max_level),
            is_planning=self.evaluator.is_planning(state),
        )
        return await self.agent(run_context)

    async def _record_feedback(self, origin: feedback.FeedbackOrigin, *, correct: bool) -> None:
        ticket = self.run_context.journal.ticket
        if ticket.route:
            await self.runtime.store.write(
                feedback.record_feedback, ticket.route, "coding", correct, ticket_id=ticket.id, origin=origin
            )

    async def _find_environment_failure(self, attempt: FailedAttempt, state: ExecutionState) -> Outcome | None:
        """Return the outcome that replaces an escalation if the tests lack something that no model can provide."""
        # A failed Proof has examined that already.
        if attempt.kind == "proof_failed" or state.escalation_level >= len(self._get_escalation_chain()):
            return None
        if not (message := await self.workspace.find_missing_prerequisite()):
            return None
        try:
            await ticket_setup.repair_commands(self.runtime, self.run_context, self.workspace)
        except ticket_setup.CommandsChangedError:
            await self.run_context.journal.append(AttemptRetried("The tests could not run before. Now they can."))
            raise
        summary = truncate_text(message, MAX_SUMMARY_CHARACTERS)
        return Outcome("failed", summary, attempt.feedback, attempt.outcome.commit)

    async def _retry_or_escalate(self, attempt: FailedAttempt, state: ExecutionState) -> bool:
        """Record the failed `attempt` and prepare the next one. Return False if a person must be asked instead."""
        journal, routes = self.run_context.journal, self._get_escalation_chain()
        action = escalation.choose_failure_action(attempt.kind, state.retry_count, state.escalation_level, len(routes))
        await journal.append(AttemptFailed(attempt.kind, len(routes), action))
        if attempt.kind != "proof_failed":
            # The attempt never reached a Proof, which would have recorded feedback for the model.
            await self._record_feedback("setback", correct=False)
        if action == "ask":
            return False
        stage_events = self._list_rework_events()
        if action == "retry":
            await journal.append(*stage_events, AttemptRetried(attempt.feedback))
            return True
        # The next Route needs the whole test that it must pass.
        has_test = objections.list_blocking_tests(attempt.outcome.proof)
        handoff_text = attempt.feedback if has_test else truncate_text(attempt.feedback, 3000)
        if attempt.outcome.commit:
            handoff_text += (
                f"\nIts changes are still in the checkout: see `git diff {self.workspace.base_commit[:12]}`."
            )
        await journal.append(
            *stage_events, AttemptEscalated(routes[state.escalation_level], state.escalation_level + 1, handoff_text)
        )
        return True
