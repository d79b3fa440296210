"""Watches Tickets' pull requests for reviews, external commits, CI results, conflicts, merging and closing."""

import asyncio
import time
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Person, Trigger, TriggerKind
from frontdesk.sources.forge import ci
from frontdesk.sources.forge.client import ForgeNotFoundError
from frontdesk.sources.forge.session import ForgeSession
from frontdesk.sources.forge.types import OPENING_POST_ID, ForgeItem, ForgePost, IssueRef, PullRequestSnapshot

_CI_START_TIMEOUT_SECONDS = 300
_CI_RUN_TIMEOUT_SECONDS = 3600
_CI_FAILURE_WAIT_SECONDS = 600
"""Maximum delay of a failure report while other checks are pending, since one may never finish."""
_MAX_IDLE_PULLS_PER_POLL = 5
"""Idle pull requests are polled round-robin, because no change list shows a base update or a CI rerun."""
_MAX_STALE_PULLS_PER_POLL = 25
"""The limit after a webhook has reported a push to the base branch."""


class WatcherCursor(msgspec.Struct):
    """The reviews and CI result already reported, stored so that a restart does not fetch them again."""

    reviews: set[str] = set()
    ci: str = ""


class PullRequestWatcher:
    """Polls one pull request and submits a Trigger for each change."""

    def __init__(self, session: ForgeSession, issue_ref: IssueRef) -> None:
        self._session = session
        self._adapter = session.adapter
        self._issue_ref = issue_ref
        self.is_poll_due = True
        """A change is known, so the next poll must include this pull request."""
        self.has_pending_checks = False
        """CI is running, or the forge is checking for conflicts."""
        self.head = ""
        self.last_polled_at = 0.0
        self._cursor_key = f"pull:{issue_ref}"
        self._cursor: WatcherCursor | None = None
        self._submitted_event_keys: set[str] = set()
        self._ticket_commits: set[str | None] = set()
        self._pushed_commit: str | None = None
        self._ticket_created_at = self._pushed_at = self._head_changed_at = 0.0
        self._failing_since: float | None = None
        self._conflicts_since: float | None = None

    def sync_with_ticket(self, ticket: Ticket) -> None:
        """Record the commits of `ticket`, and schedule a poll if it has pushed a new one."""
        self._ticket_created_at = ticket.created_at
        self._ticket_commits = {ticket.pushed, ticket.commit}
        if ticket.pushed != self._pushed_commit:
            self._pushed_commit = ticket.pushed
            self._pushed_at = ticket.updated_at
            self.is_poll_due = True

    async def report_merged_or_closed(self, pull: PullRequestSnapshot) -> None:
        """Submit the final event of `pull` and delete the stored cursor."""
        kind: TriggerKind = "merged" if pull.state == "merged" else "closed"
        await self._submit_event_once(kind, f"{kind}:{pull.ended_at:.0f}", f"The pull request was {kind}.", pull.head)
        if await self.has_stored_cursor():
            await self._session.desk.facts.put(self._cursor_key, None)

    async def has_stored_cursor(self) -> bool:
        """Return whether the pull request has been watched, and its end has not been reported."""
        return await self._session.desk.facts.get(self._cursor_key) is not None

    async def poll_pull_request(self) -> None:
        """Fetch the pull request and report its changes."""
        self.is_poll_due = self.has_pending_checks = False
        self.last_polled_at = time.monotonic()
        try:
            pull = await self._adapter.get_pull(self._issue_ref)
        except ForgeNotFoundError:
            # This call raises if the token has lost access to the repository, so that the Ticket is not closed.
            await self._adapter.get_default_branch(self._issue_ref.repo)
            await self._submit_event_once("closed", "deleted", "The pull request was deleted.", self.head)
        else:
            if pull.state == "open":
                await self._report_changes(pull)
            else:
                await self.report_merged_or_closed(pull)

    async def _report_changes(self, pull: PullRequestSnapshot) -> None:
        if self._cursor is None:
            stored = await self._session.desk.facts.get(self._cursor_key)
            self._cursor = msgspec.json.decode(stored or "{}", type=WatcherCursor)
            if stored is None:
                await self._save_cursor(self._cursor)
        if pull.head != self.head:
            self.head = pull.head
            self._failing_since = self._conflicts_since = None
            self._head_changed_at = time.monotonic()
        if pull.head not in self._ticket_commits:
            await self._submit_event_once(
                "pushed", f"pushed:{pull.head}", f"Someone else pushed {pull.head[:12]}.", pull.head
            )
        await self._report_reviews(pull, self._cursor)
        await self._report_ci_result(pull, self._cursor)
        await self._report_conflict(pull)

    async def _report_conflict(self, pull: PullRequestSnapshot) -> None:
        self._conflicts_since = (self._conflicts_since or time.monotonic()) if pull.has_conflicts else None
        is_debouncing = (
            self._conflicts_since and time.monotonic() - self._conflicts_since < self._adapter.conflict_debounce_seconds
        )
        if is_debouncing or pull.has_conflicts is None:
            self.has_pending_checks = True
        elif pull.has_conflicts:
            text = f"The branch conflicts with {pull.pull.base}."
            await self._submit_event_once("conflict", f"conflict:{pull.head}", text, pull.head)

    async def _report_reviews(self, pull: PullRequestSnapshot, cursor: WatcherCursor) -> None:
        opening_post = ForgePost(OPENING_POST_ID, author="", text="", url=pull.pull.url)
        item = ForgeItem(self._issue_ref, pull.title, opening_post, is_pull=True, is_open=True, updated_at=0)
        since = int(self._ticket_created_at + self._adapter.client.clock_skew_seconds)
        for review in await self._adapter.list_reviews(self._issue_ref, cursor.reviews, since):
            trigger = await asyncio.to_thread(self._session.trigger_builder.build_review_trigger, item, review)
            await self._session.submit_trigger(item, trigger)
            cursor.reviews.add(review.post.id)
            await self._save_cursor(cursor)

    async def _report_ci_result(self, pull: PullRequestSnapshot, cursor: WatcherCursor) -> None:
        """Submit the CI result once all checks have finished, or a failure has waited long enough."""
        checks = await ci.list_ci_checks(self._adapter, self._issue_ref.repo, pull.head)
        has_failure = any(check.state == "failure" for check in checks)
        self._failing_since = (self._failing_since or time.monotonic()) if has_failure else None
        failure_wait_expired = (
            self._failing_since is not None and time.monotonic() - self._failing_since > _CI_FAILURE_WAIT_SECONDS
        )
        is_running = any(check.state == "pending" for check in checks)
        if not checks or (is_running and not failure_wait_expired):
            self.has_pending_checks = (
                time.monotonic() - self._head_changed_at < _CI_RUN_TIMEOUT_SECONDS
                if checks
                else abs(time.time() - self._pushed_at) < _CI_START_TIMEOUT_SECONDS
            )
            return
        event_key = ci.build_event_id(pull.head, checks)
        if event_key != cursor.ci:
            result = await ci.summarize_checks(self._adapter, self._issue_ref.repo, pull.pull.base, checks)
            trigger = self._build_trigger("ci", event_key, result.text, pull.head)
            extra = {
                "runs": " ".join(result.run_ids),
                "checks": result.check_names,
                "skipped": msgspec.json.encode(result.skipped_names).decode(),
            }
            await self._session.desk.submit(replace(trigger, state=result.state, files=result.logs, extra=extra))
            cursor.ci = event_key
            await self._save_cursor(cursor)

    async def _save_cursor(self, cursor: WatcherCursor) -> None:
        await self._session.desk.facts.put(self._cursor_key, msgspec.json.encode(cursor).decode())

    async def _submit_event_once(self, kind: TriggerKind, event_key: str, text: str, commit: str) -> None:
        if event_key not in self._submitted_event_keys:
            await self._session.desk.submit(self._build_trigger(kind, event_key, text, commit))
            self._submitted_event_keys.add(event_key)

    def _build_trigger(self, kind: TriggerKind, event_key: str, text: str, commit: str) -> Trigger:
        return Trigger(
            thread=self._session.trigger_builder.build_thread(self._issue_ref),
            event_id=f"{self._issue_ref}/{event_key}",
            sender=Person(self._adapter.client.forge_name),
            text=text,
            addressed=False,
            kind=kind,
            repo=self._issue_ref.repo,
            commit=commit,
        )


class PullRequestPollScheduler:
    """Selects which of a repository's watched pull requests each poll fetches."""

    def __init__(self, session: ForgeSession) -> None:
        self._session = session
        self.watchers: dict[IssueRef, PullRequestWatcher] = {}
        self._base_changed_at = 0.0

    def sync_watchers(self, pulls: Mapping[IssueRef, Ticket]) -> None:
        """Keep exactly one watcher for each entry of `pulls`."""
        self.watchers = {
            issue_ref: self.watchers.get(issue_ref) or PullRequestWatcher(self._session, issue_ref)
            for issue_ref in pulls
        }
        for issue_ref, ticket in pulls.items():
            self.watchers[issue_ref].sync_with_ticket(ticket)

    def handle_ci_change(self, commit: str) -> None:
        for watcher in self.watchers.values():
            watcher.is_poll_due = watcher.is_poll_due or watcher.head == commit

    def handle_base_change(self) -> None:
        self._base_changed_at = time.monotonic()

    async def poll_pull_requests(self, *, is_scheduled_poll: bool) -> None:
        """Poll all selected pull requests, even if some fail, then raise the first error."""
        first_error: FrontdeskError | None = None
        for watcher in self._select_watchers(is_scheduled_poll=is_scheduled_poll):
            try:
                await watcher.poll_pull_request()
            except FrontdeskError as error:
                watcher.is_poll_due = True
                first_error = first_error or error
        if first_error:
            raise first_error

    def _select_watchers(self, *, is_scheduled_poll: bool) -> list[PullRequestWatcher]:
        """Return the watchers that are due, followed by a limited number of idle ones."""
        # An unscheduled poll fetches only known changes, or a webhook's cost would grow with the Ticket count.
        urgent: list[PullRequestWatcher] = []
        idle: list[PullRequestWatcher] = []
        for watcher in self.watchers.values():
            if watcher.is_poll_due or (is_scheduled_poll and watcher.has_pending_checks):
                urgent.append(watcher)
            else:
                idle.append(watcher)
        idle.sort(key=lambda watcher: watcher.last_polled_at)
        stale_count = min(
            sum(watcher.last_polled_at < self._base_changed_at for watcher in idle), _MAX_STALE_PULLS_PER_POLL
        )
        return urgent + idle[: max(stale_count, _MAX_IDLE_PULLS_PER_POLL if is_scheduled_poll else 0)]
