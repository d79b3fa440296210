"""A snapshot stages only the paths that `git status` lists, and that never hides an edit."""

import random
from shlex import quote

import pytest

from tests.support.repos import commit_files
from tests.support.workspaces import run_shell

NAMES = [
    "plain",
    " lead",
    "trail ",
    "? mark",
    "1 .M a b c d e f g",
    '"quoted"',
    "a\nb",
    "c\r",
    "*",
    ":(top)",
    "é",
    "d/e",
]
EDITS = [
    "rm -rf {0}; mkdir -p d; echo {2} >{0}",
    "echo {2} >>{0}",
    "rm -rf {0}",
    "rm -rf {0}; mkdir {0}; echo {2} >{0}/inner",
    "rm -rf {0}; ln -s {1} {0}",
    "chmod +x {0}",
    "mv {0} {1}",
    "touch {0}",
    "git add -- {0}",
    "git add -N -- {0}",
    "git rm -qr --cached -- {0}",
    "git commit -qam {2}",
    "echo d >>.gitignore",
]


@pytest.fixture
async def workspace(workspace_harness, repo):
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as opened:
        yield opened


async def test_snapshot_stages_nothing_when_clone_has_no_edits(workspace):
    await run_shell(workspace, "cat calculator.py; mkdir __pycache__; touch __pycache__/ignored.pyc")
    assert await workspace.commit_changes("Nothing") == workspace.start_commit
    assert await run_shell(workspace, "wc -c </tmp/.frontdesk.index; git status --short") == "0"


@pytest.mark.parametrize(
    ("script", "expected_path"),
    [
        ("sed 's/a - b/a + b/' calculator.py >/tmp/same-size; cat /tmp/same-size >calculator.py", "calculator.py"),
        ("git config status.showUntrackedFiles no; echo x >new", "new"),
        ("git config core.fileMode false; chmod +x calculator.py", "calculator.py"),
        ("echo x >new; git add new; git commit -qm New", "new"),
        ("git switch -qc other; echo x >new; git add new; git commit -qm New", "new"),
        ("git init -q nested; echo x >nested/new", "nested/new"),
        ("rm calculator.py", "calculator.py"),
    ],
)
async def test_edit_is_committed_when_it_follows_a_pristine_snapshot(workspace, script, expected_path):
    assert await workspace.save_snapshot() == workspace.start_commit
    await run_shell(workspace, script)
    changes = await workspace.list_changes(await workspace.commit_changes("Change"))
    assert [change.path for change in changes] == [expected_path]


@pytest.mark.parametrize("script", ["git switch -q --detach", "git switch -qc other", "mkdir .git/sequencer"])
async def test_commit_returns_clone_to_its_branch_when_no_file_changed(workspace, script):
    branch = await run_shell(workspace, "git branch --show-current")
    await run_shell(workspace, script)
    assert await workspace.commit_changes("Nothing") == workspace.start_commit
    assert await run_shell(workspace, "git branch --show-current; test ! -e .git/sequencer") == branch


@pytest.mark.parametrize("seed", range(3))
async def test_snapshot_equals_staging_every_file_after_random_edits(workspace_harness, repo, seed):
    generator = random.Random(seed)
    commit_files(repo, dict.fromkeys(generator.sample(NAMES, 6), "original"))
    async with workspace_harness.open_ticket_workspace(await workspace_harness.create_ticket(repo)) as workspace:
        for _ in range(12):
            edits = (
                edit.format(*(quote(f"./{name}") for name in generator.sample(NAMES, 2)), generator.randrange(10))
                for edit in generator.choices(EDITS, k=4)
            )
            await run_shell(workspace, f"set +e; {'; '.join(edits)}; true")
            tree = await workspace.checkout_refs.mirror.get_tree_id(await workspace.save_snapshot())
            script = "export GIT_INDEX_FILE=/tmp/expected; cp -p .git/index /tmp/expected; git add -A; git write-tree"
            assert tree == await run_shell(workspace, script)


async def test_long_change_is_staged_as_one_pack_only_in_first_snapshot(workspace):
    mirror = workspace.checkout_refs.mirror
    create_files = "for index in $(seq 200); do echo $index {} >$(printf %0100d $index); done"
    other_files = r"echo '*.txt text' >.gitattributes; printf 'a\r\n' >crlf.txt; touch empty; ln -s empty link"
    for version in (1, 2):
        await run_shell(workspace, f"{create_files.format(version)}; {other_files if version == 1 else 'true'}")
        tree = await mirror.get_tree_id(await workspace.save_snapshot())
        assert await run_shell(workspace, "ls .git/objects/pack/*.pack | wc -l") == "1"
        script = "export GIT_INDEX_FILE=/tmp/expected; git add -A 2>/dev/null; git write-tree"
        assert tree == await run_shell(workspace, script)
