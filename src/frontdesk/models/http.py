"""HTTP transport for model requests: proxies, the timeout and server-sent events."""

import asyncio
import io
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress

import aiohttp

from frontdesk.core.errors import UsageError
from frontdesk.core.model_messages import Response
from frontdesk.core.ports.models import RelayedResponse
from frontdesk.core.proxies import get_proxy_url
from frontdesk.core.routes import ModelError, ModelFailureKind
from frontdesk.core.secrets import REDACTED, redact_diagnostic
from frontdesk.models.credentials import RequestHeaderBuilder
from frontdesk.models.idle_timeout import limit_idle_time
from frontdesk.models.wire.base import ResponseParser, WireAdapter
from frontdesk.utils.text import format_single_line

_CONNECT_TIMEOUT_SECONDS = 15
# Each token of a stream comes wrapped in about 300 bytes.
_MAX_RESPONSE_BYTES = 128 * 2**20
_MAX_ERROR_BYTES = 2**16
_MIN_TOKEN_LENGTH = 16
_MIN_STREAMED_BODY_BYTES = 2**20


class ModelHttpClient:
    """Posts model requests over a shared connection pool. Every failure is raised as `ModelError`."""

    def __init__(self) -> None:
        # Proxies are looked up here, once: `trust_env` would do it on a thread for each call, and send ~/.netrc too.
        self._proxies: dict[str, str | None] = {}
        self._connected_urls: set[str] = set()
        self._header_builder = RequestHeaderBuilder()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_SECONDS),
            headers={"User-Agent": "frontdesk", "Content-Type": "application/json"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def send_request(
        self, adapter: WireAdapter, body: bytes, parser: ResponseParser, idle_timeout_seconds: float
    ) -> Response:
        """Post `body` and return the response that `parser` builds."""
        async with self._open_response(adapter, body, parser, {}, idle_timeout_seconds) as http_response:
            return await _read_response(http_response, parser, http_response.content.iter_any())

    async def relay_request(
        self,
        adapter: WireAdapter,
        body: bytes,
        parser: ResponseParser,
        headers: Mapping[str, str],
        idle_timeout_seconds: float,
    ) -> tuple[Response, RelayedResponse]:
        """Post `body` with extra `headers`, and return both the parsed response and its raw bytes."""
        recorded_chunks: list[bytes] = []

        async def record_chunks(http_response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
            async for chunk in http_response.content.iter_any():
                recorded_chunks.append(chunk)
                yield chunk

        async with self._open_response(adapter, body, parser, headers, idle_timeout_seconds) as http_response:
            response = await _read_response(http_response, parser, record_chunks(http_response))
            return response, RelayedResponse(_get_media_type(http_response), b"".join(recorded_chunks))

    async def _send_with_reconnect(
        self, adapter: WireAdapter, body: bytes, parser: ResponseParser, extra_headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        """Post `body`, resending it once if a reused connection turns out to be closed."""
        url = adapter.url
        if url not in self._proxies:
            self._proxies[url] = _resolve_proxy(url)
        headers = await self._header_builder.build_headers(adapter, extra_headers)

        async def post_once() -> aiohttp.ClientResponse:
            # aiohttp writes a large body in chunks only if it is a file object.
            data = body if len(body) < _MIN_STREAMED_BODY_BYTES else io.BytesIO(body)
            proxy = self._proxies[url]
            parser.is_billable = True
            try:
                http_response = await self._session.post(
                    url, data=data, headers=headers, proxy=proxy, allow_redirects=False
                )
            except aiohttp.ClientError, OSError, ValueError:
                # A provider sends a stream's headers before it generates, so a failure before them used no tokens.
                parser.is_billable = False
                raise
            parser.is_billable = http_response.status == 200
            return http_response

        if url in self._connected_urls:
            # A server may close a keep-alive connection just as it is reused, as llama.cpp does. That is not an outage.
            with suppress(aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
                return await post_once()
        http_response = await post_once()
        self._connected_urls.add(url)
        return http_response

    @asynccontextmanager
    async def _open_response(
        self,
        adapter: WireAdapter,
        body: bytes,
        parser: ResponseParser,
        headers: Mapping[str, str],
        idle_timeout_seconds: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the HTTP response, converting timeouts and transport errors to `ModelError`."""
        provider = adapter.provider
        try:
            # One deadline for the whole call, because a provider may keep a stalled stream alive with padding.
            async with (
                asyncio.timeout(provider.timeout),
                await self._send_with_reconnect(adapter, body, parser, headers) as http_response,
            ):
                # A stream that has arrived in full cannot stall, and a JSON body is silent until it is complete.
                if http_response.content.is_eof() or _get_media_type(http_response) == "application/json":
                    yield http_response
                else:
                    async with limit_idle_time(http_response.content, parser, idle_timeout_seconds):
                        yield http_response
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ClientError):
                message = (
                    f"no complete reply within providers.{adapter.route.provider}.timeout ({provider.timeout:g} s)"
                )
                raise ModelError(ModelFailureKind.TIMEOUT, message) from error
            error_message = format_single_line(redact_diagnostic(str(error) or type(error).__name__), 200)
            raise ModelError(ModelFailureKind.TRANSPORT, error_message) from error


def _get_media_type(http_response: aiohttp.ClientResponse) -> str:
    # `content_type` loads an e-mail parser, which costs each run 10 ms and 1 MB.
    return http_response.headers.get("Content-Type", "application/octet-stream").partition(";")[0].strip().lower()


async def _read_response(
    http_response: aiohttp.ClientResponse, parser: ResponseParser, chunks: AsyncIterator[bytes]
) -> Response:
    """Feed `chunks` to `parser` and return the response. Raise `ModelError` if it is an error or incomplete."""
    if http_response.status != 200:
        body = await _read_body_prefix(http_response, _MAX_ERROR_BYTES)
        # Access tokens are not registered as secrets, because each renewal would slow down all later redaction.
        token = http_response.request_info.headers.get("Authorization", "").removeprefix("Bearer ")
        if len(token) >= _MIN_TOKEN_LENGTH:
            body = body.replace(token.encode(), REDACTED.encode())
        raise parser.parse_http_error(http_response.status, http_response.headers, body)
    is_stream = _get_media_type(http_response) != "application/json"
    chunks = _measure_unparsed(chunks, parser, is_stream=is_stream)
    try:
        if not is_stream:
            parser.parse_body(b"".join([chunk async for chunk in _limit_size(chunks)]))
        else:
            parser.has_end_marker = await read_sse_events(chunks, parser.parse_event)
        response = parser.build_response()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(ModelFailureKind.TRANSPORT, f"the reply is malformed: {error}") from error
    if response is None:
        raise ModelError(
            ModelFailureKind.TRANSPORT, f"the reply ({_get_media_type(http_response)}) ended before its final event"
        )
    return response


async def _measure_unparsed(
    chunks: AsyncIterator[bytes], parser: ResponseParser, *, is_stream: bool
) -> AsyncIterator[bytes]:
    """Yield `chunks`, keeping `parser.unparsed_bytes` up to date in case the transfer is interrupted."""
    async for chunk in chunks:
        _, newline, remainder = chunk.rpartition(b"\n") if is_stream else (b"", b"", chunk)
        parser.unparsed_bytes = len(remainder) + (0 if newline else parser.unparsed_bytes)
        yield chunk
    if not is_stream:
        parser.unparsed_bytes = 0


async def _limit_size(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield `chunks`, raising `ValueError` once they exceed `_MAX_RESPONSE_BYTES`."""
    total_bytes = 0
    async for chunk in chunks:
        total_bytes += len(chunk)
        if total_bytes > _MAX_RESPONSE_BYTES:
            raise ValueError(f"it is larger than {_MAX_RESPONSE_BYTES // 2**20} MiB")
        yield chunk


async def read_sse_events(chunks: AsyncIterator[bytes], on_event: Callable[[bytes], None]) -> bool:
    """Call `on_event` with the data of each server-sent event in `chunks`. Return whether one was `[DONE]`."""
    has_end_marker = False
    partial_line: list[bytes] = []
    data_lines: list[bytes] = []
    async for chunk in _limit_size(chunks):
        *lines, remainder = chunk.split(b"\n")
        if lines and partial_line:
            lines[0] = b"".join([*partial_line, lines[0]])
            partial_line = []
        if remainder:
            partial_line.append(remainder)
        for line in lines:
            if line.startswith(b"data:"):
                data_lines.append(line[5:])
            elif data_lines and line in (b"", b"\r"):
                has_end_marker |= _flush_event(data_lines, on_event)
            elif line.startswith(b"error:"):
                # Older versions of llama.cpp name the field "error" instead of "data".
                on_event(b'{"error":' + line[6:] + b"}")
    if (last_line := b"".join(partial_line)).startswith(b"data:"):
        data_lines.append(last_line[5:])
    return _flush_event(data_lines, on_event) or has_end_marker


def _flush_event(data_lines: list[bytes], on_event: Callable[[bytes], None]) -> bool:
    """Pass the buffered `data_lines` to `on_event` as one event and clear the buffer. Return True for `[DONE]`."""
    event = b"\n".join(data_lines).strip()
    data_lines.clear()
    if event == b"[DONE]":
        return True
    if event:
        on_event(event)
    return False


async def _read_body_prefix(http_response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """Return at most `max_bytes` of the body of `http_response`."""
    try:
        return await http_response.content.readexactly(max_bytes)
    except asyncio.IncompleteReadError as error:
        return error.partial


def _resolve_proxy(url: str) -> str | None:
    try:
        return get_proxy_url(url)
    except UsageError as error:
        raise ModelError(ModelFailureKind.BAD_REQUEST, str(error)) from None
