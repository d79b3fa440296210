"""Lint in a Proof, with the real ruff."""

import shutil

import pytest
from ruff import find_ruff_bin

from frontdesk.core.evidence_text import format_evidence_summary, list_evidence_items
from tests.support.repos import commit_files
from tests.support.workspaces import FIX_COMMAND, run_and_prove, run_shell

LEGACY_FILES = {"legacy.py": "import os\nx  = 1\n", "pyproject.toml": '[tool.ruff.lint]\nselect = ["F"]\n'}


@pytest.fixture(scope="module")
def ruff_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ruff")
    shutil.copy(find_ruff_bin(), directory)
    return directory


@pytest.fixture
def open_linted_workspace(workspace_harness, repo, ruff_directory):
    async def open_workspace(lint, check=""):
        commit_files(repo, LEGACY_FILES)
        workspace_harness.configure_repo(repo, setup="", check=check, lint=lint, toolchains=(str(ruff_directory),))
        return workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo))

    return open_workspace


def list_new_locations(proof):
    return [(finding.path, finding.line) for run in proof.lint.runs for finding in run.new_findings]


async def test_commit_is_proved_when_old_finding_only_moves(open_linted_workspace):
    async with await open_linted_workspace("ruff check .", check="grep 'a + b' calculator.py") as workspace:
        proof = await run_and_prove(workspace, f"{FIX_COMMAND}; git mv legacy.py old.py; sed -i '1i # Old.' old.py")
    assert (proof.verdict, proof.lint.runs[0].status, proof.lint.runs[0].known_finding_count) == ("proved", "passed", 1)


async def test_new_finding_fails_proof_when_earlier_commands_fail_on_base(open_linted_workspace):
    async with await open_linted_workspace(
        "no-linter && ruff check legacy.py && ruff check calculator.py"
    ) as workspace:
        proof = await run_and_prove(workspace, "sed -i '1i import sys' calculator.py")
    assert (proof.verdict, list_new_locations(proof)) == ("failed", [("calculator.py", 1)])
    assert "calculator.py:1: F401" in proof.feedback
    assert any("calculator.py:1: F401" in item.text for item in list_evidence_items(proof))


async def test_new_finding_fails_proof_when_make_recipe_fails_earlier_on_base(open_linted_workspace, repo):
    recipe = "@mkdir -p empty && cd empty && ruff check ../legacy.py && \\\n\t  cd .. && ruff check calculator.py"
    commit_files(repo, {"Makefile": f"lint:\n\t$(MAKE) inner\ninner:\n\t{recipe}\n"})
    async with await open_linted_workspace("make lint") as workspace:
        proof = await run_and_prove(workspace, "sed -i '1i import sys' calculator.py")
    assert (list_new_locations(proof), proof.lint.runs[0].incomplete_steps) == ([("calculator.py", 1)], ())


async def test_make_is_reported_as_incomplete_when_it_includes_other_recipes(open_linted_workspace, repo):
    commit_files(repo, {"Makefile": "include lint.mk\n", "lint.mk": "lint:\n\truff check legacy.py && ruff check .\n"})
    async with await open_linted_workspace("make lint") as workspace:
        proof = await run_and_prove(workspace, FIX_COMMAND)
    assert proof.lint.runs[0].incomplete_steps == ("make lint",)


async def test_linter_is_reported_when_it_cannot_run(open_linted_workspace):
    async with await open_linted_workspace("no-linter .") as workspace:
        proof = await run_and_prove(workspace, FIX_COMMAND)
    assert proof.lint.runs[0].status == "cannot_run" and "not found" in proof.lint.runs[0].errors[0]
    assert "Lint: cannot run" in format_evidence_summary(proof)


async def test_proof_fails_when_commit_breaks_linter(open_linted_workspace):
    async with await open_linted_workspace("ruff check .") as workspace:
        proof = await run_and_prove(workspace, "echo 'unknown = 1' >> pyproject.toml")
    assert proof.verdict == "failed" and "fails, unlike on the base" in proof.feedback


@pytest.mark.parametrize("lint", ["ruff format legacy.py", "ruff format --check legacy.py"])
async def test_rewritten_line_is_finding_and_commit_is_unchanged(open_linted_workspace, lint):
    async with await open_linted_workspace(lint) as workspace:
        proof = await run_and_prove(workspace, "echo 'y  = 2' >> legacy.py")
        assert (await run_shell(workspace, f"git show {proof.commit}:legacy.py; cat legacy.py")).count("y  = 2") == 2
    assert list_new_locations(proof) == [("legacy.py", 3)]


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("echo 'ignore = [\"F401\"]' >> pyproject.toml", "pyproject.toml"),
        ("echo 'exclude = [\"*\"]' > ruff.toml", "ruff.toml"),
    ],
)
async def test_configuration_change_needs_approval_when_it_hides_new_finding(open_linted_workspace, script, path):
    async with await open_linted_workspace("ruff check .") as workspace:
        harmless_proof = await run_and_prove(workspace, script)
        assert (harmless_proof.concerns, harmless_proof.lint.changed_configuration) == ((), (path,))
        proof = await run_and_prove(workspace, "sed -i '1i import sys' calculator.py")
        assert (proof.verdict, [(item.kind, item.path) for item in proof.concerns]) == (
            "needs_approval",
            [("lint_configuration", path)],
        )
        assert (await run_and_prove(workspace, "true", proof.concerns)).verdict == "unverified"


async def test_base_is_linted_once_for_several_commits(open_linted_workspace, workspace_harness):
    async with await open_linted_workspace("ruff check .") as workspace:
        for name in "ab":
            await run_and_prove(workspace, f"touch {name}.py")
    assert workspace_harness.runtime.sandboxes.check_run_count == 3
