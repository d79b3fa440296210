"""A Source that receives JSON messages over HTTP and posts replies to `reply_url`."""

from collections.abc import Sequence

from pydantic import HttpUrl

from frontdesk.core.acts import Parcel, Receipt, Refused, Reply, TryLater
from frontdesk.core.errors import UsageError
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import Hook, HookAnswer, HookRefused, SourceContext
from frontdesk.core.secrets import secret
from frontdesk.core.settings.sources import SourceSettings
from frontdesk.core.triggers import TextTooLongError
from frontdesk.sources.http import SourceHttpClient
from frontdesk.sources.payloads import is_same_secret, parse_json_body, read_hook_secret
from frontdesk.sources.plain import PlainSource
from frontdesk.utils.retry import parse_retry_after

# Includes 401 and 403: an operator can fix rejected credentials, so the replies stay queued.
_RETRYABLE_STATUSES = {401, 403, 408, 409, 425, 429}


class WebhookSettings(SourceSettings):
    token_env: str
    """The environment variable that holds the bearer token which callers must send."""
    reply_url: HttpUrl | None = None
    """Where replies are posted. Without it they stay in the Ticket's log."""
    reply_token_env: str | None = None
    """The environment variable that holds a bearer token to send with replies."""


class WebhookSource(PlainSource[WebhookSettings]):
    """The Source of type "webhook"."""

    Settings = WebhookSettings

    def __init__(self, name: str, settings: WebhookSettings, desk: SourceContext) -> None:
        super().__init__(name, settings, desk)
        self._http = SourceHttpClient("The reply_url", timeout_seconds=30)

    async def receive(self, hook: Hook) -> HookAnswer:
        scheme, _, token = hook.headers.get("authorization", "").partition(" ")
        expected = read_hook_secret(self.name, self.settings.token_env)
        if scheme.lower() != "bearer" or not is_same_secret(token.strip(), expected):
            raise HookRefused(401, "The bearer token is missing or wrong.")
        try:
            triggers = self.translate(parse_json_body(hook.body))
        except UsageError as error:
            raise HookRefused(413 if isinstance(error, TextTooLongError) else 400, str(error)) from None
        await self.desk.submit(*triggers)
        return HookAnswer(202, {"trigger": f"{self.name}:{triggers[0].event_id}"})

    async def deliver(self, parcel: Parcel) -> Receipt:
        reply = parcel.act
        if not isinstance(reply, Reply):
            raise Refused(f"A webhook cannot deliver an act of type {type(reply).__name__}.")
        if self.settings.reply_url is None:
            return Receipt()
        text = f"{reply.text}\n\n{reply.document}" if reply.document else reply.text
        body = {"thread": parcel.thread.key, "ticket": parcel.ticket, "text": text}
        headers = {"Idempotency-Key": parcel.key}
        if self.settings.reply_token_env:
            try:
                headers["Authorization"] = f"Bearer {secret(self.settings.reply_token_env)}"
            except UsageError as error:
                raise TryLater(f"The reply was not posted: {error}") from None
        url = str(self.settings.reply_url)
        async with self._http.request("POST", url, json=body, headers=headers, allow_redirects=False) as response:
            status, delay_seconds = response.status, parse_retry_after(response.headers.get("Retry-After"))
        if status >= 500 or status in _RETRYABLE_STATUSES:
            raise TryLater(f"The reply_url answered {status}.", delay_seconds)
        if status >= 300:
            raise Refused(f"The reply_url answered {status}.")
        return Receipt()

    async def check(self) -> Sequence[Finding]:
        subject = f"Source {self.name}"
        try:
            for variable in filter(None, (self.settings.token_env, self.settings.reply_token_env)):
                secret(variable)
        except UsageError as error:
            return [Finding(subject, False, str(error), "Set it to a long random value: openssl rand -hex 32")]
        return [Finding(subject, True, f"accepts messages at /hooks/{self.name}")]

    async def close(self) -> None:
        await self._http.close()
