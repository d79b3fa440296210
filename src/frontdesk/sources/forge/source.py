"""The base class of forge Sources."""

import asyncio
import copy
import logging
import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from frontdesk.core.acts import Parcel, Receipt, Refused, TryLater
from frontdesk.core.errors import UsageError
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import Hook, HookAnswer, HookRefused, Source, SourceContext
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger
from frontdesk.sources.forge import diagnostics, enrichment
from frontdesk.sources.forge.adapter import ForgeAdapter
from frontdesk.sources.forge.delivery import ForgeDelivery
from frontdesk.sources.forge.poller import RepositoryPoller
from frontdesk.sources.forge.session import ForgeSession
from frontdesk.sources.forge.settings import ForgeSettings
from frontdesk.sources.forge.trigger_builder import TriggerBuilder
from frontdesk.sources.forge.types import (
    AssignmentEvent,
    AssignmentWebhookEvent,
    ChangeHint,
    IssueRef,
    PostWebhookEvent,
    ReviewWebhookEvent,
    WebhookEvent,
)
from frontdesk.sources.payloads import parse_json_body, read_hook_secret

log = logging.getLogger(__name__)
_WEBHOOK_DEBOUNCE_SECONDS = 0.5
"""Webhooks arrive in bursts. This delay lets one poll handle a whole burst."""


class ForgeSource[S: ForgeSettings](Source[S]):
    """A Source that polls a forge, receives its webhooks and delivers acts through a `ForgeAdapter`."""

    reacts = True
    cursor_key_pattern = "cursor:.+"
    hook_limit = 25 * 1024 * 1024

    def __init__(self, name: str, settings: S, desk: SourceContext) -> None:
        super().__init__(name, settings, desk)
        self.forge = self.create_adapter()
        self._session = ForgeSession(settings, self.forge, TriggerBuilder(name, settings, settings.identity), desk)
        self._pollers = {repo: RepositoryPoller(self._session, repo) for repo in settings.repos}
        self._hinted_repos: set[str] = set()
        """The repositories for which a webhook has reported a change."""
        self._hint_received = asyncio.Event()

    @abstractmethod
    def create_adapter(self) -> ForgeAdapter: ...

    def translate(self, payload: Any, event: str | None = None) -> Sequence[Trigger]:
        webhook_event = self._parse_webhook(payload, event)
        trigger = self._build_trigger(webhook_event) if webhook_event else None
        return [trigger] if trigger else []

    async def receive(self, hook: Hook) -> HookAnswer:
        """Handle a webhook.

        A post is submitted directly from the payload. Any other event causes an immediate poll, because only the API
        provides its stable event id.
        """
        self._verify_signature(hook)
        try:
            payload = await asyncio.to_thread(parse_json_body, hook.body)
            webhook_event = self._parse_webhook(payload, hook.headers.get(self.forge.event_header))
        except UsageError as error:
            raise HookRefused(400, str(error)) from None
        if isinstance(webhook_event, PostWebhookEvent):
            try:
                await self._session.load_identity()
                if trigger := await asyncio.to_thread(self._build_trigger, webhook_event):
                    await self._session.submit_trigger(webhook_event.item, trigger)
            except (TryLater, Refused) as error:
                raise HookRefused(503, f"{error} A later poll will process this event.") from None
        elif isinstance(webhook_event, ChangeHint):
            self._schedule_poll(webhook_event)
        elif webhook_event:
            issue_ref = webhook_event.item.issue_ref
            self._schedule_poll(ChangeHint(issue_ref.repo, issue_ref))
        return HookAnswer()

    async def listen(self) -> None:
        for poller in self._pollers.values():
            await poller.record_start_time()
        while True:
            await self.poll_repositories()
            next_poll_at = time.monotonic() + self.settings.poll_seconds
            while hinted_repos := await self._wait_for_hinted_repos(next_poll_at):
                await self._poll_and_collect_errors(hinted_repos, is_scheduled_poll=False)

    async def poll_repositories(self) -> None:
        """Poll every repository once. Raise the first error if all of them fail."""
        failures = await self._poll_and_collect_errors(self._pollers, is_scheduled_poll=True)
        if len(failures) == len(self._pollers):
            raise failures[0]

    async def enrich(self, trigger: Trigger) -> Trigger:
        """Add the files that `trigger` links and, if it addresses the desk, earlier posts and their files."""
        return await self._enrich_in_session(self._session, trigger)

    async def _enrich_in_session(self, session: ForgeSession, trigger: Trigger) -> Trigger:
        if trigger.addressed:
            await session.load_identity()
            trigger = await enrichment.enrich_trigger(session, trigger)
        return await enrichment.attach_uploads(session, trigger)

    async def build_request_from_url(self, url: str) -> Trigger:
        """Return a work request, made outside the forge, for the issue or pull request at `url`."""
        issue_ref = self._session.resolve_issue_url(url)
        if issue_ref is None:
            raise UsageError(f"{url} is not an issue or a pull request of the Source {self.name}.")
        item = await self.forge.get_item(issue_ref)
        trigger = self._session.trigger_builder.build_work_request(
            item, AssignmentEvent("assignment", item.opening_post.author, "")
        )
        # GitHub reports permissions only to an account that can push, and the issue may be in anyone's repository.
        session = copy.replace(self._session, allows_read_only_token=True)
        return await self._enrich_in_session(session, await session.complete_trigger(item, replace(trigger, own=False)))

    async def deliver(self, parcel: Parcel) -> Receipt:
        return await ForgeDelivery(self._session, parcel).deliver_parcel()

    async def members_among(self, people: Set[str], group: str, url: str) -> Set[str]:
        if (repo := self.find_repo_by_url(url)) is None:
            return people
        # Raises if the token has lost access to the repository, which would make every login appear unauthorized.
        await self.forge.get_default_branch(repo)
        return {login for login in people if await self.forge.can_write(repo, login)}

    async def check(self) -> Sequence[Finding]:
        return await diagnostics.diagnose_forge(self._session)

    async def diagnose_branch_rules(self, repo: str, repo_settings: RepoSettings) -> Sequence[Finding]:
        """Return what would block a push or a merge in `repo`, given `repo_settings`."""
        return await diagnostics.diagnose_branch_rules(self.forge, repo, repo_settings)

    async def close(self) -> None:
        await self.forge.close()

    def serves(self, url: str) -> bool:
        return self.find_repo_by_url(url) is not None

    def find_repo_by_url(self, url: str) -> str | None:
        return self._session.find_repo_by_url(url)

    def repositories(self) -> Mapping[str, str]:
        return {repo: f"{self.settings.url}/{repo}.git" for repo in self.settings.repos}

    async def git_credential(self, url: str) -> tuple[str, str] | None:
        repo = self.find_repo_by_url(url)
        return (self.forge.git_user, await self.forge.get_token(repo)) if repo else None

    def _schedule_poll(self, hint: ChangeHint) -> None:
        self._pollers[hint.repo].apply_change_hint(hint)
        self._hinted_repos.add(hint.repo)
        self._hint_received.set()

    async def _wait_for_hinted_repos(self, deadline: float) -> Set[str]:
        """Wait for change hints and return their repositories, or an empty set at the monotonic `deadline`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hint_received.wait(), deadline - time.monotonic())
            await asyncio.sleep(_WEBHOOK_DEBOUNCE_SECONDS)
        self._hint_received.clear()
        hinted_repos, self._hinted_repos = self._hinted_repos, set()
        return hinted_repos if time.monotonic() < deadline else set()

    async def _poll_and_collect_errors(
        self, repos: Iterable[str], *, is_scheduled_poll: bool
    ) -> list[TryLater | Refused]:
        """Poll each of `repos`, even if some fail, and return the errors."""
        await self._session.load_identity()
        tickets = await self.desk.tickets()
        pulls, ticket_thread_keys = self._group_pulls_by_repo(tickets), {ticket.thread.key for ticket in tickets}
        failures: list[TryLater | Refused] = []
        for repo in repos:
            try:
                await self._pollers[repo].poll_repository(
                    pulls.get(repo, {}), ticket_thread_keys, is_scheduled_poll=is_scheduled_poll
                )
            except (TryLater, Refused) as error:
                failures.append(error)
                log.warning("%s: %s cannot be polled: %s", self.name, repo, error)
        return failures

    def _group_pulls_by_repo(self, tickets: Sequence[Ticket]) -> dict[str, dict[IssueRef, Ticket]]:
        pulls: dict[str, dict[IssueRef, Ticket]] = {}
        for ticket in tickets:
            thread = ticket.pull_thread
            if thread and thread.source == self.name and (issue_ref := IssueRef.from_thread_key(thread.key)):
                pulls.setdefault(issue_ref.repo, {})[issue_ref] = ticket
        return pulls

    def _verify_signature(self, hook: Hook) -> None:
        if not self.forge.has_valid_signature(hook, read_hook_secret(self.name, self.settings.webhook_secret_env)):
            raise HookRefused(401, "The signature is missing or wrong.")

    def _parse_webhook(self, payload: Any, event: str | None) -> WebhookEvent | None:
        """Parse `payload`, normalizing the repository name to its `repos` entry. Return None if it has none."""
        webhook_event = self.forge.parse_webhook(payload, event)
        if webhook_event is None:
            return None
        repo = self._session.find_configured_repo(
            webhook_event.repo if isinstance(webhook_event, ChangeHint) else webhook_event.item.issue_ref.repo
        )
        if repo is None:
            return None
        if isinstance(webhook_event, ChangeHint):
            return ChangeHint(
                repo, webhook_event.issue_ref and replace(webhook_event.issue_ref, repo=repo), webhook_event.commit
            )
        issue_ref = replace(webhook_event.item.issue_ref, repo=repo)
        return replace(webhook_event, item=replace(webhook_event.item, issue_ref=issue_ref))

    def _build_trigger(self, webhook_event: WebhookEvent) -> Trigger | None:
        match webhook_event:
            case PostWebhookEvent():
                return self._session.trigger_builder.build_post_webhook_trigger(webhook_event)
            case AssignmentWebhookEvent(item, assignment):
                return self._session.trigger_builder.build_assignment_trigger(item, assignment)
            case ReviewWebhookEvent(item, review):
                return self._session.trigger_builder.build_review_trigger(item, review)
        return None
