"""The HTTP client of the Sources, and downloads of limited size."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

lazy from aiohttp import ClientError, ClientResponse, ClientSession, ClientTimeout, DummyCookieJar

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.errors import UsageError
from frontdesk.sources.attachments import MAX_TOTAL_FILE_BYTES
from frontdesk.utils.redaction import redact
from frontdesk.utils.text import format_single_line
lazy from frontdesk.core.proxies import get_proxy_url

_CONNECT_TIMEOUT_SECONDS = 15


class SourceHttpClient:
    """An HTTP client that imports aiohttp on its first request, so that an unused Source loads quickly."""

    def __init__(self, service: str, timeout_seconds: float) -> None:
        self._service = service
        self._timeout_seconds = timeout_seconds
        self._session: ClientSession | None = None

    def get_session(self) -> ClientSession:
        """Return the shared session, which is created on first use and after `close`."""
        if self._session is None:
            timeout = ClientTimeout(total=self._timeout_seconds, sock_connect=_CONNECT_TIMEOUT_SECONDS)
            self._session = ClientSession(timeout=timeout, cookie_jar=DummyCookieJar())
        return self._session

    @asynccontextmanager
    async def request(self, method: str, url: str, **options: Any) -> AsyncIterator[ClientResponse]:
        """Yield the response, regardless of status. Raise `TryLater` on a connection error or timeout."""
        try:
            async with self.get_session().request(method, url, proxy=get_proxy_url(url), **options) as response:
                yield response
        except (ClientError, TimeoutError, UsageError) as error:
            reason = format_single_line(redact(str(error)), 200) or "the request timed out"
            raise TryLater(f"{self._service} cannot be reached: {reason}") from None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


async def download_file(url: str, token: str, limit: int) -> bytes:
    """Download an attachment with a bearer `token`. Raise `Refused` if it is larger than `limit` bytes."""
    # Neither the Slack SDK nor the Feishu SDK can limit the size of a download.
    http = SourceHttpClient("the service", timeout_seconds=60)
    headers = {"Authorization": f"Bearer {token}"}
    try:
        # Without the permission, Slack redirects to a sign-in page that would be mistaken for the file.
        async with http.request("GET", url, headers=headers, allow_redirects=False) as response:
            if response.status != 200:
                raise Refused(f"the service answered {response.status}")
            return await read_attachment(response, limit)
    finally:
        await http.close()


async def read_attachment(response: ClientResponse, max_bytes: int) -> bytes:
    """Return the body of `response`. Raise `Refused` if it exceeds `max_bytes`, the rest of a message's limit."""
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if max(len(data), response.content_length or 0) > max_bytes:
            raise Refused(f"a message's files may hold {MAX_TOTAL_FILE_BYTES // 2**20} MiB in all")
    return bytes(data)
