"""Times `run` with many tests, many lint findings and many attempts."""

import shutil
import sqlite3
from contextlib import closing

from ruff import find_ruff_bin

from benchmarks.sizes.commands import time_command, time_process
from benchmarks.sizes.scripted_desk import open_scripted_desk
from tests.support.repos import CALCULATOR_FILES, CHECK_COMMAND, commit_files
from tests.support.workspaces import FIX_COMMAND

BARE_SUITE_CASE = "The bare suite of {tests:,} tests"
_TESTS_PER_MODULE = 100
_FINDINGS_PER_MODULE = 10
_FUNCTION_SOURCE = "def scale(value):\n    return value * 2\n"


def build_suite_files(test_count):
    """Return unittest modules with `test_count` tests, of which 10% call `rare.scale` and the rest `common.scale`."""
    methods = "".join(
        f"\n    def test_scale_{index}(self):\n        self.assertEqual(scale({index + 1}), {2 * index + 2})\n"
        for index in range(_TESTS_PER_MODULE)
    )
    return {"common.py": _FUNCTION_SOURCE, "rare.py": _FUNCTION_SOURCE} | {
        f"test_module_{index}.py": f"import unittest\n\nfrom {'common' if index % 10 else 'rare'} import scale\n\n\n"
        f"class ScaleTest(unittest.TestCase):{methods}"
        for index in range(test_count // _TESTS_PER_MODULE)
    }


def get_database_bytes(home):
    if not home.database_file.exists():
        return 0
    with closing(sqlite3.connect(home.database_file)) as connection:
        return connection.execute("SELECT sum(payload) FROM dbstat").fetchone()[0]


def measure_run(desk, name, shell_command, expected_verdict):
    """Yield the usage of one `run`, the growth of the database and the size of the largest model request."""
    initial_bytes = get_database_bytes(desk.home)
    yield f"`run`: {name}", desk.time_run(shell_command, expected_verdict)
    yield f"Stored: {name}", get_database_bytes(desk.home) - initial_bytes
    yield f"Largest model request: {name}", desk.get_largest_request_bytes()


def measure_suite(sizes):
    with open_scripted_desk() as desk:
        repo = desk.create_repository(CALCULATOR_FILES | build_suite_files(sizes.tests), check=CHECK_COMMAND)
        bare_command = ["env", "PYTHONDONTWRITEBYTECODE=1", *CHECK_COMMAND.split()]
        yield BARE_SUITE_CASE, time_process(bare_command, repo, expected_exit_code=1)
        yield from measure_run(desk, "a fix, {tests:,} tests", FIX_COMMAND, "proved")
        yield from measure_run(desk, "a change that breaks 10% of them", "sed -i s/2/3/ rare.py", "failed")
        commit_files(repo, {"rare.py": _FUNCTION_SOURCE.replace("2", "3")})
        yield from measure_run(desk, "a fix, with 10% failing on the base", FIX_COMMAND, "proved")
        yield "`show` of that Ticket", time_command(desk.home, "show", 3)


def measure_lint(sizes):
    with open_scripted_desk() as desk:
        ruff_directory = desk.home.root.parent / "tools"
        ruff_directory.mkdir()
        shutil.copy(find_ruff_bin(), ruff_directory)
        imports = "".join(f"import unused_{index}\n" for index in range(_FINDINGS_PER_MODULE))
        files = {f"old/m{index}.py": f"{imports}# {index}\n" for index in range(sizes.findings // _FINDINGS_PER_MODULE)}
        desk.create_repository(
            CALCULATOR_FILES | files,
            check=CHECK_COMMAND,
            lint="ruff check --select F .",
            toolchains=[str(ruff_directory)],
        )
        move_command = f"{FIX_COMMAND}; mv old new; sed -i '1i # Moved.' new/*.py"
        yield from measure_run(desk, "{findings:,} old lint findings move", move_command, "proved")
        yield from measure_run(desk, "{findings:,} new lint findings", f"{FIX_COMMAND}; cp -r old new", "failed")


def measure_attempts(sizes):
    with open_scripted_desk() as desk:
        desk.create_repository(CALCULATOR_FILES, check=CHECK_COMMAND)
        # The timestamp makes each candidate's tree distinct, so none reuses the Proof of another.
        command = f"{FIX_COMMAND}; date '+# %N' >>calculator.py"
        yield "`run --attempts {attempts}`", desk.time_run(command, "proved", "--attempts", sizes.attempts)
