"""Server-sent events that tell a page to reload. They carry no data, so a reconnect cannot lose any."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import StreamingResponse

from frontdesk.app.admin import tokens
from frontdesk.app.views import dashboard
from frontdesk.app.views.notifications import TopicWatcher, watch_stage_changes
from frontdesk.web.auth import TOKEN_DEPENDENCIES, DeskDependency

routes = APIRouter(include_in_schema=False, dependencies=TOKEN_DEPENDENCIES)
_MIN_INTERVAL_SECONDS = 0.5
# Cooldowns and the date change without a commit, and proxies close an idle stream.
_MAX_INTERVAL_SECONDS = 10


class SseStreamRegistry:
    """Tracks open streams so that the server can end them at shutdown. Browsers keep them open otherwise."""

    def __init__(self) -> None:
        self.is_closed = False
        self.wake_events: set[asyncio.Event] = set()

    def close(self) -> None:
        self.is_closed = True
        self.wake_streams()

    def wake_streams(self) -> None:
        """Make every open page refresh, after a change that is not in the store."""
        for event in self.wake_events:
            event.set()


@routes.get("/events")
async def stream_changes(
    request: Request, desk: DeskDependency, ticket_id: Annotated[int | None, Query(alias="ticket")] = None
) -> StreamingResponse:
    """Send an event when the desk, or the Ticket `ticket_id`, changes, for as long as the token is valid."""
    return _build_stream(request, desk, dashboard.watch_changes(desk.runtime, ticket_id))


@routes.get("/events/stages")
async def stream_stage_changes(request: Request, desk: DeskDependency) -> StreamingResponse:
    """Send an event when any Ticket changes its stage, for as long as the token is valid."""
    return _build_stream(request, desk, watch_stage_changes(desk.runtime))


def _build_stream(
    request: Request, desk: DeskDependency, watch: AbstractContextManager[TopicWatcher]
) -> StreamingResponse:
    streams: SseStreamRegistry = request.app.state.streams

    async def iter_notifications() -> AsyncIterator[str]:
        with watch as watcher:
            streams.wake_events.add(watcher.notified)
            try:
                while not streams.is_closed and await tokens.authenticate_token(desk.runtime, request.state.token):
                    yield "retry: 1000\ndata: changed\n\n"
                    await asyncio.sleep(_MIN_INTERVAL_SECONDS)
                    await watcher.wait(_MAX_INTERVAL_SECONDS)
            finally:
                streams.wake_events.discard(watcher.notified)

    return StreamingResponse(iter_notifications(), media_type="text/event-stream", headers={"x-accel-buffering": "no"})
