"""The database implementation of the Journal protocol."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct, field

from frontdesk.core.budget import describe_exceeded_limit
from frontdesk.core.errors import BudgetExceededError, StaleOwnerError
from frontdesk.core.events import Event
from frontdesk.core.events.execution import ModelCalled
from frontdesk.core.events.worker import InboxMessageRead, ToolCompleted
from frontdesk.core.routes import ModelCall
from frontdesk.core.tickets import Ticket
from frontdesk.store import events as events_store
from frontdesk.store import inbox, live_output, notifications, pending_calls, tickets
from frontdesk.store.database import Store
from frontdesk.store.notifications import TopicWatcher
from frontdesk.store.transaction import Transaction, mark_small_query

_MAX_SHORT_LOG_STEPS = 10


class _Ownership(Struct):
    """The state that a Ticket's Journal shares with the Journals of its Tasks."""

    ticket: Ticket
    epoch: int | None
    inbox_watcher: TopicWatcher
    # The monotonic clock does not advance during system sleep, which must not count as working time.
    last_append_time: float = field(default_factory=time.monotonic)
    tasks_in_flight: set[str] = field(default_factory=set)
    """The Tasks that passed the budget check for a model call that is not yet recorded."""
    is_inbox_known_empty: bool = False
    """Whether a write that completed in this iteration of the event loop found the inbox empty."""


class DatabaseJournal:
    """The Journal of a Ticket, or of its Task `task`. Create one with `open_journal`."""

    def __init__(self, store: Store, ownership: _Ownership, task: str = "") -> None:
        self._store = store
        self._ownership = ownership
        self.task = task

    @property
    def ticket(self) -> Ticket:
        return self._ownership.ticket

    def get_task_journal(self, task: str) -> DatabaseJournal:
        return DatabaseJournal(self._store, self._ownership, task)

    async def append(self, *events: Event) -> None:
        ownership = self._ownership
        now = time.monotonic()
        worked_seconds = now - ownership.last_append_time
        ownership.last_append_time = now
        # A step ends with its tool results, and then reads the inbox.
        checks_inbox = not self.task and any(isinstance(event, ToolCompleted) for event in events)

        def write_events(tx: Transaction) -> tuple[Ticket | StaleOwnerError, bool]:
            result = _append_events(tx, ownership.ticket, events, ownership.epoch, self.task, worked_seconds)
            return result, checks_inbox and not inbox.has_pending_message(tx, ownership.ticket.id)

        result, is_inbox_empty = await self._store.write(write_events)
        if isinstance(result, StaleOwnerError):
            raise result
        ownership.ticket = result
        if is_inbox_empty:
            ownership.is_inbox_known_empty = True
            asyncio.get_running_loop().call_soon(setattr, ownership, "is_inbox_known_empty", False)
        if any(isinstance(event, ModelCalled) for event in events):
            ownership.tasks_in_flight.discard(self.task)

    async def list_events(self, *kinds: type[Event], since: type[Event] | None = None) -> Sequence[Event]:
        def read_events(tx: Transaction) -> list[Event]:
            after_id = 0
            if since:
                start_records = events_store.list_event_records(
                    tx, self.ticket.id, [since], task=self.task, last_count=1
                )
                after_id = start_records[0].id - 1 if start_records else 0
            records = events_store.list_event_records(tx, self.ticket.id, kinds, task=self.task, after_id=after_id)
            return [record.event for record in records]

        is_log_short = self.ticket.spent.steps <= _MAX_SHORT_LOG_STEPS
        return await self._store.read(mark_small_query(read_events) if is_log_short else read_events)

    async def check_budget(self) -> float:
        ownership = self._ownership
        ownership.tasks_in_flight.discard(self.task)
        if describe_exceeded_limit(ownership.ticket.spent, ownership.ticket.limits, len(ownership.tasks_in_flight)):
            # A person may have raised the budget since the last write.
            ownership.ticket = await self._store.write(
                tickets.get_ticket_checking_epoch, ownership.ticket.id, ownership.epoch
            )
            if reason := describe_exceeded_limit(
                ownership.ticket.spent, ownership.ticket.limits, len(ownership.tasks_in_flight)
            ):
                raise BudgetExceededError(reason)
        ownership.tasks_in_flight.add(self.task)
        unrecorded_seconds = time.monotonic() - ownership.last_append_time
        return max(ownership.ticket.limits.seconds - ownership.ticket.spent.seconds - unrecorded_seconds, 0)

    async def reserve(self, estimate: ModelCall, timeout_seconds: float) -> None:
        ticket_id, epoch = self.ticket.id, self._ownership.epoch
        await self._store.write(pending_calls.add_call, estimate, timeout_seconds, ticket_id, self.task, epoch)

    async def drain_inbox(self) -> Sequence[InboxMessageRead]:
        ownership = self._ownership
        if self.task or ownership.epoch is None:
            return ()
        if ownership.is_inbox_known_empty:
            # The notification is not cleared: it may be for a message that was committed after that write.
            ownership.is_inbox_known_empty = False
            return ()
        ownership.inbox_watcher.notified.clear()
        # The notification of another process's commit arrives up to one poll interval late, so the table decides.
        if not await self._store.read(inbox.has_pending_message, ownership.ticket.id):
            return ()
        return await self._store.write(inbox.drain_inbox, ownership.ticket.id, ownership.epoch)

    async def wait_for_inbox(self) -> None:
        """Wait for an inbox notification. A Task has no inbox, so it waits until it is cancelled."""
        await (TopicWatcher() if self.task else self._ownership.inbox_watcher).notified.wait()

    async def publish_live_output(self, job: str, command: str, tail: str | None) -> None:
        await self._store.write(
            live_output.publish_live_output, self.ticket.id, self._ownership.epoch, f"{self.task}/{job}", command, tail
        )


def _append_events(
    tx: Transaction, last_known: Ticket, events: Sequence[Event], epoch: int | None, task: str, worked_seconds: float
) -> Ticket | StaleOwnerError:
    """Append `events` and return the Ticket, or return the `StaleOwnerError` so that the transaction commits."""
    if last_known.epoch == epoch and (
        ticket := tickets.append_if_unchanged(tx, last_known, events, task, worked_seconds)
    ):
        return ticket
    ticket_id = last_known.id
    try:
        return tickets.append(tx, ticket_id, *events, epoch=epoch, task=task, worked_seconds=worked_seconds)
    except StaleOwnerError as error:
        # Model calls were paid for even if the Ticket has since been stopped or taken over, so they are still recorded.
        tickets.append(tx, ticket_id, *(event for event in events if isinstance(event, ModelCalled)), task=task)
        return error


@contextmanager
def open_journal(store: Store, ticket: Ticket, *, is_owner: bool = True) -> Iterator[DatabaseJournal]:
    """Yield the Journal of the newly started `ticket`. A side question passes `is_owner=False`."""
    with store.watch_topics(notifications.get_inbox_topic(ticket.id)) as inbox_watcher:
        inbox_watcher.notified.set()
        yield DatabaseJournal(store, _Ownership(ticket, ticket.epoch if is_owner else None, inbox_watcher))
