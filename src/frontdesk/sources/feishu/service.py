"""The chat `Service` implementation for Feishu."""

import json
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from async_lru import alru_cache
from msgspec import Struct

from frontdesk.core.acts import Parcel, Refused, Reply
from frontdesk.core.errors import UsageError
from frontdesk.core.i18n import LocalizedTemplate, detect_language
from frontdesk.core.stored_secrets import get_variable
from frontdesk.core.triggers import Person
from frontdesk.sources.chat.credentials import read_credential
from frontdesk.sources.chat.posts import File, NotPermitted, Place, Post
from frontdesk.sources.feishu.api import FeishuApi, FeishuApiError
from frontdesk.sources.feishu.connection import FeishuConnection
from frontdesk.sources.feishu.messages import escape_mentions, parse_event_post, parse_history_post
from frontdesk.sources.feishu.settings import FeishuSettings
from frontdesk.sources.http import download_file
from frontdesk.sources.payloads import shaped

# Feishu deduplicates messages by `uuid` for an hour.
_UUID_TTL_SECONDS = 50 * 60
_CONTENT_FILTER_CODES = {230022, 230028}
# The bot is not in the chat, or the message is too long or filtered. Another reply target would fail too.
_TARGET_INDEPENDENT_ERROR_CODES = {230002, 230025, *_CONTENT_FILTER_CODES}
_FILTERED_NOTICE = LocalizedTemplate(
    "Feishu's content filter blocked a reply. It is in the desk's dashboard.",
    "飞书的内容审核拦下了一条回复，请到控制台查看。",
)


class Header(Struct):
    event_type: str = ""
    token: str = ""


class Envelope(Struct):
    header: Header | None = None
    event: Any = None


class FeishuService:
    """Implements `Service` with Feishu's API. The groups that `allow` can list are group chats."""

    text_limit = 8_000

    def __init__(self, settings: FeishuSettings) -> None:
        self.identity = settings.identity
        self.api = FeishuApi(settings)
        self._settings = settings
        self._get_member_names = alru_cache(maxsize=None, ttl=60)(self._fetch_member_names)

    def read_event(self, payload: Any) -> Post | None:
        envelope = shaped(payload, Envelope)
        if envelope.header is None or envelope.header.event_type != "im.message.receive_v1":
            return None
        return parse_event_post(envelope.event, self._own_ids)

    def event_id(self, post: Post) -> str:
        return post.id

    async def identify(self) -> Person:
        bot = (await self.api.call_api("GET", "bot/v3/info")).get("bot") or {}
        if not bot.get("open_id"):
            raise NotPermitted("The Feishu app has no bot. Add that feature and publish a version.")
        return Person(bot["open_id"], bot.get("app_name", ""))

    async def connect(self, take: Callable[[Any], Awaitable[None]], opened: Callable[[], None]) -> None:
        app_id, app_secret = read_credential(self._settings.app_id_env), read_credential(self._settings.app_secret_env)
        await FeishuConnection(take).run_until_disconnected(self.api.base_url, app_id, app_secret, opened)

    async def chats(self) -> Mapping[str, bool]:
        return dict.fromkeys(await self.groups(), False)

    async def history(self, place: Place, since: float = 0.0) -> Sequence[Post]:
        if not place.root:
            items = await self._list_messages("chat", place.chat, since, start_time=int(max(since, 0)))
            return self._parse_posts(items)
        root_items = (await self._fetch_message(place.root))[:1]
        thread_id = root_items[0].get("thread_id") if root_items else None
        replies = await self._list_messages("thread", thread_id, since) if thread_id else []
        return self._parse_posts([*root_items, *replies])

    async def quoted(self, post: Post) -> Sequence[Post]:
        # In a topic every reply names the first message as its parent, and the Thread's history has that one.
        items = await self._fetch_message(post.parent) if post.parent else []
        if len(items) == 1 and items[0].get("thread_id") and post.parent == post.root:
            items = []
        forwarded_items = (await self._fetch_message(post.id))[1:] if post.forwards else []
        return self._parse_posts([*items, *forwarded_items])

    async def download(self, file: File, limit: int) -> bytes:
        return await download_file(f"{self.api.base_url}/open-apis/{file.url}", await self.api.get_token(), limit)

    async def name_of(self, person: str, chat: str) -> str:
        return (await self._get_member_names(chat)).get(person, "")

    async def is_public(self, chat: str) -> bool:
        return bool(
            (await self.api.call_api("GET", f"im/v1/chats/{quote(chat, safe='')}")).get("chat_type") == "public"
        )

    async def groups(self) -> Mapping[str, str]:
        return {chat["chat_id"]: chat.get("name") or "" async for chat in self.api.iter_items("im/v1/chats")}

    async def members(self, group: str) -> frozenset[str]:
        return frozenset(await self._fetch_member_names(group))

    async def progress(self, place: Place, parcel: Parcel, text: str, filename: str) -> tuple[bool, bool]:
        """Return whether the text and the file were already sent."""
        own_posts: list[Post] = []
        # After the `uuid` has expired, a duplicate can only be detected by its content.
        if time.time() - parcel.queued_at > _UUID_TTL_SECONDS:
            for location in {place, Place(place.chat)}:
                with suppress(NotPermitted, Refused):
                    posts = await self.history(location, parcel.queued_at)
                    own_posts += [post for post in posts if post.own and post.root in (place.root, post.id)]
        is_text_sent = any(
            post.text == escape_mentions(text).strip() and post.at >= int(parcel.queued_at) for post in own_posts
        )
        return is_text_sent, any(file.name == filename for post in own_posts for file in post.files)

    async def say(self, place: Place, parcel: Parcel, text: str) -> str:
        try:
            return await self._send_message(place, parcel, "text", {"text": escape_mentions(text)}, parcel.key)
        except FeishuApiError as error:
            if error.code not in _CONTENT_FILTER_CODES:
                raise
            notice = _FILTERED_NOTICE.render(detect_language(text))
            return await self._send_message(place, parcel, "text", {"text": notice}, f"{parcel.key}-notice")

    async def attach(self, place: Place, parcel: Parcel, filename: str, content: str) -> None:
        key = await self.api.upload_file(filename, content.encode())
        await self._send_message(place, parcel, "file", {"file_key": key}, f"{parcel.key}-file")

    async def react(self, place: Place, message: str) -> None:
        await self.api.call_api(
            "POST", f"{_build_message_path(message)}/reactions", {"reaction_type": {"emoji_type": "OK"}}
        )

    async def close(self) -> None:
        await self.api.close()

    @property
    def _own_ids(self) -> set[str]:
        """The desk's ids: its open id, and its App ID, which identifies it in history."""
        return set(filter(None, (self.identity, get_variable(self._settings.app_id_env))))

    async def _send_message(
        self, location: Place, parcel: Parcel, kind: str, content: dict[str, str], uuid: str
    ) -> str:
        """Send a message and return its id.

        The targets are tried in order: the triggering message, which may have been recalled, the Thread's first
        message, and the chat itself.
        """
        body = {"msg_type": kind, "content": json.dumps(content, ensure_ascii=False), "uuid": uuid}
        parent_id = parcel.act.under if isinstance(parcel.act, Reply) and location.root else ""
        # Some chats and messages do not support topics, hence the last target.
        targets = dict.fromkeys([(parent_id or location.root, True), (location.root, True), (location.root, False)])
        for message_id, in_topic in targets:
            if not message_id:
                continue
            try:
                response = await self.api.call_api(
                    "POST", f"{_build_message_path(message_id)}/reply", body | {"reply_in_thread": in_topic}
                )
                return str(response["message_id"])
            except FeishuApiError as error:
                if error.code in _TARGET_INDEPENDENT_ERROR_CODES:
                    raise
        response = await self.api.call_api(
            "POST", "im/v1/messages", body | {"receive_id": location.chat}, receive_id_type="chat_id"
        )
        return str(response["message_id"])

    async def _fetch_message(self, message_id: str) -> list[Any]:
        """Return the message `message_id`, followed by the messages that it forwards."""
        return list((await self.api.call_api("GET", _build_message_path(message_id))).get("items") or ())

    async def _list_messages(
        self, container_type: str, container_id: str, since: float, **extra_query: int
    ) -> list[Any]:
        """Return the messages of a chat or thread from `since` on, oldest first."""
        query = {"container_id_type": container_type, "container_id": container_id, "sort_type": "ByCreateTimeDesc"}
        items = []
        async for item in self.api.iter_items("im/v1/messages", **query, **extra_query):
            if int(item.get("create_time") or 0) < int(since) * 1000:
                break
            items.append(item)
        return items[::-1]

    def _parse_posts(self, items: Iterable[Any]) -> list[Post]:
        """Convert history `items` to Posts, skipping duplicates and malformed items."""
        posts = {}
        for item in items:
            with suppress(UsageError):
                if post := parse_history_post(item, self._own_ids):
                    posts[post.id] = post
        return list(posts.values())

    async def _fetch_member_names(self, chat: str) -> dict[str, str]:
        """Return the names of the members of `chat`, by open id."""
        members = self.api.iter_items(f"im/v1/chats/{quote(chat, safe='')}/members", member_id_type="open_id")
        return {member["member_id"]: member.get("name") or "" async for member in members}


def _build_message_path(message_id: str) -> str:
    return f"im/v1/messages/{quote(message_id, safe='')}"
