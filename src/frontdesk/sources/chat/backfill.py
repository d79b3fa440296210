"""Backfills messages that were missed while disconnected. Neither Slack nor Feishu guarantees to redeliver them."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.ports.sources import SourceContext
from frontdesk.sources.chat.posts import NotPermitted, Place, Post, Service

HEARTBEAT_INTERVAL_SECONDS = 30
# A dead connection is detected late, so reads overlap. Duplicate messages are ignored.
BACKFILL_OVERLAP_SECONDS = 120
# Replies can only be listed per Thread, so Threads that started this much earlier are checked too.
_THREAD_LOOKBACK_SECONDS = 24 * 3600
_MAX_ATTEMPTS = 5
_DIRECT_CHATS_KEY = "direct chats"
CHECKPOINT_KEY = "heard until"
"""The stored key of the timestamp from which the next backfill reads."""
_LAST_SYNC_KEY = "level at"
"""The stored key of the last time at which no message was known to be missing."""
log = logging.getLogger(__name__)


class HistoryBackfill:
    """Reads up to `max_hours` of missed messages from the history of `service`, and passes them to `handle_post`."""

    def __init__(
        self,
        source_name: str,
        desk: SourceContext,
        service: Service,
        max_hours: float,
        handle_post: Callable[[Post], Awaitable[None]],
    ) -> None:
        self._source_name = source_name
        self._desk = desk
        self._service = service
        self._max_age_seconds = max_hours * 3600
        self._handle_post = handle_post
        self._created_at = time.time()
        self._backfill_requested = asyncio.Event()
        self._behind_since: float | None = self._created_at
        """The last time at which messages may have been missed. None after a later backfill."""
        self._deferred_threads: set[Place] = set()
        """Threads with a reply that was rejected because the messages before it could not be read."""
        self._direct_chats_lock = asyncio.Lock()
        self._recorded_direct_chats: set[str] = set()

    async def initialize_checkpoint(self) -> None:
        """Store the Source's creation time as the checkpoint, unless there is one or backfill is disabled."""
        if self._max_age_seconds and await self._load_checkpoint() is None:
            await self._desk.facts.put(CHECKPOINT_KEY, str(self._created_at))

    def request_backfill(self) -> None:
        """Record that messages may have been missed, and wake the backfill loop."""
        self._behind_since = time.time()
        self._backfill_requested.set()

    async def list_missed_before(self, post: Post) -> Sequence[Post]:
        """Return the missed messages that precede the live `post` in its Thread, oldest first.

        Raises:
            TryLater: The Thread's history is temporarily unavailable.
        """
        if post.root == post.id or not await self._is_behind():
            return ()
        since = await self._get_backfill_start()
        if since is None:
            return ()
        location = Place(post.chat, post.root)
        try:
            thread = await self._read_history(location, since)
        except TryLater:
            self._deferred_threads.add(location)
            raise
        return [
            missed_post
            for missed_post in _select_missed_posts(thread, since, is_direct=post.direct)
            if missed_post.at <= post.at and missed_post.id != post.id
        ]

    async def record_direct_chat(self, chat: str) -> None:
        """Store the id of the direct chat `chat`, because Feishu cannot list direct chats."""
        async with self._direct_chats_lock:
            if chat in self._recorded_direct_chats:
                return
            # The list is read again, because another process of a cluster may have extended it.
            direct_chats = await self._load_direct_chats()
            if chat not in direct_chats:
                await self._desk.facts.put(_DIRECT_CHATS_KEY, json.dumps([*direct_chats, chat]))
            self._recorded_direct_chats = {*direct_chats, chat}

    async def run_backfill_loop(self) -> None:
        """Backfill on request, and store the checkpoint periodically. Runs while a connection is open."""
        self._behind_since = time.time()
        await self._backfill_requested.wait()
        while self._max_age_seconds:
            start_time = time.time()
            try:
                if self._backfill_requested.is_set():
                    self._backfill_requested.clear()
                    if (since := await self._get_backfill_start()) is not None:
                        await self._backfill_messages(since)
            except TryLater as error:
                log.warning("The history of %s cannot be read yet: %s", self._source_name, error)
                self._backfill_requested.set()
                await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
                continue
            checkpoint = await self._load_checkpoint() or start_time
            await self._desk.facts.put(CHECKPOINT_KEY, str(max(checkpoint, start_time - BACKFILL_OVERLAP_SECONDS)))
            await self._desk.facts.put(_LAST_SYNC_KEY, str(start_time))
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_INTERVAL_SECONDS):
                    await self._backfill_requested.wait()
            if time.time() - start_time > BACKFILL_OVERLAP_SECONDS / 2:  # The machine was suspended.
                self.request_backfill()

    async def _is_behind(self) -> bool:
        """Return whether messages may have been missed since the last backfill."""
        if self._behind_since is not None:
            # Read from the store, because another process may be the one that backfills.
            last_sync_time = float(await self._desk.facts.get(_LAST_SYNC_KEY) or 0)
            if self._behind_since is not None and last_sync_time >= self._behind_since:
                self._behind_since = None
        return self._behind_since is not None

    async def _get_backfill_start(self) -> float | None:
        """Return the timestamp to backfill from, or None if there is no checkpoint or backfill is disabled."""
        checkpoint = await self._load_checkpoint() if self._max_age_seconds else None
        return None if checkpoint is None else max(checkpoint, time.time() - self._max_age_seconds)

    async def _load_checkpoint(self) -> float | None:
        """Return the stored checkpoint, or a recent timestamp if the clock has stepped back to before it."""
        if not (stored := await self._desk.facts.get(CHECKPOINT_KEY)):
            return None
        now = time.time()
        return float(stored) if float(stored) <= now else now - BACKFILL_OVERLAP_SECONDS

    async def _backfill_messages(self, since: float) -> None:
        """Read every chat and active Thread from `since`, and handle the missed messages in order."""
        chats = dict.fromkeys(await self._load_direct_chats(), True)
        with suppress(NotPermitted):
            chats |= await self._service.chats()
        threads = [ticket.thread for ticket in await self._desk.tickets()]
        deferred_threads = set(self._deferred_threads)
        open_threads = deferred_threads | {
            Place.of(thread.key) for thread in threads if thread.source == self._source_name
        }
        for chat in sorted(chats.keys() | {location.chat for location in open_threads}):
            posts = list(await self._read_history_with_retries(Place(chat), since - _THREAD_LOOKBACK_SECONDS))
            updated_threads = {Place(chat, post.root) for post in posts if post.last_reply >= since}
            open_threads_in_chat = {location for location in open_threads if location.chat == chat and location.root}
            for location in updated_threads | open_threads_in_chat:
                posts += await self._read_history_with_retries(location, since)
            for post in _select_missed_posts(posts, since, is_direct=chats.get(chat, False)):
                await self._handle_post(post)
        self._deferred_threads -= deferred_threads

    async def _read_history_with_retries(self, location: Place, since: float) -> Sequence[Post]:
        for _ in range(_MAX_ATTEMPTS):
            try:
                return await self._read_history(location, since)
            except TryLater as error:
                await asyncio.sleep(error.after or 1)
        raise TryLater(f"Reading the history of {location} failed {_MAX_ATTEMPTS} times.")

    async def _read_history(self, location: Place, since: float) -> Sequence[Post]:
        """Return the history of `location`, or an empty sequence if access is denied."""
        try:
            return await self._service.history(location, since)
        except (NotPermitted, Refused) as error:
            log.warning("The history of %s:%s cannot be read: %s", self._source_name, location, error)
            return ()

    async def _load_direct_chats(self) -> set[str]:
        return set(json.loads(await self._desk.facts.get(_DIRECT_CHATS_KEY) or "[]"))


def _select_missed_posts(posts: Sequence[Post], since: float, *, is_direct: bool) -> list[Post]:
    """Return the `posts` by others from `since` on, without duplicates and oldest first."""
    posts_by_id = {post.id: post for post in posts if post.at >= since and not post.own}
    return [
        replace(post, direct=post.direct or is_direct)
        for post in sorted(posts_by_id.values(), key=lambda post: post.at)
    ]
