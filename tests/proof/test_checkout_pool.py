"""A checkout that reuses an earlier one has exactly its commit's tree."""

import asyncio
import os
import subprocess
import time
from itertools import count
from types import SimpleNamespace

import pytest

from frontdesk.git.checkouts import check_out_commit
from frontdesk.git.mirror import Mirror
from frontdesk.proof import checkout_pool
from frontdesk.proof.checkout_pool import MIN_REUSED_FILE_COUNT, CheckoutPool
from frontdesk.sandbox.filesystem import remove_tree, walk_tree
from tests.support.repos import commit_files, make_repo
from tests.support.workspaces import FIX_COMMAND, run_and_prove

FILES = {path: f"{path}\n" for path in ("top", "a/one", "a/deep/two", "b/one", "b/deep/two", "kept/file", "old/x/file")}
COMMIT_CHANGES = {"b/one": "edited\n", "old/x/file": None, "new/file": "new\n"}
RUN_SCRIPTS = (
    "true",
    "touch stray a/deep/stray; mkdir a/empty",
    "cp -p a/one copy; echo a/two >a/one; touch -r copy a/one",
    "chmod +x a/deep/two",
    "chmod 500 a; chmod 700 b/deep",
    "mv a c; mv b a; mv c b",
    "mv a/deep c; mv b/deep a; mv c b/deep",
    "mv a ../moved; ln -s ../moved a",
    "rm -r a/deep top old",
    "ln a/one link; echo more >>link",
    "touch a/deep/stray; git add -A; git config core.autocrlf true; echo '* eol=crlf' >.gitattributes",
)


def describe_tree(checkout):
    return {
        os.path.relpath(entry.path, checkout): (
            entry.stat(follow_symlinks=False).st_mode,
            entry.is_file(follow_symlinks=False) and entry.name != "index" and (checkout / entry.path).read_bytes(),
        )
        for entry in walk_tree(checkout)
    }


@pytest.fixture
def supports_reuse(tmp_path):
    return checkout_pool._does_write_update_ctime(tmp_path / "probe")


async def create_pool(home, repo):
    mirror = Mirror(home, str(repo))
    await mirror.fetch(["refs/heads/main"])
    return CheckoutPool(mirror, home.workspaces_directory / "runs")


async def run_then_check_out(home, tmp_path, script, changes):
    """Run `script` on the base, and assert that the next checkout equals a new one. Return whether it was reused."""
    repo = make_repo(tmp_path / "repo", FILES)
    base, commit = commit_files(repo, {}), commit_files(repo, changes)
    pool = await create_pool(home, repo)
    await check_out_commit(pool.mirror, tmp_path / "expected", commit, trusted_commit=base)
    async with pool.enable_reuse(MIN_REUSED_FILE_COUNT):
        async with pool.open_checkout(base, base) as (directory, _):
            initial_ctime_ns = (directory / "checkout/kept/file").stat().st_ctime_ns
            await asyncio.to_thread(subprocess.run, ["sh", "-ec", script], cwd=directory / "checkout", check=True)
        async with pool.open_checkout(commit, base) as (directory, _):
            assert describe_tree(directory / "checkout") == describe_tree(tmp_path / "expected")
            is_reused = (directory / "checkout/kept/file").stat().st_ctime_ns == initial_ctime_ns
    assert not list(pool.runs_directory.iterdir())
    return is_reused


@pytest.mark.parametrize("script", RUN_SCRIPTS)
async def test_reused_checkout_equals_new_checkout(home, tmp_path, supports_reuse, script):
    assert await run_then_check_out(home, tmp_path, script, COMMIT_CHANGES) == supports_reuse


@pytest.mark.parametrize("script", [*RUN_SCRIPTS, "echo more >>kept/file", "echo more >>b/deep/two"])
async def test_reused_checkout_equals_new_checkout_when_second_run_modifies_it(home, tmp_path, script):
    repo = make_repo(tmp_path / "repo", FILES)
    base, commit = commit_files(repo, {}), commit_files(repo, COMMIT_CHANGES)
    pool = await create_pool(home, repo)
    await check_out_commit(pool.mirror, tmp_path / "expected", commit, trusted_commit=base)
    async with pool.enable_reuse(MIN_REUSED_FILE_COUNT):
        for run_commit, run_script in ((commit, "true"), (base, script)):
            async with pool.open_checkout(run_commit, base) as (directory, _):
                command = ["sh", "-ec", run_script]
                await asyncio.to_thread(subprocess.run, command, cwd=directory / "checkout", check=True)
        async with pool.open_checkout(commit, base) as (directory, _):
            assert describe_tree(directory / "checkout") == describe_tree(tmp_path / "expected")


async def test_every_directory_stays_reusable_when_commit_changes(home, tmp_path, supports_reuse):
    repo = make_repo(tmp_path / "repo", FILES)
    base, commit = commit_files(repo, {}), commit_files(repo, COMMIT_CHANGES)
    pool, ctimes_by_run = await create_pool(home, repo), []
    async with pool.enable_reuse(MIN_REUSED_FILE_COUNT):
        for run_commit in (base, commit, commit, commit):
            async with pool.open_checkout(run_commit, base) as (directory, _):
                ctimes_by_run.append([file.stat().st_ctime_ns for file in sorted(directory.glob("checkout/[ab]/one"))])
    assert (ctimes_by_run[1] == ctimes_by_run[3]) == supports_reuse


async def test_checkout_is_created_again_when_spare_was_removed(home, repo):
    commit, pool = commit_files(repo, FILES), await create_pool(home, repo)
    async with pool.enable_reuse(MIN_REUSED_FILE_COUNT):
        async with pool.open_checkout(commit, commit) as (directory, _):
            expected_tree = describe_tree(directory / "checkout")
        remove_tree(pool.runs_directory)
        async with pool.open_checkout(commit, commit) as (directory, _):
            assert describe_tree(directory / "checkout") == expected_tree


async def test_checkout_is_not_reused_when_attributes_differ(home, tmp_path):
    assert not await run_then_check_out(home, tmp_path, "true", {".gitattributes": "* text eol=crlf\n"})


async def test_proof_makes_one_new_checkout_when_check_is_quicker_than_checkout(
    workspace_harness, repo, monkeypatch, supports_reuse
):
    new_checkout_commits = []

    async def record_checkout(mirror, directory, commit, **options):
        if not directory.exists():
            new_checkout_commits.append(commit)
        return await check_out_commit(mirror, directory, commit, **options)

    monkeypatch.setattr(checkout_pool, "MIN_REUSED_FILE_COUNT", 0)
    monkeypatch.setattr(checkout_pool, "check_out_commit", record_checkout)
    monkeypatch.setattr(checkout_pool, "time", SimpleNamespace(**vars(time) | {"monotonic": count(step=600).__next__}))
    commit_files(repo, FILES)
    workspace_harness.configure_repo(repo, check="grep 'a + b' calculator.py")
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND)
    assert proof.verdict == "proved"
    assert (new_checkout_commits == [proof.base]) == supports_reuse


async def test_verifier_reuses_checkouts_without_seeing_leftovers(workspace_harness, repo, monkeypatch, supports_reuse):
    monkeypatch.setattr(checkout_pool, "MIN_REUSED_FILE_COUNT", 0)
    commit_files(repo, FILES)
    workspace_harness.configure_repo(repo, check="touch a/deep/stray; grep 'a + b' calculator.py")
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        proof = await run_and_prove(workspace, FIX_COMMAND)
        runs_directory = workspace._checkout_pool.runs_directory
        proof_ctimes = {file.stat().st_ctime_ns for file in runs_directory.glob("*/checkout/kept/file")}
        for revision in ("commit", "base"):
            async with workspace.open_disposable_sandbox(proof.base, proof.commit, revision) as sandbox:
                command = "git status --porcelain; echo stray >>b/one; stat -c %.9Z kept/file | tr -d ."
                output = (await sandbox.run(command, timeout_seconds=60)).output.head
                assert (int(output) in proof_ctimes) == supports_reuse
    assert not list(runs_directory.iterdir())


async def test_checkout_opens_when_another_stays_open(home, repo):
    commit, pool = commit_files(repo, FILES), await create_pool(home, repo)
    async with (
        pool.enable_reuse(MIN_REUSED_FILE_COUNT),
        pool.open_checkout(commit, commit) as (first_directory, _),
        pool.open_checkout(commit, commit) as (second_directory, _),
    ):
        assert describe_tree(first_directory / "checkout") == describe_tree(second_directory / "checkout")


async def test_proof_runs_see_no_leftovers_when_checkouts_are_reused(
    workspace_harness, repo, monkeypatch, supports_reuse
):
    reused_spares, move_subtrees = [], checkout_pool._move_untouched_subtrees
    monkeypatch.setattr(checkout_pool, "MIN_REUSED_FILE_COUNT", 0)
    monkeypatch.setattr(
        checkout_pool,
        "_move_untouched_subtrees",
        lambda spare, directory: reused_spares.append(spare) or move_subtrees(spare, directory),
    )
    commit_files(repo, FILES)
    workspace_harness.configure_repo(
        repo, check="touch a/deep/once; rm -f b/one; grep 'a + b' calculator.py", lint="mkdir a/deep/once && rm b/one"
    )
    proof = await workspace_harness.prove_script(repo, FIX_COMMAND)
    assert (proof.verdict, proof.lint.runs[0].status) == ("proved", "passed")
    assert bool(reused_spares) == supports_reuse
