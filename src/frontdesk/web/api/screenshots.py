"""The API routes for a Ticket's screenshots."""

from typing import Annotated

from fastapi import Path, Response
from pydantic import BaseModel, Field

from frontdesk.app.views import screenshots
from frontdesk.core.events.screenshots import PageScreenshot, PageStatus, PreviewFailure
from frontdesk.web.api.common import create_router
from frontdesk.web.auth import DeskDependency
from frontdesk.web.parameters import IdPathParameter

routes = create_router("Review", "/api/tickets/{number}")


class ScreenshotImage(BaseModel):
    """One page of one revision."""

    url: str | None = Field(description="The path of the PNG, or null if the page could not be captured.")
    width: int
    height: int
    cropped: bool
    errors: list[str]
    output: str = Field(description="The app's output, if there are errors.")


class ComparedPage(BaseModel):
    """A page on the base and on the commit."""

    name: str
    path: str
    status: PageStatus
    before: ScreenshotImage
    after: ScreenshotImage


class TicketScreenshots(BaseModel):
    """The pages of a commit and its base."""

    base: str
    commit: str
    pages: list[ComparedPage]


@routes.get("/screenshots", operation_id="list_screenshots", summary="List Screenshots")
async def list_screenshots(desk: DeskDependency, ticket_id: IdPathParameter) -> TicketScreenshots:
    """List the pages of a Ticket's newest capture, before and after its change."""
    capture = await screenshots.load_capture(desk.runtime, ticket_id)
    pages = [
        ComparedPage(
            name=page.name,
            path=page.path,
            status=page.status,
            before=_build_screenshot(ticket_id, page.before, capture.base_failure),
            after=_build_screenshot(ticket_id, page.after, capture.commit_failure),
        )
        for page in capture.pages
    ]
    return TicketScreenshots(base=capture.base, commit=capture.commit, pages=pages)


@routes.get(
    "/screenshots/{sha256}",
    operation_id="get_screenshot",
    summary="Get Screenshot",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
)
async def get_screenshot(
    desk: DeskDependency, ticket_id: IdPathParameter, sha256: Annotated[str, Path(pattern=r"^[0-9a-f]{64}$")]
) -> Response:
    """Return one screenshot as a PNG."""
    return Response(await screenshots.load_image(desk.runtime, ticket_id, sha256), media_type="image/png")


def _build_screenshot(ticket_id: int, screenshot: PageScreenshot, failure: PreviewFailure | None) -> ScreenshotImage:
    return ScreenshotImage(
        url=f"/api/tickets/{ticket_id}/screenshots/{screenshot.image}" if screenshot.image else None,
        width=screenshot.width,
        height=screenshot.height,
        cropped=screenshot.is_cropped,
        errors=[failure.message] if failure else list(screenshot.errors),
        output=failure.output if failure else screenshot.output,
    )
