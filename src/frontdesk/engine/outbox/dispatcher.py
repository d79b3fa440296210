"""Sends Outbox rows, in order per ordering key and concurrently across keys."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from frontdesk.core.acts import BranchCheckedOutError, Push, Receipt, Refused, Reply, RowState, Seen, TryLater
from frontdesk.core.errors import FrontdeskError, StoreUnavailableError
from frontdesk.engine import supervision
from frontdesk.engine.context import EngineContext
from frontdesk.engine.outbox import results
from frontdesk.engine.outbox.results import DeliveryResult
from frontdesk.store import outbox, timers
from frontdesk.store.database import Store
from frontdesk.store.outbox import OutboxRow
from frontdesk.store.transaction import Transaction

log = logging.getLogger(__name__)
PushCallback = Callable[[int, Push], Awaitable[None]]
"""Push a Ticket's commit, or raise TryLater or Refused."""
# Per Source, so that a hanging Source does not block the others.
_MAX_CONCURRENCY = 128
_DELIVERY_TIMEOUT_SECONDS = 120
_PUSH_TIMEOUT_SECONDS = 900
_DRAIN_TIMEOUT_SECONDS = 20


class OutboxDispatcher:
    """Claims due Outbox rows as `owner`, delivers them through their Source or `push`, and records the results."""

    def __init__(
        self,
        store: Store,
        get_context: Callable[[], EngineContext],
        owner: str,
        push: PushCallback,
        is_owner_alive: Callable[[str], bool],
    ) -> None:
        self._store = store
        self._get_context = get_context
        self._owner = owner
        self._push = push
        self._is_owner_alive = is_owner_alive
        self._rows_by_task: dict[asyncio.Task[None], OutboxRow] = {}
        self._sent_ids: list[int] = []
        """The ids of delivered replies and reactions, which are marked as sent in one statement."""

    async def run(self) -> None:
        """Deliver rows until cancelled, then release the remaining claims."""
        try:
            await supervision.run_with_restart("The Outbox", self._run_loop)
        finally:
            tasks = list(self._rows_by_task)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(StoreUnavailableError):  # The next server recovers a dead owner's rows.
                await self._store.write(outbox.mark_sent, self._sent_ids)
                await self._store.write(outbox.release_claims, self._owner)

    async def drain_ticket(self, ticket_id: int) -> list[str]:
        """Deliver the Ticket's rows now, including retries that are due soon. Return the reasons why any remain."""
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        with self._store.watch_topics(outbox.OUTBOX_TOPIC) as watch:
            while True:
                claimed, unfinished_rows = await self._store.write(
                    self._claim_ticket_rows, self._get_context(), ticket_id
                )
                for row in claimed:
                    await self._record_result(row, await self._attempt_delivery(row))
                if claimed:
                    continue
                now, remaining_seconds = self._store.clock(), deadline - time.monotonic()
                due_times = [row.due_at for row in unfinished_rows if 0 < row.due_at - now <= remaining_seconds]
                if not due_times and all(row.state != RowState.SENDING for row in unfinished_rows):
                    disabled_sources = {row.thread.source for row in unfinished_rows} - set(
                        self._list_enabled_sources(self._get_context())
                    )
                    return [row.error for row in unfinished_rows if row.error] + [
                        f"The Source {name} is off." for name in disabled_sources
                    ]
                await watch.wait(min(due_times, default=now + 1) - now)

    async def _run_loop(self) -> None:
        # A transaction that committed without confirmation may have claimed rows that have no task.
        await self._store.write(
            outbox.release_claims, self._owner, [*self._sent_ids, *(row.id for row in self._rows_by_task.values())]
        )
        with self._store.watch_topics(outbox.CLAIMABLE_TOPIC) as watch:

            def handle_task_done(task: asyncio.Task[None]) -> None:
                del self._rows_by_task[task]
                watch.notified.set()

            while True:
                active_counts = Counter(row.thread.source for row in self._rows_by_task.values())
                sent_ids = self._sent_ids.copy()
                free_slots_by_source = {
                    name: _MAX_CONCURRENCY - active_counts[name]
                    for name in self._list_enabled_sources(self._get_context())
                }
                active_rows = self._rows_by_task.copy()
                retained_ids, claimed, next_due = await self._store.write(
                    self._record_and_claim_rows,
                    sent_ids,
                    [row.id for row in active_rows.values()],
                    free_slots_by_source,
                )
                for task, row in active_rows.items():
                    if row.id not in retained_ids:  # A person dropped the row.
                        task.cancel()
                del self._sent_ids[: len(sent_ids)]
                for row in claimed:
                    task = asyncio.create_task(self._send_row(row))
                    task.add_done_callback(handle_task_done)
                    self._rows_by_task[task] = row
                if claimed:
                    # Let fast deliveries finish, so that the next transaction records them together.
                    await asyncio.sleep(0)
                    await asyncio.sleep(0)
                await watch.wait(supervision.compute_poll_timeout(self._store, next_due))

    def _record_and_claim_rows(
        self, tx: Transaction, sent_ids: list[int], active_ids: list[int], free_slots_by_source: dict[str, int]
    ) -> tuple[set[int], list[OutboxRow], float | None]:
        """Mark `sent_ids` as sent and claim due rows.

        Return the `active_ids` that are still claimed, the new rows and, if there are none, the next due time.
        """
        retained_ids = outbox.filter_claimed_ids(tx, self._owner, active_ids) if active_ids else set()
        outbox.mark_sent(tx, sent_ids, wakes_dispatchers=False)
        timers.expire_timers_after_clock_step(tx)
        self._release_dead_owner_claims(tx)
        waiting_sources = outbox.filter_sources_with_waiting_rows(tx, tuple(free_slots_by_source))
        claimed = [
            row
            for name in waiting_sources
            if free_slots_by_source[name]
            for row in outbox.claim_due_rows(tx, self._owner, name, free_slots_by_source[name])
        ]
        return retained_ids, claimed, outbox.get_next_due_time(tx) if waiting_sources and not claimed else None

    def _claim_ticket_rows(
        self, tx: Transaction, context: EngineContext, ticket_id: int
    ) -> tuple[list[OutboxRow], list[OutboxRow]]:
        """Claim the Ticket's due rows. Return them and all of its unfinished rows."""
        timers.expire_timers_after_clock_step(tx)
        self._release_dead_owner_claims(tx)
        claimed = [
            row
            for name in self._list_enabled_sources(context)
            for row in outbox.claim_due_rows(tx, self._owner, name, _MAX_CONCURRENCY, ticket_id)
        ]
        return claimed, outbox.list_unfinished_rows(tx, ticket_id)

    def _release_dead_owner_claims(self, tx: Transaction) -> None:
        for owner in outbox.list_claim_owners(tx):
            if owner != self._owner and not self._is_owner_alive(owner):
                outbox.release_claims(tx, owner)

    @staticmethod
    def _list_enabled_sources(context: EngineContext) -> list[str]:
        return [name for name, source in context.sources.items() if source.settings.enabled]

    async def _send_row(self, row: OutboxRow) -> None:
        result = await self._attempt_delivery(row)
        if isinstance(result, Receipt) and isinstance(row.act, Reply | Seen):
            self._sent_ids.append(row.id)
        else:
            await supervision.retry_while_store_unavailable(lambda: self._record_result(row, result))

    async def _attempt_delivery(self, row: OutboxRow) -> DeliveryResult:
        """Deliver `row` once. Every error except Refused is returned as TryLater."""
        timeout_seconds = _PUSH_TIMEOUT_SECONDS if isinstance(row.act, Push) else _DELIVERY_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout_seconds):
                if isinstance(row.act, Push):
                    assert row.ticket
                    await self._push(row.ticket, row.act)
                    return Receipt()
                return await self._get_context().sources[row.thread.source].deliver(row.parcel)
        except Exception as error:
            error_message = (
                f"No response in {timeout_seconds} s." if isinstance(error, TimeoutError) else str(error) or repr(error)
            )
            is_unexpected = not isinstance(error, FrontdeskError | OSError)
            fields = {"row": row.id, "ticket": row.ticket}
            # A checked-out branch is an expected state, which the Ticket's own output reports.
            level = logging.INFO if isinstance(error, BranchCheckedOutError) else logging.WARNING
            log.log(level, "Delivery to %s failed: %s", row.thread, error_message, exc_info=is_unexpected, extra=fields)
            return error if isinstance(error, TryLater | Refused) else TryLater(error_message)

    async def _record_result(self, row: OutboxRow, result: DeliveryResult) -> None:
        try:
            await self._store.write(
                results.record_delivery_result, self._get_context().settings, self._owner, row, result
            )
        except StoreUnavailableError:
            raise
        except Exception as error:
            # The row must not stay claimed forever.
            log.exception("Recording row %s failed", row.id, extra={"row": row.id, "ticket": row.ticket})
            await self._store.write(outbox.postpone_row, row, f"Its result could not be recorded: {error}", 60)
