"""The desk's daily cost cap, and the usage meter for jobs that belong to no Ticket."""

import logging

from msgspec import Struct

from frontdesk.core.budget import DAILY_CAP_PREFIX, describe_assumed_cost
from frontdesk.core.errors import BudgetExceededError
from frontdesk.core.events.execution import ModelCalled, NoticeLogged, RouteSelected
from frontdesk.core.routes import ModelCall
from frontdesk.store import pending_calls, tickets, usage
from frontdesk.store.database import Store
from frontdesk.store.transaction import Transaction, mark_small_query
from frontdesk.utils.text import format_cost

_log = logging.getLogger(__name__)
_CACHE_TTL_SECONDS = 1.0


class DailyCap:
    """Enforces `budget.max_daily_cost`.

    Calls of this process count immediately. Those of other processes are read at most once a second, so a fast step
    needs no query.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read_at = float("-inf")
        self._external_cost = 0.0
        self._local_cost = 0.0

    def add_call(self, call: ModelCall) -> None:
        """Count `call`, which must already be recorded in the store."""
        self._local_cost += call.counted_cost

    async def check_limit(self, max_daily_cost: float) -> None:
        """Raise `BudgetExceededError` if today's cost has reached `max_daily_cost`, in US dollars."""
        now = self._store.clock()
        is_cache_fresh = 0 <= now - self._read_at < _CACHE_TTL_SECONDS
        if not is_cache_fresh or self._external_cost + self._local_cost >= max_daily_cost:
            local_cost = self._local_cost
            if await self._store.read(_has_expired_calls):
                await self._store.write(tickets.record_lost_calls)
            self._external_cost = await self._store.read(_get_counted_cost_today) - local_cost
            self._read_at = now
        if self._external_cost + self._local_cost >= max_daily_cost:
            assumed_cost = await self._store.read(usage.get_assumed_cost_today)
            raise BudgetExceededError(
                f"{DAILY_CAP_PREFIX} of {format_cost(max_daily_cost)} is spent. It resets at midnight UTC;"
                f" to continue sooner, raise budget.max_daily_cost.{describe_assumed_cost(assumed_cost)}"
            )


@mark_small_query
def _get_counted_cost_today(tx: Transaction) -> float:
    """Return today's known, assumed and pending cost."""
    # A pending call may belong to a process that died, so its estimate counts before it expires.
    pending_cost = sum(pending.estimate.counted_cost for pending in pending_calls.list_calls(tx))
    return usage.get_cost_today(tx) + usage.get_assumed_cost_today(tx) + pending_cost


@mark_small_query
def _has_expired_calls(tx: Transaction) -> bool:
    return any(pending.expires_at <= tx.now for pending in pending_calls.list_calls(tx))


class TicketlessMeter(Struct, frozen=True):
    """A `UsageMeter` that records calls directly in the store, without a Ticket."""

    store: Store
    task: str = ""

    async def check_budget(self) -> None:
        """Only the daily cap applies."""

    async def reserve(self, estimate: ModelCall, timeout_seconds: float) -> None:
        await self.store.write(pending_calls.add_call, estimate, timeout_seconds, None, self.task)

    async def append(self, *events: ModelCalled | RouteSelected | NoticeLogged) -> None:
        for event in events:
            if isinstance(event, ModelCalled):
                await self.store.write(usage.record_call, event.call, None, self.task)
            elif isinstance(event, NoticeLogged):
                _log.warning("%s", event.text)
