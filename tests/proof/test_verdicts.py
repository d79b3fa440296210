"""The verdicts of Proofs, from real checkouts and sandboxes."""

import hashlib

import pytest

from tests.support.repos import CHECK_COMMAND, commit_files, make_repo
from tests.support.workspaces import FIX_COMMAND, run_and_prove, run_shell

ADD_TEST_COMMAND = (
    "printf '\\n    def test_zero(self):\\n        self.assertEqual(add(0, 1), 1)\\n' >>test_calculator.py"
)


async def test_fix_is_proved_by_detected_check(workspace_harness, repo):
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND)
    assert (proof.verdict, proof.reproduction) == ("proved", "no_new_test")
    assert workspace_harness.notices == [f"Check: `{CHECK_COMMAND}`."]
    (change,) = proof.changes
    content = b"def add(a, b):\n    return a + b\n"
    assert (change.path, change.change, change.added, change.removed) == ("calculator.py", "modified", 1, 1)
    assert (change.sha256, change.bytes) == (hashlib.sha256(content).hexdigest(), len(content))


async def test_proof_fails_when_diff_is_empty(workspace_harness, repo):
    proof = await workspace_harness.prove_script(repo, "true", check="true")
    assert (proof.verdict, proof.changes, proof.checks) == ("failed", (), ())


async def test_proof_fails_when_fix_is_in_ignored_file(workspace_harness, repo):
    commit_files(repo, {".gitignore": "local.py\n"})
    script = "printf 'def add(a, b):\\n    return a + b\\n' >local.py; "
    script += f"echo 'from local import add' >calculator.py; {CHECK_COMMAND}"
    proof = await workspace_harness.prove_script(repo, script)
    assert proof.verdict == "failed"
    assert "No module named 'local'" in proof.feedback


@pytest.mark.parametrize("script", ["touch notes.txt", "rm .gitignore", "git mv .gitignore calculator_rules"])
async def test_proof_fails_when_change_leaves_allowed_paths(workspace_harness, repo, script):
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; {script}", paths=("calculator*",))
    assert (proof.verdict, proof.checks) == ("failed", ())
    assert "allowed paths" in proof.reason


async def test_protected_path_needs_approval_of_its_exact_content(workspace_harness, repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        first = await run_and_prove(
            workspace, f"{FIX_COMMAND}; mkdir -p .github/workflows; echo a >.github/workflows/ci.yml"
        )
        assert (first.verdict, [requirement.kind for requirement in first.concerns]) == (
            "needs_approval",
            ["protected_path"],
        )
        assert (await run_and_prove(workspace, "true", first.concerns)).verdict == "proved"
        assert (
            await run_and_prove(workspace, "echo b >.github/workflows/ci.yml", first.concerns)
        ).verdict == "needs_approval"


async def test_check_setting_comes_from_base_branch(workspace_harness, repo):
    commit_files(repo, {".frontdesk.toml": f'check = "{CHECK_COMMAND}"\n'})
    proof = await workspace_harness.prove_script(repo, """echo 'check = "true"' >.frontdesk.toml""")
    assert (proof.verdict, proof.checks[0].command) == ("failed", CHECK_COMMAND)


async def test_proof_is_unverified_when_there_is_no_check(workspace_harness, tmp_path):
    proof = await workspace_harness.prove_script(make_repo(tmp_path / "notes", {"a.txt": "a"}), "echo b >a.txt")
    assert (proof.verdict, proof.checks) == ("unverified", ())
    assert "No check was detected" in workspace_harness.notices[0]


async def test_proof_is_unverified_when_check_runs_no_test(workspace_harness, tmp_path):
    repo = make_repo(tmp_path / "bare", {"a.py": ""})
    assert (
        await workspace_harness.prove_script(repo, "echo b=1 >a.py", check=f"{CHECK_COMMAND}; true")
    ).verdict == "unverified"


async def test_proof_is_unverified_when_language_is_uncovered(workspace_harness, repo):
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; echo 'let a' >app.ts")
    assert (proof.verdict, proof.uncovered, proof.checks[0].passed) == ("unverified", ("app.ts",), True)


async def test_only_checks_that_cover_the_change_run(workspace_harness, repo):
    workspace_harness.configure_repo(repo, check={"*.py": CHECK_COMMAND, "web/**": "false", "*.md": ""})
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; touch README.md")
    assert (proof.verdict, [check.command for check in proof.checks]) == ("proved", [CHECK_COMMAND])


async def test_ci_check_runs_nothing_and_needs_approval_for_changed_tests(workspace_harness, repo):
    workspace_harness.configure_repo(repo, check="ci")
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        proof = await run_and_prove(workspace, f"{FIX_COMMAND}; {ADD_TEST_COMMAND}")
        assert (proof.verdict, proof.awaits_ci, workspace_harness.runtime.sandboxes.check_run_count) == (
            "unverified",
            True,
            0,
        )
        assert (await run_and_prove(workspace, "sed -i 's/, 5)/, 6)/' test_calculator.py")).verdict == "needs_approval"


@pytest.mark.parametrize(
    ("check", "missing"), [("no-such-runner -q", "no-such-runner"), ("python3 -m no_such_runner", "no_such_runner")]
)
async def test_verdict_is_cannot_run_when_check_cannot_start_on_base(workspace_harness, repo, check, missing):
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND, check=check)
    assert proof.verdict == "cannot_run"
    assert f"{missing} is missing" in proof.reason


async def test_proof_fails_when_change_adds_missing_import(workspace_harness, repo):
    assert (
        await workspace_harness.prove_script(repo, "echo 'import no_such_module' >calculator.py")
    ).verdict == "failed"


async def test_verdict_is_cannot_run_when_check_also_times_out_on_base(workspace_harness, repo, defer_timeouts):
    defer_timeouts("begun")
    workspace_harness.configure_repo(repo, check="echo begun; sleep 60", check_timeout=1)
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND)
    assert (proof.verdict, workspace_harness.runtime.sandboxes.check_run_count) == (
        "cannot_run",
        2,
    )  # The commit, then the base.
    assert "did not finish" in proof.reason and "begun" in proof.feedback


async def test_proof_fails_when_change_makes_check_time_out(workspace_harness, repo, defer_timeouts):
    defer_timeouts("begun")
    workspace_harness.configure_repo(repo, check="if test -e slow; then echo begun; sleep 60; fi", check_timeout=1)
    proof = await workspace_harness.prove_script(repo, "touch slow")
    assert proof.verdict == "failed" and "does not finish" in proof.reason
    assert "On the base, it stays within that limit" in proof.feedback


async def test_output_that_imitates_a_test_run_proves_nothing(workspace_harness, repo):
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND, check="echo 'test result: ok. 2 passed'")
    assert (proof.verdict, proof.evidence) == ("unverified", "none")


@pytest.mark.parametrize("encoding", ["GBK", "no-such"])
async def test_verdict_follows_exit_code_when_report_encoding_is_unusable(workspace_harness, repo, encoding):
    check = f'''echo '<?xml version="1.0" encoding="{encoding}"?><testsuite/>' >report.xml; grep + calculator.py'''
    workspace_harness.configure_repo(repo, check=check, junit="report.xml")
    assert (await workspace_harness.prove_script(repo, FIX_COMMAND)).verdict == "proved"


async def test_full_runs_are_reused_by_another_ticket(workspace_harness, repo):
    assert [(await workspace_harness.prove_script(repo, FIX_COMMAND)).verdict for _ in range(2)] == ["proved", "proved"]
    # Each Proof repeats the demonstrating test on both sides. Only the first runs the whole check.
    assert workspace_harness.runtime.sandboxes.check_run_count == 4 + 2


async def test_proof_is_flaky_when_check_passes_on_second_run(workspace_harness, repo, tmp_path):
    external = tmp_path / "external"
    external.mkdir()
    workspace_harness.configure_repo(repo, check=f"test -e {external}/fine", toolchains=(str(external),))
    sandboxes = workspace_harness.runtime.sandboxes
    original_open = sandboxes.open

    def open_and_fix_after_first_check(spec):
        if sandboxes.check_run_count >= 2:  # After the commit and the base.
            (external / "fine").touch()
        return original_open(spec)

    sandboxes.open = open_and_fix_after_first_check
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND)
    assert (proof.verdict, proof.is_flaky) == ("unverified", True)
    assert "flaky" in proof.reason


async def test_reproduction_is_reported_when_new_test_fails_on_base(workspace_harness, repo):
    assert (
        await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; {ADD_TEST_COMMAND}")
    ).reproduction == "reproduced"


async def test_reproduction_is_passes_on_base_when_new_test_passes_on_base(workspace_harness, repo):
    commit_files(repo, {"calculator.py": "def add(a, b):\n    return a + b\n"})
    assert (
        await workspace_harness.prove_script(repo, f"echo '# same' >>calculator.py; {ADD_TEST_COMMAND}")
    ).reproduction == "passes_on_base"


async def test_existing_failure_is_not_a_reproduction(workspace_harness, repo):
    passing_test = ADD_TEST_COMMAND.replace("add(0, 1)", "add(1, 0)")
    assert (await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; {passing_test}")).reproduction != "reproduced"


async def test_changed_manifest_gets_new_setup_when_approved(workspace_harness, repo):
    commit_files(repo, {"requirements.txt": "old\n"})
    workspace_harness.configure_repo(repo, setup="cat requirements.txt calc* >installed", check="grep new installed")
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        pending_proof = await run_and_prove(workspace, f"{FIX_COMMAND}; echo new >requirements.txt")
        assert (pending_proof.verdict, pending_proof.concerns[0].kind, pending_proof.checks) == (
            "needs_approval",
            "manifest",
            (),
        )
        assert pending_proof.concerns[0].detail.splitlines()[1:] == ["-old", "+new"]
        assert [change.path for change in pending_proof.changes] == ["calculator.py", "requirements.txt"]
        assert (
            await workspace.prove_commit(pending_proof.commit, {pending_proof.concerns[0].fingerprint})
        ).verdict == "proved"
        installed = await run_shell(workspace, "cat installed")
        assert "new" in installed and "a - b" in installed


async def test_setup_is_reused_by_second_ticket(workspace_harness, repo):
    workspace_harness.configure_repo(repo, setup="date +%N >installed")
    timestamps = set()
    for index in range(2):
        commit_files(repo, {"README.md": str(index)})
        async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
            timestamps.add(await run_shell(workspace, "cat installed"))
    assert len(timestamps) == 1


async def test_formatter_changes_only_files_that_ticket_changed(workspace_harness, repo):
    workspace_harness.configure_repo(repo, format="sed -i '1i # formatted' *.py")
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        await run_shell(workspace, FIX_COMMAND)
        await workspace.run_formatter()
        changes = await workspace.list_changes(await workspace.commit_changes("Fix"))
        assert [(change.path, change.added) for change in changes] == [("calculator.py", 2)]
