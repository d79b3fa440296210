"""The Reply box, search, closing and notifications in Chromium, also with a dropped connection."""

import pytest
from playwright.async_api import expect

from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import ApprovalRequirement
from frontdesk.store import inbox
from frontdesk.testing.model import ScriptedTurn
from tests.support import history
from tests.support.browser import drop_next_response, intercept_requests
from tests.support.programs import find_free_port
from tests.support.site import open_dashboard
from tests.support.waiting import async_wait_until

pytestmark = [pytest.mark.services, pytest.mark.asyncio(loop_scope="module")]
QUESTION_OUTCOME = Outcome("blocked", "Which rate applies?")
APPROVAL_OUTCOME = Outcome("blocked", "Tests changed.", concerns=(ApprovalRequirement("test_change", "hunk"),))
RECORD_NOTIFICATIONS_SCRIPT = """
window.Notification = class extends Notification {
  constructor(title, options) {
    super(title, options);
    window.recordNotification(title);
  }
};
"""


async def open_path(page, site, path):
    await page.goto(site.login_url.replace("/?", f"{path}?"))


async def send_by_keyboard(page, text):
    await page.keyboard.press("Escape")
    await page.keyboard.press("c")
    await page.keyboard.insert_text(text)
    await page.keyboard.press("Control+Enter")


async def test_reply_box_runs_command_and_shows_reply(page, site):
    await site.store.write(history.create_blocked_ticket, APPROVAL_OUTCOME)
    await open_path(page, site, "/tickets/1")
    await send_by_keyboard(page, "/status")
    await expect(page.locator("#desk-reply .prose")).to_contain_text("add(2, 3)")
    await send_by_keyboard(page, "/approve 1")
    await expect(page.locator("#stage")).to_have_text("Queued")
    await expect(page.locator("#desk-reply .prose")).to_contain_text("approved")
    await send_by_keyboard(page, "/stpo")
    await expect(page.locator("#reply .form-error")).to_contain_text("did you mean '/stop'")
    await expect(page.get_by_label("Message")).to_have_value("/stpo")


@pytest.mark.parametrize(("path", "label"), [("/", "New work"), ("/tickets/1", "Message")])
async def test_message_is_stored_once_when_response_is_lost(page, site, path, label):
    await site.store.write(history.create_working_ticket)
    await open_path(page, site, path)
    await drop_next_response(page, "**/api/**")
    await send_by_keyboard(page, "Fix subtract too")
    await expect(page.get_by_text("cannot be reached")).to_be_visible()
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#toasts")).to_contain_text("Sent")
    await expect(page.get_by_label(label)).to_have_value("")
    assert len(await site.get_json("/api/triggers")) == 1

    # After a confirmed delivery, the same text is a new message.
    await send_by_keyboard(page, "Fix subtract too")
    await expect(page.get_by_label(label)).to_have_value("")
    assert len(await site.get_json("/api/triggers")) == 2


async def test_side_question_shows_outage(page, home, settings_file, model, repo):
    model.set_script(lambda _: ScriptedTurn("Overloaded", status_code=503))
    async with open_dashboard(home, server_mode=True) as site:
        await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME, url=str(repo))
        await open_path(page, site, "/tickets/1")
        await page.get_by_label("Message").fill("2 tests changed?")
        await page.get_by_role("button", name="Ask", exact=True).click()
        await expect(page.locator("#desk-reply")).to_contain_text("HTTP 503")


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
async def test_home_shows_whole_question_and_accepts_answer_on_phone(page, site, color_scheme):
    outcome = Outcome("blocked", "Should the rate apply here? " * 12 + "Or never?", "- Before tax\n- After tax")
    await site.store.write(history.create_blocked_ticket, outcome)
    await page.emulate_media(color_scheme=color_scheme)
    await page.set_viewport_size({"width": 390, "height": 844})
    await open_path(page, site, "/")
    question = page.locator("#need-1 .description", has_text="Or never?")
    assert await question.evaluate("element => element.scrollHeight <= element.clientHeight")
    await expect(page.get_by_text("After tax")).to_be_visible()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390
    await page.get_by_label("Answer").fill("Before tax.")
    await page.keyboard.press("Enter")
    await expect(page.locator("#needs")).to_have_count(0)
    assert [message.text for message in await site.store.read(inbox.list_pending_messages, 1)] == ["Before tax."]


async def test_reject_on_home_closes_ticket(page, site):
    await site.store.write(history.create_blocked_ticket, APPROVAL_OUTCOME)
    await open_path(page, site, "/")
    await page.get_by_role("button", name="Reject").click()
    await expect(page.locator("#needs")).to_have_count(0)
    assert (await site.get_json("/api/tickets/1"))["ticket"]["stage"] == "closed"


async def test_search_catches_up_when_connection_returns(page, site):
    for text in ("Filler. " * 20 + "Übersicht", "修复购物车"):
        await site.store.write(history.create_proved_ticket, text=text)
    await open_path(page, site, "/tickets")
    await page.keyboard.press("/")
    await page.keyboard.insert_text("übers")
    await expect(page.locator("a.ticket .id")).to_have_text(["#1"])
    await intercept_requests(page, "**/tickets?*", lambda route: route.abort())
    await page.get_by_label("Search").fill("购物")
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    await page.unroute("**/tickets?*")
    await site.store.write(history.create_proved_ticket)
    await expect(page.locator("a.ticket .id")).to_have_text(["#2"])


async def test_selected_tickets_are_closed_by_keyboard_when_response_is_lost(page, site):
    for _ in range(3):
        await site.store.write(history.create_proved_ticket)
    await open_path(page, site, "/tickets")
    for key in "jxjjx":
        await page.keyboard.press(key)
    await site.store.write(history.create_proved_ticket)
    await expect(page.locator("#ticket-4")).to_be_visible()
    await expect(page.locator("#selected-count")).to_have_text("2 selected")
    await drop_next_response(page, "**/api/tickets/close")
    await page.keyboard.press("e")
    await expect(page.locator("a.ticket .id")).to_have_text(["#4", "#2"])
    await expect(page.get_by_role("button", name="Close selected")).to_be_disabled()


async def test_closing_open_ticket_needs_confirmation(page, site):
    await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
    await site.store.write(history.create_proved_ticket)
    await open_path(page, site, "/tickets")
    await page.get_by_label("Select all").check()
    page.once("dialog", lambda dialog: dialog.dismiss())
    await page.get_by_role("button", name="Close selected").click()
    assert len(await site.get_json("/api/tickets")) == 2
    page.once("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("button", name="Close selected").click()
    await expect(page.locator("a.ticket")).to_have_count(0)


async def test_each_ticket_is_notified_once_across_tabs_and_reconnects(page, home, settings_file, store):
    titles, context = [], page.context
    await context.grant_permissions(["notifications"])
    await context.expose_function("recordNotification", lambda title: titles.append(title))
    await context.add_init_script(RECORD_NOTIFICATIONS_SCRIPT)
    port = find_free_port()
    async with open_dashboard(home, port=port) as site:
        await open_path(page, site, "/")
        second_page = await context.new_page()
        await open_path(second_page, site, "/")
        await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
        await page.get_by_role("button", name="Notify me").press("Enter")
        await expect(second_page.get_by_role("button", name="Notify me", pressed=True)).to_be_visible()
        await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
        await async_wait_until(lambda: titles)
    await store.write(history.create_blocked_ticket, APPROVAL_OUTCOME)
    async with open_dashboard(home, port=port) as site:
        await async_wait_until(lambda: len(titles) > 1)
        await page.close()
        await second_page.reload()
        await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
        await async_wait_until(lambda: len(titles) > 2)
        await second_page.get_by_role("button", name="Notify me").click()
        await site.store.write(history.create_blocked_ticket, QUESTION_OUTCOME)
        await expect(second_page.locator("#need-5")).to_be_visible()
    assert titles == ["#2 needs your answer", "#3 needs your approval", "#4 needs your answer"]


async def test_notification_switch_explains_denied_permission(page, site):
    await page.context.grant_permissions([])
    await open_path(page, site, "/")
    await page.get_by_role("button", name="Notify me").click()
    await expect(page.get_by_text("blocks notifications")).to_be_visible()
    await expect(page.get_by_role("button", name="Notify me", pressed=False)).to_be_visible()
