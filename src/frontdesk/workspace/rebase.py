"""Moves a Ticket's work off history that a force-push removed from the origin."""

from typing import Literal

from msgspec import Struct

from frontdesk.workspace.checkout import Checkout
from frontdesk.workspace.origin import TicketOrigin

_NULL_OID = "0" * 40


class Rewrite(Struct, frozen=True):
    """A force-push to the base or to the Ticket's branch."""

    target: Literal["base", "branch"]
    removed_commit: str
    """The commit under the Ticket's work that the origin no longer has."""
    tip: str


class ReplayResult(Struct, frozen=True):
    """The paths that need attention after a replay."""

    conflicts: list[str]
    removed_paths: list[str]
    """Files that the Ticket had edited and that the rewrite deleted. They stay deleted."""


class Replayer(Struct, frozen=True):
    """Detects force-pushes, and replays the work in `checkout` on the new history."""

    checkout: Checkout
    origin: TicketOrigin

    async def find_rewrite(self, pushed: str | None) -> Rewrite | None:
        """Return the force-push that affects the work, if any. `pushed` is the Ticket's last pushed commit."""
        origin, checkout_refs = self.origin, self.checkout.checkout_refs
        mirror, pull = origin.mirror, origin.mandate.pull
        if self.checkout.read_only:
            return None
        if tip := origin.branch_tip:
            candidates = (checkout_refs.refs.get("rewritten"), pushed, checkout_refs.start_commit if pull else None)
            for published in filter(None, candidates):
                is_in_work = await mirror.is_ancestor(published, checkout_refs.head_commit)
                if is_in_work and not await mirror.is_ancestor(published, tip):
                    return Rewrite("branch", published, tip)
        base = checkout_refs.refs.get("base", checkout_refs.start_commit)
        # An existing pull request's history is its author's, and its diff is taken against the current base.
        if not pull and origin.base_tip and not await mirror.is_ancestor(base, origin.base_tip):
            return Rewrite("base", base, origin.base_tip)
        return None

    async def replay_work(self, rewrite: Rewrite) -> ReplayResult:
        """Apply the changes made since `rewrite.removed_commit`, uncommitted ones included, to `rewrite.tip`."""
        checkout, mirror = self.checkout, self.origin.mirror
        old, new = rewrite.removed_commit, rewrite.tip
        async with checkout.git_lock:
            clone = await checkout.get_clone()
            # Both sides become children of `old`, so that it is their merge base whatever the new history is.
            ours = await mirror.create_commit(
                await mirror.get_tree_id((await checkout.save_snapshot()).commit), [old], "Work\n"
            )
            theirs = await mirror.create_commit(await mirror.get_tree_id(new), [old], "Rewritten history\n")
            await clone.set_branch_head(ours)
            conflicts = await clone.merge_commit(theirs)
            merged = (await checkout.save_snapshot()).commit
            files = await mirror.list_tree_entries(merged)
            deleted = [difference.path for difference in await mirror.list_differences(old, new) if not difference.new]
            removed_paths = [path for path in deleted if path in files]
            if removed_paths:
                await clone.apply_tree_changes(
                    merged, await mirror.commit_with_entries(merged, dict.fromkeys(removed_paths))
                )
                merged = (await checkout.save_snapshot()).commit
            # The work stays uncommitted, so that the next commit gets the Worker's message.
            snapshot = await mirror.create_commit(await mirror.get_tree_id(merged), [new], "Snapshot\n")
            await clone.set_branch_head(new)
            await self._record_refs(rewrite, snapshot)
        return ReplayResult([path for path in conflicts if path not in removed_paths], removed_paths)

    async def _record_refs(self, rewrite: Rewrite, snapshot: str) -> None:
        origin, checkout_refs, tip = self.origin, self.checkout.checkout_refs, rewrite.tip
        refs = {"head": tip, "snapshot": snapshot, "start": tip, "base": tip}
        if rewrite.target == "branch":
            refs["rewritten"] = tip
            if not origin.mandate.pull:
                base = checkout_refs.refs.get("base", checkout_refs.start_commit)
                if not await origin.mirror.is_ancestor(base, tip):
                    base = await origin.find_merge_base(tip, checkout_refs.start_commit)
                refs["start"] = refs["base"] = base
        # These refs are commits on the removed history.
        obsolete = checkout_refs.refs.keys() & ({"manifests", "locks", "upgrades", "rewritten"} - refs.keys())
        await checkout_refs.update_refs(**refs, **dict.fromkeys(obsolete, _NULL_OID))
        for name in obsolete:
            del checkout_refs.refs[name]
