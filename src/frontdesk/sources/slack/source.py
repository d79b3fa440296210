"""The Slack Source: webhook verification, and the checks for `frontdesk doctor`."""

import hmac
from collections.abc import Sequence

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import Hook, HookAnswer, HookRefused
from frontdesk.sources.chat.credentials import read_credential, read_webhook_secret
from frontdesk.sources.chat.source import ChatSource, is_recent_timestamp
from frontdesk.sources.payloads import is_same_secret, parse_json_body
from frontdesk.sources.slack.service import SlackService
from frontdesk.sources.slack.settings import SlackSettings

REQUIRED_SCOPES = frozenset(
    {"app_mentions:read", "chat:write", "files:read", "files:write", "reactions:write", "users:read"}
    | {f"{kind}:{permission}" for kind in ("channels", "groups", "im", "mpim") for permission in ("history", "read")}
)


class SlackSource(ChatSource[SlackSettings]):
    """A Source for Slack."""

    Settings = SlackSettings
    service: SlackService

    def make_service(self) -> SlackService:
        return SlackService(self.settings)

    async def receive(self, hook: Hook) -> HookAnswer:
        """Verify and store `hook`, or answer its URL challenge. Raise HookRefused if it is invalid."""
        timestamp = hook.headers.get("x-slack-request-timestamp", "")
        key = read_webhook_secret(self.settings.signing_secret_env)
        if not is_recent_timestamp(timestamp, 300):
            raise HookRefused(401, "The request's timestamp is missing or more than 5 minutes off.")
        expected_signature = hmac.new(key.encode(), f"v0:{timestamp}:".encode() + hook.body, "sha256").hexdigest()
        if not is_same_secret(hook.headers.get("x-slack-signature", ""), f"v0={expected_signature}"):
            raise HookRefused(401, "The signature is missing or wrong.")
        payload = parse_json_body(hook.body)
        if isinstance(payload, dict) and payload.get("type") == "url_verification":
            return HookAnswer(200, {"challenge": payload.get("challenge")})
        return await self.take_webhook(payload)

    async def check_permissions(self) -> Sequence[Finding]:
        subject = f"Source {self.name}"
        findings = []
        try:
            if missing_scopes := REQUIRED_SCOPES - await self.service.get_scopes():
                detail = f"the app lacks {', '.join(sorted(missing_scopes))}"
                findings.append(Finding(subject, False, detail, "Add them under OAuth & Permissions and reinstall."))
            if self.settings.connection == "webhook":
                read_credential(self.settings.signing_secret_env)
            else:
                await self.service.request_socket_url()
        except (TryLater, Refused) as error:
            findings.append(Finding(subject, False, str(error), "See docs/chat.md."))
        return findings
