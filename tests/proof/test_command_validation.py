"""Which proposed commands the program accepts."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.setup_proposals import format_settings_file
from frontdesk.git.mirror import Mirror
from frontdesk.proof.base_settings import load_base_configuration
from frontdesk.proof.environment.mutation import invert_comparisons
from frontdesk.workspace.remembered_commands import RememberedCommands
from frontdesk.workspace.repository_setup import RepositorySetup
from tests.support.repos import CHECK_COMMAND, make_repo

TEST = (
    "import unittest\nfrom parity import is_even\nclass T(unittest.TestCase):\n    def test(self): assert is_even({})\n"
)
FILES = {
    "parity.py": "def is_even(number):\n    return number % 2 == 0\n",
    **{f"test_{number}.py": TEST.format(number) for number in (2, 4, 6)},
}
FAKE_REPORT = """echo '<testsuite><testcase classname="a" name="b"/></testsuite>' >r.xml"""


@pytest.fixture
def validate(workspace_harness, tmp_path):
    async def validate(settings, extra_files=frozendict()):
        url = str(make_repo(tmp_path / "parity", FILES | dict(extra_files)))
        mirror = Mirror(workspace_harness.home, url)
        commit = (await mirror.fetch(["HEAD"]))["HEAD"]
        remembered = RememberedCommands(await load_base_configuration(mirror, commit, RepoSettings(url=url)))
        repository = RepositorySetup(workspace_harness.runtime, mirror, remembered, commit)
        return await repository.validate_proposal({"setup": "", "lint": ""} | settings)

    return validate


async def test_proposal_is_accepted_when_most_tests_pass(validate):
    settings = {"check": CHECK_COMMAND, "lint": "python3 -m py_compile parity.py"}
    assessment = await validate(settings, {"test_7.py": TEST.format(7)})
    assert (assessment.problem, assessment.passed_count) == ("", 3)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"check": "true"}, "tests nothing"),
        ({"check": "python3 -m compileall -q ."}, "tests nothing"),
        ({"check": f"python3 -c 'import parity' && {FAKE_REPORT}", "junit": "r.xml"}, "tests nothing"),
        ({"setup": "sha256sum parity.py >sums", "check": "sha256sum -c sums"}, "tests no behavior"),
        ({"check": f"{CHECK_COMMAND} -p 'none*'; true"}, "runs no test"),
        ({"check": f"{CHECK_COMMAND} || true"}, "exits with 0"),
        ({"check": "python3 -m unittest test_2"}, "most test files"),
        ({"setup": "cp parity.py ~", "check": f"cp ~/parity.py . && {CHECK_COMMAND}"}, "do not use the checkout"),
        ({"check": CHECK_COMMAND, "lint": "true"}, "The lint `true` gives the same result"),
        ({"check": CHECK_COMMAND, "lint": "no-such-linter"}, "`no-such-linter` cannot run"),
        ({"check": CHECK_COMMAND, "services": [{"command": "exit 4"}]}, "exit code 4"),
    ],
)
async def test_proposal_is_rejected_when_it_cannot_verify_a_change(validate, settings, expected):
    assert expected in (await validate(settings)).problem


@pytest.mark.parametrize(("exit_code", "is_rejected"), [(0, True), (1, False)])
async def test_check_that_crashes_on_mutant_is_rejected_only_when_it_ignores_failures(validate, exit_code, is_rejected):
    files = {
        "lib.sh": '[ 1 -eq 1 ] || kill -SEGV $$\nis_zero() { [ "$1" -eq 0 ]; }\n',
        "tests/all.sh": f". ./lib.sh\nis_zero 0 || {{ echo 'Tests failed: 1'; exit {exit_code}; }}\n",
    }
    problem = (await validate({"check": "sh tests/all.sh"}, files)).problem
    assert problem == "`sh tests/all.sh` exits with 0 when its tests fail. Only a crash makes it fail." * is_rejected


async def test_proposal_is_rejected_when_half_of_tests_fail(validate):
    failing_tests = {f"test_{number}.py": TEST.format(number) for number in (1, 3, 5)}
    problem = (await validate({"check": CHECK_COMMAND}, failing_tests)).problem
    assert "fails too many tests on the base: 3 of 6 tests pass" in problem


def test_comparison_is_kept_when_it_continues_a_preprocessor_directive():
    directive = b"#if MAJOR != 1\\\r\n|| MINOR != 5\r\n"
    assert invert_comparisons(directive + b"a == b") == directive + b"a != b"


@given(st.lists(st.sampled_from([b"a", b" ", b"\n", b" == ", b" !== ", b" -eq ", b" <= ", b" => "])).map(b"x".join))
def test_inverting_comparisons_twice_restores_the_source(content):
    assert invert_comparisons(invert_comparisons(content)) == content


@given(st.text(st.characters(codec="utf-8")))
def test_settings_file_preserves_any_command(command):
    settings = {"setup": command, "check": "a", "services": [{"command": command, "ready": "b"}]}
    assert tomllib.loads(format_settings_file(settings)) == settings
