"""The versions of a Ticket's work that can be reviewed: its commits, and the edits that a stop left uncommitted."""

from dataclasses import dataclass

from frontdesk.core.events.execution import ChangesCommitted
from frontdesk.core.stages import Stage
from frontdesk.core.tickets import Ticket
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events
from frontdesk.store.transaction import Transaction
lazy from frontdesk.store import checkpoints

_INTERRUPTED_STAGES = frozenset({Stage.STOPPED, Stage.FAILED, Stage.CLOSED})


@dataclass(frozen=True)
class Revision:
    """A `commit` in the Ticket's mirror, and the `base` that its diff starts from."""

    commit: str
    base: str
    timestamp: float
    is_snapshot: bool = False
    """True for uncommitted edits, which have no Proof."""


def list_committed_revisions(tx: Transaction, ticket_id: int) -> list[Revision]:
    """List the commits of `ticket_id`, oldest first. A commit that was restored is listed at its later position."""
    revisions: dict[str, Revision] = {}
    for record in events.list_event_records(tx, ticket_id, [ChangesCommitted], task=""):
        if isinstance(event := record.event, ChangesCommitted):
            revisions.pop(event.commit, None)
            revisions[event.commit] = Revision(event.commit, event.base, record.timestamp)
    return list(revisions.values())


def may_have_uncommitted_edits(ticket: Ticket) -> bool:
    return ticket.stage in _INTERRUPTED_STAGES


async def find_snapshot_revision(storage: StorageContext, ticket: Ticket, mirror: Mirror) -> Revision | None:
    """Return the edits that were saved after the last commit of `ticket`, or None if there are none."""
    if not may_have_uncommitted_edits(ticket):
        return None
    if storage.shared_database and (chain := await storage.store.read(checkpoints.list_checkpoints, ticket.id)):
        refs = chain[-1].refs
    else:
        refs = (await CheckoutRefs.load(mirror, get_ticket_ref_prefix(ticket.id))).refs
    if "snapshot" not in refs:
        return None
    snapshot, head = refs["snapshot"], refs.get("head", refs["start"])
    if snapshot == head or await mirror.get_tree_id(snapshot) == await mirror.get_tree_id(head):
        return None
    return Revision(snapshot, refs.get("base", refs["start"]), ticket.updated_at, is_snapshot=True)
