"""Requeues the Tickets that the daily cap blocked, once the cap is raised or resets."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from frontdesk.core.errors import BudgetExceededError
from frontdesk.core.stages import Stage
from frontdesk.engine import ticket_control
from frontdesk.store import tickets
from frontdesk.store.database import Store
from frontdesk.store.transaction import Transaction

DAILY_CAP_TOPIC = "daily cap"
"""Notified when `budget.max_daily_cost` may have changed."""
_POLL_INTERVAL_SECONDS = 60


async def run_daily_cap_loop(store: Store, check_daily_cap: Callable[[], Awaitable[None]]) -> None:
    """Until cancelled, requeue the blocked Tickets whenever `check_daily_cap` raises no `BudgetExceededError`."""
    with store.watch_topics(DAILY_CAP_TOPIC) as watch:
        while True:
            if await store.read(_list_capped_ticket_ids):
                with suppress(BudgetExceededError):
                    await check_daily_cap()
                    await store.write(_requeue_capped_tickets)
            await watch.wait(_POLL_INTERVAL_SECONDS)


def _list_capped_ticket_ids(tx: Transaction) -> list[int]:
    """Return the ids of the Tickets that wait only for the daily cap, oldest first."""
    return sorted(ticket.id for ticket in tickets.list_tickets(tx, [Stage.BLOCKED]) if ticket.is_blocked_by_daily_cap)


def _requeue_capped_tickets(tx: Transaction) -> None:
    for ticket_id in _list_capped_ticket_ids(tx):
        ticket_control.requeue_ticket(tx, ticket_id, reason="The daily cap allows model calls again.")
