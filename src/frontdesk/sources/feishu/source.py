"""The Feishu Source: webhook verification, and the checks for `frontdesk doctor`."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from typing import Any

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import Hook, HookAnswer, HookRefused
from frontdesk.sources.chat.credentials import read_credential, read_webhook_secret, require_sdk
from frontdesk.sources.chat.posts import Place
from frontdesk.sources.chat.source import ChatSource, is_recent_timestamp
from frontdesk.sources.feishu.sdk import load_sdk
from frontdesk.sources.feishu.service import FeishuService
from frontdesk.sources.feishu.settings import FeishuSettings
from frontdesk.sources.payloads import is_same_secret, parse_json_body
from frontdesk.utils.text import format_count

# Feishu retries for just over 7 hours, and may reuse the signature. A replayed event is deduplicated.
_TIMESTAMP_TOLERANCE_SECONDS = 8 * 3600


class FeishuSource(ChatSource[FeishuSettings]):
    """A Source for Feishu and Lark."""

    Settings = FeishuSettings
    service: FeishuService

    def make_service(self) -> FeishuService:
        return FeishuService(self.settings)

    async def _prepare_to_listen(self) -> None:
        read_credential(self.settings.app_id_env)  # Fail before loading the SDK if there is no credential.
        await asyncio.to_thread(load_sdk)  # Preload, so that the first webhook does not block the event loop.
        await super()._prepare_to_listen()

    async def receive(self, hook: Hook) -> HookAnswer:
        """Decrypt, verify and store `hook`, or answer its URL challenge. Raise HookRefused if it is invalid."""
        key = read_webhook_secret(self.settings.encrypt_key_env)
        token = read_webhook_secret(self.settings.verification_token_env)
        payload = await asyncio.to_thread(_decrypt_payload, hook.body, key)
        # Feishu does not sign its challenge.
        if payload.get("type") == "url_verification" and is_same_secret(str(payload.get("token")), token):
            return HookAnswer(200, {"challenge": payload.get("challenge")})
        timestamp, nonce = (hook.headers.get(f"x-lark-request-{name}", "") for name in ("timestamp", "nonce"))
        expected_signature = hashlib.sha256(f"{timestamp}{nonce}{key}".encode(errors="replace") + hook.body).hexdigest()
        # Do not reveal whether decryption succeeded before this check, or the responses become a padding oracle.
        if not is_same_secret(hook.headers.get("x-lark-signature", ""), expected_signature):
            raise HookRefused(401, "The signature is missing or wrong.")
        if not is_recent_timestamp(timestamp, _TIMESTAMP_TOLERANCE_SECONDS):
            raise HookRefused(401, "The request's timestamp is more than 8 hours off.")
        if not payload:
            raise HookRefused(400, "The body is not an event that was encrypted with the Encrypt Key.")
        header = payload.get("header")
        if not is_same_secret(str((header if isinstance(header, dict) else payload).get("token")), token):
            raise HookRefused(401, "The verification token is wrong.")
        return await self.take_webhook(payload)

    async def check_permissions(self) -> Sequence[Finding]:
        subject = f"Source {self.name}"
        try:
            require_sdk("lark_oapi", "feishu")
            if self.settings.connection == "webhook":
                read_credential(self.settings.encrypt_key_env)
                read_credential(self.settings.verification_token_env)
            chats = await self.service.groups()
            for chat in list(chats)[:1]:
                await self.service.members(chat)
                if self.settings.catch_up_hours or self.settings.watch:
                    await self.service.history(Place(chat), time.time())
        except (TryLater, Refused) as error:
            return [Finding(subject, False, str(error), "docs/chat.md lists the permissions. Publish after a change.")]
        return [Finding(subject, True, f"the bot is in {format_count(len(chats), 'group')}")]


def _decrypt_payload(body: bytes, key: str) -> dict[str, Any]:
    """Return the JSON object that is encrypted in `body`, or an empty dict if decryption fails."""
    try:
        cipher = load_sdk().core.utils.AESCipher(key)
        plaintext = cipher.decrypt_str(parse_json_body(body)["encrypt"])
        payload = parse_json_body(plaintext.encode())
    except HookRefused, LookupError, TypeError, ValueError:
        return {}
    except TryLater as error:
        raise HookRefused(503, str(error)) from None
    return payload if isinstance(payload, dict) else {}
