"""Waits for an outage to end during a foreground run, for at most `routing.outage_minutes`."""

import asyncio
from contextlib import suppress

from frontdesk.core.errors import OutageError, StaleOwnerError, StoreUnavailableError
from frontdesk.core.tickets import Ticket
from frontdesk.engine import supervision
from frontdesk.engine.lifecycle import pauses, scheduler
from frontdesk.runtime.runtime import Runtime
from frontdesk.store import notifications, tickets

_POLL_INTERVAL_SECONDS = 2


async def wait_for_retry(runtime: Runtime, ticket: Ticket, run_started_at: float) -> Ticket | None:
    """Wait until `ticket` is no longer paused, or its pause is due and no desk will start it. Return its state.

    Returns None if the next attempt is later than `routing.outage_minutes` after the start of the outage, or after
    `run_started_at` if that is later. Cancellation stops the Ticket, unless a desk is running.
    """
    store = runtime.store
    with store.watch_topics(notifications.get_events_topic(ticket.id)) as watch:
        try:
            while True:
                ticket, now = await store.read(tickets.get, ticket.id), store.clock()
                if not (ticket.is_paused and (pause := ticket.pause)):
                    return ticket
                # `run_started_at` is in the future if the clock has stepped back.
                started_at = max(pause.started_at, run_started_at if run_started_at <= now else 0)
                deadline = started_at + 60 * runtime.settings.routing.outage_minutes
                if pause.retry_at > deadline:
                    return None
                if pause.is_due(now) and not runtime.is_desk_running():
                    return ticket
                await watch.wait(_POLL_INTERVAL_SECONDS if pause.is_due(now) else pause.retry_at - now)
        except asyncio.CancelledError:
            if not runtime.is_desk_running():
                await store.write(scheduler.stop_interrupted_ticket, ticket)
            raise


async def pause_when_store_recovers(runtime: Runtime, ticket: Ticket, error: StoreUnavailableError) -> None:
    """Pause the running `ticket` as soon as the store accepts a write. Raise `error` if it does not in time."""
    settings, outage = runtime.settings, OutageError(str(error))
    try:
        async with asyncio.timeout(60 * settings.routing.outage_minutes):
            with suppress(StaleOwnerError):
                await supervision.retry_while_store_unavailable(
                    lambda: runtime.store.write(
                        pauses.pause_ticket, settings, ticket.id, ticket.epoch, outage, should_reply=False
                    )
                )
    except TimeoutError:
        raise error from None
