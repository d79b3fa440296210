"""`frontdesk outbox`, `backup` and `restore`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from frontdesk.cli.common import (
    ConfigOption,
    JsonOption,
    LimitOption,
    create_ticket_actions,
    echo,
    format_timestamp,
    print_json,
    print_table,
    run_async,
)
from frontdesk.utils.text import format_count, format_single_line
lazy from frontdesk.app.admin.backup import create_backup
lazy from frontdesk.app.admin.restore import restore_backup
lazy from frontdesk.app.views import triggers
lazy from frontdesk.app.views.triggers import OutboxRow
lazy from frontdesk.core.home import Home
lazy from frontdesk.runtime.storage import open_storage

commands = typer.Typer()


@commands.command("outbox")
def manage_outbox(
    retry: Annotated[int | None, typer.Option(metavar="ROW", help="Retry a stuck or dropped row now.")] = None,
    drop: Annotated[
        int | None, typer.Option(metavar="ROW", help="Drop a row, so that the rows behind it are sent.")
    ] = None,
    limit: LimitOption = 100,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """List undelivered replies and pushes, or retry or drop one."""
    if retry is not None and drop is not None:
        raise typer.BadParameter("Give --retry or --drop, not both.")
    with open_storage(config) as storage:
        if retry is not None:
            rows = [run_async(create_ticket_actions(storage).retry_outbox_row(retry))]
        elif drop is not None:
            rows = [run_async(create_ticket_actions(storage).drop_outbox_row(drop))]
        else:
            rows = triggers.list_undelivered_rows(storage, limit)
    if json:
        print_json(rows)
    elif rows:
        print_table(
            ("Row", "State", "Thread", "Ticket", "Act", "Attempts", "Next", "Error"), map(_build_outbox_cells, rows)
        )
    else:
        echo("Everything is delivered.")


@commands.command("backup")
def write_backup(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="The archive to write, or a directory for frontdesk-TIME.tar.gz."),
    ] = ".",
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """Write the database, the settings and the mirrors to one archive. The desk may be running."""
    name = f"frontdesk-{datetime.now():%Y%m%d-%H%M%S}.tar.gz"
    target = Path(file, name) if file.endswith("/") or Path(file).is_dir() else Path(file)
    with open_storage(config) as storage:
        run_async(create_backup(storage, target))
    if json:
        print_json({"file": str(target), "bytes": target.stat().st_size})
    else:
        echo(f"Wrote {target}. Restore it with: frontdesk restore FILE")


@commands.command("restore")
def restore_home(
    archive: Annotated[Path, typer.Argument(metavar="ARCHIVE", help="A file that `backup` wrote.")],
    replace_data: Annotated[
        bool, typer.Option("--replace", help="Move the home's present data to a subdirectory.")
    ] = False,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", help="Continue active Tickets and read missed messages. For a desk that has not run since."
        ),
    ] = False,
    json: JsonOption = False,
) -> None:
    """Restore a backup into FRONTDESK_HOME. No desk may be running there."""
    result = run_async(restore_backup(Home.from_environment(), archive, replace_data=replace_data, resume=resume))
    if json:
        print_json(result)
        return
    echo(f"Restored {archive} into {result.home}.")
    if result.previous_data:
        echo(f"The previous data is in {result.previous_data}.")
    if not resume:
        echo("The original desk may have run after the backup, so Sources will not read the messages sent since then.")
    if result.stopped_tickets:
        ticket_ids = ", ".join(map(str, result.stopped_tickets))
        echo(f"Active Tickets were stopped: {ticket_ids}. Continue one with: frontdesk resume N")
    if result.held_messages:
        echo(f"Held: {format_count(result.held_messages, 'undecided message')}. List them with: frontdesk accept")


def _build_outbox_cells(row: OutboxRow) -> tuple[object, ...]:
    act = format_single_line(f"{type(row.act).__name__} {getattr(row.act, 'text', getattr(row.act, 'branch', ''))}", 50)
    next_attempt = format_timestamp(row.due_at) if row.state == "waiting" else ""
    return row.id, row.state, row.thread, row.ticket or "", act, row.attempts, next_attempt, row.error
