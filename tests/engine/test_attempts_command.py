"""The command `/attempts N TEXT`."""

import pytest

from frontdesk.core.errors import UsageError
from frontdesk.core.triggers import Person
from frontdesk.engine.inbound.direct_commands import execute_direct_command
from frontdesk.store import tickets


def test_attempts_command_opens_ticket_without_router(engine):
    record = engine.submit_message("@desk /Attempts 3: fix the 2 totals")
    mandate = engine.run(tickets.get_mandate, record.ticket)
    assert (mandate.attempts, mandate.title, mandate.plan_first) == (3, "fix the 2 totals", False)


@pytest.mark.parametrize("arguments", ["", "3", "fix it", "0 fix it", "9 fix it", "-2 fix it", "2.5 fix it", "#2 go"])
def test_attempts_command_is_refused_when_count_or_text_is_invalid(engine, arguments):
    record = engine.submit_message(f"/attempts {arguments}")
    engine.deliver_outbox()
    assert record.ticket is None and "from 1 to 8" in engine.list_reply_texts()[-1]


def test_attempts_command_is_refused_when_typed_into_a_running_ticket(engine):
    ticket_id = engine.open_ticket()
    with pytest.raises(UsageError, match="does not apply to an existing Ticket"):
        engine.run(execute_direct_command, engine.context, Person("alice"), ticket_id, "/attempts 2 fix it")
