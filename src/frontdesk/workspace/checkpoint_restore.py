"""Restores a Ticket's work from checkpoints in the database to this machine."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from frontdesk.core.errors import FrontdeskError, InfrastructureError
from frontdesk.git import packs
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.mirror import CredentialProvider, Mirror
from frontdesk.runtime.storage import StorageContext
from frontdesk.sandbox.filesystem import remove_tree, rename_for_removal
from frontdesk.store import checkpoints, tickets
from frontdesk.store.checkpoints import Checkpoint
from frontdesk.store.database import Store
from frontdesk.utils.file_locks import wait_for_lock
from frontdesk.workspace.origin import TicketOrigin
lazy from frontdesk.runtime.source_manager import create_offline_engine_context

CHECKOUT_ID_FILENAME = "id"
"""The file in a workspace that holds the checkout id recorded in its checkpoints."""


def create_credential_provider(storage: StorageContext) -> CredentialProvider:
    """Return a provider of the forge's token. If this process has none, git uses the machine's own credentials."""

    async def get_credential(url: str) -> tuple[str, str] | None:
        engine_context = create_offline_engine_context(storage.settings)
        if not (forge := engine_context.find_forge_name(url)):
            return None
        try:
            return await engine_context.sources[forge].git_credential(url)
        except FrontdeskError:
            return None
        finally:
            await engine_context.sources[forge].close()

    return get_credential


async def restore_commits(storage: StorageContext, ticket_id: int, credential: CredentialProvider) -> None:
    """Import into the local mirror the commits that a Ticket made on any machine."""
    if await storage.store.read(checkpoints.list_checkpoints, ticket_id):
        await _import_checkpoints(storage, ticket_id, credential)


async def restore_checkpoint(
    storage: StorageContext, ticket_id: int, credential: CredentialProvider
) -> Checkpoint | None:
    """Restore a Ticket's last checkpoint for its next local checkout. Return the checkpoint, or None if none exists."""
    chain = await storage.store.read(checkpoints.list_checkpoints, ticket_id)
    if not chain:
        return None
    directory = storage.home.get_workspace_directory(ticket_id)
    if _is_checkpoint_source(directory, chain[-1]):
        return chain[-1]
    # A side question may have opened the workspace before it became stale. It holds a shared lock on `directory`.
    with suppress(FileNotFoundError):
        async with wait_for_lock(directory, create=False):
            if not await discard_stale_workspace(storage, ticket_id, chain[-1]):
                return chain[-1]
    mirror, last_checkpoint = await _import_checkpoints(storage, ticket_id, credential)
    prefix = get_ticket_ref_prefix(ticket_id)
    if unsaved_refs := (await mirror.list_refs(prefix)).keys() - last_checkpoint.refs.keys():
        await mirror.set_refs({prefix + name: "0" * 40 for name in unsaved_refs})
    await CheckoutRefs(mirror, prefix, {}).update_refs(**last_checkpoint.refs)
    return last_checkpoint


async def fetch_remote_checkpoint_refs(
    storage: StorageContext, ticket_id: int, credential: CredentialProvider
) -> dict[str, str] | None:
    """Return the refs of a Ticket's last checkpoint, with their commits in the mirror, unless it was taken here."""
    chain = await storage.store.read(checkpoints.list_checkpoints, ticket_id)
    if not chain or _is_checkpoint_source(storage.home.get_workspace_directory(ticket_id), chain[-1]):
        return None
    _, last_checkpoint = await _import_checkpoints(storage, ticket_id, credential)
    return last_checkpoint.refs


async def discard_stale_workspace(storage: StorageContext, ticket_id: int, last_checkpoint: Checkpoint) -> bool:
    """Remove a Ticket's workspace unless `last_checkpoint` was taken from it. Return whether it is now absent.

    The caller must hold an exclusive lock on the workspace directory.
    """
    directory = storage.home.get_workspace_directory(ticket_id)

    def discard_if_stale() -> bool:
        if _is_checkpoint_source(directory, last_checkpoint):
            return False
        if directory.exists():
            remove_tree(rename_for_removal(directory))
        return True

    return await asyncio.to_thread(discard_if_stale)


def _is_checkpoint_source(directory: Path, checkpoint: Checkpoint) -> bool:
    id_path = directory / CHECKOUT_ID_FILENAME
    return id_path.exists() and id_path.read_text() == checkpoint.checkout


async def _import_checkpoints(
    storage: StorageContext, ticket_id: int, credential: CredentialProvider
) -> tuple[Mirror, Checkpoint]:
    """Import all of a Ticket's checkpoints into its mirror. Return the mirror and the last checkpoint."""
    store = storage.store
    ticket, mandate = await store.read(tickets.get, ticket_id), await store.read(tickets.get_mandate, ticket_id)
    origin = TicketOrigin.from_ticket(
        storage.home, storage.settings.get_ticket_repo(mandate), ticket, mandate, credential
    )
    while True:
        chain = await store.read(checkpoints.list_checkpoints, ticket_id)
        await _fetch_start_commit(origin, chain[0].refs["start"])
        if await _import_packs(store, origin.mirror, chain):
            await origin.mirror.repack_if_needed()
            return origin.mirror, chain[-1]


async def _fetch_start_commit(origin: TicketOrigin, start: str) -> None:
    if await packs.find_missing_commits(origin.mirror, [start]):
        with suppress(InfrastructureError):  # Its base branch may be gone.
            await origin.fetch_tips()
        if await packs.find_missing_commits(origin.mirror, [start]):
            await origin.mirror.fetch([start])


async def _import_packs(store: Store, mirror: Mirror, chain: Sequence[Checkpoint]) -> bool:
    """Import the packs of `chain` that `mirror` lacks. Return False if part of `chain` was replaced meanwhile."""
    missing_commits = await packs.find_missing_commits(
        mirror, {commit for checkpoint in chain for commit in checkpoint.refs.values()}
    )
    for checkpoint in chain:
        if missing_commits.intersection(checkpoint.refs.values()):
            pack = await store.read(checkpoints.get_pack, checkpoint.id)
            if pack is None:
                return False
            await mirror.import_pack(pack)
            missing_commits.difference_update(checkpoint.refs.values())
    return True
