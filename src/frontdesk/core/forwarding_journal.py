"""The base class of a Journal that wraps another."""

from collections.abc import Sequence

from frontdesk.core.events import Event
from frontdesk.core.events.worker import InboxMessageRead
from frontdesk.core.ports.journal import Journal
from frontdesk.core.routes import ModelCall
from frontdesk.core.tickets import Ticket


class ForwardingJournal:
    """Forwards every member of the Journal protocol to `journal`. A subclass overrides those that it changes."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @property
    def ticket(self) -> Ticket:
        return self._journal.ticket

    @property
    def task(self) -> str:
        return self._journal.task

    def get_task_journal(self, task: str) -> Journal:
        return self._journal.get_task_journal(task)

    async def append(self, *events: Event) -> None:
        await self._journal.append(*events)

    async def list_events(self, *kinds: type[Event], since: type[Event] | None = None) -> Sequence[Event]:
        return await self._journal.list_events(*kinds, since=since)

    async def check_budget(self) -> float | None:
        return await self._journal.check_budget()

    async def reserve(self, estimate: ModelCall, timeout_seconds: float) -> None:
        await self._journal.reserve(estimate, timeout_seconds)

    async def drain_inbox(self) -> Sequence[InboxMessageRead]:
        return await self._journal.drain_inbox()

    async def wait_for_inbox(self) -> None:
        await self._journal.wait_for_inbox()

    async def publish_live_output(self, job: str, command: str, tail: str | None) -> None:
        await self._journal.publish_live_output(job, command, tail)
