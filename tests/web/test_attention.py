"""Budget limits, outages and undelivered replies are named, and can be resolved."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from frontdesk.core.acts import Reply
from frontdesk.core.budget import BudgetLimits
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.outcomes import Outcome
from frontdesk.core.stages import Transition
from frontdesk.core.triggers import Thread
from frontdesk.store import outbox, tickets
from frontdesk.testing.model import ScriptedTurn, make_finish_turn
from tests.support import history
from tests.support.site import open_dashboard
from tests.support.waiting import async_wait_until

QUESTION_OUTCOME = Outcome("blocked", "Which rate applies?")


async def post_json(site, path, body=None, expected_status=200):
    response = await site.send_request("POST", path, json=body)
    assert response.status == expected_status, await response.text()
    return await response.json()


async def wait_for_json(site, path, predicate):
    async def get_matching_result():
        result = await site.get_json(path)
        return predicate(result) and result

    return await async_wait_until(get_matching_result, interval_seconds=0.1)


async def test_ticket_continues_when_daily_cap_is_raised(home, settings_file, model):
    settings_text = settings_file.read_text() + '[[rules]]\nmatch = "add"\n[budget]\nmax_daily_cost = 0.0005\n'
    settings_file.write_text(settings_text)
    model.set_script([make_finish_turn("Which sign?", "blocked")])
    async with open_dashboard(home, server_mode=True) as site:
        await site.store.write(history.create_proved_ticket)
        await post_json(site, "/api/requests", {"text": "Fix add"}, 202)
        (ticket,) = await wait_for_json(site, "/api/tickets?stage=blocked", bool)
        page = await site.get_text("/")
        assert "daily cap" in ticket["spent_limit"] and "/api/tickets/2/resume" in page and "Raise budget" not in page
        assert 'href="/settings#budgets"' in page and 'id="budgets"' in await site.get_text("/settings")
        settings_file.write_text(settings_text.replace("0.0005", "5"))
        await wait_for_json(site, "/api/tickets/2", lambda result: result["ticket"]["need"] == "answer")


async def test_budget_increase_names_limit_that_is_still_spent(site):
    outcome = Outcome("budget_exhausted", "The budget of $0.0010 is spent.")
    await site.store.write(history.create_blocked_ticket, outcome, limits=BudgetLimits(1, 1000, 0.001, 60))
    for body, expected_limit in (({"cost": 5}, "1 steps"), ({"steps": 5}, "1,000 tokens")):
        assert expected_limit in (await post_json(site, "/api/tickets/1/budget", body))["spent_limit"]
        for path in ("/", "/tickets", "/tickets/1/proof"):
            page = await site.get_text(path)
            assert expected_limit in page and outcome.summary not in page, path
    assert (await post_json(site, "/api/tickets/1/budget", {"tokens": 9000}))["stage"] == "queued"


@pytest.mark.parametrize(("amounts", "expected_steps"), [({"steps": 7}, 207), ({}, 400)])
async def test_budget_is_raised_once_when_key_is_repeated(site, amounts, expected_steps):
    await site.store.write(history.create_working_ticket)
    for _ in range(2):
        result = await post_json(site, "/api/tickets/1/budget", amounts | {"id": "key"})
        assert result["limits"]["steps"] == expected_steps


async def test_side_question_names_outage_and_spends_no_step(site, model, repo):
    await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME, url=str(repo))
    model.set_script(lambda _: ScriptedTurn("Overloaded", status_code=503))
    response = await site.send_request("POST", "/api/tickets/1/ask", json={"text": "Why?"})
    assert "503" in (await response.json())["error"]
    assert len(model.requests) <= 4
    assert (await site.get_json("/api/tickets/1"))["ticket"]["spent"]["steps"] == 1


@pytest.fixture
async def start_reply_server(settings_file):
    """A function that serves a handler as the `reply_url` of the Source `ops`."""
    servers = []

    async def start_server(handler):
        app = web.Application()
        app.router.add_post("/", handler)
        servers.append(server := TestServer(app))
        await server.start_server()
        settings_file.write_text(settings_file.read_text() + f'reply_url = "{server.make_url("/")}"\n')

    yield start_server
    for server in servers:
        await server.close()


async def test_drop_cancels_hanging_delivery_and_unblocks_next_reply(home, start_reply_server):
    received_texts, cancelled = asyncio.Queue(), asyncio.Event()

    async def hang_on_first_reply(request):
        received_texts.put_nowait(text := (await request.json())["text"])
        try:
            await asyncio.sleep(600 if text == "first" else 0)
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return web.Response()

    await start_reply_server(hang_on_first_reply)
    async with open_dashboard(home, server_mode=True) as site:
        for text in ("first", "second"):
            await site.store.write(outbox.enqueue_act, Thread("ops", "t"), None, Reply(text))
        assert await received_texts.get() == "first"
        await post_json(site, "/api/outbox/1/drop")
        async with asyncio.timeout(20):
            assert await received_texts.get() == "second"
            await cancelled.wait()
        assert (await site.store.read(outbox.get, 1)).state == "dropped"


async def test_refused_reply_needs_attention_until_dismissed(home, start_reply_server):
    async def respond_not_found(request):
        return web.Response(status=404)

    await start_reply_server(respond_not_found)
    async with open_dashboard(home, server_mode=True) as site:
        await site.store.write(outbox.enqueue_act, Thread("ops", "t"), None, Reply("It is done."))
        await wait_for_json(site, "/api/outbox", lambda rows: rows[0]["needs_attention"])
        page = await site.get_text("/")
        assert "(1) Home" in page and "answered 404" in page
        await post_json(site, "/api/outbox/1/drop")
        assert "answered 404" not in await site.get_text("/")


async def test_notifications_list_each_block_once(site):
    async def poll_notifications(cursor):
        result = await site.get_json(f"/api/notifications?after={cursor}")
        return result["cursor"], [ticket["id"] for ticket in result["tickets"]]

    await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
    cursor = (await site.get_json("/api/notifications"))["cursor"]
    await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
    cursor, ticket_ids = await poll_notifications(cursor)
    assert ticket_ids == [2]
    await post_json(site, "/api/tickets/2/budget")
    await site.store.write(
        tickets.append, 1, *map(StageChanged, (Transition.REQUEUE, Transition.START, Transition.BLOCK))
    )
    assert (await poll_notifications(cursor))[1] == [1]


async def test_close_changes_all_tickets_or_none(site):
    for _ in range(3):
        await site.store.write(history.create_proved_ticket)
    assert "no Ticket 9" in (await post_json(site, "/api/tickets/close", {"tickets": [2, 9]}, 404))["error"]
    for _ in range(2):
        closed = await post_json(site, "/api/tickets/close", {"tickets": [1, 3]})
        assert [ticket["stage"] for ticket in closed] == ["closed", "closed"]
    assert [ticket["id"] for ticket in await site.get_json("/api/tickets")] == [2]
