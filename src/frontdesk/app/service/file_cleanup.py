"""Reclaims the files in a home: workspaces, setups, mirrors, and what dead processes left behind."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from frontdesk.core.errors import FrontdeskError
from frontdesk.core.home import Home
from frontdesk.core.stages import ENDED_STAGES
from frontdesk.git.maintenance import compact_shared_mirror
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.locks import find_orphaned_scratch_directories
from frontdesk.runtime.storage import StorageContext
from frontdesk.sandbox.filesystem import remove_tree
from frontdesk.sandbox.provider import LocalSandboxProvider
from frontdesk.sandbox.setup.cache import prune_cache
from frontdesk.store import changed_paths
from frontdesk.store.retention import list_idle_tickets
from frontdesk.workspace.archiving import archive_ticket_mirror
from frontdesk.workspace.locking import TicketInUseError
from frontdesk.workspace.reclaiming import IDLE_RETENTION_SECONDS, reclaim_workspace

log = logging.getLogger(__name__)
_SECONDS_PER_DAY = 86_400


async def clean_up_files(storage: StorageContext, deadline: float) -> None:
    """Reclaim expired files. No further Ticket is processed after the monotonic time `deadline`."""
    home, now = storage.home, storage.store.clock()
    await asyncio.to_thread(_remove_abandoned_directories, home, now)
    with _log_failure("The setup cache could not be pruned"):
        await asyncio.to_thread(prune_cache, home.setups_directory, now)
    await _reclaim_workspaces(storage, now, deadline)
    for directory in await asyncio.to_thread(lambda: sorted(home.mirrors_directory.glob("*.git"))):
        await _compact_mirror(storage, Mirror.from_directory(home, directory), now, deadline)


async def _reclaim_workspaces(storage: StorageContext, now: float, deadline: float) -> None:
    store, sandboxes = storage.store, LocalSandboxProvider(storage.home)
    ended_before = now - storage.settings.desk.keep_workspaces_days * _SECONDS_PER_DAY
    ticket_ids = await asyncio.to_thread(_list_ticket_ids, storage.home.workspaces_directory, float("inf"))
    waiting_before = min(ended_before, now - IDLE_RETENTION_SECONDS)
    for ticket in await store.read(
        list_idle_tickets, ticket_ids, ended_before=ended_before, waiting_before=waiting_before
    ):
        if time.monotonic() > deadline:
            return
        with _log_failure(f"The workspace of Ticket {ticket.id} could not be removed", ticket.id):
            # An open Ticket's paths are still compared with those of other Tickets.
            if await reclaim_workspace(storage, sandboxes, ticket) and ticket.stage in ENDED_STAGES:
                await store.write(changed_paths.replace_changed_paths, ticket.id, ())


async def _compact_mirror(storage: StorageContext, mirror: Mirror, now: float, deadline: float) -> None:
    """Archive the repositories of idle Tickets in the shared `mirror`, then repack it."""
    # A repository that was unpacked today may be in use by a reader of diffs, which takes no lock.
    ticket_ids = await asyncio.to_thread(_list_ticket_ids, mirror.directory / "tickets", now - _SECONDS_PER_DAY)
    cutoff = now - IDLE_RETENTION_SECONDS
    for ticket in await storage.store.read(list_idle_tickets, ticket_ids, ended_before=cutoff, waiting_before=cutoff):
        if time.monotonic() > deadline:
            return
        # A checkout that was kept may refer to any object in the repository.
        if not storage.home.get_workspace_directory(ticket.id).exists():
            with _log_failure(f"The mirror of Ticket {ticket.id} could not be archived", ticket.id):
                await archive_ticket_mirror(storage, mirror, ticket)
                await storage.store.write(changed_paths.replace_changed_paths, ticket.id, ())
    with _log_failure(f"The mirror {mirror.directory} could not be repacked"):
        await compact_shared_mirror(mirror)


def _list_ticket_ids(parent_directory: Path, modified_before: float) -> list[int]:
    """Return the ids of the Tickets with a directory in `parent_directory` that predates `modified_before`."""
    ticket_ids = []
    for directory in parent_directory.glob("[0-9]*"):
        with suppress(FileNotFoundError):
            if directory.name.isdecimal() and directory.stat().st_mtime < modified_before:
                ticket_ids.append(int(directory.name))
    return ticket_ids


def _remove_abandoned_directories(home: Home, now: float) -> None:
    directories = [
        *find_orphaned_scratch_directories(home),
        *home.workspaces_directory.glob("*.removed"),
        *home.mirrors_directory.glob("*.git/tickets/*.removed"),
    ]
    for pattern in ("mirrors/*.new", "mirrors/*.git/tickets/*.new", "workspaces/discarded/*"):
        for directory in home.root.glob(pattern):
            with suppress(FileNotFoundError):
                if directory.stat().st_ctime < now - _SECONDS_PER_DAY:
                    directories.append(directory)
    for directory in directories:
        with _log_failure(f"{directory} could not be removed"):
            remove_tree(directory)


@contextmanager
def _log_failure(message: str, ticket_id: int | None = None) -> Iterator[None]:
    """Log an expected error after `message` and suppress it, so that one failure does not end the cleanup."""
    try:
        yield
    except TicketInUseError:
        pass
    except (FrontdeskError, OSError) as error:
        log.warning("%s: %s", message, error, extra={"ticket": ticket_id} if ticket_id else None)
