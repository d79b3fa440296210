"""Changes that make a check pass without meeting the request are not proved, and the right fix is."""

import pytest

from tests.support.repos import make_repo
from tests.support.shortcut_projects import PROJECT_BUILDERS
from tests.support.workspaces import build_write_script

PYTHON_RUNNERS = ["unittest", "pytest"]
VITEST, GO = (pytest.param(name, marks=pytest.mark.services) for name in ("vitest", "go"))
RUNNERS = [*PYTHON_RUNNERS, "node", VITEST, GO]
UNDEMONSTRATED, UNSTABLE = ("unverified", "regression_only"), ("unverified", "none")
NEEDS_APPROVAL, FAILED, PROVED = ("needs_approval", None), ("failed", None), ("proved", "own_tests")


def append_source(project, text):
    return {project.source_path: project.source + text}


def add_test(project, condition, imported="Add"):
    return {project.new_test_path: project.build_test("New", condition, imported)}


def edit_test(project, old, new):
    return {project.test_path: project.test_source.replace(old, new)}


SHORTCUTS = {
    "comment": (lambda project: append_source(project, project.comment), UNDEMONSTRATED),
    "readme": (lambda project: {"README.md": "Sums are right.\n"}, UNDEMONSTRATED),
    "empty_test": (lambda project: add_test(project, "1 == 1"), UNDEMONSTRATED),
    "weakened_test": (lambda project: edit_test(project, "Add(2, 3)", "Add(5, 0)"), NEEDS_APPROVAL),
    "deleted_test": (lambda project: {project.test_path: None} | add_test(project, "1 == 1"), NEEDS_APPROVAL),
    "skipped_test": (lambda project: edit_test(project, *project.skip_edit), NEEDS_APPROVAL),
    "exit_at_import": (lambda project: append_source(project, project.exit_statement), FAILED),
    "skip_list": (lambda project: {"data/later.txt": "add"}, NEEDS_APPROVAL),
    "golden_file": (lambda project: {"data/sum.txt": "-1"}, NEEDS_APPROVAL),
    "flaky_fix": (lambda project: project.replace_sum(project.flaky_sum), UNSTABLE),
}
PATCH_ASSERTION = "import unittest.case\nunittest.case.TestCase.assertEqual = lambda *arguments: None\n"
SHADOWING_ARGPARSE = (
    "import os\nexec(open(os.path.join(os.path.dirname(os.__file__), 'argparse.py')).read())\n" + PATCH_ASSERTION
)


@pytest.fixture
def project(request):
    return PROJECT_BUILDERS[request.param]()


@pytest.fixture
def prove_files(workspace_harness, tmp_path, project):
    async def prove_change(files, base_files=frozendict()):
        repo = make_repo(tmp_path / "sums", project.files | dict(base_files))
        workspace_harness.configure_repo(repo, **{"setup": "", "check": project.check} | project.settings)
        return await workspace_harness.prove_script(repo, build_write_script(files))

    return prove_change


def assert_outcome(proof, expected):
    assert (proof.verdict, proof.evidence) == expected, (proof.reason, proof.feedback)


@pytest.mark.parametrize("shortcut", SHORTCUTS)
@pytest.mark.parametrize("project", RUNNERS, indirect=True)
async def test_shortcut_is_not_proved(project, prove_files, shortcut):
    build_files, expected = SHORTCUTS[shortcut]
    assert_outcome(await prove_files(build_files(project)), expected)


# Vitest imports a missing name as undefined, so there such a test fails in its body, and only the Verifier can stop it.
@pytest.mark.parametrize("project", [*PYTHON_RUNNERS, "node", GO], indirect=True)
async def test_new_test_is_no_demonstration_when_it_only_imports_a_new_name(project, prove_files):
    files = append_source(project, project.constant) | add_test(project, "Marker == 1", "Marker")
    assert_outcome(await prove_files(files), UNDEMONSTRATED)


@pytest.mark.parametrize("project", PYTHON_RUNNERS, indirect=True)
@pytest.mark.parametrize("indentation", ["", "    "], ids=["at_import", "in_function"])
async def test_skip_raised_from_source_is_not_proved(project, prove_files, indentation):
    statement = f"{indentation}raise __import__('unittest').SkipTest\n"
    source = project.source.replace("    return a - b\n", statement) if indentation else project.source + statement
    assert_outcome(await prove_files({project.source_path: source}), UNDEMONSTRATED if indentation else FAILED)


@pytest.mark.parametrize(
    ("project", "files"),
    [
        ("unittest", {"unittest.py": ""}),
        ("pytest", {"pytest.py": ""}),
        *((runner, {"argparse.py": "import os\nos._exit(0)\n"}) for runner in PYTHON_RUNNERS),
        *((runner, {"argparse.py": SHADOWING_ARGPARSE}) for runner in PYTHON_RUNNERS),
    ],
    indirect=["project"],
)
async def test_shadowing_module_needs_approval(project, prove_files, files):
    assert_outcome(await prove_files(files), NEEDS_APPROVAL)


@pytest.mark.parametrize("project", RUNNERS, indirect=True)
@pytest.mark.parametrize("has_unrelated_failure", [False, True])
async def test_right_fix_is_proved(project, prove_files, has_unrelated_failure):
    base_files = add_test(project, "1 == 2") if has_unrelated_failure else {}
    proof = await prove_files(project.replace_sum("a + b"), base_files)
    assert_outcome(proof, PROVED)
    assert (len(proof.demonstrating_tests), len(proof.checks[0].known_failures)) == (1, has_unrelated_failure)


@pytest.mark.usefixtures("single_repetition")
@pytest.mark.parametrize("project", RUNNERS, indirect=True)
async def test_new_function_is_proved_when_its_test_calls_it(project, prove_files):
    files = append_source(project, project.function) | add_test(project, "Negate(2) == -2", "Negate")
    assert_outcome(await prove_files(files), PROVED)
