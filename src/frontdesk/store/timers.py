"""Deadlines that are stored as wall-clock time. They all expire when the clock steps back."""

from frontdesk.core.acts import RowState
from frontdesk.core.triggers import UNDECIDED_STATES
from frontdesk.store import key_value
from frontdesk.store.key_value import Scope
from frontdesk.store.schema.messages import outbox, triggers
from frontdesk.store.transaction import Transaction

MAX_CLOCK_SKEW_SECONDS = 60
"""A stored timestamp that is further in the future indicates a clock step, not a difference between two machines."""
_STARTED_AT_KEY = "timer started at"


def start_timer(tx: Transaction, seconds: float) -> float:
    """Return the deadline that is `seconds` from now, and record the start time to detect a later clock step."""
    expire_timers_after_clock_step(tx)
    key_value.put(tx, Scope.CLOCK, _STARTED_AT_KEY, str(tx.now))
    return tx.now + seconds


def expire_timers_after_clock_step(tx: Transaction) -> None:
    """Make every retry due and end every Route cooldown, if the newest timer started in the future."""
    started_at = key_value.get(tx, Scope.CLOCK, _STARTED_AT_KEY)
    if started_at is None or float(started_at) <= tx.now + MAX_CLOCK_SKEW_SECONDS:
        return
    for table, states in ((outbox, [RowState.WAITING]), (triggers, UNDECIDED_STATES)):
        tx.db.execute(table.update().where(table.c.state.in_(states), table.c.due_at > tx.now).values(due_at=tx.now))
    for route_name in key_value.get_all(tx, Scope.ROUTE_COOLDOWNS):
        key_value.put(tx, Scope.ROUTE_COOLDOWNS, route_name, None)
    key_value.put(tx, Scope.CLOCK, _STARTED_AT_KEY, str(tx.now))
