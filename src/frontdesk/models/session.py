"""The model session of one job: its pool slot, retries and failover."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from frontdesk.core.events.execution import NoticeLogged, RouteSelected
from frontdesk.core.model_messages import Prompt, Response
from frontdesk.core.model_output import extract_reasoning
from frontdesk.core.ports.models import PoolState, RelayedResponse
from frontdesk.core.routes import ModelError, ModelFailureKind, Route
from frontdesk.core.settings.models import ApiFormat, PoolStrategy
from frontdesk.models.catalog import Catalog
from frontdesk.models.client import ModelClient, UsageAccount, create_request_encoder
from frontdesk.models.retries import RetryState


class RouteSelection(Struct, frozen=True):
    """The Routes and options that a session is opened with."""

    routes: tuple[Route, ...]
    """The Routes that the job may use."""
    pool: str | None = None
    """The pool in which the job acquires a slot. If None, the Routes are used in order."""
    preferred_route: Route | None = None
    warnings: tuple[str, ...] = ()
    max_tokens: int | None = None
    is_interactive: bool = False


class RoutedSession:
    """A `ModelSession` that stays on one Route until it fails, then fails over to another."""

    route: Route

    def __init__(
        self,
        selection: RouteSelection,
        account: UsageAccount,
        get_catalog: Callable[[], Catalog],
        pool_state: PoolState,
        client: ModelClient,
    ) -> None:
        self._selection = selection
        self._account = account
        self._get_catalog = get_catalog
        self._pool_state = pool_state
        self._client = client
        self._holds_pool_slot = False

    @property
    def context_window(self) -> int:
        return self._encoder.adapter.entry.context_window

    @property
    def api(self) -> ApiFormat:
        return self._encoder.adapter.provider.api

    async def start(self, reason: Literal["first", "resumed", "escalated"]) -> None:
        """Acquire the initial Route, preferring one without a cooldown, and log it with `reason`."""
        selection, warnings = self._selection, list(self._selection.warnings)
        self._initial_catalog = self._get_catalog()
        ready_routes = await self._filter_ready_routes(selection.routes)
        if selection.preferred_route in ready_routes:
            await self._acquire_route([selection.preferred_route], is_initial=True)
        else:
            await self._acquire_route(ready_routes or selection.routes, is_initial=True)
        if selection.pool and not ready_routes:
            warnings.append(f"Every Route for {self._account.role} is cooling down, so {self.route} is used anyway.")
        await self._account.meter.append(
            RouteSelected(self.route, reason), *(NoticeLogged(text, warning=True) for text in warnings)
        )

    async def release_route(self) -> None:
        """Release the session's pool slot, if it holds one."""
        if self._holds_pool_slot:
            self._holds_pool_slot = False
            await self._pool_state.release_route(self.route)

    async def complete(self, prompt: Prompt) -> Response:
        """Send `prompt`, with retries and failover, and return the response."""
        prompt = replace(prompt, max_tokens=prompt.max_tokens or self._selection.max_tokens)
        response = await self._call_with_failover(
            lambda max_daily_cost, idle_timeout_seconds: self._client.call_model(
                self._encoder, prompt, self._account, max_daily_cost, idle_timeout_seconds
            ),
            self._selection.routes,
        )
        return extract_reasoning(response, self.route.name)

    async def relay_request(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> RelayedResponse:
        """Forward an external agent's request, failing over only to Routes with the same wire format."""
        compatible_routes = [
            route
            for route in self._selection.routes
            if self._initial_catalog.get_provider(route.provider).api == self.api
        ]
        return await self._call_with_failover(
            lambda max_daily_cost, idle_timeout_seconds: self._client.relay_request(
                self._encoder.adapter, body, headers, self._account, max_daily_cost, idle_timeout_seconds
            ),
            compatible_routes,
        )

    async def _call_with_failover[T](
        self, attempt: Callable[[float, float], Awaitable[T]], routes: Sequence[Route]
    ) -> T:
        """Call `attempt` with the daily cap and the idle timeout, retrying and failing over among `routes`."""
        settings = self._get_catalog().settings
        routing = settings.routing
        retries = RetryState(routing, self._log_warning, is_interactive=self._selection.is_interactive)
        while True:
            try:
                return await attempt(settings.budget.max_daily_cost, retries.get_idle_timeout(self.route))
            except ModelError as caught:
                error = caught
            if _is_image_rejection(error) and self._encoder.drop_images():
                await self._log_warning(f"{self.route.name} refused an image, so images are omitted: {error}")
                continue
            if not error.failure.can_fail_over:
                raise self._add_route_context(error)
            await self._pool_state.start_cooldown(self.route, routing.cool_down)
            route_error = self._add_route_context(error)
            candidates = await retries.wait_for_next_routes(
                self.route, route_error, routes if routing.failover else (self.route,)
            )
            if not candidates:
                # A Route that may recover matters more to the caller than one that cannot.
                raise retries.find_outage_error() or route_error
            if candidates != [self.route]:
                await self._switch_route(await self._filter_ready_routes(candidates) or candidates, error)

    async def _switch_route(self, routes: Sequence[Route], error: ModelError) -> None:
        """Move to one of `routes` after `error`, and log the switch."""
        previous_route, reason = self.route, str(self._add_route_context(error))
        if error.failure.is_configuration_error:
            await self._log_warning(reason)
        await self._acquire_route(routes)
        if self.route != previous_route:
            await self._account.meter.append(RouteSelected(self.route, "switched", reason))

    async def _acquire_route(self, routes: Sequence[Route], *, is_initial: bool = False) -> None:
        """Release the current Route and acquire one of `routes`."""
        await self.release_route()
        if pool := self._selection.pool:
            # Round-robin advances once for each new job, and not for a switch or a resumption.
            strategy: PoolStrategy = self._initial_catalog.settings.routing.strategy
            is_new_job = is_initial and not self._selection.preferred_route
            self.route = await self._pool_state.acquire_route(pool, routes, strategy if is_new_job else "least-busy")
            self._holds_pool_slot = True
        else:
            self.route = routes[0]
        self._encoder = create_request_encoder(self.route, self._initial_catalog)

    async def _filter_ready_routes(self, routes: Sequence[Route]) -> list[Route]:
        cooldowns = await self._pool_state.get_cooldowns()
        return [route for route in routes if route.name not in cooldowns]

    async def _log_warning(self, text: str) -> None:
        await self._account.meter.append(NoticeLogged(text, warning=True))

    def _add_route_context(self, error: ModelError) -> ModelError:
        """Return a copy of `error` whose message names the current Route, or its provider and key variable."""
        provider = self._encoder.adapter.provider
        key_env = provider.key_env or ", ".join(provider.header_variables.values())
        match error.failure:
            case ModelFailureKind.AUTH if provider.sign_in:
                summary = f"The provider {self.route.provider} has no valid {provider.sign_in} sign-in"
            case ModelFailureKind.AUTH if key_env:
                summary = f"The provider {self.route.provider} refused the key in {key_env}"
            case ModelFailureKind.AUTH:
                summary = f"The provider {self.route.provider} requires a key, and has no key_env in the settings"
            case ModelFailureKind.MODEL_UNUSABLE:
                summary = f"The model {self.route.name} is unknown or not allowed"
            case _:
                summary = f"{self.route.name} failed ({error.failure.replace('_', ' ')})"
        return ModelError(error.failure, f"{summary}: {error}", error.retry_after)


def _is_image_rejection(error: ModelError) -> bool:
    """Return whether `error` suggests that the model does not accept images."""
    # llama.cpp returns 500 for an image that it cannot read, and OpenRouter returns 404.
    failures = (ModelFailureKind.BAD_REQUEST, ModelFailureKind.SERVER, ModelFailureKind.MODEL_UNUSABLE)
    return error.failure in failures and "image" in str(error).lower()
