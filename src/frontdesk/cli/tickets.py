"""`frontdesk tickets`, `show`, `logs` and `diff`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
lazy import msgspec

from frontdesk.cli.common import (
    ConfigOption,
    JsonOption,
    TicketIdArgument,
    echo,
    echo_wrapped,
    format_timestamp,
    print_json,
    run_async,
)
from frontdesk.utils.text import format_cost
lazy from frontdesk.app.views import reports, screenshots
lazy from frontdesk.app.views.event_text import format_event
lazy from frontdesk.cli.outcome_output import print_outcome
lazy from frontdesk.cli.ticket_output import format_stage, print_patch, print_ticket_list
lazy from frontdesk.core.events import EventRecord
lazy from frontdesk.core.events.worker import ToolCompleted
lazy from frontdesk.core.stages import LISTED_STAGES, OPEN_STAGES
lazy from frontdesk.runtime.storage import StorageContext, open_storage
lazy from frontdesk.workspace.diffs import get_ticket_diff

commands = typer.Typer()


@commands.command("tickets")
def list_tickets(
    only_open: Annotated[bool, typer.Option("--open", help="Leave out Tickets that have ended.")] = False,
    include_closed: Annotated[bool, typer.Option("--all", help="Include closed Tickets.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, metavar="N", help="Only the newest N.")] = None,
    search: Annotated[
        str, typer.Option(metavar="TEXT", help="Only Tickets that contain every word, closed ones included.")
    ] = "",
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """List Tickets, the newest last."""
    with open_storage(config) as storage:
        default_stages = None if include_closed else LISTED_STAGES
        if search.strip():
            listed_tickets = reports.search_tickets(storage, search, OPEN_STAGES if only_open else (), limit)[::-1]
        else:
            listed_tickets = reports.list_tickets(storage, OPEN_STAGES if only_open else default_stages, limit)[::-1]
        stale_ids = reports.find_stale_ticket_ids(storage, listed_tickets)
        if json:
            print_json(
                [msgspec.structs.asdict(ticket) | {"proof_stale": ticket.id in stale_ids} for ticket in listed_tickets]
            )
        elif not listed_tickets and search.strip():
            echo_wrapped(f"No Ticket matches {search!r}.")
        elif not listed_tickets:
            echo_wrapped('No Tickets. Start one with: frontdesk run "..."')
        else:
            print_ticket_list(storage, listed_tickets, stale_ids)


@commands.command("show")
def show_ticket(
    ticket_id: TicketIdArgument,
    output_directory: Annotated[
        Path | None, typer.Option("--screenshots", metavar="DIR", help="Save the Ticket's screenshots in DIR.")
    ] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Show a Ticket: its Mandate, Routes, outcome and Proof."""
    with open_storage(config) as storage:
        report = reports.load_report(storage, ticket_id)
        if output_directory:
            for path in run_async(screenshots.export_images(storage, ticket_id, output_directory)):
                echo(f"Saved {path}", err=True)
        ticket, mandate = report.ticket, report.mandate
        if json:
            result = report.as_json() | ({} if report.outcome else {"status": None, "summary": ""})
            print_json(msgspec.structs.asdict(ticket) | result | {"mandate": mandate, "routes": report.routes})
            return
        echo_wrapped(
            f"Ticket {ticket.id}: {format_stage(storage, ticket, is_proof_stale=report.is_proof_stale)}", "bold"
        )
        echo_wrapped(f"{mandate.text.strip()}\n")
        created_at = format_timestamp(ticket.created_at)
        echo_wrapped(f"Asked by {mandate.sender} on {mandate.thread.source}, {created_at}: {mandate.policy}", "dim")
        echo_wrapped(f"Repository {ticket.repo}, branch {ticket.branch}", "dim")
        echo_wrapped(f"Budget: {ticket.limits.steps} steps, {format_cost(ticket.limits.cost)}", "dim")
        for route_event in report.routes:
            if route_event.reason != "resumed":
                echo_wrapped(format_event(route_event) or "", "dim")
        echo_wrapped("" if report.outcome else f"\nLatest: {ticket.latest or 'nothing yet'}")
        print_outcome(report)


@commands.command("logs")
def show_logs(
    ticket_id: TicketIdArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow the log until the Ticket is idle.")] = False,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Print a Ticket's event log, with its Worker's prompts, tool calls and results."""
    json_records: list[dict[str, object]] = []

    def output_record(record: EventRecord) -> None:
        if json:
            kind = record.event.KIND
            json_records.append(
                {"id": record.id, "at": record.timestamp, "task": record.task, "kind": kind, "event": record.event}
            )
        else:
            _print_record(record)

    async def follow_events(storage: StorageContext) -> None:
        async for _, event_records in reports.follow_ticket_events(storage, ticket_id):
            for record in event_records:
                output_record(record)

    with open_storage(config) as storage:
        if follow:
            run_async(follow_events(storage))
        else:
            for record in reports.iter_event_records(storage, ticket_id):
                output_record(record)
    if json:
        print_json(json_records)


@commands.command("diff")
def show_diff(
    ticket_id: TicketIdArgument,
    since: Annotated[str | None, typer.Option(metavar="COMMIT", help="Compare with this commit instead.")] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Print a Ticket's newest commit as a patch against its base."""
    with open_storage(config) as storage:
        patch_bytes = run_async(get_ticket_diff(storage, ticket_id, since=since)).encode(errors="surrogateescape")
    patch = patch_bytes.decode(errors="replace")
    if json:
        print_json({"ticket": ticket_id, "diff": patch})
    elif not patch:
        echo(f"Ticket {ticket_id} has committed no change{f' since {since}' if since else ''}.", err=True)
    elif sys.stdout.isatty():
        print_patch(patch)
    else:
        # Write the unmodified bytes, so that the patch applies.
        sys.stdout.buffer.write(patch_bytes)


def _print_record(record: EventRecord) -> None:
    text = format_event(record.event, verbose=True)
    if text and isinstance(record.event, ToolCompleted):
        echo("\n".join(f"           {line}" for line in text.splitlines()), "dim")
    elif text:
        task = f"[{record.task}] " if record.task else ""
        echo(f"{format_timestamp(record.timestamp)[-8:]} {task}" + text.replace("\n", "\n         "))
