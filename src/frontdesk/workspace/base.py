"""The part of the Workspace port that a Ticket's workspace and a Task's fork share."""

import asyncio
import posixpath
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from copy import replace

from frontdesk.core.errors import InfrastructureError
from frontdesk.core.ports.sandbox import Sandbox
from frontdesk.core.ports.workspace import DependencyManager
from frontdesk.core.proofs import FileChange
from frontdesk.core.settings.repos import RepoSettings
from frontdesk.git.checkout_refs import CheckoutRefs
from frontdesk.git.command import decode_path, format_name_list
from frontdesk.git.merge import merge_trees
from frontdesk.git.mirror import compute_short_hash
from frontdesk.git.repository import SUBMODULE_MODE, SYMLINK_MODE
from frontdesk.git.sandbox_clone import UncommittableChangeError
from frontdesk.git.signing import CommitSigner
from frontdesk.proof.changes import build_changes
from frontdesk.proof.check_runner import open_commit_sandbox
from frontdesk.proof.checkout_pool import CheckoutPool
from frontdesk.sandbox.filesystem import discard_tree, rename_for_removal
from frontdesk.utils.paths import iter_path_prefixes
from frontdesk.workspace.checkout import Checkout

_MAX_SYMLINK_DEPTH = 8
RECENT_SUBJECT_COUNT = 3


class CheckoutWorkspace:
    """A Workspace backed by a `Checkout`."""

    def __init__(self, checkout: Checkout, signer: CommitSigner | None = None) -> None:
        self._signer = signer
        self._checkout = checkout
        self._checkout_refs = checkout.checkout_refs
        self._mirror = checkout.checkout_refs.mirror
        self._checkout_pool = CheckoutPool(self._mirror, checkout.directory / "runs")
        self._forks: list[CheckoutWorkspace] = []
        self.nested_repositories: tuple[str, ...] = ()
        """The nested repositories whose files the last call of `commit_changes` added."""

    @property
    def repo_settings(self) -> RepoSettings:
        return self._checkout.base.repo_settings

    async def read_base_file(self, path: str) -> bytes | None:
        """Return the content of `path` in the base commit, or None if there is no such file."""
        path = await self.resolve_base_path(path)
        entry = self._checkout.base.files.get(path)
        return None if entry is None or entry.mode in (SUBMODULE_MODE, SYMLINK_MODE) else await self._read_entry(path)

    def list_base_paths(self) -> Collection[str]:
        return self._checkout.base.files.keys()

    async def resolve_base_path(self, path: str) -> str:
        """Return `path` with the symlinks among its components resolved inside the base commit."""
        files = self._checkout.base.files
        for _ in range(_MAX_SYMLINK_DEPTH):
            prefixes = iter_path_prefixes(path)
            link = next((prefix for prefix in prefixes if prefix in files and files[prefix].mode == SYMLINK_MODE), None)
            if link is None:
                break
            target = decode_path(await self._read_entry(link))
            path = posixpath.normpath(posixpath.join(posixpath.dirname(link), target) + path.removeprefix(link))
        return path

    async def _read_entry(self, path: str) -> bytes:
        base = self._checkout.base
        oid = base.files[path].oid
        return base.contents[path] if path in base.contents else (await self._mirror.read_blobs([oid]))[oid]

    async def list_recent_subjects(self) -> Sequence[str]:
        return await self._mirror.list_subjects(self._checkout.base.commit, RECENT_SUBJECT_COUNT)

    async def get_sandbox(self) -> Sandbox:
        return await self._checkout.get_sandbox()

    @asynccontextmanager
    async def open_snapshot_sandbox(self) -> AsyncIterator[Sandbox]:
        checkout = self._checkout
        await checkout.get_sandbox()  # `checkout.setup` is known only then.
        commit = await self.save_snapshot()
        async with open_commit_sandbox(
            self._checkout_pool, checkout.sandboxes, checkout.base, checkout.setup, commit
        ) as sandbox:
            yield sandbox

    def get_dependency_manager(self) -> DependencyManager | None:
        return None

    async def commit_changes(self, message: str) -> str:
        """Commit the working tree with `message`, and return the commit id.

        Raises `UncommittableChangeError` if a submodule has edits, or git cannot stage a file.
        """
        checkout, checkout_refs = self._checkout, self._checkout_refs
        if checkout.read_only:
            return checkout_refs.head_commit
        async with checkout.git_lock:
            snapshot = await checkout.save_snapshot_for_commit()
            if snapshot.edited_submodules:
                submodule_names = format_name_list(snapshot.edited_submodules)
                raise UncommittableChangeError(
                    f"The desk cannot deliver changes inside a submodule ({submodule_names}). "
                    "They stay in the checkout."
                )
            self.nested_repositories = snapshot.nested_repositories
            required_parent, *merge_candidates = self._list_commit_parents()
            commit = await checkout_refs.commit_snapshot(
                snapshot.commit, required_parent, merge_candidates, message, self.repo_settings.author, self._signer
            )
            if not (snapshot.is_pristine and commit == snapshot.commit):
                await (await checkout.get_clone()).set_branch_head(commit)
        return commit

    async def save_snapshot(self) -> str:
        """Save the working tree in the mirror without committing it, and return the snapshot's commit id.

        A lost checkout is recreated from the last snapshot.
        """
        if self._checkout.read_only:
            return self._checkout_refs.head_commit
        async with self._checkout.git_lock:
            return (await self._checkout.save_snapshot()).commit

    async def save_edits(self, *, include_forks: bool) -> None:
        """Save a snapshot if the checkout is ready, and with `include_forks` also one of each open fork."""
        if self._checkout.is_ready:
            await self.save_snapshot()
        for fork in list(self._forks) if include_forks else ():
            try:
                await fork.save_edits(include_forks=True)
            except InfrastructureError:
                if fork in self._forks:  # Otherwise the fork has closed meanwhile, and saved its own edits.
                    raise

    async def list_changes(self, commit: str) -> Sequence[FileChange]:
        return await build_changes(
            self._mirror, await self._mirror.list_differences(await self._find_base_commit(commit), commit)
        )

    async def get_diff(self, commit: str, *, max_characters: int) -> str:
        return await self._mirror.get_patch(await self._find_base_commit(commit), commit, max_characters)

    @asynccontextmanager
    async def open_fork(self, name: str, *, read_only: bool) -> AsyncIterator[CheckoutWorkspace]:
        """Yield the fork `name`, which resumes from its saved refs or starts from the current working tree."""
        parent, key = self._checkout, compute_short_hash(name)
        checkout_refs = await CheckoutRefs.load(self._mirror, f"{self._checkout_refs.ref_prefix}forks/{key}/")
        if not checkout_refs.refs:
            start = await self.save_snapshot()
            await checkout_refs.update_refs(start=start, head=start)
        checkout = replace(
            parent,
            directory=parent.directory / "forks" / key,
            checkout_refs=checkout_refs,
            read_only=read_only,
            shared_directory=None,
            git_lock=asyncio.Lock(),
        )
        fork = CheckoutWorkspace(checkout)
        async with checkout.open():
            self._forks.append(fork)
            try:
                yield fork
            finally:
                self._forks.remove(fork)
            await fork.save_edits(include_forks=False)
        # A directory under `forks` would count as unsaved work for as long as its removal takes.
        removed_directory = rename_for_removal(checkout.directory, self._mirror.home.workspaces_directory)
        await asyncio.to_thread(discard_tree, removed_directory)

    async def merge_fork(self, commit: str) -> Sequence[str]:
        """Merge a fork's `commit` into the working tree.

        On a conflict, change nothing and return the conflicting paths.
        """
        forks = await self._mirror.list_refs(f"{self._checkout_refs.ref_prefix}forks/")
        if any(oid == commit for name, oid in forks.items() if name.partition("/")[2] == "start"):
            return []
        async with self._checkout.git_lock:
            snapshot_commit = (await self._checkout.save_snapshot()).commit
            # A fork's commits are squashed into one, so its parent is where the fork began.
            tree, conflicts = await merge_trees(self._mirror, f"{commit}^", snapshot_commit, commit)
            if not conflicts:
                await (await self._checkout.get_clone()).apply_tree_changes(snapshot_commit, tree)
        return conflicts

    def _list_commit_parents(self) -> Sequence[str]:
        """List the commit that the next commit must descend from, followed by those that it may have merged."""
        return [self._checkout_refs.start_commit]

    async def _find_base_commit(self, commit: str) -> str:
        return self._checkout_refs.start_commit
