"""Reconciles a Ticket with what changed while it was not running: its settings, its origin and its checkout."""

from frontdesk.core.events import Event
from frontdesk.core.events.execution import ChangesCommitted, Invalidated, OutcomeRecorded
from frontdesk.core.events.lifecycle import BranchRenamed
from frontdesk.core.events.worker import InboxMessageRead, JobEnded, TaskCompleted, ToolCompleted
from frontdesk.core.inbox import InboxMessage
from frontdesk.core.mandates import Mandate
from frontdesk.core.ports.journal import Journal
from frontdesk.git.command import format_name_list
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, tickets
from frontdesk.store.transaction import Transaction, mark_small_query
from frontdesk.workspace.pushing import SETTINGS_CHANGED
from frontdesk.workspace.rebase import Replayer

_LOST_EDITS_MESSAGE = (
    "Your checkout was lost and has been recreated from its last saved state, so edits that you made earlier may be "
    "missing, whatever your history says. Inspect `git status`, `git log` and the files, and redo what is missing "
    "before you finish."
)


async def invalidate_stale_proof(storage: StorageContext, journal: Journal, mandate: Mandate) -> None:
    """Invalidate the Proof of the Ticket's commit if it was made under other settings than the current ones."""
    if storage.settings.is_proof_stale(mandate, journal.ticket.settings_digest):
        await journal.append(Invalidated(SETTINGS_CHANGED))


async def report_lost_edits(storage: StorageContext, journal: Journal) -> None:
    """Tell the Worker if its checkout is missing and the mirror may lack edits that its history records."""
    ticket_id, store = journal.ticket.id, storage.store
    # With a shared database, a checkpoint precedes every recorded edit.
    if storage.shared_database or (storage.home.get_workspace_directory(ticket_id) / "checkout").exists():
        return
    is_lost = await store.read(_has_uncommitted_steps, ticket_id)
    committed = await store.read(events.get_latest_event, ticket_id, ChangesCommitted)
    if not is_lost and committed and committed.commit != journal.ticket.pushed:
        mandate = await store.read(tickets.get_mandate, ticket_id)
        is_lost = not await Mirror(storage.home, mandate.url).get_ticket_mirror(ticket_id).has_commit(committed.commit)
    if is_lost:
        await journal.append(InboxMessageRead(InboxMessage("desk", _LOST_EDITS_MESSAGE)))


async def replay_rewritten_history(journal: Journal, replayer: Replayer) -> bool:
    """Replay the Ticket's work if a force-push removed commits under it. Return True if it was replayed."""
    rewrite = await replayer.find_rewrite(journal.ticket.pushed)
    if rewrite is None:
        return False
    origin = replayer.origin
    name = origin.branch if rewrite.target == "branch" else origin.base_branch or "The base branch"
    reason = f"{name} was rewritten, so the work was replayed on {rewrite.tip[:8]}."
    rename_events: list[Event] = []
    if rewrite.target == "base" and origin.branch_tip:
        # Updating the existing branch would need a force-push.
        branch = await origin.find_free_branch()
        rename_events.append(BranchRenamed(branch))
        reason += f" It continues on {branch}. Delete {origin.branch}, which still has the removed commits."
    await journal.append(*rename_events, Invalidated(reason))
    result = await replayer.replay_work(rewrite)
    instructions = []
    if result.removed_paths:
        instructions.append(
            f"The rewrite deleted {format_name_list(result.removed_paths, 50)}. Do not restore that content."
        )
    if result.conflicts:
        instructions.append(f"Resolve the conflicts in {format_name_list(result.conflicts, 50)}, then finish.")
    if instructions:
        await journal.append(InboxMessageRead(InboxMessage("desk", " ".join([reason, *instructions]))))
    return True


@mark_small_query
def _has_uncommitted_steps(tx: Transaction, ticket_id: int) -> bool:
    """Return True if a tool or a Task ran after the checkout was last committed."""
    for record in events.list_event_records(
        tx, ticket_id, (ChangesCommitted, ToolCompleted, JobEnded, TaskCompleted), task="", last_count=1
    ):
        if not isinstance(record.event, ChangesCommitted):
            # These outcomes commit the checkout first, and record no commit if it is unchanged.
            later_records = events.list_event_records(
                tx, ticket_id, [OutcomeRecorded], task="", after_id=record.id, first_count=1
            )
            return not any(
                isinstance(row.event, OutcomeRecorded) and row.event.outcome.status in ("ok", "blocked")
                for row in later_records
            )
    return False
