"""Commands at the start of a new issue's description."""

import pytest

from frontdesk.engine.inbound.command_parser import parse_command
from tests.support.forge_helpers import list_addressed_triggers


@pytest.mark.parametrize(
    ("description", "expected_command"),
    [
        ("@frontdesk /plan", ("plan", "add is wrong")),
        ("@frontdesk /attempts 3 It gives -1.\r\n", ("attempts", "3 It gives -1.\n\nadd is wrong")),
        ("@frontdesk /plan/export.py gives -1.", None),
        ("@frontdesk /stop does nothing.", None),
    ],
)
async def test_issue_description_gives_command_when_it_opens_ticket(
    fake_forge, start_source, desk, description, expected_command
):
    source = start_source(fake_forge)
    fake_forge.create_issue("add is wrong", description)
    await source.poll_repositories()
    (trigger,) = list_addressed_triggers(desk)
    command = parse_command(trigger.text)
    assert (command and (command.name, command.argument_text)) == expected_command
