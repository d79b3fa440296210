"""Screenshots in a real Chromium, inside a real sandbox."""

import json
from base64 import b64decode

import pytest

from frontdesk.app import api
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.preview.capture import MAX_PAGE_HEIGHT, MAX_PNG_BYTES, PageRequest, capture_pages
from frontdesk.testing.model import make_finish_turn, make_submission_turn, make_tool_turn
from frontdesk.utils.png import sanitize_png
from tests.support.cli import write_settings
from tests.support.preview import SERVER_COMMAND, SITE_FILES
from tests.support.repos import commit_files
from tests.support.sandboxes import run_web_server
from tests.support.turns import FIX_TURN, get_text_since_last_reply

pytestmark = pytest.mark.services
NOISE_PAGE = """<body style="margin:0"><canvas id=c width=1280 height=800></canvas><script>
const context = c.getContext("2d"), image = context.createImageData(1280, 800);
image.data.forEach((_, index) => { image.data[index] = index % 4 == 3 ? 255 : Math.random() * 256; });
context.putImageData(image, 0, 0);</script>"""


def list_image_sizes(request):
    parts = [
        part for message in request["messages"] if isinstance(message["content"], list) for part in message["content"]
    ]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [sanitize_png(b64decode(url.partition(",")[2]))[1:] for url in urls]


async def test_agents_and_ticket_get_screenshots_of_their_revisions(home, model, repo):
    command = json.dumps(f"touch built.txt && {SERVER_COMMAND}")
    settings = f'[preview]\ncommand = {command}\nport = 8000\npages = {{ home = "/", about = "/about.html" }}'
    commit_files(repo, SITE_FILES | {".frontdesk.toml": settings})
    write_settings(home, model)
    edit_turn = make_tool_turn("edit", path="index.html", old="Helo", new="Hello")
    model.set_script([edit_turn + make_tool_turn("screenshot", page="home", width=390), FIX_TURN + make_finish_turn()])
    model.set_verifier_script([make_tool_turn("screenshot", on="base"), make_submission_turn()])
    report = await api.run(api.Request("Fix add and the heading", str(repo)))
    assert "Text:\nHello" in get_text_since_last_reply(model.requests[1])
    assert list_image_sizes(model.requests[1]) == [(390, 800)]
    assert "Text:\nHelo" in get_text_since_last_reply(model.verifier_requests[1])
    assert list_image_sizes(model.verifier_requests[1]) == [(1280, 800)]
    assert [(page.name, page.status) for page in report.screenshots.pages] == [
        ("home", "changed"),
        ("about", "unchanged"),
    ]
    assert not report.screenshots.has_errors
    assert sorted(change.path for change in report.changes) == ["calculator.py", "index.html"]


async def test_screenshot_is_scaled_down_when_it_exceeds_the_message_limit(workspace_harness, repo):
    commit_files(repo, {"noise.html": NOISE_PAGE.replace("800", "4000")})
    settings = RepoSettings(url=str(repo), preview={"command": SERVER_COMMAND, "port": 8000})
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        (page,) = await capture_pages(await workspace.get_sandbox(), settings, [PageRequest("/noise.html")])
    assert (page.errors, page.png.width) == ((), 320)


async def test_each_page_is_bounded_and_reports_its_own_errors(workspace_harness, repo):
    async with run_web_server() as (host_port, host_requests):
        files = {
            "errors.html": "<script>alert(1); console.error('no cart'); undefinedFunction()</script>",
            "host.html": f'<img src="http://127.0.0.1:{host_port}/">',
            "tall.html": '<div style="height: 50000px">',
            "noise.html": NOISE_PAGE,
            "late.html": "<body><script>fetch('/about.html').then(() => document.body.append('loaded'))</script>",
        }
        commit_files(repo, SITE_FILES | files)
        settings = RepoSettings(url=str(repo), preview={"command": SERVER_COMMAND, "port": 6000})
        async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
            requests = [PageRequest(f"/{name}") for name in ("absent", *files)]
            absent, errors, host, tall, noise, late = await capture_pages(
                await workspace.get_sandbox(), settings, requests
            )
    assert "404" in absent.errors[0]
    assert '"GET /absent HTTP/1.1" 404' in absent.app_output
    assert errors.errors[0] == "console.error: no cart"
    assert "undefinedFunction is not defined" in errors.errors[1]
    assert "ERR_CONNECTION_REFUSED" in host.errors[0]
    assert host_requests == []
    assert tall.png.height == MAX_PAGE_HEIGHT
    assert noise.png.width == 640
    assert len(noise.png.data) <= MAX_PNG_BYTES
    assert (late.text, late.errors) == ("loaded", ())
