"""Reads and exports the screenshots of a Ticket."""

import asyncio
import re
from pathlib import Path

from frontdesk.core.errors import NotFoundError, UsageError
from frontdesk.core.events.screenshots import PagesCaptured
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, screenshots, tickets
from frontdesk.utils.png import sanitize_png


async def load_capture(storage: StorageContext, ticket_id: int) -> PagesCaptured:
    """Return the newest capture of `ticket_id`, or raise `NotFoundError`."""
    await storage.store.read(tickets.get, ticket_id)
    if capture := await storage.store.read(events.get_latest_event, ticket_id, PagesCaptured):
        return capture
    raise NotFoundError(f"Ticket {ticket_id} has no screenshots. They are taken if its repository sets `preview`.")


async def load_image(storage: StorageContext, ticket_id: int, sha256: str) -> bytes:
    """Return the validated PNG with the digest `sha256`, or raise `NotFoundError`."""
    data = await storage.store.read(screenshots.find_image, ticket_id, sha256)
    if data is None:
        raise NotFoundError(f"Ticket {ticket_id} has no screenshot {sha256}.")
    try:
        # A restored database may hold anything.
        return (await asyncio.to_thread(sanitize_png, data)).data
    except ValueError as error:
        raise NotFoundError(f"The screenshot {sha256} of Ticket {ticket_id} is invalid: {error}.") from None


async def export_images(storage: StorageContext, ticket_id: int, output_directory: Path) -> list[Path]:
    """Write the newest screenshots of `ticket_id` to `output_directory`, and return their paths."""
    capture = await load_capture(storage, ticket_id)
    images = {}
    for page_number, page in enumerate(capture.pages, 1):
        stem = f"ticket-{ticket_id}-{page_number}-{re.sub(r'\W+', '-', page.name)[:40].strip('-')}"
        for suffix, screenshot in (("before", page.before), ("after", page.after)):
            if screenshot.image:
                path = output_directory / f"{stem}-{suffix}.png"
                images[path] = await load_image(storage, ticket_id, screenshot.image)
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        for path, data in images.items():
            path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"The screenshots cannot be written to {output_directory}: {error.strerror}.") from None
    return list(images)
