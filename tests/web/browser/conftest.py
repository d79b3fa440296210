"""Fixtures for tests in Chromium. The tests of a module share one browser, and therefore one event loop."""

import re

import pytest_asyncio
from playwright.async_api import expect

from tests.support.browser import open_browser
from tests.support.site import open_dashboard

TIMEOUT_MILLISECONDS = 60_000
LOCAL_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:\d+/(?!elsewhere)")
expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with open_browser() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """A page in a new browser profile. A script error, a CSP violation or an external request fails the test."""
    violations = []
    async with await browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        context.on("weberror", lambda error: violations.append(error.error))
        context.on("console", lambda message: "Security Policy" in message.text and violations.append(message.text))
        context.on("request", lambda request: LOCAL_URL_PATTERN.match(request.url) or violations.append(request))
        yield await context.new_page()
    assert not violations


@pytest_asyncio.fixture(loop_scope="module")
async def site(home, settings_file):
    async with open_dashboard(home) as site:
        yield site


@pytest_asyncio.fixture(loop_scope="module")
async def running_site(home, settings_file):
    async with open_dashboard(home, server_mode=True) as site:
        yield site
