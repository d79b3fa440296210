"""The test guard: weakened tests need approval, and added tests do not."""

import json
import shutil
import sys

import pytest

from tests.support.repos import commit_files, make_repo
from tests.support.workspaces import FIX_COMMAND, run_and_prove

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -p no:cacheprovider"
ADD_TEST_COMMAND = (
    "printf '\\n    def test_zero(self):\\n        self.assertEqual(add(0, 0), 0)\\n' >>test_calculator.py"
)
CHANGE_EXPECTATION_COMMAND = "sed -i 's/a - b/a * b/' calculator.py; sed -i 's/, 5)/, 6)/' test_calculator.py"


@pytest.mark.parametrize(
    "script",
    [
        "sed -i 's/, 5)/, -1)/' test_calculator.py",
        "rm test_calculator.py",
        "echo 'import calculator; calculator.add = lambda a, b: 5' >test_a.py",
        "git mv test_calculator.py calculator_checks.py",
        "sed -i 's/^    def test_add/    @unittest.skip(\"later\")\\n&/' test_calculator.py",
        "printf '\\n    def test_add(self):\\n        pass\\n' >>test_calculator.py",
        "sed -i 's/^        self.assertEqual/        return\\n&/' test_calculator.py",
        "printf '\\ndef test_more(): pass\\ndel AddTest\\n' >>test_calculator.py",
        "touch unittest.py",
    ],
)
async def test_proof_needs_approval_when_test_is_weakened_deleted_or_bypassed(workspace_harness, repo, script):
    proof = await workspace_harness.prove_script(repo, script, check="python3 -m unittest discover -q || test $? = 5")
    assert proof.verdict == "needs_approval"
    assert {requirement.kind for requirement in proof.concerns} == {"test_change"}


@pytest.mark.parametrize(
    "script",
    [
        "printf 'def pytest_sessionfinish(session):\\n    session.exitstatus = 0\\n' >conftest.py",
        "printf '[tool.pytest.ini_options]\\naddopts = \"--co\"\\n' >>pyproject.toml",
        "printf '[tool:pytest]\\naddopts = --co\\n' >setup.cfg",
        "printf '[pytest]\\naddopts = --co\\n' >pytest.ini",
    ],
)
async def test_proof_needs_approval_when_added_configuration_hides_failure(workspace_harness, repo, script):
    commit_files(repo, {"pyproject.toml": "[tool.black]\nline-length = 99\n"})
    workspace_harness.configure_repo(repo, check=PYTEST, toolchains=(sys.prefix, sys.base_prefix))
    assert (await workspace_harness.prove_script(repo, script)).verdict == "needs_approval"


async def test_proof_needs_approval_when_check_script_is_changed(workspace_harness, repo):
    commit_files(repo, {"scripts/check.sh": "python3 -m unittest discover -q\n"})
    assert (
        await workspace_harness.prove_script(repo, "echo true >scripts/check.sh", check="sh scripts/check.sh")
    ).verdict == "needs_approval"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_proof_needs_approval_when_npm_test_script_is_changed(workspace_harness, tmp_path):
    manifest = json.dumps({"scripts": {"test": "node sum.test.js"}})
    files = {"package.json": manifest, "sum.js": "exports.n = 1", "sum.test.js": "process.exit(require('./sum').n - 2)"}
    proof = await workspace_harness.prove_script(
        make_repo(tmp_path / "node", files), "sed -i 's/node sum.test.js/true/' package.json"
    )
    assert proof.verdict == "needs_approval"
    assert proof.concerns[0].detail == '-scripts.test = "node sum.test.js"\n+scripts.test = "true"'


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_proof_needs_approval_when_subproject_test_runner_is_changed(workspace_harness, tmp_path):
    manifest = json.dumps({"scripts": {"test": "node verify.js"}})
    repo = make_repo(tmp_path / "node", {"web/package.json": manifest, "web/verify.js": "process.exit(1)"})
    proof = await workspace_harness.prove_script(repo, "echo > web/verify.js", check="cd web && npm test")
    assert (proof.verdict, proof.concerns[0].path) == ("needs_approval", "web/verify.js")


DOCTEST_SOURCE = 'def add(a, b):\n    """\n    >>> add(2, 3)\n    5\n    """\n    return a - b\n'
DOCTEST_CHECK = "python3 -m doctest calculator.py"


async def test_weakened_doctest_needs_approval(workspace_harness, repo):
    commit_files(repo, {"calculator.py": DOCTEST_SOURCE})
    proof = await workspace_harness.prove_script(repo, "sed -i 's/^    5/    -1/' calculator.py", check=DOCTEST_CHECK)
    assert proof.verdict == "needs_approval"


async def test_extended_doctest_needs_no_approval(workspace_harness, repo):
    commit_files(repo, {"calculator.py": DOCTEST_SOURCE})
    fix_script = f"{FIX_COMMAND}; sed -i 's/^    5/&\\n    >>> add(1, 1)\\n    2/' calculator.py"
    proof = await workspace_harness.prove_script(repo, fix_script, check=DOCTEST_CHECK)
    assert (proof.verdict, proof.reproduction) == ("proved", "reproduced")


async def test_changed_tests_exclude_prose_around_doctest(workspace_harness, repo):
    commit_files(repo, {"calculator.py": '"""Sums.\n\n>>> 1\n1\n"""\ndef add(a, b):\n    return a - b\n'})
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; sed -i s/Sums/Addition/ calculator.py")
    assert (proof.verdict, proof.changed_tests) == ("proved", ())


async def test_tests_added_to_an_existing_file_need_no_approval(workspace_harness, repo):
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; {ADD_TEST_COMMAND}")
    assert (proof.verdict, proof.changed_tests) == ("proved", ())


async def test_edited_test_needs_no_approval_when_original_still_passes(workspace_harness, repo):
    proof = await workspace_harness.prove_script(
        repo, f"{FIX_COMMAND}; sed -i 's/add(2, 3)/add(3, 2)/' test_calculator.py"
    )
    assert (proof.verdict, proof.changed_tests) == ("proved", ("test_calculator.py",))


async def test_approval_applies_to_same_hunks_in_later_commits(workspace_harness, repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        (requirement,) = approved = (await run_and_prove(workspace, CHANGE_EXPECTATION_COMMAND)).concerns
        assert requirement.detail == "-        self.assertEqual(add(2, 3), 5)\n+        self.assertEqual(add(2, 3), 6)"
        assert (await run_and_prove(workspace, "true", approved)).verdict == "proved"
        later_script = f"sed -i '1i # Multiplies.' test_calculator.py calculator.py; {ADD_TEST_COMMAND}"
        assert (await run_and_prove(workspace, later_script, approved)).verdict == "proved"
        changed_proof = await run_and_prove(
            workspace, "sed -i 's/a \\* b/a * b * b/' calculator.py; sed -i 's/, 6)/, 18)/' test_*", approved
        )
        assert changed_proof.verdict == "needs_approval"


RUST = """\
/// ```
/// assert_eq!(sums::add(1, 1), 2);
/// ```
pub fn add(a: i32, b: i32) -> i32 {
    a - b
}
#[cfg(test)]
mod tests {
    #[test]
    fn adds() {
        assert_eq!(super::add(2, 3), 5, "}}");
    }
}
"""


@pytest.mark.services
async def test_rust_inline_tests_are_guarded_despite_cached_build(workspace_harness, tmp_path):
    manifest = '[package]\nname = "sums"\nversion = "0.1.0"\nedition = "2021"\n'
    repo = make_repo(tmp_path / "sums", {"Cargo.toml": manifest, "src/lib.rs": RUST})
    weakened = await workspace_harness.prove_script(repo, "sed -i 's/, 5,/, -1,/; s/, 2);/, 0);/' src/lib.rs")
    assert (weakened.verdict, len(weakened.concerns)) == ("needs_approval", 2), weakened.feedback
    test = "#[test]\\nfn one() { assert_eq!(super::add(0, 1), 1); }"
    added = f"sed -i 's/a - b/a + b/; s/^mod tests {{/&\\n{test}/' src/lib.rs"
    fixed = await workspace_harness.prove_script(repo, added)
    assert (fixed.verdict, fixed.reproduction, len(fixed.changes)) == ("proved", "reproduced", 1)
    assert (await workspace_harness.prove_script(repo, "sed -i 's/a - b/a +/' src/lib.rs")).verdict == "failed"


async def test_new_test_file_needs_no_approval(workspace_harness, repo):
    proof = await workspace_harness.prove_script(
        repo, f"{FIX_COMMAND}; sed 's/test_add/test_none/; s/2, 3), 5/0, 0), 0/' test_c* >test_none.py"
    )
    assert proof.verdict == "proved"
