"""Launches the system's Chromium with Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.waiting import async_wait_until


@asynccontextmanager
async def open_browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "This needs Chromium: see CONTRIBUTING.md."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable)
        try:
            yield browser
        finally:
            await browser.close()


def get_button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


async def intercept_requests(page, url_pattern, handle_route):
    """Pass the requests that match `url_pattern` to `handle_route`, starting with the very next one."""
    await page.route(url_pattern, handle_route)
    if page.url != "about:blank":
        # In a page that is already loaded, interception starts some time after `route` returns.
        await page.route("**/interception-probe", lambda route: route.fulfill(status=204))
        await async_wait_until(
            lambda: page.evaluate("fetch('/interception-probe').then(({ status }) => status === 204)")
        )


async def drop_next_response(page, url_pattern):
    """Let the next request that matches `url_pattern` reach the desk, and lose its response."""
    is_dropped = False

    async def handle_route(route):
        nonlocal is_dropped
        if is_dropped:
            return await route.fallback()
        is_dropped = True
        await route.fetch()
        return await route.abort("connectionreset")

    await intercept_requests(page, url_pattern, handle_route)
