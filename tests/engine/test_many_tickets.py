"""Counts and lists on a desk with many or old Tickets."""

from functools import partial

import pytest

from frontdesk.core.events.execution import ModelCalled
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.events.pull_requests import PullRequestPublished
from frontdesk.core.events.worker import ModelResponded
from frontdesk.core.stages import Transition
from frontdesk.core.triggers import PullRequestRef, Thread
from frontdesk.store import events, proofs, subscriptions, tickets
from frontdesk.store.sqlite import SqliteBackend
from tests.support import history
from tests.support.engine import EngineHarness
from tests.support.tickets import build_mandate

THREAD = Thread("ops", "t")


def create_subscribed_tickets(tx, count, *initial_events):
    for _ in range(count):
        ticket_id = tickets.create_ticket(tx, build_mandate(thread=THREAD), str).id
        subscriptions.subscribe_ticket(tx, THREAD, ticket_id)
        tickets.append(tx, ticket_id, *initial_events)


@pytest.mark.parametrize("thread_key", ["t", "other"])
def test_status_counts_and_lists_every_open_ticket(engine, thread_key):
    engine.run(create_subscribed_tickets, 210)
    engine.submit_message("/status", thread_key)
    engine.deliver_outbox()
    reply = engine.delivered_rows[0].act
    assert "Open Tickets: 210." in reply.text
    assert f"{reply.text}{reply.document}".count("- Ticket ") == 210


@pytest.mark.parametrize(("age_days", "expected_ids"), [(29, [3, 1]), (31, [3])])
def test_failed_ticket_is_watched_for_30_days_when_its_pull_request_is_open(engine, age_days, expected_ids):
    published = PullRequestPublished(THREAD, PullRequestRef(1, "", "main", "fix", "refs/pull/1/head"), False)
    engine.run(create_subscribed_tickets, 1, published, StageChanged(Transition.FAIL))
    engine.run(create_subscribed_tickets, 1, StageChanged(Transition.FAIL))
    engine.run(create_subscribed_tickets, 1)
    engine.now += age_days * 86_400
    assert [ticket.id for ticket in engine.run(subscriptions.list_watched_tickets, "ops")] == expected_ids


def count_sqlite_instructions(tx, query, *arguments):
    instructions, connection = [], tx.db.connection.driver_connection
    connection.set_progress_handler(lambda: instructions.append(None), 1)
    query(tx, *arguments)
    connection.set_progress_handler(None, 1)
    return len(instructions)


def test_newest_proof_query_does_not_grow_with_steps(home):
    engine = EngineHarness(SqliteBackend(home.database_file))
    long_and_short = [engine.run(history.create_working_ticket, step_count) for step_count in (200, 2)]
    long_count, short_count = [
        engine.run(count_sqlite_instructions, proofs.find_newest_commit_proof, engine.run(tickets.get, ticket_id))
        for ticket_id in long_and_short
    ]
    engine.backend.close()
    assert long_count <= 2 * short_count


@pytest.mark.parametrize("limit", [{"first_count": 3}, {"last_count": 3}], ids=["first", "last"])
def test_event_query_does_not_grow_with_matches_when_it_has_several_kinds_and_a_limit(home, limit):
    engine = EngineHarness(SqliteBackend(home.database_file))
    query = partial(events.list_event_records, kinds=[ModelCalled, ModelResponded, StageChanged], **limit)
    long_and_short = [engine.run(history.create_working_ticket, step_count) for step_count in (200, 5)]
    long_count, short_count = [engine.run(count_sqlite_instructions, query, ticket_id) for ticket_id in long_and_short]
    engine.backend.close()
    assert long_count <= 2 * short_count


@pytest.mark.parametrize("count", [1, 4, 100])
def test_event_query_returns_ends_of_unlimited_result_when_it_has_several_kinds(engine, count):
    ticket_id, _ = [engine.run(history.create_working_ticket, 6) for _ in range(2)]
    all_ids = [record.id for record in engine.run(events.list_event_records, ticket_id)]
    kinds = [ModelCalled, ModelResponded, StageChanged]
    query = partial(engine.run, events.list_event_records, ticket_id, kinds, task="")
    for bounds in ({}, {"after_id": all_ids[4], "before_id": all_ids[-4]}):
        matches = query(**bounds)
        assert len(matches) > 4
        assert query(first_count=count, **bounds) == matches[:count]
        assert query(last_count=count, **bounds) == matches[-count:]


def test_watched_tickets_query_does_not_grow_with_old_tickets(home):
    engine = EngineHarness(SqliteBackend(home.database_file))

    def list_watched_ticket(tx):
        assert len(subscriptions.list_watched_tickets(tx, "ops")) == 1

    instruction_counts = []
    for old_ticket_count in (1, 100):
        engine.run(create_subscribed_tickets, old_ticket_count, StageChanged(Transition.FAIL))
        engine.now += 31 * 86_400
        engine.run(create_subscribed_tickets, 1)
        instruction_counts.append(engine.run(count_sqlite_instructions, list_watched_ticket))
        engine.run(tickets.append, engine.run(tickets.list_tickets)[0].id, StageChanged(Transition.FAIL))
    engine.backend.close()
    assert instruction_counts[1] <= instruction_counts[0]
