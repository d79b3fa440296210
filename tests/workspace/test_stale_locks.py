"""The lock files that git leaves in a checkout when it is killed."""

import pytest

from tests.support.workspaces import FIX_COMMAND, run_shell


@pytest.mark.parametrize("lock_path", ["HEAD.lock", "$(git symbolic-ref HEAD).lock"])
async def test_work_is_committed_when_killed_git_left_lock_file(workspace_harness, repo, lock_path):
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, f"{FIX_COMMAND}; touch .git/{lock_path}")
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        commit = await workspace.commit_changes("Fix")
        assert "calculator.py" in [change.path for change in await workspace.list_changes(commit)]
        assert await run_shell(workspace, "git status --short; git rev-parse HEAD") == commit
