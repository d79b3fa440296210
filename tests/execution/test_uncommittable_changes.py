"""A Worker is told about content that git cannot commit as it is."""

import pytest

from frontdesk.app import api
from frontdesk.testing.model import make_finish_turn, make_tool_turn
from tests.support.cli import write_settings
from tests.support.repos import run_git
from tests.support.turns import FIX_TURN, get_text_since_last_reply
from tests.support.workspaces import run_shell

COMMIT_ALL = "git add -A; git -c user.name=a -c user.email=a@b commit -qm a"


@pytest.mark.parametrize(
    ("command", "cleanup", "expected_feedback", "expected_paths"),
    [
        ("git init -q tool; echo a >tool/a.txt", "true", "nested git repository in tool/", ["tool/a.txt"]),
        ("mkdir .GIT; echo a >.GIT/a", "rm -r .GIT", "invalid path '.GIT/a'", []),
    ],
)
async def test_worker_is_told_once_and_ticket_is_proved(
    home, model, repo, command, cleanup, expected_feedback, expected_paths
):
    write_settings(home, model)
    model.set_script(
        [
            FIX_TURN + make_tool_turn("shell", command=command) + make_finish_turn(),
            make_tool_turn("shell", command=cleanup) + make_finish_turn(),
        ]
    )
    report = await api.run(api.Request("Fix add", str(repo)))
    assert expected_feedback in get_text_since_last_reply(model.requests[1])
    assert report.proof.verdict == "proved"
    changed_paths = run_git(repo, "diff", "--name-only", "HEAD", report.proof.commit).split()
    assert changed_paths == ["calculator.py", *expected_paths]


async def test_files_of_nested_repositories_are_committed_at_any_depth(workspace_harness, repo):
    script = f"""git init -q empty; git init -q 'with "quote'; echo a >'with "quote/a'
    git init -q outer; cd outer; echo b >b; echo ignored >.gitignore; echo c >ignored; {COMMIT_ALL}
    git init -q inner; echo d >inner/d"""
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        await run_shell(workspace, script)
        changes = await workspace.list_changes(await workspace.commit_changes("Add"))
    assert [change.path for change in changes] == ["outer/.gitignore", "outer/b", "outer/inner/d", 'with "quote/a']
