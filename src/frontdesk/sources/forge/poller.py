"""Polls a repository for changes, with one poller regardless of the number of Tickets."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Set
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from frontdesk.core.acts import Refused
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger
from frontdesk.sources.forge.client import ForgeNotFoundError
from frontdesk.sources.forge.pull_request_watcher import PullRequestPollScheduler, PullRequestWatcher
from frontdesk.sources.forge.session import ForgeSession
from frontdesk.sources.forge.types import OPENING_POST_ID, ChangeHint, ForgeItem, ForgePost, IssueRef

log = logging.getLogger(__name__)
# A forge's lists lag behind its writes, and it is not documented whether `since` includes its bound.
_POLL_OVERLAP_SECONDS = 120
# An item's `updated_at` has a resolution of one second, so it misses a second change within that second.
_TIMESTAMP_MARGIN_SECONDS = 2


class PollCursor(msgspec.Struct):
    """The stored polling position of a repository, as forge timestamps."""

    started: float
    """When polling first started. Older events create no Trigger."""
    newest: float
    """The timestamp of the latest change. Constant while the repository is idle, so that ETags keep matching."""
    polled: float
    """Every post created before this timestamp has been processed."""


class RepositoryPoller:
    """Submits Triggers for a repository's new activity, and polls its watched pull requests."""

    def __init__(self, session: ForgeSession, repo: str) -> None:
        self.repo = repo
        self._session = session
        self._adapter = session.adapter
        self._trigger_builder = session.trigger_builder
        self._created_at = time.time()
        self._cursor_key = f"cursor:{repo.lower()}"
        self._start_time_key = f"{self._cursor_key}:start"
        self._cursor: PollCursor | None = None
        self._processed_timestamps: dict[IssueRef, float] = {}
        self._submitted_event_ids: dict[IssueRef, set[str]] = {}
        self._hinted_refs: set[IssueRef] = set()
        self._pull_scheduler = PullRequestPollScheduler(session)

    async def record_start_time(self) -> None:
        """Store the poller's creation time, from which the first successful poll reads, even after a restart."""
        facts = self._session.desk.facts
        if not (self._cursor or await facts.get(self._cursor_key) or await facts.get(self._start_time_key)):
            await facts.put(self._start_time_key, str(self._created_at))

    def apply_change_hint(self, hint: ChangeHint) -> None:
        """Mark the subject of `hint` to be fetched by the next poll."""
        if hint.issue_ref:
            self._hinted_refs.add(hint.issue_ref)
        elif hint.commit:
            self._pull_scheduler.handle_ci_change(hint.commit)
        else:
            self._pull_scheduler.handle_base_change()

    async def poll_repository(
        self, pulls: Mapping[IssueRef, Ticket], ticket_thread_keys: Set[str], *, is_scheduled_poll: bool
    ) -> None:
        """Poll the repository once.

        `pulls` maps its pull requests to their Tickets, and `ticket_thread_keys` identifies the Threads on which
        Tickets were opened. `is_scheduled_poll` is false for a poll caused by a webhook.
        """
        self._pull_scheduler.sync_watchers(pulls)
        await self._process_changes(ticket_thread_keys)
        await self._pull_scheduler.poll_pull_requests(is_scheduled_poll=is_scheduled_poll)

    async def _process_changes(self, ticket_thread_keys: Set[str]) -> None:
        """Process the changed and hinted items, then advance the cursor."""
        cursor = self._cursor = self._cursor or await self._load_cursor()
        poll_started_at = self._adapter.client.get_server_time()
        since = cursor.newest - _POLL_OVERLAP_SECONDS
        stable_before = (
            poll_started_at
            - _TIMESTAMP_MARGIN_SECONDS
            - self._adapter.update_throttle_seconds
            - self._adapter.review_gap_seconds
        )
        items = {item.issue_ref: item for item in await self._adapter.list_changed_items(self.repo, since)}
        hinted_refs, self._hinted_refs = self._hinted_refs, set()
        for issue_ref in hinted_refs - items.keys():
            with suppress(ForgeNotFoundError):
                items[issue_ref] = await self._adapter.get_item(issue_ref)
        self._processed_timestamps = {
            issue_ref: updated_at
            for issue_ref, updated_at in self._processed_timestamps.items()
            if issue_ref in items and issue_ref not in hinted_refs
        }
        self._submitted_event_ids = {
            issue_ref: event_ids for issue_ref, event_ids in self._submitted_event_ids.items() if issue_ref in items
        }
        changed_items = [
            item for item in items.values() if self._processed_timestamps.get(item.issue_ref) != item.updated_at
        ]
        for item in sorted(changed_items, key=lambda item: (item.updated_at, item.issue_ref.number)):
            try:
                await self._process_item(item, cursor, since, ticket_thread_keys)
            except Refused as error:
                log.warning("%s was skipped: %s", item.issue_ref, error)
            if item.updated_at < stable_before:
                self._processed_timestamps[item.issue_ref] = item.updated_at
        if changed_items:
            newest = min(max(item.updated_at for item in changed_items), poll_started_at)
            self._cursor = PollCursor(cursor.started, max(cursor.newest, newest), math.floor(poll_started_at))
            await self._save_cursor(self._cursor)

    async def _load_cursor(self) -> PollCursor:
        """Return the stored cursor, creating it on the first poll."""
        facts = self._session.desk.facts
        if stored := await facts.get(self._cursor_key):
            return msgspec.json.decode(stored, type=PollCursor)
        await self._adapter.get_default_branch(self.repo)  # Any response updates the clock skew.
        start_time = min(float(await facts.get(self._start_time_key) or "inf"), self._created_at)
        started = math.floor(start_time + self._adapter.client.clock_skew_seconds)
        await self._save_cursor(cursor := PollCursor(started, started, started))
        await facts.put(self._start_time_key, None)
        return cursor

    async def _save_cursor(self, cursor: PollCursor) -> None:
        await self._session.desk.facts.put(self._cursor_key, msgspec.json.encode(cursor).decode())

    async def _process_item(
        self, item: ForgeItem, cursor: PollCursor, since: float, ticket_thread_keys: Set[str]
    ) -> None:
        """Submit the new Triggers of `item`, and handle any change to its pull request."""
        event_ids = self._submitted_event_ids.setdefault(item.issue_ref, set())
        for trigger in await self._collect_triggers(item, cursor, since):
            if trigger.event_id not in event_ids:
                await self._session.submit_trigger(item, trigger)
                event_ids.add(trigger.event_id)
        if watcher := self._pull_scheduler.watchers.get(item.issue_ref):
            watcher.is_poll_due = True
        elif item.is_pull and not item.is_open:
            watcher = PullRequestWatcher(self._session, item.issue_ref)
            # A Ticket that failed or stopped long ago is no longer watched, but it still ends with its pull request.
            if str(item.issue_ref) in ticket_thread_keys or await watcher.has_stored_cursor():
                await watcher.report_merged_or_closed(await self._adapter.get_pull(item.issue_ref))

    async def _collect_triggers(self, item: ForgeItem, cursor: PollCursor, since: float) -> list[Trigger]:
        """Return the Triggers for recent posts, assignments and reviews on `item`, oldest first."""
        min_timestamp = max(since, cursor.started)
        posts = [
            replace(item.opening_post, updated_at=item.updated_at),
            *await self._adapter.list_comments(item.issue_ref, since),
        ]
        timed_triggers = [
            (post.created_at, await self._build_post_trigger(item, post, cursor, min_timestamp)) for post in posts
        ]
        for assignment in await self._adapter.list_assignment_events(item.issue_ref, since):
            if assignment.created_at >= min_timestamp:
                timed_triggers.append(
                    (assignment.created_at, self._trigger_builder.build_assignment_trigger(item, assignment))
                )
        if item.is_pull and item.is_open and item.issue_ref not in self._pull_scheduler.watchers:
            for review in await self._adapter.list_reviews(item.issue_ref, set(), min_timestamp):
                trigger = await asyncio.to_thread(self._trigger_builder.build_review_trigger, item, review)
                if trigger.addressed or self._session.is_bot(trigger.sender.id):
                    timed_triggers.append((review.post.created_at, replace(trigger, kind="message")))
        return [trigger for _, trigger in sorted(timed_triggers, key=lambda pair: pair[0]) if trigger]

    async def _build_post_trigger(
        self, item: ForgeItem, post: ForgePost, cursor: PollCursor, min_timestamp: float
    ) -> Trigger | None:
        """Return the Trigger for `post`, if any. A mention added by an edit is attributed to the editor."""
        if max(post.created_at, post.updated_at) < min_timestamp:
            return None
        trigger = await asyncio.to_thread(self._trigger_builder.build_message_trigger, item, post)
        is_unedited = post.id != OPENING_POST_ID and post.updated_at <= post.created_at
        if is_unedited or trigger.own or not trigger.addressed:
            return trigger if post.created_at >= min_timestamp else None
        if trigger.event_id in self._submitted_event_ids[item.issue_ref]:
            return None
        versions = await self._adapter.list_post_versions(self.repo, post)
        if versions is None:
            # A mention present at the last poll has already fired. Only a webhook identifies a later editor.
            return trigger if post.created_at >= cursor.polled else None
        if not versions:
            return trigger if post.created_at >= min_timestamp else None
        return await asyncio.to_thread(self._trigger_builder.build_edit_trigger, item, post, versions, min_timestamp)
