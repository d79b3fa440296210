"""The interface of an agent that works on a Ticket: the built-in Worker or an external agent."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from frontdesk.core.mandates import Mandate
from frontdesk.core.outcomes import Claim
from frontdesk.core.ports.journal import Journal
from frontdesk.core.ports.models import ModelService
from frontdesk.core.ports.workspace import Workspace
from frontdesk.core.routes import Route
from frontdesk.core.settings import Settings


class WorkerCallbacks(Protocol):
    """The operations that a Worker can request from the desk in server mode."""

    async def send_reply(self, text: str, parent_message_id: str = "") -> None:
        """Send `text` to the Thread that last wrote to the Ticket, or as a reply to `parent_message_id`."""

    async def hand_back_work(self, text: str) -> None:
        """Submit the out-of-scope work `text` to the Router, with the original sender's authority."""

    async def propose_rule(self, rule: str, quote: str) -> int:
        """Open a Ticket for the `rule` that a reviewer stated as `quote`. Return its id, or raise RuleRejectedError."""


class AgentRunContext(Struct, frozen=True):
    """The arguments of one agent run."""

    mandate: Mandate
    settings: Settings
    journal: Journal
    workspace: Workspace
    models: ModelService
    on_step: Callable[[], None] = lambda: None
    """Called after each step."""
    callbacks: WorkerCallbacks | None = None
    """None in a foreground `run`, which reports only the final result."""
    route: Route | None = None
    """An explicit Route, or that of the current escalation level. None selects from the `patch` pool."""
    escalation_threshold: float = 1.0
    """The fraction of the Ticket's budget at which this Worker escalates to the next level."""
    is_planning: bool = False
    """Nothing may be changed until a person approves the plan."""


Agent = Callable[[AgentRunContext], Awaitable[Claim]]
"""Continues from the Journal's history until it has a Claim, which it logs as `ClaimSubmitted` and returns.

An agent may raise `BudgetExceededError`, `ModelError`, `InfrastructureError` or `StaleOwnerError`, and may be cancelled
at any point. It starts a new context after `AttemptEscalated`, and continues the same context after `AttemptRetried`,
`ApprovalGranted` or `OutcomeRecorded`.
"""
