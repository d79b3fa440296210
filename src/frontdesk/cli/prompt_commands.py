"""The slash commands of the prompts of `chat` and `run`: their help, and those that only print."""

import re
from typing import NamedTuple

from frontdesk.app.ticket_commands import find_unknown_command
from frontdesk.app.views import reports, tickets
from frontdesk.cli.common import echo, echo_wrapped
from frontdesk.cli.layout import get_terminal_width
from frontdesk.cli.outcome_output import print_outcome
from frontdesk.cli.ticket_output import format_stage, iter_progress_lines, print_patch, print_ticket_lines
from frontdesk.core.errors import UsageError, format_suggestion
from frontdesk.core.stages import OPEN_STAGES
from frontdesk.runtime.storage import StorageContext
from frontdesk.workspace.diffs import get_ticket_diff

_MAX_LISTED_TICKETS = 50
_MAX_LOG_LINES = 40
_MIN_HELP_TABLE_WIDTH = 66


class PromptCommand(NamedTuple):
    """A slash command's argument syntax and description."""

    arguments: str
    description: str

    @property
    def takes_ticket_id(self) -> bool:
        return self.arguments.startswith("N")


COMMANDS = frozendict(
    {
        "/tickets": PromptCommand("", "List the open Tickets and their latest steps"),
        "/status": PromptCommand("N", "Show a Ticket's stage and cost"),
        "/show": PromptCommand("N", "Show its outcome and Proof"),
        "/diff": PromptCommand("N", "Show its newest commit"),
        "/logs": PromptCommand("N", "Show its latest steps"),
        "/ask": PromptCommand("N TEXT", "Ask without interrupting its Worker"),
        "/approve": PromptCommand("N", "Approve what it waits for"),
        "/reject": PromptCommand("N [TEXT]", "Decline it. Without TEXT, it closes"),
        "/stop": PromptCommand("N", "Stop it, and keep its work"),
        "/resume": PromptCommand("N", "Continue it"),
        "/budget": PromptCommand("N [$5]", "Raise its budget"),
        "/close": PromptCommand("N...", "Close it, and keep its commits"),
        "/plan": PromptCommand("TEXT", "Open a Ticket that posts its plan first"),
        "/attempts": PromptCommand("2-8 TEXT", "Open a Ticket with parallel candidates"),
        "/help": PromptCommand("", "List the commands"),
        "/quit": PromptCommand("", "Leave"),
    }
)
QUIT_COMMANDS = ("/quit", "/exit")


def print_help(introduction: str, *, excluded_names: tuple[str, ...] = ()) -> None:
    """Print `introduction`, and each command except `excluded_names`."""
    echo_wrapped(introduction, "dim")
    is_narrow = (get_terminal_width() or _MIN_HELP_TABLE_WIDTH) < _MIN_HELP_TABLE_WIDTH
    for name, command in COMMANDS.items():
        if name not in excluded_names:
            usage = f"{name} {command.arguments}".strip()
            echo_wrapped(f"{usage}\n  {command.description}" if is_narrow else f"  {usage:<20}{command.description}")


async def run_display_command(storage: StorageContext, text: str, default_ticket_id: int | None) -> bool:
    """Run `text` if it is a command that only prints, and return whether it was one.

    Raises:
        UsageError: The command is unknown, or its arguments are invalid.
    """
    word, *arguments = text.split()
    name = word.lower()
    if name == "/tickets":
        _print_open_tickets(storage)
    elif name == "/diff":
        ticket_id = _parse_ticket_id(name, arguments, default_ticket_id)
        if patch := await get_ticket_diff(storage, ticket_id):
            print_patch(patch.encode(errors="surrogateescape").decode(errors="replace"))
        else:
            echo_wrapped(f"Ticket {ticket_id} has committed no change.")
    elif name == "/logs":
        await _print_latest_steps(storage, _parse_ticket_id(name, arguments, default_ticket_id))
    elif name == "/show":
        report = reports.load_report(storage, _parse_ticket_id(name, arguments, default_ticket_id))
        print_ticket_lines(report.ticket, format_stage(storage, report.ticket, is_proof_stale=report.is_proof_stale))
        print_outcome(report)
    elif unknown_name := find_unknown_command(storage.settings, text):
        raise UsageError(
            f"There is no command {unknown_name}{format_suggestion(unknown_name, COMMANDS)}. "
            f"/help lists them. To send it as text, write `{unknown_name}` in backticks."
        )
    else:
        return False
    return True


def _parse_ticket_id(command_name: str, arguments: list[str], default_ticket_id: int | None) -> int:
    if not arguments and default_ticket_id:
        return default_ticket_id
    if id_match := re.fullmatch(r"#?([0-9]{1,15})", " ".join(arguments)):
        return int(id_match[1])
    raise UsageError(f"{command_name} takes one Ticket number, as in: {command_name} 3")


def _print_open_tickets(storage: StorageContext) -> None:
    open_tickets = reports.list_tickets(storage, OPEN_STAGES, _MAX_LISTED_TICKETS + 1)
    stale_ids = reports.find_stale_ticket_ids(storage, open_tickets)
    if len(open_tickets) > _MAX_LISTED_TICKETS:
        echo_wrapped(f"The newest {_MAX_LISTED_TICKETS}. All are in: frontdesk tickets --open", "dim")
    for ticket in reversed(open_tickets[:_MAX_LISTED_TICKETS]):
        print_ticket_lines(ticket, format_stage(storage, ticket, is_proof_stale=ticket.id in stale_ids))
    if not open_tickets:
        echo("No Ticket is open.")


async def _print_latest_steps(storage: StorageContext, ticket_id: int) -> None:
    page = await tickets.load_timeline_page(storage, ticket_id, None, None)
    lines = [line for record in page.records for line in iter_progress_lines(record)]
    for line, style in lines[-_MAX_LOG_LINES:]:
        echo_wrapped(line, style)
    echo_wrapped(f"The full log: frontdesk logs {ticket_id}", "dim")
