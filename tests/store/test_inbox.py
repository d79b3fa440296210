"""A Journal reads its inbox without waiting for a notification."""

from unittest.mock import patch

import pytest

from frontdesk.core.events.worker import ToolCompleted
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.model_messages import ToolResult
from frontdesk.store import inbox
from frontdesk.store.journal import open_journal
from tests.support.tickets import create_started_ticket

TOOL_EVENT = ToolCompleted(ToolResult("call_1", "output"))


async def test_message_is_read_when_its_notification_has_not_arrived(store):
    ticket = await create_started_ticket(store)
    with open_journal(store, ticket) as journal:
        assert not await journal.drain_inbox()
        # Like another process's commit, this write notifies no watcher directly.
        await store.write_concurrently(inbox.post_message, ticket.id, InboxMessage("person", "a"), requeues_ticket=True)
        assert [event.note.text for event in await journal.drain_inbox()] == ["a"]


@pytest.mark.parametrize("is_posted_first", [True, False])
async def test_message_is_read_when_it_is_posted_around_a_tool_result(store, is_posted_first):
    ticket = await create_started_ticket(store)
    with open_journal(store, ticket) as journal:
        await journal.drain_inbox()
        if not is_posted_first:
            await journal.append(TOOL_EVENT)
        await store.write_concurrently(inbox.post_message, ticket.id, InboxMessage("person", "a"), requeues_ticket=True)
        if is_posted_first:
            await journal.append(TOOL_EVENT)
        assert [event.note.text for event in await journal.drain_inbox()] == ["a"]


async def test_empty_inbox_needs_no_read_when_a_tool_result_was_just_written(store):
    ticket = await create_started_ticket(store)
    with open_journal(store, ticket) as journal:
        await journal.append(TOOL_EVENT)
        with patch.object(store, "read", side_effect=AssertionError):
            assert not await journal.drain_inbox()
