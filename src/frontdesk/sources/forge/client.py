"""The HTTP client for forge APIs, with serialized requests, ETag caching and rate limit handling."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from copy import replace
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

import msgspec
lazy from aiohttp import ClientResponse

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.errors import UsageError
from frontdesk.sources.http import SourceHttpClient
from frontdesk.sources.payloads import parse_integer_header
from frontdesk.utils.redaction import redact
from frontdesk.utils.retry import parse_retry_after
from frontdesk.utils.text import format_single_line

QueryParameters = Mapping[str, str | int]
_MAX_CACHE_BYTES = 32 * 1024 * 1024
_MAX_PAGES = 1000
_INITIAL_BACKOFF_SECONDS = 60
_MAX_BACKOFF_SECONDS = 3600


class ForgeNotFoundError(Refused):
    """HTTP 404 or 410. A forge also returns these for resources that the token cannot access."""


class ForgeAccessError(TryLater):
    """The token is invalid or lacks a permission. An operator can fix that, so pending deliveries are kept."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class _Page:
    body: bytes
    etag: str = ""
    next_query: str = ""
    """The query string of the next page. The rest of the link is ignored, so the token is sent to no other URL."""


class ForgeClient:
    """Sends one API request at a time, conditionally where possible, and none during a rate limit."""

    def __init__(
        self,
        forge_name: str,
        base_url: str,
        get_token: Callable[[str], Awaitable[str]],
        *,
        headers: Mapping[str, str] | None = None,
        page_size: tuple[str, int] = ("per_page", 100),
        write_interval_seconds: float = 0.0,
    ) -> None:
        """Create a client for the API at `base_url`.

        `get_token` is called with the `repo` of every request. `page_size` is the name and value of the query parameter
        that sets the number of rows per page.
        """
        self.forge_name, self.base_url, self.write_interval_seconds = forge_name, base_url, write_interval_seconds
        self.clock_skew_seconds = 0.0
        """The forge's clock minus the local clock."""
        self.on_unauthorized: Callable[[], None] | None = None
        """Called on HTTP 401, so that a renewable token can be refreshed."""
        self._http = SourceHttpClient(forge_name, timeout_seconds=60)
        self._get_token = get_token
        self._headers = {"User-Agent": "frontdesk", "Accept": "application/json", **(headers or {})}
        self._page_size_parameter, self._page_size = page_size
        self._request_lock = asyncio.Lock()
        self._cache: OrderedDict[str, _Page] = OrderedDict()
        self._cached_bytes = 0
        self._rate_limited_until = self._last_write_at = 0.0
        self._rate_limit_count = 0

    def get_server_time(self) -> float:
        return time.time() + self.clock_skew_seconds

    async def get[T](self, repo: str, path: str, response_type: type[T], query: QueryParameters | None = None) -> T:
        page = await self._fetch_page(repo, "GET", f"{path}?{urlencode(query)}" if query else path)
        return self._decode_page(page, response_type, path)

    async def get_pages[T](
        self, repo: str, path: str, response_type: type[T], query: QueryParameters | None = None
    ) -> list[T]:
        """Return every page of a paginated response, each decoded as `response_type`."""
        return [
            self._decode_page(page, response_type, path) async for _, page in self._iterate_pages(repo, path, query)
        ]

    async def get_all_rows[T](
        self,
        repo: str,
        path: str,
        row_type: type[T],
        query: QueryParameters | None = None,
        *,
        stop_when: Callable[[T], bool] | None = None,
    ) -> list[T]:
        """Return the rows of all pages, stopping after the first page with a row that satisfies `stop_when`."""
        all_rows: list[T] = []
        async for page_path, page in self._iterate_pages(repo, path, query):
            rows = self._decode_rows(page, row_type, path)
            all_rows += rows
            if len(rows) >= self._page_size and not page.next_query:
                # A new row would start a new page without changing this page's ETag, so do not cache this page.
                self._evict_page(self.base_url + page_path)
            if stop_when and any(map(stop_when, rows)):
                break
        return all_rows

    async def get_page_rows[T](
        self, repo: str, path: str, row_type: type[T], query: QueryParameters | None = None
    ) -> list[T]:
        """Return the rows of a single page."""
        return self._decode_rows(
            await self._fetch_page(repo, "GET", f"{path}?{self._encode_page_query(query)}"), row_type, path
        )

    async def send_request[T](self, repo: str, method: str, path: str, body: object, response_type: type[T]) -> T:
        return self._decode_page(await self._fetch_page(repo, method, path, body), response_type, path)

    async def download_tail(self, repo: str, path: str, max_bytes: int) -> bytes:
        """Return the last `max_bytes` of a download of any length."""
        return (await self._fetch_page(repo, "GET", path, tail_bytes=max_bytes)).body

    async def close(self) -> None:
        await self._http.close()

    async def _iterate_pages(
        self, repo: str, path: str, query: QueryParameters | None
    ) -> AsyncIterator[tuple[str, _Page]]:
        """Yield the path, including the query string, and the content of each page."""
        next_query = self._encode_page_query(query)
        for _ in range(_MAX_PAGES):
            page = await self._fetch_page(repo, "GET", page_path := f"{path}?{next_query}")
            yield page_path, page
            if not (next_query := page.next_query):
                return

    def _encode_page_query(self, query: QueryParameters | None) -> str:
        return urlencode({self._page_size_parameter: self._page_size, **(query or {})})

    def _decode_rows[T](self, page: _Page, row_type: type[T], path: str) -> list[T]:
        # Gitea encodes an empty list as null.
        list_type: Any = list[row_type] | None  # type: ignore[valid-type]
        return self._decode_page(page, list_type, path) or []

    def _decode_page[T](self, page: _Page, response_type: type[T], path: str) -> T:
        try:
            return msgspec.json.decode(page.body or b"null", type=response_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{self.forge_name}'s response to {path} cannot be parsed ({error}). Check the `url` setting."
            raise TryLater(message) from None

    async def _fetch_page(self, repo: str, method: str, path: str, body: object = None, tail_bytes: int = 0) -> _Page:
        """Send a request and return the response, or the cached page if it is not modified."""
        try:
            headers = self._headers | {"Authorization": f"Bearer {await self._get_token(repo)}"}
        except UsageError as error:
            raise ForgeAccessError(str(error), 401) from None
        url = path if "://" in path else self.base_url + path
        async with self._request_lock:
            if (remaining_seconds := self._rate_limited_until - time.monotonic()) > 0:
                raise TryLater(
                    f"{self.forge_name}'s rate limit lasts another {remaining_seconds:.0f} s.", remaining_seconds
                )
            cached_page = self._cache.get(url) if method == "GET" else None
            if cached_page:
                headers["If-None-Match"] = cached_page.etag
            if method != "GET":
                await asyncio.sleep(self._last_write_at + self.write_interval_seconds - time.monotonic())
                self._last_write_at = time.monotonic()
            async with self._http.request(method, url, json=body, headers=headers) as response:
                page = await _read_page(response, tail_bytes)
            if cached_page and response.status == 304:
                page = replace(cached_page, next_query=page.next_query or cached_page.next_query)
            self._update_clock_skew(response.headers.get("Date", ""))
            if response.status >= 400:
                raise self._handle_error_response(response, page.body, f"{method} {path.partition('?')[0]}")
            if response.method != method:
                # A redirect changed the method to GET, so the write was not performed.
                raise ForgeAccessError(
                    f"{path} has moved to {response.url.path} on {self.forge_name}. Correct `repos` or `url`.", 301
                )
            self._rate_limit_count = 0
            if method == "GET" and page.etag and not tail_bytes:
                self._cache_page(url, page)
            return page

    def _update_clock_skew(self, date_header: str) -> None:
        with suppress(ValueError):
            skew = parsedate_to_datetime(date_header).timestamp() - time.time()
            # The header has a resolution of one second, so a small difference is ignored.
            self.clock_skew_seconds = skew if abs(skew) > 3 else 0.0

    def _cache_page(self, url: str, page: _Page) -> None:
        self._evict_page(url)
        self._cache[url] = page
        self._cached_bytes += _estimate_page_bytes(page)
        while self._cached_bytes > _MAX_CACHE_BYTES:
            self._evict_page(next(iter(self._cache)))

    def _evict_page(self, url: str) -> None:
        if page := self._cache.pop(url, None):
            self._cached_bytes -= _estimate_page_bytes(page)

    def _handle_error_response(self, response: ClientResponse, body: bytes, request: str) -> Exception:
        """Record any rate limit or rejected token, and return the exception to raise for `response`."""
        status, detail = response.status, _extract_error_message(body)
        message = f"{self.forge_name} answered {status} to {request}: {detail}"
        # GitHub reports its limit on content creation as a validation error.
        may_be_throttled = status in (403, 429) or (status == 422 and "submitted too quickly" in detail)
        if may_be_throttled and (delay_seconds := self._compute_rate_limit_delay(response, detail)) is not None:
            self._rate_limited_until = time.monotonic() + delay_seconds
            return TryLater(message, delay_seconds)
        if status >= 500 or status == 408:
            return TryLater(message, parse_retry_after(response.headers.get("Retry-After")))
        if status == 401 and self.on_unauthorized:
            self.on_unauthorized()
        is_read_only = any(word in detail.lower() for word in ("locked", "archived"))
        if status == 401 or (status == 403 and not is_read_only):
            return ForgeAccessError(message, status)
        return ForgeNotFoundError(message) if status in (404, 410) else Refused(message)

    def _compute_rate_limit_delay(self, response: ClientResponse, detail: str) -> float | None:
        """Return the seconds to wait, or None if `response` does not indicate a rate limit."""

        def parse_header(name: str) -> float | None:
            return parse_integer_header(response.headers.get(f"X-{name}") or response.headers.get(name))

        retry_after = parse_retry_after(response.headers.get("X-Retry-After") or response.headers.get("Retry-After"))
        if retry_after is not None:
            return min(retry_after, _MAX_BACKOFF_SECONDS)
        if parse_header("RateLimit-Remaining") == 0 and (reset_at := parse_header("RateLimit-Reset")):
            return min(max(reset_at - self.get_server_time(), 1), _MAX_BACKOFF_SECONDS)
        if response.status in (422, 429) or "rate limit" in detail.lower():
            self._rate_limit_count += 1
            return float(min(_INITIAL_BACKOFF_SECONDS * 2 ** (self._rate_limit_count - 1), _MAX_BACKOFF_SECONDS))
        return None


def _estimate_page_bytes(page: _Page) -> int:
    return len(page.body) + 1024


async def _read_page(response: ClientResponse, tail_bytes: int) -> _Page:
    """Read the body of `response`. A non-zero `tail_bytes` keeps only that many bytes from its end."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if tail_bytes:
            del body[:-tail_bytes]
    next_link = response.links.get("next")
    query = str(next_link["url"]).partition("?")[2] if next_link else ""
    return _Page(bytes(body), response.headers.get("ETag", ""), query)


def _extract_error_message(body: bytes) -> str:
    """Return the error text in a response `body` as one redacted line."""
    text = body[:2000].decode(errors="replace")
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        fields = msgspec.json.decode(body, type=dict[str, Any])
        keys = ("message", "errors", "error", "error_description")
        text = " ".join(str(fields[key]) for key in keys if fields.get(key))
    return format_single_line(redact(text), 300)
