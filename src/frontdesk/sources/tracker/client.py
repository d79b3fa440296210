"""The HTTP client for trackers. It maps failures to `TryLater` and `Refused`, and observes rate limits."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import msgspec

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.errors import UsageError
from frontdesk.core.secrets import secret
from frontdesk.sources.http import SourceHttpClient, read_attachment
from frontdesk.utils.retry import compute_backoff_seconds, parse_retry_after

_TIMEOUT_SECONDS = 60
_DEFAULT_COOLDOWN_SECONDS = 60


class TrackerAccessError(TryLater):
    """The credential is missing or rejected. An operator can fix that, so replies stay queued."""


class TrackerResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def read_credential(variable: str) -> str:
    """Return the secret in the environment variable `variable`. Raise `TrackerAccessError` if it is not set."""
    try:
        return secret(variable)
    except UsageError as error:
        raise TrackerAccessError(str(error)) from None


class TrackerClient(ABC):
    """Sends requests to the tracker `service_name`, and sends none while it is rate-limited."""

    def __init__(self, service_name: str) -> None:
        self.service_name = service_name
        self._http = SourceHttpClient(service_name, _TIMEOUT_SECONDS)
        self._cooldown_deadline = 0.0

    @abstractmethod
    async def get_authorization(self) -> str:
        """Return the value of the Authorization header."""

    async def send_request(
        self, method: str, url: str, *, max_bytes: int | None = None, **options: Any
    ) -> TrackerResponse:
        """Return the response, without following redirects.

        Raises:
            TryLater: The request failed, was rate-limited or had a server error.
            Refused: The response body exceeds `max_bytes`.
        """
        if (cooldown_seconds := self._cooldown_deadline - time.monotonic()) > 0:
            raise TryLater(f"{self.service_name}'s rate limit is exceeded.", cooldown_seconds)
        async with self._http.request(method, url, allow_redirects=False, **options) as response:
            body = await (response.read() if max_bytes is None else read_attachment(response, max_bytes))
        retry_after_seconds = parse_retry_after(response.headers.get("Retry-After"))
        if response.status == 429:
            self.raise_rate_limit(retry_after_seconds)
        if response.status >= 500 or response.status in (408, 409):
            raise TryLater(f"{self.service_name} responded with status {response.status}.", retry_after_seconds)
        return TrackerResponse(response.status, response.headers, body)

    def raise_rate_limit(self, retry_after_seconds: float | None) -> NoReturn:
        """Suspend all requests for `retry_after_seconds`, and raise `TryLater`."""
        cooldown_seconds = compute_backoff_seconds(
            1, _DEFAULT_COOLDOWN_SECONDS if retry_after_seconds is None else retry_after_seconds
        )
        self._cooldown_deadline = time.monotonic() + cooldown_seconds
        raise TryLater(f"{self.service_name}'s rate limit is exceeded.", cooldown_seconds)

    def decode_body[T](self, response: TrackerResponse, body_type: type[T]) -> T:
        """Decode the JSON body of `response`. Raise `TryLater` if it is empty or is not a `body_type`."""
        try:
            return msgspec.json.decode(response.body, type=body_type)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise TryLater(
                f"{self.service_name}'s response with status {response.status} cannot be read: {error}"
            ) from None

    async def download_file(self, url: str, max_bytes: int) -> bytes:
        """Return the content at `url`, which must be on the tracker's own host, since it receives the credential."""
        headers = {"Authorization": await self.get_authorization()}
        response = await self.send_request("GET", url, headers=headers, max_bytes=max_bytes)
        if response.status != 200:
            raise Refused(f"{self.service_name} responded with status {response.status}.")
        return response.body

    async def close(self) -> None:
        await self._http.close()
