"""Resolves the commit from which a request starts: HEAD, `--base` or the working tree."""

import re
from contextlib import suppress

from msgspec import Struct, field

from frontdesk.core.errors import InfrastructureError, UsageError
from frontdesk.git.local_checkout import LocalCheckout, resolve_revision
from frontdesk.git.mirror import Mirror
from frontdesk.git.signing import CommitSigner
from frontdesk.utils.text import format_count
lazy from frontdesk.workspace.uncommitted import commit_uncommitted_changes

_INVALID_REF_PATTERN = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|^-")


class StartPoint(Struct, frozen=True):
    """The `base`, `start` and `uncommitted` fields of a Mandate, and the notices that describe them."""

    branch: str | None
    commit: str | None = None
    uncommitted: str | None = None
    notices: list[str] = field(default_factory=list)


async def resolve_local_start(checkout: LocalCheckout, ref: str | None) -> StartPoint:
    """Return the start point for `ref`, or for HEAD. Raise `UsageError` if `checkout` has no such commit."""
    revision = await resolve_revision(checkout.root, ref) if ref else (checkout.head, checkout.branch)
    if revision is None:
        raise UsageError(
            f"--base {ref!r} is not a branch, tag or commit in {checkout.root}. List the branches with: git branch -a"
        )
    commit, branch = revision
    notice = f"Starting from {ref or 'HEAD'} ({commit[:8]})."
    if checkout.is_dirty:
        notice += " Your uncommitted changes are not included, and stay as they are."
        notice += "" if ref else " To include them, add --include-uncommitted."
    return StartPoint(branch, commit, notices=[notice])


async def resolve_uncommitted_start(
    checkout: LocalCheckout, author: str, signer: CommitSigner | None = None
) -> StartPoint:
    """Return the start point that has the uncommitted changes of `checkout`, in a commit by `author`."""
    changes = await commit_uncommitted_changes(checkout.root, checkout.head, author, signer)
    included = format_count(changes.file_count, "uncommitted file")
    notices = [f"Starting from HEAD ({checkout.head[:8]}) and {included}.", *changes.notices]
    # No branch contains the commit, so the Ticket follows none.
    return StartPoint(None if changes.commit else checkout.branch, checkout.head, changes.commit, notices)


async def resolve_remote_start(mirror: Mirror, ref: str, *, requires_branch: bool) -> StartPoint:
    """Return the start point for the branch, tag or commit id `ref` of `mirror.url`, or raise `UsageError`."""
    if not _INVALID_REF_PATTERN.search(ref):
        for branch in dict.fromkeys([ref, ref.removeprefix("origin/")]):
            if await mirror.fetch([], [f"refs/heads/{branch}"]):
                return StartPoint(branch, notices=[f"Starting from {branch} of {mirror.url}."])
        if not requires_branch and (commit := await _fetch_tag_or_commit(mirror, ref)):
            return StartPoint(None, commit, notices=[f"Starting from {ref} ({commit[:8]})."])
    expected = "a branch, as --pr requires," if requires_branch else "a branch, tag or commit"
    raise UsageError(
        f"--base {ref!r} is not {expected} in {mirror.url}. List its refs with: git ls-remote {mirror.url}"
    )


async def _fetch_tag_or_commit(mirror: Mirror, ref: str) -> str | None:
    if commit := await mirror.resolve_commit(f"refs/tags/{ref}"):
        return commit
    if not re.fullmatch(r"[0-9a-f]{4,40}", ref):
        return None
    with suppress(InfrastructureError):  # An abbreviated id cannot be fetched, but the default branch may contain it.
        await mirror.fetch([ref if len(ref) == 40 else "HEAD"])
    return await mirror.resolve_commit(ref)
