"""Kept candidates and parallel attempts, through the Python API with real git, sandboxes and checks."""

import asyncio
import subprocess
import threading

import pytest

from frontdesk.app import api
from frontdesk.app.ticket_actions import TicketActions
from frontdesk.core.errors import UsageError
from frontdesk.core.triggers import Person
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.storage import open_storage
from frontdesk.store import feedback
from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_submission_turn, make_tool_turn
from tests.support.cli import FRONTDESK_COMMAND, run_frontdesk, run_frontdesk_json, write_settings
from tests.support.repos import CHECK_COMMAND, run_git

REQUEST = "add must return the sum of its arguments"
RIGHT, SPECIAL_CASED, BROKEN = "a + b", "5", "a * b"
GIVE_UP_TURN = make_finish_turn("I cannot.", "failed")


@pytest.fixture(autouse=True)
def settings(home, model):
    write_settings(home, model, "[routing]\nretry_wait = 0", roles='escalate = ["local/large"]')


def make_patch_turn(expression):
    """Return a turn in which `add` is made to return `expression`, and the Worker claims success."""
    content = f"def add(a, b):\n    return {expression}\n"
    return make_tool_turn("write", path="calculator.py", content=content) + make_finish_turn(f"Returns {expression}.")


def build_test(name, call, expected):
    content = (
        "import unittest\nfrom calculator import add\n\nclass Test(unittest.TestCase):\n"
        f"    def test_{name}(self):\n        self.assertEqual({call}, {expected})\n"
    )
    command = f"python3 -m unittest test_{name}"
    return {"path": f"test_{name}.py", "content": content, "command": command, "kind": "stated", "reason": REQUEST}


TRUE_TEST, FALSE_TEST = build_test("sum", "add(1, 1)", 2), build_test("false", "add(0, 0)", 7)


def set_model_scripts(model, **turns_by_model):
    """Answer each model with its own turns. A callable turn receives the request."""
    iterators = {name: iter(turns) for name, turns in turns_by_model.items()}

    def build_reply(request):
        turn = next(iterators[request["model"]], GIVE_UP_TURN)
        return turn(request) if callable(turn) else turn

    model.set_script(build_reply)


async def run_request(repo, **options):
    return await api.run(api.Request(REQUEST, str(repo), CHECK_COMMAND, **options))


def read_delivered_expression(repo, report):
    assert report.proof.commit == report.ticket.commit == run_git(repo, "rev-parse", report.ticket.branch)
    return run_git(repo, "show", f"{report.ticket.branch}:calculator.py").partition("return ")[2]


def list_results(report):
    return [(candidate.route, candidate.verdict, candidate.selected) for candidate in report.candidates]


async def test_attempts_run_concurrently_and_all_candidates_are_kept(home, repo, model):
    barrier = threading.Barrier(2, timeout=60)

    def wait_for_other_worker(expression):
        return lambda _: (barrier.wait(), make_patch_turn(expression))[1]

    set_model_scripts(model, small=[wait_for_other_worker(RIGHT)], large=[wait_for_other_worker(BROKEN)])
    report = await run_request(repo, attempts=2)
    assert list_results(report) == [("local/small", "proved", True), ("local/large", "failed", False)]
    assert (read_delivered_expression(repo, report), report.outcome.summary) == (RIGHT, "Returns a + b.")
    assert (str(report.ticket.route), report.ticket.spent.steps) == ("local/small", 3)
    kept_refs = await Mirror(home, str(repo)).get_ticket_mirror(1).list_refs("refs/tickets/1/candidates/")
    assert set(kept_refs.values()) == {candidate.commit for candidate in report.candidates}


async def test_earlier_candidate_loses_its_verdict_when_it_fails_a_later_test(repo, model):
    set_model_scripts(model, small=[make_patch_turn(SPECIAL_CASED)], large=[make_patch_turn(RIGHT)])
    model.set_verifier_script([make_submission_turn(confidence=99), make_submission_turn(TRUE_TEST, confidence=60)])
    report = await run_request(repo, attempts=2)
    assert list_results(report) == [("local/small", "failed", False), ("local/large", "proved", True)]
    assert read_delivered_expression(repo, report) == RIGHT
    with open_storage(None) as storage:
        statistics = storage.store.read_blocking(feedback.list_route_statistics)
    assert {record.route: record.proved for record in statistics} == {"local/small": 0, "local/large": 1}


async def test_best_candidate_is_retried_with_its_failure_when_none_passes(repo, model):
    set_model_scripts(model, small=[GIVE_UP_TURN, make_patch_turn(RIGHT)], large=[make_patch_turn(BROKEN)])
    report = await run_request(repo, attempts=2)
    assert [candidate.verdict for candidate in report.candidates] == [None, "failed", "proved"]
    assert read_delivered_expression(repo, report) == RIGHT and "6 != 5" in str(model.requests[-1])


async def test_other_candidate_is_delivered_when_one_route_fails(repo, model):
    set_model_scripts(model, small=[make_patch_turn(RIGHT)], large=[ScriptedTurn("No key.", status_code=401)])
    report = await run_request(repo, attempts=2)
    assert list_results(report) == [("local/small", "proved", True), ("local/large", None, False)]


async def test_attempts_share_one_budget_and_continue_when_it_is_raised(repo, model):
    model.set_script(lambda _: make_patch_turn(RIGHT) if len(model.requests) > 1 else ScriptedTurn(status_code=503))
    report = await run_request(repo, attempts=3, max_steps=1)
    assert (report.outcome.status, len(model.requests)) == ("budget_exhausted", 1)
    result = await asyncio.to_thread(run_frontdesk_json, "budget", 1, "--steps", 50)
    assert (result["evidence"], [entry["verdict"] for entry in result["candidates"]]) == ("independent", ["proved"] * 3)


async def test_message_reaches_every_candidate_when_it_arrives_during_attempts(repo, model):
    def send_message(request):
        with open_storage(None) as storage:
            actions = TicketActions.from_storage(storage, Person("alice"))
            asyncio.run(actions.send_message(1, "Swap the operands."))
        return make_patch_turn(RIGHT)

    def build_requested_patch(request):
        return make_patch_turn("b + a" if "Swap the operands." in str(request) else RIGHT)

    set_model_scripts(model, small=[build_requested_patch] * 2, large=[send_message, build_requested_patch])
    report = await run_request(repo, attempts=2)
    assert [candidate.summary for candidate in report.candidates] == ["Returns b + a."] * 2


async def test_approved_plan_reaches_every_candidate(repo, model):
    plan_turn = make_finish_turn("A plan.", details="1. Use the plus operator")
    set_model_scripts(model, small=[plan_turn, make_patch_turn(RIGHT)], large=[make_patch_turn(BROKEN)])
    await run_request(repo, attempts=2, plan=True)
    assert (await asyncio.to_thread(run_frontdesk_json, "approve", 1))["evidence"] == "independent"
    assert ["Use the plus operator" in str(request) for request in model.requests] == [False, True, True]


@pytest.mark.parametrize("attempts", [0, -1, 9, 2.5])
async def test_attempts_are_refused_when_out_of_range(repo, attempts):
    with pytest.raises(UsageError, match="from 1 to 8"):
        await run_request(repo, attempts=attempts)


@pytest.mark.parametrize("interruption", ["kill", "stop"])
def test_attempts_resume_replay_and_take_a_follow_up_when_interrupted(repo, model, interruption):
    reached, released = threading.Event(), threading.Event()

    def block_until_released(request):
        reached.set()
        released.wait(60)
        return GIVE_UP_TURN

    edit_turn = make_tool_turn("edit", path="calculator.py", old="a - b", new=RIGHT)
    note_turn = make_tool_turn("write", path="NOTES.md", content="add adds\n") + make_finish_turn()
    set_model_scripts(model, small=[edit_turn, block_until_released, make_finish_turn(), note_turn], large=[])
    command = [*FRONTDESK_COMMAND, "run", REQUEST, "--attempts", "2"]
    with subprocess.Popen(command, cwd=repo, stderr=subprocess.DEVNULL) as process:
        assert reached.wait(60)
        process.kill() if interruption == "kill" else run_frontdesk("stop", 1)
    released.set()
    output = run_frontdesk("resume", 1).stdout
    assert output.index("Evidence: independent") < output.index("Done:") < output.index("1 (selected)\tlocal/small")
    result = run_frontdesk_json("say", 1, "Add a note too.")
    assert RIGHT in run_git(repo, "show", f"{result['branch']}^:calculator.py")
    assert run_frontdesk_json("replay", 1)["difference"] is None


async def test_false_objection_keeps_the_fix_when_escalation_makes_it_worse(repo, model):
    set_model_scripts(model, small=[make_patch_turn(RIGHT)], large=[make_patch_turn(BROKEN)])
    model.set_verifier_script([make_submission_turn(FALSE_TEST)])
    report = await run_request(repo)
    assert list_results(report) == [("local/small", "failed", True), ("local/large", "failed", False)]
    assert (report.ticket.need, read_delivered_expression(repo, report)) == ("approval", RIGHT)
    result = await asyncio.to_thread(run_frontdesk_json, "approve", 1)
    assert (result["commit"], result["proof"]["verdict"]) == (report.ticket.commit, "proved")
    assert result["summary"] == "Returns a + b."


async def test_candidate_with_fewest_failing_tests_is_selected_when_every_route_fails_one(repo, model):
    set_model_scripts(model, small=[make_patch_turn(RIGHT)], large=[make_patch_turn(SPECIAL_CASED)])
    model.set_verifier_script([make_submission_turn(FALSE_TEST, TRUE_TEST)])
    report = await run_request(repo)
    assert [candidate.failed_tests for candidate in report.candidates] == [1, 2]
    assert read_delivered_expression(repo, report) == RIGHT


@pytest.mark.parametrize(
    ("extra_turn", "expected_expression"),
    [
        (make_patch_turn("b + a"), "b + a"),
        (make_patch_turn(BROKEN), RIGHT),
        (make_finish_turn("It is correct."), RIGHT),
        (ScriptedTurn("No key.", status_code=401), RIGHT),
    ],
)
async def test_verdict_stays_proved_after_attempt_at_implied_test(repo, model, extra_turn, expected_expression):
    set_model_scripts(model, small=[make_patch_turn(RIGHT), extra_turn], large=[])
    model.set_verifier_script([make_submission_turn(FALSE_TEST | {"kind": "implied"}), make_submission_turn()])
    report = await run_request(repo)
    assert (report.ticket.verdict, read_delivered_expression(repo, report)) == ("proved", expected_expression)
    assert (report.outcome.summary, len(model.requests)) == (f"Returns {expected_expression}.", 2)
