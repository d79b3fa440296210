"""Triggers, the inbound messages and events of a Source, and their related types."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from frontdesk.core.errors import UsageError

MAX_TEXT_BYTES = 256 * 1024
TEXT_TOO_LONG_MESSAGE = f"The text is longer than the limit of {MAX_TEXT_BYTES // 1024} KiB."
TriggerStrength = Literal["explicit", "inferred", "drop"]
TriggerKind = Literal[
    "message", "label", "assignment", "schedule", "review", "ci", "pushed", "conflict", "merged", "closed"
]
FORGE_EVENT_KINDS: frozenset[TriggerKind] = frozenset({"ci", "pushed", "conflict", "merged", "closed"})
"""The kinds of a forge's pull request events. They are not requests, so they bypass the Gate."""
Intent = Literal["change", "question", "review"]
SenderClass = Literal["listed", "bot", "unlisted", "own"]


class TextTooLongError(UsageError):
    """A request's text exceeds `MAX_TEXT_BYTES`."""


def is_text_too_long(text: str) -> bool:
    return len(text.encode(errors="replace")) > MAX_TEXT_BYTES


def validate_request_text(text: str) -> None:
    """Raise `UsageError` if `text`, a request or a follow-up, is empty or too long."""
    if is_text_too_long(text):
        raise TextTooLongError(TEXT_TOO_LONG_MESSAGE)
    if not text.strip():
        raise UsageError("The text is empty.")


class TriggerState(StrEnum):
    """The processing state of a stored Trigger."""

    RECEIVED = "received"
    """Admitted. The Source is fetching the Thread history and attachments."""
    PENDING = "pending"
    """Waiting to be evaluated by the rules."""
    BLOCKED = "behind"
    """Waiting for the decision on an earlier Trigger of the same Thread."""
    ROUTING = "routing"
    ASKING = "asking"
    """A question about a Ticket, not yet answered."""
    DROPPED = "dropped"
    HELD = "held"
    """A limit was exceeded, or no decision could be made. A person can accept the Trigger."""
    OBSERVED = "observed"
    """Would have been accepted, but was only recorded. A person can accept the Trigger."""
    AWAITING_REPOSITORY = "unplaced"
    """The sender was asked to name the repository."""
    ACCEPTED = "accepted"
    ATTACHED = "attached"
    NOTED = "noted"
    """Added to a Ticket as context, without requeuing it."""
    HANDLED = "handled"
    """Processed as a command, a stop request or a forge event."""
    ANSWERED = "answered"
    IGNORED = "ignored"


UNDECIDED_STATES = frozenset({TriggerState.RECEIVED, TriggerState.PENDING, TriggerState.BLOCKED, TriggerState.ROUTING})
MANUALLY_ACCEPTABLE_STATES = frozenset(
    {TriggerState.OBSERVED, TriggerState.HELD, TriggerState.AWAITING_REPOSITORY, TriggerState.IGNORED}
)


class Thread(Struct, frozen=True):
    """A conversation on a Source, such as an issue or a chat thread."""

    source: str
    key: str
    """Opaque outside the Source, which needs only this key to reply."""

    def __str__(self) -> str:
        return f"{self.source}:{self.key}"


class Person(Struct, frozen=True, omit_defaults=True):
    """The author of a message."""

    id: str
    """The stable identity that `allow` lists."""
    name: str = ""
    groups: tuple[str, ...] = ()
    """The entries of `allow` that include this person according to the Source, such as a group or write permission."""
    trusted: bool = True
    """False if the person has no write access to the repository."""

    def __str__(self) -> str:
        return self.name or self.id


NOTICE_AUTHOR = Person("frontdesk")
"""The author of the quotes that tell the Worker what was left out."""


class Quote(Struct, frozen=True):
    """A message that provides context and authorizes nothing."""

    author: Person
    text: str


class Attachment(Struct, frozen=True):
    """A file attached to a message."""

    name: str
    media_type: str
    data: bytes


class PullRequestRef(Struct, frozen=True, omit_defaults=True):
    """The identity and git refs of a pull request."""

    number: int
    url: str
    base: str
    branch: str
    ref: str
    """The ref of the pull request's head in the base repository, such as refs/pull/7/head."""
    fork: bool = False


class Trigger(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """An inbound message or event, normalized by its Source."""

    thread: Thread
    event_id: str
    """The deduplication key. It is the same for every delivery of an event, over any transport."""
    sender: Person
    text: str
    addressed: bool
    kind: TriggerKind = "message"
    own: bool = False
    """True if the desk itself is the author."""
    message: str = ""
    """The service's id of the message, to react or reply to."""
    channel: str = ""
    """The chat that contains the Thread. The keys of its Threads start with this value and a slash."""
    private: bool = False
    repo: str | None = None
    """The repository, if the Source knows it."""
    title: str = ""
    url: str = ""
    pull: PullRequestRef | None = None
    commit: str = ""
    """The commit that a CI result, review or push refers to."""
    state: str = ""
    """The conclusion of a CI result or review."""
    quotes: tuple[Quote, ...] = ()
    files: tuple[Attachment, ...] = ()
    extra: dict[str, str] = {}
    """Source-specific data for `Source.enrich`."""
    handed_back: int | None = None
    """The id of the Ticket whose Worker reported this work as out of scope."""
    intent: Intent | None = None
    """What the sender asks for, if a forge's review request or the Router's decision states it."""
    ticket_id: int | None = None
    """The Ticket that the message was written to, on a Source that has a page for each Ticket."""
    is_truncated: bool = False
    """True if Intake stored only the start of `text`, which exceeded `MAX_TEXT_BYTES`."""


class TriggerDisposition(Struct, frozen=True):
    """The next state of a Trigger, with the reason and the related Ticket."""

    state: TriggerState
    reason: str
    ticket_id: int | None = None


class StoredTrigger(Struct, frozen=True):
    """An admitted Trigger, as Intake stored it."""

    id: int
    trigger: Trigger
    attempt_count: int = 0
    """The number of failed attempts to decide the Trigger."""
