"""The services that a process needs to work on Tickets."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from frontdesk.core.home import Home
from frontdesk.core.ports.sandbox import SandboxProvider
from frontdesk.models.service import RoutedModelService
from frontdesk.runtime.locks import acquire_owner_lock
from frontdesk.runtime.storage import StorageContext, open_storage
from frontdesk.sandbox.provider import LocalSandboxProvider
lazy from frontdesk.runtime.shared_pools import SharedPoolState
lazy from frontdesk.store.advisory_locks import AdvisoryLockSession

LeaderRunner = Callable[[str, Callable[[], Awaitable[None]]], Coroutine[Any, Any, None]]
"""Runs a task while holding the named lock, so that no other process of the desk runs it concurrently."""


class Runtime(StorageContext, frozen=True):
    """Storage, models, sandboxes and the owner id of this process."""

    models: RoutedModelService
    sandboxes: SandboxProvider
    owner: str
    run_as_leader: LeaderRunner


@asynccontextmanager
async def open_runtime(
    config: Path | None = None, home: Home | None = None, *, is_node: bool = False, force_sqlite: bool = False
) -> AsyncIterator[Runtime]:
    """Yield a Runtime, and close its resources on exit. The parameters are those of `open_storage`."""
    async with AsyncExitStack() as stack:
        storage = stack.enter_context(open_storage(config, home, is_node=is_node, force_sqlite=force_sqlite))
        home, store = storage.home, storage.store
        owner = stack.enter_context(acquire_owner_lock(home))
        run_as_leader: LeaderRunner = _run_without_lock
        pool_state = None
        if database := storage.shared_database:
            lock_session = AdvisoryLockSession(database, owner)
            pool_state = SharedPoolState(store, database, owner)
            await stack.enter_async_context(lock_session.keep_alive())
            await stack.enter_async_context(pool_state.publish_in_background())
            run_as_leader = lock_session.run_as_leader
        models = RoutedModelService(lambda: storage.settings, store, pool_state)
        stack.push_async_callback(models.close)
        yield Runtime(
            home,
            storage.live_settings,
            store,
            storage.cluster,
            models,
            LocalSandboxProvider(home),
            owner,
            run_as_leader,
        )


async def _run_without_lock(lock_name: str, work: Callable[[], Awaitable[None]]) -> None:
    await work()
