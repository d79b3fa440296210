"""A scripted model, served from a real OpenAI-compatible endpoint on loopback."""

import json
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from uuid import uuid4

JsonBody = dict[str, Any]


@dataclass(frozen=True)
class ScriptedTurn:
    """A scripted response. Add turns with `+` to make several tool calls in one response."""

    text: str = ""
    tool_calls: tuple[tuple[str, str], ...] = ()
    finish_reason: str | None = None
    status_code: int = 200

    def __add__(self, other: ScriptedTurn) -> ScriptedTurn:
        return ScriptedTurn(self.text + other.text, self.tool_calls + other.tool_calls)


Script = Iterable[ScriptedTurn] | Callable[[JsonBody], ScriptedTurn]


def make_tool_turn(tool: str, /, **arguments: object) -> ScriptedTurn:
    """Return a turn that calls `tool` with `arguments`."""
    return ScriptedTurn(tool_calls=((tool, json.dumps(arguments)),))


def make_finish_turn(summary: str = "Done.", status: str = "ok", **extra_arguments: object) -> ScriptedTurn:
    """Return a turn that calls the `finish` tool."""
    return make_tool_turn("finish", status=status, summary=summary, **extra_arguments)


def make_submission_turn(*tests: JsonBody, confidence: int = 90, behavior_change: bool = True) -> ScriptedTurn:
    """Return a turn in which the Verifier submits `tests`. Without any, it has no objection."""
    return make_tool_turn("submit_tests", tests=tests, confidence=confidence, behavior_change=behavior_change)


def is_verifier_request(body: JsonBody) -> bool:
    """Return whether the request `body`, in any wire format, comes from the Verifier."""
    return _has_tool(body, "submit_tests")


def is_setup_agent_request(body: JsonBody) -> bool:
    """Return whether the request `body`, in any wire format, comes from the setup agent."""
    return _has_tool(body, "submit_commands")


def _has_tool(body: JsonBody, name: str) -> bool:
    return any(tool.get("function", tool).get("name") == name for tool in body.get("tools") or ())


class ScriptedModel:
    """A model server that responds with the next turn of `script`, or with `script(body)` if it is callable.

    The Verifier has a script of its own, which has no objection by default. Its requests go to `verifier_requests`.
    So has the setup agent, which gives up by default. Its requests go to `setup_agent_requests`.
    """

    def __init__(self, script: Script = (), *, record_requests: bool = True) -> None:
        self.requests: list[JsonBody] = []
        self.verifier_requests: list[JsonBody] = []
        self.setup_agent_requests: list[JsonBody] = []
        self._should_record_requests = record_requests
        self.set_script(script)
        self.set_verifier_script(())
        self.set_setup_agent_script(())
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def set_script(self, script: Script) -> None:
        self._script = _build_responder(script, ScriptedTurn("The script has ended.", status_code=400))

    def set_verifier_script(self, script: Script) -> None:
        """Answer the Verifier with `script`, and with no objection after its last turn."""
        self._verifier_script = _build_responder(script, make_submission_turn())

    def set_setup_agent_script(self, script: Script) -> None:
        """Answer the setup agent with `script`, and give up after its last turn."""
        self._setup_agent_script = _build_responder(script, make_tool_turn("give_up", reason="The script has ended."))

    def handle_request(self, body: JsonBody) -> ScriptedTurn:
        """Record the request `body`, and return the turn to respond with."""
        requests, script = self.requests, self._script
        if is_verifier_request(body):
            requests, script = self.verifier_requests, self._verifier_script
        elif is_setup_agent_request(body):
            requests, script = self.setup_agent_requests, self._setup_agent_script
        if self._should_record_requests:
            requests.append(body)
        return script(body)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


def _build_responder(script: Script, final_turn: ScriptedTurn) -> Callable[[JsonBody], ScriptedTurn]:
    if callable(script):
        return script
    turns = iter(script)
    return lambda _: next(turns, final_turn)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # Stopping a Ticket closes its connection to the model.
            super().handle()

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        raw_body = self.rfile.read(length)
        if len(raw_body) < length:
            raise ConnectionResetError
        body = json.loads(raw_body)
        turn = self.server.model.handle_request(body)
        if turn.status_code != 200:
            return self._send_body(turn.status_code, "application/json", json.dumps({"error": {"message": turn.text}}))
        message = _build_message(turn)
        usage = {"prompt_tokens": len(raw_body) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        reason = turn.finish_reason or ("tool_calls" if turn.tool_calls else "stop")
        choice = {"index": 0, "finish_reason": reason, "delta" if body.get("stream") else "message": message}
        reply = json.dumps({"id": "scripted", "model": body["model"], "choices": [choice], "usage": usage})
        if body.get("stream"):
            return self._send_body(200, "text/event-stream", f"data: {reply}\n\ndata: [DONE]\n\n")
        return self._send_body(200, "application/json", reply)

    def _send_body(self, status: int, content_type: str, text: str) -> None:
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _build_message(turn: ScriptedTurn) -> JsonBody:
    calls = [
        {
            "index": index,
            "id": f"call_{uuid4().hex[:12]}",
            "type": "function",
            "function": {"name": name, "arguments": text},
        }
        for index, (name, text) in enumerate(turn.tool_calls)
    ]
    return {"role": "assistant", "content": turn.text} | ({"tool_calls": calls} if calls else {})
