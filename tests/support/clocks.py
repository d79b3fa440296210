"""Fixtures that make short timeouts independent of the machine's load."""

import asyncio
import time

import pytest

from frontdesk.sandbox.session import SandboxSession
from frontdesk.utils.tasks import cancel_and_wait
from tests.support.waiting import async_wait_until

_MAX_CLOCK_STEP_SECONDS = 0.01


@pytest.fixture
async def stall_free_clock(monkeypatch):
    """Keep stalls of this process, from scheduling or garbage collection, out of the event loop's clock.

    A short timeout then expires only after the loop has had many iterations in which to serve a fake on the same loop.
    """
    loop_time = real_time = time.monotonic()

    def get_loop_time():
        nonlocal loop_time, real_time
        previous_real_time, real_time = real_time, time.monotonic()
        loop_time += min(real_time - previous_real_time, _MAX_CLOCK_STEP_SECONDS)
        return loop_time

    async def keep_loop_awake():
        while True:  # noqa: ASYNC110
            await asyncio.sleep(_MAX_CLOCK_STEP_SECONDS / 2)

    monkeypatch.setattr(asyncio.get_running_loop(), "time", get_loop_time)
    wake_task = asyncio.create_task(keep_loop_awake())
    yield
    await cancel_and_wait(wake_task)


@pytest.fixture
def defer_timeouts(monkeypatch):
    """A function after which the timeout of a sandboxed command starts only when it prints `expected_output`.

    It applies to the commands that contain `command_fragment`. One that ends without that output never times out.
    """
    start_command = SandboxSession.start_command

    def defer_timeouts(expected_output, command_fragment=""):
        async def start_and_wait_for_output(session, command, **options):
            process = await start_command(session, command, **options)
            if command_fragment in command:
                await async_wait_until(lambda: process.result or expected_output in process.get_output().head)
            return process

        monkeypatch.setattr(SandboxSession, "start_command", start_and_wait_for_output)

    return defer_timeouts
