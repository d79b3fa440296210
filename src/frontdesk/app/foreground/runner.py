"""Runs one Ticket in this process until it is idle."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from frontdesk.app.foreground import outages
from frontdesk.app.foreground.request import AuthorizedRequest
from frontdesk.app.service.cleanup import run_daily_cleanup
from frontdesk.app.service.desk import Desk
from frontdesk.app.views import reports
from frontdesk.app.views.reports import Report
from frontdesk.core.errors import FrontdeskError, StoreUnavailableError
from frontdesk.core.events import EventRecord
from frontdesk.core.stages import RUNNING_STAGES, Stage
from frontdesk.core.tickets import Ticket
from frontdesk.engine.lifecycle import scheduler
from frontdesk.execution.runner import run_ticket
from frontdesk.store import events, tickets
from frontdesk.workspace.locking import TicketInUseError, lock_for_removal
from frontdesk.workspace.ticket_workspace import remove_workspace
lazy from frontdesk.app.foreground.forge_lookup import resolve_forge

TicketWatcher = Callable[[Ticket, list[EventRecord]], None]


async def run(desk: Desk, request: AuthorizedRequest, watcher: TicketWatcher | None = None) -> Report:
    """Open a Ticket for `request`, run it until it is idle, and return its Report."""
    runtime = desk.runtime
    ticket = await runtime.store.write(
        scheduler.open_and_start_ticket, runtime.settings, request.mandate, request.notices, runtime.owner
    )
    return await _run_until_idle(desk, ticket, 0, watcher)


async def resume_ticket(desk: Desk, ticket_id: int, watcher: TicketWatcher | None = None) -> Report:
    """Continue a Ticket that is queued or orphaned. A Ticket that another process owns is only watched."""
    ticket = await desk.runtime.store.read(tickets.get, ticket_id)
    mandate = await desk.runtime.store.read(tickets.get_mandate, ticket_id)
    if mandate.forge and mandate.forge not in desk.sources:
        resolve_forge(desk, desk.runtime.settings.get_ticket_url(mandate))
    (last_record,) = await desk.runtime.store.read(events.list_event_records, ticket_id, last_count=1)
    return await _run_until_idle(desk, ticket, last_record.id, watcher)


async def _run_until_idle(desk: Desk, ticket: Ticket, last_event_id: int, watcher: TicketWatcher | None) -> Report:
    """Run or watch `ticket` and deliver its Outbox rows. Raises `FrontdeskError` if delivery fails."""
    runtime = desk.runtime

    async def forward_events() -> None:
        nonlocal last_event_id
        async for current_ticket, event_records in reports.follow_ticket_events(runtime, ticket.id, last_event_id):
            last_event_id = event_records[-1].id if event_records else last_event_id
            if watcher:
                watcher(current_ticket, event_records)
            # If the server that should start a queued Ticket is gone, this process claims it.
            if current_ticket.is_paused or (current_ticket.stage is Stage.QUEUED and not runtime.is_desk_running()):
                return
            # Batch the events of fast steps.
            await asyncio.sleep(0.3 if current_ticket.stage in RUNNING_STAGES else 0)

    delivery_errors: list[str] = []
    started_at = runtime.store.clock()
    if ticket.is_push_pending:
        # A push whose Proof is out of date queues the Ticket again.
        delivery_errors = list(await desk.drain_outbox(ticket.id))
        ticket = await runtime.store.read(tickets.get, ticket.id)
    while ticket.stage in (*RUNNING_STAGES, Stage.QUEUED):
        if reports.is_orphaned(runtime, ticket) or (ticket.stage is Stage.QUEUED and not runtime.is_desk_running()):
            ticket = await runtime.store.write(scheduler.claim_ticket, ticket, runtime.owner)
        watch_task = asyncio.create_task(forward_events())
        try:
            if ticket.owner == runtime.owner:
                await _run_or_stop_ticket(desk, ticket)
            else:
                await watch_task
        finally:
            watch_task.cancel()
        delivery_errors = list(await desk.drain_outbox(ticket.id))
        ticket = await runtime.store.read(tickets.get, ticket.id)
        if ticket.is_paused:
            await forward_events()
            if (next_ticket := await outages.wait_for_retry(runtime, ticket, started_at)) is None:
                break
            ticket = next_ticket
    await forward_events()
    if delivery_errors := delivery_errors or list(await desk.drain_outbox(ticket.id)):
        raise FrontdeskError(
            f"Ticket {ticket.id}'s work is kept, but could not be delivered: {delivery_errors[0]}"
            f" Try again with: frontdesk resume {ticket.id}"
        )
    if not runtime.is_desk_running():
        if ticket.status == "ok":
            with suppress(TicketInUseError), lock_for_removal(runtime.home.get_workspace_directory(ticket.id)):
                await remove_workspace(runtime.home, ticket.id)
        with suppress(StoreUnavailableError, OSError):  # A failed cleanup must not hide the Ticket's outcome.
            await run_daily_cleanup(runtime)
    return await asyncio.to_thread(reports.load_report, runtime, ticket.id)


async def _run_or_stop_ticket(desk: Desk, ticket: Ticket) -> None:
    try:
        await run_ticket(desk.runtime, ticket, credential=desk.get_git_credential)
    except StoreUnavailableError as error:
        await outages.pause_when_store_recovers(desk.runtime, ticket, error)
    except asyncio.CancelledError:
        await desk.runtime.store.write(scheduler.stop_interrupted_ticket, ticket)
        raise
