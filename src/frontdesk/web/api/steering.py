"""The API routes that send a message to a Ticket or change its stage."""

from typing import Annotated

from fastapi import Body

from frontdesk.app.web_messages import send_ticket_message
from frontdesk.execution import side_questions
from frontdesk.web.api import schemas
from frontdesk.web.api.common import TicketActionsDependency, create_router, summarize_ticket, summarize_tickets
from frontdesk.web.api.schemas import TicketSummary
from frontdesk.web.auth import DeskDependency, TokenOwnerDependency
from frontdesk.web.parameters import IdPathParameter

routes = create_router("Steering")


@routes.post("/tickets/{number}/say", operation_id="reply_api_tickets__number__say_post", summary="Reply")
async def send_message(
    desk: DeskDependency, actions: TicketActionsDependency, ticket_id: IdPathParameter, body: schemas.TicketMessage
) -> schemas.TicketMessageResponse:
    """Send `text` through Intake, like a message on the Ticket's Thread.

    A slash command is executed, and a mere acknowledgement starts nothing. The Worker reads any other text at its next
    step, and an idle Ticket is requeued.
    """
    result = await send_ticket_message(desk, actions.person, ticket_id, body.text, body.id)
    summary = await summarize_ticket(actions, result.ticket)
    return schemas.TicketMessageResponse(**dict(summary), message=schemas.RequestStatus.from_status(result.status))


@routes.post(
    "/tickets/{number}/ask", operation_id="ask_on_the_side_api_tickets__number__ask_post", summary="Ask On The Side"
)
async def ask_side_question(
    desk: DeskDependency, token_owner: TokenOwnerDependency, ticket_id: IdPathParameter, body: schemas.Words
) -> schemas.Answered:
    """Answer a question from a read-only fork, without interrupting the Worker. It uses the Ticket's budget."""
    answer = await side_questions.ask_side_question(
        desk.runtime, ticket_id, body.text, credential=desk.get_git_credential, asked_by=token_owner.name
    )
    return schemas.Answered(answer=answer)


@routes.post("/tickets/{number}/stop", operation_id="stop_api_tickets__number__stop_post", summary="Stop")
async def stop_ticket(actions: TicketActionsDependency, ticket_id: IdPathParameter) -> TicketSummary:
    """Stop a Ticket and keep its work."""
    return await summarize_ticket(actions, await actions.stop_ticket(ticket_id))


@routes.post("/tickets/{number}/resume", operation_id="resume_api_tickets__number__resume_post", summary="Resume")
async def resume_ticket(actions: TicketActionsDependency, ticket_id: IdPathParameter) -> TicketSummary:
    """Requeue a Ticket with its remaining budget."""
    return await summarize_ticket(actions, await actions.resume_ticket(ticket_id))


@routes.post("/tickets/{number}/approve", operation_id="approve_api_tickets__number__approve_post", summary="Approve")
async def approve_ticket(
    actions: TicketActionsDependency, ticket_id: IdPathParameter, body: schemas.Approval | None = None
) -> TicketSummary:
    """Approve what the Ticket is waiting for: changed tests, protected paths, a plan or a push."""
    body = body or schemas.Approval()
    return await summarize_ticket(actions, await actions.approve_ticket(ticket_id, body.commit, body.epoch))


@routes.post("/tickets/{number}/reject", operation_id="reject_ticket", summary="Reject")
async def reject_ticket(
    actions: TicketActionsDependency, ticket_id: IdPathParameter, body: schemas.Rejection | None = None
) -> TicketSummary:
    """Decline what the Ticket is waiting for. With `text` the Worker continues; without, the Ticket closes."""
    body = body or schemas.Rejection()
    return await summarize_ticket(actions, await actions.reject_ticket(ticket_id, body.text, body.commit, body.epoch))


@routes.post("/tickets/{number}/close", operation_id="close_ticket", summary="Close")
async def close_ticket(actions: TicketActionsDependency, ticket_id: IdPathParameter) -> TicketSummary:
    """Close a Ticket, which hides it from lists. Its commits and its pull request are unchanged."""
    (ticket,) = await actions.close_tickets([ticket_id])
    return await summarize_ticket(actions, ticket)


@routes.post("/tickets/close", operation_id="close_tickets", summary="Close Several")
async def close_tickets(
    desk: DeskDependency, actions: TicketActionsDependency, body: schemas.TicketSelection
) -> list[TicketSummary]:
    """Close all of `tickets`, or none if one is unknown or merged. A Ticket that is already closed is unchanged."""
    return await summarize_tickets(desk, await actions.close_tickets(body.tickets))


@routes.post(
    "/tickets/{number}/budget",
    operation_id="raise_the_budget_api_tickets__number__budget_post",
    summary="Raise The Budget",
)
async def raise_budget(
    actions: TicketActionsDependency,
    ticket_id: IdPathParameter,
    body: Annotated[schemas.MoreBudget | None, Body(title="More")] = None,
) -> TicketSummary:
    """Add to a Ticket's budget. Without a body, or with only `id`, add the initial budget again."""
    increase = body.limits if body and body.model_fields_set != {"id"} else None
    return await summarize_ticket(actions, await actions.raise_budget(ticket_id, increase, body.id if body else None))
