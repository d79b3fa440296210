"""A closed fork does not wait for the removal of its checkout."""

from frontdesk.workspace import base
from frontdesk.workspace.ticket_workspace import remove_workspace


async def test_workspace_is_removable_when_fork_removal_is_pending(workspace_harness, home, repo, monkeypatch):
    pending_directories = []
    monkeypatch.setattr(base, "discard_tree", pending_directories.append)
    ticket = await workspace_harness.create_ticket(repo)
    async with (
        workspace_harness.open_ticket_workspace(ticket) as workspace,
        workspace.open_fork("task", read_only=False) as fork,
    ):
        await fork.get_sandbox()
    assert await remove_workspace(home, ticket.id)
    # Cleanup removes directories with this suffix, if the process exits first.
    assert pending_directories == list(home.workspaces_directory.glob("*.removed"))
    assert (pending_directories[0] / "checkout/calculator.py").exists()
