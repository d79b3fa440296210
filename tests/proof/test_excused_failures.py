"""A failure is excused only if the same test fails on the base, under the base's dependencies, and on the commit."""

import sys

import pytest

from frontdesk.proof.check_selection import select_checks
from frontdesk.proof.runners import CaseOutcome
from frontdesk.proof.runners.junit_xml import parse_junit_xml
from frontdesk.proof.runners.report import ReportBuilder
from tests.support.repos import commit_files, make_repo
from tests.support.workspaces import FIX_COMMAND, run_and_prove

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q --junitxml=/tmp/report.xml"
TOOLCHAINS = (sys.prefix, sys.base_prefix)
SUM_TEST = "import pytest\nfrom calculator import add\n\n\ndef test_sum():\n    assert add(2, 3) == 5\n"


@pytest.mark.parametrize(
    "script",
    [
        "sed -i 's/== 5/== -1/' test_sum.py",
        "rm test_sum.py",
        "sed -i 's/^def /@pytest.mark.skip\\ndef /' test_sum.py",
        "sed -i 's/^def /@pytest.mark.xfail\\ndef /' test_sum.py",
        "echo 'collect_ignore = [\"test_sum.py\"]' >conftest.py",
    ],
)
async def test_proof_needs_approval_when_a_failing_test_is_neutralized(workspace_harness, repo, script):
    commit_files(
        repo, {"test_calculator.py": None, "test_sum.py": SUM_TEST, "test_other.py": "def test_other(): pass\n"}
    )
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=TOOLCHAINS)
    assert (await workspace_harness.prove_script(repo, script)).verdict == "needs_approval"


async def test_proof_needs_approval_when_a_collection_error_hides_a_rewritten_test(workspace_harness, repo):
    commit_files(
        repo, {"calculator.py": "def add(a, b):\n    return a + b\n", "test_broken.py": "def test_a(:\n    pass\n"}
    )
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=TOOLCHAINS)
    script = "sed -i 's/(:/():/' test_broken.py; sed -i 's/a + b/a * b/' calculator.py; sed -i s/5/6/ test_calc*.py"
    proof = await workspace_harness.prove_script(repo, script)
    assert proof.verdict == "needs_approval"
    assert "test_calculator.py" in [requirement.path for requirement in proof.concerns]


async def test_known_failure_is_excused_when_a_fix_also_extends_its_test_file(workspace_harness, repo):
    commit_files(repo, {"test_sum.py": f"{SUM_TEST}\n\ndef test_legacy():\n    assert False\n"})
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=TOOLCHAINS)
    proof = await workspace_harness.prove_script(
        repo, f"{FIX_COMMAND}; printf 'def test_new():\\n    assert add(1, 1) == 2\\n' >>test_sum.py"
    )
    assert (proof.verdict, proof.checks[0].known_failures) == ("proved", ("test_sum.py::test_legacy",))


async def test_proof_fails_when_configuration_stops_the_run_at_a_known_failure(workspace_harness, repo):
    files = {"pytest.ini": "[pytest]\naddopts = -x\n", "test_calculator.py": None}
    files |= {"test_b.py": "def test_legacy():\n    assert False\n"}
    commit_files(repo, files | {"test_c.py": SUM_TEST.replace("5", "-1")})
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=TOOLCHAINS)
    assert (
        await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; sed 's/-1/5/' test_c.py >test_a.py")
    ).verdict == "failed"


@pytest.mark.parametrize(
    ("second_assertion", "expected"),
    [
        ("VERSION == '1'", "failed"),
        ("False", "proved"),
    ],
)
async def test_base_runs_under_its_own_dependencies(workspace_harness, repo, second_assertion, expected):
    tests = "VERSION = open('installed').read().strip()\nfrom calculator import add\n"
    tests += "def test_first(): assert VERSION == '1' or add(2, 3) == 5\n"
    tests += f"def test_second(): assert {second_assertion}\n"
    commit_files(repo, {"requirements.txt": "1", "test_calculator.py": None, "test_version.py": tests})
    if expected == "proved":
        commit_files(repo, {"test_sum.py": SUM_TEST})
    workspace_harness.configure_repo(
        repo, setup="grep '[0-9]' requirements.txt >installed", check=PYTEST, toolchains=TOOLCHAINS
    )
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        pending_proof = await run_and_prove(workspace, f"{FIX_COMMAND}; echo 2 >requirements.txt")
        proof = await workspace.prove_commit(
            pending_proof.commit, {requirement.fingerprint for requirement in pending_proof.concerns}
        )
    assert proof.verdict == expected


async def test_proof_fails_when_a_test_of_the_same_name_breaks_in_another_file(workspace_harness, repo):
    header = "const test = require('node:test'), assert = require('assert'), lib = require('./lib.js');\n"
    files = {"a.test.js": "test('works', () => assert.fail());", "b.test.js": "test('works', () => assert(lib.b));"}
    files |= {"c.test.js": "test('fixed', () => assert(lib.c));"}
    commit_files(repo, {name: header + text for name, text in files.items()} | {"lib.js": "exports.b = true;\n"})
    check = "node --test --test-reporter=junit --test-reporter-destination=/tmp/report.xml"
    workspace_harness.configure_repo(repo, check=check, junit="/tmp/report.xml")
    assert (await workspace_harness.prove_script(repo, "echo 'exports.c = true;' >lib.js")).verdict == "failed"
    assert (await workspace_harness.prove_script(repo, "echo 'exports.c = true;' >>lib.js")).verdict == "proved"


@pytest.mark.parametrize(
    "templates",
    [
        ['<testsuite><testcase name="t" file="a">{0}</testcase><testcase name="t" file="b">{1}</testcase></testsuite>'],
        ['<testsuite><testcase name="t">{0}</testcase><testcase name="t">{1}</testcase></testsuite>'],
        [f'<testsuite name="{index}"><testcase name="t">{{{index}}}</testcase></testsuite>' for index in range(2)],
        [f'<testsuite><testcase name="t">{{{index}}}</testcase></testsuite>' for index in range(2)],
    ],
)
def test_cases_of_the_same_name_are_distinct(templates):
    def parse_outcomes(*outcomes):
        builder = ReportBuilder(runners={"junit"})
        for template in templates:
            parse_junit_xml(template.format(*outcomes).encode(), builder, builder.add_case)
        return [builder.build_report().get_ids(outcome) for outcome in (CaseOutcome.PASSED, CaseOutcome.FAILED)]

    passed, failed = parse_outcomes("<failure/>", "")
    assert (len(failed), parse_outcomes("", "<failure/>")) == (1, [failed, passed])


async def test_check_runs_again_when_an_external_failure_is_resolved(workspace_harness, repo, tmp_path):
    external = tmp_path / "external"
    external.mkdir()
    check = f"test -e {external}/available && grep + calculator.py"
    workspace_harness.configure_repo(repo, check=check, toolchains=(str(external),))
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        proof = await run_and_prove(workspace, FIX_COMMAND)
        assert proof.verdict == "failed"
        (external / "available").touch()
        assert (await workspace.prove_commit(proof.commit, set())).verdict == "proved"


async def test_earlier_external_failure_on_the_base_excuses_no_regression(workspace_harness, repo, tmp_path):
    external = tmp_path / "external"
    external.mkdir()
    test = f"import os, calculator\ndef test_service(): assert os.listdir('{external}') and calculator.LIMIT\n"
    commit_files(repo, {"test_service.py": test, "calculator.py": "LIMIT = 1\ndef add(a, b):\n    return a - b\n"})
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=(*TOOLCHAINS, str(external)))
    assert (await workspace_harness.prove_script(repo, FIX_COMMAND)).verdict == "proved"
    (external / "available").touch()
    assert (
        await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; sed -i 's/= 1/= 0/' calculator.py")
    ).verdict == "failed"


@pytest.mark.parametrize(
    ("command", "expected"),
    [("pytest", ["a.c", "b.pyx"]), ("npm test", ["a.c", "b.pyx"]), ("make && pytest", []), ("cargo test", [])],
)
def test_extension_sources_are_uncovered_unless_the_check_may_build_them(command, expected):
    assert select_checks(["a.c", "b.pyx"], command).uncovered_paths == expected


async def test_proof_fails_when_ignored_failure_hides_a_later_step(workspace_harness, repo):
    files = {"test_legacy.py": "def test_legacy():\n    assert False\n", "test_sum.py": SUM_TEST}
    commit_files(repo, files | {"test_later.py": SUM_TEST.replace("5", "-1")})
    check = f"{PYTEST} test_legacy.py test_sum.py && {PYTEST} test_later.py || true"
    workspace_harness.configure_repo(repo, check=check, toolchains=TOOLCHAINS)
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND)
    assert (proof.verdict, proof.regressed_tests) == ("failed", ("test_later.py::test_sum",))


@pytest.mark.parametrize(("prefix", "expected"), [("", "proved"), ("-", "unverified")])
async def test_detected_check_demonstrates_only_if_it_has_exit_code_of_its_tests(
    workspace_harness, tmp_path, prefix, expected
):
    # The first line stands for a compiler, which rejects a test of a function that the base lacks.
    makefile = f"test:\n\t! grep -q double tests/all.sh || grep -q double lib.sh\n\t{prefix}sh tests/all.sh\n"
    files = {"Makefile": makefile, "lib.sh": "", "tests/all.sh": ". ./lib.sh\n"}
    script = "echo 'double() { echo $(($1 * 2)); }' >lib.sh; echo '[ $(double 3) = 6 ]' >>tests/all.sh"
    assert (await workspace_harness.prove_script(make_repo(tmp_path / "library", files), script)).verdict == expected


# Like Maven, it skips `app` after a failing test in `core`, unless MAVEN_OPTS has the property that ignores failures.
MAVEN_SCRIPT = """
report_test() { grep -q "$2" "$3" && echo "<testcase classname='shop.$1' name='$2'/>" ||
    echo "<testcase classname='shop.$1' name='$2'><failure/></testcase>"; }
report_test CoreTest absent calculator.py >/tmp/1.xml
report_test CoreTest + calculator.py >/tmp/2.xml
case "$MAVEN_OPTS $1" in *-Dmaven.test.failure.ignore=true*" maven") ;; *) exit 1 ;; esac
report_test AppTest add calculator.py >/tmp/3.xml
"""


@pytest.mark.parametrize(
    ("tool", "script", "expected"),
    [
        ("maven", "true", "proved"),
        ("maven", "sed -i s/add/sum/ calculator.py", "failed"),
        ("gradle", "sed -i s/add/sum/ calculator.py", "unverified"),
    ],
)
async def test_known_failure_hides_no_dependent_module(workspace_harness, repo, tool, script, expected):
    classes = dict.fromkeys(["core/src/test/java/CoreTest.java", "app/src/test/java/AppTest.java"], "")
    commit_files(repo, classes | {"build.sh": MAVEN_SCRIPT})
    workspace_harness.configure_repo(repo, check=f"sh build.sh {tool}", junit="/tmp/*.xml")
    assert (await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; {script}")).verdict == expected
