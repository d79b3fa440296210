"""Topics through which commits wake waiting tasks."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

ANY_TOPIC = "any"
"""Notified by every commit that notifies any topic."""
STAGES_TOPIC = "stages"
"""Notified when a Ticket is opened or changes its stage."""
QUEUE_TOPIC = "queue"
"""Notified when a Ticket may have become startable: it was queued, or a slot was freed."""


def get_events_topic(ticket_id: int) -> str:
    return f"log:{ticket_id}"


def get_inbox_topic(ticket_id: int) -> str:
    return f"inbox:{ticket_id}"


def get_owner_topic(ticket_id: int) -> str:
    return f"owner:{ticket_id}"


class TopicWatcher:
    """A subscription to topics, which may wake spuriously. Open it before a read, so that no commit is missed."""

    def __init__(self) -> None:
        self.notified = asyncio.Event()

    async def wait(self, timeout_seconds: float | None = None) -> None:
        """Wait for a notification or until `timeout_seconds` elapse, then reset the notification."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await self.notified.wait()
        self.notified.clear()


class NotificationHub:
    """Dispatches topic notifications to the watchers in this process."""

    def __init__(self) -> None:
        self._watchers_by_topic: defaultdict[str, set[TopicWatcher]] = defaultdict(set)

    @contextmanager
    def watch_topics(self, *topics: str) -> Iterator[TopicWatcher]:
        """Yield a watcher that is subscribed to `topics` until exit."""
        watcher = TopicWatcher()
        for topic in topics:
            self._watchers_by_topic[topic].add(watcher)
        try:
            yield watcher
        finally:
            for topic in topics:
                self._watchers_by_topic[topic].discard(watcher)
                if not self._watchers_by_topic[topic]:
                    del self._watchers_by_topic[topic]

    def notify_topics(self, topics: Iterable[str] | None) -> None:
        """Wake the watchers of `topics`, or all watchers if `topics` is None."""
        for topic in self._watchers_by_topic if topics is None else (*topics, ANY_TOPIC):
            for watcher in self._watchers_by_topic.get(topic, ()):
                watcher.notified.set()
