"""Saves a running Ticket's files in the database, so that its log is never ahead of them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.events import Event, execution, worker
from frontdesk.core.forwarding_journal import ForwardingJournal
from frontdesk.core.ports.journal import Journal
from frontdesk.core.tickets import Ticket
from frontdesk.git import packs
from frontdesk.git.checkout_refs import CheckoutRefs
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import checkpoints
from frontdesk.store.checkpoints import Checkpoint, get_head_commit
from frontdesk.workspace.checkpoint_restore import CHECKOUT_ID_FILENAME
from frontdesk.workspace.ticket_workspace import TicketWorkspace

_READ_ONLY_TOOLS = {"read", "say", "hand_back", "message", "finish"} | {"search", "think", "fetch"}
"""The Worker's tools, and the tool kinds of external agents, that change no files."""
_SAVES_PER_REPACK = 50


def create_checkpointing_journal(
    storage: StorageContext, journal: Journal, workspace: TicketWorkspace, last_checkpoint: Checkpoint | None
) -> Journal:
    """Return a Journal that saves the files before it records a tool's result or a commit."""
    return _CheckpointingJournal(
        journal,
        _WorkspaceSaver(CheckpointWriter(storage, journal.ticket, workspace.checkout_refs, last_checkpoint), workspace),
    )


class CheckpointWriter:
    """Copies a Ticket's new refs and git objects from the mirror to the database."""

    def __init__(
        self, storage: StorageContext, ticket: Ticket, checkout_refs: CheckoutRefs, last_checkpoint: Checkpoint | None
    ) -> None:
        self._store, self._ticket, self._mirror = storage.store, ticket, checkout_refs.mirror
        self._saved_refs = last_checkpoint.refs if last_checkpoint else {}
        self._save_count = 0
        id_path = storage.home.get_workspace_directory(ticket.id) / CHECKOUT_ID_FILENAME
        self._checkout_id = id_path.read_text() if last_checkpoint and id_path.exists() else uuid4().hex
        if id_path.parent.exists():
            id_path.write_text(self._checkout_id)

    async def save_checkpoint(self, refs: dict[str, str]) -> None:
        """Store `refs` and their new objects. A new commit supersedes the snapshots that led to it."""
        if refs == self._saved_refs:
            return
        ticket, previous_refs = self._ticket, self._saved_refs
        superseded: Sequence[Checkpoint] = ()
        if previous_refs and refs["start"] != previous_refs["start"]:
            # The work was replayed, and the origin may no longer have the commit that the chain starts from.
            superseded, previous_refs = await self._store.read(checkpoints.list_checkpoints, ticket.id), {}
        elif previous_refs and get_head_commit(refs) != get_head_commit(previous_refs):
            kept, superseded = checkpoints.split_at_last_commit(
                await self._store.read(checkpoints.list_checkpoints, ticket.id)
            )
            previous_refs = kept[-1].refs if kept else {}
        pack = await packs.create_pack(self._mirror, set(refs.values()), {refs["start"], *previous_refs.values()})
        await self._store.write_concurrently(
            checkpoints.add_checkpoint, ticket.id, ticket.epoch, self._checkout_id, refs, pack, superseded
        )
        self._saved_refs = refs
        if self._save_count % _SAVES_PER_REPACK == 0:
            await self._mirror.repack_if_needed()
        self._save_count += 1


@dataclass
class _WorkspaceSaver:
    """The checkpoint state that a Ticket's Journal shares with the Journals of its Tasks."""

    writer: CheckpointWriter
    workspace: TicketWorkspace
    has_tasks: bool = False
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _has_warned: bool = False

    async def save_workspace(self, *, include_edits: bool, include_forks: bool) -> Sequence[Event]:
        """Write a checkpoint. Return the warning events to log if the edits cannot be saved."""
        checkout_refs, notices = self.workspace.checkout_refs, []
        async with self._lock:
            try:
                if include_edits:
                    await self.workspace.save_edits(include_forks=include_forks)
            except InfrastructureError as error:
                # The Worker may still fix it, such as by deleting a huge file. If not, the commit fails for it.
                if not self._has_warned:
                    self._has_warned = True
                    notices.append(
                        execution.NoticeLogged(f"Its edits are on this machine only, for now. {error}", warning=True)
                    )
            # Only the mirror knows the refs of forks.
            await self.writer.save_checkpoint(
                await checkout_refs.mirror.list_refs(checkout_refs.ref_prefix)
                if self.has_tasks
                else dict(checkout_refs.refs)
            )
        return notices


class _CheckpointingJournal(ForwardingJournal):
    """A Journal that writes a checkpoint before it appends events that may follow a file change."""

    def __init__(self, journal: Journal, saver: _WorkspaceSaver) -> None:
        super().__init__(journal)
        self._saver = saver
        self._lock = asyncio.Lock()
        self._read_only_call_ids: set[str] = set()

    def get_task_journal(self, task: str) -> _CheckpointingJournal:
        self._saver.has_tasks = True
        return _CheckpointingJournal(self._journal.get_task_journal(task), self._saver)

    async def append(self, *events: Event) -> None:
        async with self._lock:
            notices: Sequence[Event] = ()
            has_edits = self._detect_edits(events)
            if has_edits or any(isinstance(event, execution.ChangesCommitted) for event in events):
                notices = await self._saver.save_workspace(include_edits=has_edits, include_forks=bool(self.task))
            await self._journal.append(*notices, *events)

    def _detect_edits(self, events: Sequence[Event]) -> bool:
        """Return whether `events` may follow a file change, and track the read-only tool calls among them."""
        has_edits = False
        for event in events:
            match event:
                case worker.ModelResponded(response):
                    self._read_only_call_ids = {
                        call.id for call in response.tool_calls if call.name in _READ_ONLY_TOOLS
                    }
                case worker.ToolCompleted(result) if event.refused or result.call_id in self._read_only_call_ids:
                    pass
                case worker.ToolCompleted() | worker.JobEnded() | worker.TaskCompleted() | worker.ClaimSubmitted():
                    has_edits = True
        return has_edits
