"""Prints a Ticket's outcome and the commands to run next."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from frontdesk.app.views.event_text import ANSWER_LABEL, OUTCOME_LABELS, format_proof_lines, format_verdict
from frontdesk.cli.common import echo, echo_wrapped, print_table
from frontdesk.core.evidence_text import list_evidence_items
from frontdesk.core.proofs import ApprovalRequirement, FileChange, Proof
from frontdesk.core.stages import Stage
from frontdesk.utils.text import escape_invisible_characters, format_cost, format_count
lazy from frontdesk.app.views.candidates import CandidateSummary
lazy from frontdesk.app.views.merge_command import build_merge_command
lazy from frontdesk.app.views.reports import Report
lazy from frontdesk.cli.screenshot_output import print_capture

_COLOURS = frozendict(ok="green", failed="red")
_MAX_LISTED_FILES = 40
_MERGE_LABEL = "Merge it with:"


def print_outcome(report: Report) -> None:
    """Print the outcome, changes, Proof, pending approvals, usage and next steps of `report`."""
    ticket, outcome = report.ticket, report.outcome
    # An answer to a follow-up has no evidence of its own.
    is_proof_first = bool(report.proof and list_evidence_items(report.proof)) and not (outcome and outcome.is_answer)
    if report.proof and is_proof_first:
        _print_proof(report.proof)
        echo()
    if outcome:
        heading, colour = OUTCOME_LABELS[outcome.status], _COLOURS.get(outcome.status, "yellow")
        if outcome.findings is not None:
            heading, colour = "Reviewed", "yellow" if outcome.findings else "green"
        elif outcome.is_answer:
            heading = ANSWER_LABEL
        elif outcome.status == "ok" and ticket.verdict != "proved":
            heading, colour = "Done, but unverified", "yellow"
        elif outcome.status == "ok" and report.is_proof_stale:
            heading, colour = "Done, but the Proof is out of date", "yellow"
        if ticket.is_push_pending:
            heading, colour = f"{heading}, not pushed yet", "yellow"
        details = "" if outcome.details == outcome.summary else outcome.details.rstrip()
        echo_wrapped(remove_repeated_summary(f"{heading}: {outcome.summary}", details), colour)
        if details:
            echo_wrapped(f"\n{details}")
    elif report.pause_summary:
        echo_wrapped(report.pause_summary, "yellow")
    if report.changes:
        _print_changes(report.changes)
    if report.proof and not is_proof_first:
        echo()
        _print_proof(report.proof)
    if report.screenshots:
        print_capture(ticket.id, report.screenshots)
    if len(report.candidates) > 1:
        _print_candidates(report.candidates)
    if report.is_proof_stale:
        echo_wrapped(
            f"The settings have changed since this Proof. Run it again with: frontdesk resume {ticket.id}", "yellow"
        )
    _print_requirements(outcome.concerns if outcome else ())
    spent = ticket.spent
    usage_parts = [
        ticket.route,
        format_count(spent.steps, "step"),
        format_count(spent.tokens, "token"),
        f"cost {format_cost(spent.known_cost)}",
    ]
    echo_wrapped("\n" + " · ".join(str(part) for part in usage_parts if part), "dim")
    for line in _list_next_steps(report):
        # A line break would split a git command that the user copies.
        (echo if line.startswith(_MERGE_LABEL) else echo_wrapped)(line, "bold")


def remove_repeated_summary(text: str, details: str) -> str:
    """Return `text`, of the form "HEADING: SUMMARY REST", without the sentences with which `details` also starts."""
    if not (parts := re.fullmatch(r"(.*?)(?:: |：)(.*)", " ".join(text.split()))):
        return text
    heading, summary = parts.groups()
    character_pairs = zip(summary, " ".join(details.split()), strict=False)
    repeated_text = "".join(pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], character_pairs))
    rest = summary.removeprefix(repeated_text)
    ends_at_sentence = not rest or rest[0] in "….。" or repeated_text.rstrip().endswith(tuple(".!?。！？"))
    return f"{heading}. {rest.lstrip('….。 ')}".rstrip() if repeated_text and ends_at_sentence else text


def _print_requirements(requirements: Sequence[ApprovalRequirement]) -> None:
    """Print one block for each kind of requirement, with its hunks grouped by file."""
    details_by_kind: dict[str, dict[str, list[str]]] = {}
    for requirement in requirements:
        if requirement.kind != "plan":
            details_by_path = details_by_kind.setdefault(requirement.kind.replace("_", " "), {})
            details_by_path.setdefault(requirement.path, []).append(requirement.detail.rstrip())
    for kind, details_by_path in details_by_kind.items():
        echo_wrapped(f"\nNeeds your approval ({kind}):", "yellow")
        for path, details in details_by_path.items():
            hunk_count = f" ({len(details)} hunks)" if len(details) > 1 else ""
            if path:
                echo_wrapped(f"{escape_invisible_characters(path)}{hunk_count}", "bold")
            if any(details):
                echo(escape_invisible_characters("\n".join(details)))


def _print_changes(changes: tuple[FileChange, ...]) -> None:
    echo()
    for change in changes[:_MAX_LISTED_FILES]:
        echo_wrapped(
            f"  {change.change:<8}  {escape_invisible_characters(change.path)}  +{change.added} -{change.removed}"
        )
    if len(changes) > _MAX_LISTED_FILES:
        echo_wrapped(f"  and {format_count(len(changes) - _MAX_LISTED_FILES, 'more file')}")


def _print_proof(proof: Proof) -> None:
    echo_wrapped(f"Proof of {proof.commit[:8]}: {format_verdict(proof)}. {proof.reason}")
    for line in (*(item.format_line() for item in list_evidence_items(proof)), *format_proof_lines(proof)):
        echo_wrapped(f"  {line}")


def _print_candidates(candidates: tuple[CandidateSummary, ...]) -> None:
    rows = [
        (
            f"{candidate.number} (selected)" if candidate.selected else candidate.number,
            candidate.route or "-",
            (candidate.commit or "-")[:8],
            (candidate.verdict or "no Proof").replace("_", " "),
            candidate.failed_tests if candidate.verdict else "-",
        )
        for candidate in candidates
    ]
    echo()
    print_table(("Candidate", "Route", "Commit", "Proof", "Verifier's tests failed"), rows)


def _list_next_steps(report: Report) -> list[str]:
    ticket, status = report.ticket, report.outcome.status if report.outcome else None
    ticket_id = ticket.id
    steps = [f"Pull request: {ticket.pull.url}"] if ticket.pull else []
    if ticket.pushed and ticket.pushed != ticket.commit:
        # `ticket.pushed` is not the branch tip if the user has committed to the branch.
        steps.append(f"{ticket.branch} does not have the newest commit.")
    if ticket.is_push_pending:
        steps.append(report.push_error or "See why the push waits with: frontdesk outbox")
    elif status == "ok" and ticket.pushed and not ticket.pull:
        steps.append(f"Put it in your working tree with: frontdesk apply {ticket_id}")
        if not report.mandate.uncommitted:  # git refuses to merge over uncommitted files.
            merge_command = build_merge_command(report.url or report.mandate.url, ticket.branch, Path.cwd())
            steps.append(f"{_MERGE_LABEL} {merge_command}")
    elif ticket.commit and not ticket.pull:
        steps.append(f"See the work with: frontdesk diff {ticket_id}")
    if ticket.need == "approval":
        steps.append(f"Approve with: frontdesk approve {ticket_id}")
        steps.append(f'Decline with: frontdesk reject {ticket_id} ["what to do instead"]')
    elif ticket.need == "answer":
        steps.append(f'Answer with: frontdesk say {ticket_id} "..."')
    elif ticket.need == "budget":
        steps.append(f"Allow more with: frontdesk budget {ticket_id}")
    elif ticket.stage is Stage.CLOSED:
        steps.append(f'Ticket {ticket_id} is closed. Reopen it with: frontdesk say {ticket_id} "..."')
    elif ticket.is_paused:
        steps.append(f"A running desk retries it by itself. Retry now with: frontdesk resume {ticket_id}")
    elif ticket.stage in (Stage.FAILED, Stage.STOPPED):
        steps.append(f'Continue with: frontdesk resume {ticket_id}    Or give a hint: frontdesk say {ticket_id} "..."')
    return steps
