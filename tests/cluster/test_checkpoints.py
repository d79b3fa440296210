"""Transferring a Ticket's files between homes through the store."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from frontdesk.core.events.execution import ChangesCommitted, NoticeLogged
from frontdesk.core.events.worker import ModelResponded, ToolCompleted
from frontdesk.core.home import Home
from frontdesk.core.model_messages import Response, ToolCall, ToolResult
from frontdesk.git.mirror import Mirror, get_no_credential
from frontdesk.store import checkpoints, events, tickets
from frontdesk.store.journal import open_journal
from frontdesk.workspace.checkpoint_restore import restore_checkpoint, restore_commits
from frontdesk.workspace.checkpoint_save import create_checkpointing_journal
from frontdesk.workspace.read_only import open_read_only_workspace
from tests.support.repos import commit_files
from tests.support.workspaces import FIX_COMMAND, WorkspaceHarness, run_shell

TOOL_RESULT = ToolCompleted(ToolResult("call", "done"))
COMMIT = "commit"
RANDOM_BYTES_COMMAND = "head -c 300000 /dev/urandom"


@pytest.fixture
async def machines(tmp_path, store, repo):
    first, second = (WorkspaceHarness(Home(tmp_path / name), store) for name in ("one", "two"))
    ticket = await first.create_ticket(repo)

    @asynccontextmanager
    async def open_workspace(harness):
        last_checkpoint = await restore_checkpoint(harness.runtime, ticket.id, get_no_credential)
        async with harness.open_ticket_workspace(ticket) as workspace:
            with open_journal(store, ticket) as journal:
                yield workspace, create_checkpointing_journal(harness.runtime, journal, workspace, last_checkpoint)

    async def run_steps(workspace, journal, scripts, unsaved):
        for script in scripts:
            if script == COMMIT:
                output = await workspace.commit_changes("Change")
                await journal.append(ChangesCommitted(output, workspace.base_commit, ()))
            else:
                output = await run_shell(workspace, script)
                await journal.append(TOOL_RESULT)
        await run_shell(workspace, unsaved)
        return output

    async def run_scripts(harness, *scripts, in_fork=False, unsaved=":"):
        """Run each script as a step, and return what the last one printed."""
        async with open_workspace(harness) as (workspace, journal):
            if not in_fork:
                return await run_steps(workspace, journal, scripts, unsaved)
            async with workspace.open_fork("task", read_only=False) as fork:
                return await run_steps(fork, journal.get_task_journal("task"), scripts, unsaved)

    return SimpleNamespace(first=first, second=second, open_workspace=open_workspace, run_scripts=run_scripts)


async def get_pack_sizes(store):
    return [
        len(await store.read(checkpoints.get_pack, checkpoint.id))
        for checkpoint in await store.read(checkpoints.list_checkpoints, 1)
    ]


async def test_checkpoint_transfers_uncommitted_edits_and_replaces_stale_checkout(machines, repo):
    await machines.run_scripts(
        machines.first, FIX_COMMAND, "echo new >new.txt; rm .gitignore", unsaved="touch never-recorded"
    )
    commit_files(repo, {"later.txt": "The base has moved.\n"})
    status = await machines.run_scripts(machines.second, "git status --short; mv new.txt newer.txt")
    assert status == "D .gitignore\n M calculator.py\n?? new.txt"
    assert await machines.run_scripts(machines.first, "ls") == "calculator.py\nnewer.txt\ntest_calculator.py"


async def test_stale_checkout_is_replaced_only_after_side_question(machines, store):
    await machines.run_scripts(machines.first, "echo first >notes")
    ticket = await store.read(tickets.get, 1)
    runtime, mandate = machines.first.runtime, await machines.first.get_mandate(ticket)
    async with open_read_only_workspace(runtime, ticket, mandate, credential=get_no_credential) as reader:
        await machines.run_scripts(machines.second, "echo second >notes")
        restore_task = asyncio.create_task(restore_checkpoint(runtime, ticket.id, get_no_credential))
        await asyncio.wait([restore_task], timeout=0.3)
        assert await run_shell(reader, "cat notes") == "first"
    await restore_task
    assert await machines.run_scripts(machines.first, "cat notes") == "second"


async def test_checkout_is_kept_when_no_other_machine_continued(machines):
    await machines.run_scripts(machines.first, "touch edit; mkdir __pycache__; touch __pycache__/built")
    assert await machines.run_scripts(machines.first, "ls __pycache__") == "built"


async def test_checkpoint_transfers_edits_of_task(machines):
    await machines.run_scripts(machines.first, "echo half >task.txt", in_fork=True)
    assert await machines.run_scripts(machines.second, "cat task.txt", in_fork=True) == "half"


async def test_checkpoint_holds_one_step_and_is_skipped_when_nothing_changed(machines, store):
    await machines.run_scripts(machines.first, f"{RANDOM_BYTES_COMMAND} >big", "ls", "echo small >small")
    await machines.run_scripts(machines.second, "echo more >>small")
    big, small, more = await get_pack_sizes(store)
    assert big > 300_000 > 1_000 > max(small, more)


async def test_commit_replaces_step_checkpoints_and_keeps_earlier_commits(machines, store, repo):
    first_commit = await machines.run_scripts(
        machines.first, f"{RANDOM_BYTES_COMMAND} >scratch", FIX_COMMAND, "rm scratch", COMMIT
    )
    await machines.run_scripts(
        machines.first, f"{RANDOM_BYTES_COMMAND} >kept", COMMIT, "echo one >>notes", "echo two >>notes"
    )
    assert len(await get_pack_sizes(store)) == 4
    await machines.run_scripts(machines.first, "echo three >>notes", COMMIT)
    fix, kept, notes = await get_pack_sizes(store)
    assert kept > 300_000 > 1_000 > max(fix, notes)
    await restore_commits(machines.second.runtime, 1, get_no_credential)
    assert await Mirror(machines.second.home, str(repo)).get_ticket_mirror(1).has_commit(first_commit)
    assert (
        await machines.run_scripts(machines.second, "cat notes; wc -c <kept; git status --short")
        == "one\ntwo\nthree\n300000"
    )


async def test_restore_gets_commit_when_it_concurrently_replaces_step_checkpoints(machines, store, repo):
    await machines.run_scripts(machines.first, FIX_COMMAND, COMMIT)
    await machines.run_scripts(machines.first, "echo one >notes")
    committed = []

    async def read_after_commit(query, *arguments):
        if query is checkpoints.get_pack and not committed:
            committed.append(await machines.run_scripts(machines.first, "echo two >>notes", COMMIT))
        return await store.read(query, *arguments)

    machines.second.runtime.store = SimpleNamespace(read=read_after_commit)
    await restore_commits(machines.second.runtime, 1, get_no_credential)
    mirror = Mirror(machines.second.home, str(repo)).get_ticket_mirror(1)
    assert await mirror.has_commit(committed[0])


async def test_checkpoint_is_skipped_for_read_or_refused_call_but_not_for_task_with_same_call_id(machines, store):
    async with machines.open_workspace(machines.first) as (workspace, journal):
        await run_shell(workspace, FIX_COMMAND)
        await journal.append(ToolCompleted(ToolResult("other", "No such tool.", True), refused=True))
        await journal.append(ModelResponded(Response((ToolCall("call", "read", "{}"),))))
        await journal.append(TOOL_RESULT)
        assert not await get_pack_sizes(store)
        await journal.append(ModelResponded(Response((ToolCall("call", "read", "{}"),))))
        await journal.get_task_journal("task").append(TOOL_RESULT)
        assert await get_pack_sizes(store)


async def test_work_continues_with_one_notice_when_edits_cannot_be_saved(machines, store):
    unsaveable = "mkdir -p nested/.GIT; touch nested/.GIT/file"
    await asyncio.wait_for(machines.run_scripts(machines.first, unsaveable, FIX_COMMAND, "rm -r nested"), 60)
    (notice,) = await store.read(events.list_events, 1, NoticeLogged)
    assert "on this machine only" in notice.text
    assert await machines.run_scripts(machines.second, "git status --short") == "M calculator.py"
