"""From a report in a Feishu topic to a merged pull request on a real Gitea, and back."""

import json
from asyncio import to_thread

import pytest

from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.conversations import FIX_TURN, FIXED_SOURCE, ConversationScript, configure_chat_source, run_desk
from tests.support.feishu import FakeFeishu
from tests.support.repos import CHECK_COMMAND
from tests.support.waiting import FORGE_POLL_INTERVAL_SECONDS, async_wait_until, wait_until

pytestmark = pytest.mark.services
REPORT = "客户青禾说 add(2, 3) 返回 -1"


def make_docstring_turn(docstring, summary):
    return make_tool_turn(
        "write", path="calculator.py", content=f'"""{docstring}"""\n\n\n{FIXED_SOURCE}'
    ) + make_finish_turn(summary)


@pytest.mark.parametrize("public_chat", [True, False])
async def test_feishu_report_becomes_merged_pull_request_with_one_router_call(
    gitea,
    home,
    model,
    monkeypatch,
    public_chat,
):
    script = ConversationScript(
        model,
        FIX_TURN,
        make_docstring_turn("Sums.", "Added a docstring."),
        make_docstring_turn("Adds numbers.", "Reworded it."),
    )

    async def poll_gitea(probe):
        return await to_thread(wait_until, probe, interval_seconds=FORGE_POLL_INTERVAL_SECONDS)

    async def wait_for_new_head(old_head):
        return await poll_gitea(lambda: (head := gitea.get_pull_head(1)) != old_head and head)

    async with FakeFeishu() as feishu:
        feishu.public = public_chat
        repo_settings = f'[repos.shop]\nurl = "{gitea.url}"\ncheck = "{CHECK_COMMAND}"\n'
        write_settings(
            home,
            model,
            repo_settings + gitea.build_settings() + configure_chat_source(feishu, monkeypatch, 'allow = ["ou_alice"]'),
        )
        async with run_desk():
            await feishu.send_message("中午吃什么", mention=False)
            topic = await feishu.send_message(REPORT)
            await async_wait_until(lambda: len(feishu.list_reply_texts(topic)) == 2, 90)

            first_head = gitea.get_pull_head(1)
            gitea.set_commit_status(first_head, "failure", "lint: missing module docstring")
            fixed_head = await wait_for_new_head(first_head)
            gitea.submit_review(1, "REQUEST_CHANGES", "Say what it adds.", [("calculator.py", 1, "Too terse.")])
            reworded_head = await wait_for_new_head(fixed_head)
            gitea.set_commit_status(reworded_head, "success")
            if public_chat:
                await poll_gitea(lambda: any("Reworded it" in comment for comment in gitea.list_desk_comments(1)))
            else:
                await async_wait_until(lambda: "Reworded it" in feishu.list_reply_texts(topic)[-1])
            await to_thread(gitea.merge, 1)
            await async_wait_until(lambda: "合并" in feishu.list_reply_texts(topic)[-1], 90)

    (pull,) = gitea.list_pulls()
    started, published, *updates, merged = feishu.list_reply_texts(topic)
    # A private Ticket's follow-up commits are reported in the chat, where the Worker's text is allowed.
    expected_updates = [] if public_chat else ["Added a docstring", "Reworded it"]
    assert all(expected in text for expected, text in zip(expected_updates, updates, strict=True))
    assert ("Reworded it" in str(gitea.list_desk_comments(1))) is public_chat
    assert "已开始" in started
    assert pull["html_url"] in published
    assert ("合并" in merged, pull["merged"], feishu.list_reply_texts(None)) == (True, True, [])
    assert script.router_batches == [[REPORT]]
    assert "missing module docstring" in script.worker_requests[1]
    assert "Too terse." in script.worker_requests[2]
    commits = gitea.call_api("alice", "GET", "/pulls/1/commits")
    assert ("青禾" in json.dumps([pull, commits, gitea.list_desk_comments(1)], ensure_ascii=False)) is public_chat
