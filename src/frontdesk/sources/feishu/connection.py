"""Runs the SDK's WebSocket connection ("long connection") on a dedicated thread.

The SDK's `start` blocks forever on one event loop that its module binds at import. This module calls the client's
internal steps instead, on one loop per connection, so that a connection can be stopped and several can coexist.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec

from frontdesk.core.acts import TryLater
from frontdesk.sources.feishu.sdk import load_sdk
from frontdesk.utils.text import format_single_line

_CONNECT_TIMEOUT_SECONDS = 30
_pending_event: ContextVar[Future[None] | None] = ContextVar("pending_event", default=None)
"""A future that completes when the current event is stored. The SDK handles each frame in a separate task."""


class _RunningLoop:
    """A proxy for the running event loop, which replaces the SDK's module-level loop."""

    def __getattr__(self, name: str) -> Any:
        return getattr(asyncio.get_running_loop(), name)


class FeishuConnection:
    """A single-use connection that passes events to `handle_event` on the event loop that created it."""

    def __init__(self, handle_event: Callable[[Any], Awaitable[None]]) -> None:
        self._handle_event = handle_event
        self._main_loop = asyncio.get_running_loop()
        self._connected: Future[None] = Future()
        self._closed: Future[None] = Future()

    async def run_until_disconnected(
        self, base_url: str, app_id: str, app_secret: str, on_connected: Callable[[], None]
    ) -> None:
        """Connect, call `on_connected`, and return when the connection is lost.

        Raises:
            TryLater: The connection failed or timed out.
        """
        await asyncio.to_thread(load_sdk)
        client_coroutine = self._run_client(base_url, app_id, app_secret)
        threading.Thread(target=asyncio.run, args=(client_coroutine,), name="feishu", daemon=True).start()
        try:
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                    await asyncio.wrap_future(self._connected)
            except Exception as error:
                reason = format_single_line(str(error), 200) or "timed out"
                raise TryLater(f"Feishu's long connection did not open: {reason}") from None
            on_connected()
            await asyncio.shield(asyncio.wrap_future(self._closed))
        finally:
            _complete_future(self._closed)

    def _do_without_validation(self, payload: bytes) -> None:
        """Start storing an event. The SDK calls this method by name, and then writes the acknowledgement."""

        async def handle_event() -> None:
            await self._handle_event(msgspec.json.decode(payload))

        _pending_event.set(asyncio.run_coroutine_threadsafe(handle_event(), self._main_loop))

    async def _run_client(self, base_url: str, app_id: str, app_secret: str) -> None:
        """Run the SDK client on the connection's thread until either side closes the connection."""
        # The SDK's reader task ends with an exception that is never retrieved.
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        lark = load_sdk()
        lark.ws.client.loop = _RunningLoop()
        client = lark.ws.Client(app_id, app_secret, lark.core.LogLevel.CRITICAL, self, base_url, auto_reconnect=False)
        client._write_message = partial(_write_once_stored, client._write_message)
        try:
            await client._connect()
            _complete_future(self._connected)
            awaitables = [client._conn.wait_closed(), client._ping_loop(), asyncio.wrap_future(self._closed)]
            await asyncio.wait(map(asyncio.ensure_future, awaitables), return_when=asyncio.FIRST_COMPLETED)
        except Exception as error:
            _complete_future(self._connected, error)
        finally:
            _complete_future(self._closed)
            await client._disconnect()


async def _write_once_stored(write: Callable[[bytes], Awaitable[None]], frame: bytes) -> None:
    """Write `frame` after the current event is stored. If storing fails, Feishu gets no acknowledgement and resends."""
    # Wait here, not in the handler, where one slow event would delay the acknowledgement of all others.
    if pending_event := _pending_event.get():
        await asyncio.wrap_future(pending_event)
    await write(frame)


def _complete_future(future: Future[None], error: Exception | None = None) -> None:
    """Complete `future`, with `error` if there is one, unless it is already done."""
    with suppress(InvalidStateError):
        if error:
            future.set_exception(error)
        else:
            future.set_result(None)
