"""Exception handlers: an HTML page for browser navigation, and `{"error": message}` for other requests."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import asdict
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from frontdesk.app.settings.form_errors import ConfirmationRequiredError, EditConflictError, FormValidationError
from frontdesk.core.errors import (
    FrontdeskError,
    InfrastructureError,
    InvalidTransitionError,
    NotFoundError,
    StoreUnavailableError,
    UsageError,
)
from frontdesk.core.ports.sources import HookRefused
from frontdesk.core.secrets import redact_structure
from frontdesk.utils.redaction import redact
from frontdesk.web.auth import render_sign_in_page
from frontdesk.web.rendering import render_template

_JSON_PATH_PREFIXES = ("/api/", "/hooks/", "/metrics", "/events", "/healthz")
# The first matching type applies, so subclasses come first.
_STATUS_CODES: Mapping[type[FrontdeskError], int] = frozendict(
    {
        NotFoundError: 404,
        InvalidTransitionError: 409,
        UsageError: 400,
        StoreUnavailableError: 503,
        InfrastructureError: 424,
        FrontdeskError: 409,
    }
)


def _sanitize_message(message: str) -> str:
    return redact(message).encode(errors="replace").decode()


async def _build_error_response(
    request: Request, status_code: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return the redacted `message` as JSON or as a page. A page request with status 401 gets the sign-in page."""
    message = _sanitize_message(message)
    if request.method != "GET" or request.url.path.startswith(_JSON_PATH_PREFIXES):
        return JSONResponse({"error": message}, status_code, headers)
    if status_code == 401:
        return await render_sign_in_page(request)
    return await render_template(request, "error.html", status_code=status_code, message=message)


async def _handle_frontdesk_error(request: Request, error: FrontdeskError) -> Response:
    if isinstance(error, HookRefused):
        return await _build_error_response(request, error.status, str(error))
    status_code = next(
        status_code for error_type, status_code in _STATUS_CODES.items() if isinstance(error, error_type)
    )
    return await _build_error_response(request, status_code, str(error))


async def _handle_form_error(request: Request, error: FormValidationError | ConfirmationRequiredError) -> Response:
    """Respond 422 with the invalid fields, or 409 with the conflicting fields or the warnings to confirm."""
    problem: dict[str, Any] = {"error": str(error)}
    if isinstance(error, ConfirmationRequiredError):
        problem |= {"warnings": error.warnings, "confirmation": error.confirmation}
    else:
        problem["fields"] = [asdict(field_error) for field_error in error.errors]
    if isinstance(error, EditConflictError):
        problem["current"] = error.current_values
    status_code = 409 if isinstance(error, ConfirmationRequiredError | EditConflictError) else 422
    return JSONResponse(redact_structure(problem, _sanitize_message), status_code)


async def _handle_http_exception(request: Request, error: HTTPException) -> Response:
    return await _build_error_response(request, error.status_code, error.detail, error.headers)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    """Respond 422, naming up to five invalid fields."""
    messages = []
    for detail in error.errors()[:5]:
        location, *key_path = detail["loc"]
        field_name = ".".join(key for key in key_path if isinstance(key, str)) or location
        messages.append(f"{field_name}: {detail['msg'].removeprefix('Value error, ')}")
    return await _build_error_response(request, 422, "; ".join(messages))


async def _handle_client_disconnect(request: Request, error: ClientDisconnect) -> Response:
    return Response(status_code=400)


EXCEPTION_HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Coroutine[Any, Any, Response]]] = {
    FrontdeskError: _handle_frontdesk_error,
    FormValidationError: _handle_form_error,
    ConfirmationRequiredError: _handle_form_error,
    HTTPException: _handle_http_exception,
    RequestValidationError: _handle_validation_error,
    ClientDisconnect: _handle_client_disconnect,
}
