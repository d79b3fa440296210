"""A client for Feishu's HTTP API. The SDK's client is not used because it blocks and opens a connection per call."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import msgspec
lazy from aiohttp import FormData

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.secrets import register_secret
from frontdesk.sources.chat.credentials import read_credential
from frontdesk.sources.chat.posts import NotPermitted
from frontdesk.sources.feishu.settings import FeishuSettings
from frontdesk.sources.http import SourceHttpClient
from frontdesk.sources.payloads import parse_integer_header
from frontdesk.utils.text import format_single_line

_RATE_LIMIT_CODES = {230020, 99991400}
_TOKEN_EXPIRED_CODE = 99991663
_PERMISSION_ERROR_CODES = {230027, 99991672}
_RENEWAL_MARGIN_SECONDS = 600
_JSON_HEADERS = frozendict({"Content-Type": "application/json; charset=utf-8"})


class FeishuApiError(Refused):
    """A permanent API error, with Feishu's error `code`."""

    def __init__(self, error_message: str, code: int) -> None:
        super().__init__(error_message)
        self.code = code


class _TokenExpiredError(NotPermitted):
    """The tenant access token is no longer valid."""


class FeishuApi:
    """Sends authenticated requests, and renews the tenant access token as needed."""

    def __init__(self, settings: FeishuSettings) -> None:
        self._settings = settings
        self.base_url = settings.base_url.rstrip("/")
        self._http = SourceHttpClient("Feishu", timeout_seconds=30)
        self._token = ""
        self._issued_at = self._renewal_time = 0.0
        self._token_lock = asyncio.Lock()

    async def call_api(self, method: str, path: str, body: Any = None, **query: str | int) -> Any:
        """Send `body` as JSON to `path` with the parameters `query`, and return the response's data."""
        return await self._send_authenticated(method, path, _JSON_HEADERS, lambda: {"json": body, "params": query})

    async def iter_items(self, path: str, **query: str | int) -> AsyncIterator[Any]:
        """Yield the items of every page of `path`."""
        while True:
            page = await self.call_api("GET", path, None, page_size=50, **query)
            for item in page.get("items") or ():
                yield item
            if not (page.get("has_more") and page.get("page_token")):
                return
            query["page_token"] = page["page_token"]

    async def upload_file(self, name: str, data: bytes) -> str:
        """Upload `data` as the file `name`, and return its file key."""

        def build_form_options() -> dict[str, Any]:
            fields = FormData({"file_type": "stream", "file_name": name})
            fields.add_field("file", data, filename=name)
            return {"data": fields}

        return str((await self._send_authenticated("POST", "im/v1/files", {}, build_form_options))["file_key"])

    async def get_token(self) -> str:
        """Return the tenant access token, renewing it shortly before it expires."""
        async with self._token_lock:
            # The monotonic clock is unsuitable, because it stops while the machine is suspended.
            if not self._issued_at <= time.time() < self._renewal_time:
                token_response = await self._request_token()
                self._token = register_secret(token_response["tenant_access_token"])
                self._issued_at = time.time()
                self._renewal_time = self._issued_at + token_response["expire"] - _RENEWAL_MARGIN_SECONDS
            return self._token

    async def close(self) -> None:
        await self._http.close()

    async def _request_token(self) -> Any:
        settings = self._settings
        credentials = {
            "app_id": read_credential(settings.app_id_env),
            "app_secret": read_credential(settings.app_secret_env),
        }
        try:
            return await self._send_request(
                "POST", "auth/v3/tenant_access_token/internal", headers=_JSON_HEADERS, json=credentials
            )
        except FeishuApiError as error:
            raise NotPermitted(f"The App ID or the App Secret was refused. {error}") from None

    async def _send_authenticated(
        self, method: str, path: str, headers: Mapping[str, str], build_options: Callable[[], dict[str, Any]]
    ) -> Any:
        """Send a request with the access token, and retry once if the token has expired."""

        async def send_attempt() -> Any:
            request_headers = {**headers, "Authorization": f"Bearer {await self.get_token()}"}
            # The options are rebuilt for each attempt, because a form can be sent only once.
            return await self._send_request(method, path, headers=request_headers, **build_options())

        try:
            return await send_attempt()
        except _TokenExpiredError:
            self._renewal_time = 0.0
            return await send_attempt()

    async def _send_request(self, method: str, path: str, **options: Any) -> Any:
        url = f"{self.base_url}/open-apis/{path}"
        async with self._http.request(method, url, allow_redirects=False, **options) as response:
            return _parse_response(
                response.status,
                await response.read(),
                parse_integer_header(response.headers.get("x-ogw-ratelimit-reset")),
            )


def _parse_response(status: int, content: bytes, retry_after_seconds: float | None) -> Any:
    """Return the data of a response body, or raise TryLater, NotPermitted or FeishuApiError for its error code."""
    try:
        body = msgspec.json.decode(content)
        code = int(body["code"])
    except msgspec.DecodeError, LookupError, TypeError:
        raise TryLater(f"Feishu answered HTTP {status} with no code.", retry_after_seconds) from None
    if code == 0:
        return body.get("data") or body
    error_message = f"Feishu answered {code}: {format_single_line(str(body.get('msg', '')), 300)}"
    if code == _TOKEN_EXPIRED_CODE:
        raise _TokenExpiredError(error_message)
    if code in _PERMISSION_ERROR_CODES:
        raise NotPermitted(error_message)
    # The HTTP status alone is not enough: a rate limit may be reported as 400.
    if code in _RATE_LIMIT_CODES or status == 429 or status >= 500:
        raise TryLater(error_message, retry_after_seconds)
    raise FeishuApiError(error_message, code)
