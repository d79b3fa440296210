"""Derives a page's loading state and errors from DevTools events."""

from dataclasses import dataclass, field

from frontdesk.preview.devtools import DevToolsConnection, JsonObject
from frontdesk.preview.errors import DevToolsError
from frontdesk.utils.text import format_single_line

_MAX_ERROR_COUNT = 10
_MAX_ERROR_CHARACTERS = 400


@dataclass
class PageMonitor:
    """Handles the events of the page whose main frame is `frame_id`."""

    connection: DevToolsConnection
    session_id: str
    frame_id: str
    errors: list[str] = field(default_factory=list)
    lifecycle_events: set[str] = field(default_factory=set)
    """The names of the lifecycle events of the current document, such as `load`."""

    def add_error(self, text: str) -> None:
        text = format_single_line(text, _MAX_ERROR_CHARACTERS)
        if text not in self.errors and len(self.errors) < _MAX_ERROR_COUNT:
            self.errors.append(text)

    def handle_event(self, method: str, params: JsonObject) -> None:
        match method, params:
            case "Page.lifecycleEvent", {"frameId": self.frame_id, "name": "init"}:
                self.lifecycle_events.clear()
            case "Page.lifecycleEvent", {"frameId": self.frame_id, "name": "load" | "networkIdle" as name}:
                self.lifecycle_events.add(name)
            case "Page.javascriptDialogOpening", _:
                self.connection.send_command("Page.handleJavaScriptDialog", self.session_id, accept=False)
            case "Runtime.exceptionThrown", {"exceptionDetails": dict(details)}:
                self.add_error(f"Uncaught {_format_value(details.get('exception', {}))}")
            case "Runtime.consoleAPICalled", {"type": "error", "args": list(arguments)}:
                self.add_error(f"console.error: {' '.join(map(_format_value, arguments))}")
            case "Log.entryAdded", {"entry": {"level": "error", "text": str(text)} as entry}:
                # The browser requests the icon even if the page names none.
                if not (url := str(entry.get("url", ""))).endswith("/favicon.ico"):
                    self.add_error(f"{text}: {url}" if url else text)
            case "Inspector.targetCrashed", _:
                raise DevToolsError("the page crashed the browser's renderer")

    async def wait_for_lifecycle_event(self, name: str) -> None:
        while name not in self.lifecycle_events:
            await self.connection.receive_message()


def _format_value(remote_object: JsonObject) -> str:
    return str(remote_object.get("description", remote_object.get("value", "")))
