"""The desk-wide pages: Home, Tickets, Intake, Models, Nodes and the API reference."""

from itertools import chain
from typing import Literal

from fastapi import APIRouter, Request, Response

from frontdesk.app.routing import Routing
from frontdesk.app.service.desk import Desk
from frontdesk.app.settings.allowlist import get_allow_action
from frontdesk.app.views import dashboard
from frontdesk.core.errors import FrontdeskError, NotFoundError, UsageError
from frontdesk.core.nodes import Node
from frontdesk.core.triggers import MANUALLY_ACCEPTABLE_STATES, TriggerState
from frontdesk.web.auth import SIGN_IN_DEPENDENCIES, DeskDependency, TokenOwnerDependency
from frontdesk.web.pages import charts
from frontdesk.web.parameters import BeforeIdQuery, TextQuery, TicketSearchDependency
from frontdesk.web.rendering import render_template
lazy from frontdesk.app.cluster.node_admin import list_nodes

routes = APIRouter(include_in_schema=False, dependencies=SIGN_IN_DEPENDENCIES)
_PAGE_SIZE = 50
_INTAKE_TABS = frozendict(
    {
        "": (),
        "would_accept": (TriggerState.OBSERVED,),
        "held": dashboard.HELD_STATES,
        "accepted": (TriggerState.ACCEPTED,),
        "dropped": (TriggerState.DROPPED,),
    }
)


@routes.get("/")
async def show_home(request: Request, desk: DeskDependency, token_owner: TokenOwnerDependency) -> Response:
    """Render the items that need a person, the open Tickets and today's cost."""
    overview = await dashboard.load_desk_overview(desk.runtime, token_owner.name)
    return await render_template(
        request,
        "home.html",
        overview=overview,
        stale_ids=await dashboard.load_stale_ticket_ids(desk.runtime, chain(overview.ended, *overview.open.values())),
        settings=desk.runtime.settings,
        repos=list_repository_names(desk),
    )


@routes.get("/tickets")
async def show_tickets(request: Request, desk: DeskDependency, search: TicketSearchDependency) -> Response:
    """Render one page of the Tickets that match `search`."""
    matches = await dashboard.search_tickets(desk.runtime, search, _PAGE_SIZE + 1)
    return await render_template(
        request,
        "tickets.html",
        tickets=matches[:_PAGE_SIZE],
        stale_ids=await dashboard.load_stale_ticket_ids(desk.runtime, matches),
        has_more=len(matches) > _PAGE_SIZE,
        filters={name: request.query_params.get(name, "") for name in ("q", "stage", "repo", "source", "mine")},
        repos=list_repository_names(desk),
        sources=sorted(desk.sources),
    )


@routes.get("/intake")
async def show_intake(
    request: Request, desk: DeskDependency, show: TextQuery = "", source: TextQuery = "", before: BeforeIdQuery = None
) -> Response:
    """Render one page of Triggers from `source`. `show` is a key of `_INTAKE_TABS`."""
    records = await dashboard.search_triggers(desk.runtime, _INTAKE_TABS.get(show, ()), source, before, _PAGE_SIZE + 1)
    return await render_template(
        request,
        "intake.html",
        records=records[:_PAGE_SIZE],
        has_more=len(records) > _PAGE_SIZE,
        tabs=_INTAKE_TABS,
        show=show,
        source=source,
        sources=sorted(desk.sources),
        repos=list_repository_names(desk),
        allow_actions={row.id: get_allow_action(desk.runtime.settings, row) for row in records},
        acceptable_states=MANUALLY_ACCEPTABLE_STATES,
    )


@routes.get("/intake/outbox")
async def show_outbox(request: Request, desk: DeskDependency) -> Response:
    """Render the undelivered Outbox rows."""
    rows = await dashboard.load_undelivered_rows(desk.runtime, _PAGE_SIZE)
    return await render_template(request, "outbox.html", rows=rows, tabs=_INTAKE_TABS, show="outbox", source="")


@routes.get("/models")
async def show_models(request: Request, desk: DeskDependency, days: Literal["7", "14", "30", "90"] = "14") -> Response:
    """Render the pools, the ranking and the usage of the last `days` days."""
    runtime = desk.runtime
    pools, ranking, error_message = {}, None, ""
    try:
        pools, ranking = await runtime.models.get_pool_statuses(), await Routing(runtime).ranking()
    except UsageError as error:
        error_message = str(error)
    usage = charts.build_usage_summary(await dashboard.load_usage_history(runtime, int(days)))
    strategy = runtime.settings.routing.strategy
    return await render_template(
        request,
        "models.html",
        pools=pools,
        ranking=ranking,
        error_message=error_message,
        usage=usage,
        days=days,
        strategy=strategy,
    )


@routes.get("/docs")
async def show_api_reference(request: Request) -> Response:
    api = request.app.openapi()
    tags = dict.fromkeys(operation["tags"][0] for methods in api["paths"].values() for operation in methods.values())
    return await render_template(request, "api.html", api=api, tags=tags, base_url=str(request.base_url))


def list_repository_names(desk: Desk) -> list[str]:
    return sorted(desk.get_engine_context().repositories_by_name)


@routes.get("/nodes")
async def show_nodes(request: Request, desk: DeskDependency) -> Response:
    """Render the cluster's nodes, or respond 404 without a cluster."""
    if not desk.runtime.cluster.temporal:
        raise NotFoundError("This desk runs on one machine, so it has no nodes.")
    cluster_nodes: list[Node] = []
    error_message = ""
    try:
        cluster_nodes = await list_nodes(desk.runtime)
    except FrontdeskError as error:
        error_message = str(error)
    return await render_template(
        request,
        "nodes.html",
        nodes=cluster_nodes,
        error_message=error_message,
        max_workers=desk.runtime.settings.workers,
    )
