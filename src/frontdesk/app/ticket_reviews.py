"""Submits a person's review of a Ticket's commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from frontdesk.app.service.desk import Desk
from frontdesk.app.views.diffs import RevisionHistory, load_revision_history
from frontdesk.core.diffs import split_lines
from frontdesk.core.errors import UsageError
from frontdesk.core.events.reviews import ReviewComment, ReviewSubmitted
from frontdesk.core.triggers import Person
from frontdesk.engine.inbound import ticket_reviews
from frontdesk.git.command import format_path
from frontdesk.git.repository import SUBMODULE_MODE
from frontdesk.utils.text import truncate_text

_MAX_QUOTED_CHARACTERS = 160


@dataclass(frozen=True)
class DraftComment:
    """A comment on `line` of `path`. An empty `commit` means the reviewed commit, or its base for the side `old`."""

    path: str
    line: int
    text: str
    side: Literal["old", "new"] = "new"
    commit: str = ""


async def submit_review(
    desk: Desk,
    person: Person,
    ticket_id: int,
    idempotency_key: str,
    commit: str,
    text: str,
    drafts: Sequence[DraftComment],
) -> ReviewSubmitted:
    """Record that `person` reviewed `commit`, and send `text` and `drafts` to the Worker as one message.

    Returns:
        The stored review, which is the earlier one if `idempotency_key` was already used.

    Raises:
        UsageError: A comment refers to a line that does not exist, or the Ticket cannot take the message.
    """
    history = await load_revision_history(desk.runtime, ticket_id)
    revision = await history.get_revision(commit)
    default_commits = {"old": revision.base, "new": revision.commit}
    drafts_by_commit: dict[str, list[DraftComment]] = {}
    for draft in drafts:
        drafts_by_commit.setdefault(draft.commit or default_commits[draft.side], []).append(draft)
    comments = [
        comment
        for draft_commit, commit_drafts in drafts_by_commit.items()
        for comment in await _resolve_comments(history, draft_commit, commit_drafts)
    ]
    comments.sort(key=lambda comment: (comment.path, comment.line))
    review = ReviewSubmitted(person, idempotency_key, revision.commit, text.strip(), tuple(comments))
    return await desk.runtime.store.write(ticket_reviews.submit_review, desk.get_engine_context(), ticket_id, review)


async def _resolve_comments(
    history: RevisionHistory, commit: str, drafts: Sequence[DraftComment]
) -> list[ReviewComment]:
    """Add to each of `drafts` the blob and the text of its line in `commit`."""
    if all(revision.base != commit for revision in history.revisions):
        await history.get_revision(commit)
    assert history.mirror
    entries = await history.mirror.list_tree_entries(commit)
    oids = {format_path(path): entry.oid for path, entry in entries.items() if entry.mode != SUBMODULE_MODE}
    blobs = await history.mirror.read_blobs(oids[draft.path] for draft in drafts if draft.path in oids)
    lines_by_oid = {oid: split_lines(blob.decode(errors="backslashreplace")) for oid, blob in blobs.items()}
    comments = []
    for draft in drafts:
        oid = oids.get(draft.path, "")
        lines = lines_by_oid.get(oid, [])
        if not 1 <= draft.line <= len(lines):
            raise UsageError(f"Commit {commit[:10]} has no line {draft.line} in {draft.path!r}. Nothing was sent.")
        code = truncate_text(lines[draft.line - 1].strip().replace("\0", ""), _MAX_QUOTED_CHARACTERS)
        comments.append(
            ReviewComment(
                commit=commit, path=draft.path, line=draft.line, side=draft.side, text=draft.text, blob=oid, code=code
            )
        )
    return comments
