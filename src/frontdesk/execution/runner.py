"""Runs one Ticket until it has an outcome. Used by foreground runs, the server and cluster nodes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from frontdesk.core.errors import (
    BranchExistsError,
    BudgetExceededError,
    FrontdeskError,
    InfrastructureError,
    StaleOwnerError,
    StoreUnavailableError,
    UsageError,
)
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.events.lifecycle import BranchRenamed
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Outcome
from frontdesk.core.ports.agent import Agent, AgentRunContext, WorkerCallbacks
from frontdesk.core.ports.journal import Journal
from frontdesk.core.tasks import MAX_SUMMARY_CHARACTERS
from frontdesk.core.tickets import Ticket
from frontdesk.engine import push_approval
from frontdesk.engine.lifecycle import outcomes, pauses
from frontdesk.execution import ticket_setup
from frontdesk.execution.attempts import AttemptLoop
from frontdesk.execution.changed_paths import track_changed_paths
from frontdesk.execution.outages import check_disk_space, find_outage
from frontdesk.execution.resuming import invalidate_stale_proof, replay_rewritten_history, report_lost_edits
from frontdesk.execution.stopping import save_edits_on_stop
from frontdesk.git.mirror import CredentialProvider
from frontdesk.runtime.runtime import Runtime
from frontdesk.store import key_value, notifications, tickets
from frontdesk.store.journal import open_journal
from frontdesk.store.key_value import Scope
from frontdesk.utils.tasks import run_until_first_completes
from frontdesk.utils.text import format_single_line
from frontdesk.worker.agent import run_worker
from frontdesk.workspace.ticket_workspace import NoticeCallback, TicketWorkspace, open_workspace
lazy from frontdesk.execution.pull_verification import verify_pull_request
lazy from frontdesk.execution.review import run_pending_review
lazy from frontdesk.execution.rule_proposal import commit_pending_rule
lazy from frontdesk.execution.screenshots import record_screenshots
lazy from frontdesk.worker.acp.agent import AcpAgent
lazy from frontdesk.workspace.checkpoint_restore import restore_checkpoint
lazy from frontdesk.workspace.checkpoint_save import create_checkpointing_journal

log = logging.getLogger(__name__)


async def run_ticket(
    runtime: Runtime, ticket: Ticket, *, credential: CredentialProvider, callbacks: WorkerCallbacks | None = None
) -> None:
    """Run `ticket`, which this process has just started, and record its outcome. An outage pauses it instead.

    A stop or a newer owner ends the run immediately and preserves the work. On cancellation or StoreUnavailableError
    the stage is unchanged, and the caller must release the Ticket.
    """
    work_task = asyncio.create_task(_run_and_record_outcome(runtime, ticket, credential, callbacks))
    ownership_task = asyncio.create_task(_watch_ownership(runtime, ticket))
    with suppress(StaleOwnerError):
        await run_until_first_completes(ownership_task, work_task)
    # A lost ownership must not hide an error from the work or its cleanup.
    if not work_task.cancelled():
        with suppress(StaleOwnerError):
            work_task.result()


async def _watch_ownership(runtime: Runtime, ticket: Ticket) -> None:
    """Wait until the epoch of `ticket` changes, then raise StaleOwnerError."""
    with runtime.store.watch_topics(notifications.get_owner_topic(ticket.id)) as watch:
        while True:
            await runtime.store.read(tickets.get_ticket_checking_epoch, ticket.id, ticket.epoch)
            await watch.wait()


async def _run_and_record_outcome(
    runtime: Runtime, ticket: Ticket, credential: CredentialProvider, callbacks: WorkerCallbacks | None
) -> None:
    with open_journal(runtime.store, ticket) as journal:
        # Read before any work, so that an edit of the settings during the round makes its Proof stale.
        digest = runtime.settings.compute_proof_digest(await runtime.store.read(tickets.get_mandate, ticket.id))
        try:
            outcome = None
            while outcome is None:
                try:
                    outcome = await _run_round(runtime, journal, credential, callbacks)
                except BranchExistsError as conflict:
                    await journal.append(
                        BranchRenamed(conflict.available_branch),
                        NoticeLogged(f"{conflict} Its branch is {conflict.available_branch}."),
                    )
        except StaleOwnerError, StoreUnavailableError:
            raise
        except Exception as error:
            if outage := find_outage(error, runtime.home):
                log.info("Ticket %s is paused: %s", ticket.id, outage, extra={"ticket": ticket.id})
                await runtime.store.write(
                    pauses.pause_ticket, runtime.settings, ticket.id, ticket.epoch, outage, should_reply=bool(callbacks)
                )
                return
            if isinstance(error, FrontdeskError):
                outcome = _build_error_outcome(error)
            else:
                # An internal error must not leave the Ticket running with no reply.
                log.exception("Ticket %s failed with an internal error", ticket.id)
                outcome = Outcome("failed", format_single_line(f"Internal error: {error!r}", MAX_SUMMARY_CHARACTERS))
        await runtime.store.write(outcomes.record_outcome, runtime.settings, ticket.id, ticket.epoch, outcome, digest)


async def _run_round(
    runtime: Runtime, journal: Journal, credential: CredentialProvider, callbacks: WorkerCallbacks | None
) -> Outcome | None:
    """Run the attempt loop. Return None if the workspace must be reopened: its history or its commands changed."""
    ticket = journal.ticket
    mandate = await runtime.store.read(tickets.get_mandate, ticket.id)
    check_disk_space(runtime.home)
    await runtime.sandboxes.verify_backend(runtime.settings.require_ticket_repo(mandate))
    await invalidate_stale_proof(runtime, journal, mandate)
    await report_lost_edits(runtime, journal)

    async def log_notice(text: str) -> None:
        await journal.append(NoticeLogged(text))

    async with (
        _open_checkpointed_workspace(runtime, journal, mandate, credential, log_notice) as (workspace, journal),
        save_edits_on_stop(runtime.store, ticket.id, workspace),
        track_changed_paths(runtime, ticket, workspace, enabled=callbacks is not None) as notify_step,
    ):
        if await replay_rewritten_history(journal, workspace.replayer):
            return None
        if (ticket.pushed or ticket.commit) and (merge_notice := await workspace.merge_upstream()):
            await journal.append(InboxMessageRead(InboxMessage("desk", merge_notice)))
        route = runtime.models.resolve_route(mandate.model) if mandate.model else None

        def complete_step() -> None:
            # On a full disk the tools fail, which the model would take for its own mistake.
            check_disk_space(runtime.home)
            notify_step()

        run_context = AgentRunContext(
            mandate, runtime.settings, journal, workspace, runtime.models, complete_step, callbacks, route
        )
        with suppress(ticket_setup.CommandsChangedError):
            try:
                outcome = await _run_in_workspace(runtime, run_context, workspace)
            except InfrastructureError as error:
                if workspace.has_sandbox_failed and not find_outage(error, runtime.home):
                    await ticket_setup.repair_commands(runtime, run_context, workspace)
                raise
            # A quarantined commit may display a secret, which cannot be redacted from an image.
            if workspace.repo_settings.preview and outcome.proof and not outcome.is_quarantined:
                await record_screenshots(runtime.store, journal, workspace, outcome.proof)
            return outcome
        return None


async def _run_in_workspace(runtime: Runtime, run_context: AgentRunContext, workspace: TicketWorkspace) -> Outcome:
    mandate = run_context.mandate
    # Any other request may be a question, which needs no check.
    if mandate.requires_change or mandate.is_verification:
        await ticket_setup.prepare_commands(runtime, run_context, workspace)
    if mandate.is_verification:
        return await verify_pull_request(runtime, run_context, workspace)
    if mandate.purpose == "review" and (review_outcome := await run_pending_review(run_context, workspace)):
        return review_outcome
    attempt_loop = AttemptLoop(runtime, run_context, workspace, _create_agent(runtime, workspace))
    try:
        rule_outcome = await commit_pending_rule(attempt_loop) if mandate.rule else None
        outcome = rule_outcome or await attempt_loop.run()
    except BudgetExceededError as error:
        outcome = _build_error_outcome(error, await attempt_loop.evaluator.commit_changes("Unfinished work"))
    outcome = await attempt_loop.quarantine_if_needed(outcome)
    if mandate.is_remote and outcome.commit and not outcome.is_quarantined:
        await _prepare_push(runtime, run_context.journal.ticket.id, outcome.commit, workspace)
    return outcome


@asynccontextmanager
async def _open_checkpointed_workspace(
    runtime: Runtime, journal: Journal, mandate: Mandate, credential: CredentialProvider, log_notice: NoticeCallback
) -> AsyncIterator[tuple[TicketWorkspace, Journal]]:
    """Yield the workspace and its Journal. Only a shared database needs checkpoints besides the checkout."""
    ticket = journal.ticket
    workspace_manager = open_workspace(runtime, ticket, mandate, credential=credential, log_notice=log_notice)
    if not runtime.shared_database:
        async with workspace_manager as workspace:
            yield workspace, journal
        return
    checkpoint = await restore_checkpoint(runtime, ticket.id, credential)
    async with workspace_manager as workspace:
        yield workspace, create_checkpointing_journal(runtime, journal, workspace, checkpoint)


def _create_agent(runtime: Runtime, workspace: TicketWorkspace) -> Agent:
    """Return the repository's configured ACP agent, or else the built-in Worker."""
    name = workspace.repo_settings.agent
    if name is None:
        return run_worker
    agent_settings = runtime.settings.agents[name]
    return AcpAgent(
        name, agent_settings, runtime.models.resolve_route(agent_settings.model) if agent_settings.model else None
    )


def _build_error_outcome(error: FrontdeskError, commit: str | None = None) -> Outcome:
    output = error.output if isinstance(error, InfrastructureError) else ""
    summary = format_single_line(str(error), MAX_SUMMARY_CHARACTERS)
    is_over_budget = isinstance(error, BudgetExceededError)
    is_usage_error = error.exit_code == UsageError.exit_code
    return Outcome(
        "budget_exhausted" if is_over_budget else "failed", summary, output, commit, wrong_settings=is_usage_error
    )


async def _prepare_push(runtime: Runtime, ticket_id: int, commit: str, workspace: TicketWorkspace) -> None:
    """Store the pull request template and the diff to approve, because the Engine does not run git."""
    if template := await workspace.read_pull_request_template():
        await runtime.store.write(key_value.put, Scope.PULL_REQUEST_TEMPLATES, str(ticket_id), template)
    if await runtime.store.read(push_approval.is_push_approval_required, ticket_id, commit):
        await runtime.store.write(
            key_value.put,
            Scope.APPROVAL_DIFFS,
            str(ticket_id),
            await workspace.get_diff(commit, max_characters=40_000),
        )
