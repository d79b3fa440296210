"""Consistency between processes that share PostgreSQL, including across restarts and frozen processes."""

import asyncio
import threading
from contextlib import AsyncExitStack, ExitStack, closing

import pytest

from frontdesk.app.cluster import ownership
from frontdesk.core.errors import StaleOwnerError, StoreUnavailableError, UsageError
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.nodes import UNASSIGNED_NODE_OWNER, format_node_owner
from frontdesk.core.routes import Route
from frontdesk.core.stages import Transition
from frontdesk.runtime.shared_pools import SharedPoolState
from frontdesk.store import checkpoints, events, key_value, tickets
from frontdesk.store.advisory_locks import AdvisoryLockSession
from frontdesk.store.database import Store
from frontdesk.store.postgres import PostgresBackend
from tests.support.servers import PASSWORD
from tests.support.tickets import create_queued_ticket
from tests.support.waiting import async_wait_until

pytestmark = [pytest.mark.cluster, pytest.mark.parametrize("database_url", ["postgres"], indirect=True)]
ROUTE_A, ROUTE_B = Route("local", "a"), Route("local", "b/c", "high")


class SimulatedProcess:
    def __init__(self, url, name):
        self.database = PostgresBackend(url, PASSWORD, liveness_timeout_seconds=6)
        self.store = Store(self.database)
        self.lock_session = AdvisoryLockSession(self.database, name)
        self.pool_state = SharedPoolState(self.store, self.database, name)
        self.session = AsyncExitStack()

    async def simulate_crash(self):
        """Close the liveness session without releasing anything, as a crash would."""
        await self.session.aclose()


@pytest.fixture
async def processes(database_url):
    async with AsyncExitStack() as stack:
        processes = [SimulatedProcess(database_url, name) for name in ("one", "two")]
        for process in processes:
            stack.enter_context(closing(process.store))
            await stack.enter_async_context(process.session)
            await process.session.enter_async_context(process.lock_session.keep_alive())
            await stack.enter_async_context(process.pool_state.publish_in_background())
        yield processes


def increment_counter(tx):
    key_value.put(tx, "test", "count", str(int(key_value.get(tx, "test", "count") or 0) + 1))


async def test_writes_are_serialized_across_processes(processes):
    async def increment_repeatedly(process):
        for _ in range(50):
            await process.store.write(increment_counter)

    await asyncio.gather(*map(increment_repeatedly, processes * 2))
    assert await processes[0].store.read(key_value.get, "test", "count") == "200"


async def test_commit_notifies_only_its_topics_unless_payload_is_too_large(processes):
    first, second = (process.store for process in processes)
    # The listener notifies every topic when it connects, so that must happen first.
    with first.watch_topics("probe_topic") as probe_topic:
        await second.write(lambda tx: tx.notify_topics("probe_topic"))
        await asyncio.wait_for(probe_topic.wait(), 30)
    with first.watch_topics("notified_topic") as notified_topic, first.watch_topics("other_topic") as other_topic:
        await second.write(lambda tx: tx.notify_topics("notified_topic", "other_topic"))
        await asyncio.wait_for(asyncio.gather(notified_topic.wait(), other_topic.wait()), 30)
        await second.write(lambda tx: tx.notify_topics("notified_topic"))
        await asyncio.wait_for(notified_topic.wait(), 30)
        assert not other_topic.notified.is_set()
        await second.write(lambda tx: tx.notify_topics(*(f"log:{index}" for index in range(5_000))))
        await asyncio.wait_for(other_topic.wait(), 30)


async def test_writes_and_notifications_work_after_database_restart(processes, postgres):
    first, second = (process.store for process in processes)
    await asyncio.gather(first.write(increment_counter), second.write(increment_counter))
    await asyncio.to_thread(postgres.stop)
    try:
        with pytest.raises(StoreUnavailableError, match=f"{postgres.port}/desk.* cannot be used"):
            await first.write(increment_counter)
    finally:
        await asyncio.to_thread(postgres.start)
    assert second.read_blocking(lambda tx: processes[1].database.filter_live_owners(tx.db, ["one"])) == {"one"}
    await second.write(increment_counter)
    with first.watch_topics("topic") as watch:
        await watch.wait(2)
        await second.write(lambda tx: tx.notify_topics("topic"))
        await asyncio.wait_for(watch.wait(), 30)
    assert await first.read(key_value.get, "test", "count") == "3"


async def test_unconfirmed_commit_is_not_retried(store):
    await create_queued_ticket(store)
    dialect = store.backend.engine.dialect

    def commit_and_disconnect(connection):
        del dialect.do_commit
        connection.commit()
        connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    writer_blocked, writer_released = threading.Event(), threading.Event()
    blocking = asyncio.ensure_future(store.write(lambda tx: writer_blocked.set() or writer_released.wait(60)))
    await async_wait_until(writer_blocked.is_set)

    def append_notice(tx, text):
        dialect.do_commit = commit_and_disconnect
        tickets.append(tx, 1, NoticeLogged(text))

    pending = asyncio.gather(blocking, *(store.write(append_notice, text) for text in "ab"), return_exceptions=True)
    await asyncio.sleep(0)  # Both writes are now queued, so they form one batch.
    writer_released.set()
    results = await pending
    assert all(isinstance(result, StoreUnavailableError) for result in results[1:])
    assert [event.text for event in await store.read(events.list_events, 1, NoticeLogged)] == ["a", "b"]


@pytest.fixture
def idle_stores(database_url):
    """Two stores with no background writes, which would occupy their writer threads."""
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Store(PostgresBackend(database_url, PASSWORD)))) for _ in range(2)]


async def test_write_releases_lock_before_durable_and_returns_after(idle_stores, postgres, database_url):
    def set_standby_names(names):
        postgres.execute_sql(database_url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        postgres.execute_sql(database_url, "SELECT pg_reload_conf()")

    def list_waiting_backends():
        return postgres.execute_sql(database_url, "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'")

    # An absent synchronous standby simulates a slow disk.
    set_standby_names("absent")
    try:
        while not list_waiting_backends():
            probe = asyncio.ensure_future(idle_stores[0].write(lambda tx: None))
            await async_wait_until(lambda probe=probe: probe.done() or list_waiting_backends())
        increment_task = asyncio.ensure_future(idle_stores[1].write(increment_counter))
        await async_wait_until(lambda: len(list_waiting_backends()) == 2)
        assert not increment_task.done()
    finally:
        set_standby_names("")
    await increment_task


async def test_connection_is_terminated_when_process_freezes_in_transaction(processes):
    frozen, second = processes
    with frozen.database.engine.connect() as db:
        frozen.database.begin_write(db)
        await asyncio.wait_for(second.store.write(increment_counter), 60)
        with pytest.raises(Exception, match="terminating connection"):
            db.exec_driver_sql("SELECT 1")


async def test_leader_task_runs_in_one_process_and_fails_over(processes):
    leaders = []

    async def run_leader_task(name):
        leaders.append(name)
        try:
            await asyncio.Event().wait()
        finally:
            leaders.remove(name)

    first = asyncio.create_task(processes[0].lock_session.run_as_leader("polling", lambda: run_leader_task("one")))
    await async_wait_until(lambda: leaders)
    second = asyncio.create_task(processes[1].lock_session.run_as_leader("polling", lambda: run_leader_task("two")))
    await asyncio.sleep(1.5)
    assert leaders == ["one"]
    await processes[0].simulate_crash()
    await async_wait_until(lambda: leaders == ["two"])
    first.cancel()
    second.cancel()
    await asyncio.wait([first, second])


async def test_pool_state_and_cooldowns_are_shared_across_processes(processes):
    first, second = (process.pool_state for process in processes)

    async def has_running_counts(expected):
        return await first.get_running_counts() == expected

    assert [
        await pool_state.acquire_route("router", [ROUTE_A, ROUTE_B], "round-robin")
        for pool_state in (first, second, first)
    ] == [ROUTE_A, ROUTE_B, ROUTE_A]
    assert await second.acquire_route("patch", [ROUTE_A, ROUTE_B], "least-busy") == ROUTE_B
    assert await first.get_running_counts() == {ROUTE_A: 2, ROUTE_B: 2}
    await first.start_cooldown(ROUTE_A, 60)
    assert 0 < (await second.get_cooldowns())[ROUTE_A.name] <= 60
    await second.release_route(ROUTE_B)
    await async_wait_until(lambda: has_running_counts({ROUTE_A: 2, ROUTE_B: 1}))
    await processes[1].simulate_crash()
    await async_wait_until(lambda: has_running_counts({ROUTE_A: 2}))


async def test_provider_limit_holds_across_processes_and_cancellation_leaks_no_slot(processes):
    active_count, max_active_count = 0, 0

    async def hold_call_slot(process):
        nonlocal active_count, max_active_count
        async with process.pool_state.acquire_call_slot("local", 2):
            active_count += 1
            max_active_count = max(max_active_count, active_count)
            try:
                await async_wait_until(lambda: max_active_count >= 2)
                await asyncio.sleep(0.2)
            finally:
                active_count -= 1

    for delay_seconds in (0, 0.001, 0.003, 0.05):
        cancelled = asyncio.create_task(hold_call_slot(processes[0]))
        await asyncio.sleep(delay_seconds)
        cancelled.cancel()
    await asyncio.wait_for(asyncio.gather(*map(hold_call_slot, processes * 5)), 60)
    assert max_active_count == 2


async def test_stale_node_can_neither_acquire_nor_write(store):
    await create_queued_ticket(store)
    await store.write(tickets.append, 1, StageChanged(Transition.START, owner=UNASSIGNED_NODE_OWNER))
    old_ticket = await store.write(ownership.acquire_ticket, 1, format_node_owner("old", "1"), "old", 10.0)
    new_ticket = await store.write(ownership.acquire_ticket, 1, format_node_owner("new", "2"), "new", 20.0)
    assert await store.write(ownership.acquire_ticket, 1, old_ticket.owner, "old", 10.0) is None
    await store.write(ownership.release_ticket, 1, old_ticket.owner, "It left.")
    with pytest.raises(StaleOwnerError):
        await store.write_concurrently(
            checkpoints.add_checkpoint, 1, old_ticket.epoch, "directory", {"start": "0" * 40}, b""
        )
    assert await store.read(tickets.get, 1) == new_ticket


async def test_checkpoint_write_blocks_no_writer_and_is_aborted_by_new_owner(processes):
    first, second = (process.store for process in processes)
    await create_queued_ticket(first)
    await first.write(tickets.append, 1, StageChanged(Transition.START, owner=UNASSIGNED_NODE_OWNER))
    old_ticket = await first.write(ownership.acquire_ticket, 1, format_node_owner("old", "1"), "old", 10.0)
    added, resumed = threading.Event(), threading.Event()

    def add_and_freeze(tx):
        checkpoints.add_checkpoint(tx, 1, old_ticket.epoch, "directory", {"start": "0" * 40}, b"")
        added.set()
        resumed.wait(60)

    checkpoint_task = asyncio.ensure_future(first.write_concurrently(add_and_freeze))
    await asyncio.to_thread(added.wait, 60)
    await second.write(increment_counter)
    await second.write(ownership.acquire_ticket, 1, format_node_owner("new", "2"), "new", 20.0)
    assert not checkpoint_task.done()
    resumed.set()
    with pytest.raises(StoreUnavailableError):
        await checkpoint_task
    assert not await second.read(checkpoints.list_checkpoints, 1)


async def test_migration_is_refused_when_another_process_is_running(processes, postgres, database_url, connect):
    postgres.execute_sql(database_url, "UPDATE alembic_version SET version_num = '0000'")
    with pytest.raises(UsageError, match="Stop its desks and nodes first"):
        Store(connect())
