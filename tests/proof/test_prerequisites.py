"""A missing toolchain, service or ignored file is named with its fix. `copy_files` supplies a file privately."""

import pytest
from pydantic import ValidationError

from frontdesk.app import api
from frontdesk.core.errors import InfrastructureError, UsageError
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.core.triggers import PullRequestRef
from frontdesk.proof.environment.prerequisites import find_missing_service, find_missing_toolchain
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.repos import CALCULATOR_FILES, CHECK_COMMAND, commit_files, run_git
from tests.support.turns import FIX_TURN, get_text_since_last_reply
from tests.support.workspaces import FIX_COMMAND, run_shell

SECRET = "q8Zr-copied-file-token-41"
ENV_CONTENT = f"MODE=development\nAPI_TOKEN={SECRET}\n"


def commit_test_requirement(repo, statement, extra_files=frozendict()):
    """Make the calculator's test run `statement` first."""
    test = CALCULATOR_FILES["test_calculator.py"].replace("self.assert", f"{statement}\n        self.assert")
    commit_files(repo, {".gitignore": "__pycache__/\n.env\nout/\n", "test_calculator.py": test, **extra_files})


@pytest.fixture
def env_repo(repo):
    commit_test_requirement(repo, "open('.env').close()")
    (repo / ".env").write_text(ENV_CONTENT)
    return repo


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("open('.env')", 'git ignores it. Add `copy_files = [".env"]`'),
        ("import os; os.environ['API_TOKEN']", 'git ignores it. Add `copy_files = [".env"]`'),
        ("raise OSError('127.0.0.1:5432: Connection refused')", "PostgreSQL is not running"),
    ],
)
async def test_verdict_is_cannot_run_when_prerequisite_is_missing(workspace_harness, repo, statement, expected):
    commit_test_requirement(repo, statement, {".env.example": "API_TOKEN=\n"})
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND, check=CHECK_COMMAND)
    assert proof.verdict == "cannot_run" and expected in proof.reason


async def test_verdict_is_failed_when_missing_file_is_output_of_the_code(workspace_harness, repo):
    commit_test_requirement(repo, "open('out/config.json')")
    assert (await workspace_harness.prove_script(repo, FIX_COMMAND, check=CHECK_COMMAND)).verdict == "failed"


async def test_verdict_is_failed_when_only_the_commit_needs_the_file(workspace_harness, repo):
    commit_test_requirement(repo, "pass")
    script = """echo 'open(".env")' >>calculator.py"""
    assert (await workspace_harness.prove_script(repo, script, check=CHECK_COMMAND)).verdict == "failed"


async def test_setup_error_names_missing_toolchain(workspace_harness, repo):
    workspace_harness.configure_repo(repo, setup="PATH=/nowhere; go mod download")
    with pytest.raises(InfrastructureError, match=r"go is missing\. Install Go"):
        await workspace_harness.prove_script(repo, "true")


@pytest.mark.parametrize("turn", [FIX_TURN + make_finish_turn(), make_finish_turn("I cannot test.", "failed")])
async def test_ticket_pays_for_no_other_model_when_ignored_file_is_missing(home, model, env_repo, turn):
    write_settings(home, model, roles='escalate = ["local/large"]')
    model.set_script([turn])
    report = await api.run(api.Request("Fix add", str(env_repo)))
    assert report.outcome.status == "failed" and "copy_files" in report.outcome.summary
    assert ([request["model"] for request in model.requests], model.setup_agent_requests) == (["small"], [])


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("Error: connect ECONNREFUSED 127.0.0.1:6379", "6379"),
        ('connection to server on socket "/run/postgresql/.s.PGSQL.5432" failed: No such file', "5432"),
        ("connect ECONNREFUSED 127.0.0.1:54321", None),
        ('File "a.py", line 5432\nConnection refused', None),
        ("sh: 1: cargo: not found", "cargo"),
        ("make: gcc: No such file or directory", "gcc"),
        ("sh: 1: jest: not found", None),
    ],
)
def test_output_names_only_known_services_and_toolchains(output, expected):
    prerequisite = find_missing_service(output) or find_missing_toolchain(output)
    assert (prerequisite and prerequisite.name) == expected


async def test_copied_file_reaches_checks_and_is_never_committed(workspace_harness, env_repo):
    workspace_harness.configure_repo(env_repo, check=CHECK_COMMAND, copy_files=[".env"])
    proof = await workspace_harness.prove_script(env_repo, f"{FIX_COMMAND}; git add -f .env; git commit -qam Add")
    assert (proof.verdict, [change.path for change in proof.changes]) == ("proved", ["calculator.py"])


async def test_secret_of_copied_file_blocks_delivery_under_another_name(workspace_harness, env_repo):
    workspace_harness.configure_repo(env_repo, check=CHECK_COMMAND, copy_files={".env": str(env_repo / ".env")})
    proof = await workspace_harness.prove_script(env_repo, "cp .env notes.txt")
    assert [(concern.kind, concern.path) for concern in proof.concerns] == [("secret", "notes.txt")]


async def test_secret_of_copied_file_is_hidden_from_the_model(home, model, env_repo):
    write_settings(home, model, f'[repos.calculator]\nurl = "{env_repo}"\ncopy_files = [".env"]')
    model.set_script([make_tool_turn("shell", command="cat .env"), make_finish_turn("It is set.", "answer")])
    await api.run(api.Request("What is in .env?", str(env_repo)))
    assert "MODE=development\nAPI_TOKEN=[secret]" in get_text_since_last_reply(model.requests[-1])


async def test_copied_file_is_withheld_from_fork(workspace_harness, env_repo):
    workspace_harness.configure_repo(env_repo, check=CHECK_COMMAND, copy_files=[".env"])
    run_git(env_repo, "update-ref", "refs/pull/1/head", "HEAD")
    pull = PullRequestRef(number=1, url="", branch="patch", base="main", ref="refs/pull/1/head", fork=True)
    ticket = await workspace_harness.create_ticket(env_repo, pull=pull)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert ".env" not in await run_shell(workspace, "ls -A")


async def test_copy_does_not_write_through_symlink_in_checkout(workspace_harness, env_repo, tmp_path):
    (host_directory := tmp_path / "host").mkdir()
    (env_repo / "config").symlink_to(host_directory)
    commit_files(env_repo, {})
    workspace_harness.configure_repo(env_repo, copy_files={"config/.env": str(env_repo / ".env")})
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(env_repo)) as workspace:
        await workspace.get_sandbox()
    assert list(host_directory.iterdir()) == []


async def test_copy_does_not_read_through_symlink_that_leaves_repository(workspace_harness, repo, tmp_path):
    (tmp_path / "private").write_text("private")
    (repo / ".env").symlink_to(tmp_path / "private")
    workspace_harness.configure_repo(repo, copy_files=[".env"])
    with pytest.raises(InfrastructureError, match="symlink leads out"):
        await workspace_harness.prove_script(repo, "true")


async def test_repository_file_cannot_set_copy_files(workspace_harness, repo):
    commit_files(repo, {".frontdesk.toml": 'copy_files = [".env"]'})
    with pytest.raises(UsageError, match="may not set 'copy_files'"):
        await workspace_harness.prove_script(repo, "true")


@pytest.mark.parametrize("copy_files", [["../a"], ["/a"], [".git/config"], ["a/"], {"a": "relative"}, [".env"]])
def test_copy_files_is_invalid_when_a_path_is_ambiguous_or_outside_the_checkout(copy_files):
    url = "https://example.invalid/shop.git" if copy_files == [".env"] else "/shop"
    with pytest.raises(ValidationError, match="must"):
        RepoSettings(url=url, copy_files=copy_files)
