"""The Mandate: the immutable record that authorizes a Ticket."""

from typing import Literal

from msgspec import Struct

from frontdesk.core.budget import BudgetLimits
from frontdesk.core.i18n import Language
from frontdesk.core.intent import is_verify_command
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.triggers import Attachment, Person, PullRequestRef, Quote, Thread
lazy from frontdesk.core.settings.repos import RepoSettings

TERMINAL_SOURCE = "terminal"
"""The Source of `run`, `chat` and the commands that act on a Ticket. It needs no settings."""
WEB_SOURCE = "web"
LOCAL_SOURCES = (TERMINAL_SOURCE, WEB_SOURCE)
"""The Sources that always exist. They admit every sender, because access requires the home's files or a token."""
MAX_ATTEMPTS = 8


class Mandate(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The sender, request text, admission policy and constraints of a Ticket."""

    sender: Person
    thread: Thread
    text: str
    policy: str
    """A description of the rule or decision that admitted the request."""
    repo: str
    """The repository's name in the settings, or the same as `url` if it has none."""
    url: str
    """The repository's URL or local path, without credentials."""
    limits: BudgetLimits
    repo_entries: tuple[str, ...] | None = None
    """The `[repos]` entries that had `url` when the Ticket was opened. None if that was not recorded."""
    title: str = ""
    message: str = ""
    channel: str = ""
    link: str = ""
    private: bool = False
    language: Language = "en"
    quotes: tuple[Quote, ...] = ()
    files: tuple[Attachment, ...] = ()
    purpose: Literal["change", "review"] = "change"
    """A review is read-only and pushes nothing."""
    requires_change: bool = False
    """The Router decided that the request asks for a change, so an answer does not complete it."""
    base: str | None = None
    """The branch to start from and merge into. None selects the repository's default branch."""
    start: str | None = None
    """The commit to start from, if it is fixed. For `run` in a checkout, this is HEAD."""
    uncommitted: str | None = None
    """A child of `start` with the sender's uncommitted changes. If set, the work starts from it."""
    review_commit: str | None = None
    """The commit that `frontdesk review` compares with `start`. The checkout is at this commit."""
    directory: str = ""
    """The directory in which the request was made, relative to the repository's root."""
    author: str | None = None
    """The sender's git identity, as `Name <address>`. It applies unless the settings name an `author`."""
    signing_config_directory: str | None = None
    """The directory whose git config sets `commit.gpgsign`. It applies unless the settings name a `signing_key`."""
    pull: PullRequestRef | None = None
    """An existing pull request to work on or review."""
    forge: str | None = None
    """The Source that opens the pull request. If None, the result is only a branch."""
    paths: tuple[str, ...] = ("**",)
    tools: tuple[str, ...] | None = None
    check: str | None = None
    model: str | None = None
    plan_first: bool = False
    attempts: int = 1
    """The number of candidates that are made in parallel for the first request."""
    goal: str = ""
    """The instruction of the matching rule, which the Worker receives with `text`."""
    rule: str = ""
    """A reviewer's rule that the Ticket adds to AGENTS.md."""

    @property
    def is_verification(self) -> bool:
        """Whether the request is `/verify`, a review that runs the checks and the Verifier on a pull request."""
        return self.purpose == "review" and self.pull is not None and is_verify_command(self.text)

    @property
    def is_remote(self) -> bool:
        """Whether pushes leave this machine, so that others can read them and they can start CI."""
        return bool(self.forge) or not is_local_repository(self.url)

    def is_confidential(self, repo: RepoSettings) -> bool:
        """Return whether the request text must be kept off the forge, as must Worker text, which may repeat it."""
        return self.private and self.is_remote and not repo.copy_private_chat
