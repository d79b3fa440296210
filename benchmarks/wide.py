"""Times the commands, the API and the Sources on small and large inputs, with limits on time and memory."""

import asyncio
import os
import threading
from contextlib import AsyncExitStack, closing
from unittest.mock import patch

lazy from matplotlib.figure import Figure as Plot

from benchmarks.desks import create_temporary_home
from benchmarks.figures import IMAGE_DIRECTORY, Figure, run_benchmark
from benchmarks.sizes import commands, inputs
from benchmarks.sizes.costs import MAX_MEMORY_MIB, MAX_SECONDS, measure_with_limits
from benchmarks.sizes.routes import time_routes
from benchmarks.sizes.sources import time_sources
from frontdesk.core.stages import Stage
from frontdesk.store import outbox, reports, tickets
from frontdesk.store.database import Store
from frontdesk.store.sqlite import SqliteBackend
from frontdesk.testing.model import ScriptedModel
from tests.support.cli import run_frontdesk_json, write_settings
from tests.support.desk import TOKEN, ReplyReceiver, ServerProcess, build_webhook_settings
from tests.support.waiting import wait_until

HEADINGS = ("Case", "Large input", "Small input", "Target")
MIN_REPORTED_SLOWDOWN_SECONDS = 0.5


def time_workers(desk, store, script, count):
    def count_done_tickets():
        return store.read_blocking(reports.count_tickets_by_stage, [Stage.DONE])[Stage.DONE]

    def has_undelivered_rows(tx):
        return any(outbox.list_unfinished_rows(tx, ticket.id) for ticket in tickets.list_tickets(tx, limit=count))

    script.finish_barrier, initial_count = threading.Barrier(count), count_done_tickets()
    with measure_with_limits(desk.process) as usage:
        for index in range(count):
            desk.post_message(f"worker{index}", f"RUN echo more >> notes{index} END")
        wait_until(
            lambda: usage.hit_limit or count_done_tickets() == initial_count + count,
            2 * MAX_SECONDS,
            interval_seconds=0.1,
        )
    script.finish_barrier = threading.Barrier(1)
    # The next server would make the remaining pushes, and their CPU time would count for its Sources.
    wait_until(lambda: usage.hit_limit or not store.read_blocking(has_undelivered_rows), MAX_SECONDS)
    return {"{workers} Workers at once, until all are done": usage}


async def measure_cases(sizes):
    """Run every case at `sizes`, and return each `ResourceUsage` by case name template."""
    async with AsyncExitStack() as stack:
        home = stack.enter_context(create_temporary_home())
        script = inputs.Script()
        receiver = stack.enter_context(ReplyReceiver())
        model, directory = stack.enter_context(ScriptedModel(script, record_requests=False)), home.root.parent
        stack.enter_context(patch.dict(os.environ, FRONTDESK_HOME=str(home.root), OPS_TOKEN=TOKEN))
        settings = build_webhook_settings(
            receiver, inputs.create_repository(directory / "shop", 100), extra_toml='repo = "shop"'
        )
        settings += (
            f'[repos.wide]\nurl = "{inputs.create_repository(directory / "wide", sizes.files)}"\ncheck = "true"\n'
        )
        # The Worker's command stays in the foreground, however long it takes.
        settings += f"[worker]\nbackground_after = {MAX_SECONDS}\n"
        settings += '[models."local/small"]\ncontext_window = 200_000\n'
        write_settings(home, model, settings, top_level_keys=f"workers = {sizes.workers}")
        commands.write_input_files(directory, sizes.messages)

        store = stack.enter_context(closing(Store(SqliteBackend(home.database_file))))
        await store.write(inputs.write_postponed_outbox_rows, sizes.tickets)
        usages = dict(commands.time_runs(home, sizes))
        await store.write(inputs.write_tickets, sizes, directory / "shop")
        await store.write(inputs.write_triggers, sizes.triggers)
        usages |= commands.time_commands(home, commands.STANDALONE_COMMANDS)

        token = run_frontdesk_json("token", "add", "alice")["token"]
        with ServerProcess(home) as desk:
            with script.block_replies():
                usages |= time_routes(desk, token) | commands.time_commands(home, commands.SERVER_COMMANDS)
            wait_until(lambda: not store.read_blocking(inputs.count_active_tickets), MAX_SECONDS)
            usages |= time_workers(desk, store, script, sizes.workers)
        return usages | await time_sources(stack, home, store, token, sizes.messages)


def draw_plot(cases):
    plot = Plot(figsize=(11, 0.085 * len(cases) + 1.2), layout="constrained")
    ordered = sorted(cases.items(), key=lambda case: -case[1][0].seconds)
    half = (len(ordered) + 1) // 2
    for axes, part in zip(plot.subplots(1, 2), (ordered[:half], ordered[half:]), strict=True):
        large, small = ([usages[side].seconds for _, usages in part] for side in (0, 1))
        rows = range(len(part))
        axes.hlines(rows, small, large, color="#bbbbbb", zorder=1)
        axes.scatter(small, rows, s=12, color="#4c78a8", label="small input")
        axes.scatter(large, rows, s=12, color="#e39a45", label="large input")
        axes.set_yticks(rows, [name.replace("`", "") for name, _ in part], fontsize=7)
        axes.set(xscale="log", xlim=(0.001, MAX_SECONDS), ylim=(half, -1), xlabel="seconds")
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize=8, frameon=False)
    plot.savefig(IMAGE_DIRECTORY / "wide.png", dpi=100)


def measure_figures(options):
    small_sizes, large_sizes = inputs.SMALL, inputs.QUICK if options.quick else inputs.LARGE
    small, large = (asyncio.run(measure_cases(sizes)) for sizes in (small_sizes, large_sizes))
    cases = {name.format_map(vars(large_sizes)): (usage, small[name]) for name, usage in large.items()}
    if not options.quick:
        draw_plot(cases)
    method = (
        f"The table has the cases that take {MIN_REPORTED_SLOWDOWN_SECONDS} s longer on the large input, and the plot"
        " has all. A cell gives wall time, CPU time and the memory of the largest process. The small inputs are"
        f" {small_sizes.files} files, a diff of {small_sizes.changed}, {small_sizes.output:,} bytes,"
        f" {small_sizes.messages} messages or jobs, and {small_sizes.workers} Workers. Commands and routes run against"
        f" a desk with those three runs as Tickets 1 to 3, Tickets 4 to 6 of {large_sizes.steps:,} steps each (small:"
        f" {small_sizes.steps}), {large_sizes.tickets:,} more Tickets and as many stuck replies"
        f" ({small_sizes.tickets}), and {large_sizes.triggers:,} Triggers ({small_sizes.triggers}). Files hold"
        f" {large_sizes.messages} jobs or messages. A GET is the median of three, and the rest ran once. Messages are"
        " timed until they are on disk, which includes creating them on the remote service, and in the terminal until"
        " they are answered. Git, the sandbox and Gitea are real, the model is scripted, and the other services are"
        " fakes."
    )
    over_limit_count = sum(usage.hit_limit for usage in large.values())
    limit_figure_name = f"Of {len(cases)} cases, those past {MAX_SECONDS} s or {MAX_MEMORY_MIB:,} MiB"
    figures = [
        Figure(
            name,
            str(large_usage),
            method,
            str(small_usage),
            is_minor=large_usage.seconds - small_usage.seconds < MIN_REPORTED_SLOWDOWN_SECONDS,
        )
        for name, (large_usage, small_usage) in cases.items()
    ]
    return [Figure(limit_figure_name, str(over_limit_count), method, target="0", is_met=not over_limit_count), *figures]


if __name__ == "__main__":
    run_benchmark(measure_figures)
