"""A decision applies only to the state of the Ticket that its page showed."""

import re

import pytest

from frontdesk.core.events.execution import OutcomeRecorded
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import ApprovalRequirement
from frontdesk.core.stages import Transition
from frontdesk.store import tickets
from tests.support import history


def build_plan_outcome(summary):
    return Outcome("blocked", summary, concerns=(ApprovalRequirement("plan", "plan"),))


async def read_hidden_fields(site, page_path, action):
    form = re.search(rf'action="{action}".*?</form>', await site.get_text(page_path), re.S)[0]
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', form))


@pytest.mark.parametrize("page_path", ["/", "/tickets/1"])
@pytest.mark.parametrize(("decision", "expected_stage"), [("approve", "queued"), ("reject", "closed")])
async def test_decision_is_refused_when_plan_was_revised(site, page_path, decision, expected_stage):
    action = f"/api/tickets/1/{decision}"
    await site.store.write(history.create_blocked_ticket, build_plan_outcome("Add a column."))
    old_fields = await read_hidden_fields(site, page_path, action)
    await site.store.write(
        tickets.append,
        1,
        StageChanged(Transition.REQUEUE),
        StageChanged(Transition.START, owner="test"),
        OutcomeRecorded(build_plan_outcome("Drop the table.")),
        StageChanged(Transition.BLOCK),
    )
    assert (await site.send_request("POST", action, json=old_fields)).status == 409
    response = await site.send_request("POST", action, json=await read_hidden_fields(site, page_path, action))
    assert (await response.json())["stage"] == expected_stage
