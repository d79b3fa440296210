"""Events of the reviews that people write in the dashboard."""

from typing import Literal

from msgspec import Struct

from frontdesk.core.events.base import Event
from frontdesk.core.triggers import Person


class ReviewComment(Struct, frozen=True, kw_only=True):
    """A comment on the 1-based `line` of `path` in `commit`."""

    commit: str
    path: str
    line: int
    side: Literal["old", "new"]
    """`old` for a removed line, whose `commit` is the one that the diff starts from."""
    text: str
    blob: str
    """The id of the file's content. The comment applies to every diff that shows this content."""
    code: str
    """The start of the line's text."""


class ReviewSubmitted(Event, frozen=True):
    """A person reviewed `commit`. `id` is their idempotency key."""

    KIND = "ReviewSubmitted"

    by: Person
    id: str
    commit: str
    text: str = ""
    comments: tuple[ReviewComment, ...] = ()
