"""Simulates a year of 100 Tickets a day with a fake clock, and measures what grows with the desk's age."""

import asyncio
import gc
import os
import resource
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure, run_benchmark
from benchmarks.year_workload import REPO_NAME, SECONDS_PER_DAY, SOURCE_NAME, TICKETS_PER_DAY, GitHubStub, Workload
from frontdesk.app.service.cleanup import run_cleanup
from frontdesk.core.home import Home
from frontdesk.runtime.source_manager import StoreSourceContext
from frontdesk.runtime.storage import open_storage
from frontdesk.sources.github import GitHubSettings, GitHubSource

HEADINGS = ("Figure", "Last day", "Middle day", "Target")
LOG_TABLES = {"events", "tickets", "mandates", "triggers", "subscriptions", "calls", "daily_usage", "feedback"}
POLL_INTERVAL_DAYS = 14
MAX_GROWTH = 0.2
MIB = 2**20
METHOD = (
    "{day_count} days of {tickets_per_day} Tickets in one process, compared with day {middle_day}. Real: the SQLite"
    " store, a daily cleanup with git and bubblewrap, and the GitHub Source's polling over loopback HTTP. Generated:"
    " the clock, and each Ticket's rows, which are written with the store's functions. No model, Worker, Router or"
    " Proof runs. Of 100 Tickets, 70 merge after 2 days, 10 are answers, 8 fail with a pull request that closes after"
    " 90 days, 4 are blocked for 45 days, and 8 fail or stop for good. Each has one step, 2 cached checks, 2 replies"
    " and a dropped message. Only 2 Tickets a day have files (a mirror with two commits, and a workspace), so multiply"
    " their sizes by 50. One more a week has a real checkout with an uncommitted edit, and there is a new setup each"
    " week. GitHub is a stub that is polled every 14th day. It sends no ETags, so the response cache, which is capped"
    " at 32 MiB, stays empty. CPU times are medians, and include the stub's."
)


class Sample(NamedTuple):
    memory_mib: float
    poll_milliseconds: float
    poll_request_count: int
    watched_ticket_count: int
    cleanup_milliseconds: float
    temporary_table_mib: float
    working_file_mib: float
    log_table_mib: float
    commit_mib: float


# The fields of `Sample`, with whether each must level off.
FIGURE_SPECS = {
    "memory_mib": ("Resident memory", "{:.0f} MiB", True),
    "poll_milliseconds": ("CPU of an idle poll", "{:.0f} ms", True),
    "poll_request_count": ("Requests of an idle poll", "{}", True),
    "watched_ticket_count": ("Tickets that a poll reads", "{}", True),
    "temporary_table_mib": ("Outbox, caches and other temporary rows", "{:.1f} MiB", True),
    "working_file_mib": ("Workspaces, setups and unpacked Ticket mirrors", "{:.1f} MiB", True),
    "cleanup_milliseconds": ("CPU of an hourly cleanup with nothing to remove", "{:.0f} ms", False),
    "log_table_mib": ("Kept: Tickets, logs, message ids and the ledger", "{:.0f} MiB", False),
    "commit_mib": ("Kept: archived commits and the shared mirror", "{:.1f} MiB", False),
}


def measure_disk_mib(*directories):
    return sum(path.lstat().st_blocks * 512 for directory in directories for path in directory.rglob("*")) / MIB


def measure_table_mib(home):
    """Return the size of each table with its indexes, by name."""
    query = "SELECT tbl_name, sum(pgsize) FROM dbstat('main', 1) JOIN sqlite_schema USING (name) GROUP BY tbl_name"
    with closing(sqlite3.connect(home.database_file)) as database:
        return {name: size / MIB for name, size in database.execute(query)}


async def measure_cpu_milliseconds(operation, run_count):
    durations = []
    for _ in range(run_count):
        started_at = time.process_time()
        await operation()
        durations.append(time.process_time() - started_at)
    return statistics.median(durations) * 1000


async def take_sample(storage, source, github):
    home = storage.home
    poll_milliseconds = await measure_cpu_milliseconds(source.poll_repositories, 21)
    github.request_count = 0
    await source.poll_repositories()
    cleanup_milliseconds = await measure_cpu_milliseconds(lambda: run_cleanup(storage), 5)
    gc.collect()
    resident_pages = int((await asyncio.to_thread(Path("/proc/self/statm").read_text)).split()[1])
    table_sizes = measure_table_mib(home)
    log_table_mib = sum(size for name, size in table_sizes.items() if name in LOG_TABLES or "search" in name)
    ticket_mirror_mib = measure_disk_mib(*home.mirrors_directory.glob("*/tickets"))
    return Sample(
        resident_pages * resource.getpagesize() / MIB,
        poll_milliseconds,
        github.request_count,
        len(await source.desk.tickets()),
        cleanup_milliseconds,
        sum(table_sizes.values()) - log_table_mib,
        measure_disk_mib(home.workspaces_directory, home.setups_directory, home.locks_directory) + ticket_mirror_mib,
        log_table_mib,
        measure_disk_mib(home.mirrors_directory) - ticket_mirror_mib,
    )


async def discard_triggers(*triggers):
    """Ignore what a poll reports, because the workload changes the Tickets' stages itself."""


async def simulate_days(directory, day_count):
    """Run `day_count` days in `directory`, and return the Samples of the middle day and the last day."""
    samples, start_time = [], time.time()
    with open_storage(home=Home(directory / "home")) as storage:
        async with GitHubStub() as github:
            workload = Workload(storage, github, directory / "origin")
            settings = GitHubSettings(type="github", url=github.url, repos=(REPO_NAME,))
            context = StoreSourceContext(storage.store, SOURCE_NAME, discard_triggers)
            source = GitHubSource(SOURCE_NAME, settings, context)
            for day in range(1, day_count + 1):
                storage.store.clock = lambda day=day: start_time + day * SECONDS_PER_DAY
                await workload.generate_day(day)
                await run_cleanup(storage)
                if day % POLL_INTERVAL_DAYS == 0:
                    await source.poll_repositories()
                if day in (day_count // 2, day_count):
                    samples.append(await take_sample(storage, source, github))
            await source.close()
    return samples


def measure_figures(options):
    day_count = 28 if options.quick else 364
    os.environ["GITHUB_TOKEN"] = "stub-token"
    with tempfile.TemporaryDirectory() as directory:
        middle_sample, last_sample = asyncio.run(simulate_days(Path(directory), day_count))
    method = METHOD.format(day_count=day_count, tickets_per_day=TICKETS_PER_DAY, middle_day=day_count // 2)
    figures = []
    for field, (name, value_format, must_level_off) in FIGURE_SPECS.items():
        middle_value, last_value = getattr(middle_sample, field), getattr(last_sample, field)
        has_target = must_level_off and not options.quick
        figures.append(
            Figure(
                name,
                value_format.format(last_value),
                method,
                peer=value_format.format(middle_value),
                target=f"grows under {MAX_GROWTH:.0%}" if has_target else "",
                is_met=last_value < middle_value * (1 + MAX_GROWTH) if has_target else None,
            )
        )
    return figures


if __name__ == "__main__":
    run_benchmark(measure_figures)
