import asyncio
from contextlib import suppress

import pytest

from frontdesk.utils.tasks import cancel_and_wait, run_until_first_completes
from tests.support.waiting import async_wait_until


async def raise_error():
    raise ValueError("invalid")


async def test_run_until_first_completes_waits_for_cleanup_of_other_tasks():
    cleanup_steps = []

    async def block_until_cancelled():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleanup_steps.append("closed")

    await run_until_first_completes(asyncio.create_task(block_until_cancelled()), asyncio.create_task(asyncio.sleep(0)))

    assert cleanup_steps == ["closed"]


async def test_cancel_and_wait_cancels_task_when_its_own_timeout_has_just_expired():
    async def wait_after_timeout():
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        await asyncio.sleep(10)

    task = asyncio.create_task(wait_after_timeout())
    await async_wait_until(task.cancelling, interval_seconds=0)
    await cancel_and_wait(task)
    assert task.cancelled()


async def test_cancel_and_wait_does_not_interrupt_cleanup_when_task_is_already_cancelled():
    async def clean_up_slowly():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return await asyncio.sleep(0.2, "cleaned")

    task = asyncio.create_task(clean_up_slowly())
    await asyncio.sleep(0)
    task.cancel()
    await cancel_and_wait(task)
    assert task.result() == "cleaned"


async def test_run_until_first_completes_raises_unwrapped_exception():
    with pytest.raises(ValueError, match="invalid"):
        await run_until_first_completes(asyncio.create_task(asyncio.Event().wait()), asyncio.create_task(raise_error()))
