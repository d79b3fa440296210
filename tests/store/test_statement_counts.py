"""The statements of a Worker's step, and the reads that need no thread."""

import threading

import pytest

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.events.execution import ModelCalled, NoticeLogged
from frontdesk.core.events.lifecycle import BudgetRaised
from frontdesk.core.events.worker import ToolCompleted
from frontdesk.core.model_messages import ToolResult
from frontdesk.core.routes import ModelCall, Route, TokenUsage
from frontdesk.store import events, tickets, usage
from frontdesk.store.journal import open_journal
from frontdesk.store.transaction import mark_small_query
from tests.support.statements import record_statements
from tests.support.tickets import create_started_ticket

CALL = ModelCall(
    role="patch", kind="coding", route=Route("local", "small"), usage=TokenUsage(), cost=0.5, latency=1, id="c"
)


async def run_step(journal):
    await journal.reserve(CALL, 60)
    await journal.append(ModelCalled(CALL))
    await journal.append(ToolCompleted(ToolResult("call", "Done.")))
    await journal.drain_inbox()


async def test_step_executes_nine_statements(store):
    with open_journal(store, await create_started_ticket(store)) as journal:
        await run_step(journal)
        with record_statements(store.backend) as statements:
            await run_step(journal)
    assert len(statements) == 9, statements


async def test_append_keeps_concurrent_change_and_counts_call_once_when_journal_is_outdated(store):
    ticket = await create_started_ticket(store)
    with open_journal(store, ticket) as journal:
        raised = await store.write(
            tickets.append, ticket.id, BudgetRaised(by=ticket.sender, more=BudgetLimits(1, 1, 1, 1))
        )
        await journal.append(ModelCalled(CALL))
    assert raised.limits != ticket.limits
    assert (journal.ticket.limits, journal.ticket.spent.steps) == (raised.limits, 1)
    assert journal.ticket == await store.read(tickets.get, ticket.id)
    assert journal.ticket == await store.read(events.rebuild_ticket, ticket.id)
    assert await store.read(usage.get_cost_today) == CALL.cost


async def test_small_query_runs_on_event_loop_only_when_database_is_embedded(store):
    small_query_thread = await store.read(mark_small_query(lambda tx: threading.current_thread()))
    assert (small_query_thread is threading.current_thread()) == (store.backend.engine.name == "sqlite")
    assert await store.read(lambda tx: threading.current_thread()) is not threading.current_thread()


@pytest.mark.parametrize(("step_count", "expects_thread"), [(1, False), (11, True)])
async def test_journal_reads_on_thread_when_log_is_long(store, monkeypatch, step_count, expects_thread):
    threads = []
    monkeypatch.setattr(events, "list_event_records", lambda *_, **__: threads.append(threading.current_thread()) or [])
    with open_journal(store, await create_started_ticket(store)) as journal:
        await journal.append(*[ModelCalled(CALL)] * step_count)
        await journal.list_events(NoticeLogged)
    assert (threads != [threading.current_thread()]) == (expects_thread or not store.backend.is_embedded)


async def test_event_query_is_built_once_for_all_tickets(store, monkeypatch):
    first, second = await create_started_ticket(store), await create_started_ticket(store)
    await store.write(tickets.append, second.id, NoticeLogged("Older."), NoticeLogged("Newer."))
    assert await store.read(events.get_latest_event, first.id, NoticeLogged) is None
    monkeypatch.delattr(events, "select")
    assert await store.read(events.get_latest_event, second.id, NoticeLogged) == NoticeLogged("Newer.")
