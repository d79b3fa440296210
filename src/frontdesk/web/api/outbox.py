"""The API routes for undelivered Outbox rows."""

from frontdesk.app.views import dashboard
from frontdesk.web.api import schemas
from frontdesk.web.api.common import TicketActionsDependency, create_router
from frontdesk.web.auth import DeskDependency
from frontdesk.web.parameters import IdPathParameter, LimitQuery

routes = create_router("Outbox")


@routes.get("/outbox", operation_id="list_undelivered_rows_api_outbox_get", summary="List Undelivered Rows")
async def list_undelivered_rows(desk: DeskDependency, limit: LimitQuery = 100) -> list[schemas.UndeliveredRow]:
    """List up to `limit` stuck rows, then as many other waiting rows, then as many dropped ones."""
    return [schemas.UndeliveredRow.from_row(row) for row in await dashboard.load_undelivered_rows(desk.runtime, limit)]


@routes.post("/outbox/{number}/retry", operation_id="retry_a_row_api_outbox__number__retry_post", summary="Retry A Row")
async def retry_outbox_row(actions: TicketActionsDependency, row_id: IdPathParameter) -> dict[str, str]:
    """Retry a waiting or dropped Outbox row now."""
    await actions.retry_outbox_row(row_id)
    return {}


@routes.post("/outbox/{number}/drop", operation_id="drop_a_row_api_outbox__number__drop_post", summary="Drop A Row")
async def drop_outbox_row(actions: TicketActionsDependency, row_id: IdPathParameter) -> dict[str, str]:
    """Drop an Outbox row, so that the rows behind it are sent, or dismiss one that its service refused."""
    await actions.drop_outbox_row(row_id)
    return {}
