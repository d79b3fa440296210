"""Stores the screenshots of a Ticket. Only those of its newest capture are kept."""

from collections.abc import Mapping

from sqlalchemy import select

from frontdesk.core.events.screenshots import PagesCaptured
from frontdesk.store import tickets
from frontdesk.store.schema.screenshots import screenshots
from frontdesk.store.transaction import Transaction


def record_capture(
    tx: Transaction, ticket_id: int, epoch: int | None, capture: PagesCaptured, images: Mapping[str, bytes]
) -> None:
    """Append `capture`, and replace the Ticket's images with `images`, which are keyed by SHA-256."""
    tickets.append(tx, ticket_id, capture, epoch=epoch)
    tx.db.execute(screenshots.delete().where(screenshots.c.ticket == ticket_id))
    for sha256, png in images.items():
        tx.db.execute(screenshots.insert(), {"ticket": ticket_id, "sha256": sha256, "png": png})


def find_image(tx: Transaction, ticket_id: int, sha256: str) -> bytes | None:
    query = select(screenshots.c.png).where(screenshots.c.ticket == ticket_id, screenshots.c.sha256 == sha256)
    png: bytes | None = tx.db.scalar(query)
    return png
