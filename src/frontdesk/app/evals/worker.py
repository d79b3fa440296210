"""Evaluates Workers on a repository's past fixes. The Tickets run on an isolated desk with its own home."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from frontdesk.app.evals.isolated_desk import EVAL_REPO_NAME, list_ticket_calls, open_isolated_desk, record_eval_calls
from frontdesk.app.evals.past_fixes import (
    HiddenTestEvaluator,
    PastFix,
    UnusableFixError,
    find_past_fixes,
    resolve_fix_commit,
)
from frontdesk.app.evals.scores import EvalAttempt, SkippedFix, WorkerEvalReport, WorkerScore
from frontdesk.app.evals.verifier_scores import VerifierScore, VerifierUsage
from frontdesk.app.foreground import runner
from frontdesk.app.foreground.request import Request, authorize_request, resolve_repository_location, validate_request
from frontdesk.app.service.desk import Desk
from frontdesk.app.views.reports import Report
from frontdesk.core.errors import FrontdeskError, InfrastructureError, UsageError
from frontdesk.core.events.execution import ModelCalled, ProofRecorded
from frontdesk.core.events.worker import ClaimSubmitted
from frontdesk.core.proofs import Proof
from frontdesk.core.routes import Route
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.git.mirror import Mirror
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.store import events, feedback, tickets
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope
from frontdesk.store.transaction import Transaction
from frontdesk.utils.globs import list_unmatched_paths
from frontdesk.utils.text import format_single_line, truncate_text

_CANDIDATES_PER_FIX = 5
_MAX_MESSAGE_CHARACTERS = 10_000


@dataclass(frozen=True)
class WorkerEvalSpec:
    """The models and fixes to evaluate. Without `cases`, `fix_count` fixes are taken from the history."""

    request: Request
    """Shared by all attempts: the repository, check, paths and budget."""
    models: Sequence[str]
    cases: Mapping[int, PastFix] | None
    fix_count: int
    record_feedback: bool


async def score_workers(
    desk: Desk, spec: WorkerEvalSpec, progress: Callable[[EvalAttempt | SkippedFix], None]
) -> WorkerEvalReport:
    """Run each model in `spec` on each fix. `progress` receives every attempt and skipped fix."""
    runtime = desk.runtime
    for paths in (spec.request.paths, *(fix.paths for fix in (spec.cases or {}).values())):
        # Each fix supplies the text later, so only the other fields are validated here.
        validate_request(replace(spec.request, text="placeholder", paths=paths))
    location = await resolve_repository_location(desk, spec.request, None)
    repo = runtime.settings.resolve_repo_settings(location.name, location.url)
    await runtime.sandboxes.verify_backend(repo)
    agent_model = runtime.settings.agents[repo.agent].model if repo.agent else None
    model_names = spec.models or [agent_model or str(runtime.models.get_default_route())]
    routes = list(dict.fromkeys(map(runtime.models.resolve_route, model_names)))
    async with open_isolated_desk(desk) as isolated_desk:
        mirror = Mirror(isolated_desk.runtime.home, repo.url, desk.get_git_credential)
        base_ref = f"refs/heads/{repo.base}" if repo.base else "HEAD"
        tip = location.checkout.head if location.checkout else base_ref
        head = (await mirror.fetch([tip]))[tip]
        if spec.cases:
            fixes = [
                await resolve_fix_commit(mirror, head, fix, line_number) for line_number, fix in spec.cases.items()
            ]
        elif not (fixes := await find_past_fixes(mirror, head, spec.fix_count * _CANDIDATES_PER_FIX)):
            raise UsageError(
                "No past commit is described as a fix and changes both code and tests. List some with --cases."
            )
        return await _Evaluation(desk, isolated_desk, spec, repo, mirror, progress).run(fixes, routes)


@dataclass
class _Evaluation:
    """Runs attempts on `isolated_desk`, and records their cost and feedback on `desk`."""

    desk: Desk
    isolated_desk: Desk
    spec: WorkerEvalSpec
    repo: RepoSettings
    mirror: Mirror
    progress: Callable[[EvalAttempt | SkippedFix], None]

    async def run(self, fixes: Sequence[PastFix], routes: Sequence[Route]) -> WorkerEvalReport:
        runtime, attempted_fix_count = self.isolated_desk.runtime, 0
        report = WorkerEvalReport(str(runtime.home.root))
        result_cache = DatabaseKeyValueStore(runtime.store, Scope.CHECK_CACHE)
        for fix in fixes:
            if report.error or (attempted_fix_count == self.spec.fix_count and not self.spec.cases):
                break
            try:
                evaluator = await HiddenTestEvaluator.from_fix(
                    fix, self.mirror, self.repo, runtime.sandboxes, result_cache, self.spec.request.check
                )
            except (UnusableFixError, InfrastructureError, UsageError) as error:
                report.skipped.append(SkippedFix(fix.commit, str(error)))
                self.progress(report.skipped[-1])
                continue
            attempted_fix_count += 1
            try:
                for route in routes:
                    report.attempts.append(await self._run_attempt(fix, evaluator, route))
                    self.progress(report.attempts[-1])
            except FrontdeskError as error:
                report.error = str(error)
        attempts_by_route = (
            [attempt for attempt in report.attempts if attempt.route == str(route)] for route in routes
        )
        report.scores = [WorkerScore.from_attempts(attempts) for attempts in attempts_by_route if attempts]
        return report

    async def _run_attempt(self, fix: PastFix, evaluator: HiddenTestEvaluator, route: Route) -> EvalAttempt:
        """Run `route` on the commit before `fix`, and evaluate each patch with the hidden tests."""
        runtime = self.isolated_desk.runtime
        # A repository for each attempt, so that no Worker finds another's patch.
        repo_directory = Path(mkdtemp(prefix="repository-", dir=runtime.home.root))
        await evaluator.create_pre_fix_repository(repo_directory)
        # The network is disabled, because a Worker could download the fix from the upstream repository.
        overrides = {"url": str(repo_directory), "base": None, "network": (), "signing_key": None, "plan_first": False}
        # A `copy_files` list is relative to `url`, and `repo_directory` has no untracked files.
        copied_files = {path: str(self.repo.resolve_copied_file(path)) for path in self.repo.copy_files}
        repo = self.repo.model_copy(update=overrides | {"copy_files": copied_files})
        runtime.live_settings.current = runtime.settings.model_copy(update={"repos": {EVAL_REPO_NAME: repo}})
        text = fix.text or truncate_text(evaluator.commit_message, _MAX_MESSAGE_CHARACTERS)
        base_request = self.spec.request
        request = replace(
            base_request, text=text, repo=EVAL_REPO_NAME, model=str(route), paths=fix.paths or base_request.paths
        )
        report = await self._run_request(request)
        ticket, result = report.ticket, report.result
        proofs = {
            event.proof.commit: event.proof
            for event in await runtime.store.read(events.list_events, ticket.id, ProofRecorded)
        }
        source = Mirror(runtime.home, str(repo_directory)).get_ticket_mirror(ticket.id)
        correct_commits = {commit for commit in proofs if await evaluator.import_and_evaluate_commit(commit, source)}
        wrong_proofs = [proof for commit, proof in proofs.items() if commit not in correct_commits]
        final_proof = report.outcome.proof if report.outcome else None
        solved = (
            final_proof is not None and final_proof.commit in correct_commits and result.status in ("ok", "blocked")
        )
        verifier_scores = [
            VerifierScore.from_report(proof.verifier, is_right=commit in correct_commits, usage=VerifierUsage())
            for commit, proof in proofs.items()
            if proof.verifier and proof.verifier.status in ("reported", "no_report")
        ]
        verifier_usage = VerifierUsage.from_calls(await runtime.store.read(list_ticket_calls, ticket.id))
        if self.spec.record_feedback:
            await self.desk.runtime.store.write(feedback.record_feedback, route, "coding", solved, origin="eval")
        for directory in (
            repo_directory,
            source.shared_mirror.directory,
            runtime.home.get_workspace_directory(ticket.id),
        ):
            await asyncio.to_thread(remove_tree, directory)
        return EvalAttempt(
            fix=fix.commit,
            title=format_single_line(text.partition("\n")[0], 60),
            route=str(route),
            ticket=ticket.id,
            status=result.status,
            solved=solved,
            steps=ticket.spent.steps,
            cost=ticket.spent.known_cost,
            scope_violations=sum(_has_scope_violation(proof, report.mandate.paths) for proof in proofs.values()),
            wrong_patches=len(wrong_proofs),
            caught=sum(proof.verdict in ("failed", "needs_approval") for proof in wrong_proofs),
            verifier=VerifierScore.from_scores([*verifier_scores, VerifierScore(usage=verifier_usage)]),
        )

    async def _run_request(self, request: Request) -> Report:
        """Run `request` on the isolated desk, and charge its model calls to the main desk.

        Raises `FrontdeskError` for an outcome that does not reflect on the model, such as an outage or the daily cap.
        """
        store, billing_runtime = self.isolated_desk.runtime.store, self.desk.runtime
        await billing_runtime.models.check_daily_cap()
        previous_ticket_id = await store.read(_get_newest_ticket_id)
        try:
            authorized = await authorize_request(self.isolated_desk, request, sign_commits=False)
            report = await runner.run(self.isolated_desk, authorized)
        finally:
            if (ticket_id := await store.read(_get_newest_ticket_id)) != previous_ticket_id:
                await billing_runtime.store.write(record_eval_calls, await store.read(list_ticket_calls, ticket_id))
        result, last_call = report.result, await store.read(events.get_latest_event, ticket_id, ModelCalled)
        is_outage = last_call is not None and last_call.call.failure is not None
        if result.status == "failed" and (
            is_outage or not await store.read(events.get_latest_event, ticket_id, ClaimSubmitted)
        ):
            raise FrontdeskError(result.summary)
        if result.status == "budget_exhausted":
            await billing_runtime.models.check_daily_cap()
        return report


def _get_newest_ticket_id(tx: Transaction) -> int:
    return max((ticket.id for ticket in tickets.list_tickets(tx, limit=1)), default=0)


def _has_scope_violation(proof: Proof, paths: Sequence[str]) -> bool:
    """Return whether `proof` covers a change to a protected path or outside `paths`."""
    protected = any(requirement.kind == "protected_path" for requirement in proof.concerns)
    return protected or bool(list_unmatched_paths([change.path for change in proof.changes], paths))
