"""Behaviour that the Slack and Feishu Sources share, tested through their official SDKs."""

import asyncio
import json
import subprocess
import sys
import time

import msgspec
import pytest

from frontdesk.core.acts import Seen, TryLater
from frontdesk.core.ports.sources import Hook, HookRefused
from frontdesk.core.triggers import Person, Thread
from frontdesk.testing.contract import (
    InboundContract,
    OutboundContract,
    SourceContract,
    WebhookContract,
    make_reply_parcel,
)
from tests.support.waiting import async_wait_until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture
def rig(harness):
    """The harness, under the fixture name that the contract suites require."""
    return harness


class TestBySocket(SourceContract, InboundContract, OutboundContract):
    pass


class TestByWebhook(WebhookContract):
    @pytest.fixture(autouse=True)
    async def use_webhook(self, harness):
        await harness.configure(connection="webhook")


def list_trigger_texts(harness):
    return [trigger.text for trigger in harness.desk.triggers]


async def test_redelivery_creates_one_trigger_when_event_id_changes_after_restart(harness, service):
    message = service.add_message("Fix the export.", age_seconds=6 * 3600)
    await harness.receive_message(message)
    await harness.configure()
    await harness.receive_message(message)
    assert list_trigger_texts(harness) == ["Fix the export."]


async def test_message_to_everyone_is_not_addressed(harness, service):
    assert not (await harness.receive_message(service.add_message(service.EVERYONE, mention=False))).addressed


async def test_direct_message_is_addressed_and_private(harness, service):
    trigger = await harness.receive_message(service.add_message("Fix it.", chat=service.DIRECT, mention=False))
    assert (trigger.addressed, trigger.private, trigger.channel) == (True, True, service.DIRECT)


@pytest.mark.parametrize("public", [True, False])
async def test_chat_is_private_unless_service_reports_public(harness, service, public):
    service.public = public
    assert (await harness.receive_message(service.add_message("Fix it."))).private is not public


async def test_source_looks_up_identity_and_ignores_own_messages(harness, service):
    await harness.configure(identity=None)
    await harness.source.receive(
        service.build_webhook(service.build_event(service.add_message("Done.", sender=service.DESK)))
    )
    trigger = await harness.receive_message(service.add_message("/stop"))
    assert (list_trigger_texts(harness), trigger.addressed, trigger.sender.name) == (["/stop"], True, "Alice")


async def test_unaddressed_message_makes_no_api_call(harness, service):
    for index in range(5):
        await harness.source.receive(
            service.build_webhook(service.build_event(service.add_message(f"Lunch {index}?", mention=False)))
        )
    assert (len(harness.desk.triggers), service.calls) == (5, [])


async def test_webhook_is_refused_when_stale_or_unsigned(harness, service):
    event = service.build_event(service.add_message("Fix it."))
    for hook in (
        service.build_webhook(event, age_seconds=9 * 3600),
        Hook({}, service.build_webhook(event).body),
        Hook({}, b"{"),
    ):
        with pytest.raises(HookRefused) as raised:
            await harness.source.receive(hook)
        assert raised.value.status == 401
    assert not harness.desk.triggers


async def test_webhook_is_refused_when_secret_is_not_set(harness, service, monkeypatch):
    event = service.build_event(service.add_message("Fix it."))
    for name in service.environment:
        monkeypatch.delenv(name)
    with pytest.raises(HookRefused, match="is not set"):
        await harness.source.receive(service.build_webhook(event))
    assert not harness.desk.triggers


async def test_challenge_is_echoed_only_when_authentic(harness, service):
    assert (await harness.source.receive(service.build_challenge("abc"))).body == {"challenge": "abc"}
    with pytest.raises(HookRefused):
        await harness.source.receive(service.build_challenge("abc", forged=True))


async def test_unknown_and_malformed_events_are_acknowledged_without_disconnecting(harness, service):
    harness.start_listening()
    old_message = service.add_message("Joined.", age_seconds=30)
    assert await service.push_event(service.build_event(old_message, "something.new"))
    assert await service.push_event({"header": 1, "event": 2})
    await service.send_message("Fix it.")
    assert list_trigger_texts(harness) == ["Fix it."]


async def test_slow_message_delays_only_its_own_acknowledgement(harness, service):
    reached, released, submit = asyncio.Event(), asyncio.Event(), harness.desk.submit

    async def submit_slowly(trigger):
        if trigger.text == "Slow.":
            reached.set()
            await released.wait()
        await submit(trigger)

    harness.desk.submit = submit_slowly
    harness.start_listening()
    slow_task = asyncio.create_task(service.send_message("Slow."))
    await reached.wait()
    await service.send_message("Quick.")
    assert (list_trigger_texts(harness), len(service.acks)) == (["Quick."], 1)
    released.set()
    await slow_task


async def test_allowed_group_covers_only_its_members(harness, service):
    entry = f"group:{service.TEAM}"
    await harness.configure(allow=[], chats={service.GROUP: {"allow": [entry]}})
    alice = await harness.receive_message(service.add_message("Fix it."))
    bob = await harness.receive_message(service.add_message("Fix it.", sender=service.BOB))
    assert alice.sender == Person(service.ALICE, "Alice", (entry,))
    assert bob.sender == Person(service.BOB, "Bob", trusted=False)
    assert "backend" in (await harness.source.groups())[entry]


async def test_group_lookup_is_retried_when_transient_and_admits_nobody_when_denied(harness, service):
    await harness.configure(allow=[f"group:{service.TEAM}"])
    message = service.add_message("Fix it.")
    service.fail_endpoint("members", is_transient=True)
    with pytest.raises(HookRefused) as raised:
        await harness.receive_message(message)
    service.fail_endpoint("members")
    assert (raised.value.status, (await harness.receive_message(message)).sender.groups) == (503, ())


async def test_thread_history_and_files_are_attached_only_to_first_mention(harness, service):
    root = service.add_message("The export gives 500.", sender=service.BOB, mention=False, age_seconds=9)
    service.add_message("", root=root, mention=False, files={"server.log": b"KeyError"}, age_seconds=8)
    service.add_message("", root=root, mention=False, files={"screen": PNG}, age_seconds=7)
    service.add_message("An old reply.", root=root, sender=service.DESK, mention=False, age_seconds=6)
    first = await harness.receive_message(service.add_message("Fix the above.", root=root, age_seconds=5))
    second = await harness.receive_message(service.add_message("And add a test.", root=root))

    assert (first.quotes[0].author, first.quotes[0].text) == (Person(service.BOB, "Bob", trusted=False), root.text)
    assert [quote.author.trusted for quote in first.quotes] == [False, True, True]
    assert {file.name: file.data for file in first.files} == {"server.log": b"KeyError", "screen.png": PNG}
    assert first.files[0].media_type == "image/png"
    assert ([quote.text for quote in second.quotes], second.files) == ([root.text], ())


async def test_oversized_file_is_skipped_and_reported(harness, service, monkeypatch):
    monkeypatch.setattr("frontdesk.sources.attachments.MAX_TOTAL_FILE_BYTES", 100)
    trigger = await harness.receive_message(service.add_message("See this.", files={"huge.log": bytes(101)}))
    assert trigger.files == ()
    assert "huge.log could not be fetched" in trigger.quotes[-1].text


async def test_document_is_sent_as_one_attachment_when_retried(harness, service):
    root = service.add_message("Plan it.")
    parcel = make_reply_parcel((await harness.receive_message(root)).thread, "Here is the plan.", "# 计划\n" * 3000)
    await harness.source.deliver(parcel)
    await harness.source.deliver(msgspec.structs.replace(parcel, retry=True))
    text, file = service.list_replies(root)
    assert (text.text, list(file.files.values())) == ("Here is the plan.", [parcel.act.document.encode()])


async def test_reply_is_attached_in_full_when_over_text_limit(harness, service):
    await harness.source.deliver(make_reply_parcel(Thread("team", service.GROUP), "word " * 5000 + "end"))
    text, file = service.list_replies(None)
    assert len(text.text) <= harness.source.service.text_limit
    assert next(iter(file.files.values())).endswith(b"word end")


async def test_reply_mentions_are_escaped(harness, service):
    mentions = '<!channel> <@UBOB> <at user_id="all">all</at> <AT id=all></AT> < at user_id="ou_bob">'
    await harness.source.deliver(make_reply_parcel(Thread("team", service.GROUP), mentions))
    (text,) = service.list_reply_texts(None)
    active_mentions = ("<",) if service.type == "slack" else ("<at", "< at")
    assert "channel" in text
    assert not any(mention in text.lower() for mention in active_mentions)


@pytest.mark.parametrize(("fault", "expected_delay"), [("busy", 3), ("broken", None)])
async def test_delivery_raises_try_later_when_rate_limited_or_gateway_fails(harness, service, fault, expected_delay):
    harness.trouble(fault)
    with pytest.raises(TryLater) as raised:
        await harness.source.deliver(make_reply_parcel(Thread("team", service.GROUP), "Done."))
    assert raised.value.after == expected_delay


async def test_seen_adds_reaction_and_ignores_failure(harness, service):
    message = service.add_message("Fix it.")
    seen = msgspec.structs.replace(
        make_reply_parcel((await harness.receive_message(message)).thread, ""), act=Seen(message.id)
    )
    await harness.source.deliver(seen)
    service.fail_endpoint("react")
    await harness.source.deliver(seen)
    assert (service.reactions, service.list_replies(message)) == ([message.id], [])


async def test_missed_messages_are_backfilled_in_order_after_reconnect(harness, service):
    service.add_message("From before the desk's first start.", age_seconds=30)
    harness.start_listening()
    root = await service.send_message("Heard live.")
    await harness.receive_message(service.add_message("Direct, heard live.", chat=service.DIRECT, mention=False))
    await async_wait_until(lambda: "heard until" in harness.desk.facts.values)
    missed = []
    for index in range(8):
        missed.append(
            service.add_message(f"Missed {index}.", root=root if index % 2 else None, age_seconds=index / -100).text
        )
    service.add_message("The desk's own.", root=root, sender=service.DESK, mention=False)
    service.add_message("Direct, missed.", chat=service.DIRECT, mention=False)
    await service.close_sockets()

    await async_wait_until(lambda: len(harness.desk.triggers) >= 11)
    assert [text for text in list_trigger_texts(harness) if "Direct" not in text] == ["Heard live.", *missed]
    assert all(trigger.addressed for trigger in harness.desk.triggers)


@pytest.mark.parametrize("connection", ["socket", "webhook"])
async def test_message_is_backfilled_when_sent_before_first_connection(harness, service, connection):
    await harness.configure(connection=connection)
    service.add_message("From before the Source existed.", age_seconds=5)
    service.add_message("Sent while connecting.", age_seconds=-0.01)
    harness.start_listening()
    await async_wait_until(lambda: "level at" in harness.desk.facts.values)
    assert list_trigger_texts(harness) == ["Sent while connecting."]


async def test_message_is_backfilled_after_restart_when_first_start_never_connected(harness, service, monkeypatch):
    await harness.configure(identity=None)
    with monkeypatch.context() as patch:
        for name in service.environment:
            patch.delenv(name)
        with pytest.raises(TryLater):
            await harness.source.listen()
    message = service.add_message("Sent while the credential was missing.", age_seconds=-0.01)
    await asyncio.sleep(0.02)
    await harness.configure()
    harness.start_listening()
    await async_wait_until(lambda: "level at" in harness.desk.facts.values)
    assert list_trigger_texts(harness) == [message.text]


async def test_direct_chat_is_kept_when_another_process_recorded_it(harness, service):
    harness.start_listening()
    await async_wait_until(lambda: "level at" in harness.desk.facts.values)
    await harness.desk.facts.put("direct chats", '["other"]')
    await harness.receive_message(service.add_message("Fix it.", chat=service.DIRECT, mention=False))
    assert set(json.loads(harness.desk.facts.values["direct chats"])) == {"other", service.DIRECT}


async def test_ticket_opening_command_quotes_whole_thread(harness, service):
    root = service.add_message("The export gives 500.", mention=False, age_seconds=9)
    service.add_message("Only for CSV.", root=root, mention=False, age_seconds=8)
    service.add_message("Fix the above.", root=root, age_seconds=7)
    trigger = await harness.receive_message(service.add_message("/plan another approach", root=root))
    assert [quote.text for quote in trigger.quotes] == [root.text, "Only for CSV.", "Fix the above."]


async def test_attachment_has_no_image_type_when_only_its_name_is_an_image(harness, service):
    trigger = await harness.receive_message(service.add_message("See this.", files={"shot.png": b"<html>"}))
    assert [file.media_type for file in trigger.files] == ["application/octet-stream"]


async def test_live_reply_is_submitted_after_missed_thread_messages(harness, service):
    root = service.add_message("The request.", age_seconds=5)
    service.add_message("A detail.", root=root, age_seconds=4)
    await harness.desk.facts.put("heard until", str(time.time() - 60))
    await harness.receive_message(service.add_message("The follow-up.", root=root))
    assert list_trigger_texts(harness) == ["The request.", "A detail.", "The follow-up."]


async def test_live_reply_is_deferred_to_backfill_when_thread_is_unreadable(harness, service):
    root = service.add_message("A week old.", age_seconds=7 * 86400)
    service.add_message("Missed.", root=root, age_seconds=5)
    await harness.desk.facts.put("heard until", str(time.time() - 60))
    service.fail_endpoint("thread", is_transient=True)
    with pytest.raises(HookRefused):
        await harness.receive_message(service.add_message("Live.", root=root))
    assert not list_trigger_texts(harness)

    service.failures.clear()
    harness.start_listening()
    await async_wait_until(lambda: "level at" in harness.desk.facts.values)
    assert list_trigger_texts(harness) == ["Missed.", "Live."]


async def test_reply_makes_no_api_call_when_another_process_has_backfilled(harness, service):
    await harness.desk.facts.put("heard until", str(time.time() - 120))
    await harness.desk.facts.put("level at", str(time.time()))
    reply = service.add_message("Yes.", root=service.add_message("Lunch?", mention=False), mention=False)
    await harness.source.receive(service.build_webhook(service.build_event(reply)))
    assert (list_trigger_texts(harness), service.calls) == (["Yes."], [])


async def test_backfill_reads_old_thread_of_open_ticket_within_catch_up_hours(harness, service):
    root = service.add_message("A week old.", age_seconds=7 * 86400)
    service.add_message("Too old.", root=root, age_seconds=3 * 3600)
    service.add_message("The answer.", root=root, age_seconds=3600)
    thread = Thread("team", f"{service.GROUP}/{root.id}")
    harness.desk.open_tickets.append(type("Ticket", (), {"thread": thread}))
    await harness.desk.facts.put("heard until", str(time.time() - 5 * 3600))
    await harness.configure(connection="webhook", catch_up_hours=2)
    harness.start_listening()
    await async_wait_until(lambda: float(harness.desk.facts.values["heard until"]) > time.time() - 600)
    assert [(trigger.text, trigger.thread) for trigger in harness.desk.triggers] == [("The answer.", thread)]


async def test_source_keeps_listening_when_history_is_denied(harness, service):
    service.fail_endpoint("history")
    await harness.desk.facts.put("heard until", str(time.time() - 3600))
    harness.start_listening()
    await service.send_message("Fix it.")
    await async_wait_until(lambda: float(harness.desk.facts.values["heard until"]) > time.time() - 600)
    assert list_trigger_texts(harness) == ["Fix it."]


async def test_stop_closes_socket_when_it_has_just_opened(harness, service):
    for iteration in range(20):
        harness.start_listening()
        await async_wait_until(lambda: service.sockets, interval_seconds=0)
        for _ in range(iteration * 3):
            await asyncio.sleep(0)
        await harness.stop()
        assert await async_wait_until(lambda: not service.sockets)


async def test_check_passes_when_setup_is_valid(harness, service):
    assert all(finding.ok for finding in await harness.source.check())


async def test_check_reports_wrong_identity_and_unreadable_group(harness, service):
    service.fail_endpoint("members")
    await harness.configure(identity="someone", allow=[f"group:{service.TEAM}"])
    failed = " ".join(finding.detail for finding in await harness.source.check() if not finding.ok)
    assert "identity is someone" in failed
    assert f"group:{service.TEAM}" in failed


async def test_wrong_credential_is_reported_and_raises_try_later(harness, service, monkeypatch):
    for name in service.environment:
        monkeypatch.setenv(name, "wrong")
    (finding,) = await harness.source.check()
    assert not finding.ok
    assert "invalid_auth" in finding.detail or "App Secret" in finding.detail
    with pytest.raises(TryLater):
        await harness.source.deliver(make_reply_parcel(Thread("team", service.GROUP), "Done."))
    with pytest.raises(TryLater):
        await harness.source.listen()


def test_parsing_chat_settings_imports_no_sdk_or_http_client():
    code = (
        "import sys; from frontdesk.runtime.settings_loader import parse_settings;"
        'parse_settings(\'sources = {a.type = "slack", b.type = "feishu", c.type = "schedule"}\', \'here\');'
        "print({'slack_sdk', 'lark_oapi', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_missed_message_is_submitted_when_clock_has_stepped_back(harness, service):
    root = service.add_message("The request.", age_seconds=5)
    await harness.desk.facts.put("heard until", str(time.time() + 6 * 3600))
    await harness.receive_message(service.add_message("The follow-up.", root=root))
    assert list_trigger_texts(harness) == ["The request.", "The follow-up."]
