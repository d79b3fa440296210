"""Converts forge activity to Triggers. An event has the same id whether it arrives by webhook or by polling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from frontdesk.core.intent import is_ticket_opening_command
from frontdesk.core.triggers import Person, Quote, Thread, Trigger
from frontdesk.sources.forge import markers
from frontdesk.sources.forge.markdown import count_html_comments, has_mention, strip_html_comments
from frontdesk.sources.forge.settings import WRITERS_GROUP, ForgeSettings
from frontdesk.sources.forge.types import (
    OPENING_POST_ID,
    AssignmentEvent,
    ForgeItem,
    ForgePost,
    IssueRef,
    PostVersion,
    PostWebhookEvent,
    PullRequestReview,
)
from frontdesk.utils.text import truncate_with_notice

_MAX_QUOTE_CHARACTERS = 30_000
_DEFAULT_REVIEW_TEXTS = frozendict(approved="Approved.", changes_requested="Changes requested.", commented="")


@dataclass
class TriggerBuilder:
    """Builds the Triggers of one forge Source, without I/O."""

    source_name: str
    settings: ForgeSettings
    identity: str | None

    def is_desk_login(self, login: str) -> bool:
        return login.casefold() == (self.identity or "").casefold()

    @property
    def is_shared_account(self) -> bool:
        """Whether the desk's token belongs to a person's account."""
        if self.settings.shared_account is not None:
            return self.settings.shared_account
        # If a person's login were treated as the desk's, every mention of that person would start work.
        is_dedicated_account = self.settings.identity or re.search(r"frontdesk|bot(?![a-z])", self.identity or "", re.I)
        is_allowed_sender = any(map(self.is_desk_login, self.settings.allow))
        allows_all_writers = WRITERS_GROUP in self.settings.allow
        return is_allowed_sender or (allows_all_writers and not is_dedicated_account)

    @property
    def mention_name(self) -> str:
        """The name that addresses the desk, without the "@"."""
        desk_login = None if self.is_shared_account else self.identity
        return (self.settings.mention or desk_login or "frontdesk").removeprefix("@").removesuffix("[bot]")

    def has_desk_mention(self, text: str) -> bool:
        return has_mention(text, self.mention_name)

    def is_desk_post(self, post: ForgePost) -> bool:
        """Return whether the desk wrote `post`. On a shared account, only the marker shows that."""
        return self.is_desk_login(post.author) and (not self.is_shared_account or markers.has_marker(post.text))

    def build_thread(self, issue_ref: IssueRef) -> Thread:
        return Thread(self.source_name, str(issue_ref))

    def build_message_trigger(self, item: ForgeItem, post: ForgePost, editor: str | None = None) -> Trigger:
        """Build the Trigger for `post`. Its sender is `editor`, if set, and otherwise the author."""
        addressed = self.has_desk_mention(post.text)
        text = post.text
        if post.id == OPENING_POST_ID:
            # A command is only recognized at the start of the text.
            is_command = addressed and is_ticket_opening_command(text)
            text = "\n\n".join((text.rstrip(), item.title) if is_command else (item.title, text)).strip()
        # A mention has a separate event id, so a mention that an edit adds fires exactly once.
        event_key = f"{post.event_key}/mention" if addressed else post.event_key
        trigger = self._build_item_trigger(item, event_key, editor or post.author, text, addressed=addressed)
        # The editor is responsible for the mention, but the remaining text is still the author's.
        quotes = (build_quote(post),) if editor and editor.casefold() != post.author.casefold() else ()
        return replace(
            trigger, own=self.is_desk_post(post), message=post.id, url=post.url or trigger.url, quotes=quotes
        )

    def build_post_webhook_trigger(self, event: PostWebhookEvent) -> Trigger | None:
        """Build the Trigger for a new post, or for an edit that adds a mention. Return None for other edits."""
        if event.editor and (self.has_desk_mention(event.previous_text) or not self.has_desk_mention(event.post.text)):
            return None
        return self.build_message_trigger(event.item, event.post, event.editor)

    def build_edit_trigger(
        self, item: ForgeItem, post: ForgePost, versions: Sequence[PostVersion], since: float
    ) -> Trigger | None:
        """Build a Trigger from the last mentioning version by the editor who first added the mention.

        Return None if none of `versions` mentions the desk, or if the mention was added before `since`.
        """
        mentioning_versions = [version for version in versions if self.has_desk_mention(version.text)]
        if not mentioning_versions or mentioning_versions[0].edited_at < since:
            return None
        editor_versions = [
            version for version in mentioning_versions if version.editor == mentioning_versions[0].editor
        ]
        return self.build_message_trigger(
            item, replace(post, text=editor_versions[-1].text), mentioning_versions[0].editor
        )

    def build_assignment_trigger(self, item: ForgeItem, assignment: AssignmentEvent) -> Trigger | None:
        """Build a work request if `assignment` names the desk's label or login. Otherwise return None."""
        if assignment.kind == "label":
            targets_desk = bool(self.settings.label) and assignment.subject.casefold() == self.settings.label.casefold()
        else:
            targets_desk = self.is_desk_login(assignment.subject) and not self.is_shared_account
        return self.build_work_request(item, assignment) if targets_desk else None

    def build_work_request(self, item: ForgeItem, assignment: AssignmentEvent) -> Trigger:
        """Build a request to work on `item`. Its text is attached as a quote, since its author may be untrusted."""
        if assignment.kind == "review":
            verb = "Review"
        elif item.is_pull:
            verb = "Finish"
        else:
            verb = "Resolve"
        text = f"{verb} {'pull request' if item.is_pull else 'issue'} {item.issue_ref}, which is quoted."
        return replace(
            self._build_item_trigger(
                item, f"{assignment.kind}:{assignment.id}", assignment.actor, text, addressed=True
            ),
            kind="label" if assignment.kind == "label" else "assignment",
            intent="review" if assignment.kind == "review" else None,
            own=self.is_desk_login(assignment.actor) and not self.is_shared_account,
            message=OPENING_POST_ID,
            quotes=(build_quote(item.opening_post, item.title),),
        )

    def build_review_trigger(self, item: ForgeItem, review: PullRequestReview) -> Trigger:
        """Build one Trigger for the whole `review`. A review with only thread replies has the kind "message"."""
        posts = [review.post, *(inline.post for inline in review.inline_comments)]
        addressed = any(self.has_desk_mention(post.text) for post in posts)
        has_no_summary = review.state == "commented" and not review.post.text.strip()
        is_reply_only = has_no_summary and all(inline.is_reply for inline in review.inline_comments)
        is_single_comment = len(review.inline_comments) == 1 and not review.post.text.strip()
        return replace(
            self._build_item_trigger(
                item, review.post.event_key, review.post.author, format_review(review), addressed=addressed
            ),
            kind="message" if is_reply_only else "review",
            own=any(map(self.is_desk_post, posts)),
            message=review.inline_comments[0].post.id if is_single_comment else "",
            commit=review.commit,
            state=review.state,
            extra={"inline": str(len(review.inline_comments))},
        )

    def _build_item_trigger(
        self, item: ForgeItem, event_key: str, sender: str, text: str, *, addressed: bool
    ) -> Trigger:
        return Trigger(
            thread=self.build_thread(item.issue_ref),
            event_id=f"{item.issue_ref}/{event_key}",
            sender=Person(sender),
            text=text,
            addressed=addressed,
            repo=item.issue_ref.repo,
            title=item.title,
            private=item.is_confidential,
            url=item.opening_post.url,
        )


def format_review(review: PullRequestReview) -> str:
    """Format the summary of `review`, followed by each inline comment with its post id and location."""
    paragraphs = [review.post.text.strip() or _DEFAULT_REVIEW_TEXTS[review.state]]
    for comment in review.inline_comments:
        lines = "-".join(str(line) for line in dict.fromkeys((comment.start_line, comment.line)) if line)
        location = f"{comment.path}:{lines}" if lines else comment.path
        paragraphs.append(f"[{comment.post.id}] {location}\n{comment.post.text}")
    return "\n\n".join(filter(None, paragraphs))


def build_quote(post: ForgePost, title: str = "") -> Quote:
    """Build a Quote of `post`. Its author is untrusted until `ForgeSession` has resolved their permissions."""
    text = truncate_with_notice(f"{title}\n\n{strip_html_comments(post.text)}".strip(), _MAX_QUOTE_CHARACTERS)
    if comment_count := count_html_comments(post.text):
        text += f"\n\n[HTML comments were left out, because the forge does not display them: {comment_count}.]"
    return Quote(Person(post.author, trusted=False), text.strip())
