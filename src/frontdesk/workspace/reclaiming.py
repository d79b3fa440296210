"""Removes the workspace of an idle Ticket, once everything in it is stored in the Ticket's mirror."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import SandboxProvider, SandboxSpec
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.tickets import Ticket
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.mirror import Mirror
from frontdesk.git.sandbox_clone import SandboxClone
from frontdesk.runtime.storage import StorageContext
from frontdesk.sandbox.filesystem import remove_tree, rename_for_removal
from frontdesk.sandbox.setup.layers import build_git_excludes, load_copied_paths
from frontdesk.store import checkpoints, tickets
from frontdesk.workspace.checkout import CLEAN_MARKER_FILENAME, list_alternate_object_directories
from frontdesk.workspace.checkpoint_restore import discard_stale_workspace
from frontdesk.workspace.checkpoint_save import CheckpointWriter
from frontdesk.workspace.locking import TicketInUseError, lock_for_removal, lock_workspace
from frontdesk.workspace.ticket_workspace import is_from_fork, remove_workspace

IDLE_RETENTION_SECONDS = 30 * 86_400
"""How long a waiting Ticket keeps its checkout, an ended one its edited checkout, and either its unpacked mirror."""
_INSPECTION_FILENAME = "inspected"
"""Holds the Ticket's `updated_at` at the last inspection and the timestamp of the next, to avoid hourly sandboxes."""
_ERROR_RETRY_SECONDS = 86_400
_INSTALL_EXCLUDES_COMMAND = "mkdir -p ~/.config/git && cp /tmp/excludes ~/.config/git/ignore"


class _CheckoutState(IntEnum):
    UNCHANGED = auto()
    SAVED = auto()
    """It has uncommitted edits, and the mirror has a snapshot of them."""
    UNSAVED = auto()
    """It has work that a snapshot cannot hold, such as a stash."""


@asynccontextmanager
async def lock_idle_ticket(storage: StorageContext, ticket: Ticket, mirror: Mirror) -> AsyncIterator[None]:
    """Lock the Ticket's `mirror` and workspace. Raise `TicketInUseError` if one is in use or `ticket` is outdated."""

    async def raise_in_use() -> None:
        raise TicketInUseError

    async with lock_workspace(mirror.directory, exclusive=True, on_wait=raise_in_use):
        with (
            lock_for_removal(mirror.directory / "objects"),
            lock_for_removal(storage.home.get_workspace_directory(ticket.id)),
        ):
            if await storage.store.read(tickets.get, ticket.id) != ticket:
                raise TicketInUseError
            yield


async def reclaim_workspace(storage: StorageContext, sandboxes: SandboxProvider, ticket: Ticket) -> bool:
    """Remove the workspace of the idle `ticket` unless that could lose work, and return whether it is now absent.

    Raises `TicketInUseError`, or `FrontdeskError` if a checkout cannot be inspected.
    """
    store, directory = storage.store, storage.home.get_workspace_directory(ticket.id)
    mandate = await store.read(tickets.get_mandate, ticket.id)
    mirror = Mirror(storage.home, mandate.url).get_ticket_mirror(ticket.id)
    async with lock_idle_ticket(storage, ticket, mirror):
        if await remove_workspace(storage.home, ticket.id):
            return True
        chain = await store.read(checkpoints.list_checkpoints, ticket.id)
        if chain and await discard_stale_workspace(storage, ticket.id, chain[-1]):
            return True
        now, prefix = store.clock(), get_ticket_ref_prefix(ticket.id)
        if not _is_inspection_due(directory, ticket, now):
            return False
        _schedule_inspection(directory, ticket, now + _ERROR_RETRY_SECONDS)
        repo_settings = storage.settings.get_ticket_repo(mandate)
        private_paths = () if is_from_fork(mandate) else repo_settings.copy_files
        repo_settings = repo_settings.model_copy(update={"services": (), "network": (), "copy_files": ()})
        saver = _CheckoutSaver(sandboxes, repo_settings, mirror, ticket.branch, private_paths)
        state = await saver.save_all(directory, prefix)
        if (directory / CLEAN_MARKER_FILENAME).exists():
            # The files changed after the checkout was closed, and git may ignore the changed ones.
            state = max(state, _CheckoutState.SAVED)
        if state is _CheckoutState.UNSAVED:
            _schedule_inspection(directory, ticket, now + IDLE_RETENTION_SECONDS)
            return False
        if state is _CheckoutState.SAVED and now < ticket.updated_at + IDLE_RETENTION_SECONDS:
            _schedule_inspection(directory, ticket, ticket.updated_at + IDLE_RETENTION_SECONDS)
            return False
        if storage.shared_database and (checkout_refs := await CheckoutRefs.load(mirror, prefix)).refs:
            writer = CheckpointWriter(storage, ticket, checkout_refs, chain[-1] if chain else None)
            await writer.save_checkpoint(checkout_refs.refs)
        await asyncio.to_thread(remove_tree, rename_for_removal(directory))
        return True


@dataclass(frozen=True)
class _CheckoutSaver:
    """Saves snapshots of closed checkouts. Their git configuration is untrusted, so git runs in a sandbox."""

    sandboxes: SandboxProvider
    repo_settings: RepoSettings
    mirror: Mirror
    branch: str
    private_paths: Collection[str]
    """The files that `copy_files` put in the checkouts."""

    async def save_all(self, directory: Path, ref_prefix: str) -> _CheckoutState:
        """Save the checkout under `directory` and those of its forks, and return the greatest of their states."""
        states = [await self._save_checkout(directory, ref_prefix)]
        for fork_directory in await asyncio.to_thread(lambda: list(directory.glob("forks/*"))):
            states.append(await self.save_all(fork_directory, f"{ref_prefix}forks/{fork_directory.name}/"))
        return max(states)

    async def _save_checkout(self, directory: Path, ref_prefix: str) -> _CheckoutState:
        if not (directory / "checkout").exists():
            return _CheckoutState.UNCHANGED
        mirror = self.mirror
        checkout_refs = await CheckoutRefs.load(mirror, ref_prefix)
        if "start" not in checkout_refs.refs:
            raise InfrastructureError(f"The mirror {mirror.directory} has no refs under {ref_prefix}.")
        head = checkout_refs.head_commit
        # A separate state directory preserves the Worker's installed packages, in case the workspace is kept.
        spec = SandboxSpec(
            directory / "checkout",
            directory / "inspection",
            self.repo_settings,
            read_only_mounts=list_alternate_object_directories(directory, mirror),
        )
        async with self.sandboxes.open(spec) as sandbox:
            # This sandbox has no setup, whose home directory has the rules that ignore its output.
            if excludes := build_git_excludes(load_copied_paths(directory / "state")):
                await sandbox.write_file("/tmp/excludes", excludes.encode())
                await sandbox.run(_INSTALL_EXCLUDES_COMMAND, timeout_seconds=60)
            clone = SandboxClone(sandbox, mirror, self.branch, self.private_paths)
            await clone.prepare_for_reuse({})
            snapshot = await clone.create_snapshot(head, set(checkout_refs.refs.values()))
        await checkout_refs.update_refs(snapshot=snapshot.commit)
        if snapshot.has_unsaved_work or snapshot.edited_submodules or snapshot.nested_repositories:
            return _CheckoutState.UNSAVED
        return _CheckoutState.UNCHANGED if snapshot.commit == head else _CheckoutState.SAVED


def _is_inspection_due(directory: Path, ticket: Ticket, now: float) -> bool:
    try:
        updated_at, due_at = map(float, (directory / _INSPECTION_FILENAME).read_text().split())
    except FileNotFoundError, ValueError:
        return True
    return updated_at != ticket.updated_at or now >= due_at


def _schedule_inspection(directory: Path, ticket: Ticket, due_at: float) -> None:
    (directory / _INSPECTION_FILENAME).write_text(f"{ticket.updated_at} {due_at}")
