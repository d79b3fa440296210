"""The database tables. A `body` column is JSON as bytes, so that both databases accept any text, including NUL."""

from frontdesk.store.schema import access, cluster, messages, screenshots, search, tickets, usage
from frontdesk.store.schema.base import metadata

SCHEMA_VERSION = "0002"
"""The revision of the newest migration."""

__all__ = ["SCHEMA_VERSION", "access", "cluster", "messages", "metadata", "screenshots", "search", "tickets", "usage"]
