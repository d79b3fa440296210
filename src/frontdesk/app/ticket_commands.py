"""Slash commands that a local user types, which need no running server."""

from frontdesk.app.service.desk import Desk
from frontdesk.core.intent import is_review_command
from frontdesk.core.settings import Settings
from frontdesk.core.triggers import Person
from frontdesk.engine.inbound.acceptance import find_matching_rule
from frontdesk.engine.inbound.command_parser import find_command_word, parse_command
from frontdesk.engine.inbound.direct_commands import SideQuestion, execute_direct_command
lazy from frontdesk.execution.side_questions import ask_side_question


def is_engine_command(text: str) -> bool:
    """Return whether `text` starts with a command that the Engine executes, such as `/stop`."""
    return parse_command(text) is not None


def find_unknown_command(settings: Settings, text: str) -> str | None:
    """Return the first word of `text` if it has the form of a command that neither the Engine nor a rule handles."""
    if is_engine_command(text) or is_review_command(text) or find_matching_rule(settings, text):
        return None
    return find_command_word(text)


async def execute_ticket_command(desk: Desk, person: Person, ticket_id: int, text: str) -> str:
    """Execute the slash command `text` for `person`, and return its reply. `ticket_id` is the default Ticket.

    Raises:
        UsageError: `text` is not a command for an existing Ticket.
    """
    result = await desk.runtime.store.write(execute_direct_command, desk.get_engine_context(), person, ticket_id, text)
    if isinstance(result, SideQuestion):
        return await ask_side_question(
            desk.runtime, result.ticket_id, result.text, credential=desk.get_git_credential, asked_by=str(person)
        )
    return result
