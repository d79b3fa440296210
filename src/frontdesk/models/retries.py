"""Decides which Routes a failed call may try next, and when."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence

from frontdesk.core.routes import ModelError, ModelFailureKind, Route
from frontdesk.core.settings.models import RoutingSettings

_MAX_DELAY_SECONDS = 60.0
_MAX_INTERACTIVE_DELAY_SECONDS = 2.0
_MIN_REPORTED_DELAY_SECONDS = 5.0


class RetryState:
    """The failed Routes and the backoff of one model call."""

    def __init__(
        self, routing: RoutingSettings, log_warning: Callable[[str], Awaitable[None]], *, is_interactive: bool = False
    ) -> None:
        self._is_interactive = is_interactive
        self._max_round_count = min(routing.retries, 1) if is_interactive else routing.retries
        self._max_delay_seconds = _MAX_INTERACTIVE_DELAY_SECONDS if is_interactive else _MAX_DELAY_SECONDS
        self._log_warning = log_warning
        self._routing = routing
        self._round_count = 0
        self._failed_routes: set[Route] = set()
        self._retry_times: dict[Route, float] = {}
        """The monotonic time at which each Route with a transient failure may be retried."""
        self._last_errors: dict[Route, ModelError] = {}
        self._timeout_counts: dict[Route, int] = {}

    def get_idle_timeout(self, route: Route) -> float:
        """Return the idle timeout of `route` in seconds. Each timeout doubles it, as the model may only be slow."""
        return self._routing.idle_timeout * (1 << self._timeout_counts.get(route, 0))

    def find_outage_error(self) -> ModelError | None:
        """Return the last error of the Route in an outage that requests the shortest delay, if there is one."""
        outage_errors = [error for error in reversed(self._last_errors.values()) if error.failure.is_outage]
        return min(outage_errors, key=lambda error: error.retry_after or 0, default=None)

    async def wait_for_next_routes(self, route: Route, error: ModelError, routes: Sequence[Route]) -> list[Route]:
        """Record that `route` failed with `error`, and return the members of `routes` to try next.

        Untried Routes are returned immediately. Otherwise this sleeps until the next retry round. An empty list means
        that the call has failed.
        """
        now = time.monotonic()
        self._failed_routes.add(route)
        self._last_errors[route] = error
        if error.failure is ModelFailureKind.TIMEOUT:
            self._timeout_counts[route] = self._timeout_counts.get(route, 0) + 1
        # Retrying a timeout would make a person wait at least as long again.
        if error.failure.is_transient and not (self._is_interactive and error.failure is ModelFailureKind.TIMEOUT):
            self._retry_times[route] = now + (error.retry_after or 0)
        if untried_routes := [candidate for candidate in routes if candidate not in self._failed_routes]:
            return untried_routes
        if not self._retry_times or self._round_count >= self._max_round_count:
            return []
        # The caller pauses for a longer delay, without holding a slot.
        if min(self._retry_times.values()) > now + self._max_delay_seconds:
            return []
        round_start = max(min(self._retry_times.values()), now + self._compute_backoff_seconds())
        if (delay_seconds := round_start - now) >= _MIN_REPORTED_DELAY_SECONDS:
            await self._log_warning(f"Retrying in {delay_seconds:.0f} s. {error}")
        await asyncio.sleep(delay_seconds)
        self._round_count += 1
        due_routes = [
            candidate
            for candidate in routes
            if candidate in self._retry_times and self._retry_times[candidate] <= round_start
        ]
        for candidate in due_routes:
            self._failed_routes.remove(candidate)
            del self._retry_times[candidate]
        return due_routes

    def _compute_backoff_seconds(self) -> float:
        """Return the exponential backoff before the next round, with jitter."""
        seconds: float = self._routing.retry_wait * 2**self._round_count
        return min(seconds, self._max_delay_seconds) * random.uniform(0.75, 1)
