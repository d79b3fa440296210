"""The choice of an installed runtime by a repository's version requirements."""

import sys
from pathlib import Path

import pytest

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.proof.detected_settings import fill_detected_settings
from frontdesk.sandbox import runtime_installations
from frontdesk.sandbox.toolchain_selection import is_version_allowed
from tests.support.repos import make_repo

CI = """on: push
jobs:
  test:
    strategy: {matrix: {python: [3.9, 3.10]}}
    steps: [{with: {python-version: "${{ matrix.python }}"}}, {run: pytest}]
"""
RANGE = {"pyproject.toml": "[project]\nrequires-python = '>=3.9'"}


@pytest.fixture
def installations(tmp_path, monkeypatch):
    """Install empty programs whose versions are the names of their directories. The first of each is the default."""
    for name, versions in {"python3": ["3.14.1", "3.10.2", "3.12.3", "3.8.0"], "node": ["26.1.0", "22.3.0"]}.items():
        for version in versions:
            (tmp_path / version / "bin").mkdir(parents=True)
            (tmp_path / version / "bin" / name).touch(0o755)
    for variable, *_ in runtime_installations._MANAGER_DIRECTORIES:
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text("\n".join(map(str, tmp_path.glob("[0-9]*"))))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/3.14.1/bin:{tmp_path}/26.1.0/bin")
    monkeypatch.setattr(runtime_installations, "_run_probe", lambda program, *_: program.parent.parent.name)
    return tmp_path


def fill_settings(files, **settings):
    contents = {name: text.encode() for name, text in files.items()}
    return fill_detected_settings(RepoSettings(url="x", **settings), files, contents)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (RANGE, []),
        (RANGE | {".github/workflows/ci.yml": CI}, ["3.10.2"]),
        (RANGE | {".github/workflows/ci.yml": CI.replace("3.9, 3.10", "3.9")}, ["3.10.2"]),
        (RANGE | {".python-version": "\ufeff3.12\r\n"}, ["3.12.3"]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '^3.9,<3.13'"}, ["3.12.3"]),
        ({".nvmrc": "lts/jod"}, ["22.3.0"]),
        ({".nvmrc": "lts/*"}, []),
        ({".tool-versions": "nodejs 22.3.0\npython 3.8"}, ["3.8.0", "22.3.0"]),
        ({"package.json": '{"engines": {"node": "^20 || ^22"}}'}, ["22.3.0"]),
    ],
)
def test_selected_installation_satisfies_requirement(installations, files, expected):
    assert [Path(path).name for path in fill_settings(files).repo_settings.toolchains] == expected


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (".python-version", "3.11", ["3.11 (.python-version)", "3.12.3", "uv python install 3.11"]),
        (".nvmrc", "v24", ["24 (.nvmrc)", "nvm install 24"]),
        ("go.mod", "go 1.22", [">=1.22 (go.mod)", "has none"]),
    ],
)
def test_error_names_version_file_and_fix_when_version_is_missing(installations, name, text, expected):
    error = fill_settings({name: text}).toolchain_error
    assert [part for part in expected if part in error] == expected


def test_configured_toolchain_overrides_version_file_with_notice(installations):
    detected = fill_settings({".nvmrc": "24"}, toolchains=(str(installations / "22.3.0"),))
    assert not detected.toolchain_error
    assert "Node.js 22.3.0 from `toolchains` overrides 24 (.nvmrc)" in detected.summary


@pytest.mark.parametrize(("constraint", "expected"), [("3.1", False), ("3.12", True), ("~=3.9", True), ("~3.9", False)])
def test_python_constraint_follows_its_own_syntax(constraint, expected):
    assert is_version_allowed("python", (3, 12, 1), constraint) == expected


async def test_sandbox_does_not_open_when_pinned_version_is_missing(workspace_harness, tmp_path):
    repo = make_repo(tmp_path / "pinned", {".python-version": "3.1\n"})
    with pytest.raises(InfrastructureError, match=r"requires Python 3\.1 \(\.python-version\)"):
        await workspace_harness.prove_script(repo, "true")


async def test_sandbox_runs_python_behind_shim(bubblewrap_harness, tmp_path, monkeypatch):
    (shim := tmp_path / "shims/python3").parent.mkdir()
    shim.write_text(f'#!/bin/sh\nexec {Path(sys.executable).resolve()} "$@"\n')
    shim.chmod(0o755)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "no-pyenv"))
    monkeypatch.setenv("PATH", f"{shim.parent}:/usr/bin:/bin")
    async with bubblewrap_harness.open() as sandbox:
        result = await sandbox.run("python3 -c 'import sys; print(sys.version)'", timeout_seconds=60)
    assert result.output.head.strip() == sys.version


async def test_registry_settings_of_selected_installation_are_hidden(bubblewrap_harness, tmp_path):
    (npmrc := tmp_path / "node/etc/npmrc").parent.mkdir(parents=True)
    npmrc.write_text("_authToken=secret")
    async with bubblewrap_harness.open(toolchains=(str(tmp_path / "node"),)) as sandbox:
        result = await sandbox.run(f"cat {npmrc}", timeout_seconds=60)
    assert (result.exit_code, result.output.head) == (0, "")
