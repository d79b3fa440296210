"""Measures how page latency grows with a desk's history, and how a very long Ticket scrolls in a browser."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from copy import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select

from benchmarks.figures import Figure, run_benchmark
from frontdesk.core.home import Home
from frontdesk.core.outcomes import Outcome
from frontdesk.core.routes import Route
from frontdesk.core.triggers import Person, TriggerState
from frontdesk.store import tickets
from frontdesk.store.schema.tickets import events
from tests.support import history
from tests.support.browser import open_browser
from tests.support.site import open_dashboard

SETTINGS = '[providers.local]\nbase_url = "http://127.0.0.1:1/v1"\n[roles]\npatch = ["local/small", "local/large"]\n'
HISTORY_DAYS = 30
PAGES = (
    "/",
    "/tickets",
    "/tickets?stage=ended",
    "/tickets?q=discount",
    "/tickets?q=nowhere",
    "/tickets?mine=1",
    "/tickets/1",
    "/tickets/1/diff",
    "/tickets/1/proof",
    "/tickets/1/mandate",
    "/intake",
    "/intake?show=would_accept",
    "/intake?source=ops",
    "/intake/outbox",
    "/models",
    "/settings",
    "/docs",
    "/api/tickets",
    "/metrics",
)
# Scrolls from the bottom to the top and returns the milliseconds of each frame.
SCROLL_SCRIPT = """async () => {
  const frames = [];
  for (let index = 0, last = performance.now(); index < 180; index++) {
    scrollTo(0, document.documentElement.scrollHeight * (1 - index / 180));
    await new Promise(requestAnimationFrame);
    frames.push(performance.now() - last);
    last = performance.now();
  }
  return frames;
}"""


def insert_history(tx, ticket_ids, ticket_count):
    """Insert a Ticket with 100 events and two Triggers for each of `ticket_ids`. The last twenty stay open."""
    now = tx.now
    for ticket_id in ticket_ids:
        tx.now = now - HISTORY_DAYS * 86_400 * (1 - ticket_id / ticket_count)
        ticket_fields = {
            "text": f"The discount is wrong in case {ticket_id}",
            "sender": Person(f"person{ticket_id % 20}"),
        }
        if ticket_count - ticket_id >= 20:
            history.create_proved_ticket(tx, 31, Route("local", ("small", "large")[ticket_id % 2]), **ticket_fields)
        elif ticket_id % 4:
            history.create_working_ticket(tx, 33, **ticket_fields)
        else:
            history.create_blocked_ticket(tx, Outcome("blocked", "Which rate applies?"), steps=32, **ticket_fields)
        history.insert_trigger(tx, f"{ticket_id}a", ticket_fields["text"], TriggerState.ACCEPTED)
        history.insert_trigger(
            tx, f"{ticket_id}b", "Thanks!", TriggerState.DROPPED if ticket_id > 5 else TriggerState.OBSERVED
        )
    tx.now = now


async def open_populated_dashboard(stack, ticket_count):
    home = Home(Path(stack.enter_context(TemporaryDirectory())))
    home.settings_file.write_text(SETTINGS)
    site = await stack.enter_async_context(open_dashboard(home))
    for start in range(1, ticket_count + 1, 100):
        await site.store.write(insert_history, range(start, min(start + 100, ticket_count + 1)), ticket_count)
    return site


async def measure_median_latencies(requests, round_count):
    """Return the median milliseconds of each of `requests`, interleaved so that machine load affects all equally."""
    latencies = [[] for _ in requests]
    for _ in range(round_count):
        for samples, (site, path) in zip(latencies, requests, strict=True):
            start = time.perf_counter()
            await site.get_text(path)
            samples.append(1000 * (time.perf_counter() - start))
    return [statistics.median(samples) for samples in latencies]


def build_comparison_figure(name, small_ms, large_ms, method):
    value = f"{large_ms:.1f} ms against {small_ms:.1f} ms: {large_ms / small_ms:.2f} times"
    return Figure(name, value, method, target="at most 2 times", is_met=large_ms <= 2 * small_ms)


async def measure_scrolling(site, ticket_id, step_count):
    """Load every step of a Ticket in Chromium, and measure the frame times while scrolling."""
    async with open_browser() as browser:
        page = await browser.new_page()
        await page.goto(site.login_url.replace("/?", f"/tickets/{ticket_id}?"))
        while link := await page.query_selector("[data-earlier]"):
            await link.dispatch_event("click")
            await link.wait_for_element_state("hidden")
        assert await page.locator("#timeline summary code").count() == step_count
        await site.store.write(tickets.append, ticket_id, *history.build_step_events(step_count, "one more"))
        await page.wait_for_selector("#timeline > li:last-child >> text=one more", state="attached")
        frames = statistics.quantiles(await page.evaluate(SCROLL_SCRIPT), n=20)
    method = "Headless Chromium without a GPU. Every earlier step is loaded, then 180 frames scroll through them all."
    value = f"{frames[9]:.0f} ms a frame, {frames[18]:.0f} ms at the 95th percentile"
    return Figure(
        f"Scrolling {step_count:,} steps", value, method, target="95% of frames in 50 ms", is_met=frames[18] <= 50
    )


async def collect_figures(ticket_count, step_count, round_count):
    async with AsyncExitStack() as stack:
        small, large = await open_populated_dashboard(stack, 100), await open_populated_dashboard(stack, ticket_count)
        event_count = await large.store.read(lambda tx: tx.db.scalar(select(func.count()).select_from(events)))
        method = (
            f"The median of {round_count} requests on loopback to a desk with {ticket_count:,} generated Tickets and"
            f" {event_count:,} events over {HISTORY_DAYS} days, against one with 100 Tickets. No Ticket has a diff,"
            " and none matches `nowhere` or `mine`."
        )
        pages = {path: await measure_median_latencies([(small, path), (large, path)], round_count) for path in PAGES}
        worst_path = max(pages, key=lambda path: pages[path][1] / pages[path][0])
        figures = [replace(build_comparison_figure(f"`{path}`", *pages[path], method), is_minor=True) for path in PAGES]
        figures.append(
            build_comparison_figure(
                f"Of {len(PAGES)} pages, the one that slows most, `{worst_path}`", *pages[worst_path], method
            )
        )
        short_ticket_id, long_ticket_id = [
            await large.store.write(history.create_working_ticket, length) for length in (50, step_count)
        ]
        latencies = await measure_median_latencies(
            [(large, f"/tickets/{short_ticket_id}"), (large, f"/tickets/{long_ticket_id}")], round_count
        )
        figures.append(
            build_comparison_figure(
                f"A Ticket of {step_count:,} steps", *latencies, "Its page, against that of one with 50 steps."
            )
        )
        return [*figures, await measure_scrolling(large, long_ticket_id, step_count)]


def measure_figures(options):
    return asyncio.run(collect_figures(300, 200, 5) if options.quick else collect_figures(10_000, 5_000, 31))


if __name__ == "__main__":
    run_benchmark(measure_figures)
