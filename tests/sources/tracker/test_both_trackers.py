"""The behaviour that the Sources of Linear and Jira share."""

import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from frontdesk.core.acts import Refused, Reply, TryLater, UpdateIssue
from frontdesk.core.errors import StoreUnavailableError
from frontdesk.core.ports.sources import Hook, HookRefused
from frontdesk.core.stages import Stage
from frontdesk.testing.contract import OutboundContract, SourceContract, WebhookContract, make_reply_parcel
from tests.support import jira, linear
from tests.support.tracker import FakeResponse, Fault
from tests.support.tracker_rig import format_quotes

PULL_URL = "https://forge.test/acme/shop/pull/2"
UNREADABLE_RESPONSES = [FakeResponse(200, b""), FakeResponse(200, {}), FakeResponse(200, b"<html>"), FakeResponse(502)]


def is_linear(rig):
    return isinstance(rig.service, linear.FakeLinear)


def get_unlisted_user(rig):
    return linear.MALLORY if is_linear(rig) else jira.MALLORY


class TestTracker(SourceContract, WebhookContract, OutboundContract):
    """The fixture `rig` is in conftest.py."""


async def test_assignment_is_private_request_that_quotes_issue(rig):
    trigger = await rig.receive_and_enrich(rig.service.assign_desk(rig.issue_id))
    assert (trigger.kind, trigger.addressed, trigger.private) == ("assignment", True, True)
    assert (trigger.title, trigger.thread) == ("Export fails", rig.thread)
    assert "It returns 500." in trigger.quotes[0].text
    assert trigger.quotes[0].author.trusted


async def test_webhook_poll_and_translate_build_same_trigger(rig):
    payloads = [rig.service.assign_desk(rig.issue_id), rig.service.mention_desk(rig.issue_id, "and the import")]
    await rig.source.poll_events()
    polled_triggers = list(rig.desk.triggers)
    assert polled_triggers == [trigger for payload in payloads for trigger in rig.source.translate(payload)]
    for payload in payloads:
        await rig.receive_payload(payload)
    assert rig.desk.triggers == polled_triggers


async def test_poll_reads_every_page(rig):
    rig.service.page_size = 2
    for issue_id in [rig.service.create_issue() for _ in range(3)]:
        for index in range(3):
            rig.service.mention_desk(issue_id, f"{issue_id} {index}")
    await rig.source.poll_events()
    assert len({trigger.text for trigger in rig.desk.triggers}) == len(rig.desk.triggers) == 9


async def test_first_poll_ignores_old_events(rig):
    rig.service.assign_desk(rig.issue_id, seconds_ago=3600)
    await rig.source.poll_events()
    assert rig.desk.triggers == []


@pytest.mark.parametrize("response", UNREADABLE_RESPONSES, ids=["empty", "no-fields", "html", "server-error"])
async def test_poll_recovers_old_event_when_any_one_request_fails(rig, response):
    rig.service.assign_desk(rig.issue_id, seconds_ago=3600)
    fragments = (
        ("agentSessions", "agentActivities") if is_linear(rig) else ("/jql", "/myself", "/changelog", "/comment")
    )
    await rig.desk.facts.put("cursor", str(time.time() - 7200))
    for fragment in fragments:
        rig.service.faults.append(Fault(fragment, response))
        with pytest.raises(TryLater):
            await rig.source.poll_events()
    await rig.source.poll_events()
    assert [trigger.kind for trigger in rig.desk.triggers] == ["assignment"]


async def test_poll_recovers_event_when_store_was_unavailable(rig):
    rig.service.assign_desk(rig.issue_id)
    rig.desk.disk_full = True
    with pytest.raises(StoreUnavailableError):
        await rig.source.poll_events()
    rig.desk.disk_full = False
    await rig.source.poll_events()
    assert len(rig.desk.triggers) == 1


async def test_cursor_and_replies_are_kept_when_credential_is_revoked(rig):
    rig.event(1, "Fix it.")
    await rig.source.poll_events()
    cursor = await rig.desk.facts.get("cursor")
    rig.service.revoke_credentials()
    with pytest.raises(TryLater):
        await rig.source.poll_events()
    with pytest.raises(TryLater):
        await rig.deliver_act(Reply("Done"))
    assert await rig.desk.facts.get("cursor") == cursor


async def test_no_request_is_sent_while_rate_limited(rig):
    rig.event(1, "Fix it.")
    rig.service.faults.append(Fault(rig.service.post_fragment, rig.service.rate_limit_response))
    parcel = make_reply_parcel(rig.thread, "Done")
    with pytest.raises(TryLater, match="rate limit") as error:
        await rig.source.deliver(parcel)
    request_count = len(rig.service.requests)
    with pytest.raises(TryLater, match="rate limit"):
        await rig.source.poll_events()
    assert (error.value.after, len(rig.service.requests)) == (1, request_count)
    rig.restart_source()
    await rig.source.deliver(replace(parcel, retry=True))
    assert rig.shown(rig.thread) == ["Done"]


async def test_long_reply_is_complete_and_posted_once_when_response_is_lost(rig):
    rig.event(1, "Fix it.")
    lines = [f"line-{index:05} of the diff" for index in range(4000)]
    parcel = make_reply_parcel(rig.thread, "Please approve.", "```diff\n" + "\n".join(lines) + "\n```")
    rig.service.faults.append(Fault(rig.service.post_fragment, FakeResponse(200, b""), is_processed=True))
    with pytest.raises(TryLater):
        await rig.source.deliver(parcel)
    await rig.source.deliver(replace(parcel, retry=True))
    texts = rig.shown(rig.thread)
    assert len(texts) > 1
    assert [part[:5] for part in "".join(texts).split("line-")[1:]] == [line[5:10] for line in lines]


@pytest.mark.parametrize("signature", [None, "", "sha256=", "导出"])
async def test_webhook_is_refused_when_signature_is_malformed(rig, signature):
    hook = rig.service.sign_webhook(rig.service.assign_desk(rig.issue_id))
    with pytest.raises(HookRefused) as error:
        await rig.source.receive(Hook({} if signature is None else dict.fromkeys(hook.headers, signature), hook.body))
    assert (error.value.status, rig.desk.triggers, rig.service.requests) == (401, [], [])


async def test_webhook_is_refused_when_signed_payload_is_malformed(rig):
    with pytest.raises(HookRefused) as error:
        await rig.receive_payload(["not", "an", "event"])
    assert error.value.status == 400


async def test_worker_is_notified_when_issue_was_deleted(rig):
    trigger = await rig.receive_payload(rig.service.assign_desk(rig.issue_id))
    rig.service.delete_issue(rig.issue_id)
    assert "could not be read" in format_quotes(await rig.source.enrich(trigger))


async def test_text_of_unlisted_author_is_untrusted(rig):
    issue_id = rig.service.create_issue(user=get_unlisted_user(rig))
    rig.service.add_comment(issue_id, "Listed comment.")
    rig.service.add_comment(issue_id, "Unlisted comment.", user=get_unlisted_user(rig))
    trigger = await rig.receive_and_enrich(rig.service.mention_desk(issue_id, "fix it"))
    assert [quote.author.trusted for quote in trigger.quotes[:3]] == [False, True, False]


async def test_worker_is_notified_when_comments_exceed_limits(rig):
    rig.service.page_size = 20
    issue_id = rig.service.create_issue(description="x" * 60_001)
    for index in range(53):
        rig.service.add_comment(issue_id, f"Comment {index}.")
    quotes = format_quotes(await rig.receive_and_enrich(rig.service.mention_desk(issue_id, "fix it")))
    assert ("Comment 2." in quotes, "Comment 3." in quotes, "Comment 52." in quotes) == (False, True, True)
    assert "oldest 3 of 53 comments" in quotes
    assert "was truncated" in quotes


async def test_follow_up_quotes_only_posts_that_open_ticket_has_not_received(rig):
    rig.service.add_comment(rig.issue_id, "Old comment.")
    await rig.receive_and_enrich(rig.service.mention_desk(rig.issue_id, "fix it"))
    rig.desk.open_tickets.append(SimpleNamespace(thread=rig.thread, stage=Stage.WORKING))
    rig.service.add_comment(rig.issue_id, "New comment.")
    quotes = format_quotes(await rig.receive_and_enrich(rig.service.mention_desk(rig.issue_id, "see above")))
    assert ("It returns 500." in quotes, "Old comment." in quotes, "New comment." in quotes) == (False, False, True)


@pytest.mark.parametrize("command", ["/plan", "/attempts 2"])
async def test_ticket_opening_command_quotes_issue_when_thread_has_ticket(rig, command):
    await rig.receive_and_enrich(rig.service.mention_desk(rig.issue_id, "fix it"))
    rig.desk.open_tickets.append(SimpleNamespace(thread=rig.thread, stage=Stage.WORKING))
    trigger = await rig.receive_and_enrich(rig.service.mention_desk(rig.issue_id, f"{command} another approach"))
    assert "It returns 500." in format_quotes(trigger)


async def test_issue_moves_through_workflow_and_links_pull_request_once(rig):
    statuses = []
    review = UpdateIssue("in_review", PULL_URL)
    for update in (UpdateIssue("started"), review, review, UpdateIssue("unstarted"), review, UpdateIssue("done")):
        await rig.deliver_act(update)
        statuses.append(rig.service.get_status(rig.issue_id))
    todo = "Todo" if is_linear(rig) else "To Do"
    assert statuses == ["In Progress", "In Review", "In Review", todo, "In Review", "Done"]
    assert rig.service.list_links(rig.issue_id) == [PULL_URL]


@pytest.mark.parametrize(
    ("current", "status"),
    [("Done", "started"), ("Done", "in_review"), ("In Review", "started"), ("Backlog", "unstarted")],
)
async def test_status_that_person_set_is_kept(rig, current, status):
    rig.service.set_status(rig.issue_id, current)
    await rig.deliver_act(UpdateIssue(status))
    assert rig.service.get_status(rig.issue_id) == current


async def test_configured_statuses_override_defaults(rig):
    rig.restart_source(statuses={"started": "in review", "done": "", "in_review": "QA"})
    await rig.deliver_act(UpdateIssue("started"))
    await rig.deliver_act(UpdateIssue("done"))
    with pytest.raises(Refused, match=r"'QA'.*statuses\.in_review.*In Progress"):
        await rig.deliver_act(UpdateIssue("in_review"))
    assert rig.service.get_status(rig.issue_id) == "In Review"


async def test_check_passes_when_source_is_configured(rig):
    assert {finding.ok for finding in await rig.source.check()} == {True}


async def test_check_names_each_misconfiguration(rig, monkeypatch):
    rig.restart_source(identity="other", allow=[], webhook_secret_env="UNSET_SECRET")
    details = " ".join(finding.detail for finding in await rig.source.check() if not finding.ok)
    assert [word for word in ("`identity`", "`allow`", "UNSET_SECRET") if word not in details] == []
    rig.restart_source(token_env="UNSET_TOKEN")
    assert [(finding.ok, "UNSET_TOKEN" in finding.detail) for finding in await rig.source.check()] == [(False, True)]


async def test_fifty_idle_tickets_use_under_five_percent_of_rate_limit(rig):
    for issue_id in [rig.service.create_issue() for _ in range(50)]:
        rig.service.assign_desk(issue_id, seconds_ago=3600)
        rig.desk.open_tickets.append(SimpleNamespace(thread=replace(rig.thread, key=issue_id), stage=Stage.IN_REVIEW))
    if not is_linear(rig):
        for issue in rig.service.issues.values():
            issue["fields"]["updated"] = jira.format_time(3600)
    await rig.source.poll_events()
    rig.service.requests, rig.service.points = [], 0
    await rig.source.poll_events()
    polls_per_hour = 3600 / rig.source.settings.poll_seconds
    request_count, points = len(rig.service.requests) * polls_per_hour, rig.service.points * polls_per_hour
    print(f"Per hour: {request_count:.0f} requests, {points:.0f} points")
    # Jira's hourly limit counts only points, of which each request costs at least one.
    assert 0 < request_count < 0.05 * (5_000 if is_linear(rig) else 65_000)
    assert 0 < points < 0.05 * (2_000_000 if is_linear(rig) else 65_000)


async def test_poll_submits_new_event_when_clock_has_stepped_back(rig):
    await rig.desk.facts.put("cursor", str(time.time() + 6 * 3600))
    rig.service.assign_desk(rig.issue_id)
    await rig.source.poll_events()
    assert [trigger.kind for trigger in rig.desk.triggers] == ["assignment"]
