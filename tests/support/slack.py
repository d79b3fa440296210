"""A fake of Slack's Web API, Socket Mode and Events API."""

import json
import time
from contextlib import suppress
from uuid import uuid4

from aiohttp import web
from slack_sdk.signature import SignatureVerifier

from frontdesk.core.ports.sources import Hook
from frontdesk.sources.slack.source import REQUIRED_SCOPES
from tests.support.chats import FakeChatService, get_page
from tests.support.waiting import async_wait_until


class FakeSlack(FakeChatService):
    type = "slack"
    DESK, ALICE, BOB = "UDESK", "UALICE", "UBOB"
    GROUP, TEAM, DIRECT = "CSHOP", "STEAM", "DALICE"
    EVERYONE = "<!here> <!channel>"

    def __init__(self):
        super().__init__()
        self.environment = {
            "SLACK_BOT_TOKEN": "xoxb-stand-in",
            "SLACK_APP_TOKEN": "xapp-stand-in",
            "SLACK_SIGNING_SECRET": "signing-stand-in",
        }
        self.scopes = set(REQUIRED_SCOPES)
        self.uploads = {}

    @property
    def base_url(self):
        return f"{self.url}/api/"

    def create_message_id(self, timestamp):
        return f"{timestamp:.6f}"

    def build_event(self, message, kind="message"):
        event = self._build_history_item(message) | {"type": kind, "channel": message.chat}
        if kind == "message":
            event["channel_type"] = "im" if message.chat == self.DIRECT else "channel"
        authorizations = [{"user_id": self.DESK, "is_bot": True}]
        return {"type": "event_callback", "event_id": uuid4().hex, "event": event, "authorizations": authorizations}

    def build_webhook(self, payload, *, forged=False, age_seconds=0):
        body, timestamp = json.dumps(payload).encode(), str(int(time.time() - age_seconds))
        verifier = SignatureVerifier("wrong" if forged else self.environment["SLACK_SIGNING_SECRET"])
        signature = verifier.generate_signature(timestamp=timestamp, body=body)
        return Hook({"x-slack-request-timestamp": timestamp, "x-slack-signature": signature}, body)

    def build_challenge(self, value, *, forged=False):
        return self.build_webhook({"type": "url_verification", "challenge": value}, forged=forged)

    async def push_event(self, payload, timeout_seconds=30):
        """Send `payload` over the socket, and return whether it was acknowledged within `timeout_seconds`."""
        await async_wait_until(lambda: self.sockets)
        envelope_id = uuid4().hex
        await self.sockets[-1].send_json({"type": "events_api", "envelope_id": envelope_id, "payload": payload})
        with suppress(TimeoutError):
            return await async_wait_until(lambda: self.acks.get(envelope_id), timeout_seconds)
        return False

    async def send_greeting(self, socket):
        await socket.send_json({"type": "hello"})

    def handle_frame(self, data):
        self.acks[json.loads(data)["envelope_id"]] = True

    def fail_endpoint(self, endpoint, *, is_transient=False):
        """Make `endpoint` fail with a missing scope or, with `is_transient`, a rate limit."""
        methods = {"history": "conversations.history", "members": "usergroups.users.list", "react": "reactions.add"}
        methods["thread"] = "conversations.replies"
        self.failures[methods[endpoint]] = "ratelimited" if is_transient else "missing_scope"

    async def handle_request(self, request):
        kind, _, name = request.match_info["path"].partition("/")
        if kind == "upload":
            self.uploads[name] = await request.read()
            return web.Response(text="OK")
        token = self.environment["SLACK_APP_TOKEN" if name == "apps.connections.open" else "SLACK_BOT_TOKEN"]
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if kind == "files":
            message, _, filename = name.partition("/")
            return web.Response(body=self.find_message(message).files[filename])
        self.calls.append(name)
        arguments = await request.json() if request.content_type == "application/json" else await request.post()
        fault = self.next_send_fault if name == "chat.postMessage" else None
        self.next_send_fault = None if fault else self.next_send_fault
        if fault == "busy":
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "3"})
        if fault == "broken":
            return web.Response(status=502, text="<html>Bad gateway</html>")
        error = "is_archived" if fault == "gone" else self.failures.get(name)
        if error:
            return web.json_response({"ok": False, "error": error})
        result = self._handle_api_call(name, {**request.query, **arguments})
        if fault == "answer_lost":
            request.transport.abort()
        return web.json_response({"ok": True} | result, headers={"x-oauth-scopes": ",".join(self.scopes)})

    def _handle_api_call(self, method, arguments):
        match method:
            case "auth.test":
                return {"user_id": self.DESK, "user": "frontdesk"}
            case "apps.connections.open":
                return {"url": f"{self.url.replace('http', 'ws')}/socket"}
            case "chat.postMessage":
                return {
                    "ts": self._post_message(
                        arguments["text"], arguments["channel"], arguments, metadata=arguments["metadata"]
                    ).id
                }
            case "conversations.history" | "conversations.replies":
                root, oldest = arguments.get("ts"), float(arguments.get("oldest", 0))
                if oldest <= 0 and arguments.get("oldest", "0") != "0":
                    return {"ok": False, "error": "invalid_ts_oldest"}
                channel_messages = [item for item in self.messages if item.chat == arguments["channel"]]
                matches = [
                    item
                    for item in channel_messages
                    if item.id == root or (item.root == root and item.timestamp > oldest)
                ]
                history_items = [
                    self._build_history_item(item, arguments.get("include_all_metadata")) for item in matches
                ]
                return _build_page("messages", history_items if root else history_items[::-1], arguments)
            case "users.conversations":
                direct = [{"id": self.DIRECT, "is_im": True}] if "im," in arguments["types"] else []
                return _build_page("channels", [{"id": self.GROUP, "name": "shop"}, *direct], arguments)
            case "conversations.info":
                return {"channel": {"is_private": not self.public}}
            case "conversations.members":
                return _build_page("members", self.members[arguments["channel"]], arguments)
            case "usergroups.list":
                return {"usergroups": [{"id": self.TEAM, "handle": "backend"}]}
            case "usergroups.users.list":
                return {"users": self.members[arguments["usergroup"]]}
            case "users.info":
                return {"user": {"real_name": self.names.get(arguments["user"], "")}}
            case "reactions.add":
                self.reactions.append(arguments["timestamp"])
                return {}
            case "files.getUploadURLExternal":
                return {"file_id": arguments["filename"], "upload_url": f"{self.url}/upload/{arguments['filename']}"}
            case "files.completeUploadExternal":
                files = json.loads(arguments["files"])
                self._post_message(
                    "",
                    arguments["channel_id"],
                    arguments,
                    files={item["id"]: self.uploads[item["id"]] for item in files},
                )
                return {"files": files}
        return {"ok": False, "error": "unknown_method"}

    def _post_message(self, text, chat, arguments, **options):
        return self.add_message(
            text, sender=self.DESK, chat=chat, root=arguments.get("thread_ts"), mention=False, **options
        )

    def _build_history_item(self, message, with_metadata=False):
        text = message.text
        if message.sender != self.DESK and text != self.EVERYONE:
            text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        fields = {
            "ts": message.id,
            "user": message.sender,
            "text": f"<@{self.DESK}> {text}" if message.mention else text,
        }
        if message.root:
            fields["thread_ts"] = message.root
        if replies := [item.id for item in self.messages if item.root == message.id]:
            fields |= {"thread_ts": message.id, "latest_reply": max(replies)}
        fields["files"] = [
            {"name": name, "url_private": f"{self.url}/files/{message.id}/{name}"} for name in message.files
        ]
        return fields | {
            key: value for key, value in message.extra_fields.items() if key != "metadata" or with_metadata
        }


def _build_page(key, items, arguments):
    page, cursor = get_page(items, arguments.get("cursor"))
    return {key: page, "response_metadata": {"next_cursor": cursor}}
