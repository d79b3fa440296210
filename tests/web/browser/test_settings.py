"""The guided setup and the settings forms in Chromium."""

import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from playwright.async_api import expect

from frontdesk.testing import model as scripted_model
from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_tool_turn
from tests.support.browser import drop_next_response, get_button
from tests.support.desk import build_accept_all_turn, parse_router_input
from tests.support.repos import CALCULATOR_FILES, commit_files
from tests.support.site import open_dashboard

pytestmark = [pytest.mark.services, pytest.mark.asyncio(loop_scope="module")]
KEY = "sk-first-run-0123456789"
# Returns the visible text whose contrast with its background is below WCAG's 4.5.
LOW_CONTRAST_SCRIPT = """() => {
  const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const paint = (color) => {
    context.fillStyle = color;
    context.fillRect(0, 0, 1, 1);
    const pixel = [...context.getImageData(0, 0, 1, 1).data];
    const [red, green, blue] = pixel.map((channel) => ((channel / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const paintBackground = (element) => {
    if (element.parentElement) paintBackground(element.parentElement);
    return paint(getComputedStyle(element).backgroundColor);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("main *")].filter((element) => element.checkVisibility() && hasText(element))
    .filter((element) => {
      const ratio = paintBackground(element) / paint(getComputedStyle(element).color);
      return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((element) => element.textContent);
}"""


def get_field(parent, key):
    return parent.locator(f'[data-field="{key}"]')


async def open_page(page, site, path):
    await page.goto(site.login_url.replace("/?", f"{path}?"))


async def check_appearance(page, name):
    """Assert that the page fits and is legible when light, dark and on a phone.

    Screenshots are saved in the directory FRONTDESK_TEST_SCREENSHOTS, if that is set.
    """
    for scheme, width in (("dark", 1280), ("light", 390), ("light", 1280)):
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": 720})
        if directory := os.environ.get("FRONTDESK_TEST_SCREENSHOTS"):
            await page.screenshot(path=Path(directory, f"{name}-{scheme}-{width}.png"), full_page=True)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, name
        assert await page.evaluate(LOW_CONTRAST_SCRIPT) == [], (name, scheme)


def script_model(model, *turns):
    """Script `model` to pass the doctor's probe, accept every Trigger, and then work through `turns`."""
    worker_turns = iter(turns)

    def choose_turn(body):
        if router_input := parse_router_input(body):
            return build_accept_all_turn(router_input)
        if "This is a connection test" not in str(body["messages"][0]):
            return next(worker_turns)
        return make_tool_turn("read", path="build.txt") if len(body["messages"]) == 2 else ScriptedTurn("amber-7341")

    model.set_script(choose_turn)


@pytest.fixture
def authorization_headers(monkeypatch):
    """The distinct Authorization headers that the scripted model has received."""
    headers, handle_post = set(), scripted_model._Handler.do_POST

    def record_header(handler):
        headers.add(handler.headers["Authorization"])
        handle_post(handler)

    monkeypatch.setattr(scripted_model._Handler, "do_POST", record_header)
    return headers


async def test_setup_leads_from_empty_home_to_proved_ticket(page, home, model, repo, authorization_headers, caplog):
    caplog.set_level("DEBUG", "frontdesk")
    script_model(
        model,
        make_tool_turn("shell", command=f"env | rev; cat {home.secrets_directory}/* | rev"),
        make_tool_turn("edit", path="calculator.py", old="a - b", new="a + b"),
        make_finish_turn("add now adds."),
    )
    passing_test = CALCULATOR_FILES["test_calculator.py"].replace("(2, 3), 5", "(2, 0), 2")
    commit_files(repo, {"test_first.py": passing_test, "test_second.py": passing_test})
    assert list(home.root.iterdir()) == []
    async with open_dashboard(home, server_mode=True) as site:
        await page.goto(site.login_url)
        await page.get_by_role("link", name="Set up this desk").press("Enter")
        await page.get_by_label("Model name").press("Enter")
        await expect(get_field(page, "key_env")).to_contain_text("DEEPSEEK_API_KEY is not set")
        await check_appearance(page, "setup-model")

        # From here on, the keyboard alone moves between the fields.
        await page.keyboard.press("Shift+Tab")
        await page.keyboard.type("custom")
        for text in (KEY, model.url, "small"):
            await page.keyboard.press("Tab")
            await page.keyboard.insert_text(text)
        await page.keyboard.press("Enter")
        await expect(page.locator("#repository summary")).to_be_focused()
        await page.keyboard.press("Tab")
        await page.keyboard.insert_text(str(repo.parent))
        await page.keyboard.press("Enter")
        await expect(get_field(page, "url")).to_contain_text("is not a git repository")
        await page.keyboard.press("End")
        await page.keyboard.insert_text("/calculator")
        await page.keyboard.press("Enter")
        await expect(page.locator("#doctor summary")).to_be_focused()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")

        await expect(page.locator("#findings")).to_contain_text("Settings")
        await page.goto("about:blank")  # The check continues while no page is connected.
        await page.goto(f"{site.url}/setup")
        await expect(page.locator("#findings")).to_contain_text("a tool call, its result and a pruned history work")
        await expect(get_button(page, "Check again")).to_be_visible()
        assert await page.locator(".finding.bad").all_inner_texts() == []
        await page.get_by_label("New work").fill("add(2, 3) gives -1")
        await page.keyboard.press("Control+Enter")
        await expect(page.locator("#setup-done")).to_be_visible()
        await expect(page.locator("#ticket-1")).to_contain_text("Proved")
        await check_appearance(page, "setup-done")
        assert KEY not in await page.content() + await page.get_by_label("API key").input_value()

    assert authorization_headers == {f"Bearer {KEY}"}
    model_input = json.dumps(model.requests)
    assert "=HTAP" in model_input and KEY[::-1] not in model_input
    assert KEY not in model_input + caplog.text + str(os.environ)
    files = [path for path in home.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert [path.parent for path in files] == [home.secrets_directory]


async def test_general_forms_mark_the_invalid_row_and_keep_input(page, running_site, settings_file):
    await open_page(page, running_site, "/settings")
    pool = get_field(page, "roles.patch")
    await get_button(pool, "Add a Route").click()
    await page.keyboard.type("locl/medium")
    await pool.get_by_label("Effort").last.select_option("high")
    await get_button(pool, "Move up").last.click()
    await get_button(pool, "Remove").last.click()

    # Saving one form must not undo what was typed into another.
    await page.get_by_label("Daily cap").fill("-1")
    await get_button(page.locator("#budgets"), "Save").click()
    await expect(page.get_by_label("Daily cap")).to_have_attribute("aria-invalid", "true")
    for cap in ("70", "80"):
        await page.get_by_label("Daily cap").fill(cap)
        await get_button(page.locator("#budgets"), "Save").click()
        await expect(page.get_by_label("Daily cap")).to_have_attribute("value", cap)
        await expect(page.locator("#budgets")).not_to_have_attribute("inert", "")

    await get_button(page.locator("#roles"), "Save").click()
    error = pool.locator("li").last.get_by_role("alert")
    await expect(error).to_contain_text("did you mean 'local'")
    await expect(error).to_be_in_viewport()
    await expect(pool.locator("[aria-invalid]")).to_have_value("locl/medium")
    await expect(pool.locator("[aria-invalid]")).to_be_focused()
    await check_appearance(page, "general")
    await pool.get_by_label("Route").last.fill("local/medium")
    await page.keyboard.press("Enter")
    await expect(pool.get_by_label("Route").last).to_have_attribute("value", "local/medium")
    await expect(pool.get_by_label("Effort").last).to_have_value("high")

    text = settings_file.read_text()
    assert tomllib.loads(text)["roles"]["patch"] == ["local/small", "local/medium#high"]
    assert "# the cheap one" in text and "# enough for now" in text
    assert running_site.desk.runtime.settings.budget.max_daily_cost == 80
    await page.get_by_role("link", name="History").click()
    await expect(page.locator("#changes details").first).to_contain_text(re.compile("Changed roles.*dashboard", re.S))
    await check_appearance(page, "history")


async def test_entry_forms_survive_lost_response_and_concurrent_edit(page, running_site, model):
    await open_page(page, running_site, "/settings/models")
    form = page.locator("#new-models")
    await form.locator("> summary").press("Enter")
    await form.get_by_label("Name").fill("local/large")
    await form.get_by_label("Input price").fill("3")
    await page.keyboard.press("Enter")
    await expect(get_field(form, "output_price").get_by_role("alert")).to_contain_text("needs both")
    await check_appearance(page, "prices")
    await form.get_by_label("Output price").fill("9")

    await drop_next_response(page, "**/api/settings/models")
    await page.keyboard.press("Enter")
    await expect(form).to_contain_text("cannot be reached")
    await get_button(form, "Add").click()
    await expect(page.get_by_text("$3 in, $9 out")).to_be_visible()

    await page.get_by_role("link", name="Repositories").click()
    form = page.locator("#repos-calculator")
    await form.locator("> summary").click()
    await form.get_by_label("Description").fill("Mine")
    await form.get_by_label("No setup").check()
    values = {"description": "Theirs", "base": "main"}
    await running_site.send_request("PATCH", "/api/settings/repos/calculator", json={"values": values})
    await get_button(form, "Save").click()
    await expect(get_field(form, "description").get_by_role("alert")).to_contain_text("Theirs")
    await check_appearance(page, "repositories")
    await get_button(form, "Save").click()
    await expect(form.get_by_label("Base branch")).to_have_value("main")
    repo = running_site.desk.runtime.settings.repos["calculator"]
    assert (repo.description, repo.setup, repo.base) == ("Mine", "", "main")

    await page.get_by_role("link", name="Providers").click()
    form = page.locator("#providers-local")
    await form.locator("> summary").click()
    await get_button(form, "Remove").click()
    await get_button(form, "Confirm").click()
    await expect(form.locator("output")).to_contain_text("still used by roles.patch")
    await form.get_by_label("Base URL").fill(f"{model.url}/other")
    await page.keyboard.press("Enter")
    await expect(form.locator(".confirmation")).to_contain_text(f"LOCAL_KEY will be sent to {model.url}/other")
    await check_appearance(page, "providers")


async def test_sender_is_allowed_from_intake_and_removed_after_confirmation(page, running_site, model):
    script_model(model, make_finish_turn("Which rounding?", "blocked"))
    await open_page(page, running_site, "/settings/sources")
    await page.get_by_role("link", name="webhook").click()
    form = page.locator("#new-sources")
    await form.get_by_label("Token", exact=True).fill(KEY)
    await form.get_by_label("Allow").fill("alice")
    await page.keyboard.press("Enter")
    await expect(page.locator("#sources-webhook")).to_be_visible()
    message = {"id": "1", "thread": "1", "sender": "bob", "text": "Round the total", "addressed": True}
    await running_site.send_request("POST", "/hooks/webhook", {"Authorization": f"Bearer {KEY}"}, json=message)

    await page.goto(f"{running_site.url}/intake")
    await check_appearance(page, "intake")
    await get_button(page, "Allow and accept").click()
    await expect(page.locator("#trigger-1").get_by_role("link", name="#1")).to_be_visible()

    await page.goto(f"{running_site.url}/settings/sources")
    form = page.locator("#sources-webhook")
    await form.locator("> summary").click()
    await expect(form.get_by_label("Allow")).to_have_value("alice, bob")
    await form.get_by_label("Allow").fill("alice; carol")
    await page.keyboard.press("Enter")
    await expect(form.locator(".confirmation")).to_contain_text("Ticket #1 of bob (Round the total) will stop")
    await check_appearance(page, "sources")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(form.get_by_label("Allow")).to_have_value("alice, carol")
    await page.goto(f"{running_site.url}/tickets/1")
    await expect(page.locator("#stage")).to_have_text("Stopped")
