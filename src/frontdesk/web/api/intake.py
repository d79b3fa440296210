"""The API routes for requests and Triggers."""

from typing import Annotated
from urllib.parse import quote
from uuid import uuid4

from fastapi import HTTPException, Path, Response

from frontdesk.app.views import dashboard, messages
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.mandates import WEB_SOURCE
from frontdesk.core.triggers import TriggerState
from frontdesk.web.api import schemas
from frontdesk.web.api.common import TicketActionsDependency, create_router, summarize_ticket
from frontdesk.web.api.schemas import TicketSummary
from frontdesk.web.auth import DeskDependency, TokenOwnerDependency
from frontdesk.web.parameters import BeforeIdQuery, IdPathParameter, LimitQuery, TextQuery

routes = create_router("Intake")


@routes.post("/requests", status_code=202, operation_id="ask_for_work_api_requests_post", summary="Ask For Work")
async def submit_request(
    desk: DeskDependency, token_owner: TokenOwnerDependency, body: schemas.NewWork, response: Response
) -> schemas.Received:
    """Submit `text` to Intake like any other message, and respond once it is stored."""
    context = desk.get_engine_context()
    if body.repo and not context.find_repository(body.repo):
        suggestion = format_suggestion(body.repo, sorted(context.repositories_by_name))
        raise UsageError(f"There is no repository {body.repo!r}{suggestion}.")
    if WEB_SOURCE not in desk.sources:
        raise HTTPException(409, f"The Source {WEB_SOURCE!r} is disabled.")
    event_id = f"{token_owner.name}/{body.id}" if body.id else uuid4().hex
    message = {"id": event_id, "thread": event_id, "sender": token_owner.name, "text": body.text, "repo": body.repo}
    await desk.submit(*desk.sources[WEB_SOURCE].translate(message))
    response.headers["location"] = f"/api/requests/{quote(event_id, safe='')}"
    return schemas.Received(id=event_id)


@routes.get("/requests/{id:path}", operation_id="get_request", summary="Show A Request")
async def get_request(
    desk: DeskDependency,
    token_owner: TokenOwnerDependency,
    message_id: Annotated[str, Path(alias="id", max_length=1000, pattern=r"^[^\x00]*$")],
) -> schemas.RequestStatus:
    """Return the Ticket or the reply that a message led to. `id` is from its response, or is your idempotency key."""
    status = await messages.load_message_status(desk.runtime, token_owner.name, message_id)
    return schemas.RequestStatus.from_status(status)


@routes.get("/triggers", operation_id="list_triggers_api_triggers_get", summary="List Triggers")
async def list_triggers(
    desk: DeskDependency,
    state: TriggerState | None = None,
    source: TextQuery = "",
    before: BeforeIdQuery = None,
    limit: LimitQuery = 100,
) -> list[schemas.TriggerRecord]:
    """List Triggers, newest first, with the decisions of the Gate and the Router."""
    rows = await dashboard.search_triggers(desk.runtime, [state] if state else [], source, before, limit)
    return [schemas.TriggerRecord.from_row(row) for row in rows]


@routes.post(
    "/triggers/{number}/accept",
    operation_id="accept_a_trigger_api_triggers__number__accept_post",
    summary="Accept A Trigger",
)
async def accept_trigger(
    actions: TicketActionsDependency, trigger_id: IdPathParameter, body: schemas.Acceptance | None = None
) -> TicketSummary:
    """Open a Ticket for a Trigger that was observed, held or ignored."""
    return await summarize_ticket(actions, await actions.accept_trigger(trigger_id, body.repo if body else None))
