"""The API routes that read Tickets."""

import asyncio
from itertools import islice
from typing import Annotated

from fastapi import Query
from fastapi.responses import PlainTextResponse, StreamingResponse

from frontdesk.app.views import dashboard, tickets
from frontdesk.app.views.notifications import load_newly_blocked_tickets
from frontdesk.app.views.traces import iter_trace_lines
from frontdesk.web.api import schemas
from frontdesk.web.api.common import create_router, summarize_tickets
from frontdesk.web.api.schemas import TicketSummary
from frontdesk.web.auth import DeskDependency
from frontdesk.web.parameters import MAX_ID, AfterIdQuery, IdPathParameter, LimitQuery, TicketSearchDependency
from frontdesk.workspace.diffs import get_ticket_diff

routes = create_router("Tickets")
_TRACE_LINES_PER_CHUNK = 200


@routes.get("/tickets", operation_id="list_tickets_api_tickets_get", summary="List Tickets")
async def list_tickets(
    desk: DeskDependency, search: TicketSearchDependency, limit: LimitQuery = 100
) -> list[TicketSummary]:
    """List Tickets, newest first. `q` searches requests, follow-ups, outcomes, repositories, senders and ids."""
    return await summarize_tickets(desk, await dashboard.search_tickets(desk.runtime, search, limit))


@routes.get("/tickets/{number}", operation_id="show_a_ticket_api_tickets__number__get", summary="Show A Ticket")
async def get_ticket(desk: DeskDependency, ticket_id: IdPathParameter) -> schemas.TicketDetail:
    """Return a Ticket with its result, Mandate and Proof."""
    view = await tickets.load_ticket_view(desk.runtime, ticket_id)
    return await asyncio.to_thread(schemas.TicketDetail.from_view, view, desk.runtime.settings)


@routes.get(
    "/tickets/{number}/events", operation_id="read_the_log_api_tickets__number__events_get", summary="Read The Log"
)
async def list_ticket_events(
    desk: DeskDependency, ticket_id: IdPathParameter, after: AfterIdQuery = 0, limit: LimitQuery = 100
) -> list[schemas.LogEntry]:
    """List a Ticket's events, oldest first."""
    records = await tickets.load_event_records(desk.runtime, ticket_id, after, limit)
    return [schemas.LogEntry.from_record(record) for record in records]


@routes.get(
    "/tickets/{number}/diff",
    response_class=PlainTextResponse,
    operation_id="download_the_diff_api_tickets__number__diff_get",
    summary="Download The Diff",
)
async def download_diff(desk: DeskDependency, ticket_id: IdPathParameter) -> PlainTextResponse:
    """Return the newest commit as a patch against its base, with a stopped Ticket's uncommitted edits."""
    return PlainTextResponse((await get_ticket_diff(desk.runtime, ticket_id)).encode(errors="surrogateescape"))


@routes.get(
    "/tickets/{number}/trace",
    response_class=StreamingResponse,
    operation_id="download_the_trace_api_tickets__number__trace_get",
    summary="Download The Trace",
)
async def download_trace(desk: DeskDependency, ticket_id: IdPathParameter) -> StreamingResponse:
    """Return the trace as JSON lines, in the format of `frontdesk trace`."""
    await dashboard.load_ticket(desk.runtime, ticket_id)
    headers = {"content-disposition": f'attachment; filename="ticket-{ticket_id}.jsonl"'}
    lines = iter_trace_lines(desk.runtime, ticket_id)
    # Starlette reads each chunk on a worker thread, which costs far more than producing one line.
    chunks = iter(lambda: b"".join(islice(lines, _TRACE_LINES_PER_CHUNK)), b"")
    return StreamingResponse(chunks, headers=headers, media_type="application/jsonl")


@routes.get("/notifications", operation_id="list_notifications", summary="List Notifications")
async def list_notifications(
    desk: DeskDependency,
    after: Annotated[int | None, Query(ge=0, le=MAX_ID, description="The `cursor` of the previous response.")] = None,
) -> schemas.Notifications:
    """List the Tickets that were blocked after the cursor `after` and still are. Without it, return only a cursor."""
    result = await load_newly_blocked_tickets(desk.runtime, after)
    return schemas.Notifications(cursor=result.cursor, tickets=await summarize_tickets(desk, result.tickets))
