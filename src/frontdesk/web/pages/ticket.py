"""The tabs of a Ticket's page: timeline, Proof, screenshots and Mandate."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from frontdesk.app.service.desk import Desk
from frontdesk.app.views import diffs, messages, tickets
from frontdesk.app.views.event_text import format_proof_lines
from frontdesk.app.views.merge_command import build_merge_command
from frontdesk.app.views.tickets import TicketView
from frontdesk.core.evidence_text import list_evidence_items
from frontdesk.core.stages import RUNNING_STAGES
from frontdesk.web.auth import SIGN_IN_DEPENDENCIES, DeskDependency
from frontdesk.web.pages import timeline
from frontdesk.web.parameters import BeforeIdQuery, EventIdPathParameter, IdPathParameter, TextQuery
from frontdesk.web.rendering import render_template

routes = APIRouter(prefix="/tickets/{number}", include_in_schema=False, dependencies=SIGN_IN_DEPENDENCIES)


@routes.get("")
async def show_timeline(
    request: Request,
    desk: DeskDependency,
    ticket_id: IdPathParameter,
    before: BeforeIdQuery = None,
    task: TextQuery = "",
) -> Response:
    """Render the timeline page that precedes the event id `before`, limited to `task` if one is given."""
    view = await tickets.load_ticket_view(desk.runtime, ticket_id)
    page = await tickets.load_timeline_page(desk.runtime, ticket_id, before, task or None)
    is_running = view.report.ticket.stage in RUNNING_STAGES
    rows = await asyncio.to_thread(
        timeline.build_timeline_rows, page.records, page.following_records, view.report.mandate, is_running=is_running
    )
    latest_message = await messages.load_latest_ticket_message(desk.runtime, request.state.token_owner.name, ticket_id)
    return await render_ticket_tab(
        request, desk, "timeline", view, page=page, rows=rows, task=task, latest_message=latest_message
    )


@routes.get("/steps/{event_id}")
async def show_step(
    request: Request,
    desk: DeskDependency,
    ticket_id: IdPathParameter,
    event_id: EventIdPathParameter,
    call: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Render the details of the event `event_id`, or of its tool call at index `call`."""
    records = await tickets.load_step_records(desk.runtime, ticket_id, event_id)
    return await render_template(
        request, "step.html", blocks=await asyncio.to_thread(timeline.build_detail_blocks, records, call)
    )


@routes.get("/proof")
async def show_proof(request: Request, desk: DeskDependency, ticket_id: IdPathParameter) -> Response:
    view = await tickets.load_ticket_view(desk.runtime, ticket_id)
    return await render_ticket_tab(
        request, desk, "proof", view, proof_lines=format_proof_lines(view.proof) if view.proof else []
    )


@routes.get("/screenshots")
async def show_screenshots(request: Request, desk: DeskDependency, ticket_id: IdPathParameter) -> Response:
    return await render_ticket_tab(
        request, desk, "screenshots", await tickets.load_ticket_view(desk.runtime, ticket_id)
    )


@routes.get("/mandate")
async def show_mandate(request: Request, desk: DeskDependency, ticket_id: IdPathParameter) -> Response:
    return await render_ticket_tab(request, desk, "mandate", await tickets.load_ticket_view(desk.runtime, ticket_id))


async def render_ticket_tab(request: Request, desk: Desk, tab: str, view: TicketView, **context: object) -> Response:
    """Render `ticket_{tab}.html` with `context` and the variables that all tabs share."""
    budget = desk.runtime.settings.budget
    context["is_proof_stale"] = desk.runtime.settings.is_proof_stale(
        view.report.mandate, view.report.ticket.settings_digest
    )
    ticket, outcome = view.report.ticket, view.report.outcome
    context.setdefault("shown_commit", None)
    context["approval_items"] = (
        await diffs.load_approval_items(desk.runtime, ticket.id, outcome) if ticket.need and outcome else []
    )
    context["merge_command"] = build_merge_command(
        desk.runtime.settings.get_ticket_url(view.report.mandate), ticket.branch
    )
    context["evidence_items"] = list_evidence_items(view.proof) if view.proof else []
    return await render_template(request, f"ticket_{tab}.html", status_code=200, view=view, budget=budget, **context)
