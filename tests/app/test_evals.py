"""`frontdesk eval`, through the real command."""

import json
from itertools import chain

import pytest

from frontdesk.app.evals.cases import read_cases
from frontdesk.app.evals.router import ACTIONS, SAMPLE_CASES_PATH, RouterCase
from frontdesk.core.errors import UsageError
from frontdesk.store import feedback, tickets, usage
from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_tool_turn
from tests.support.cli import run_frontdesk, run_frontdesk_json, write_settings
from tests.support.repos import CALCULATOR_FILES, commit_files, make_repo, run_git
from tests.support.turns import FIX_TURN, WRONG_FIX_TURN, get_text_since_last_reply

TICKETS = [{"ticket": 1, "title": "One"}, {"ticket": 2, "title": "Two"}]
TEST_SOURCE = CALCULATOR_FILES["test_calculator.py"]


@pytest.fixture(autouse=True)
def settings(home, model):
    prices = '[models."local/small"]\ninput_price = 1\noutput_price = 1'
    write_settings(home, model, f"[routing]\nretry_wait = 0\noutage_minutes = 0\n{prices}")


def test_router_eval_scores_by_action_and_ticket_and_records_feedback(model, tmp_path, store):
    cases = {
        "a": ({"action": "Accept"}, {"action": "accept"}),
        "b": ({"action": "accept"}, {"action": "ignore"}),
        "c": ({"action": "stop", "ticket": 1, "tickets": TICKETS}, {"action": "stop", "ticket": 2}),
        "d": ({"action": "ignore"}, {"action": "dance"}),
    }
    lines = [json.dumps({"text": text} | label) for text, (label, _) in cases.items()]
    (tmp_path / "cases").write_text("\ufeff" + "\r\n\r\n".join(lines))

    def build_reply(body):
        text = json.loads(body["messages"][-1]["content"])["triggers"][0]["text"]
        return make_tool_turn("route", decisions=[{"trigger": 1} | cases[text][1]])

    model.set_script(build_reply)
    (score,) = run_frontdesk_json("eval", "router", tmp_path / "cases", "--model", "local/small")
    assert (score["overall"]["accuracy"], score["actions"]["accept"]["accuracy"]) == (0.25, 0.5)
    confusion = score["confusion"]
    assert (confusion["accept"]["ignore"], confusion["stop"]["stop"], confusion["ignore"]["undecided"]) == (1, 1, 1)
    assert [result["line"] for result in score["wrong"]] == [3, 5, 7]
    assert score["cost"] == pytest.approx(score["tokens"] / 1e6) == store.read_blocking(usage.get_cost_today)
    tally = store.read_blocking(feedback.get_tallies)["local/small", "fast"]
    assert (tally.trials, tally.correct) == (4, 1)


def test_router_eval_records_no_feedback_when_call_is_rejected(model, store):
    model.set_script(lambda _: ScriptedTurn("Not today.", status_code=400))
    process = run_frontdesk("eval", "router", "--model", "local/small")
    assert process.returncode == 1 and "Not today." in process.stderr
    assert not store.read_blocking(feedback.get_tallies)


def test_router_eval_keeps_scores_when_later_model_is_unavailable(model):
    model.set_script(
        lambda body: ScriptedTurn("Hello.") if body["model"] == "small" else ScriptedTurn("Down.", status_code=503)
    )
    small, large = run_frontdesk_json("eval", "router", "--model", "local/small", "--model", "local/large")
    assert (small["overall"]["messages"], small["error"], large["overall"]["messages"]) == (30, None, 0)
    assert "Down." in large["error"]


def test_router_sample_covers_every_action():
    assert {case.action for case in read_cases(SAMPLE_CASES_PATH, RouterCase).values()} == set(ACTIONS)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "holds no case"),
        (b"\xff\xfe", "not UTF-8"),
        (b"\n[", "line 2: each line"),
        (b'{"text": "x", "acton": "stop"}', "did you mean"),
        (b'{"text": "x", "action": "stop"}', "needs a `ticket`"),
    ],
)
def test_read_cases_reports_reason_when_file_is_invalid(tmp_path, content, expected_error):
    (tmp_path / "cases").write_bytes(content)
    with pytest.raises(UsageError, match=expected_error):
        read_cases(tmp_path / "cases", RouterCase)


@pytest.fixture
def fixed_repo(tmp_path):
    """Return a repository whose only test before the fix passes with both subtraction and multiplication."""
    repo = make_repo(
        tmp_path / "fixed", CALCULATOR_FILES | {"test_calculator.py": TEST_SOURCE.replace("2, 3), 5", "0, 0), 0")}
    )
    code = "def add(a, b):\n    return a + b  # the real fix\n"
    commit_files(repo, {"calculator.py": code, "test_hidden.py": TEST_SOURCE}, "Fix add, which subtracts")
    commit_files(repo, {"calculator.py": code + "\n", "test_hidden.py": TEST_SOURCE + "\n"}, "Fix the layout")
    return repo


def test_worker_eval_uses_hidden_tests_and_leaves_repository_unchanged(fixed_repo, model, store):
    inspect_turn = make_tool_turn("shell", command="ls; git cat-file --batch-all-objects --batch | strings")
    broken_turn = make_tool_turn("edit", path="calculator.py", old="a - b", new="a / b")
    out_of_scope_turn = make_tool_turn("edit", path="calculator.py", old="a / b", new="a - b") + make_tool_turn(
        "shell", command="echo x > stray"
    )
    undetected_wrong_turn = make_tool_turn("shell", command="rm stray") + WRONG_FIX_TURN
    model.set_script(
        chain(
            # The tests are hidden, so each Worker is asked once for a test, and finishes again.
            [inspect_turn, FIX_TURN, make_finish_turn(), make_finish_turn()],
            [
                broken_turn,
                make_finish_turn(),
                out_of_scope_turn,
                make_finish_turn(),
                undetected_wrong_turn,
                make_finish_turn(),
                make_finish_turn(),
            ],
        )
    )
    before = run_git(fixed_repo, "for-each-ref"), run_git(fixed_repo, "count-objects")
    result = run_frontdesk_json(
        "eval", "worker", "--model", "local/small", "--model", "local/weak", "--paths", "*.py", cwd=fixed_repo
    )
    good_score, weak_score = result["scores"]
    assert (good_score["solve_rate"], good_score["steps"], good_score["caught_share"]) == (1, 5, None)
    assert (
        weak_score["solved"],
        weak_score["scope_violations"],
        weak_score["wrong_patches"],
        weak_score["caught"],
    ) == (0, 1, 3, 2)
    assert (good_score["verifier"]["false_block_rate"], good_score["verifier"]["usage"]["steps"]) == (0, 1)
    assert (weak_score["verifier"]["wrong_patches"], weak_score["verifier"]["caught"]) == (1, 0)
    assert [skipped_fix["cause"] for skipped_fix in result["skipped"]] == ["Its tests pass without it."]
    tool_output = get_text_since_last_reply(model.requests[1])
    assert "a - b" in tool_output and "the real fix" not in tool_output and "test_hidden" not in tool_output
    assert (run_git(fixed_repo, "for-each-ref"), run_git(fixed_repo, "count-objects")) == before
    assert not store.read_blocking(tickets.list_tickets, None, None)
    assert store.read_blocking(usage.get_cost_today) == pytest.approx(good_score["cost"])
    tallies = {
        route: (tally.trials, tally.correct) for (route, _), tally in store.read_blocking(feedback.get_tallies).items()
    }
    assert tallies == {"local/small": (1, 1), "local/weak": (1, 0)}


def test_worker_eval_supplies_copied_files_when_they_are_listed_by_path(fixed_repo, home, model, tmp_path):
    (fixed_repo / "local.json").write_text("untracked configuration")
    write_settings(home, model, f'[repos.calc]\nurl = "{fixed_repo}"\ncopy_files = ["local.json"]')
    (tmp_path / "cases").write_text(json.dumps({"commit": "HEAD~1"}))
    model.set_script([make_tool_turn("read", path="local.json"), make_finish_turn("No fix.", "failed")])
    result = run_frontdesk_json("eval", "worker", "--repo", "calc", "--cases", tmp_path / "cases")
    assert result["error"] is None
    assert "untracked configuration" in get_text_since_last_reply(model.requests[1])


def test_worker_eval_uses_case_text_and_records_no_feedback_when_model_is_unavailable(
    fixed_repo, model, tmp_path, store
):
    (tmp_path / "cases").write_text(json.dumps({"commit": "HEAD~1", "text": "add(2, 3) gives -1"}))
    model.set_script(lambda _: ScriptedTurn("Down.", status_code=503))
    process = run_frontdesk("eval", "worker", "--cases", tmp_path / "cases", cwd=fixed_repo)
    assert process.returncode == 1 and "Down." in process.stderr
    assert "add(2, 3) gives -1" in str(model.requests[0]) and "which subtracts" not in str(model.requests[0])
    assert not store.read_blocking(feedback.get_tallies)
