"""Runs several Workers on one request at once, each on its own Route and in its own fork of the workspace."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import NamedTuple

from frontdesk.core.errors import BudgetExceededError, FrontdeskError, InfrastructureError, UsageError
from frontdesk.core.events import Event
from frontdesk.core.events.candidates import CandidateFinished, CandidatesStarted
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.events.lifecycle import ApprovalGranted
from frontdesk.core.events.worker import ClaimSubmitted, InboxMessageRead
from frontdesk.core.forwarding_journal import ForwardingJournal
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.outcomes import Claim
from frontdesk.core.ports.agent import Agent, AgentRunContext
from frontdesk.core.ports.journal import Journal
from frontdesk.core.routes import ModelError, Route
from frontdesk.core.tasks import MAX_SUMMARY_CHARACTERS
from frontdesk.runtime.runtime import Runtime
from frontdesk.utils.tasks import cancel_and_wait
from frontdesk.utils.text import format_single_line

# The rest of the budget is left for the Verifier, and for a retry of the best candidate.
_WORKER_BUDGET_FRACTION = 0.75
_PLAN_APPROVED_MESSAGE = InboxMessage("desk", "The plan is approved.")


class ParallelResult(NamedTuple):
    """The end of one parallel Worker. `error` is set if an exception ended it, and nothing is logged then."""

    task: str
    route: Route
    finished: CandidateFinished
    error: FrontdeskError | None = None


def list_candidate_routes(runtime: Runtime, run_context: AgentRunContext) -> list[Route]:
    """Return the distinct usable Routes: an outside agent's own, the `patch` pool, then the escalation chain."""
    if run_context.route:
        return [run_context.route]
    models, agent_name = runtime.models, run_context.workspace.repo_settings.agent
    agent_model = runtime.settings.agents[agent_name].model if agent_name else None
    routes = [models.resolve_route(agent_model) if agent_model else models.get_default_route()]
    for route in () if agent_model else models.get_catalog().get_pool("patch"):
        with suppress(UsageError):
            routes.append(models.resolve_route(str(route)))
    return list(dict.fromkeys([*routes, *models.get_escalation_chain()]))


async def run_parallel_workers(runtime: Runtime, run_context: AgentRunContext, agent: Agent) -> list[ParallelResult]:
    """Run or resume `mandate.attempts` Workers until each has ended with every inbox message read.

    A Worker's error does not affect the others. It is raised only if all failed with one, or if the budget ran out
    before any claimed success. The next call then resumes the unfinished Workers.
    """
    journal = run_context.journal
    routes = await _load_or_choose_routes(runtime, run_context)
    inbox = _SharedInbox(journal, [*await _list_events(journal, InboxMessageRead)])
    await inbox.read_messages()
    while True:
        tasks = [
            asyncio.create_task(_run_worker(run_context, agent, inbox, f"candidate/{number}", route))
            for number, route in enumerate(routes, 1)
        ]
        try:
            results = await asyncio.gather(*tasks)
        finally:
            await cancel_and_wait(*tasks)
        errors = [result.error for result in results if result.error]
        if not any(result.finished.claim.status in ("ok", "answer") for result in results):
            if budget_error := next((error for error in errors if isinstance(error, BudgetExceededError)), None):
                raise budget_error
            if len(errors) == len(results):
                raise errors[0]
        message_count = len(await inbox.read_messages())
        if all(result.error or result.finished.message_count == message_count for result in results):
            return results


async def _load_or_choose_routes(runtime: Runtime, run_context: AgentRunContext) -> Sequence[Route]:
    journal, count = run_context.journal, run_context.mandate.attempts
    if started_events := await _list_events(journal, CandidatesStarted):
        return started_events[0].routes
    distinct_routes = list_candidate_routes(runtime, run_context)
    routes = tuple(islice(cycle(distinct_routes), count))
    notice = f"There are fewer Routes ({len(distinct_routes)}) than attempts ({count}), so candidates share a Route."
    await journal.append(CandidatesStarted(routes), *([NoticeLogged(notice)] if len(distinct_routes) < count else []))
    return routes


async def _run_worker(
    run_context: AgentRunContext, agent: Agent, inbox: _SharedInbox, task: str, route: Route
) -> ParallelResult:
    """Run the Worker `task` in its fork, unless it has already finished with every message of `inbox` read."""
    task_journal = run_context.journal.get_task_journal(task)
    for finished in (await _list_events(task_journal, CandidateFinished))[-1:]:
        if finished.message_count == len(inbox.messages):
            return ParallelResult(task, route, finished)
    journal = await _CandidateJournal.from_journal(task_journal, inbox)
    error: FrontdeskError | None = None
    commit = ""
    try:
        async with run_context.workspace.open_fork(task, read_only=False) as fork:
            worker_context = replace(
                run_context,
                journal=journal,
                workspace=fork,
                callbacks=None,
                route=route,
                escalation_threshold=_WORKER_BUDGET_FRACTION,
            )
            try:
                claim = await agent(worker_context)
            except (BudgetExceededError, ModelError) as caught:
                error = caught
            commit = await fork.commit_changes(task)
    except (InfrastructureError, UsageError) as caught:
        error = caught
    if error:
        summary = format_single_line(str(error), MAX_SUMMARY_CHARACTERS)
        claim = Claim("out_of_steps" if isinstance(error, BudgetExceededError) else "failed", summary)
    finished = CandidateFinished(claim, commit, journal.message_count)
    await task_journal.append(NoticeLogged(claim.summary, warning=True) if error else finished)
    return ParallelResult(task, route, finished, error)


async def _list_events[E: Event](journal: Journal, kind: type[E]) -> list[E]:
    return [event for event in await journal.list_events(kind) if isinstance(event, kind)]


@dataclass
class _SharedInbox:
    """The messages in the Ticket's own log, which every parallel Worker must read."""

    journal: Journal
    messages: list[InboxMessageRead]
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def read_messages(self) -> Sequence[InboxMessageRead]:
        """Drain the Ticket's inbox, and return all messages so far."""
        async with self._lock:
            self.messages += await self.journal.drain_inbox()
        return self.messages


class _CandidateJournal(ForwardingJournal):
    """The Journal of a parallel Worker, whose inbox is a copy of the Ticket's."""

    def __init__(self, journal: Journal, inbox: _SharedInbox, message_count: int) -> None:
        super().__init__(journal)
        self._inbox = inbox
        self.message_count = message_count
        """The number of messages of `inbox` that are in this Worker's log."""

    @classmethod
    async def from_journal(cls, journal: Journal, inbox: _SharedInbox) -> _CandidateJournal:
        """Wrap the Task's `journal`. A new one first gets the Ticket's approved plan, if there is one."""
        own_messages = await _list_events(journal, InboxMessageRead)
        plans = [event for event in await _list_events(inbox.journal, ClaimSubmitted) if event.claim.status == "plan"]
        if plans and not own_messages:
            approvals = await _list_events(inbox.journal, ApprovalGranted)
            await journal.append(plans[-1], *approvals[-1:], InboxMessageRead(_PLAN_APPROVED_MESSAGE))
        return cls(journal, inbox, sum(event.note != _PLAN_APPROVED_MESSAGE for event in own_messages))

    async def drain_inbox(self) -> Sequence[InboxMessageRead]:
        unread_messages = (await self._inbox.read_messages())[self.message_count :]
        if unread_messages:
            await self._journal.append(*unread_messages)
            self.message_count += len(unread_messages)
        return unread_messages

    async def wait_for_inbox(self) -> None:
        if len(self._inbox.messages) == self.message_count:
            await self._inbox.journal.wait_for_inbox()
