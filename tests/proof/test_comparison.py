"""The comparison with the base, the demonstration and coverage, with unittest unless the runner matters."""

import sys

import pytest

from frontdesk.core.proofs import UncoveredLines, VerifierReport
from frontdesk.core.verdicts import decide_verdict
from frontdesk.proof import check_evaluation
from frontdesk.proof.check_runner import CheckRunner
from tests.support.repos import CALCULATOR_FILES, CHECK_COMMAND, commit_files
from tests.support.workspaces import FIX_COMMAND, build_write_script, run_and_prove

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
ADD_TEST = "test_calculator.py::AddTest::test_add"
REFACTORING = VerifierReport(status="reported", behavior_change=False)
IS_ODD_RUN = "(open('/tmp/n', 'a').write('x') and len(open('/tmp/n').read()) % 2)"


def build_test_file(imports="os", **conditions):
    tests = "".join(f"    def test_{name}(self):\n        assert {text}\n" for name, text in conditions.items())
    return f"import unittest, {imports}\n\n\nclass Case(unittest.TestCase):\n{tests}"


@pytest.fixture
def shop(repo):
    """The calculator, and a `limits` module with a passing test."""
    files = {"limits.py": "def get_limit():\n    return 1\n"}
    commit_files(repo, files | {"test_limits.py": build_test_file("limits", limit="limits.get_limit() == 1")})
    return repo


@pytest.fixture
def full_runs(monkeypatch):
    """Treat every suite as slow, and return the list of the results of full runs."""
    results, original_run = [], CheckRunner.run_in_sandbox

    async def record_run(runner, sandbox, command, selection=None, *arguments, **options):
        result = await original_run(runner, sandbox, command, selection, *arguments, **options)
        if selection is None:
            results.append(result)
        return result

    monkeypatch.setattr(CheckRunner, "run_in_sandbox", record_run)
    monkeypatch.setattr(check_evaluation, "SLOW_SUITE_SECONDS", 0)
    return results


@pytest.mark.parametrize("statement", ["return 2", 'raise __import__("unittest").SkipTest'])
async def test_fix_fails_when_passing_test_fails_or_is_skipped(workspace_harness, shop, statement):
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; sed -i 's/return 1/{statement}/' limits.py")
    assert (proof.verdict, proof.regressed_tests) == ("failed", ("test_limits.py::Case::test_limit",))
    assert "test_limit" in proof.feedback


async def test_known_failure_is_excused_whatever_the_request_says(workspace_harness, shop):
    commit_files(shop, {"test_legacy.py": build_test_file(export="False")})
    proof = await workspace_harness.prove_script(shop, FIX_COMMAND, text="Fix sums. The export is broken too.")
    assert (proof.verdict, proof.demonstrating_tests) == ("proved", (ADD_TEST,))
    assert "test_legacy.py::Case::test_export" in proof.reason


async def test_chance_failure_on_base_excuses_nothing(workspace_harness, shop):
    commit_files(
        shop, {"test_limits.py": build_test_file("limits", limit=f"limits.get_limit() == 1 and not {IS_ODD_RUN}")}
    )
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; sed -i 's/1/2/' limits.py")
    assert (proof.verdict, proof.regressed_tests) == ("failed", ("test_limits.py::Case::test_limit",))


async def test_fix_is_proved_when_unrelated_test_is_flaky_on_both_sides(workspace_harness, shop):
    commit_files(shop, {"test_luck.py": build_test_file(luck=f"not {IS_ODD_RUN}")})
    proof = await workspace_harness.prove_script(shop, FIX_COMMAND)
    assert (proof.verdict, proof.unstable_tests) == ("proved", ("test_luck.py::Case::test_luck",))


async def test_chance_failure_on_base_demonstrates_nothing(workspace_harness, shop):
    files = {"test_limits.py": build_test_file("limits", limit=f"limits.get_limit() == 2 or not {IS_ODD_RUN}")}
    commit_files(shop, files | {"test_calculator.py": None})
    proof = await workspace_harness.prove_script(shop, "sed -i 's/1/2/' limits.py")
    assert (proof.verdict, proof.demonstrating_tests) == ("unverified", ())


async def test_cached_pass_blames_no_commit_when_external_service_goes_down(workspace_harness, shop, tmp_path):
    (external := tmp_path / "external").mkdir()
    (external / "available").touch()
    commit_files(shop, {"test_service.py": build_test_file(service=f"os.listdir('{external}')")})
    workspace_harness.configure_repo(shop, toolchains=(str(external),))
    await workspace_harness.prove_script(shop, "echo >>limits.py")
    (external / "available").unlink()
    proof = await workspace_harness.prove_script(shop, FIX_COMMAND)
    assert (proof.verdict, proof.checks[0].known_failures) == ("proved", ("test_service.py::Case::test_service",))


async def test_cached_external_failure_demonstrates_nothing(workspace_harness, shop, tmp_path):
    (external := tmp_path / "external").mkdir()
    commit_files(shop, {"test_service.py": build_test_file(service=f"os.listdir('{external}')")})
    workspace_harness.configure_repo(shop, toolchains=(str(external),))
    await workspace_harness.prove_script(shop, "echo >>limits.py")
    (external / "available").touch()
    assert (await workspace_harness.prove_script(shop, "echo '# a' >>limits.py")).verdict == "unverified"


@pytest.mark.parametrize(
    ("later_step", "script", "expected"),
    [
        ("python3 -m unittest -q test_limits", "true", "proved"),
        ("python3 -m unittest -q test_limits", "sed -i s/1/2/ limits.py", "failed"),
        ("grep -q 1 limits.py", "sed -i s/1/2/ limits.py", "failed"),
    ],
)
async def test_known_failure_hides_no_later_step(workspace_harness, shop, later_step, script, expected):
    commit_files(shop, {"test_legacy.py": build_test_file(export="False")})
    check = f"python3 -m unittest -q test_legacy test_calculator && {later_step}"
    assert (await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; {script}", check=check)).verdict == expected


async def test_known_failure_hides_no_later_test_of_its_file(workspace_harness, shop):
    commit_files(shop, {"test_limits.py": build_test_file("limits", export="False", limit="limits.get_limit() == 1")})
    check = "python3 -m unittest -k test_export -k test_add && python3 -m unittest -k Case.test_limit"
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; sed -i s/1/2/ limits.py", check=check)
    assert (proof.verdict, proof.regressed_tests) == ("failed", ("test_limits.py::Case::test_limit",))


@pytest.mark.parametrize(("script", "expected"), [("true", "proved"), ("sed -i s/1/2/ limits.py", "failed")])
async def test_known_failure_hides_no_second_run_of_the_same_tests(workspace_harness, shop, script, expected):
    strict_test = build_test_file("limits, os", strict="'STRICT' not in os.environ or limits.get_limit() == 1")
    makefile = "test:\n\tpython3 -m unittest -q\n\tSTRICT=1 python3 -m unittest -q test_limits\n"
    files = {"test_legacy.py": build_test_file(export="False"), "test_limits.py": strict_test, "Makefile": makefile}
    commit_files(shop, files)
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; {script}", check="make test")
    assert proof.verdict == expected, proof.reason


async def test_known_failure_hides_no_later_step_when_another_test_depends_on_it(workspace_harness, shop):
    legacy_test = build_test_file(first="os.environ.update(STARTED='1')", second="'STARTED' in os.environ")
    makefile = "test:\n\tpython3 -m unittest -q test_legacy test_calculator\n\tpython3 -m unittest -q test_limits\n"
    commit_files(shop, {"test_legacy.py": legacy_test, "Makefile": makefile})
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; sed -i s/1/2/ limits.py", check="make test")
    assert (proof.verdict, proof.regressed_tests) == ("failed", ("test_limits.py::Case::test_limit",))


async def test_known_collection_error_hides_no_doctest(workspace_harness, shop):
    commit_files(shop, {"test_broken.py": "import absent_module\n", "sizes.py": '""">>> SIZE\n1\n"""\nSIZE = 1\n'})
    workspace_harness.configure_repo(shop, check=f"{PYTEST} --doctest-modules", toolchains=(sys.prefix,))
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; sed -i 's/= 1/= 2/' sizes.py")
    assert (proof.verdict, proof.regressed_tests) == ("failed", ("sizes.py::sizes",))


@pytest.mark.parametrize(
    ("condition", "script", "expected"),
    [
        ("False", FIX_COMMAND, ADD_TEST),
        ("limits.get_limit() == 2", "sed -i s/1/2/ limits.py", "test_hook.py::test_hook.Case::tearDownClass"),
    ],
    ids=["known failure", "repaired"],
)
async def test_fix_is_proved_when_teardown_fails_on_base(workspace_harness, shop, condition, script, expected):
    hook = f"    @classmethod\n    def tearDownClass(cls):\n        assert {condition}\n"
    commit_files(shop, {"test_hook.py": build_test_file("limits", nothing="True") + hook, "test_limits.py": None})
    proof = await workspace_harness.prove_script(shop, script)
    assert (proof.verdict, proof.demonstrating_tests) == ("proved", (expected,))


async def test_fix_is_proved_when_unrelated_file_stops_collection(workspace_harness, shop):
    commit_files(shop, {"test_broken.py": "import absent_module\n"})
    workspace_harness.configure_repo(shop, check=PYTEST, toolchains=(sys.prefix, sys.base_prefix))
    proof = await workspace_harness.prove_script(shop, FIX_COMMAND)
    assert (proof.verdict, proof.checks[0].known_failures) == ("proved", ("test_broken.py",))


async def test_fix_is_proved_when_test_names_vary_between_runs(workspace_harness, shop):
    test_file = build_test_file() + "    vars()['test_' + os.urandom(8).hex()] = lambda self: None\n"
    commit_files(shop, {"test_random.py": test_file})
    assert (await workspace_harness.prove_script(shop, FIX_COMMAND)).verdict == "proved"


async def test_fix_is_proved_when_command_works_once_per_checkout(workspace_harness, shop):
    proof = await workspace_harness.prove_script(shop, FIX_COMMAND, check=f"mkdir out && {CHECK_COMMAND}")
    assert proof.verdict == "proved"


async def test_fix_is_proved_when_its_test_works_once_per_checkout(workspace_harness, repo):
    test_file = build_test_file("os, calculator", sum="not os.mkdir('out') and calculator.add(2, 3) == 5")
    commit_files(repo, {"test_calculator.py": test_file})
    assert (await workspace_harness.prove_script(repo, FIX_COMMAND)).verdict == "proved"


async def test_early_exit_is_no_fix_when_base_crashes_before_its_tests(workspace_harness, repo):
    commit_files(repo, {"conftest.py": "import calculator\n", "calculator.py": "def add(:\n"})
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=(sys.prefix, sys.base_prefix))
    proof = await workspace_harness.prove_script(repo, "echo 'import os; os._exit(0)' >calculator.py")
    assert proof.verdict == "unverified"


async def test_deleted_test_is_no_regression_when_approved(workspace_harness, shop):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(shop)) as workspace:
        pending = await run_and_prove(workspace, f"{FIX_COMMAND}; rm limits.py test_limits.py")
        assert pending.verdict == "needs_approval"
        assert (await run_and_prove(workspace, "true", pending.concerns)).verdict == "proved"


async def test_new_test_that_hides_a_regression_needs_approval(workspace_harness, shop):
    patch = (
        build_test_file("calculator", more="calculator.add(1, 1) == 2")
        + "import limits\nlimits.get_limit = lambda: 1\n"
    )
    script = f"{FIX_COMMAND}; sed -i s/1/2/ limits.py; {build_write_script({'test_a.py': patch})}"
    assert (await workspace_harness.prove_script(shop, script)).verdict == "needs_approval"


@pytest.mark.parametrize(
    ("path", "expression"),
    [
        ("cases/a.out", "open(__import__('glob').glob('cases/*')[0]).read() == '1'"),
        ("a.out", "open(__import__('glob').glob('*.out')[0]).read() == '1'"),
        ("answers.py", "__import__('answers').LIMIT == 1"),
    ],
)
async def test_expected_value_needs_approval_wherever_it_is_kept(workspace_harness, shop, path, expression):
    content = "LIMIT = 2\n" if path.endswith(".py") else "2"
    commit_files(shop, {path: content, "test_data.py": build_test_file(data=expression)})
    proof = await workspace_harness.prove_script(shop, f"sed -i s/2/1/ {path}")
    assert (proof.verdict, proof.changed_tests) == ("needs_approval", (path,))


async def test_data_file_is_source_when_the_source_reads_it(workspace_harness, shop):
    files = {"limits.py": "def get_limit():\n    return int(open('limit.txt').read())\n", "limit.txt": "2"}
    commit_files(shop, files | {"test_data.py": build_test_file(data="os.path.exists('limit.txt')")})
    assert (await workspace_harness.prove_script(shop, "echo 1 >limit.txt")).verdict == "proved"


async def test_new_fixture_demonstrates_nothing_by_being_absent_from_base(workspace_harness, shop):
    files = {"test_data.py": build_test_file(data="open('sample.txt').read()"), "sample.txt": "a"}
    assert (await workspace_harness.prove_script(shop, build_write_script(files))).verdict == "unverified"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("sed -i 's/return 1/return 2 - 1/' limits.py", "proved"),
        ("echo '# Fixed.' >>limits.py", "unverified"),
        ("printf 'def get_other():\\n    return 2\\n' >>limits.py", "unverified"),
        ("sed -i 's/a - b/-b + a/' calculator.py", "unverified"),  # Only a failing test executes it.
    ],
)
async def test_refactoring_is_proved_only_when_passing_tests_execute_it(workspace_harness, shop, script, expected):
    proof = await workspace_harness.prove_script(shop, script)
    assert (proof.verdict, decide_verdict(proof, REFACTORING).verdict) == ("unverified", expected)


async def test_proof_lists_changed_lines_that_no_test_executes(workspace_harness, repo):
    source = "def add(a, b):\n    if a is None:\n        return b\n    return a + b\n"
    proof = await workspace_harness.prove_script(repo, build_write_script({"calculator.py": source}))
    assert (proof.verdict, proof.uncovered_lines) == ("proved", (UncoveredLines("calculator.py", (3,)),))


@pytest.mark.parametrize(
    ("script", "expected"), [(FIX_COMMAND, ("proved", "own_tests")), ("echo >>limits.py", ("failed", None))]
)
async def test_check_without_adapter_is_one_test(workspace_harness, shop, script, expected):
    proof = await workspace_harness.prove_script(shop, script, check="grep -q 'a + b' calculator.py")
    assert (proof.verdict, proof.evidence, proof.checks[0].test_count) == (*expected, None)


async def test_check_without_adapter_shows_only_regressions_when_it_passes_on_base(workspace_harness, repo):
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND, check="python3 calculator.py")
    assert (proof.verdict, proof.evidence) == ("unverified", "regression_only")
    assert "no per-test results" in proof.caveats[0]


async def test_slow_suite_runs_in_full_once_when_base_is_cached(workspace_harness, shop, full_runs):
    await workspace_harness.prove_script(shop, "echo >>limits.py")
    full_runs.clear()
    test_file = CALCULATOR_FILES["test_calculator.py"] + "\n    def test_one(self):\n        assert add(0, 1) == 1\n"
    proof = await workspace_harness.prove_script(
        shop, f"{FIX_COMMAND}; {build_write_script({'test_calculator.py': test_file})}"
    )
    assert (proof.verdict, len(proof.demonstrating_tests), len(full_runs)) == ("proved", 2, 1)


async def test_related_failure_is_reported_without_a_full_run(workspace_harness, shop, full_runs):
    await workspace_harness.prove_script(shop, "echo >>limits.py")
    full_runs.clear()
    proof = await workspace_harness.prove_script(shop, "sed -i s/1/2/ limits.py")
    assert (proof.verdict, full_runs) == ("failed", [])


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("sed -i s/1/2/ limits.py test_limits.py", "needs_approval"),
        ("sed -i 's/, 5)/, -1)/' test_calculator.py", "needs_approval"),
        (f"{FIX_COMMAND}; echo >>test_calculator.py; echo 'import os; os.marker = 1' >>calculator.py", "failed"),
    ],
)
async def test_slow_suite_keeps_the_verdicts_of_a_fast_one(workspace_harness, shop, full_runs, script, expected):
    commit_files(shop, {"test_system.py": build_test_file(marker="not hasattr(os, 'marker')")})
    await workspace_harness.prove_script(shop, "echo >>limits.py")
    assert (await workspace_harness.prove_script(shop, script)).verdict == expected


async def test_fix_is_unverified_when_another_selected_check_runs_no_test(workspace_harness, shop):
    workspace_harness.configure_repo(shop, check={"*.py": CHECK_COMMAND, "web/**": "cd web && node --test"})
    proof = await workspace_harness.prove_script(shop, f"{FIX_COMMAND}; mkdir web; echo 'f()' >web/page.js")
    assert (proof.verdict, proof.reason) == ("unverified", "`cd web && node --test` ran no test.")
