"""Adds a chat message's thread history and attachments to its Trigger."""

import logging
from collections.abc import Awaitable, Sequence

import msgspec

from frontdesk.core.acts import Refused, TryLater
from frontdesk.core.intent import is_ticket_opening_command
from frontdesk.core.triggers import NOTICE_AUTHOR, Person, Quote, Trigger
from frontdesk.sources.attachments import download_attachments
from frontdesk.sources.chat.posts import Place, Post, Service
from frontdesk.sources.chat.users import UserResolver
from frontdesk.utils.text import truncate_with_notice

MAX_QUOTE_COUNT = 30
MAX_QUOTE_CHARACTERS = 4_000
log = logging.getLogger(__name__)


async def enrich_trigger(trigger: Trigger, post: Post, service: Service, user_resolver: UserResolver) -> Trigger:
    """Return `trigger` with the earlier messages and files that belong to `post`.

    Anything that cannot be fetched is reported in a quote, and does not delay the Trigger.
    """
    earlier_posts: Sequence[Post] = ()
    notices: list[str] = []

    async def fetch_posts(posts: Awaitable[Sequence[Post]]) -> Sequence[Post]:
        try:
            return await posts
        except (TryLater, Refused) as error:
            log.warning("Earlier messages of %s cannot be read: %s", trigger.thread, error)
            notices.append(f"Some earlier messages could not be read: {error}")
            return ()

    if trigger.addressed and post.root != post.id:
        earlier_posts = _select_context_posts(post, await fetch_posts(service.history(Place(post.chat, post.root))))
    quoted_posts = await fetch_posts(service.quoted(post))
    posts_by_id = {
        context_post.id: context_post for context_post in (*earlier_posts, *quoted_posts) if not context_post.own
    }
    context_posts = list(posts_by_id.values())[-MAX_QUOTE_COUNT:]
    if omitted_count := len(posts_by_id) - len(context_posts):
        notices.append(f"The oldest {omitted_count} of {len(posts_by_id)} messages, and their files, were left out.")

    raw_quotes: list[Quote] = []
    for context_post in context_posts:
        raw_quotes += [Quote(context_post.sender, context_post.text), *context_post.quotes]
    quotes = []
    for quote in (*raw_quotes, *post.quotes):
        author = await _resolve_trust(user_resolver, quote.author, post.chat)
        author = await user_resolver.resolve_name(author, post.chat)
        quotes.append(Quote(author, truncate_with_notice(quote.text, MAX_QUOTE_CHARACTERS)))
    attached_files = [file for context_post in (post, *reversed(context_posts)) for file in context_post.files]
    files = await download_attachments(attached_files, service.download, notices)
    quotes += [Quote(NOTICE_AUTHOR, notice) for notice in notices]
    return msgspec.structs.replace(trigger, quotes=tuple(quotes), files=files)


def _select_context_posts(post: Post, thread: Sequence[Post]) -> list[Post]:
    """Return the first message of `thread`, and those since the sender of `post` last addressed the desk."""
    preceding_posts = [
        context_post for context_post in thread if context_post.at <= post.at and context_post.id != post.id
    ]
    if is_ticket_opening_command(post.text):
        return preceding_posts  # A new Ticket has received no earlier message.
    request_times = [
        context_post.at
        for context_post in preceding_posts
        if context_post.sender.id == post.sender.id and (context_post.mentions_desk or post.direct)
    ]
    since = max(request_times, default=-1.0)
    root_posts = [
        msgspec.structs.replace(context_post, files=())
        for context_post in preceding_posts
        if context_post.id == post.root and context_post.at <= since
    ]
    return root_posts + [context_post for context_post in preceding_posts if context_post.at > since]


async def _resolve_trust(user_resolver: UserResolver, person: Person, chat: str) -> Person:
    """Return `person` with their groups, or as untrusted if the groups are temporarily unavailable."""
    try:
        return await user_resolver.resolve_groups(person, chat)
    except TryLater:
        return Person(person.id, person.name, trusted=False)
