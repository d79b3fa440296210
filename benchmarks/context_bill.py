"""Measures the input tokens of a Worker's context: a real session's sizes, a twenty-Task plan and a fork."""

import asyncio
import csv
import json
import re
import statistics
import tempfile
import time
from contextlib import asynccontextmanager, closing
from os.path import commonprefix
from pathlib import Path

import msgspec

from benchmarks.figures import Figure, format_machine_load, run_benchmark
from frontdesk.core.budget import BudgetLimits
from frontdesk.core.events.worker import (
    ContextStarted,
    ContextSummarized,
    InboxMessageRead,
    ModelResponded,
    ToolCompleted,
)
from frontdesk.core.home import Home
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.model_messages import Response, Text, ToolCall, ToolResult
from frontdesk.core.settings.worker import WorkerSettings
from frontdesk.store import tickets
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.testing.model import ScriptedModel, make_finish_turn, make_tool_turn
from frontdesk.worker import compaction, prompts, side_questions, tools
from frontdesk.worker.context import WorkerContext
from frontdesk.worker.history import estimate_tokens
from frontdesk.worker.recorder import EventRecorder
from tests.support.cli import write_settings
from tests.support.repos import make_repo
from tests.support.tickets import create_started_ticket
from tests.support.workers import get_request_text, list_tool_results, open_worker_harness

CACHED_PRICE_FACTOR, UNCACHED_PRICE_FACTOR = 0.1, 1.25
PRICING_DESCRIPTION = (
    f"A prefix shared with the previous request is billed at {CACHED_PRICE_FACTOR},"
    f" the rest at {UNCACHED_PRICE_FACTOR}."
)
UNLIMITED = BudgetLimits(10**6, 10**12, 10**6, 10**6)
SUMMARY_RESPONSE = Response((Text("s" * 4_000),))


class BillingModel:
    """A fake model session that sums the billed input tokens of the prompts that it receives."""

    def __init__(self):
        self.billed_tokens, self.reply, self._previous_parts = 0.0, None, []

    async def complete(self, prompt):
        parts = [part for message in prompt.messages for part in message.parts]
        fixed_tokens = len(msgspec.json.encode((prompt.system, prompt.tools))) // 4
        pairs = list(zip(parts, self._previous_parts, strict=False))
        shared_length = next((index for index, (part, previous) in enumerate(pairs) if part != previous), len(pairs))
        self.billed_tokens += fixed_tokens * (CACHED_PRICE_FACTOR if self._previous_parts else UNCACHED_PRICE_FACTOR)
        self.billed_tokens += CACHED_PRICE_FACTOR * sum(map(estimate_tokens, parts[:shared_length]))
        self.billed_tokens += UNCACHED_PRICE_FACTOR * sum(map(estimate_tokens, parts[shared_length:]))
        self._previous_parts = parts
        return SUMMARY_RESPONSE if parts[-1] == Text(compaction.SUMMARY_PROMPT) else self.reply


async def compute_session_bill(rows, context_started, settings):
    """Replay the message sizes in `rows` through context compaction, and return the billed input tokens."""
    model, recorder = BillingModel(), EventRecorder(None, WorkerContext(context_started))
    for row in rows:
        size, pending_calls = int(row["bytes"]), recorder.context.history.pending_calls
        if row["role"] == "assistant":
            names = filter(None, row["tool_name"].split(";"))
            calls = [ToolCall(f"{row['index']}.{index}", name, "{}") for index, name in enumerate(names)]
            model.reply = Response((Text("a" * size), *calls))
            recorder.add_events(ModelResponded(await compaction.complete_with_compaction(recorder, model, settings)))
        elif row["role"] == "tool" and pending_calls:
            recorder.add_events(ToolCompleted(ToolResult(pending_calls[0].id, "o" * min(size, settings.output_bytes))))
        elif row["role"] in ("user", "user_shell"):
            visible_bytes = size if row["role"] == "user" else min(size, settings.output_bytes)
            recorder.add_events(
                InboxMessageRead(InboxMessage("person" if row["role"] == "user" else "desk", "u" * visible_bytes))
            )
    return model.billed_tokens


async def measure_real_session(data_directory):
    rows = list(csv.DictReader((data_directory / "session_sizes.csv").read_text("utf-8-sig").splitlines()))
    optional_names = ("message", "screenshot")
    tool_specs = tuple(tool.build_spec(name) for name, tool in tools.TOOLS.items() if name not in optional_names)
    billed_tokens = await compute_session_bill(
        rows, ContextStarted(prompts.WORKER_SYSTEM_PROMPT, tool_specs, "The request."), WorkerSettings()
    )
    baseline_settings = WorkerSettings(output_bytes=50_000, clear_after=10**9, summarise_after=160_000)
    baseline_tokens = await compute_session_bill(
        rows, ContextStarted("p" * 32_000, (), "The request."), baseline_settings
    )
    return Figure(
        "Billed input on a real session's sizes",
        f"{billed_tokens / baseline_tokens:.2f} of the baseline ({billed_tokens:,.0f} tokens)",
        f"A simulation: the {len(rows):,} message sizes of session_sizes.csv (from pi-mono, MIT) go through the "
        "product's context code at four bytes a token, summary calls included. The baseline is the same code with an "
        f"8,000-token prompt, a 50 KB output cap, no clearing and a summary at 160,000 tokens. {PRICING_DESCRIPTION} "
        "It says nothing of the solve rate.",
        f"baseline {baseline_tokens:,.0f} tokens",
        "at most 0.5",
        billed_tokens <= baseline_tokens / 2,
    )


@asynccontextmanager
async def open_scripted_worker(script, files, settings=""):
    with tempfile.TemporaryDirectory() as directory, ScriptedModel(script) as model:
        home = Home(Path(directory, "home"))
        home.root.mkdir()
        write_settings(home, model, f'[models."local/small"]\ncontext_window = 10000000\n{settings}')
        async with open_worker_harness(home, make_repo(Path(directory, "repo"), files), limits=UNLIMITED) as harness:
            yield harness, model


def parse_task_index(body):
    """Return the index of the Task that sent the request `body`, as a string, or None for the parent Worker."""
    return next(iter(re.findall(r"Task: part (\d+)", get_request_text(body))), None)


def count_input_tokens(requests):
    """Return the input tokens sent and billed for `requests`, with a separate cache for each Task."""
    sent_tokens = billed_tokens = 0
    previous_requests = {}
    for body in requests:
        text = json.dumps([body["tools"], body["messages"]])
        shared_length = len(commonprefix([text, previous_requests.get(parse_task_index(body), "")]))  # noqa: RUF071
        previous_requests[parse_task_index(body)] = text
        sent_tokens += len(text) / 4
        billed_tokens += (CACHED_PRICE_FACTOR * shared_length + UNCACHED_PRICE_FACTOR * (len(text) - shared_length)) / 4
    return sent_tokens, billed_tokens


async def measure_task_plan(task_count, steps=6):
    """Compare the input of a plan with `task_count` Tasks against the same reads in one Worker."""
    files = {f"f{index}": f"line {index:05} of a source file\n" * 110 for index in range(task_count * steps)}
    reads = [make_tool_turn("shell", command=f"cat {name}") for name in files]
    task_requests = [
        {"task_id": f"t{index}", "goal": f"part {index}", "tools": ["shell"], "paths": ["**"]}
        for index in range(task_count)
    ]

    def delegate_reads(body):
        result_count, task = len(list_tool_results(body)), parse_task_index(body)
        if task is None:
            return make_finish_turn() if result_count else make_tool_turn("delegate", tasks=task_requests)
        return (
            reads[int(task) * steps + result_count]
            if result_count < steps
            else make_finish_turn("Found what was asked. " * 10)
        )

    async with open_scripted_worker(delegate_reads, files) as (harness, model):
        await harness.run_worker()
    sent_tokens, billed_tokens = count_input_tokens(model.requests)
    report = list_tool_results(model.requests[-1])[0]
    assert report.count('"status":"ok"') == task_count, report
    baseline_settings = "[worker]\nclear_after = 1000000000\nsummarise_after = 1000000000"
    async with open_scripted_worker([*reads, make_finish_turn()], files, baseline_settings) as (harness, model):
        await harness.run_worker()
    baseline_sent_tokens, baseline_billed_tokens = count_input_tokens(model.requests)
    method = (
        f"A scripted model reads {steps} files of 3 KB in each of {task_count} Tasks, in real sandboxes. The baseline"
        " is the same reads in one Worker that keeps everything. Requests are counted at four bytes a token."
    )
    return [
        Figure(
            f"Input of a {task_count}-Task plan",
            f"{sent_tokens / baseline_sent_tokens:.2f} of one loop",
            method,
            "",
            "at most 0.2 for twenty Tasks",
            sent_tokens <= baseline_sent_tokens / 5 if task_count == 20 else None,
        ),
        Figure(
            f"Billed input of a {task_count}-Task plan",
            f"{billed_tokens / baseline_billed_tokens:.2f} of one loop",
            "Billed as above, with no cache in common between Tasks.",
        ),
        Figure(
            "Growth of the parent's context",
            f"{len(report) // task_count} bytes a Task",
            "The size of that plan's Results.",
        ),
    ]


async def time_fork(turn_count, size):
    """Return the median seconds to fork a history of `turn_count` turns, and the fork's size in bytes."""
    with tempfile.TemporaryDirectory() as directory, closing(Store(SqliteBackend(Path(directory, "db")))) as store:
        ticket = await create_started_ticket(store)
        await store.write(tickets.append, ticket.id, ContextStarted(prompts.WORKER_SYSTEM_PROMPT, (), "The request."))
        for turn in range(turn_count):
            reply = ModelResponded(Response((ToolCall(str(turn), "shell", '{"command": "make"}'),)))
            output = ToolCompleted(ToolResult(str(turn), "o" * (size if turn < turn_count - 4 else 1_000)))
            await store.write(
                tickets.append, ticket.id, reply, output, *[ContextSummarized("s" * 1_000, 2)] * (turn == 1)
            )
        durations = []
        for _ in range(30):
            start = time.perf_counter()
            forked = store.read_blocking(side_questions.load_fork_messages, ticket.id, WorkerSettings())
            durations.append(time.perf_counter() - start)
    return statistics.median(durations), len(msgspec.json.encode(forked))


async def measure_fork():
    (small_time, small_size), (large_time, large_size) = (
        await time_fork(8, 1_000),
        await time_fork(60, 25_000_000 // 56),
    )
    return Figure(
        "Fork of a 60-turn, 25 MB history",
        f"{large_time * 1000:.1f} ms, {large_size / 1000:.1f} KB",
        "From the log in SQLite, median of 30. The last four turns are 1 KB each in both histories."
        f" {format_machine_load()}",
        f"an 8-turn history: {small_time * 1000:.1f} ms, {small_size / 1000:.1f} KB",
        "depends on the window alone",
        large_time <= 2 * small_time and large_size <= 1.05 * small_size,
    )


def measure_figures(options):
    async def collect_figures():
        figures = [await measure_real_session(options.data_directory)] if options.data_directory else []
        figures += await measure_task_plan(4 if options.quick else 20)
        return [*figures, await measure_fork()]

    return asyncio.run(collect_figures())


if __name__ == "__main__":
    run_benchmark(measure_figures)
