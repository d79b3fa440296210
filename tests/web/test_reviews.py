"""The diff, its comments and the decisions on a Ticket, through HTTP."""

import re
from difflib import SequenceMatcher
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.app.admin import tokens
from frontdesk.core import diffs
from frontdesk.core.events.lifecycle import StageChanged, TicketPaused
from frontdesk.core.events.pull_requests import PullRequestPublished
from frontdesk.core.events.worker import ContextStarted, SideQuestionAnswered
from frontdesk.core.proofs import ApprovalRequirement, UncoveredLines, VerifierReport
from frontdesk.core.stages import Transition
from frontdesk.core.triggers import PullRequestRef, Thread
from frontdesk.git.file_diffs import list_changed_files, load_file_diffs
from frontdesk.git.repository import BareRepository
from frontdesk.store import tickets
from frontdesk.store.journal import open_journal
from tests.support import history
from tests.support.markup import MARKUP
from tests.support.repos import CALCULATOR_FILES, commit_files
from tests.support.reviews import OPEN_FINDING, ReviewedTicket, build_module_text, list_message_texts

FIX = {"calculator.py": "def add(a, b):\n    return a + b\n"}
COMMENT = {"path": "calculator.py", "line": 2, "text": "Use sum."}
LINES = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=30)


@pytest.fixture
async def ticket(site, repo):
    return await ReviewedTicket.create(site, repo)


def extract_text(html):
    return unescape(re.sub(r"<[^>]+>", "", html))


async def post_review(ticket, headers=None, **body):
    return await ticket.site.send_request("POST", f"{ticket.api_path}/reviews", headers, json=body)


@given(LINES, LINES)
def test_both_layouts_contain_every_line_and_collapse_no_change(old, new):
    opcodes = SequenceMatcher(None, old, new).get_opcodes()
    changes = [diffs.ChangedRange(range(*code[1:3]), range(*code[3:])) for code in opcodes if code[0] != "equal"]
    sections = diffs.collapse_context(diffs.build_diff_lines(old, new, changes))
    pairs = [pair for section in sections for pair in diffs.pair_lines(section.lines)]
    assert [(line.old_number, line.text) for line, _ in pairs if line] == list(enumerate(old, 1))
    assert [(line.new_number, line.text) for _, line in pairs if line] == list(enumerate(new, 1))
    assert all(line.kind == "same" for section in sections if not section.is_visible for line in section.lines)


async def test_file_diffs_reproduce_both_commits_for_unusual_files(repo):
    moved_text = build_module_text(30)
    old_files = {"old name.py": moved_text, "a\tb": "1\r\n2\r\n", ":(glob)*": "x\fy\n@@ -1 +1 @@\nz", "gone": "1\n"}
    new_files = {"dir/new.py": "top\n" + moved_text, "a\tb": "1\n2\r\n", ":(glob)*": "x\fy\nz\n", "名": "2\n"}
    base = commit_files(repo, old_files)
    commit = commit_files(repo, new_files | {"old name.py": None, "gone": None, "image": b"\0\1", "empty": ""})
    repository = BareRepository(repo / ".git")
    file_diffs = await load_file_diffs(repository, await list_changed_files(repository, base, commit))
    for diff in file_diffs:
        old_text = "".join(line.text for line in diff.lines if line.old_number)
        assert old_text == old_files.get(diff.file.old_path, "")
    assert {
        diff.file.path: "".join(line.text for line in diff.lines if line.new_number) or diff.omission_reason
        for diff in file_diffs
    } == new_files | {"gone": "", "image": "This is a binary file.", "empty": "The file is empty."}


async def test_diff_has_line_numbers_highlighting_and_visible_control_characters(site, ticket):
    await ticket.add_commit({"calculator.py": "def add(a, b):\n    ok = '\u202e'", "<marquee>": MARKUP})
    html = await site.get_text(f"{ticket.path}/diff/files")
    assert re.findall(r'(\w+)" data-(old|new)="(\d)"', html)[1:] == [
        ("same", "old", "1"),
        ("same", "new", "1"),
        ("removed", "old", "2"),
        ("added", "new", "2"),
    ]
    assert '<span class="t-k">def</span>' in html and "‹U+202E›" in html and "No newline at end of file" in html
    assert "<marquee" not in html and MARKUP in extract_text(html)


async def test_large_file_is_rendered_only_on_request(site, ticket):
    await ticket.add_commit({"large.txt": build_module_text(1600)})
    assert "value_1600" not in await site.get_text(f"{ticket.path}/diff/files")
    assert "value_1600" in await site.get_text(f"{ticket.path}/diff/files?load_large=true")


async def test_proof_is_shown_only_on_its_own_commit(site, ticket):
    report = VerifierReport(status="reported", tests=(OPEN_FINDING,))
    first = await ticket.add_commit(FIX, verifier=report, uncovered_lines=(UncoveredLines("calculator.py", (2,)),))
    second = await ticket.add_commit({"other.py": "x = 1\n"})
    for commit, is_expected in ((first, True), (second, False)):
        assert ("Open finding" in await site.get_text(f"{ticket.path}/diff?commit={commit}")) is is_expected
        assert ("No test executed" in await site.get_text(f"{ticket.path}/diff/files?commit={commit}")) is is_expected


async def test_review_reaches_worker_once_as_one_message_when_repeated(site, ticket):
    commit = await ticket.add_commit(FIX)
    comments = [COMMENT, COMMENT | {"side": "old", "text": "Why?"}]
    for _ in range(2):
        assert (await post_review(ticket, id="one", commit=commit, text="/close", comments=comments)).status == 200
    assert await list_message_texts(ticket) == [
        f"Review of commit {commit[:10]}:\n\n/close\n\n`calculator.py:2`\n```\nreturn a + b\n```\nUse sum.\n\n"
        f"`calculator.py:2` (a removed line, numbered as in commit {ticket.base[:10]})\n```\nreturn a - b\n```\nWhy?"
    ]
    assert [trigger["state"] for trigger in await site.get_json("/api/triggers")] == ["attached"]
    assert len(await site.get_json(f"{ticket.api_path}/reviews")) == 1


@pytest.mark.parametrize(
    ("body", "status", "expected_error"),
    [
        ({"comments": [COMMENT, COMMENT | {"line": 3}]}, 400, "no line 3 in 'calculator.py'"),
        ({"comments": [COMMENT | {"path": "absent"}]}, 400, "no line 2 in 'absent'"),
        ({"commit": "f" * 40}, 404, "has no commit"),
        ({"comments": [COMMENT | {"text": "x" * 100_000}] * 3}, 400, "256 KiB"),
    ],
)
async def test_invalid_review_stores_nothing(site, ticket, body, status, expected_error):
    await ticket.add_commit(FIX)
    response = await post_review(ticket, **body)
    assert response.status == status and expected_error in (await response.json())["error"]
    assert await site.get_json(f"{ticket.api_path}/reviews") == await list_message_texts(ticket) == []


async def test_review_stores_nothing_when_ticket_is_merged(site, ticket):
    await ticket.add_commit(FIX)
    await site.store.write(tickets.append, ticket.id, StageChanged(Transition.MERGE))
    assert (await post_review(ticket, comments=[COMMENT])).status == 409
    assert await site.get_json(f"{ticket.api_path}/reviews") == []


async def test_last_reviewed_commit_is_per_user_and_marking_starts_no_work(site, ticket):
    first = await ticket.add_commit(FIX)
    await post_review(ticket, commit=first)
    assert (await site.get_json(ticket.api_path))["ticket"]["stage"] == "done"
    await ticket.add_commit({"other.py": "x = 1\n"})
    token = await tokens.issue_token(site.desk.runtime, tokens.TokenOwner("carol"))
    assert f"since={first}" in await site.get_text(f"{ticket.path}/diff")
    assert "my last review" not in await site.get_text(f"{ticket.path}/diff", {"Authorization": f"Bearer {token}"})


async def test_changes_since_review_omit_files_merged_from_base(site, repo, ticket):
    first = await ticket.add_commit(FIX)
    ticket.base = commit_files(repo, {"upstream.py": "x = 1\n", "calculator.py": CALCULATOR_FILES["calculator.py"]})
    await ticket.add_commit(FIX | {"own.py": "y = 2\n"})
    assert [file["path"] for file in await site.get_json(f"{ticket.api_path}/files?since={first}")] == ["own.py"]


async def test_approval_shows_only_its_hunks_with_line_numbers_and_test_name(site, repo):
    body = "        step()\n" * 9 + "        assert 5\n"
    text = "x = 1\n" + "\n" * 20 + "class T:\n    def test_total(self):\n" + body
    ticket = await ReviewedTicket.create(site, repo, {"test_total.py": text})
    requirement = ApprovalRequirement("test_change", "1", "test_total.py", "-        assert 5\n+        assert 6")
    new_text = text.replace("5", "6").replace("x = 1", "unrelated = 1")
    await ticket.add_commit({"test_total.py": new_text}, concerns=(requirement,))
    html = await site.get_text(ticket.path)
    assert "def test_total(self):" in html and 'added" data-new="33"' in html and "unrelated" not in html


async def test_rejection_changes_nothing_when_commit_differs(site, ticket):
    await ticket.add_commit(FIX, concerns=(ApprovalRequirement("protected_path", "1", "calculator.py"),))
    assert (await site.send_request("POST", f"{ticket.api_path}/reject", json={"commit": ticket.base})).status == 409
    assert (await site.get_json(ticket.api_path))["ticket"]["stage"] == "blocked"


async def test_finished_ticket_offers_commands_or_its_pull_request(site, repo, ticket):
    await ticket.add_commit(FIX)
    html = await site.get_text(ticket.path)
    assert "frontdesk apply 1" in html and f"git -C {repo} merge frontdesk/1" in html
    pull = PullRequestRef(7, "https://forge.invalid/pull/7", "a", "b", "c")
    await site.store.write(tickets.append, ticket.id, PullRequestPublished(Thread("ops", "7"), pull, False))
    html = await site.get_text(ticket.path)
    assert "pull request #7" in html and "frontdesk apply" not in html


async def test_paused_ticket_shows_reason_and_retry_time(site):
    ticket_id = await site.store.write(history.create_working_ticket)
    pause_events = (StageChanged(Transition.RELEASE), TicketPaused("local answered 503.", 60))
    paused = await site.store.write(tickets.append, ticket_id, *pause_events)
    html = await site.get_text(f"/tickets/{ticket_id}")
    assert re.search(r"Paused: local answered 503.The desk retries at\s+\w+ \d+, [\d:]+ UTC", extract_text(html))
    assert f'data-timestamp="{paused.pause.retry_at}"' in html and "Queued" not in html and "Retry now" in html
    assert ">Paused</span>" in await site.get_text("/tickets")
    assert re.findall(r'<h2 id="(\w+)" class="group">', await site.get_text("/")) == ["paused"]


async def test_timeline_omits_context_of_side_question(site):
    ticket_id = await site.store.write(history.create_working_ticket)
    ticket = await site.store.read(tickets.get, ticket_id)
    with open_journal(site.store, ticket, is_owner=False) as journal:
        await journal.get_task_journal("ask/1").append(
            ContextStarted("Answer.", (), "<record>steps</record>"), SideQuestionAnswered("Why?", "Because.", "alice")
        )
    text = extract_text(await site.get_text(f"/tickets/{ticket_id}"))
    assert "Because." in text and "<record>" not in text
