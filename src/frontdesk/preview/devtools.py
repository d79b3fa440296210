"""A client of the Chrome DevTools Protocol over a pipe, on which each JSON message ends with NUL.

The browser has no port, so neither the app nor a page can control it.
"""

import asyncio
import itertools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from frontdesk.preview.errors import DevToolsError, ResponseTooLargeError

type JsonObject = dict[str, Any]

_RESPONSE_START = re.compile(rb'\{"id":(\d+),')


class _Message(msgspec.Struct, rename="camel"):
    id: int = 0
    session_id: str = ""
    method: str = ""
    params: JsonObject = {}
    result: JsonObject = {}
    error: JsonObject | None = None
    is_discarded: bool = False


class DevToolsConnection:
    """Sends one command at a time. Messages are read only during `call` and `receive_message`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._command_ids = itertools.count(1)
        self.event_handlers: dict[str, Callable[[str, JsonObject], None]] = {}
        """By session id. A handler gets the method and parameters of each event."""

    def send_command(self, method: str, session_id: str = "", **params: object) -> int:
        """Send a command without waiting for its response, and return its id."""
        command_id = next(self._command_ids)
        message = {"id": command_id, "method": method, "params": params}
        self._writer.write(msgspec.json.encode(message | ({"sessionId": session_id} if session_id else {})) + b"\0")
        return command_id

    async def call(self, method: str, session_id: str = "", **params: object) -> JsonObject:
        """Send a command and return its result, or raise `DevToolsError`."""
        command_id = self.send_command(method, session_id, **params)
        while (message := await self.receive_message()).id != command_id:
            pass
        if message.is_discarded:
            raise ResponseTooLargeError(f"the response to {method} is too large")
        if message.error:
            raise DevToolsError(f"{method} failed: {message.error.get('message')}")
        return message.result

    async def receive_message(self) -> _Message:
        """Return the next message. An event is first passed to the handler of its session."""
        await asyncio.sleep(0)  # A page that floods the console must not starve the event loop, or evade a timeout.
        try:
            data = await self._reader.readuntil(b"\0")
        except asyncio.IncompleteReadError, ConnectionError:
            raise DevToolsError("the browser exited") from None
        except asyncio.LimitOverrunError as error:
            response_start = _RESPONSE_START.match(await self._reader.readexactly(error.consumed))
            return _Message(id=int(response_start[1]) if response_start else 0, is_discarded=True)
        try:
            message = msgspec.json.decode(data[:-1], type=_Message)
        except ValueError, RecursionError:  # The rest of an oversized message, or text with an unpaired surrogate.
            return _Message()
        if message.method and (handle_event := self.event_handlers.get(message.session_id)):
            handle_event(message.method, message.params)
        return message
