"""The number of requests that a forge Source makes, counted at the fake forges."""

import asyncio
import json

import pytest

from frontdesk.core.acts import Reply
from frontdesk.core.ports.sources import Hook
from tests.support.forge_helpers import (
    build_issue_thread,
    build_parcel,
    build_watched_ticket,
    filter_triggers,
    list_addressed_triggers,
    open_watched_pull,
    poll_until,
)
from tests.support.polling_scenario import count_idle_requests
from tests.support.repos import run_git
from tests.support.waiting import async_wait_until


async def count_requests(forge, awaitable):
    """Await `awaitable` and return the number of requests that `forge` received meanwhile."""
    initial_count = len(forge.requests)
    await awaitable
    return len(forge.requests) - initial_count


async def create_idle_pull_requests(forge, source, count):
    """Create `count` Tickets whose pull requests were opened an hour ago, and poll until the Source knows them."""
    head, forge.clock_offset_seconds = forge.get_branch_head("main"), -3600
    forge.set_commit_status(head, "success")
    for number in range(1, count + 1):
        run_git(forge.bare, "branch", f"frontdesk/{number}")
        forge.open_pull(f"frontdesk/{number}", user="frontdesk")
        source.desk.open_tickets.append(
            build_watched_ticket(build_issue_thread(forge, number, source.forge.pull_separator), head, number)
        )
    forge.clock_offset_seconds = 0
    await source.poll_repositories()
    await source.poll_repositories()


def build_push_hook(forge, branch):
    repository = {"full_name": forge.name, "path_with_namespace": forge.name, "default_branch": "main"}
    payload = {"object_kind": "push", "ref": f"refs/heads/{branch}", "repository": repository, "project": repository}
    if forge.kind == "gitlab":
        return Hook({"x-gitlab-token": "the-secret"}, json.dumps(payload).encode())
    return Hook(*forge.sign_webhook(payload, "push", "the-secret"))


async def test_polling_uses_under_five_percent_of_rate_limit_when_fifty_tickets_are_idle(plain_github):
    counts = await count_idle_requests(plain_github, ticket_count=50, poll_count=22)
    assert counts.cold < 250
    assert counts.warm == 0
    assert counts.per_poll < 25


async def test_new_comment_request_count_is_independent_of_thread_length(fake_forge, start_source, desk):
    source, request_counts = start_source(fake_forge), []
    for comment_count in (1, 3000):
        number = fake_forge.create_issue("Busy")
        fake_forge.clock_offset_seconds -= 3600
        for _ in range(comment_count):
            fake_forge.add_comment(number, "Me too", user="mallory")
        fake_forge.clock_offset_seconds += 3600 + 300
        fake_forge.add_comment(number, "@frontdesk fix", user="alice" if comment_count == 1 else "bob")
        request_counts.append(await count_requests(fake_forge, source.poll_repositories()))
        fake_forge.clock_offset_seconds += 300
        fake_forge.create_issue("Later")
        for _ in range(2):
            fake_forge.clock_offset_seconds += 100
            await source.poll_repositories()
    assert len(list_addressed_triggers(desk)) == 2
    assert request_counts[1] <= request_counts[0]


async def test_review_reply_request_count_is_independent_of_review_thread_count(fake_forge, start_source, desk):
    source = start_source(fake_forge)
    number, pull, _ = await open_watched_pull(fake_forge, source)
    fake_forge.submit_review(number, "COMMENT", inline=[("calculator.py", 2, "Why?")] * 300)
    (review,) = await poll_until(source, lambda: filter_triggers(desk, "review"))
    parent_id = review.text.rpartition("[")[2].partition("]")[0]
    assert await count_requests(fake_forge, source.deliver(build_parcel(Reply("Because.", under=parent_id), pull))) <= 2
    assert len(fake_forge.list_desk_inline_comments(number)) == 1


@pytest.mark.parametrize(("branch", "expected_counts"), [("topic", [5, 5]), ("main", [25, 5])])
async def test_idle_pull_requests_are_polled_early_only_when_base_branch_moves(
    fake_forge, start_source, branch, expected_counts
):
    source, counts = start_source(fake_forge), []
    await create_idle_pull_requests(fake_forge, source, 30)
    await source.receive(build_push_hook(fake_forge, branch))
    for _ in expected_counts:
        fake_forge.requests.clear()
        await source.poll_repositories()
        counts.append(sum(path.rpartition("/")[2].isdecimal() for _, path, _ in fake_forge.requests))
    assert counts == expected_counts


async def test_conflict_is_polled_again_when_github_is_still_computing_it(plain_github, start_source, desk):
    source = start_source(plain_github)
    await create_idle_pull_requests(plain_github, source, 12)
    desk.open_tickets[0].pushed = head = plain_github.push_files("frontdesk/1", {"calculator.py": "ours\n"})
    plain_github.set_commit_status(head, "success")
    plain_github.push_files("main", {"calculator.py": "theirs\n"})
    await source.poll_repositories()
    await source.poll_repositories()
    assert [trigger.commit for trigger in filter_triggers(desk, "conflict")] == [head]


async def test_webhook_fetches_only_the_item_it_names(plain_github, start_source, desk):
    forge = plain_github
    source = start_source(forge, repos=[forge.name, "acme/other"], poll_seconds=600)
    await create_idle_pull_requests(forge, source, 6)
    number = forge.create_issue("add is wrong")
    poll_repositories, first_poll_finished = source.poll_repositories, asyncio.Event()

    async def poll_and_notify():
        await poll_repositories()
        first_poll_finished.set()

    source.poll_repositories = poll_and_notify
    listen_task = asyncio.create_task(source.listen())
    await async_wait_until(first_poll_finished.is_set)
    forge.requests.clear()
    forge.add_label(number, "frontdesk")
    payload = {"action": "labeled", "repository": {"full_name": forge.name}, "issue": {"number": number}}
    await source.receive(Hook(*forge.sign_webhook(payload, "issues", "the-secret")))
    await async_wait_until(lambda: list_addressed_triggers(desk))
    listen_task.cancel()
    assert [path for _, path, _ in forge.requests if "acme/other" in path or "/pulls/" in path] == []
