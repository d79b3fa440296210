"""Keeps a checkout's lock files up to date with its approved manifests."""

from collections.abc import Set
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from frontdesk.core.errors import InfrastructureError
from frontdesk.git.repository import PathDifference, TreeEntry
from frontdesk.proof.changes import compute_manifest_fingerprints
from frontdesk.proof.setup_resolver import SetupResolver
from frontdesk.utils.globs import compile_globs
from frontdesk.workspace.checkout import Checkout
from frontdesk.workspace.origin import TicketOrigin


class LockFileUpdater(Struct, frozen=True):
    """Generates lock files by running the setup, and records them in the Ticket's `locks` ref."""

    checkout: Checkout
    origin: TicketOrigin
    setup_resolver: SetupResolver

    async def update_lock_files(self, approved: Set[str]) -> None:
        """Write the generated lock files to the checkout, if every changed manifest is in `approved`."""
        checkout, mirror = self.checkout, self.origin.mirror
        if not approved or not checkout.base.repo_settings.setup or checkout.read_only:
            return
        async with checkout.git_lock:
            snapshot_commit = (await checkout.save_snapshot()).commit
            base = await self.find_base_commit(snapshot_commit)
            generated_fingerprints = await self.get_fingerprints("locks")
            manifests = await self.list_changed_manifests(snapshot_commit)
            previous_locks = [
                manifest
                for manifest in manifests
                if compute_manifest_fingerprints([manifest]) <= generated_fingerprints
            ]
            edited_manifests = [manifest for manifest in manifests if manifest not in previous_locks]
            if not compute_manifest_fingerprints(edited_manifests) <= approved:
                return
            is_allowed = compile_globs(self.origin.mandate.paths)
            new_locks: dict[str, TreeEntry] = {}
            with suppress(InfrastructureError):  # The Proof hits the same failure, and reports it.
                updated_locks = await self.setup_resolver.get_updated_lock_files(base, edited_manifests)
                new_locks = {path: entry for path, entry in updated_locks.items() if is_allowed(path)}
            if new_locks or previous_locks:
                await checkout.checkout_refs.update_refs(locks=await mirror.commit_with_entries(base, new_locks))
                reverted_locks = {lock.path: lock.old for lock in previous_locks}
                updated_commit = await mirror.commit_with_entries(snapshot_commit, reverted_locks | new_locks)
                clone = await checkout.get_clone()
                await clone.apply_tree_changes(snapshot_commit, updated_commit)

    async def get_fingerprints(self, ref: Literal["locks", "upgrades"]) -> set[str]:
        """Return the fingerprints of the generated files in `ref`, which need no approval of their own."""
        commit = self.checkout.checkout_refs.refs.get(ref)
        return compute_manifest_fingerprints(await self.list_changed_manifests(commit)) if commit else set()

    async def list_changed_manifests(self, commit: str) -> list[PathDifference]:
        """List the changes between `commit` and its merge base that affect the setup."""
        differences = await self.origin.mirror.list_differences(await self.find_base_commit(commit), commit)
        return await self.setup_resolver.list_changed_manifests(differences)

    async def find_base_commit(self, commit: str) -> str:
        return await self.origin.find_merge_base(commit, self.checkout.checkout_refs.start_commit)
