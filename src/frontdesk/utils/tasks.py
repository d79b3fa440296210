"""Cancellation of asyncio tasks. Unlike a `TaskGroup`, these functions raise no `ExceptionGroup`."""

import asyncio
from typing import Any

_CANCEL_RECHECK_SECONDS = 0.05


async def cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancel `tasks` and wait for their cleanup. Their exceptions are discarded."""
    recheck_timer: asyncio.TimerHandle

    def cancel_tasks() -> None:
        nonlocal recheck_timer
        for task in tasks:
            if not task.cancelling():  # A second cancellation would interrupt its cleanup.
                task.cancel()
        # A task also counts as cancelling while its own `asyncio.timeout` expires, and it continues afterwards.
        recheck_timer = asyncio.get_running_loop().call_later(_CANCEL_RECHECK_SECONDS, cancel_tasks)

    cancel_tasks()
    try:
        await asyncio.gather(*tasks, return_exceptions=True)
    finally:
        recheck_timer.cancel()


async def run_until_first_completes(*tasks: asyncio.Task[Any]) -> None:
    """Wait until one of `tasks` is done, then cancel the others and wait for their cleanup.

    Raises the exception of the first failed task, in argument order. A cancelled task is not a failure.
    """
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        # Unlike `gather`, `wait` does not forward a further cancellation to tasks that are cleaning up.
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
