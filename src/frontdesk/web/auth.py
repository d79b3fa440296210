"""Token authentication, and the sign-in and sign-out routes."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from frontdesk.app.admin import tokens
from frontdesk.app.admin.tokens import TokenOwner
from frontdesk.app.service.desk import Desk
from frontdesk.web.middleware import SAFE_METHODS
from frontdesk.web.rendering import render_template

routes = APIRouter(include_in_schema=False)
_bearer_scheme = HTTPBearer(auto_error=False, description="A token from `frontdesk token add NAME`.")
_COOKIE_MAX_AGE_SECONDS = 30 * 24 * 3600
_INVALID_TOKEN_MESSAGE = "The token is unknown or was revoked."


async def _get_desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


DeskDependency = Annotated[Desk, Depends(_get_desk)]


async def _authenticate_request(
    request: Request,
    desk: DeskDependency,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer_scheme)],
) -> TokenOwner:
    """Return the owner of the bearer token or session cookie, and record both in `request.state`.

    Raises:
        HTTPException: 401 without a valid token, or 403 if a read-only token is used with an unsafe method.
    """
    request.state.token = bearer.credentials if bearer else request.cookies.get(_get_cookie_name(request), "")
    token_owner = await tokens.authenticate_token(desk.runtime, request.state.token)
    if token_owner is None:
        message = (
            _INVALID_TOKEN_MESSAGE
            if request.state.token
            else "A token is required: send 'Authorization: Bearer TOKEN'."
        )
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    if token_owner.read_only and request.method not in SAFE_METHODS:
        raise HTTPException(403, f"The token of {token_owner.name} is read-only.")
    request.state.token_owner = token_owner
    return token_owner


TokenOwnerDependency = Annotated[TokenOwner, Depends(_authenticate_request)]
TOKEN_DEPENDENCIES = [Depends(_authenticate_request)]


async def require_admin(token_owner: TokenOwnerDependency) -> TokenOwner:
    """Return `token_owner`, or raise 403 if the token may not change the settings."""
    if not token_owner.is_admin:
        message = (
            f"Only an admin token can see or change these settings, and the token of {token_owner.name} has the role "
            f"{token_owner.role}. On the desk's machine, `frontdesk token add NAME --admin` creates one."
        )
        raise HTTPException(403, message)
    return token_owner


AdminDependency = Annotated[TokenOwner, Depends(require_admin)]


async def render_sign_in_page(request: Request) -> Response:
    """Respond to an unauthenticated page request: sign in with its `token` parameter, or show the form."""
    query = urlencode([(name, value) for name, value in request.query_params.multi_items() if name != "token"])
    return_path = request.url.path + (f"?{query}" if query else "")
    if token := request.query_params.get("token"):
        return await sign_in(request, await _get_desk(request), token, return_path)
    return await render_template(
        request, "sign_in.html", status_code=200 if request.url.path == "/" else 401, return_path=return_path, error=""
    )


async def _reject_token_in_query(request: Request) -> None:
    """Raise 401 if the URL has a `token` parameter, so that `render_sign_in_page` handles the request."""
    # This applies to a browser that is already signed in too: the redirect removes the token from its address bar.
    if request.query_params.get("token"):
        raise HTTPException(401)


SIGN_IN_DEPENDENCIES = [Depends(_reject_token_in_query), *TOKEN_DEPENDENCIES]


@routes.post("/sign-in")
async def sign_in(
    request: Request,
    desk: DeskDependency,
    token: Annotated[str, Form()] = "",
    return_path: Annotated[str, Form(alias="back")] = "/",
) -> Response:
    """Store `token` in a cookie and redirect to `return_path`, which is confined to this site."""
    # Users paste the whole login URL as often as the token alone.
    token = token.strip().rpartition("token=")[2]
    if not await tokens.authenticate_token(desk.runtime, token):
        return await render_template(
            request, "sign_in.html", status_code=401, return_path=return_path, error=_INVALID_TOKEN_MESSAGE
        )
    response = RedirectResponse("/" + return_path.lstrip("/\\"), 303)
    public_url = (desk.runtime.settings.web.public_url or "").rstrip("/")
    is_secure = request.url.scheme == "https" or public_url == f"https://{request.url.netloc}"
    response.set_cookie(
        _get_cookie_name(request), token, _COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="lax", secure=is_secure
    )
    return response


@routes.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """Delete the session cookie."""
    response = RedirectResponse("/", 303)
    response.delete_cookie(_get_cookie_name(request))
    return response


def _get_cookie_name(request: Request) -> str:
    # Browsers share cookies across ports, and two desks may run on one machine.
    return f"frontdesk_{request.scope['server'][1]}"
