"""A Ticket's work as a patch, read from the mirror."""

from pathlib import Path

from frontdesk.core.errors import UsageError
from frontdesk.core.events.execution import ChangesCommitted
from frontdesk.core.repositories import is_local_repository
from frontdesk.git.mirror import CredentialProvider, Mirror
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, tickets
from frontdesk.workspace.revisions import find_snapshot_revision, may_have_uncommitted_edits
lazy from frontdesk.git.working_tree import UserRepository
lazy from frontdesk.workspace import checkpoint_restore


async def get_ticket_diff(
    storage: StorageContext, ticket_id: int, max_characters: int | None = None, *, since: str | None = None
) -> str:
    """Return the patch of a Ticket's latest commit, truncated to `max_characters`. Empty if there is no commit.

    It includes the uncommitted edits of a stopped Ticket.
    The patch is against the base, or against the revision `since`. Raises `UsageError` if `since` is unknown.
    """
    ticket = await storage.store.read(tickets.get, ticket_id)
    committed = await storage.store.read(events.get_latest_event, ticket_id, ChangesCommitted)
    if committed is None and not may_have_uncommitted_edits(ticket):
        return ""
    mandate = await storage.store.read(tickets.get_mandate, ticket_id)
    await ensure_commits_in_mirror(storage, ticket_id)
    mirror = Mirror(storage.home, mandate.url).get_ticket_mirror(ticket_id)
    revision = await find_snapshot_revision(storage, ticket, mirror) or committed
    if revision is None:
        return ""
    base = await _resolve_revision(mirror, since) if since is not None else revision.base
    if base is None:
        raise UsageError(
            f"--since {since!r} is not a commit that Ticket {ticket_id} knows. "
            f"Its commits are in: frontdesk logs {ticket_id}"
        )
    return await mirror.get_patch(base, revision.commit, max_characters)


async def _resolve_revision(mirror: Mirror, revision: str) -> str | None:
    """Return the commit that `revision` names in `mirror`, or else in its local origin, from which it is fetched."""
    commit = await mirror.resolve_commit(revision)
    is_local = is_local_repository(mirror.url) and Path(mirror.url).is_dir()
    if commit is None and is_local and (commit := await UserRepository(Path(mirror.url)).resolve_commit(revision)):
        await mirror.fetch([commit])
    return commit


async def ensure_commits_in_mirror(
    storage: StorageContext, ticket_id: int, credential: CredentialProvider | None = None
) -> None:
    """Import a Ticket's commits into the local mirror, since another cluster node may have made them."""
    if storage.shared_database:
        await checkpoint_restore.restore_commits(
            storage, ticket_id, credential or checkpoint_restore.create_credential_provider(storage)
        )
