"""Continuing a Ticket that was blocked, out of budget, interrupted or killed."""

import signal
import subprocess
import threading

import pytest

from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import FRONTDESK_COMMAND, run_frontdesk, run_frontdesk_json
from tests.support.repos import run_git
from tests.support.turns import FIX_TURN, get_text_since_last_reply

pytestmark = pytest.mark.usefixtures("settings")

REQUEST = "add(2, 3) gives -1"


def test_say_continues_blocked_ticket(repo, model):
    model.set_script([make_finish_turn("Integers only?", "blocked"), FIX_TURN, make_finish_turn()])
    process = run_frontdesk("run", REQUEST, cwd=repo)
    assert process.returncode == 3 and "frontdesk say 1" in process.stdout
    assert run_frontdesk_json("say", 1, "Yes, integers.")["status"] == "ok"
    assert "Yes, integers." in get_text_since_last_reply(model.requests[1])


def test_say_calls_no_model_when_message_is_mere_thanks(repo, model):
    model.set_script([make_finish_turn("Integers only?", "blocked")])
    run_frontdesk("run", REQUEST, cwd=repo)
    process = run_frontdesk("say", 1, "Thanks!")
    assert "starts no new work" in process.stderr and "Ticket 1 is blocked" in process.stdout
    assert len(model.requests) == 1


def test_approve_accepts_changed_test_without_model_call(repo, model):
    multiply_turn = make_tool_turn("edit", path="calculator.py", old="a - b", new="a * b")
    model.set_script(
        [
            multiply_turn + make_tool_turn("edit", path="test_calculator.py", old="3), 5)", new="3), 6)"),
            make_finish_turn(),
        ]
    )
    process = run_frontdesk("run", "Make add multiply", cwd=repo)
    assert process.returncode == 3 and "3), 6)" in process.stdout
    assert run_frontdesk_json("approve", 1)["proof"]["verdict"] == "proved"
    assert len(model.requests) == 2


def test_plan_changes_nothing_until_approved(repo, model):
    model.set_script(
        [
            make_tool_turn("shell", command="echo early > calculator.py"),
            make_finish_turn("A plan.", details="1. Use +"),
            FIX_TURN,
            make_finish_turn(),
        ]
    )
    planned = run_frontdesk_json("run", REQUEST, "--plan", cwd=repo)
    assert (planned["status"], planned["details"], planned["commit"]) == ("blocked", "1. Use +", None)
    assert run_frontdesk_json("approve", 1)["status"] == "ok"


def test_budget_persists_across_resume_until_raised(repo, model):
    model.set_script([FIX_TURN, make_finish_turn()])
    assert run_frontdesk("run", REQUEST, "--max-steps", 1, cwd=repo).returncode == 4
    unfinished = run_frontdesk_json("show", 1)
    assert ([artifact["path"] for artifact in unfinished["artifacts"]], unfinished["verification"]) == (
        ["calculator.py"],
        None,
    )
    assert "a + b" in run_frontdesk("diff", 1).stdout
    assert run_frontdesk("resume", 1).returncode == 4
    assert len(model.requests) == 1
    assert run_frontdesk_json("budget", 1, "--steps", 1)["status"] == "ok"


def test_follow_up_commits_to_same_branch(repo, model):
    model.set_script(
        [
            FIX_TURN,
            make_finish_turn(),
            make_tool_turn("write", path="NOTES.md", content="add adds\n"),
            make_finish_turn(),
        ]
    )
    first_result = run_frontdesk_json("run", REQUEST, cwd=repo)
    second_result = run_frontdesk_json("say", 1, "Add a note too.")
    assert second_result["branch"] == first_result["branch"]
    assert run_git(repo, "rev-parse", f"{second_result['branch']}^") == first_result["commit"]


def test_resume_delivers_commit_when_push_was_rejected(repo, model):
    model.set_script(
        [
            FIX_TURN,
            make_finish_turn(),
            make_tool_turn("write", path="NOTES.md", content="add adds\n"),
            make_finish_turn(),
            make_finish_turn(),
        ]
    )
    branch = run_frontdesk_json("run", REQUEST, cwd=repo)["branch"]
    run_git(repo, "switch", branch)
    (repo / "calculator.py").write_text("half a thought")
    rejected_result = run_frontdesk_json("say", 1, "Add a note too.")
    assert rejected_result["push_pending"] and "uncommitted changes" in rejected_result["push_error"]
    assert "frontdesk resume 1" in run_frontdesk("show", 1).stdout
    run_git(repo, "restore", ".")
    resumed_result = run_frontdesk_json("resume", 1)
    assert (resumed_result["status"], resumed_result["steps"]) == ("ok", rejected_result["steps"])
    assert run_git(repo, "show", f"{branch}:NOTES.md") == "add adds"


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL, "stop"])
def test_resume_continues_from_last_step_and_counts_interrupted_call(repo, model, interruption):
    reached, released = threading.Event(), threading.Event()

    def build_reply(request):
        if len(model.requests) == 1:
            return FIX_TURN + make_tool_turn("shell", command="echo once >> ran.txt")
        reached.set()
        released.wait(60)
        return make_finish_turn()

    model.set_script(build_reply)
    with subprocess.Popen([*FRONTDESK_COMMAND, "run", REQUEST], cwd=repo, stderr=subprocess.PIPE, text=True) as process:
        assert reached.wait(60)
        if interruption == "stop":
            run_frontdesk("stop", 1)
        else:
            process.send_signal(interruption)
        assert "Traceback" not in process.communicate()[1]
    released.set()
    result = run_frontdesk_json("resume", 1)
    assert (result["status"], result["steps"], len(model.requests)) == ("ok", 4, 3)
    assert run_git(repo, "show", f"{result['branch']}:ran.txt") == "once"
