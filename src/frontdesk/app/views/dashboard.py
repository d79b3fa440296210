"""Desk-wide queries for the dashboard. Each function runs in one read transaction."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from frontdesk.app.views.messages import MessageStatus, list_recent_messages
from frontdesk.core.acts import RowState
from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.outcomes import Outcome
from frontdesk.core.stages import OPEN_STAGES, Stage
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import UNDECIDED_STATES, TriggerState
from frontdesk.core.usage import DailyUsage, UsageTotal
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, live_output, notifications, outbox, tickets, usage
from frontdesk.store.notifications import TopicWatcher
from frontdesk.store.outbox import OutboxRow
from frontdesk.store.proofs import find_stale_ticket_ids
from frontdesk.store.reports import (
    TicketFilter,
    count_proved_tickets,
    count_refused_rows,
    count_stuck_rows,
    count_tickets_by_stage,
    count_triggers,
    find_tickets,
    find_triggers,
    list_queued_rows,
    list_recently_ended,
    list_refused_rows,
    list_stuck_rows,
)
from frontdesk.store.transaction import Transaction
from frontdesk.store.triggers import TriggerRow

__all__ = ["OutboxRow", "TicketFilter", "TriggerRow", "find_stale_ticket_ids"]

HELD_STATES = (TriggerState.HELD, TriggerState.AWAITING_REPOSITORY)
_MAX_LISTED_ROWS = 25
_MAX_ENDED_TICKETS = 10
_MAX_RECENT_REQUESTS = 3
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class DeskCounts:
    """Counts of Tickets, Triggers and stuck Outbox rows, and today's cost."""

    stages: dict[Stage, int]
    stuck_row_count: int
    refused_row_count: int
    held_trigger_count: int
    observed_trigger_count: int
    undecided_trigger_count: int
    cost_today: float
    unpriced_today: int

    @property
    def action_required_count(self) -> int:
        return self.stages[Stage.BLOCKED] + self.stuck_row_count + self.refused_row_count + self.held_trigger_count


@dataclass(frozen=True)
class DeskOverview:
    """The data of the dashboard's overview page."""

    counts: DeskCounts
    open: dict[Stage, list[Ticket]]
    outcomes: dict[int, Outcome]
    """The outcome of each Ticket that waits for an answer or an approval, by Ticket id."""
    ended: list[Ticket]
    stuck: list[OutboxRow]
    refused: list[OutboxRow]
    held: list[TriggerRow]
    requests: list[MessageStatus]
    """The viewer's recent requests for new work."""


@dataclass(frozen=True)
class UsageHistory:
    """Daily model usage and counts of proved Tickets."""

    days: list[date]
    totals: list[tuple[date, str, UsageTotal]]
    """By day, role and model."""
    proved_counts_by_day: dict[date, int]
    total_proved_count: int
    """A Ticket that was proved on several days counts once."""


def watch_changes(storage: StorageContext, ticket_id: int | None) -> AbstractContextManager[TopicWatcher]:
    """Watch for changes to the page of `ticket_id`, or to any desk-wide page if it is None."""
    if ticket_id is None:
        return storage.store.watch_topics(notifications.ANY_TOPIC)
    return storage.store.watch_topics(
        notifications.get_events_topic(ticket_id), live_output.get_output_topic(ticket_id)
    )


async def load_stale_ticket_ids(storage: StorageContext, candidates: Iterable[Ticket]) -> set[int]:
    """Return the ids of the `candidates` whose Proof is out of date under the current settings."""
    return await storage.store.read(find_stale_ticket_ids, storage.settings, candidates)


async def load_ticket(storage: StorageContext, ticket_id: int) -> Ticket:
    return await storage.store.read(tickets.get, ticket_id)


async def load_desk_counts(storage: StorageContext) -> DeskCounts:
    return await storage.store.read(get_desk_counts)


async def load_desk_overview(storage: StorageContext, viewer_id: str) -> DeskOverview:
    return await storage.store.read(get_desk_overview, viewer_id)


async def search_tickets(storage: StorageContext, search: TicketFilter, limit: int) -> list[Ticket]:
    return await storage.store.read(find_tickets, search, limit)


async def search_triggers(
    storage: StorageContext, states: Collection[TriggerState], source: str, before_id: int | None, limit: int
) -> list[TriggerRow]:
    return await storage.store.read(find_triggers, states, source, before_id, limit)


async def load_undelivered_rows(storage: StorageContext, limit: int) -> list[OutboxRow]:
    return await storage.store.read(list_stuck_and_dropped_rows, limit)


async def load_usage_history(storage: StorageContext, day_count: int) -> UsageHistory:
    return await storage.store.read(get_usage_history, day_count)


async def load_daily_usage(storage: StorageContext, day_count: int | None = None) -> list[DailyUsage]:
    return await storage.store.read(usage.list_daily_usage, day_count)


def get_desk_counts(tx: Transaction, stages: Collection[Stage] = tuple(Stage)) -> DeskCounts:
    """Return the desk's counts, including only Tickets in `stages`."""
    today = next(iter(usage.get_usage_totals(tx, "day", days=1)), UsageTotal(""))
    return DeskCounts(
        stages=count_tickets_by_stage(tx, stages),
        stuck_row_count=count_stuck_rows(tx),
        refused_row_count=count_refused_rows(tx),
        held_trigger_count=count_triggers(tx, HELD_STATES),
        observed_trigger_count=count_triggers(tx, [TriggerState.OBSERVED]),
        undecided_trigger_count=count_triggers(tx, UNDECIDED_STATES),
        cost_today=today.priced_cost,
        unpriced_today=today.unpriced,
    )


def get_desk_overview(tx: Transaction, viewer_id: str) -> DeskOverview:
    """Return the overview, with the recent requests of `viewer_id`."""
    counts = get_desk_counts(tx, OPEN_STAGES)
    tickets_by_stage = {
        stage: tickets.list_tickets(tx, [stage], _MAX_LISTED_ROWS) for stage, count in counts.stages.items() if count
    }
    outcomes = {
        ticket.id: outcome_event.outcome
        for ticket in tickets_by_stage.get(Stage.BLOCKED, ())
        if ticket.need != "budget" and (outcome_event := events.get_latest_event(tx, ticket.id, OutcomeRecorded))
    }
    return DeskOverview(
        counts,
        tickets_by_stage,
        outcomes,
        list_recently_ended(tx, _MAX_ENDED_TICKETS),
        list_stuck_rows(tx, _MAX_LISTED_ROWS) if counts.stuck_row_count else [],
        list_refused_rows(tx, _MAX_LISTED_ROWS) if counts.refused_row_count else [],
        find_triggers(tx, HELD_STATES, limit=_MAX_LISTED_ROWS) if counts.held_trigger_count else [],
        list_recent_messages(tx, viewer_id, None, _MAX_RECENT_REQUESTS),
    )


def list_stuck_and_dropped_rows(tx: Transaction, limit: int) -> list[OutboxRow]:
    """Return up to `limit` each of the stuck rows, the other waiting rows and the dropped rows."""
    return list_stuck_rows(tx, limit) + list_queued_rows(tx, limit) + outbox.list_rows(tx, [RowState.DROPPED], limit)


def get_usage_history(tx: Transaction, day_count: int) -> UsageHistory:
    """Return the usage of the last `day_count` UTC days, including today."""
    today, midnight = datetime.fromtimestamp(tx.now, UTC).date(), tx.now // _SECONDS_PER_DAY * _SECONDS_PER_DAY
    day_starts = {
        today - timedelta(days_ago): midnight - days_ago * _SECONDS_PER_DAY for days_ago in reversed(range(day_count))
    }
    return UsageHistory(
        list(day_starts),
        [(date.fromisoformat(day), role, total) for day, role, total in usage.list_daily_usage(tx, day_count)],
        {day: count_proved_tickets(tx, start, start + _SECONDS_PER_DAY) for day, start in day_starts.items()},
        count_proved_tickets(tx, min(day_starts.values()), midnight + _SECONDS_PER_DAY),
    )
