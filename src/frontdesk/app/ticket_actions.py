"""User actions from the CLI and the dashboard. A running server observes them through the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from frontdesk.app.views.dashboard import find_stale_ticket_ids
from frontdesk.core.budget import BudgetLimits
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.settings import Settings
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Person
from frontdesk.engine import ticket_control
from frontdesk.engine.inbound import acceptance
from frontdesk.engine.outbox import results
from frontdesk.runtime.source_manager import create_offline_engine_context
from frontdesk.runtime.storage import StorageContext
from frontdesk.store.database import Store
from frontdesk.store.outbox import OutboxRow
from frontdesk.store.transaction import Transaction


@dataclass(frozen=True)
class TicketActions:
    """Performs actions on behalf of `person`, each in one write transaction."""

    store: Store
    settings: Settings
    person: Person

    @classmethod
    def from_storage(cls, storage: StorageContext, person: Person) -> Self:
        return cls(storage.store, storage.settings, person)

    async def send_message(self, ticket_id: int, text: str) -> Ticket:
        return await self.store.write(ticket_control.send_user_message, ticket_id, self.person, text)

    async def stop_ticket(self, ticket_id: int) -> Ticket:
        return await self.store.write(ticket_control.stop_ticket, self.settings, ticket_id, self.person)

    async def resume_ticket(self, ticket_id: int) -> Ticket:
        return await self.store.write(ticket_control.resume_ticket, ticket_id, self.person)

    async def approve_ticket(self, ticket_id: int, commit: str | None = None, epoch: int | None = None) -> Ticket:
        """Approve what a Ticket waits for. With `commit` or `epoch`, only if that is still the Ticket's."""

        def approve_commit(tx: Transaction) -> Ticket:
            ticket_control.require_reviewed_state(tx, ticket_id, commit, epoch)
            return ticket_control.approve_ticket(tx, ticket_id, self.person)

        return await self.store.write(approve_commit)

    async def reject_ticket(
        self, ticket_id: int, text: str = "", commit: str | None = None, epoch: int | None = None
    ) -> Ticket:
        """Decline what a Ticket waits for. With `text` its Worker continues; without, the Ticket closes."""
        message = InboxMessage("person", text, self.person) if text.strip() else None

        def reject_commit(tx: Transaction) -> Ticket:
            ticket_control.require_reviewed_state(tx, ticket_id, commit, epoch)
            return ticket_control.reject_ticket(tx, self.settings, ticket_id, self.person, message)

        return await self.store.write(reject_commit)

    async def close_tickets(self, ticket_ids: Sequence[int]) -> list[Ticket]:
        """Close all of `ticket_ids`, or none if one is unknown or merged."""
        return await self.store.write(ticket_control.close_tickets, self.settings, ticket_ids, self.person)

    async def raise_budget(
        self, ticket_id: int, increase: BudgetLimits | None = None, idempotency_key: str | None = None
    ) -> Ticket:
        """Add `increase` (default: the initial budget) to a Ticket's budget, once per `idempotency_key`."""
        return await self.store.write(ticket_control.raise_budget, ticket_id, self.person, increase, idempotency_key)

    async def accept_trigger(self, trigger_id: int, repo: str | None = None) -> Ticket:
        engine_context = create_offline_engine_context(self.settings)
        return await self.store.write(acceptance.accept_trigger_manually, engine_context, trigger_id, self.person, repo)

    async def retry_outbox_row(self, row_id: int) -> OutboxRow:
        return await self.store.write(results.retry_outbox_row, row_id)

    async def drop_outbox_row(self, row_id: int) -> OutboxRow:
        return await self.store.write(results.drop_outbox_row, self.settings, row_id, self.person)

    async def is_proof_stale(self, ticket: Ticket) -> bool:
        """Return whether the Proof of `ticket`, as returned by an action, is out of date under `settings`."""
        return ticket.id in await self.store.read(find_stale_ticket_ids, self.settings, [ticket])
