"""The HTTP server for webhooks, the dashboard, the API and metrics."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from frontdesk.app.admin.doctor_run import BackgroundDoctor
from frontdesk.app.admin.tokens import get_or_create_dashboard_token
from frontdesk.app.service.desk import Desk
from frontdesk.app.service.tracing import export_spans_in_background
from frontdesk.core.errors import UsageError
from frontdesk.web import auth, error_handlers, metrics, sse, webhooks
from frontdesk.web.api import intake, models, openapi, outbox, reviews, screenshots, steering, tickets
from frontdesk.web.api import settings as settings_api
from frontdesk.web.middleware import SecurityMiddleware
from frontdesk.web.pages import desk as desk_pages
from frontdesk.web.pages import diff as diff_pages
from frontdesk.web.pages import settings as settings_pages
from frontdesk.web.pages import ticket as ticket_pages

_API_MODULES = (openapi, tickets, steering, reviews, screenshots, intake, outbox, models, settings_api)
AUTHENTICATED_MODULES = (*_API_MODULES, desk_pages, ticket_pages, diff_pages, settings_pages, sse, metrics)
"""The modules whose `routes` all need a token. The API reference lists their operations in this order."""


def create_app(desk: Desk, notice: str = "") -> FastAPI:
    """Create the FastAPI application for `desk`. `notice` is shown at the top of every page."""
    # FastAPI's own documentation pages are disabled: they load external scripts and need no token.
    app = FastAPI(
        title="Frontdesk",
        version=version("frontdesk"),
        openapi_url=None,
        exception_handlers=error_handlers.EXCEPTION_HANDLERS,
    )
    app.state.desk = desk
    app.state.notice = notice
    app.state.streams = sse.SseStreamRegistry()
    app.state.doctor = BackgroundDoctor(desk, app.state.streams.wake_streams)
    for module in (webhooks, auth, *AUTHENTICATED_MODULES):
        app.include_router(module.routes)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(SecurityMiddleware, get_settings=lambda: desk.runtime.settings.web)
    return app


async def run_http_server(
    desk: Desk,
    port: int | None = None,
    announce: Callable[[str], None] = print,
    *,
    notice: str = "",
    include_token: bool = True,
) -> None:
    """Serve HTTP until cancelled.

    Args:
        port: Overrides `web.port`. 0 selects a free port.
        announce: Called once with a line that ends with the dashboard's URL.
        notice: A short text shown at the top of every page.
        include_token: Whether the announced URL contains the sign-in token.

    Raises:
        UsageError: The port cannot be bound.
    """
    runtime, settings = desk.runtime, desk.runtime.settings.web
    app = create_app(desk, notice)
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    with _create_listener(settings.host, settings.port if port is None else port) as listener:
        async with export_spans_in_background(runtime):
            url = (settings.public_url or _format_listener_url(listener)).rstrip("/") + "/"
            if include_token:
                url += f"?token={await get_or_create_dashboard_token(runtime)}"
            announce(f"Dashboard: {url}")
            server_task = asyncio.create_task(server.serve([listener]))
            try:
                await asyncio.shield(server_task)
            finally:
                app.state.streams.close()
                server.stop_requested.set()
                await server_task
                await app.state.doctor.stop()


class _Server(uvicorn.Server):
    """A uvicorn server that stops on an event and installs no signal handlers."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop_requested = asyncio.Event()

    async def main_loop(self) -> None:
        """Refresh the Date header once a second until `stop_requested` is set."""
        # uvicorn's own loop wakes ten times a second to poll its exit flag.
        while not self.stop_requested.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop_requested.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signal handling to the CLI command, which also stops the rest of the desk."""
        yield


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(f"Cannot listen on {host} port {port}: {reason}. Choose another with --port.") from error
    # asyncio sets this only on sockets that it creates. Without it, a keep-alive response is delayed by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "localhost"
    elif address.version == 6:
        host = f"[{host}]"
    return f"http://{host}:{port}"
