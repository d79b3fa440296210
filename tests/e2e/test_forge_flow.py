"""End-to-end forge scenarios with the server in a subprocess. Only the model is scripted."""

import re
import signal

import pytest

from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_tool_turn
from frontdesk.utils.markdown import WORD_JOINER
from tests.support.cli import run_frontdesk, run_frontdesk_json, write_settings
from tests.support.desk import ServerProcess, build_accept_all_turn, parse_router_input
from tests.support.repos import CHECK_COMMAND, run_git
from tests.support.turns import FIX_TURN, get_text_since_last_reply
from tests.support.waiting import FORGE_POLL_INTERVAL_SECONDS, wait_until

services = pytest.mark.services


def script_worker(model, *steps):
    """Script the model with (expected prompt fragment, turn) pairs, and return the list of unused steps."""
    remaining_steps = list(steps)

    def choose_turn(body):
        if router_input := parse_router_input(body):
            return build_accept_all_turn(router_input)
        prompt_text = get_text_since_last_reply(body)
        if not remaining_steps or remaining_steps[0][0] not in prompt_text:
            return ScriptedTurn(f"Not in the script: {prompt_text[-1500:]}", status_code=400)
        turn = remaining_steps.pop(0)[1]
        return turn(prompt_text) if callable(turn) else turn

    model.set_script(choose_turn)
    return remaining_steps


def create_server(home, model, forge, check=CHECK_COMMAND):
    write_settings(
        home, model, f'{forge.build_settings()}\n[repos.shop]\nurl = "{forge.url}"\nsetup = ""\ncheck = "{check}"'
    )
    return ServerProcess(home)


def wait_with_diagnostics(forge, number, probe):
    """Call `wait_until`, adding the desk's comments and the Ticket's log to a timeout error."""
    try:
        return wait_until(probe, 60, interval_seconds=FORGE_POLL_INTERVAL_SECONDS)
    except AssertionError:
        raise AssertionError(f"{forge.list_desk_comments(number)}\n{run_frontdesk('logs', 1).stdout[-3000:]}") from None


def wait_for_comment(forge, number, fragment):
    return wait_with_diagnostics(
        forge, number, lambda: next((text for text in forge.list_desk_comments(number) if fragment in text), None)
    )


def wait_for_proved_head(forge, number, previous_head):
    """Wait until the pull request has a proved head other than `previous_head`, and return it."""

    def get_proved_head():
        head = forge.get_pull_head(number)
        return (
            head != previous_head
            and forge.get_commit_statuses(head).get("frontdesk/proof") == "success"
            and head in forge.read_pull(number)["body"]
            and head
        )

    return wait_with_diagnostics(forge, number, get_proved_head)


def read_remote_file(forge, branch, path):
    run_git(forge.checkout, "fetch", "-q", forge.get_remote_url(), branch)
    return run_git(forge.checkout, "show", f"FETCH_HEAD:{path}")


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "forge",
    [
        "plain_github",
        pytest.param("validated_github", marks=services),
        pytest.param("gitea", marks=services),
        pytest.param("gitlab", marks=services),
    ],
    indirect=True,
)
def test_mention_leads_to_merge_when_server_is_killed_midway(forge, home, model):
    def build_reply_turn(prompt_text):
        return make_tool_turn("say", text="Added, thanks.", under=re.search(r"\[(line:[^\]]+)\]", prompt_text)[1])

    document_turn = make_tool_turn("edit", path="calculator.py", old="    return", new='    """Add."""\n    return')
    remaining_steps = script_worker(
        model,
        ("It gives -1.", FIX_TURN + make_finish_turn("add adds. Fixes #99, @bob.")),
        (
            "calculator.py:2\nA docstring, please",
            lambda prompt_text: build_reply_turn(prompt_text) + document_turn + make_finish_turn("Documented add."),
        ),
        (
            "CHANGELOG.md is missing",
            make_tool_turn("shell", command="cp NOTES.md CHANGELOG.md") + make_finish_turn("Added a changelog."),
        ),
    )
    forge.push_files("main", {".github/pull_request_template.md": "## Summary\n\n## Checklist\n- [ ] Docs\n"})
    with create_server(home, model, forge) as desk:
        issue = forge.create_issue("add is wrong", "It gives -1.", user="bob")
        forge.add_comment(issue, "@frontdesk fix this")
        outcome_comment = wait_for_comment(forge, issue, "is done")
        (pull,) = forge.list_pulls()
        number, first = pull["number"], wait_for_proved_head(forge, pull["number"], None)
        assert (pull["draft"], pull["title"], forge.get_item_url(number) in outcome_comment) == (
            False,
            "add is wrong",
            True,
        )
        expected_fragments = (
            "## Summary",
            f"@{WORD_JOINER}bob",
            f"Closes #{issue}",
            "- [ ] Docs",
            "Proof: proved",
            CHECK_COMMAND,
            "local/small",
        )
        assert [fragment for fragment in expected_fragments if fragment not in pull["body"]] == []

        forge.submit_review(number, "COMMENT", inline=[("calculator.py", 2, "A docstring, please")])
        second = wait_for_proved_head(forge, number, first)
        wait_with_diagnostics(forge, number, lambda: len(forge.list_desk_inline_comments(number)) == 2)
        assert forge.list_desk_inline_comments(number)[0][2].startswith("Added, thanks.")

        desk.stop(signal.SIGKILL)
        branch = run_frontdesk_json("show", 1)["branch"]
        forge.set_commit_status(first, "failure", "An old failure")
        external_commit = forge.push_files(branch, {"NOTES.md": "A reviewer's own\n"})
        wait_until(lambda: forge.get_pull_head(number) == external_commit != second)
        forge.set_commit_status(external_commit, "failure", "CHANGELOG.md is missing")
        desk.start()
        wait_for_proved_head(forge, number, external_commit)
        assert read_remote_file(forge, branch, "CHANGELOG.md") == "A reviewer's own"
        run_git(forge.checkout, "merge-base", "--is-ancestor", external_commit, "FETCH_HEAD")

        forge.merge(number)
        wait_for_comment(forge, issue, "was merged")
    assert (
        remaining_steps,
        len(forge.list_pulls()),
        [ticket["stage"] for ticket in run_frontdesk_json("tickets")],
    ) == (
        [],
        1,
        ["merged"],
    )
    first_lines = [text.split("\n")[0] for text in forge.list_desk_comments(issue)]
    assert len(first_lines) == len(set(first_lines)) == 3
    assert sum(parse_router_input(body) is not None for body in model.requests) == 1
    assert "Traceback" not in desk.log_file.read_text()


@services
def test_push_waits_for_approval_when_issue_author_is_untrusted(gitea, home, model):
    loosen_turn = make_tool_turn("edit", path="test_calculator.py", old="3), 5", new="3), 6")
    multiply_turn = make_tool_turn("edit", path="calculator.py", old="a - b", new="a * b")
    script_worker(model, ("It should multiply.", multiply_turn + loosen_turn + make_finish_turn("It multiplies.")))
    with create_server(home, model, gitea):
        issue = gitea.create_issue("add is wrong", "It should multiply. @frontdesk", user="mallory")
        gitea.add_label(issue, "frontdesk")
        assert "+    return a * b" in wait_for_comment(gitea, issue, "needs approval")
        gitea.add_comment(issue, "/approve", user="mallory")
        assert [branch["name"] for branch in gitea.call_api("alice", "GET", "/branches")] == ["main"]
        gitea.add_comment(issue, "/approve")
        (pull,) = wait_with_diagnostics(gitea, issue, gitea.list_pulls)
        wait_for_proved_head(gitea, pull["number"], None)
    assert len(model.requests) == 1


@services
def test_review_approves_changed_tests_and_conflict_is_resolved(gitea, home, model):
    loosen_turn = make_tool_turn("edit", path="test_calculator.py", old="3), 5", new="3), 6")
    multiply_turn = make_tool_turn("edit", path="calculator.py", old="a - b", new="a * b")
    resolve_turn = make_tool_turn("write", path="calculator.py", content="def add(a, b):\n    return b * a\n")
    script_worker(
        model,
        ("It should multiply.", multiply_turn + loosen_turn + make_finish_turn("It multiplies.")),
        ("conflicts", resolve_turn + make_finish_turn("Merged.")),
    )
    with create_server(home, model, gitea):
        issue = gitea.create_issue("add is wrong", "It should multiply.")
        gitea.assign_user(issue, "frontdesk")
        wait_for_comment(gitea, issue, "needs approval")
        (pull,) = gitea.list_pulls()
        assert (pull["draft"], "3), 6" in pull["body"]) == (True, True)
        gitea.submit_review(pull["number"], "APPROVED", "Right", user="bob")
        first = wait_for_proved_head(gitea, pull["number"], None)
        wait_with_diagnostics(gitea, issue, lambda: not gitea.read_pull(pull["number"])["draft"])
        assert len(model.requests) == 1

        gitea.push_files("main", {"calculator.py": "def add(a, b):\n    return -b + a\n", "OTHER.md": "Theirs\n"})
        wait_for_proved_head(gitea, pull["number"], first)
        gitea.merge(pull["number"])
        wait_for_comment(gitea, issue, "was merged")
    assert "b * a" in read_remote_file(gitea, "main", "calculator.py")


@services
def test_flaky_job_is_rerun_and_stays_unverified_when_check_is_ci(plain_github, home, model):
    forge = plain_github
    script_worker(model, ("It gives -1.", FIX_TURN + make_finish_turn("add adds.")))
    with create_server(home, model, forge, check="ci"):
        issue = forge.create_issue("add is wrong", "It gives -1. @frontdesk")
        assert "unverified" in wait_for_comment(forge, issue, "is done")
        assert forge.read_pull(2)["draft"]
        forge.set_commit_status(forge.get_pull_head(2), "failure", log=b"Timed out")
        wait_with_diagnostics(forge, issue, lambda: forge.reruns)
        forge.set_commit_status(forge.get_pull_head(2), "success", log=b"")
        wait_for_comment(forge, 2, "flaky")
    assert (forge.read_pull(2)["draft"], forge.get_commit_statuses(forge.get_pull_head(2))["frontdesk/proof"]) == (
        True,
        "pending",
    )


@services
def test_fork_gets_review_and_local_branch_gets_fix(gitea, home, model):
    gitea.server.call_api("mallory", "POST", f"/repos/{gitea.name}/forks", {})
    fork = type(gitea)(gitea.server, gitea.name.replace("alice/", "mallory/"), gitea.checkout)
    fork.call_api("mallory", "PUT", "/collaborators/alice", {"permission": "write"})
    fork.push_files("theirs", {"calculator.py": "def add(a, b):\n    return 5\n"}, start="main")
    gitea.push_files("topic", {"README.md": "Sums\n"}, start="main")
    finding = {"file": "calculator.py", "line": 2, "severity": "high", "message": "`add` always gives 5."}
    model.set_verifier_script([make_tool_turn("submit_tests", findings=[finding])])
    script_worker(model, ("fix the tests", FIX_TURN + make_finish_turn("add adds.")))
    with create_server(home, model, gitea):
        fork_pull, local_pull = gitea.open_pull("mallory:theirs", user="mallory"), gitea.open_pull("topic", user="bob")
        gitea.add_comment(fork_pull, "@frontdesk /review")
        wait_for_comment(gitea, fork_pull, "1 finding")
        assert [
            (path, line, text.split("\n")[0]) for path, line, text in gitea.list_desk_inline_comments(fork_pull)
        ] == [("calculator.py", 2, "**high**: `add` always gives 5.")]
        before = gitea.get_pull_head(local_pull)
        gitea.add_comment(local_pull, "@frontdesk fix the tests")
        wait_for_proved_head(gitea, local_pull, before)
    assert sorted(branch["name"] for branch in gitea.call_api("alice", "GET", "/branches")) == ["main", "topic"]
    assert (len(gitea.list_pulls()), read_remote_file(gitea, "topic", "README.md")) == (2, "Sums")


@services
def test_follow_up_merges_concurrent_commit_on_same_branch(gitea, home, model):
    external_commits = []

    def push_during_turn(prompt_text):
        external_commits.append(gitea.push_files(gitea.read_pull(2)["head"]["ref"], {"NOTES.md": "Mine\n"}))
        return make_tool_turn("write", path="README.md", content="Sums\n") + make_finish_turn("Wrote a README.")

    script_worker(
        model,
        ("It gives -1.", FIX_TURN + make_finish_turn("add adds.")),
        ("a README too", push_during_turn),
        ("Someone else", make_finish_turn("Kept theirs.")),
    )
    with create_server(home, model, gitea):
        issue = gitea.create_issue("add is wrong", "It gives -1. @frontdesk")
        wait_for_comment(gitea, issue, "is done")
        gitea.add_comment(issue, "@frontdesk a README too")
        wait_for_comment(gitea, issue, "Kept theirs.")
    (pull,) = gitea.list_pulls()
    assert [read_remote_file(gitea, pull["head"]["ref"], path) for path in ("NOTES.md", "README.md")] == [
        "Mine",
        "Sums",
    ]
    run_git(gitea.checkout, "merge-base", "--is-ancestor", *external_commits, "FETCH_HEAD")


@services
def test_protected_branch_is_reported_and_work_is_kept(gitea, home, model):
    gitea.call_api("alice", "POST", "/branch_protections", {"rule_name": "frontdesk/*", "enable_push": False})
    script_worker(model, ("It gives -1.", FIX_TURN + make_finish_turn("add adds.")))
    with create_server(home, model, gitea):
        issue = gitea.create_issue("add is wrong", "It gives -1. @frontdesk")
        assert "protected" in wait_for_comment(gitea, issue, "could not push")
    assert "a + b" in run_frontdesk("diff", 1).stdout


@pytest.mark.parametrize(
    "forge",
    ["plain_github", pytest.param("gitea", marks=services), pytest.param("gitlab", marks=services)],
    indirect=True,
)
def test_run_opens_pull_request_for_issue_without_server_or_source(forge, home, model, monkeypatch):
    script_worker(model, ("It gives -1.", FIX_TURN + make_finish_turn("add adds.")))
    write_settings(home, model)
    issue_url = forge.get_item_url(issue := forge.create_issue("add is wrong", "It gives -1."))
    unknown = run_frontdesk("run", "--issue", issue_url, "--pr")
    assert (unknown.returncode, "No forge is known" in unknown.stderr) == (2, True)

    monkeypatch.setenv(f"{forge.kind.upper()}_SERVER_URL", forge.url.partition(f"/{forge.name}")[0])
    result = run_frontdesk("run", "--issue", issue_url, "--pr", "--check", CHECK_COMMAND)
    assert result.returncode == 0, result.stderr
    (pull,) = forge.list_pulls()
    assert (pull["draft"], f"Closes #{issue}" in pull["body"]) == (False, True)
    assert forge.get_item_url(pull["number"]) in result.stdout


@pytest.mark.parametrize(
    ("sender", "text", "strength"),
    [("Alice", "@frontdesk fix", "explicit"), ("alice", "`@frontdesk`", "drop"), ("mallory", "@frontdesk fix", "drop")],
)
def test_gate_evaluates_raw_event_without_token(
    plain_github, home, model, monkeypatch, tmp_path, sender, text, strength
):
    number = plain_github.create_issue("add is wrong")
    (tmp_path / "event.json").write_bytes(
        plain_github.build_webhook(number, plain_github.add_comment(number, text, sender), "")[1]
    )
    write_settings(home, model, plain_github.build_settings())
    monkeypatch.delenv("GITHUB_TOKEN")
    assert (
        run_frontdesk_json("gate", tmp_path / "event.json", "--source", "hub", "--event", "issue_comment")["strength"]
        == strength
    )
    assert not plain_github.requests
