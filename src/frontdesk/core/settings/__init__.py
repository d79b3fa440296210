"""The schema of the settings file, which `frontdesk.runtime.settings_loader` reads."""

import hashlib
import json
from typing import Annotated

from pydantic import Field, PositiveInt, SerializeAsAny

from frontdesk.core.base_model import StrictModel
from frontdesk.core.budget import BudgetLimits
from frontdesk.core.errors import UsageError
from frontdesk.core.mandates import Mandate
from frontdesk.core.repositories import is_local_repository
from frontdesk.core.secrets import strip_url_credentials
from frontdesk.core.settings.agents import AgentSettings
from frontdesk.core.settings.cluster import ClusterSettings
from frontdesk.core.settings.desk import DeskSettings, Rule
from frontdesk.core.settings.models import ModelSettings, ProviderSettings, RoleSettings, RoutingSettings
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.settings.sources import InferredMode, SourceSettings
from frontdesk.core.settings.web import WebSettings
from frontdesk.core.settings.worker import McpServer, WorkerSettings

PositiveAmount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_PROOF_KEYS = {
    "check",
    "lint",
    "protected",
    "setup",
    "setup_env",
    "junit",
    "env",
    "services",
    "copy_files",
    "signing_key",
}


class BudgetSettings(StrictModel):
    """Limits on the usage of each Ticket, and on the daily cost."""

    max_steps: PositiveInt = 200
    """Maximum model calls over a Ticket's lifetime."""
    max_cost: PositiveAmount = 5.0
    """Maximum US dollars over a Ticket's lifetime."""
    max_tokens: PositiveInt = 20_000_000
    """Maximum input and output tokens over a Ticket's lifetime."""
    max_minutes: PositiveAmount = 240
    """Maximum working time over a Ticket's lifetime. Waiting time does not count."""
    max_daily_cost: PositiveAmount = 50.0
    """Maximum US dollars per day (UTC) for the whole desk."""

    @property
    def limits(self) -> BudgetLimits:
        return BudgetLimits(self.max_steps, self.max_tokens, self.max_cost, self.max_minutes * 60)


class Settings(StrictModel):
    """The top level of `frontdesk.toml`."""

    workers: PositiveInt = 3
    """Maximum concurrent Workers. One extra slot is reserved for a Ticket that a person has just written to."""
    inferred: InferredMode = "observe"
    """How to handle work that is inferred from messages not addressed to the desk."""
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    roles: RoleSettings = Field(default_factory=RoleSettings)
    routing: RoutingSettings = Field(default_factory=RoutingSettings)
    models: dict[str, ModelSettings] = Field(default_factory=dict)
    budget: BudgetSettings = Field(default_factory=BudgetSettings)
    repos: dict[str, RepoSettings] = Field(default_factory=dict)
    sources: dict[str, SerializeAsAny[SourceSettings]] = Field(default_factory=dict)
    """Each value is an instance of its Source's `Settings` class."""
    rules: tuple[Rule, ...] = ()
    desk: DeskSettings = Field(default_factory=DeskSettings)
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    agents: dict[str, AgentSettings] = Field(default_factory=dict)
    web: WebSettings = Field(default_factory=WebSettings)
    cluster: ClusterSettings = Field(default_factory=ClusterSettings)

    def find_repo_name(self, url: str) -> str | None:
        """Return the name of the first `[repos]` entry for `url`, or None."""
        return next(iter(self.list_repo_entries(url)), None)

    def list_repo_entries(self, url: str) -> tuple[str, ...]:
        """Return the names of the `[repos]` entries whose URL matches `url`."""
        return tuple(name for name, repo in self.repos.items() if _normalize_url(repo.url) == _normalize_url(url))

    def resolve_repo_settings(self, name: str, url: str) -> RepoSettings:
        """Return the settings for a new request, which are the defaults for a repository that has no entry."""
        entry = self.repos.get(name)
        if entry and _normalize_url(entry.url) == _normalize_url(url):
            return entry
        entry_name = self.find_repo_name(url)
        return self.repos[entry_name] if entry_name else RepoSettings(url=url)

    def find_repo_entry(self, mandate: Mandate) -> str | None:
        """Return the name of the entry that applies to `mandate` now, following a rename or an edit of `url`."""
        original, current = _get_original_entries(mandate), self.list_repo_entries(mandate.url)
        own_entries = [mandate.repo] if mandate.repo in original else list(original[:1])
        unchanged = [name for name in (mandate.repo, *own_entries) if name in current]
        renamed = [name for name in current if name not in original]
        relocated = [name for name in own_entries if name in self.repos]
        return next(iter(unchanged + renamed + relocated), None)

    def get_ticket_repo(self, mandate: Mandate) -> RepoSettings:
        """Return the current settings of the repository of `mandate`, or the defaults if it has no entry."""
        name = self.find_repo_entry(mandate)
        if name is None:
            return RepoSettings(url=mandate.url)
        repo = self.repos[name]
        if mandate.purpose == "review" and _normalize_url(repo.url) != _normalize_url(mandate.url):
            # A review is posted by number, which at another URL may identify an unrelated pull request.
            return repo.model_copy(update={"url": mandate.url})
        return repo

    def get_ticket_url(self, mandate: Mandate) -> str:
        """Return the URL that the Ticket of `mandate` delivers to, without credentials."""
        url = self.get_ticket_repo(mandate).url
        return mandate.url if _normalize_url(url) == _normalize_url(mandate.url) else strip_url_credentials(url)

    def require_ticket_repo(self, mandate: Mandate) -> RepoSettings:
        """Return the settings under which the Ticket of `mandate` may work and push.

        Raises `UsageError` if its entry was removed, or if `url` changed from a local path to a remote URL.
        """
        if self.find_repo_entry(mandate) is None and _get_original_entries(mandate):
            raise UsageError(
                f"The settings no longer have [repos.{mandate.repo}] with url = {mandate.url!r}, so its `check` and "
                "`protected` cannot be applied. Restore the entry, then resume."
            )
        repo = self.get_ticket_repo(mandate)
        if not mandate.is_remote and not is_local_repository(repo.url):
            # Its branch name and commits were made without the privacy and approval rules for remote pushes.
            raise UsageError(
                f"The `url` of [repos.{mandate.repo}] changed from the local path {mandate.url!r} to the remote "
                f"{strip_url_credentials(repo.url)!r}. Restore it and resume, or open a new Ticket."
            )
        return repo

    def compute_proof_digest(self, mandate: Mandate) -> str:
        """Return a digest of the repository settings that a verdict for `mandate` depends on."""
        repo = self.get_ticket_repo(mandate)
        values = repo.model_dump(mode="json", include=_PROOF_KEYS, exclude_defaults=True)
        encoded = json.dumps([_normalize_url(repo.url), values], sort_keys=True).encode()
        return hashlib.sha256(encoded).hexdigest()[:16]

    def is_proof_stale(self, mandate: Mandate, settings_digest: str) -> bool:
        """Return True if `settings_digest`, which was recorded with a Proof, is not that of the current settings."""
        return settings_digest not in ("", self.compute_proof_digest(mandate))


def _get_original_entries(mandate: Mandate) -> tuple[str, ...]:
    if mandate.repo_entries is not None:
        return mandate.repo_entries
    # Without an entry, `repo` is the URL itself or a forge's `owner/name`.
    return () if "/" in mandate.repo else (mandate.repo,)


def _normalize_url(url: str) -> str:
    stripped_url = strip_url_credentials(url).rstrip("/")
    return stripped_url.removesuffix(".git").lower() if "://" in stripped_url else stripped_url
