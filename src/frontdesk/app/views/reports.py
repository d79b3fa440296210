"""Ticket reports and event logs. Imports no HTTP client, so that read-only commands start quickly."""

from collections.abc import AsyncIterator, Collection, Iterator
from copy import replace
from dataclasses import dataclass
from typing import Any

from frontdesk.app.views.candidates import CandidateSummary, list_candidates
from frontdesk.core.errors import UsageError
from frontdesk.core.events import EventRecord
from frontdesk.core.events.execution import ChangesCommitted, OutcomeRecorded, RouteSelected
from frontdesk.core.events.screenshots import PagesCaptured
from frontdesk.core.mandates import Mandate
from frontdesk.core.nodes import is_dispatched
from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import FileChange, Proof
from frontdesk.core.stages import ACTIVE_STAGES, RUNNING_STAGES, Stage
from frontdesk.core.tasks import MAX_OUTPUT_TAIL_CHARACTERS, MAX_SUMMARY_CHARACTERS, Artifact, Result, Verification
from frontdesk.core.tickets import Ticket
from frontdesk.runtime.storage import StorageContext
from frontdesk.store import events, notifications, outbox, proofs, tickets
from frontdesk.store.transaction import Transaction
from frontdesk.utils.text import truncate_text
lazy from frontdesk.store.reports import TicketFilter, find_tickets

_EXIT_CODES = frozendict(ok=0, failed=1, blocked=3, budget_exhausted=4)
_PAGE_SIZE = 500


@dataclass(frozen=True)
class Report:
    """A Ticket with its Mandate, outcome, Proof and changes."""

    ticket: Ticket
    mandate: Mandate
    outcome: Outcome | None
    """None until the Ticket is idle, after a stop, and after an unfinished Ticket was closed."""
    proof: Proof | None
    """The Proof of the Ticket's newest commit."""
    changes: tuple[FileChange, ...]
    """The changes of that commit, proved or not."""
    routes: list[RouteSelected]
    url: str = ""
    """The repository's current URL. Empty if the settings were not read."""
    is_proof_stale: bool = False
    """The repository's settings have changed since `proof` was made."""
    push_error: str = ""
    """Why the pending push was refused. Empty if no push is pending, or if it is still queued."""
    candidates: tuple[CandidateSummary, ...] = ()
    """The candidates of the latest request."""
    screenshots: PagesCaptured | None = None
    """The newest capture of the pages in `preview`. It may be of an earlier commit."""

    @property
    def pause_summary(self) -> str:
        """The reason why the Ticket is paused, or an empty string if it is not."""
        return f"Paused: {self.ticket.pause.reason}" if self.ticket.is_paused and self.ticket.pause else ""

    @property
    def result(self) -> Result:
        """The Result envelope. Its verification is the first failed check, or else the last check."""
        outcome = self.outcome or Outcome("failed", self.pause_summary or f"The Ticket is {self.ticket.stage}.")
        proof = self.proof
        checks = proof.checks if proof and proof.verdict != "unverified" else ()
        check = next((check for check in checks if not check.passed), checks[-1] if checks else None)
        verification = None
        if check:
            output_tail = check.output_tail[-MAX_OUTPUT_TAIL_CHARACTERS:]
            verification = Verification(command=check.command, exit_code=check.exit_code, output_tail=output_tail)
        return Result(
            task_id=str(self.ticket.id),
            status=outcome.status,
            artifacts=tuple(
                Artifact(path=change.path, change=change.change, sha256=change.sha256, bytes=change.bytes)
                for change in self.changes
            ),
            verification=verification,
            summary=truncate_text(outcome.summary, MAX_SUMMARY_CHARACTERS),
            steps=self.ticket.spent.steps,
        )

    @property
    def exit_code(self) -> int:
        return UsageError.exit_code if self.outcome and self.outcome.wrong_settings else _EXIT_CODES[self.result.status]

    def as_json(self) -> dict[str, Any]:
        """Return the Result, with the Ticket's branch, commit and usage beside its fields."""
        ticket, spent = self.ticket, self.ticket.spent
        return self.result.model_dump(mode="json") | {
            "ticket": ticket.id,
            "branch": ticket.branch if ticket.pushed else None,
            "commit": ticket.commit,
            "pushed": ticket.pushed,
            "push_pending": ticket.is_push_pending,
            "push_error": self.push_error or None,
            "changed": bool(self.outcome and self.outcome.commit),
            "usage": {
                "calls": spent.steps,
                "input_tokens": spent.input_tokens,
                "cached_tokens": spent.cached_tokens,
                "output_tokens": spent.output_tokens,
                "cost": spent.known_cost,
            },
            "details": self.outcome.details if self.outcome else "",
            "findings": self.outcome.findings if self.outcome else None,
            "route": str(ticket.route) if ticket.route else None,
            "evidence": ticket.evidence,
            "candidates": self.candidates,
            "proof": self.proof,
            "proof_stale": self.is_proof_stale,
            "screenshots": self.screenshots,
            "pull_request": ticket.pull.url if ticket.pull else None,
        }


def load_report(storage: StorageContext, ticket_id: int) -> Report:
    """Return the Report of `ticket_id`, compared with the current settings."""
    report = storage.store.read_blocking(read_report, ticket_id)
    settings, mandate = storage.settings, report.mandate
    is_proof_stale = settings.is_proof_stale(mandate, report.ticket.settings_digest)
    if report.ticket.is_push_pending and not is_unfinished(storage, report.ticket):
        report = replace(report, push_error=storage.store.read_blocking(outbox.find_push_error, ticket_id))
    return replace(report, url=settings.get_ticket_url(mandate), is_proof_stale=is_proof_stale)


def read_report(tx: Transaction, ticket_id: int) -> Report:
    """Return the stored Report of `ticket_id`, without `url` and `is_proof_stale`."""
    ticket = tickets.get(tx, ticket_id)
    outcomes = [event.outcome for event in events.list_events(tx, ticket_id, OutcomeRecorded)]
    proof = proofs.find_proof(tx, ticket_id, ticket.commit)
    commits = () if proof else reversed(events.list_events(tx, ticket_id, ChangesCommitted))
    changes = (
        proof.changes if proof else next((event.changes for event in commits if event.commit == ticket.commit), ())
    )
    is_outcome_obsolete = ticket.stage is Stage.STOPPED or (ticket.stage is Stage.CLOSED and ticket.status != "ok")
    return Report(
        ticket,
        tickets.get_mandate(tx, ticket_id),
        outcomes[-1] if ticket.status and not is_outcome_obsolete else None,
        proof,
        changes,
        events.list_events(tx, ticket_id, RouteSelected),
        candidates=list_candidates(tx, ticket),
        screenshots=events.get_latest_event(tx, ticket_id, PagesCaptured),
    )


def list_tickets(
    storage: StorageContext, stages: Collection[Stage] | None = None, limit: int | None = None
) -> list[Ticket]:
    return storage.store.read_blocking(tickets.list_tickets, stages, limit)


def search_tickets(
    storage: StorageContext, query: str, stages: Collection[Stage] = (), limit: int | None = None
) -> list[Ticket]:
    """Return the Tickets that match the full-text `query`, newest first. Empty `stages` match every stage."""
    return storage.store.read_blocking(find_tickets, TicketFilter(query, stages), limit)


def find_stale_ticket_ids(storage: StorageContext, candidates: Collection[Ticket]) -> set[int]:
    """Return the ids of the `candidates` whose Proof is out of date under the current settings."""
    return storage.store.read_blocking(proofs.find_stale_ticket_ids, storage.settings, candidates)


def is_orphaned(storage: StorageContext, ticket: Ticket) -> bool:
    """Return whether the process that ran `ticket` has died. Temporal recovers Tickets that run on nodes."""
    return (
        ticket.stage in RUNNING_STAGES and not is_dispatched(ticket.owner) and not storage.is_owner_alive(ticket.owner)
    )


def is_unfinished(storage: StorageContext, ticket: Ticket) -> bool:
    """Return whether `ticket` needs only a process to continue: it is queued, orphaned or undelivered."""
    undelivered = ticket.status == "ok" and storage.store.read_blocking(outbox.list_unfinished_rows, ticket.id)
    return ticket.stage is Stage.QUEUED or is_orphaned(storage, ticket) or bool(undelivered)


def iter_event_records(storage: StorageContext, ticket_id: int) -> Iterator[EventRecord]:
    """Yield every event of `ticket_id`, reading one page at a time."""
    storage.store.read_blocking(tickets.get, ticket_id)
    after_id = 0
    while page := storage.store.read_blocking(
        events.list_event_records, ticket_id, after_id=after_id, first_count=_PAGE_SIZE
    ):
        yield from page
        after_id = page[-1].id


async def follow_ticket_events(
    storage: StorageContext, ticket_id: int, after_id: int = 0
) -> AsyncIterator[tuple[Ticket, list[EventRecord]]]:
    """Yield the Ticket and each page of its events after `after_id`, until it is idle."""

    def read_page(tx: Transaction, after_id: int) -> tuple[Ticket, list[EventRecord]]:
        return tickets.get(tx, ticket_id), events.list_event_records(
            tx, ticket_id, after_id=after_id, first_count=_PAGE_SIZE
        )

    with storage.store.watch_topics(notifications.get_events_topic(ticket_id)) as watch:
        while True:
            ticket, page = await storage.store.read(read_page, after_id)
            yield ticket, page
            after_id = page[-1].id if page else after_id
            if len(page) == _PAGE_SIZE:
                continue
            if ticket.stage not in ACTIVE_STAGES or is_orphaned(storage, ticket):
                return
            await watch.wait(2)
