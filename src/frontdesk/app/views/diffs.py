"""Queries for the review of a Ticket's work: its revisions, their diffs and the reviews of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from frontdesk.core.diffs import DiffSection, collapse_context, find_fragment_sections
from frontdesk.core.errors import FrontdeskError, NotFoundError
from frontdesk.core.events.reviews import ReviewSubmitted
from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import ApprovalKind, Proof
from frontdesk.git.file_diffs import FileDiff, FileDiffEntry, list_changed_files, load_file_diffs
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, proofs, tickets
from frontdesk.workspace.diffs import ensure_commits_in_mirror
from frontdesk.workspace.revisions import (
    Revision,
    find_snapshot_revision,
    list_committed_revisions,
    may_have_uncommitted_edits,
)

__all__ = ["FileDiff", "FileDiffEntry", "Revision"]

_MAX_APPROVAL_FILES = 20
_MAX_APPROVAL_LINES = 400
_DIFF_APPROVAL_KINDS = frozenset({"test_change", "protected_path", "manifest"})


@dataclass(frozen=True)
class Comparison:
    """The diff from `old_commit` to `revision`."""

    mirror: Mirror
    revision: Revision
    since: Revision | None = None
    """The revision that the diff starts from. None means the base."""

    @property
    def old_commit(self) -> str:
        return self.since.commit if self.since else self.revision.base

    async def list_files(self) -> Sequence[FileDiffEntry]:
        """List the changed files, except those that only a merge of the base branch changed."""
        files = await list_changed_files(self.mirror, self.old_commit, self.revision.commit)
        if self.since is None or self.since.base == self.revision.base:
            return files
        ticket_paths = {
            path
            for revision in (self.since, self.revision)
            for file in await list_changed_files(self.mirror, revision.base, revision.commit)
            for path in (file.path, file.old_path)
        }
        return [file for file in files if not ticket_paths.isdisjoint((file.path, file.old_path))]

    async def load_diffs(self, files: Sequence[FileDiffEntry]) -> list[FileDiff]:
        return await load_file_diffs(self.mirror, files)


@dataclass(frozen=True)
class RevisionHistory:
    """The revisions of a Ticket, oldest first. `mirror` is None if the Ticket can have none."""

    ticket_id: int
    mirror: Mirror | None
    revisions: Sequence[Revision]

    async def find_revision(self, commit: str) -> Revision | None:
        """Return the revision with the full id `commit`, or None."""
        for revision in self.revisions:
            if revision.commit == commit:
                return revision
        if not (self.mirror and await self.mirror.has_commit(commit)):
            return None
        # A snapshot is no longer listed once its Ticket continues, but a review or a link may refer to it.
        for revision in reversed(self.revisions):
            if revision.base != commit and await self.mirror.is_ancestor(revision.base, commit):
                return Revision(commit, revision.base, revision.timestamp, is_snapshot=True)
        return None

    async def get_revision(self, commit: str) -> Revision:
        """Return the revision `commit`, or the newest if `commit` is empty. Raise NotFoundError if there is none."""
        revision = await self.find_revision(commit) if commit else next(reversed(self.revisions), None)
        if revision is None:
            raise NotFoundError(f"Ticket {self.ticket_id} has no commit{f' {commit}' if commit else ''}.")
        return revision

    async def get_comparison(self, commit: str = "", since: str = "") -> Comparison:
        """Compare the revision `commit` (default: the newest) with the revision `since` (default: its base)."""
        revision = await self.get_revision(commit)
        assert self.mirror
        return Comparison(self.mirror, revision, await self.get_revision(since) if since else None)


@dataclass(frozen=True)
class ApprovalItem:
    """The requirements of one kind on one path. `sections` shows them in the diff, and otherwise `details` do."""

    kind: ApprovalKind
    path: str
    details: Sequence[str]
    sections: Sequence[DiffSection] = ()


async def load_revision_history(storage: StorageContext, ticket_id: int) -> RevisionHistory:
    ticket = await storage.store.read(tickets.get, ticket_id)
    revisions = await storage.store.read(list_committed_revisions, ticket_id)
    if not revisions and not may_have_uncommitted_edits(ticket):
        return RevisionHistory(ticket_id, None, ())
    mandate = await storage.store.read(tickets.get_mandate, ticket_id)
    await ensure_commits_in_mirror(storage, ticket_id)
    mirror = Mirror(storage.home, mandate.url).get_ticket_mirror(ticket_id)
    snapshot = await find_snapshot_revision(storage, ticket, mirror)
    return RevisionHistory(ticket_id, mirror, [*revisions, snapshot] if snapshot else revisions)


async def load_comparison(storage: StorageContext, ticket_id: int, commit: str = "", since: str = "") -> Comparison:
    return await (await load_revision_history(storage, ticket_id)).get_comparison(commit, since)


async def load_proof(storage: StorageContext, ticket_id: int, commit: str | None) -> Proof | None:
    return await storage.store.read(proofs.find_proof, ticket_id, commit)


async def load_reviews(storage: StorageContext, ticket_id: int) -> list[ReviewSubmitted]:
    """Return the reviews of `ticket_id`, oldest first."""
    await storage.store.read(tickets.get, ticket_id)
    return await storage.store.read(events.list_events, ticket_id, ReviewSubmitted)


async def load_approval_items(storage: StorageContext, ticket_id: int, outcome: Outcome) -> list[ApprovalItem]:
    """Group the first requirements of `outcome` by path, each with its hunks in the diff of `outcome.commit`."""
    requirements = sorted(
        (requirement for requirement in outcome.concerns if requirement.kind != "plan"),
        key=lambda requirement: (requirement.kind, requirement.path),
    )
    items = [
        ApprovalItem(kind, path, [requirement.detail for requirement in group if requirement.detail])
        for (kind, path), group in groupby(requirements, lambda requirement: (requirement.kind, requirement.path))
    ][:_MAX_APPROVAL_FILES]
    paths = {item.path for item in items if item.kind in _DIFF_APPROVAL_KINDS}
    if not paths or not outcome.commit:
        return items
    try:
        comparison = await load_comparison(storage, ticket_id, outcome.commit)
        diffs = await comparison.load_diffs([file for file in await comparison.list_files() if file.path in paths])
    except FrontdeskError:
        # The stored details are enough for a decision if the mirror lacks the commit.
        return items
    diffs_by_path = {diff.file.path: diff for diff in diffs}
    return [_attach_sections(item, diffs_by_path.get(item.path)) for item in items]


def _attach_sections(item: ApprovalItem, diff: FileDiff | None) -> ApprovalItem:
    if diff is None or item.kind not in _DIFF_APPROVAL_KINDS:
        return item
    sections = find_fragment_sections(diff.lines, item.details) if item.kind == "test_change" else None
    sections = sections or [section for section in collapse_context(diff.lines) if section.is_visible]
    if sum(len(section.lines) for section in sections) > _MAX_APPROVAL_LINES:
        return item
    return ApprovalItem(item.kind, item.path, item.details, sections)
