"""The Engine's loops in one process, with a fake Source and Tickets whose outcomes the test supplies."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace
from sqlalchemy.exc import OperationalError

from frontdesk.app.service.cleanup import run_cleanup
from frontdesk.app.service.desk import open_desk
from frontdesk.core.acts import Receipt, Refused, RowState
from frontdesk.core.errors import StoreUnavailableError
from frontdesk.core.outcomes import Outcome
from frontdesk.core.triggers import Person, Quote, Thread, Trigger
from frontdesk.engine import supervision
from frontdesk.engine.inbound import acceptance, enrichment
from frontdesk.engine.lifecycle import outcomes
from frontdesk.runtime import source_manager
from frontdesk.runtime.runtime import open_runtime
from frontdesk.store import outbox, tickets, triggers
from frontdesk.testing.model import ScriptedTurn
from frontdesk.workspace.ticket_workspace import CLEAN_MARKER_FILENAME
from tests.support.cli import write_settings
from tests.support.desk import build_accept_all_turn, parse_router_input
from tests.support.engine import FakeSource
from tests.support.servers import build_cluster_table
from tests.support.waiting import async_wait_until

SETTINGS_TEMPLATE = """
[repos.shop]
url = "{repo}"
setup = ""
[sources.ops]
type = "webhook"
token_env = "T"
allow = {allow}
{ops}
[[rules]]
match = "^/lint"
"""


@pytest.fixture
def harness(home, model, repo, database_url, monkeypatch):
    """Return a harness that records replies and Source events, and runs a desk with `harness.run_desk()`."""

    class DeskHarness:
        def __init__(self):
            self.reply_texts = []
            self.source_events = []
            self.outcome_futures = {}
            self.enrichment_hooks = []
            self.failed_outcome_count = 0

        def configure(self, allow=("alice",), ops="", top_level_keys=""):
            tables = SETTINGS_TEMPLATE.format(repo=repo, allow=list(allow), ops=ops)
            write_settings(
                home,
                model,
                tables + (build_cluster_table(database_url) if database_url else ""),
                top_level_keys=top_level_keys,
            )

        async def post_message(self, text, thread="t"):
            trigger = Trigger(
                thread=Thread("ops", thread), event_id=thread + text, sender=Person("alice"), text=text, addressed=True
            )
            await self.desk.submit(trigger)

        def read(self, query, *args):
            return self.desk.runtime.store.read_blocking(query, *args)

        async def run_ticket(self, ticket):
            self.outcome_futures[ticket.id] = outcome_future = asyncio.get_running_loop().create_future()
            runtime = self.desk.runtime
            outcome = await outcome_future
            try:
                await runtime.store.write(outcomes.record_outcome, runtime.settings, ticket.id, ticket.epoch, outcome)
            except StoreUnavailableError:
                self.failed_outcome_count += 1
                raise

        @asynccontextmanager
        async def run_desk(self):
            async with open_runtime() as runtime, open_desk(runtime, dispatch=self.run_ticket) as self.desk:
                desk_task = asyncio.create_task(self.desk.run())
                try:
                    await async_wait_until(lambda: self.desk.is_ready)
                    yield self.desk
                finally:
                    desk_task.cancel()
                    await asyncio.wait([desk_task])

    class RecordingSource(FakeSource):
        async def deliver(self, parcel):
            if parcel.thread.key == "hangs":
                await asyncio.Event().wait()
            harness.reply_texts.append(parcel.act.text)
            return Receipt()

        async def enrich(self, trigger):
            if harness.enrichment_hooks:
                await harness.enrichment_hooks.pop()()
            return replace(trigger, quotes=(Quote(Person("carol"), "earlier"),))

        async def listen(self):
            harness.source_events.append(f"{self.name} listens")

        async def close(self):
            harness.source_events.append(f"{self.name} closes")

    harness = DeskHarness()
    harness.configure()
    model.set_script(
        lambda body: (
            build_accept_all_turn(router_input)
            if (router_input := parse_router_input(body))
            else ScriptedTurn("It edits calculator.py.")
        )
    )
    monkeypatch.setattr(source_manager, "load_source_class", lambda kind: RecordingSource)
    monkeypatch.setattr(supervision, "STORE_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(enrichment, "compute_backoff_seconds", lambda *_: 0.05)
    return harness


async def test_settings_reload_applies_valid_edits_and_ignores_invalid_ones(harness, home):
    harness.configure(top_level_keys="workers = 1")
    async with harness.run_desk() as desk:
        await harness.post_message("/lint", "a")
        await harness.post_message("/lint", "b")
        await async_wait_until(lambda: len(harness.reply_texts) == 2)
        home.settings_file.write_text("wrokers = 2")
        await async_wait_until(lambda: desk.runtime.live_settings.error)
        assert list(harness.outcome_futures) == [1]
        harness.configure(top_level_keys="workers = 2")
        await async_wait_until(lambda: 2 in harness.outcome_futures)
        assert "ops closes" not in harness.source_events
        harness.configure(allow=["bob"])
        await async_wait_until(lambda: sum("may no longer" in text for text in harness.reply_texts) == 2)
        await async_wait_until(lambda: harness.source_events.count("ops listens") >= 2)
        assert [event for event in harness.source_events if "ops" in event] == [
            "ops listens",
            "ops closes",
            "ops listens",
        ]


async def test_replies_wait_for_disabled_source_and_hanging_delivery_blocks_no_other(harness):
    harness.configure(ops="enabled = false")
    async with harness.run_desk() as desk:
        await harness.post_message("/lint", "hangs")
        await harness.post_message("/lint")
        await async_wait_until(lambda: len(harness.outcome_futures) == 2)
        assert await desk.drain_outbox(2) == ["The Source ops is off."] and not harness.reply_texts
    harness.configure()
    async with harness.run_desk():
        assert await async_wait_until(lambda: harness.reply_texts) == ["Ticket 2 has started on shop."]


async def test_triggers_share_next_batch_when_they_arrive_during_router_call(harness, model):
    loop, call_started, call_released = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()

    def respond_after_release(body):
        loop.call_soon_threadsafe(call_started.set)
        asyncio.run_coroutine_threadsafe(call_released.wait(), loop).result()
        return build_accept_all_turn(parse_router_input(body))

    model.set_script(respond_after_release)
    async with harness.run_desk():
        await harness.post_message("fix", "first")
        await call_started.wait()
        await asyncio.gather(*(harness.post_message("fix", f"t{index}") for index in range(12)))
        await harness.post_message("/status", "meanwhile")
        await async_wait_until(
            lambda: harness.reply_texts and len(harness.read(triggers.list_triggers, ["routing"])) == 13
        )
        call_released.set()
        await async_wait_until(lambda: len(harness.read(tickets.list_tickets)) == 13)
    assert [len(parse_router_input(body)["triggers"]) for body in model.requests] == [1, 12]


async def test_sender_is_notified_when_router_model_is_down(harness, model):
    model.set_script(lambda _: ScriptedTurn("Wrong key.", status_code=401))
    async with harness.run_desk():
        await harness.post_message("fix")
        assert "keep trying" in (await async_wait_until(lambda: harness.reply_texts))[0]
        assert harness.read(triggers.get, 1).state == "routing"


async def test_failed_enrichment_is_retried_in_thread_order(harness):
    async def raise_connection_error():
        raise ConnectionError("unavailable")

    harness.enrichment_hooks.append(raise_connection_error)
    async with harness.run_desk():
        await harness.post_message("/lint first")
        await harness.post_message("/lint second")
        await async_wait_until(lambda: harness.read(triggers.get, 2).ticket)
        mandate = harness.read(tickets.get_mandate, 1)
        assert (mandate.text, mandate.quotes[0].text) == ("/lint first", "earlier")


async def test_store_outage_rejects_triggers_and_tickets_resume_afterwards(harness):
    def raise_disk_full(_):
        raise OperationalError("BEGIN", None, sqlite3.OperationalError("database or disk is full"))

    async with harness.run_desk() as desk:
        await harness.post_message("/lint", "a")
        await async_wait_until(lambda: harness.outcome_futures and harness.read(outbox.list_rows, [RowState.SENT]))
        backend = desk.runtime.store.backend
        backend.begin_write = raise_disk_full
        with pytest.raises(StoreUnavailableError, match="disk is full"):
            await harness.post_message("/lint", "b")
        harness.outcome_futures.pop(1).set_result(Outcome("ok", "Not stored."))
        await async_wait_until(lambda: harness.failed_outcome_count)
        del backend.begin_write
        await harness.post_message("/lint", "b")
        await async_wait_until(lambda: len(harness.outcome_futures) == len(harness.reply_texts) == 2)
        harness.outcome_futures[1].set_result(Outcome("ok", "Stored."))
        await async_wait_until(lambda: len(harness.reply_texts) == 3)
    assert harness.reply_texts[-1] == "Ticket 1 is done, with an answer only: Stored. Nothing was changed."


async def test_internal_error_affects_one_trigger_or_ticket_and_is_reported(harness, monkeypatch):
    original_build_mandate = acceptance.build_mandate

    def build_mandate_or_fail(context, trigger, *arguments):
        if "poison" in trigger.text:
            raise ZeroDivisionError
        return original_build_mandate(context, trigger, *arguments)

    monkeypatch.setattr(acceptance, "build_mandate", build_mandate_or_fail)
    async with harness.run_desk():
        await asyncio.gather(
            harness.post_message("/lint poison", "a"),
            harness.post_message("/lint", "b"),
            harness.post_message("/lint", "c"),
        )
        await async_wait_until(lambda: len(harness.outcome_futures) == 2)
        harness.outcome_futures[1].set_exception(KeyError("bug"))
        await async_wait_until(lambda: sum("Internal error" in text for text in harness.reply_texts) == 2)
        assert [ticket.stage for ticket in harness.read(tickets.list_tickets)] == ["working", "failed"]


async def test_ask_is_answered_while_ticket_is_working(harness):
    async with harness.run_desk():
        await harness.post_message("/lint")
        await async_wait_until(lambda: harness.outcome_futures)
        await harness.post_message("/ask what does it edit?")
        await async_wait_until(lambda: len(harness.reply_texts) == 2)
        assert harness.reply_texts[1] == "It edits calculator.py."
        assert harness.read(tickets.get, 1).stage == "working"


async def test_cleanup_removes_only_old_workspaces_of_ended_tickets(harness, home):
    async with harness.run_desk() as desk:
        await harness.post_message("/lint", "a")
        await harness.post_message("/lint", "b")
        await async_wait_until(lambda: len(harness.outcome_futures) == 2)
        for ticket_id, status in ((1, "ok"), (2, "blocked")):
            home.get_workspace_directory(ticket_id).mkdir(parents=True)
            (home.get_workspace_directory(ticket_id) / CLEAN_MARKER_FILENAME).touch()
            harness.outcome_futures[ticket_id].set_result(Outcome(status, "x"))
        await async_wait_until(lambda: len(harness.reply_texts) == 4)
        await run_cleanup(desk.runtime)
        assert home.get_workspace_directory(1).exists()
        later = desk.runtime.store.clock() + 8 * 86_400
        desk.runtime.store.clock = lambda: later
        await run_cleanup(desk.runtime)
        assert [directory.name for directory in home.workspaces_directory.iterdir()] == ["2"]


async def test_tickets_and_rows_are_recovered_when_commit_is_unconfirmed(harness):
    claimed_index_by_transaction = {
        "Scheduler._recover_and_start_tickets": 0,
        "OutboxDispatcher._record_and_claim_rows": 1,
    }
    async with harness.run_desk() as desk:
        store, write, interrupted_transactions = desk.runtime.store, desk.runtime.store.write, set()

        async def write_and_lose_first_confirmation(transaction, *args, **kwargs):
            value = await write(transaction, *args, **kwargs)
            transaction_name = getattr(transaction, "__qualname__", "")
            claimed_index = claimed_index_by_transaction.get(transaction_name)
            has_claimed = claimed_index is not None and value and value[claimed_index]
            if has_claimed and transaction_name not in interrupted_transactions:
                interrupted_transactions.add(transaction_name)
                raise StoreUnavailableError("The connection broke during the commit.")
            return value

        store.write = write_and_lose_first_confirmation
        await harness.post_message("/lint")
        await async_wait_until(lambda: harness.outcome_futures and harness.reply_texts)
        assert interrupted_transactions == claimed_index_by_transaction.keys()


async def test_unstorable_thread_history_holds_only_its_own_request(harness, monkeypatch):
    async def enrich(self, trigger):
        return replace(trigger, quotes=(Quote(Person("carol"), "\ud83d" if trigger.thread.key == "bad" else "fine"),))

    monkeypatch.setattr(source_manager.load_source_class("webhook"), "enrich", enrich)
    async with harness.run_desk():
        await harness.post_message("/lint", "bad")
        await harness.post_message("/lint", "good")
        await async_wait_until(
            lambda: harness.outcome_futures and any("please send it again" in text for text in harness.reply_texts)
        )


async def test_mandate_has_notice_when_source_refuses_thread_history(harness):
    async def raise_refused():
        raise Refused("403 Forbidden")

    harness.enrichment_hooks.append(raise_refused)
    async with harness.run_desk():
        await harness.post_message("/lint")
        await async_wait_until(lambda: harness.read(triggers.get, 1).ticket)
        (notice,) = harness.read(tickets.get_mandate, 1).quotes
    assert "refused to return this thread's history" in notice.text
