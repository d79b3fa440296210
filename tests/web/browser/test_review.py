"""Review and decision flows in Chromium."""

import asyncio

import pytest
import pytest_asyncio
from playwright.async_api import expect

from frontdesk.core.events.execution import ModelCalled
from frontdesk.core.proofs import ApprovalRequirement, VerifierReport
from frontdesk.core.routes import ModelCall, TokenUsage
from frontdesk.store import tickets
from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_tool_turn
from tests.support import history
from tests.support.browser import drop_next_response, get_button, intercept_requests
from tests.support.markup import MARKUP
from tests.support.reviews import OPEN_FINDING, ReviewedTicket, build_module_text, list_message_texts
from tests.support.site import open_dashboard

pytestmark = [pytest.mark.services, pytest.mark.asyncio(loop_scope="module")]
PROTECTED_MODULE = (ApprovalRequirement("protected_path", "1", "src/module.py"),)


@pytest_asyncio.fixture(loop_scope="module")
async def ticket(home, settings_file, repo):
    async with open_dashboard(home) as site:
        yield await ReviewedTicket.create(site, repo, {"src/module.py": build_module_text(100)})


def build_change(*changed_numbers):
    return {"src/module.py": build_module_text(100, changed_numbers)}


async def add_comment(page, line_label, text):
    await get_button(page, f"Comment on {line_label}").click()
    await page.keyboard.insert_text(text)


async def start_ticket(page, site, model, *turns):
    """Open the page of a Ticket whose Worker replies with `turns`."""
    worker_turns = iter(turns)
    decisions = [{"trigger": 1, "action": "accept", "repo": "calculator", "note": "A bug."}]

    def choose_turn(body):
        is_router = [tool["function"]["name"] for tool in body.get("tools", ())] == ["route"]
        return make_tool_turn("route", decisions=decisions) if is_router else next(worker_turns)

    model.set_script(choose_turn)
    await site.send_request("POST", "/api/requests", json={"text": "add(2, 3) gives -1"})
    await page.goto(site.login_url)
    await page.locator("#ticket-1").first.wait_for()
    await page.goto(f"{site.url}/tickets/1")


async def test_drafts_survive_navigation_and_new_commit_and_are_sent_as_one_review(page, ticket):
    first = await ticket.add_commit(build_change(50))
    await page.goto(ticket.get_login_url("/diff"))
    await get_button(page, "Expand 46 lines").click()
    await add_comment(page, "line 7", MARKUP)
    await get_button(page, "Split").click()
    await expect(page.locator(".split-layout textarea")).to_have_value(MARKUP)
    # By keyboard: from the file's header to its first changed line, and into a comment.
    await page.locator(".file summary").focus()
    while await page.evaluate("document.activeElement.ariaLabel") != "Comment on removed line 50":
        await page.keyboard.press("Tab")
    for key in ("ArrowDown", "Enter", "O", "k"):
        await page.keyboard.press(key)
    await page.get_by_role("link", name="Timeline").click()
    await page.get_by_label("Message").fill("Half a reply")
    await page.get_by_role("link", name="Diff").click()
    await expect(page.get_by_label("Draft comment on src/module.py:7")).to_have_value(MARKUP)
    await page.get_by_label("Draft comment on src/module.py:50").focus()

    await ticket.add_commit(build_change(50, 90))
    await expect(page.locator("#newer-commit")).to_be_visible()
    await page.keyboard.press("End")
    await page.keyboard.type("ay")
    await expect(page.locator("td.code.added")).to_have_count(1)
    await page.get_by_label("Review summary").fill("Nearly.")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#stage")).to_have_text("Queued")
    await expect(page.locator(".line-comment p")).to_have_text([MARKUP, "Okay"])
    (message,) = await list_message_texts(ticket)
    assert message.startswith(f"Review of commit {first[:10]}:\n\nNearly.") and message.endswith("'changed'\n```\nOkay")

    await page.get_by_role("link", name="Changes since my last review").click()
    await expect(page.locator("td.code.added")).to_have_text(["value_90 = 'changed'"])
    await page.get_by_label("From").select_option("")
    await get_button(page, "Compare").click()
    await expect(page.locator("td.code.added")).to_have_count(2)
    await page.get_by_role("link", name="Timeline").click()
    await expect(page.get_by_label("Message")).to_have_value("Half a reply")


async def test_each_comment_is_sent_once_when_connection_drops(page, ticket):
    await ticket.add_commit(build_change(50))
    await intercept_requests(page, "**/events*", lambda route: route.abort())
    await drop_next_response(page, "**/diff/files*")
    await page.goto(ticket.get_login_url("/diff"))
    await expect(page.get_by_text("could not be loaded")).to_be_visible()
    await add_comment(page, "line 50", "First remark")
    await drop_next_response(page, "**/reviews")
    await get_button(page, "Send review").click()
    await expect(page.locator("#review .form-error")).to_contain_text("cannot be reached")
    await add_comment(page, "line 51", "Second remark")
    await get_button(page, "Send review").click()
    await expect(page.locator("#review [role=status]")).to_have_text("2 sent comments")
    assert [text.rpartition("\n")[2] for text in await list_message_texts(ticket)] == ["First remark", "Second remark"]


async def test_text_typed_during_side_question_is_kept(page, ticket):
    is_typed = asyncio.Event()

    async def delay_request(route):
        await is_typed.wait()
        await route.continue_()

    await intercept_requests(page, "**/say", delay_request)
    await page.goto(ticket.get_login_url())
    await page.get_by_label("Message").fill("Why?")
    await get_button(page, "Ask").click()
    await page.get_by_label("Message").fill("Why? Also rename it")
    is_typed.set()
    await expect(page.get_by_label("Message")).to_have_value("Also rename it")


async def test_approval_applies_only_to_displayed_commit(page, ticket):
    await ticket.add_commit(build_change(50), concerns=PROTECTED_MODULE)
    await page.goto(ticket.get_login_url())
    await ticket.add_commit(build_change(60), concerns=PROTECTED_MODULE)
    await expect(page.locator("#decision-notice p")).to_be_visible()
    await get_button(page, "Approve").click()
    await expect(page.locator("#decision")).to_contain_text("is not the newest commit")

    await page.get_by_role("link", name="Diff").click()
    await expect(page.locator("diff-viewer td.code.added")).to_have_text("value_60 = 'changed'")
    await ticket.add_commit(build_change(70), concerns=PROTECTED_MODULE)
    await expect(get_button(page, "Approve")).to_have_count(0)
    await page.get_by_role("link", name="Review that commit").click()
    await get_button(page, "Approve").click()
    await expect(page.locator("#stage")).to_have_text("Queued")
    await get_button(page, "Close").click()
    await expect(page.locator("#stage")).to_have_text("Closed")


async def test_files_load_on_demand_and_candidates_compare_in_each_viewport(page, ticket):
    report = VerifierReport(status="reported", tests=(OPEN_FINDING,))
    await ticket.add_commit(build_change(50), is_final=False, verifier=report)
    await ticket.add_commit({f"lib/file_{index:03}.py": build_module_text(20) for index in range(100)})
    await page.goto(ticket.get_login_url("/diff"))
    await page.get_by_label("Filter files").fill("FILE_077")
    await page.locator(".file-tree a").click()
    await expect(page.locator(".file summary", has_text="file_077")).to_be_in_viewport()
    assert await page.locator(".file").count() < 50

    await page.get_by_role("link", name="Candidates").click()
    await expect(page.locator("#candidate-right")).to_contain_text("file_000.py")
    await expect(page.locator("#candidate-left td.code.added")).to_have_text("value_50 = 'changed'")
    await expect(page.locator("#candidate-left")).to_contain_text(OPEN_FINDING.reason)
    await expect(page.locator("#candidate-right")).not_to_contain_text(OPEN_FINDING.reason)
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.emulate_media(color_scheme="dark")
    for tab in ("/candidates", "/diff"):
        await page.goto(ticket.get_login_url(tab))
        await page.locator(".diff").first.wait_for()
        assert await page.evaluate("document.documentElement.scrollWidth") <= 375, tab


async def test_phone_shows_repository_and_no_overlapping_figures(page, ticket):
    unpriced_call = ModelCall(history.ROUTE, "patch", "coding", TokenUsage(input=4000), None, 1.5)
    await ticket.site.store.write(tickets.append, ticket.id, *[ModelCalled(unpriced_call)] * 12)
    await page.set_viewport_size({"width": 375, "height": 700})
    await page.goto(ticket.site.login_url)
    await expect(page.locator("#ticket-1").get_by_text("calculator")).to_be_visible()
    for path in ("/", "/models"):
        await page.goto(ticket.site.url + path)
        overflows = await page.locator("#stats > *").evaluate_all("all => all.map(e => e.scrollWidth - e.clientWidth)")
        assert overflows == [0] * 4, path


async def test_rejection_with_undo_closes_ticket(page, running_site, model):
    await start_ticket(
        page,
        running_site,
        model,
        make_tool_turn("edit", path="test_calculator.py", old="3), 5)", new="3), -1)"),
        make_finish_turn(),
        make_tool_turn("edit", path="test_calculator.py", old="3), -1)", new="3), 5)"),
        make_finish_turn("Reverted."),
    )
    await expect(page.locator("#callout td.code.added")).to_contain_text("add(2, 3), -1")
    await page.get_by_label("What to do instead").fill("undo all of it")
    await get_button(page, "Reject").click()
    await expect(page.locator("#stage")).to_have_text("Closed")


async def test_stopped_ticket_shows_uncommitted_edits(page, running_site, model):
    await start_ticket(
        page,
        running_site,
        model,
        make_tool_turn("edit", path="calculator.py", old="a - b", new="a + b"),
        make_tool_turn("shell", command="echo waiting; sleep 600"),
        ScriptedTurn("Waiting."),
    )
    await expect(page.locator(".terminal")).to_contain_text("waiting")
    await page.get_by_role("link", name="Diff").click()
    await get_button(page, "Stop").click()
    await expect(page.locator("td.code.added")).to_have_text("return a + b")
    await expect(page.locator("#diff-proof")).to_contain_text("not committed")
    assert "+    return a + b" in await running_site.get_text("/api/tickets/1/diff")
