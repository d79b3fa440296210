"""The API routes for pools and usage."""

from typing import Annotated

import msgspec
from fastapi import Query

from frontdesk.app.views import dashboard
from frontdesk.web.api import schemas
from frontdesk.web.api.common import create_router
from frontdesk.web.auth import DeskDependency

routes = create_router("Models")


@routes.get("/pools", operation_id="show_the_pools_api_pools_get", summary="Show The Pools")
async def list_pools(desk: DeskDependency) -> dict[str, list[schemas.PoolPlace]]:
    """Return the status of each pool's Routes, keyed by role."""
    pools: dict[str, list[schemas.PoolPlace]] = msgspec.to_builtins(await desk.runtime.models.get_pool_statuses())
    return pools


@routes.get("/usage", operation_id="show_usage_api_usage_get", summary="Show Usage")
async def list_usage(desk: DeskDependency, days: Annotated[int, Query(ge=1, le=3660)] = 30) -> list[schemas.DayOfUsage]:
    """Return usage totals by day, role and model for the last `days` days."""
    return [
        schemas.DayOfUsage(day=day, role=role, model=total.key, cost=total.cost, **msgspec.structs.asdict(total))
        for day, role, total in await dashboard.load_daily_usage(desk.runtime, days)
    ]
