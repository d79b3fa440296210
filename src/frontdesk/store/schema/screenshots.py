"""The images of each Ticket's newest `PagesCaptured` event."""

from sqlalchemy import Column, ForeignKey, LargeBinary, Table

from frontdesk.store.schema.base import ID_TYPE, RedactedText, metadata

screenshots = Table(
    "screenshots",
    metadata,
    Column("ticket", ID_TYPE, ForeignKey("tickets.id"), primary_key=True, autoincrement=False),
    Column("sha256", RedactedText, primary_key=True),
    Column("png", LargeBinary, nullable=False),
)
