"""Lock file updates for approved manifests."""

import json
import subprocess

import pytest

from frontdesk.proof.lock_files import find_stale_lock_file, remove_frozen_lock_flags
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import run_frontdesk, run_frontdesk_json, write_settings
from tests.support.repos import commit_files, make_repo, run_git
from tests.support.workspaces import FIX_COMMAND, run_and_prove, run_shell

OLD_MANIFEST, NEW_MANIFEST = b'{"dependencies": {}}', b'{"dependencies": {"ms": "2"}}'


@pytest.mark.parametrize(
    ("new", "files", "changed", "stale"),
    [
        (NEW_MANIFEST, {"pnpm-lock.yaml"}, (), "pnpm-lock.yaml"),
        (NEW_MANIFEST, {"pnpm-lock.yaml", "web/yarn.lock"}, (), "web/yarn.lock"),
        (NEW_MANIFEST, {"pnpm-lock.yaml"}, {"pnpm-lock.yaml"}, None),
        (NEW_MANIFEST, {"uv.lock", "app/yarn.lock"}, (), None),
        (b'{"dependencies": {}, "main": "a.js"}', {"pnpm-lock.yaml"}, (), None),
    ],
)
def test_lock_file_is_stale_only_when_its_dependencies_changed(new, files, changed, stale):
    assert find_stale_lock_file("web/package.json", OLD_MANIFEST, new, files, changed) == stale


def test_frozen_lock_flags_are_removed_for_every_installer():
    strict = "uv sync -q --frozen && (cd a && npm ci) && pnpm install --frozen-lockfile && cargo fetch --locked"
    lenient = "uv sync -q && (cd a && npm install) && pnpm install --no-frozen-lockfile && cargo fetch --locked"
    assert remove_frozen_lock_flags(strict) == lenient


@pytest.fixture
def npm_repo(tmp_path):
    manifest = {"scripts": {"test": "node wait.js"}, "dependencies": {"bytes": "3"}}
    repo = make_repo(tmp_path / "waits", {"package.json": json.dumps(manifest), "wait.js": "require('ms')"})
    subprocess.run(["npm", "install", "--package-lock-only", "--silent", "--no-audit"], cwd=repo, check=True)
    commit_files(repo, {})
    return repo


async def approve_and_prove(workspace, pending_proof):
    """Approve the requirements of `pending_proof`, update lock files, and prove the resulting commit."""
    approved = {requirement.fingerprint for requirement in pending_proof.concerns}
    await workspace.update_lock_files(approved)
    return await workspace.prove_commit(await workspace.commit_changes("Change"), approved)


@pytest.mark.services
async def test_new_dependency_is_delivered_with_lock_file(workspace_harness, npm_repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(npm_repo)) as workspace:
        pending_proof = await run_and_prove(workspace, "npm pkg set dependencies.ms=2")
        assert pending_proof.verdict == "needs_approval"
        proof = await approve_and_prove(workspace, pending_proof)
        assert "node_modules/ms" in await run_shell(
            workspace, f"node wait.js; git show {proof.commit}:package-lock.json"
        )
    assert proof.verdict == "proved"


@pytest.fixture
def copy_lock_repo(workspace_harness, repo):
    """A repository whose setup locks by copying the manifest."""
    commit_files(repo, {"package.json": OLD_MANIFEST, "package-lock.json": OLD_MANIFEST})
    workspace_harness.configure_repo(repo, setup="cp package.json package-lock.json", check="grep ms package.json")
    return repo


def build_dependency_command(version):
    return f"echo '{json.dumps({'dependencies': {'ms': version}})}' > package.json"


async def test_lock_file_is_updated_without_separate_approval_when_manifest_is_approved(
    workspace_harness, copy_lock_repo
):
    async with workspace_harness.open_ticket_workspace(
        await workspace_harness.create_ticket(copy_lock_repo)
    ) as workspace:
        for version in "12":
            pending_proof = await run_and_prove(workspace, f"{FIX_COMMAND}; {build_dependency_command(version)}")
            assert [requirement.path for requirement in pending_proof.concerns] == ["package.json"]
            await workspace.update_lock_files({"something else"})
            assert version not in await run_shell(workspace, "cat package-lock.json")
            proof = await approve_and_prove(workspace, pending_proof)
            assert proof.verdict == "proved"
            assert version in await run_shell(workspace, f"git show {proof.commit}:package-lock.json")
        edited = await run_and_prove(workspace, "echo '{}' > package-lock.json", pending_proof.concerns)
        assert [requirement.path for requirement in edited.concerns] == ["package-lock.json"]
        await run_shell(
            workspace, "git checkout origin/HEAD package.json; git checkout " + f"{proof.commit} package-lock.json"
        )
        assert [change.path for change in (await approve_and_prove(workspace, pending_proof)).changes] == [
            "calculator.py"
        ]


async def test_lock_file_is_reported_and_unchanged_when_outside_allowed_paths(workspace_harness, copy_lock_repo):
    async with workspace_harness.open_ticket_workspace(
        await workspace_harness.create_ticket(copy_lock_repo, paths=("package.json",))
    ) as workspace:
        proof = await approve_and_prove(workspace, await run_and_prove(workspace, build_dependency_command("1")))
    assert proof.verdict == "unverified" and "not in package-lock.json" in proof.reason


def test_branch_contains_updated_lock_file_when_run_is_approved(home, model, repo):
    settings_text = 'setup = "cp package.json package-lock.json"\ncheck = "grep 2 package-lock.json"\n'
    commit_files(
        repo, {"package.json": OLD_MANIFEST, "package-lock.json": OLD_MANIFEST, ".frontdesk.toml": settings_text}
    )
    write_settings(home, model)
    model.set_script([make_tool_turn("shell", command=build_dependency_command("2")), make_finish_turn()])
    run_frontdesk("run", "Add ms", cwd=repo)
    assert run_frontdesk("approve", 1, cwd=repo).returncode == 0
    assert run_frontdesk_json("show", 1)["proof"]["verdict"] == "proved"
    assert '"ms": "2"' in run_git(repo, "show", "frontdesk/1-add-ms:package-lock.json")


@pytest.mark.parametrize(
    ("lock_name", "table", "setup", "expected"),
    [
        ("poetry.lock", "poetry.dependencies", "uvx poetry install", "uvx poetry lock && uvx poetry install"),
        ("pdm.lock", "pdm.dev-dependencies", "uvx pdm sync", "uvx pdm install"),
    ],
)
def test_setup_updates_python_lock_file_when_dependency_is_added(lock_name, table, setup, expected):
    manifest = f"[tool.{table}]\nsix = '*'".encode()
    assert find_stale_lock_file("pyproject.toml", b"", manifest, [lock_name], []) == lock_name
    assert remove_frozen_lock_flags(setup) == expected
