"""The state that the setup agent's tools share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from frontdesk.core.setup_proposals import Assessment, ProposedSettings
from frontdesk.worker.session import WorkerSession

COMMAND_TIMEOUT_SECONDS = 600


@dataclass(kw_only=True)
class SetupAgentSession(WorkerSession):
    """A session whose workspace is a disposable checkout of the base commit."""

    submit_proposal: Callable[[ProposedSettings], Awaitable[Assessment]]
    """Validates a proposal, and keeps it if it has no problem."""
    failure_reason: str = ""
    """The agent's explanation of why it gave up."""
