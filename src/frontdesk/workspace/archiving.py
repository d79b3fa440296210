"""Reduces the git data of an idle Ticket to one archive file and at most one checkpoint."""

import asyncio

from frontdesk.core.events.execution import ChangesCommitted
from frontdesk.core.stages import Stage
from frontdesk.core.tickets import Ticket
from frontdesk.git import packs
from frontdesk.git.checkout_refs import get_ticket_ref_prefix
from frontdesk.git.maintenance import write_ticket_archive
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.storage import StorageContext
from frontdesk.sandbox.filesystem import remove_tree, rename_for_removal
from frontdesk.store import checkpoints, events, tickets
from frontdesk.workspace.reclaiming import lock_idle_ticket


async def archive_ticket_mirror(storage: StorageContext, shared_mirror: Mirror, ticket: Ticket) -> None:
    """Replace the repository of `ticket` in `shared_mirror` with an archive. Raise `TicketInUseError` if it is in use.

    Superseded snapshots are dropped. So are the forks and other candidates of a merged Ticket, which cannot resume.
    """
    store, mirror = storage.store, shared_mirror.get_ticket_mirror(ticket.id)
    async with lock_idle_ticket(storage, ticket, mirror):
        refs = await mirror.find_refs()
        commit_events = await store.read(events.list_events, ticket.id, ChangesCommitted)
        if ticket.stage is Stage.MERGED:
            dropped_prefixes = tuple(get_ticket_ref_prefix(ticket.id) + name for name in ("candidates/", "forks/"))
            refs = {name: oid for name, oid in refs.items() if not name.startswith(dropped_prefixes)}
            commit_events = commit_events[-1:]
        commits = {commit for event in commit_events for commit in (event.commit, event.base)}
        commits.update(filter(None, (ticket.commit, ticket.pushed)))
        await _merge_checkpoints(storage, mirror, ticket, commits)
        await write_ticket_archive(mirror, ticket.id, refs, commits)
        async with mirror.create_lock():
            await asyncio.to_thread(mirror.lock_path.unlink)
        removed_directory = rename_for_removal(mirror.directory)
        if await store.read(tickets.get, ticket.id) != ticket:
            # A run that started meanwhile waits for the lock, and expects the directory to exist.
            shared_mirror.get_ticket_mirror(ticket.id)
    await asyncio.to_thread(remove_tree, removed_directory)


async def _merge_checkpoints(storage: StorageContext, mirror: Mirror, ticket: Ticket, kept_commits: set[str]) -> None:
    """Replace the Ticket's checkpoints with one that has the last refs and `kept_commits`, if `mirror` has them all."""
    chain = await storage.store.read(checkpoints.list_checkpoints, ticket.id)
    if len(chain) < 2:
        return
    last_checkpoint = chain[-1]
    checkpointed_commits = {commit for checkpoint in chain for commit in checkpoint.refs.values()}
    commits = {*last_checkpoint.refs.values(), *(kept_commits & checkpointed_commits)}
    if await packs.find_missing_commits(mirror, commits):
        return  # The node that ran the Ticket last has them.
    pack = await packs.create_pack(mirror, commits, {last_checkpoint.refs["start"]})
    await storage.store.write_concurrently(
        checkpoints.add_checkpoint, ticket.id, ticket.epoch, last_checkpoint.checkout, last_checkpoint.refs, pack, chain
    )
