"""Runs the Verifier on a base, a commit and a request, and evaluates its tests. Independent of the attempt loop."""

import asyncio
from collections.abc import Sequence, Set
from copy import replace

from msgspec import Struct

from frontdesk.core.errors import BudgetExceededError, InfrastructureError, UsageError
from frontdesk.core.events.execution import ModelCalled, NoticeLogged, OutcomeRecorded
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.objections import ProposedTest
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.proofs import CheckRun, SubmittedTest, UncoveredLines, VerifierReport
from frontdesk.core.routes import ModelError, Route
from frontdesk.core.settings.repos import CI_CHECK
from frontdesk.worker.tools.review import ProposedFinding, SubmitFindings
from frontdesk.worker.verifier import prompts
from frontdesk.worker.verifier.agent import VerifierAssignment, run_verifier
from frontdesk.workspace.ticket_workspace import TicketWorkspace

_MAX_DIFF_CHARACTERS = 60_000
_MAX_TIME_BUDGET_FRACTION = 1 / 16
_MAX_CHECK_TIME_MULTIPLE = 10


class VerificationTarget(Struct, frozen=True):
    """A commit in the Ticket's mirror, and what the checks showed about it."""

    base: str
    commit: str
    checks: Sequence[CheckRun] = ()
    uncovered_lines: Sequence[UncoveredLines] = ()

    @property
    def check_seconds(self) -> float:
        return sum(check.seconds for check in self.checks)


async def evaluate_tests(
    run_context: AgentRunContext,
    workspace: TicketWorkspace,
    target: VerificationTarget,
    tests: Sequence[ProposedTest],
    waived_fingerprints: Set[str] = frozenset(),
) -> tuple[SubmittedTest, ...]:
    """Return the results on `target` of `tests`, which were submitted for another commit. No model is called."""
    evaluator = workspace.create_objection_evaluator(
        target.base, target.commit, await _load_request_text(run_context), target.check_seconds, waived_fingerprints
    )
    return tuple([await evaluator.evaluate_test(test, allow_overwrite=True) for test in tests])


async def verify_commit(
    run_context: AgentRunContext,
    workspace: TicketWorkspace,
    target: VerificationTarget,
    earlier_tests: Sequence[ProposedTest] = (),
    waived_fingerprints: Set[str] = frozenset(),
    *,
    route: Route | None = None,
) -> VerifierReport:
    """Return the Verifier's report on `target`, for the request in `run_context`.

    `earlier_tests` were upheld against other commits of the request. They run first, and if one still blocks, no model
    is called. A Verifier that cannot run gives a report with the status `unavailable`, and no exception.
    `route` overrides the `verify` role.
    """
    journal = run_context.journal
    evaluator = workspace.create_objection_evaluator(
        target.base, target.commit, await _load_request_text(run_context), target.check_seconds, waived_fingerprints
    )

    async def evaluate_test(test: ProposedTest) -> SubmittedTest:
        was_upheld = test in earlier_tests
        return await evaluator.evaluate_test(test, allow_overwrite=was_upheld, was_upheld=was_upheld)

    earlier_results = tuple([await evaluate_test(test) for test in earlier_tests])
    if any(result.is_blocking for result in earlier_results):
        return VerifierReport(status="reported", tests=earlier_results)

    diff = await workspace.get_patch(target.base, target.commit, _MAX_DIFF_CHARACTERS)
    prompt = prompts.build_review_prompt(
        evaluator.request, diff, [check.command for check in target.checks], target.uncovered_lines
    )
    assignment = VerifierAssignment(
        prompt,
        evaluator.open_sandbox,
        evaluate_test,
        evaluator.timeout_seconds,
        earlier_results,
        route or _select_fallback_route(run_context),
    )
    verifier_journal = journal.get_task_journal(f"verify/{target.commit[:8]}")
    time_limit_seconds = _compute_time_limit(journal.ticket.limits.seconds, target.check_seconds)
    submission, failure_reason = None, ""
    try:
        async with asyncio.timeout(time_limit_seconds):
            submission = await run_verifier(replace(run_context, journal=verifier_journal), assignment)
    except (BudgetExceededError, InfrastructureError, ModelError, UsageError) as error:
        failure_reason = str(error)
    except TimeoutError:
        failure_reason = f"It did not finish in {time_limit_seconds:.0f} seconds."
    steps = len(await verifier_journal.list_events(ModelCalled))
    if failure_reason:
        await journal.append(NoticeLogged(f"The Verifier is unavailable. {failure_reason}", warning=True))
        return VerifierReport(status="unavailable", steps=steps, tests=earlier_results)
    if submission is None:
        await journal.append(NoticeLogged("The Verifier ended without calling submit_tests.", warning=True))
        return VerifierReport(status="no_report", steps=steps, tests=earlier_results)
    return VerifierReport(
        status="reported",
        behavior_change=submission.behavior_change,
        confidence=submission.confidence,
        steps=steps,
        tests=tuple([await evaluate_test(test) for test in dict.fromkeys([*earlier_tests, *submission.list_tests()])]),
    )


def _compute_time_limit(budget_seconds: float, check_seconds: float) -> float:
    """Return the seconds that one review may take: a fraction of the Ticket's budget, or more for slow checks."""
    return max(budget_seconds * _MAX_TIME_BUDGET_FRACTION, _MAX_CHECK_TIME_MULTIPLE * check_seconds)


async def request_review(
    run_context: AgentRunContext, workspace: TicketWorkspace, target: VerificationTarget
) -> list[tuple[ProposedFinding, SubmittedTest | None]] | None:
    """Return the Verifier's findings on `target`, each with the result of its test. None if it gives no report.

    Raises:
        BudgetExceededError, InfrastructureError, ModelError, UsageError: The Verifier cannot run.
    """
    request, check = await _load_request_text(run_context), workspace.repo_settings.check
    evaluator = workspace.create_objection_evaluator(target.base, target.commit, request, 0, frozenset())
    diff = await workspace.get_patch(target.base, target.commit, _MAX_DIFF_CHARACTERS)
    commands = list(check.values()) if isinstance(check, dict) else [check] if check and check != CI_CHECK else []
    assignment = VerifierAssignment(
        prompts.build_review_prompt(request, diff, commands, ()),
        evaluator.open_sandbox,
        evaluator.evaluate_test,
        evaluator.timeout_seconds,
        route=run_context.route or _select_fallback_route(run_context),
        reports_findings=True,
    )
    # After a review without a report, `resume` needs a new context.
    round_index = sum(
        isinstance(event, OutcomeRecorded) and event.outcome.status == "failed"
        for event in await run_context.journal.list_events(OutcomeRecorded)
    )
    journal = run_context.journal.get_task_journal(f"verify/review-{round_index + 1}")
    submission = await run_verifier(replace(run_context, journal=journal), assignment)
    if not isinstance(submission, SubmitFindings):
        return None
    return [
        (finding, await evaluator.evaluate_test(test) if (test := finding.build_test()) else None)
        for finding in submission.list_findings()
    ]


async def _load_request_text(run_context: AgentRunContext) -> str:
    message_events = await run_context.journal.list_events(InboxMessageRead)
    messages = [event.note for event in message_events if isinstance(event, InboxMessageRead)]
    return prompts.build_request_text(run_context.mandate, messages)


def _select_fallback_route(run_context: AgentRunContext) -> Route | None:
    """Return the Route that replaces the `patch` pool for this Ticket, if the `verify` role falls back to that pool."""
    roles = run_context.settings.roles
    if roles.verify or run_context.models.get_escalation_chain():
        return None
    return run_context.route or (None if roles.patch else run_context.journal.ticket.route)
