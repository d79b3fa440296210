"""Messages from the dashboard and the API pass through Intake."""

import pytest

from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.outcomes import Outcome
from frontdesk.core.proofs import ApprovalRequirement
from frontdesk.core.stages import Transition
from frontdesk.store import inbox, tickets
from frontdesk.testing.model import make_tool_turn
from tests.support import history
from tests.support.waiting import async_wait_until

APPROVAL_OUTCOME = Outcome("blocked", "Tests changed.", concerns=(ApprovalRequirement("test_change", "hunk"),))


async def send_message(site, text, expected_status=200, **fields):
    response = await site.send_request("POST", "/api/tickets/1/say", json={"text": text} | fields)
    assert response.status == expected_status, await response.text()
    return await response.json()


async def list_inbox_texts(site, ticket_id=1):
    return [message.text for message in await site.store.read(inbox.list_pending_messages, ticket_id)]


@pytest.mark.parametrize(
    ("text", "expected_stage", "expected_reply"),
    [
        ("/approve 1", "queued", "approved"),
        ("/stop", "stopped", "was stopped by"),
        ("/budget 5", "blocked", "may now spend"),
        ("/close", "closed", "closed"),
        ("/approve 7", "blocked", "7"),
        ("lgtm", "blocked", "starts no new work"),
    ],
)
async def test_message_is_decided_by_rule_and_reply_is_shown(site, text, expected_stage, expected_reply):
    await site.store.write(history.create_blocked_ticket, APPROVAL_OUTCOME)
    result = await send_message(site, text)
    assert result["stage"] == expected_stage and expected_reply in result["message"]["reply"]
    assert not await site.store.read(inbox.has_requeuing_message, 1)
    assert expected_reply in (await site.get_text("/tickets/1")).partition('id="desk-reply"')[2]


async def test_thanks_does_not_requeue_done_ticket(site):
    await site.store.write(history.create_proved_ticket)
    result = await send_message(site, "Thanks!")
    assert (result["stage"], result["message"]["state"], await list_inbox_texts(site)) == ("done", "noted", [])


@pytest.mark.parametrize("text", ["Also fix subtract.", "#2 has the same bug", "/tmp is full", "`/aprove`"])
async def test_follow_up_reaches_only_its_ticket_once_when_repeated(site, text):
    for _ in range(2):
        await site.store.write(history.create_proved_ticket)
    results = [await send_message(site, text, id="key") for _ in range(2)]
    assert results[0] == results[1] and results[0]["stage"] == "queued"
    assert (await list_inbox_texts(site), await list_inbox_texts(site, 2)) == ([text], [])
    assert [(row["text"], row["ticket"]) for row in await site.get_json("/api/triggers")] == [(text, 1)]


async def test_message_is_rejected_when_key_was_used_for_other_text(site):
    await site.store.write(history.create_working_ticket)
    await send_message(site, "First", id="key")
    assert "already used" in (await send_message(site, "Second", 409, id="key"))["error"]


@pytest.mark.parametrize(
    ("text", "expected_status", "expected_error"),
    [("/aprove 1", 400, "did you mean '/approve'"), ("/plan more", 400, "new request"), ("More.", 409, "was merged")],
)
async def test_rejected_message_stores_nothing(site, text, expected_status, expected_error):
    await site.store.write(history.create_proved_ticket)
    await site.store.write(tickets.append, 1, StageChanged(Transition.MERGE))
    assert expected_error in (await send_message(site, text, expected_status))["error"]
    assert await site.get_json("/api/triggers") == []


async def test_message_is_rejected_when_sender_is_rate_limited(site, settings_file):
    settings_file.write_text(settings_file.read_text() + '[sources.web]\ntype = "web"\nmax_per_minute = 1\n')
    site.desk.runtime.live_settings.reload()
    await site.store.write(history.create_working_ticket)
    await send_message(site, "First")
    assert "limit of 1 " in (await send_message(site, "Second", 429))["error"]


@pytest.mark.parametrize(
    ("decision", "expected_status"),
    [
        ({"action": "answer", "text": "Nothing runs."}, ("answered", None, "Nothing runs.")),
        ({"action": "accept"}, ("accepted", 1, "")),
    ],
)
async def test_request_id_leads_to_ticket_or_reply(running_site, model, decision, expected_status):
    site = running_site
    model.set_script(lambda _: make_tool_turn("route", decisions=[{"trigger": 1} | decision]))
    response = await site.send_request("POST", "/api/requests", json={"text": "What runs?", "id": "a/b ?"})

    async def get_decided_status():
        status = await site.get_json(response.headers["Location"])
        return not status["pending"] and status

    status = await async_wait_until(get_decided_status, interval_seconds=0.1)
    assert (status["state"], status["ticket"], status["reply"]) == expected_status
    assert await site.get_json("/api/requests/a/b%20%3F") == status
    assert (await site.send_request("GET", "/api/requests/unknown")).status == 404
