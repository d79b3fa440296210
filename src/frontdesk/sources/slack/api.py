"""A client for Slack's Web API that classifies errors as transient or permanent."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

lazy from aiohttp import ClientError
lazy from slack_sdk.errors import SlackApiError, SlackClientError
lazy from slack_sdk.web.async_client import AsyncWebClient

from frontdesk.core.acts import Refused, TryLater
from frontdesk.sources.chat.credentials import read_credential, require_sdk
from frontdesk.sources.chat.posts import NotPermitted
from frontdesk.sources.http import SourceHttpClient
from frontdesk.sources.slack.settings import SlackSettings
from frontdesk.utils.retry import parse_retry_after
from frontdesk.utils.text import format_single_line

_PERMISSION_ERROR_CODES = {
    "invalid_auth",
    "not_authed",
    "missing_scope",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "not_allowed_token_type",
}
_TRANSIENT_ERROR_CODES = {
    "ratelimited",
    "rate_limited",
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
}


class SlackApi:
    """Calls the Web API through the SDK, with one shared HTTP session."""

    def __init__(self, settings: SlackSettings) -> None:
        self._settings = settings
        self._http = SourceHttpClient("Slack", timeout_seconds=30)

    @contextmanager
    def open_client(self, token_env: str | None = None) -> Iterator[AsyncWebClient]:
        """Yield an SDK client with the token in `token_env` (default: the bot token).

        SDK and network errors within the context are converted to TryLater, NotPermitted or Refused.
        """
        require_sdk("slack_sdk", "slack")
        token = read_credential(token_env or self._settings.token_env)
        try:
            # The SDK's retries are disabled: they post twice when only the response was lost.
            yield AsyncWebClient(token, self._settings.base_url, session=self._http.get_session(), retry_handlers=[])
        except SlackApiError as error:
            raise _classify_error(error.response) from None
        except (SlackClientError, ClientError, TimeoutError, ValueError) as error:
            raise TryLater(f"Slack cannot be reached: {format_single_line(str(error), 200) or 'timed out'}") from None

    async def call_api(self, method: str, **arguments: Any) -> Any:
        with self.open_client() as client:
            return await client.api_call(method, data=arguments)

    async def iter_items(self, method: str, key: str, **arguments: Any) -> AsyncIterator[Any]:
        """Yield the items under `key` from every page of `method`."""
        while True:
            response = await self.call_api(method, limit=200, **arguments)
            for item in response.get(key, ()):
                yield item
            arguments["cursor"] = (response.get("response_metadata") or {}).get("next_cursor")
            if not arguments["cursor"]:
                return

    async def close(self) -> None:
        await self._http.close()


def _classify_error(response: Any) -> TryLater | Refused:
    """Return the exception for the error `response`."""
    body = getattr(response, "data", None)
    code = body.get("error") if isinstance(body, dict) else None
    if code in _PERMISSION_ERROR_CODES:
        missing_scope = response.get("needed")
        return NotPermitted(f"Slack answered {code}" + (f": the app needs {missing_scope}." if missing_scope else "."))
    if code is None or code in _TRANSIENT_ERROR_CODES or response.status_code == 429 or response.status_code >= 500:
        return TryLater(
            f"Slack answered {code or 'with an error'}.", parse_retry_after(response.headers.get("Retry-After"))
        )
    return Refused(f"Slack answered {code}.")
