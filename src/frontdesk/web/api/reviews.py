"""The API routes for a Ticket's commits, changed files and reviews."""

from typing import Annotated, Literal, Self
from uuid import uuid4

import msgspec
from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from frontdesk.app import ticket_reviews
from frontdesk.app.views import diffs
from frontdesk.core.base_model import StrictModel
from frontdesk.core.events.reviews import ReviewSubmitted
from frontdesk.core.triggers import MAX_TEXT_BYTES
from frontdesk.web.api.common import create_router
from frontdesk.web.auth import DeskDependency, TokenOwnerDependency
from frontdesk.web.parameters import IdPathParameter

routes = create_router("Review", "/api/tickets/{number}")
_COMMIT_PATTERN = r"^([0-9a-f]{40})?$"
_MAX_COMMENTS = 2_000
CommitQuery = Annotated[str, Query(pattern=_COMMIT_PATTERN, description="A full commit id.")]
_CommitField = Annotated[str, Field(pattern=_COMMIT_PATTERN)]
_TextField = Annotated[str, Field(max_length=MAX_TEXT_BYTES, pattern=r"^[^\x00]*$")]


class NewComment(StrictModel):
    """A comment on one line."""

    model_config = ConfigDict(defer_build=False, use_attribute_docstrings=True)

    path: Annotated[_TextField, Field(min_length=1)]
    line: Annotated[int, Field(ge=1)]
    text: Annotated[_TextField, Field(min_length=1)]
    side: Literal["old", "new"] = "new"
    """`old` for a removed line."""
    commit: _CommitField = ""
    """The commit that has the line. The default is the reviewed commit, or its base for the side `old`."""


class NewReview(StrictModel):
    """A review of one commit."""

    model_config = ConfigDict(defer_build=False, use_attribute_docstrings=True)

    commit: _CommitField = ""
    """The commit that you reviewed. The default is the newest."""
    text: _TextField = ""
    comments: list[NewComment] = Field(default_factory=list, max_length=_MAX_COMMENTS)
    id: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] = ""
    """An idempotency key: a repeat with the same `id` has no effect, and returns the first review."""


class StoredComment(BaseModel):
    """A comment of a submitted review. `blob` identifies the file's content, and `code` quotes the line."""

    commit: str
    path: str
    line: int
    side: Literal["old", "new"]
    text: str
    blob: str
    code: str


class StoredReview(BaseModel):
    """A submitted review."""

    id: str
    author: str
    commit: str
    text: str
    comments: list[StoredComment]

    @classmethod
    def from_event(cls, review: ReviewSubmitted) -> Self:
        return cls.model_validate(msgspec.structs.asdict(review) | {"author": review.by.id}, from_attributes=True)


class TicketCommit(BaseModel):
    """A commit of a Ticket. With `uncommitted`, it holds the edits that were saved when the Ticket was stopped."""

    commit: str
    base: str
    at: float
    uncommitted: bool


class ChangedFile(BaseModel):
    """A file of a diff. A blob id is null on the side that lacks the file."""

    path: str
    old_path: str
    change: str
    added: int
    removed: int
    old_blob: str | None
    new_blob: str | None


@routes.get("/commits", operation_id="list_commits", summary="List Commits")
async def list_commits(desk: DeskDependency, ticket_id: IdPathParameter) -> list[TicketCommit]:
    """List a Ticket's commits, oldest first, including those of earlier attempts."""
    history = await diffs.load_revision_history(desk.runtime, ticket_id)
    return [
        TicketCommit(commit=item.commit, base=item.base, at=item.timestamp, uncommitted=item.is_snapshot)
        for item in history.revisions
    ]


@routes.get("/files", operation_id="list_changed_files", summary="List Changed Files")
async def list_changed_files(
    desk: DeskDependency, ticket_id: IdPathParameter, commit: CommitQuery = "", since: CommitQuery = ""
) -> list[ChangedFile]:
    """List the files that differ between `since` (default: the base) and `commit` (default: the newest)."""
    comparison = await diffs.load_comparison(desk.runtime, ticket_id, commit, since)
    return [
        ChangedFile(
            path=file.path,
            old_path=file.old_path,
            change=file.change,
            added=file.added_lines,
            removed=file.removed_lines,
            old_blob=file.old.oid if file.old else None,
            new_blob=file.new.oid if file.new else None,
        )
        for file in await comparison.list_files()
    ]


@routes.get("/reviews", operation_id="list_reviews", summary="List Reviews")
async def list_reviews(desk: DeskDependency, ticket_id: IdPathParameter) -> list[StoredReview]:
    """List the reviews that people submitted, oldest first."""
    return [StoredReview.from_event(review) for review in await diffs.load_reviews(desk.runtime, ticket_id)]


@routes.post("/reviews", operation_id="submit_review", summary="Submit A Review")
async def submit_review(
    desk: DeskDependency, token_owner: TokenOwnerDependency, ticket_id: IdPathParameter, body: NewReview
) -> StoredReview:
    """Send `text` and `comments` to the Worker as one message. Without either, only mark `commit` as reviewed."""
    drafts = [ticket_reviews.DraftComment(**dict(comment)) for comment in body.comments]
    review = await ticket_reviews.submit_review(
        desk, token_owner.person, ticket_id, body.id or uuid4().hex, body.commit, body.text, drafts
    )
    return StoredReview.from_event(review)
