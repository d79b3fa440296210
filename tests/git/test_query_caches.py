"""Queries that a repository answers without a git process."""

from hashlib import sha256

import pytest

from frontdesk.git import repository
from frontdesk.git.repository import BareRepository
from tests.support.repos import commit_files


async def query_commit(git_repository, commit, base):
    return (
        await git_repository.get_tree_id(commit),
        await git_repository.list_parents(commit),
        await git_repository.find_merge_base(commit, base, base),
    )


@pytest.mark.parametrize("uses_object_ids", [True, False])
@pytest.mark.parametrize("parent_count", [0, 1, 2])
async def test_created_commit_has_same_properties_as_in_git(repo, parent_count, uses_object_ids):
    parents = [commit_files(repo, {"a": "1"}), commit_files(repo, {"a": "2"})]
    creator = BareRepository(repo / ".git")
    tree = await creator.get_tree_id(parents[0]) if uses_object_ids else f"{parents[0]}^{{tree}}"
    commit = await creator.create_commit(tree, parents[:parent_count], "Change\n")
    for base in parents:
        expected = await query_commit(BareRepository(repo / ".git"), commit, base)
        assert await query_commit(creator, commit, base) == expected


async def test_created_commit_and_kept_listing_need_no_git_process(repo, monkeypatch):
    base, git_repository = commit_files(repo, {"a": "1"}), BareRepository(repo / ".git")
    tree, entries = await git_repository.get_tree_id(base), await git_repository.list_tree_entries(base)
    commit = await git_repository.create_commit(tree, [base], "Change\n")
    monkeypatch.setattr(repository, "run_git", None)
    assert await query_commit(git_repository, commit, base) == (tree, [base], base)
    assert await git_repository.list_tree_entries(base) is entries


async def test_second_repository_reuses_listing_and_subjects_of_the_same_commit(repo, monkeypatch):
    base = commit_files(repo, {"a": "1"})
    first, second = BareRepository(repo / ".git"), BareRepository(repo / ".git")
    entries, subjects = await first.list_tree_entries(base), await first.list_subjects(base, 2)
    monkeypatch.setattr(repository, "run_git", None)
    assert len(subjects) == 2
    assert (await second.list_tree_entries(base), await second.list_subjects(base, 2)) == (entries, subjects)


async def test_commit_with_entries_is_reused_only_for_equal_arguments(repo, monkeypatch):
    parents = [commit_files(repo, {"a": "1", "b": "1"}), commit_files(repo, {"b": "2"})]
    git_repository = BareRepository(repo / ".git")
    entry = (await git_repository.list_tree_entries(parents[1]))["b"]
    cases = [(parent, entries) for parent in parents for entries in ({"a": None}, {"a": entry}, {"c": entry})]
    commits = [await git_repository.commit_with_entries(*case) for case in cases]
    monkeypatch.setattr(repository, "run_git", None)
    assert len(set(commits)) == len(cases)
    assert [await git_repository.commit_with_entries(*case) for case in cases] == commits


async def test_blobs_have_same_content_and_digest_when_only_some_are_cached(repo):
    contents = [b"small", b"", b"x" * (1 << 20), b"y" * ((1 << 20) + 1)]
    git_repository = BareRepository(repo / ".git")
    expected = dict(zip(await git_repository.write_blobs(contents), contents, strict=True))
    assert await git_repository.read_blobs(list(expected)[:1]) == dict(list(expected.items())[:1])
    digests = await git_repository.compute_blob_digests(expected)
    assert digests == {oid: (sha256(content).hexdigest(), len(content)) for oid, content in expected.items()}
    assert await git_repository.read_blobs(expected) == expected
    assert sum(map(len, git_repository._blob_cache.values())) <= repository._MAX_BLOB_CACHE_BYTES


async def test_small_blob_is_read_once(repo, monkeypatch):
    git_repository = BareRepository(repo / ".git")
    [oid] = await git_repository.write_blobs([b"content"])
    await git_repository.compute_blob_digests([oid])
    monkeypatch.setattr(repository, "open_git_process", None)
    assert await git_repository.read_blobs([oid]) == {oid: b"content"}
