"""Moves a desk from SQLite to PostgreSQL: every table, and the work that only its mirrors and checkouts hold."""

import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, func, select

from frontdesk.app.service.desk import Desk, open_desk
from frontdesk.core.errors import InfrastructureError, UsageError
from frontdesk.core.home import Home
from frontdesk.core.tickets import Ticket
from frontdesk.git.checkout_refs import CheckoutRefs, get_ticket_ref_prefix
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.locks import require_no_other_owner
from frontdesk.runtime.runtime import open_runtime
from frontdesk.runtime.settings_loader import LiveSettings
from frontdesk.runtime.storage import connect_postgres
from frontdesk.store import checkpoints, schema, tickets
from frontdesk.store.backend import DatabaseBackend
from frontdesk.store.database import Store
from frontdesk.store.transaction import Transaction
from frontdesk.workspace.checkout import CLEAN_MARKER_FILENAME
from frontdesk.workspace.checkpoint_save import CheckpointWriter
from frontdesk.workspace.ticket_workspace import open_workspace

_BATCH_SIZE = 1_000


@dataclass(frozen=True)
class DatabaseMoveResult:
    """The number of rows copied, and the new path of the SQLite file."""

    row_counts: dict[str, int]
    """By table."""
    old_database_path: Path


async def move_database(config: Path | None) -> DatabaseMoveResult:
    """Copy the desk to `cluster.database_url`. SQLite remains its database until the file is renamed."""
    home = Home.from_environment()
    cluster = LiveSettings.from_home(home, config).current.cluster
    if not cluster.database_url:
        raise UsageError("Name the database to move to in the settings first: cluster.database_url.")
    if not home.database_file.exists():
        raise UsageError(f"There is nothing to move: {home.database_file} does not exist.")
    with closing(Store(connect_postgres(cluster))) as target:
        await target.read(_require_empty, target.backend)
        async with open_runtime(config, home, force_sqlite=True) as runtime, open_desk(runtime) as desk:
            desk.acquire_instance_lock()
            require_no_other_owner(home, runtime.owner)
            for ticket in await runtime.store.read(tickets.list_tickets):
                await _checkpoint_ticket(desk, ticket)
            # The write transaction prevents inserts during the copy.
            row_counts = await runtime.store.write(lambda tx: _copy_tables(tx.db, target.backend))
    old_database_path = home.database_file.with_suffix(f".moved-{int(time.time())}.db")
    home.database_file.rename(old_database_path)
    return DatabaseMoveResult(row_counts, old_database_path)


async def _checkpoint_ticket(desk: Desk, ticket: Ticket) -> None:
    """Save the commits and uncommitted edits of `ticket` as a checkpoint in the database."""
    runtime = desk.runtime
    mandate = await runtime.store.read(tickets.get_mandate, ticket.id)
    workspace_directory = runtime.home.get_workspace_directory(ticket.id)
    if (workspace_directory / "checkout").exists() and not (workspace_directory / CLEAN_MARKER_FILENAME).exists():
        try:
            async with open_workspace(
                runtime, ticket, mandate, credential=desk.get_git_credential, log_notice=_discard_notice
            ) as workspace:
                await workspace.save_snapshot()
        except InfrastructureError as error:
            raise InfrastructureError(
                f"The edits in {workspace_directory} cannot be saved, so nothing was moved. {error}"
                " Fix that, or move the directory away to continue without them."
            ) from None
    checkout_refs = await CheckoutRefs.load(
        Mirror(runtime.home, mandate.url).get_ticket_mirror(ticket.id), get_ticket_ref_prefix(ticket.id)
    )
    if "start" in checkout_refs.refs:
        saved_checkpoints = await runtime.store.read(checkpoints.list_checkpoints, ticket.id)
        await CheckpointWriter(
            runtime, ticket, checkout_refs, saved_checkpoints[-1] if saved_checkpoints else None
        ).save_checkpoint(checkout_refs.refs)


async def _discard_notice(text: str) -> None:
    """Ignore a workspace notice, which was already reported when the Ticket started."""


def _require_empty(tx: Transaction, target: DatabaseBackend) -> None:
    for table in schema.metadata.sorted_tables:
        if tx.db.execute(select(table).limit(1)).first():
            raise UsageError(f"The database {target.name} is in use: its table {table.name} has rows. Name a new one.")


def _copy_tables(source: Connection, target: DatabaseBackend) -> dict[str, int]:
    """Copy every table to `target`, advance its id sequences, and return the row count of each table."""
    row_counts = {}
    with target.engine.begin() as db:
        target.begin_write(db)
        _require_empty(Transaction(db, 0), target)
        for table in schema.metadata.sorted_tables:
            has_large_rows = table is schema.cluster.checkpoints or table is schema.screenshots.screenshots
            batch_size = 1 if has_large_rows else _BATCH_SIZE
            for rows in source.execute(select(table)).mappings().partitions(batch_size):
                db.execute(table.insert(), [dict(row) for row in rows])
            row_counts[table.name] = db.scalar(select(func.count()).select_from(table)) or 0
            if (id_column := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, id_column.name)
                db.execute(select(func.setval(sequence, func.coalesce(func.max(id_column), 0) + 1, False)))
    return row_counts
