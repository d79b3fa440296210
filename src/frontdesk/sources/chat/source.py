"""The base class of chat Sources."""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from async_lru import alru_cache

from frontdesk.core.acts import Parcel, Receipt, Refused, Reply, Seen, TryLater
from frontdesk.core.errors import FrontdeskError, UsageError
from frontdesk.core.findings import Finding
from frontdesk.core.ports.sources import HookAnswer, HookRefused, Source, SourceContext
from frontdesk.core.triggers import Thread, Trigger
from frontdesk.sources.chat.backfill import CHECKPOINT_KEY, HistoryBackfill
from frontdesk.sources.chat.enrichment import enrich_trigger
from frontdesk.sources.chat.posts import Place, Post, Service
from frontdesk.sources.chat.settings import ChatSettings
from frontdesk.sources.chat.users import GROUP_PREFIX, UserResolver
from frontdesk.utils.text import format_count, truncate_text

RECONNECT_DELAY_SECONDS = 1
_BACKFILL_RESTART_DELAY_SECONDS = 30
_VISIBILITY_TTL_SECONDS = 60
log = logging.getLogger(__name__)


class ChatSource[S: ChatSettings](Source[S]):
    """A Source on top of a chat `Service`, with ordering, backfill, enrichment and idempotent replies."""

    chat = True
    reacts = True
    cursor_key_pattern = CHECKPOINT_KEY

    def __init__(self, name: str, settings: S, desk: SourceContext) -> None:
        super().__init__(name, settings, desk)
        self.service = self.make_service()
        self._user_resolver = UserResolver(settings, self.service)
        self._backfill = HistoryBackfill(name, desk, self.service, settings.catch_up_hours, self._handle_post)
        self._is_public_chat = alru_cache(maxsize=None, ttl=_VISIBILITY_TTL_SECONDS)(self._fetch_is_public)
        self._ordering_locks = WeakValueDictionary[Place, asyncio.Lock]()

    @abstractmethod
    def make_service(self) -> Service:
        """Create the client of the chat service."""

    @abstractmethod
    async def check_permissions(self) -> Sequence[Finding]:
        """Return the service-specific findings for `frontdesk doctor`."""

    def translate(self, payload: Any, event: str | None = None) -> Sequence[Trigger]:
        post = self.service.read_event(payload)
        return [self._build_trigger(post)] if post else []

    async def listen(self) -> None:
        """Receive events and backfill history until cancelled, reconnecting whenever the socket is lost."""
        # This precedes everything that can fail, so that the first connection backfills the messages sent until then.
        await self._backfill.initialize_checkpoint()
        await self._prepare_to_listen()
        if self.settings.connection == "webhook":
            self._backfill.request_backfill()
            return await self._backfill.run_backfill_loop()
        while True:
            backfill_task = asyncio.create_task(self._run_backfill_with_restart())
            try:
                await self.service.connect(self._handle_event, self._backfill.request_backfill)
            finally:
                backfill_task.cancel()
                await asyncio.wait([backfill_task])
            log.info("The Source %s is reconnecting", self.name)
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)

    async def take_webhook(self, payload: Any) -> HookAnswer:
        """Store the event `payload`, whose signature was verified. Raise HookRefused (503) on a transient failure."""
        try:
            await self._handle_event(payload)
        except TryLater as error:
            raise HookRefused(503, str(error)) from None
        return HookAnswer(200)

    async def enrich(self, trigger: Trigger) -> Trigger:
        post = msgspec.json.decode(trigger.extra["post"], type=Post)
        post = msgspec.structs.replace(post, text=trigger.text, quotes=trigger.quotes)
        is_private = True
        with suppress(TryLater, Refused):
            await self._ensure_identity()
            is_private = post.direct or not await self._is_public_chat(post.chat)
        return await enrich_trigger(
            msgspec.structs.replace(trigger, private=is_private), post, self.service, self._user_resolver
        )

    async def deliver(self, parcel: Parcel) -> Receipt:
        location = Place.of(parcel.thread.key)
        match parcel.act:
            case Reply() as reply:
                return await self._deliver_reply(location, parcel, reply)
            case Seen(message_id):
                # A failed reaction must not delay the replies queued after it.
                with suppress(TryLater, Refused):
                    await self.service.react(location, message_id)
                return Receipt()
        raise Refused(f"A chat Source cannot deliver {type(parcel.act).__name__}.")

    async def groups(self) -> Mapping[str, str]:
        """Return the entries that `allow` can hold for groups, with their names."""
        return {GROUP_PREFIX + group: name for group, name in (await self.service.groups()).items()}

    async def members_among(self, people: Set[str], group: str, url: str) -> Set[str]:
        return people & await self.service.members(group.removeprefix(GROUP_PREFIX))

    async def check(self) -> Sequence[Finding]:
        """Check the credentials, `identity`, `allow` and the service's permissions."""
        subject = f"Source {self.name}"
        try:
            account = await self.service.identify()
        except (TryLater, Refused) as error:
            return [Finding(subject, False, str(error), "See docs/chat.md.")]
        findings = [Finding(subject, True, f"signed in as {account} ({account.id})")]
        if self.settings.identity not in (None, account.id):
            detail = f"identity is {self.settings.identity}, so no mention would be detected"
            findings.append(Finding(subject, False, detail, "Leave identity out."))
        allowed = {
            *self.settings.allow,
            *(entry for chat in self.settings.chats.values() for entry in chat.allow or ()),
        }
        if not allowed:
            findings.append(Finding(subject, False, "allow is empty", "Mention the desk, then run: frontdesk allow"))
        for entry in sorted(entry for entry in allowed if entry.startswith(GROUP_PREFIX)):
            try:
                members = await self.service.members(entry.removeprefix(GROUP_PREFIX))
                findings.append(Finding(subject, True, f"{entry} has {format_count(len(members), 'member')}"))
            except (TryLater, Refused) as error:
                findings.append(Finding(subject, False, f"{entry}: {error}", "Pick one: frontdesk allow --groups"))
        return [*findings, *await self.check_permissions()]

    async def close(self) -> None:
        await self.service.close()

    def _build_trigger(self, post: Post) -> Trigger:
        return Trigger(
            thread=Thread(self.name, str(Place(post.chat, post.root))),
            event_id=self.service.event_id(post),
            sender=post.sender,
            text=post.text,
            addressed=post.mentions_desk or post.direct,
            own=post.own,
            message=post.id,
            channel=post.chat,
            private=True,  # Until `enrich` has looked up the chat.
            quotes=post.quotes,
            extra={"post": msgspec.json.encode(msgspec.structs.replace(post, text="", quotes=())).decode()},
        )

    async def _fetch_is_public(self, chat: str) -> bool:
        return await self.service.is_public(chat)

    async def _prepare_to_listen(self) -> None:
        """Load what the handling of events requires."""
        await self._ensure_identity()

    async def _ensure_identity(self) -> None:
        self.service.identity = self.service.identity or (await self.service.identify()).id

    async def _run_backfill_with_restart(self) -> None:
        """Run the backfill loop, restarting it after any error."""
        while True:
            try:
                return await self._backfill.run_backfill_loop()
            except Exception:
                log.exception("The Source %s failed to backfill its history", self.name)
                await asyncio.sleep(_BACKFILL_RESTART_DELAY_SECONDS)
                self._backfill.request_backfill()

    async def _handle_event(self, payload: Any) -> None:
        """Parse and submit a live event. Skip it if it is malformed, and request a backfill after other errors."""
        try:
            await self._ensure_identity()
            if (post := self.service.read_event(payload)) and not post.own:
                await self._handle_post(post, is_live=True)
        except UsageError as error:
            self._log_skipped_event(error)
        except FrontdeskError:
            self._backfill.request_backfill()
            raise

    async def _handle_post(self, post: Post, *, is_live: bool = False) -> None:
        """Submit `post`. If it `is_live`, first submit the missed messages that precede it in its Thread."""
        async with self._get_ordering_lock(post):
            missed_posts = await self._backfill.list_missed_before(post) if is_live else ()
            for pending_post in (*missed_posts, post):
                try:
                    await self._submit_post(pending_post)
                except UsageError as error:
                    self._log_skipped_event(error)

    def _get_ordering_lock(self, post: Post) -> asyncio.Lock:
        """Return the lock that orders messages within the Thread or direct chat of `post`."""
        # Messages in other Threads do not wait, so they can share a database commit.
        return self._ordering_locks.setdefault(Place(post.chat, "" if post.direct else post.root), asyncio.Lock())

    async def _submit_post(self, post: Post) -> None:
        sender = await self._user_resolver.resolve_groups(post.sender, post.chat)
        if post.mentions_desk or post.direct:
            sender = await self._user_resolver.resolve_name(sender, post.chat)
        if post.direct:
            await self._backfill.record_direct_chat(post.chat)
        await self.desk.submit(self._build_trigger(msgspec.structs.replace(post, sender=sender)))

    def _log_skipped_event(self, error: UsageError) -> None:
        # A redelivery would fail to parse in the same way.
        log.warning("The Source %s skipped an event: %s", self.name, error)

    async def _deliver_reply(self, location: Place, parcel: Parcel, reply: Reply) -> Receipt:
        """Post `reply`, attaching its document and any text over the limit. A retry skips what was already sent."""
        text, document = truncate_text(reply.text, self.service.text_limit), reply.document
        if text != reply.text:
            document = f"{reply.text}\n\n{document}".strip()
        filename_prefix = f"ticket-{parcel.ticket}" if parcel.ticket else "frontdesk"
        filename = f"{filename_prefix}-{parcel.key[:8]}.md"
        is_text_sent = is_file_sent = False
        if parcel.retry:
            await self._ensure_identity()
            is_text_sent, is_file_sent = await self.service.progress(location, parcel, text, filename)
        message_id = "" if is_text_sent else await self.service.say(location, parcel, text)
        if document and not is_file_sent:
            await self.service.attach(location, parcel, filename, document)
        return Receipt(message_id)


def is_recent_timestamp(timestamp: str, tolerance_seconds: float) -> bool:
    """Return whether `timestamp` is a Unix time within `tolerance_seconds` of now."""
    return timestamp.isdecimal() and len(timestamp) < 20 and abs(time.time() - int(timestamp)) <= tolerance_seconds
