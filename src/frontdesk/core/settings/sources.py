"""The settings that all Sources share, including the admission policy."""

from typing import Literal

from pydantic import Field, PositiveInt

from frontdesk.core.base_model import StrictModel
from frontdesk.core.i18n import Language

InferredMode = Literal["off", "observe", "auto"]


class ChatAdmission(StrictModel):
    """Overrides the Source's admission settings for one chat."""

    allow: tuple[str, ...] | None = None
    """Overrides the Source's `allow` in this chat."""
    bots: tuple[str, ...] | None = None
    """Overrides the Source's `bots` in this chat."""
    watch: str | None = None
    """Overrides the Source's `watch` in this chat."""
    inferred: InferredMode | None = None
    """Overrides the Source's `inferred` in this chat."""
    repo: str | None = None
    """Overrides the Source's `repo` in this chat."""


class SourceSettings(StrictModel):
    """The settings that every Source accepts."""

    type: str
    """The Source type."""
    enabled: bool = True
    """Whether the Source is active. Replies stay queued while it is disabled."""
    identity: str | None = None
    """The desk's own login or id on the service. Default: fetched from the service."""
    allow: tuple[str, ...] = ()
    """The senders who can request work. An empty list admits nobody."""
    bots: tuple[str, ...] = ()
    """Bots whose messages are inferred candidates."""
    watch: str | None = None
    """A natural-language description of the messages that count as work without addressing the desk."""
    inferred: InferredMode | None = None
    """Overrides the top-level `inferred`."""
    repo: str | None = None
    """The repository for requests from this Source."""
    chats: dict[str, ChatAdmission] = Field(default_factory=dict)
    """Admission overrides by chat id."""
    contact: str | None = None
    """The contact that an unlisted sender is told to ask for access."""
    language: Language | None = None
    """The language of replies. Default: that of the request."""
    max_per_minute: PositiveInt = 600
    """Maximum admitted messages per sender per minute."""

    def get_allowlist(self, chat: str) -> tuple[str, ...]:
        """Return the `allow` list of `chat`, or the Source's if `chat` does not override it."""
        allow = self.get_chat_overrides(chat).allow
        return self.allow if allow is None else allow

    def get_allowed_bots(self, chat: str) -> tuple[str, ...]:
        """Return the `bots` list of `chat`, or the Source's if `chat` does not override it."""
        bots = self.get_chat_overrides(chat).bots
        return self.bots if bots is None else bots

    def get_chat_overrides(self, chat: str) -> ChatAdmission:
        """Return the entry of `chat` in `chats`, or one that overrides nothing."""
        return self.chats.get(chat) or ChatAdmission()
