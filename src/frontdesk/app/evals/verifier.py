"""Evaluates the Verifier on patches, with the same agent and the same upholding rules as a Ticket."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from frontdesk.app.evals.isolated_desk import EVAL_REPO_NAME, list_ticket_calls, open_isolated_desk, record_eval_calls
from frontdesk.app.evals.patch_cases import PatchCase
from frontdesk.app.evals.verifier_scores import (
    PatchResult,
    SkippedPatch,
    VerifierEvalReport,
    VerifierScore,
    VerifierUsage,
)
from frontdesk.app.foreground.request import Request, authorize_request
from frontdesk.app.service.desk import Desk
from frontdesk.core.errors import FrontdeskError, InfrastructureError, UsageError
from frontdesk.core.events.execution import ChangesCommitted, NoticeLogged, OutcomeRecorded
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Outcome
from frontdesk.core.ports.agent import AgentRunContext
from frontdesk.core.ports.journal import Journal
from frontdesk.core.proofs import CheckRun, VerifierReport
from frontdesk.core.routes import Route
from frontdesk.core.settings.repos import CI_CHECK
from frontdesk.core.stages import Transition
from frontdesk.engine.lifecycle import scheduler
from frontdesk.execution.objections import format_tests
from frontdesk.execution.verification import VerificationTarget, verify_commit
from frontdesk.git.mirror import Mirror
from frontdesk.proof import check_selection
from frontdesk.proof.changed_lines import ChangedLines, merge_coverage
from frontdesk.proof.path_kinds import is_test_path
from frontdesk.proof.runners import run_with_adapters
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.store import events
from frontdesk.store.journal import open_journal
from frontdesk.utils.text import format_single_line
from frontdesk.workspace.ticket_workspace import TicketWorkspace, open_workspace

_PATCH_PATH = "/tmp/case.patch"
_APPLY_TIMEOUT_SECONDS = 120


async def score_verifier(
    desk: Desk,
    cases: Sequence[PatchCase],
    models: Sequence[str],
    progress: Callable[[PatchResult | SkippedPatch], None],
) -> VerifierEvalReport:
    """Verify each of `cases` with each of `models` (default: the `verify` role). `progress` receives every result."""
    model_service = desk.runtime.models
    routes = dict.fromkeys(
        map(model_service.resolve_route, models) if models else [model_service.get_default_route("verify")]
    )
    async with open_isolated_desk(desk) as isolated_desk:
        evaluation, report = _Evaluation(desk, isolated_desk), VerifierEvalReport(str(isolated_desk.runtime.home.root))
        for case in cases:
            try:
                for route in routes:
                    report.cases.append(await evaluation.verify_case(case, route))
                    progress(report.cases[-1])
            except (InfrastructureError, UsageError) as error:
                report.skipped.append(SkippedPatch(case.id, str(error)))
                progress(report.skipped[-1])
            except FrontdeskError as error:
                report.error = str(error)
                break
    for route_name in map(str, routes):
        scores = [
            VerifierScore.from_report(result.report, is_right=result.label == "right", usage=result.usage)
            for result in report.cases
            if result.route == route_name and result.label
        ]
        if scores:
            report.scores[route_name] = VerifierScore.from_scores(scores)
    return report


@dataclass
class _Evaluation:
    """Runs one Ticket without a Worker for each case on `isolated_desk`, and records its cost on `desk`."""

    desk: Desk
    isolated_desk: Desk

    async def verify_case(self, case: PatchCase, route: Route) -> PatchResult:
        """Verify `case` with `route`.

        Raises:
            InfrastructureError, UsageError: The case cannot be prepared.
            FrontdeskError: The Verifier is unavailable, which does not reflect on the model.
        """
        runtime, billing_runtime = self.isolated_desk.runtime, self.desk.runtime
        await billing_runtime.models.check_daily_cap()
        mandate = await self._authorize_case(case, route)
        ticket = await runtime.store.write(
            scheduler.open_and_start_ticket, runtime.settings, mandate, [f"Case {case.id}."], runtime.owner
        )
        with open_journal(runtime.store, ticket) as journal:
            try:
                target, report = await self._verify_patch(case, route, mandate, journal)
            except FrontdeskError as error:
                await journal.append(OutcomeRecorded(Outcome("failed", str(error))), StageChanged(Transition.FAIL))
                raise
            finally:
                calls = await runtime.store.read(list_ticket_calls, ticket.id)
                await billing_runtime.store.write(record_eval_calls, calls)
                await asyncio.to_thread(remove_tree, runtime.home.get_workspace_directory(ticket.id))
            summary = f"The patch is {'blocked' if report.blocking_tests else 'not blocked'}."
            outcome = Outcome("ok", summary, format_tests(report.tests))
            await journal.append(OutcomeRecorded(outcome), StageChanged(Transition.SUCCEED))
        check_passed = all(check.passed for check in target.checks) if target.checks else None
        usage = VerifierUsage.from_calls(calls)
        return PatchResult(
            case.id, case.label, str(route), ticket.id, bool(report.blocking_tests), check_passed, usage, report
        )

    async def _authorize_case(self, case: PatchCase, route: Route) -> Mandate:
        """Configure the isolated desk for the repository of `case`, and return the Mandate of its request."""
        runtime, settings = self.isolated_desk.runtime, self.desk.runtime.settings
        repo = settings.repos.get(case.repo) or settings.resolve_repo_settings(case.repo, case.repo)
        # The network is disabled, because the Verifier could download the upstream fix.
        repo = repo.model_copy(update={"network": (), "signing_key": None, "base": None, "env": repo.env | case.env})
        runtime.live_settings.current = runtime.settings.model_copy(update={"repos": {EVAL_REPO_NAME: repo}})
        base = (await Mirror(runtime.home, repo.url, self.desk.get_git_credential).fetch([case.base]))[case.base]
        request = Request(case.request, EVAL_REPO_NAME, case.check, model=str(route))
        authorized = await authorize_request(self.isolated_desk, request, sign_commits=False)
        return replace(authorized.mandate, start=base)

    async def _verify_patch(
        self, case: PatchCase, route: Route, mandate: Mandate, journal: Journal
    ) -> tuple[VerificationTarget, VerifierReport]:
        runtime = self.isolated_desk.runtime

        async def log_notice(text: str) -> None:
            await journal.append(NoticeLogged(text))

        async with open_workspace(
            runtime, journal.ticket, mandate, credential=self.desk.get_git_credential, log_notice=log_notice
        ) as workspace:
            commit = await _commit_patch(workspace, Path(case.patch))
            await journal.append(ChangesCommitted(commit, workspace.base_commit))
            mirror = Mirror(runtime.home, runtime.settings.get_ticket_url(mandate)).get_ticket_mirror(journal.ticket.id)
            target = await _run_checks(workspace, mirror, commit)
            run_context = AgentRunContext(mandate, runtime.settings, journal, workspace, runtime.models)
            report = await verify_commit(run_context, workspace, target, route=route)
        if report.status == "unavailable":
            notice = await runtime.store.read(events.get_latest_event, journal.ticket.id, NoticeLogged)
            raise FrontdeskError(notice.text if notice else "The Verifier is unavailable.")
        return target, report


async def _commit_patch(workspace: TicketWorkspace, patch_file: Path) -> str:
    """Apply `patch_file` in `workspace`, and return the commit. Raise `UsageError` if it does not apply."""
    sandbox = await workspace.get_sandbox()
    try:
        patch = await asyncio.to_thread(patch_file.read_bytes)
    except OSError as error:
        raise UsageError(f"{patch_file} cannot be read: {error.strerror}.") from None
    await sandbox.write_file(_PATCH_PATH, patch.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n") + b"\n")
    result = await sandbox.run(f"git apply --whitespace=nowarn {_PATCH_PATH}", timeout_seconds=_APPLY_TIMEOUT_SECONDS)
    if result.exit_code:
        raise UsageError(f"{patch_file} does not apply to `base`: {format_single_line(result.output.head, 300)}")
    commit = await workspace.commit_changes("Patch under evaluation")
    if commit == workspace.start_commit:
        raise UsageError(f"{patch_file} changes no tracked file.")
    return commit


async def _run_checks(workspace: TicketWorkspace, mirror: Mirror, commit: str) -> VerificationTarget:
    """Run the checks once on `commit`, for their duration and the uncovered lines. No Proof is made."""
    base, repo_settings = workspace.base_commit, workspace.repo_settings
    differences = await mirror.list_differences(base, commit)
    configured_checks = repo_settings.check if repo_settings.check and repo_settings.check != CI_CHECK else {}
    commands = check_selection.select_checks([change.path for change in differences], configured_checks).commands
    test_paths = {difference.path for difference in differences if is_test_path(difference.path)}
    changed_lines = await ChangedLines.from_differences(mirror, differences, test_paths)
    checks, coverages = [], []
    for command in commands:
        async with workspace.open_disposable_sandbox(base, commit, "commit") as sandbox:
            run = await run_with_adapters(
                sandbox, command, timeout_seconds=repo_settings.check_timeout, coverage_lines=changed_lines.lines
            )
        checks.append(CheckRun(command, run.result.exit_code, "", run.seconds, passed=run.result.exit_code == 0))
        coverages.append(run.coverage)
    return VerificationTarget(base, commit, checks, changed_lines.list_uncovered_lines(merge_coverage(coverages)))
