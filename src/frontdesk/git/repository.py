"""Reads and creates git objects and refs in a bare repository."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from weakref import WeakValueDictionary

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.settings.repos import AUTHOR_PATTERN
from frontdesk.git.command import (
    GitCommandError,
    build_isolated_environment,
    decode_path,
    encode_path,
    open_git_process,
    run_git,
)
from frontdesk.git.signing import CommitSigner

FILE_MODE, SYMLINK_MODE, SUBMODULE_MODE = "100644", "120000", "160000"
OBJECT_ID_PATTERN = re.compile(r"[0-9a-f]{40}")
_MAX_BLOB_CACHE_BYTES = 1 << 20
_DEFAULT_AUTHOR = "Frontdesk <frontdesk@localhost>"


class TreeEntry(NamedTuple):
    """The mode and object id of a path in a tree."""

    mode: str
    oid: str


class PathDifference(NamedTuple):
    """The change to one path. `old` is None for a creation, and `new` for a deletion."""

    path: str
    old: TreeEntry | None
    new: TreeEntry | None
    added_lines: int
    removed_lines: int


class _TreeListing(dict[str, TreeEntry]):
    """The entries of a tree by path. Unlike a plain `dict`, it can be weakly referenced."""


class _CreatedCommit(NamedTuple):
    tree: str
    parents: tuple[str, ...]


# A commit id determines its files and its subjects, so the Tickets that start from one commit share them.
_tree_listings: WeakValueDictionary[str, _TreeListing] = WeakValueDictionary()


@lru_cache(maxsize=16)
def _get_subject_cache(commit: str, max_count: int) -> list[str]:
    """Return the list that holds the result of `list_subjects` for these arguments. It is empty until then."""
    return []


class BareRepository:
    """Runs git plumbing commands on a bare repository, isolated from the user's git config."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._output_cache: dict[tuple[str, ...], bytes] = {}
        self._digest_cache: dict[str, tuple[str, int]] = {}
        self._blob_cache: dict[str, bytes] = {}
        self._blob_cache_bytes = 0
        self._created_commits: dict[str, _CreatedCommit] = {}
        self._commits_by_entries: dict[tuple[str, frozendict[str, TreeEntry | None]], str] = {}

    async def run_git(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        allowed_exit_codes: tuple[int, ...] = (0,),
    ) -> bytes:
        return await run_git(
            *arguments,
            cwd=self.directory,
            env=self._build_environment() | dict(env or {}),
            stdin=stdin,
            allowed_exit_codes=allowed_exit_codes,
        )

    async def run_git_and_split(self, *arguments: str, allowed_exit_codes: tuple[int, ...] = (0,)) -> list[str]:
        return decode_path(await self.run_git(*arguments, allowed_exit_codes=allowed_exit_codes)).split()

    async def has_commit(self, commit: str) -> bool:
        return bool(
            await self.run_git_and_split(
                "rev-parse", "-q", "--verify", f"{commit}^{{commit}}", allowed_exit_codes=(0, 1)
            )
        )

    async def resolve_commit(self, revision: str) -> str | None:
        """Return the id of the commit that `revision` names, or None if it names none."""
        arguments = ("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        output = await self.run_git_and_split(*arguments, allowed_exit_codes=(0, 1, 128))
        return output[0] if output and output[0].isalnum() else None

    async def list_subjects(self, commit: str, max_count: int) -> list[str]:
        """List the subjects of the newest `max_count` commits up to the commit id `commit`, except merges."""
        if not (subjects := _get_subject_cache(commit, max_count)):
            output = await self.run_git("log", "--no-merges", f"-{max_count}", "--format=%s", commit, "--")
            subjects[:] = output.decode(errors="replace").splitlines()
        return subjects.copy()

    async def get_tree_id(self, commit: str) -> str:
        if created := self._created_commits.get(commit):
            return created.tree
        return (await self._run_git_cached("rev-parse", f"{commit}^{{tree}}")).decode().strip()

    async def list_parents(self, commit: str) -> list[str]:
        if created := self._created_commits.get(commit):
            return list(created.parents)
        return (await self._run_git_cached("rev-parse", f"{commit}^@")).decode().split()

    async def find_merge_base(self, commit: str, *other_commits: str) -> str | None:
        """Return the newest common ancestor of `commit` and any of `other_commits`, or None."""
        if commit in other_commits:
            return commit
        created = self._created_commits.get(commit)
        if created and len(created.parents) == 1 and set(other_commits) == set(created.parents):
            return created.parents[0]
        return (
            await self._run_git_cached("merge-base", commit, *other_commits, allowed_exit_codes=(0, 1))
        ).decode().strip() or None

    async def is_ancestor(self, ancestor: str, commit: str) -> bool:
        """Return True if the history of `commit` contains `ancestor`. A commit that is missing is no ancestor."""
        return ancestor == commit or (
            await self.has_commit(ancestor) and await self.find_merge_base(ancestor, commit) == ancestor
        )

    async def list_refs(self, prefix: str) -> dict[str, str]:
        """Return the commit ids of the refs under `prefix`, keyed by name without the prefix."""
        return {name.removeprefix(prefix): oid for name, oid in (await self.find_refs(prefix)).items()}

    async def find_refs(self, *patterns: str) -> dict[str, str]:
        """Return the object ids of the refs that match `patterns`, by full name."""
        output = await self.run_git("for-each-ref", "--format=%(objectname) %(refname)", *patterns)
        return {row[41:]: row[:40] for row in decode_path(output).split("\n")[:-1]}

    async def set_refs(self, refs: Mapping[str, str]) -> None:
        lines = "".join(f"update {name} {oid}\n" for name, oid in refs.items())
        await self.run_git("update-ref", "--stdin", stdin=lines.encode())

    async def list_tree_entries(self, commit: str) -> Mapping[str, TreeEntry]:
        """Return the files of the commit id `commit`. The result is reused for as long as a caller keeps it."""
        if (entries := _tree_listings.get(commit)) is None:
            output = await self.run_git("ls-tree", "-rz", commit)
            entries = _tree_listings[commit] = await asyncio.to_thread(_parse_tree_entries, output)
        return entries

    async def list_submodules(self, commit: str) -> dict[str, TreeEntry]:
        entries = await asyncio.to_thread(_parse_tree_entries, await self.run_git("ls-tree", "-rdz", commit))
        return {path: entry for path, entry in entries.items() if entry.mode == SUBMODULE_MODE}

    async def read_blobs(self, oids: Iterable[str]) -> dict[str, bytes]:
        blobs: dict[str, bytes] = {}
        async for oid, chunk in self._stream_blobs(oids, chunk_bytes=None):
            blobs[oid] = chunk
        return blobs

    async def compute_blob_digests(self, oids: Iterable[str]) -> dict[str, tuple[str, int]]:
        """Return each blob's SHA-256 and size in bytes, streaming its content to limit memory use."""
        unique_oids = set(oids)
        digests: dict[str, tuple[str, int]] = {}
        digest, size = hashlib.sha256(), 0
        async for oid, chunk in self._stream_blobs(unique_oids - self._digest_cache.keys(), chunk_bytes=1 << 20):
            if oid not in digests:
                digest, size = hashlib.sha256(), 0
            digest.update(chunk)
            size += len(chunk)
            digests[oid] = digest.hexdigest(), size
        self._digest_cache |= digests
        return {oid: self._digest_cache[oid] for oid in unique_oids}

    async def list_differences(self, base: str, commit: str) -> list[PathDifference]:
        """Compare `base` with `commit`. A rename is a deletion and a creation, so that both paths are checked."""
        if base == commit:
            return []
        output = await self._run_git_cached("diff-tree", "-r", "-z", "--no-renames", "--raw", "--numstat", base, commit)
        return await asyncio.to_thread(_parse_differences, output)

    async def get_patch(self, base: str, commit: str, max_characters: int | None = None) -> str:
        """Return the diff from `base` to `commit`, truncated to `max_characters`.

        Without a limit, the patch includes binary changes and can be applied after `encode_path`.
        """
        options = ("diff-tree", "-p", "-M", "--no-ext-diff", "--no-textconv")
        if max_characters is None:
            return decode_path(await self.run_git(*options, "--binary", "--end-of-options", base, commit))
        async with open_git_process(
            *options, "--end-of-options", base, commit, cwd=self.directory, env=self._build_environment()
        ) as process:
            assert process.stdout
            patch = bytearray()
            while chunk := await process.stdout.read(1 << 16):
                patch += chunk
                if len(patch) > 4 * max_characters:
                    break
            else:
                _, stderr = await process.communicate()
                if process.returncode:
                    raise GitCommandError("diff", stderr)
        text = patch.decode(errors="replace").replace("\0", "\ufffd")
        truncation_marker = "\n[The rest of the diff is left out.]\n"
        if len(text) <= max_characters:
            return text
        kept_characters = max(max_characters - len(truncation_marker), 0)
        return (text[:kept_characters] + truncation_marker)[:max_characters]

    async def write_blobs(self, contents: Sequence[bytes]) -> list[str]:
        """Write blobs with one process, however many there are."""
        if not contents:
            return []
        script = b"".join(
            b"blob\nmark :%d\ndata %d\n%b\nget-mark :%d\n" % (mark, len(content), content, mark)
            for mark, content in enumerate(contents, 1)
        )
        return (await self.run_git("fast-import", "--quiet", stdin=script)).decode().split()

    @asynccontextmanager
    async def open_temporary_index(self, *read_tree_arguments: str) -> AsyncIterator[dict[str, str]]:
        """Yield the environment variables that select a temporary index populated by `git read-tree`."""
        with TemporaryDirectory(prefix="frontdesk-index-") as directory:
            env = {"GIT_INDEX_FILE": f"{directory}/index"}
            await self.run_git("read-tree", *read_tree_arguments, env=env)
            yield env

    async def write_tree(self, index: Mapping[str, str], entries: Mapping[str, TreeEntry | None]) -> str:
        """Apply `entries` to `index`, where None deletes a path, and return the resulting tree id."""
        deletion_entry = TreeEntry("0", "0" * 40)
        lines = [f"{' '.join(deletion_entry)}\t{path}\0" for path in entries]
        lines += [f"{' '.join(entry)}\t{path}\0" for path, entry in entries.items() if entry]
        await self.run_git("update-index", "-z", "--index-info", stdin=encode_path("".join(lines)), env=index)
        return (await self.run_git("write-tree", env=index)).decode().strip()

    async def commit_with_entries(self, commit: str, entries: Mapping[str, TreeEntry | None]) -> str:
        """Return a child of the commit id `commit` with `entries` replaced. The child's id is deterministic."""
        if not entries:
            return commit
        key = commit, frozendict(entries)
        if key not in self._commits_by_entries:
            async with self.open_temporary_index(commit) as index:
                tree = await self.write_tree(index, entries)
            self._commits_by_entries[key] = await self.create_commit(
                tree, [commit], "Files for a check\n", date="2000-01-01T00:00:00Z"
            )
        return self._commits_by_entries[key]

    async def create_commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        author: str = _DEFAULT_AUTHOR,
        date: str = "",
        signer: CommitSigner | None = None,
    ) -> str:
        """Create a commit of `tree` and return its id. `author` is also the committer, and `signer` signs it."""
        author_match = AUTHOR_PATTERN.fullmatch(author)
        assert author_match, "RepoSettings validates `author`"
        fields = {"NAME": author_match[1], "EMAIL": author_match[2], "DATE": date}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in fields.items() if value}
        arguments = [argument for parent in parents for argument in ("-p", parent)]
        text = message.replace("\0", "").encode(errors="replace")
        if signer:
            output = await signer.create_commit(
                [tree, *arguments], text, self.directory, self._build_environment() | env
            )
        else:
            output = await self.run_git("commit-tree", tree, *arguments, stdin=text, env=env)
        commit = output.decode().strip()
        if all(map(OBJECT_ID_PATTERN.fullmatch, (tree, *parents))):
            self._created_commits[commit] = _CreatedCommit(tree, tuple(dict.fromkeys(parents)))
        return commit

    async def has_signature(self, commit: str) -> bool:
        headers = (await self._run_git_cached("cat-file", "commit", commit)).partition(b"\n\n")[0]
        return b"\ngpgsig " in headers

    async def import_pack(self, pack: bytes) -> None:
        """Import the objects of `pack` if they pass fsck."""
        await self.run_git("index-pack", "--strict", "--fix-thin", "--stdin", stdin=pack)

    async def _run_git_cached(self, *arguments: str, allowed_exit_codes: tuple[int, ...] = (0,)) -> bytes:
        """Run git and cache its output. Only for queries about commit ids, whose results never change."""
        if arguments not in self._output_cache:
            self._output_cache[arguments] = await self.run_git(*arguments, allowed_exit_codes=allowed_exit_codes)
        return self._output_cache[arguments]

    def _build_environment(self) -> dict[str, str]:
        return build_isolated_environment() | {"GIT_DIR": str(self.directory)}

    async def _stream_blobs(self, oids: Iterable[str], chunk_bytes: int | None) -> AsyncIterator[tuple[str, bytes]]:
        """Yield each blob's id and content, in chunks of at most `chunk_bytes` or whole if that is None."""
        uncached_oids = []
        for oid in dict.fromkeys(oids):
            if oid in self._blob_cache:
                yield oid, self._blob_cache[oid]
            else:
                uncached_oids.append(oid)
        if not uncached_oids:
            return
        async with open_git_process(
            "cat-file", "--batch", "--buffer", cwd=self.directory, env=self._build_environment()
        ) as process:
            assert process.stdin and process.stdout
            process.stdin.write("".join(f"{oid}\n" for oid in uncached_oids).encode())
            process.stdin.close()
            for oid in uncached_oids:
                header = (await process.stdout.readline()).split()
                if len(header) != 3:
                    raise InfrastructureError(f"The mirror {self.directory} lacks the object {oid}.")
                remaining_bytes = size = int(header[2])
                while True:
                    chunk = await process.stdout.readexactly(min(remaining_bytes, chunk_bytes or remaining_bytes))
                    # Several steps of a Proof read the changed blobs.
                    if len(chunk) == size and self._blob_cache_bytes + size <= _MAX_BLOB_CACHE_BYTES:
                        self._blob_cache[oid] = chunk
                        self._blob_cache_bytes += size
                    yield oid, chunk
                    remaining_bytes -= len(chunk)
                    if not remaining_bytes:
                        break
                await process.stdout.readexactly(1)
            await process.wait()


def _parse_tree_entries(listing: bytes) -> _TreeListing:
    rows = (row.partition("\t") for row in decode_path(listing).split("\0")[:-1])
    return _TreeListing((path, TreeEntry(metadata[:6], metadata[-40:])) for metadata, _, path in rows)


def _parse_differences(output: bytes) -> list[PathDifference]:
    """Parse the output of `git diff-tree -z --raw --numstat`."""
    fields = decode_path(output).split("\0")[:-1]
    path_count = len(fields) // 3
    differences = []
    for index in range(path_count):
        old_mode, new_mode, old_oid, new_oid, status = fields[2 * index][1:].split()
        added, removed, path = fields[2 * path_count + index].split("\t", 2)
        old_entry = None if status == "A" else TreeEntry(old_mode, old_oid)
        new_entry = None if status == "D" else TreeEntry(new_mode, new_oid)
        differences.append(
            PathDifference(path, old_entry, new_entry, int(added.replace("-", "0")), int(removed.replace("-", "0")))
        )
    return differences
