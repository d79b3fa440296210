"""Shared options and output functions. Output never interprets user or model text as markup."""

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
lazy import asyncio
lazy import signal

import typer
lazy import msgspec
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from frontdesk.cli import gc_tuning
from frontdesk.cli.completion import complete_ticket_id
from frontdesk.utils.text import strip_control_characters
lazy from frontdesk.app.ticket_actions import TicketActions
lazy from frontdesk.cli.layout import compute_column_widths, get_terminal_width, wrap_text
lazy from frontdesk.runtime.locks import get_local_person
lazy from frontdesk.runtime.storage import StorageContext

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The settings file. Default: frontdesk.toml in FRONTDESK_HOME."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else, on standard output.")]
LimitOption = Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="The maximum number of rows.")]
TicketIdArgument = Annotated[
    int, typer.Argument(metavar="N", help="The Ticket's number.", autocompletion=complete_ticket_id)
]


def run_async[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine`, and restore normal garbage collection once its lazy imports have had time to load."""
    with asyncio.Runner() as runner:
        runner.get_loop().call_later(gc_tuning.STARTUP_SECONDS, gc_tuning.resume_garbage_collection)
        return runner.run(coroutine)


async def run_until_signal[T](awaitable: Awaitable[T]) -> T:
    """Await `awaitable`, cancelling it on SIGINT, SIGTERM or SIGHUP so that it can clean up.

    An ignored SIGTERM or SIGHUP, as under `nohup`, stays ignored.
    """
    task = asyncio.ensure_future(awaitable)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN or signal_number is signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
    return await task


def echo(text: str = "", style: str | None = None, *, err: bool = False) -> None:
    """Print a line with no markup and no control character. `style` is a colour or "bold" or "dim"."""
    line = strip_control_characters(text)
    if style:
        is_text_attribute = style in ("bold", "dim")
        line = typer.style(
            line, fg=None if is_text_attribute else style, bold=style == "bold" or None, dim=style == "dim" or None
        )
    typer.echo(line, err=err)


def echo_wrapped(text: str, style: str | None = None, *, err: bool = False) -> None:
    """Like `echo`, but on a terminal break long lines between words. Use it for prose, not for code."""
    width = get_terminal_width(err=err)
    echo(wrap_text(strip_control_characters(text), width) if width else text, style, err=err)


def print_json(value: object) -> None:
    """Print plain data, msgspec Structs or pydantic models."""
    data = msgspec.json.encode(value, enc_hook=_encode_unknown_type)
    typer.echo(msgspec.json.format(data))  # As bytes: JSON is UTF-8 whatever the locale.


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    title: str | None = None,
    print_narrow_row: Callable[[int], None] | None = None,
) -> None:
    """Print a table on a terminal, and tab-separated lines elsewhere.

    If the table would need a break inside a word, each cell gets a line of its own, or `print_narrow_row` is called
    with the index of each row.
    """
    cells = [[" ".join(strip_control_characters(str(cell)).split()) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        title_lines = [title] if title else []
        typer.echo("\n".join(title_lines + ["\t".join(row) for row in (columns, *cells)]))
        return
    console = Console()
    widths = compute_column_widths([columns, *cells], console.width)
    if widths is None:
        if title:
            echo_wrapped(title, "bold")
        for index, row in enumerate(cells):
            if print_narrow_row:
                print_narrow_row(index)
            else:
                _print_record(columns, row)
        return
    table = Table(box=None, header_style="dim", pad_edge=False, title=Text(title or "", "bold"), title_justify="left")
    for column, width in zip(columns, widths, strict=True):
        table.add_column(Text(column), overflow="fold", max_width=width)
    for row in cells:
        table.add_row(*map(Text, row))
    console.print(table)


def _print_record(columns: Sequence[str], row: Sequence[str]) -> None:
    for index, (column, cell) in enumerate(zip(columns, row, strict=True)):
        if cell:
            line = f"{column}: {cell}" if column else cell
            echo_wrapped(f"  {line}" if index else line, None if index else "bold")


def _encode_unknown_type(value: object) -> object:
    dump = getattr(value, "model_dump", None)
    return dump(mode="json") if dump else str(value)


def create_ticket_actions(storage: StorageContext) -> TicketActions:
    """Return the Ticket actions of the local user."""
    return TicketActions.from_storage(storage, get_local_person())


def format_timestamp(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"
