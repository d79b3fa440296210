"""The Source plugin interface. A plugin subclasses `Source` and registers it as an entry point."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from frontdesk.core.acts import Parcel, Receipt
from frontdesk.core.errors import FrontdeskError
from frontdesk.core.findings import Finding
from frontdesk.core.ports.journal import KeyValueStore
from frontdesk.core.settings.sources import SourceSettings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger


@dataclass(frozen=True)
class Hook:
    """A webhook request: a POST to /hooks/NAME."""

    headers: Mapping[str, str]
    """The request headers, with lowercase names."""
    body: bytes


@dataclass(frozen=True)
class HookAnswer:
    """The HTTP status and JSON body of the response to a webhook request."""

    status: int = 202
    body: Mapping[str, object] = field(default_factory=dict)


class HookRefused(FrontdeskError):
    """Rejects a webhook request with the HTTP `status` and the message `cause`."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class SourceContext(Protocol):
    """The desk operations that are available to a Source."""

    @property
    def facts(self) -> KeyValueStore:
        """The Source's own persistent key-value store."""

    async def submit(self, *triggers: Trigger) -> None:
        """Store `triggers` durably, ignoring duplicates.

        If this raises `StoreUnavailableError`, the Source must not acknowledge the events.
        """

    async def tickets(self) -> Sequence[Ticket]:
        """Return the open Tickets that subscribe to a Thread of this Source.

        Those that failed or stopped in the last 30 days are included if their pull request is open.
        """


class Source[S: SourceSettings](ABC):
    """An adapter that receives messages from a service and delivers replies to it.

    The constructor must not use the network, a credential or an optional package.
    """

    Settings: ClassVar[type[SourceSettings]] = SourceSettings
    chat: ClassVar[bool] = False
    """If True, replies are kept short and long text is sent as an attachment."""
    reacts: ClassVar[bool] = False
    """Whether the Source can deliver the `Seen` act."""
    tracks_issues: ClassVar[bool] = False
    """Whether the Source can deliver the `UpdateIssue` act."""
    requires_response: ClassVar[bool] = False
    """If True, every addressed message gets a reply, and one that takes time is acknowledged when it is stored."""
    hook_limit: ClassVar[int] = 1024 * 1024
    """The maximum size of a webhook body, in bytes."""
    cursor_key_pattern: ClassVar[str] = ""
    """A regular expression for the keys in `desk.facts` that record how far the Source has read. A restore deletes
    them, so that the Source does not read again what the original desk has handled."""

    def __init__(self, name: str, settings: S, desk: SourceContext) -> None:
        self.name = name
        self.settings = settings
        self.desk = desk

    @abstractmethod
    def translate(self, payload: Any, event: str | None = None) -> Sequence[Trigger]:
        """Convert the service's raw `payload` to Triggers, without I/O.

        Returns no Triggers for an irrelevant event, and raises `UsageError` for a malformed one.
        """

    @abstractmethod
    async def deliver(self, parcel: Parcel) -> Receipt:
        """Perform the act of `parcel` idempotently. Raise `TryLater` or `Refused` on failure."""

    async def receive(self, hook: Hook) -> HookAnswer:
        """Verify `hook` and submit its Triggers before responding. Raise `HookRefused` to reject it."""
        raise HookRefused(404, f"The Source {self.name} accepts no webhooks.")

    async def listen(self) -> None:
        """Poll or keep a connection open until cancelled. If this raises, the desk calls it again after a backoff."""
        return

    async def enrich(self, trigger: Trigger) -> Trigger:
        """Return `trigger`, which the Gate has admitted, with its Thread history and attachments added."""
        return trigger

    async def members_among(self, people: Set[str], group: str, url: str) -> Set[str]:
        """Return the subset of `people` who are still in `group` for the repository at `url`.

        `group` is an entry of `Person.groups`. The Tickets of the remaining people are stopped, so raise `TryLater` if
        membership cannot be determined.
        """
        return people

    async def check(self) -> Sequence[Finding]:
        """Test the Source's credentials and permissions, for `frontdesk doctor`."""
        return ()

    async def close(self) -> None:
        """Release the Source's connections and other resources."""
        return

    def serves(self, url: str) -> bool:
        """Return whether this Source is the forge of the repository at `url`."""
        return False

    def repositories(self) -> Mapping[str, str]:
        """Return the git URLs of a forge's repositories, by name. They need no entry under `repos`."""
        return {}

    async def git_credential(self, url: str) -> tuple[str, str] | None:
        """Return a currently valid username and token for the repository at `url`, which this Source serves."""
        return None
