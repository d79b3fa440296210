"""The scripted model that every agent calls. It samples CPU and memory while the agent waits for a reply."""

import asyncio
import json
import re
from collections import Counter
from copy import replace
from dataclasses import dataclass, field
from os.path import commonprefix

import msgspec
from aiohttp import web

from benchmarks.context_bill import CACHED_PRICE_FACTOR, SUMMARY_RESPONSE, UNCACHED_PRICE_FACTOR
from frontdesk.testing.model import is_verifier_request
from frontdesk.worker.compaction import SUMMARY_PROMPT
from tests.support.providers import (
    APIS,
    NO_OBJECTION_COMPLETION,
    FakeCompletion,
    build_sse_response,
    build_stream_events,
)

FILES = {f"f{index}": f"line of file {index:03}, in a project\n" * 100 for index in range(200)}
_TEXT_PLACEHOLDER = "<middle>"


@dataclass(frozen=True)
class Script:
    """The workload of one run."""

    steps: int
    """Shell commands before the agent is told to end. Each prints one of FILES."""
    api: str = "openai"
    chunks: int = 1
    """The number of chunks in the text of a streamed reply."""
    workers: int = 1
    served_requests: int = 0
    """If not 0, Frontdesk runs as a server, which gets a warm-up request and then this many, one after another."""
    edits: bool = False
    command: str = "cat {}"
    computes_bill: bool = False
    """Whether to compute billed input. That slows the model more at each step, which cools the agent's CPU caches."""


@dataclass
class Readings:
    """The measurements of one run."""

    cpu_samples: list = field(default_factory=list)
    """The process tree's cumulative CPU seconds at each step's request."""
    cpu: float = 0
    """CPU seconds from start to exit, or for each of `Script.served_requests`."""
    pss: int = 0
    """Memory in bytes while every Worker waits for its last reply."""
    first_request_bytes: int = 0
    billed_tokens: float = 0

    def compute_cpu_per_step(self, first, last):
        return (self.cpu_samples[last] - self.cpu_samples[first]) / (last - first)


class MeasuringModel:
    """An HTTP model server that drives `agent` through `script` and records `Readings`."""

    def __init__(self, agent, script, tree):
        self.readings = Readings()
        self.ended = asyncio.Event()
        self.error = None
        self._agent, self._script, self._tree = agent, script, tree
        self._step_counts = Counter()
        self._last_request_barrier = asyncio.Barrier(script.workers)
        self._previous_request = ""
        self.app = web.Application(client_max_size=2**26)
        self.app.router.add_post("/{path:.*}", self._handle_request)

    async def _handle_request(self, request):
        cpu, raw = self._tree.get_cpu_seconds(), await request.read()
        body = msgspec.json.decode(raw)
        if not body.get("tools"):
            reply = FakeCompletion("A title")
        elif is_verifier_request(body):
            reply = NO_OBJECTION_COMPLETION
        elif SUMMARY_PROMPT[:40] in str(_get_messages(body)[-1]):
            self._add_billed_tokens(raw)
            reply = FakeCompletion(SUMMARY_RESPONSE.text)
        else:
            self._add_billed_tokens(raw)
            self.readings.first_request_bytes = self.readings.first_request_bytes or len(raw)
            self.readings.cpu_samples.append(cpu)
            reply = await self._build_next_completion(body, re.search(rb"Job (\d+)", raw)[1])
        if not body.get("stream"):
            return web.json_response(_build_chat_completion(reply, len(raw) // 4))
        api = APIS[request.path.rpartition("/")[2]]
        if self._script.chunks == 1:
            # In one write, as for an agent that does not ask for a stream.
            return build_sse_response(build_stream_events(api, replace(reply, input=len(raw) // 4)))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for chunk in self._generate_sse_chunks(api, reply, len(raw) // 4):
            await response.write(chunk.encode())
        return response

    async def _build_next_completion(self, body, job):
        """Check the previous tool result of `job`, and return the next completion."""
        step = self._step_counts[job]
        self._step_counts[job] += 1
        # An agent whose tool is broken would look cheap.
        last = str(_get_messages(body)[-2:])
        if step and last.count(f"line of file {(step - 1) % len(FILES):03}") < 100:
            self.error = self.error or f"Step {step} did not return its file: {last[-600:]}"
        if step < self._script.steps:
            name = f"f{step % len(FILES)}"
            command = self._script.command.format(name)
            if self._script.edits:
                command += f"; echo more >> {name}"
            calls = [self._agent.build_shell_call(command)]
        else:
            if await self._last_request_barrier.wait() == 0:
                self.readings.pss = self._tree.get_pss_bytes()
                self.ended.set()
            await self.ended.wait()
            calls = self._agent.build_final_calls(self._script)
        calls = tuple((f"call_{step}", name, json.dumps(arguments)) for name, arguments in calls)
        return FakeCompletion("and " * self._script.chunks, calls=calls)

    def _add_billed_tokens(self, raw):
        if self._script.computes_bill:
            body = json.loads(raw, object_hook=_drop_cache_control)
            text = json.dumps([body["tools"], body.get("system"), body["messages"]])
            shared_length = len(commonprefix([text, self._previous_request]))  # noqa: RUF071
            self.readings.billed_tokens += (
                CACHED_PRICE_FACTOR * shared_length + UNCACHED_PRICE_FACTOR * (len(text) - shared_length)
            ) / 4
            self._previous_request = text

    def _generate_sse_chunks(self, api, reply, input_tokens):
        """Yield the server-sent events of `reply`, with its text in `Script.chunks` chunks."""
        # The fake provider sends a text in two halves: the first is dropped, the second repeated.
        template = FakeCompletion(
            "-" * len(_TEXT_PLACEHOLDER) + _TEXT_PLACEHOLDER, calls=reply.calls, input=input_tokens
        )
        size = len(reply.text) // self._script.chunks or 1
        for event in build_stream_events(api, template):
            line = (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            if _TEXT_PLACEHOLDER in line:
                yield from (
                    line.replace(_TEXT_PLACEHOLDER, reply.text[offset : offset + size])
                    for offset in range(0, len(reply.text), size)
                )
            elif "-" * len(_TEXT_PLACEHOLDER) not in line:
                yield line
        if api == "openai":
            yield "data: [DONE]\n\n"


def _get_messages(body):
    return body["messages"] if "messages" in body else body["input"]


def _drop_cache_control(fields):
    return {name: value for name, value in fields.items() if name != "cache_control"}


def _build_chat_completion(reply, input_tokens):
    """Return `reply` as a non-streaming chat completion."""
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": 10, "total_tokens": input_tokens + 10},
    }
