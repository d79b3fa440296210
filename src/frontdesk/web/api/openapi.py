"""Serves the OpenAPI document, which needs a token like every other route."""

from typing import Any

from fastapi import Request

from frontdesk.web.api.common import create_router

routes = create_router("OpenAPI")


@routes.get("/openapi.json", include_in_schema=False)
async def get_openapi_document(request: Request) -> dict[str, Any]:
    document: dict[str, Any] = request.app.openapi()
    return document
