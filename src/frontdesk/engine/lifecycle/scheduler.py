"""Starts queued Tickets. Each decision is one transaction, so several schedulers may share a store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from frontdesk.core.errors import StoreUnavailableError
from frontdesk.core.events.execution import NoticeLogged, OutcomeRecorded
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Outcome
from frontdesk.core.settings import Settings
from frontdesk.core.stages import RUNNING_STAGES, Transition
from frontdesk.core.tasks import MAX_SUMMARY_CHARACTERS
from frontdesk.core.tickets import Ticket
from frontdesk.engine import issue_status, replies, reply_templates, supervision
from frontdesk.engine.lifecycle.mandates import open_ticket
from frontdesk.store import key_value, notifications, tickets
from frontdesk.store.database import Store
from frontdesk.store.key_value import Scope
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import format_single_line

log = logging.getLogger(__name__)
TicketRunCallback = Callable[[Ticket], Awaitable[None]]
"""Runs a Ticket that was just started until it becomes idle."""
# No notification is sent when another owner dies or a pause becomes due, so the scheduler also polls.
_RECOVERY_INTERVAL_SECONDS = 5


def start_queued_tickets(tx: Transaction, settings: Settings, owner: str) -> list[Ticket]:
    """Fill the free slots in FIFO order, then the slot reserved for urgent Tickets. Return the started Tickets."""
    free_slots = settings.workers - tickets.count_running_tickets(tx)
    queued = tickets.list_next_queued(tx, free_slots, partial(_can_start, tx)) if free_slots > 0 else []
    started = [_start_ticket(tx, settings, ticket, owner) for ticket in queued]
    urgent_ids = key_value.get_all(tx, Scope.URGENT_TICKETS) if free_slots == len(started) else {}
    if urgent_ids and (ticket := tickets.find_first_queued(tx, [int(ticket_id) for ticket_id in urgent_ids])):
        started.append(_start_ticket(tx, settings, ticket, owner))
    return started


def open_and_start_ticket(
    tx: Transaction, settings: Settings, mandate: Mandate, notices: Sequence[str], owner: str
) -> Ticket:
    """Open and start a Ticket in one transaction, so that a server cannot claim it in between."""
    ticket = open_ticket(tx, settings, mandate)
    return tickets.append(tx, ticket.id, *map(NoticeLogged, notices), StageChanged(Transition.START, owner=owner))


def claim_ticket(tx: Transaction, expected: Ticket, owner: str) -> Ticket:
    """Start the Ticket under `owner`, unless its epoch or stage differs from `expected`."""
    ticket = tickets.get(tx, expected.id)
    if (ticket.epoch, ticket.stage) != (expected.epoch, expected.stage):
        return ticket
    release = [StageChanged(Transition.RELEASE, "its process ended")] if ticket.stage in RUNNING_STAGES else []
    return tickets.append(tx, ticket.id, *release, StageChanged(Transition.START, owner=owner))


def stop_interrupted_ticket(tx: Transaction, started_ticket: Ticket) -> None:
    """Stop a Ticket whose foreground run was cancelled, unless its epoch has changed."""
    if tickets.get(tx, started_ticket.id).epoch == started_ticket.epoch:
        tickets.append(tx, started_ticket.id, StageChanged(Transition.STOP, "interrupted"))


def release_abandoned_tickets(tx: Transaction, is_abandoned: Callable[[Ticket], bool], reason: str) -> None:
    """Requeue the running Tickets for which `is_abandoned` is true, at their original queue position."""
    for ticket in tickets.list_tickets(tx, RUNNING_STAGES):
        if is_abandoned(ticket):
            tickets.append(tx, ticket.id, StageChanged(Transition.RELEASE, reason))


def notify_queue_position(tx: Transaction, settings: Settings, ticket_id: int) -> None:
    """Reply with the queue position of the newest Ticket, `ticket_id`, if it must wait."""
    queue_position = tickets.count_queued_tickets(tx) - max(settings.workers - tickets.count_running_tickets(tx), 0)
    if queue_position > 0:
        replies.enqueue_template_reply(tx, settings, ticket_id, reply_templates.QUEUED, position=queue_position)


def _can_start(tx: Transaction, ticket: Ticket) -> bool:
    """Return False for a Ticket whose pause is not due, unless a person has resumed it or written to it."""
    if ticket.pause is None or ticket.pause.is_due(tx.now):
        return True
    return key_value.get(tx, Scope.URGENT_TICKETS, str(ticket.id)) is not None


def _start_ticket(tx: Transaction, settings: Settings, ticket: Ticket, owner: str) -> Ticket:
    key_value.put(tx, Scope.URGENT_TICKETS, str(ticket.id), None)
    if ticket.epoch == 0:
        replies.enqueue_template_reply(tx, settings, ticket.id, reply_templates.STARTED, repo=ticket.repo)
    started = tickets.append(tx, ticket.id, StageChanged(Transition.START, owner=owner))
    issue_status.enqueue_issue_update(tx, started)
    return started


def fail_with_internal_error(tx: Transaction, settings: Settings, ticket: Ticket, error: Exception) -> None:
    """Fail `ticket` and report `error`, unless its epoch has changed."""
    if tickets.get(tx, ticket.id).epoch == ticket.epoch:
        outcome = Outcome("failed", format_single_line(f"Internal error: {error!r}", MAX_SUMMARY_CHARACTERS))
        tickets.append(tx, ticket.id, OutcomeRecorded(outcome), StageChanged(Transition.FAIL))
        replies.enqueue_outcome_reply(tx, settings, ticket.id, outcome)


class Scheduler:
    """Starts queued Tickets as `owner`, runs each with `dispatch`, and recovers those of dead owners."""

    def __init__(
        self,
        store: Store,
        get_settings: Callable[[], Settings],
        owner: str,
        dispatch: TicketRunCallback,
        is_owner_alive: Callable[[str], bool],
    ) -> None:
        self._store = store
        self._get_settings = get_settings
        self._owner = owner
        self._dispatch = dispatch
        self._is_owner_alive = is_owner_alive
        self._tasks_by_ticket_id: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Schedule until cancelled. The running Tickets then go back to the queue, with their work kept."""
        try:
            await supervision.run_with_restart("The scheduler", self._run_loop)
        finally:
            tasks = list(self._tasks_by_ticket_id.values())
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(StoreUnavailableError):  # The next server recovers a dead owner's Tickets.
                await self._store.write(
                    release_abandoned_tickets, lambda ticket: ticket.owner == self._owner, "The desk shut down."
                )

    async def _run_loop(self) -> None:
        # A transaction that committed without confirmation may have started Tickets that have no task.
        running_ids = set(self._tasks_by_ticket_id)
        await self._store.write(
            release_abandoned_tickets,
            lambda ticket: ticket.owner == self._owner and ticket.id not in running_ids,
            "The store was unavailable.",
        )
        get_time = asyncio.get_running_loop().time
        recovery_due_at = get_time()
        with self._store.watch_topics(notifications.QUEUE_TOPIC) as watch:
            while True:
                # Recovery decodes every running Ticket, so it does not run at each notification.
                if is_recovery_due := get_time() >= recovery_due_at:
                    recovery_due_at = get_time() + _RECOVERY_INTERVAL_SECONDS
                for ticket in await self._store.write(
                    self._recover_and_start_tickets, self._get_settings(), is_recovery_due
                ):
                    self._tasks_by_ticket_id[ticket.id] = asyncio.create_task(
                        self._run_ticket(ticket, self._tasks_by_ticket_id.get(ticket.id))
                    )
                await watch.wait(recovery_due_at - get_time())

    def _recover_and_start_tickets(self, tx: Transaction, settings: Settings, is_recovery_due: bool) -> list[Ticket]:
        if is_recovery_due:
            release_abandoned_tickets(tx, self._has_dead_owner, "Its owner died.")
        return start_queued_tickets(tx, settings, self._owner)

    def _has_dead_owner(self, ticket: Ticket) -> bool:
        return ticket.owner != self._owner and not self._is_owner_alive(ticket.owner)

    async def _run_ticket(self, ticket: Ticket, previous_task: asyncio.Task[None] | None) -> None:
        try:
            # After a stop and a quick resume, the previous run may still be closing its workspace.
            if previous_task:
                await asyncio.gather(previous_task, return_exceptions=True)
            log.info("Ticket %s starts", ticket.id, extra={"ticket": ticket.id, "repo": ticket.repo})
            await self._dispatch(ticket)
            log.info("Ticket %s is idle", ticket.id, extra={"ticket": ticket.id, "repo": ticket.repo})
        except StoreUnavailableError as error:
            log.error("Ticket %s is interrupted: %s", ticket.id, error, extra={"ticket": ticket.id})
            await asyncio.sleep(supervision.STORE_RETRY_SECONDS)
            ownership = (ticket.id, ticket.epoch)
            await supervision.retry_while_store_unavailable(
                lambda: self._store.write(
                    release_abandoned_tickets,
                    lambda running: (running.id, running.epoch) == ownership,
                    "The store was unavailable.",
                )
            )
        except Exception as error:
            log.exception("Ticket %s failed with an internal error", ticket.id, extra={"ticket": ticket.id})
            internal_error = error
            await supervision.retry_while_store_unavailable(
                lambda: self._store.write(fail_with_internal_error, self._get_settings(), ticket, internal_error)
            )
        finally:
            if self._tasks_by_ticket_id.get(ticket.id) is asyncio.current_task():
                del self._tasks_by_ticket_id[ticket.id]
