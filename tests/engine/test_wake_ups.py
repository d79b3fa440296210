"""How often the scheduler and the Outbox dispatcher run a transaction, and how many statements it has."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import Mock

from frontdesk.core.acts import Reply, RowState
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.stages import Transition
from frontdesk.core.triggers import Thread
from frontdesk.engine import supervision
from frontdesk.engine.lifecycle import scheduler
from frontdesk.engine.outbox.dispatcher import OutboxDispatcher
from frontdesk.store import outbox, tickets
from frontdesk.utils.tasks import cancel_and_wait
from tests.support.statements import record_statements
from tests.support.tickets import create_queued_ticket
from tests.support.waiting import async_wait_until


@asynccontextmanager
async def run_loop(store, monkeypatch, coroutine):
    """Run `coroutine` during the block, with no wake-ups for the commits of other processes."""
    monkeypatch.setattr(store.backend, "poll_commits", lambda get_connection: None)
    monkeypatch.setattr(store.backend, "listen_for_commits", lambda notify: None)
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        await cancel_and_wait(task)


async def flush_writes(store):
    """Wait for the transactions of the loops that earlier commits woke."""
    for _ in range(5):
        await store.write(lambda tx: None)


def spy_on(monkeypatch, module, name):
    spy = Mock(wraps=getattr(module, name))
    monkeypatch.setattr(module, name, spy)
    return spy


async def test_scheduler_wakes_only_when_ticket_is_queued_or_slot_is_freed(engine, store, monkeypatch):
    monkeypatch.setattr(scheduler, "_RECOVERY_INTERVAL_SECONDS", 3_600)
    start_spy = spy_on(monkeypatch, scheduler, "start_queued_tickets")
    recovery_spy = spy_on(monkeypatch, scheduler, "release_abandoned_tickets")
    finished = asyncio.Event()

    async def run_ticket(ticket):
        for transition in (Transition.PROVE, Transition.REWORK, Transition.PROVE, Transition.SUCCEED):
            await store.write(tickets.append, ticket.id, StageChanged(transition))
            await flush_writes(store)
        finished.set()

    loop = scheduler.Scheduler(store, lambda: engine.settings, "test", run_ticket, lambda owner: True)
    async with run_loop(store, monkeypatch, loop.run()):
        await async_wait_until(lambda: start_spy.called)
        await flush_writes(store)
        start_spy.reset_mock()
        recovery_spy.reset_mock()
        await create_queued_ticket(store)
        await async_wait_until(finished.is_set)
        assert (start_spy.call_count, recovery_spy.call_count) == (2, 0)


async def test_reply_takes_two_dispatcher_transactions_and_one_claim_query(engine, store, monkeypatch):
    monkeypatch.setattr(supervision, "_MAX_POLL_SECONDS", 3_600)
    engine.configure(
        extra_toml="".join(f'[sources.idle{index}]\ntype = "webhook"\ntoken_env = "OPS_TOKEN"\n' for index in range(5))
    )
    transaction_spy = spy_on(monkeypatch, outbox, "list_claim_owners")
    claim_spy = spy_on(monkeypatch, outbox, "claim_due_rows")
    dispatcher = OutboxDispatcher(store, lambda: engine.context, "test", None, lambda owner: True)
    async with run_loop(store, monkeypatch, dispatcher.run()):
        await async_wait_until(lambda: transaction_spy.called)
        await flush_writes(store)  # The spy is called in the middle of the first transaction.
        transaction_spy.reset_mock()
        with record_statements(store.backend) as statements:
            await store.write(outbox.enqueue_act, Thread("ops", "t"), None, Reply("Hello."))
            await async_wait_until(lambda: transaction_spy.call_count >= 2)
            await flush_writes(store)
        assert len(await store.read(outbox.list_rows, [RowState.SENT])) == 1
        assert (transaction_spy.call_count, claim_spy.call_count, len(statements)) == (2, 1, 10)
