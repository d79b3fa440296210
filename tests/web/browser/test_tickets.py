"""End-to-end dashboard flows in Chromium."""

import json
import re

import pytest
from playwright.async_api import expect

from frontdesk.core.acts import Reply, RowState
from frontdesk.core.events.execution import NoticeLogged
from frontdesk.core.triggers import Thread, TriggerState
from frontdesk.store import outbox, tickets
from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_tool_turn
from tests.support import history
from tests.support.browser import get_button
from tests.support.markup import PAGES, write_markup_everywhere
from tests.support.repos import run_git
from tests.support.site import open_dashboard

pytestmark = [pytest.mark.services, pytest.mark.asyncio(loop_scope="module")]
FIX_TURN = make_tool_turn("edit", path="calculator.py", old="a - b", new="a + b")


def script_model(model, *turns):
    """Script `model` so that the Router accepts every Trigger and the Worker replies with `turns`."""
    worker_turns = iter(turns)

    def choose_turn(body):
        if [tool["function"]["name"] for tool in body.get("tools", ())] == ["route"]:
            return make_tool_turn(
                "route", decisions=[{"trigger": 1, "action": "accept", "repo": "calculator", "note": "A bug."}]
            )
        return next(worker_turns)

    model.set_script(choose_turn)


async def submit_request(page, site, text="add(2, 3) gives -1"):
    await page.goto(site.login_url)
    await page.keyboard.press("c")
    await page.keyboard.insert_text(text)
    await page.keyboard.press("Control+Enter")


async def test_sign_in_and_sign_out_update_session(page, site):
    await page.goto(f"{site.url}/intake")
    await page.get_by_label("Token").fill("fd_wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("unknown or was revoked")).to_be_visible()
    await page.get_by_label("Token").fill(site.token)
    await page.keyboard.press("Enter")
    await expect(page).to_have_url(f"{site.url}/intake")
    await get_button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_ticket_page_updates_live_until_proved(page, running_site, home, model):
    home.settings_file.write_text(home.settings_file.read_text() + "[worker]\nbackground_after = 600\n")
    running_site.desk.runtime.live_settings.reload()
    script_model(
        model,
        make_tool_turn("shell", command="echo the beginning; until rm go 2>&-; do sleep 0.1; done; echo the end"),
        FIX_TURN,
        make_finish_turn("add now adds."),
    )
    await submit_request(page, running_site, "add(2, 3) 的结果是 -1")
    await page.locator("#ticket-1").click()
    await expect(page.locator(".terminal pre")).to_have_text("the beginning")
    (home.get_workspace_directory(1) / "checkout/go").touch()
    await page.locator("summary", has_text="echo the beginning").click()
    await expect(page.locator(".details-body pre").last).to_contain_text(re.compile(r"beginning\s+the end"))
    await expect(page.locator("#stage")).to_have_text("Done")
    await expect(page.locator("#timeline")).to_contain_text(re.compile(r"Route\s*local/small"))

    await page.get_by_role("link", name="Diff").click()
    await expect(page.locator("td.code.added")).to_have_text("return a + b")
    await expect(page.locator("tr.added .t-k")).to_have_text("return")
    await page.get_by_role("link", name="Proof").click()
    await expect(page.locator(".terminal")).to_contain_text("exit 0")
    await page.get_by_role("link", name="Mandate").click()
    await expect(page.locator("p.pre-wrap")).to_have_text("add(2, 3) 的结果是 -1")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download trace").click()
    assert json.loads((await (await download.value).path()).read_text().splitlines()[0])["kind"] == "Mandate"

    await page.goto(f"{running_site.url}/models")
    await expect(page.locator("#stats")).to_contain_text("1 proved")
    await expect(page.locator("figure", has_text="Tokens by role").locator("rect").first).to_be_visible()


async def test_blocked_ticket_accepts_answer_budget_and_approval_from_home(page, home, settings_file, model, repo):
    settings_file.write_text(settings_file.read_text() + "\n[budget]\nmax_steps = 2\n")
    new_test = make_tool_turn("edit", path="test_calculator.py", old="3), 5)", new="3), 6)")
    script_model(
        model,
        make_finish_turn("Should it multiply?", "blocked"),
        make_tool_turn("edit", path="calculator.py", old="-", new="*"),
        new_test,
        make_finish_turn(),
    )
    async with open_dashboard(home, server_mode=True) as site:
        await submit_request(page, site)
        needs_section = page.locator("#needs")
        await expect(needs_section).to_contain_text("Should it multiply?")
        await expect(page).to_have_title(re.compile(r"\(1\) Home"))
        await needs_section.get_by_label("Answer").fill("Yes, multiply.")
        await get_button(needs_section, "Reply").click()
        await needs_section.get_by_text("Raise budget").click()
        await needs_section.get_by_label("Steps").fill("10")
        await get_button(needs_section, "Add").click()
        await needs_section.get_by_role("link", name="Review").click()
        await expect(page.locator("#callout")).to_contain_text("add(2, 3), 6")
        await expect(page.locator("#budget-usage")).to_contain_text("of 12")
        await get_button(page, "Approve").click()
        await expect(page.locator("#stage")).to_have_text("Done")
        await expect(page.locator("#timeline")).to_contain_text("Pushed")
    assert "Yes, multiply." in json.dumps(model.requests[-1])
    assert "frontdesk/1" in run_git(repo, "branch")


async def test_ticket_page_supports_side_question_stop_and_reply(page, running_site, model):
    script_model(
        model,
        make_tool_turn("shell", command="echo waiting; sleep 600"),
        ScriptedTurn("Waiting."),
        ScriptedTurn("It waits for **sleep**."),
        FIX_TURN,
        make_finish_turn(),
    )
    await submit_request(page, running_site)
    await page.locator("#ticket-1").click()
    await expect(page.locator("#timeline")).to_contain_text("in the background")
    await expect(page.locator("#budget-usage")).to_contain_text("2 of 200")
    await page.get_by_label("Message").fill("What are you doing?")
    await get_button(page, "Ask").click()
    await expect(page.locator("#timeline strong")).to_have_text("sleep")
    await expect(page.locator("#timeline")).to_contain_text(re.compile(r"\w asked\s*What are you doing"))
    await get_button(page, "Stop").click()
    await expect(page.locator("#stage")).to_have_text("Stopped")
    await expect(page.locator(".terminal")).to_have_count(0)
    await page.get_by_label("Message").fill("Just fix the sign.")
    await get_button(page, "Reply").click()
    await expect(page.locator("#timeline")).to_contain_text("Just fix the sign.")
    await expect(page.locator("#stage")).to_have_text("Done")


async def test_observed_trigger_can_be_accepted(page, running_site, model):
    script_model(model, FIX_TURN, make_finish_turn())
    await page.goto(running_site.login_url)
    await page.get_by_role("link", name="Intake").click()
    for sender in ("alice", "unlisted"):
        message = {"id": sender, "thread": sender, "sender": sender, "text": "add is broken", "addressed": False}
        await running_site.send_request(
            "POST", "/hooks/ops", {"Authorization": "Bearer the-token-of-the-webhook"}, json=message
        )
    await expect(page.locator("#trigger-1")).to_contain_text("Would accept")
    await expect(page.locator("#trigger-2")).to_contain_text("Drop")
    await get_button(page, "Accept").click()
    await page.get_by_role("link", name="#1").click()
    await expect(page.locator("#stage")).to_have_text("Done")


async def test_home_offers_actions_for_stuck_reply_and_held_trigger(page, site):
    def insert_stuck_items(tx):
        outbox.enqueue_act(tx, Thread("ops", "1"), None, Reply("It is done."))
        outbox.postpone_row(tx, outbox.list_rows(tx, [RowState.WAITING])[0], "The service answered 502.", 3600)
        history.insert_trigger(tx, "1", "One more thing", TriggerState.HELD)

    await site.store.write(insert_stuck_items)
    await page.goto(site.login_url)
    await expect(page.locator("#outbox-1")).to_contain_text("answered 502")
    await get_button(page, "Drop").click()
    await get_button(page, "Accept").click()
    await expect(page.locator("#needs")).to_have_count(0)
    await expect(page.locator("#ticket-1")).to_contain_text("One more thing")
    await page.goto(f"{site.url}/intake/outbox")
    await get_button(page, "Retry now").click()
    await expect(page.locator("#toasts")).to_have_text("Trying again")
    assert (await site.store.read(outbox.get, 1)).state == RowState.WAITING


async def test_models_page_shows_cooldown_and_busy_route_after_failover(page, running_site, model):
    script_model(
        model,
        ScriptedTurn("Overloaded", status_code=503),
        make_tool_turn("shell", command="sleep 600"),
        ScriptedTurn("Waiting."),
    )
    await submit_request(page, running_site)
    await expect(page.locator("#ticket-1")).to_be_visible()
    await page.goto(f"{running_site.url}/models")
    await expect(page.locator("#pool-patch")).to_contain_text(
        re.compile(r"small\s*Cooldown \d+ s\s*local/large\s*1 busy")
    )
    await page.goto(f"{running_site.url}/tickets/1")
    await expect(page.locator("#timeline")).to_contain_text(re.compile(r"Switched to local/large\s*\w"))


async def test_ticket_search_and_filters_work_by_keyboard(page, site):
    for text in ("Round the total", "修复购物车", "Round the tax"):
        await site.store.write(history.create_working_ticket, text=text)
    await page.goto(site.login_url)
    await page.keyboard.type("gt")
    await page.wait_for_url("**/tickets")
    await page.keyboard.type("/round")
    await expect(page.locator("a.ticket")).to_have_count(2)
    await page.get_by_label("Mine").check()
    await expect(page.get_by_text("No Ticket matches")).to_be_visible()
    await page.get_by_label("Mine").uncheck()
    await expect(page.locator("a.ticket")).to_have_count(2)
    for key in ("Escape", "j", "j", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("h1")).to_have_text("Round the total")


async def test_page_reconnects_after_restart_and_keeps_input(page, home, settings_file, store):
    async with open_dashboard(home) as site:
        await page.goto(site.login_url)
        await expect(page.get_by_text("Live", exact=True)).to_be_visible()
        await expect(page.get_by_text("Reconnecting")).to_be_hidden()
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    await page.get_by_label("New work").fill("half a thought")
    await get_button(page, "Send").click()
    await expect(page.get_by_text("cannot be reached")).to_be_visible()
    await store.write(history.create_working_ticket, text="While it was down")
    async with open_dashboard(home, port=int(site.url.rpartition(":")[2])):
        await expect(page.locator("#ticket-1")).to_contain_text("While it was down")
        await expect(page.get_by_label("New work")).to_have_value("half a thought")


async def test_timeline_extends_at_both_ends_without_gap_or_duplicate(page, site):
    ticket_id = await site.store.write(history.create_working_ticket, steps=5000)
    await page.goto(site.login_url.replace("/?", f"/tickets/{ticket_id}?"))
    steps = page.locator("#timeline summary code")
    await expect(steps).to_have_count(40)
    await page.get_by_text("Show earlier steps").click()
    await expect(steps).to_have_count(80)
    await page.locator("summary", has_text="case_4990").click()
    await site.store.write(
        tickets.append, ticket_id, *history.build_step_events(5000, "pytest -q -k case_5000"), NoticeLogged("The end.")
    )
    await expect(page.get_by_text("The end.")).to_be_attached()
    assert await steps.all_text_contents() == [f"pytest -q -k case_{index}" for index in range(4920, 5001)]
    await expect(page.locator("details[open] .details-body")).to_contain_text("3 passed")


async def test_pages_escape_markup_and_fit_phone_viewport(page, site, repo):
    await write_markup_everywhere(site, repo)
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto(site.login_url)
    for path in (*PAGES, "/settings", "/docs"):
        await page.goto(site.url + path)
        for step in await page.locator("[data-details-url]").all():
            await step.locator("summary").press("Enter")
            await expect(step.locator("pre").first).to_be_attached()
        assert await page.locator("marquee, main img, main script, a[href^=javascript]").count() == 0, path
        assert path not in PAGES or "<marquee>" in await page.locator("main").text_content(), path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 375, path


async def test_ticket_verdict_is_visible_on_phone(page, site):
    await site.store.write(history.create_proved_ticket)
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto(site.login_url)
    await expect(page.locator("#ticket-1").get_by_text("Proved")).to_be_visible()


async def test_request_shows_reason_when_routing_fails(page, home):
    async with open_dashboard(home, server_mode=True) as site:
        await submit_request(page, site)
        await expect(page.locator("#request-1")).to_contain_text("No model key is set")
