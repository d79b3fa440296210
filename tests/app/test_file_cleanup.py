"""Cleanup of workspaces, mirrors, setups and processes."""

import asyncio
import os
import subprocess
import time
from contextlib import asynccontextmanager, nullcontext, suppress

import pytest

from frontdesk.app import api
from frontdesk.app.service.cleanup import run_cleanup
from frontdesk.app.service.node import remove_stale_workspaces
from frontdesk.core.events.execution import ChangesCommitted
from frontdesk.core.events.lifecycle import StageChanged
from frontdesk.core.stages import Transition
from frontdesk.core.triggers import PullRequestRef
from frontdesk.git.mirror import Mirror
from frontdesk.runtime.locks import acquire_owner_lock
from frontdesk.runtime.storage import open_storage
from frontdesk.sandbox.bubblewrap import BubblewrapIsolator
from frontdesk.sandbox.orphans import list_orphaned_sandboxes
from frontdesk.store import checkpoints, key_value, tickets
from frontdesk.store.key_value import Scope
from frontdesk.testing.model import make_finish_turn
from frontdesk.workspace.checkpoint_restore import restore_checkpoint
from frontdesk.workspace.checkpoint_save import CheckpointWriter
from frontdesk.workspace.diffs import get_ticket_diff
from frontdesk.workspace.locking import lock_for_reading, lock_for_removal, lock_workspace
from frontdesk.workspace.read_only import open_read_only_workspace
from tests.support.cli import write_settings
from tests.support.repos import commit_files, run_git
from tests.support.servers import PASSWORD_ENV
from tests.support.turns import FIX_TURN
from tests.support.waiting import async_wait_until
from tests.support.workspaces import FIX_COMMAND, run_shell

SECONDS_PER_DAY = 86_400


@pytest.fixture
def storage(home):
    with open_storage(home=home) as storage:
        yield storage


@pytest.fixture
def copying_storage(workspace_harness, home, repo):
    """Yield a storage whose settings add a copied file and a setup's output, neither of which git ignores."""
    (repo / "local.ini").write_text("color = turquoise\n")
    home.settings_file.write_text(
        f'[repos.calculator]\nurl = "{repo}"\ncopy_files = ["local.ini"]\n'
        'setup = "mkdir generated; echo 1 >generated/version"'
    )
    with open_storage(home=home) as storage:
        workspace_harness.runtime.settings = storage.settings
        yield storage


async def run_cleanup_after(storage, days):
    storage.store.clock = lambda: time.time() + days * SECONDS_PER_DAY
    await run_cleanup(storage)


async def change_stage(harness, ticket, *transitions):
    await harness.store.write(tickets.append, ticket.id, *map(StageChanged, transitions))


async def create_stopped_ticket(harness, repo, script, fork_script="", **mandate):
    """Run `script` in a new Ticket's checkout and `fork_script` in a fork, then interrupt it as a stop does."""
    ticket = await harness.create_ticket(repo, **mandate)
    with suppress(InterruptedError):
        async with harness.open_ticket_workspace(ticket) as workspace:
            await run_shell(workspace, script)
            if fork_script:
                async with workspace.open_fork("task", read_only=False) as fork:
                    await run_shell(fork, fork_script)
                    raise InterruptedError
            raise InterruptedError
    await change_stage(harness, ticket, Transition.STOP)
    return ticket


def create_unused_setup(home):
    (home.setups_directory / "key").mkdir(parents=True)
    (home.setups_directory / "key.lock").touch()
    os.utime(home.setups_directory / "key", (0, time.time() - 15 * SECONDS_PER_DAY))


async def test_stopped_workspace_is_removed_when_it_has_no_edits(workspace_harness, storage, home, repo):
    await create_stopped_ticket(workspace_harness, repo, "true", "true")
    await run_cleanup_after(storage, 2)
    assert not list(home.workspaces_directory.iterdir())


@asynccontextmanager
async def open_side_view(harness, ticket):
    mandate = await harness.get_mandate(ticket)
    with acquire_owner_lock(harness.home) as harness.runtime.owner:
        async with open_read_only_workspace(
            harness.runtime, ticket, mandate, credential=harness.credential_provider
        ) as view:
            yield view


@pytest.mark.parametrize("has_workspace", [True, False])
async def test_cleanup_skips_ticket_while_side_question_reads_it(workspace_harness, storage, home, repo, has_workspace):
    ticket = await create_stopped_ticket(workspace_harness, repo, "true")
    if not has_workspace:
        await run_cleanup_after(storage, 2)
    async with open_side_view(workspace_harness, ticket) as view:
        await view.get_sandbox()
        await run_cleanup_after(storage, 400)
        assert home.get_workspace_directory(ticket.id).exists() == has_workspace
        assert list(home.mirrors_directory.glob("*/tickets/1"))
        assert await run_shell(view, "git status --short; tail -1 calculator.py") == "return a - b"
    await run_cleanup_after(storage, 800)
    assert not [*home.workspaces_directory.glob("1"), *home.mirrors_directory.glob("*/tickets/*")]


async def test_node_keeps_stale_workspace_until_side_question_ends(workspace_harness, storage, home, repo):
    ticket = await create_stopped_ticket(workspace_harness, repo, "echo edit >notes")
    async with open_side_view(workspace_harness, ticket) as view:
        await view.get_sandbox()
        refs = {"start": run_git(repo, "rev-parse", "HEAD")}
        await storage.store.write(checkpoints.add_checkpoint, ticket.id, None, "another node's checkout", refs, b"")
        await remove_stale_workspaces(storage, attempts={})
        assert home.get_workspace_directory(ticket.id).exists()
        assert await run_shell(view, "cat notes") == "edit"
    await remove_stale_workspaces(storage, attempts={})
    assert not home.get_workspace_directory(ticket.id).exists()


async def test_side_question_reads_snapshot_when_workspace_is_removed_while_it_waits(workspace_harness, home, repo):
    ticket = await create_stopped_ticket(workspace_harness, repo, "true")
    directory = home.get_workspace_directory(ticket.id)

    async def read_source():
        async with open_side_view(workspace_harness, ticket) as view:
            return await run_shell(view, "tail -1 calculator.py")

    with lock_for_removal(directory):
        read_task = asyncio.create_task(read_source())
        assert not (await asyncio.wait([read_task], timeout=0.5))[0]
        directory.rename(directory.with_suffix(".removed"))
    assert (await read_task, directory.exists()) == ("return a - b", False)


async def test_side_question_does_not_wait_for_shell(workspace_harness, home, repo):
    ticket = await create_stopped_ticket(workspace_harness, repo, "true")
    mirror = Mirror(home, str(repo)).get_ticket_mirror(ticket.id)
    async with (
        asyncio.timeout(30),
        lock_workspace(mirror.directory, exclusive=True, on_wait=pytest.fail),
        open_side_view(workspace_harness, ticket) as view,
    ):
        assert await run_shell(view, "tail -1 calculator.py") == "return a - b"


async def test_edits_survive_when_workspace_and_mirror_are_reclaimed(workspace_harness, storage, home, repo):
    ticket = await create_stopped_ticket(workspace_harness, repo, f"{FIX_COMMAND}; echo a >new", "echo b >forked")
    await run_cleanup_after(storage, 29)
    assert home.get_workspace_directory(ticket.id).exists()
    await run_cleanup_after(storage, 31)
    assert not [*home.workspaces_directory.iterdir(), *home.mirrors_directory.glob("*/tickets/*")]
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert await run_shell(workspace, "git status --short") == "M calculator.py\n?? new"
        async with workspace.open_fork("task", read_only=False) as fork:
            assert await run_shell(fork, "cat forked") == "b"


@pytest.mark.parametrize("script", [f"{FIX_COMMAND}; git stash -q", "git init -q a; touch a/b; git -C a add b"])
async def test_workspace_is_kept_when_snapshot_cannot_hold_its_work(workspace_harness, storage, home, repo, script):
    ticket = await create_stopped_ticket(workspace_harness, repo, script)
    await run_cleanup_after(storage, 400)
    assert home.get_workspace_directory(ticket.id).exists() and list(home.mirrors_directory.glob("*/tickets/1"))


async def test_cleanup_saves_neither_copied_files_nor_setup_output(workspace_harness, copying_storage, repo):
    ticket = await create_stopped_ticket(workspace_harness, repo, f"{FIX_COMMAND}; cat local.ini generated/version")
    await run_cleanup_after(copying_storage, 2)
    diff = await get_ticket_diff(copying_storage, ticket.id)
    assert [line for line in diff.splitlines() if line.startswith("+++")] == ["+++ b/calculator.py"]


async def test_cleanup_copies_no_file_into_checkout_of_fork(workspace_harness, copying_storage, repo):
    run_git(repo, "update-ref", "refs/pull/1/head", "HEAD")
    pull = PullRequestRef(number=1, url="", branch="patch", base="main", ref="refs/pull/1/head", fork=True)
    ticket = await create_stopped_ticket(workspace_harness, repo, FIX_COMMAND, pull=pull)
    await run_cleanup_after(copying_storage, 2)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert await run_shell(workspace, "git status --short") == "M calculator.py"


async def test_workspace_is_kept_while_it_is_open(workspace_harness, storage, home, repo):
    ticket = await create_stopped_ticket(workspace_harness, repo, "true")
    async with workspace_harness.open_ticket_workspace(ticket):
        await run_cleanup_after(storage, 400)
        assert (home.get_workspace_directory(ticket.id) / "checkout").exists()


@pytest.mark.parametrize(("transition", "keeps_candidate"), [(Transition.BLOCK, True), (Transition.MERGE, False)])
async def test_archive_keeps_diff_and_drops_only_merged_candidates(
    workspace_harness, storage, home, repo, transition, keeps_candidate
):
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, "touch first")
        await workspace.candidate_refs.keep_commit(candidate := await workspace.commit_changes("First"))
        await run_shell(workspace, FIX_COMMAND)
        committed = ChangesCommitted(await workspace.commit_changes("Second"), workspace.base_commit)
    await workspace_harness.store.write(tickets.append, ticket.id, committed)
    await change_stage(workspace_harness, ticket, Transition.START, transition)
    await run_cleanup_after(storage, 31)
    assert not list(home.mirrors_directory.glob("*/tickets/*"))
    assert "+    return a + b" in await get_ticket_diff(storage, ticket.id)
    assert await Mirror(home, str(repo)).get_ticket_mirror(ticket.id).has_commit(candidate) is keeps_candidate


async def test_merged_checkpoint_restores_last_edit(workspace_harness, storage, home, repo):
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        writer = CheckpointWriter(storage, ticket, workspace.checkout_refs, None)
        for index in range(3):
            await run_shell(workspace, f"echo {index} >notes")
            await workspace.save_snapshot()
            await writer.save_checkpoint(dict(workspace.checkout_refs.refs))
    await change_stage(workspace_harness, ticket, Transition.STOP)
    await run_cleanup_after(storage, 31)
    assert len(await storage.store.read(checkpoints.list_checkpoints, ticket.id)) == 1
    home.mirrors_directory.rename(home.root / "lost")
    await restore_checkpoint(storage, ticket.id, workspace_harness.credential_provider)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert await run_shell(workspace, "cat notes") == "2"


@pytest.mark.cluster
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_reclaimed_edits_survive_loss_of_node(workspace_harness, home, repo, database_url):
    home.settings_file.write_text(
        f'[cluster]\ndatabase_url = "{database_url}"\ndatabase_password_env = "{PASSWORD_ENV}"'
    )
    ticket = await create_stopped_ticket(workspace_harness, repo, "echo draft >notes")
    with open_storage(home=home) as storage:
        await storage.store.write(key_value.put, Scope.APPROVAL_DIFFS, str(ticket.id), "diff")
        await run_cleanup_after(storage, 31)
        assert not [
            *home.workspaces_directory.iterdir(),
            *await storage.store.read(key_value.get_all, Scope.APPROVAL_DIFFS),
        ]
        home.mirrors_directory.rename(home.root / "lost")
        await restore_checkpoint(storage, ticket.id, workspace_harness.credential_provider)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert await run_shell(workspace, "cat notes") == "draft"


async def test_shared_mirror_is_repacked_without_losing_unreferenced_objects(storage, home, repo):
    mirror = Mirror(home, str(repo))
    for batch in range(4):
        commit_files(repo, {f"{batch}-{index}": f"{batch}-{index}" for index in range(60)})
        await mirror.fetch(["refs/heads/main"])
    unreferenced = run_git(mirror.directory, "commit-tree", "-m", "Lost", run_git(repo, "rev-parse", "HEAD^{tree}"))
    await run_cleanup(storage)
    assert not list(mirror.directory.glob("objects/??/*"))
    assert await mirror.has_commit(unreferenced)


async def test_run_prunes_unused_setup_once_a_day_when_no_server_runs(home, model, repo):
    write_settings(home, model)
    model.set_script(lambda _: make_finish_turn("It subtracts.", status="answer"))
    create_unused_setup(home)
    request = api.Request("What does add do?", str(repo), "true")
    await api.run(request)
    assert (home.setups_directory / "key").exists()
    os.utime(home.locks_directory / "cleaned", (0, time.time() - 2 * SECONDS_PER_DAY))
    await api.run(request)
    assert not list(home.setups_directory.iterdir())


async def test_cleanup_kills_only_orphaned_sandbox(workspace_harness, storage, home, repo):
    program, *arguments = BubblewrapIsolator(BubblewrapIsolator.find_executable(), home)._command
    # As if the desk had died: writing to `--info-fd` kills bubblewrap after it has forked.
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [program, "--info-fd", str(write_fd), *arguments, "true"]
    devnull = subprocess.DEVNULL
    await asyncio.to_thread(subprocess.run, command, pass_fds=[write_fd], stdout=devnull, stderr=devnull)
    os.close(write_fd)
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        await workspace.get_sandbox()
        orphan_count = len(list_orphaned_sandboxes(home))
        await run_cleanup(storage)
        assert orphan_count == 1
        await async_wait_until(lambda: not list_orphaned_sandboxes(home))
        assert await run_shell(workspace, "echo alive") == "alive"


@pytest.mark.parametrize("has_reader", [True, False])
async def test_run_keeps_its_workspace_only_when_side_question_reads_it(home, model, repo, has_reader):
    write_settings(home, model)
    model.set_script([FIX_TURN + make_finish_turn()])
    directory = home.get_workspace_directory(1)
    directory.mkdir(parents=True)
    async with lock_for_reading(directory) if has_reader else nullcontext():
        await api.run(api.Request("Fix add", str(repo)))
    assert (directory / "checkout").exists() == has_reader
