"""Queries for a Ticket's pages. Each reads a bounded number of events."""

from copy import replace
from dataclasses import dataclass

from frontdesk.app.views.reports import Report, read_report
from frontdesk.core.errors import NotFoundError
from frontdesk.core.events import EventRecord
from frontdesk.core.events.worker import TaskCompleted, TaskDelegated
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.proofs import Proof
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, inbox, live_output, proofs, tickets
from frontdesk.store.transaction import Transaction

TIMELINE_PAGE_SIZE = 120
_MAX_TASKS = 60
_MAX_TOOL_CALLS_PER_RESPONSE = 64


@dataclass(frozen=True)
class TaskSummary:
    """A delegated Task. `status` is empty until it completes."""

    id: str
    parent: str
    role: str
    goal: str
    status: str = ""


@dataclass(frozen=True)
class TicketView:
    """The data of a Ticket's main page."""

    report: Report
    proof: Proof | None
    """The Proof of the newest commit, also while the Ticket still works. None if that commit has none."""
    tasks: list[TaskSummary]


@dataclass(frozen=True)
class TimelinePage:
    """A page of events. `following_records` may contain the results of its last tool calls."""

    records: list[EventRecord]
    following_records: list[EventRecord]
    previous_page_cursor: int | None
    """The `before_id` of the previous page, if there is one."""
    running_commands: list[live_output.LiveOutput]
    unread_messages: list[InboxMessage]


async def load_ticket_view(storage: StorageContext, ticket_id: int) -> TicketView:
    return await storage.store.read(get_ticket_view, ticket_id)


async def load_timeline_page(
    storage: StorageContext, ticket_id: int, before_id: int | None, task: str | None
) -> TimelinePage:
    return await storage.store.read(get_timeline_page, ticket_id, before_id, task)


async def load_step_records(storage: StorageContext, ticket_id: int, event_id: int) -> list[EventRecord]:
    return await storage.store.read(list_step_records, ticket_id, event_id)


async def load_event_records(storage: StorageContext, ticket_id: int, after_id: int, limit: int) -> list[EventRecord]:
    return await storage.store.read(list_event_records_after, ticket_id, after_id, limit)


def get_ticket_view(tx: Transaction, ticket_id: int) -> TicketView:
    """Return the Report, newest Proof and most recent Tasks of `ticket_id`."""
    report = read_report(tx, ticket_id)
    tasks: dict[str, TaskSummary] = {}
    for event_type in (TaskDelegated, TaskCompleted):
        for record in events.list_event_records(tx, ticket_id, [event_type], last_count=_MAX_TASKS):
            match record.event:
                case TaskDelegated(task_id, role, goal):
                    tasks[task_id] = TaskSummary(task_id, record.task if record.task in tasks else "", role, goal)
                case TaskCompleted(task_id, status) if task_id in tasks:
                    tasks[task_id] = replace(tasks[task_id], status=status)
    return TicketView(report, proofs.find_newest_commit_proof(tx, report.ticket), list(tasks.values()))


def get_timeline_page(
    tx: Transaction, ticket_id: int, before_id: int | None = None, task: str | None = None
) -> TimelinePage:
    """Return the page of events before `before_id` (default: the newest), optionally only of `task`."""
    ticket = tickets.get(tx, ticket_id)
    event_records = events.list_event_records(
        tx, ticket_id, task=task, before_id=before_id, last_count=TIMELINE_PAGE_SIZE + 1
    )
    following_records = (
        events.list_event_records(
            tx, ticket_id, task=task, after_id=before_id - 1, first_count=_MAX_TOOL_CALLS_PER_RESPONSE
        )
        if before_id
        else []
    )
    previous_page_cursor = event_records[1].id if len(event_records) > TIMELINE_PAGE_SIZE else None
    return TimelinePage(
        event_records[-TIMELINE_PAGE_SIZE:],
        following_records,
        previous_page_cursor,
        live_output.list_live_outputs(tx, ticket),
        inbox.list_pending_messages(tx, ticket_id),
    )


def list_step_records(tx: Transaction, ticket_id: int, event_id: int) -> list[EventRecord]:
    """Return the event `event_id`, then the events of its Task that may contain its tool results."""
    step_records = list_event_records_after(tx, ticket_id, event_id - 1, 1)
    if not step_records or step_records[0].id != event_id:
        raise NotFoundError(f"Ticket {ticket_id} has no step {event_id}.")
    return step_records + events.list_event_records(
        tx, ticket_id, task=step_records[0].task, after_id=event_id, first_count=_MAX_TOOL_CALLS_PER_RESPONSE
    )


def list_event_records_after(tx: Transaction, ticket_id: int, after_id: int, limit: int) -> list[EventRecord]:
    tickets.get(tx, ticket_id)
    return events.list_event_records(tx, ticket_id, after_id=after_id, first_count=limit)
