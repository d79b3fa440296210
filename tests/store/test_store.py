"""The store's transactions, Journal, inbox and notifications."""

import asyncio

import pytest
from sqlalchemy.exc import IntegrityError

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.errors import BudgetExceededError, NotFoundError, StaleOwnerError
from frontdesk.core.events.execution import ModelCalled, NoticeLogged
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.routes import ModelCall, ModelFailureKind, Route, TokenUsage
from frontdesk.core.secrets import register_secret
from frontdesk.core.stages import Transition
from frontdesk.store import events as events_store
from frontdesk.store import inbox, notifications, tickets
from frontdesk.store.database import Store
from frontdesk.store.journal import open_journal
from frontdesk.store.schema.tickets import events, mandates
from tests.support.tickets import create_queued_ticket, create_started_ticket


def make_model_called_event(failure=None):
    return ModelCalled(
        ModelCall(Route("local", "small"), "patch", "coding", TokenUsage(input=10, output=2), 0.5, 0.1, failure)
    )


async def test_ticket_rebuilt_from_log_equals_stored_ticket(store):
    with open_journal(store, await create_started_ticket(store)) as journal:
        await journal.append(
            make_model_called_event(), StageChanged(Transition.PROVE), StageChanged(Transition.FAIL, "no")
        )
    assert await store.read(events_store.rebuild_ticket, 1) == await store.read(tickets.get, 1)
    assert journal.ticket.spent.cost == 0.5


@pytest.mark.parametrize("statement", [mandates.update().values(at=0), events.update().values(at=0), events.delete()])
async def test_database_rejects_changes_to_mandates_and_events(store, statement):
    await create_queued_ticket(store)
    with pytest.raises(IntegrityError, match="append-only"):
        await store.write(lambda tx: tx.db.execute(statement))


async def test_append_is_rejected_when_owner_was_replaced(store):
    with open_journal(store, await create_started_ticket(store)) as journal:
        await store.write(
            tickets.append, 1, StageChanged(Transition.RELEASE), StageChanged(Transition.START, owner="other")
        )
        with pytest.raises(StaleOwnerError):
            await journal.append(NoticeLogged("late"))
    assert await store.read(events_store.list_events, 1, NoticeLogged) == []


async def test_batch_commits_other_writes_when_one_fails(store):
    await create_queued_ticket(store)
    writes = [store.write(tickets.append, 2 if index == 25 else 1, NoticeLogged(str(index))) for index in range(50)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(results[25], NotFoundError)
    assert [notice.text for notice in await store.read(events_store.list_events, 1, NoticeLogged)] == [
        str(index) for index in range(50) if index != 25
    ]


async def test_inbox_messages_are_read_once_in_order(store):
    with open_journal(store, await create_started_ticket(store)) as journal:
        for text in "ab":
            await store.write(inbox.post_message, 1, InboxMessage("person", text), requeues_ticket=True)
        assert [event.note.text for event in await journal.drain_inbox()] == ["a", "b"]
        assert not await journal.drain_inbox()


async def test_failed_calls_and_tasks_share_ticket_budget(store):
    with open_journal(store, await create_started_ticket(store, limits=BudgetLimits(2, 1000, 10, 100))) as journal:
        await journal.append(make_model_called_event(ModelFailureKind.SERVER))
        await journal.get_task_journal("a").check_budget()
        with pytest.raises(BudgetExceededError, match="2 steps"):
            await journal.get_task_journal("b").check_budget()


async def test_event_text_is_preserved_except_for_secrets(store):
    await create_queued_ticket(store)
    await store.write(tickets.append, 1, NoticeLogged(f"\0 {register_secret('stored-secret-value')} 中文"))
    assert (await store.read(events_store.get_latest_event, 1, NoticeLogged)).text == "\0 [secret] 中文"


async def test_watcher_is_notified_when_another_store_commits(store, connect):
    other_store = Store(connect())
    with store.watch_topics(notifications.STAGES_TOPIC) as watcher:
        await asyncio.wait_for(watcher.wait(), 30)  # Each backend notifies every topic when it starts to listen.
        await create_queued_ticket(other_store)
        await asyncio.wait_for(watcher.wait(), 30)
    other_store.close()
    assert len(await store.read(tickets.list_tickets)) == 1
