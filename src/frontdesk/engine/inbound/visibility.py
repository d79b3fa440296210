"""Decides which Tickets a reply may mention."""

from msgspec import Struct
from sqlalchemy import ColumnElement

from frontdesk.core.stages import ENDED_STAGES, OPEN_STAGES
from frontdesk.core.tickets import Ticket
from frontdesk.core.triggers import Trigger
from frontdesk.engine import gate
from frontdesk.engine.context import EngineContext
from frontdesk.store import subscriptions
from frontdesk.store.transaction import Transaction

_MAX_ENDED_TICKETS = 5


class VisibilityScope(Struct, frozen=True):
    """The readers of the reply to a Trigger, which determine the Tickets that it may mention."""

    source: str
    is_local: bool = False
    private_chat_id: str = ""
    """The chat of a private message."""
    private_sender_id: str = ""
    """The sender of a private message on a Source that has no chats."""
    repo: str | None = None
    """A forge's Thread may be public, so it sees only the Tickets of that forge and repository."""

    @classmethod
    def from_trigger(cls, context: EngineContext, trigger: Trigger) -> VisibilityScope:
        source = trigger.thread.source
        if context.is_forge(source):
            repository = context.find_repository(trigger.repo, trigger.thread.source)
            return cls(source, repo=repository.name if repository else "")
        is_local = gate.get_admission_policy(context.settings, source).is_local
        if is_local or not trigger.private:
            return cls(source, is_local)
        return cls(
            source, private_chat_id=trigger.channel, private_sender_id="" if trigger.channel else trigger.sender.id
        )

    @property
    def conditions(self) -> list[ColumnElement[bool]]:
        """The SQL conditions that select the visible Tickets."""
        if self.is_local:
            return []
        visibility_condition = subscriptions.build_visibility_condition(
            self.source, self.private_chat_id, self.private_sender_id
        )
        if self.repo is None:
            return [visibility_condition]
        return [
            visibility_condition,
            subscriptions.build_source_condition(self.source),
            subscriptions.build_repo_condition(self.repo),
        ]

    def can_read_ticket(self, tx: Transaction, ticket: Ticket) -> bool:
        """Return whether the text of `ticket` may be shown.

        A forge is not shown that of a Ticket that began on another Source or on a confidential issue.
        """
        return self.repo is None or (
            ticket.thread.source == self.source and not subscriptions.is_ticket_private(tx, ticket.id)
        )

    def list_open_tickets(self, tx: Transaction, limit: int | None = None) -> list[Ticket]:
        return subscriptions.list_matching_tickets(tx, *self.conditions, stages=OPEN_STAGES, limit=limit)

    def list_recently_ended(self, tx: Transaction) -> list[Ticket]:
        return subscriptions.list_matching_tickets(tx, *self.conditions, stages=ENDED_STAGES, limit=_MAX_ENDED_TICKETS)
