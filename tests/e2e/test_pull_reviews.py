"""`/review`, `/verify` and rule proposals, with the server in a subprocess. Only the model is scripted."""

import json
import random
import string

import pytest

from frontdesk.testing.model import make_finish_turn, make_submission_turn, make_tool_turn
from tests.e2e.test_forge_flow import (
    create_server,
    read_remote_file,
    script_worker,
    wait_for_comment,
    wait_with_diagnostics,
)
from tests.support.cli import write_settings
from tests.support.desk import ServerProcess
from tests.support.forge_helpers import FIXED_FILES
from tests.support.repos import CHECK_COMMAND, run_git
from tests.support.turns import FIX_TURN

GITHUB_AND_GITEA = pytest.mark.parametrize(
    "forge", ["plain_github", pytest.param("gitea", marks=pytest.mark.services)], indirect=True
)


def list_branches(forge):
    return run_git(forge.checkout, "ls-remote", "--heads", forge.get_remote_url())


def test_review_posts_finding_as_suggestion(plain_github, home, model):
    forge = plain_github
    forge.push_files("topic", {"calculator.py": "def add(a, b):\n    return 5\n"}, start="main")
    finding = {"file": "calculator.py", "line": 2, "severity": "high", "message": "It is constant."}
    model.set_verifier_script([make_tool_turn("submit_tests", findings=[finding | {"suggestion": "    return a + b"}])])
    with create_server(home, model, forge):
        number = forge.open_pull("topic")
        forge.add_comment(number, "@frontdesk /review")
        wait_for_comment(forge, number, "1 finding")
    ((path, line, text),) = forge.list_desk_inline_comments(number)
    assert (path, line) == ("calculator.py", 2) and "```suggestion\n    return a + b\n```" in text


@GITHUB_AND_GITEA
def test_verify_reports_each_head_commit_and_pushes_nothing(forge, home, model):
    first_head = forge.push_files("topic", {"calculator.py": "def add(a, b):\n    return 5\n"}, start="main")
    objection = {
        "path": "probe.py",
        "content": "from calculator import add\nassert add(1, 1) == 2\n",
        "command": "python3 probe.py",
        "kind": "stated",
        "reason": 'The description says "add returns the sum of its arguments".',
    }
    model.set_verifier_script([make_submission_turn(objection)])
    with create_server(home, model, forge):
        number = forge.open_pull("topic", body="Now add returns the sum of its arguments.", user="bob")
        forge.add_comment(number, "@frontdesk /verify")
        wait_for_comment(forge, number, f"{first_head[:12]}: failed")
        second_head = forge.push_files("topic", FIXED_FILES)
        wait_with_diagnostics(forge, number, lambda: forge.get_pull_head(number) == second_head)
        branches = list_branches(forge)
        forge.add_comment(number, "@frontdesk /verify")
        wait_for_comment(forge, number, f"{second_head[:12]}: proved")
    assert [forge.get_commit_statuses(head) for head in (first_head, second_head)] == [
        {"frontdesk/proof": "failure"},
        {"frontdesk/proof": "success"},
    ]
    failed_review, proved_review = forge.list_desk_reviews(number)
    assert first_head in failed_review and "add(1, 1) == 2" in failed_review
    assert second_head in proved_review and "Evidence: independent" in proved_review
    assert "sum of its arguments" in json.dumps(model.verifier_requests[-1])
    assert list_branches(forge) == branches and not model.requests


def test_verify_keeps_failure_status_when_another_ticket_upheld_objection(plain_github, home, model):
    forge = plain_github
    head = forge.push_files("topic", FIXED_FILES, start="main")
    objection = {
        "path": "probe.py",
        "content": "from calculator import add\nassert add('1', '1') == 2\n",
        "command": "python3 probe.py",
        "kind": "stated",
        "reason": 'The description says "add converts strings to numbers".',
    }
    model.set_verifier_script([make_submission_turn(objection)])
    with create_server(home, model, forge):
        number = forge.open_pull("topic", body="Now add converts strings to numbers.", user="bob")
        forge.add_comment(number, "@frontdesk /verify")
        wait_for_comment(forge, number, f"{head[:12]}: failed")
        model.set_verifier_script([make_submission_turn()])
        forge.add_comment(number, "@frontdesk /verify")
        wait_for_comment(forge, number, "Ticket 1 recorded the verdict")
    assert forge.get_commit_statuses(head) == {"frontdesk/proof": "failure"}


def test_verify_reports_secret_of_earlier_commit_and_lints_after_approval(plain_github, home, model):
    forge, token = plain_github, "ghp_" + "".join(random.Random(36).choices(string.ascii_letters + string.digits, k=36))
    forge.push_files("main", {".frontdesk.toml": 'lint = "! grep -Hn TOKEN *.py"\n'})
    forge.push_files("topic", {"client.py": f'TOKEN = "{token}"\n'}, start="main")
    head = forge.push_files("topic", FIXED_FILES)
    with create_server(home, model, forge):
        number = forge.open_pull("topic", user="bob")
        forge.add_comment(number, "@frontdesk /verify")
        wait_for_comment(forge, number, "client.py (secret)")
        assert forge.get_commit_statuses(head) == {"frontdesk/proof": "pending"}
        forge.add_comment(number, "/approve")
        wait_for_comment(forge, number, f"{head[:12]}: failed")
    reviews = forge.list_desk_reviews(number)
    assert "New lint finding: `client.py:1" in reviews[-1] and token not in "".join(reviews)


def test_verify_of_fork_uses_base_check_and_no_secret(plain_github, home, model, monkeypatch):
    forge = plain_github
    monkeypatch.setenv("REGISTRY_TOKEN", "a-registry-token")
    base_files = {"install.sh": 'test -n "$REGISTRY_TOKEN"\n', ".frontdesk.toml": f'check = "{CHECK_COMMAND}"\n'}
    forge.push_files("main", base_files)
    assert_no_secret = "import os\nassert not {'REGISTRY_TOKEN', 'GITHUB_TOKEN'} & set(os.environ)\n"
    fork_files = {
        "install.sh": 'test -z "$REGISTRY_TOKEN$GITHUB_TOKEN"\n',
        ".frontdesk.toml": 'check = "false"\n',
        "calculator.py": assert_no_secret + FIXED_FILES["calculator.py"],
    }
    head = forge.push_files("theirs", fork_files, start="main")
    repo_settings = f'[repos.shop]\nurl = "{forge.url}"\nsetup = "sh install.sh"\nsetup_secrets = ["REGISTRY_TOKEN"]'
    write_settings(home, model, f"{forge.build_settings()}\n{repo_settings}")
    with ServerProcess(home):
        number = forge.open_pull("theirs", user="mallory", fork=True)
        forge.add_comment(number, "@frontdesk /verify")
        wait_for_comment(forge, number, "needs approval")
        assert forge.get_commit_statuses(head) == {"frontdesk/proof": "pending"}
        forge.add_comment(number, "/approve")
        wait_for_comment(forge, number, f"{head[:12]}: proved")
    assert forge.get_commit_statuses(head) == {"frontdesk/proof": "success"}
    assert CHECK_COMMAND in forge.list_desk_reviews(number)[-1]


@GITHUB_AND_GITEA
def test_rule_from_review_is_proposed_in_separate_pull_request(forge, home, model):
    passing_test = "import unittest\nclass T(unittest.TestCase):\n    def test_sum(self): assert sum([1]) == 1\n"
    forge.push_files("main", {"AGENTS.md": "# Shop\n", "test_sum.py": passing_test})
    rule_turn = make_tool_turn("propose_rule", rule="Never use floats for money.", quote="we never use floats")
    script_worker(
        model,
        ("It gives -1.", FIX_TURN + make_finish_turn("add adds.")),
        ("we never use floats", rule_turn + make_finish_turn("This change has no floats.", "answer")),
    )
    with create_server(home, model, forge):
        issue = forge.create_issue("add is wrong", "It gives -1. @frontdesk")
        wait_for_comment(forge, issue, "is done")
        forge.submit_review(2, "COMMENT", inline=[("calculator.py", 2, "For money we never use floats.")], user="bob")
        wait_with_diagnostics(
            forge, 2, lambda: any("Ticket 2 is done" in text for *_, text in forge.list_desk_inline_comments(2))
        )
    pull = forge.read_pull(3)
    assert not pull["draft"] and "Closes" not in pull["body"] and "bob stated this rule" in pull["body"]
    expected_text = "# Shop\n\n## Rules from reviews\n\n- Never use floats for money."
    assert read_remote_file(forge, "refs/pull/3/head", "AGENTS.md") == expected_text
    assert run_git(forge.checkout, "diff", "--name-only", "HEAD", "FETCH_HEAD") == "AGENTS.md"
    assert read_remote_file(forge, "main", "AGENTS.md") == "# Shop"
