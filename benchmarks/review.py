"""Measures in Chromium how quickly a large diff opens, and how it responds with many comments."""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.dashboard import SETTINGS
from benchmarks.figures import Figure, run_benchmark
from frontdesk.core.home import Home
from tests.support.browser import open_browser
from tests.support.repos import make_repo
from tests.support.reviews import ReviewedTicket, build_module_text
from tests.support.site import open_dashboard

LINE_COUNT = 120
CHANGED_NUMBERS = (10, 11, 12, 60, 61, 110)


def build_path(index):
    return f"package_{index // 50:03}/module_{index:04}.py"


def build_files(file_count, value=None):
    """Return `file_count` distinct modules. With `value`, each differs from its base in `CHANGED_NUMBERS`."""
    text = build_module_text(LINE_COUNT, CHANGED_NUMBERS if value else (), value)
    return {build_path(index): f"{text}# Module {index}\n" for index in range(file_count)}


@asynccontextmanager
async def open_ticket(file_count):
    with TemporaryDirectory() as directory:
        home = Home(Path(directory, "home"))
        home.root.mkdir()
        home.settings_file.write_text(SETTINGS)
        async with open_dashboard(home) as site:
            yield await ReviewedTicket.create(site, make_repo(Path(directory, "repo"), build_files(file_count)))


async def wait_for_painted(page, selector):
    await page.wait_for_function("selector => document.querySelector(selector)", arg=selector)
    await page.evaluate("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")


async def measure_round(browser, ticket, file_count, comment_count, value):
    """Return the milliseconds of each interaction with a new commit, in a browser context with an empty cache."""
    commit = await ticket.add_commit(build_files(file_count, value))
    if comment_count:
        comments = [
            {"path": build_path(index % file_count), "line": CHANGED_NUMBERS[index // file_count], "text": "Rename it."}
            for index in range(comment_count)
        ]
        body = {"commit": commit, "comments": comments}
        assert (await ticket.site.send_request("POST", f"{ticket.api_path}/reviews", json=body)).status == 200
    async with await browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = await context.new_page()
        await page.goto(ticket.site.login_url)
        times = [time.perf_counter()]
        await page.goto(f"{ticket.site.url}{ticket.path}/diff", wait_until="commit")
        await wait_for_painted(page, ".line-comment" if comment_count else "td.code.added")
        times.append(time.perf_counter())
        last_file = f'.file[data-index="{file_count - 1}"]'
        await page.evaluate("path => { location.hash = `file=${path}` }", build_path(file_count - 1))
        await wait_for_painted(page, last_file)
        times.append(time.perf_counter())
        await page.dispatch_event(f'{last_file} [data-new="110"] button', "click")
        await page.keyboard.type("x")
        await wait_for_painted(page, ".line-comment textarea:focus")
        times.append(time.perf_counter())
    return [1000 * (end - start) for start, end in pairwise(times)]


async def measure_diff(browser, file_count, comment_count, round_count, max_open_ms):
    async with open_ticket(file_count) as ticket:
        rounds = [
            await measure_round(browser, ticket, file_count, comment_count, f"round {index}")
            for index in range(round_count)
        ]
    open_ms, jump_ms, comment_ms = map(statistics.median, zip(*rounds, strict=True))
    return Figure(
        f"A diff of {file_count:,} files" + (f" with {comment_count} comments" if comment_count else ""),
        f"opens in {open_ms:.0f} ms; last file in {jump_ms:.0f} ms; new comment in {comment_ms:.0f} ms",
        f"Headless Chromium without a GPU, the median of {round_count} rounds. Each round opens a new commit, which"
        f" changes {len(CHANGED_NUMBERS)} lines in each generated file, and ends when the first files are painted.",
        target=f"opens in {max_open_ms / 1000:g} s; each action in 1 s",
        is_met=open_ms < max_open_ms and max(jump_ms, comment_ms) < 1000,
    )


async def collect_figures(scale, round_count):
    async with open_browser() as browser:
        return [
            await measure_diff(browser, file_count // scale, comment_count // scale, round_count, max_open_ms)
            for file_count, comment_count, max_open_ms in ((300, 0, 1000), (5000, 0, 3000), (300, 500, 1000))
        ]


def measure_figures(options):
    return asyncio.run(collect_figures(20, 1) if options.quick else collect_figures(1, 5))


if __name__ == "__main__":
    run_benchmark(measure_figures)
