"""Repeats a setup that failed because a registry dropped a connection."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from frontdesk.core.errors import InfrastructureError
from frontdesk.sandbox.filesystem import recreate_directory, run_filesystem_operation

RETRY_DELAYS_SECONDS: tuple[float, ...] = (1, 5)
_DROPPED_CONNECTION = re.compile(
    r"(?i)ECONNRESET|connection (was )?(reset|aborted|broken|closed before)|socket hang up|RemoteDisconnected"
    r"|IncompleteRead|Empty reply from server|tls handshake eof|spurious network error"
    r"|\b(502 Bad Gateway|503 Service Unavailable|504 Gateway Time-?out|429 Too Many Requests)"
)
_SEARCHED_CHARACTERS = 3000


async def run_with_retries(run_setup: Callable[[Path], Awaitable[Path]], directory: Path) -> Path:
    """Call `run_setup` in `directory`. Each attempt starts from an empty one, as a setup need not be idempotent."""
    for delay_seconds in RETRY_DELAYS_SECONDS:
        try:
            return await run_setup(directory)
        except InfrastructureError as error:
            if not _DROPPED_CONNECTION.search(error.output[-_SEARCHED_CHARACTERS:]):
                raise
        await asyncio.sleep(delay_seconds)
        await run_filesystem_operation(recreate_directory, directory)
    return await run_setup(directory)
