"""Stored screenshots in the dashboard, the API, `show` and backups."""

from hashlib import sha256

import pytest

from frontdesk.app.admin.backup import create_backup
from frontdesk.app.admin.restore import restore_backup
from frontdesk.app.views.screenshots import load_image
from frontdesk.core.events.screenshots import PageComparison, PagesCaptured, PageScreenshot, PreviewFailure
from frontdesk.core.home import Home
from frontdesk.runtime.storage import open_storage
from frontdesk.store import screenshots
from tests.support import history
from tests.support.cli import run_frontdesk
from tests.support.markup import MARKUP
from tests.support.preview import build_png

PNG = build_png()
DIGEST = sha256(PNG).hexdigest()
IMAGE_PATH = f"/api/tickets/1/screenshots/{DIGEST}"


async def record_capture(site, data=PNG, text="no such module"):
    """Record that the app of Ticket 1 failed on the base with `text`, and that the commit's image is `data`."""
    digest = sha256(data).hexdigest()
    page = PageComparison("../home", "/", PageScreenshot(), PageScreenshot(image=digest, errors=(text,), output=text))
    capture = PagesCaptured("a" * 40, "b" * 40, (page,), PreviewFailure("The app exited.", text))
    await site.store.write(screenshots.record_capture, 1, None, capture, {digest: data})
    return f"/api/tickets/1/screenshots/{digest}"


@pytest.fixture(autouse=True)
async def ticket(site):
    await site.store.write(history.create_proved_ticket)


async def test_api_lists_images_and_failures(site):
    await record_capture(site)
    (page,) = (await site.get_json("/api/tickets/1/screenshots"))["pages"]
    assert (page["status"], page["after"]["url"]) == ("not compared", IMAGE_PATH)
    assert (page["before"]["errors"], page["before"]["output"]) == (["The app exited."], "no such module")


async def test_image_is_served_as_png_only_with_token(site):
    await record_capture(site)
    response = await site.send_request("GET", IMAGE_PATH, site.session_headers)
    assert (response.status, response.content_type, response.content_length) == (200, "image/png", len(PNG))
    assert (await site.send_request("GET", IMAGE_PATH, {})).status == 401


async def test_image_is_not_served_when_it_is_no_png(site):
    assert (await site.send_request("GET", await record_capture(site, b"<html>"))).status == 404


async def test_tab_shows_image_and_escapes_app_output(site):
    assert "/tickets/1/screenshots" not in await site.get_text("/tickets/1")
    await record_capture(site, text=MARKUP)
    assert "/tickets/1/screenshots" in await site.get_text("/tickets/1")
    html = await site.get_text("/tickets/1/screenshots")
    assert f'<img src="{IMAGE_PATH}"' in html
    assert html.count("&lt;marquee&gt;") == 3
    assert "<marquee>" not in html


async def test_show_saves_images_and_prints_failures(site, tmp_path):
    await record_capture(site)
    process = run_frontdesk("show", 1, "--screenshots", tmp_path / "images")
    assert "On the base: The app exited.\n      no such module" in process.stdout
    assert {path.name: path.read_bytes() for path in (tmp_path / "images").iterdir()} == {
        "ticket-1-1-home-after.png": PNG
    }


async def test_image_survives_backup_and_restore(site, tmp_path):
    await record_capture(site)
    await create_backup(site.desk.runtime, tmp_path / "backup.tar.gz")
    restored_home = Home(tmp_path / "restored")
    await restore_backup(restored_home, tmp_path / "backup.tar.gz", replace_data=False, resume=False)
    with open_storage(home=restored_home) as storage:
        assert await load_image(storage, 1, DIGEST) == PNG
