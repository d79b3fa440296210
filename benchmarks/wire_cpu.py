"""Measures the CPU time that one step spends on encoding its request and parsing its response, without a network."""

import json
import time

from benchmarks.figures import Figure, run_benchmark
from frontdesk.core.model_messages import ModelMessage, Prompt, Request, Text, ToolResult
from frontdesk.core.routes import Route
from frontdesk.core.settings import Settings
from frontdesk.models.catalog import Catalog
from frontdesk.models.client import create_request_encoder
from frontdesk.models.plugins import ModelPlugins
from frontdesk.worker.tools import TOOLS
from tests.support.providers import FakeCompletion, build_stream_events

HEADINGS = ("Wire format", "Encode the request", "Parse about 200 stream events", "Target")
PROVIDER_BY_FORMAT = {"Chat completions": "deepseek", "Responses": "openai", "Anthropic Messages": "anthropic"}
STEP_COUNT = 60
RUN_COUNT = 25
DELTA_COUNT = 200
COMPLETION = FakeCompletion("Some text.", "A thought.", (("call_1", "read", '{"path": "calculator.py"}'),))


def build_stream(api: str) -> list[bytes]:
    """Return the events of one response, with `DELTA_COUNT` additional text deltas."""
    events = build_stream_events(api, COMPLETION)
    if api == "responses":
        index, delta = 1, {"type": "response.output_text.delta", "output_index": 0, "delta": "Some "}
    else:
        index, delta = next((index, event) for index, event in enumerate(events) if "Some " in json.dumps(event))
    events[index:index] = [delta] * DELTA_COUNT
    return [json.dumps(event).encode() for event in events]


def measure_run(provider: str) -> dict[str, float]:
    """Return the mean microseconds of CPU per step in one conversation with `provider`."""
    encoder = create_request_encoder(Route(provider, "model"), Catalog(Settings(), ModelPlugins()))
    stream = build_stream(encoder.adapter.provider.api)
    tools = tuple(tool.build_spec(name) for name, tool in TOOLS.items())
    messages: tuple[ModelMessage, ...] = (Request((Text("Fix the bug."),)),)
    seconds = {"encode": 0.0, "parse": 0.0}
    for _ in range(STEP_COUNT):
        prompt = Prompt("A system prompt. " * 100, messages, tools)
        started_at = time.process_time()
        _, parser = encoder.encode_request(prompt)
        encoded_at = time.process_time()
        for event in stream:
            parser.parse_event(event)
        response = parser.build_response()
        seconds["parse"] += time.process_time() - encoded_at
        seconds["encode"] += encoded_at - started_at
        assert response
        messages += (response, Request((ToolResult("call_1", "A line of output.\n" * 100),)))
    return {phase: total / STEP_COUNT * 1e6 for phase, total in seconds.items()}


def measure_figures(options):
    method = f"The mean CPU time per step of a {STEP_COUNT}-step conversation with no network, best of {RUN_COUNT}."
    figures = []
    for name, provider in PROVIDER_BY_FORMAT.items():
        runs = [measure_run(provider) for _ in range(1 if options.quick else RUN_COUNT)]
        encoding, parsing = (f"{min(run[phase] for run in runs):.0f} µs" for phase in ("encode", "parse"))
        figures.append(Figure(name, encoding, method, parsing))
    return figures


if __name__ == "__main__":
    run_benchmark(measure_figures)
