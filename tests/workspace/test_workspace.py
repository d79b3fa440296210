"""A Ticket's workspace: checkouts, commits, forks, snapshots and cleanup."""

import asyncio
import shutil
from contextlib import AsyncExitStack

import pytest

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.events.execution import ChangedPathsUpdated
from frontdesk.execution import changed_paths
from frontdesk.git.local_checkout import inspect_checkout
from frontdesk.git.mirror import Mirror
from frontdesk.git.sandbox_clone import SandboxClone
from frontdesk.store import events
from frontdesk.workspace.read_only import open_read_only_workspace
from frontdesk.workspace.ticket_workspace import remove_workspace
from tests.support.repos import commit_files, make_repo, run_git
from tests.support.waiting import async_wait_until
from tests.support.workspaces import FIX_COMMAND, run_and_prove, run_shell


def read_checkout_state(checkout):
    index = checkout / run_git(checkout, "rev-parse", "--git-path", "index")
    files = {path: path.read_bytes() for path in checkout.glob("*") if path.is_file()}
    return index.read_bytes(), files, run_git(checkout, "rev-parse", "HEAD", "main")


@pytest.mark.parametrize("kind", ["plain", "worktree", "detached", "shallow"])
async def test_local_checkout_gets_branch_and_is_otherwise_unchanged(workspace_harness, home, repo, tmp_path, kind):
    commit_files(repo, {"README.md": "second"})
    directory = tmp_path / "my checkout"
    if kind == "worktree":
        run_git(repo, "worktree", "add", "-q", "-b", "side", str(directory))
    else:
        run_git(repo, "clone", "-q", *(["--depth=1"] if kind == "shallow" else []), f"file://{repo}", str(directory))
    if kind == "detached":
        run_git(directory, "switch", "-q", "--detach")
        commit_files(directory, {"README.md": "on no branch"})
    (directory / "calculator.py").write_text("unsaved")
    before = read_checkout_state(directory)
    local = await inspect_checkout(directory)
    assert (local.is_dirty, local.branch is None) == (True, kind == "detached")
    ticket = await workspace_harness.create_ticket(local.root, start=local.head, base=local.branch)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        proof = await run_and_prove(workspace, f"git log --oneline; {FIX_COMMAND}")
    await Mirror(home, str(local.root)).get_ticket_mirror(ticket.id).push(ticket.branch, proof.commit)
    assert proof.verdict == "proved"
    assert run_git(directory, "rev-parse", f"{ticket.branch}^") == local.head
    assert read_checkout_state(directory) == before


async def test_open_raises_when_branch_name_is_taken(workspace_harness, repo):
    ticket = await workspace_harness.create_ticket(repo)
    run_git(repo, "branch", ticket.branch)
    run_git(repo, "branch", f"{ticket.branch}-2")
    with pytest.raises(InfrastructureError, match="exists already") as raised:
        await workspace_harness.open_ticket_workspace(ticket).__aenter__()
    assert raised.value.available_branch == f"{ticket.branch}-3"


@pytest.mark.parametrize(
    ("forge", "copied", "quoted"), [("hub", False, False), ("hub", True, True), (None, False, True)]
)
async def test_commit_message_omits_private_chat_when_pushed_to_forge(
    workspace_harness, home, repo, forge, copied, quoted
):
    workspace_harness.configure_repo(repo, commit="{title}: {summary}", copy_private_chat=copied)
    async with workspace_harness.open_ticket_workspace(
        await workspace_harness.create_ticket(repo, text="Buy initech", private=True, forge=forge)
    ) as workspace:
        await run_shell(workspace, f"{FIX_COMMAND}; git commit -qam 'For initech'")
        commit = await workspace.commit_changes("Fixed for initech.")
    assert ("initech" in run_git(Mirror(home, str(repo)).get_ticket_mirror(1).directory, "log", commit)) is quoted


async def test_worker_commits_are_squashed_into_one(workspace_harness, home, repo):
    workspace_harness.configure_repo(repo, author="Desk <desk@example.invalid>")
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        script = (
            f"echo x >scratch; git add .; git commit -qm one; git rm -q scratch; {FIX_COMMAND}; git commit -qam two"
        )
        proof = await run_and_prove(workspace, script)
        assert (proof.verdict, len(proof.changes)) == ("proved", 1)
        assert await workspace.commit_changes("Again") == proof.commit
        assert await run_shell(workspace, "git status --short; git log --format=%an:%s") == "Desk:Change\nTest:Start"


async def test_worker_git_hooks_and_config_run_nothing_on_host(workspace_harness, home, repo, tmp_path, monkeypatch):
    marker = tmp_path / "ran-outside"
    program = f"touch {marker} 2>/dev/null; cat"
    (tmp_path / "gitconfig").write_text(
        f'[filter "users"]\nsmudge = "{program}"\n[diff "users"]\ntextconv = "{program}"\n'
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    script = f"""{FIX_COMMAND}; mkdir .git/hooks
        for hook in pre-commit post-commit post-checkout pre-push reference-transaction; do
          printf '#!/bin/sh\\ntouch {marker}; exit 1\\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done
        for key in core.fsmonitor core.sshCommand diff.external filter.own.clean; do git config $key '{program}'; done
        printf '.gitignore filter=users\\ncalculator.py diff=users\\ntest_* filter=own\\n' >.gitattributes"""
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        proof = await run_and_prove(workspace, script)
        assert "a + b" in await workspace.get_diff(proof.commit, max_characters=9000)
        await workspace.list_changed_paths()
    await Mirror(home, str(repo)).get_ticket_mirror(ticket.id).push(ticket.branch, proof.commit)
    await remove_workspace(home, ticket.id)
    assert proof.verdict == "proved"
    assert not marker.exists()


@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git",
        "echo junk >.git/index",
        "touch .git/index.lock",
        "git switch -q --orphan x; git checkout -q origin/HEAD -- .",
    ],
)
async def test_work_is_committed_when_git_directory_is_damaged(workspace_harness, repo, damage):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        assert (await run_and_prove(workspace, f"{damage}; {FIX_COMMAND}")).verdict == "proved"


async def test_unusual_file_names_are_preserved(workspace_harness, repo):
    proof = await workspace_harness.prove_script(
        repo, f"{FIX_COMMAND}; touch -- $'caf\\xe9.txt' $'two\\nlines' '-a b' 说明.md"
    )
    assert proof.verdict == "proved"
    assert {change.path for change in proof.changes} == {
        "calculator.py",
        "caf\\xe9.txt",
        "two\nlines",
        "-a b",
        "说明.md",
    }


async def test_remove_workspace_keeps_unsaved_work(workspace_harness, home, repo):
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, FIX_COMMAND)
        assert not await remove_workspace(home, ticket.id)
    assert not await remove_workspace(home, ticket.id)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, "git stash -q")
    assert not await remove_workspace(home, ticket.id)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, "git stash pop -q")
        unpushed = await workspace.commit_changes("Fix")
    assert await remove_workspace(home, ticket.id)
    assert not home.get_workspace_directory(ticket.id).exists()
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert await run_shell(workspace, "git status --short; git rev-parse HEAD") == unpushed
    await asyncio.sleep(0.02)
    (home.get_workspace_directory(ticket.id) / "checkout/by-hand.txt").touch()
    assert not await remove_workspace(home, ticket.id)


async def test_close_takes_no_second_snapshot_when_unchanged_checkout_is_not_used_again(
    workspace_harness, home, repo, monkeypatch
):
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await workspace.commit_changes("Nothing")
        monkeypatch.setattr(SandboxClone, "create_snapshot", None)
    assert await remove_workspace(home, ticket.id)


@pytest.mark.parametrize("writer", ["command", "file write", "running command", "stdio server", "earlier stash"])
async def test_remove_workspace_keeps_work_that_an_empty_commit_lacks(workspace_harness, home, repo, writer):
    ticket = await workspace_harness.create_ticket(repo)
    directory = home.get_workspace_directory(ticket.id)
    delayed_write = "until [ -e /tmp/start ]; do sleep 0.01; done; touch late.txt; sleep 60"
    async with workspace_harness.open_ticket_workspace(ticket) as workspace, AsyncExitStack() as stack:
        sandbox = await workspace.get_sandbox()
        if writer == "running command":
            await sandbox.start_command(delayed_write)
        elif writer == "stdio server":
            await stack.enter_async_context(sandbox.connect_stdio(delayed_write, env={}))
        elif writer == "earlier stash":
            await run_shell(workspace, f"{FIX_COMMAND}; git stash -q")
        await workspace.commit_changes("Nothing")
        if writer == "command":
            await run_shell(workspace, "touch late.txt")
        elif writer == "file write":
            await sandbox.write_file("late.txt", b"")
        elif writer != "earlier stash":
            (directory / "state/tmp/start").touch()
            await async_wait_until((directory / "checkout/late.txt").exists)
    assert not await remove_workspace(home, ticket.id)


async def test_fork_starts_from_working_tree_and_merges_back(workspace_harness, repo):
    commit_files(repo, {"list.txt": "a\nb\nc\nd\ne\n"})
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        await run_shell(workspace, "echo mine >unsaved.txt")
        async with workspace.open_fork("one", read_only=False) as fork:
            assert await workspace.merge_fork(await fork.commit_changes("Nothing")) == []
            await run_shell(fork, "cp unsaved.txt copy.txt; sed -i s/a/A/ list.txt")
        async with workspace.open_fork("one", read_only=False) as fork:
            result = await fork.commit_changes("Task")
            assert [change.path for change in await fork.list_changes(result)] == ["copy.txt", "list.txt"]
        await run_shell(workspace, "sed -i s/e/E/ list.txt")
        assert await workspace.merge_fork(result) == []
        assert await run_shell(workspace, "cat copy.txt unsaved.txt list.txt | xargs") == "mine mine A b c d E"


async def test_merge_fork_changes_nothing_when_it_conflicts(workspace_harness, repo):
    async with (
        workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace,
        workspace.open_fork("one", read_only=False) as fork,
    ):
        await run_shell(fork, "touch new.txt; sed -i 's/a - b/b + a/' calculator.py")
        await run_shell(workspace, FIX_COMMAND)
        assert await workspace.merge_fork(await fork.commit_changes("Task")) == ["calculator.py"]
        assert (
            await run_shell(workspace, "git status --short; tail -1 calculator.py")
            == "M calculator.py\n    return a + b"
        )


async def test_read_only_workspace_shows_work_and_rejects_writes(workspace_harness, home, repo):
    ticket = await workspace_harness.create_ticket(repo)

    async def read_from_side_view():
        async with open_read_only_workspace(
            workspace_harness.runtime,
            ticket,
            await workspace_harness.get_mandate(ticket),
            credential=workspace_harness.credential_provider,
        ) as view:
            return await run_shell(
                view, "if touch x 2>/dev/null; then exit 1; fi; git status -s; tail -1 calculator.py"
            )

    assert await read_from_side_view() == "return a - b"
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, FIX_COMMAND)
        assert await read_from_side_view() == "M calculator.py\n    return a + b"
        assert (await run_and_prove(workspace, "true")).verdict == "proved"
    assert await remove_workspace(home, ticket.id)
    assert await read_from_side_view() == "return a + b"
    assert not list(home.workspaces_directory.glob("reading-*"))


async def test_base_files_are_readable_before_setup_finishes(workspace_harness, repo):
    (repo / "CLAUDE.md").symlink_to("docs/AGENTS.md")
    commit_files(repo, {"docs/AGENTS.md": "Be brief.", ".github/PULL_REQUEST_TEMPLATE.md": "\ufeff## Why\r\n"})
    workspace_harness.configure_repo(repo, setup="sleep 600")
    async with (
        asyncio.timeout(30),
        workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace,
    ):
        assert await workspace.resolve_base_path("CLAUDE.md") == "docs/AGENTS.md"
        assert await workspace.read_base_file("CLAUDE.md") == b"Be brief."
        assert await workspace.read_pull_request_template() == "## Why"


async def test_submodule_is_checked_out_and_edits_inside_it_are_rejected(workspace_harness, repo, tmp_path):
    library = make_repo(tmp_path / "library", {"value.txt": "42"})
    run_git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib/library")
    commit_files(repo, {})
    async with workspace_harness.open_ticket_workspace(
        await workspace_harness.create_ticket(repo, check="grep 42 lib/library/value.txt && grep + calculator.py")
    ) as workspace:
        proof = await run_and_prove(workspace, FIX_COMMAND)
        assert (proof.verdict, len(proof.changes)) == ("proved", 1)
        with pytest.raises(InfrastructureError, match=r"inside a submodule \(lib/library\)"):
            await run_and_prove(workspace, "echo 43 >lib/library/value.txt")


async def test_staged_submodule_needs_approval(workspace_harness, repo):
    nested = "git init -q vendored; cd vendored; touch a; git add a; git -c user.name=a -c user.email=a@b commit -qm a"
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; {nested}; cd ..; git add vendored")
    assert (proof.verdict, proof.concerns[0].path) == ("needs_approval", "vendored")


LFS_FILES = {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "version https://git-lfs.github.com/spec/v1\n"}


async def test_change_is_proved_with_a_notice_when_repository_uses_lfs(workspace_harness, repo):
    commit_files(repo, LFS_FILES)
    assert (await workspace_harness.prove_script(repo, FIX_COMMAND)).verdict == "proved"
    assert "Git LFS" in workspace_harness.notices[-1]


async def test_verdict_is_cannot_run_when_change_adds_lfs_content(workspace_harness, repo):
    commit_files(repo, LFS_FILES)
    proof = await workspace_harness.prove_script(repo, f"{FIX_COMMAND}; echo content >b.bin")
    assert proof.verdict == "cannot_run"
    assert "Git LFS" in proof.reason and "b.bin" in proof.reason


async def test_list_changed_paths_does_not_modify_index(workspace_harness, home, repo):
    ticket = await workspace_harness.create_ticket(repo)
    index = home.get_workspace_directory(ticket.id) / "checkout/.git/index"
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, f"{FIX_COMMAND}; touch -d 2020-01-01 test_calculator.py")
        before = index.read_bytes()
        assert await workspace.list_changed_paths() == ["calculator.py"]
        assert index.read_bytes() == before
        await run_shell(workspace, "touch staged loose; git add staged")
        assert await workspace.list_changed_paths() == ["calculator.py", "loose", "staged"]


async def test_list_committed_paths_includes_edits_only_after_a_commit(workspace_harness, repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        await run_shell(workspace, f"{FIX_COMMAND}; touch staged loose; git add staged")
        assert await workspace.list_committed_paths() == []
        await workspace.commit_changes("All")
        assert await workspace.list_committed_paths() == ["calculator.py", "loose", "staged"]


async def test_checkout_has_current_tags_of_origin(workspace_harness, repo):
    run_git(repo, "tag", "-am", "One", "v1")
    run_git(repo, "tag", "withdrawn")
    proof = await workspace_harness.prove_script(
        repo, f"git describe | grep -x v1; {FIX_COMMAND}", check="git describe | grep ^v1-1-"
    )
    assert proof.checks[0].passed
    run_git(repo, "tag", "-d", "withdrawn")
    run_git(repo, "tag", "v2", commit_files(repo, {"more.txt": ""}))
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        assert await run_shell(workspace, "git tag | xargs; git describe --tags") == "v1 v2\nv2"


async def test_sandbox_exposes_no_commit_of_another_ticket(workspace_harness, home, repo):
    first, second = await workspace_harness.create_ticket(repo), await workspace_harness.create_ticket(repo)
    first.branch, second.branch = "bot/12", "bot/1"
    async with workspace_harness.open_ticket_workspace(first) as workspace:
        await run_shell(workspace, "echo confidential >plan.txt")
        first.commit = first.pushed = await workspace.commit_changes("Plan")
    await Mirror(home, str(repo)).get_ticket_mirror(first.id).push(first.branch, first.commit)
    dump_objects_command = "git cat-file --batch-all-objects --batch"
    run_git(repo, "switch", "-q", first.branch)
    commit_files(repo, {"review.txt": "confidential too"})
    run_git(repo, "switch", "-q", "main")
    async with workspace_harness.open_ticket_workspace(first) as workspace:
        assert await run_shell(workspace, f"{dump_objects_command} | grep -ac confidential") == "2"
    async with workspace_harness.open_ticket_workspace(second) as workspace:
        assert await run_shell(workspace, f"{dump_objects_command} | grep -ac confidential || true") == "0"
        assert await run_shell(workspace, f"ls {home.mirrors_directory}/*/tickets") == str(second.id)


@pytest.mark.parametrize("packed", [False, True])
async def test_ticket_resumes_when_started_by_first_release(workspace_harness, home, repo, packed):
    ticket = await workspace_harness.create_ticket(repo)
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        await run_shell(workspace, FIX_COMMAND)
        fixed = await workspace.commit_changes("Fix")
        await run_shell(workspace, "touch unsaved.txt")
    # That release kept everything in the shared mirror, which its checkouts used as an alternate.
    ticket_mirror = Mirror(home, str(repo)).get_ticket_mirror(ticket.id)
    for part in ("refs", "objects"):
        shutil.copytree(
            ticket_mirror.directory / part,
            ticket_mirror.shared_mirror.directory / part,
            ignore=lambda *_: ["info"],
            dirs_exist_ok=True,
        )
    shutil.rmtree(ticket_mirror.directory)
    if packed:
        run_git(ticket_mirror.shared_mirror.directory, "pack-refs", "--all")
    (home.get_workspace_directory(ticket.id) / "borrowed").write_text(ticket_mirror.name)
    (home.get_workspace_directory(ticket.id) / "checkout/.git/objects/info/alternates").write_text(
        f"{ticket_mirror.shared_mirror.directory}/objects\n"
    )
    async with workspace_harness.open_ticket_workspace(ticket) as workspace:
        assert workspace.checkout_refs.head_commit == fixed
        proof = await run_and_prove(workspace, "true")
    assert (proof.verdict, [change.path for change in proof.changes]) == ("proved", ["calculator.py", "unsaved.txt"])


async def test_snapshot_pack_contains_only_new_objects(workspace_harness, repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        for script in ("mkdir data; head -c 100000 /dev/urandom >data/large", "touch data/small"):
            await run_shell(workspace, script)
            await workspace.save_snapshot()
        sizes = sorted(
            pack.stat().st_size for pack in workspace.checkout_refs.mirror.directory.glob("objects/pack/*.pack")
        )
    assert sizes[0] < 2000 < 100_000 < sizes[1]


async def test_changed_paths_are_reported_during_the_work_and_at_its_end(workspace_harness, repo, monkeypatch):
    monkeypatch.setattr(changed_paths, "_DEBOUNCE_SECONDS", 0)
    ticket = await workspace_harness.create_ticket(repo)
    async with (
        workspace_harness.open_ticket_workspace(ticket) as workspace,
        changed_paths.track_changed_paths(workspace_harness.runtime, ticket, workspace, enabled=True) as report_step,
    ):
        await run_shell(workspace, FIX_COMMAND)
        report_step()
        await async_wait_until(
            lambda: workspace_harness.store.read(events.get_latest_event, ticket.id, ChangedPathsUpdated)
        )
        await run_shell(workspace, "touch later.txt")
        await workspace.commit_changes("Fix")
    reports = await workspace_harness.store.read(events.list_events, ticket.id, ChangedPathsUpdated)
    assert [report.paths for report in reports] == [("calculator.py",), ("calculator.py", "later.txt")]
