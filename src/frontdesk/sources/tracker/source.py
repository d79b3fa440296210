"""The base class of the Sources of issue trackers."""

import asyncio
import hmac
import logging
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from frontdesk.core.acts import Parcel, Receipt, Refused, Reply, TryLater, UpdateIssue
from frontdesk.core.errors import UsageError
from frontdesk.core.findings import Finding
from frontdesk.core.intent import is_ticket_opening_command
from frontdesk.core.ports.sources import Hook, HookAnswer, HookRefused, Source
from frontdesk.core.secrets import secret
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.core.triggers import Person, Trigger
from frontdesk.sources.payloads import is_same_secret, parse_json_body, read_hook_secret
from frontdesk.sources.tracker import enrichment
from frontdesk.sources.tracker.client import TrackerAccessError, TrackerClient
from frontdesk.sources.tracker.settings import TrackerSettings
from frontdesk.sources.tracker.types import IssueContent, Workflow, WorkflowStatus
from frontdesk.sources.tracker.workflow import select_transition

log = logging.getLogger(__name__)
_CURSOR_KEY = "cursor"
_POLL_OVERLAP_SECONDS = 600
"""Consecutive polls overlap, to tolerate clock skew and a search index that lags. Intake discards the duplicates."""


def format_work_request(issue_key: str) -> str:
    """Return the text of an assignment. The issue's own text is quoted, since its author may be untrusted."""
    return f"Resolve issue {issue_key}, which is quoted."


class TrackerSource[S: TrackerSettings](Source[S]):
    """A Source whose Threads are issues. Subclasses implement the requests of one tracker."""

    tracks_issues = True
    cursor_key_pattern = _CURSOR_KEY
    signature_header: ClassVar[str]
    """The header that holds `signature_prefix` and the hexadecimal HMAC-SHA256 of a webhook's body."""
    signature_prefix: ClassVar[str] = ""
    client: TrackerClient

    @abstractmethod
    async def handle_webhook(self, payload: Any) -> None:
        """Submit the Triggers of a verified webhook `payload`."""

    @abstractmethod
    async def submit_events_since(self, timestamp: float) -> None:
        """Submit the Triggers of all events after `timestamp`. Raise if any may have been missed."""

    @abstractmethod
    async def fetch_account(self) -> Person:
        """Return the account that the credential belongs to."""

    @abstractmethod
    async def fetch_issue_content(self, issue_id: str) -> IssueContent: ...

    @abstractmethod
    async def fetch_workflow(self, issue_id: str) -> Workflow: ...

    @abstractmethod
    async def transition_issue(self, issue_id: str, target: WorkflowStatus) -> None: ...

    @abstractmethod
    async def link_pull_request(self, issue_id: str, update: UpdateIssue) -> None:
        """Link `update.pull_url` to the issue, idempotently."""

    @abstractmethod
    async def post_reply(self, parcel: Parcel, reply: Reply) -> None:
        """Post `reply`, the act of `parcel`, unless an earlier attempt has posted it."""

    @abstractmethod
    async def diagnose_access(self, subject: str) -> Sequence[Finding]:
        """Return the tracker-specific Findings about `subject`. The credential is known to be valid."""

    def complete_request(self, trigger: Trigger, issue_content: IssueContent) -> tuple[Trigger, IssueContent]:
        """Return both arguments, each completed with what only the other has about the request's own post."""
        return trigger, issue_content

    async def receive(self, hook: Hook) -> HookAnswer:
        self._verify_signature(hook)
        try:
            await self.handle_webhook(parse_json_body(hook.body))
        except UsageError as error:
            raise HookRefused(400, str(error)) from None
        except (TryLater, Refused) as error:
            raise HookRefused(503, f"{error} A later poll will process this event.") from None
        return HookAnswer(200)

    async def listen(self) -> None:
        while True:
            try:
                await self.poll_events()
            except (TryLater, Refused) as error:
                log.warning("%s cannot be polled: %s", self.name, error)
            await asyncio.sleep(self.settings.poll_seconds)

    async def poll_events(self) -> None:
        """Submit the events since the last complete poll, and advance the cursor."""
        started_at = time.time()
        await self.submit_events_since(await self.get_window_start())
        await self.desk.facts.put(_CURSOR_KEY, str(started_at))

    async def get_window_start(self) -> float:
        """Return the timestamp before which every event has been submitted, or predates the Source."""
        if (cursor := await self.desk.facts.get(_CURSOR_KEY)) is None:
            await self.desk.facts.put(_CURSOR_KEY, cursor := str(time.time()))
        # The cursor is in the future if the clock has stepped back.
        return min(float(cursor), time.time()) - _POLL_OVERLAP_SECONDS

    async def enrich(self, trigger: Trigger) -> Trigger:
        try:
            content = await self.fetch_issue_content(trigger.thread.key)
        except Refused as error:
            content = IssueContent((), (f"The issue's description, comments and files could not be read: {error}",))
        trigger, content = self.complete_request(trigger, content)
        known_digests = await self._resolve_known_digests(trigger, content)
        return await enrichment.add_issue_content(trigger, content, known_digests, self.settings, self.client)

    async def deliver(self, parcel: Parcel) -> Receipt:
        match parcel.act:
            case Reply() as reply:
                await self.post_reply(parcel, reply)
            case UpdateIssue() as update:
                await self._update_issue(parcel.thread.key, update)
            case act:
                raise Refused(f"{self.client.service_name} cannot deliver an act of type {type(act).__name__}.")
        return Receipt()

    async def check(self) -> Sequence[Finding]:
        subject, settings = f"Source {self.name}", self.settings
        try:
            account = await self.fetch_account()
        except TrackerAccessError as error:
            return [Finding(subject, False, str(error), "Give the desk a valid credential: see docs/trackers.md.")]
        except (TryLater, Refused) as error:
            return [Finding(subject, False, str(error), "Check the Source's `url`: see docs/trackers.md.")]
        findings = [Finding(subject, True, f"signed in as {account} ({account.id})")]
        if settings.identity not in (None, account.id):
            detail = f"`identity` is {settings.identity}, but the credential belongs to {account.id}"
            findings = [Finding(subject, False, detail, f'Set `identity = "{account.id}"`, or leave it out.')]
        if not settings.allow:
            findings.append(
                Finding(subject, False, "`allow` is empty, so nobody can ask", "Add people with `frontdesk allow`.")
            )
        if account.id in settings.allow:
            detail = f"The desk's own account {account.id} is on `allow`, but the desk ignores what that account does"
            findings.append(Finding(subject, False, detail, "Give the desk an account of its own."))
        if settings.webhook_secret_env:
            try:
                secret(settings.webhook_secret_env)
            except UsageError as error:
                findings.append(Finding(subject, False, str(error), "Set it to the webhook's signing secret."))
        return [*findings, *await self.diagnose_access(subject)]

    async def close(self) -> None:
        await self.client.close()

    async def _update_issue(self, issue_id: str, update: UpdateIssue) -> None:
        """Link the pull request and transition the issue. A refusal of one does not prevent the other."""
        link_error = None
        if update.pull_url:
            try:
                await self.link_pull_request(issue_id, update)
            except Refused as error:
                link_error = error
        if target := select_transition(await self.fetch_workflow(issue_id), update.status, self.settings.statuses):
            await self.transition_issue(issue_id, target)
        if link_error:
            raise link_error

    async def _resolve_known_digests(self, trigger: Trigger, content: IssueContent) -> set[str]:
        """Return the digests of the posts that the Thread's open Ticket received with its request.

        If `trigger` may open a Ticket, store the digests of `content` and return none.
        """
        key = f"posts/{trigger.thread.key}"
        if not trigger.addressed or is_ticket_opening_command(trigger.text):
            return set()
        if any(ticket.thread == trigger.thread and ticket.stage in OPEN_STAGES for ticket in await self.desk.tickets()):
            return set((await self.desk.facts.get(key) or "").split())
        await self.desk.facts.put(key, " ".join(map(enrichment.compute_post_digest, content.posts)))
        return set()

    def _verify_signature(self, hook: Hook) -> None:
        key = read_hook_secret(self.name, self.settings.webhook_secret_env)
        expected = self.signature_prefix + hmac.new(key.encode(), hook.body, "sha256").hexdigest()
        if not is_same_secret(hook.headers.get(self.signature_header, ""), expected):
            raise HookRefused(401, "The signature is missing or wrong.")
