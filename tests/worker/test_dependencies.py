"""The `dependency` tool, with the real npm and uv and a registry on loopback."""

import json
import os
import subprocess

import pytest
from uv import find_uv_bin

from frontdesk.core.ports.workspace import DependencyError
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.registry import serve_registry
from tests.support.repos import commit_files
from tests.support.stdio_mcp_server import SERVER_SOURCE
from tests.support.workers import list_tool_names, list_tool_results
from tests.support.workspaces import run_and_prove, run_shell

PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["left<2"]\n'
PRINT_NPM_VERSION = "node -p \"require('left').version\""
PRINT_PYTHON_VERSION = ".venv/bin/python -c 'import left; print(left.version)'"


@pytest.fixture
def registry():
    with serve_registry() as registry:
        yield registry


def commit_locked_project(repo, registry, files, lock_command):
    commit_files(repo, files)
    caches = {"npm_config_cache": str(repo.parent / "npm"), "UV_CACHE_DIR": str(repo.parent / "uv")}
    subprocess.run(lock_command, cwd=repo, env=os.environ | registry.environment | caches, check=True)
    commit_files(repo, {})


@pytest.fixture
def open_npm_workspace(workspace_harness, repo, registry):
    registry.publish_npm_package("left", "1.0.0")
    lock_command = ["npm", "install", "--package-lock-only", "--silent", "--no-audit"]
    commit_locked_project(repo, registry, {"package.json": '{"dependencies": {"left": "^1.0.0"}}'}, lock_command)
    for name, version in (("left", "1.1.0"), ("left", "1.2.0"), ("right", "1.0.0")):
        registry.publish_npm_package(name, version)

    async def open_workspace(setup_secrets=(), setup="npm ci --no-audit", **mandate):
        workspace_harness.configure_repo(
            repo,
            setup=setup,
            check=f"{PRINT_NPM_VERSION} | grep -v 1.0.0",
            lint="",
            setup_env=registry.environment,
            setup_secrets=setup_secrets,
        )
        return workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo, **mandate))

    return open_workspace


async def test_worker_tests_upgrade_before_it_finishes(open_worker, model, repo, registry):
    registry.publish_wheel("left", "1.0")
    commit_locked_project(repo, registry, {"pyproject.toml": PYPROJECT}, [find_uv_bin(), "lock", "-q"])
    for version in ("1.1", "2.0"):
        registry.publish_wheel("left", version)
    print_version = make_tool_turn("shell", command=PRINT_PYTHON_VERSION)
    model.set_script(
        [
            make_tool_turn("dependency", name="left"),
            make_tool_turn("dependency", name="left", version="latest") + print_version,
            make_tool_turn("shell", command="sed -i 's/<2/<3/' pyproject.toml"),
            make_tool_turn("dependency", name="Left", version="2.0") + print_version,
            make_finish_turn(),
        ]
    )
    settings = f'[repos.calculator]\nurl = "{repo}"\nsetup_env.UV_DEFAULT_INDEX = "{registry.url}/simple"'
    settings += '\nlint = "ruff check . && mypy"'
    async with open_worker(settings) as worker:
        await worker.run_worker()
    versions, upgraded, first_version, _, _, second_version = list_tool_results(model.requests[-1])
    assert "latest: v2.0" in versions and upgraded.startswith("Updated uv.lock and installed: left 1.0 -> 1.1.")
    assert (first_version, second_version) == ("1.1", "2.0")
    assert len(json.dumps(model.requests[0])) <= 5_000


async def test_mcp_server_answers_after_upgrade_restarts_sandbox(open_worker, model, repo, registry):
    registry.publish_wheel("left", "1.0")
    files = {"pyproject.toml": PYPROJECT, "server.py": SERVER_SOURCE}
    commit_locked_project(repo, registry, files, [find_uv_bin(), "lock", "-q"])
    registry.publish_wheel("left", "1.1")
    upgrade_turn = make_tool_turn("dependency", name="left", version="1.1")
    model.set_script([upgrade_turn, make_tool_turn("aid__where"), make_finish_turn()])
    settings = (
        f'[repos.calculator]\nurl = "{repo}"\nmcp = ["aid"]\nsetup_env.UV_DEFAULT_INDEX = "{registry.url}/simple"\n'
        '[mcp.aid]\ncommand = "python3 server.py"\nenv.MODE = "test"'
    )
    async with open_worker(settings) as worker:
        await worker.run_worker()
    assert list_tool_results(model.requests[-1]) == [
        "Updated uv.lock and installed: left 1.0 -> 1.1.",
        "/checkout test",
    ]


async def test_tool_is_not_offered_when_repository_has_no_manifest(open_worker, model):
    model.set_script([make_finish_turn()])
    async with open_worker() as worker:
        await worker.run_worker()
    assert "dependency" not in list_tool_names(model.requests[0])


async def test_lock_only_upgrade_is_proved_without_approval(open_npm_workspace):
    async with await open_npm_workspace() as workspace:
        await workspace.get_dependency_manager().upgrade_package("left", "1.1.0", "")
        assert await run_shell(workspace, PRINT_NPM_VERSION) == "1.1.0"
        proof = await run_and_prove(workspace, "true")
        edited_proof = await run_and_prove(workspace, "sed -i s/1.1.0/1.2.0/g package-lock.json")
    assert (proof.verdict, [change.path for change in proof.changes]) == ("proved", ["package-lock.json"])
    assert edited_proof.verdict == "needs_approval"


async def test_upgrade_does_not_install_edited_range_of_unlocked_project(open_npm_workspace, repo, registry):
    registry.publish_npm_package("right", "2.0.0", scripts={"install": "true"})
    commit_files(repo, {"web/package.json": '{"dependencies": {"right": "1"}}'})
    async with await open_npm_workspace(setup="npm ci --no-audit && cd web && npm install --no-audit") as workspace:
        await run_shell(workspace, "sed -i s/1/2/ web/package.json")
        await workspace.get_dependency_manager().upgrade_package("left", "1.1.0", "")
        proof = await run_and_prove(workspace, "true")
    assert [requirement.path for requirement in proof.concerns] == ["web/package.json"]
    assert "/npm/right/-/right-2.0.0.tgz" not in registry.requested_paths


async def test_verifier_gets_dependencies_of_its_candidate_when_later_one_upgrades(open_npm_workspace):
    async with await open_npm_workspace() as workspace:
        await run_shell(workspace, "touch notes.md")
        candidate = await workspace.commit_changes("First")
        await workspace.get_dependency_manager().upgrade_package("left", "1.1.0", "")
        async with workspace.open_disposable_sandbox(workspace.base_commit, candidate, "commit") as sandbox:
            result = await sandbox.run(PRINT_NPM_VERSION, timeout_seconds=60)
    assert result.output.head.strip() == "1.0.0"


async def test_upgraded_lock_file_gains_new_package_after_approval(open_npm_workspace):
    async with await open_npm_workspace() as workspace:
        await workspace.get_dependency_manager().upgrade_package("left", "", "")
        pending_proof = await run_and_prove(workspace, """sed -i 's/"left"/"right": "1", &/' package.json""")
        assert [requirement.path for requirement in pending_proof.concerns] == ["package.json"]
        await workspace.update_lock_files({requirement.fingerprint for requirement in pending_proof.concerns})
        assert (await run_and_prove(workspace, "true", pending_proof.concerns)).verdict == "proved"
        assert await run_shell(workspace, f"node -e \"require('right')\"; {PRINT_NPM_VERSION}") == "1.2.0"


@pytest.mark.parametrize(
    ("fields", "setup_secrets", "reason"),
    [
        ({"dependencies": {"right": "1"}}, (), "right is a new package"),
        ({"scripts": {"install": "true"}}, (), "runs code when it is installed"),
        ({}, ("REGISTRY_TOKEN",), "the setup has credentials"),
    ],
)
async def test_upgrade_is_not_installed_when_it_needs_approval(
    open_npm_workspace, registry, monkeypatch, fields, setup_secrets, reason
):
    monkeypatch.setenv("REGISTRY_TOKEN", "a-registry-token")
    registry.publish_npm_package("left", "1.3.0", **fields)
    async with await open_npm_workspace(setup_secrets) as workspace:
        assert reason in await workspace.get_dependency_manager().upgrade_package("left", "", "")
        proof = await run_and_prove(workspace, "grep 1.3.0 package-lock.json")
    assert proof.verdict == "needs_approval" and "/npm/left/-/left-1.3.0.tgz" not in registry.requested_paths


async def test_lookup_reaches_registry_only_for_dependencies_and_requested_names(open_npm_workspace, registry):
    async with await open_npm_workspace(text="Is right maintained?") as workspace:
        manager = workspace.get_dependency_manager()
        assert "Latest: 1.2.0" in await manager.look_up_versions("left", "")
        assert "Latest: 1.0.0" in await manager.look_up_versions("right", "")
        for name in ("unlisted", "left; true", "--registry", "../left", ""):
            with pytest.raises(DependencyError, match=r"not a dependency|name must be"):
                await manager.look_up_versions(name, "")
    assert {path.split("/")[2] for path in registry.requested_paths} == {"left", "right"}


async def test_upgrade_is_refused_with_cause_when_input_is_invalid(open_npm_workspace, registry):
    registry.publish_npm_package("left", "2.0.0")
    async with await open_npm_workspace() as workspace:
        manager = workspace.get_dependency_manager()
        for version, directory, message in (
            ("file:x", "", "version must be"),
            ("", "web", "colon must be one of"),
            ("2.0.0", "", "range excludes"),
        ):
            with pytest.raises(DependencyError, match=message):
                await manager.upgrade_package("left", version, directory)
        assert await run_shell(workspace, "git status --porcelain") == ""
        await run_shell(workspace, "echo fund=false > .npmrc")
        with pytest.raises(DependencyError, match=r"\.npmrc has changes"):
            await manager.upgrade_package("left", "", "")
