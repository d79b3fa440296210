"""Pool slots, cooldowns and call slots that are shared between processes through PostgreSQL."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec import json

from frontdesk.core.errors import StoreUnavailableError
from frontdesk.core.routes import Route
from frontdesk.core.settings.models import PoolStrategy
from frontdesk.engine.supervision import retry_while_store_unavailable
from frontdesk.models.pools import select_route
from frontdesk.store import key_value, timers
from frontdesk.store.database import Store
from frontdesk.store.key_value import Scope
from frontdesk.store.postgres import PostgresBackend
from frontdesk.store.transaction import Transaction

_ROUTE_KEY_PREFIX = "route "
_CALL_KEY_PREFIX = "call "
# No notification is sent when the holder of a slot dies, so waiters also poll.
_POLL_INTERVAL_SECONDS = 2
SlotSelector = Callable[[Transaction, Counter[str]], str | None]


class SharedPoolState:
    """The `PoolState` of a cluster.

    Each process publishes all of its slots as one value, which counts only while the process is alive. Neither a crash
    nor a failed write can therefore leak a slot.
    """

    def __init__(self, store: Store, database: PostgresBackend, owner: str) -> None:
        self._store = store
        self._database = database
        self._owner = owner
        self._local_slots: Counter[str] = Counter()
        self._lock = asyncio.Lock()
        self._needs_publish = asyncio.Event()
        self._call_semaphores: dict[tuple[str, int], asyncio.Semaphore] = {}

    @asynccontextmanager
    async def publish_in_background(self) -> AsyncIterator[None]:
        """Publish slot releases in a background task, and release all of this process's slots on exit."""
        publisher_task = asyncio.create_task(self._publish_on_change())
        try:
            yield
        finally:
            publisher_task.cancel()
            await asyncio.wait([publisher_task])
            with suppress(StoreUnavailableError):
                await self._store.write(self._write_local_slots, Counter())

    async def acquire_route(self, pool: str, routes: Sequence[Route], strategy: PoolStrategy) -> Route:
        keys = {route: f"{_ROUTE_KEY_PREFIX}{route}" for route in routes}

        def select_slot(tx: Transaction, slot_counts: Counter[str]) -> str:
            round_robin_index = int(key_value.get(tx, Scope.POOL_ROUND_ROBIN, pool) or 0)
            if strategy == "round-robin":
                key_value.put(tx, Scope.POOL_ROUND_ROBIN, pool, str(round_robin_index + 1))
            return keys[
                select_route(
                    routes, strategy, {route: slot_counts[key] for route, key in keys.items()}, round_robin_index
                )
            ]

        claimed_key = await self._claim_slot(select_slot)
        return next(route for route, key in keys.items() if key == claimed_key)

    async def release_route(self, route: Route) -> None:
        self._release_slot(f"{_ROUTE_KEY_PREFIX}{route}")

    async def get_running_counts(self) -> Mapping[Route, int]:
        slot_counts = await self._store.read(self._count_remote_slots) + self._local_slots
        return {
            Route.parse(key.removeprefix(_ROUTE_KEY_PREFIX)): count
            for key, count in slot_counts.items()
            if key.startswith(_ROUTE_KEY_PREFIX)
        }

    async def start_cooldown(self, route: Route, seconds: float) -> None:
        await self._store.write(
            lambda tx: key_value.put(tx, Scope.ROUTE_COOLDOWNS, route.name, str(timers.start_timer(tx, seconds)))
        )

    async def get_cooldowns(self) -> Mapping[str, float]:
        end_times, now = await self._store.read(key_value.get_all, Scope.ROUTE_COOLDOWNS), self._store.clock()
        return {name: float(end_time) - now for name, end_time in end_times.items() if float(end_time) > now}

    @asynccontextmanager
    async def acquire_call_slot(self, provider: str, limit: int) -> AsyncIterator[None]:
        key = f"{_CALL_KEY_PREFIX}{provider}"
        # Only the first waiter in this process queries the database.
        async with self._call_semaphores.setdefault((provider, limit), asyncio.Semaphore()):
            with self._store.watch_topics(Scope.POOL_SLOTS.value) as watcher:
                while not await self._claim_slot(lambda _, slot_counts: key if slot_counts[key] < limit else None):
                    await watcher.wait(_POLL_INTERVAL_SECONDS)
        try:
            yield
        finally:
            self._release_slot(key)

    async def _claim_slot(self, select_slot: SlotSelector) -> str | None:
        """Claim and return the slot key that `select_slot` picks, or return None if it picks none."""

        def write_claim(tx: Transaction, local_slots: Counter[str]) -> str | None:
            if key := select_slot(tx, self._count_remote_slots(tx) + local_slots):
                key_value.put(tx, Scope.POOL_SLOTS, self._owner, json.encode(local_slots + Counter([key])).decode())
            return key

        async with self._lock:
            try:
                key = await self._store.write(write_claim, +self._local_slots)
            except BaseException:
                self._needs_publish.set()  # The write may have been committed.
                raise
            if key:
                self._local_slots[key] += 1
            return key

    def _release_slot(self, key: str) -> None:
        self._local_slots[key] -= 1
        self._needs_publish.set()

    async def _publish_on_change(self) -> None:
        async def publish_slots() -> None:
            async with self._lock:
                await self._store.write(self._write_local_slots, +self._local_slots)

        await retry_while_store_unavailable(lambda: self._store.write(self._delete_dead_owner_slots))
        while await self._needs_publish.wait():
            self._needs_publish.clear()
            await retry_while_store_unavailable(publish_slots)

    def _write_local_slots(self, tx: Transaction, local_slots: Counter[str]) -> None:
        key_value.put(tx, Scope.POOL_SLOTS, self._owner, json.encode(local_slots).decode() if local_slots else None)
        tx.notify_topics(Scope.POOL_SLOTS.value)

    def _count_remote_slots(self, tx: Transaction) -> Counter[str]:
        """Return the slot counts, by key, of all other live processes."""
        published = {
            owner: slot_counts
            for owner, slot_counts in key_value.get_all(tx, Scope.POOL_SLOTS).items()
            if owner != self._owner
        }
        total: Counter[str] = Counter()
        for owner in self._database.filter_live_owners(tx.db, published) if published else ():
            total.update(json.decode(published[owner]))
        return total

    def _delete_dead_owner_slots(self, tx: Transaction) -> None:
        owners = set(key_value.get_all(tx, Scope.POOL_SLOTS))
        for owner in owners - self._database.filter_live_owners(tx.db, owners):
            key_value.put(tx, Scope.POOL_SLOTS, owner, None)
