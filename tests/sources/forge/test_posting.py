"""Delivery of acts to a forge, and handling of error responses."""

import time

import pytest
from msgspec.structs import replace

from frontdesk.core.acts import CommitStatus, PostReview, Refused, Reply, Seen, TryLater
from frontdesk.utils.markdown import WORD_JOINER
from tests.support.forge import FakeResponse
from tests.support.forge_helpers import (
    FIXED_FILES,
    build_issue_thread,
    build_parcel,
    build_publish_act,
    list_addressed_triggers,
)


async def test_pull_request_is_opened_as_draft_and_then_updated(forge, start_source):
    source, issue = start_source(forge), forge.create_issue("add is wrong")
    forge.push_files("frontdesk/1", FIXED_FILES, start="main")
    first = build_publish_act(
        forge, draft=True, summary="Fixes #99, @bob.\n/merge", origin=build_issue_thread(forge, issue).key
    )
    receipt = await source.deliver(build_parcel(replace(first, template="## Checklist\n- [ ] Docs")))
    pull = forge.read_pull(receipt.pull.number)
    assert pull["draft"]
    assert f"F{WORD_JOINER}ixes #99, @{WORD_JOINER}bob." in pull["body"]
    assert f"\nCloses #{issue}\n" in pull["body"]

    await source.deliver(build_parcel(replace(first, draft=False, proof="Proved again.", number=receipt.pull.number)))
    (pull,) = forge.list_pulls()
    assert (pull["draft"], pull["title"], pull["body"].count("Proved")) == (False, "Fix add", 1)
    assert "Proved again." in pull["body"]
    assert "- [ ] Docs" in pull["body"]


@pytest.mark.parametrize("merged", [False, True])
async def test_publish_retry_opens_no_second_pull_request(forge, start_source, merged):
    forge.push_files("frontdesk/1", FIXED_FILES, start="main")
    first = await start_source(forge).deliver(sent_parcel := build_parcel(build_publish_act(forge)))
    if merged:
        forge.merge(first.pull.number)
    retry_receipt = await start_source(forge).deliver(replace(sent_parcel, retry=True))
    assert (retry_receipt.thread, len(forge.list_pulls())) == (first.thread, 1)


async def test_publish_retry_finds_pull_request_when_base_is_not_default(forge, start_source):
    forge.push_files("release/1.x", {}, start="main")
    forge.push_files("frontdesk/1", FIXED_FILES, start="main")
    first = await start_source(forge).deliver(sent_parcel := build_parcel(build_publish_act(forge, base="release/1.x")))
    assert (await start_source(forge).deliver(replace(sent_parcel, retry=True))).thread == first.thread


async def test_adopted_pull_request_keeps_title_body_and_draft_state(forge, start_source):
    forge.push_files("topic", FIXED_FILES, start="main")
    number = forge.open_pull("topic", "Mine", "My words")
    await start_source(forge).deliver(
        build_parcel(build_publish_act(forge, branch="topic", number=number, adopted=True, draft=True))
    )
    pull = forge.read_pull(number)
    assert (pull["title"], pull["draft"], pull["body"].startswith("My words"), "Proved." in pull["body"]) == (
        "Mine",
        False,
        True,
        True,
    )


async def test_review_is_posted_once_when_retried(forge, start_source):
    forge.push_files("topic", FIXED_FILES, start="main")
    number = forge.open_pull("topic")
    await start_source(forge).deliver(sent_parcel := build_parcel(PostReview(forge.url, number, "One fault.")))
    await start_source(forge).deliver(replace(sent_parcel, retry=True))
    assert [text.split("\n")[0] for text in forge.list_desk_reviews(number)] == ["One fault."]


async def test_reply_is_posted_whole_and_once_when_over_size_limit(forge, start_source):
    number = forge.create_issue("Explain")
    lines = [f"Line {index}" for index in range(15_000)]
    await start_source(forge).deliver(
        sent_parcel := build_parcel(Reply("Here.", "\n".join(lines)), build_issue_thread(forge, number))
    )
    await start_source(forge).deliver(replace(sent_parcel, retry=True))
    assert [
        line for text in forge.list_desk_comments(number) for line in text.splitlines() if line.startswith("Line")
    ] == lines


async def test_reaction_is_idempotent(forge, start_source, desk):
    source = start_source(forge)
    forge.add_comment(forge.create_issue("@frontdesk fix", "@frontdesk fix"), "@frontdesk fix")
    await source.poll_repositories()
    for trigger in list_addressed_triggers(desk) * 2:
        await source.deliver(build_parcel(Seen(trigger.message), trigger.thread))
    if forge.kind == "gitea":
        assert [reaction["content"] for reaction in forge.call_api("alice", "GET", "/issues/1/reactions")] == ["eyes"]
    else:
        assert len(set(forge.reactions)) == 2


async def test_reply_is_refused_when_issue_is_deleted(forge, start_source):
    with pytest.raises(Refused, match="404"):
        await start_source(forge).deliver(build_parcel(Reply("Done."), build_issue_thread(forge, 77)))


async def test_reply_is_posted_on_pull_request_when_review_thread_is_deleted(forge, start_source):
    forge.push_files("topic", FIXED_FILES, start="main")
    number, separator = forge.open_pull("topic"), "!" if forge.kind == "gitlab" else "#"
    await start_source(forge).deliver(
        build_parcel(Reply("Done.", under="line:d9:9"), build_issue_thread(forge, number, separator))
    )
    assert len(forge.list_desk_comments(number)) == 1


async def test_reply_is_retried_when_token_is_expired_or_unset(forge, start_source, monkeypatch):
    source, sent_parcel = (
        start_source(forge),
        build_parcel(Reply("Done."), build_issue_thread(forge, forge.create_issue("add is wrong"))),
    )
    with monkeypatch.context() as patch:
        patch.setenv(source.settings.token_env, "an-expired-token")
        with pytest.raises(TryLater, match="401"):
            await source.deliver(sent_parcel)
        assert not (await source.check())[0].ok
        patch.delenv(source.settings.token_env)
        with pytest.raises(TryLater, match=f"{source.settings.token_env} is not set"):
            await source.deliver(sent_parcel)
    await source.deliver(replace(sent_parcel, retry=True))
    assert len(forge.list_desk_comments(1)) == 1


@pytest.mark.parametrize(
    ("status", "message", "headers", "expected_delay"),
    [
        (403, "API rate limit exceeded", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 900}, 900),
        (429, "Slow down", {"Retry-After": 17, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 900}, 17),
        (403, "You have exceeded a secondary rate limit", {"X-RateLimit-Remaining": 4000}, 60),
        (429, "Retry later", {"RateLimit-Remaining": 0, "RateLimit-Reset": 45}, 45),
    ],
)
async def test_client_sends_no_request_when_rate_limited(
    plain_github, start_source, status, message, headers, expected_delay
):
    source, sent_parcel = (
        start_source(plain_github),
        build_parcel(Reply("Done."), build_issue_thread(plain_github, plain_github.create_issue("Bug"))),
    )
    start_time = int(time.time())
    headers = {name: start_time + value if name.endswith("Reset") else value for name, value in headers.items()}
    plain_github.inject_response("POST", "comments", FakeResponse(status, {"message": message}, headers))
    with pytest.raises(TryLater) as first:
        await source.deliver(sent_parcel)
    with pytest.raises(TryLater, match="rate limit lasts"):
        await source.poll_repositories()
    assert expected_delay - (time.time() - start_time) <= first.value.after <= expected_delay + 3
    assert len(plain_github.requests) == 1


@pytest.mark.parametrize(
    ("status", "message", "error"),
    [
        (403, "Unable to create comment because issue is locked.", Refused),
        (403, "Repository was archived so is read-only.", Refused),
        (410, "This issue was deleted", Refused),
        (422, "Validation Failed", Refused),
        (403, "Resource not accessible by integration", TryLater),
        (502, "Bad Gateway", TryLater),
    ],
)
async def test_error_response_is_reported_and_retried_only_when_recoverable(
    plain_github, start_source, status, message, error
):
    plain_github.inject_response("POST", "comments", FakeResponse(status, {"message": message}))
    with pytest.raises(error, match=message):
        await start_source(plain_github).deliver(
            build_parcel(Reply("Done."), build_issue_thread(plain_github, plain_github.create_issue("Bug")))
        )


async def test_reply_is_retried_when_token_cannot_see_repository(plain_github, start_source):
    source = start_source(plain_github, repos=["acme/hidden"])
    with pytest.raises(TryLater, match="cannot see acme/hidden"):
        await source.deliver(
            build_parcel(Reply("Done."), replace(build_issue_thread(plain_github, 1), key="acme/hidden#1"))
        )


async def test_commit_status_is_not_retried_when_forbidden(plain_github, start_source):
    plain_github.inject_response(
        "POST", "statuses", FakeResponse(403, {"message": "Resource not accessible by integration"})
    )
    with pytest.raises(Refused):
        await start_source(plain_github).deliver(
            build_parcel(CommitStatus(plain_github.url, "a" * 40, "success", "Proved."))
        )


async def test_doctor_passes_when_settings_are_valid(forge, start_source):
    assert [(finding.ok, finding.subject) for finding in await start_source(forge).check()] == [
        (True, "Source hub"),
        (True, forge.name),
    ]


async def test_doctor_names_all_invalid_settings(forge, start_source):
    misconfigured = start_source(forge, identity="desk", allow=[], repos=["acme/missing"], webhook_secret_env="UNSET")
    findings = await misconfigured.check()
    assert all(not finding.ok and finding.fix for finding in findings)
    expected = ("belongs to frontdesk", "`allow` is empty", "UNSET", "404")
    assert all(fragment in finding.detail for fragment, finding in zip(expected, findings, strict=True))
