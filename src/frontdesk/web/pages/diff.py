"""The Diff tab of a Ticket, the files that it loads on demand, and the comparison of two candidates."""

import asyncio
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from markupsafe import Markup
from pydantic import StringConstraints

from frontdesk.app.views import diffs, tickets
from frontdesk.app.views.diffs import FileDiff, FileDiffEntry
from frontdesk.core.diffs import collapse_context
from frontdesk.core.errors import NotFoundError
from frontdesk.core.evidence_text import list_evidence_items
from frontdesk.web.api.reviews import CommitQuery
from frontdesk.web.auth import SIGN_IN_DEPENDENCIES, DeskDependency, TokenOwnerDependency
from frontdesk.web.diff_tables import DiffLayout, render_diff_table
from frontdesk.web.pages.ticket import render_ticket_tab
from frontdesk.web.parameters import IdPathParameter
from frontdesk.web.rendering import render_template

routes = APIRouter(prefix="/tickets/{number}", include_in_schema=False, dependencies=SIGN_IN_DEPENDENCIES)
_MAX_FILES_PER_REQUEST = 20
_MAX_AUTOMATIC_LINES = 1_500
_MAX_AUTOMATIC_CHARACTERS = 200_000
_MAX_RENDERED_LINES = 20_000
_LineRange = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,7}-[0-9]{1,7}$")]


@dataclass(frozen=True)
class RenderedFile:
    """A file of a diff, with its `table` or else a `message`. With `is_deferred`, the viewer may request the table."""

    file: FileDiffEntry
    uncovered_count: int
    table: Markup | None = None
    message: str = ""
    is_deferred: bool = False


@routes.get("/diff")
async def show_diff(
    request: Request,
    desk: DeskDependency,
    token_owner: TokenOwnerDependency,
    ticket_id: IdPathParameter,
    commit: CommitQuery = "",
    since: CommitQuery = "",
) -> Response:
    """Render the frame of the diff from `since` to `commit`. diff_viewer.js loads its files."""
    view = await tickets.load_ticket_view(desk.runtime, ticket_id)
    history = await diffs.load_revision_history(desk.runtime, ticket_id)
    if not history.revisions:
        return await render_ticket_tab(request, desk, "diff", view, comparison=None)
    comparison = await history.get_comparison(commit, since)
    reviews = await diffs.load_reviews(desk.runtime, ticket_id)
    own_reviews = [review for review in reviews if review.by.id == token_owner.person.id]
    return await render_ticket_tab(
        request,
        desk,
        "diff",
        view,
        shown_commit=comparison.revision.commit,
        comparison=comparison,
        revisions=history.revisions,
        review_count=len(reviews),
        last_reviewed_commit=own_reviews[-1].commit if own_reviews else None,
        diff_proof=await diffs.load_proof(desk.runtime, ticket_id, comparison.revision.commit),
    )


@routes.get("/diff/files")
async def show_diff_files(
    request: Request,
    desk: DeskDependency,
    ticket_id: IdPathParameter,
    commit: CommitQuery = "",
    since: CommitQuery = "",
    start: Annotated[int, Query(ge=0)] = 0,
    count: Annotated[int, Query(ge=1, le=_MAX_FILES_PER_REQUEST)] = _MAX_FILES_PER_REQUEST,
    layout: DiffLayout = "unified",
    expand: Annotated[list[_LineRange] | None, Query(max_length=2_000)] = None,
    load_large: bool = False,
    comments: bool = False,
) -> Response:
    """Render `count` files from the index `start`. `expand` has ranges of new line numbers that are not collapsed."""
    comparison = await diffs.load_comparison(desk.runtime, ticket_id, commit, since)
    file_diffs = await comparison.load_diffs((await comparison.list_files())[start : start + count])
    proof = await diffs.load_proof(desk.runtime, ticket_id, comparison.revision.commit)
    uncovered = {file.path: frozenset(file.lines) for file in (proof.uncovered_lines if proof else ())}
    bounds = (text.split("-") for text in expand or ())
    ranges = [range(int(first), int(last) + 1) for first, last in bounds]

    def render_files() -> list[RenderedFile]:
        return [
            _render_file(
                diff,
                layout,
                ranges,
                uncovered.get(diff.file.path, frozenset()),
                load_large=load_large,
                can_comment=comments,
            )
            for diff in file_diffs
        ]

    return await render_template(request, "diff_files.html", files=await asyncio.to_thread(render_files), start=start)


@routes.get("/candidates")
async def show_candidates(
    request: Request,
    desk: DeskDependency,
    ticket_id: IdPathParameter,
    left: int | None = None,
    right: int | None = None,
) -> Response:
    """Render the candidates `left` and `right` side by side. The defaults are the selected and the newest other."""
    view = await tickets.load_ticket_view(desk.runtime, ticket_id)
    candidates = {candidate.number: candidate for candidate in view.report.candidates}
    if len(candidates) < 2:
        raise NotFoundError(f"The latest request of Ticket {ticket_id} has fewer than two candidates.")
    ranked_numbers = sorted(candidates, key=lambda number: (not candidates[number].selected, -number))
    if not (left or right):
        left, right = sorted(ranked_numbers[:2])
    left = left or next(number for number in ranked_numbers if number != right)
    right = right or next(number for number in ranked_numbers if number != left)
    history = await diffs.load_revision_history(desk.runtime, ticket_id)
    columns = []
    for name, number in (("left", left), ("right", right)):
        if number not in candidates:
            raise NotFoundError(f"Ticket {ticket_id} has no candidate {number}.")
        commit = candidates[number].commit
        proof = await diffs.load_proof(desk.runtime, ticket_id, commit)
        columns.append(
            {
                "name": name,
                "candidate": candidates[number],
                "comparison": await history.get_comparison(commit) if commit else None,
                "proof": proof,
                "evidence_items": list_evidence_items(proof) if proof else [],
            }
        )
    return await render_ticket_tab(request, desk, "candidates", view, columns=columns)


def _render_file(
    diff: FileDiff,
    layout: DiffLayout,
    expanded_ranges: Sequence[range],
    uncovered_numbers: Set[int],
    *,
    load_large: bool,
    can_comment: bool,
) -> RenderedFile:
    """Render `diff`, or say why it is omitted. A large diff is rendered only with `load_large`."""
    file, uncovered_count = diff.file, len(uncovered_numbers)
    if not diff.lines:
        return RenderedFile(file, uncovered_count, message=diff.omission_reason)
    uncovered_ranges = [range(number, number + 1) for number in uncovered_numbers]
    sections = collapse_context(diff.lines, [*expanded_ranges, *uncovered_ranges])
    lines = [line for section in sections if section.is_visible for line in section.lines]
    if len(lines) > _MAX_RENDERED_LINES:
        message = f"The diff exceeds {_MAX_RENDERED_LINES:,} lines. Download the patch."
        return RenderedFile(file, uncovered_count, message=message)
    is_large = len(lines) > _MAX_AUTOMATIC_LINES or sum(len(line.text) for line in lines) > _MAX_AUTOMATIC_CHARACTERS
    if is_large and not load_large:
        return RenderedFile(file, uncovered_count, message="This diff is large.", is_deferred=True)
    table = render_diff_table(sections, file.path, layout, uncovered_numbers, can_comment=can_comment)
    return RenderedFile(file, uncovered_count, table)
