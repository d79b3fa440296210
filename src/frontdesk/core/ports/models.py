"""The interfaces that every model call goes through: Route selection, failover and usage accounting."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from msgspec import Struct

from frontdesk.core.events.execution import ModelCalled, NoticeLogged, RouteSelected
from frontdesk.core.model_messages import Prompt, Response
from frontdesk.core.routes import ModelCall, Role, Route
from frontdesk.core.settings.models import ApiFormat, PoolStrategy


class UsageMeter(Protocol):
    """Checks a budget and records model calls. A Ticket's Journal implements this protocol."""

    async def check_budget(self) -> float | None:
        """Return the remaining working seconds, or None if there is no time limit. Called before every attempt.

        Raises `BudgetExceededError` if no further call is allowed.
        """

    async def reserve(self, estimate: ModelCall, timeout_seconds: float) -> None:
        """Store `estimate`, which is counted unless a `ModelCalled` with its id follows within `timeout_seconds`."""

    async def append(self, *events: ModelCalled | RouteSelected | NoticeLogged) -> None: ...


class ModelSessionSpec(Struct, frozen=True):
    """The role and routing options of a model session."""

    role: Role
    meter: UsageMeter | None = None
    """If None, calls are recorded in the ledger without a Ticket."""
    explicit_route: Route | None = None
    """Bypasses the pool."""
    previous_route: Route | None = None
    """The Route in use before a restart, which is selected again if it is still available."""
    is_escalated: bool = False
    is_team_member: bool = False
    """A team member's session does not occupy a pool slot."""
    kind: str | None = None
    """If set, the catalog is scored for this job kind and the pools are ignored, as in `models dispatch`."""
    task: str = ""
    """The Task name in the ledger, for a session without a `meter`."""
    max_tokens: int | None = None
    """The output token limit of each call whose Prompt sets none."""
    is_interactive: bool = False
    """A person waits for the result, so an outage is reported after at most one short retry round."""


class RelayedResponse(Struct, frozen=True):
    """A provider's unmodified response body."""

    content_type: str
    body: bytes


class ModelSession(Protocol):
    """A sequence of model calls that share a Route until failover changes it."""

    @property
    def route(self) -> Route: ...

    @property
    def context_window(self) -> int: ...

    @property
    def api(self) -> ApiFormat: ...

    async def relay_request(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> RelayedResponse:
        """Like `complete`, for an external agent's raw request in the format `api`. Failover keeps that format."""

    async def complete(self, prompt: Prompt) -> Response:
        """Send `prompt` and return the response, with retries and failover.

        Images are replaced with placeholder text for a model that does not accept them. Raises `ModelError` or
        `BudgetExceededError`.
        """


class ModelService(Protocol):
    """Opens model sessions."""

    def open_session(self, spec: ModelSessionSpec) -> AbstractAsyncContextManager[ModelSession]:
        """Open a session for `spec`. It occupies a slot in the role's pool until the context manager exits."""

    def get_escalation_chain(self) -> tuple[Route, ...]:
        """Return the Routes to escalate to, in order."""


class PoolState(Protocol):
    """The load and cooldown of each Route, which all nodes of a desk share."""

    async def acquire_route(self, pool: str, routes: Sequence[Route], strategy: PoolStrategy) -> Route:
        """Select one of `routes` by `strategy`, increment its running count, and return it."""

    async def release_route(self, route: Route) -> None:
        """Decrement the running count of `route`."""

    async def get_running_counts(self) -> Mapping[Route, int]: ...

    async def start_cooldown(self, route: Route, seconds: float) -> None: ...

    async def get_cooldowns(self) -> Mapping[str, float]:
        """Return the remaining cooldown seconds by Route name."""

    def acquire_call_slot(self, provider: str, limit: int) -> AbstractAsyncContextManager[object]:
        """Wait until fewer than `limit` calls to `provider` are in flight, and hold a slot until exit."""
