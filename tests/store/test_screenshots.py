"""The stored images of a Ticket."""

import pytest

from frontdesk.core.errors import StaleOwnerError
from frontdesk.core.events.screenshots import PagesCaptured
from frontdesk.store import screenshots
from tests.support import history
from tests.support.preview import build_png

CAPTURE = PagesCaptured("a" * 40, "b" * 40, ())
PNG = build_png()


async def test_capture_replaces_only_the_images_of_its_ticket(store):
    for _ in range(2):
        ticket_id = await store.write(history.create_working_ticket)
        await store.write(screenshots.record_capture, ticket_id, None, CAPTURE, {"old": PNG})
    await store.write(screenshots.record_capture, 2, None, CAPTURE, {"new": PNG})
    images = [
        await store.read(screenshots.find_image, *key) for key in ((1, "old"), (1, "new"), (2, "old"), (2, "new"))
    ]
    assert images == [PNG, None, None, PNG]


async def test_capture_is_rejected_when_owner_was_replaced(store):
    ticket_id = await store.write(history.create_working_ticket)
    with pytest.raises(StaleOwnerError):
        await store.write(screenshots.record_capture, ticket_id, -1, CAPTURE, {"new": PNG})
    assert await store.read(screenshots.find_image, ticket_id, "new") is None
