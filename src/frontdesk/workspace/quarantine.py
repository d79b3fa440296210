"""Keeps a commit with unapproved content off every branch, whichever way its round ends."""

from msgspec.structs import replace

from frontdesk.core.events.execution import NoticeLogged, OutcomeRecorded
from frontdesk.core.outcomes import Outcome
from frontdesk.core.ports.journal import Journal
from frontdesk.core.tickets import Ticket
from frontdesk.proof.hygiene import Inspection
from frontdesk.store import events
from frontdesk.store.transaction import Transaction, mark_small_query


async def apply_quarantine(journal: Journal, outcome: Outcome, inspection: Inspection) -> Outcome:
    """Return `outcome`, marked as quarantined if the `inspection` of its commit blocks delivery."""
    if not inspection.blocks_delivery:
        return outcome
    if outcome.proof is None:
        await journal.append(NoticeLogged(f"The commit is not pushed. {inspection.reason}", warning=True))
    return replace(outcome, is_quarantined=True)


@mark_small_query
def list_parent_candidates(tx: Transaction, ticket: Ticket) -> list[str]:
    """List the commits that may have been pushed, newest first.

    Quarantined commits are left out, so the next commit replaces them and their content is in no branch's history.
    """
    outcomes = [event.outcome for event in events.list_events(tx, ticket.id, OutcomeRecorded)]
    released = {outcome.commit for outcome in outcomes if not outcome.is_quarantined}
    quarantined = {outcome.commit for outcome in outcomes} - released
    commits = dict.fromkeys([ticket.commit, *(outcome.commit for outcome in reversed(outcomes)), ticket.pushed])
    return [commit for commit in commits if commit and commit not in quarantined]
