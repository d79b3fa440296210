"""The argument that the store passes to every transaction function."""

from collections.abc import Callable

from msgspec import Struct, field
from sqlalchemy import Connection

_SMALL_QUERY_ATTRIBUTE = "is_small_query"


class Transaction(Struct):
    """An open transaction. A function that uses it may rerun after a rollback, so it must have no other effects."""

    db: Connection
    now: float
    topics: set[str] = field(default_factory=set)

    def notify_topics(self, *topics: str) -> None:
        """Notify the watchers of `topics` after this transaction commits."""
        self.topics.update(topics)


def mark_small_query[F: Callable[..., object]](query: F) -> F:
    """Declare that `query` reads a few rows through an index, which costs less than passing it to a thread."""
    setattr(query, _SMALL_QUERY_ATTRIBUTE, True)
    return query


def is_small_query(query: Callable[..., object]) -> bool:
    return hasattr(query, _SMALL_QUERY_ATTRIBUTE)
