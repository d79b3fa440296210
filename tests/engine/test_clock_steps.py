"""Retries and rate limits after the wall clock steps back."""

import pytest

from frontdesk.core.acts import TryLater
from frontdesk.core.triggers import TriggerState
from frontdesk.engine.outbox.dispatcher import OutboxDispatcher
from frontdesk.store import outbox, timers, triggers

STEP_SECONDS = 6 * 3600


def fail_delivery(engine):
    engine.deliver_outbox(lambda row: TryLater("Busy.", 600))


@pytest.mark.parametrize(("step_seconds", "expected_count"), [(STEP_SECONDS, 1), (30, 0)])
async def test_postponed_row_is_sent_only_after_large_clock_step(engine, store, step_seconds, expected_count):
    engine.submit_message("/status")
    fail_delivery(engine)
    store.clock = lambda: engine.now - step_seconds
    await OutboxDispatcher(store, lambda: engine.context, "desk", None, lambda _: True).drain_ticket(1)
    engine.now -= step_seconds
    assert len(engine.list_reply_texts()) == expected_count


def test_new_row_is_sent_after_clock_step(engine):
    engine.submit_message("/status")
    engine.now -= STEP_SECONDS
    assert len(engine.list_reply_texts()) == 1


def test_released_row_is_sent_after_clock_step(engine):
    engine.submit_message("/status")
    fail_delivery(engine)
    engine.now += 600
    assert engine.claim_outbox_rows()
    engine.run(outbox.release_claims, "desk")
    engine.now -= STEP_SECONDS
    assert len(engine.list_reply_texts()) == 1


def test_backoff_applies_again_after_clock_step(engine):
    engine.submit_message("/status")
    fail_delivery(engine)
    engine.now -= STEP_SECONDS
    engine.run(timers.expire_timers_after_clock_step)
    fail_delivery(engine)
    engine.run(timers.expire_timers_after_clock_step)
    assert engine.run(outbox.get, 1).due_at - engine.now == pytest.approx(600, abs=1)


def test_postponed_trigger_is_due_after_clock_step(engine):
    engine.submit_message("fix it")
    (stored,) = engine.run(triggers.list_due_triggers, TriggerState.ROUTING, 10)
    engine.run(triggers.postpone_trigger, stored, "Busy.", 300)
    engine.now -= STEP_SECONDS
    engine.run(timers.expire_timers_after_clock_step)
    assert len(engine.run(triggers.list_due_triggers, TriggerState.ROUTING, 10)) == 1


def test_sender_is_not_rate_limited_after_clock_step(engine):
    engine.configure(ops="max_per_minute = 1")
    engine.submit_message("/status")
    engine.now -= STEP_SECONDS
    assert engine.submit_message("/status").state is TriggerState.HANDLED
