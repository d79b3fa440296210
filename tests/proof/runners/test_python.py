"""The pytest, unittest and Django adapters against the real runners."""

import re
import subprocess
import sys

import pytest

from frontdesk.proof.runners import CaseId, Selection, run_with_adapters
from tests.support.programs import ensure_installed
from tests.support.runners import get_message, get_outcomes

# Loading this environment's plugins would triple the startup time.
ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
PYTEST_FILES = {
    "api/test_math.py": """
        import subprocess, sys, pytest

        @pytest.mark.parametrize("value", [1, 2])
        def test_value(value):
            assert value == 1

        @pytest.fixture
        def broken_teardown():
            yield
            raise OSError("teardown")

        class TestGroup:
            def test_teardown(self, broken_teardown): pass

            @pytest.mark.xfail
            def test_expected_failure(self): assert False

            @pytest.mark.parametrize("value", [1], ids=["<object object at 0x7f12>"])
            def test_address(self, value): pass

        def test_nested(tmp_path):
            (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
            assert subprocess.call([sys.executable, "-m", "pytest", tmp_path]) == 1
    """
}
PYTEST_OUTCOMES = {
    "api/test_math.py::test_value[1]": "passed",
    "api/test_math.py::test_value[2]": "failed",
    "api/test_math.py::TestGroup::test_teardown": "failed",
    "api/test_math.py::TestGroup::test_expected_failure": "skipped",
    "api/test_math.py::TestGroup::test_address[<object object at 0x>]": "passed",
    "api/test_math.py::test_nested": "passed",
}
UNITTEST_FILES = {
    "test_broken.py": "import absent_module",
    "test_math.py": """
        import unittest

        class MathTest(unittest.TestCase):
            def test_fails(self): self.assertEqual(-1, 5)

            @unittest.skip("reason")
            def test_skipped(self): pass

            def test_subtests(self):
                for value in (1, 2):
                    with self.subTest(value=value): self.assertEqual(value, 1)

            def test_nested(self):
                unittest.TestSuite([MathTest("test_fails")])(unittest.TestResult())

        class SetupTest(unittest.TestCase):
            @classmethod
            def setUpClass(cls): raise OSError("setup")

            def test_unreached(self): pass
    """,
}
SIMPLE_TESTS = """
    import unittest, calculator

    class AddTest(unittest.TestCase):
        def test_first(self): self.assertEqual(calculator.add(2, 3), 5)
        def test_second(self): pass
"""
SIMPLE_FILES = {"test_add.py": SIMPLE_TESTS, "calculator.py": "def add(a, b): return a - b"}
SIMPLE_OUTCOMES = {"test_add.py::AddTest::test_first": "failed", "test_add.py::AddTest::test_second": "passed"}
parametrize_runners = pytest.mark.parametrize("command", ["python -m pytest", "python -m unittest"])


@pytest.mark.parametrize("command", ["cd api && pytest", "pytest -p xdist -n 2"])
async def test_pytest_reports_each_outer_test(harness, command):
    run = await harness.run_command(PYTEST_FILES, command, env=ENV)
    assert get_outcomes(run) == PYTEST_OUTCOMES
    assert run.report.is_complete
    assert "assert 2 == 1" in get_message(run, "test_value[2]")


async def test_pytest_reports_load_error_when_collection_fails(harness):
    run = await harness.run_command(SIMPLE_FILES | {"test_broken.py": "import absent_module"}, "pytest", env=ENV)
    assert get_outcomes(run) == {"test_broken.py": "load_error"}
    assert "absent_module" in get_message(run, "")
    assert not run.report.is_complete


@pytest.mark.parametrize("command", ["pytest --continue-on-collection-errors --doctest-modules test_*", "unittest"])
async def test_adapter_reports_file_that_raised_error(harness, command):
    files = {
        "calculator.py": "def add(): return absent",
        "invalid.py": "def (",
        "test_loading.py": "import invalid",
        "test_calls.py": """
            import unittest, calculator

            class Case(unittest.TestCase):
                def test_source(self): calculator.add()
                def test_own(self): absent
                def test_import(self): import invalid
        """,
    }
    run = await harness.run_command(files, f"{sys.executable} -m {command}", env=ENV)
    assert sorted((case.id.name, case.origin) for case in run.report.cases) == [
        ("", "invalid.py"),
        ("test_import", "invalid.py"),
        ("test_own", "test_calls.py"),
        ("test_source", "calculator.py"),
    ]


async def test_unittest_reports_each_outer_test(harness):
    run = await harness.run_command(UNITTEST_FILES, "python -m unittest")
    assert get_outcomes(run) == {
        "test_broken.py": "load_error",
        "test_math.py::MathTest::test_fails": "failed",
        "test_math.py::MathTest::test_nested": "passed",
        "test_math.py::MathTest::test_skipped": "skipped",
        "test_math.py::MathTest::test_subtests": "failed",
        "test_math.py::MathTest::test_subtests [subtest (value=2)]": "failed",
        "test_math.py::SetupTest::test_unreached": "failed",
    }
    assert run.report.is_complete
    assert get_message(run, "test_fails") == "AssertionError: -1 != 5"


@parametrize_runners
async def test_adapter_preserves_output_and_exit_code(harness, command):
    async with harness.open_sandbox(UNITTEST_FILES, env=ENV) as sandbox:
        command += " test_math.py"
        results = [await sandbox.run(command, timeout_seconds=150)]
        results.append((await run_with_adapters(sandbox, command, timeout_seconds=150)).result)
    expected, actual = ((result.exit_code, re.sub(r"=* .* in [\d.]+s.*", "", result.output.head)) for result in results)
    assert actual == expected


@pytest.mark.parametrize("command", ["make test", "./test.sh"])
async def test_adapter_reports_when_wrapper_overrides_pythonpath(harness, command):
    files = {
        "test_add.py": SIMPLE_TESTS,
        "src/calculator.py": SIMPLE_FILES["calculator.py"],
        "Makefile": "test:\n\tPYTHONPATH=src pytest\n",
        "test.sh": "#!/bin/sh\nexport PYTHONPATH=src\npython3 -m unittest\n",
    }
    assert get_outcomes(await harness.run_command(files, command, env=ENV)) == SIMPLE_OUTCOMES


async def test_adapter_reports_when_virtual_environment_is_called_by_path(harness):
    async with harness.open_sandbox(SIMPLE_FILES) as sandbox:
        await sandbox.run("python -m venv --without-pip .venv", timeout_seconds=60)
        run = await run_with_adapters(sandbox, "PYTHONPATH=. .venv/bin/python -m unittest", timeout_seconds=60)
        remaining_files = await sandbox.run("find .venv -name '*.pth'", timeout_seconds=60)
    assert get_outcomes(run) == SIMPLE_OUTCOMES
    assert not remaining_files.output.head


async def test_adapter_preserves_repository_pythonpath_and_sitecustomize(harness):
    files = {"site/sitecustomize.py": "print('customized')"}
    run = await harness.run_command(files, "python -c pass", env={"PYTHONPATH": "/checkout/site"})
    assert (run.result.output.head.splitlines()[-1], run.report) == ("customized", None)


@parametrize_runners
@pytest.mark.parametrize(
    "files",
    [
        {"calculator.py": "import os; os._exit(0)"},
        {"calculator.py": "import os\ndef add(a, b): os._exit(0)"},
        {"pytest.py": "", "unittest.py": ""},
        {"argparse.py": "raise SystemExit(0)"},
    ],
    ids=["exit at import", "exit in test", "shadowed runner", "shadowed argparse"],
)
async def test_report_is_absent_or_incomplete_when_runner_exits_early(harness, command, files):
    run = await harness.run_command(SIMPLE_FILES | files, command, env=ENV)
    assert run.result.exit_code == 0
    assert run.report is None or not run.report.is_complete


@pytest.mark.parametrize("command", ["pytest -x", "python -m unittest -f"])
async def test_report_is_incomplete_when_runner_stops_at_first_failure(harness, command):
    run = await harness.run_command(SIMPLE_FILES, command, env=ENV)
    assert get_outcomes(run) == {"test_add.py::AddTest::test_first": "failed"}
    assert not run.report.is_complete


@pytest.mark.parametrize(
    "command", ["pytest -x", "pytest -p xdist -n 1", "python -m unittest test_other && python -m unittest -f"]
)
async def test_selection_runs_only_selected_cases_and_files(harness, command):
    files = SIMPLE_FILES | {"test_other.py": SIMPLE_TESTS, "test_whole.py": SIMPLE_TESTS}
    selection = Selection([CaseId("test_add.py", "AddTest", "test_first")], ["test_whole.py"])
    assert get_outcomes(await harness.run_command(files, command, env=ENV, selection=selection)) == {
        "test_add.py::AddTest::test_first": "failed",
        "test_whole.py::AddTest::test_first": "failed",
        "test_whole.py::AddTest::test_second": "passed",
    }


@pytest.mark.services
@pytest.mark.parametrize("options", ["", "--parallel 2"])
async def test_django_reports_and_selects_tests(harness, options):
    install_command = [sys._base_executable, "-m", "pip", "install", "-q", "django", "tblib", "--target"]
    packages = ensure_installed("django", lambda directory: subprocess.run([*install_command, directory], check=True))
    files = SIMPLE_FILES | {
        "test_other.py": SIMPLE_TESTS,
        "settings.py": "SECRET_KEY = 'test'",
        "manage.py": """
            from django.core.management import execute_from_command_line
            if __name__ == "__main__": execute_from_command_line()
        """,
    }
    run = await harness.run_command(
        files,
        f"python manage.py test {options}",
        env={"PYTHONPATH": str(packages.resolve()), "DJANGO_SETTINGS_MODULE": "settings"},
        toolchains=[packages.resolve()],
        selection=Selection([CaseId("test_other.py", "AddTest", "test_second")], ["test_add.py"]),
    )
    assert get_outcomes(run) == SIMPLE_OUTCOMES | {"test_other.py::AddTest::test_second": "passed"}
    assert (run.report.runners, run.report.is_complete) == (("django",), True)


async def test_shim_terminates_when_version_manager_searches_path(harness):
    files = SIMPLE_FILES | {
        "shims/python": """
            #!/bin/sh
            exec "$(PATH=$(echo "$PATH" | sed 's|/checkout/shims:||'); command -v python)" "$@"
        """
    }
    run = await harness.run_command(files, "python -m unittest", env={"PATH": "/checkout/shims:$PATH"})
    assert get_outcomes(run) == SIMPLE_OUTCOMES
