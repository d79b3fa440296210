"""Adds a Thread's earlier posts to a Trigger, as quotes for the Worker, and the files that they link."""

import asyncio
from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from frontdesk.core.intent import infer_purpose, is_ticket_opening_command
from frontdesk.core.triggers import NOTICE_AUTHOR, Quote, Trigger
from frontdesk.sources.attachments import download_attachments
from frontdesk.sources.forge.markdown import strip_html_comments
from frontdesk.sources.forge.session import ForgeSession
from frontdesk.sources.forge.settings import WRITERS_GROUP
from frontdesk.sources.forge.trigger_builder import build_quote, format_review
from frontdesk.sources.forge.types import OPENING_POST_ID, ForgePost, IssueRef
from frontdesk.sources.forge.uploads import Upload, download_upload, find_uploads

_MAX_QUOTED_POSTS = 50
_MAX_QUOTED_CHARACTERS = 60_000


async def enrich_trigger(session: ForgeSession, trigger: Trigger) -> Trigger:
    """Return `trigger` with quotes of the preceding posts that its Worker has not received yet."""
    issue_ref = IssueRef.from_thread_key(trigger.thread.key)
    if issue_ref is None:
        return trigger
    item = await session.adapter.get_item(issue_ref)
    posts = list(await session.adapter.list_comments(issue_ref))
    if item.is_pull:
        reviews = await session.adapter.list_reviews(issue_ref, set(), 0)
        posts += [replace(review.post, text=format_review(review)) for review in reviews]
    posts = [item.opening_post, *sorted(posts, key=lambda post: post.created_at)]
    event_key = trigger.event_id.removeprefix(f"{issue_ref}/").removesuffix("/mention")
    # Exclude later posts, which the sender had not read when making the request.
    posts = list(takewhile(lambda post: post.event_key != event_key, posts))
    # A new Ticket has received no earlier post.
    opens_ticket = infer_purpose(trigger) == "review" or is_ticket_opening_command(trigger.text)
    if not opens_ticket and any(
        trigger.thread in (ticket.thread, ticket.pull_thread) for ticket in await session.desk.tickets()
    ):
        posts = await _list_posts_since_last_request(session, issue_ref.repo, posts)
    posts = [post for post in posts if not session.trigger_builder.is_desk_post(post)]
    opening_quotes = [
        build_quote(post, item.title)
        for post in posts
        if post.id == OPENING_POST_ID and trigger.message != OPENING_POST_ID
    ]
    all_comment_quotes = [build_quote(post) for post in posts if post.id != OPENING_POST_ID and post.text.strip()]
    comment_quotes = _select_newest_quotes(all_comment_quotes)
    quotes = await session.resolve_quote_authors(issue_ref.repo, (*opening_quotes, *comment_quotes))
    if omitted_count := len(all_comment_quotes) - len(comment_quotes):
        notice = f"The oldest {omitted_count} of {len(all_comment_quotes)} comments, and their files, were left out."
        quotes += (Quote(NOTICE_AUTHOR, notice),)
    if await session.adapter.has_internal_notes(issue_ref):
        quotes += (
            Quote(NOTICE_AUTHOR, "Internal notes were left out, because replies in this thread are not internal."),
        )
    return replace(trigger, quotes=(*trigger.quotes, *quotes))


async def attach_uploads(session: ForgeSession, trigger: Trigger) -> Trigger:
    """Return `trigger` with the uploads that its text and quotes link, and a notice for each that is left out."""
    if not trigger.repo or trigger.kind == "ci":
        return trigger
    adapter, repo = session.adapter, trigger.repo

    async def download(upload: Upload, max_bytes: int) -> bytes:
        return await download_upload(
            upload.url,
            max_bytes,
            forge_url=session.settings.url,
            token=await adapter.get_token(repo),
            storage_origins=adapter.storage_origins,
        )

    # The request's own files have priority, then those of the description and the newest comments.
    quotes = (*trigger.quotes[:1], *reversed(trigger.quotes[1:])) if trigger.addressed else ()
    texts = [strip_html_comments(trigger.text), *(quote.text for quote in quotes)]
    uploads = await asyncio.to_thread(find_uploads, texts, partial(adapter.resolve_upload_url, repo))
    notices: list[str] = []
    trigger = replace(trigger, files=trigger.files + await download_attachments(uploads, download, notices))
    if trigger.addressed:
        return replace(trigger, quotes=(*trigger.quotes, *(Quote(NOTICE_AUTHOR, notice) for notice in notices)))
    # The Engine discards the quotes of a Trigger that does not address the desk.
    return replace(trigger, text="\n\n".join([trigger.text, *(f"[{notice}]" for notice in notices)]))


async def _list_posts_since_last_request(session: ForgeSession, repo: str, posts: list[ForgePost]) -> list[ForgePost]:
    """Return the posts after the last mention by an allowed sender. The Worker already has the earlier ones."""
    allowed = {entry.casefold() for entry in session.settings.allow}
    for index in reversed(range(len(posts))):
        if session.trigger_builder.is_desk_post(posts[index]):
            continue
        if await asyncio.to_thread(session.trigger_builder.has_desk_mention, posts[index].text):
            person = await session.resolve_person(repo, posts[index].author)
            if person.id.casefold() in allowed or WRITERS_GROUP in allowed.intersection(person.groups):
                return posts[index + 1 :]
    return posts


def _select_newest_quotes(quotes: list[Quote]) -> list[Quote]:
    """Return the newest `quotes` that fit the count and size limits, oldest first."""
    selected, remaining_characters = [], _MAX_QUOTED_CHARACTERS
    for quote in reversed(quotes[-_MAX_QUOTED_POSTS:]):
        if (remaining_characters := remaining_characters - len(quote.text)) < 0:
            break
        selected.append(quote)
    return selected[::-1]
