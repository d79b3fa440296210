"""Polling for a condition, with a timeout."""

import asyncio
import inspect
import time

TIMEOUT_SECONDS = 90
FORGE_POLL_INTERVAL_SECONDS = 0.25
"""For a probe that sends requests to a forge, which would keep a core busy at the default interval."""


def wait_until(probe, timeout_seconds=TIMEOUT_SECONDS, *, interval_seconds=0.02):
    """Call `probe` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} s."
        time.sleep(interval_seconds)
    return value


async def async_wait_until(probe, timeout_seconds=TIMEOUT_SECONDS, *, interval_seconds=0.01):
    """Like `wait_until`, without blocking the event loop. `probe` may return a coroutine."""
    async with asyncio.timeout(timeout_seconds):
        while True:
            value = probe()
            if inspect.iscoroutine(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(interval_seconds)
