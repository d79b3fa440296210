"""Saves a stopped Ticket's uncommitted edits in the mirror, where its diff can read them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from frontdesk.core.errors import FrontdeskError, StaleOwnerError
from frontdesk.core.stages import Stage
from frontdesk.store import tickets
from frontdesk.store.database import Store
from frontdesk.workspace.ticket_workspace import TicketWorkspace

_SNAPSHOT_TIMEOUT_SECONDS = 5


@asynccontextmanager
async def save_edits_on_stop(store: Store, ticket_id: int, workspace: TicketWorkspace) -> AsyncIterator[None]:
    """Save a snapshot of `workspace` if the body is interrupted because the Ticket was stopped or closed."""

    async def save_if_stopped() -> None:
        # After a failure, the edits are still in the checkout.
        with suppress(FrontdeskError, TimeoutError):
            async with asyncio.timeout(_SNAPSHOT_TIMEOUT_SECONDS):
                if (await store.read(tickets.get, ticket_id)).stage in (Stage.STOPPED, Stage.CLOSED):
                    await workspace.save_edits(include_forks=False)

    try:
        yield
    except asyncio.CancelledError, StaleOwnerError:
        save_task = asyncio.create_task(save_if_stopped())
        try:
            await asyncio.shield(save_task)
        finally:
            # A stop that raises StaleOwnerError also cancels this task, a moment later.
            await save_task
        raise
