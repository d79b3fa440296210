"""The router factory, dependencies and conversions that the API's modules share."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends

from frontdesk.app.service.desk import Desk
from frontdesk.app.ticket_actions import TicketActions
from frontdesk.app.views import dashboard
from frontdesk.core.tickets import Ticket
from frontdesk.web.api import schemas
from frontdesk.web.api.schemas import TicketSummary
from frontdesk.web.auth import TOKEN_DEPENDENCIES, DeskDependency, TokenOwnerDependency

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "The request was rejected; `error` gives the reason",
        "content": {"application/json": {"schema": schemas.Problem.model_json_schema()}},
    }
}


def create_router(tag: str, prefix: str = "/api") -> APIRouter:
    """Create a router whose routes need a token, and are listed under `tag`."""
    return APIRouter(prefix=prefix, tags=[tag], dependencies=TOKEN_DEPENDENCIES, responses=_ERROR_RESPONSES)


async def _create_ticket_actions(desk: DeskDependency, token_owner: TokenOwnerDependency) -> TicketActions:
    return TicketActions.from_storage(desk.runtime, token_owner.person)


TicketActionsDependency = Annotated[TicketActions, Depends(_create_ticket_actions)]


async def summarize_tickets(desk: Desk, listed_tickets: list[Ticket]) -> list[TicketSummary]:
    stale_ids = await dashboard.load_stale_ticket_ids(desk.runtime, listed_tickets)
    return [TicketSummary.from_ticket(ticket, is_proof_stale=ticket.id in stale_ids) for ticket in listed_tickets]


async def summarize_ticket(actions: TicketActions, ticket: Ticket) -> TicketSummary:
    return TicketSummary.from_ticket(ticket, is_proof_stale=await actions.is_proof_stale(ticket))
