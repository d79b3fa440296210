"""Whether a missing name, module or file in a submitted test counts against the commit or against the test."""

from functools import partial

import pytest

from frontdesk.core.objections import ProposedTest
from frontdesk.proof import objections
from frontdesk.proof.error_attribution import ErrorAttributor
from tests.support.objections import REQUEST, build_test
from tests.support.repos import commit_files
from tests.support.workspaces import build_write_script, run_shell

BASE_FILES = {
    "helpers.py": "",
    "exports.py": "def export():\n    import optional_package\n\n\ndef convert():\n    import helpers\n",
}
COMMIT_FILES = {
    "calculator.py": """
def add(a, b):
    return 5 if a == 2 else totl
def load_rates(path="rates.json"):
    return open(path).read()
def load_settings(directory):
    return open(directory + "/settings.toml").read()
def plot():
    import undeclared_package
""",
    "reports.py": "FORMAT = undefined_format\n",
    "helpers.py": None,
}
MISSING_FILE = "FileNotFoundError: [Errno 2] No such file or directory: "


@pytest.fixture
async def open_sandbox(workspace_harness, repo):
    commit_files(repo, BASE_FILES)
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        await run_shell(workspace, build_write_script(COMMIT_FILES))
        commit = await workspace.commit_changes("Change")
        yield partial(workspace.open_disposable_sandbox, workspace.base_commit, commit)


async def test_submitted_test_is_upheld_only_when_source_causes_its_error(open_sandbox, monkeypatch):
    monkeypatch.setattr(objections, "_RUN_COUNT_BY_REVISION", {"commit": 1})
    discovery = "python3 -m unittest discover -p test_probe.py"
    upheld_tests = [
        build_test(),
        build_test("calculator.load_rates()"),
        build_test("calculator.plot()"),
        build_test(content="import reports"),
        build_test(content="import reports", command=discovery),
    ]
    rejected_tests = [
        build_test("self.assertEqual(ad(1, 1), 2)"),
        build_test("calculator.load_rates('absent.json')"),
        build_test(content="import absent_module", command=discovery),
    ]
    evaluator = objections.ObjectionEvaluator(open_sandbox, REQUEST, 60)
    results = [await evaluator.evaluate_test(ProposedTest(**test)) for test in upheld_tests + rejected_tests]
    assert [result.status for result in results] == ["upheld"] * len(upheld_tests) + ["rejected"] * len(rejected_tests)


async def test_error_is_source_defect_only_when_commit_or_request_explains_it(open_sandbox):
    cases = [
        # message, origin, test content, request, expected
        ("NameError: name 'totl' is not defined", "calculator.py", "totl = 2", "", True),
        ("NameError: name 'totl' is not defined", "conftest.py", "", "", False),
        ("NameError: name 'totl' is not defined", "tests/helpers.py", "", "", False),
        ("NameError: name 'totl' is not defined", "", "", "", False),
        ("ModuleNotFoundError: No module named 'helpers'", "exports.py", "", "", True),
        ("ModuleNotFoundError: No module named 'optional_package'", "exports.py", "", "", False),
        (f"{MISSING_FILE}'/checkout/rates.json'", "calculator.py", "", "", True),
        (f"{MISSING_FILE}'rates.json'", "calculator.py", "load_rates('rates.json')", "", False),
        (f"{MISSING_FILE}'/tmp/a/settings.toml'", "calculator.py", "load_settings(mkdtemp())", "", False),
        (f"{MISSING_FILE}'a.json'", "calculator.py", "load_rates('a.json')", "It raises FileNotFoundError.", True),
        ("ReferenceError: document is not defined", "page.js", "", "Fix the document title.", False),
        ("ReferenceError: window is not defined", "page.js", "", "The server logs `window is not defined`.", True),
        ("ImproperlyConfigured: settings are not configured", "models.py", "", "", False),
    ]
    async with open_sandbox("commit") as sandbox:
        for message, origin, content, request, expected in cases:
            attributor = ErrorAttributor(sandbox, ProposedTest(**build_test(content=content)), request)
            assert await attributor.is_source_defect(message, origin) is expected, (message, origin)
