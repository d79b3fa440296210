"""Changed-line coverage in Python and Node.js."""

import pytest

from frontdesk.proof.runners import FileCoverage, Selection
from tests.support.programs import install_conda_packages
from tests.support.runners import get_outcomes

PYTHON_FILES = {
    "calculator.py": '''
        def add(a, b):
            """Return the sum."""
            if a is None:
                raise ValueError(
                    "a is None"
                )
            # A comment.
            return (
                a + b
            )
    ''',
    "unused.py": "value = 1",
    "test_add.py": """
        import unittest, calculator

        class AddTest(unittest.TestCase):
            def test_add(self):
                self.assertEqual((calculator.add(2, 3), calculator.add.__doc__), (5, "Return the sum."))
    """,
}
PYTHON_LINES = {"calculator.py": [2, 3, 5, 7, 9], "unused.py": [1], "README.md": [1]}
CALCULATOR_COVERAGE = FileCoverage(covered=(3, 9), uncovered=(5,))


@pytest.mark.parametrize("command", ["python -m unittest", "pytest -p xdist -n 1"])
async def test_python_coverage_separates_covered_from_uncovered_lines(harness, command):
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = await harness.run_command(PYTHON_FILES, command, env=env, coverage_lines=PYTHON_LINES)
    assert run.coverage == {"calculator.py": CALCULATOR_COVERAGE, "unused.py": FileCoverage((), (1,))}


@pytest.mark.services
async def test_adapter_reports_results_and_coverage_when_python_is_3_8(harness):
    toolchain = install_conda_packages("python38", "python=3.8").parent.resolve()
    run = await harness.run_command(
        PYTHON_FILES, "python3.8 -m unittest", toolchains=[toolchain], coverage_lines=PYTHON_LINES
    )
    assert get_outcomes(run) == {"test_add.py::AddTest::test_add": "passed"}
    assert run.coverage == {"calculator.py": CALCULATOR_COVERAGE}


@pytest.mark.parametrize("program", ["python", pytest.param("python3.8", marks=pytest.mark.services)])
async def test_one_line_function_is_uncovered_when_it_is_only_defined(harness, program):
    toolchains = [install_conda_packages("python38", "python=3.8").parent.resolve()] if program != "python" else []
    source = """
        def called(): return 1
        def imported(): return 2
        @staticmethod
        async def decorated(): return 3
        def stub(): ...
    """
    run = await harness.run_command(
        {"lines.py": source},
        f"{program} -c 'import lines; lines.called()'",
        toolchains=toolchains,
        coverage_lines={"lines.py": range(1, 6)},
    )
    assert run.coverage == {"lines.py": FileCoverage(covered=(1, 3, 5), uncovered=(2, 4))}


@pytest.mark.parametrize("path", ["calculator.mjs", "calculator.mts"])
async def test_node_coverage_separates_covered_from_uncovered_lines(harness, path):
    files = {
        path: """
            export function add(a, b) {
              if (a === undefined) {
                throw new Error("a is undefined");
              }
              return a + b;
            }
            export const negate = (a) => -a;
        """,
        "add.test.mjs": f"""
            import test from "node:test";
            import {{ add }} from "./{path}";
            test("adds", () => add(2, 3));
        """,
    }
    lines, selection = {path: [2, 3, 4, 5, 7]}, Selection(files=["add.test.mjs"])
    run = await harness.run_command(files, "node --test", coverage_lines=lines, selection=selection)
    assert run.coverage == {path: FileCoverage(covered=(2, 5), uncovered=(3, 7))}
