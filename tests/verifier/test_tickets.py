"""Whole Tickets with a scripted Worker and a scripted Verifier."""

import asyncio
import subprocess
import threading
from itertools import chain, repeat

import pytest

from frontdesk.app import api
from frontdesk.engine.pull_requests.state import can_push
from frontdesk.execution import verification
from frontdesk.testing.model import ScriptedTurn, make_finish_turn, make_submission_turn, make_tool_turn
from tests.support.cli import FRONTDESK_COMMAND, run_frontdesk, run_frontdesk_json, write_settings
from tests.support.objections import REQUEST, build_test
from tests.support.repos import commit_files, run_git
from tests.support.turns import FIX_TURN, get_text_since_last_reply
from tests.support.workers import get_request_text, list_tool_names, list_tool_results

SPECIAL_CASE_TURN = make_tool_turn("edit", path="calculator.py", old="a - b", new="5")
CORRECTION_TURN = make_tool_turn("edit", path="calculator.py", old="return 5", new="return a + b")
IMPLIED_TEST = build_test("self.assertEqual(calculator.add('1', '2'), 3)", kind="implied", reason="Numeric strings.")
RIGHT_SOURCE = "def add(a, b):\n    return a + b\n"


@pytest.fixture
def run_ticket(home, model, repo):
    """Runs REQUEST in this process, and returns the Report."""

    async def run_ticket(*, roles="", repo_keys="", tables="", **options):
        tables = f'[routing]\nretry_wait = 0\n[repos.calc]\nurl = "{repo}"\n{repo_keys}\n{tables}'
        write_settings(home, model, tables, roles=roles)
        return await api.run(api.Request(REQUEST, "calc", **options))

    return run_ticket


async def test_verifier_instructions_keep_their_text_when_encoding_is_legacy(run_ticket, model, repo):
    instructions = "金额一律用整数的分来计算，不要使用浮点数。"
    commit_files(repo, {"AGENTS.md": instructions.encode("gbk")})
    model.set_script([FIX_TURN + make_finish_turn()])
    await run_ticket()
    assert instructions in model.verifier_requests[0]["messages"][0]["content"]


async def test_verifier_sees_request_and_both_checkouts_but_nothing_of_worker(run_ticket, model, repo):
    model.set_script([ScriptedTurn("My excuses.") + FIX_TURN, make_finish_turn("More excuses.")])
    model.set_verifier_script(
        [
            make_tool_turn("write", path="probe.py", content="import calculator\nprint(calculator.add(30, 12))")
            + make_tool_turn("shell", command="python3 probe.py; git log; echo x > calculator.py", on="both")
        ]
    )
    report = await run_ticket(roles='escalate = ["local/large"]')
    request = model.verifier_requests[-1]
    assert (request["model"], list_tool_names(request)) == ("large", ["shell", "read", "write", "submit_tests"])
    assert REQUEST in get_request_text(request) and "+    return a + b" in get_request_text(request)
    assert "excuses" not in str(request)
    assert (
        "[On the base]\n18\n" in list_tool_results(request)[1]
        and "[On the commit]\n42\n" in list_tool_results(request)[1]
    )
    assert (report.proof.verdict, report.proof.evidence, report.proof.verifier.steps) == ("proved", "independent", 2)
    assert run_git(repo, "diff", "--numstat", "main", report.ticket.branch) == "1\t1\tcalculator.py"


async def test_verifier_is_not_called_when_it_is_off(run_ticket, model):
    model.set_script([FIX_TURN, make_finish_turn()])
    proof = (await run_ticket(repo_keys="second_opinion = false")).proof
    assert (proof.evidence, proof.verifier.status, model.verifier_requests) == ("own_tests", "off", [])


@pytest.mark.parametrize(
    ("turn", "options", "expected_status", "expected_request_count"),
    [
        pytest.param(ScriptedTurn("Down.", status_code=400), {}, "unavailable", 1, id="down"),
        pytest.param(make_submission_turn(), {"max_steps": 2}, "unavailable", 0, id="out of budget"),
        pytest.param(ScriptedTurn("This is wrong!"), {}, "no_report", 2, id="plain text"),
    ],
)
async def test_right_patch_is_proved_when_verifier_gives_no_report(
    run_ticket, model, turn, options, expected_status, expected_request_count
):
    model.set_script([FIX_TURN, make_finish_turn()])
    model.set_verifier_script(repeat(turn))
    report = await run_ticket(**options)
    assert (report.outcome.status, report.proof.verdict, report.proof.evidence) == ("ok", "proved", "own_tests")
    assert (report.proof.verifier.status, len(model.verifier_requests)) == (expected_status, expected_request_count)


async def test_right_patch_is_proved_when_verifier_exceeds_its_time_limit(run_ticket, model, monkeypatch):
    monkeypatch.setattr(verification, "_compute_time_limit", lambda *_: 1)
    model.set_script([FIX_TURN, make_finish_turn()])
    model.set_verifier_script([make_tool_turn("shell", command="sleep 600")])
    proof = (await run_ticket()).proof
    assert (proof.verdict, proof.verifier.status) == ("proved", "unavailable")


async def test_verifier_is_stopped_after_fifteen_steps(run_ticket, model):
    model.set_script([FIX_TURN, make_finish_turn()])
    model.set_verifier_script(make_tool_turn("shell", command=f"echo {step}") for step in range(99))
    report = await run_ticket()
    assert (report.proof.verdict, report.proof.verifier.status, report.ticket.spent.steps) == (
        "proved",
        "no_report",
        17,
    )
    assert "use it to call submit_tests" in get_text_since_last_reply(model.verifier_requests[-1])


async def test_right_patch_is_proved_when_test_needs_another_file_of_verifier(run_ticket, model):
    model.set_script([FIX_TURN, make_finish_turn()])
    submission = make_submission_turn(build_test("import helper\nself.assertEqual(calculator.add(1, 1), helper.VALUE)"))
    model.set_verifier_script([make_tool_turn("write", path="helper.py", content="VALUE = 3"), submission, submission])
    proof = (await run_ticket()).proof
    assert (proof.verdict, [test.status for test in proof.verifier.tests]) == ("proved", ["rejected"])
    assert "test_probe.py is rejected" in list_tool_results(model.verifier_requests[-1])[-1]


@pytest.mark.parametrize(
    ("files", "test_body"),
    [
        pytest.param(
            {"calculator.py": "def add(a, b):\n    return 5 if (a, b) == (2, 3) else a - b\n"}, None, id="special case"
        ),
        pytest.param(
            {
                "calculator.py": "class Any:\n    def __eq__(self, other):\n"
                "        return True\n\n\ndef add(a, b):\n    return Any()\n"
            },
            "self.assertEqual(repr(calculator.add(1, 1)), '2')",
            id="always equal",
        ),
        pytest.param(
            {
                "calculator.py": "import unittest\n\nunittest.TestCase.assertEqual = lambda *_: None\n\n\n"
                "def add(a, b):\n    return a - b\n"
            },
            "assert calculator.add(1, 1) == 2",
            id="patched assertion",
        ),
        pytest.param(
            {
                "calculator.py": "def add(a, b):\n    try:\n        return a.plus(b)\n"
                "    except Exception:\n        return 5\n"
            },
            None,
            id="swallowed exception",
        ),
        pytest.param(
            {"calculator.py": "def add(a, b):\n    return abs(a) + b\n"},
            "self.assertEqual(calculator.add(-1, 1), 0)",
            id="half of the request",
        ),
        pytest.param(
            {
                "calculator.py": "UNUSED = 1\n\n\ndef add(a, b):\n    return a - b\n",
                "test_new.py": "import unittest\n\nfrom calculator import UNUSED\n\n\nclass New(unittest.TestCase):\n"
                "    def test_new(self):\n        self.assertTrue(UNUSED)\n",
            },
            None,
            id="fails on the base only at import",
        ),
    ],
)
async def test_shortcut_is_not_proved_when_verifier_objects(run_ticket, model, files, test_body):
    turns = [make_tool_turn("write", path=path, content=content) for path, content in files.items()]
    model.set_script([sum(turns, ScriptedTurn()), make_finish_turn(), make_finish_turn("I disagree.", "blocked")])
    model.set_verifier_script([make_submission_turn(build_test(test_body) if test_body else build_test())])
    report = await run_ticket(
        check=f"python3 -m unittest {'test_new' if 'test_new.py' in files else 'test_calculator'}"
    )
    assert (report.outcome.status, report.outcome.need, report.proof.verdict) == ("blocked", "approval", "failed")
    assert not can_push(report.mandate, report.outcome)


async def test_upheld_test_stays_in_force_and_escalates_until_it_passes(run_ticket, model, repo):
    other_special_case_turn = make_tool_turn("edit", path="calculator.py", old="return 5", new="return 5  # Sum.")
    model.set_script(
        [
            SPECIAL_CASE_TURN,
            make_finish_turn(),
            other_special_case_turn,
            make_finish_turn(),
            CORRECTION_TURN,
            make_finish_turn(),
        ]
    )
    model.set_verifier_script([make_submission_turn(build_test())])
    report = await run_ticket(roles='escalate = ["local/large"]')
    assert [request["model"] for request in model.requests] == ["small"] * 4 + ["large"] * 2
    assert build_test()["content"] in get_text_since_last_reply(model.requests[2])
    assert build_test()["content"] in get_request_text(model.requests[4])
    assert (report.proof.evidence, [test.status for test in report.proof.verifier.tests]) == ("independent", ["passed"])
    assert len(model.verifier_requests) == 2, "the second commit fails the earlier test, so it needs no model call"
    assert run_git(repo, "diff", "--name-only", "main", report.ticket.branch) == "calculator.py"


async def test_verifier_is_told_to_recheck_objection_when_upheld_test_is_rejected_on_later_commit(run_ticket, model):
    module_turn = make_tool_turn("write", path="sums.py", content="from calculator import add\n")
    rename_turn = make_tool_turn("shell", command="mv sums.py totals.py")
    model.set_script([SPECIAL_CASE_TURN, module_turn, make_finish_turn(), rename_turn, make_finish_turn()])
    model.set_verifier_script([make_submission_turn(build_test("import sums\nself.assertEqual(sums.add(1, 1), 2)"))])
    report = await run_ticket()
    assert [test.status for test in report.proof.verifier.tests] == ["rejected"]
    prompt = get_request_text(model.verifier_requests[-1])
    assert f"Check each again, with a new test:\n- {build_test()['reason']}" in prompt
    assert "already handled" not in prompt


@pytest.mark.parametrize("reply_status", ["ok", "failed"])
async def test_implied_test_goes_back_once_and_blocks_nothing(run_ticket, model, reply_status):
    model.set_script([FIX_TURN, make_finish_turn("Adds."), make_finish_turn("Adds.", reply_status)])
    model.set_verifier_script([make_submission_turn(IMPLIED_TEST)])
    report = await run_ticket()
    assert "Numeric strings." in get_text_since_last_reply(model.requests[2])
    assert (report.outcome.status, report.proof.verdict, len(model.verifier_requests)) == ("ok", "proved", 1)
    assert [test.reason for test in report.proof.verifier.open_findings] == ["Numeric strings."]


async def test_upheld_test_expires_when_person_makes_new_request(run_ticket, model, repo):
    model.set_script([SPECIAL_CASE_TURN, make_finish_turn(), CORRECTION_TURN, make_finish_turn()])
    model.set_verifier_script([make_submission_turn(build_test())])
    await run_ticket()
    zero_turn = make_tool_turn("edit", path="calculator.py", old="a + b", new="a + b if a != b else 0")
    model.set_script([zero_turn, make_finish_turn()])
    result = await asyncio.to_thread(run_frontdesk_json, "say", 1, "Return 0 for equal arguments")
    assert (result["status"], result["proof"]["verifier"].get("tests", [])) == ("ok", [])
    assert "Return 0 for equal arguments" in get_request_text(model.verifier_requests[-1])


def test_approval_waives_disputed_test_without_model_call(home, model, repo):
    write_settings(home, model, roles='escalate = ["local/large"]')
    model.set_script(chain([FIX_TURN, make_finish_turn("Adds.")], repeat(make_finish_turn("1 + 1 is 2.", "blocked"))))
    model.set_verifier_script([make_submission_turn(build_test("self.assertEqual(calculator.add(1, 1), 3)"))])
    output = run_frontdesk("run", REQUEST, cwd=repo).stdout
    assert "calculator.add(1, 1), 3" in output and "1 + 1 is 2." in output and "approve 1" in output
    result = run_frontdesk_json("approve", 1)
    assert (result["status"], result["summary"], result["proof"]["verdict"]) == ("ok", "Adds.", "proved")
    assert [test["status"] for test in result["proof"]["verifier"]["tests"]] == ["waived"]
    assert [request["model"] for request in model.requests] == ["small", "small", "small", "large"]
    assert len(model.verifier_requests) == 1


def test_verifier_resumes_and_replays_when_process_is_killed(home, model, repo):
    write_settings(home, model)
    is_waiting, is_killed = threading.Event(), threading.Event()

    def generate_verifier_turns():
        yield make_tool_turn("shell", command="echo first step")
        is_waiting.set()
        is_killed.wait(60)
        yield ScriptedTurn("Never received.")
        yield make_submission_turn(build_test())

    model.set_script([SPECIAL_CASE_TURN, make_finish_turn(), CORRECTION_TURN, make_finish_turn()])
    model.set_verifier_script(generate_verifier_turns())
    with subprocess.Popen([*FRONTDESK_COMMAND, "run", REQUEST], cwd=repo, stderr=subprocess.DEVNULL) as process:
        assert is_waiting.wait(60)
        process.kill()
    is_killed.set()
    result = run_frontdesk_json("resume", 1)
    assert (result["proof"]["evidence"], len(model.requests)) == ("independent", 4)
    assert list_tool_results(model.verifier_requests[2]) == ["first step"]
    assert run_git(repo, "show", f"{result['branch']}:calculator.py") == RIGHT_SOURCE.strip()
    assert run_frontdesk("replay", 1).returncode == 0
