"""Allowing an unlisted sender, and accepting their dropped message."""

import pytest

from frontdesk.core.triggers import MAX_TEXT_BYTES, Person, Thread, Trigger

SECRET = "the-token-of-the-webhook"


async def submit_unlisted_message(site, text):
    trigger = Trigger(thread=Thread("ops", "1"), event_id="1", sender=Person("bob"), text=text, addressed=True)
    await site.desk.submit(trigger)


@pytest.mark.parametrize(
    ("text", "expected_status"),
    [("x" * 1000, 200), ("x" * (MAX_TEXT_BYTES + 1), 409), (f"{SECRET} {'x' * MAX_TEXT_BYTES}", 409)],
    ids=["complete", "truncated", "truncated and redacted"],
)
async def test_dropped_message_is_accepted_only_when_its_text_is_complete(site, text, expected_status):
    await submit_unlisted_message(site, text)
    assert (await site.send_request("POST", "/api/triggers/1/allow", json={"accept": True})).status == expected_status


async def test_truncated_message_keeps_no_part_of_a_secret(site):
    await submit_unlisted_message(site, f"{'x' * 980} {SECRET} {'x' * MAX_TEXT_BYTES}")
    assert SECRET[:12] not in await site.get_text("/api/triggers")
