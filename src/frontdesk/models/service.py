"""The `ModelService` implementation: selects an explicit Route, else the role's pool, else the best score."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from frontdesk.core.errors import UsageError
from frontdesk.core.findings import Finding
from frontdesk.core.model_messages import ToolSpec
from frontdesk.core.ports.models import ModelSession, ModelSessionSpec, PoolState
from frontdesk.core.roles import JOB_KIND_BY_ROLE
from frontdesk.core.routes import Role, Route
from frontdesk.core.settings import Settings
from frontdesk.core.stored_secrets import describe_missing_variable
from frontdesk.core.usage import FeedbackTally
from frontdesk.models.catalog import Catalog
from frontdesk.models.client import ModelClient, UsageAccount
from frontdesk.models.daily_cap import DailyCap, TicketlessMeter
from frontdesk.models.plugins import ModelPlugins
from frontdesk.models.pools import LocalPoolState
from frontdesk.models.probe import DEFAULT_TOOLS, RouteProbe
from frontdesk.models.session import RoutedSession, RouteSelection
from frontdesk.store import feedback
from frontdesk.store.database import Store
from frontdesk.store.key_value import DatabaseKeyValueStore, Scope

_ROLES: tuple[Role, ...] = get_args(Role)


class PoolRouteStatus(Struct, frozen=True):
    """The number of running jobs and the cooldown of one Route in a pool."""

    route: str
    running: int
    cooling: float
    """The remaining cooldown, in seconds."""


class _UsableRoutes(NamedTuple):
    routes: tuple[Route, ...]
    warnings: tuple[str, ...]
    """The reason why each of the other Routes is unusable."""


class RoutedModelService:
    """Opens model sessions on the Routes that the current settings select."""

    def __init__(self, get_settings: Callable[[], Settings], store: Store, pool_state: PoolState | None = None) -> None:
        self._get_settings = get_settings
        self._store = store
        self._pool_state = pool_state or LocalPoolState()
        self._daily_cap = DailyCap(store)
        self._client = ModelClient(self._pool_state, self._daily_cap, DatabaseKeyValueStore(store, Scope.LISTED_PRICES))

    async def close(self) -> None:
        await self._client.close()

    async def check_daily_cap(self) -> None:
        """Raise `BudgetExceededError` if today's cost has reached `budget.max_daily_cost`."""
        await self._daily_cap.check_limit(self._get_settings().budget.max_daily_cost)

    @cached_property
    def plugins(self) -> ModelPlugins:
        return ModelPlugins.from_entry_points()

    def get_catalog(self) -> Catalog:
        return Catalog(self._get_settings(), self.plugins)

    def get_escalation_chain(self) -> tuple[Route, ...]:
        """Return the usable Routes of the escalation chain."""
        # A level without a key is omitted, so that it cannot end a Ticket that a later level could prove.
        catalog = self.get_catalog()
        return tuple(route for route in catalog.get_escalation_chain() if not _describe_unusable_route(route, catalog))

    def resolve_route(self, text: str) -> Route:
        """Parse `text` as a Route. Raise `UsageError` if it is invalid or unusable."""
        catalog = self.get_catalog()
        return _filter_usable_routes([catalog.resolve_route(text)], catalog).routes[0]

    def get_default_route(self, role: Role = "patch") -> Route:
        """Return the Route that a job with `role` would start on at an idle desk."""
        catalog = self.get_catalog()
        # Validate the escalation chain now, and not after the first level has been paid for.
        catalog.get_escalation_chain()
        if pool := catalog.get_pool(role):
            return _filter_usable_routes(pool, catalog).routes[0]
        return _rank_routes(catalog, JOB_KIND_BY_ROLE[role], self._store.read_blocking(feedback.get_tallies))[0]

    @asynccontextmanager
    async def open_session(self, spec: ModelSessionSpec) -> AsyncIterator[ModelSession]:
        """Open a session for `spec`, and release its pool slot on exit."""
        # Dispatched jobs have a role of their own in the usage records, so that they do not count as a Ticket's cost.
        role, kind = ("dispatch", spec.kind) if spec.kind else (spec.role, JOB_KIND_BY_ROLE[spec.role])
        account = UsageAccount(spec.meter or TicketlessMeter(self._store, spec.task), role, kind)
        selection = replace(
            await self._select_routes(spec, kind), max_tokens=spec.max_tokens, is_interactive=spec.is_interactive
        )
        session = RoutedSession(selection, account, self.get_catalog, self._pool_state, self._client)
        try:
            await session.start(_get_start_reason(spec))
            yield session
        finally:
            await session.release_route()

    async def get_pool_statuses(self) -> dict[str, list[PoolRouteStatus]]:
        """Return the status of each Route, by role and for `escalate`."""
        catalog = self.get_catalog()
        running = await self._pool_state.get_running_counts()
        cooldowns = await self._pool_state.get_cooldowns()
        pools = {role: catalog.get_pool(role) for role in _ROLES} | {"escalate": catalog.get_escalation_chain()}
        return {
            name: [
                PoolRouteStatus(str(route), running.get(route, 0), cooldowns.get(route.name, 0.0)) for route in routes
            ]
            for name, routes in pools.items()
        }

    async def probe_routes(self, tools: tuple[ToolSpec, ...] = DEFAULT_TOOLS) -> list[Finding]:
        """Run a miniature Ticket on each Route in use, and return a Finding for each. `tools` must include `read`."""
        try:
            catalog = self.get_catalog()
            default_routes = [] if catalog.get_pool("patch") else [self.get_default_route()]
            routes = [*default_routes, *catalog.list_routes()]
        except UsageError as error:
            return [Finding("Models", False, str(error), "Set a model key, or fix [providers] and [roles].")]
        probes = (self._probe_route(route, catalog, tools) for route in dict.fromkeys(routes))
        return list(await asyncio.gather(*probes))

    async def _probe_route(self, route: Route, catalog: Catalog, tools: tuple[ToolSpec, ...]) -> Finding:
        if reason := _describe_unusable_route(route, catalog):
            return Finding(f"Model {route}", False, reason, "Fix that, or remove the Route from [roles].")
        return await RouteProbe(route, catalog, self._client, TicketlessMeter(self._store), tools).run()

    async def _select_routes(self, spec: ModelSessionSpec, kind: str) -> RouteSelection:
        """Select the Routes that the session for `spec` may use. Raise `UsageError` if there are none."""
        catalog = self.get_catalog()
        if spec.explicit_route and not spec.kind:
            chain = self.get_escalation_chain() if spec.is_escalated else ()
            # An escalation level fails over to the higher levels. A model that a person named has no fallback.
            route = spec.explicit_route
            routes = chain[chain.index(route) :] if route in chain else (route,)
            return RouteSelection(_filter_usable_routes(routes, catalog).routes)
        pool = () if spec.kind else catalog.get_pool(spec.role)
        routes, warnings = _filter_usable_routes(pool, catalog) if pool else ((), ())
        routes = routes or _rank_routes(catalog, kind, await self._store.read(feedback.get_tallies))
        needs_pool_slot = pool and not spec.is_team_member
        return RouteSelection(
            routes, spec.role if needs_pool_slot else None, spec.previous_route or spec.explicit_route, warnings
        )


def _get_start_reason(spec: ModelSessionSpec) -> Literal["first", "resumed", "escalated"]:
    if spec.is_escalated:
        return "escalated"
    return "resumed" if spec.previous_route else "first"


def _rank_routes(catalog: Catalog, kind: str, tallies: Mapping[tuple[str, str], FeedbackTally]) -> tuple[Route, ...]:
    return tuple(Route.parse(score.model) for score in catalog.rank_models(kind, tallies))


def _describe_unusable_route(route: Route, catalog: Catalog) -> str | None:
    """Return the reason why `route` cannot be used, or None if it can."""
    if variable := catalog.find_missing_variable(route.provider):
        return f"{route.name} cannot be used: {describe_missing_variable(variable)}."
    return None if catalog.get_entry(route).available else f"{route.name} cannot be used: it is marked as unavailable."


def _filter_usable_routes(routes: Sequence[Route], catalog: Catalog) -> _UsableRoutes:
    """Return the usable `routes` and a warning for each of the others. Raise `UsageError` if none is usable."""
    reasons = {route: reason for route in routes if (reason := _describe_unusable_route(route, catalog))}
    if usable_routes := tuple(route for route in routes if route not in reasons):
        return _UsableRoutes(usable_routes, tuple(reasons.values()))
    raise UsageError(reasons[routes[0]])
