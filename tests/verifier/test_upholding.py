"""The rules that decide whether a submitted test is upheld."""

from contextlib import asynccontextmanager
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.core.objections import ProposedTest, has_request_quotation
from frontdesk.proof.objections import ObjectionEvaluator
from tests.support.objections import REQUEST, build_test
from tests.support.workspaces import run_shell

FAILING_BODY = "self.fail('no')"
ALTERNATING_BODY = (
    "if os.path.exists('/tmp/ran'):\n    return os.remove('/tmp/ran')\nopen('/tmp/ran', 'w').close()\nself.fail()"
)


@pytest.fixture
def open_evaluator(workspace_harness, repo):
    """Opens an evaluator for a commit in which `add` always returns 5, beside an unrelated failing test."""

    @asynccontextmanager
    async def open_evaluator(timeout_seconds=60):
        async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
            await run_shell(
                workspace, "sed 's/, 5)/, 6)/' test_calculator.py > test_other.py; sed -i 's/a - b/5/' calculator.py"
            )
            commit = await workspace.commit_changes("Change")
            open_sandbox = partial(workspace.open_disposable_sandbox, workspace.base_commit, commit)
            yield ObjectionEvaluator(open_sandbox, REQUEST, timeout_seconds)
            assert await workspace.commit_changes("No change") == commit

    return open_evaluator


@pytest.mark.parametrize(
    ("test", "expected_status", "expected_detail"),
    [
        pytest.param(build_test(), "upheld", "5 != 2", id="stated"),
        pytest.param(
            build_test("self.assertEqual(calculator.add(4, 0), 4)", kind="preserved"),
            "upheld",
            "5 != 4",
            id="preserved",
        ),
        pytest.param(
            build_test(content="import calculator\nassert calculator.add(1, 1) == 2", command="python3 test_probe.py"),
            "upheld",
            "AssertionError",
            id="script",
        ),
        pytest.param(build_test("self.assertEqual(calculator.add(2, 3), 5)"), "passed", "", id="passing"),
        pytest.param(build_test(kind="preserved"), "rejected", "does not pass on the base", id="fails on the base"),
        pytest.param(
            build_test(reason='It says "any two numbers".'), "rejected", "must quote", id="invented quotation"
        ),
        pytest.param(build_test("def ("), "rejected", "SyntaxError", id="syntax error"),
        pytest.param(build_test("import helper"), "rejected", "missing name, module or file", id="missing helper"),
        pytest.param(build_test(command="no-such-runner"), "rejected", "No test runner", id="missing runner"),
        pytest.param(build_test(command="exit 1"), "rejected", "No test runner", id="bare failure"),
        pytest.param(build_test(command="python3 -m unittest test_other"), "rejected", "No test of", id="other test"),
        pytest.param(build_test(ALTERNATING_BODY), "rejected", "flaky", id="flaky"),
        pytest.param(
            build_test(f"open('calculator.py', 'w').close()\n{FAILING_BODY}"),
            "rejected",
            "modifies other files: calculator.py",
            id="modifies source",
        ),
        pytest.param(build_test(name="test_calculator"), "rejected", "must be a new file", id="existing path"),
        pytest.param(build_test(path="/tmp/test_probe.py"), "rejected", "inside the checkout", id="absolute path"),
        pytest.param(build_test(path=".git/hooks/x"), "rejected", "inside the checkout", id="git directory"),
        pytest.param(build_test(path="calculator.py/x.py"), "rejected", "cannot run", id="unwritable path"),
    ],
)
async def test_submitted_test_is_upheld_only_when_it_runs_and_fails(
    open_evaluator, test, expected_status, expected_detail
):
    async with open_evaluator() as evaluator:
        result = await evaluator.evaluate_test(ProposedTest(**test))
    assert result.status == expected_status, result.detail
    assert expected_detail in result.detail


async def test_submitted_test_is_rejected_when_it_hangs(open_evaluator):
    async with open_evaluator(timeout_seconds=1) as evaluator:
        result = await evaluator.evaluate_test(ProposedTest(**build_test("time.sleep(600)")))
    assert result.status == "rejected" and "does not finish" in result.detail


@pytest.mark.parametrize(
    "body", ["time.sleep(600)", ALTERNATING_BODY, "os.mkdir('/tmp/ran')"], ids=["hangs", "fails_first", "passes_first"]
)
async def test_earlier_test_stays_upheld_when_commit_makes_it_unstable(open_evaluator, body):
    async with open_evaluator(timeout_seconds=1 if "sleep" in body else 60) as evaluator:
        result = await evaluator.evaluate_test(ProposedTest(**build_test(body)), was_upheld=True)
    assert result.status == "upheld", result.detail


@pytest.mark.parametrize(
    ("reason", "request_text", "expected"),
    [
        ('It says "Must return  the sum."', "It must\nreturn the sum of both", True),
        ('It says “call f("a") twice”, but no.', 'Please call `f("a")` twice', True),
        ("请求说「返回两数之和」", "add 应该返回两数之和。", True),
        ('"Fix it"', "Fix it", True),
        ('It says "the".', "Return the sum", False),
        ('It says "return the product".', "Return the sum", False),
        ('""', "Return the sum", False),
    ],
)
def test_quotation_must_occur_in_request(reason, request_text, expected):
    assert has_request_quotation(reason, request_text) is expected


@given(st.text(), st.text("abcdefgh", min_size=8), st.text())
def test_quotation_is_found_in_any_surrounding_text(prefix, phrase, suffix):
    assert has_request_quotation(f'The request says "{phrase}", and it fails.', prefix + phrase + suffix)
